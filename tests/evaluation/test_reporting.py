"""Scores, tables and failure reports describe what happened in a trial."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import make_log, make_synthetic_matrix
from in_process import run_sweeps_in_process

import qos_keras as qk
from qos_keras.evaluation.runner import Runner
from qos_keras.evaluation.significance import compute_spread_p_value
from qos_keras.evaluation.store import Store
from qos_keras.execution.tasks import Record, Task
from qos_keras.io.manifest import write_tracked_file

FRAME = make_log(make_synthetic_matrix()).sample(frac=1, random_state=0, ignore_index=True)
DATA = qk.load(FRAME)


@pytest.mark.parametrize("wrap", [lambda series: series, pd.Series.to_frame, lambda series: {"prediction": series}])
def test_series_is_aligned_or_refused(wrap):
    with pytest.raises(qk.InputError, match="index"):
        qk.score(DATA, wrap(FRAME.value))
    assert qk.score(DATA, wrap(FRAME.set_index(["user", "service"]).value))["mae"] < 1e-12
    test = qk.split(DATA, 0.5)[1]
    assert qk.score(test, wrap(test.frame().value[::-1]))["mae"] == 0


def test_spread_test_is_paired_and_tolerates_ties():
    narrow = pd.Series([0.1, 0.1, 0.3, 0.3])
    assert compute_spread_p_value(narrow, pd.Series([0.1, 0.1, 0.5, 0.5])) == 0.125
    assert compute_spread_p_value(narrow, narrow + 0.7) == 1


def test_table_from_csv_restores_labels_and_marks_the_fallback(tmp_path, monkeypatch):
    run_sweeps_in_process(monkeypatch)
    models = [qk.model("imean", label="+context"), "umean"]
    qk.evaluate(DATA, models, densities=0.5, runs=2, protocol="cold-users", jobs=1, out=tmp_path)
    table = qk.table(pd.read_csv(tmp_path / "results.csv"), reference="+context")
    assert table.cells.index.tolist() == ["+context", "UMEAN"]
    assert "this dataset" in table.caption
    assert table.markdown().count("(100% fall-back)") == 4
    assert "**" not in table.markdown()


def test_evaluate_keeps_the_rows_of_a_reproduction(tmp_path, monkeypatch):
    run_sweeps_in_process(monkeypatch)
    options = {"densities": 0.5, "runs": 1, "jobs": 1, "out": tmp_path}
    reproduced = qk.evaluate(DATA, "umean", **options)
    reproduced.insert(0, "target", "gcf-table2")
    write_tracked_file(tmp_path, "results.csv", reproduced.to_csv(index=False))
    qk.evaluate(DATA, "imean", **options)
    assert set(pd.read_csv(tmp_path / "results.csv").model) == {"umean", "imean"}


def test_failures_with_one_label_are_distinct_and_show_the_source_line(tmp_path):
    class FailingTask(Task):
        label = "same"

        def __init__(self, number):
            self.number = number

        def get_identity(self):
            return {"number": self.number}

        def run(self, shared):
            return self.number / 0

    with Runner(Store(tmp_path), {}, jobs=1) as runner:
        runner.run_tasks([FailingTask(1), FailingTask(2)])
    errors = list(runner.describe_failures().values())
    assert len(errors) == 2
    assert all('test_reporting.py", line' in error and "self.number / 0" in error for error in errors)


def test_worker_exception_is_not_blamed_on_memory():
    class ExitingModel:
        def __init__(self, n_users, n_services, seed): ...

        def fit(self, train, validation, users, services):
            raise KeyboardInterrupt("stopped by the model")

        def predict(self, pairs): ...

    (error,) = qk.evaluate(DATA, ExitingModel, densities=0.5, runs=1, jobs=1).attrs["failures"].values()
    assert "stopped by the model" in error
    assert "memory" not in error


def test_record_keys(tmp_path):
    Store(tmp_path).put("k", Record({"mae": 1}, {"curves": np.zeros(1)}, {"run": 0}))
    members = dict(np.load(tmp_path / "k.npz"))
    assert set(members) == {"header", "curves"}
    expected = {"format": 1, "key": "k", "identity": {"run": 0}, "values": {"mae": 1}}
    assert json.loads(members["header"].tobytes()) == expected
