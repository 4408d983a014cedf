"""The keys of a section file, and a results.csv that `qos evaluate` and `qos-reproduce` share."""

import importlib
import json
import shutil

import pandas as pd
import pytest
from conftest import ROOT

import qos_keras as qk
from experiments.cli import app
from experiments.reporting.sections import Section, write_section
from qos_keras.evaluation.sweep import COLUMNS, Sweep

DATA = "simulated:12x20"


def reproduce(*arguments):
    assert not app(list(map(str, arguments)), standalone_mode=False)


def evaluate(directory):
    models = [qk.model("imean", label="+context"), "umean"]
    qk.evaluate(DATA, models, densities=[0.4, 0.6], runs=2, jobs=1, out=directory)


@pytest.fixture(scope="module")
def evaluate_directory(tmp_path_factory):
    evaluate(directory := tmp_path_factory.mktemp("evaluate"))
    return directory


def test_section_keys(tmp_path):
    committed = (ROOT / "figures" / "wsdream-dense" / "sections" / "gcf_table2.json").read_text()
    write_section(Section.model_validate_json(committed), tmp_path)
    written = (tmp_path / "sections" / "gcf_table2.json").read_text()
    section = json.loads(written)
    assert written == committed
    assert " ".join(section) == (
        "format name target caption table protocol recipe preset fingerprints settings verdicts rows grounds"
    )
    assert " ".join(section["grounds"]) == "data planned epochs reference given details versions"
    assert " ".join(section["grounds"]["data"]["rt"]) == "name simulated whole"
    assert " ".join(section["verdicts"][0]) == "claim outcome summary tests"
    assert " ".join(section["verdicts"][0]["tests"][0]) == "claimed left right p result"


@pytest.mark.slow
def test_each_command_keeps_the_rows_of_the_other(evaluate_directory, tmp_path):
    directory = shutil.copytree(evaluate_directory, tmp_path / "shared")
    expected = pd.read_csv(directory / "results.csv")
    options = "--data", DATA, "--models", "umedian", "--densities", 0.5, "--runs", 1, "--jobs", 1
    reproduce("gcf-table2", *options, "--out", directory)
    after_reproduce = pd.read_csv(directory / "results.csv")
    evaluate(directory)
    for rows in after_reproduce, pd.read_csv(directory / "results.csv"):
        assert list(rows.model[rows.target == "gcf-accuracy"]) == ["umedian"]
        pd.testing.assert_frame_equal(rows[rows.target.isna()][list(expected)].reset_index(drop=True), expected)
    reproduce("--redraw", directory, "--out", tmp_path / "redrawn")
    assert "UMEAN" in (tmp_path / "redrawn" / "table.md").read_text()
    assert "UMEDIAN" in (tmp_path / "redrawn" / "gcf_table2.md").read_text()


@pytest.mark.slow
def test_redraw_figure_from_evaluate_rows(evaluate_directory, tmp_path):
    reproduce("gcf", "efm", "beyond", "--redraw", evaluate_directory, "--out", tmp_path)
    expected = pd.read_csv(evaluate_directory / "results.csv").groupby(["model", "density"]).mae.mean()
    means = pd.read_csv(tmp_path / "gcf_table2.csv").set_index(["model", "density"])["mean"]
    assert means.to_dict() == pytest.approx(expected.to_dict())
    assert {path.stem for path in tmp_path.glob("*.png")} == {"gcf_fig5", "efm_fig4", "beyond_rt_figure"}


@pytest.mark.slow
def test_redraw_unescapes_labels(evaluate_directory, tmp_path):
    reproduce("--redraw", evaluate_directory, "--models", "+context", "--out", tmp_path)
    assert "| +context " in (tmp_path / "table.md").read_text()


def test_verdicts_state_their_scope(tmp_path):
    reproduce("gcf-table2", "--redraw", ROOT / "figures" / "wsdream-sample", "--out", tmp_path)
    for name in "claims.md", "report.html":
        assert "holds for this dataset only" in (tmp_path / name).read_text()


def test_redraw_study_from_rows_without_target(tmp_path):
    committed = ROOT / "figures" / "wsdream-dense"
    rows = pd.read_csv(committed / "results.csv").query("target == 'gcf-depth'")
    rows.drop(columns="target").to_csv(tmp_path / "results.csv", index=False)
    reproduce("gcf-table4", "--redraw", tmp_path, "--out", tmp_path / "out")
    expected = pd.read_csv(committed / "gcf_table4.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out" / "gcf_table4.csv"), expected)


@pytest.mark.parametrize("content", ["a;b\n1;2\n", ",".join(["target", *COLUMNS, "key"])])
def test_redraw_sections_beside_unusable_results_file(tmp_path, content):
    shutil.copytree(ROOT / "figures" / "other-readings" / "sections", tmp_path / "in" / "sections")
    (tmp_path / "in" / "results.csv").write_text(content)
    reproduce("--redraw", tmp_path / "in", "--out", tmp_path / "out")
    assert (tmp_path / "out" / "gcf_table2.md").is_file()


def test_version(capsys):
    reproduce("--version")
    assert qk.__version__ in capsys.readouterr().out


def test_trial_key_is_independent_of_package_name():
    keys = set()
    for package in "experiments", "qos_experiments":
        plan = importlib.import_module(f"{package}.plan").Plan(DATA, "quick", Sweep("paper", 1))
        (trial,) = plan.make_study_trials("rt", "ucmf", [0.5])
        assert trial.array_hooks
        keys.add(trial.key)
    assert len(keys) == 1
