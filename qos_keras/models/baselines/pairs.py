"""Baselines on a pair's own probes: their median, their mean, or the median of the most recent ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ...data.dataset import Dataset
from ...data.observations import Observations, encode_pairs, make_id_table
from ...data.probes import ProbeLog, aggregate_probes, concatenate_probes
from ...options import Repeats
from ..protocols import Columns
from .kernels import compile_kernel
from .means import coalesce_predictions, look_up_values

PredictAtTimes = Callable[[np.ndarray, np.ndarray, np.ndarray], Columns]

# A level says whether it groups by user and by service.
_PAIR, _SERVICE, _USER, _GLOBAL = (True, True), (False, True), (True, False), (False, False)


@dataclass(frozen=True, eq=False)
class ProbeStatistics:
    """A model that keeps every probe, and computes its statistics on the first query after an update."""

    probes: ProbeLog
    fit: Callable[[ProbeLog], PredictAtTimes]

    def predict_columns(
        self, user: np.ndarray, service: np.ndarray, time: np.ndarray | None = None, quantiles: Sequence[float] = ()
    ) -> Columns:
        """Predict each pair at its `time`, or after the last probe."""
        return self._predict(user, service, np.full(len(user), np.inf) if time is None else time)

    def with_probes(self, probes: ProbeLog) -> ProbeStatistics:
        """Return a copy that also has the later `probes`."""
        return replace(self, probes=concatenate_probes([self.probes, probes]))

    @cached_property
    def _predict(self) -> PredictAtTimes:
        return self.fit(self.probes)


def pair_median(train: Dataset) -> ProbeStatistics:
    """Fit the median of each pair's successful probes, or else of its service's."""
    return ProbeStatistics(train.timed_probes[0], _fit_median)


def pair_mean(train: Dataset) -> ProbeStatistics:
    """Fit the mean and failure rate of each pair's probes, or else its service's. A failure counts as its cost."""
    return ProbeStatistics(train.timed_probes[0], partial(_fit_mean, failure_cost=train.failure_cost))


def recent_median(train: Dataset, window: int) -> ProbeStatistics:
    """Fit the median of a pair's last `window` successful probes before the queried time, or else its service's."""
    return ProbeStatistics(
        train.timed_probes[0], partial(_RecentMedian, window=window, service_count=len(train.services))
    )


def _fit_median(probes: ProbeLog) -> PredictAtTimes:
    return partial(_predict_columns, {"prediction": _GroupStatistic(probes, "median")})


def _fit_mean(probes: ProbeLog, failure_cost: float) -> PredictAtTimes:
    is_failure = np.isnan(probes.value)
    mean = _GroupStatistic(replace(probes, value=np.where(is_failure, failure_cost, probes.value)), "mean")
    failure_rate = _GroupStatistic(replace(probes, value=is_failure.astype("float64")), "mean")
    return partial(_predict_columns, {"prediction": mean, "failure_rate": failure_rate})


def _predict_columns(
    statistics: dict[str, _GroupStatistic], user: np.ndarray, service: np.ndarray, time: np.ndarray
) -> Columns:
    return {name: statistic.predict(user, service) for name, statistic in statistics.items()}


class _GroupStatistic:
    """The median or mean at the first of `levels` that has a probe. Each level is aggregated on first use."""

    def __init__(
        self,
        probes: ProbeLog,
        statistic: Repeats,
        levels: Sequence[tuple[bool, bool]] = (_PAIR, _SERVICE, _USER, _GLOBAL),
    ) -> None:
        self._probes, self._statistic, self._levels = probes, statistic, levels
        self._service_count = int(probes.service.max()) + 1
        self._tables: dict[tuple[bool, bool], Observations] = {}

    def predict(self, user: np.ndarray, service: np.ndarray) -> np.ndarray:
        return coalesce_predictions([partial(self._look_up, level) for level in self._levels], user, service)

    def _look_up(self, level: tuple[bool, bool], user: np.ndarray, service: np.ndarray) -> np.ndarray:
        # Multiplying indices by False pools that side.
        by_user, by_service = level
        if level not in self._tables:
            pooled = ProbeLog(self._probes.user * by_user, self._probes.service * by_service, self._probes.value)
            self._tables[level] = aggregate_probes(pooled, self._statistic, make_id_table(0), make_id_table(0))
        table = self._tables[level]
        query = _encode_query(user * by_user, service * by_service, self._service_count)
        return look_up_values(encode_pairs(table.user, table.service, self._service_count), table.value, query)


class _RecentMedian:
    """The successful probes, sorted by pair and time."""

    def __init__(self, probes: ProbeLog, window: int, service_count: int) -> None:
        successes = probes[~np.isnan(probes.value)]
        assert successes.time is not None
        keys = encode_pairs(successes.user, successes.service, service_count)
        order = np.lexsort((successes.time, keys))
        self._keys, self._probes = keys[order], successes[order]
        self._window, self._service_count = window, service_count
        self._fallback = _GroupStatistic(successes, "median", (_SERVICE, _USER, _GLOBAL))

    def __call__(self, user: np.ndarray, service: np.ndarray, time: np.ndarray) -> Columns:
        query = _encode_query(user, service, self._service_count)
        starts, ends = np.searchsorted(self._keys, query, "left"), np.searchsorted(self._keys, query, "right")
        prediction = _compute_window_medians(self._probes.time, self._probes.value, starts, ends, time, self._window)
        is_missing = np.isnan(prediction)
        prediction[is_missing] = self._fallback.predict(user[is_missing], service[is_missing])
        return {"prediction": prediction}


def _encode_query(user: np.ndarray, service: np.ndarray, service_count: int) -> np.ndarray:
    """Encode pairs, with -1 where an id is unknown."""
    is_unknown = (user < 0) | (service < 0) | (service >= service_count)
    return np.where(is_unknown, -1, encode_pairs(user, service, service_count))


@compile_kernel()
def _compute_window_medians(
    times: np.ndarray, values: np.ndarray, starts: np.ndarray, ends: np.ndarray, query_time: np.ndarray, window: int
) -> np.ndarray:
    """Compute for each range of probes the median of the last `window` before its `query_time`, or NaN."""
    medians, buffer = np.full(len(query_time), np.nan), np.empty(window)
    for row in range(len(query_time)):
        end = starts[row] + np.searchsorted(times[starts[row] : ends[row]], query_time[row])
        count = min(window, end - starts[row])
        for n in range(count):  # an insertion sort, as the window is small
            value, index = values[end - count + n], n
            while index and buffer[index - 1] > value:
                buffer[index], index = buffer[index - 1], index - 1
            buffer[index] = value
        if count:
            medians[row] = (buffer[(count - 1) // 2] + buffer[count // 2]) / 2
    return medians
