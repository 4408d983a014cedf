"""Hourly probes of the simulator's pairs. None of the values is a measurement."""

import numpy as np
import pandas as pd

from ..data.dataset import WSDREAM_CEILING, Dataset
from ..data.limits import MAX_ROWS, check_limit
from ..data.probes import ProbeLog
from ..options import ReadOptions
from .simulator import simulate
from .slotted import make_slotted_dataset

_SLOTS_PER_DAY = 24
_AUTOCORRELATION = 0.95  # of the drift, from one slot to the next


def simulate_slots(
    n_users: int,
    n_services: int,
    n_slots: int,
    *,
    attribute: str = "rt",
    seed: int = 0,
    options: ReadOptions | None = None,
) -> Dataset:
    """Simulate one probe of each pair of `simulate` in each of `n_slots` hours.

    Users, providers, services and pairs drift. A service's load has a daily cycle with a phase for its country.
    Providers and single services have outages of some hours, in which most calls fail. An offline client logs nothing.

    >>> data = simulate_slots(6, 12, 48)
    >>> data.name, data.has_time, data.timeout
    ('simulated-6x12x48', True, 20.0)
    """
    check_limit(n_users * n_services * n_slots, MAX_ROWS, "simulated calls")
    pairs = simulate(n_users, n_services, attribute=attribute, seed=seed).observations
    rng = np.random.default_rng([seed, n_slots])
    u, s = pairs.user, pairs.service
    provider, country = (pd.factorize(pairs.services[field])[0] for field in ("provider", "country"))

    # From here on, an array has a row for each slot.
    hour = np.arange(n_slots)[:, None] + rng.uniform(0, _SLOTS_PER_DAY, n_services)[country]
    load = rng.gamma(2, 0.12, n_services) * np.sin(2 * np.pi * hour / _SLOTS_PER_DAY)
    load += _draw_drift(rng, n_slots, n_services, 0.25)[:, provider] + _draw_drift(rng, n_slots, n_services, 0.15)
    log_slowdown = load[:, s] + _draw_drift(rng, n_slots, n_users, 0.2)[:, u] + _draw_drift(rng, n_slots, len(u), 0.12)
    log_slowdown += rng.normal(0, 0.1, log_slowdown.shape)
    log_slowdown += (rng.random(log_slowdown.shape) < 0.02) * 1.5  # a call that stalls
    value = pairs.value * np.exp(log_slowdown if attribute == "rt" else -log_slowdown)
    value = np.clip(value, 0.001, WSDREAM_CEILING[attribute]).round(3)

    is_down = _draw_episodes(rng, n_slots, n_services, 0.02, 6)[:, provider]
    is_down |= _draw_episodes(rng, n_slots, n_services, 0.02, 4)
    failure_rate = 0.005 * rng.lognormal(0, 1, n_services)
    value[rng.random(value.shape) < np.where(is_down, 0.9, failure_rate)[:, s]] = np.nan
    is_online = ~_draw_episodes(rng, n_slots, n_users, 0.08, 8)
    is_online[rng.integers(n_slots, size=n_users), np.arange(n_users)] = True  # every client is online at least once
    slot, pair = np.nonzero(is_online[:, u])

    probes = ProbeLog(u[pair], s[pair], value[slot, pair], slot.astype("float64"))
    name = f"simulated-{n_users}x{n_services}x{n_slots}"
    return make_slotted_dataset(
        name, "simulated", attribute, probes, pairs.users, pairs.services, options or ReadOptions()
    )


def _draw_drift(rng: np.random.Generator, n_slots: int, count: int, std: float) -> np.ndarray:
    """Draw `count` stationary AR(1) series with the standard deviation `std`."""
    drift = rng.normal(0, std, (n_slots, count))
    for slot in range(1, n_slots):
        drift[slot] = _AUTOCORRELATION * drift[slot - 1] + np.sqrt(1 - _AUTOCORRELATION**2) * drift[slot]
    return drift


def _draw_episodes(
    rng: np.random.Generator, n_slots: int, count: int, active_fraction: float, mean_length: float
) -> np.ndarray:
    """Draw `count` two-state Markov chains, active for `active_fraction` of the time in runs of `mean_length`."""
    draws = rng.random((n_slots, count))
    is_active = draws < active_fraction
    for slot in range(1, n_slots):
        is_active[slot] = draws[slot] < np.where(
            is_active[slot - 1], 1 - 1 / mean_length, active_fraction / (1 - active_fraction) / mean_length
        )
    return is_active
