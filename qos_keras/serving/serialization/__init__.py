"""Reading and writing the `.keras` file of a `Predictor`."""
