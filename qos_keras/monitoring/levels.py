"""The filter's model of successful probes: a log level with Student-t noise, level shifts, and a slow tail."""

import numpy as np

from ..data.groups import compute_consensus_change, compute_group_medians
from .state import DISCOUNT, SLOW_LOG_RATIO, FilterParameters, FilterState
from .timeline import Timeline

MIN_SHIFT = np.log(1.3)  # a smaller change of level is no incident
_DEGREES_OF_FREEDOM = 3
_SERVICE_SHIFT_LOG_ODDS, _PAIR_SHIFT_LOG_ODDS = -3.0, -8.0  # the priors of a level shift in a round
# Noise imitates small shifts, so their prior is lower: by this much at size 0, and not at all from `_LARGE_SHIFT` on.
_SMALL_SHIFT_LOG_ODDS, _LARGE_SHIFT = -12.0, np.log(2)
_SHIFT_ERROR = 0.1  # the relative error of a service's shift as an estimate of one pair's
_TAIL_DENSITY = 0.2  # of a slow probe's log residual, relative to the peak of a standard t density
_MAX_VARIANCE = 1.0  # of a level, after a long silence
_MAX_Z_SCORE = 20  # a probe further from its level moves it only as part of a confirmed shift


def advance_levels(state: FilterState, parameters: FilterParameters, probes: Timeline, pair: np.ndarray) -> None:
    """Update the levels and the slow tails in place. `probes` are one step's successes, and `pair` their indices."""
    active, local = pair[probes.pair_starts], probes.pair
    logs, time = parameters.to_log(probes.value), probes.time[probes.pair_ends]
    noise_variance = parameters.noise[0][active] ** 2
    rounds = np.where(np.isfinite(state.time[active]), time - state.time[active], 0) / parameters.interval[active]
    variance = state.variance[active] + parameters.drift[active] * np.maximum(rounds, 0)
    state.variance[active] = np.minimum(variance, _MAX_VARIANCE)
    median = compute_median_logs(probes, parameters)
    if state.success_count.any():
        _confirm_shifts(state, parameters, active, median, float(time.max()))

    residual, variance = logs - state.level[pair], state.variance[active]
    z_score = np.abs(residual) / np.sqrt(variance + noise_variance)[local]
    weight = (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM + z_score**2) * (z_score < _MAX_Z_SCORE)
    weight *= probes.count / noise_variance[local]
    state.variance[active] = 1 / (1 / variance + np.bincount(local, weight))
    state.level[active] += state.variance[active] * np.bincount(local, weight * residual)
    state.previous_residual[active] = state.residual[active]
    state.residual[active] = median - state.level[active]

    residual = logs - state.level[pair]
    if parameters.is_higher_better:
        is_slow, excess = residual < -SLOW_LOG_RATIO, -np.expm1(np.minimum(residual, 0))
    else:
        # A single outlier counts as no more than a failure. Repeated ones raise the limit.
        limit = np.maximum(parameters.failure_cost, 2 * compute_mean_excess(state, parameters))[probes.service]
        is_slow, excess = residual > SLOW_LOG_RATIO, np.minimum(probes.value - np.exp(state.level[pair]), limit)
    for totals, values in (state.success_count, 1), (state.slow_count, is_slow), (state.slow_excess, is_slow * excess):
        totals[active] = DISCOUNT * totals[active] + np.bincount(local, probes.count * values)


def compute_median_logs(probes: Timeline, parameters: FilterParameters) -> np.ndarray:
    """Compute the log of the median of each pair in `probes`, all of which are successes."""
    if len(probes) == len(probes.pair_starts):
        return parameters.to_log(probes.value)
    medians = compute_group_medians(probes.pair, probes.value, len(probes.pair_starts), probes.count)
    return parameters.to_log(np.mean(medians, axis=0))


def compute_mean_excess(state: FilterState, parameters: FilterParameters) -> np.ndarray:
    """Compute the mean excess of each service's slow probes, or 0 if it has none."""
    return parameters.sum_by_service(state.slow_excess) / np.maximum(parameters.sum_by_service(state.slow_count), 1e-9)


def _confirm_shifts(
    state: FilterState, parameters: FilterParameters, active: np.ndarray, logs: np.ndarray, time: float
) -> None:
    """Shift the levels of the services, and then of the pairs, whose earlier residuals this step repeats.

    Args:
        state: The state before the step, which is changed in place.
        parameters: The filter's parameters.
        active: The pairs that have a success in this step.
        logs: Their median log values.
        time: The step's time.
    """
    tail_rate = parameters.estimate_rates(state.slow_count, state.success_count, state.time).pair

    def mark_slow(residual: np.ndarray) -> np.ndarray:
        return (-residual if parameters.is_higher_better else residual) > SLOW_LOG_RATIO

    def test_shifts(group: np.ndarray, proposers: np.ndarray, proposals: np.ndarray, log_odds: float) -> np.ndarray:
        """Return each pair's confirmed shift, or 0. `proposals` are earlier residuals of the pairs `proposers`."""
        pair, residual = np.r_[proposers, active], np.r_[proposals, logs - state.level[active]]
        shift = compute_consensus_change(group[pair], residual, group.max() + 1)
        scale = np.sqrt(parameters.noise[0][pair] ** 2 + state.variance[pair])
        null = _compute_t_density(residual / scale) + mark_slow(residual) * tail_rate[pair] * _TAIL_DENSITY * scale
        log_ratio = np.log(_compute_t_density((residual - shift[group[pair]]) / scale) / null)
        proposal = np.bincount(group[proposers], log_ratio[: len(proposers)], len(shift))
        confirmation = np.bincount(group[active], log_ratio[len(proposers) :], len(shift))
        prior = log_odds + _SMALL_SHIFT_LOG_ODDS * np.maximum(1 - np.abs(shift) / _LARGE_SHIFT, 0)
        # However strong the proposal, it may have been a spike, so its odds are at most even.
        is_confirmed = (proposal > 0) & (np.minimum(prior + proposal, 0) + confirmation > 0)
        return (shift * is_confirmed)[group]

    def apply_shifts(shift: np.ndarray) -> np.ndarray:
        shifted = np.flatnonzero(shift)
        state.level[shifted] += shift[shifted]
        state.residual[shifted] = state.previous_residual[shifted] = 0
        state.shift_time[np.abs(shift) >= MIN_SHIFT] = time
        return shifted

    round_duration = parameters.timeline.round_duration
    is_proposer = state.time > time - 1.5 * round_duration
    is_proposer[active] = True
    is_proposer &= (state.time <= time - round_duration / 2) & (state.success_count > 0) & (state.run_length == 0)
    proposers = np.flatnonzero(is_proposer & (parameters.sum_by_service(is_proposer) > 1)[parameters.service])
    for round_count in 1, 2:  # noisy probes need two earlier rounds
        proposals = np.concatenate([state.residual[proposers], state.previous_residual[proposers]][:round_count])
        shift = test_shifts(parameters.service, np.tile(proposers, round_count), proposals, _SERVICE_SHIFT_LOG_ODDS)
        shift *= state.shift_time < time - round_duration / 2
        # The probes that proposed the shift were no slow tail after all. The rest of the tail scales with the level.
        slow_proposal_count = np.add(mark_slow(state.residual), mark_slow(state.previous_residual) * (round_count - 1))
        kept_share = 1 - np.minimum(mark_slow(2 * shift) * slow_proposal_count / np.maximum(state.slow_count, 1), 1)
        state.slow_count[:] *= kept_share
        state.slow_excess[:] *= kept_share * (1 if parameters.is_higher_better else np.exp(shift))
        state.variance[:] += (_SHIFT_ERROR * shift) ** 2
        apply_shifts(shift)
    shift = test_shifts(np.arange(len(state.time)), active, state.residual[active], _PAIR_SHIFT_LOG_ODDS)
    shifted = apply_shifts(shift)
    state.variance[shifted] = parameters.noise[0][shifted] ** 2


def _compute_t_density(z_score: np.ndarray) -> np.ndarray:
    """Compute the Student-t density, relative to its peak."""
    return (1 + z_score**2 / _DEGREES_OF_FREEDOM) ** (-(_DEGREES_OF_FREEDOM + 1) / 2)
