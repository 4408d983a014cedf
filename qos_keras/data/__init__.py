"""Containers for measurements, ids and context features. Nothing here opens a file."""
