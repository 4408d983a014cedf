"""Matplotlib styles, palettes and layout for the figures."""
