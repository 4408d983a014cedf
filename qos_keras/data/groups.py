"""Arithmetic within numbered groups of rows. A history has millions of small groups, too many for pandas."""

import numpy as np


def mark_group_starts(*keys: np.ndarray) -> np.ndarray:
    """Mark the rows of sorted `keys` that are the first of their group."""
    is_start = np.zeros(len(keys[0]), bool)
    is_start[:1] = True
    for key in keys:
        is_start[1:] |= key[1:] != key[:-1]
    return is_start


def mark_group_ends(*keys: np.ndarray) -> np.ndarray:
    """Mark the rows of sorted `keys` that are the last of their group."""
    return np.roll(mark_group_starts(*keys), -1)


def compute_group_positions(is_start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute each row's position in its group, from 0, and the size of that group.

    >>> [part.tolist() for part in compute_group_positions(mark_group_starts(np.array([4, 4, 7])))]
    [[0, 1, 0], [2, 2, 1]]
    """
    starts = np.flatnonzero(is_start)
    sizes = np.diff(starts, append=len(is_start))
    return np.arange(len(is_start)) - np.repeat(starts, sizes), np.repeat(sizes, sizes)


def compute_group_maxima(group: np.ndarray, values: np.ndarray, size: int, initial: float = -np.inf) -> np.ndarray:
    """Compute the maximum of `initial` and the values of each of `size` groups."""
    maxima = np.full(size, initial, "float64")
    np.maximum.at(maxima, group, np.asarray(values, "float64"))
    return maxima


def compute_group_medians(
    group: np.ndarray, values: np.ndarray, size: int, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Compute each group's lower and upper weighted median, or NaN for an empty one.

    >>> [part.tolist() for part in compute_group_medians(np.array([0, 0, 1, 1, 1]), np.array([5.0, -2, 9, 1, 3]), 2)]
    [[-2.0, 3.0], [5.0, 3.0]]
    """
    if not len(values):
        return np.full(size, np.nan), np.full(size, np.nan)
    # One sort of integers is many times faster than `lexsort`. A float's bits are in order but for their sign.
    bits = values.astype("float32").view("int32").astype("int64")
    order = np.argsort((group.astype("int64") << 32) + np.where(bits < 0, -(bits & 0x7FFFFFFF), bits))
    weights = np.ones(len(values)) if weights is None else weights
    totals = np.bincount(group, weights, size)
    half, cumulative = np.cumsum(totals) - totals / 2, np.cumsum(weights[order], dtype="float64")
    indices = (
        np.minimum(np.searchsorted(cumulative, half + totals * margin), len(order) - 1) for margin in (-1e-5, 1e-5)
    )
    lower, upper = (np.where(totals > 0, values[order[index]], np.nan) for index in indices)
    return lower, upper


def compute_consensus_change(
    group: np.ndarray, changes: np.ndarray, size: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Compute each group's median change, with one added vote for 0, so that a single row changes nothing.

    >>> compute_consensus_change(np.array([0, 1, 1]), np.array([5.0, 2, 3]), 2).tolist()
    [0.0, 2.0]
    """
    votes = np.r_[np.ones(len(group)) if weights is None else weights, np.ones(size)]
    return np.clip(
        0.0, *compute_group_medians(np.r_[group, np.arange(size)], np.r_[changes, np.zeros(size)], size, votes)
    )
