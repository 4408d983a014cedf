"""Custom models in `--models` of `qos-reproduce`."""

import json

import pandas as pd
import pytest
from conftest import run_command

from experiments.cli import app
from qos_keras import InputError

MODULE = """
import keras

def dot(n_users, n_services):
    user, service = keras.Input((), dtype="int32", name="user"), keras.Input((), dtype="int32", name="service")
    p, q = keras.layers.Embedding(n_users, 4)(user), keras.layers.Embedding(n_services, 4)(service)
    return keras.Model([user, service], keras.layers.Dot(1)([p, q]))
"""
OPTIONS = ["--data", "simulated:12x20", "--preset", "quick", "--densities", "0.5", "--epochs", "2", "--jobs", "1"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "dot_models.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.mark.slow
def test_figure_6_plots_custom_model(project):
    arguments = "gcf-fig6", "gcf-fig1", *OPTIONS, "--models", "ucmf,dot_models:dot", "--out", "out"
    process = run_command("qos-reproduce", *arguments, cwd=project)
    rows = pd.read_csv(project / "out" / "results.csv").set_index("model")
    curves = json.loads((project / "out" / "sections" / "gcf_fig6.json").read_text())["grounds"]["details"]
    assert list(rows.index) == ["ucmf", "dot_models:dot"]
    assert [len(curve) for curve in curves[rows.key["dot_models:dot"]]] == [2, 2]
    assert "gcf-fig1 cannot use" in process.stderr


@pytest.mark.slow
@pytest.mark.parametrize("target", ["gcf-factors", "gcf-depth", "gcf-search", "efm-dimension", "diagrams"])
def test_target_refuses_unusable_custom_model(project, target):
    with pytest.raises(InputError, match=r"cannot use .*dot"):
        app([target, *OPTIONS, "--models", "dot_models:dot"], standalone_mode=False)
    assert not (project / "results").exists()
