"""Custom metrics, kept predictions, the outlier filter, and the cost columns."""

import time

import numpy as np
import pandas as pd
import pytest
from in_process import run_sweeps_in_process
from sklearn.ensemble import IsolationForest

import qos_keras as qk
from qos_keras.evaluation.outliers import OutlierDetector
from qos_keras.evaluation.store import Store
from qos_keras.training.compilation_timer import count_as_compilation, measure_duration

DATA = qk.load("simulated:20x30")
SWEEP = {"models": ["imedian", "umean"], "densities": [0.3, 0.5], "runs": 2}


@pytest.fixture(autouse=True)
def executed_tasks(monkeypatch):
    return run_sweeps_in_process(monkeypatch)


def compute_mae(frame):
    return (frame.prediction - frame.value).abs().mean()


def test_metrics_recomputed_from_kept_predictions_equal_results_csv(tmp_path):
    qk.evaluate(DATA, **SWEEP, keep_predictions=True, out=tmp_path)
    predictions = qk.load_predictions(tmp_path)
    assert list(predictions) == ["label", "density", "run", "user", "service", "value", "prediction"]
    results = pd.read_csv(tmp_path / "results.csv").set_index(["label", "density", "run"])
    groups = predictions.groupby(["label", "density", "run"])
    assert len(groups) == len(results) == 8
    for (label, density, run), frame in groups:
        scores = qk.score(qk.split(DATA, density, run)[1], frame)
        assert scores == pytest.approx(results.loc[(label, density, run), list(scores)].to_dict(), 0, 0, nan_ok=True)
        assert compute_mae(frame) == pytest.approx(scores["mae"], rel=1e-12)


def test_new_metric_on_kept_predictions_trains_nothing(tmp_path, executed_tasks):
    first = qk.evaluate(DATA, **SWEEP, keep_predictions=True, out=tmp_path)
    executed_tasks.clear()
    second = qk.evaluate(DATA, **SWEEP, metrics={"error": compute_mae}, remove_outliers=0.1, out=tmp_path)
    third = qk.evaluate(DATA, **SWEEP, metrics={"error": len}, out=tmp_path)
    assert not executed_tasks
    assert first.key.tolist() == second.key.tolist() == qk.evaluate(DATA, **SWEEP).key.tolist()
    np.testing.assert_allclose(second.error, first.mae)
    assert third.error.tolist() == first.n_test.tolist()
    assert "mae_filtered" not in third


def test_missing_or_damaged_predictions_are_trained_again(tmp_path, executed_tasks):
    results = qk.evaluate(DATA, **SWEEP, out=tmp_path)
    assert not (tmp_path / "predictions").exists()
    with pytest.raises(qk.InputError, match="keep_predictions=True"):
        qk.load_predictions(tmp_path)
    qk.evaluate(DATA, **SWEEP, keep_predictions=True, out=tmp_path)
    expected = qk.load_predictions(tmp_path)
    (tmp_path / "predictions" / f"{results.key[0]}.npz").write_bytes(b"damaged")
    executed_tasks.clear()
    qk.evaluate(DATA, **SWEEP, keep_predictions=True, out=tmp_path)
    assert [task.key for task in executed_tasks] == [results.key[0]]
    pd.testing.assert_frame_equal(qk.load_predictions(tmp_path), expected)


def test_load_predictions_filters_and_keeps_text(tmp_path):
    log = DATA.frame().assign(user=lambda frame: "0" + frame.user, service=lambda frame: "=" + frame.service)
    models = [qk.model("imedian", label="=1+1"), qk.model("umean", label="2024")]
    qk.evaluate(log, **SWEEP | {"models": models}, keep_predictions=True, out=tmp_path)
    selected = qk.load_predictions(tmp_path, label="=1+1", density=0.3, run=[1])
    assert selected[["label", "density", "run"]].drop_duplicates().values.tolist() == [["=1+1", 0.3, 1]]
    pd.testing.assert_frame_equal(selected[["user", "service", "value"]], qk.split(qk.load(log), 0.3, 1)[1].frame())
    with pytest.raises(qk.InputError, match=r"\['=1\+1', '2024'\]. Received: label='Ours'"):
        qk.load_predictions(tmp_path, label="Ours")
    with pytest.raises(qk.InputError, match="out must be a directory"):
        qk.load_predictions(tmp_path / "missing")


@pytest.mark.parametrize("protocol", ["forecast", "toolkit"])
def test_temporal_predictions_and_filtered_errors(tmp_path, protocol):
    data = qk.load("simulated:8x10x8")
    options = {"densities": 0.5, "runs": 1, "protocol": protocol, "keep_predictions": True, "out": tmp_path}
    results = qk.evaluate(data, "imedian", remove_outliers=0.1, **options)
    frame = qk.load_predictions(tmp_path).dropna()
    values = data.probes.value[~np.isnan(data.probes.value), None]
    forest = IsolationForest(max_samples=len(values), random_state=42, contamination=0.1).fit(values)
    for metric, rows in ("mae", frame), ("mae_filtered", frame[forest.predict(frame[["value"]].to_numpy()) == 1]):
        expected = compute_mae(rows) if protocol == "forecast" else rows.groupby("time").apply(compute_mae).mean()
        assert results[metric][0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": {"mae": len}}, "no built-in column"),
        ({"metrics": [len]}, "metrics must map"),
        ({"metrics": {"errors": lambda frame: frame.value}}, "'errors' must return one number"),
        ({"metrics": {"typo": lambda frame: frame["valeu"]}}, "'typo' failed for imedian.*valeu"),
        ({"keep_predictions": True}, "needs out"),
        ({"remove_outliers": 10}, "Received: remove_outliers=10"),
        ({"remove_outliers": True}, "Received: remove_outliers=True"),
    ],
)
def test_invalid_scoring_options(options, message):
    with pytest.raises(qk.InputError, match=message):
        qk.evaluate(DATA, **SWEEP, **options)


def test_metric_cannot_change_the_input_of_another():
    def overwrite_values(frame):
        frame.loc[:, "value"] = 0.0
        return 0

    results = qk.evaluate(DATA, **SWEEP, metrics={"first": overwrite_values, "error": compute_mae})
    np.testing.assert_allclose(results.error, results.mae)


@pytest.mark.parametrize("fraction", [0.02, 0.1, 0.5])
def test_detector_equals_the_published_protocol(tmp_path, fraction):
    values = DATA.observations.value
    forest = IsolationForest(max_samples=len(values), random_state=42, contamination=fraction).fit(values[:, None])
    is_outlier = OutlierDetector(values, Store(tmp_path), 1).mark_outliers(values, fraction)
    np.testing.assert_array_equal(is_outlier, forest.predict(values[:, None]) == -1)


def test_forest_is_fitted_once_and_changes_no_other_column(tmp_path, monkeypatch, executed_tasks):
    forests, fit = [], IsolationForest.fit
    monkeypatch.setattr(IsolationForest, "fit", lambda self, values: forests.append(self) or fit(self, values))
    unfiltered = qk.evaluate(DATA, **SWEEP)
    assert not forests
    filtered = qk.evaluate(DATA, **SWEEP, remove_outliers=0.1, out=tmp_path)
    assert "isolation forest" in (tmp_path / "table.md").read_text()
    executed_tasks.clear()
    pd.testing.assert_frame_equal(qk.evaluate(DATA, **SWEEP, remove_outliers=0.1, out=tmp_path), filtered)
    assert not executed_tasks
    other = qk.evaluate(DATA, **SWEEP, remove_outliers=0.2, out=tmp_path)
    assert len(forests) == 1
    pd.testing.assert_frame_equal(filtered[["key", "mae", "rmse"]], unfiltered[["key", "mae", "rmse"]])
    assert (other.mae_filtered != filtered.mae_filtered).all()
    assert (filtered.rmse_filtered < filtered.rmse).all()


def test_cost_columns_and_table():
    results = qk.evaluate(DATA, ["imedian", "nmf[rank=2,penalty=1]"], densities=0.5, runs=2)
    assert results.parameter_count.fillna(0).tolist() == [0, 0, 100, 100]
    assert (results.train_seconds + results.predict_seconds <= results.seconds).all()
    table = qk.table(results, ["parameter_count", "train_seconds"])
    assert table.cells["Parameters 50%"].tolist() == ["-", "100"]
    assert table.caption.startswith("Cost on")


def test_nested_compilation_counts_once():
    with measure_duration() as duration, count_as_compilation(), count_as_compilation():
        time.sleep(0.05)
    assert 0.05 <= duration.compilation_seconds <= duration.total_seconds


def test_table_maximizes_a_custom_metric():
    results = qk.evaluate(DATA, **SWEEP, metrics={"gain": lambda frame: -compute_mae(frame)})
    gain, error = qk.table(results, "gain", higher_is_better=["gain"]), qk.table(results, "mae")
    assert gain.cells.map(type).equals(error.cells.map(type))


def test_progress_is_printed_when_redirected(capsys, caplog):
    caplog.set_level("WARNING", "qos_keras")
    qk.evaluate(DATA, **SWEEP)
    output = capsys.readouterr()
    assert not output.out
    assert "8 trials: 0 stored, 8 to run." in output.err
    assert "4/8 trials, about" in output.err
