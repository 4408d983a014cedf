"""The compiled training loop for each Keras back end."""
