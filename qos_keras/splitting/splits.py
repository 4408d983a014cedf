"""Splitting a dataset into a training set and a test set."""

from numbers import Integral, Real

from ..data.dataset import Dataset, SplitInfo, TemporalTestSet
from ..errors import InputError, format_option
from ..options import Protocol, check_choice
from . import temporal
from .protocols import CustomSplit, DatasetSummary, SampleSplit, Split, is_split_by_time, summarize_dataset
from .sampling import compute_sample_size, mark_rows_of_sampled_ids, sample_rows


def split(data: Dataset, density: float, run: int = 0, protocol: Protocol = "paper") -> tuple[Dataset, Dataset]:
    """Split `data` as `evaluate` does for one run. The split does not depend on the measured values.

    Args:
        data: A dataset from `load`.
        density: The fraction to train on.
        run: The seed of the random split, from 0.
        protocol: What `density` is a fraction of.
            `paper`: the observed cells.
            `toolkit`: all cells of the matrix. A pair is tested only if both of its ids have a training cell. On
            dataset#2, or a log whose `time` was named, each slot is split separately.
            `cold-users`, `cold-services`: those ids. The other ids contribute only their context.
            `forecast`: the probes. In the last quarter of the slots, the sampled probes are revealed slot by slot
            and the others are tested.

    Returns:
        The training set and the test set.

    Example:
        >>> import qos_keras as qk
        >>> train, test = qk.split(qk.load("simulated:20x30"), density=0.25)
        >>> round(len(train) / (len(train) + len(test)), 2)
        0.25
    """
    check_choice("protocol", protocol, Protocol)
    if not isinstance(data, Dataset):
        raise InputError(f"data must be a dataset from qos_keras.load. Received: {type(data).__name__}.")
    if not isinstance(density, Real):
        raise InputError(f"density must be a fraction, such as 0.1. Received: density={density!r}.")
    if not (isinstance(run, Integral) and 0 <= run < 2**32):
        raise InputError(f"run must be an integer from 0 to {2**32 - 1}. Received: run={run!r}.")
    return apply_split(data, Split(protocol, float(density), int(run)))


def compute_training_size(data: DatasetSummary, split: Split) -> int | None:
    """Count the training rows of `split`; on average, under a cold protocol or `forecast`.

    Returns:
        The count, or None if the training set or the test set would be empty.
    """
    if isinstance(split, CustomSplit):
        return split.train_size
    if not 0 < split.density < 1:
        return None
    if probes := data.get_probe_summary(split.protocol):
        return temporal.count_training_probes(probes, data.shape, split) or None
    available = data.pair_count if split.cold_side is None else data.measured_id_counts[split.cold_side]
    population = data.shape[0] * data.shape[1] if split.protocol == "toolkit" else available
    size = compute_sample_size(split.density, split.population if isinstance(split, SampleSplit) else population)
    return size * data.pair_count // available if 0 < size < available else None


def check_protocol(data: Dataset, protocol: Protocol) -> None:
    """Raise `InputError` if `protocol` cannot split `data` at any density."""
    if isinstance(data, TemporalTestSet):
        raise InputError("data is the test set of a temporal split, which cannot be split again.")
    if protocol == "forecast":
        temporal.check_forecast(data)
    if data.pairs.auxiliary and is_split_by_time(data, protocol):
        raise InputError(
            f"{format_option('auxiliary', *data.pairs.auxiliary)} has one value for each pair, which includes the test "
            f"probes of a split by time. Received: {format_option('protocol', protocol)}."
        )


def describe_population(data: Dataset, protocol: Protocol) -> str:
    """Describe what `protocol` samples from, for an error message."""
    if is_split_by_time(data, protocol):
        return f"{len(data.timed_probes[0]):,} probes in {len(data.slot_starts):,} slot(s)"
    return f"{len(data):,} measured pairs"


def apply_split(data: Dataset, split: Split) -> tuple[Dataset, Dataset]:
    """Return the training set and the test set that `split` specifies."""
    check_protocol(data, split.protocol)
    summary = summarize_dataset(data)
    size = compute_training_size(summary, split)
    if size is None:
        raise InputError(f"{describe_population(data, split.protocol)} cannot supply a density of {split.density:g}.")
    if split.protocol == "forecast":
        return temporal.split_for_forecast(data, split)
    if is_split_by_time(data, split.protocol):
        return temporal.split_each_slot(data, split)

    observations = data.observations
    if split.cold_side is None:
        is_train, is_test = sample_rows(observations, size, split.protocol, split.run)
    else:
        id_count = compute_sample_size(split.density, summary.measured_id_counts[split.cold_side])
        is_train = mark_rows_of_sampled_ids(observations, split.cold_side, id_count, split.run)
        is_test = ~is_train
    if not is_test.any():
        raise InputError(
            f"At a density of {split.density:g}, no test cell has both a trained user and a trained service."
        )
    info = SplitInfo(split.run, split.cold_side)
    test_pairs = observations.drop_auxiliary()[is_test]
    return data.select_pairs(observations[is_train], info), data.select_pairs(test_pairs, info)
