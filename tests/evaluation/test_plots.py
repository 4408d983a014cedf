"""`plot`, and the report of `qos evaluate`."""

import io

import numpy as np
import pandas as pd
import pytest
from conftest import run_in_process
from in_process import run_sweeps_in_process
from matplotlib.figure import Figure

import qos_keras as qk

DATA = qk.load("simulated:20x30")


@pytest.fixture(autouse=True)
def executed_tasks(monkeypatch):
    return run_sweeps_in_process(monkeypatch)


def plot_lines(results, **options):
    axes = Figure().subplots()
    assert qk.plot(results, ax=axes, **options) is axes
    return axes, {line.get_label(): line.get_xydata() for line in axes.lines if line.get_label() != "_nolegend_"}


def test_plot_against_density(tmp_path):
    results = qk.evaluate(DATA, ["imean", "umean"], densities=[0.2, 0.5], runs=2, out=tmp_path)
    axes, lines = plot_lines(pd.read_csv(tmp_path / "results.csv"), y="rmse")
    expected = results[results.model == "umean"].groupby("density").rmse.mean()
    np.testing.assert_allclose(lines["UMEAN"], np.c_[[20, 50], expected])
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Density (%)", "RMSE")
    assert qk.plot(results).figure.get_figwidth() == 3.5


def test_plot_against_a_setting():
    models = ["upcc[neighbours=1]", "upcc[neighbours=3]", "upcc", "upcc[neighbours=2|4,label=Searched]", "imean"]
    results = qk.evaluate(DATA, models, densities=[0.3, 0.5], runs=1)
    axes, lines = plot_lines(results, x="neighbours")
    assert list(lines) == [
        f"{name} ({density})" for name in ("UPCC", "Searched", "IMEAN") for density in ("30%", "50%")
    ]
    errors = results[results.density == 0.5].mae.to_numpy()
    np.testing.assert_allclose(lines["UPCC (50%)"], np.c_[[1, 3, 10], errors[:3]])
    np.testing.assert_allclose(lines["IMEAN (50%)"][:, 1], errors[-1])
    assert axes.get_xlabel() == "neighbours"
    for options, message in ({"x": "depth"}, "Received: x='depth'"), ({"y": "speed"}, "no metric 'speed'"):
        with pytest.raises(qk.InputError, match=message):
            qk.plot(results, **options)


def test_line_is_named_by_the_common_prefix_of_its_labels():
    models = [qk.model("upcc", neighbours=count, label=f"Ours, {count}") for count in (2, 8, 32)]
    axes, lines = plot_lines(qk.evaluate(DATA, models, densities=0.5, runs=1), x="neighbours")
    assert list(lines) == ["Ours"]
    assert axes.get_xscale() == "log"


def test_plot_keeps_text_as_text():
    text = r"_$\unknown{$"
    splits = {text: [qk.split(DATA, 0.3)], "b": [qk.split(DATA, 0.5)]}
    results = qk.evaluate(DATA, qk.model("imean", label=text), splits=splits, metrics={text: len})
    axes = qk.plot(results, x="split", y=text, ax=Figure().subplots())
    axes.figure.savefig(io.BytesIO(), format="svg")  # mathtext would raise here
    assert [label.get_text() for label in axes.get_xticklabels()] == [text, "b"]
    assert [label.get_text() for label in axes.get_legend().get_texts()] == [text]


def test_command_writes_and_updates_the_report(tmp_path):
    arguments = "evaluate", "simulated:20x30", "--models", "imean[label=<script>$x^$],umean", "--out", tmp_path
    run_in_process(*arguments)
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page
    assert all(text in page for text in ("&lt;script&gt;", "data:image/png;base64,", "Training (s)", "simulated, not"))
    assert (tmp_path / "plot.pdf").read_bytes().startswith(b"%PDF")
    modified_time = (tmp_path / "plot.png").stat().st_mtime_ns
    run_in_process(*arguments)
    assert (tmp_path / "plot.png").stat().st_mtime_ns == modified_time
    qk.evaluate(DATA, "imedian", out=tmp_path)
    assert "IMEDIAN" in (tmp_path / "report.html").read_text()


def test_report_replaces_no_other_file(tmp_path, executed_tasks):
    (tmp_path / "plot.png").write_text("mine")
    with pytest.raises(qk.InputError, match=r"plot\.png"):
        qk.evaluate(DATA, "imean", out=tmp_path, report=True)
    assert not executed_tasks
    (tmp_path / "plot.png").rename(tmp_path / "report.html")
    (tmp_path / "sections").mkdir()
    qk.evaluate(DATA, "imean", out=tmp_path, report=True)
    assert (tmp_path / "report.html").read_text() == "mine"
    assert "IMEAN" in (tmp_path / "evaluate-report.html").read_text()


@pytest.mark.slow
def test_report_lists_failed_trials_as_text(tmp_path, monkeypatch):
    monkeypatch.undo()  # only a worker turns an exception into a failed trial

    class Failing:
        def __init__(self, n_users, n_services): ...

        def fit(self, train, validation, users, services):
            raise ValueError("<b>no fit</b>")

        def predict(self, pairs): ...

    qk.evaluate(DATA, Failing, densities=0.5, runs=1, remove_outliers=0.1, report=True, jobs=1, out=tmp_path)
    assert "&lt;b&gt;no fit&lt;/b&gt;" in (tmp_path / "report.html").read_text()
