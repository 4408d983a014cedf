"""Each private Keras and TensorFlow name in `_compat` still behaves as the source expects."""

import keras
import pytest

from qos_keras import _compat, runtime


@pytest.fixture
def model():
    x = keras.Input((1,))
    return keras.Model(x, keras.ops.exp(keras.layers.Dense(1, name="dense")(x)))


def test_ops_module_prefix(model):
    assert model.get_config()["layers"][-1]["module"].startswith(_compat.OPS_MODULE_PREFIX)


def test_list_nested_layers(model):
    assert model.get_layer("dense") in _compat.list_nested_layers(keras.Sequential([model]))


def test_list_graph_calls(model):
    assert dict(_compat.list_graph_calls(model))[model.get_layer("dense")][0] is model.inputs[0]


def test_count_layer_calls(model):
    model.get_layer("dense")(keras.Input((1,)))
    assert _compat.count_layer_calls(model.get_layer("dense")) == 2


def test_run_graph(model):
    assert _compat.run_graph(model, [keras.ops.zeros((1, 1))], lambda operation: lambda x: x + 1)[0, 0] == 2


def test_get_loss_weights(model):
    model.compile("sgd", "mse", loss_weights=[2.0])
    assert _compat.get_loss_weights(model) == [2.0]


def test_has_weight_decay_exclusions(model):
    for exclusion in {"var_names": ["bias"]}, {"var_list": model.weights}:
        optimizer = keras.optimizers.AdamW()
        assert not _compat.has_weight_decay_exclusions(optimizer)
        optimizer.exclude_from_weight_decay(**exclusion)
        assert _compat.has_weight_decay_exclusions(optimizer)


@pytest.mark.skipif(runtime.get_backend() != "tensorflow", reason="needs TensorFlow")
def test_call_with_variables():
    import tensorflow as tf

    original, copy = tf.Variable(1.0), tf.Variable(10.0)
    function = tf.function(lambda x: original.assign_add(x), autograph=False).get_concrete_function(tf.ones(()))
    _compat.call_with_variables(function, (tf.ones(()),), [original], [copy])
    assert (original.numpy(), copy.numpy()) == (1, 11)


@pytest.mark.skipif(runtime.get_backend() != "tensorflow", reason="needs TensorFlow")
def test_add_optimization_barrier():
    import tensorflow as tf

    function = tf.function(_compat.add_optimization_barrier, jit_compile=True, autograph=False)
    assert function(tf.ones(2)).numpy().tolist() == [1, 1]
    assert "opt-barrier" in function.experimental_get_compiler_ir(tf.ones(2))("hlo")


def test_is_profiling(tmp_path):
    assert not _compat.is_profiling(keras.callbacks.TensorBoard(tmp_path))
    assert _compat.is_profiling(keras.callbacks.TensorBoard(tmp_path, profile_batch=(0, 2)))
