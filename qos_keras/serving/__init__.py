"""A model in use: `Predictor`, its advice, its new ids, and its `.keras` file."""
