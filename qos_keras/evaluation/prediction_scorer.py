"""Scores that are computed from a trial's predictions in the main process: custom metrics and filtered errors.

None of them is part of a trial's key, so adding one to kept predictions trains nothing.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..errors import InputError
from ..execution.tasks import Record, SharedData, Task, compute_key
from .metrics import compute_filtered_errors
from .outliers import OutlierDetector
from .predictions import PredictionStore
from .store import Store
from .trial import Trial

type Metric = Callable[[pd.DataFrame], float]

FILTERED_SCORES = "filtered"  # the entry of a record's values that caches the filtered errors, for each filter


@dataclass
class PredictionScorer:
    """Keeps and scores the predictions of a sweep's trials.

    Attributes:
        store: The trials' records.
        datasets: The datasets and custom splits, by fingerprint.
        jobs: The number of threads for an isolation forest.
        metrics: The custom metrics, by name.
        keeps_predictions: Whether to write the predictions of each trial that runs.
    """

    store: Store
    datasets: SharedData
    jobs: int | None = None
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    keeps_predictions: bool = False

    def __post_init__(self) -> None:
        self._predictions = PredictionStore(self.store.directory.parent)
        self._detectors: dict[tuple[str, bool], OutlierDetector] = {}
        self._metric_values: dict[str, dict[str, float]] = {}  # by trial key

    def is_stored(self, task: Task) -> bool:
        """Return whether `task` has a record and, if it is a trial whose predictions are needed, has those too."""
        values = self.store.values(task.key)
        if values is None or not isinstance(task, Trial):
            return values is not None
        needs_predictions = self.keeps_predictions or self.metrics or self._lacks_filtered_errors(task)
        return not needs_predictions or self._predictions.contains(task.key, values["mae"])

    def store_record(self, trial: Trial, record: Record) -> None:
        """Store the record of a trial that has just run, and keep and score its predictions if it has any."""
        arrays = dict(record.arrays)
        predictions = arrays.pop("prediction", None)
        previous = self.store.values(trial.key)
        is_same_fit = previous is not None and previous["mae"] == record.values["mae"]
        if not is_same_fit:  # training on a GPU is not deterministic
            self.store.put(trial.key, replace(record, arrays=arrays))
        if predictions is not None:
            test = trial.load_sets(self.datasets)[1]
            if self.keeps_predictions:
                self._predictions.put(trial.key, test, predictions, record.values["mae"])
            self._score(trial, test, predictions)

    def score_kept_predictions(self, trial: Trial) -> None:
        """Compute the missing scores of a stored trial. Requires `is_stored`."""
        if self.metrics or self._lacks_filtered_errors(trial):
            self._score(trial, trial.load_sets(self.datasets)[1], self._predictions.read_predictions(trial.key))

    def get_scores(self, trial: Trial) -> dict[str, float]:
        """Return the filtered errors and the custom metrics of a finished trial."""
        scores = self._metric_values.get(trial.key, {})
        if not trial.outlier_fraction:
            return scores
        return self._get_filtered_errors(trial) | {"outlier_fraction": trial.outlier_fraction} | scores

    def _lacks_filtered_errors(self, trial: Trial) -> bool:
        return bool(trial.outlier_fraction) and not self._get_filtered_errors(trial)

    def _get_filtered_errors(self, trial: Trial) -> dict[str, float]:
        values = self.store.values(trial.key) or {}
        return values.get(FILTERED_SCORES, {}).get(self._get_filter_key(trial), {})

    def _score(self, trial: Trial, test: Dataset, predictions: np.ndarray) -> None:
        if self._lacks_filtered_errors(trial) and (record := self.store.get(trial.key)):
            is_outlier = self._get_detector(trial).mark_outliers(test.rows.value, trial.outlier_fraction)
            errors = {self._get_filter_key(trial): compute_filtered_errors(test, predictions, is_outlier)}
            all_errors = record.values.get(FILTERED_SCORES, {}) | errors
            self.store.put(trial.key, replace(record, values=record.values | {FILTERED_SCORES: all_errors}))
        if self.metrics:
            frame = test.frame().assign(prediction=predictions.astype("float64"))
            self._metric_values[trial.key] = {
                name: _call_metric(name, metric, frame, trial.label) for name, metric in self.metrics.items()
            }

    def _get_filter_key(self, trial: Trial) -> str:
        return compute_key(self._get_detector(trial).identity | {"fraction": trial.outlier_fraction})

    def _get_detector(self, trial: Trial) -> OutlierDetector:
        """Return the detector for what the trial's split samples from: single probes, or one value a pair."""
        key = trial.data.fingerprint, trial.timeline is not None
        if key not in self._detectors:
            data = self.datasets[trial.data.fingerprint]
            values = (data.probes if trial.timeline else data.observations).value
            self._detectors[key] = OutlierDetector(values[~np.isnan(values)], self.store, self.jobs)
        return self._detectors[key]


def _call_metric(name: str, metric: Metric, frame: pd.DataFrame, trial_label: str) -> float:
    try:
        value = metric(frame.copy(deep=False))  # copy-on-write: one metric cannot change another's input
    except Exception as error:
        raise InputError(f"The metric {name!r} failed for {trial_label}: {type(error).__name__}: {error}") from error
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, Real):
        raise InputError(f"The metric {name!r} must return one number. Received: {type(value).__name__}.")
    return float(value)
