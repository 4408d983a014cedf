"""`update --events`, `info` and `forget`, on saved models."""

import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from adviser import make_predictor
from conftest import ROOT, run_in_process
from probe_logs import READ_OPTIONS, make_status_log

from qos_keras import InputError, Predictor
from qos_keras.training import trainer

FIXTURES = ROOT / "tests" / "fixtures"
MARKER = 223.456789  # a value of the user that is deleted, and the largest of all


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    log = make_status_log(0, 20).replace({"sin": "singapore", "d": "delta-api"})
    log.loc[(log.client == "singapore") & (log.endpoint == "a"), "ms"] = MARKER
    users = pd.DataFrame({"client": ["fra", "lon", "nyc", "singapore"], "city": ["a", "b", "c", "private-city"]})
    model = "gcf-plus[members=1,epochs=100,decay=0.3,validation=0]"
    predictor = Predictor.fit(log, model=model, users=users, timeout=1000, **READ_OPTIONS)
    predictor.save(path := tmp_path_factory.mktemp("model") / "model.keras")
    return path


@pytest.fixture
def outage_path(model_path, tmp_path):
    log = make_status_log(20, 2, "endpoint == 'a'").replace({"sin": "singapore", "d": "delta-api"})
    log.to_csv(tmp_path / "outage.csv", index=False)
    path, events_path = tmp_path / "outage.keras", tmp_path / "events.jsonl"
    run_in_process("update", model_path, tmp_path / "outage.csv", "--out", path, "--events", events_path)
    return path


def read_members(path):
    """Concatenate the uncompressed members of a model file."""
    with zipfile.ZipFile(path) as file:
        return b"".join(map(file.read, file.namelist()))


def test_update_writes_its_events_as_json_lines(outage_path):
    assert list(map(json.loads, outage_path.with_name("events.jsonl").read_text().splitlines())) == [
        {"event": "down", "service": "a"},
        {"event": "first_choice", "user": "fra", "service": "b", "previous": "a"},
        {"event": "first_choice", "user": "lon", "service": "b", "previous": "a"},
    ]


def test_rank_takes_an_slo_and_quantiles(outage_path, capsys):
    run_in_process("rank", outage_path, "--user", "fra", "--slo", 100, "--quantiles", "0.95,0.99")
    ranking = pd.read_csv(io.StringIO(capsys.readouterr().out)).set_index("service")
    assert ranking.index.tolist() == ["b", "c", "delta-api", "a"]
    assert ranking.slo_probability["a"] < 0.06 < 0.95 < ranking.slo_probability["b"]
    assert 40 < ranking["q0.95"]["b"] < ranking["q0.99"]["b"] < 50


@pytest.mark.parametrize("slo", [0, -1, np.nan, "100"])
def test_invalid_slo(model_path, slo):
    with pytest.raises(InputError, match="slo must be a positive number"):
        Predictor.load(model_path).rank(slo=slo)


def test_a_slow_service_does_not_widen_the_others_quantiles(model_path):
    predictor, pair = Predictor.load(model_path), pd.DataFrame({"user": ["fra"], "service": ["b"]})
    expected = predictor.predict(pair, quantiles=[0.99])["q0.99"].item()
    log = make_status_log(20, 10).replace({"sin": "singapore", "d": "delta-api"})
    predictor.update(log.assign(ms=log.ms * np.where(log.endpoint == "a", 5, 1)))
    assert predictor.predict(pair, quantiles=[0.99])["q0.99"].item() == pytest.approx(expected, rel=0.1)


def test_info_shows_data_age_and_incidents(outage_path, tmp_path, capsys):
    run_in_process("info", outage_path, "--plot", tmp_path / "costs.png")
    output = capsys.readouterr().out
    assert "4 users, 4 services, 16 pairs, 352 probes, 8 failures" in output
    assert "2 round(s) since the fit; the last probe is at 2027-01-06T01:45:00Z" in output
    assert "a: down" in output
    assert (tmp_path / "costs.png").read_bytes().startswith(b"\x89PNG")
    run_in_process("info", outage_path, "--json")
    assert json.loads(capsys.readouterr().out)["incidents"] == [{"service": "a", "reason": "down"}]


def test_the_plot_shows_costs_and_marks_measured_and_down_pairs(outage_path):
    predictor = Predictor.load(outage_path)
    ax = predictor.plot()
    np.testing.assert_array_equal(ax.images[0].get_array(), predictor.rank().pivot_table("cost", "user", "service"))
    assert {line.get_label(): len(line.get_xdata()) for line in ax.lines} == {"measured": 12, "down": 4}


@pytest.mark.filterwarnings("error:Glyph")
def test_the_plot_draws_no_id_as_a_box():
    log = make_status_log(0, 2).replace({"fra": "東京", "a": "api \U0010fffd"})  # no font has this private character
    ax = make_predictor(log, **READ_OPTIONS).plot()
    ax.figure.savefig(io.BytesIO(), format="png")
    assert ax.get_xticklabels()[0].get_text().strip() == "api U+10FFFD"


def test_only_changes_that_predictions_cannot_follow_call_for_a_new_fit():
    def make_log(first_round):
        log = make_status_log(first_round, 6)
        return log.assign(ms=log.ms / log.groupby(["client", "endpoint"]).ms.transform("mean") * 50)

    predictor, log = make_predictor(make_log(0), **READ_OPTIONS), make_log(6)
    predictor.update(log.assign(ms=log.ms * np.where(log.endpoint == "a", 3, 1)))
    assert not predictor.describe()["errors"]["needs_refit"]
    log = make_log(12)
    predictor.update(log.assign(ms=log.ms * np.where((log.index + log.index // 4) % 4 == 0, 4, 1)))
    assert predictor.describe()["errors"]["needs_refit"]


def test_forget_leaves_no_trace_in_any_member(outage_path):
    before = Predictor.load(outage_path)
    network = before._nowcast.ensemble.members[0]
    traces = [b"singapore", b"delta-api", b"private-city", np.float64(MARKER).tobytes(), str(MARKER).encode()]
    traces.append(network.get_table(network.get_table_names(0)[0]).rows[3].tobytes())
    assert all(trace in read_members(outage_path) for trace in traces)

    run_in_process("forget", outage_path, "--user", "singapore", "--service", "delta-api", "--out", outage_path)
    assert not any(trace in read_members(outage_path) for trace in traces)
    columns = ["user", "service", "value", "probes", "failures", "reason"]
    expected = before.rank().query("user != 'singapore' and service != 'delta-api'")[columns].reset_index(drop=True)
    pd.testing.assert_frame_equal(Predictor.load(outage_path).rank()[columns], expected)


def test_forget_deletes_the_stored_user_id(tmp_path):
    predictor = Predictor.load(FIXTURES / "format-2.keras")
    predictor.update(pd.DataFrame({"user": ["private-host"], "service": ["0"], "value": [0.5]}))
    predictor._read_options = replace(predictor._read_options, user_id="private-host")  # as a fit with user_id sets it
    predictor.forget(users="0").save(path := tmp_path / "model.keras")
    assert Predictor.load(path)._read_options.user_id == "private-host"
    predictor.forget(users="private-host").save(path)
    assert b"private-host" not in read_members(path)


def test_forget_deletes_a_category_that_only_deleted_ids_shared(tmp_path):
    predictor = Predictor.load(FIXTURES / "format-2.keras")
    users = pd.DataFrame({"user": ["new"], "country": ["simulated-country-1"], "as": ["simulated-as-0"]})
    predictor.forget(users=["0", "3", "5"]).save(path := tmp_path / "model.keras")
    assert b'"simulated-country-0"' not in read_members(path)
    assert b'"simulated-country-1"' in read_members(path)
    encoder = Predictor.load(path)._nowcast.ensemble.encoders[0]
    assert encoder.encode_categories(users)[:2].ravel().tolist() == [2, 1]


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-2-history"])
def test_forget_keeps_the_other_ids_rows_and_allows_a_later_update(name, tmp_path):
    predictor = Predictor.load(FIXTURES / f"{name}.keras")
    user, service = predictor.user_ids[0], predictor.service_ids[1]
    pairs = predictor.rank().query("user != @user and service != @service")[["user", "service"]]
    expected = predictor.predict(pairs).prediction
    predictor.forget(users=user, services=[service]).save(tmp_path / "model.keras")
    loaded = Predictor.load(tmp_path / "model.keras")
    assert (loaded.predict(pairs).prediction / expected - 1).abs().median() < 0.02
    assert user not in loaded.user_ids
    assert user in loaded.update(pairs[:3].assign(user=user, value=expected[:3])).user_ids


def test_forget_rejects_an_unknown_id_and_an_empty_result(model_path):
    predictor = Predictor.load(model_path)
    with pytest.raises(InputError, match="no user 'tokyo'"):
        predictor.forget(users=["fra", "tokyo"])
    with pytest.raises(InputError, match="No measurement would be left"):
        predictor.forget(services=predictor.service_ids)
    assert len(predictor.rank()) == 16


def test_a_long_fit_logs_its_progress(monkeypatch, caplog):
    monkeypatch.setattr(trainer, "_PROGRESS_INTERVAL", 0)
    with caplog.at_level("INFO"):
        Predictor.fit(make_status_log(0, 2), model="efm[epochs=3,validation=0]", **READ_OPTIONS)
    assert "Network 1 of 1: epoch 3 of up to 3." in caplog.text


def test_format_3_loads_whole_with_the_same_ranking():
    expected = pd.read_csv(FIXTURES / "format-3.csv").fillna({"reason": ""})
    ranking = Predictor.load(FIXTURES / "format-3.keras").rank(["fra", "nyc"], slo=100, quantiles=[0.99])
    pd.testing.assert_frame_equal(ranking, expected, check_dtype=False, rtol=1e-3)
