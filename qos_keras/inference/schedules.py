"""The learning rate schedule of training and of fold-in."""

import numpy as np

_WARM_UP_FRACTION = 0.05


def compute_rate_schedule(steps: int, epochs: int, cosine: bool) -> np.ndarray:
    """Return the learning rate multipliers, of shape (epochs, steps): warm-up and cosine decay, or all ones."""
    if not cosine:
        return np.ones((epochs, steps))
    progress = np.arange(1, steps * epochs + 1).reshape(epochs, steps) / (steps * epochs)
    return np.minimum(progress / _WARM_UP_FRACTION, 1) * (1 + np.cos(np.pi * progress)) / 2
