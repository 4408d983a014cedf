"""Time in logs, timeouts, WS-DREAM's dataset#2 and the simulator's slots."""

import gzip
import shutil
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from table_files import use_command_line_mode, write_file  # noqa: F401

from qos_keras import InputError, load
from qos_keras.datasets import sources
from qos_keras.datasets.simulator import simulate
from qos_keras.options import ReadOptions
from qos_keras.splitting.protocols import summarize_dataset

MARCH_13 = 1773360000.0  # 2026-03-13, at midnight in UTC
TEN_O_CLOCK = MARCH_13 + 36_000
DATASET2_LINES = "0 0 0 0.5\n0 0 1 20\n10 2 0 1.5\n0 0 2 0.7\n2 1 1 0\n2 11 1 0\n2 2 1 -1\n"


def make_log(times, name="time"):
    return pd.DataFrame({"user": "u", "service": "s", "value": np.arange(len(times)) + 1.0, name: times})


def write_log(times, name="time", file_name="log.csv"):
    return write_file(make_log(times, name).to_csv(index=False), file_name)


def load_update(data, fitted, **options):
    return sources.load(data, ReadOptions(**options), fit_options=fitted.read_options)


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-13T10:00:00",
        "2026-03-13 10:00",
        "2026-03-13T10:00:00Z",
        "2026-03-13T15:30:00+05:30",
        "2026-03-13 05:00:00-0500",
        "2026-03-13 10:00:00 UTC",
        "2026-03-13 12:00:00 UTC+2",
        "2026-03-13 11:00:00 +0100 CET",
        "2026-03-13 10:00:00,000",
        "2026/03/13 10:00:00",
        "2026/3/13 10:00 AM",
        "20260313T100000Z",
        "20260313100000",
        "202603131000",
        "13/03/2026 10:00",
        "13.03.2026, 10:00:00",
        "3/13/2026 10:00:00 AM",
        "3/13/26 10:00",
        "13-Mar-2026 10:00",
        "March 13, 2026 10:00",
        "Fri, 13 Mar 2026 10:00:00 GMT",
        "Fri Mar 13 10:00:00 UTC 2026",
        "Fri Mar 13 2026 11:00:00 GMT+0100 (Central European Standard Time)",
        "[13/Mar/2026:11:00:00 +0100]",
        " 1773396000 ",
        "1773396000000",
        "1773396000000000",
        "1773396000000000000",
        "1.773396e9",
    ],
)
def test_every_spelling_of_an_instant(text):
    data = load(write_log([text, text]))
    assert (data.probes.time.tolist(), data.time_axis.is_dated, data.time_axis.is_slotted) == (
        [TEN_O_CLOCK, TEN_O_CLOCK],
        True,
        False,
    )


def test_instant_is_the_same_float_in_any_column():
    texts = ["2026-03-13T11:00:00.123456789+01:00", "2026-03-13 10:00:00.123456", "1773396000.123456"]
    texts += ["1773396000123456", "13/03/2026 10:00:00.123456"]
    single_times = [load(write_log([text])).probes.time[0] for text in texts]
    typed_time = load(make_log(pd.to_datetime(texts[:1]))).probes.time[0]
    assert {*single_times, *load(write_log(texts)).probes.time, typed_time} == {1773396000.123456}


@pytest.mark.parametrize("suffix", [None, "parquet", "xlsx", "jsonl"])
@pytest.mark.parametrize("times", [[datetime(2026, 3, 13, 10), datetime(2026, 3, 13)], [date(2026, 3, 13)] * 2])
def test_typed_dates(suffix, times):
    source = frame = make_log(times)
    if suffix == "jsonl":
        frame.to_json(source := "log.jsonl", orient="records", lines=True, date_format="iso")
    elif suffix:
        (frame.to_parquet if suffix == "parquet" else frame.to_excel)(source := f"log.{suffix}", index=False)
    expected = [TEN_O_CLOCK if isinstance(times[0], datetime) else MARCH_13, MARCH_13]
    assert load(source).probes.time.tolist() == load(source, time_format="%d/%m/%Y").probes.time.tolist() == expected


def test_files_of_different_kinds_are_joined():
    zoned = make_log(pd.to_datetime(["2026-03-13 11:00"]).tz_localize("Europe/Paris"))
    assert (
        load([zoned, write_log([1773396000], "timestamp"), make_log([1773396000000])]).probes.time.tolist()
        == [TEN_O_CLOCK] * 3
    )


@pytest.mark.parametrize("name", ["time", "timeStamp", "@timestamp", "Date", "date_time", "day", "slot", "ROUND"])
def test_counter_is_unchanged(name, caplog):
    data = load(pd.concat([make_log([7, 0, 40], name), make_log([0, 40, 7], name).assign(user="v")]))
    assert (data.probes.time.tolist(), data.time_axis.is_dated, data.read_options.time) == (
        [7, 0, 40, 0, 40, 7],
        False,
        name,
    )
    assert data.pairs.value.tolist() == [2, 2]
    assert f"The time is column {name!r}, a counter from 0 to 40." in caplog.messages


def test_a_day_as_one_number_is_a_date(caplog):
    assert load(make_log([20260313, 20260228], "day")).probes.time.tolist() == [MARCH_13, MARCH_13 - 13 * 86_400]
    assert "from 2026-02-28 00:00:00 to 2026-03-13 00:00:00 UTC" in caplog.text
    assert load(make_log([20260313, 20260399], "round")).probes.time.tolist() == [20260313, 20260399]


def test_a_counter_may_pass_through_the_size_of_an_epoch():
    data = load(make_log(uptime := [4e8, 6e8, 7e8]))
    assert (data.probes.time.tolist(), data.time_axis.is_dated) == (uptime, False)
    assert load(make_log([2026031300]), time_format="%s").probes.time.tolist() == [2026031300]


@pytest.mark.parametrize(
    ("times", "time_format", "expected"),
    [
        (["01/03/2026", "02/03/2026"], "day-first", [-12, -11]),
        (["03/01/2026", "03/02/2026"], "%m/%d/%Y", [-12, -11]),
        (["26.03.13", "26.03.14"], "year-first", [0, 1]),
        (["2026031300", "2026031312"], "%Y%m%d%H", [0, 0.5]),
        (["13032026", "14032026"], "%d%m%Y", [0, 1]),
    ],
)
def test_ambiguous_date_requires_time_format(times, time_format, expected):
    with pytest.raises(InputError, match=f"line 2: the time '{times[0]}'.*--time-format"):
        load(write_log(times))
    assert ((load(write_log(times), time_format=time_format).probes.time - MARCH_13) / 86_400).tolist() == expected


def test_one_date_determines_the_order_for_other_files_and_updates():
    fitted = load([write_log(["01/03/2026"]), write_log(["13/03/2026"], file_name="more.csv")])
    assert (fitted.probes.time.tolist(), fitted.read_options.time_format) == (
        [MARCH_13 - 12 * 86_400, MARCH_13],
        "day-first",
    )
    assert load_update("log.csv", fitted).probes.time[0] == fitted.probes.time[0]
    assert load_update(write_log(["2026-03-13"]), fitted).probes.time[0] == MARCH_13


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (["2026-03-13", ""], {}, "line 3: the time ''.*--time none"),
        (["2026-03-13", "soon"], {}, "line 3: the time 'soon'.*--time-format"),
        (["2026-03-13", "2026-02-30"], {}, "line 3"),
        (["2026-03-13", "2026-13-03"], {}, "line 3"),
        (["2026-03-13", "10:00:00"], {}, "line 3"),
        (["2026-03-13", "13 March"], {}, "line 3"),
        (["2026-03-13", "2026-03-13 10:00:00 CST"], {}, "line 3"),
        (["2026-03-13", "0001-01-01T00:00:00Z"], {}, "line 3"),
        ([1773396000000, 177339], {}, "line 3.*plain number among dates"),
        (["13/03/2026", "03/14/2026"], {}, "line 3"),
        (["1", "inf"], {}, "line 3"),
        ([1773396000, 0, 1773396001], {}, "line 3.*plain number among dates"),
        (["03/13/2026"], {"time_format": "%d/%m/%Y"}, "does not fit --time-format"),
        (["13/03/2026"], {"time_format": "%Q"}, "--time-format"),
        ([1, 2], {"time_format": "%d/%m/%Y"}, "does not fit --time-format"),
        ([1], {"time_format": "dd/mm/yyyy"}, "pattern such as"),
        (["12:00:01"], {"time": "time"}, "--time-format"),
        ([1], {"time": "when"}, "no column 'when'"),
        ([1], {"time": 3}, "column of the value"),
        ([1], {"time": False}, "the word none"),
        ([1], {"time": "time", "layout": "matrix"}, "no time"),
        ([1], {"timeout": 0}, "positive"),
        ([1], {"timeout": float("nan")}, "positive"),
        ([1], {"timeout": 5, "attribute": "tp"}, "not for throughput"),
        ([1], {"timeout": 0.5}, "unit of the values"),
    ],
)
def test_invalid_times_are_rejected(times, options, message):
    with pytest.raises(InputError, match=message):
        load(write_log(times), **options)


@pytest.mark.parametrize(
    "times",
    [["", ""], ["12:00:01", "12:00:02"], ["Monday", "Friday"], ["12ms", "7ms"], [0.31, 0.12, 0.75], [20, 900, 14, 31]],
)
def test_column_without_times_is_discarded(times, caplog):
    data = load(write_log(times))
    assert (data.has_time, data.read_options.time, len(data.probes)) == (False, "none", len(times))
    assert "'time' is not used as the time" in caplog.text


def test_durations_are_distinguished_from_counters():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"user": rng.integers(20, size=2000), "service": rng.integers(30, size=2000)})
    frame["value"] = rng.lognormal(4, 1, 2000)
    for durations in frame.value.round() + 3, rng.lognormal(4, 1, 2000).round(), rng.random(2000):
        assert not load(frame.assign(time=durations)).has_time
        assert load(frame.assign(time=durations), time="time").has_time
    for ticks in rng.permutation(2000), rng.choice([0, 0.5, 2, 300], 2000), rng.lognormal(0, 1, 2000).cumsum():
        assert load(frame.assign(time=ticks)).probes.time.tolist() == ticks.tolist()


def test_times_of_day():
    path = write_file("date,time,user,service,value\n13/03/2026,10:00:00,u,s,1\n13/03/2026,00:00:30,u,s,2\n")
    with pytest.raises(InputError, match=r"'date', 'time'.*--time date,time"):
        load(path)
    data = load(path, time="date,time")
    assert data.probes.time.tolist() == load_update(path, data).probes.time.tolist() == [TEN_O_CLOCK, MARCH_13 + 30]
    assert load(path, ignore="time").probes.time.tolist() == [MARCH_13] * 2
    clock = load(path, time=2, time_format="%H:%M:%S")
    assert (clock.probes.time.tolist(), clock.time_axis.is_dated, clock.time_axis.is_slotted) == (
        [36_000, 30],
        False,
        True,
    )


def test_options_that_disable_time():
    path = write_log([3, 2, 1], "round")
    data = load(path, time="None")
    assert (data.has_time, data.read_options.time, load_update(path, data).has_time) == (False, "none", False)
    data = load(path, repeats="last")
    assert (data.has_time, data.pairs.value.item(), load_update(path, data, repeats="last").has_time) == (True, 3, True)
    for data in load(write_file("user,service,time\nu,s,2\n")), load(make_log([1], "round"), where="round=1"):
        assert (data.has_time, data.read_options.time) == (False, None)
    assert not load([write_log([1]), write_file("user,service,value\nu,s,2\n", "old.csv")]).has_time
    with pytest.raises(InputError, match=r"no column 'time' in old\.csv"):
        load(["log.csv", "old.csv"], time="time")


def test_times_follow_the_rows_that_are_kept():
    rows = "u,s,1,a,200,1\n,,9,a,200,\nu,s,2,b,200,never\nu,s,3,a,503,3\n\nu,s,4,a,200,4\nu,s,5,a,200"
    data = load(write_file("user,service,value,kind,status,slot\n" + rows), where="kind=a", ok="status=200")
    np.testing.assert_equal((data.probes.value, data.probes.time), ([1, np.nan, 4], [1, 3, 4]))


def test_update_inherits_time_options():
    fitted = load(write_log(["13|03|2026"], "when"), time=4, time_format="%d|%m|%Y", timeout=2)
    update = load_update(make_log(["14|03|2026", "15|03|2026"], "when").assign(round=1), fitted)
    np.testing.assert_equal((update.probes.time - MARCH_13, update.probes.value), ([86_400, 172_800], [1, np.nan]))
    assert (update.timeout, update.read_options.timeout, update.read_options.time_format) == (2, 2, "%d|%m|%Y")
    assert load_update(make_log([TEN_O_CLOCK], "timestamp"), fitted).probes.time.tolist() == [TEN_O_CLOCK]
    assert load_update(write_file("user,service,value\nu,s,1\n"), fitted).probes.time is None
    assert load_update(make_log([TEN_O_CLOCK, TEN_O_CLOCK]), fitted, timeout=9).pairs.failure_count.item() == 0
    with pytest.raises(InputError, match="was the time"):
        load_update(write_file("user,service,when\nu,s,1773396000\n"), fitted)
    without_header = load(write_file("5,u,s,1\n6,u,s,2\n"), columns="2,3,4", time=1)
    assert load_update("log.csv", without_header).probes.time.tolist() == [5, 6]


def test_a_timeout_makes_failures():
    data = load(make_log([1, 2, 3, 4]), timeout=3)
    assert (data.timeout, data.pairs.to_count_frame()[["value", "probes", "failures"]].values.tolist()) == (
        3,
        [[1.5, 4, 2]],
    )
    matrix = load(write_file(",a,b\nu,0.5,3\nv,,1\n"), layout="matrix", timeout=3)
    assert (matrix.observations.value.tolist(), matrix.pairs.failure_count.tolist()) == ([0.5, 1], [0, 1, 0])
    with pytest.raises(InputError, match="not for throughput"):
        sources.load(make_log([1]), ReadOptions(timeout=3), better="higher")
    with pytest.raises(InputError, match="read already"):
        load(data, timeout=2)


@pytest.mark.parametrize(
    "source", ["two", "two/dataset2", "two/dataset2/rtdata.txt", "two.zip", "rtData.txt.gz", "tabs/rtdata.txt"]
)
def test_dataset2(source, caplog):
    Path("two").mkdir()
    write_file(DATASET2_LINES, "two/dataset2/rtdata.txt")
    write_file("\ufeff" + DATASET2_LINES.replace(" ", "\t").replace("\n", "\r\n"), "tabs/rtdata.txt")
    shutil.make_archive("two", "zip", "two")
    Path("rtData.txt.gz").write_bytes(gzip.compress(DATASET2_LINES.encode()))
    for data in load(source), sources.load_wsdream(source, "rt"):
        assert (data.origin, data.attribute, data.time_axis.is_slotted, data.time_axis.is_dated, data.timeout) == (
            "wsdream2",
            "rt",
            1,
            0,
            20,
        )
        expected = [0, 0, 10, 0, 2], [0, 0, 2, 0, 2], [0.5, np.nan, 1.5, 0.7, np.nan], [0, 1, 0, 2, 1]
        np.testing.assert_equal(tuple(vars(data.probes).values()), expected)
        assert (data.users.index.tolist(), len(data.services)) == (list(map(str, range(11))), 12)
        assert data.frame().values.tolist() == [["0", "0", 0.6], ["10", "2", 1.5]]
    assert "5 probes, 0 header, 0 blank, 2 filtered out, 0 left out" in caplog.text


def test_dataset2_with_options():
    rt, tp = write_file(DATASET2_LINES, "two/rtdata.txt"), write_file(DATASET2_LINES, "two/tpdata.txt")
    for data in load(tp), load("two", attribute="tp"):
        assert (data.better, data.timeout, data.probes.value[1]) == ("higher", None, 20)
    assert load(rt, timeout=0.6).pairs.failure_count.sum() == 4
    reduced = load(rt, repeats="last")
    assert (reduced.has_time, reduced.time_axis.is_slotted, reduced.observations.value[0]) == (False, False, 0.7)
    plain = load(rt, columns="1,2,4", zeros="keep")
    assert (plain.origin, plain.has_time, plain.timeout, len(plain.probes)) == ("table", False, None, 7)
    assert load(write_file("user,service,value\nu,s,20\n", "own/rtdata.txt")).origin == load("own").origin == "table"
    for source, options, message in [
        (rt, {"attribute": "tp"}, "no tpdata.txt"),
        (tp, {"timeout": 5}, "not for throughput"),
        (rt, {"time": "day"}, "its slot"),
        ([rt, tp], {}, "cannot be joined"),
        ("two", {"columns": "1,2,4"}, "Leave out --columns"),
    ]:
        with pytest.raises(InputError, match=message):
            load(source, **options)


@pytest.mark.parametrize("line", ["0 1 0.5", "0 1 2 0.5 9", "0 1.5 2 0.5", "-1 1 2 0.5", "0 9999999 2 1", "0 1 2 1s"])
def test_a_damaged_line_of_dataset2_is_named(line):
    with pytest.raises(InputError, match="line 8"):
        load(write_file(f"{DATASET2_LINES}{line}\n{DATASET2_LINES}", "rtdata.txt"))


def test_the_simulator_with_slots():
    data = load("simulated:12x40x96")
    assert (data.name, data.time_axis.is_slotted, data.time_axis.is_dated, data.timeout) == (
        "simulated-12x40x96",
        True,
        False,
        20,
    )
    assert summarize_dataset(data) == summarize_dataset(load("simulated:12x40x96"))
    assert data.users.equals(simulate(12, 40).users)
    probes = pd.DataFrame(vars(data.probes))
    assert probes.value.max() < 20
    assert 0.8 < len(probes.groupby(["user", "time"])) / (12 * 96) < 0.99  # clients go offline
    is_down = probes.value.isna().groupby([probes.time, probes.service]).mean().unstack() > 0.6
    assert (is_down & is_down.shift(fill_value=False)).sum().sum() > is_down.sum().sum() / 2 > 10  # outages last
    log_values = np.log(probes.pivot(index="time", columns=["user", "service"], values="value"))
    change = {lag: log_values.diff(lag).abs().mean().mean() for lag in (1, 12, 24, 72)}
    assert change[1] < change[24] < min(change[12], change[72])  # a day repeats itself, and drifts
    assert load("simulated:4x5x3", attribute="tp").timeout is None
    with pytest.raises(InputError, match="Too many"):
        load("simulated:1000x1000x1000")
