import json
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, make_synthetic_matrix
from scipy import stats

from qos_keras import runtime
from qos_keras.data.dataset import Dataset
from qos_keras.data.observations import Observations
from qos_keras.datasets.simulator import simulate
from qos_keras.evaluation import metrics
from qos_keras.evaluation import trial as trials_module
from qos_keras.evaluation.comparison import build_comparison_table
from qos_keras.evaluation.significance import apply_holm_correction, compute_paired_p_value
from qos_keras.evaluation.store import Store
from qos_keras.evaluation.sweep import Sweep, tabulate_plan
from qos_keras.evaluation.tables import Bold, Table
from qos_keras.execution import local, source_hash
from qos_keras.execution.tasks import Record
from qos_keras.io.atomic import write_atomically
from qos_keras.splitting.protocols import Split, summarize_dataset


def test_compute_errors():
    scores = metrics.compute_errors(np.array([1.0, 2, 4, 0]), np.array([2.0, 2, 1, 2]))
    assert scores == pytest.approx({"mae": 1.5, "nmae": 6 / 7, "rmse": 3.5**0.5, "mre": 0.75, "npre": 0.95})


def test_regret_is_the_loss_against_the_best_candidate():
    cells = Observations.from_matrix(np.tile(np.arange(1.0, 21), (3, 1)))
    lower, higher = (Dataset("", "table", attribute, cells) for attribute in ("rt", "tp"))
    for data in lower, higher:
        assert metrics.score(data, cells.value).items() >= {"regret": 0, "ndcg": 1}.items()
    assert metrics.score(lower, np.abs(cells.value - 4))["regret"] == 3
    assert metrics.score(higher, -np.abs(cells.value - 4))["regret"] == 16


def test_interval_scores():
    cells = make_synthetic_matrix()
    scores = metrics.compute_interval_scores(cells, 0 * cells.value, np.full(len(cells), np.median(cells.value)))
    assert (scores["coverage"], scores["width"]) == (0.5, np.median(cells.value))


def test_significance_matches_scipy():
    a, b = pd.Series([1.0, 2, 3, 5]), pd.Series([2.0, 2.5, 3.1, 7])
    assert compute_paired_p_value(a, b) == pytest.approx(stats.ttest_rel(a, b).pvalue)
    assert np.isnan(compute_paired_p_value(a[:1], b))
    assert compute_paired_p_value(a, a) == 1
    np.testing.assert_allclose(apply_holm_correction([0.04, np.nan, 0.01]), [0.04, np.nan, 0.02])


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:900] + b"xx" + b[902:]])
def test_a_damaged_record_counts_as_missing(tmp_path, damage):
    store = Store(tmp_path)
    store.put("k", Record({"mae": 0.5}, {"curve": np.arange(500.0)}))
    assert (store.get("k").values, store.get("k").arrays["curve"][7]) == ({"mae": 0.5}, 7)
    (tmp_path / "k.npz").write_bytes(damage((tmp_path / "k.npz").read_bytes()))
    assert store.get("k") is None


def test_store_reads_format_1():
    directory = ROOT / "tests" / "fixtures" / "results-format-1"
    rows = pd.read_csv(directory / "results.csv")
    stored = {record.identity["model"]: record.values["mae"] for record in Store(directory / "records")}
    assert stored == pytest.approx(dict(zip(rows.model, rows.mae, strict=True)))
    assert json.loads((directory / "sections" / "gcf_table2.json").read_text())["format"] == 1


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("old")
    with pytest.raises(OSError, match=r"No space.*table\.csv"), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("table.csv", "old")]


def test_everything_that_decides_a_result_is_in_its_key(monkeypatch):
    (trial,) = Sweep("paper", 1).make_trials(simulate(6, 12), ["nlmf"], [0.5])
    changes = [
        {"data": summarize_dataset(simulate(6, 12, seed=1))},
        {"split": Split("toolkit", 0.5, 0)},
        {"split": Split("paper", 0.4, 0)},
        {"split": Split("paper", 0.5, 1)},
        {"device": "gpu"},
        {"model": trial.model.having(batch_size=128)},
        {"model": trial.model.having(latent=5)},
        {"model": trial.model.having(latent=[5, 6])},
        {"model": trial.model.having(latent=[5, 6], candidates=1)},
        {"model": trial.model.having(recipe="adaptive")},
    ]
    keys = {trial.key, *(replace(trial, **change).key for change in changes)}
    assert replace(trial, model=trial.model.having(label="only a label", latent=10)).key == trial.key
    monkeypatch.setattr(runtime, "get_backend", lambda: "jax")
    assert len(keys | {replace(trial).key}) == len(changes) + 2


@pytest.mark.parametrize(
    ("file", "addition", "changes"),
    [
        ("options.py", "COVERAGE = 0.8", True),
        ("models/gcf_plus/model.py", "DECAYS = ()", True),
        ("models/gcf_plus/model.py", "# A comment.", False),
        ("datasets/download.py", "TIMEOUT = 60", False),
    ],
)
def test_the_key_follows_the_code_that_decides_a_result(tmp_path, monkeypatch, file, addition, changes):
    copy = shutil.copytree(ROOT / "qos_keras", tmp_path / "qos_keras", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / file).write_text((copy / file).read_text() + addition)
    (trial,) = Sweep("paper", 1).make_trials(simulate(6, 12), ["gcf-plus"], [0.5])
    before = trial.key
    monkeypatch.setattr(sys.modules["qos_keras"].__spec__, "origin", str(copy / "__init__.py"))
    monkeypatch.setattr(source_hash, "_parse_module", source_hash._parse_module.__wrapped__)
    monkeypatch.setattr(trials_module, "hash_modules", source_hash.hash_modules.__wrapped__)
    assert (replace(trial).key != before) == changes


def test_a_comparison_marks_the_best_the_significant_and_the_impossible():
    trials = Sweep("toolkit", 3).make_trials(simulate(6, 12), ["umean", "imean", "nmf"], [0.5, 0.999])
    errors = {"umean": [1.0, 2.0, 3.0], "imean": [0.5, 1.51, 2.49], "nmf": [3.0, 1.0, 2.3]}
    rows = pd.DataFrame(
        [{"model": m, "run": run, "mae": mae} for m, run_errors in errors.items() for run, mae in enumerate(run_errors)]
    )
    rows = rows.assign(attribute="rt", density=0.5, label=rows.model.str.upper())
    cells = build_comparison_table("t", "", tabulate_plan(trials), rows, ["mae"], "UMEAN").cells
    assert cells["50%"].tolist() == ["2.000 ± 1.000", "1.500 ± 0.995 †", "2.100 ± 1.015"]
    assert [isinstance(cell, Bold) for cell in cells["50%"]] == [False, True, False]
    assert set(cells["99.9%"]) == {"too few cells"}


def test_table_escapes_text_in_every_format(tmp_path):
    special_text = r"=<b>a|b_$\x{}&"
    table = Table(
        "t", special_text, pd.DataFrame({"5%": [Bold("1 ± 2")]}, pd.Index([special_text], name="Model"), dtype=object)
    )
    table.save(tmp_path)
    assert r"=\<b\>a\|b\_$\\x{}\&" in (tmp_path / "t.md").read_text()
    latex = r"=\textless{}b\textgreater{}a\textbar{}b\_\$\textbackslash{}x\{\}\& & \textbf{1 $\pm$ 2}"
    assert latex in (tmp_path / "t.tex").read_text()
    assert f"\n'{special_text}," in (tmp_path / "t.csv").read_text()
    assert "=&lt;b&gt;a" in table.html()


def test_gpu_worker_takes_batches_of_runs_and_the_others_only_baselines():
    trials = Sweep("paper", 3).make_trials(simulate(6, 12), ["nlmf", "imean"], [0.3, 0.5])
    pending = {}
    for trial in trials:
        pending.setdefault(trial.compilation_key, []).append(trial)
    workers = [SimpleNamespace(compilation_key=None), SimpleNamespace(compilation_key=None)]
    batches = [
        [local._take_batch(pending, process, workers, on_gpu=True) for _ in range(7)] for process in reversed(workers)
    ]
    assert [[trial.model.name for trial in batch] for batch in batches[0]] == [["imean"]] * 6 + [[]]
    assert [[trial.split.density for trial in batch] for batch in batches[1] if batch] == [[0.3] * 3, [0.5] * 3]
