import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, run_command

from experiments.artifacts import ArtifactJob, get_artifact_spec, make_jobs
from experiments.cli import app
from experiments.plan import Plan
from experiments.reporting import published, report
from experiments.reporting.artifact_results import ArtifactResults
from experiments.targets import DEFAULT_TARGETS, TARGETS, select_artifacts
from qos_keras import InputError, Predictor
from qos_keras.datasets.simulator import simulate
from qos_keras.evaluation.store import Store
from qos_keras.evaluation.sweep import Sweep
from qos_keras.splitting.protocols import summarize_dataset
from qos_keras.splitting.splits import split

OLD_RESULTS = ROOT / "tests" / "fixtures" / "results-format-1"
SMALL = ["--data", "simulated:24x40", "--preset", "quick", "--epochs", 2, "--densities", "0.3,0.6"]
MODELS = ["--models", "imean,ucmf,resnet-cf,hyresnet-cf,efm,gcf-plus[layers=(8,),validation=0.05]"]
SCOPE = report.ReportScope(
    "simulated-8x12", True, "paper", "paper", {"rt": summarize_dataset(simulate(8, 12)).fingerprint}
)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("my results")
    (directory / "experiments").mkdir()
    (directory / "experiments" / "__init__.py").write_text("raise ImportError('an unrelated package')")
    run_command("qos-reproduce", *SMALL, *MODELS, "--attribute", "rt", cwd=directory)
    run_command("qos-reproduce", "efm-fig5", "efm-fig7", *SMALL, "--models", "efm", "--jobs", 1, cwd=directory)
    return directory / "results" / "simulated-24x40-paper-quick"


@pytest.mark.slow
def test_report_includes_every_artifact(output_directory):
    page = (output_directory / "report.html").read_text()
    for item in (name.replace("-", "_") for target in DEFAULT_TARGETS for name in TARGETS[target]):
        if not item.startswith("beyond_tp"):
            for suffix in ("png", "pdf", "tex") if "fig" in item else ("md", "csv", "tex"):
                assert (output_directory / f"{item}.{suffix}").stat().st_size > 50
            assert f'id="{item}"' in page
    order = 'id="beyond_rt_accuracy"', 'id="beyond_rt_figure"', "One run is too few", "GCF Table 1: ", "Fingerprint"
    assert sorted(order, key=page.index) == list(order)
    assert "undecided" not in page + (output_directory / "claims.md").read_text()
    assert "The data is simulated" in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert (
        "simulated-24x40; protocol: paper; recipe: paper; preset: quick; runs: 1"
        in (output_directory / "beyond_ablation.md").read_text()
    )
    assert set(pd.read_csv(output_directory / "results.csv").target) == set(DEFAULT_TARGETS) - {"diagrams"}


@pytest.mark.slow
def test_redraw_is_byte_identical(output_directory, tmp_path):
    run_command(
        "qos-reproduce",
        "gcf-curves",
        "gcf-factors",
        "efm-table1",
        "gcf-fig3",
        "--redraw",
        output_directory,
        "--out",
        tmp_path,
    )
    for name in "gcf_fig6.png", "gcf_fig7.png", "efm_table1.md", "gcf_fig3.pdf", "sections/gcf_fig6.json":
        assert (tmp_path / name).read_bytes() == (output_directory / name).read_bytes()


@pytest.mark.slow
def test_curves_projections_and_layers_are_recovered_without_metadata(output_directory, tmp_path):
    old = shutil.copytree(output_directory, tmp_path / "old", ignore=shutil.ignore_patterns("models"))
    for file in (old / "sections").iterdir():
        file.write_text(json.dumps(json.loads(file.read_text()) | {"grounds": None}))
    items = "gcf-curves", "gcf-factors", "efm-table1", "gcf-fig3"
    process = run_command("qos-reproduce", *items, "--redraw", old, "--out", new := tmp_path / "new")
    assert re.findall(r"lacks the stored inputs of (\w+), so its files are copied", process.stderr) == ["efm_table1"]
    for name in "gcf_fig6.png", "efm_table1.md", "gcf_fig3.png":
        assert (new / name).read_bytes() == (output_directory / name).read_bytes()


@pytest.mark.slow
def test_second_run_reuses_all_trials(output_directory):
    arguments = [sys.executable, "-m", "experiments.gcf_factors", *map(str, SMALL), *MODELS, "--out", output_directory]
    process = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, check=True)
    assert re.findall(r"(\d+) to run", process.stderr) == ["0", "0"]


@pytest.mark.parametrize("model", ["ucmf", "efm"])
@pytest.mark.slow
def test_exported_model_reproduces_its_row(output_directory, model):
    test = split(simulate(24, 40), 0.3)[1].frame()
    prediction = Predictor.load(output_directory / "models" / f"rt_{model}_0.3.keras").predict(test).prediction
    row = pd.read_csv(output_directory / "results.csv").query(
        "model == @model and density == 0.3 and target == 'gcf-accuracy'"
    )
    assert (prediction - test.value).abs().mean() == pytest.approx(row.mae.item(), rel=1e-6)
    network = keras.saving.load_model(output_directory / "networks" / f"rt_{model}_0.3.keras")
    indices = [test[side].to_numpy("int32") for side in ("user", "service")]
    np.testing.assert_allclose(np.ravel(network(indices)), prediction, rtol=1e-4, atol=1e-6)


@pytest.mark.slow
@pytest.mark.any_backend
def test_console_and_report_show_how_to_load_a_network(tmp_path, monkeypatch):
    if keras.backend.backend() == "jax":  # the workers inherit the variable, and find no TensorFlow
        (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['tensorflow'] = None")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    arguments = "gcf-table2", *SMALL[:-1], 0.6, "--models", "hyresnet-cf", "--attribute", "rt", "--jobs", 1
    console = run_command("qos-reproduce", *arguments, "--out", tmp_path / "out").stdout
    assert (tmp_path / "out" / "models").is_dir() == (keras.backend.backend() != "jax")
    monkeypatch.chdir(tmp_path / "out")
    console_example = "\n".join(re.findall(r"^    (model.*)", console, re.MULTILINE))
    (report_example,) = re.findall(r"<pre>(.*?)</pre>", (tmp_path / "out" / "report.html").read_text(), re.DOTALL)
    for example in console_example, report_example:
        exec(example, namespace := {"keras": keras, "np": np})
        assert namespace["model"].name == "hyresnet_cf"
        assert type(namespace["model"].layers[-1]) is keras.layers.Dense  # the paper's recipe scales nothing


@pytest.mark.slow
def test_infeasible_density(wsdream_directory, tmp_path):
    arguments = (
        "--data",
        wsdream_directory,
        "--protocol",
        "toolkit",
        "--models",
        "imean",
        "--runs",
        1,
        "--out",
        tmp_path,
    )
    run_command("qos-reproduce", "gcf-accuracy", "efm-table2", "gcf-fig6", *arguments, "--densities", "0.5,0.9")
    assert re.search(r"IMEAN +\| \*\*[\d.]+\*\* +\| too few cells", (tmp_path / "gcf_table2.md").read_text())
    run_command("qos-reproduce", "gcf-accuracy", *arguments, "--densities", "0.9")
    assert "too few cells" in (tmp_path / "gcf_table2.md").read_text()


def test_release_1_1_directory_is_not_overwritten(tmp_path):
    output_directory = shutil.copytree(OLD_RESULTS, tmp_path / "out")
    with pytest.raises(InputError, match="would be lost"):
        app(["gcf-fig1", "--data", "simulated:8x12", "--out", str(output_directory)], standalone_mode=False)
    assert (output_directory / "results.csv").read_bytes() == (OLD_RESULTS / "results.csv").read_bytes()


def test_report_includes_concurrently_written_section(tmp_path, monkeypatch):
    write = report.write_results

    def write_after_other_sweep(*arguments):
        shutil.copytree(OLD_RESULTS / "sections", tmp_path / "sections")
        monkeypatch.setattr(report, "write_results", write)
        write(*arguments)

    monkeypatch.setattr(report, "write_results", write_after_other_sweep)
    report.write_report(tmp_path, SCOPE, str)
    assert len(pd.read_csv(tmp_path / "results.csv")) == 2


def test_paper_preset_trial_counts():
    jobs_by_target = make_jobs(select_artifacts(DEFAULT_TARGETS), Plan("simulated:20x30", "paper", Sweep("paper", 10)))
    keys = {
        target: {trial.key for job in selected for trial in job.trials} for target, selected in jobs_by_target.items()
    }
    counts = {
        "gcf-accuracy": 600,
        "gcf-curves": 120,
        "gcf-search": 12,
        "gcf-depth": 310,
        "efm-density": 2160,
        "efm-dimension": 160,
    }
    assert {target: len(keys[target]) for target in counts} == counts
    assert keys["gcf-factors"] < keys["gcf-accuracy"]
    assert keys["efm-accuracy"] < keys["efm-density"]
    assert len(keys["efm-dimension"] & keys["efm-density"]) == 20
    assert keys["gcf-depth"].isdisjoint(keys["gcf-accuracy"])  # the depth study has its own stopping rule


@pytest.mark.parametrize(
    ("preset", "epochs", "model", "expected_epochs"),
    [
        ("quick", None, "gcf-plus", 15),
        ("quick", 3, "gcf-plus", 3),
        ("quick", None, "gcf-plus[epochs=7]", 7),
        ("quick", None, "ucmf", "auto"),
        ("paper", None, "gcf-plus", "auto"),
    ],
)
def test_quick_preset_shortens_only_default_gcf_plus(preset, epochs, model, expected_epochs):
    (trial,) = Plan("simulated:20x30", preset, Sweep("paper", 1, epochs)).make_comparison_trials("rt", [model], [0.5])
    assert trial.model.settings["epochs"] == expected_epochs
    assert ("epochs" in trial.model.label) == ("epochs" in model)


def test_paper_name_selects_its_diagrams():
    assert select_artifacts(["efm"]) == select_artifacts(["efm-accuracy", "efm-density", "efm-dimension"]) | {
        "diagrams": ["efm_fig1", "efm_fig2", "efm_fig3"]
    }


def test_wide_runs_limit():
    plan = Plan("simulated:20x30", "paper", Sweep("paper", 3), wide_runs=1)
    (job,) = make_jobs(select_artifacts(["gcf-fig9"]), plan)["gcf-depth"]
    assert [trial.model.settings["depth"] for trial in job.trials if trial.split.run == 2] == list(range(1, 9))


@pytest.mark.slow
def test_list_needs_no_download(tmp_path):
    env = {"QOS_CACHE": str(tmp_path), "QOS_WSDREAM_URL": "not-a-url"}
    assert re.search(r"gcf-depth +\| +310 \| \d+ h", run_command("qos-reproduce", "--list", env=env).stdout)


def test_published_results_require_real_data_of_equal_size(tmp_path):
    simulated = simulate(calls=300_000)
    real = replace(simulated, origin="wsdream")

    def published_results(data, protocol):
        trials = Sweep(protocol, 1).make_trials(data, ["ucmf", "upcc"], [0.045, 0.05, 0.3])
        job = ArtifactJob(
            get_artifact_spec("gcf_table2"), Plan("", "paper", Sweep(protocol, 1), datasets={"rt": data}), trials
        )
        return (
            published.select_comparable(ArtifactResults(job.make_section(Store(tmp_path))))[["model", "density", "mae"]]
            .to_numpy()
            .tolist()
        )

    assert published_results(real, "toolkit") == [["ucmf", 0.05, 0.6284], ["upcc", 0.05, 0.6359]]
    assert published_results(real, "paper") == published_results(simulated, "toolkit") == []


@pytest.mark.parametrize(
    "damage", ["[]", "null", '{"name": "gcf_x"}', '{"name": 3', {"rows": [1]}, {"verdicts": [{}]}, {"name": "x"}]
)
def test_invalid_section_is_skipped(tmp_path, damage, caplog):
    shutil.copytree(OLD_RESULTS / "sections", (output_directory := tmp_path) / "sections")
    section = json.loads((output_directory / "sections" / "gcf_table2.json").read_text())
    (output_directory / "sections" / "gcf_table3.json").write_text(
        damage if isinstance(damage, str) else json.dumps(section | damage)
    )
    report.write_report(output_directory, SCOPE, str)
    assert len(pd.read_csv(output_directory / "results.csv")) == 2


@pytest.mark.slow
def test_recipe_and_reference_options(tmp_path):
    arguments = "--data", "simulated:20x30", "--models", "umean", "--densities", 0.5, "--runs", 6, "--jobs", 1
    run_command(
        "qos-reproduce", "gcf-table2", *arguments, "--recipe", "adaptive", "--reference", "imedian", "--out", tmp_path
    )
    table = (tmp_path / "gcf_table2.md").read_text()
    assert "recipe: adaptive" in table
    assert re.search(r"UMEAN .* ‡", table)
    assert set(pd.read_csv(tmp_path / "results.csv").recipe) == {"adaptive"}
