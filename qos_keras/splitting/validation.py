"""Splitting a validation set off a training set."""

import math

import numpy as np

from ..data.dataset import Dataset
from ..data.observations import Observations
from ..data.probes import ProbeLog
from . import temporal
from .protocols import summarize_dataset
from .sampling import mark_rows_of_sampled_ids

VALIDATION_CELLS = 3000
_MIN_FRACTION = 0.05


def compute_validation_fraction(row_count: int) -> float:
    """Compute the fraction of `row_count` training rows to hold out: about `VALIDATION_CELLS` rows, within bounds."""
    return min(0.2 if row_count < 2000 else 0.1, max(VALIDATION_CELLS / row_count, 0.002))


def split_validation(train: Dataset, seed: int, uses_time: bool = False) -> tuple[Dataset, Dataset]:
    """Split `train` in the way that it was split from its test set.

    Whole ids are held out if whole ids will be tested, and the latest probes before a forecast.

    Args:
        train: A training set, or a whole dataset.
        seed: The seed of the random choice.
        uses_time: Whether the model reads times. Fitted on a whole log, such a model will forecast.

    Returns:
        The set to fit on and the validation set.
    """
    if train.has_time and (train.split or uses_time):
        return _split_probes(train, seed)
    observations = train.observations
    cold_side = train.split.cold_side if train.split else None
    if cold_side is None:
        fraction = max(compute_validation_fraction(len(observations)), _MIN_FRACTION)
        is_held_out = mark_holdout(observations, train.shape, fraction, seed)
    else:
        id_count = summarize_dataset(train).measured_id_counts[cold_side]
        fit_id_count = math.ceil(0.8 * (id_count - 1)) or 1
        is_held_out = ~mark_rows_of_sampled_ids(observations, cold_side, fit_id_count, seed)
    fit_set = train.select_pairs(observations[~is_held_out], train.split)
    return fit_set, train.select_pairs(observations[is_held_out], train.split)


def split_holdout(
    observations: Observations, fraction: float, seed: int, fold: int = 0
) -> tuple[Observations, Observations]:
    """Return the pairs to fit on and the validation pairs, as `mark_holdout` chooses them."""
    is_held_out = mark_holdout(observations, observations.shape, fraction, seed, fold)
    return observations[~is_held_out], observations[is_held_out]


def mark_holdout(
    rows: Observations | ProbeLog, shape: tuple[int, int], fraction: float, seed: int, fold: int = 0
) -> np.ndarray:
    """Mark a random `fraction` of `rows` for validation. Every id keeps a row to fit on, and folds are disjoint."""
    order = np.random.default_rng([seed, 1]).permutation(len(rows))
    is_eligible = np.ones(len(rows), bool)
    for indices, id_count in zip((rows.user, rows.service), shape, strict=True):
        last_position = np.full(id_count, -1)
        last_position[indices[order]] = np.arange(len(rows))
        is_eligible[last_position[last_position >= 0]] = False
    size = math.ceil(fraction * len(rows))
    is_held_out = np.zeros(len(rows), bool)
    is_held_out[order[is_eligible][fold * size : (fold + 1) * size]] = True
    return is_held_out


def _split_probes(train: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    if not train.sees_later_slots and (subsets := temporal.split_latest_slots(train)):
        return subsets
    probes, _ = train.timed_probes
    successes = np.flatnonzero(~np.isnan(probes.value))
    fraction = max(compute_validation_fraction(len(successes)), _MIN_FRACTION)
    is_held_out = np.zeros(len(probes), bool)
    is_held_out[successes] = mark_holdout(probes[successes], train.shape, fraction, seed)
    return (
        temporal.make_training_set(train, probes[~is_held_out], train.slot_starts, train.split),
        temporal.make_test_set(train, probes[is_held_out], train.slot_starts, train.split),
    )
