"""An optimizer trains as it does in stock Keras, or is rejected by name."""

import keras
import numpy as np
import pytest
from conftest import make_dataset, make_synthetic_matrix
from keras import optimizers

import qos_keras as qk

pytestmark = pytest.mark.any_backend
DATA = make_dataset(make_synthetic_matrix(4, 4))


class SignSGD(optimizers.SGD):
    def update_step(self, gradient, variable, learning_rate):
        self.assign_sub(variable, learning_rate * keras.ops.sign(keras.ops.convert_to_tensor(gradient)))


class CustomApply(optimizers.SGD):
    def apply_gradients(self, grads_and_vars):
        return super().apply_gradients(grads_and_vars)


class IncompleteConfig(optimizers.SGD):
    def __init__(self, factor=1.0, **kwargs):
        super().__init__(**kwargs)
        self.factor = factor


def build_model(n_users, n_services, optimizer=None, regularizer=None):
    inputs = [keras.Input((), dtype="int32") for _ in range(2)]
    rows = [
        keras.layers.Embedding(4, 3, keras.initializers.RandomNormal(seed=1), regularizer)(index) for index in inputs
    ]
    model = keras.Model(inputs, keras.layers.Dense(1, kernel_initializer="ones")(keras.layers.Add()(rows)))
    if optimizer:
        model.compile(optimizer, "mse")
    return model


def fit_model(make_optimizer, is_compiled):
    def factory(n_users, n_services):
        return build_model(n_users, n_services, make_optimizer() if is_compiled else None)

    settings = {} if is_compiled else {"optimizer": make_optimizer()}
    return qk.model(factory, recipe="paper", epochs=3, batch_size=16, **settings).fit(DATA)


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize("make_optimizer", [lambda: optimizers.SGD(0.05, loss_scale_factor=64), lambda: SignSGD(0.05)])
def test_optimizer_matches_stock_keras(make_optimizer, is_compiled):
    pairs = [DATA.observations.user, DATA.observations.service]
    # A zero penalty makes TensorFlow's embedding gradients dense, as the compiled loop's are.
    stock = build_model(4, 4, make_optimizer(), lambda weights: 0 * keras.ops.sum(weights))
    stock.fit(pairs, DATA.observations.value, batch_size=16, epochs=3, verbose=0)
    np.testing.assert_allclose(fit_model(make_optimizer, is_compiled).predict(DATA), np.ravel(stock(pairs)), atol=1e-4)


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize(
    ("make_optimizer", "name"),
    [
        (lambda: optimizers.LossScaleOptimizer(optimizers.SGD()), "LossScaleOptimizer"),
        (lambda: optimizers.MultiOptimizer(optimizers.OptimizerMap(optimizers.SGD())), "MultiOptimizer"),
        (CustomApply, "apply_gradients"),
    ],
)
def test_unsupported_optimizer_is_rejected(make_optimizer, name, is_compiled):
    with pytest.raises(qk.InputError, match=name):
        fit_model(make_optimizer, is_compiled)


def test_setting_that_loses_an_argument_is_rejected():
    with pytest.raises(qk.InputError, match="factor=2"):
        fit_model(lambda: IncompleteConfig(2), is_compiled=False)
