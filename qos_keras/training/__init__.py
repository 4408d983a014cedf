"""The one way to train: `fit.fit_together(runs, recipe)`. Writing a recipe down needs no Keras."""
