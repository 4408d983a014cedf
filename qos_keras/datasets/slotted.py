"""Datasets with numbered time slots: WS-DREAM's dataset#2, and the temporal simulator's."""

from dataclasses import replace
from typing import Literal

import pandas as pd

from ..data.dataset import WSDREAM_CEILING, Dataset, TimeAxis
from ..data.probes import ProbeLog, aggregate_probes, apply_timeout
from ..errors import InputError, format_option
from ..options import NO_TIME, ReadOptions


def make_slotted_dataset(
    name: str,
    origin: Literal["wsdream2", "simulated"],
    attribute: str,
    probes: ProbeLog,
    users: pd.DataFrame,
    services: pd.DataFrame,
    options: ReadOptions,
) -> Dataset:
    """Apply the timeout, by default 20 for response times. `time="none"` drops the time, as does `repeats` alone."""
    if options.time not in (None, NO_TIME, "slot", "3") or options.time_format:
        raise InputError(
            f"The time of {name} is its slot. Leave out {format_option('time')} and {format_option('time_format')}."
        )
    has_time = options.time != NO_TIME and bool(options.time or not options.repeats)
    timeout = options.timeout or (WSDREAM_CEILING["rt"] if attribute == "rt" else None)
    probes = apply_timeout(probes, timeout)
    pairs = aggregate_probes(probes, options.repeats or "median", users, services)
    return Dataset(
        name,
        origin,
        attribute,
        pairs,
        probes=probes if has_time else replace(probes, time=None),
        read_options=ReadOptions(repeats=options.repeats, time="slot" if has_time else NO_TIME, timeout=timeout),
        time_axis=TimeAxis(is_slotted=has_time),
        timeout=timeout,
    )
