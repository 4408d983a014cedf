"""Custom splits: tables of training and test cells, validated and encoded for a dataset."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset, SplitInfo
from ..data.ids import encode_required_ids, format_sample
from ..data.observations import Observations, encode_pairs
from ..errors import InputError
from .protocols import CUSTOM_PROTOCOL, CustomSplit, summarize_dataset

type SplitTables = tuple[pd.DataFrame | Dataset, pd.DataFrame | Dataset]  # the training cells and the test cells
type SplitRuns = Sequence[SplitTables] | Callable[[int], SplitTables]  # a function takes a run's number
type Splits = SplitRuns | Mapping[Any, SplitRuns]
type SplitSets = tuple[Dataset, Dataset]


def has_split_function(splits: Splits) -> bool:
    """Return whether any of `splits` is a function, which needs a number of runs."""
    return any(map(callable, splits.values() if isinstance(splits, Mapping) else [splits]))


def make_custom_splits(data: Dataset, splits: Splits, run_count: int) -> dict[CustomSplit, SplitSets]:
    """Validate `splits`, and return each one's training and test set.

    Args:
        data: The dataset that supplies the ids, the context and any auxiliary attribute.
        splits: The argument of `evaluate`.
        run_count: The number of times to call a function in `splits`.
    """
    named_runs = dict(splits) if isinstance(splits, Mapping) else {None: splits}
    if isinstance(splits, Mapping):
        _check_names(list(named_runs))
    sets_by_split = {}
    for name, runs in named_runs.items():
        location = "splits" if name is None else f"splits[{name!r}]"
        all_tables = [runs(run) for run in range(run_count)] if callable(runs) else runs
        if not isinstance(all_tables, Sequence) or isinstance(all_tables, str) or not all_tables:
            raise InputError(
                f"{location} must be a non-empty list of (train, test), or a function that returns one for a run's "
                f"number. Received: {type(all_tables).__name__}."
            )
        all_sets = [_encode_split(data, tables, run, f"{location}[{run}]") for run, tables in enumerate(all_tables)]
        density = float(f"{np.mean([len(train) for train, _ in all_sets]) / len(data):.3g}")
        for run, sets in enumerate(all_sets):
            fingerprint = hashlib.sha256(repr((run, *map(summarize_dataset, sets))).encode()).hexdigest()[:16]
            sets_by_split[CustomSplit(CUSTOM_PROTOCOL, density, run, name, len(sets[0]), fingerprint)] = sets
    return sets_by_split


def _check_names(names: list[Any]) -> None:
    are_texts = all(isinstance(name, str) and name.strip() for name in names)
    are_numbers = all(isinstance(name, Real) and np.isfinite(float(name)) for name in names)
    if not names or not (are_texts or are_numbers):
        raise InputError(f"The keys of splits must be all text or all numbers, and at least one. Received: {names}.")


def _encode_split(data: Dataset, tables: Any, run: int, location: str) -> SplitSets:
    if not (isinstance(tables, tuple | list) and len(tables) == 2):
        raise InputError(
            f"{location} must be a pair (train, test), as in splits=[(train, test)]. Received: {type(tables).__name__}."
        )
    train = _encode_cells(tables[0], data.pairs, f"The training set of {location}", list(data.pairs.auxiliary))
    # Only the test set's id tables get its new ids, so that the trained model does not depend on the test set.
    test = _encode_cells(tables[1], train, f"The test set of {location}", [])
    for name in data.pairs.auxiliary.keys() - train.auxiliary.keys():
        train = replace(train, auxiliary={name: data.pairs.look_up(data.pairs.auxiliary[name], train)})

    service_count = len(test.services)
    train_keys, test_keys = (encode_pairs(cells.user, cells.service, service_count) for cells in (train, test))
    if (is_shared := np.isin(test_keys, train_keys)).any():
        raise InputError(f"{location} has {_describe_pairs(test[is_shared])} in both its training and its test set.")
    is_cold = [not np.isin(getattr(test, side), getattr(train, side)).any() for side in ("user", "service")]
    info = SplitInfo(run, is_cold.index(True) if any(is_cold) else None)
    return data.select_pairs(train, info), data.select_pairs(test, info)


def _to_frame(table: Any, description: str) -> pd.DataFrame:
    frame = table.frame() if isinstance(table, Dataset) else table
    if not isinstance(frame, pd.DataFrame) or not {"user", "service", "value"} <= set(frame.columns):
        received = f"the columns {list(frame)}" if isinstance(frame, pd.DataFrame) else type(frame).__name__
        raise InputError(
            f"{description} must be a DataFrame with the columns user, service and value. Received: {received}."
        )
    if frame.empty or frame.columns.has_duplicates:
        raise InputError(f"{description} needs rows, and distinct column names. Received: shape={frame.shape}.")
    return frame


def _encode_cells(table: Any, known: Observations, description: str, auxiliary_names: list[str]) -> Observations:
    """Encode `table` in row-major order. An id that `known` lacks is appended to its table, without context."""
    frame = _to_frame(table, description)
    indices, id_tables = [], []
    for side, id_table in ("user", known.users), ("service", known.services):
        try:
            codes, ids = encode_required_ids(frame[side], side, id_table.index)
        except InputError as error:
            raise InputError(f"{description}: {error}") from error
        new_ids = ids.difference(id_table.index)
        if len(new_ids) == len(ids):
            raise InputError(
                f"{description} has none of the data's {side} ids, such as {format_sample(id_table.index, 2)}. "
                f"Received: {format_sample(ids, 2)}."
            )
        id_tables.append(id_table.reindex(id_table.index.append(new_ids)) if len(new_ids) else id_table)
        indices.append(id_tables[-1].index.get_indexer(ids).astype("int32")[codes])
    values = _parse_values(frame["value"], description, allows_gaps=False)
    auxiliary = {
        name: _parse_values(frame[name], description, allows_gaps=True) for name in auxiliary_names if name in frame
    }
    cells = Observations(indices[0], indices[1], values, id_tables[0], id_tables[1], auxiliary=auxiliary)
    keys = pd.Index(encode_pairs(cells.user, cells.service, len(cells.services)))
    if keys.has_duplicates:
        raise InputError(
            f"{description} repeats {_describe_pairs(cells[keys.duplicated()])}. Aggregate each pair's probes to one "
            "value, or split by time with protocol='forecast'."
        )
    return cells[keys.argsort()]


def _parse_values(column: pd.Series, description: str, allows_gaps: bool) -> np.ndarray:
    is_numeric = pd.api.types.is_numeric_dtype(column) or column.dtype == object or column.dtype == "str"
    values = pd.to_numeric(column, errors="coerce").to_numpy("float64", na_value=np.nan)
    is_valid = (np.isfinite(values) & (values >= 0) & is_numeric) | (allows_gaps & column.isna().to_numpy())
    if not is_valid.all():
        raise InputError(
            f"{description} has {(~is_valid).sum():,} row(s) whose {column.name} is not a finite number from 0 up. "
            f"Received: {column.name}={column[~is_valid].tolist()[0]!r}."
        )
    return values


def _describe_pairs(cells: Observations) -> str:
    user, service = cells.users.index[cells.user[0]], cells.services.index[cells.service[0]]
    return f"{len(cells):,} pair(s), such as user {user!r} and service {service!r},"
