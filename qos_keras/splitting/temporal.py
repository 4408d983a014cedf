"""Splits of timed probes: `toolkit` for each slot, and `forecast`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..data.dataset import Dataset, ForecastContext, SplitInfo, TemporalTestSet
from ..data.observations import encode_pairs
from ..data.probes import ProbeLog, aggregate_probes, concatenate_probes
from ..data.time_slots import assign_slots, count_training_slots, group_rows_by_slot
from ..errors import InputError, format_option
from .protocols import ProbeSummary, Split
from .sampling import compute_sample_size, sample_rows

_SEED_STRIDE = 100  # the toolkit's increment of the seed from one slot to the next


def check_forecast(data: Dataset) -> None:
    """Raise `InputError` unless `data` has at least two time slots."""
    if not data.has_time:
        raise InputError(
            f"The forecast protocol needs time, and {data.name} has none. "
            f"Name its column with {format_option('time', 'COLUMN')}."
        )
    if len(data.slot_starts) < 2:
        raise InputError(f"The forecast protocol needs earlier and later probes, and all of {data.name} has one time.")


def count_training_probes(probes: ProbeSummary, shape: tuple[int, int], split: Split) -> int:
    """Count the training probes; on average, under `forecast`. Return 0 if either set would be empty."""
    if split.protocol == "forecast":
        return compute_sample_size(split.density, probes.early_probe_count)
    size = compute_sample_size(split.density, shape[0] * shape[1])
    if size >= max(probes.slot_pair_counts):
        return 0
    return sum(min(size, pair_count) for pair_count in probes.slot_pair_counts)


def split_each_slot(data: Dataset, split: Split) -> tuple[Dataset, TemporalTestSet]:
    """Split the successful probes of each slot as the toolkit splits a matrix."""
    size = compute_sample_size(split.density, data.shape[0] * data.shape[1])
    train_logs, test_logs = [], []
    for slot, probes in enumerate(_iterate_slots(data)):
        matrix = _aggregate_slot(data, probes[~np.isnan(probes.value)], data.slot_starts[slot])
        seed = (split.run + _SEED_STRIDE * slot) % 2**32
        is_train, is_test = sample_rows(matrix, size, "toolkit", seed)
        train_logs.append(matrix[is_train])
        test_logs.append(matrix[is_test])
    if not any(map(len, test_logs)):
        raise InputError(
            f"At a density of {split.density:g}, no test cell has a trained user and a trained service in its slot."
        )
    info = SplitInfo(split.run, sees_later_slots=True)
    train = make_training_set(data, concatenate_probes(train_logs), data.slot_starts, info)
    return train, make_test_set(data, concatenate_probes(test_logs), data.slot_starts, info)


def split_for_forecast(data: Dataset, split: Split) -> tuple[Dataset, TemporalTestSet]:
    """Train on the sampled probes of the earlier slots, and test on the other probes of the later slots."""
    first_test_slot = count_training_slots(len(data.slot_starts))
    seen, unseen = [], []
    for slot, probes in enumerate(_iterate_slots(data)):
        is_seen = np.random.RandomState([split.run, slot]).random_sample(len(probes)) < split.density
        seen.append(probes[is_seen])
        if slot >= first_test_slot:
            unseen.append(probes[~is_seen])
    train, test = _make_forecast_sets(
        data,
        first_test_slot,
        earlier=concatenate_probes(seen[:first_test_slot]),
        seen=concatenate_probes(seen[first_test_slot:]),
        tested=concatenate_probes(unseen),
        info=SplitInfo(split.run),
    )
    for subset, purpose in (train, "to train on"), (test, "to test"):
        if np.isnan(subset.rows.value).all():
            raise InputError(f"A density of {split.density:g} leaves {data.name} no successful probe {purpose}.")
    return train, test


def split_latest_slots(train: Dataset) -> tuple[Dataset, TemporalTestSet] | None:
    """Make a forecast within `train`: each probe of the last quarter is predicted, and then revealed.

    Returns:
        The set to fit on and the validation set, or None if all successful probes lie in one slot.
    """
    probes, time = train.timed_probes
    slot = assign_slots(time, train.slot_starts)
    occupied_slots = np.unique(slot[~np.isnan(probes.value)])
    if len(occupied_slots) < 2:
        return None
    first_test_slot = int(occupied_slots[count_training_slots(len(occupied_slots))])
    later = probes[slot >= first_test_slot]
    return _make_forecast_sets(train, first_test_slot, probes[slot < first_test_slot], later, later, train.split)


def make_training_set(data: Dataset, probes: ProbeLog, slot_starts: np.ndarray, info: SplitInfo | None) -> Dataset:
    """Make a training set of `probes`, with the ids and metadata of `data`."""
    subset = data.select_pairs(aggregate_probes(probes, "median", data.users, data.services), info)
    return replace(subset, probes=probes, time_axis=replace(data.time_axis, slot_starts=slot_starts))


def make_test_set(data: Dataset, probes: ProbeLog, slot_starts: np.ndarray, info: SplitInfo | None) -> TemporalTestSet:
    """Make a test set of `probes`, with the ids and metadata of `data`."""
    time_axis = replace(data.time_axis, slot_starts=slot_starts)
    no_pairs = data.pairs[np.arange(0)]
    return TemporalTestSet(
        data.name, data.origin, data.attribute, no_pairs, probes, None, time_axis, data.timeout, info
    )


def _iterate_slots(data: Dataset) -> Iterator[ProbeLog]:
    """Yield each slot's probes sorted by time, user and service, so that the order of the log's rows has no effect."""
    probes, time = data.timed_probes
    for rows in group_rows_by_slot(time, data.slot_starts):
        keys = encode_pairs(probes.user[rows], probes.service[rows], len(data.services))
        yield probes[rows[np.lexsort((keys, time[rows]))]]


def _aggregate_slot(data: Dataset, probes: ProbeLog, slot_start: float) -> ProbeLog:
    """Reduce a slot's probes to one for each pair, in row-major order, with the time `slot_start`."""
    if (np.diff(encode_pairs(probes.user, probes.service, len(data.services))) <= 0).any():
        pairs = aggregate_probes(probes, "median", data.users, data.services)
        probes = ProbeLog(pairs.user, pairs.service, pairs.value)
    return replace(probes, time=np.full(len(probes), slot_start))


def _make_forecast_sets(
    data: Dataset, first_test_slot: int, earlier: ProbeLog, seen: ProbeLog, tested: ProbeLog, info: SplitInfo | None
) -> tuple[Dataset, TemporalTestSet]:
    train = make_training_set(data, earlier, data.slot_starts[:first_test_slot], info)
    test = make_test_set(data, tested, data.slot_starts[first_test_slot:], info)
    return train, replace(test, forecast=ForecastContext(seen, train.failure_cost if len(train) else np.nan))
