from itertools import combinations

import keras
import numpy as np
import pytest
from conftest import make_synthetic_matrix

import efm_keras

COUNTRY, NETWORK = np.array([0, 1, 1]), np.array([2, 0, 1, 1])


def build_with_random_weights(**fields):
    model, rng = efm_keras.efm(3, 4, size=5, **fields), np.random.default_rng(0)
    for variable in model.trainable_variables:
        variable.assign(rng.normal(size=variable.shape))
    return model


def get_parameters(model, indices):
    def get_table(name):
        return model.get_layer(name).get_weights()[0]

    w = [get_table(f"{field}_weight")[i, 0] for field, i in indices.items()]
    return (
        model.get_layer("w0").get_weights()[1][0],
        w,
        [get_table(f"{field}_embedding")[i] for field, i in indices.items()],
    )


@pytest.mark.parametrize("extra", [False, True])
def test_the_linear_form_equals_the_double_sum(extra):
    model = (
        build_with_random_weights(user_fields=[COUNTRY], service_fields=[NETWORK])
        if extra
        else build_with_random_weights()
    )
    for user, service in (0, 0), (2, 3), (1, 2):
        extra_indices = {"user_field_0": COUNTRY[user], "service_field_0": NETWORK[service]} if extra else {}
        w0, w, v = get_parameters(model, {"user": user, "service": service} | extra_indices)
        expected = w0 + sum(w) + sum(a @ b for a, b in combinations(v, 2))
        assert float(model([np.array([user]), np.array([service])])[0, 0]) == pytest.approx(expected, abs=1e-4)


def test_a_step_follows_equations_5_and_6():
    model, indices = build_with_random_weights(user_fields=[COUNTRY]), {"user": 2, "service": 1, "user_field_0": 1}
    pair = [np.array([2]), np.array([1])]
    step = 0.01 * (float(model(pair)[0, 0]) - 3.0)
    w0, w, v = get_parameters(model, indices)
    model.compile(efm_keras.optimizer(), efm_keras.loss())
    model.train_on_batch(pair, np.array([3.0]))
    new_w0, new_w, new_v = get_parameters(model, indices)
    np.testing.assert_allclose(new_w, np.array(w) - step, atol=1e-5)
    np.testing.assert_allclose(new_v, [v_i - step * (sum(v) - v_i) for v_i in v], atol=1e-5)
    assert new_w0 == pytest.approx(w0 - step / 256, abs=1e-6)


def test_dropout_acts_only_in_training():
    model, pairs = build_with_random_weights(dropout=0.5), [np.zeros(30, "int32")] * 2
    assert len(np.unique(model(pairs))) == 1
    assert len(np.unique(model(pairs, training=True))) > 1


def test_a_field_must_cover_its_ids():
    with pytest.raises(ValueError, match="user_field_0"):
        efm_keras.efm(4, 4, user_fields=[COUNTRY])


@pytest.mark.slow
@pytest.mark.any_backend
def test_train_learns_and_its_model_loads_without_custom_objects(tmp_path):
    observations = make_synthetic_matrix()
    keras.utils.set_random_seed(0)
    rows, clusters = observations.to_index_frame().to_numpy(), np.arange(30) % 2
    efm_keras.train(rows, *observations.shape, size=8, user_fields=[clusters], epochs=60).save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    error = np.abs(np.ravel(model([observations.user, observations.service])) - observations.value).mean()
    assert error < 0.6 * np.abs(observations.value - np.median(observations.value)).mean()
    assert np.isnan(model.predict([np.array([0, -1]), np.array([0, 0])], verbose=0)[:, 0]).tolist() == [False, True]


@pytest.mark.parametrize("row", [[3, 0, 1.0], [-1, 0, 1.0], [0, 0.5, 1.0]])
def test_train_rejects_an_index_out_of_range(row):
    with pytest.raises(ValueError, match="indices"):
        efm_keras.train(np.array([row]), 3, 5)


@pytest.mark.slow
def test_train_reports_divergence():
    with pytest.raises(FloatingPointError, match="learning_rate=100"):
        efm_keras.train(np.array([[0, 0, 1e6], [1, 1, 2e6]]), 2, 2, learning_rate=100.0)
