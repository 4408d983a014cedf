"""The filter's state, and the statistics of a history that parameterize the filter."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..data.groups import compute_group_maxima
from ..inference.operations import compute_sigmoid
from .timeline import Timeline

DISCOUNT = 0.94  # the factor on a pair's counts at each of its probes
SLOW_LOG_RATIO = np.log(3)  # a probe that is this much worse than its level belongs to the slow tail
MIN_EVENT_RATE = 0.02  # the share of failed or slow probes that any pair may show by chance
_OWN_RATE_LOG_ODDS = -3.0  # the prior that a pair's rate differs from its service's
_DEFAULT_NOISE, _MIN_NOISE = 0.15, 0.02  # standard deviations of log values
_NOISE_PRIOR_COUNT = 10  # the weight, in probes, of a service's noise in a pair's, and of the overall noise in that
MAX_BURST_LENGTH = 4  # longer runs of failures count as this long
_BURST_PRIOR_COUNT = 300  # runs that would have to be seen before their rate counts half
_DRIFT_LAG = 4  # in probes
_MIN_DRIFT = 2e-5  # the variance that a level gains in a round


@dataclass(frozen=True, eq=False)
class FilterState:
    """An entry for each pair of a history. The states of users and services follow from those of their pairs.

    Attributes:
        time: The time of the last probe.
        arrival: The rank of that probe among all probes: by log, and within a log by time.
        success_arrival: The same rank for the last success.
        run_length: The number of failures since that success.
        user_run_length: How many of them no success of the user has followed.
        service_run_length: How many of them no success of the service has followed.
        explained: The probability that an outage of the user or the service caused them.
        down_time: The time of the last failure in an outage of the pair alone.
        service_down_time: The time of the last failure in an outage of the service.
        loss_count: The discounted number of failures that no outage explains.
        probe_count: The discounted number of those failures and of successes.
        level: The log of the median value, or NaN without a success.
        variance: The variance of `level`.
        residual: The last success's distance from `level`, which proposes a level shift.
        previous_residual: The same for the success before it.
        shift_time: The time of the last confirmed level shift.
        slow_count: The discounted number of probes in the slow tail.
        slow_excess: Their discounted excess over the level; where higher is better, the share that they lack.
        success_count: The discounted number of successes.
        baseline: The level for which the networks' prediction stands.
        prior: The log of that prediction, or NaN if it has not been needed.
        is_fitted: Whether the fit had a value for the pair.
    """

    time: np.ndarray
    arrival: np.ndarray
    success_arrival: np.ndarray
    run_length: np.ndarray
    user_run_length: np.ndarray
    service_run_length: np.ndarray
    explained: np.ndarray
    down_time: np.ndarray
    service_down_time: np.ndarray
    loss_count: np.ndarray
    probe_count: np.ndarray
    level: np.ndarray
    variance: np.ndarray
    residual: np.ndarray
    previous_residual: np.ndarray
    shift_time: np.ndarray
    slow_count: np.ndarray
    slow_excess: np.ndarray
    success_count: np.ndarray
    baseline: np.ndarray
    prior: np.ndarray
    is_fitted: np.ndarray

    @classmethod
    def from_pair_count(cls, pair_count: int) -> FilterState:
        """Create the state of pairs that have no probe yet."""
        initial_values = dict.fromkeys(TIME_FIELDS, -np.inf) | dict.fromkeys(("level", "baseline", "prior"), np.nan)
        initial_values["is_fitted"] = False
        return cls(*(np.full(pair_count, initial_values.get(field.name, 0.0)) for field in fields(cls)))

    def select_pairs(self, pair: np.ndarray) -> FilterState:
        """Copy the entries at the indices `pair`. The index -1 gives an initial entry."""
        initial = vars(FilterState.from_pair_count(1))
        return FilterState(**{name: np.append(values, initial[name])[pair] for name, values in vars(self).items()})


TIME_FIELDS = ("time", "down_time", "service_down_time", "shift_time")


class Rates(NamedTuple):
    """How often an event happens. Arrays by service end with an entry for the unknown id, -1."""

    pair: np.ndarray
    pair_variance: np.ndarray
    service: np.ndarray


@dataclass(frozen=True, eq=False)
class FilterParameters:
    """What the filter needs beside its state.

    Attributes:
        timeline: The probes from which noise, drift and intervals are estimated. It has the state's pairs.
        shape: The numbers of users and of services.
        is_higher_better: Whether low values are the slow ones.
        failure_cost: The value of a failed call.
        log_offset: The number that is added to a value before its log is taken.
    """

    timeline: Timeline
    shape: tuple[int, int]
    is_higher_better: bool
    failure_cost: float
    log_offset: float

    def to_log(self, values: np.ndarray) -> np.ndarray:
        """Convert values to the scale of the levels."""
        return np.log(np.maximum(values, 0, dtype="float64") + self.log_offset)

    def from_log(self, logs: np.ndarray) -> np.ndarray:
        """Invert `to_log`."""
        return np.maximum(np.exp(logs) - self.log_offset, 0)

    def sum_by_service(self, values: np.ndarray) -> np.ndarray:
        """Sum an array by pair into an array by service."""
        return np.bincount(self.service, values, self.service_count)

    def estimate_rates(self, event_count: np.ndarray, probe_count: np.ndarray, time: np.ndarray) -> Rates:
        """Shrink each pair's event rate to its service's, unless its counts differ beyond chance.

        A service's rate leaves out its worst pair, so that what one client alone sees stays with that client.
        """
        if not event_count.any():
            return Rates(np.zeros(len(time)), np.zeros(len(time)), np.zeros(self.service_count))
        weight = DISCOUNT ** self.compute_relative_ages(self.service, time)
        events, probes = event_count * weight, probe_count * weight
        worst_count = compute_group_maxima(self.service, events, self.service_count, 0)
        shared_events = np.maximum(self.sum_by_service(events) - worst_count, 0)
        shared_probes = self.sum_by_service(probes) - compute_group_maxima(self.service, probes, self.service_count, 0)
        overall_rate = shared_events.sum() / (shared_probes.sum() + 1)
        service_rate = np.minimum((shared_events + overall_rate) / (shared_probes + 1), 1)

        prior = service_rate[self.service]
        own_rate = (event_count + prior) / (probe_count + 1)
        null, alternative = (np.clip(rate, MIN_EVENT_RATE, 1 - MIN_EVENT_RATE) for rate in (prior, own_rate))
        log_ratio = event_count * np.log(alternative / null)
        log_ratio += (probe_count - event_count) * np.log((1 - alternative) / (1 - null))
        differs = compute_sigmoid(_OWN_RATE_LOG_ODDS + log_ratio)
        rate = prior + differs * (own_rate - prior)
        sample_size = probe_count + 1 + (1 - differs) * shared_probes[self.service]
        return Rates(rate, rate * (1 - rate) / sample_size, service_rate)

    def compute_relative_ages(self, group: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Count the rounds from each pair's `time` to the latest in its `group`, which is `user` or `service`."""
        time = np.maximum(time, self.timeline.distinct_times[0])
        return (compute_group_maxima(group, time, max(self.shape))[group] - time) / self.timeline.round_duration

    @property
    def service_count(self) -> int:
        """The length of an array by service, which ends with an entry for the unknown id."""
        return self.shape[1] + 1

    @cached_property
    def user(self) -> np.ndarray:
        """Each pair's user."""
        return self.timeline.user[self.timeline.pair_starts].astype("intp")

    @cached_property
    def service(self) -> np.ndarray:
        """Each pair's service."""
        return self.timeline.service[self.timeline.pair_starts].astype("intp")

    @cached_property
    def interval(self) -> np.ndarray:
        """Each pair's time between probes: at least a round, or infinite if it was probed at one time only."""
        timeline = self.timeline
        gaps = np.diff(timeline.time, prepend=0)
        gaps[timeline.is_pair_start | (gaps == 0)] = np.inf
        return np.maximum(np.minimum.reduceat(gaps, timeline.pair_starts), timeline.round_duration)

    @cached_property
    def noise(self) -> tuple[np.ndarray, np.ndarray]:
        """The standard deviation of log values around a level, by pair and by service."""
        pair, distance = self._compute_lag_distances(1)
        count = np.bincount(pair, minlength=len(self.service))
        service_count, limit = self.sum_by_service(count), np.full(self.service_count, SLOW_LOG_RATIO)
        for _ in range(2):  # the second pass clips the outliers and level shifts that inflate the first
            total = np.bincount(pair, np.minimum(distance, limit[self.service[pair]]), len(count))
            service_total = self.sum_by_service(total)
            means = service_total[service_count > 0] / service_count[service_count > 0]
            overall = np.median(np.r_[means, _DEFAULT_NOISE]) if len(means) > 1 else _DEFAULT_NOISE
            by_service = (service_total + _NOISE_PRIOR_COUNT * overall) / (service_count + _NOISE_PRIOR_COUNT)
            limit = np.minimum(4 * by_service, SLOW_LOG_RATIO)
        by_pair = (total + _NOISE_PRIOR_COUNT * by_service[self.service]) / (count + _NOISE_PRIOR_COUNT)
        return np.maximum(by_pair, _MIN_NOISE), np.maximum(by_service, _MIN_NOISE)

    @cached_property
    def drift(self) -> np.ndarray:
        """The variance that each pair's level gains in a round, from how distances grow with the lag (a variogram)."""
        noise, means = self.noise[0], []
        for lag in 1, _DRIFT_LAG:
            pair, distance = self._compute_lag_distances(lag)
            means.append((np.minimum(distance / noise[pair], 2).sum() + 1) / (len(pair) + 1))
        growth = (means[1] / means[0]) ** 2 - 1 - 4 / np.sqrt(len(pair) + 1)  # less twice its standard error
        return _MIN_DRIFT + max(growth / (_DRIFT_LAG - 1), 0) * noise**2  # half of a random walk's, as levels revert

    @cached_property
    def burst_rates(self) -> np.ndarray:
        """The observed probability of a failure after a run of 0 to `MAX_BURST_LENGTH` failures, shrunk to 0."""
        timeline, rows = self.timeline, np.arange(len(self.timeline))
        run_start = np.maximum.accumulate(np.where(timeline.is_failure, timeline.pair_starts[timeline.pair], rows + 1))
        run_length = np.minimum(rows + 1 - run_start, MAX_BURST_LENGTH)[:-1]
        is_next = ~timeline.is_pair_start[1:] & (run_length > 0) & (np.diff(timeline.time) > 0)
        failure_count = np.bincount(run_length, is_next & timeline.is_failure[1:], MAX_BURST_LENGTH + 1)
        return failure_count / (np.bincount(run_length, is_next, MAX_BURST_LENGTH + 1) + _BURST_PRIOR_COUNT)

    def _compute_lag_distances(self, lag: int) -> tuple[np.ndarray, np.ndarray]:
        """List the pairs and log distances of successes `lag` apart, scaled so that their mean estimates the noise."""
        is_success = ~self.timeline.is_failure
        pair, logs = self.timeline.pair[is_success], self.to_log(self.timeline.value[is_success])
        is_same_pair = pair[lag:] == pair[:-lag]
        return pair[lag:][is_same_pair], np.abs(logs[lag:] - logs[:-lag])[is_same_pair] * np.sqrt(np.pi) / 2
