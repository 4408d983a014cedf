"""The item `beyond-outliers`."""

from dataclasses import replace

import pandas as pd
import pytest
from in_process import run_sweeps_in_process

from experiments import beyond
from experiments.cli import app
from experiments.plan import Plan
from qos_keras.datasets.simulator import simulate
from qos_keras.evaluation.sweep import Sweep


@pytest.mark.slow
def test_density_is_a_share_of_the_whole_matrix():
    sample = replace(simulate(calls=250_000), origin="wsdream")
    trials = beyond.make_outlier_trials(Plan("", "paper", Sweep("toolkit", 1), datasets={"rt": sample}))
    sizes = {trial.split.density: trial.n_train for trial in trials}
    assert sizes == {0.02: 37_476, 0.04: 74_953, 0.06: 112_430, 0.08: 149_907, 0.1: 187_383}
    assert {trial.model.name for trial in trials} == {"cmf", "plres", "gcf-plus"}


@pytest.mark.slow
def test_shared_trials_run_once_and_are_redrawn(tmp_path, monkeypatch):
    executed_tasks = run_sweeps_in_process(monkeypatch)
    items, names = ["beyond-rt-accuracy", "beyond-outliers"], ["beyond_rt_accuracy.csv", "beyond_outliers.csv"]
    options = ["--data", "simulated:20x30", "--models", "imedian", "--densities", "0.5", "--runs", "2"]
    for _ in range(2):
        assert not app([*items, *options, "--out", str(tmp_path / "full")], standalone_mode=False)
    assert len(executed_tasks) == 2
    unfiltered, filtered = (pd.read_csv(tmp_path / "full" / name) for name in names)
    results = pd.read_csv(tmp_path / "full" / "results.csv")
    assert filtered["mean"][0] == pytest.approx(results.mae_filtered.mean())
    assert filtered["mean"][0] < unfiltered["mean"][0]

    (tmp_path / "rows").mkdir()
    results.to_csv(tmp_path / "rows" / "results.csv", index=False)
    assert not app([*items, "--redraw", str(tmp_path / "rows"), "--out", str(tmp_path / "new")], standalone_mode=False)
    for name, expected in zip(names, (unfiltered, filtered), strict=True):
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "new" / name), expected)
