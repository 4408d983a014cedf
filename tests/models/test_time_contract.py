"""What every model in the catalog that uses time must do."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from timed_logs import make_drifting_dataset, replace_values

import qos_keras as qk
from qos_keras.models import registry

DATA = make_drifting_dataset()
TEMPORAL_MODELS = [name for name, model in registry.MODELS.items() if model.uses_time]

pytestmark = pytest.mark.parametrize("name", TEMPORAL_MODELS, scope="module")


def make_quick_model(name):
    model = qk.model(name)
    settings = {"epochs": 30, "layers": (32,), "members": 1, "decay": 0.5, "iterations": 100}
    return model.having(**{setting: value for setting, value in settings.items() if setting in model.settings})


def predict_test_set(data, name, protocol):
    train, test = qk.split(data, 0.4, protocol=protocol)
    return make_quick_model(name).fit(train).in_full(test)


@cache
def predict_unchanged_data(name, protocol):
    return qk.split(DATA, 0.4, protocol=protocol)[1], predict_test_set(DATA, name, protocol)


@pytest.mark.parametrize("slot", [9, 10])
@pytest.mark.slow
def test_no_value_at_or_after_a_slot_changes_its_forecast(name, slot):
    rng, probes = np.random.default_rng(0), DATA.probes
    other_values = np.where(rng.random(len(probes)) < 0.3, np.nan, rng.uniform(5, 15, len(probes)))
    changed = predict_test_set(
        replace_values(DATA, np.where(probes.time >= slot, other_values, probes.value)), name, "forecast"
    )
    test, columns = predict_unchanged_data(name, "forecast")
    is_until_slot = test.rows.time <= slot
    assert is_until_slot.any() and changed.keys() == columns.keys()
    for column, values in columns.items():
        np.testing.assert_array_equal(changed[column][is_until_slot], values[is_until_slot])
    if name not in ("tf", "wspred", "ntf", "clus"):  # which ignore later probes
        assert (changed["prediction"] != columns["prediction"])[~is_until_slot].mean() > 0.2


@pytest.mark.slow
def test_under_toolkit_test_values_change_no_prediction(name):
    test, columns = predict_unchanged_data(name, "toolkit")
    is_test = np.isin(DATA.probes.value, test.rows.value)
    changed = predict_test_set(replace_values(DATA, DATA.probes.value * np.where(is_test, 3, 1)), name, "toolkit")
    np.testing.assert_array_equal(changed["prediction"], columns["prediction"])


@pytest.mark.parametrize("protocol", ["toolkit", "forecast"])
def test_model_learns_the_synthetic_pattern(name, protocol):
    test, columns = predict_unchanged_data(name, protocol)
    value = test.rows.value
    # A mean that counts failures is far above a flaky service's successes, so the typical error is the measure.
    assert np.nanmedian(np.abs(columns["prediction"] - value)) < 0.6 * np.nanmedian(np.abs(np.nanmedian(value) - value))


def test_milliseconds_give_a_thousand_times_seconds(name):
    test, columns = predict_unchanged_data(name, "forecast")
    scaled = predict_test_set(
        replace(replace_values(DATA, 1000 * DATA.probes.value), timeout=20_000.0), name, "forecast"
    )
    assert qk.score(test, scaled["prediction"] / 1000)["mae"] == pytest.approx(qk.score(test, columns)["mae"], rel=0.03)


def test_unknown_ids_are_predicted_and_walk_forward_changes_no_state(name):
    train, test = qk.split(DATA, 0.4, protocol="forecast")
    fitted, pairs = (
        make_quick_model(name).fit(train),
        test.frame()[:3].assign(user=["0", "new", "new"], service=["new", "0", "?"]),
    )
    assert (fitted.predict(pairs) > 0).all() and (fitted.predict(pairs.drop(columns="time")) > 0).all()
    np.testing.assert_array_equal(fitted.predict(test), fitted.predict(test))
    model = qk.model(name)
    assert model.having(**model.defaults).settings == model.settings
