"""What a model retains of its probes: enough for the networks on history, and to recognize a replayed log."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.groups import compute_group_maxima
from ..data.observations import Observations
from ..errors import InputError, format_option
from .timeline import Timeline, compute_pair_keys, get_probe_counts

Clock = Literal["dates", "counter", "none"]

_SAMPLE_SIZE = 4096  # digests


@dataclass(frozen=True, eq=False)
class History:
    """A bounded record of all probes so far.

    Attributes:
        timeline: Each pair's most recent probes.
        clock: The kind of the logs' times.
        fit_time: The time of the fit's last probe.
        digests: The smallest hashes among those of all probes, which are a uniform sample of them.
        sample_start: The logged time up to which probes may be missing from that sample.
    """

    timeline: Timeline
    clock: Clock
    fit_time: float
    digests: np.ndarray
    sample_start: float = -np.inf

    @classmethod
    def from_timeline(cls, timeline: Timeline, clock: Clock, pairs: Observations | None = None) -> History:
        """Retain the recent rows of `timeline`. If `pairs` count more probes, earlier ones have been discarded."""
        is_complete = pairs is None or timeline.count.sum() == get_probe_counts(pairs)[0].sum()
        digests = np.empty(0, "uint64") if clock == "none" else _sample_digests(_compute_digests(timeline))
        sample_start = -np.inf if is_complete else float(timeline.logged_time[timeline.pair_starts].max())
        return cls(timeline.select_recent_rows(), clock, float(timeline.distinct_times[-1]), digests, sample_start)

    def with_probes(self, probes: Timeline, merged: Timeline) -> History:
        """Return a copy that has seen `probes`. `merged` is their concatenation with `timeline`."""
        digests = _sample_digests(np.r_[self.digests, _compute_digests(probes)])
        return replace(self, timeline=merged.select_recent_rows(), digests=digests)

    def mark_replays(self, probes: Timeline) -> np.ndarray:
        """Mark the rows of `probes` that the model has seen.

        A row that is older than its pair's retained ones is either a replay or from a clock that is behind. Duplicates
        among its user's rows, or else the sample of digests, decide which.

        Raises:
            InputError: If all rows are that old and neither decides.
        """
        stored, user = self.timeline, probes.user
        pair = stored.find_pairs(user, probes.service)
        oldest = np.where(pair < 0, -np.inf, np.minimum.reduceat(stored.logged_time, stored.pair_starts)[pair])
        newest = np.where(pair < 0, -np.inf, np.maximum.reduceat(stored.logged_time, stored.pair_starts)[pair])
        digests = _compute_digests(probes)
        candidates = stored[np.isin(stored.pair, pair[probes.logged_time <= newest])]
        is_duplicate = np.isin(digests, np.r_[_compute_digests(candidates), self.digests])

        def mark_users(is_marked: np.ndarray) -> np.ndarray:
            return np.isin(user, user[is_marked])

        is_old = ~is_duplicate & (probes.time < oldest)
        threshold = self.digests[-1] if len(self.digests) == _SAMPLE_SIZE else np.iinfo("uint64").max
        is_proven_new = is_old & (digests <= threshold) & (probes.logged_time > self.sample_start)
        if is_old.all() and not is_proven_new.any():
            raise InputError(
                "Every probe of this log is older than the model's history, and none is a duplicate, so it is either a "
                f"replay or from a clock that is behind. If the probes are new, pass {format_option('time', 'none')} "
                "to count them as one later round."
            )
        # A discarded row from a clock that was ahead is later than every retained one, but precedes a duplicate.
        duplicate_time = compute_group_maxima(user[is_duplicate], probes.time[is_duplicate], user.max() + 1)
        was_ahead = (probes.logged_time > newest) & (probes.time < duplicate_time[user]) & (pair >= 0)
        was_ahead &= mark_users(probes.time != probes.logged_time)
        is_replaying = mark_users(is_duplicate) | (is_duplicate.any() & ~mark_users(is_proven_new))
        return is_duplicate | was_ahead | (is_old & is_replaying)


def make_timeline(data: Dataset, time: np.ndarray | None = None) -> Timeline:
    """Sort a log's single probes by `time`. Without time, a rule for repeats reduces each pair to one value first."""
    if data.probes is None or (data.read_options and data.read_options.repeats and not data.has_time):
        return Timeline.from_pairs(data.pairs)
    return Timeline.from_probes(data.probes, time)


def get_clock(data: Dataset) -> Clock:
    """Return the kind of the dataset's times."""
    if not data.has_time:
        return "none"
    return "dates" if data.time_axis.is_dated else "counter"


def _compute_digests(probes: Timeline) -> np.ndarray:
    """Hash each row's pair, logged time and value."""
    digests = compute_pair_keys(probes.user, probes.service).view("uint64")
    for column in probes.logged_time, np.nan_to_num(probes.value, nan=-1):
        digests = pd.util.hash_array(digests) ^ column.astype("float64").view("uint64")
    return pd.util.hash_array(digests)


def _sample_digests(digests: np.ndarray) -> np.ndarray:
    if len(digests) > 2 * _SAMPLE_SIZE:
        digests = np.partition(digests, 2 * _SAMPLE_SIZE)[: 2 * _SAMPLE_SIZE]
    return np.unique(digests)[:_SAMPLE_SIZE]
