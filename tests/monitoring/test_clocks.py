"""Wrong clocks, late logs and replays, through `Predictor.update`."""

import numpy as np
import pandas as pd
import pytest
from adviser import get_first_choices, make_predictor
from probe_logs import LATENCIES, READ_OPTIONS, make_status_log, shift_clock

from qos_keras import InputError
from qos_keras.monitoring import history


@pytest.fixture
def predictor():
    return make_predictor(make_status_log(0, 20), timeout=1000, **READ_OPTIONS)


def get_reasons(predictor):
    return predictor.rank("fra").set_index("service").reason.to_dict()


def split_randomly(log, rng):
    cuts = np.sort(rng.choice(np.arange(1, len(log)), rng.integers(8), replace=False))
    return [log[start:end] for start, end in zip([0, *cuts], [*cuts, len(log)], strict=True)]


@pytest.mark.parametrize("seed", range(40))
def test_three_failing_clients_take_a_service_off_the_top_whatever_the_clocks_and_batches(seed):
    rng = np.random.default_rng(seed)
    clients = LATENCIES.index
    round_count, failing_clients = rng.integers(2, 20), rng.permutation(clients)[: rng.integers(3, 5)]
    last_round = make_status_log(19 + round_count, 1, "endpoint == 'a'", seed)
    last_round = last_round[(last_round.endpoint != "a") | last_round.client.isin(failing_clients)]
    log = pd.concat([make_status_log(0, 19 + round_count, seed=seed), last_round], ignore_index=True)
    true_time, fit_size = log.time.copy(), 20 * LATENCIES.size
    for client in clients:
        offsets = rng.uniform(-1, 1, 2) * rng.choice([0, 0.2, 2, 12, 9000], 2)
        is_changed = true_time >= rng.choice(true_time[fit_size:])
        log = shift_clock(log, (log.client == client) & ~is_changed, offsets[0])
        log = shift_clock(log, (log.client == client) & is_changed, offsets[1])

    predictor = make_predictor(log[:fit_size], timeout=1000, **READ_OPTIONS)
    assert get_first_choices(predictor)["fra"] == "a"
    for batch in split_randomly(log[fit_size:], rng):
        predictor.update(batch)
    assert "a" not in set(get_first_choices(predictor))
    assert predictor.rank().probes.sum() == len(log)


def test_a_clock_that_is_ahead_is_named_and_hides_no_outage(predictor, caplog):
    for log in make_status_log(20, 14, "endpoint == 'a'"), make_status_log(34, 1, "endpoint == 'a'"):
        predictor.update(shift_clock(log, log.client == "sin", 8))
        assert get_reasons(predictor)["a"] == "down"
        assert predictor.events[0] == {"event": "clock_skew", "user": "sin", "offset": 8 * 3600}
    assert "'sin' is 8:00:00 ahead" in caplog.text
    assert set(predictor.rank().age) == {0}


def test_stored_successes_from_the_future_hide_no_outage(predictor):
    log = make_status_log(20, 3)
    predictor.update(shift_clock(log, log.client == "sin", 8)).update(make_status_log(23, 10, "endpoint == 'a'"))
    assert get_reasons(predictor)["a"] == "down"


def test_a_mistyped_year_changes_no_age(predictor):
    log = make_status_log(20, 1)
    predictor.update(pd.concat([log, shift_clock(log[-1:], log.client == "sin", 365 * 24)]))
    assert set(predictor.rank().age) == {0}
    predictor.update(make_status_log(21, 4, "endpoint == 'd'"))
    assert (get_reasons(predictor)["d"], set(predictor.rank().age)) == ("down", {0})


def test_a_log_whose_clocks_are_all_behind_is_taken_in(predictor):
    assert get_reasons(predictor.update(make_status_log(-3, 4, "endpoint == 'a'")))["a"] == "down"


def test_each_client_may_send_its_own_log_of_the_same_period(predictor):
    log = pd.concat([make_status_log(20, 11), make_status_log(31, 1, "endpoint == 'a'")])
    for _, client_log in log.groupby("client"):
        predictor.update(client_log)
        assert not [event for event in predictor.events if event["event"] == "clock_skew"]
    assert (get_reasons(predictor)["a"], set(predictor.rank().age)) == ("down", {0})


@pytest.mark.parametrize("order", ["newest first", "by endpoint", "files reversed"])
def test_rows_out_of_order_are_no_clock_change(predictor, order):
    parts = make_status_log(20, 3), make_status_log(40, 3, "endpoint == 'a'")
    log = {
        "newest first": pd.concat(parts)[::-1],
        "by endpoint": pd.concat(parts).sort_values("endpoint", kind="stable"),
        "files reversed": pd.concat(parts[::-1]),
    }[order]
    assert get_reasons(predictor.update(log))["a"] == "down"
    assert not [event for event in predictor.events if event["event"] == "clock_skew"]


def test_a_replay_changes_nothing_even_after_its_probes_were_discarded(predictor):
    outage = make_status_log(20, 3, "endpoint == 'a'")
    expected = predictor.update(outage).update(make_status_log(23, 400)).rank()
    pd.testing.assert_frame_equal(predictor.update(outage).rank(), expected)


def test_a_growing_log_is_counted_once(predictor):
    log = make_status_log(0, 60)
    log = pd.concat([make_status_log(0, 20), shift_clock(log, (log.client == "sin") & (log.index < 400), 8)[320:]])
    for round_count in 23, 27, 45, 60:
        predictor.update(log[: round_count * LATENCIES.size])
        assert set(predictor.rank().probes) == {round_count}


def test_an_old_log_that_cannot_be_told_from_a_replay_stops(monkeypatch):
    monkeypatch.setattr(history, "_SAMPLE_SIZE", 1)
    predictor = make_predictor(make_status_log(0, 400), **READ_OPTIONS)
    with pytest.raises(InputError, match="either a replay or from a clock that is behind"):
        predictor.update(make_status_log(5, 1, "endpoint == 'a'"))
