"""Pickling of fitted models, the `is_fallback` column and the resolved settings."""

import pickle

import numpy as np
import pandas as pd
import pytest
from timed_logs import make_drifting_dataset

import qos_keras as qk
from qos_keras.models.baselines.estimator import Baseline
from qos_keras.models.registry import MODELS

DATA = qk.load("simulated:20x30")
BASELINE_CASES = [
    (name, protocol)
    for name, model in MODELS.items()
    if isinstance(model, Baseline)
    for protocol in ("paper", "toolkit", "forecast")
    if protocol != "paper" or not model.needs_time
]


class ConstantModel:
    def __init__(self, n_users, n_services, cold_start=False):
        self.cold_start = cold_start

    def fit(self, train, validation, users, services):
        pass

    def predict(self, pairs):
        return np.full(len(pairs), -1.0)


@pytest.mark.parametrize(("name", "protocol"), BASELINE_CASES)
def test_fitted_baseline_predicts_the_same_after_pickling(name, protocol):
    train, test = qk.split(make_drifting_dataset(slots=4), 0.5, protocol=protocol)
    model = qk.model(name, iterations=2) if "iterations" in MODELS[name].settings else qk.model(name)
    fitted = model.fit(train)
    expected = fitted.predict(test)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(test), expected)


@pytest.mark.parametrize("model", ["imean", pytest.param("ucmf[epochs=1]", marks=pytest.mark.slow)])
def test_is_fallback_marks_unknown_ids_and_is_not_public(model):
    fitted = qk.model(model).fit(DATA)
    user, service = DATA.users.index[0], DATA.services.index[0]
    pairs = pd.DataFrame({"user": [user, "unknown", user], "service": [service, service, "unknown"]})
    assert fitted.predict_columns(pairs)["is_fallback"].tolist() == [False, True, True]
    assert list(fitted.in_full(pairs)) == ["prediction"]


@pytest.mark.slow
@pytest.mark.parametrize("cold_start", [False, True])
def test_is_fallback_follows_the_cold_start_attribute_of_a_custom_object(cold_start):
    train, test = qk.split(DATA, 0.5, protocol="cold-users")
    columns = qk.model(ConstantModel, cold_start=cold_start).fit(train).predict_columns(test)
    assert (columns["is_fallback"] != cold_start).all()
    assert ((columns["prediction"] == -1) == cold_start).all()


@pytest.mark.slow
def test_resolved_settings_keep_their_stored_keys():
    settings = qk.model("nlmf", recipe="paper", max_epochs=2).fit(DATA).settings
    architecture = {"latent", "t_factor", "depth", "layers", "dropout"}
    stopping = {"epochs", "max_epochs", "patience", "stop_on", "validation"}
    training = {"loss", "optimizer", "learning_rate", "batch_size", "scaling", "clip"}
    assert set(settings) == architecture | stopping | training
    assert "auto" not in settings.values()
    assert (settings["max_epochs"], settings["layers"]) == (2, (32,))
