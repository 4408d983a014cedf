"""An operator's week, through the Predictor. Six clients probe four endpoints once a day, and `c6` never `fast`."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, make_log, make_synthetic_matrix, run_command, run_in_process

from qos_keras import InputError, Predictor

CASES = ROOT / "tests" / "fixtures" / "advice"
COLUMNS = "client,endpoint,ms"
QUICK_MODELS = {
    "gcf-plus": "gcf-plus[members=1,epochs=150,decay=0.3,validation=0]",
    "efm": "efm[epochs=100,validation=0]",
}


def fit_case(name, model="gcf-plus", **options):
    return Predictor.fit(CASES / f"{name}.csv", columns=COLUMNS, model=QUICK_MODELS[model], **options)


@pytest.fixture(scope="module", params=QUICK_MODELS)
def model_path(request, tmp_path_factory):
    fit_case("week", request.param).save(path := tmp_path_factory.mktemp("week") / "week.keras")
    return path


@pytest.fixture
def week(model_path):
    return Predictor.load(model_path)


def get_first_choices(predictor):
    return set(predictor.rank(top=1).service)


@pytest.mark.parametrize("days", [1, 6])
def test_an_endpoint_that_is_down_is_last_for_everyone_and_is_named(week, days, caplog):
    log = pd.read_csv(CASES / "down.csv")
    assert get_first_choices(week) == {"fast"}
    with caplog.at_level("INFO"):
        ranking = week.update(log[log.day.isin(log.day.unique()[:days])]).rank()
    assert get_first_choices(week) == {"mid"}
    assert set(ranking[ranking.service == "fast"][["rank", "reason"]].itertuples(index=False)) == {(4, "down")}
    assert "Down: 'fast'" in caplog.text
    assert "first choice moved for 6 of 6 users" in caplog.text


def test_a_recovered_endpoint_is_first_again(caplog):
    predictor = fit_case("was-down")
    assert get_first_choices(predictor) == {"mid"}
    with caplog.at_level("INFO"):
        assert get_first_choices(predictor.update(CASES / "recovered.csv")) == {"fast"}
    assert "Recovered: 'fast'" in caplog.text


def test_tripled_latency_moves_rankings_and_predictions(week, caplog, tmp_path):
    pairs = pd.DataFrame({"user": ["c1", "c6", "c1"], "service": ["fast", "fast", "mid"]})
    before = week.predict(pairs).prediction
    with caplog.at_level("INFO"):
        week.update(CASES / "tripled.csv").save(tmp_path / "m.keras")
    assert (get_first_choices(week), "Slower: 'fast'" in caplog.text) == ({"mid"}, True)
    assert (week.predict(pairs).prediction / before).tolist() == pytest.approx([3, 3, 1], rel=0.1)
    pd.testing.assert_frame_equal(Predictor.load(tmp_path / "m.keras").rank(), week.rank())


@pytest.mark.parametrize("model", QUICK_MODELS)
@pytest.mark.parametrize(
    ("name", "first"), [("newest-first", "mid"), ("lossy", "mid"), ("timeouts", "mid"), ("client-offline", "fast")]
)
def test_a_fit_detects_the_incidents_in_its_log(name, first, model):
    assert get_first_choices(fit_case(name, model)) == {first}


def test_one_outlier_moves_little(week):
    assert get_first_choices(week.update(CASES / "spike.csv")) == {"fast"}
    assert "fast" in set(fit_case("one-fail").rank("c6", top=2).service)


def test_a_failure_costs_the_timeout_or_a_stated_default_that_is_no_threshold(week, caplog):
    with caplog.at_level("INFO"):
        assert fit_case("lossy").failure_cost == pytest.approx(410, abs=10)
    assert "a failed call costs 41" in caplog.text
    slow = pd.DataFrame({"client": ["c1"], "endpoint": ["far"], "ms": [9000]})
    assert week.update(slow).rank("c1").failures.sum() == 0
    ranking = fit_case("timeouts", timeout=1000).rank("c1").set_index("service").loc["fast"]
    assert ranking.failures > 0
    assert ranking.cost == pytest.approx(21 + ranking.failure_rate * (1000 - 21), rel=0.05)


def test_another_unit_stops_the_update_without_same_unit(week):
    before = week.rank()
    with pytest.raises(InputError, match=r"1,000 times smaller.*same_unit"):
        week.update(CASES / "seconds.csv")
    pd.testing.assert_frame_equal(week.rank(), before)
    assert week.update(CASES / "seconds.csv", same_unit=True).rank().probes.sum() > before.probes.sum()
    day = pd.read_csv(CASES / "week.csv").query("day == '2026-03-01' and endpoint == 'mid'")
    assert week.update(day.assign(day="2026-04-01", ms=day.ms * 500)).rank().age.min() == 0


def test_replaying_a_log_changes_nothing(week, caplog):
    before = week.update(CASES / "down.csv").rank()
    with caplog.at_level("INFO"):
        week.update(CASES / "week.csv").update(CASES / "down.csv")
    pd.testing.assert_frame_equal(week.rank(), before)
    assert "Took in 0 probes, and skipped 161" in caplog.text


def test_dates_and_counters_do_not_mix(week):
    with pytest.raises(InputError, match="time='none'"):
        week.update(pd.read_csv(CASES / "spike.csv").assign(day=8))


def test_a_misspelt_service_ranks_last_and_json_has_no_nan(model_path, capsys):
    run_in_process("rank", model_path, "--user", "c1", "--among", CASES / "misspelt.txt", "--format", "json")
    rows = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert [(row["service"], row["reason"], row["age"]) for row in rows] == [("slow", "", 0), ("fsat", "unknown", None)]


def test_suggest_names_unprobed_pairs_that_are_not_down(model_path, week, capsys):
    run_in_process("suggest", model_path, "--per-user", 3)
    assert capsys.readouterr().out.split() == ["user,service", "c6,fast"]
    assert week.update(CASES / "down.csv").suggest().empty


def test_two_updates_at_once_lose_no_probe(model_path, tmp_path):
    shutil.copy(model_path, model := tmp_path / "m.keras")
    log, stale = pd.read_csv(CASES / "down.csv"), Predictor.load(model)
    for user, user_log in log.groupby("client"):
        user_log.to_csv(tmp_path / f"{user}.csv", index=False)
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(
                lambda user: run_command("qos", "update", model, f"{user}.csv", "--out", model, cwd=tmp_path),
                ["c1", "c2", "c3"],
            )
        )
    assert Predictor.load(model).rank().probes.sum() == 161 + log.client.isin(["c1", "c2", "c3"]).sum()
    with pytest.raises(InputError, match="changed since it was loaded"):
        stale.update(CASES / "spike.csv").save(model)


def test_a_new_id_is_trained_again_on_more_pairs():
    cells = make_synthetic_matrix()
    log, new = make_log(cells), cells.user == 0
    predictor, user_log = Predictor.fit(log[~new], model=QUICK_MODELS["efm"]), log[new]
    errors = []
    for part in user_log[:1], user_log[1:20]:
        errors.append((predictor.update(part).predict(user_log[20:]).prediction - user_log[20:].value).abs().mean())
    assert errors[1] < errors[0] / 2


def test_a_format_1_model_follows_an_outage(tmp_path):
    predictor = Predictor.load(ROOT / "tests" / "fixtures" / "format-1.keras")
    best = predictor.rank(top=1)
    failing_service = best.service.mode()[0]
    predictor.update(best[["user"]].assign(service=failing_service, value=np.nan)).save(tmp_path / "m.keras")
    assert failing_service not in get_first_choices(Predictor.load(tmp_path / "m.keras"))


def test_probes_keep_their_times_beside_a_rule_for_repeats():
    predictor = fit_case("week", repeats="mean", time="day")
    assert get_first_choices(predictor.update(CASES / "down.csv")) == {"mid"}


def test_a_stale_copy_is_not_saved_over_an_update(model_path, tmp_path):
    stale = Predictor.load(model := shutil.copy(model_path, tmp_path))
    Predictor.load(model).update(CASES / "down.csv").save(model)
    with pytest.raises(InputError, match="changed since it was loaded"):
        stale.save(model)


def test_a_timeout_is_refused_where_higher_is_better():
    with pytest.raises(InputError, match="would fail its best probes"):
        fit_case("week", "efm", better="higher").update(CASES / "spike.csv", timeout=100)


def test_a_timeout_does_not_hide_another_unit_and_a_real_outage_is_taken():
    predictor, day = fit_case("week", "efm", timeout=1000), pd.read_csv(CASES / "week.csv").query("day == '2026-03-01'")
    with pytest.raises(InputError, match="another unit"):
        predictor.update(day.assign(day="2026-03-08", ms=day.ms * 1000))
    assert set(predictor.update(day.assign(day="2026-03-08", ms=1003)).rank().reason) == {"down"}


def test_an_update_follows_the_rule_for_zeros(tmp_path):
    fit_case("week", "efm", zeros="drop").save(tmp_path / "m.keras")
    assert get_first_choices(
        Predictor.load(tmp_path / "m.keras").update(pd.read_csv(CASES / "down.csv").assign(ms=0)[:1])
    ) == {"fast"}
