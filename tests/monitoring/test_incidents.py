"""Rankings on noisy simulated logs. No result here may depend on trained networks."""

import numpy as np
import pandas as pd
import pytest
from adviser import get_first_choices, make_predictor
from probe_logs import SERVICE_COUNT, ProbeSimulator, inject_fault

from qos_keras.data.probes import ProbeLog
from qos_keras.monitoring.history import History
from qos_keras.monitoring.timeline import HISTORY_LENGTH, Timeline

SCENARIOS = [(seed, noise, has_jitter) for seed, noise in enumerate((0.05, 0.15, 0.3)) for has_jitter in (False, True)]
scenarios = pytest.mark.parametrize(("seed", "noise", "has_jitter"), SCENARIOS)


@scenarios
@pytest.mark.parametrize("length", [1, 2 * HISTORY_LENGTH])
def test_an_outage_takes_one_round_and_a_recovery_three(seed, noise, has_jitter, length):
    simulator = ProbeSimulator(seed, noise, has_jitter)
    predictor = make_predictor(simulator.sample_rounds(20))
    log = simulator.sample_rounds(length)
    log = log[(log.service != "s0") | log.user.isin(["u1", "u2", "u3"])]
    ranking = predictor.update(inject_fault(log, log.service == "s0")).rank()
    assert set(ranking[ranking.service == "s0"][["rank", "reason"]].itertuples(index=False)) == {
        (SERVICE_COUNT, "down")
    }
    assert "s0" not in set(get_first_choices(predictor.update(simulator.sample_rounds(1))))
    assert set(get_first_choices(predictor.update(simulator.sample_rounds(1)).update(simulator.sample_rounds(1)))) == {
        "s0"
    }


@scenarios
def test_two_rounds_move_the_ranking_and_move_it_back(seed, noise, has_jitter):
    simulator = ProbeSimulator(seed, noise, has_jitter)
    predictor = make_predictor(simulator.sample_rounds(40))
    log = simulator.sample_rounds(2)
    ranking = predictor.update(inject_fault(log, log.service == "s0", 3)).rank()
    assert set(get_first_choices(predictor)) == {"s1"}
    assert set(ranking[ranking.service == "s0"].reason) == {"slower"}
    assert set(get_first_choices(predictor.update(simulator.sample_rounds(3)))) == {"s0"}


@scenarios
def test_loss_and_slow_tails_cost_and_reach_a_client_that_never_probed(seed, noise, has_jitter):
    for factor, reason in (np.nan, "loses calls"), (100, "slow tail"):
        simulator = ProbeSimulator(seed, noise, has_jitter)
        log = simulator.sample_rounds(8)
        predictor = make_predictor(
            inject_fault(log, (log.service == "s0") & ((log.time // 60 + log.user.str[1].astype(int)) % 5 < 2), factor)
        )
        assert "s0" not in set(get_first_choices(predictor))
        assert predictor.rank(["u0"]).set_index("service").reason["s0"] == reason


@scenarios
@pytest.mark.parametrize("factor", [np.nan, 15, 1e6])
def test_one_outlier_moves_no_first_choice(seed, noise, has_jitter, factor):
    simulator = ProbeSimulator(seed, noise, has_jitter)
    predictor, log = make_predictor(simulator.sample_rounds(7)), simulator.sample_rounds(1)
    assert set(
        get_first_choices(predictor.update(inject_fault(log, (log.user == "u1") & (log.service == "s0"), factor)))
    ) == {"s0"}


@scenarios
def test_a_client_that_is_offline_or_blocked_affects_no_other_client(seed, noise, has_jitter):
    simulator = ProbeSimulator(seed, noise, has_jitter)
    log = simulator.sample_rounds(10)
    offline = (log.user == "u1") & (log.time >= 4 * 60)
    predictor = make_predictor(inject_fault(log, offline | ((log.user == "u2") & (log.service == "s0"))))
    assert get_first_choices(predictor)[lambda first: first != "s0"].to_dict() == {"u2": "s1"}
    assert predictor.rank(["u0", "u1"]).failure_rate.max() < 0.02


def test_a_single_client_sees_its_own_incidents():
    simulator = ProbeSimulator(0, 0.1)
    predictor, log = (
        make_predictor(simulator.sample_rounds(10).query("user == 'u1'")),
        simulator.sample_rounds(2).query("user == 'u1'"),
    )
    assert get_first_choices(predictor.update(inject_fault(log, log.service == "s0", 3)))["u1"] == "s1"
    log = simulator.sample_rounds(3).query("user == 'u1'")
    assert predictor.update(inject_fault(log, log.service == "s1")).rank().iloc[-1].reason == "down"
    assert get_first_choices(predictor.update(simulator.sample_rounds(3).query("user == 'u1'")))["u1"] == "s0"


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [3, 10, 60])
def test_on_quiet_logs_regret_is_no_worse_than_by_each_pairs_median(rounds):
    totals = np.zeros(2)
    for seed in range(40):
        simulator = ProbeSimulator(seed, 0.3, loss_rate=0.01, ratio=1.06)
        log = simulator.sample_rounds(rounds).query("user != 'u0'")
        regret = simulator.levels / simulator.levels.min(axis=1, keepdims=True) - 1
        choices = (
            get_first_choices(make_predictor(log)),
            log.groupby(["user", "service"]).value.median().unstack().idxmin(axis=1),
        )
        totals += [sum(regret[int(user[1]), int(service[1])] for user, service in rule.items()) for rule in choices]
    regret_of_rank, regret_of_median = totals
    assert regret_of_rank <= regret_of_median


def test_for_throughput_a_failure_delivers_nothing():
    log = ProbeSimulator(0, 0.05, ratio=1.2).sample_rounds(10)
    assert set(get_first_choices(make_predictor(log, "higher"))) == {"s5"}
    ranking = make_predictor(inject_fault(log, (log.service == "s5") & (np.arange(len(log)) % 5 < 2)), "higher").rank()
    assert set(ranking[ranking["rank"] == 1].service) == {"s4"}
    assert ranking.cost.to_numpy() == pytest.approx(-(ranking.value * (1 - ranking.failure_rate)), rel=0.1)


def test_neither_the_unit_of_time_nor_the_order_of_rows_matters():
    log = ProbeSimulator(0, 0.2, has_jitter=True, loss_rate=0.1).sample_rounds(12)
    other = log.assign(time=log.time * 1000).sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(make_predictor(log).rank(), make_predictor(other).rank())


def test_a_log_without_time_is_one_later_round_and_may_come_first():
    simulator = ProbeSimulator(0, 0.1)
    predictor, log = make_predictor(simulator.sample_rounds(5).drop(columns="time")), simulator.sample_rounds(1)
    assert set(get_first_choices(predictor.update(inject_fault(log, log.service == "s0")))) == {"s1"}
    for _ in range(3):
        predictor.update(simulator.sample_rounds(1).drop(columns="time"))
    assert set(get_first_choices(predictor)) == {"s0"}
    assert set(predictor.rank(["u1"]).age) == {0}


@pytest.mark.parametrize("probes_per_time", [1, 5, 100])
def test_the_history_is_bounded_and_recognizes_every_row_of_its_log(probes_per_time):
    rng = np.random.default_rng(0)
    value = np.where(rng.random(3000) < 0.2, np.nan, rng.lognormal(size=3000).round(1))
    probes = ProbeLog(np.arange(3000) % 2, np.zeros(3000, int), value, np.arange(3000) // (2 * probes_per_time) * 1.0)
    timeline = Timeline.from_probes(probes)
    assert timeline.count.sum() == 3000
    assert np.nansum(timeline.value * timeline.count) == pytest.approx(np.nansum(value))
    assert len(timeline.select_recent_rows()) < 2 * 2 * HISTORY_LENGTH
    assert (
        History.from_timeline(timeline, "counter")
        .mark_replays(Timeline.from_probes(probes[rng.permutation(3000)]))
        .all()
    )


@pytest.mark.parametrize("ahead", [2, 24])
def test_a_clock_that_is_ahead_hides_no_outage(ahead):
    simulator = ProbeSimulator(0, 0.05)

    def shift_clock(log):
        return log.assign(time=log.time + 60 * ahead * (log.user == "u1"))

    predictor, log = make_predictor(shift_clock(simulator.sample_rounds(10))), shift_clock(simulator.sample_rounds(1))
    assert set(predictor.update(inject_fault(log, log.service == "s0")).rank().query("service == 's0'").reason) == {
        "down"
    }


def test_the_slow_tail_of_throughput_is_relative_to_each_pairs_level():
    rows = [
        (time, user, service, value / (10 if service == "x" and time % 4 == 0 else 1))
        for time in range(16)
        for user, service, value in (("a", "x", 1000), ("a", "y", 5), ("b", "x", 20), ("b", "y", 5))
    ]
    ranking = make_predictor(pd.DataFrame(rows, columns=["time", "user", "service", "value"]), "higher").rank(["b"])
    assert ranking.service.tolist() == ["x", "y"] and ranking.cost.iloc[0] == pytest.approx(-15.5, rel=0.2)


def test_near_ties_do_not_flap_and_a_clear_gain_moves_the_choice():
    simulator = ProbeSimulator(0, 0.2, ratio=1.01)
    predictor, change_count = make_predictor(simulator.sample_rounds(16).query("user != 'u0'")), 0
    cheapest, cheapest_change_count = get_first_choices(predictor), 0
    for _ in range(30):
        ranking = predictor.update(simulator.sample_rounds(1).query("user != 'u0'")).rank()
        change_count += sum(event["event"] == "first_choice" for event in predictor.events)
        previous, cheapest = cheapest, ranking.sort_values("cost").groupby("user").service.first()
        cheapest_change_count += (cheapest != previous).sum()
    assert change_count <= cheapest_change_count / 3
    log = simulator.sample_rounds(3).query("user != 'u0'")
    assert set(get_first_choices(predictor.update(inject_fault(log, log.service == "s5", 0.5)))) == {"s5"}


def test_an_outage_early_in_a_long_log_is_forgotten_and_a_late_one_is_not():
    log = ProbeSimulator(0, 0.1).sample_rounds(1000)
    is_early, is_late = log.time.between(6000, 12_000), log.time == log.time.max()
    ranking = make_predictor(
        inject_fault(log, (is_early & (log.service == "s0")) | (is_late & (log.service == "s1")))
    ).rank(["u1"])
    assert ranking[["service", "reason"]].iloc[[0, -1]].to_numpy().tolist() == [["s0", ""], ["s1", "down"]]


def test_the_slo_probability_is_calibrated_and_counts_failures():
    simulator = ProbeSimulator(0, 0.3, loss_rate=0.1, ratio=1.2)
    predictor, later = make_predictor(simulator.sample_rounds(40)), simulator.sample_rounds(300)
    expected = (later.value <= 30).groupby([later.user, later.service]).mean()
    errors = (predictor.rank(slo=30).set_index(["user", "service"]).slo_probability - expected).dropna()
    assert abs(errors.mean()) < 0.03
    assert errors.abs().mean() < 0.08
    log = simulator.sample_rounds(3)
    ranking = predictor.update(inject_fault(log, log.service == "s0")).rank("u1", slo=1000)
    assert ranking.slo_probability.is_monotonic_decreasing
    assert (ranking.service.iloc[-1], ranking.slo_probability.iloc[-1]) == ("s0", pytest.approx(0.05, abs=0.01))


def test_a_throughput_slo_is_a_lower_bound():
    ranking = make_predictor(ProbeSimulator(0, 0.05).sample_rounds(20), "higher").rank("u1", slo=105)
    assert dict(zip(ranking.service, ranking.slo_probability.round(1), strict=True)) == {
        "s5": 1,
        "s4": 1,
        "s3": 0,
        "s2": 0,
        "s1": 0,
        "s0": 0,
    }
