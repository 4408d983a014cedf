"""Hooks that add arrays to a trial's record: the trained model, and example forecasts for a figure."""

import importlib.util
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from qos_keras.data.dataset import TemporalTestSet
from qos_keras.data.observations import encode_pairs
from qos_keras.data.probes import concatenate_probes
from qos_keras.evaluation.scoring import RunOutput
from qos_keras.execution.source_hash import hash_modules
from qos_keras.lazy_callable import LazyCallable
from qos_keras.serving.predictor import Predictor
from qos_keras.serving.serialization.archive import FORMAT

_SPREAD_QUANTILES = (0.1, 0.4, 0.6, 0.8, 0.9, 0.98)  # of the pairs' coefficients of variation
_MAX_EXAMPLE_ROWS = 2000
_PLOTTED_COLUMNS = ("prediction", "lower", "upper", "failure_rate")


def export_model(run: RunOutput, version: str) -> dict[str, np.ndarray]:
    """Return the service embeddings, and the bytes of two `.keras` files.

    `network` is the result of `to_keras`. `model` is the Predictor's file, whose id lookups need TensorFlow.
    """
    predictor = Predictor.from_fitted(run.model.name, run.fitted, run.train)
    embeddings = predictor.embeddings("service")
    arrays = {
        "services": run.fitted.observations.services.index.get_indexer(embeddings.index),
        "embeddings": embeddings.to_numpy(),
    }
    with tempfile.TemporaryDirectory() as directory:
        run.fitted.to_keras().save(path := Path(directory) / "model.keras")
        arrays["network"] = np.fromfile(path, "uint8")
        if importlib.util.find_spec("tensorflow"):
            predictor.save(path)
            arrays["model"] = np.fromfile(path, "uint8")
    return arrays


def select_forecast_examples(run: RunOutput, version: str) -> dict[str, np.ndarray]:
    """Return `example_pairs`, and their probes as `seen_*` and `tested_*`. Predictions do not affect the selection."""
    assert isinstance(run.test, TemporalTestSet) and run.test.forecast
    tested, service_count = run.test.rows, len(run.test.services)
    tested_pairs = encode_pairs(tested.user, tested.service, service_count)
    statistics = pd.Series(tested.value).groupby(tested_pairs).agg(["size", "count", "mean", "std"])
    statistics = statistics[statistics["count"] > 0]
    statistics = statistics[statistics["size"] >= statistics["size"].median()]
    by_spread = (statistics["std"] / statistics["mean"]).sort_values(kind="stable").index.to_numpy()
    example_pairs = pd.unique(by_spread[(np.array(_SPREAD_QUANTILES) * len(by_spread)).astype(int)])

    seen = concatenate_probes([run.train.timed_probes[0], run.test.forecast.seen])
    subsets = {
        "seen": {"pair": encode_pairs(seen.user, seen.service, service_count), "time": seen.time, "value": seen.value},
        "tested": {"pair": tested_pairs, "time": tested.time, "value": tested.value}
        | {name: run.columns[name] for name in _PLOTTED_COLUMNS if name in run.columns},
    }
    arrays = {"example_pairs": example_pairs}
    for subset, columns in subsets.items():
        indices = np.flatnonzero(np.isin(np.asarray(columns["pair"]), example_pairs))
        if len(indices) > _MAX_EXAMPLE_ROWS:
            indices = np.sort(np.random.default_rng(0).choice(indices, _MAX_EXAMPLE_ROWS, replace=False))
        arrays |= {f"{subset}_{name}": np.asarray(values)[indices] for name, values in columns.items()}
    return arrays


# A hook's name and options are part of a trial's key. The name omits the package, which is `experiments` in a checkout
# and `qos_experiments` when installed. `version` invalidates records when this module or the model format changes.
_SOURCE_HASH = hash_modules(__name__, within=(__name__,), without=())
EXPORT_MODEL = LazyCallable("export_model", function=export_model).bind(version=f"{_SOURCE_HASH}-{FORMAT}")
SELECT_EXAMPLES = LazyCallable("select_examples", function=select_forecast_examples).bind(version=_SOURCE_HASH)
