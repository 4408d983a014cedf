"""Silence, partial probing and changed formats, through `Predictor.update`."""

import numpy as np
import pandas as pd
import pytest
from adviser import get_first_choices, make_predictor
from probe_logs import READ_OPTIONS, make_status_log

from qos_keras import InputError


@pytest.fixture
def predictor():
    return make_predictor(make_status_log(0, 20), timeout=1000, **READ_OPTIONS)


def scale_endpoint(log, endpoint, factor):
    return log.assign(ms=log.ms * np.where(log.endpoint == endpoint, factor, 1))


def test_a_client_that_fails_on_the_only_services_it_probes_gets_another(predictor):
    log = make_status_log(20, 10, "client == 'fra'").query("client != 'fra' or endpoint in ('a', 'b')")
    ranking = predictor.update(log).rank("fra")
    assert ranking[["service", "reason"]].to_numpy().tolist() == [["c", ""], ["d", ""], ["a", "down"], ["b", "down"]]
    assert get_first_choices(predictor)["lon"] == "a"


def test_a_log_in_which_everything_failed_is_taken_in(predictor):
    assert set(predictor.update(make_status_log(20, 4, "ms > 0")).rank().reason) == {"down"}


def test_a_log_without_rows_changes_nothing(predictor, tmp_path):
    (path := tmp_path / "empty.csv").write_text("time,client,endpoint,ms,status\n")
    expected = predictor.rank()
    pd.testing.assert_frame_equal(predictor.update(path).rank(), expected)
    assert predictor.events == []


def test_a_retired_endpoint_is_stale_until_it_is_probed_again(predictor):
    ranking = predictor.update(make_status_log(20, 300).query("endpoint != 'a'")).rank("fra")
    assert (ranking.service.tolist(), ranking.reason.iloc[-1]) == (list("bcda"), "stale")
    assert {"event": "stale", "service": "a"} in predictor.events
    assert predictor.suggest("fra").service.tolist() == ["a"]
    assert get_first_choices(predictor.update(make_status_log(320, 1)))["fra"] == "a"


def test_a_client_that_probes_less_often_has_no_stale_pairs():
    log = make_status_log(0, 400)
    is_probed = (log.endpoint != "a") | (log.index // 16 % 100 == 0)
    assert set(make_predictor(log[is_probed], **READ_OPTIONS).rank().reason) == {""}


def test_after_a_silence_the_first_probe_outweighs_the_history(predictor):
    log = scale_endpoint(make_status_log(20 + 30 * 288, 1), "a", 5)
    assert get_first_choices(predictor.update(log))["fra"] == "b"


def test_a_renamed_status_column_stops_the_update(predictor):
    with pytest.raises(InputError, match="status"):
        predictor.update(make_status_log(20, 4, "endpoint == 'a'").rename(columns={"status": "code"}))


def test_one_endpoint_in_another_unit_stops_the_update(predictor):
    with pytest.raises(InputError, match=r"service 'd' are about .* times smaller.*same_unit"):
        predictor.update(scale_endpoint(make_status_log(20, 3), "d", 0.001))


def test_throughput_is_not_merged_into_response_times(predictor):
    with pytest.raises(InputError, match="holds response times"):
        predictor.update(make_status_log(20, 1), attribute="tp")


def test_a_failure_costs_at_least_what_failed_probes_took():
    log = make_status_log(0, 20).query("endpoint in ('a', 'b') and client in ('fra', 'lon')")
    log.loc[(log.endpoint == "a") & (log.index // 16 % 5 == 2), ["ms", "status"]] = 1000, 504
    predictor = make_predictor(log, **READ_OPTIONS)
    assert (predictor.failure_cost, set(get_first_choices(predictor))) == (1000, {"b"})


def test_a_rule_for_repeats_keeps_the_time():
    log = pd.concat([make_status_log(0, 20), make_status_log(20, 4, "endpoint == 'a'")])
    ranking = make_predictor(log, repeats="p95", **READ_OPTIONS).rank("fra").set_index("service")
    assert ranking.reason["a"] == "down"
    assert ranking.value["b"] == log.query("client == 'fra' and endpoint == 'b'").ms.quantile(0.95)
