"""The specification of a split, and the summary of a dataset from which its size and cache key are computed."""

import hashlib
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..data.dataset import Dataset
from ..data.observations import encode_pairs
from ..data.time_slots import count_training_slots, group_rows_by_slot
from ..options import Protocol

CUSTOM_PROTOCOL: Any = "custom"  # reported in results, but not a value of the `protocol` option


@dataclass(frozen=True)
class Split:
    """One random split of a dataset."""

    protocol: Protocol
    density: float
    run: int

    @property
    def cold_side(self) -> int | None:
        """0 if whole users are kept out of training, 1 if whole services are, and otherwise None."""
        return {"cold-users": 0, "cold-services": 1}.get(self.protocol)

    def get_columns(self) -> dict[str, Any]:
        """Return the columns of results.csv that identify the split."""
        return {"protocol": self.protocol, "density": self.density, "run": self.run}

    def format_file_name(self, part: str) -> str:
        """Return the name of the CSV file of a `part`, such as "train", for exchange with other programs."""
        return f"{part}_{self.get_columns().get('split', self.density)}_{self.run}.csv"


@dataclass(frozen=True)
class SampleSplit(Split):
    """A random split of a sample, with the training size that `density` gives on the whole dataset."""

    population: int  # the number of valid cells of the whole dataset


@dataclass(frozen=True)
class CustomSplit(Split):
    """A split that the caller supplied. Its density is the mean fraction of training cells in the runs of one name."""

    name: str | float | None
    train_size: int
    fingerprint: str  # of the run and both sets, which workers find under it

    def get_columns(self) -> dict[str, Any]:
        return super().get_columns() | ({} if self.name is None else {"split": self.name})


@dataclass(frozen=True)
class ProbeSummary:
    """The fingerprint and counts of a dataset's timed probes."""

    fingerprint: str
    probe_count: int
    early_probe_count: int  # in the slots before a forecast
    slot_pair_counts: tuple[int, ...]  # the pairs with a value in each slot; empty unless the time axis is slotted


@dataclass(frozen=True)
class DatasetSummary:
    """The fingerprints and counts of a dataset. A trial holds this instead of the measurements."""

    fingerprint: str
    attribute: str
    shape: tuple[int, int]
    pair_count: int
    measured_id_counts: tuple[int, int]  # the users and the services that have a value
    # Stored reports identify WS-DREAM by a fingerprint that excludes its coordinates.
    coordinate_fingerprint: str = ""
    probes: ProbeSummary | None = None  # hashed separately, as only temporal splits depend on single probes

    def get_probe_summary(self, protocol: Protocol) -> ProbeSummary | None:
        """Return `probes` if `protocol` splits this dataset by time, and otherwise None."""
        if self.probes and _is_temporal(protocol, is_slotted=bool(self.probes.slot_pair_counts)):
            return self.probes
        return None


_summaries: WeakKeyDictionary[Dataset, DatasetSummary] = WeakKeyDictionary()


def summarize_dataset(data: Dataset) -> DatasetSummary:
    """Summarize `data`. The result is cached for the lifetime of the dataset."""
    if data not in _summaries:
        _summaries[data] = _compute_summary(data)
    return _summaries[data]


def is_split_by_time(data: Dataset, protocol: Protocol) -> bool:
    """Return whether `protocol` splits the single probes of `data`, as opposed to its pairs."""
    return data.has_time and _is_temporal(protocol, data.time_axis.is_slotted)


def _is_temporal(protocol: Protocol, is_slotted: bool) -> bool:
    return protocol == "forecast" or (protocol == "toolkit" and is_slotted)


def _compute_summary(data: Dataset) -> DatasetSummary:
    observations = data.observations
    digest = hashlib.sha256(f"{data.origin} {data.attribute}".encode())
    coordinate_digest = hashlib.sha256()
    for column in observations.user, observations.service, observations.value:
        digest.update(np.ascontiguousarray(column).data)
    for name, values in observations.auxiliary.items():
        digest.update(name.encode() + values.tobytes())
    for table in data.users, data.services:
        coordinates = table.columns.intersection(["latitude", "longitude"] if data.origin == "wsdream" else [])
        digest.update(table.drop(columns=coordinates).to_csv(lineterminator="\n").encode())
        coordinate_digest.update(table[coordinates].to_csv(lineterminator="\n", index=False).encode())
    return DatasetSummary(
        fingerprint=digest.hexdigest()[:16],
        attribute=data.attribute,
        shape=data.shape,
        pair_count=len(observations),
        measured_id_counts=(_count_distinct(observations.user), _count_distinct(observations.service)),
        coordinate_fingerprint=coordinate_digest.hexdigest()[:16],
        probes=_summarize_probes(data) if data.has_time else None,
    )


def _count_distinct(indices: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(indices)))


def _summarize_probes(data: Dataset) -> ProbeSummary:
    probes, time = data.timed_probes
    digest = hashlib.sha256(f"{data.time_axis.is_dated} {data.timeout and float(data.timeout)}".encode())
    for column in probes.user, probes.service, probes.value, time, data.slot_starts:
        digest.update(np.ascontiguousarray(column).data)
    slot_pair_counts = []
    if data.time_axis.is_slotted:
        for rows in group_rows_by_slot(time, data.slot_starts):
            successes = rows[~np.isnan(probes.value[rows])]
            keys = np.sort(encode_pairs(probes.user[successes], probes.service[successes], len(data.services)))
            slot_pair_counts.append(int(np.count_nonzero(np.diff(keys, prepend=-1))))
    forecast_start = data.slot_starts[count_training_slots(len(data.slot_starts))]
    early_probe_count = int(np.count_nonzero(time < forecast_start))
    return ProbeSummary(digest.hexdigest()[:16], len(probes), early_probe_count, tuple(slot_pair_counts))
