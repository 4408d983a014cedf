"""Prediction for rows that have a time, including walk-forward evaluation of a forecast."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..data.dataset import TemporalTestSet
from ..data.observations import Observations, encode_pairs
from ..data.time_slots import group_rows_by_slot
from .protocols import Columns, TemporalPredictor

_Chunk = tuple[np.ndarray | slice, Columns]  # row indices, and the columns of those rows

_CHUNK_SIZE = 2**20


def predict_walk_forward(
    predictor: TemporalPredictor, train: Observations, test: TemporalTestSet, quantiles: Sequence[float]
) -> Columns:
    """Predict `test` slot by slot. In a forecast, reveal a slot's seen probes only after predicting that slot."""
    return _assemble_columns(_predict_slots(predictor, train, test, quantiles), len(test))


def predict_at_times(
    predictor: TemporalPredictor, user: np.ndarray, service: np.ndarray, time: np.ndarray, quantiles: Sequence[float]
) -> Columns:
    """Predict each row at its `time`, without revealing any probe."""
    slices = [slice(start, start + _CHUNK_SIZE) for start in range(0, len(user), _CHUNK_SIZE)]
    chunks = ((rows, predictor.predict_columns(user[rows], service[rows], time[rows], quantiles)) for rows in slices)
    return _assemble_columns(chunks, len(user))


def predict_unique_pairs(predict: Callable[[Observations], Columns], test: TemporalTestSet) -> Columns:
    """Call `predict` on the distinct pairs of `test`, and repeat each result for all of that pair's probes."""
    keys = encode_pairs(test.rows.user, test.rows.service, test.shape[1])
    matrix_size = test.shape[0] * test.shape[1]
    if matrix_size <= len(keys):  # a lookup table is then smaller and faster than a sort
        is_queried = np.bincount(keys, minlength=matrix_size) > 0
        unique_keys = np.flatnonzero(is_queried)
        inverse = (np.cumsum(is_queried, dtype="int32") - 1)[keys]
    else:
        unique_keys, inverse = np.unique(keys, return_inverse=True)
    del keys
    user, service = (indices.astype("int32") for indices in np.divmod(unique_keys, test.shape[1]))
    columns = predict(Observations(user, service, np.full(len(user), np.nan), test.users, test.services))
    return {name: values[inverse] for name, values in columns.items()}


def _predict_slots(
    predictor: TemporalPredictor, train: Observations, test: TemporalTestSet, quantiles: Sequence[float]
) -> Iterator[_Chunk]:
    probes = test.rows
    assert probes.time is not None
    user_index = train.users.index.get_indexer(test.users.index).astype("int32")
    service_index = train.services.index.get_indexer(test.services.index).astype("int32")
    seen = test.forecast.seen if test.forecast else None
    seen_rows = [] if seen is None or seen.time is None else list(group_rows_by_slot(seen.time, test.slot_starts))
    for slot, rows in enumerate(group_rows_by_slot(probes.time, test.slot_starts)):
        if seen is not None and slot:
            revealed = seen[seen_rows[slot - 1]]
            user, service = user_index[revealed.user], service_index[revealed.service]
            is_known = (user >= 0) & (service >= 0)
            if is_known.any():
                predictor = predictor.with_probes(replace(revealed, user=user, service=service)[is_known])
        if len(rows):
            user, service = user_index[probes.user[rows]], service_index[probes.service[rows]]
            yield rows, predict_at_times(predictor, user, service, probes.time[rows], quantiles)


def _assemble_columns(chunks: Iterable[_Chunk], row_count: int) -> Columns:
    columns: Columns = {}
    for rows, chunk in chunks:
        if not columns:
            columns = {name: np.empty(row_count, values.dtype) for name, values in chunk.items()}
        for name, values in columns.items():
            values[rows] = chunk[name]
    return columns or {"prediction": np.empty(0)}
