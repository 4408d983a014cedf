"""Named measurements of one attribute: what `load` and `split` return."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from ..options import Better, ReadOptions
from .observations import Observations
from .probes import ProbeLog
from .time_slots import compute_slot_starts

WSDREAM_SHAPE = (339, 5825)
WSDREAM2_SHAPE = (142, 4500)
WSDREAM_CEILING = {"rt": 20.0, "tp": 1000.0}


@dataclass(frozen=True, eq=False)
class TimeAxis:
    """How to interpret the times of a dataset's probes."""

    is_dated: bool = False  # seconds since 1970, as opposed to a counter
    is_slotted: bool = False  # each slot is a matrix of its own: dataset#2, or a log whose time column was named
    slot_starts: np.ndarray | None = None  # fixed by a temporal split; otherwise computed from the times


@dataclass(frozen=True)
class SplitInfo:
    """What a model or a metric may know about the split that produced a dataset."""

    run: int = 0
    cold_side: int | None = None  # 0 if the test users have no training values, 1 if the test services have none
    sees_later_slots: bool = False  # the test probes lie between the training probes, not after them


@dataclass(frozen=True, eq=False)
class Dataset:
    """Measurements of one attribute.

    Attributes:
        name: The name in tables and captions.
        origin: The kind of source.
        attribute: "rt", "tp", or "value" if it was not given.
        pairs: Every probed pair, including those whose probes all failed.
        probes: The single probes that `pairs` aggregates, or None for a matrix.
        read_options: The resolved columns and rules of a log, which later logs inherit.
        time_axis: How to interpret `probes.time`.
        timeout: The value from which probes were read as failed.
        split: None unless this is a training, validation or test set.
        failure_duration: The median value of the probes that an `ok` rule rejected, or 0.
    """

    name: str
    origin: Literal["wsdream", "wsdream2", "simulated", "table"]
    attribute: str
    pairs: Observations
    probes: ProbeLog | None = None
    read_options: ReadOptions | None = None
    time_axis: TimeAxis = field(default_factory=TimeAxis)
    timeout: float | None = None
    split: SplitInfo | None = None
    failure_duration: float = 0.0

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        row_kind = "probes" if isinstance(self.rows, ProbeLog) else "measured pairs"
        return (
            f"<{self.name}: {len(self):,} {row_kind} of {len(self.users):,} users and {len(self.services):,} services>"
        )

    def frame(self) -> pd.DataFrame:
        """Return the measurements as a table.

        Returns:
            The columns `user`, `service` and `value`, with a row for each measured pair. The sets of a temporal split
            have a row for each probe and a column `time`; a failed probe has the value NaN. Data that was loaded
            with `auxiliary`, and its training sets, have a column of that name, with NaN for a gap.
        """
        if self.time_axis.slot_starts is not None and self.probes is not None:
            return self.tabulate_probes(self.probes)
        return self.observations.to_frame()

    def tabulate_probes(self, probes: ProbeLog) -> pd.DataFrame:
        """Return `probes`, whose indices refer to this dataset's ids, with the columns of `frame`."""
        table = Observations(probes.user, probes.service, probes.value, self.users, self.services).to_frame()
        if (time := probes.time) is not None:
            is_integral = np.array_equal(time, np.floor(time)) and np.abs(time).max(initial=0) < 2**53
            table.insert(2, "time", time.astype("int64") if is_integral else time)
        return table

    def select_pairs(self, pairs: Observations, split: SplitInfo | None = None) -> Dataset:
        """Return a dataset that holds `pairs` and no other measurement of this one."""
        time_axis = replace(self.time_axis, slot_starts=None)
        dataset = Dataset(self.name, self.origin, self.attribute, pairs, None, self.read_options, time_axis)
        return replace(dataset, timeout=self.timeout, split=split, failure_duration=self.failure_duration)

    def replace_ids(self, users: pd.DataFrame, services: pd.DataFrame) -> Dataset:
        """Return a copy with other id tables, which must start with the present ids."""
        return replace(self, pairs=replace(self.pairs, users=users, services=services))

    @cached_property
    def observations(self) -> Observations:
        """The pairs that have a value."""
        has_value = ~np.isnan(self.pairs.value)
        return self.pairs[slice(None) if has_value.all() else has_value]

    @property
    def rows(self) -> Observations | ProbeLog:
        """The rows that a model predicts if this is a test set."""
        return self.observations

    @property
    def users(self) -> pd.DataFrame:
        """The users' context, indexed by id."""
        return self.pairs.users

    @property
    def services(self) -> pd.DataFrame:
        """The services' context, indexed by id."""
        return self.pairs.services

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of users and of services."""
        return self.pairs.shape

    @property
    def id_columns(self) -> tuple[str, ...]:
        """The names of the user column and the service column in the source table."""
        columns = self.read_options and self.read_options.columns
        return columns[:2] if columns else ("user", "service")

    @property
    def is_like_wsdream(self) -> bool:
        """Whether the data has the shape and value range of dataset#1, for which the toolkit's settings were tuned."""
        if self.origin == "table" or self.shape != WSDREAM_SHAPE:
            return False
        ceiling = WSDREAM_CEILING.get(self.attribute, 0.0)
        return bool(ceiling / 10 < self.observations.value.max() <= ceiling)

    @property
    def is_wsdream2(self) -> bool:
        """Whether the data is all of dataset#2, or a split of it."""
        return self.origin == "wsdream2" and self.shape == WSDREAM2_SHAPE

    @property
    def has_time(self) -> bool:
        """Whether the dataset holds single probes with their times."""
        return self.probes is not None and self.probes.time is not None

    @property
    def sees_later_slots(self) -> bool:
        """Whether a model fitted on this set fills gaps between its probes, as opposed to forecasting."""
        return self.split is not None and self.split.sees_later_slots

    @property
    def timed_probes(self) -> tuple[ProbeLog, np.ndarray]:
        """The probes and their times. Requires `has_time`."""
        assert self.probes is not None and self.probes.time is not None
        return self.probes, self.probes.time

    @cached_property
    def slot_starts(self) -> np.ndarray:
        """The start time of each slot. Requires `has_time`."""
        if self.time_axis.slot_starts is None:
            return compute_slot_starts(self.timed_probes[1])
        return self.time_axis.slot_starts

    @property
    def failure_cost(self) -> float:
        """The value of a failed call: 0 for throughput, else `timeout`, else twice the pairs' 99th percentile.

        Without a timeout it is at least `failure_duration`.
        """
        if self.better == "higher":
            return 0.0
        if self.timeout:
            return self.timeout
        slow_value = float(np.quantile(self.observations.value, 0.99, method="lower"))
        return max(2 * slow_value, self.failure_duration) or 1.0

    @property
    def better(self) -> Better:
        """Which values rank first."""
        return "higher" if self.attribute == "tp" else "lower"


@dataclass(frozen=True, eq=False)
class ForecastContext:
    """What the test set of a forecast holds beside the probes to predict."""

    seen: ProbeLog  # a model receives those of a slot after it has predicted that slot
    failure_cost: float  # of the training set


@dataclass(frozen=True, eq=False, repr=False)
class TemporalTestSet(Dataset):
    """The test set of a temporal split. Its rows are single probes, and `pairs` holds only the id tables."""

    forecast: ForecastContext | None = None  # None if the test probes lie between the training probes

    @property
    def rows(self) -> ProbeLog:
        return self.timed_probes[0]


@dataclass(frozen=True, eq=False, repr=False)
class UpdateBatch(Dataset):
    """A log that follows the one that a model was fitted on."""

    overdue: ProbeLog | None = None  # the probes far beyond the timeout, with their values, as the unit may differ
