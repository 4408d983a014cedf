"""GCF+ on a log with time: its networks on history, and the statistics that serve a short log."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from timed_logs import make_drifting_dataset, replace_values

import qos_keras as qk
from qos_keras import Predictor
from qos_keras.models.gcf_plus import model as gcf_plus
from qos_keras.monitoring.timeline import HISTORY_LENGTH
from qos_keras.serving.serialization.histories import serialize_nowcast

SMALL_MODEL = "gcf-plus[members=1,decay=0.5,epochs=20,latent=4,layers=(8,),validation=0.05]"
FIXTURE = ROOT / "tests" / "fixtures" / "format-2-history.keras"
DATA = make_drifting_dataset(slots=24)


@pytest.fixture
def with_networks(monkeypatch):
    monkeypatch.setattr(gcf_plus, "ENOUGH", 1000)


def measure_uncompressed_size(path):
    with zipfile.ZipFile(path) as file:
        return sum(member.file_size for member in file.infolist())


def run_forecast(data, model=SMALL_MODEL, density=0.4):
    train, test = qk.split(data, density, protocol="forecast")
    return test, qk.model(model).fit(train).predict_columns(test)


@pytest.mark.slow
def test_history_networks_use_no_later_probe(with_networks):
    test, columns = run_forecast(DATA)
    _, changed = run_forecast(replace_values(DATA, DATA.probes.value * np.where(DATA.probes.time >= 20, 1.5, 1)))
    is_before_change = test.rows.time <= 20
    for column, values in columns.items():
        np.testing.assert_array_equal(changed[column][is_before_change], values[is_before_change])
    assert np.median((changed["prediction"] / columns["prediction"])[test.rows.time == 23]) > 1.1


@pytest.mark.slow
def test_a_saved_model_keeps_its_networks_and_a_history_that_does_not_grow(with_networks, tmp_path):
    log = DATA.tabulate_probes(DATA.probes)
    fitted = Predictor.fit(log[log.time < HISTORY_LENGTH], model=SMALL_MODEL)
    fitted.save(first := tmp_path / "first.keras")
    loaded = Predictor.load(first)
    assert loaded._nowcast.history_ensemble
    pd.testing.assert_frame_equal(loaded.rank(), fitted.rank())
    loaded.update(log[log.time >= HISTORY_LENGTH]).save(later := tmp_path / "later.keras")
    assert (loaded.predict(log).prediction != fitted.predict(log).prediction).all()
    assert measure_uncompressed_size(later) == pytest.approx(measure_uncompressed_size(first), rel=0.01)


def test_a_format_2_history_is_replayed_into_similar_predictions():
    expected = pd.read_csv(FIXTURE.with_suffix(".csv"), dtype={"user": str, "service": str})
    actual = Predictor.load(FIXTURE).predict(expected)
    # The expected values are those of release 1.2.0, whose rules the filter replaces.
    np.testing.assert_allclose(actual.prediction, expected.prediction, rtol=0.03)
    np.testing.assert_allclose(actual.failure_rate, expected.failure_rate, atol=0.01)
    np.testing.assert_allclose(actual[["lower", "upper", "mean"]], expected[["lower", "upper", "mean"]], rtol=0.1)


@pytest.mark.slow
def test_on_a_short_log_it_follows_levels_that_drift_and_covers_the_next_probe():
    data = qk.load("simulated:10x20x48")
    scores, median_scores = (qk.score(*run_forecast(data, model, 0.7)) for model in (SMALL_MODEL, "recent-median"))
    assert scores["mae"] < 0.9 * median_scores["mae"]
    assert 0.86 < scores["coverage"] < 0.94


def test_two_rounds_train_no_networks_on_history(monkeypatch):
    monkeypatch.setattr(gcf_plus, "ENOUGH", 100)
    assert qk.model(SMALL_MODEL).fit(make_drifting_dataset(slots=2)).predictor.history_ensemble is None


def test_gap_filling_rejects_an_unused_setting():
    train = qk.split(DATA, 0.4, protocol="toolkit")[0]
    with pytest.raises(qk.InputError, match="no use for noise"):
        qk.model("gcf-plus", noise=0.1).fit(train)


def test_stored_history_keys():
    predictor = Predictor.load(FIXTURE)
    description, members = serialize_nowcast(predictor._nowcast, predictor._data)
    assert set(description) == {"failure_cost", "history"}
    assert set(description["history"]) == {"clock", "next_probe", "fit_time", "sample_start", "log_offset", "networks"}
    assert set(description["history"]["networks"]) == {
        "scale",
        "tick",
        "shared",
        "count",
        "ids",
        "widening",
        "seasoned",
    }
    assert set(members) == {"qos/history.npz", "qos/state.npz", "qos/history_network_0.npz"}
    arrays = np.load(io.BytesIO(members["qos/history.npz"]))
    assert set(arrays) == {"user", "service", "time", "value", "count", "digests"}
    assert " ".join(np.load(io.BytesIO(members["qos/state.npz"]))) == (
        "time arrival success_arrival run_length user_run_length service_run_length explained down_time "
        "service_down_time loss_count probe_count level variance residual previous_residual shift_time slow_count "
        "slow_excess success_count baseline prior is_fitted"
    )
    assert list(vars(predictor._nowcast.state)) == np.load(io.BytesIO(members["qos/state.npz"])).files
