"""A custom model is saved and loaded as Keras does it, or is rejected before it trains."""

from functools import partial
from unittest.mock import Mock

import keras
import numpy as np
import pandas as pd
import pytest
from conftest import make_dataset, make_log, make_synthetic_matrix
from keras import layers, ops

import gcf_keras
import qos_keras as qk
from qos_keras import InputError, Predictor

DATA = make_dataset(make_synthetic_matrix(6, 12))
LOG = make_log(DATA.observations)
register = keras.saving.register_keras_serializable("test_custom_layers")


class UnregisteredGate(layers.Layer):
    def __init__(self, sharpness=1.0, **kwargs):
        super().__init__(**kwargs)
        self.sharpness = sharpness

    def build(self, input_shape):
        self.gate = self.add_weight(shape=input_shape[1:], initializer="zeros")

    def call(self, x):
        return x * ops.sigmoid(self.sharpness * self.gate)

    def get_config(self):
        return super().get_config() | {"sharpness": self.sharpness}


@register
class Gate(UnregisteredGate):
    pass


@register
class GateWithIncompleteConfig(UnregisteredGate):
    def get_config(self):
        return {"name": self.name}


@register
def double_tanh(x):
    return 2 * ops.tanh(x)


@register
class SubclassedModel(keras.Model):
    def __init__(self, n_users, n_services, **kwargs):
        super().__init__(**kwargs)
        self.p, self.q = layers.Embedding(n_users, 3), layers.Embedding(n_services, 3)

    def call(self, inputs):
        return ops.sum(self.p(inputs[0]) + self.q(inputs[1]), axis=1)

    def get_config(self):
        return {"name": self.name, "n_users": self.p.input_dim, "n_services": self.q.input_dim}


class UnregisteredModel(SubclassedModel):
    pass


def make_builder(make_layer):
    def build_model(n_users, n_services):
        inputs, p, q = gcf_keras.embed(n_users, n_services, 4)
        model = keras.Model(inputs, layers.Dense(1)(layers.Dense(8, "relu")(make_layer()(p + q))))
        model.compile(keras.optimizers.Adam(0.02), lambda expected, actual: ops.square(expected - actual))
        return model

    return build_model


def fit_predictor(factory):
    return Predictor.fit(LOG, model=qk.model(factory, validation=0.0), epochs=40)


def predict_with_stock_keras(path, pairs):
    inputs = {side: ops.convert_to_tensor(pairs[side].tolist(), "string") for side in ("user", "service")}
    return keras.saving.load_model(path)(inputs)["prediction"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_layer",
    [partial(layers.Dense, 8, "gelu"), partial(layers.Dense, 8, double_tanh), partial(Gate, 3.0)],
    ids=["built-in", "function", "layer"],
)
def test_layers_that_numpy_lacks_are_saved_loaded_and_updated(tmp_path, make_layer):
    fitted = fit_predictor(make_builder(make_layer))
    fitted.save(path := tmp_path / "m.keras")
    loaded = Predictor.load(path)
    pd.testing.assert_frame_equal(loaded.predict(LOG), fitted.predict(LOG))
    pd.testing.assert_frame_equal(loaded.embeddings("user"), fitted.embeddings("user"))

    slowest = LOG[LOG.user == LOG.groupby("user").value.mean().idxmax()].assign(user="new")
    error_before = (loaded.predict(slowest).prediction - slowest.value).abs().mean()
    loaded.update(slowest).save(path)
    prediction = Predictor.load(path).predict(slowest).prediction
    assert (prediction - slowest.value).abs().mean() < 0.7 * error_before
    np.testing.assert_allclose(predict_with_stock_keras(path, slowest), prediction, rtol=1e-4)


@pytest.mark.slow
def test_a_registered_subclass_is_saved_and_needs_its_module_to_load(tmp_path, monkeypatch):
    fitted = fit_predictor(SubclassedModel)
    fitted.save(path := tmp_path / "m.keras")
    prediction, loaded = fitted.predict(LOG).prediction, Predictor.load(path)
    np.testing.assert_allclose(loaded.predict(LOG).prediction, prediction)
    np.testing.assert_allclose(predict_with_stock_keras(path, LOG), prediction, rtol=1e-4)
    np.testing.assert_allclose(np.ravel(loaded.to_keras()(list(DATA.observations.inputs.values()))), prediction, 1e-4)
    with pytest.raises(InputError, match="new ids"):
        loaded.update(LOG.assign(user="new"))

    monkeypatch.delitem(keras.saving.get_custom_objects(), "test_custom_layers>SubclassedModel")
    with pytest.raises(InputError, match="needs the custom object 'test_custom_layers>SubclassedModel'"):
        Predictor.load(path)


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (make_builder(UnregisteredGate), "class 'UnregisteredGate'.*register_keras_serializable"),
        (UnregisteredModel, "class 'UnregisteredModel'"),
        (make_builder(partial(layers.Dense, 2, lambda x: x * x)), "could not load this model"),
        (make_builder(partial(layers.Lambda, lambda x: x * x)), "`Lambda` layer"),
        (make_builder(partial(GateWithIncompleteConfig, 3.0)), "outputs change.*get_config"),
        (lambda n_users, n_services: Mock(), "Only a Keras model can be saved"),
    ],
)
def test_a_model_that_cannot_be_saved_is_rejected_before_training(monkeypatch, factory, message):
    monkeypatch.setattr("qos_keras.training.fit.fit_ensembles", Mock(side_effect=AssertionError("training began")))
    with pytest.raises(InputError, match=message):
        fit_predictor(factory)


@pytest.mark.slow
def test_a_fitted_model_with_an_unregistered_layer_is_exported_but_not_saved(tmp_path):
    fitted = qk.model(make_builder(UnregisteredGate), epochs=1).fit(DATA)
    output = fitted.to_keras()(list(DATA.observations.inputs.values()))
    np.testing.assert_allclose(np.ravel(output), fitted.predict(DATA), atol=1e-6)
    with pytest.raises(InputError, match="UnregisteredGate"):
        Predictor.from_fitted("gated", fitted, DATA).save(tmp_path / "m.keras")
    assert not list(tmp_path.iterdir())
