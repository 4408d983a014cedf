"""What the filter's state says about each pair, user and service now."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..data.groups import compute_consensus_change, compute_group_maxima
from ..inference.mixtures import Mixture, compute_quantiles
from .levels import compute_mean_excess
from .outages import (
    DOWN_PROBABILITY,
    FAILURE_RATES,
    Outages,
    compute_outage_probabilities,
    compute_relapse_rates,
    infer_outages,
)
from .state import MAX_BURST_LENGTH, SLOW_LOG_RATIO, FilterParameters, FilterState, Rates

_STALE_INTERVAL_COUNT = 50  # probes that a pair has missed
_LOGISTIC_SCALE = 0.55  # of a probe's log, per standard deviation
_TAIL_SCALE = 0.4  # the logistic scale of a slow probe's log


class PairValues(NamedTuple):
    """A value for each pair of the history, and one for each service's other pairs."""

    pair: np.ndarray
    service: np.ndarray

    def get(self, service: np.ndarray, pair: np.ndarray) -> np.ndarray:
        """Look up pairs by their index, which is -1 for one that is not in the history."""
        return np.where(pair < 0, self.service[service], self.pair[pair])


@dataclass(frozen=True, eq=False)
class Estimates:
    """Quantities derived from a state. Arrays by id end with an entry for the unknown id, -1."""

    state: FilterState
    parameters: FilterParameters

    def compute_shifts(self, user: np.ndarray, service: np.ndarray, pair: np.ndarray) -> np.ndarray:
        """Compute the log of the factor by which each pair differs from what the networks were fitted on."""
        is_measured = (pair >= 0) & np.isfinite(self.pair_shift[pair])
        return np.where(is_measured, self.pair_shift[pair], self.user_shift[user] + self.service_shift[service])

    def compute_mean_terms(self, service: np.ndarray, pair: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute the factor and the addend that turn a level into the mean of successful calls."""
        variance = self.parameters.noise[1] ** 2
        # A log-normal's mean over its median. The overall variance counts half, or its error would decide near ties.
        skew = np.exp((variance[service] + variance[-1]) / 4)
        tail = self.slow_rate.get(service, pair) * self._mean_excess[service]
        return (skew * (1 - tail), 0 * tail) if self.parameters.is_higher_better else (skew, tail)

    def compute_quantile_distances(self, service: np.ndarray, pair: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        """Compute the log distance from each pair's level to quantiles of its next success: a row for each."""
        state, parameters = self.state, self.parameters
        variance = PairValues(*parameters.noise).get(service, pair) ** 2
        variance += np.where(pair < 0, 0, state.variance[pair] + parameters.drift[pair])
        slow_rate, excess = self.slow_rate.get(service, pair), self._mean_excess[service]
        if parameters.is_higher_better:
            tail_distance = np.minimum(np.log1p(-np.minimum(excess, 0.999)), -SLOW_LOG_RATIO)
        else:
            level = np.where(pair < 0, self._service_level[service], state.level[pair])
            tail_distance = np.maximum(np.log1p(excess / np.exp(level)), SLOW_LOG_RATIO)
        slow_rate = np.minimum(slow_rate, 0.45)  # the level is the median
        mixture = Mixture(
            np.array([1 - slow_rate, slow_rate]),
            np.array([np.zeros(len(pair)), tail_distance]),
            np.array([_LOGISTIC_SCALE * np.sqrt(variance), np.full(len(pair), _TAIL_SCALE)]),
        )
        return compute_quantiles(mixture, levels)

    def compute_cost_errors(self, service: np.ndarray, pair: np.ndarray, cost: np.ndarray) -> np.ndarray:
        """Compute the standard error of each expected `cost`, from those of the level, the rates and the outages."""
        state, parameters = self.state, self.parameters
        level = np.where(pair < 0, 0, np.nan_to_num(np.exp(state.level[pair])))
        failure_loss = np.abs(cost) if parameters.is_higher_better else np.maximum(parameters.failure_cost - level, 0)
        tail_loss = self._mean_excess[service] * (level if parameters.is_higher_better else 1)
        outage = self.outage.get(service, pair)
        variance = level**2 * state.variance[pair] + tail_loss**2 * self._slow_rates.pair_variance[pair]
        variance += failure_loss**2 * self._loss_rates.pair_variance[pair]
        return np.sqrt(variance * (pair >= 0) + failure_loss**2 * outage * (1 - outage))

    @cached_property
    def posteriors(self) -> Outages:
        """The posterior of each cause of failures."""
        return infer_outages(self.state, self.parameters)

    @cached_property
    def outage(self) -> PairValues:
        """The probability of an outage that bears on the choice of a service."""
        by_pair = compute_outage_probabilities(self.state, self.parameters, self.posteriors)
        service, service_count = self.parameters.service, self.parameters.service_count
        all_pairs_down = -compute_group_maxima(service, -by_pair, service_count)
        return PairValues(
            by_pair,
            np.maximum(
                self.posteriors.service, np.nan_to_num(all_pairs_down, posinf=0) * (all_pairs_down >= DOWN_PROBABILITY)
            ),
        )

    @cached_property
    def relapse(self) -> PairValues:
        """The failure rate that an outage leaves just after its end."""
        return PairValues(*compute_relapse_rates(self.state, self.parameters))

    @cached_property
    def loss_rate(self) -> PairValues:
        """The share of calls that fail outside outages."""
        return PairValues(self._loss_rates.pair, self._loss_rates.service)

    @cached_property
    def failure_rate(self) -> PairValues:
        """The probability that the next call fails."""
        rates = []
        for outage, relapse, loss in zip(self.outage, self.relapse, self.loss_rate, strict=True):
            rates.append(outage * FAILURE_RATES[0] + (1 - outage) * np.maximum(relapse, loss))
        # Where the history shows that failures come in bursts, a short run says more than the fixed hazards allow.
        state, is_offline = self.state, self.posteriors.user[self.parameters.user]
        burst_rate = self.parameters.burst_rates[np.minimum(state.run_length, MAX_BURST_LENGTH).astype(int)]
        return PairValues(
            np.maximum(rates[0], burst_rate * (1 - is_offline) * (state.service_down_time < state.time)), rates[1]
        )

    @cached_property
    def slow_rate(self) -> PairValues:
        """The share of successful calls that are in the slow tail."""
        return PairValues(self._slow_rates.pair, self._slow_rates.service)

    @cached_property
    def is_stale(self) -> PairValues:
        """Whether a user has long stopped probing a pair while it probes others, and whether all have for a service."""
        parameters, time = self.parameters, self.state.time
        max_age = _STALE_INTERVAL_COUNT * parameters.interval
        age = parameters.compute_relative_ages(parameters.user, time) * parameters.timeline.round_duration
        is_stale = age > max_age
        last_time = compute_group_maxima(parameters.service, time, parameters.service_count)[parameters.service]
        return PairValues(is_stale, parameters.sum_by_service(is_stale & (time.max() - last_time > max_age)) > 0)

    @cached_property
    def pair_shift(self) -> np.ndarray:
        """Each pair's change of level since the fit, or NaN if it has no level."""
        return self.state.level - self.state.baseline

    @cached_property
    def service_shift(self) -> np.ndarray:
        """The change of level on which a service's recently probed pairs agree."""
        return self._compute_consensus(self.parameters.service, self.parameters.service_count, self.pair_shift)

    @cached_property
    def user_shift(self) -> np.ndarray:
        """The same for each user, beyond its services' changes."""
        shift = self.pair_shift - self.service_shift[self.parameters.service]
        return self._compute_consensus(self.parameters.user, self.parameters.shape[0] + 1, shift)

    @cached_property
    def _loss_rates(self) -> Rates:
        return self.parameters.estimate_rates(self.state.loss_count, self.state.probe_count, self.state.time)

    @cached_property
    def _slow_rates(self) -> Rates:
        return self.parameters.estimate_rates(self.state.slow_count, self.state.success_count, self.state.time)

    @cached_property
    def _mean_excess(self) -> np.ndarray:
        return compute_mean_excess(self.state, self.parameters)

    @cached_property
    def _service_level(self) -> np.ndarray:
        level, sum_by_service = self.state.level, self.parameters.sum_by_service
        return sum_by_service(np.nan_to_num(level)) / np.maximum(sum_by_service(np.isfinite(level)), 1)

    def _compute_consensus(self, group: np.ndarray, group_count: int, shift: np.ndarray) -> np.ndarray:
        has_level = np.isfinite(shift)
        if not shift[has_level].any():
            return np.zeros(group_count)
        age = np.maximum(self.parameters.compute_relative_ages(group, self.state.time)[has_level] - 0.5, 0)
        return compute_consensus_change(group[has_level], shift[has_level], group_count, np.maximum(0.1**age, 1e-4))
