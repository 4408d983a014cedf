import errno
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, make_log, make_synthetic_matrix

import gcf_keras
from qos_keras import InputError, Predictor
from qos_keras.io.atomic import write_file
from qos_keras.io.locking import lock_file

FIXTURE = ROOT / "tests" / "fixtures" / "format-1.keras"
WITHOUT_KERAS = """
import sys
sys.modules.update(dict.fromkeys(["keras", "tensorflow", "jax", "numba", "scipy", "sklearn"]))  # imports now fail
from qos_keras import Predictor
from qos_keras.cli.commands import app
for model in sys.argv[1:]:
    Predictor.load(model).embeddings("service")
    for command in (
        f"predict {model} new.csv --users users.csv",
        f"rank {model} --user new --users users.csv",
        f"update {model} new.csv --out m.keras",
        "update m.keras new.csv --out m.keras",
    ):
        assert not app(command.split(), standalone_mode=False)
"""


def test_a_saved_model_predicts_and_is_updated_without_keras(tmp_path):
    (tmp_path / "new.csv").write_text("user,service,value\nnew,1,0.5\nnew,2,0.25\n")
    (tmp_path / "users.csv").write_text("user,country\nnew,Chile\n")
    models = [shutil.copy(FIXTURE.with_stem(f"format-{number}"), tmp_path) for number in (1, 2)]
    command = [sys.executable, "-c", WITHOUT_KERAS, *(Path(model).name for model in models)]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert Predictor.load(tmp_path / "m.keras").rank("new").probes.sum() == 4


def test_saving_again_keeps_the_graph_and_updates_do_not_grow_the_file(tmp_path):
    path = tmp_path / "m.keras"
    Predictor.load(FIXTURE).save(path)
    with zipfile.ZipFile(FIXTURE) as old, zipfile.ZipFile(path) as new:
        old_layers, new_layers = (json.loads(file.read("config.json"))["config"]["layers"] for file in (old, new))
    assert (new_layers[:-1], new_layers[-1]["name"]) == (old_layers, "adjustments")
    initial_size = path.stat().st_size
    for number in range(4):
        Predictor.load(path).update(pd.DataFrame({"user": [f"new{number}"], "service": "1", "value": 0.4})).save(path)
    assert path.stat().st_size < 1.02 * initial_size


def test_format_1_loads_whole_with_the_same_predictions():
    expected = pd.read_csv(FIXTURE.with_suffix(".csv"), dtype={"user": str, "service": str})
    predictor = Predictor.load(FIXTURE)
    ranking = predictor.rank(expected.user.unique(), among=expected.service.unique())
    ranking, expected = (
        table.set_index(["user", "service"]).sort_index() for table in (ranking, expected.drop(columns="rank"))
    )
    pd.testing.assert_frame_equal(ranking[list(expected)], expected, check_dtype=False, rtol=1e-4)
    later = pd.DataFrame({"user": "new", "service": ["0", "1"], "value": 0.4})
    assert predictor.update(later).predict(later).known_user.all()


@pytest.mark.any_backend
def test_a_loaded_model_can_be_saved_again(tmp_path):
    first = Predictor.load(FIXTURE)
    first.save(tmp_path / "again.keras")
    pd.testing.assert_frame_equal(Predictor.load(tmp_path / "again.keras").rank(), first.rank())


@pytest.mark.slow
def test_a_saved_model_reads_later_measurements_as_it_read_the_first(tmp_path, caplog):
    log = make_log(make_synthetic_matrix(6, 12)).set_axis(["client", "endpoint", "ms"], axis=1).assign(reply=200)
    rules = {"ok": ["4=200", "success=true"], "where": "kind=get", "ignore": "error"}
    log = log.assign(success=True, kind="get", error=range(len(log)))
    Predictor.fit(log, model="EFM", epochs=4, columns="client,endpoint,3", **rules).save(tmp_path / "m.keras")
    later = pd.DataFrame({"reply": [503, 200, 200, 200], "ms": 0.002, "endpoint": "s05", "client": "u01"})
    later = later.assign(success=[True, False, True, True], kind=["get", "get", "put", "put"], error=range(4))
    ranking = Predictor.load(tmp_path / "m.keras").update(later).rank("u01", among=["s5", "s05"])
    assert ranking[["service", "failures"]].to_numpy().tolist() == [["s05", 2], ["s5", 0]]
    assert ranking.value[0] == log.ms[17]
    assert "no measurement of the service 's5'" in caplog.text


def test_invalid_and_foreign_files_are_reported(tmp_path):
    content, path = FIXTURE.read_bytes(), tmp_path / "m.keras"
    for damaged_content in content[: len(content) // 2], b"user,service\n", content[:50_000] + b"xx" + content[50_002:]:
        path.write_bytes(damaged_content)
        with pytest.raises(InputError, match="truncated, damaged"):
            Predictor.load(path)
    gcf_keras.ucmf(2, 2).save(path)
    with pytest.raises(InputError, match="not saved by gcf-keras"):
        Predictor.load(path)
    with zipfile.ZipFile(path, "a") as file:
        file.writestr("qos/metadata.json", '{"format": 4}')
    with pytest.raises(InputError, match="newer format 4"):
        Predictor.load(path)


def rewrite_member(path, member, transform, fixture=FIXTURE):
    """Copy the fixture with valid checksums and one member transformed, or omitted if `transform` returns None."""
    with zipfile.ZipFile(fixture) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            if (content := transform(old.read(name)) if name == member else old.read(name)) is not None:
                new.writestr(name, content)
    return path


def make_metadata_edit(*keys, to):
    def transform(content):
        inner = metadata = json.loads(content)
        for key in keys[:-1]:
            inner = inner[key]
        inner[keys[-1]] = to(inner[keys[-1]]) if callable(to) else to
        return json.dumps(metadata)

    return "qos/metadata.json", transform


def make_pairs_edit(**columns):
    def transform(content):
        pairs = pd.DataFrame(dict(np.load(io.BytesIO(content)))).assign(**columns)
        np.savez(file := io.BytesIO(), **pairs)
        return file.getvalue()

    return "qos/pairs.npz", transform


@pytest.mark.parametrize(
    ("member", "transform"),
    [
        *(
            (member, transform)
            for member in ("config.json", "model.weights.h5", "qos/pairs.npz")
            for transform in (lambda _: None, lambda _: "[]", lambda content: content[: len(content) // 2])
        ),
        ("qos/metadata.json", lambda _: "[" * 10_000),
        make_metadata_edit("better", to="up"),
        make_metadata_edit("model", to=[]),
        make_metadata_edit("columns", to=["user"]),
        make_metadata_edit("ok", to={"status": 200}),
        make_metadata_edit("users", "ids", to=["0"] * 8),
        make_metadata_edit("users", to={"ids": list("0123456789"), "context": {}}),
        make_metadata_edit("graph", to=None),
        make_metadata_edit("graph", "scale", "unit", to="1"),
        make_metadata_edit("graph", "scale", "limits", to=[1]),
        make_metadata_edit("graph", "widening", to=None),
        make_metadata_edit("graph", "groups", to=[{}, {}]),
        make_metadata_edit("graph", "notes", to=3),
        make_pairs_edit(user=99),
        make_pairs_edit(service=-2),
        make_pairs_edit(user=0.5),
        make_pairs_edit(value=np.nan),
    ],
)
def test_any_damage_is_reported(tmp_path, member, transform):
    with pytest.raises(InputError, match="damaged"):
        Predictor.load(rewrite_member(tmp_path / "m.keras", member, transform))


def list_key_paths(value, prefix=()):
    """List the key path of every entry of nested JSON objects."""
    items = value.items() if isinstance(value, dict) else ()
    return [path for key, item in items for path in ((*prefix, key), *list_key_paths(item, (*prefix, key)))]


@pytest.mark.parametrize("name", ["format-2", "format-3"])
def test_an_entry_of_the_wrong_type_is_reported_as_damage(tmp_path, name):
    fixture = FIXTURE.with_stem(name)
    with zipfile.ZipFile(fixture) as file:
        key_paths = list_key_paths(json.loads(file.read("qos/metadata.json")))
    # The reader ignores `mixture`, and passes settings and notes on without reading them.
    key_paths = [keys for keys in key_paths if not {"settings", "notes"} & set(keys[:-1]) and keys[-1] != "mixture"]
    assert len(key_paths) > 40
    for keys in key_paths:
        with pytest.raises(InputError, match=r"damaged|newer version"):
            Predictor.load(rewrite_member(tmp_path / "m.keras", *make_metadata_edit(*keys, to=[[]]), fixture))


@pytest.mark.parametrize("member", ["qos/history.npz", "qos/state.npz", "qos/history_network_0.npz"])
def test_a_damaged_history_is_reported(tmp_path, member):
    np.savez(other_arrays := io.BytesIO(), time=np.zeros(3))
    for content in None, b"PK", other_arrays.getvalue():
        path = rewrite_member(tmp_path / "m.keras", member, Mock(return_value=content), FIXTURE.with_stem("format-3"))
        with pytest.raises(InputError, match="damaged"):
            Predictor.load(path)


def test_an_id_that_format_1_stored_as_a_float_is_still_found(tmp_path):
    floats = make_metadata_edit("users", "ids", to=lambda ids: [f"{number}.0" for number in ids])
    model = Predictor.load(rewrite_member(tmp_path / "m.keras", *floats))
    (tmp_path / "pairs.csv").write_text("3.0,1\n3,1\n")
    assert model.predict(tmp_path / "pairs.csv").known_user.tolist() == [True, True]
    (tmp_path / "later.csv").write_text("3.0,1,0.125\n")
    ranking = model.update(tmp_path / "later.csv").rank("3.0", among=["1"])
    assert (ranking.value[0], model.rank().user.nunique()) == (0.125, 8)


def test_format_2_loads_whole_with_the_same_predictions():
    expected = pd.read_csv(FIXTURE.with_name("format-2.csv"), dtype={"user": str, "service": str})
    predictor = Predictor.load(FIXTURE.with_name("format-2.keras"))
    pd.testing.assert_frame_equal(predictor.predict(expected, quantiles=[0.99]), expected, check_dtype=False, rtol=1e-3)
    assert (predictor.settings["layers"], predictor.embeddings("user").shape) == ([8], (6, 8))


def test_format_1_has_settings_but_no_quantiles():
    predictor = Predictor.load(FIXTURE)
    assert predictor.settings["loss"] == "mae"
    with pytest.raises(InputError, match="Fit gcf-plus again"):
        predictor.predict(pd.DataFrame({"user": ["0"], "service": ["0"]}), quantiles=[0.9])


@pytest.mark.parametrize(
    ("target", "error"),
    [
        ("h5py.File", MemoryError()),
        ("h5py.File", ImportError("no back end")),
        ("h5py.File", NameError("a bug")),
        ("zipfile.ZipFile.read", PermissionError(errno.EACCES, "Permission denied")),
        ("zipfile.ZipFile.read", OSError(errno.EIO, "Input/output error")),
        ("qos_keras.inference.ensemble.Ensemble.predict", TypeError("a bug")),
        ("qos_keras.data.features.FeatureEncoder.encode_tables", KeyError("a bug")),
        ("qos_keras.inference.scaling.TargetScaler.from_config", KeyError("a bug")),
        ("qos_keras.monitoring.nowcast.Nowcast.from_timeline", TypeError("a bug")),
        ("qos_keras.serving.serialization.archive.Dataset", TypeError("a bug")),
    ],
)
def test_other_load_errors_are_not_reported_as_damage(monkeypatch, target, error):
    monkeypatch.setattr(target, Mock(side_effect=error))
    with pytest.raises(type(error)):
        Predictor.load(FIXTURE)


@pytest.mark.parametrize("container", [set, frozenset, iter, tuple, dict.fromkeys, np.array, pd.Index])
def test_ids_may_be_any_iterable(container):
    predictor, users, services = Predictor.load(FIXTURE), ["0", "1", "2", "new"], ["0", "1", "2", "3"]

    def concatenate_chunks(user, among):
        return pd.concat(predictor.rank_in_chunks(user, among=among))

    for method in predictor.rank, predictor.suggest, concatenate_chunks:
        expected = method(users, among=services)
        pd.testing.assert_frame_equal(method(container(users), among=container(services)), expected)


def test_a_second_user_can_save_a_shared_model():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(shutil.copy(FIXTURE, directory))
        path.parent.chmod(0o777)
        path.chmod(0o666)
        Predictor.load(path).save(path)
        path.with_name(f".{path.name}.lock").touch(0o444)  # as another user's lock file from 1.2.0 appears
        predictor, user_id = Predictor.load(path), os.geteuid()
        os.seteuid(user_id or 65534)  # root ignores permissions
        try:
            predictor.save(path)
        finally:
            os.seteuid(user_id)
        assert path.stat().st_mode & 0o777 == 0o666


def test_concurrent_writers_lose_no_update(tmp_path):
    (path := tmp_path / "counter").write_text("0")

    def increment_counter(_):
        with lock_file(path), lock_file(path):
            write_file(path, str(int(path.read_text()) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_counter, range(40)))
    assert path.read_text() == "40"
