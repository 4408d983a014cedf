import io

import keras
import numpy as np
import pandas as pd
import pytest
from conftest import make_dataset, make_synthetic_matrix
from keras import layers, ops

import qos_keras as qk
from qos_keras.data.features import fit_feature_encoders
from qos_keras.inference.compiled_forward import CompiledForward
from qos_keras.inference.graph_parser import UnsupportedError
from qos_keras.inference.inputs import bind_inputs
from qos_keras.inference.keras_network import KerasNetwork
from qos_keras.inference.numpy_network import NumpyNetwork
from qos_keras.models import registry
from qos_keras.training import loop_cache

pytestmark = pytest.mark.any_backend
NETWORKS = [name for name, model in registry.MODELS.items() if model.is_network]


def randomize_weights(model):
    """Fresh weights hide mistakes in their zeros."""
    rng = np.random.default_rng(0)
    for variable in model.trainable_variables:
        variable.assign(rng.normal(0, 0.2, variable.shape))
    return model


def build_with_context(name):
    rng, cells = np.random.default_rng(0), make_synthetic_matrix(6, 12)
    for table in cells.users, cells.services:
        columns = {"country": rng.choice(list("abc"), len(table)), "as": rng.choice(list("xy"), len(table))}
        columns |= {field: rng.uniform(0, 50, len(table)) for field in ("latitude", "longitude", "load")}
        table[list(columns)] = pd.DataFrame(columns, table.index).astype("str")
    model = qk.model(name, context=True) if "context" in qk.model(name).settings else qk.model(name)
    recipe = model.make_training_config(make_dataset(cells))
    return randomize_weights(
        loop_cache.build_model(recipe, cells, fit_feature_encoders(cells, recipe.feature_names, recipe.fields), 0)
    )


def build_other_layers():
    user, service = keras.Input((1,), name="who"), keras.Input((1,), name="what")
    shared = layers.Dense(4, "tanh")
    p = shared(layers.Flatten()(layers.Embedding(6, 4)(user)))
    q = shared(layers.Reshape((4,))(layers.Embedding(12, 4)(service)))
    x = layers.Subtract()([layers.Activation("sigmoid")(p), layers.Dense(4, "softplus")(q)])
    x = ops.concatenate([ops.abs(x), ops.exp(-x) / (2 + ops.tanh(q)), ops.relu(p), ops.sigmoid(q)[..., :2]], axis=1)
    add, relu, first, second = layers.Add(), layers.ReLU(), layers.Dense(4), layers.Dense(4)
    for dense in first, second, first:  # each call of a shared layer needs its own rewrite
        q = relu(add([dense(q), q]))
    x = layers.Concatenate()([x, layers.Dense(2, "tanh", use_bias=False)(layers.Concatenate()([p, x, q, p]))])
    x = ops.minimum(ops.maximum(x, 0.1), ops.sqrt(1 + ops.square(x))) + ops.log(2 + ops.sum(p * p, 1, keepdims=True))
    return randomize_weights(keras.Model([user, service], layers.Dense(1)(layers.Softmax()(x) + ops.softplus(x))))


def make_pairs(count):
    rng = np.random.default_rng(1)
    return {"user": rng.integers(2, 6, count, "int32"), "service": rng.integers(12, size=count, dtype="int32")}


@pytest.mark.parametrize("name", [*NETWORKS, "other layers"])
def test_numpy_gives_what_keras_gives(name):
    model = build_with_context(name) if name in NETWORKS else build_other_layers()
    numpy_network, inputs = NumpyNetwork.from_bytes(NumpyNetwork.from_keras(model).to_bytes()), make_pairs(4500)
    expected = np.asarray(model(bind_inputs(model, inputs)))
    for count in 0, 1, 5, 4500:
        actual = numpy_network({name: ids[:count] for name, ids in inputs.items()})
        assert actual.dtype == "float32"
        np.testing.assert_allclose(actual, expected[:count], rtol=1e-4, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", ["hyresnet-cf", "efm", "ldcf", "gcf-plus", "other layers"])
def test_numpy_finds_the_tables_and_the_gradients_that_keras_finds(name):
    model = build_with_context(name) if name in NETWORKS else build_other_layers()
    numpy_network, keras_network, rng = (
        NumpyNetwork.from_keras(model),
        KerasNetwork(model, CompiledForward(model)),
        np.random.default_rng(0),
    )
    for side in 0, 1:
        assert set(numpy_network.get_table_names(side)) == set(keras_network.get_table_names(side)) != set()
        assert numpy_network.is_lookup_only(side) and keras_network.is_lookup_only(side)
    tables = {name: numpy_network.get_table(name) for side in (0, 1) for name in numpy_network.get_table_names(side)}
    offsets = {
        name: rng.random((9, rows.shape[1]), "float32") for name, (rows, is_trainable) in tables.items() if is_trainable
    }
    (actual, numpy_vjp), (expected_outputs, keras_vjp) = (
        member.compute_vjp(make_pairs(9), offsets) for member in (numpy_network, keras_network)
    )
    np.testing.assert_allclose(actual, expected_outputs, rtol=1e-3, atol=1e-5)
    upstream = rng.standard_normal(9, "float32")
    for name, expected in keras_vjp(upstream).items():
        np.testing.assert_allclose(numpy_vjp(upstream)[name], expected, atol=1e-4 * np.abs(expected).max())


def test_further_inputs_go_by_name_and_are_left_as_they_were():
    user, history = keras.Input((), dtype="int32", name="user"), keras.Input((3,), name="history")
    x = layers.Add()([layers.ReLU()(history), layers.Embedding(6, 3)(user)])
    model = keras.Model([history, user], layers.Dense(2)(x))
    inputs = make_pairs(50) | {"history": np.random.default_rng(0).standard_normal((50, 3), "float32")}
    np.testing.assert_allclose(NumpyNetwork.from_keras(model)(inputs), model(bind_inputs(model, inputs)), atol=1e-5)
    assert inputs["history"].min() < 0


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: layers.BatchNormalization()(x),
        lambda x: layers.ReLU(negative_slope=0.1)(x),
        lambda x: layers.Dense(2, "gelu")(x),
        lambda x: layers.Dense(2, dtype="float16")(x),
        lambda x: layers.Dropout(0.5)(x, training=True),
        lambda x: layers.Embedding(3, 2, mask_zero=True)(x),
        lambda x: ops.cos(x),
    ],
)
def test_what_numpy_would_get_wrong_is_refused(layer):
    x = keras.Input((2,))
    with pytest.raises(UnsupportedError):
        NumpyNetwork.from_keras(keras.Model(x, layer(x)))


def test_serialized_keys():
    x = keras.Input((2,))
    network = NumpyNetwork.from_keras(keras.Model(x, layers.Dense(1, name="head")(x)))
    assert list(np.load(io.BytesIO(network.to_bytes()))) == ["head/0", "head/1", "config"]


def test_damaged_bytes_are_refused():
    numpy_network = NumpyNetwork.from_keras(build_other_layers())
    content, (name, (kernel, bias)) = numpy_network.to_bytes(), [*numpy_network.weights.items()][-1]
    wrong = [kernel], [kernel[1:], bias], [kernel, bias[:0]], [kernel * np.nan, bias]
    damaged = [
        NumpyNetwork(numpy_network.config, numpy_network.weights | {name: weights}).to_bytes() for weights in wrong
    ]
    for broken in b"", content[:-40], content[:200] + b"xx" + content[202:], *damaged:
        with pytest.raises(ValueError, match="bad network"):
            NumpyNetwork.from_bytes(broken)
