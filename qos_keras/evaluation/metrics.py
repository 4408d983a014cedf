"""Error, interval and ranking metrics."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..data.dataset import Dataset, TemporalTestSet
from ..data.groups import compute_group_positions, mark_group_starts
from ..data.observations import Observations
from ..data.probes import ProbeLog
from ..data.time_slots import group_rows_by_slot
from ..errors import InputError
from ..models.fitted import validate_predictions
from ..models.precomputed import align_predictions

CANDIDATES, TOP = 20, 5
TAIL = 0.99
HIGHER_IS_BETTER = ("ndcg",)
NO_BEST = ("coverage", "above_q99")  # these have a target value, so neither extreme is best
_REGRET_CELLS = 200_000


Columns = Mapping[str, np.ndarray]


def score(test: Dataset, predictions: ArrayLike | pd.DataFrame | Columns) -> dict[str, float]:
    """Compute the metrics of `results.csv`: `mae`, `nmae`, `rmse`, `mre`, `npre`, `regret` and `ndcg`.

    Where `toolkit` has split by slot, each is the mean over the slots. In a forecast, errors are over the successful
    probes, and a choice is among all of one user and slot.

    Args:
        test: From `split`.
        predictions: A value for each row of `test.frame()`; or a table with the columns `user`, `service`, any `time`,
            and `prediction`, in any order; or the dict of `in_full`. That one adds the scores of intervals and of
            `failure_rate`, and its `cost`, if it has one, ranks the candidates. A Series is aligned by its index,
            which must be (`user`, `service`, any `time`), or the index of `test.frame()` for a set from `split`.

    Returns:
        A dict from each metric's name to its value.

    Example:
        `qk.score(test, fitted.predict(test))["mae"]`
    """
    if not isinstance(test, Dataset):
        raise InputError(f"test must be the test set itself, from split or load. Received: {type(test).__name__}.")
    test_rows, columns = test.rows, _align_columns(predictions, test)
    run, higher_is_better = test.split.run if test.split else 0, test.better == "higher"
    if not isinstance(test, TemporalTestSet):
        return _compute_scores(test_rows, columns, higher_is_better, run)
    slots = _list_slot_rows(test)
    if not test.forecast:
        by_slot = [
            _compute_scores(test_rows[rows], _select_rows(columns, rows), higher_is_better, run) for rows in slots
        ]
        return {str(name): float(mean) for name, mean in pd.DataFrame(by_slot).mean().items()}

    is_failed, cost = np.isnan(test_rows.value), _get_ranking_cost(columns, higher_is_better)
    candidate_sets = np.concatenate([rows[_sample_candidate_sets(test_rows[rows], run, len(rows))] for rows in slots])
    penalized = replace(test_rows, value=np.where(is_failed, test.forecast.failure_cost, test_rows.value))
    scores = _compute_accuracy(test_rows[~is_failed], _select_rows(columns, ~is_failed))
    scores |= _compute_ranking_scores(penalized, cost, candidate_sets, higher_is_better)
    chosen = np.take_along_axis(candidate_sets, cost[candidate_sets].argmin(axis=1)[:, None], axis=1)
    scores["failed_choices"] = float(is_failed[chosen].mean()) if len(candidate_sets) else np.nan
    if "failure_rate" in columns:
        scores["brier"] = float(np.square(columns["failure_rate"] - is_failed).mean(dtype="float64"))
    return scores


def compute_filtered_errors(test: Dataset, predictions: np.ndarray, is_outlier: np.ndarray) -> dict[str, float]:
    """Compute `mae_filtered` and `rmse_filtered` as `score` computes `mae` and `rmse`, but without the outliers."""
    truth = test.rows.value
    is_scored = ~is_outlier & ~np.isnan(truth)
    is_scored_by_slot = isinstance(test, TemporalTestSet) and not test.forecast
    groups = _list_slot_rows(test) if is_scored_by_slot else [np.arange(len(test))]
    groups = [rows[is_scored[rows]] for rows in groups]
    errors = [compute_errors(truth[rows], predictions[rows]) for rows in groups if len(rows)]
    means = pd.DataFrame(errors, columns=["mae", "rmse"], dtype=float).mean()
    return {f"{name}_filtered": float(mean) for name, mean in means.items()}


def _list_slot_rows(test: Dataset) -> list[np.ndarray]:
    return [rows for rows in group_rows_by_slot(test.timed_probes[1], test.slot_starts) if len(rows)]


def _align_columns(predictions: ArrayLike | pd.DataFrame | Columns, test: Dataset) -> Columns:
    """Convert any accepted form of `predictions` to arrays in the row order of `test`."""
    if isinstance(predictions, pd.DataFrame) and predictions.shape[1] > 1:
        return {"prediction": align_predictions(predictions, test, "The table")}
    unaligned = predictions if isinstance(predictions, Mapping) else {"prediction": predictions}
    if "prediction" not in unaligned:
        raise InputError(f"predictions must have the key 'prediction'. Received: the keys {list(unaligned)}.")
    columns = {name: _align_values(values, test) for name, values in unaligned.items()}
    columns["prediction"] = validate_predictions(columns["prediction"], len(test))
    for name in columns:
        columns[name] = np.asarray(columns[name])
        if columns[name].shape != (len(test),):
            raise InputError(
                f"predictions[{name!r}] must have one value for each of {len(test):,} rows. "
                f"Received: shape={columns[name].shape}."
            )
    return columns


def _align_values(values: Any, test: Dataset) -> Any:
    """Order a Series or a one-column DataFrame by its index. Return anything else unchanged."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, pd.Series):
        return values
    if {"user", "service"} <= set(values.index.names):
        position_table = values.index.to_frame(index=False).assign(prediction=np.arange(len(values)))
        return values.to_numpy()[align_predictions(position_table, test, "The Series").astype(int)]
    # `load` reorders a table, so row numbers could refer to that table as well as to `test.frame()`.
    is_ambiguous = test.origin == "table" and test.split is None
    positions = pd.RangeIndex(len(test)).get_indexer(values.index)
    if is_ambiguous or not np.array_equal(np.sort(positions), np.arange(len(test))):
        raise InputError(
            "predictions is a Series whose index does not identify the test rows, as load reorders a table. Pass a "
            "table with the columns user, service and prediction, or an array in the order of test.frame(). "
            f"Received: index={values.index[:3].tolist()}... of length {len(values):,}."
        )
    return values.to_numpy()[np.argsort(positions)]


def _select_rows(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def _compute_scores(
    test: Observations | ProbeLog, columns: Columns, higher_is_better: bool, seed: int
) -> dict[str, float]:
    candidate_sets = _sample_candidate_sets(test, seed, _REGRET_CELLS)
    cost = _get_ranking_cost(columns, higher_is_better)
    return _compute_accuracy(test, columns) | _compute_ranking_scores(test, cost, candidate_sets, higher_is_better)


def _compute_accuracy(test: Observations | ProbeLog, columns: Columns) -> dict[str, float]:
    scores = compute_errors(test.value, columns["prediction"])
    if "lower" in columns and "upper" in columns:
        scores |= compute_interval_scores(test, columns["lower"], columns["upper"])
    if "mean" in columns:
        mean_errors = compute_errors(test.value, columns["mean"])
        scores |= {"mae_of_mean": mean_errors["mae"], "rmse_of_mean": mean_errors["rmse"]}
    if (tail := columns.get(f"q{TAIL}")) is not None:
        scores["above_q99"] = float((test.value.astype(tail.dtype) > tail).mean())
    return scores


def compute_errors(truth: np.ndarray, prediction: np.ndarray) -> dict[str, float]:
    """Compute MAE, NMAE, RMSE, and the median (MRE) and 90th percentile (NPRE) relative error of nonzero values.

    >>> compute_errors(np.array([1.0, 3.0]), np.array([2.0, 3.0]))["nmae"]
    0.25
    """
    error, positive = np.abs(prediction - truth), truth > 0
    mre, npre = np.quantile(error[positive] / truth[positive], [0.5, 0.9]) if positive.any() else (np.nan, np.nan)
    mae = float(error.mean())
    return {
        "mae": mae,
        "nmae": mae / float(truth.mean()) if positive.any() else np.nan,
        "rmse": float(np.sqrt(np.square(error).mean())),
        "mre": float(mre),
        "npre": float(npre),
    }


def compute_interval_scores(test: Observations | ProbeLog, lower: np.ndarray, upper: np.ndarray) -> dict[str, float]:
    """Compute the coverage, and the median width overall and in the outer quartiles of the services' spread."""
    value = test.value.astype(lower.dtype)  # a value on a bound is covered, in whatever precision
    spread = pd.Series(test.value).groupby(test.service).transform("std").to_numpy()
    steady, erratic = np.nanquantile(spread, [0.25, 0.75]) if np.isfinite(spread).any() else (np.nan, np.nan)
    groups = {"width": np.ones(len(test), bool), "width_steady": spread <= steady, "width_erratic": spread >= erratic}
    widths = {name: float(np.median((upper - lower)[selected])) for name, selected in groups.items() if selected.any()}
    return {"coverage": float(((lower <= value) & (value <= upper)).mean()), **widths}


def _get_ranking_cost(columns: Columns, higher_is_better: bool) -> np.ndarray:
    """Return the values by which candidates are ranked, lowest first."""
    if "cost" in columns:
        return columns["cost"]
    return -columns["prediction"] if higher_is_better else columns["prediction"]


def _sample_candidate_sets(test: Observations | ProbeLog, seed: int, max_rows: int) -> np.ndarray:
    """Sample at most `max_rows` row indices, and group them into sets of `CANDIDATES` that share a user."""
    selected = np.random.default_rng([seed, 3]).choice(len(test), min(len(test), max_rows), replace=False)
    users = test.user[selected].astype(np.min_scalar_type(test.user.max(initial=0)))  # 16 bits allow a radix sort
    selected = selected[np.argsort(users, kind="stable")]
    position, count = compute_group_positions(mark_group_starts(test.user[selected]))
    return selected[position < count - count % CANDIDATES].reshape(-1, CANDIDATES)


def _compute_ranking_scores(
    test: Observations | ProbeLog, cost: np.ndarray, candidate_sets: np.ndarray, higher_is_better: bool
) -> dict[str, float]:
    """Score the ranking of each candidate set.

    `regret` is the mean difference between the true values of the top-ranked and of the best candidate. `ndcg` is that
    of the top five, where a candidate's gain is the number of candidates with a worse true value.
    """
    if not len(candidate_sets):
        return {"regret": np.nan, "ndcg": np.nan}
    truth = -test.value[candidate_sets] if higher_is_better else test.value[candidate_sets]
    top = np.take_along_axis(truth, np.argsort(cost[candidate_sets], axis=1, kind="stable")[:, :TOP], axis=1)

    def compute_dcg(chosen: np.ndarray) -> np.ndarray:
        return (chosen[:, :, None] < truth[:, None]).sum(axis=2) @ (1 / np.log2(np.arange(TOP) + 2))

    dcg, ideal_dcg = compute_dcg(top), compute_dcg(np.sort(truth, axis=1)[:, :TOP])
    ndcg = np.divide(dcg, ideal_dcg, out=np.ones(len(candidate_sets)), where=ideal_dcg > 0)
    return {"regret": float((top[:, 0] - truth.min(axis=1)).mean()), "ndcg": float(ndcg.mean())}
