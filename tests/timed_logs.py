"""Datasets with time, built without a reader."""

from dataclasses import replace

import numpy as np
from conftest import make_synthetic_matrix

from qos_keras.data.dataset import Dataset, TimeAxis
from qos_keras.data.observations import make_id_table
from qos_keras.data.probes import ProbeLog, aggregate_probes


def make_timed_dataset(probes, shape=None, **fields):
    shape = shape or (probes.user.max() + 1, probes.service.max() + 1)
    pairs = aggregate_probes(probes, "median", *map(make_id_table, shape))
    return replace(Dataset("planted", "table", "rt", pairs, probes, time_axis=TimeAxis(is_slotted=True)), **fields)


def make_dataset_from_rows(rows, shape=None, **fields):
    """Make a dataset from rows of user, service, time and value."""
    user, service, time, value = np.array(rows, float).T.copy()
    return make_timed_dataset(ProbeLog(user.astype("int32"), service.astype("int32"), value, time), shape, **fields)


def make_drifting_dataset(n_users=8, n_services=50, slots=12, **fields):
    """Repeat the synthetic matrix in every slot, with a periodic load and frequent failures for a few services."""
    rng, matrix = np.random.default_rng(1), make_synthetic_matrix(n_users, n_services)
    user, service, value = (np.tile(column, slots) for column in (matrix.user, matrix.service, matrix.value))
    time = np.repeat(np.arange(slots, dtype=float), len(matrix))
    value = value * np.exp(0.15 * np.sin(time / 2 + service % 3) + rng.normal(0, 0.03, len(time)))
    value[rng.random(len(time)) < np.where(service % 10 == 0, 0.5, 0.01)] = np.nan
    return make_timed_dataset(ProbeLog(user, service, value, time), **{"timeout": 20.0} | fields)


def replace_values(data, value):
    return make_timed_dataset(replace(data.probes, value=value), data.observations.shape, timeout=data.timeout)
