"""Intervals and quantiles: their names, their calibration, and their values from a summary (see `ensemble`)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..options import COVERAGE
from .scaling import TargetScaler

INTERVAL = ((1 - COVERAGE) / 2, (1 + COVERAGE) / 2)


def get_quantile_levels(quantiles: Sequence[float]) -> dict[str, float]:
    """Map each quantile column's name to its level, in the order of a summary's columns."""
    return dict(zip(("lower", "upper"), INTERVAL, strict=True)) | {f"q{level}": level for level in quantiles}


def compute_conformal_scale(summary: np.ndarray, targets: np.ndarray) -> float:
    """Compute the factor on the interval's half-widths at which it covers COVERAGE of the validation `targets`."""
    residuals = targets - summary[:, 0]
    scores = np.sort(np.maximum(-residuals / summary[:, -2], residuals / summary[:, -1]))
    return float(scores[min(math.ceil(COVERAGE * (len(scores) + 1)), len(scores)) - 1]) if len(scores) else 1.0


def decode_summary(summary: Any, scaler: TargetScaler, quantiles: Sequence[float] = (), xp: Any = np) -> dict[str, Any]:
    """Convert a summary to named columns in the data's unit."""
    median = summary[:, 0]
    columns = {"prediction": scaler.inverse_transform(median, xp)}
    if summary.shape[1] == 1:
        return columns
    levels = get_quantile_levels(quantiles)
    point_count = summary.shape[1] - len(levels)
    for column, (name, level) in enumerate(levels.items(), point_count):
        columns[name] = scaler.inverse_transform(median + summary[:, column] * float(np.sign(level - 0.5)), xp)
        if name == "upper" and point_count > 1:  # `mean` precedes the requested quantiles
            columns["mean"] = summary[:, 1]
    return columns
