"""Probes sorted by pair and time."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ..data.groups import compute_group_positions, mark_group_ends, mark_group_starts
from ..data.observations import Observations, encode_pairs
from ..data.probes import ProbeLog

HISTORY_LENGTH = 16  # rows that a model retains for each pair
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class Timeline(ProbeLog):
    """A probe log sorted by user, service and time.

    Attributes:
        count: The number of probes in each row. Where a pair has more than `HISTORY_LENGTH` probes with one timestamp,
            a row holds the mean of several similar values.
        logged_time: The time as the log gave it. `time` differs where a client's clock was corrected.
    """

    time: np.ndarray
    count: np.ndarray = field(kw_only=True)
    logged_time: np.ndarray = field(kw_only=True)

    @classmethod
    def from_probes(cls, probes: ProbeLog, time: np.ndarray | None = None) -> Timeline:
        """Sort `probes` by `time`, which defaults to their own, or to 0. The result does not depend on their order."""
        logged_time = np.zeros(len(probes)) if probes.time is None else probes.time
        time, count = logged_time if time is None else time, np.ones(len(probes), "int32")
        unsorted = cls(probes.user, probes.service, probes.value, time, count=count, logged_time=logged_time)
        return unsorted._sort_rows(HISTORY_LENGTH)

    @classmethod
    def from_pairs(cls, pairs: Observations) -> Timeline:
        """Expand aggregated pairs to two rows each at time 0: one for the value, and one for the failures."""
        probe_count, failure_count = get_probe_counts(pairs)
        value = np.r_[pairs.value, np.full(len(pairs), np.nan)]
        count = np.r_[probe_count - failure_count, failure_count].astype("int32")
        time = np.zeros(len(value))
        unsorted = cls(np.tile(pairs.user, 2), np.tile(pairs.service, 2), value, time, count=count, logged_time=time)
        return unsorted[count > 0]._sort_rows(HISTORY_LENGTH)

    def __getitem__(self, rows: np.ndarray | slice) -> Timeline:
        return Timeline(**{column.name: getattr(self, column.name)[rows] for column in fields(self)})

    def __add__(self, other: Timeline) -> Timeline:
        columns = {
            column.name: np.r_[getattr(self, column.name), getattr(other, column.name)] for column in fields(self)
        }
        return Timeline(**columns)._sort_rows(2 * HISTORY_LENGTH)

    @cached_property
    def is_failure(self) -> np.ndarray:
        """Whether each row is a failed probe."""
        return np.isnan(self.value)

    @cached_property
    def is_pair_start(self) -> np.ndarray:
        """Whether each row is the first of its pair."""
        return mark_group_starts(self.user, self.service)

    @cached_property
    def pair(self) -> np.ndarray:
        """Each row's pair index."""
        return np.cumsum(self.is_pair_start) - 1

    @cached_property
    def pair_starts(self) -> np.ndarray:
        """Each pair's first row."""
        return np.flatnonzero(self.is_pair_start)

    @cached_property
    def pair_ends(self) -> np.ndarray:
        """Each pair's last row."""
        return np.flatnonzero(np.roll(self.is_pair_start, -1))

    @cached_property
    def pair_keys(self) -> np.ndarray:
        """Each pair's key, in ascending order."""
        return compute_pair_keys(self.user[self.pair_starts], self.service[self.pair_starts])

    @property
    def distinct_times(self) -> np.ndarray:
        """The distinct times, in ascending order."""
        return self._factorized_times[1]

    @property
    def time_index(self) -> np.ndarray:
        """Each row's index in `distinct_times`."""
        return self._factorized_times[0]

    @cached_property
    def round_duration(self) -> float:
        """The median interval between a pair's probes. If no pair has two, the whole log is one round."""
        return float(np.median(self._intervals)) if len(self._intervals) else float(np.ptp(self.time)) or 1.0

    @cached_property
    def step_duration(self) -> float:
        """A short interval between a pair's probes: a round if they are regular, and a slot if they skip many."""
        if not len(self._intervals):
            return self.round_duration
        return max(float(np.quantile(self._intervals, 0.1)), self.round_duration / 8)

    def compute_sort_keys(self, group: np.ndarray, time_index: np.ndarray | None = None) -> np.ndarray:
        """Compute integers that order by `group` and then by `time_index`, which defaults to the rows' own."""
        time_index = self.time_index if time_index is None else time_index
        return group.astype("int64") * (len(self.distinct_times) + 1) + time_index

    def find_pairs(self, user: np.ndarray, service: np.ndarray) -> np.ndarray:
        """Look up each pair's index, or -1 if it has no row."""
        keys = compute_pair_keys(user, service)
        index = np.minimum(np.searchsorted(self.pair_keys, keys), len(self.pair_keys) - 1)
        return np.where(self.pair_keys[index] == keys, index, -1)

    def select_recent_rows(self) -> Timeline:
        """Select each pair's last `HISTORY_LENGTH` rows, and any others with the timestamp of the oldest of them."""
        position, size = compute_group_positions(self.is_pair_start)
        position_in_time, size_of_time = compute_group_positions(mark_group_starts(self.pair, self.time))
        later_row_count = size - position - (size_of_time - position_in_time)
        return self[later_row_count < HISTORY_LENGTH]

    def map_ids(self, user_map: np.ndarray, service_map: np.ndarray) -> Timeline:
        """Replace each user and service index by its entry in the map, and sort again."""
        mapped = replace(self, user=user_map[self.user], service=service_map[self.service])
        return mapped[np.argsort(compute_pair_keys(mapped.user, mapped.service), kind="stable")]

    @cached_property
    def _intervals(self) -> np.ndarray:
        intervals = np.diff(self.time)[~self.is_pair_start[1:]]
        return intervals[intervals > 0]

    @cached_property
    def _factorized_times(self) -> tuple[np.ndarray, np.ndarray]:
        return pd.factorize(self.time, sort=True)

    def _sort_rows(self, max_tie_count: int) -> Timeline:
        """Sort by pair and time, and pool the rows of a pair that has over `max_tie_count` with one timestamp."""
        pair = pd.factorize(compute_pair_keys(self.user, self.service), sort=True)[0]
        rows = self[np.argsort(self.compute_sort_keys(pair))]
        is_start = mark_group_starts(rows.user, rows.service, rows.time)
        if is_start.all():
            return rows
        rows = rows[np.lexsort((rows.count, rows.value, np.cumsum(is_start)))]._pool_ties(is_start, max_tie_count)
        # Tied probes have no order. A low-discrepancy permutation depends on their values alone, and has no trend.
        is_start = mark_group_starts(rows.user, rows.service, rows.time)
        fraction = compute_group_positions(is_start)[0] * _GOLDEN_RATIO % 1
        return rows[np.argsort(np.cumsum(is_start) + fraction, kind="stable")]

    def _pool_ties(self, is_start: np.ndarray, max_tie_count: int) -> Timeline:
        """Reduce each large group of tied rows, sorted by value, to the means of equal bins and one row of failures."""
        position, size = compute_group_positions(is_start)
        value_bin = np.where(self.is_failure, -1, position * (HISTORY_LENGTH - 1) // size)
        keys = np.cumsum(is_start), np.where(size > max_tie_count, value_bin, position)
        starts = np.flatnonzero(mark_group_starts(*keys))
        count = np.add.reduceat(self.count, starts)
        mean = np.add.reduceat(self.value * self.count, starts) / count
        # Rounding must not change a bin of equal values.
        is_constant = self.value[starts] == self.value[mark_group_ends(*keys)]
        return replace(self[starts], value=np.where(is_constant, self.value[starts], mean), count=count.astype("int32"))


def compute_pair_keys(user: np.ndarray, service: np.ndarray) -> np.ndarray:
    """Compute a sort key for each pair that stays valid when ids are added. The index -1 is allowed."""
    return encode_pairs(user + 1, service + 1, 2**32)


def get_probe_counts(pairs: Observations) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's numbers of probes and of failures. A cell of a matrix is one successful probe."""
    if pairs.probe_count is None or pairs.failure_count is None:
        return np.ones(len(pairs), "int64"), np.zeros(len(pairs), "int64")
    return pairs.probe_count, pairs.failure_count
