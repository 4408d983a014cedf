"""Ours and the peers, timed in one run: `python -m benchmarks`."""
