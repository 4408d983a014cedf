"""`evaluate(splits=...)`, and the auxiliary attribute in splits."""

import numpy as np
import pandas as pd
import pytest
from conftest import run_in_process
from in_process import run_sweeps_in_process

import qos_keras as qk
from qos_keras.splitting.custom import make_custom_splits

DATA = qk.load("simulated:20x30")
TRAIN, TEST = (subset.frame() for subset in qk.split(DATA, 0.5))


@pytest.fixture(autouse=True)
def executed_tasks(monkeypatch):
    return run_sweeps_in_process(monkeypatch)


def encode_split(train, test, data=DATA):
    (sets,) = make_custom_splits(data, [(train, test)], 1).values()
    return sets


def test_splits_equal_the_built_in_ones_in_any_order_and_form(tmp_path, executed_tasks):
    models, columns = ["imedian", "umean"], ["label", "run", "n_train", "mae", "regret"]
    expected = qk.evaluate(DATA, models, densities=0.5, runs=2)
    results = qk.evaluate(DATA, models, splits=lambda run: qk.split(DATA, 0.5, run), runs=2, out=tmp_path)
    pd.testing.assert_frame_equal(results[columns], expected[columns])
    assert set(results.protocol) == {"custom"}
    executed_tasks.clear()
    shuffled = [table.sample(frac=1, random_state=0).astype({"user": float}) for table in (TRAIN, TEST)]
    qk.evaluate(DATA, models, splits=[shuffled], out=tmp_path)
    assert not executed_tasks
    qk.evaluate(DATA, models, splits=[(TRAIN.assign(value=TRAIN.value * 2), TEST)], out=tmp_path)
    assert len(executed_tasks) == 2


def test_named_splits_are_table_columns(tmp_path):
    splits = {
        "clean": [(TRAIN, TEST)],
        "=copy": [(TRAIN, TEST)],
        "doubled": [(TRAIN.assign(value=TRAIN.value * 2), TEST)],
    }
    results = qk.evaluate(DATA, "imean", splits=splits, keep_predictions=True, out=tmp_path)
    assert list(qk.table(results, "mae").cells) == list(splits)
    assert qk.table(pd.read_csv(tmp_path / "results.csv"), "mae").markdown() == qk.table(results, "mae").markdown()
    clean, doubled = (qk.load_predictions(tmp_path, split=name).prediction for name in ("clean", "doubled"))
    np.testing.assert_allclose(doubled, 2 * clean)


def test_predictions_are_selected_by_a_split_name_that_looks_like_a_number(tmp_path):
    splits = {"1": [(TRAIN, TEST)], "2.5": [(TRAIN, TEST[:7])]}
    qk.evaluate(DATA, "imean", splits=splits, keep_predictions=True, out=tmp_path)
    assert [len(qk.load_predictions(tmp_path, split=name)) for name in splits] == [len(TEST), 7]
    with pytest.raises(qk.InputError, match="Received: split='other'"):
        qk.load_predictions(tmp_path, split="other")


def test_new_ids_train_and_are_tested(tmp_path):
    new_train = pd.DataFrame({"user": ["fake", "0"], "service": ["new", "new"], "value": [7.0, 9.0]})
    new_test = pd.DataFrame({"user": ["1", "unseen"], "service": ["new", "new"], "value": 8.0})
    tables = pd.concat([TRAIN, new_train]), pd.concat([TEST, new_test])
    qk.evaluate(DATA, "imean", splits=[tables], keep_predictions=True, out=tmp_path)
    predictions = qk.load_predictions(tmp_path).query("service == 'new'")
    assert predictions[["user", "prediction"]].values.tolist() == [["1", 8.0], ["unseen", 8.0]]
    train, _ = encode_split(*tables)
    assert "unseen" not in train.users.index
    pd.testing.assert_frame_equal(train.users[:20], DATA.users)


def test_cold_side_is_inferred():
    assert encode_split(*qk.split(DATA, 0.5, protocol="cold-services"))[0].split.cold_side == 1
    assert encode_split(TRAIN, TEST)[0].split.cold_side is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": [(pd.concat([TRAIN, TRAIN[:2]]), TEST)]}, r"training set of splits\[0\] repeats 2 pair"),
        ({"splits": [(TRAIN, pd.concat([TEST, TEST[:1]]))]}, r"test set of splits\[0\] repeats 1 pair"),
        ({"splits": {"a": [(TRAIN, pd.concat([TEST, TRAIN[:3]]))]}}, r"splits\['a'\]\[0\] has 3 pair.*in both"),
        ({"splits": [(TRAIN.assign(value=np.nan), TEST)]}, "value=nan"),
        ({"splits": [(TRAIN, TEST.assign(value=-1))]}, "value=-1"),
        ({"splits": [(TRAIN, TEST.assign(value="slow"))]}, "value='slow'"),
        ({"splits": [(TRAIN.assign(user="u" + TRAIN.user), TEST)]}, "none of the data's user ids"),
        ({"splits": [(TRAIN.assign(user=None), TEST)]}, "user id is empty"),
        ({"splits": [(TRAIN[["user", "service"]], TEST)]}, "the columns user, service and value"),
        ({"splits": [(TRAIN, TEST[:0])]}, "needs rows"),
        ({"splits": (TRAIN, TEST)}, r"must be a pair \(train, test\)"),
        ({"splits": []}, "non-empty list"),
        ({"splits": {}}, "keys of splits"),
        ({"splits": [(TRAIN, TEST)], "densities": 0.1}, "splits replaces densities"),
        ({"splits": [(TRAIN, TEST)], "runs": 2}, "splits replaces runs"),
        ({"splits": [(TRAIN, TEST)], "protocol": "toolkit"}, "splits replaces protocol"),
    ],
)
def test_invalid_splits(options, message, executed_tasks):
    with pytest.raises(qk.InputError, match=message):
        qk.evaluate(DATA, "imean", **options)
    assert not executed_tasks


def test_command_reads_the_files_of_qos_split(tmp_path):
    data = ["simulated:20x30", "--auxiliary", "tp"]
    run_in_process("split", *data, "--densities", "0.5", "--runs", 2, "--out", tmp_path / "splits")
    assert "tp" in pd.read_csv(tmp_path / "splits/train_0.5_0.csv")
    assert "tp" not in pd.read_csv(tmp_path / "splits/test_0.5_0.csv")
    options = [
        "--models",
        "imedian",
        "--metric",
        "rows=builtins:len",
        "--remove-outliers",
        0.1,
        "--out",
        tmp_path / "out",
    ]
    run_in_process("evaluate", *data, "--splits", tmp_path / "splits", *options)
    results = pd.read_csv(tmp_path / "out/results.csv")
    expected = qk.evaluate(DATA, "imedian", densities=0.5, runs=2, remove_outliers=0.1)
    np.testing.assert_allclose(results[["mae", "mae_filtered", "rows"]], expected[["mae", "mae_filtered", "n_test"]])
    assert len(qk.load_predictions(tmp_path / "out", split=0.5)) == results.n_test.sum()


@pytest.mark.parametrize("protocol", ["paper", "toolkit", "cold-users"])
def test_auxiliary_reaches_only_the_training_set(protocol):
    train, test = qk.split(qk.load("simulated:20x30", auxiliary="tp"), 0.5, protocol=protocol)
    plain_train, plain_test = qk.split(DATA, 0.5, protocol=protocol)
    throughput = qk.load("simulated:20x30", attribute="tp").frame().rename(columns={"value": "tp"})
    pd.testing.assert_frame_equal(train.frame(), plain_train.frame().merge(throughput, how="left"))
    pd.testing.assert_frame_equal(test.frame(), plain_test.frame())
    assert not test.pairs.auxiliary


def test_auxiliary_in_custom_splits():
    data = qk.load("simulated:20x30", auxiliary="tp")
    train, test = encode_split(TRAIN, TEST.assign(tp=1.0), data)
    pd.testing.assert_frame_equal(train.frame(), qk.split(data, 0.5)[0].frame())
    assert "tp" not in test.frame()
    assert set(encode_split(TRAIN.assign(tp=3.0), TEST, data)[0].frame().tp) == {3.0}


def test_auxiliary_gaps_and_logs(wsdream_directory):
    frame = qk.load(wsdream_directory, attribute="tp", auxiliary="rt").frame()
    assert frame[frame.rt.isna()][["user", "service"]].values.tolist() == [["1", "0"]]
    log = pd.DataFrame({"client": list("aab"), "url": "x", "ms": [10, 30, 5], "kbps": [100, 300, None]})
    frame = qk.load(log, columns="client,url,ms", timeout=50, auxiliary="kbps").frame()
    np.testing.assert_array_equal(frame[["value", "kbps"]], [[20, 200], [5, np.nan]])
    frame = qk.load(log[["url", "ms", "kbps"]], columns="url,ms", user_id="me", auxiliary="kbps").frame()
    assert frame.values.tolist() == [["me", "x", 10, 200]]


def test_invalid_auxiliary():
    for name in "rt", "jitter", "value":
        with pytest.raises(qk.InputError, match=f"Received: auxiliary='{name}'"):
            qk.load("simulated:20x30", auxiliary=name)
    with pytest.raises(qk.InputError, match="a second time"):
        qk.load(DATA, auxiliary="tp")
    with pytest.raises(qk.InputError, match="split by time"):
        qk.split(qk.load("simulated:8x10x8", auxiliary="tp"), 0.5, protocol="forecast")
