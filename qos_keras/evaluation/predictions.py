"""Kept test predictions: one file for each trial, and one with the test rows of each split."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..errors import InputError, format_option
from ..execution.tasks import Record, compute_key
from ..io.export import RESULTS_NAME, read_exported_csv
from ..models.configuration import serialize_configuration
from .store import Store

_SIDES = ("user", "service")


class PredictionStore:
    """The subdirectory `predictions` of a sweep's output directory."""

    def __init__(self, output_directory: Path) -> None:
        self._store = Store(output_directory / "predictions")

    def put(self, key: str, test: Dataset, predictions: np.ndarray, mae: float) -> None:
        """Write a trial's `predictions` for the rows of `test`. Their `mae` ties them to the trial's record."""
        ids = {"user": test.users.index.tolist(), "service": test.services.index.tolist()}
        arrays = {"user": test.rows.user, "service": test.rows.service, "value": test.rows.value}
        if test.has_time:
            arrays["time"] = test.frame().time.to_numpy()
        rows_key = compute_key({"ids": ids, "arrays": serialize_configuration(arrays)})
        if self._store.values(rows_key) is None:
            self._store.put(rows_key, Record(ids, arrays))
        self._store.put(key, Record({"rows": rows_key, "mae": mae}, {"prediction": predictions}))

    def contains(self, key: str, mae: float) -> bool:
        """Return whether the predictions of the trial `key` are intact, and come from the fit that scored `mae`."""
        header = self._store.values(key)
        return header is not None and header["mae"] == mae and self._store.values(header["rows"]) is not None

    def read_predictions(self, key: str) -> np.ndarray:
        """Read a trial's predictions. Requires `contains`."""
        return self._read_record(key).arrays["prediction"]

    def read_frame(self, key: str) -> pd.DataFrame:
        """Read a trial's test rows and predictions. Requires `contains`."""
        record = self._read_record(key)
        rows = self._read_record(record.values["rows"])
        ids = {side: pd.Index(rows.values[side], dtype="str")[rows.arrays[side]] for side in _SIDES}
        measurements = {name: rows.arrays[name] for name in ("time", "value") if name in rows.arrays}
        return pd.DataFrame(ids | measurements | {"prediction": record.arrays["prediction"].astype("float64")})

    def _read_record(self, key: str) -> Record:
        if (record := self._store.get(key)) is None:
            raise InputError(f"{self._store.directory / key}.npz was deleted or changed while it was in use.")
        return record


def load_predictions(
    out: str | PathLike[str],
    label: str | Iterable[str] | None = None,
    density: float | Iterable[float] | None = None,
    run: int | Iterable[int] | None = None,
    split: str | float | Iterable[str | float] | None = None,
) -> pd.DataFrame:
    """Load the test predictions of the trials in a sweep's `results.csv`.

    Args:
        out: The output directory of `evaluate` with `keep_predictions=True`.
        label: The label of a model, or several. The default is all; likewise for `density` and `run`.
        density: A density, or several.
        run: A run number, or several.
        split: A key of `evaluate`'s `splits`, or several.

    Returns:
        The columns `label`, `density`, `run`, `user`, `service`, `value` and `prediction`. Named splits add `split`.
        A split by time adds `time`, and its failed probes have the value NaN.

    Example:
        `qk.load_predictions("study", label="UIPCC", run=0)`
    """
    directory = Path(out)
    trials = _read_trials(directory)
    for name, requested in ("label", label), ("density", density), ("run", run), ("split", split):
        if requested is not None:
            trials = _filter_trials(trials, name, requested)
    store, frames = PredictionStore(directory), []
    for trial in trials.to_dict("records"):
        if not store.contains(trial["key"], trial["mae"]):
            raise InputError(
                f"{directory} has no predictions of {trial['label']!r} at density {trial['density']:g}, run "
                f"{trial['run']}. Evaluate with {format_option('keep_predictions', True)}."
            )
        frame = store.read_frame(trial["key"])
        coordinates = {name: trial[name] for name in ("label", "split", "density", "run") if name in trial}
        frames.append(frame.assign(**coordinates)[[*coordinates, *frame]])
    return pd.concat(frames, ignore_index=True)


def _read_trials(directory: Path) -> pd.DataFrame:
    """Read the rows that `evaluate` wrote to results.csv. Those of `qos-reproduce` have a `target`."""
    path = directory / RESULTS_NAME
    trials = read_exported_csv(path) if path.is_file() else pd.DataFrame()
    if "target" in trials:
        trials = trials[trials.target.isna()]
    if trials.empty or not {"label", "density", "run", "mae", "key"} <= set(trials):
        raise InputError(
            f"out must be a directory with the {RESULTS_NAME} of evaluate. Received: out={str(directory)!r}."
        )
    trials = trials.dropna(axis="columns", how="all")
    if "split" in trials and trials.split.str.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?(e-?\d+)?").all():
        trials["split"] = pd.to_numeric(trials.split)
    return trials.astype({"density": float, "run": int, "mae": float})


def _filter_trials(trials: pd.DataFrame, name: str, requested: Any) -> pd.DataFrame:
    values = list(requested) if pd.api.types.is_list_like(requested) else [requested]
    available = trials[name].unique().tolist() if name in trials else []
    if name == "split" and name in trials and pd.api.types.is_numeric_dtype(trials.split):
        values = pd.to_numeric(pd.Series(values), errors="coerce").tolist()  # a key such as "0.5" was read as a number
    if not values or any(value not in available for value in values):
        raise InputError(f"{name} must be among {available}. Received: {name}={requested!r}.")
    return trials[trials[name].isin(values)]
