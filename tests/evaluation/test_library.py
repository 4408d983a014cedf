"""The public functions, as a researcher calls them."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import make_dataset, make_log, make_synthetic_matrix, run_in_process
from in_process import run_sweeps_in_process
from sklearn.metrics import ndcg_score

import qos_keras as qk
from qos_keras.evaluation.sweep import METRICS
from qos_keras.models.notation import format_settings, parse_model_spec, split_top_level
from qos_keras.training import loop_cache

DATA = qk.load(make_log(make_synthetic_matrix()))
TRAIN, TEST = qk.split(DATA, 0.6)

NOTEBOOK = """
import keras, qos_keras as qk

class MyModel:
    def __init__(self, n_users, n_services, seed, shift=0.0): self.shift = shift
    def fit(self, train, validation, users, services):
        self.level = train.value.median() + self.shift
        self.chosen = {"level": self.level}
    def predict(self, pairs): return [self.level] * len(pairs)

data = qk.load("simulated:20x30", attribute="rt")
train, test = qk.split(data, density=0.1, run=0)
model = qk.model("nlmf", latent=32, loss="mae", epochs=2, batch_size=16)  # one compilation for both densities
fitted = model.fit(train, seed=0)
direct = qk.score(test, fitted.predict(test))
results = qk.evaluate(data, ["imean", model, MyModel], densities=[0.05, 0.1], runs=3, jobs=1)
assert len(results) == 18 and '"level"' in results.settings.iloc[-1]
row = results.query("model == 'nlmf' and density == 0.1 and run == 0").iloc[0]
assert abs(row.mae - direct["mae"]) < 1e-6, (row.mae, direct)
"""


@pytest.fixture(autouse=True)
def executed_tasks(monkeypatch):
    return run_sweeps_in_process(monkeypatch)


@pytest.mark.slow
def test_the_functions_work_on_a_model_that_a_notebook_defines(tmp_path):
    process = subprocess.run([sys.executable, "-c", NOTEBOOK], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_python_and_the_command_give_the_same_rows(tmp_path, capsys):
    models = "uipcc,ucmf[latent=32,loss=mae,label=Ours],nlmf[learning_rate=0.0005|0.001]"
    arguments = "--densities", 0.5, "--runs", 1, "--epochs", 2, "--recipe", "paper", "--jobs", 1, "--reference", "Ours"
    run_in_process("evaluate", "simulated:12x20", "--model", models, *arguments, "--out", tmp_path)
    printed = capsys.readouterr().out
    assert "paper recipe" in printed
    assert "worse than Ours" in printed
    stored = pd.read_csv(tmp_path / "results.csv")
    model_list = ["uipcc", qk.model("ucmf", latent=32, loss="mae", label="Ours")]
    model_list.append(qk.model("nlmf", learning_rate=[0.0005, 0.001]))
    rows = qk.evaluate("simulated:12x20", model_list, densities=0.5, runs=1, epochs=2, recipe="paper", jobs=1)
    columns = ["model", "label", "recipe", "settings", "key", *METRICS]
    pd.testing.assert_frame_equal(rows[columns], stored[columns], check_dtype=False, rtol=1e-12)
    assert json.loads(rows.settings[1])["latent"] == 32
    assert r"Ours & " in qk.table(stored, "mae", reference="nlmf").latex()


@pytest.mark.parametrize("protocol", ["paper", "cold-users"])
def test_precomputed_predictions_score_as_the_model_does(tmp_path, protocol):
    log = make_log(make_synthetic_matrix()).replace({"u00": "007", "u01": "=a,b", "s00": "NA"})
    log.to_csv(path := tmp_path / "log.csv", index=False)
    grid = "--densities", 0.3, "--runs", 2, "--protocol", protocol
    run_in_process("split", path, *grid, "--out", tmp_path / "splits")
    for run in 0, 1:
        train, test = (qk.load(tmp_path / "splits" / f"{part}_0.3_{run}.csv") for part in ("train", "test"))
        table = test.frame().assign(prediction=qk.model("imean").fit(train).predict(test))
        table.drop(columns="value")[::-1].to_csv(tmp_path / f"predictions_0.3_{run}.csv", index=False)
    run_in_process(
        "evaluate",
        path,
        *grid,
        "--models",
        "imean",
        "--outside",
        f"Mine={tmp_path}",
        "--jobs",
        1,
        "--out",
        tmp_path / "out",
    )
    rows = pd.read_csv(tmp_path / "out" / "results.csv").set_index("label")[[*METRICS, "regret", "ndcg"]]
    np.testing.assert_allclose(rows.loc["Mine"], rows.loc["IMEAN"], rtol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table[1:], "1 pair.* missing, such as user 'u00' and service 's0"),
        (lambda table: pd.concat([table, table[:2]]), "2 pair.* twice, such as user 'u00'"),
        (lambda table: table.replace({"u03": "who"}), "not test pairs, such as user 'who'"),
        (lambda table: pd.concat([table, TRAIN.frame()[:1].assign(prediction=1.0)]), "1 pair.* not test pairs"),
        (lambda table: table.drop(columns="prediction"), "prediction"),
        (lambda table: table.assign(prediction=np.nan), "not finite"),
    ],
)
def test_invalid_precomputed_pairs_are_named(tmp_path, change, message):
    change(TEST.frame().assign(prediction=-1.0)).to_csv(tmp_path / "predictions_0.6_0.csv", index=False)
    with pytest.raises(qk.InputError, match=message):
        qk.evaluate(DATA, densities=0.6, runs=1, outside={"Mine": tmp_path})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nlmf[lr=0.1]", "no setting 'lr'.*learning_rate"),
        ("nlmf[loss=l3]", "one of mae, mse, huber"),
        ("nlmf[latent=0]", "whole number"),
        ("nlmf[latent=4|x]", "'x'"),
        ("nlmf[dropout=1]", "below 1"),
        ("nlmf[epochs=3,patience=2]", "not both"),
        ("nlmf[layers=(8,4),depth=2]", "not both"),
        ("nlmf[latent=4,latent=5]", "once"),
        ("nlmf[latent=4", "NAME"),
        ("resnet-cf[t_factor=1024,depth=9]", "units"),
        ("efm[fields=(country)]", "context=true"),
        ("upcc[epochs=3]", "neighbours"),
        ("pmf[recipe=quick]", "paper, adaptive"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_valid_ones(text, message):
    with pytest.raises(qk.InputError, match=message):
        qk.model(text)


def test_settings_round_trip_through_notation():
    settings = {"layers": [(8,), (8, 4)], "clip": False, "learning_rate": 1e-05, "loss": "mae"}
    assert parse_model_spec(f"nlmf[{format_settings(settings)}]") == ("nlmf", settings)
    assert [parse_model_spec(item)[1] for item in split_top_level("a[label='x, y]'],b[label=Li's]")] == [
        {"label": "x, y]"},
        {"label": "Li's"},
    ]


def test_the_command_lists_models_and_settings(capsys):
    run_in_process("models")
    assert "imedian" in capsys.readouterr().out
    run_in_process("models", "hyresnet-cf")
    assert any(line.split()[:3] == ["batch_size", "auto", "256"] for line in capsys.readouterr().out.splitlines())


@pytest.mark.slow
def test_given_settings_are_kept_and_the_others_recorded():
    settings_given = {
        "layers": (6, 3),
        "dropout": 0.1,
        "batch_size": 50,
        "max_epochs": 3,
        "patience": 2,
        "validation": 0.03,
    }
    fitted = qk.model("dnn-cf", **settings_given).apply_defaults("adaptive", epochs=9).fit(TRAIN)
    assert fitted.settings | settings_given == fitted.settings
    assert (fitted.settings["scaling"], fitted.settings["epochs"] <= 3) == ("log", True)
    layers = fitted.ensemble.members[0].model.layers
    assert [layer.units for layer in layers if hasattr(layer, "units")] == [6, 3, 1]
    assert {layer.rate for layer in layers if hasattr(layer, "rate")} == {0.1}


@pytest.mark.parametrize("text", ["upcc[neighbours=1]", "nmf[rank=1]", "nimf[own_share=1]", "pmf[iterations=1]"])
def test_baseline_setting_changes_predictions(text):
    changed, default = (qk.model(item).fit(TRAIN).predict(TEST) for item in (text, text.partition("[")[0]))
    assert np.abs(changed - default).max() > 0.01


def test_a_search_chooses_on_training_cells_alone_and_records_its_choice():
    model, cells = qk.model("uipcc", neighbours=[1, 3, 30], blend=[0.1, 0.9], candidates=4), DATA.observations
    noise = np.random.default_rng(0).lognormal(size=len(cells))
    other = replace(cells, value=np.where(np.isin(cells.value, TEST.observations.value), noise, cells.value))
    fitted, refitted = (model.fit(qk.split(data, 0.6)[0]) for data in (DATA, make_dataset(other)))
    candidates = pd.DataFrame(fitted.notes["search"])
    assert (len(candidates), fitted.notes, fitted.settings) == (4, refitted.notes, refitted.settings)
    assert fitted.settings == candidates.loc[candidates.validation_mae.idxmin(), ["neighbours", "blend"]].to_dict()
    np.testing.assert_array_equal(fitted.predict(TEST), qk.model("uipcc", **fitted.settings).fit(TRAIN).predict(TEST))


@pytest.mark.slow
def test_rates_share_one_compilation_and_one_that_diverges_loses():
    loop_cache._cache.clear()
    fitted = qk.model("efm", recipe="paper", epochs=5, learning_rate=[50.0, 1e-6, 0.01]).fit(TRAIN)
    assert (fitted.settings["learning_rate"], fitted.notes["search"][0]["validation_mae"]) == (0.01, None)
    assert [type(item).__name__ for item in loop_cache._cache.values()].count("Loop") == 1


@pytest.mark.parametrize(("protocol", "side", "count"), [("cold-users", "user", 30), ("cold-services", "service", 40)])
def test_a_cold_protocol_trains_on_a_share_of_the_ids(protocol, side, count):
    train, test = (part.frame() for part in qk.split(DATA, 0.7, 1, protocol))
    assert (train[side].nunique(), test[side].nunique()) == (0.7 * count, round(0.3 * count))
    assert not set(train[side]) & set(test[side])
    assert len(train) + len(test) == len(DATA)


def test_ndcg_is_scikit_learns():
    data, predictions = make_dataset(make_synthetic_matrix(1, 20)), np.random.default_rng(0).random(20)
    gains = 19 - data.observations.value.argsort().argsort()
    assert qk.score(data, predictions)["ndcg"] == pytest.approx(ndcg_score([gains], [-predictions], k=5))


def test_two_models_cannot_share_a_label():
    with pytest.raises(qk.InputError, match="Two models are called 'A'"):
        qk.evaluate(DATA, "umean[label=A],imean[label=A]")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qk.evaluate(DATA, "imean", jobs=-1), "jobs"),
        (lambda: qk.evaluate(DATA, []), "no model"),
        (lambda: qk.evaluate(DATA, "gcf-plus[fields=(contry)]"), "no field 'contry'"),
        (lambda: qk.score(TEST.frame(), [1.0]), "test set itself"),
        (lambda: qk.model("imean").fit(TRAIN, seed=-1), "seed"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(qk.InputError, match=message):
        call()


def test_a_caption_names_a_lone_metric_and_missing_runs():
    rows = qk.evaluate(DATA, "umean,imean", densities=0.5, runs=2, jobs=np.int64(1))[:-1]
    caption = qk.table(rows, "nmae", reference=qk.model("umean")).caption
    assert caption.startswith("Test NMAE")
    assert "Some runs of IMEAN are missing" in caption
