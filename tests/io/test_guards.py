"""Logs whose direction, loss, time or column alignment must not be guessed."""

import json
import time
import zipfile
from itertools import product

import numpy as np
import openpyxl
import pandas as pd
import pytest
from table_files import list_probes, use_command_line_mode, write_file  # noqa: F401

from qos_keras import InputError, Predictor, load
from qos_keras.data.features import FeatureEncoder
from qos_keras.datasets import sources
from qos_keras.io.direction import find_undirected_name
from qos_keras.io.queries import read_predictions
from qos_keras.options import ReadOptions

MARCH_1 = 1772323200
LATENCIES = {"api-a": 20.0, "api-b": 50.0, "api-c": 90.0}
PROBES = [
    (user, service, value + hour)
    for hour, user, (service, value) in product(range(2), ["oslo", "lima", "pune"], LATENCIES.items())
]
LOG = pd.DataFrame(PROBES, columns=["client", "endpoint", "ms"])
EPOCHS = MARCH_1 + 3600 * (np.arange(18) // 9)
DATES = pd.to_datetime(EPOCHS, unit="s")
COLUMNS = "client,endpoint,ms"
QUICK_MODEL = {"model": "efm[size=2]", "epochs": 1}


def write_log(**columns):
    return write_file(LOG.assign(**columns).to_csv(index=False))


def write_json_lines(records):
    return write_file("".join(json.dumps(record) + "\n" for record in records), "log.jsonl")


def load_update(source, fitted, **options):
    return sources.load(source, ReadOptions(**options), fit_options=fitted.read_options)


@pytest.mark.parametrize(
    "name",
    ["Download", "upload_speed", "score", "mos", "rate", "availability", "MB/s", "req_per_sec", "requests_sec", "bytes",
     "uptime_seconds", "ping_score", "download.value", "bytes/ms", "result", "Zeit"],
)  # fmt: skip
def test_fit_requires_a_direction_for_an_unknown_name(name):
    log = LOG.rename(columns={"ms": name})
    for data in log, load(log):
        with pytest.raises(InputError, match="--better lower or --better higher"):
            Predictor.fit(data)
    assert find_undirected_name(load(log, attribute="rt")) is None


@pytest.mark.parametrize(
    "name",
    ["value", "avg", "95%", "0", "ms", "rtt_s", "avgRTT", "Latency (ms)", "time-taken", "time_total", "elapsed", "tp99",
     "duration", "ping", "download_ms", "upstream_response_time", "total_s", "seconds", "delay_µs", "data.value"],
)  # fmt: skip
def test_durations_and_neutral_names_need_no_direction(name):
    assert find_undirected_name(load(LOG.rename(columns={"ms": name}))) is None


@pytest.mark.parametrize(("metric", "expected"), [("http_req_duration", None), ("download", "download")])
def test_a_metric_rule_names_a_neutral_value(metric, expected):
    log = LOG.rename(columns={"ms": "metric_value"}).assign(metric_name=metric)
    assert find_undirected_name(load(log, columns="1,2,3", where=f"metric_name={metric}")) == expected


@pytest.mark.slow
def test_update_keeps_the_direction():
    log = LOG.rename(columns={"ms": "Download"})
    Predictor.fit(log, better="higher", **QUICK_MODEL).save("model.keras")
    assert Predictor.load("model.keras").update(log).rank("oslo").service.tolist() == ["api-c", "api-b", "api-a"]


@pytest.mark.parametrize(
    ("columns", "name"),
    [
        ({"packet_loss": [80, 0, 0] * 6}, "packet_loss"),
        ({"Loss%": ["80.0%", "0.0%", "0.0%"] * 6}, "Loss%"),
        ({"lostPackets": 2}, "lostPackets"),
        ({"sent": 5, "rcvd": [1, 5, 5] * 6}, "rcvd"),
        ({"packets_transmitted": 5, "packets_received": 4}, "packets_received"),
        ({"replies": [1, 5, 5] * 6}, "replies"),
        ({"hop": [1, 2] * 9}, "hop"),
        ({"hopNumber": [1, 2] * 9}, "hopNumber"),
    ],
)
def test_loss_and_hops_are_rejected(columns, name):
    with pytest.raises(InputError, match=f"'{name}'.*(--ok {name}=VALUES|last hop).*--ignore {name}"):
        load(write_log(**columns), columns=COLUMNS)
    assert list_probes(load("log.csv", columns=COLUMNS, ignore=name)) == PROBES


@pytest.mark.parametrize(
    "columns",
    [{"loss": "0.0%"}, {"sent": [3, 5] * 9, "rcvd": [3, 5] * 9}, {"sentBytes": 9, "bytes_received": range(18)},
     {"ttl": range(18)}, {"shop": range(18)}],
)  # fmt: skip
def test_columns_that_show_no_loss_are_accepted(columns):
    assert list_probes(load(write_log(**columns), columns=COLUMNS)) == PROBES


def make_atlas_pings():
    """Make pings in which `api-a` is the fastest, and answers one packet in three."""
    return write_json_lines(
        {"prb_id": user, "dst_name": service, "avg": value, "sent": 3, "rcvd": 1 if service == "api-a" else 3}
        | {"ttl": int(value), "timestamp": int(epoch), "stored_timestamp": int(epoch) + 9, "result": [{"rtt": value}]}
        for (user, service, value), epoch in zip(PROBES, EPOCHS, strict=True)
    )


@pytest.mark.slow
def test_ripe_atlas_recipe_ranks_a_lossy_endpoint_last():
    with pytest.raises(InputError, match="--ok rcvd="):
        load(make_atlas_pings(), columns="prb_id,dst_name,avg")
    predictor = Predictor.fit("log.jsonl", columns="prb_id,dst_name,avg", ok="rcvd=3", **QUICK_MODEL)
    assert predictor.rank("oslo").service.tolist() == ["api-b", "api-c", "api-a"]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("start_time", DATES.strftime("%Y-%m-%dT%H:%M:%SZ")),
        ("anything", DATES),
        ("Zeitpunkt", DATES.strftime("%d %b %Y %H:%M")),
        ("time_local", DATES.strftime("[%d/%b/%Y:%H:%M:%S +0000]")),
        ("logged", DATES.strftime("%a %b %d %H:%M:%S UTC %Y")),
        ("ts", EPOCHS),
        ("createdAt", EPOCHS * 1000),
    ],
)
def test_time_is_found_by_content(name, cells):
    log = LOG.assign(**{name: cells}, installed=["2020-01-01", "2021-01-01", "2022-01-01"] * 6, request=EPOCHS)
    log.to_parquet("log.parquet")
    for source in log, "log.parquet", write_file(log.to_csv(index=False)):
        data = load(source, columns=COLUMNS)
        assert (data.read_options.time, data.probes.time.tolist()) == (name, EPOCHS.tolist())
    assert load_update(log[9:], data).probes.time.tolist() == EPOCHS[9:].tolist()


def test_several_time_candidates():
    with pytest.raises(InputError, match=r"'start', 'end'.*--time"):
        load(write_log(start=DATES, end=DATES), columns=COLUMNS)
    assert load("log.csv", columns=COLUMNS, ignore="end").read_options.time == "start"
    assert load(write_log(start=DATES, end=DATES, round=1), columns=COLUMNS).read_options.time == "round"
    assert (
        load(write_log(start=DATES, time=LOG.ms + 5 * np.cos(np.arange(18))), columns=COLUMNS).read_options.time
        == "start"
    )


def test_ambiguous_dates_under_any_name_require_a_format():
    with pytest.raises(InputError, match="--time-format day-first"):
        load(write_log(seen=DATES.strftime("%d/%m/%Y %H:%M")), columns=COLUMNS)
    assert load("log.csv", columns=COLUMNS, time_format="day-first").probes.time.tolist() == EPOCHS.tolist()


def test_addresses_and_versions_are_not_dates():
    log = write_log(address=[f"10.1.12.{n}" for n in range(18)], version=[f"1.2.{n + 10}" for n in range(18)])
    assert not load(log, columns=COLUMNS).has_time


@pytest.mark.slow
def test_start_time_reveals_an_outage():
    records = [
        {"start_time": f"2026-03-01T{hour:02}:00:00Z", "client": user, "upstream_host": service, "duration": value}
        | {"response_code": 503 if service == "api-a" and hour >= 9 else 200}
        for hour, (user, service, value) in product(range(12), PROBES[:9])
    ]
    options = {"columns": "client,upstream_host,duration", "ok": "response_code=200"}
    ranking = Predictor.fit(write_json_lines(records), **options, **QUICK_MODEL).rank("oslo")
    assert ranking.service.tolist() == ["api-b", "api-c", "api-a"]
    assert "down" in ranking.iloc[-1].to_string()


@pytest.mark.parametrize(
    ("frame", "has_time"),
    [
        (LOG.set_axis(DATES), True),
        (LOG.set_axis(DATES.rename("when").tz_localize("UTC")), True),
        (LOG.set_index(["client", "endpoint"]), False),
        (LOG.set_index("client"), False),
        (LOG.set_index("client", drop=False), False),
        (LOG.assign(at=DATES).set_index(["at", "client", "endpoint"]), True),
        (LOG.rename_axis("request"), False),
    ],
)
@pytest.mark.parametrize("columns", [None, COLUMNS])
def test_index_levels_are_columns(frame, has_time, columns):
    data = load(frame, columns=columns)
    assert (list_probes(data), data.has_time) == (PROBES, has_time)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("13/03/99", "1999-03-13"),
        ("13/03/68", "2068-03-13"),
        ("2026-03-13T10-30-15", "2026-03-13 10:30:15"),
        ("2026-03-13_10-30-15Z", "2026-03-13 10:30:15"),
        ("2026-03-13 10.30.15", "2026-03-13 10:30:15"),
        ("2026-03-13T10-05", None),
        ("2026-03-13T10-30-15-123Z", None),
    ],
)
def test_unusual_dates_are_exact_or_rejected(text, expected):
    write_log(date=text)
    options = {"columns": COLUMNS, "time": "date", "time_format": "day-first" if "/" in text else None}
    if expected is None:
        with pytest.raises(InputError, match="line 2: the time"):
            load("log.csv", **options)
    else:
        assert load("log.csv", **options).probes.time[0] == pd.Timestamp(expected).timestamp()


@pytest.mark.parametrize("delimiter", [" ", "\t"])
def test_w3c_fields_directive_is_the_header(delimiter):
    rows = [["2026-03-01", "00:00:00", user, service, f"{value:g}", "9000"] for user, service, value in PROBES]
    lines = ["#Software: Example Server 1.0", "#Fields: date time c-ip cs-uri-stem time-taken sc-bytes"]
    lines += [delimiter.join(row) for row in rows[:9]]
    lines += ["#Date: 2026-03-01 01:00:00", "#Fields: date time c-ip cs-uri-stem sc-bytes time-taken"]
    lines += [delimiter.join([*row[:4], row[5], row[4]]) for row in rows[9:]]
    for time_option in "date,time", "none":
        data = load(write_file("\r\n".join(lines), "w3c.log"), columns="c-ip,cs-uri-stem,time-taken", time=time_option)
        assert list_probes(data) == PROBES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("client,endpoint,duration_s,ms,max_ms,note\n" + "a,b,20,500,x\n" * 3, "line 2 has 5 fields.* 6 names"),
        ("% client endpoint ms bytes\n" + "a b 20 500\n" * 3, "line 2 has"),
        ("client,endpoint,dns,ms,bytes\na,b,1,20,500\na,c,20,500\na,b,1,20,500\n", "line 3 has too few fields"),
        ("client,endpoint,ms\n" + "1,a,b,20\n" * 3, "line 2: too many fields"),
    ],
)
def test_rows_of_another_width_are_rejected(content, message):
    with pytest.raises(InputError, match=message):
        load(write_file(content), columns=COLUMNS)


def test_an_optional_last_message_shifts_nothing():
    log = write_file("client,endpoint,ms,bytes,note\na,b,20,500\na,c,30,0,retried\na,d,40,500\na,e,50,9,slow\n")
    assert load(log, columns=COLUMNS).probes.value.tolist() == [20, 30, 40, 50]


def write_workbook(cell, content):
    workbook = openpyxl.Workbook()
    for row in [list(LOG), *PROBES]:
        workbook.active.append(row)
    workbook.active[cell] = content
    workbook.save("log.xlsx")
    return "log.xlsx"


@pytest.mark.parametrize(("cell", "content"), list(product(["C3", "A3"], ["#DIV/0!", "=1+1"])))
def test_workbook_errors_and_uncalculated_formulas_are_rejected(cell, content):
    with pytest.raises(InputError, match=r"row 3: the (value|id) '#(DIV/0|UNCALCULATED)!'"):
        load(write_workbook(cell, content), columns=COLUMNS)


def test_calculated_and_unused_formulas_are_read():
    assert list_probes(load(write_workbook("D3", "=1+1"), columns=COLUMNS)) == PROBES
    with zipfile.ZipFile(write_workbook("C2", "=10+10")) as archive, zipfile.ZipFile("cached.xlsx", "w") as output:
        for name in archive.namelist():
            output.writestr(name, archive.read(name).replace(b"<v></v>", b"<v>20</v>").replace(b"<v />", b"<v>20</v>"))
    assert list_probes(load("cached.xlsx")) == PROBES


@pytest.mark.parametrize("cell", ["Z1048576", "XFD100"])
def test_stray_cell_is_rejected_before_the_sheet_is_allocated(cell):
    with pytest.raises(InputError, match=f"reaches to cell {cell}"):
        load(write_workbook(cell, "x"))


@pytest.mark.parametrize("damage", ["\0" * 46, "oslo,api-a,2" + "\0" * 512])
def test_nuls_after_a_power_loss(damage, caplog):
    lines = LOG.to_csv(index=False).splitlines(keepends=True)
    assert list_probes(load(write_file("".join([*lines[:10], damage, *lines[10:]])))) == PROBES
    assert "NULs and any text before them: log.csv, line 11" in caplog.text


def test_counts_of_one_are_singular(caplog):
    load(LOG[:1])
    assert "1 row in the table: 1 probe, 0 header" in caplog.text
    assert "1 probe of 1 pair (1 user, 1 service); 0 probes failed." in caplog.messages


def test_user_id():
    log = write_file(LOG.assign(time=DATES)[["time", "endpoint", "ms"]].to_csv(index=False))
    with pytest.raises(InputError, match="--user-id"):
        load(log, columns="endpoint,ms")
    data = load(log, columns="endpoint,ms", user_id="home")
    assert (list_probes(data), data.has_time) == ([("home", *probe[1:]) for probe in PROBES], True)
    assert list_probes(load_update(log, data)) == list_probes(data)
    assert load_update(log, data, user_id="office").users.index.tolist() == ["office"]
    assert list_probes(load_update(LOG, data)) == PROBES  # it has a user column of its own
    assert load_update(log, load(LOG), user_id=7).users.index.tolist() == ["7"]
    for header in "", "target,rtt\n":
        assert list_probes(load(write_file(header + "a,1.5\nb,2\n"), user_id="u")) == [("u", "a", 1.5), ("u", "b", 2)]
    with pytest.raises(InputError, match="Leave out --user-id u"):
        load(log, layout="matrix", user_id="u")


@pytest.mark.parametrize("layout", ["long", "matrix"])
@pytest.mark.parametrize("has_index", [True, False])
def test_rows_that_are_times_are_not_users(layout, has_index):
    wide = pd.DataFrame({"date": pd.date_range("2026-03-01", periods=6, freq="h"), **LATENCIES})
    with pytest.raises(InputError, match=r"rows .*are times") as error:
        load(write_file(wide.to_csv(index=has_index)), layout=layout)
    assert "--layout" not in str(error.value)


def test_user_ids_that_differ_only_in_the_port(caplog):
    load(LOG.assign(endpoint=[f"192.0.2.1:{port}" for port in range(18)], client=["2001:db8::1", "2001:db8::2"] * 9))
    assert "port" not in caplog.text
    load(LOG.assign(client=[f"198.51.100.1:{40000 + port}" for port in range(18)]))
    assert "differ only in the port" in caplog.text


@pytest.mark.parametrize(
    "attempts",
    [
        {"endpoint": "api-a, api-b", "ms": "0.001, 0.050", "status": "502, 200"},
        {"endpoint": "192.0.2.1:80 : 192.0.2.2:80", "ms": "0.051", "status": "200"},
        {"endpoint": "api-a", "ms": "0.001, 0.050", "status": "200"},
    ],
)
def test_several_attempts_in_one_cell_are_rejected(attempts):
    log = write_json_lines([*LOG.assign(status="200").to_dict("records"), {"client": "oslo", **attempts}])
    with pytest.raises(InputError, match="line 19 holds several attempts"):
        load(log, columns=COLUMNS, ok="status=200")


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("columns", [None, "probe,instance,value"])
def test_probes_in_a_nested_list_are_rejected(indent, columns):
    results = [{"metric": {"probe": user, "instance": service}, "value": [1, value]} for user, service, value in PROBES]
    document = {"status": "success", "data": {"resultType": "vector", "result": results}}
    with pytest.raises(InputError, match=r"nested list 'data\.result'"):
        load(write_file(json.dumps(document, indent=indent), "log.json"), columns=columns)


def test_binary_ids_are_text():
    log = LOG.assign(client=LOG.client.str.encode("utf-8"), endpoint=LOG.endpoint.str.encode("utf-8"))
    log.to_parquet("log.parquet")
    assert list_probes(load("log.parquet")) == list_probes(load(log)) == PROBES


@pytest.mark.slow
def test_distinct_nested_keys_take_linear_time():
    seconds = []
    for line_count in 4000, 32_000:
        log = write_json_lines({"user": "u", "service": "s", "value": 1, "spans": {n: 1}} for n in range(line_count))
        start = time.process_time()
        assert len(load(log).probes) == line_count
        seconds.append(time.process_time() - start)
    assert seconds[1] < 16 * seconds[0]  # quadratic growth would give 64


@pytest.mark.parametrize("content", ["", "\n", "client,endpoint,ms,status\n"])
@pytest.mark.parametrize("name", ["later.csv", "later.jsonl"])
def test_update_may_be_empty(content, name):
    fitted = load(write_log(status=200), columns=COLUMNS, ok="status=200")
    assert len(load_update(write_file(content if name == "later.csv" else "", name), fitted).probes) == 0


def test_update_without_the_ok_column():
    fitted = load(write_log(status=200), columns=COLUMNS, ok="status=200")
    assert list_probes(load_update(LOG.assign(time=DATES), fitted)) == PROBES
    with pytest.raises(InputError, match=r"--ok status=200 cannot be applied.*--ignore status"):
        load_update(write_log(code=503), fitted)
    assert list_probes(load_update("log.csv", fitted, ignore="status")) == PROBES


def test_a_failure_costs_at_least_what_failed_probes_took():
    log = write_log(ms=[1000, "timeout", 1000, *LOG.ms[3:]], status=[504] * 3 + [200] * 15)
    assert load(log, columns=COLUMNS, ok="status=200").failure_cost == 1000
    assert load(log, columns=COLUMNS, ok="status=200", timeout=500).failure_cost == 500


def test_serial_days_are_a_time_and_long_durations_are_not():
    assert load(write_log(start_time=EPOCHS / 86_400 + 25_569), columns=COLUMNS).has_time
    for durations in np.linspace(6e8, 3e9, 18).round(), np.linspace(4e4, 6e4, 18).round():
        assert not load(write_log(connect_time=durations), columns=COLUMNS).has_time


def test_context_with_a_total_and_a_stray_text(caplog):
    users = write_file("client,height,depth\noslo,1.5,−1\nlima,2.5,2\npune,(3.5),3\nTotal,7.5,4\n", "users.csv")
    assert load(LOG, users=users).users.index.tolist() == ["lima", "oslo", "pune"]
    assert "'height' of the users is not numeric, because of the cell '(3.5)'" in caplog.text
    assert "'depth' of the users" not in caplog.text


def test_context_with_both_meanings_of_a_comma(caplog):
    users = pd.DataFrame({"client": ["oslo", "lima", "pune"], "height": ["0,5", "1,234.5", "2"]})
    load(LOG, users=users)
    assert "'height' of the users is not numeric, because of the cell '1,234.5'" in caplog.text
    encoder = FeatureEncoder(knots={"height": [0.0, 1.0]})  # as a model that was fitted on numbers has
    with pytest.raises(InputError, match=r"The height of 'lima' is '1,234\.5'"):
        encoder.encode_numbers(users.set_index("client"))


def test_predictions_without_an_id_are_left_out():
    path = write_file("user;service;prediction\n;;ms\na;b;-1,5\na;c;2\nTotal;;0,5\n")
    assert read_predictions(path).to_numpy().tolist() == [["a", "b", -1.5], ["a", "c", 2]]
