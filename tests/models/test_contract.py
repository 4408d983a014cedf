"""What every model in the catalog must do."""

import inspect
import pkgutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from conftest import make_dataset, make_synthetic_matrix

import qos_keras as qk
from qos_keras.models import registry

OBSERVATIONS = make_synthetic_matrix()
TRAIN, TEST = qk.split(make_dataset(OBSERVATIONS), 0.6)
IN_TEST = np.isin(OBSERVATIONS.value, TEST.observations.value)

# The scope runs one model's tests together, while its compiled loop is still in the cache.
pytestmark = pytest.mark.parametrize("name", registry.list_supported_models(has_time=False), scope="module")


def make_quick_model(name, max_epochs=100):
    """Make a model with one validation fold and no search."""
    model = qk.model(name)
    settings = {"validation": 0.05, "max_epochs": max_epochs, "members": 2, "decay": 0.5}
    return model.having(**{setting: value for setting, value in settings.items() if setting in model.settings})


@cache
def compute_predictions(name, unit=1.0, test_factor=1.0):
    train, test = qk.split(
        make_dataset(replace(OBSERVATIONS, value=OBSERVATIONS.value * unit * np.where(IN_TEST, test_factor, 1))), 0.6
    )
    return make_quick_model(name).fit(train).predict(test)


def compute_mae(prediction):
    return qk.score(TEST, prediction)["mae"]


@pytest.mark.slow
def test_model_learns_the_synthetic_pattern(name):
    share = 0.95 if name.endswith(("mean", "median")) else 0.5  # a mean can learn one side alone
    assert compute_mae(compute_predictions(name)) < share * compute_mae(
        np.full(len(TEST), TRAIN.observations.value.mean())
    )


def test_test_values_change_no_prediction(name):
    np.testing.assert_array_equal(compute_predictions(name, test_factor=50.0), compute_predictions(name))


def test_milliseconds_give_a_thousand_times_seconds(name):
    assert compute_mae(compute_predictions(name, unit=1000.0) / 1000) == pytest.approx(
        compute_mae(compute_predictions(name)), rel=0.02
    )


def test_an_id_without_a_training_cell_gets_the_common_fall_back(name):
    train = TRAIN.observations
    train = train[(train.user > 0) & (train.service > 0)]
    fitted = make_quick_model(name, max_epochs=2).fit(make_dataset(train))
    expected = [np.median(train.value[cells]) for cells in (train.service == 1, train.user == 1, slice(None))]
    actual = fitted.predictor.predict_columns(np.array([0, 1, -1]), np.array([1, 0, 0]))["prediction"]
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_defaults_are_valid_and_match_the_builder(name):
    model = qk.model(name)
    assert model.having(**model.defaults).settings == model.settings
    if model.is_network:
        parameters = inspect.signature(pkgutil.resolve_name(model.build.target)).parameters
        assert set(model.feature_names) <= set(parameters)
        for setting, default in model.architecture.items():
            assert default in ("auto", parameters[setting].default)
