"""Correction of clients' clocks, so that a log's times continue a model's own."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..data.groups import compute_group_maxima, mark_group_starts
from ..data.probes import ProbeLog
from .timeline import Timeline

_TOLERANCE = 1.5  # in rounds. Clients that end a log within it agree on the time


def undo_backward_steps(probes: ProbeLog, round_duration: float) -> np.ndarray:
    """Return the times of `probes`, made continuous where the order of the rows shows that a clock was set back.

    Rows also go back in time if a log is shuffled or sorted by service, or if its files are out of order. Then they do
    so often, or by the same amount for most users, or to just before the user's earlier rows. Those times stay.
    """
    assert probes.time is not None
    by_user = pd.Series(probes.time).groupby(probes.user)
    step, tolerance = by_user.diff().to_numpy(), _TOLERANCE * round_duration
    rows = np.flatnonzero(step < 0)
    if len(rows) > by_user.ngroups:  # concurrent probes may be logged slightly out of order
        rows = np.flatnonzero(step < -tolerance)
    if not 0 < len(rows) <= by_user.ngroups:
        return probes.time
    typical_step = np.quantile(step[rows], 0.5, method="lower")
    is_typical = np.abs(step[rows] - typical_step) <= min(tolerance, -typical_step / 8)
    time = probes.time.copy()
    for row in rows[~is_typical] if is_typical.sum() > by_user.ngroups / 2 else rows:
        user_rows = np.asarray(by_user.indices[probes.user[row]])
        earlier, later = user_rows[user_rows < row], user_rows[user_rows >= row]
        last_times = pd.Series(time[earlier]).groupby(probes.service[earlier]).max()
        overlaps = last_times.reindex(probes.service[later]) - time[later]
        is_own_file = np.ptp(user_rows) < len(user_rows) and 0 <= time[earlier].min() - time[later].max() <= tolerance
        is_sorted_by_service = overlaps.isna().all() and len(earlier) > len(last_times)
        if not (is_own_file or is_sorted_by_service):
            time[later] += np.fmax(overlaps.max() + round_duration, -step[row])
    return time


def align_clocks(probes: Timeline, round_duration: float, stored: Timeline | None = None) -> Timeline:
    """Move each user's probes back if they are ahead of most users', and forward if they precede the `stored` ones."""
    tolerance, order = _TOLERANCE * round_duration, np.argsort(probes.compute_sort_keys(probes.user))
    is_start, time = mark_group_starts(probes.user[order]), probes.time[order]
    starts, group = np.flatnonzero(is_start), np.cumsum(is_start) - 1
    end = np.maximum.reduceat(time, starts)
    common_start, common_end = (np.quantile(times, 0.5, method="lower") for times in (time[starts], end))
    is_current = stored is None or common_end >= stored.distinct_times[-1]
    if is_current and np.mean(np.abs(end - common_end) <= tolerance) >= 0.5:
        # A user that ends later than the majority without any gap has just probed for longer.
        gap = np.where(is_start, time - common_start, np.diff(time, prepend=0) - round_duration / 1000)
        largest_gap = np.maximum.reduceat(gap, starts)
        jump_time = compute_group_maxima(group, np.where(gap == largest_gap[group], time, -np.inf), len(starts))
        jump = np.minimum(end - common_end, largest_gap)
        time -= (jump * (jump > tolerance))[group] * (time >= jump_time[group])
        end = np.maximum.reduceat(time, starts)

    if stored is not None:
        now, pair = stored.distinct_times[-1], stored.find_pairs(probes.user[order], probes.service[order])
        stored_time = np.where(pair < 0, -np.inf, stored.time[stored.pair_ends[pair]])
        is_repeated = end < np.maximum.reduceat(stored_time, starts)
        earliest_end = now + is_repeated * (end - time[starts] + round_duration)
        is_behind = is_repeated | (end < now - tolerance)
        target = end[~is_behind].max(initial=now) if (end > now).any() else earliest_end.max()
        time += (is_behind * (target - end))[group]
    aligned_time = np.empty(len(probes))
    aligned_time[order] = time
    return replace(probes, time=aligned_time)


def find_clock_errors(probes: Timeline, round_duration: float) -> pd.Series:
    """Return by how much each user's logged times are ahead of its aligned ones, for the users where they differ."""
    error = pd.Series(probes.logged_time - probes.time, probes.user)
    error = error[error.abs() > _TOLERANCE * round_duration]
    return error.groupby(level=0).last()
