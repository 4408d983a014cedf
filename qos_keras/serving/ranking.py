"""Ranking of services by the expected cost of a call, and selection of the pairs that are worth a probe."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.groups import compute_group_positions, mark_group_starts
from ..data.limits import MAX_RANKED_PAIRS, check_limit
from ..monitoring.estimates import PairValues
from ..monitoring.history_ensemble import Columns
from ..monitoring.levels import MIN_SHIFT
from ..monitoring.nowcast import Nowcast
from ..monitoring.outages import DOWN_PROBABILITY
from ..monitoring.timeline import compute_pair_keys, get_probe_counts

_MIN_EXCESS_RATE = 0.08  # a share of lost or slow calls, beyond the median service's, that is reported
_CHUNK_SIZE = 2**19  # pairs
_MAX_COMPARED_PAIRS = 50_000  # an update compares all pairs of a smaller model, and otherwise a shortlist
_MIN_SHORTLIST_LENGTH = 4
# Of many candidates for a probe, one network selects this many for the whole ensemble to compare.
_SCREENED_BASE_COUNT, _SCREENED_PER_SUGGESTION = 250, 20
_REASONS = pd.Index(["unknown", "down", "stale", "recovering", "loses calls", "slower", "slow tail", ""])


class _Grid(NamedTuple):
    """Candidate pairs, as arrays with the same number of entries for each user."""

    user: np.ndarray
    service: np.ndarray
    pair: np.ndarray  # the index in the history, or -1
    is_excluded: np.ndarray
    shape: tuple[int, int]


class Ranker:
    """Ranks services for the users of `data`, as `nowcast` predicts them."""

    def __init__(self, data: Dataset, nowcast: Nowcast) -> None:
        self._data, self._nowcast = data, nowcast
        self._users, self._services = data.users.index, data.services.index

    def rank_in_chunks(
        self,
        users: pd.Index,
        services: pd.Index | None,
        top: int | None,
        slo: float | None = None,
        quantiles: Sequence[float] = (),
    ) -> Iterator[pd.DataFrame]:
        """Yield the rankings of some users at a time. `services` defaults to all, other than a user itself."""
        return self._map_chunks(partial(self._rank, top=top, slo=slo, quantiles=quantiles), users, services)

    def suggest_in_chunks(self, users: pd.Index, services: pd.Index | None, top: int) -> Iterator[pd.DataFrame]:
        """Yield each user's unprobed or stale pairs that could turn out best."""
        return self._map_chunks(partial(self._suggest, top=top), users, services)

    def select_first_choices(self) -> np.ndarray:
        """Select each user's first service, or -1 if it has none. A large model compares only measured pairs."""
        nowcast, (user_count, service_count) = self._nowcast, self._data.shape
        if user_count * service_count <= _MAX_COMPARED_PAIRS:
            services = np.tile(np.arange(service_count), (user_count, 1))
        else:
            services = self._make_shortlists(max(_MAX_COMPARED_PAIRS // user_count, _MIN_SHORTLIST_LENGTH))
        grid = self._make_grid(np.arange(user_count), services, self._own_services[:, None] == services)
        order = self._sort_grid(grid, nowcast.predict_columns(grid.user, grid.service)["cost"])
        first = order[:, 0] + np.arange(user_count) * grid.shape[1]
        return np.where(grid.is_excluded[first], -1, grid.service[first])

    def _map_chunks(
        self, make_table: Callable[..., pd.DataFrame], users: pd.Index, candidates: pd.Index | None
    ) -> Iterator[pd.DataFrame]:
        services = self._services if candidates is None else candidates
        check_limit(len(users) * len(services), MAX_RANKED_PAIRS, "pairs to rank (narrow them by --user or --among)")
        service = self._services.get_indexer(services)

        def process_chunk(chunk: pd.Index) -> pd.DataFrame:
            user = self._users.get_indexer(chunk)
            own_service = np.where((user < 0) | (candidates is not None), -2, self._own_services[user])
            grid = self._make_grid(user, np.tile(service, (len(user), 1)), own_service[:, None] == service)
            return make_table(chunk, services, grid)

        size = max(1, _CHUNK_SIZE // len(services))
        return (process_chunk(users[start : start + size]) for start in range(0, len(users), size))

    def _make_grid(self, users: np.ndarray, services: np.ndarray, is_excluded: np.ndarray) -> _Grid:
        user, service = np.repeat(users, services.shape[1]), services.ravel()
        pair = self._nowcast.history.timeline.find_pairs(user, service)
        return _Grid(user, service, pair, is_excluded.ravel(), (len(users), services.shape[1]))

    def _make_shortlists(self, length: int) -> np.ndarray:
        """List each user's previous first choice and its best measured services, padded with -1."""
        nowcast, parameters = self._nowcast, self._nowcast.parameters
        level = np.nan_to_num(nowcast.state.level, nan=-np.inf if nowcast.is_higher_better else np.inf)
        is_failing = nowcast.estimates.failure_rate.pair > 0.5
        order = np.lexsort((-level if nowcast.is_higher_better else level, is_failing, parameters.user))
        position = compute_group_positions(mark_group_starts(parameters.user))[0]
        shortlists, is_listed = np.full((len(self._users), length + 1), -1), position < length
        shortlists[parameters.user[is_listed], position[is_listed]] = parameters.service[order[is_listed]]
        shortlists[:, -1] = self._previous_choices[:-1]
        return shortlists

    def _sort_grid(self, grid: _Grid, cost: np.ndarray, slo_probability: np.ndarray | None = None) -> np.ndarray:
        """Order each user's candidates. Its previous first choice stays unless a gain exceeds the costs' RMS error."""
        estimates, (user, service, pair, is_excluded, shape) = self._nowcast.estimates, grid
        # Even a service that is slower than a failure costs is better than none.
        is_unusable = (service < 0) | (estimates.outage.get(service, pair) >= DOWN_PROBABILITY)
        tier = np.select([is_excluded, is_unusable, estimates.is_stale.service[service]], [3, 2, 1]).reshape(shape)
        cost = cost.reshape(shape)
        if slo_probability is not None:
            return np.lexsort((cost, -slo_probability.reshape(shape), tier))
        is_previous = (service == self._previous_choices[user]).reshape(shape) & (tier == 0)
        if is_previous.any():
            error = estimates.compute_cost_errors(service, pair, cost.ravel()).reshape(shape)
            previous = np.arange(shape[0])[:, None], is_previous.argmax(axis=1)[:, None]
            is_better = (cost[previous] - cost > np.sqrt((error[previous] ** 2 + error**2) / 2)) & (tier == 0)
            tier -= is_previous & ~is_better.any(axis=1, keepdims=True)
        return np.lexsort((cost, tier))

    def _rank(
        self,
        users: pd.Index,
        services: pd.Index,
        grid: _Grid,
        top: int | None,
        slo: float | None,
        quantiles: Sequence[float],
    ) -> pd.DataFrame:
        nowcast, state = self._nowcast, self._nowcast.state
        columns = nowcast.predict_columns(grid.user, grid.service, None, quantiles)
        advice = {"cost": np.where(grid.service < 0, nowcast.failure_cost, columns.pop("cost"))}
        advice["failure_rate"] = columns.pop("failure_rate")
        if slo is not None:
            advice["slo_probability"] = nowcast.predict_slo_probability(grid.user, grid.service, slo) * (
                grid.service >= 0
            )
        order = self._sort_grid(grid, advice["cost"], advice.get("slo_probability"))
        rows, table = _select_top(users, services, order[:, :top], grid.is_excluded)

        user, service, pair = grid.user[rows], grid.service[rows], grid.pair[rows]
        columns = {name: values[rows] for name, values in columns.items()}
        value = np.where(pair < 0, np.nan, self._pair_table["value"][pair])
        age = (state.time.max() - state.time[pair]) / nowcast.history.timeline.round_duration
        table |= {
            "value": np.where(np.isnan(value), columns["prediction"], value),
            "source": pd.Index(["measured", "predicted"])[np.isnan(value).astype(int)],
            **{name: np.where(pair < 0, 0, self._pair_table[name][pair]) for name in ("probes", "failures")},
            **add_known_flags(columns, nowcast, user, service),
            **{name: values[rows].astype("float32") for name, values in advice.items()},
            "age": np.where(pair < 0, np.nan, age.round(2)),
            "reason": find_reasons(nowcast, service, pair),
        }
        return pd.DataFrame(table)

    def _suggest(self, users: pd.Index, services: pd.Index, grid: _Grid, top: int) -> pd.DataFrame:
        nowcast, estimates, (_, service, pair, is_excluded, shape) = self._nowcast, self._nowcast.estimates, grid
        is_open = (pair < 0) & (estimates.failure_rate.service[service] < 0.5)
        is_open |= (pair >= 0) & estimates.is_stale.pair[pair]
        is_excluded = is_excluded | (service < 0) | ~is_open
        length = _SCREENED_BASE_COUNT + _SCREENED_PER_SUGGESTION * top
        if shape[1] > 2 * length and len(nowcast.ensemble.members) > 1:
            first_network = replace(nowcast.ensemble, members=nowcast.ensemble.members[:1])
            order = _sort_by_best_case(replace(nowcast, ensemble=first_network), grid, is_excluded)
            np.put_along_axis(is_excluded.reshape(shape), order[:, length:], True, axis=1)
        order = _sort_by_best_case(nowcast, grid, is_excluded)
        return pd.DataFrame(_select_top(users, services, order[:, :top], is_excluded)[1]).drop(columns="rank")

    @cached_property
    def _pair_table(self) -> Columns:
        """The current `value` of each pair of the history, and its `probes` and `failures` over all logs."""
        pairs, nowcast = self._data.pairs, self._nowcast
        order = np.argsort(compute_pair_keys(pairs.user, pairs.service), kind="stable")
        probe_count, failure_count = get_probe_counts(pairs)
        fitted_value, shift = pairs.value[order], nowcast.estimates.pair_shift
        level = np.where(nowcast.state.is_fitted, nowcast.parameters.to_log(fitted_value) + shift, nowcast.state.level)
        is_unchanged = (nowcast.state.is_fitted & (shift == 0)) | (probe_count[order] == 1)
        value = nowcast.parameters.from_log(level)
        scale = 10 ** np.maximum(5 - np.floor(np.log10(value + nowcast.log_offset)), 0)  # keeps six significant digits
        value = np.where(is_unchanged, fitted_value, np.round(value * scale) / scale)
        return {"value": value, "probes": probe_count[order], "failures": failure_count[order]}

    @cached_property
    def _previous_choices(self) -> np.ndarray:
        """Each user's first choice after the last update, or -1. The last entry is for an unknown user."""
        choices = np.full(len(self._users) + 1, -1)
        if (stored := self._nowcast.first_choices) is not None:
            choices[: len(stored)] = stored
        return choices

    @cached_property
    def _own_services(self) -> np.ndarray:
        """For each user, the service that is the user itself and so is no candidate, or -2.

        A log that measures such a pair shows that they are not the same. Equal numbers may also be a coincidence, as in
        a matrix, so they need more: most ids on both sides, or too dense a log to lack those pairs by chance.
        """
        observations, twin = self._data.observations, self._services.get_indexer(self._users)
        is_measured = ((twin[observations.user] == observations.service) & (observations.value > 0)).any()
        shared_count = int((twin >= 0).sum())
        overlap = shared_count / (sum(observations.shape) - shared_count)
        chance = (1 - len(observations) / math.prod(observations.shape)) ** shared_count
        are_numbers_peers = self._data.origin == "table" and (overlap > 0.5 or chance < 0.01)
        is_peer = (twin >= 0) & (~self._users.str.isdigit() | are_numbers_peers) & ~is_measured
        return np.where(is_peer, twin, -2)


def find_reasons(nowcast: Nowcast, service: np.ndarray, pair: np.ndarray) -> pd.Index:
    """Name why each pair is ranked down, or give "". Where `pair` is -1, the reason is the service's."""
    estimates, state = nowcast.estimates, nowcast.state
    outage = estimates.outage.get(service, pair)
    is_fitted = (pair >= 0) & state.is_fitted[pair]
    shift = np.where(is_fitted, estimates.pair_shift[pair], estimates.service_shift[service])
    causes = [
        service < 0,
        outage >= DOWN_PROBABILITY,
        estimates.is_stale.get(service, pair),
        estimates.relapse.get(service, pair) > 0,
        (outage > 0.5) | _mark_excess(estimates.loss_rate, service, pair),
        (-shift if nowcast.is_higher_better else shift) >= MIN_SHIFT + is_fitted * 2 * np.sqrt(state.variance[pair]),
        _mark_excess(estimates.slow_rate, service, pair),
    ]
    return _REASONS[np.select(causes, range(len(causes)), len(causes))]


def add_known_flags(columns: Columns, nowcast: Nowcast, user: np.ndarray, service: np.ndarray) -> Columns:
    """Insert `known_user` and `known_service` after `prediction`, and round the columns to their precision."""
    is_known_user, is_known_service = nowcast.ensemble.measured_ids
    flags = {"known_user": is_known_user[user + 1], "known_service": is_known_service[service + 1]}
    columns = {name: values.astype("float32") for name, values in columns.items()}
    return {"prediction": columns["prediction"]} | flags | columns


def _sort_by_best_case(nowcast: Nowcast, grid: _Grid, is_excluded: np.ndarray) -> np.ndarray:
    """Order each user's candidates by the better end of their intervals. Excluded ones come last."""
    columns = nowcast.predict(grid.user[~is_excluded], grid.service[~is_excluded])
    best_case = columns.get("upper" if nowcast.is_higher_better else "lower", columns["prediction"])
    keys = np.full(len(is_excluded), np.inf)
    keys[~is_excluded] = -best_case if nowcast.is_higher_better else best_case
    return np.argsort(keys.reshape(grid.shape), kind="stable")


def _mark_excess(rates: PairValues, service: np.ndarray, pair: np.ndarray) -> np.ndarray:
    return rates.get(service, pair) > np.quantile(rates.service[:-1], 0.5, method="lower") + _MIN_EXCESS_RATE


def _select_top(
    users: pd.Index, services: pd.Index, order: np.ndarray, is_excluded: np.ndarray
) -> tuple[np.ndarray, dict]:
    """Return the grid's rows that `order` lists and that are not excluded, and the columns that name them."""
    user, position = np.nonzero(~np.take_along_axis(is_excluded.reshape(len(users), -1), order, axis=1))
    service = order[user, position]
    return user * len(services) + service, {"user": users[user], "service": services[service], "rank": position + 1}
