"""Seeded samples of rows and ids."""

import math
from functools import lru_cache

import numpy as np

from ..data.observations import Observations
from ..data.probes import ProbeLog
from ..options import Protocol


def compute_sample_size(density: float, count: int) -> int:
    """Compute `floor(density * count)`, ignoring floating-point error in the product."""
    return math.floor(round(density * count, 6))


@lru_cache(maxsize=10)
def make_permutation(count: int, protocol: Protocol, run: int) -> np.ndarray:
    """Make the order in which `count` rows join a training set. `toolkit` reproduces Python 2's `random.shuffle`."""
    if protocol == "paper" or not count:
        return np.random.RandomState(run).permutation(count).astype("int32")  # NumPy keeps this stream frozen
    draws = np.random.RandomState([run]).random_sample(count - 1)  # the stream of random.Random(run).random()
    partners = (draws * np.arange(count, 1, -1)).astype("int64")[::-1]
    return _apply_swaps(np.r_[0, partners]).astype("int32")


def mark_rows_of_sampled_ids(observations: Observations, side: int, id_count: int, seed: int) -> np.ndarray:
    """Mark the rows of `id_count` random users (`side` 0) or services (`side` 1)."""
    indices = observations.service if side else observations.user
    measured = np.flatnonzero(np.bincount(indices))
    return np.isin(indices, measured[make_permutation(len(measured), "paper", seed)[:id_count]])


def sample_rows(
    rows: ProbeLog | Observations, size: int, protocol: Protocol, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Mark `size` random training rows, and the test rows. `toolkit` tests a row only if both its ids are trained."""
    is_train = np.zeros(len(rows), bool)
    is_train[make_permutation(len(rows), protocol, seed)[:size]] = True
    is_test = ~is_train
    if protocol == "toolkit":
        is_test &= np.isin(rows.user, rows.user[is_train]) & np.isin(rows.service, rows.service[is_train])
    return is_train, is_test


def _apply_swaps(partner: np.ndarray) -> np.ndarray:
    """Run a vectorized Fisher-Yates shuffle of `arange`: from the last index down, swap `i` with `partner[i] <= i`.

    A Python loop takes seconds for each split of dataset#2. Index `i` ends with the value of its partner at that
    step, which the previous index with the same partner put there. Pointer jumping resolves all such chains at once.

    >>> _apply_swaps(np.array([0, 0, 1, 1])).tolist()
    [2, 0, 3, 1]
    """
    count = len(partner)
    indices = np.arange(count)
    sorted_partners, sorted_indices = np.divmod(np.sort(partner * count + indices), count)
    has_same_partner = sorted_partners[1:] == sorted_partners[:-1]
    previous = np.full(count, -1)
    previous[sorted_indices[:-1][has_same_partner]] = sorted_indices[1:][has_same_partner]
    # The value at each index just before its own swap. The entry of an index that swaps with itself is never read.
    value_before_swap = indices.copy()
    is_last = np.r_[True, ~has_same_partner]
    value_before_swap[sorted_partners[is_last]] = sorted_indices[is_last]
    while not np.array_equal(jumped := value_before_swap[value_before_swap], value_before_swap):
        value_before_swap = jumped
    return np.where(previous < 0, partner, value_before_swap[previous])
