"""The target `time`."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import run_command
from timed_logs import make_drifting_dataset

import qos_keras as qk
from experiments import over_time
from experiments.artifacts import ArtifactJob, get_artifact_spec, make_jobs
from experiments.plan import Plan
from experiments.reporting import published
from experiments.reporting.artifact_results import ArtifactResults
from experiments.targets import DEFAULT_TARGETS, resolve_source, select_artifacts
from qos_keras.data.observations import make_id_table
from qos_keras.evaluation.figure_style import apply_style
from qos_keras.evaluation.store import Store
from qos_keras.evaluation.sweep import Sweep
from qos_keras.models import registry as catalog
from qos_keras.splitting.protocols import summarize_dataset


def make_time_jobs(plan):
    return make_jobs(select_artifacts(["time"]), plan)["time"]


def test_time_target_selection_and_default_source():
    assert "time" not in select_artifacts(DEFAULT_TARGETS) and list(select_artifacts(["time"])) == ["time"]
    assert (
        resolve_source(select_artifacts(["time"]), None, "paper"),
        resolve_source(select_artifacts(DEFAULT_TARGETS), None, "paper"),
    ) == (
        "wsdream2",
        "wsdream",
    )
    assert resolve_source(select_artifacts(["time", "gcf"]), "copy", "paper") == "copy"
    with pytest.raises(qk.InputError, match="Run it alone"):
        resolve_source(select_artifacts(["time", "gcf"]), None, "paper")
    with pytest.raises(qk.InputError, match="needs data with time"):
        make_time_jobs(Plan("simulated:8x12", "quick", Sweep("paper", 1)))


def test_time_artifacts_share_single_run_trials():
    accuracy, forecast, ablation, pairs = make_time_jobs(Plan("simulated:10x30x8", "paper", Sweep("paper", 10)))
    assert {(trial.split.protocol, trial.split.density, trial.split.run) for trial in accuracy.trials} == {
        ("toolkit", 0.05, 0),
        ("toolkit", 0.1, 0),
    }
    assert [trial.model.name for trial in forecast.trials] == [*over_time.PAIR_MODELS, "gcf-plus", "gcf-plus"]
    assert [trial.model.settings["history"] for trial in ablation.trials[:2]] == [False, "pair"]
    assert len({trial.key for job in (forecast, ablation, pairs) for trial in job.trials}) == 6
    assert pairs.trials[0].key == ablation.trials[-1].key


def test_list_needs_no_download(tmp_path):
    process = run_command("qos-reproduce", "time", "--list", "--models", "ntf", env={"QOS_CACHE": str(tmp_path)})
    assert re.search(r"time +\| +3 \| (\d+ min|under a minute)", process.stdout) and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_quick_preset_outputs(tmp_path):
    models = "--models", "imean,clus,pair-mean"
    run_command(
        "qos-reproduce", "time", "--data", "simulated", "--preset", "quick", *models, "--jobs", 1, "--out", tmp_path
    )
    rows = pd.read_csv(tmp_path / "results.csv").set_index(["protocol", "model"])
    train, test = qk.split(qk.load("simulated:20x60x32"), 0.15, protocol="forecast")
    scores = qk.score(test, qk.model("pair-mean").fit(train).in_full(test))
    assert rows.loc[("forecast", "pair-mean"), list(scores)].to_dict() == pytest.approx(scores)
    assert f"{scores['brier']:.5f}" in (tmp_path / "time_forecast.md").read_text()
    assert "published" not in (tmp_path / "time_accuracy.md").read_text()
    page = (tmp_path / "report.html").read_text()
    assert page.index('id="time_accuracy"') < page.index('id="time_pairs"') < page.index("toolkit, forecast protocols")
    assert (tmp_path / "time_pairs.png").stat().st_size > 20_000


def test_example_figure_matches_probes_and_predictions(tmp_path):
    data = make_drifting_dataset()
    plan = Plan("", "quick", Sweep("paper", 1), models=[qk.model("recent-median")], datasets={"rt": data})
    (trial,) = (job := make_time_jobs(plan)[-1]).trials
    (store := Store(tmp_path)).put(trial.key, trial.run({summarize_dataset(data).fingerprint: data}))
    with apply_style():
        plot = over_time.plot_examples(ArtifactResults(job.make_section(store)))
    train, test = qk.split(data, 0.15, protocol="forecast")
    rows = test.frame().assign(prediction=qk.model("recent-median").fit(train).predict(test))
    assert len(plot.figure.axes) == 6
    for axes in plot.figure.axes:
        user, service = re.findall(r"\d+", axes.get_title())
        selected, lines = (
            rows[(rows.user == user) & (rows.service == service)],
            {line.get_label(): line for line in axes.lines},
        )
        np.testing.assert_allclose(lines["Forecast"].get_xydata(), selected[["time", "prediction"]], atol=1e-6)
        np.testing.assert_allclose(lines["Unseen"].get_ydata(), selected.value, atol=1e-6)


def test_published_results_require_dataset_2(tmp_path):
    small = make_drifting_dataset()
    trials = Sweep("toolkit", 1).make_trials(small, ["ntf", "pair-median"], [0.05, 0.07])
    cells = replace(small.observations, users=make_id_table(142), services=make_id_table(4500))
    real = replace(small, origin="wsdream2", pairs=cells)

    def published_results(data):
        job = ArtifactJob(
            get_artifact_spec("time_accuracy"), Plan("", "paper", Sweep("paper", 1), datasets={"rt": data}), trials
        )
        figures = published.select_temporal(ArtifactResults(job.make_section(Store(tmp_path))))
        return figures[["model", "density", "mae"]].to_numpy().tolist()

    assert published_results(real) == [["ntf", 0.05, 0.7509]]
    assert (
        published_results(replace(real, origin="simulated"))
        == published_results(replace(small, origin="wsdream2"))
        == []
    )


@pytest.mark.parametrize(("protocol", "timed"), [("paper", False), ("toolkit", True), ("forecast", True)])
def test_default_models_include_temporal_only_for_temporal_splits(protocol, timed, monkeypatch):
    monkeypatch.setattr(catalog, "MODELS", {name: catalog.MODELS[name] for name in ("imean", "pair-median")})
    rows = qk.evaluate(make_drifting_dataset(), densities=0.3, runs=1, protocol=protocol, jobs=1)
    assert list(rows.model) == ["imean", "pair-median"][: 1 + timed]
