"""The input of the networks on history: a pair's nearest probes, and residuals of its user's and service's others."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.groups import mark_group_starts
from ..data.limits import MAX_IDS
from ..inference.scaling import TargetScaler
from .timeline import HISTORY_LENGTH, Timeline

_LAG_COUNT = 6  # a pair's probes that get features of their own
# Windows in ticks. The first kind ends at an id's last probe, and the second is relative to the predicted time.
_TRAILING_WINDOWS = (0.5, 2.5, 10.5)
_CENTERED_WINDOWS = ((-0.5, 0.5), (-1.5, -0.5), (0.5, 1.5), (-4.5, -0.5), (0.5, 4.5), (-12.5, 12.5))
_MAX_TICKS_PER_ROUND = 12
_NEIGHBOR_COUNT = 3  # on each side of a service


@dataclass(frozen=True)
class FeatureConfig:
    """The settings of `HistoryFeatures`.

    Attributes:
        scaler: Converts values to targets.
        tick: The unit of time: a slot, or a fraction of a round.
        slots: The slots' times if later probes are visible too, and otherwise empty.
        uses_other_pairs: Whether to add features from the user's and the service's other pairs.
    """

    scaler: TargetScaler
    tick: float
    slots: tuple[float, ...]
    uses_other_pairs: bool

    @classmethod
    def from_timeline(
        cls, timeline: Timeline, scaler: TargetScaler, sees_later_slots: bool, uses_other_pairs: bool
    ) -> FeatureConfig:
        """Derive the tick and the slots from the training probes."""
        times = timeline.distinct_times
        tick = max(float(np.median(np.diff(times))), timeline.round_duration / _MAX_TICKS_PER_ROUND)
        return cls(scaler, tick, tuple(times.tolist()) if sees_later_slots else (), uses_other_pairs)

    @property
    def sees_later_slots(self) -> bool:
        """Whether features come from later probes as well as earlier ones."""
        return bool(self.slots)


class _Residuals(NamedTuple):
    """How each probe differs from its pair's other probes."""

    is_defined: np.ndarray  # the probe succeeded, and so did another
    target: np.ndarray
    failure: np.ndarray


class _SideTotals(NamedTuple):
    """Residuals summed by (id, time), for users or for services."""

    keys: np.ndarray  # the sort key of each (id, time)
    prefix_sums: np.ndarray  # a row for each key, after a row of zeros
    peer_residual: np.ndarray  # for each probe, the shrunk mean residual of the others with its id and time


@dataclass(frozen=True, eq=False)
class HistoryFeatures:
    """Computes features from `timeline`: from strictly earlier probes, unless `config.sees_later_slots`."""

    timeline: Timeline
    config: FeatureConfig

    def __call__(self, user: np.ndarray, service: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Compute a row for each probe.

        The first column is the pair's median target, or 0. With `config.sees_later_slots`, the last is the slot index.
        """
        config = self.config
        time_codes, times = pd.factorize(time)
        time_index = np.searchsorted(self.timeline.distinct_times, times)[time_codes]
        columns = self._compute_pair_features(user, service, time, time_index)
        if config.uses_other_pairs:
            for index, totals in zip((user, service), self._side_totals, strict=True):
                rows, keys = pd.factorize((index.astype("int64") + 1) * len(times) + time_codes)
                columns.append(
                    self._compute_id_features(totals, keys // len(times) - 1, times[keys % len(times)])[rows]
                )
        if config.sees_later_slots:
            if config.uses_other_pairs:
                columns += self._compute_neighbor_features(user, service, time_index)
            columns.append(np.maximum(np.searchsorted(config.slots, times, "right") - 1, 0)[time_codes, None])
        return np.concatenate(columns, axis=1, dtype="float32")

    def _compute_pair_features(
        self, user: np.ndarray, service: np.ndarray, time: np.ndarray, time_index: np.ndarray
    ) -> list[np.ndarray]:
        """Summarize the pair's `HISTORY_LENGTH` nearest probes, and list the nearest few."""
        timeline, config = self.timeline, self.config
        pair, steps = timeline.find_pairs(user, service), np.arange(HISTORY_LENGTH)
        # Nearest first: -1, -2, -3, ... or, with later slots, -1, 0, -2, 1, ...
        offsets = np.where(steps % 2, steps // 2, -1 - steps // 2) if config.sees_later_slots else -1 - steps
        rows = np.searchsorted(self._row_keys, timeline.compute_sort_keys(pair, time_index))[:, None] + offsets
        exists = (rows >= timeline.pair_starts[pair, None]) & (rows <= timeline.pair_ends[pair, None])
        exists &= (pair >= 0)[:, None]
        rows *= exists
        targets = np.where(exists, self._targets[rows], np.float32("nan"))

        sorted_targets, queries = np.sort(targets, axis=1), np.arange(len(rows))
        is_success = ~np.isnan(targets)
        success_count, probe_count = is_success.sum(axis=1), exists.sum(axis=1)
        last = np.maximum(success_count - 1, 0)
        median = np.nan_to_num(sorted_targets[queries, last // 2] + sorted_targets[queries, (last + 1) // 2]) / 2
        deviations = np.where(is_success, targets - median[:, None], 0)
        quartiles = [sorted_targets[queries, rank] - median for rank in (0, last // 4, last - last // 4, last)]
        statistics = [
            median,
            *np.nan_to_num(quartiles),
            deviations.sum(axis=1) / (last + 1),
            np.abs(deviations).sum(axis=1) / (last + 1),
            1 / (1 + success_count),
            success_count == 0,
            (probe_count - success_count) / (probe_count + 1),
        ]

        lags = slice(_LAG_COUNT + 2 * config.sees_later_slots)
        age = np.abs(timeline.time[rows[:, lags]] - time[:, None]).astype("float32") / np.float32(config.tick)
        columns = [np.stack(statistics, axis=1), deviations[:, lags], exists[:, lags] / np.sqrt(1 + age)]
        if config.uses_other_pairs:
            columns += [totals.peer_residual[rows[:, lags]] * exists[:, lags] for totals in self._side_totals]
        if not config.sees_later_slots:
            columns.append((exists & ~is_success)[:, lags])
        return columns

    def _compute_id_features(self, totals: _SideTotals, index: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Average the residuals of each user or service in `index` over several windows of time."""
        times, tick = self.timeline.distinct_times, self.config.tick

        def find_row(boundary: np.ndarray) -> np.ndarray:
            return np.searchsorted(
                totals.keys, self.timeline.compute_sort_keys(index, np.searchsorted(times, boundary))
            )

        columns = []
        if self.config.sees_later_slots:
            windows = [(find_row(time + start * tick), find_row(time + end * tick)) for start, end in _CENTERED_WINDOWS]
        else:
            end = find_row(time)
            previous_id, previous_time_index = np.divmod(totals.keys[end - 1], len(times) + 1)
            exists, last_time = (end > 0) & (previous_id == index), times[previous_time_index]
            windows = [(np.where(exists, find_row(last_time - size * tick), end), end) for size in _TRAILING_WINDOWS]
            columns.append(exists / np.sqrt(1 + np.maximum(time - last_time, 0) / tick))
        for start, end in windows:
            sums = (totals.prefix_sums[end] - totals.prefix_sums[start]).T
            probe_count, residual_count, target_sums, failure_sums = sums[0], sums[1], sums[2:5], sums[5:]
            columns += [*target_sums / (residual_count + 1), (1 + residual_count) ** -0.5]
            if not self.config.sees_later_slots:
                columns += list(failure_sums / (probe_count + 1))
        return np.stack(columns, axis=1).astype("float32")

    def _compute_neighbor_features(
        self, user: np.ndarray, service: np.ndarray, time_index: np.ndarray
    ) -> list[np.ndarray]:
        """List the user's probes in this slot of the services with adjacent indices, which often share a host."""
        keys, residuals, targets = self._rows_by_slot
        query_keys = self.timeline.compute_sort_keys(user, time_index) * 2 * MAX_IDS + service
        rows = np.searchsorted(keys, query_keys)[:, None] + np.arange(-_NEIGHBOR_COUNT, _NEIGHBOR_COUNT)
        rows = np.clip(rows, 0, len(keys) - 1)
        distance = np.abs(keys[rows] - query_keys[:, None]).astype("float32")
        exists = distance < MAX_IDS
        return [residuals[rows] * exists, targets[rows] * exists, exists / np.sqrt(1 + distance)]

    @cached_property
    def _rows_by_slot(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each probe's key, residual and target, sorted by user, time and service."""
        keys = self.timeline.compute_sort_keys(self.timeline.user) * 2 * MAX_IDS + self.timeline.service
        order = np.argsort(keys)
        return keys[order], self._residuals.target[order].astype("float32"), np.nan_to_num(self._targets[order])

    @cached_property
    def _targets(self) -> np.ndarray:
        return self.config.scaler.transform(self.timeline.value)

    @cached_property
    def _row_keys(self) -> np.ndarray:
        return self.timeline.compute_sort_keys(self.timeline.pair)

    @cached_property
    def _residuals(self) -> _Residuals:
        timeline, rows = self.timeline, np.arange(len(self.timeline))
        start, end = timeline.pair_starts[timeline.pair], timeline.pair_ends[timeline.pair] + 1
        if not self.config.sees_later_slots:
            start, end = np.maximum(start, rows - HISTORY_LENGTH // 2), rows + 1

        def sum_other_rows(values: np.ndarray) -> np.ndarray:
            prefix_sums = np.r_[0, np.cumsum(values, dtype="float64")]
            return prefix_sums[end] - prefix_sums[start] - values

        is_success, targets = ~timeline.is_failure, np.nan_to_num(self._targets)
        probe_count, success_count = end - start - 1, sum_other_rows(is_success)
        is_defined = is_success & (success_count > 0)
        return _Residuals(
            is_defined,
            is_defined * (targets - sum_other_rows(targets) / np.maximum(success_count, 1)),
            timeline.is_failure - (probe_count - success_count) / np.maximum(probe_count, 1),
        )

    @cached_property
    def _side_totals(self) -> list[_SideTotals]:
        return [self._sum_residuals(index) for index in (self.timeline.user, self.timeline.service)]

    def _sum_residuals(self, index: np.ndarray) -> _SideTotals:
        """Sum the residuals by time and `index`, which is each row's user or service."""
        timeline, (is_defined, residual, failure_residual) = self.timeline, self._residuals
        terms = [np.ones(len(timeline)), is_defined, residual, np.tanh(4 * residual), np.abs(residual)]
        terms += [timeline.is_failure, failure_residual]
        keys = timeline.compute_sort_keys(index)
        order = np.argsort(keys)
        is_start = mark_group_starts(keys[order])
        starts = np.flatnonzero(is_start)
        prefix_sums = np.zeros((len(starts) + 1, len(terms)))
        for column, term in enumerate(terms):
            np.cumsum(np.add.reduceat(term[order], starts, dtype="float64"), out=prefix_sums[1:, column])
        group = np.empty(len(timeline), int)
        group[order] = np.cumsum(is_start) - 1
        count, total = np.diff(prefix_sums[:, 1:3], axis=0)[group].T
        peer_residual = (total - residual) / (count - is_defined + 1)
        return _SideTotals(keys[order[starts]], prefix_sums, peer_residual.astype("float32"))
