import keras
import numpy as np
import pytest
from conftest import make_synthetic_matrix

import gcf_keras

BUILDERS = [gcf_keras.ucmf, gcf_keras.nlmf, gcf_keras.dnn_cf, gcf_keras.resnet_cf, gcf_keras.hyresnet_cf]
PAIRS = [np.array([0, 2, 1]), np.array([4, 0, 3])]


def relu(x):
    return np.maximum(x, 0)


def test_cru_adds_its_first_hidden_layer():
    x = keras.Input((3,))
    model = keras.Model(x, gcf_keras.cru(x, 2))
    w1, b1, w2, b2 = [[1, -1], [2, 0], [0, 1]], [0.5, -4], [[1, -3], [1, 1]], [-1, 1]
    model.set_weights([np.array(w) for w in (w1, b1, w2, b2)])
    # h = relu([5.5, -2]) = [5.5, 0], and W2 h + b2 = [4.5, -15.5]
    assert np.asarray(model(np.array([[1.0, 2, 3]]))).tolist() == [[10, 0]]


def test_the_skip_of_a_cru_crosses_its_dropout():
    x = keras.Input((1,))
    model = keras.Model(x, gcf_keras.cru(x, 64))
    model.set_weights([np.ones((1, 64)), np.zeros(64), np.zeros((64, 64)), np.zeros(64)])
    assert (np.asarray(model(np.ones((5, 1)), training=True)) == 1).all()


def test_dropout_follows_the_width():
    model = gcf_keras.dnn_cf(3, 5)
    rates = {layer.output.shape[-1]: layer.rate for layer in model.layers if isinstance(layer, keras.layers.Dropout)}
    assert rates == {128: 0.5, 64: 0.5, 32: 0.2}


def test_nlmf_transforms_before_it_multiplies():
    model = gcf_keras.nlmf(3, 5)
    p, q, w_p, b_p, w_q, b_q, w, b = model.get_weights()
    expected = (relu(p[PAIRS[0]] @ w_p + b_p) * relu(q[PAIRS[1]] @ w_q + b_q)) @ w + b
    np.testing.assert_allclose(model(PAIRS), expected, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("build", BUILDERS)
def test_a_model_is_uncompiled_and_loads_without_our_code(build, tmp_path):
    model = build(3, 5)
    assert not model.compiled
    assert all(type(layer).__module__.startswith("keras.") for layer in model.layers)
    model.save(tmp_path / "m.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "m.keras")(PAIRS), model(PAIRS))


@pytest.mark.slow
def test_algorithm_2_learns():
    observations = make_synthetic_matrix()
    keras.utils.set_random_seed(0)
    model = gcf_keras.train(observations.to_index_frame().to_numpy(), *observations.shape, batch_size=40, epochs=25)
    error = np.abs(np.ravel(model([observations.user, observations.service])) - observations.value).mean()
    assert error < 0.6 * np.abs(observations.value - np.median(observations.value)).mean()
    assert model.optimizer.beta_1 == 0.5


@pytest.mark.parametrize("row", [[3, 0, 1.0], [-1, 0, 1.0], [0, 0.5, 1.0]])
def test_algorithm_2_rejects_an_index_out_of_range(row):
    with pytest.raises(ValueError, match="indices"):
        gcf_keras.train(np.array([row]), 3, 5)


def test_trained_model_returns_nan_for_an_index_out_of_range():
    model = gcf_keras.train(np.array([[2, 4, 1.0]]), 3, 5, epochs=1, build=gcf_keras.ucmf)
    prediction = model.predict([np.array([2, 3, -1, 2, 2]), np.array([4, 4, 4, 5, -1])], verbose=0)
    assert np.isnan(prediction[:, 0]).tolist() == [False, True, True, True, True]
