"""Running the filter over a log, one step at a time."""

import numpy as np

from .levels import advance_levels, compute_median_logs
from .outages import advance_outages, expire_runs, infer_outages
from .state import FilterParameters, FilterState
from .timeline import Timeline

_FULL_STEP_COUNT = 64  # the steps before these last ones grow geometrically, which bounds the time for a long log


def run_filter(state: FilterState, parameters: FilterParameters, probes: Timeline) -> None:
    """Advance `state` in place over `probes`, which count as later than every probe that it has seen."""
    pair = parameters.timeline.find_pairs(probes.user[probes.pair_starts], probes.service[probes.pair_starts])
    pair = pair[probes.pair]
    arrival = state.arrival.max() + 1 + probes.time_index
    # A new pair starts at its median, so that an outlier cannot be its first level.
    is_new = np.isnan(state.level[pair]) & ~probes.is_failure
    if is_new.any():
        successes = probes[is_new]
        new_pairs = pair[is_new][successes.pair_starts]
        state.level[new_pairs] = compute_median_logs(successes, parameters)
        state.variance[new_pairs] = 4 * parameters.noise[0][new_pairs] ** 2

    outages = infer_outages(state, parameters)
    for rows in _split_into_steps(probes, parameters.timeline.step_duration):
        if len(success_rows := rows[~probes.is_failure[rows]]):
            advance_levels(state, parameters, probes[success_rows], pair[success_rows])
        outages = advance_outages(state, parameters, probes[rows], pair[rows], arrival[rows], outages)
    expire_runs(state, parameters, arrival.min())


def _split_into_steps(probes: Timeline, step_duration: float) -> list[np.ndarray]:
    """List each step's rows, earliest step first."""
    age = (probes.distinct_times[-1] - probes.distinct_times) / step_duration
    coarse_age = _FULL_STEP_COUNT * (1 + np.log(np.maximum(age / _FULL_STEP_COUNT, 1)) / 4)
    step = -np.round(np.minimum(age, coarse_age)).astype("int16")[probes.time_index]
    order = np.argsort(step, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(step[order])) + 1)
