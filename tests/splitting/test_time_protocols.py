"""`toolkit` by slot and `forecast`: the splits, the walk and the scores."""

import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import make_dataset, make_synthetic_matrix
from timed_logs import make_dataset_from_rows, make_drifting_dataset, make_timed_dataset, replace_values

import qos_keras as qk
from qos_keras.data.dataset import TimeAxis
from qos_keras.data.time_slots import compute_slot_starts
from qos_keras.evaluation.exchange import write_splits
from qos_keras.evaluation.runner import create_runner
from qos_keras.evaluation.sweep import Sweep
from qos_keras.models.fitted import FittedModel
from qos_keras.models.protocols import TemporalPredictor
from qos_keras.splitting.protocols import Split, summarize_dataset
from qos_keras.splitting.splits import compute_training_size
from qos_keras.splitting.validation import split_validation

DATA = make_drifting_dataset()


def get_probe_keys(probes):
    return set(zip(probes.time.tolist(), probes.user.tolist(), probes.service.tolist(), strict=True))


def test_slot_starts_are_distinct_times_or_equal_periods():
    assert compute_slot_starts(np.repeat([40.0, 1, 2], 12)).tolist() == [1, 2, 40]
    for time in np.linspace(0, 128, 300), np.repeat(np.linspace(0, 128, 2000), 12):
        assert compute_slot_starts(time).tolist() == list(range(0, 128, 2))


def test_toolkit_splits_each_slot_as_python_2_did():
    train, test = qk.split(DATA, 0.1, run=3, protocol="toolkit")
    trained, tested = set(), set()
    for slot in range(12):
        cells = sorted(get_probe_keys(DATA.probes[(DATA.probes.time == slot) & ~np.isnan(DATA.probes.value)]))
        draw = random.Random(3 + 100 * slot).random
        for i in range(len(cells) - 1, 0, -1):
            j = int(draw() * (i + 1))
            cells[i], cells[j] = cells[j], cells[i]
        _, users, services = zip(*cells[:40], strict=True)
        trained |= set(cells[:40])
        tested |= {cell for cell in cells[40:] if cell[1] in users and cell[2] in services}
    assert (get_probe_keys(train.probes), get_probe_keys(test.rows)) == (trained, tested)
    assert len(train.frame()) == compute_training_size(summarize_dataset(DATA), Split("toolkit", 0.1, 3)) == 480
    medians = train.frame().groupby(["user", "service"]).value.median()
    pairs = train.observations.to_frame().set_index(["user", "service"]).value
    pd.testing.assert_series_equal(pairs.sort_index(), medians)


def test_toolkit_reduces_repeats_within_a_slot():
    rows = [(u, s, t, value + t) for u in range(3) for s in range(3) for t in (0, 7) for value in (1, 2, 9, np.nan)]
    both = pd.concat([part.frame() for part in qk.split(make_dataset_from_rows(rows), 0.8, protocol="toolkit")])
    assert len(both) == 18 and (both.value == 2 + both.time).all()


@pytest.mark.parametrize("protocol", ["paper", "toolkit", "cold-users"])
def test_non_temporal_splits_ignore_time(protocol):
    data = replace(DATA, time_axis=TimeAxis(is_slotted=protocol != "toolkit"))
    plain = data.select_pairs(data.observations)
    for actual, expected in zip(*(qk.split(dataset, 0.5, protocol=protocol) for dataset in (data, plain)), strict=True):
        assert actual.probes is None and actual.frame().equals(expected.frame())
    keys = {Sweep(protocol, 1).make_trials(dataset, ["imean"], [0.5])[0].key for dataset in (data, plain)}
    assert len(keys) == 1


def test_a_forecast_accounts_for_every_later_probe_and_trains_on_earlier_ones():
    train, test = qk.split(DATA, 0.3, protocol="forecast")
    assert set(train.probes.time) == set(range(9)) and np.isnan(train.probes.value).any()
    assert len(train.probes) == pytest.approx(
        compute_training_size(summarize_dataset(DATA), Split("forecast", 0.3, 0)), rel=0.1
    )
    seen, unseen = get_probe_keys(test.forecast.seen), get_probe_keys(test.rows)
    assert not seen & unseen and seen | unseen == get_probe_keys(DATA.probes[DATA.probes.time >= 9])
    assert list(test.frame()) == ["user", "service", "time", "value"]
    assert get_probe_keys(qk.split(DATA, 0.3, 1, "forecast")[0].probes) != get_probe_keys(train.probes)


@pytest.mark.parametrize("protocol", ["toolkit", "forecast"])
def test_split_is_independent_of_row_order(protocol):
    shuffled = make_timed_dataset(DATA.probes[np.random.default_rng(0).permutation(len(DATA.probes))])
    for actual, expected in zip(
        *(qk.split(dataset, 0.3, protocol=protocol) for dataset in (DATA, shuffled)), strict=True
    ):
        assert actual.frame().equals(expected.frame())


class ProbeCounter:
    """It answers with the number of probes that it has taken in, and the latest of their times."""

    def __init__(self, count=0, latest=-1.0):
        self.count, self.latest = count, latest

    def predict_columns(self, user, service, time, quantiles=()):
        return {"prediction": np.full(len(user), float(self.count)), "latest": np.full(len(user), self.latest)}

    def with_probes(self, probes):
        return ProbeCounter(self.count + len(probes), probes.time.max())


def test_walk_forward_reveals_a_slot_only_after_predicting_it():
    time = np.random.default_rng(0).uniform(0, 64, len(DATA.probes))
    time[(time > 52) & (time < 55)], time[:2] = 3.5, (0, 64)  # a gap leaves some periods empty
    train, test = qk.split(make_timed_dataset(replace(DATA.probes, time=time)), 0.3, protocol="forecast")
    assert train.probes.time.max() < 48 <= test.rows.time.min()
    predictions = FittedModel({}, train.observations, ProbeCounter()).in_full(test)
    period = np.minimum(np.floor(test.rows.time), 63)
    assert (predictions["latest"] < period).all()
    assert (predictions["prediction"] == (test.forecast.seen.time < period[:, None]).sum(axis=1)).all()


def test_a_model_without_time_gives_each_probe_its_pairs_answer():
    for density, data in (0.3, DATA), (0.9, make_drifting_dataset(slots=4)):
        train, test = qk.split(data, density, protocol="forecast")
        fitted = qk.model("uipcc").fit(train)
        assert not isinstance(fitted.predictor, TemporalPredictor)
        np.testing.assert_array_equal(fitted.predict(test), fitted.predict(test.frame()[["user", "service"]]))


def test_toolkit_averages_the_slots_metrics():
    test = qk.split(DATA, 0.1, protocol="toolkit")[1]
    slots = test.frame().assign(error=lambda rows: (rows.value - 1).abs()).groupby("time").error
    scores = qk.score(test, np.ones(len(test)))
    assert scores["mae"] == pytest.approx(slots.mean().mean(), rel=1e-12)
    assert scores["rmse"] == pytest.approx(slots.apply(lambda e: (e**2).mean() ** 0.5).mean(), rel=1e-12)


@pytest.mark.parametrize("attribute", ["rt", "tp"])
def test_a_forecasts_errors_are_over_successes_and_its_choices_over_all(attribute):
    """In each of two later slots, one user has 20 unseen services. Service 0 fails, and service s takes s + time."""
    rows = [(0, s, t, s + t if s else np.nan) for s in range(20) for t in range(8)]
    data = make_dataset_from_rows(rows, timeout=50.0, attribute=attribute)
    test = qk.split(data, 0.3, protocol="forecast")[1]
    test = replace(test, probes=data.probes[data.probes.time >= 6])
    service, time = test.rows.service, test.rows.time
    prediction = np.where(service > 0, service + time + 1, 0 if attribute == "rt" else 99)
    scores = qk.score(test, prediction)
    assert (scores["mae"], scores["failed_choices"]) == (1, 1)
    assert scores["regret"] == (50 - 7.5 if attribute == "rt" else 25.5)
    predictions = {"prediction": prediction, "lower": prediction - 1.0 * (service < 10), "upper": prediction + 1.0}
    scores = qk.score(test, predictions | {"cost": np.abs(service - 4), "failure_rate": np.full(40, 0.1)})
    assert (scores["regret"], scores["failed_choices"]) == (3 if attribute == "rt" else 15, 0)
    assert scores["coverage"] == pytest.approx(9 / 19)
    assert scores["brier"] == pytest.approx((0.81 + 19 * 0.01) / 20)


def test_failure_cost_without_timeout_comes_from_the_training_set():
    train, test = qk.split(replace(DATA, timeout=None), 0.3, protocol="forecast")
    assert test.forecast.failure_cost == train.failure_cost > train.observations.value.max()


def test_validation_is_later_than_training_in_a_forecast():
    train = qk.split(DATA, 0.3, protocol="forecast")[0]
    fitting, validation = split_validation(train, 0)
    assert (set(fitting.probes.time), set(validation.rows.time)) == (set(range(6)), {6, 7, 8})
    assert get_probe_keys(fitting.probes) | get_probe_keys(validation.rows) == get_probe_keys(train.probes)
    whole = split_validation(DATA, 0, uses_time=True)
    assert whole[0].probes.time.max() < whole[1].rows.time.min()
    assert split_validation(DATA, 0)[0].probes is None


@pytest.mark.parametrize("protocol", ["toolkit", "forecast"])
def test_a_search_finds_that_the_latest_probe_follows_a_trend_best(protocol):
    data = replace_values(DATA, DATA.probes.value * 1.5**DATA.probes.time)
    fitted = qk.model("recent-median", window=[9, 1, 4]).fit(qk.split(data, 0.5, protocol=protocol)[0])
    assert fitted.settings == {"window": 1} and len(fitted.notes["search"]) == 3


def test_temporal_trial_key_depends_on_single_probes():
    reversed_ = make_timed_dataset(replace(DATA.probes, time=11 - DATA.probes.time), timeout=20.0)
    others = DATA, reversed_, replace(DATA, timeout=30.0)
    assert len({summarize_dataset(data).fingerprint for data in others}) == 1
    for protocol in "toolkit", "forecast":
        assert len({Sweep(protocol, 1).make_trials(data, ["imean"], [0.3])[0].key for data in others}) == 3


def test_workers_get_probes_only_for_a_split_by_time(tmp_path):
    for protocol in "paper", "forecast":
        runner = create_runner(tmp_path, [DATA], Sweep(protocol, 1).make_trials(DATA, ["imean"], [0.3]), 1, None, "cpu")
        assert runner.datasets[summarize_dataset(DATA).fingerprint].has_time == (protocol == "forecast")


def test_temporal_errors():
    plain = make_dataset(make_synthetic_matrix())
    train, test = qk.split(DATA, 0.3, protocol="forecast")
    for call, message in [
        (lambda: qk.split(plain, 0.3, protocol="forecast"), "needs time.*time='COLUMN'"),
        (lambda: qk.evaluate(plain, "imean", protocol="forecast"), "needs time"),
        (lambda: qk.evaluate(DATA, "imean,pair-mean"), "pair-mean needs probes with their times"),
        (lambda: qk.model("pair-mean").fit(plain), "pair-mean needs probes with their times"),
        (lambda: qk.split(make_drifting_dataset(slots=1), 0.3, protocol="forecast"), "has one time"),
        (lambda: qk.split(DATA, 0.999, protocol="toolkit"), "4,800 probes in 12 slot"),
        (
            lambda: qk.split(replace_values(DATA, np.where(DATA.probes.time < 9, np.nan, 1)), 0.3, 0, "forecast"),
            "to train",
        ),
        (lambda: qk.model("imean").fit(test), "its test set"),
        (lambda: qk.split(test, 0.5), "cannot be split again"),
        (lambda: qk.score(test, {"cost": np.ones(len(test))}), "must have the key"),
        (lambda: qk.model("pair-mean").fit(train).predict(test.frame().assign(time="noon")), "takes numbers"),
    ]:
        with pytest.raises(qk.InputError, match=message):
            call()


@pytest.mark.parametrize("protocol", ["toolkit", "forecast"])
def test_evaluate_python_and_outside_predictions_agree(protocol, tmp_path):
    twice = np.r_[np.arange(len(DATA.probes)), np.arange(4500, 4800)]  # some pairs have two probes at one time
    data = make_timed_dataset(replace(DATA.probes, time=1.7e9 + DATA.probes.time / 7)[twice], timeout=20.0)
    train, test = qk.split(data, 0.3, protocol=protocol)
    fitted = qk.model("pair-mean").fit(train)
    write_splits(data, [Split(protocol, 0.3, 0)], tmp_path)
    table = pd.read_csv(tmp_path / "test_0.3_0.csv").assign(prediction=fitted.predict(test))
    table[::-1].to_csv(tmp_path / "predictions_0.3_0.csv", index=False)
    if protocol == "forecast":
        seen = pd.read_csv(tmp_path / "seen_0.3_0.csv")
        assert len(seen) == len(test.forecast.seen) and set(seen.slot) == set(table.slot) == {9, 10, 11}
    rows = qk.evaluate(data, "pair-mean", densities=0.3, runs=1, protocol=protocol, outside={"O": tmp_path}, jobs=1)
    for predictions, row in (fitted.predict(test), 0), (fitted.in_full(test), 0), (table, 1):
        scores = qk.score(test, predictions)
        assert scores == pytest.approx(rows.loc[row, list(scores)].to_dict())
    assert ("brier" in rows) == (protocol == "forecast") and rows.n_train[0] == len(train.frame())
    for invalid, message in [
        (table[1:], "1 pair.s. that are missing, such as user '0' and service '.*' at 17"),
        (pd.concat([table, table[:1]]), "stand twice"),
        (table.assign(time=table.time + 0.01), "not test pairs"),
        (table.drop(columns="time"), "user, service, time and prediction"),
    ]:
        with pytest.raises(qk.InputError, match=message):
            qk.score(test, invalid)
