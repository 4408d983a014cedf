"""Single probes, and their aggregation to one value for each pair."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..options import Repeats
from .observations import Observations, encode_pairs


@dataclass(frozen=True, eq=False)
class ProbeLog:
    """Single measurements, in the order of the log.

    Attributes:
        user: Each probe's row index in the dataset's `users`.
        service: Each probe's row index in the dataset's `services`.
        value: The measured value, or NaN for a failed probe.
        time: Seconds since 1970 or a counter (see `TimeAxis`), or None for a log without time.
    """

    user: np.ndarray
    service: np.ndarray
    value: np.ndarray
    time: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, rows: np.ndarray | slice) -> ProbeLog:
        time = None if self.time is None else self.time[rows]
        return ProbeLog(self.user[rows], self.service[rows], self.value[rows], time)


def apply_timeout(probes: ProbeLog, timeout: float | None) -> ProbeLog:
    """Mark the probes whose value is at least `timeout` as failed."""
    if timeout is None:
        return probes
    return replace(probes, value=np.where(probes.value >= timeout, np.nan, probes.value))


def concatenate_probes(logs: Sequence[ProbeLog]) -> ProbeLog:
    """Concatenate `logs`. The result has times only if all of them do."""
    times = [log.time for log in logs if log.time is not None]
    return ProbeLog(
        np.concatenate([log.user for log in logs]),
        np.concatenate([log.service for log in logs]),
        np.concatenate([log.value for log in logs]),
        np.concatenate(times) if len(times) == len(logs) else None,
    )


def aggregate_probes(probes: ProbeLog, repeats: Repeats, users: pd.DataFrame, services: pd.DataFrame) -> Observations:
    """Reduce each pair's probes to one value and its counts.

    Args:
        probes: The probes.
        repeats: The statistic of a pair's successful probes.
        users: The id table that `probes.user` refers to.
        services: The id table that `probes.service` refers to.

    Returns:
        The probed pairs in row-major order. The value is NaN where all probes failed.
    """
    service_count = int(probes.service.max(initial=0)) + 1
    key = encode_pairs(probes.user, probes.service, service_count)
    key_count = int(key.max(initial=0)) + 1
    # Given group codes, pandas neither hashes nor sorts. In a dense log the keys can serve as the codes.
    keys, codes = (np.arange(key_count), key) if key_count <= len(key) else np.unique(key, return_inverse=True)
    pairs = pd.Categorical.from_codes(codes, pd.RangeIndex(len(keys)), validate=False)
    groups = pd.Series(probes.value, copy=False).groupby(pd.CategoricalIndex(pairs), observed=False)
    values = groups.quantile(0.95) if repeats == "p95" else groups.agg(repeats)
    probe_count = np.bincount(codes, minlength=len(keys))
    failure_count = np.bincount(codes[np.isnan(probes.value)], minlength=len(keys))
    is_probed = probe_count > 0
    user, service = np.divmod(keys[is_probed], service_count)
    return Observations(
        user.astype("int32"),
        service.astype("int32"),
        values.to_numpy()[is_probed],
        users,
        services,
        probe_count[is_probed].astype("int32"),
        failure_count[is_probed].astype("int32"),
    )
