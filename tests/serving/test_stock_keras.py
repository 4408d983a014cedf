"""A Predictor's file and the result of `to_keras` give our predictions, in a process that cannot import our code."""

import itertools
import pickle
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, make_log, make_synthetic_matrix

import qos_keras as qk
from qos_keras import Predictor
from qos_keras.inference.adjustments import Adjustments
from qos_keras.models import registry
from qos_keras.serving.serialization.adjustment_block import build_block

FIXTURES = ROOT / "tests" / "fixtures"
UNUSUAL_IDS = {"u00": "müller 中", "u01": "[UNK]", "u02": "two\nlines", "s00": "=1+1", "s01": "NA"}
# Compilation takes most of the time, and grows with the number of layers and of networks.
SMALL_SETTINGS = {"layers": (16,), "members": 2, "decay": 0.1, "validation": 0.05}
STOCK_KERAS = """
import pickle, sys
sys.modules.update(dict.fromkeys(["qos_keras", "gcf_keras", "efm_keras"]))  # importing them now fails
import keras
inputs = pickle.load(sys.stdin.buffer)
outputs = {path: keras.saving.load_model(path).predict_on_batch(pairs) for path, pairs in inputs.items()}
pickle.dump(outputs, sys.stdout.buffer)
"""
FINE_TUNE = """
import os, pickle, sys
other_backend = "tensorflow" if os.environ["KERAS_BACKEND"] == "jax" else "jax"
sys.modules.update(dict.fromkeys(["qos_keras", "gcf_keras", "efm_keras", other_backend]))  # importing them now fails
import keras, numpy as np
paths, indices, values = pickle.load(sys.stdin.buffer)
results = {}
for path in paths:
    model = keras.saving.load_model(path)
    before = model.predict_on_batch(indices)
    model.compile("adam", "mae")
    model.fit([np.tile(column, 30) for column in indices], np.tile(values, 30), len(values), shuffle=False, verbose=0)
    results[path] = before, np.asarray(model(indices))  # eager: `compile` has discarded the traced function
pickle.dump(results, sys.stdout.buffer)
"""


class Snapshots:
    """Saved files, each with what `predict` gave for all pairs of its ids and of an unknown id."""

    def __init__(self, directory):
        self.directory, self.expected = directory, {}

    def save(self, name, predictor):
        """Save `predictor`, and return it as loaded from that file."""
        ids = itertools.product([*predictor.user_ids, "unknown"], [*predictor.service_ids, "ü"])
        pairs = pd.DataFrame(ids, columns=["user", "service"])
        predictor.save(path := self.directory / f"{name}.keras")
        self.expected[path] = predictor.predict(pairs)
        loaded = Predictor.load(path)
        pd.testing.assert_frame_equal(loaded.predict(pairs), self.expected[path])
        return loaded

    def save_updates(self, name, predictor, log):
        """Save `predictor` as it is, after one service of `log` has slowed down, and after it has got new ids."""
        predictor = self.save(name, predictor)
        pair = log.iloc[:1]
        before = predictor.predict(pair).prediction.item()
        slowed = log.assign(value=log.value * np.where(log.service == pair.service.item(), 5, 1))
        for round_index in range(10):
            predictor.update(slowed.assign(value=slowed.value * (1 + round_index / 1000)))
        assert predictor.predict(pair).prediction.item() > 2 * before
        predictor = self.save(f"{name}-slowdown", predictor)
        new_ids = pd.concat([log[:3].assign(user="new"), log[-3:].assign(service="new")])
        self.save(f"{name}-new-ids", predictor.update(new_ids))

    def assert_stock_keras_matches(self):
        inputs = {
            path: {side: table[side].to_numpy(object) for side in ("user", "service")}
            for path, table in self.expected.items()
        }
        process = subprocess.run([sys.executable, "-c", STOCK_KERAS], input=pickle.dumps(inputs), capture_output=True)
        assert process.returncode == 0, process.stderr.decode()
        for path, output in pickle.loads(process.stdout).items():
            table = self.expected[path]
            assert set(output) == set(table.columns) - {"user", "service", "failure_rate"}
            for name, values in output.items():
                np.testing.assert_allclose(values, table[name], rtol=1e-4, atol=1e-6, err_msg=f"{path.name}: {name}")


def make_timed_log(log, round_count):
    """Repeat `log` with noise, some slow probes, and some failures."""
    rng = np.random.default_rng(0)
    rounds = pd.concat([log.assign(time=time) for time in range(round_count)], ignore_index=True)
    factors = rng.lognormal(0, 0.05, len(rounds)) * rng.choice([1, 6, np.nan], len(rounds), p=[0.95, 0.03, 0.02])
    return rounds.assign(value=rounds.value * factors)


@pytest.fixture
def snapshots(tmp_path):
    return Snapshots(tmp_path)


@pytest.fixture(scope="module")
def log():
    """A log in which about a third of the pairs are not measured."""
    return make_log(make_synthetic_matrix(6, 12)).replace(UNUSUAL_IDS).sample(50, random_state=0)


@pytest.fixture(scope="module")
def catalog_fits(log):
    """A dataset with context, and each Keras model of the catalog fitted on it."""
    users = pd.DataFrame({"user": [*log.user.unique(), "listed"], "country": list("aabbbaa"), "load": np.arange(7) / 7})
    data, fits = qk.load(log, users=users), {}
    for name, model in registry.MODELS.items():
        if model.is_network:
            settings = {setting: value for setting, value in SMALL_SETTINGS.items() if setting in model.settings}
            fits[name] = qk.model(name, epochs=4, **settings).fit(data)
    return data, fits


@pytest.mark.slow
@pytest.mark.any_backend
def test_exported_catalog_models_predict_and_fine_tune(tmp_path, catalog_fits):
    (data, fits), expected = catalog_fits, {}
    for name, fitted in fits.items():
        fitted.to_keras().save(path := tmp_path / f"{name}.keras")
        expected[path] = fitted.predict(data)

    values = data.observations.value
    request = pickle.dumps((list(expected), list(data.observations.inputs.values()), values))
    process = subprocess.run([sys.executable, "-c", FINE_TUNE], input=request, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()
    results = pickle.loads(process.stdout)
    for path, prediction in expected.items():
        before, after = results[path]
        np.testing.assert_allclose(before, prediction[:, None], rtol=1e-4, atol=1e-6, err_msg=path.name)
        assert np.abs(after[:, 0] - values).mean() < np.abs(before[:, 0] - values).mean(), path.name


@pytest.mark.slow
def test_saved_predictors_of_each_model_and_format(snapshots, log, catalog_fits):
    data, fits = catalog_fits
    for name, fitted in fits.items():
        snapshots.save(name, Predictor.from_fitted(name, fitted, data))
    snapshots.save_updates("loaded", Predictor.load(snapshots.directory / "gcf-plus.keras"), log)
    unclipped = qk.model("ucmf", scaling="raw", clip=False, validation=0.0)
    snapshots.save_updates("unclipped", Predictor.fit(log, model=unclipped, epochs=1), log)
    assert snapshots.expected[snapshots.directory / "unclipped.keras"].prediction.min() < 0

    model, timed_log = qk.model("gcf-plus", **SMALL_SETTINGS), make_timed_log(log, 8)
    snapshots.save_updates("time", Predictor.fit(timed_log, model=model, epochs=30), log)
    with_zeros = timed_log.assign(value=timed_log.value.where(timed_log.service != "s05", 0))
    snapshots.save("higher", Predictor.fit(with_zeros, model=model, epochs=30, better="higher", zeros="keep"))

    for name in "format-1", "format-2", "format-2-history":
        predictor = Predictor.load(FIXTURES / f"{name}.keras")
        measured = predictor.rank().dropna(subset="value")[["user", "service", "value"]]
        snapshots.save_updates(name, predictor, measured)
    with zipfile.ZipFile(snapshots.directory / "format-2-history-new-ids.keras") as file:
        assert "qos/history_network_0.npz" in file.namelist()
    snapshots.assert_stock_keras_matches()


def test_pair_keys_beyond_32_bits():
    last = 99_999
    shifts, pair = np.zeros(last + 2), np.array([last, 0])
    block = build_block(Adjustments(1e-9, shifts, shifts, pair, pair, np.log([3.0, 2.0])), ["prediction"])
    model = keras.Model.from_config(block.config)
    model.set_weights(list(block.tables.values()))
    user_token, service_token = np.array([[last + 1, last + 1, 1, 0], [last + 1, last, 1, 0]], "int32")
    np.testing.assert_allclose(np.ravel(model([np.ones(4), user_token, service_token])), [3, 1, 2, 1], rtol=1e-6)
