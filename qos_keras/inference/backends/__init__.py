"""Compilation and differentiation for each Keras back end."""
