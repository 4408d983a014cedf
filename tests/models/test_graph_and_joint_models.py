"""Factories that ask for `train`, and models with an auxiliary output."""

import runpy
from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from in_process import run_sweeps_in_process
from keras import layers, ops

import qos_keras as qk
from qos_keras.training import fit, trainer

pytestmark = [pytest.mark.any_backend, pytest.mark.slow]
DATA = qk.load("simulated:20x30", auxiliary="tp")
TRAIN, TEST = qk.split(DATA, 0.5)


def load_example(name):
    path = ROOT / "examples" / f"{name}.py"
    assert len(path.read_text().splitlines()) < 60
    return runpy.run_path(str(path))[name]


JOINT = qk.model(load_example("joint"), size=4, epochs=3, validation=0.05)


def make_inputs():
    return [keras.Input((), dtype="int32", name=name) for name in ("user", "service")]


def list_pairs(cells):
    return set(zip(cells.user, cells.service, strict=True))


class CellLookup(layers.Layer):
    """Returns a training cell's value from a constant, and 0 for any other cell."""

    def __init__(self, shape, train):
        super().__init__()
        self.values, self.service_count = np.zeros(shape[0] * shape[1], "float32"), shape[1]
        self.values[train.user * shape[1] + train.service] = train.value
        self.bias = self.add_weight((), "zeros")

    def call(self, inputs):
        return ops.take(self.values, inputs[0] * self.service_count + inputs[1]) + self.bias


@pytest.mark.parametrize("settings", [{}, {"recipe": "paper", "learning_rate": [1e-9, 2e-9]}])
def test_train_holds_only_the_cells_of_each_network(monkeypatch, settings):
    received_pairs, runs = [], []

    def memorize(n_users, n_services, train):
        received_pairs.append(list_pairs(train))
        assert list(train) == ["user", "service", "value", "tp"]
        inputs = make_inputs()
        return keras.Model(inputs, CellLookup((n_users, n_services), train)(inputs))

    def record_runs(new_runs, *arguments):
        runs.extend(new_runs)
        for run in new_runs:
            run.history = []
        trainer.train_networks(new_runs, *arguments)

    monkeypatch.setattr(fit, "train_networks", record_runs)
    defaults = {"max_epochs": 1, "loss": "mae", "scaling": "raw", "learning_rate": 1e-9}
    fitted = qk.model(memorize, **defaults | settings).fit(TRAIN)
    assert len(runs) > 2
    assert all(any(pairs == list_pairs(run.train) for run in runs) for pairs in received_pairs)
    assert len(received_pairs[0]) < len(TRAIN)
    for run in runs:  # a graph that was compiled for other cells would have a loss, or know validation cells
        assert run.history[0]["loss"] < 1e-6
        np.testing.assert_allclose(run.validation_outputs, 0, atol=1e-6)
    final_cells = runs[-1].train.to_frame()
    np.testing.assert_allclose(fitted.predict(final_cells), final_cells.value, atol=1e-5)


def test_object_gets_train_without_its_validation_cells():
    class Constant:
        parameter_count = 1

        def __init__(self, n_users, n_services, train):
            self.train = train

        def fit(self, train, validation, users, services):
            pd.testing.assert_frame_equal(self.train, train)
            assert list_pairs(train).isdisjoint(list_pairs(validation))

        def predict(self, pairs):
            return np.ones(len(pairs))

    for factory in Constant, lambda n_users, n_services, train: Constant(n_users, n_services, train):
        assert qk.model(factory).fit(TRAIN).parameter_count == 1


@pytest.mark.parametrize("name", ["joint", "lightgcn"])
def test_test_values_change_no_trained_model(name, monkeypatch, tmp_path):
    run_sweeps_in_process(monkeypatch)
    model = JOINT if name == "joint" else qk.model(load_example(name), size=4, epochs=3, validation=0.05)
    is_test = ~np.isnan(TEST.pairs.look_up(TEST.pairs.value, DATA.pairs))
    factor = np.where(is_test, 7.0, 1.0)
    pairs = replace(DATA.pairs, value=DATA.pairs.value * factor, auxiliary={"tp": DATA.pairs.auxiliary["tp"] * factor})
    predictions = []
    for data in DATA, replace(DATA, pairs=pairs):
        results = qk.evaluate(
            data, model, densities=0.5, runs=1, remove_outliers=0.1, keep_predictions=True, out=tmp_path
        )
        predictions.append(qk.load_predictions(tmp_path))
    assert results.train_seconds[0] < results.seconds[0] / 2  # compilation dominates so small a fit
    np.testing.assert_allclose(predictions[1].value, 7 * predictions[0].value)
    np.testing.assert_array_equal(predictions[1].prediction, predictions[0].prediction)


def test_joint_loss_masks_gaps():
    def constants(n_users, n_services):
        user, service = make_inputs()
        zero = layers.Embedding(n_users, 1, "zeros")(user) + layers.Embedding(n_services, 1, "zeros")(service)
        return keras.Model([user, service], [layers.Identity(name="tp")(zero + 2), zero[:, 0] + 1])

    throughput = np.where(np.arange(len(TRAIN)) % 3, TRAIN.pairs.auxiliary["tp"], np.nan)
    train = replace(TRAIN, pairs=replace(TRAIN.pairs, auxiliary={"tp": throughput}))
    model = qk.model(constants, recipe="paper", epochs=1, loss="mae", learning_rate=1e-12, auxiliary_weight=0.25)
    fitted = model.fit(train)
    expected = np.abs(train.pairs.value - 1).mean() + 0.25 * np.nansum(np.abs(throughput - 2)) / len(train)
    assert fitted.history.loss[0] == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(fitted.predict(TRAIN), 1, atol=1e-6)
    assert fitted.settings["auxiliary_weight"] == 0.25


def test_joint_model_learns_from_the_auxiliary_attribute_and_can_be_saved(tmp_path):
    weighted, unweighted = JOINT.fit(TRAIN), JOINT.having(auxiliary_weight=0).fit(TRAIN)
    assert not np.allclose(weighted.predict(TEST), unweighted.predict(TEST))
    assert weighted.to_keras().output_shape == (None, 1)
    predictor = qk.Predictor.fit(TRAIN, model=JOINT)
    predictor.update(TEST.frame().assign(user="new").drop_duplicates("service"))
    predictor.save(tmp_path / "joint.keras")
    assert len(qk.Predictor.load(tmp_path / "joint.keras").predict(TEST.frame())) == len(TEST)


def test_invalid_joint_models():
    with pytest.raises(qk.InputError, match="loaded with auxiliary"):
        JOINT.fit(qk.load("simulated:20x30"))
    renamed = replace(TRAIN, pairs=replace(TRAIN.pairs, auxiliary={"jitter": TRAIN.pairs.value}))
    with pytest.raises(qk.InputError, match=r"named 'jitter'. Received: the outputs \['rt', 'tp'\]"):
        JOINT.fit(renamed)
    with pytest.raises(qk.InputError, match="auxiliary_weight needs"):
        qk.model(load_example("lightgcn"), auxiliary_weight=2).fit(TRAIN)
