"""Adding ids and later probes to a dataset."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..data.context import merge_context
from ..data.dataset import Dataset
from ..data.groups import compute_group_medians
from ..data.ids import normalize_ids
from ..data.observations import Observations
from .history import make_timeline
from .timeline import Timeline, compute_pair_keys, get_probe_counts


def add_ids(data: Dataset, users: pd.DataFrame, services: pd.DataFrame) -> Dataset:
    """Add `users` and `services` with their context. A measured id keeps the context that it was trained with."""
    return data.replace_ids(
        _extend_id_table(data.users, data.observations.user, users),
        _extend_id_table(data.services, data.observations.service, services),
    )


def align_ids(data: Dataset, batch: Dataset, time: np.ndarray | None = None) -> tuple[Dataset, Timeline]:
    """Return `data` with the ids of `batch` added, and the probes of `batch` with indices into those tables."""
    users = _normalize_index(batch.users, data.users, "user")
    services = _normalize_index(batch.services, data.services, "service")
    data = add_ids(data, users, services)
    user_map = data.users.index.get_indexer(users.index).astype("int32")
    service_map = data.services.index.get_indexer(services.index).astype("int32")
    return data, make_timeline(batch, time).map_ids(user_map, service_map)


def merge_probes(data: Dataset, probes: Timeline) -> Dataset:
    """Add `probes` to the counts of `data.pairs`. A pair keeps its first value; a new pair gets its median."""
    pairs, successes = data.pairs, ~probes.is_failure
    user = np.r_[pairs.user, probes.user[probes.pair_starts]]
    service = np.r_[pairs.service, probes.service[probes.pair_starts]]
    _, first_rows, index = np.unique(compute_pair_keys(user, service), return_index=True, return_inverse=True)
    stored_index, probe_index = index[: len(pairs)], index[len(pairs) :][probes.pair]

    medians = compute_group_medians(
        probe_index[successes], probes.value[successes], len(first_rows), probes.count[successes]
    )
    value = np.mean(medians, axis=0)
    value[stored_index] = np.where(np.isnan(pairs.value), value[stored_index], pairs.value)
    counts = []
    for stored, added in zip(get_probe_counts(pairs), (probes.count, probes.count * probes.is_failure), strict=True):
        counts.append(np.bincount(np.r_[stored_index, probe_index], np.r_[stored, added]).astype("int64"))
    merged_pairs = Observations(user[first_rows], service[first_rows], value, data.users, data.services, *counts)
    return replace(data, pairs=merged_pairs, probes=None)


def _extend_id_table(table: pd.DataFrame, measured_rows: np.ndarray, additions: pd.DataFrame) -> pd.DataFrame:
    is_measured = additions.index.isin(table.index[pd.unique(measured_rows)])
    return merge_context(table, additions[~is_measured & ~additions.index.duplicated()])


def _normalize_index(table: pd.DataFrame, known: pd.DataFrame, side: str) -> pd.DataFrame:
    """Spell the ids of `table` as `known` does, such as "1.0" for "1"."""
    codes, ids = normalize_ids((np.arange(len(table)), table.index), side, known.index)
    return table.set_axis(ids[codes])
