"""A seeded simulator of WS-DREAM, for trying the package offline. None of its values is a measurement."""

import numpy as np
import pandas as pd

from ..data.dataset import WSDREAM_CEILING, WSDREAM_SHAPE, Dataset
from ..data.limits import MAX_IDS, MAX_ROWS, check_limit
from ..data.observations import Observations, make_id_table

_COUNTRY_COUNT = 30
_FAILURE_RATE = 0.05


def simulate(
    n_users: int = WSDREAM_SHAPE[0],
    n_services: int = WSDREAM_SHAPE[1],
    *,
    attribute: str = "rt",
    seed: int = 0,
    calls: int | None = None,
) -> Dataset:
    """Simulate a call of every pair, or of about `calls` random pairs. Failed calls are left out.

    A response time is some round trips over the distance between two countries plus the server's time, multiplied
    by a factor for the user's network and by noise. Some routes and single calls stall for seconds. Throughput is a
    payload divided by that time.

    >>> simulate(6, 12).name
    'simulated-6x12'
    """
    check_limit(max(n_users, n_services), MAX_IDS, "simulated users or services")
    check_limit(calls or n_users * n_services, MAX_ROWS, "simulated calls")
    rng = np.random.default_rng(seed)
    country_position = rng.normal(size=(_COUNTRY_COUNT, 2))

    network = _draw_groups(rng, n_users, 0.45, skew=0.2)
    user_as = _draw_groups(rng, network.max() + 1, 0.9, skew=0.3)[network]
    user_country = _draw_countries(rng, user_as)
    provider = _draw_groups(rng, n_services, 0.7, skew=0.7)
    service_as = _draw_groups(rng, provider.max() + 1, 0.3, skew=0.7)[provider]
    service_country = _draw_countries(rng, service_as)

    user_factor = (
        _draw_group_factors(rng, network, 0.25)
        * _draw_group_factors(rng, user_country, 0.15)
        * _draw_rare_factors(rng, network, 0.05, 4.0)
    )
    server_time = (
        0.075
        * _draw_group_factors(rng, provider, 0.8)
        * rng.lognormal(0, 0.4, n_services)
        * _draw_rare_factors(rng, provider, 0.04, 45)
    )
    round_trip_time = 0.141 * _draw_group_factors(rng, provider, 0.4)
    volatility = _draw_group_factors(rng, provider, 0.5)
    payload = 8 * _draw_group_factors(rng, provider, 0.8) * rng.lognormal(0, 0.5, n_services)
    user_route, service_route = rng.normal(size=(n_users, 2))[network], rng.normal(size=(n_services, 2))[provider]

    pair_count = n_users * n_services
    cell = np.arange(pair_count) if calls is None else np.unique(rng.integers(pair_count, size=calls))
    u, s = (index.astype("int32") for index in np.divmod(cell, n_services))
    distance = np.linalg.norm(country_position[:, None] - country_position, axis=-1)[
        user_country[u], service_country[s]
    ]
    time = (
        (round_trip_time[s] * (0.25 + distance) + server_time[s])
        * user_factor[u]
        * np.exp(0.15 * volatility[s] * rng.normal(size=len(u)))
    )
    is_stalled = ((user_route[u] * service_route[s]).sum(axis=1) > 3.1) | (rng.random(len(u)) < 0.04 * volatility[s])
    time += is_stalled * rng.lognormal(1.65, 0.55, len(u))

    failure_propensity = _draw_group_factors(rng, provider, 1.0)[s]
    is_success = (time < WSDREAM_CEILING["rt"]) & (
        rng.random(len(u)) > _FAILURE_RATE * failure_propensity / failure_propensity.mean()
    )
    value = np.clip(time if attribute == "rt" else payload[s] / time, 0.001, WSDREAM_CEILING[attribute]).round(3)
    users = _make_context({"country": user_country, "as": user_as, "network": network})
    services = _make_context({"country": service_country, "as": service_as, "provider": provider})
    name = "simulated" if (n_users, n_services) == WSDREAM_SHAPE else f"simulated-{n_users}x{n_services}"
    return Dataset(name, "simulated", attribute, Observations(u, s, value, users, services)[is_success])


def _draw_groups(rng: np.random.Generator, member_count: int, groups_per_member: float, skew: float) -> np.ndarray:
    """Assign each member to a group. Group sizes follow a power law with exponent `skew`."""
    weight = np.arange(1, max(1, round(member_count * groups_per_member)) + 1) ** -skew
    return rng.choice(len(weight), member_count, p=weight / weight.sum())


def _draw_countries(rng: np.random.Generator, autonomous_system: np.ndarray) -> np.ndarray:
    """Draw a country for each autonomous system, and return each member's."""
    system_count = autonomous_system.max() + 1
    return _draw_groups(rng, system_count, _COUNTRY_COUNT / system_count, skew=1.1)[autonomous_system]


def _draw_group_factors(rng: np.random.Generator, group: np.ndarray, sigma: float) -> np.ndarray:
    """Draw a log-normal factor for each group, and return each member's."""
    return rng.lognormal(0, sigma, group.max() + 1)[group]


def _draw_rare_factors(rng: np.random.Generator, group: np.ndarray, probability: float, factor: float) -> np.ndarray:
    """Give each group `factor` with `probability`, and otherwise 1. Return each member's."""
    return np.where(rng.random(group.max() + 1) < probability, factor, 1.0)[group]


def _make_context(groups: dict[str, np.ndarray]) -> pd.DataFrame:
    """Make an id table with a text column for each grouping."""
    labels = {name: [f"simulated-{name}-{code}" for code in codes] for name, codes in groups.items()}
    return make_id_table(len(groups["country"])).assign(**labels)
