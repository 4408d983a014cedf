"""Random, cold-start and temporal splits."""
