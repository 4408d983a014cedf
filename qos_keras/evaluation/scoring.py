"""Running trials: fit on the training set, predict the test pairs, and score the predictions."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..data.dataset import Dataset
from ..data.observations import Observations
from ..execution.tasks import Record
from ..models.base import Model
from ..models.fitted import FittedModel
from ..models.notation import to_json_value
from ..training.compilation_timer import measure_duration
from ..training.config import Monitor
from . import metrics

CURVE_CELLS = 10_000  # the size of the samples on which a learning curve is measured


@dataclass(frozen=True)
class RunOutput:
    """The inputs and outputs of one run, for an `ArrayHook`."""

    model: Model
    fitted: FittedModel
    train: Dataset
    test: Dataset
    columns: Mapping[str, np.ndarray]  # `prediction` and any other predicted column, for the rows of `test`


type ArrayHook = Callable[[RunOutput], Mapping[str, np.ndarray]]  # returns arrays to store in the run's record


@dataclass(frozen=True)
class RunInput:
    """The data and seed of one run, and what its record holds beside the scores."""

    train: Dataset
    test: Dataset
    seed: int
    array_hooks: Sequence[ArrayHook]
    returns_predictions: bool


def run_trials(model: Model, runs: Sequence[RunInput], with_curves: bool) -> list[Record]:
    """Fit and score `model` on each of `runs`, and return their records.

    Args:
        model: The model.
        runs: The runs, which a GPU trains together.
        with_curves: Whether to record the training and test MAE after each epoch. Requires a single run.
    """
    first = runs[0]
    curves: list[list[float]] = []
    curve_samples = [_sample_observations(subset, first.seed) for subset in (first.train, first.test) if with_curves]

    def record_epoch(predict: Callable[[Observations], np.ndarray]) -> None:
        curves.append([float(np.abs(predict(sample) - sample.value).mean()) for sample in curve_samples])

    with measure_duration() as importing:
        for module in model.modules:  # otherwise the first trial of a worker would count this as training
            importlib.import_module(module)
    with measure_duration() as fitting:
        monitor = Monitor(on_epoch=record_epoch) if with_curves else None
        fitted_models = model.fit_runs([(run.train, run.seed) for run in runs], monitor)

    records = []
    for run, fitted in zip(runs, fitted_models, strict=True):
        with measure_duration() as predicting:
            columns = fitted.predict_columns(run.test, [metrics.TAIL])
        times = {
            "seconds": (importing.total_seconds + fitting.total_seconds) / len(runs) + predicting.total_seconds,
            "train_seconds": fitting.run_seconds / len(runs),
            "predict_seconds": predicting.run_seconds,
        }
        output = RunOutput(model, fitted, run.train, run.test, columns)
        arrays = {"curves": np.array(curves)} if with_curves else {}
        if run.returns_predictions:
            arrays["prediction"] = columns["prediction"]
        for hook in run.array_hooks:
            arrays.update(hook(output))
        records.append(Record(_summarize_run(output, times if model.reports_time else dict.fromkeys(times)), arrays))
    return records


def _summarize_run(output: RunOutput, times: Mapping[str, float | None]) -> dict[str, object]:
    """Compute a run's columns of results.csv."""
    train, notes = output.train, dict(output.fitted.notes)
    epoch_seconds = notes.pop("epoch_seconds", None)
    fallback_share = float(output.columns["is_fallback"].mean())
    return {
        "n_train": len(train if train.probes is None else train.probes),
        "n_test": len(output.test),
        **metrics.score(output.test, output.columns),
        **({"fallback_share": fallback_share} if fallback_share else {}),
        "epoch_seconds": epoch_seconds,
        "parameter_count": output.fitted.parameter_count,
        **times,
        "settings": to_json_value(output.fitted.settings | notes),
    }


def _sample_observations(data: Dataset, seed: int) -> Observations:
    """Sample at most `CURVE_CELLS` of the rows that have a value."""
    rows = data.rows
    observations = Observations(rows.user, rows.service, rows.value, data.users, data.services)[~np.isnan(rows.value)]
    return observations[np.random.default_rng(seed).permutation(len(observations))[:CURVE_CELLS]]
