"""Paired significance tests over the runs of two models."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

ALPHA = 0.05
SCOPE_NOTE = "The splits overlap, so significance holds for this dataset only."
_TIE_TOLERANCE = 1e-12  # relative to the largest value; smaller differences are rounding errors
_MIN_SPREAD_RUNS = 4  # two runs are equally far from their median, and one of three is the median


def compute_paired_p_value(first: pd.Series, second: pd.Series) -> float:
    """Compute the two-sided p-value of a paired t-test on the common runs, or NaN with fewer than two."""
    runs = _pair_runs(first, second)
    if len(runs) < 2:
        return np.nan
    return _test_differences(runs[0] - runs[1], runs.abs().to_numpy().max())


def compute_spread_p_value(first: pd.Series, second: pd.Series) -> float:
    """Compute the p-value for equal spreads on the common runs, or NaN with fewer than four.

    This is the paired form of the Brown-Forsythe test: a paired t-test on the absolute deviations from the medians.

    >>> compute_spread_p_value(pd.Series([0.1, 0.1, 0.3, 0.3]), pd.Series([0.1, 0.1, 0.5, 0.5]))
    0.125
    """
    runs = _pair_runs(first, second)
    if len(runs) < _MIN_SPREAD_RUNS:
        return np.nan
    deviations = (runs - runs.median()).abs()
    return _test_differences(deviations[0] - deviations[1], runs.abs().to_numpy().max())


def apply_holm_correction(p_values: Sequence[float]) -> np.ndarray:
    """Return Holm's adjusted p-values. A NaN stays NaN and does not count as a test.

    >>> apply_holm_correction([0.01, 0.04, 0.03]).round(2).tolist()
    [0.03, 0.06, 0.06]
    """
    adjusted = np.array(p_values, float)
    order = np.argsort(adjusted)[: np.isfinite(adjusted).sum()]
    scaled = adjusted[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted


def _pair_runs(first: pd.Series, second: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({0: first, 1: second}, dtype=float).dropna()


def _test_differences(differences: pd.Series, magnitude: float) -> float:
    """Test for a mean of zero. `magnitude` is the size of the values that were subtracted."""
    from scipy.special import stdtr  # a tenth of the import time of scipy.stats

    tolerance = _TIE_TOLERANCE * magnitude
    if differences.abs().max() <= tolerance:
        return 1.0
    if differences.std() <= tolerance:
        # The t statistic is unbounded for equal differences, so use the sign test.
        return 2.0 ** (1 - len(differences))
    t_statistic = differences.mean() / differences.sem()
    return float(2 * stdtr(len(differences) - 1, -abs(t_statistic)))
