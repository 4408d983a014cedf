"""Predictions that were made elsewhere, as a model for one split."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.observations import encode_pairs
from ..errors import InputError
from ..training.config import Monitor
from .base import Model, Runs
from .fitted import FittedModel, convert_times, validate_predictions
from .protocols import Columns


class _PrecomputedFit(FittedModel):
    """A fitted model that is valid only for the test set that its predictions were aligned to."""

    def _predict_rows(self, pairs: Dataset | pd.DataFrame, quantiles: Sequence[float]) -> Columns:
        return self.predictor.predict_columns(pairs.rows.user, pairs.rows.service)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PrecomputedModel(Model):
    """A model that returns stored predictions."""

    predictions: np.ndarray  # in the order of the split's test cells

    reports_time = False

    @property
    def hyperparameter_defaults(self) -> dict[str, Any]:
        return {}

    @property
    def recipe(self) -> str:
        return "outside"

    def fit_candidate(self, runs: Runs, monitor: Monitor | None) -> list[FittedModel]:
        return [_PrecomputedFit({}, train.observations, self) for train, _ in runs]

    def predict_columns(
        self, user: np.ndarray, service: np.ndarray, time: np.ndarray | None = None, quantiles: Sequence[float] = ()
    ) -> Columns:
        """Return the stored predictions. The rows must be those of the whole test set, in order."""
        return {"prediction": self.predictions}


def align_predictions(table: pd.DataFrame, test: Dataset, source: str) -> np.ndarray:
    """Return the column `prediction` in the order of `test`. `table` must hold each test row once, and no other."""
    rows, time = test.rows, getattr(test.rows, "time", None)
    keys = ["user", "service"] if time is None else ["user", "service", "time"]
    if not {*keys, "prediction"} <= set(table.columns):
        raise InputError(f"{source} needs the columns {', '.join(keys)} and prediction.")
    user, service = test.pairs.get_indices(table)
    expected_keys = encode_pairs(rows.user, rows.service, test.shape[1])
    table_keys = np.where((user < 0) | (service < 0), -1, encode_pairs(user, service, test.shape[1]))
    if time is None:
        test_index = pd.Index(expected_keys).get_indexer(pd.Index(table_keys))
    else:
        test_index = _match_probes(expected_keys, time, table_keys, convert_times(table.time))
    missing = np.bincount(test_index[test_index >= 0], minlength=len(test)) == 0
    problems = {
        "that are not test pairs": table[test_index < 0],
        "that stand twice": table[(test_index >= 0) & pd.Index(test_index).duplicated()],
        "that are missing": test.frame()[missing] if missing.any() else table[:0],
    }
    for problem, invalid_rows in problems.items():
        if len(invalid_rows):
            examples = "; ".join(
                f"user {row['user']!r} and service {row['service']!r}"
                + (f" at {row['time']}" if "time" in keys else "")
                for row in invalid_rows[:3].to_dict("records")
            )
            raise InputError(f"{source} has {len(invalid_rows):,} pair(s) {problem}, such as {examples}.")
    return validate_predictions(table["prediction"], len(test))[np.argsort(test_index)]


def _match_probes(pair: np.ndarray, time: np.ndarray, table_keys: np.ndarray, table_time: np.ndarray) -> np.ndarray:
    """Return each table row's probe index, or -1. Rows that share a pair and a time are matched in order."""
    pairs, times = np.unique(pair), np.unique(time)
    # A time that went through a CSV parser may be off in its last digits.
    nearest = np.searchsorted((times[:-1] + times[1:]) / 2, table_time)
    pair_index = np.minimum(np.searchsorted(pairs, table_keys), len(pairs) - 1)
    is_match = (pairs[pair_index] == table_keys) & np.isclose(times[nearest], table_time, rtol=1e-14, atol=0)
    queries = np.where(is_match, nearest * len(pairs) + pair_index, -1)
    keys = np.searchsorted(times, time) * len(pairs) + np.searchsorted(pairs, pair)
    order, query_order = np.argsort(keys, kind="stable"), np.argsort(queries, kind="stable")
    keys, queries = keys[order], queries[query_order]
    first, end = (np.searchsorted(keys, queries, side) for side in ("left", "right"))
    repeat = np.arange(len(queries)) - np.searchsorted(queries, queries)
    test_index = np.empty(len(queries), "int64")
    test_index[query_order] = np.where(first < end, order[np.minimum(first + repeat, end - 1)], -1)
    return test_index
