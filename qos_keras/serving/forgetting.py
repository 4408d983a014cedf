"""Deleting users and services from a model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.features import FeatureEncoder
from ..data.observations import Observations
from ..errors import InputError
from ..inference.network import Network
from ..inference.scaling import TargetScaler
from ..monitoring.history import History
from ..monitoring.nowcast import Nowcast
from ..monitoring.timeline import get_probe_counts
from .fold_in import get_id_table_names


def delete_ids(data: Dataset, nowcast: Nowcast, users: np.ndarray, services: np.ndarray) -> tuple[Dataset, Nowcast]:
    """Delete the ids at the indices `users` and `services`, with their context, probes, state and embedding rows."""
    user_map, service_map = _make_index_map(len(data.users), users), _make_index_map(len(data.services), services)
    pairs = data.pairs
    is_kept = (user_map[pairs.user] >= 0) & (service_map[pairs.service] >= 0)
    pairs = Observations(
        user_map[pairs.user[is_kept]],
        service_map[pairs.service[is_kept]],
        pairs.value[is_kept],
        data.users[user_map[:-1] >= 0],
        data.services[service_map[:-1] >= 0],
        *(counts[is_kept] for counts in get_probe_counts(pairs)),
    )
    is_named_after_id = data.name in (*data.users.index[users], *data.services.index[services])
    data = replace(data, name="table" if is_named_after_id else data.name, pairs=pairs)
    if not len(data):
        raise InputError("No measurement would be left in the model. Delete its file instead.")

    timeline = nowcast.history.timeline
    is_kept = (user_map[timeline.user] >= 0) & (service_map[timeline.service] >= 0)
    state = nowcast.state.select_pairs(np.flatnonzero(is_kept[timeline.pair_starts]))
    timeline = timeline[is_kept].map_ids(user_map, service_map)
    # A digest cannot be traced to its id, so the sample starts anew from the retained probes.
    history = History.from_timeline(timeline, nowcast.history.clock, pairs)
    history = replace(history, fit_time=nowcast.history.fit_time)

    members = nowcast.ensemble.members
    for side, rows in enumerate((users, services)):
        if len(rows):
            count = nowcast.ensemble.observations.shape[side]
            members = [
                _delete_rows(member, dict.fromkeys(get_id_table_names(member, side, count), rows)) for member in members
            ]
    values = np.r_[pairs.value, timeline.value]
    scaler = _replace_deleted_limits(nowcast.ensemble.scaler, values)
    encoders = list(map(_mask_deleted_groups, nowcast.ensemble.encoders, (data.users, data.services), strict=True))
    ensemble = replace(
        nowcast.ensemble,
        scaler=scaler,
        members=members,
        encoders=encoders,
        observations=data.observations,
        stored_tables=None,
    )
    if networks := nowcast.history_ensemble:
        user_count, service_count = networks.shape
        user_rows, service_rows = users[users < user_count] + 1, services[services < service_count] + 1
        deleted_rows = {"user_embedding": user_rows, "service_embedding": service_rows}
        networks = replace(
            networks,
            feature_config=replace(
                networks.feature_config, scaler=_replace_deleted_limits(networks.feature_config.scaler, values)
            ),
            members=[_delete_rows(member, deleted_rows) for member in networks.members],
            shape=(user_count - len(user_rows), service_count - len(service_rows)),
        )
    if (choices := nowcast.first_choices) is not None:
        choices = service_map[choices[user_map[: len(choices)] >= 0]]
    return data, replace(
        nowcast, ensemble=ensemble, history=history, state=state, history_ensemble=networks, first_choices=choices
    )


def _make_index_map(count: int, deleted: np.ndarray) -> np.ndarray:
    """Map each index to its new value, or to -1 if it is deleted. A last entry maps -1 to itself."""
    index_map = np.full(count + 1, -1, "int32")
    index_map[np.delete(np.arange(count), deleted)] = np.arange(count - len(deleted))
    return index_map


def _replace_deleted_limits(scaler: TargetScaler, values: np.ndarray) -> TargetScaler:
    """Narrow the limits, which are measurements and may be deleted ones, to the remaining `values`."""
    if scaler.limits is None:
        return scaler
    values = values[(scaler.limits[0] <= values) & (values <= scaler.limits[1])]
    lower, upper = (float(values.min()), float(values.max())) if len(values) else scaler.limits
    ceiling = scaler.ceiling and upper * (scaler.ceiling / scaler.limits[1])
    return replace(scaler, limits=(lower, upper), ceiling=ceiling or None)


def _mask_deleted_groups(encoder: FeatureEncoder, context: pd.DataFrame) -> FeatureEncoder:
    """Replace each category that `context` no longer has by a placeholder, so that the others keep their codes."""
    groups = {}
    for name, categories in encoder.groups.items():
        remaining = set(context[name])
        groups[name] = [value if value in remaining else f"\0{code}" for code, value in enumerate(categories)]
    return replace(encoder, groups=groups)


def _delete_rows(network: Network, rows_by_table: dict[str, np.ndarray]) -> Any:
    tables = {name: np.delete(network.get_table(name).rows, rows, axis=0) for name, rows in rows_by_table.items()}
    return network.replace_tables(tables)
