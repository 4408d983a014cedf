"""The filter's failure model: a failure is a noisy-OR of a service, a user and a pair outage, and of random loss.

Each outage is a two-state Markov chain. A success rules it out, so its posterior depends only on the current runs of
failures, which the pairs hold. That makes it independent of how the probes were cut into logs.
"""

from typing import NamedTuple

import numpy as np

from ..data.groups import compute_group_maxima
from ..inference.operations import compute_sigmoid
from .state import DISCOUNT, MIN_EVENT_RATE, FilterParameters, FilterState
from .timeline import HISTORY_LENGTH, Timeline

DOWN_PROBABILITY = 0.9  # from this posterior on, an outage is reported
# The failure rate in an outage, and then after one, two and three rounds of successes.
FAILURE_RATES = np.array([0.95, 0.3, 0.05, 0.0])
_PAIR_HAZARD = 0.002  # the probability that an outage starts in a round: three failures in a row are one
_SHARED_HAZARD = 0.0005  # the same for a user or a service: one failure of each of three pairs is one
_UNREACHED_HAZARD = 0.003  # for a service whose every pair is failing
_INITIAL_HAZARD = 0.2  # for a service that has had no success
_PASS_COUNT = 4  # of message passing between users and services


class Outages(NamedTuple):
    """Posterior probabilities. Arrays by id end with an entry for the unknown id, -1."""

    user: np.ndarray
    service: np.ndarray
    pair: np.ndarray  # given that its user and its service are up
    explained: np.ndarray  # for each pair, that one of those is down and causes its current failures


def infer_outages(state: FilterState, parameters: FilterParameters) -> Outages:
    """Share the current runs of failures among their causes."""
    user_count, service_count = parameters.shape[0] + 1, parameters.service_count
    pair_outage, explained = np.zeros((2, len(state.time)))
    failing = np.flatnonzero(state.run_length)
    if not len(failing):
        return Outages(np.zeros(user_count), np.zeros(service_count), pair_outage, explained)
    loss_rate = parameters.estimate_rates(state.loss_count, state.probe_count, state.time).pair[failing]
    user, service, run_length = parameters.user[failing], parameters.service[failing], state.run_length[failing]

    def compute_likelihood(length: np.ndarray) -> np.ndarray:
        """Compute the probability of `length` failures in a row while the user and the service are up."""
        return _PAIR_HAZARD + (1 - _PAIR_HAZARD) * np.maximum(loss_rate, MIN_EVENT_RATE) ** length

    # Only a pair's last probe can refute an outage, so that no clock lets a success outrank the failure after it.
    # Likewise, a pair that has missed a round by its own user's clock ranks below every pair that has not.
    age = parameters.compute_relative_ages(parameters.user, state.time) * parameters.timeline.round_duration
    recency = state.arrival + state.arrival.max() * (age < parameters.interval / 2)
    success_recency = recency * ((state.run_length == 0) & (state.arrival > 0))
    user_success = compute_group_maxima(parameters.user, success_recency, user_count, 0)
    service_success = compute_group_maxima(parameters.service, success_recency, service_count, 0)
    is_service_evidence = recency[failing] > service_success[service]
    is_user_evidence = (recency[failing] > user_success[user]) & (service_success[service] > 0)
    likelihood = compute_likelihood(run_length)
    service_ratio = likelihood / compute_likelihood(
        run_length - state.service_run_length[failing] * is_service_evidence
    )
    user_ratio = likelihood / compute_likelihood(run_length - state.user_run_length[failing] * is_user_evidence)

    has_succeeded = parameters.sum_by_service(state.success_arrival) > 0
    hazard = np.select([service_success > 0, has_succeeded], [_SHARED_HAZARD, _UNREACHED_HAZARD], _INITIAL_HAZARD)
    user_message = np.zeros(len(failing))
    for _ in range(_PASS_COUNT):
        service_outage, service_message = _pass_messages(service, hazard, service_ratio, user_message)
        user_outage, user_message = _pass_messages(
            user, np.full(user_count, _SHARED_HAZARD), user_ratio, service_message
        )
    pair_outage[failing] = _PAIR_HAZARD / likelihood
    explained[failing] = np.maximum(service_outage[service] * is_service_evidence, user_outage[user] * is_user_evidence)
    return Outages(user_outage, service_outage, pair_outage, np.where(explained >= DOWN_PROBABILITY, 1, explained))


def advance_outages(
    state: FilterState,
    parameters: FilterParameters,
    probes: Timeline,
    pair: np.ndarray,
    arrival: np.ndarray,
    previous: Outages,
) -> Outages:
    """Update the runs of failures and the loss counts in place, and return the new posteriors.

    Args:
        state: The state before the step.
        parameters: The filter's parameters.
        probes: The probes of one step.
        pair: Each probe's index in the state.
        arrival: Each probe's rank in the order of arrival.
        previous: The posteriors before the step.
    """
    active, local = pair[probes.pair_starts], probes.pair
    is_success = ~probes.is_failure
    success_arrival = compute_group_maxima(local[is_success], arrival[is_success], len(active), 0)
    has_success, is_trailing = success_arrival > 0, arrival > success_arrival[local]
    trailing_count = np.bincount(local, probes.count * is_trailing)

    # A run that ends counts as random loss as far as no outage explains it.
    ended = active[has_success]
    lost_count = state.run_length[ended] * (1 - state.explained[ended]) * (1 - previous.pair[ended])
    was_down = ended[(previous.pair[ended] >= DOWN_PROBABILITY) & (state.explained[ended] < 1)]
    state.down_time[was_down] = state.time[was_down]
    for counts, is_counted in (state.loss_count, probes.is_failure & ~is_trailing), (state.probe_count, ~is_trailing):
        counts[ended] = (
            DISCOUNT * counts[ended] + lost_count + np.bincount(local, probes.count * is_counted)[has_success]
        )

    state.success_arrival[ended] = success_arrival[has_success]
    for group, run_length in (parameters.user, state.user_run_length), (parameters.service, state.service_run_length):
        group_success = compute_group_maxima(group, state.success_arrival, max(parameters.shape), 0)[group[active]]
        run_length[active] = run_length[active] * (group_success < state.arrival[active]) + trailing_count
    state.run_length[active] = state.run_length[active] * ~has_success + trailing_count
    state.arrival[active], state.time[active] = arrival[probes.pair_ends], probes.time[probes.pair_ends]
    state.explained[active] = 0

    outages = infer_outages(state, parameters)
    np.maximum(state.explained, outages.explained, out=state.explained)
    is_down = (outages.explained == 1) & (outages.service[parameters.service] >= DOWN_PROBABILITY)
    state.service_down_time[is_down] = state.time[is_down]
    return outages


def expire_runs(state: FilterState, parameters: FilterParameters, first_arrival: float) -> None:
    """Permanently exclude a run from its service, if the log from `first_arrival` on has a far later success."""
    is_new = state.arrival >= first_arrival
    success_time = _get_service_success_times(state, parameters, is_new)[parameters.service]
    is_expired = success_time > state.time + HISTORY_LENGTH * parameters.timeline.round_duration
    state.service_run_length[is_expired & ~is_new] = 0


def compute_outage_probabilities(state: FilterState, parameters: FilterParameters, outages: Outages) -> np.ndarray:
    """Compute the probability that each pair is down for a reason that says something about its service.

    A user that fails on every service is offline, which is no such reason. One that has skipped some may be blocked.
    """
    has_alternative = np.bincount(parameters.user, state.run_length == 0, len(outages.user)) > 0
    blocked = (outages.user * has_alternative)[parameters.user] * (state.run_length > 0)
    return np.minimum(outages.service[parameters.service] + outages.pair * (1 - state.explained) + blocked, 1)


def compute_relapse_rates(state: FilterState, parameters: FilterParameters) -> tuple[np.ndarray, np.ndarray]:
    """Compute the failure rate that a recent outage leaves, by pair and by service."""

    def look_up_rates(time: np.ndarray, down_time: np.ndarray, interval: np.ndarray | float) -> np.ndarray:
        rates, was_down = np.zeros(len(time)), np.isfinite(down_time)
        rounds = np.round((time[was_down] - down_time[was_down]) / np.broadcast_to(interval, len(time))[was_down])
        rates[was_down] = FAILURE_RATES[np.clip(rounds, 1, len(FAILURE_RATES) - 1).astype(int)]
        return rates

    down_time = compute_group_maxima(parameters.service, state.service_down_time, parameters.service_count)
    by_service = look_up_rates(
        _get_service_success_times(state, parameters), down_time, parameters.timeline.round_duration
    )
    by_pair = look_up_rates(state.time, state.down_time, parameters.interval)
    return np.maximum(by_pair, by_service[parameters.service]), by_service


def _get_service_success_times(
    state: FilterState, parameters: FilterParameters, is_included: np.ndarray | bool = True
) -> np.ndarray:
    is_success = (state.run_length == 0) & is_included
    return compute_group_maxima(parameters.service[is_success], state.time[is_success], parameters.service_count)


def _pass_messages(
    group: np.ndarray, hazard: np.ndarray, ratio: np.ndarray, other_cause: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute each group's posterior, and for each failing pair the posterior without that pair's own evidence.

    Args:
        group: Each failing pair's user or service.
        hazard: Each group's prior.
        ratio: The likelihood of the pair's failures without an outage, over that with one.
        other_cause: The probability that the pair's other side is down.
    """
    evidence = -np.log(other_cause + (1 - other_cause) * ratio)
    total = np.bincount(group, evidence, len(hazard))
    log_odds = np.log(hazard / (1 - hazard)) + total
    return compute_sigmoid(log_odds) * (total > 0), compute_sigmoid(log_odds[group] - evidence)
