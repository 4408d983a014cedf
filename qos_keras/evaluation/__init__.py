"""Trials, their metrics, the result store, significance and tables."""
