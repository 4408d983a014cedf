"""Running trained networks: the NumPy runtime, ensembles, mixtures and calibration."""
