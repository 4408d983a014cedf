"""Detection of divergence, in training and in fold-in."""

import numpy as np


class DivergedError(ArithmeticError):
    """A weight or an output is NaN or infinite."""


def check_finite(array: np.ndarray) -> np.ndarray:
    """Return `array`, or raise DivergedError if it holds a NaN or an infinity."""
    if not np.isfinite(array).all():
        raise DivergedError("training diverged: the model's weights or outputs are not finite")
    return array
