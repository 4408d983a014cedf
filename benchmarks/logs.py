"""Simulated logs with a time."""

from pathlib import Path

import pandas as pd

from qos_keras.datasets.temporal_simulator import simulate_slots

_START, _HOUR = 1_800_000_000, 3600


def write_timed_logs(
    first_path: Path, later_path: Path, shape: tuple[int, int], slots: int, later_slots: int, new_users: int
) -> None:
    """Write a log of hourly probes, and one of the following hours in which `new_users` users have new ids."""
    data = simulate_slots(*shape, slots + later_slots, seed=7)
    assert data.probes is not None
    log = pd.DataFrame({name: getattr(data.probes, name) for name in ("user", "service", "value", "time")})
    is_later = log.time >= slots
    log.loc[is_later & (log.user < new_users), "user"] += shape[0]
    log = log.assign(time=(_START + _HOUR * log.time).astype("int64"), value=log.value.fillna(-1).round(3))
    log[~is_later].to_csv(first_path, index=False)
    log[is_later].to_csv(later_path, index=False)
