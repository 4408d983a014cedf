"""Files in the shapes that real tools write, and others of their kinds."""

import bz2
import gzip
import json
import lzma
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from table_files import list_probes, use_command_line_mode, write_file  # noqa: F401

from qos_keras import InputError
from qos_keras.data.probes import aggregate_probes
from qos_keras.datasets import sources
from qos_keras.datasets.loading import load
from qos_keras.io import streams, workbooks
from qos_keras.io.queries import read_pairs, read_services
from qos_keras.monitoring.merging import align_ids, merge_probes
from qos_keras.options import ReadOptions

FILES = Path(__file__).parents[1] / "fixtures" / "files"
LONG = pd.read_csv(FILES / "long.csv")
PROBES = list(LONG.itertuples(index=False, name=None))
TEXT = (FILES / "long.csv").read_text()
ROWS = TEXT.partition("\n")[2]
JMETER, K6, LOCUST = "threadName,label,elapsed", "scenario,url,metric_value", "Type,Name,Median Response Time"


@pytest.fixture(autouse=True)
def copy_fixture_files(tmp_path):
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("name", "options", "probe_count", "failure_count", "shape"),
    [
        ("rotated.csv", {}, 151, 0, (10, 16)),
        ("first-probe-failed.csv", {}, 4, 2, (2, 3)),
        ("wrapped-header-status.csv", {"columns": "client,endpoint,3", "ok": "status=200"}, 4, 1, (2, 2)),
        ("wrapped-header-status.csv", {"columns": "client,endpoint,latency (ms)", "ok": "4=200"}, 4, 1, (2, 2)),
        ("joined-bom.csv", {"columns": "client,endpoint,rtt_s", "ok": "status=200"}, 6, 1, (3, 3)),
        ("rtdata.txt", {"columns": "1,2,4"}, 60, 0, (5, 6)),
        ("vegeta.csv", {"columns": "8,11,3", "ok": "2=200"}, 30, 5, (5, 6)),
        ("atlas.jsonl", {"columns": "prb_id,dst_name,avg"}, 30, 5, (5, 6)),
        ("jmeter.jtl", {"columns": JMETER, "ok": ["responseCode=200", "success=true"]}, 30, 5, (5, 6)),
        ("k6.csv", {"columns": K6, "ok": "status=200", "where": "metric_name=http_req_duration"}, 9, 0, (3, 3)),
        ("locust.csv", {"columns": LOCUST, "ignore": "Failure Count"}, 5, 0, (2, 3)),
    ],
)
def test_every_probe_is_read_and_every_row_counted(name, options, probe_count, failure_count, shape, caplog):
    data = load(name, **options)
    assert (len(data.probes), np.isnan(data.probes.value).sum(), data.observations.shape) == (
        probe_count,
        failure_count,
        shape,
    )
    rows, *counts = map(
        int, re.findall(r"\b\d+(?= [a-z])", next(message for message in caplog.messages if " rows in " in message))
    )
    assert (rows, counts[0]) == (sum(counts), probe_count)


@pytest.mark.parametrize("name", ["user-agent.csv", "trailing-comma.csv", "stacked-pivot.csv", "cut-last-row.csv"])
def test_fixture_equals_the_clean_file(name, caplog):
    assert sorted(list_probes(load(name))) == sorted(PROBES)
    assert ("cut-last-row.csv, line 8" in caplog.text) == (name == "cut-last-row.csv")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("wrapped-header-status.csv", {}, "--columns"),
        ("matrix-short-row.txt", {"layout": "matrix"}, "line 2: too few"),
        ("grafana-columns.csv", {}, "is wide"),
        ("blackbox.csv", {"columns": "client,instance,ms"}, "--ok probe_success="),
        ("jmeter.jtl", {"columns": JMETER, "ok": "responseCode=200"}, "--ok success="),
        ("k6.csv", {"columns": K6, "ok": "status=200"}, "--where metric_name="),
        ("locust.csv", {"columns": LOCUST}, "'Failure Count'.*summary.*single requests.*--ignore"),
        ("vegeta.csv", {}, r"positions, from 1 to 12\.$"),
        ("long.csv", {"layout": "matrix"}, "leave out --layout matrix"),
        ("long.csv", {"where": "user=rome"}, "accepts no probe.*'paris'"),
        ("long.csv", {"ok": ["user=paris", "user=berlin"]}, "meets all.*COLUMN=A,B"),
        ("long.csv", {"ok": "status=200"}, "no column 'status'"),
        ("long.csv", {"delimiter": ";"}, "--delimiter"),
        ("ws2010", {"attribute": "tp"}, "--attribute rt"),
        ("ws2010", {"ok": "status=200"}, "rows of a log"),
        (["long.csv", "./long.csv"], {}, "given twice"),
        (["long.csv", "absent.csv"], {}, "absent.csv does not exist"),
        (["long.csv", "blackbox.csv"], {}, "no column 'user' in blackbox.csv"),
    ],
)
def test_invalid_options_are_rejected(name, options, message):
    with pytest.raises(InputError, match=message):
        load(name, **options)


def test_values_come_from_the_right_column():
    assert list_probes(load("wrapped-header-status.csv", columns="1,2,3", ok="status=200"))[0] == (
        "paris",
        "api-a",
        615,
    )
    pairs = (data := load("blackbox.csv", columns="client,instance,ms", ok="probe_success=1")).pairs
    assert set(data.observations.services.index[pairs.service[pairs.failure_count > 0]]) == {"far"}


def test_context(caplog):
    countries = load("long.csv", users="context-unnamed-index.csv").observations.users.country
    assert countries.to_dict() == {"berlin": "Germany", "madrid": "Spain", "paris": "France"}
    load("long.csv", users="context-no-header.csv")
    assert re.search(r"fields: Italy \(.*\), TIM \(", caplog.text)
    assert len(load("long.csv", users="context-no-header.csv", no_header="users").observations.users) == 4
    assert load("triplets.tsv", services="wslist-ruler.txt").observations.services.index.tolist() == list("012345")
    with_country_codes = write_file("site,country,role\njakarta,ID,user\nparis,FR,user\nbali,ID,admin\n", "users.csv")
    assert load("long.csv", users=with_country_codes).observations.users.country.dropna().tolist() == ["FR", "ID", "ID"]
    with_row_numbers = write_file(",site,country\n0,paris,FR\n1,,XX\n2,berlin,DE\n", "users.csv")
    assert load("long.csv", users=with_row_numbers).observations.users.country.dropna().tolist() == ["DE", "FR"]
    with pytest.raises(InputError, match="--no-header users"):
        load("long.csv", users=write_file("rome,Italy\nmilan,Italy\nparis,France\n", "users.csv"))


def test_the_older_wsdream_release():
    observations = load("ws2010").observations
    assert (len(observations), observations.users.country.iloc[1], observations.services.provider.iloc[2]) == (
        30,
        "Borduria",
        "s1.example",
    )


@pytest.mark.parametrize("zeros", [None, "drop"])
def test_labelled_matrices(zeros):
    assert list_probes(load("matrix-pandas.csv", layout="matrix", zeros=zeros))[::29] == [
        ("0", "0", 0.929),
        ("4", "5", 0.716),
    ]
    regions = load("regions-index.csv", layout="matrix", zeros=zeros)
    assert (regions.observations.shape, list_probes(regions)[1]) == ((5, 5), ("north-1", "south-1", 45.3))


@pytest.mark.parametrize("users", [["a", "b", "c"], [0, 1, 2], [1001, 1005, 1003]])
@pytest.mark.parametrize("services", [["10.0.0.1", "10.0.0.2", "3z"], [0, 1, 2], [30, 10, 20]])
@pytest.mark.parametrize(
    "write",
    [
        lambda table: table,
        lambda table: write_file(table.to_csv()),
        lambda table: write_file(table.to_csv(sep=";", decimal=",")),
        lambda table: write_file(table.to_csv(sep=" ", index_label=False, na_rep="NA")),
        lambda table: write_file("Week 3\n\n" + table.rename_axis("client").to_csv(sep="\t")),
        lambda table: write_file(table.to_csv() + "Total,1,2,3\n"),
        lambda table: table.to_excel("m.xlsx") or "m.xlsx",
        lambda table: table.to_parquet("m.parquet") or "m.parquet",
    ],
)
def test_a_matrix_keeps_its_labels(users, services, write):
    table = pd.DataFrame([[1.5, 2.25, 3], [4.5, np.nan, 6.5], [7.5, 8.5, 9.5]], users, services)
    expected = [(str(user), str(service), value) for (user, service), value in table.stack().dropna().items()]
    assert list_probes(load(write(table), layout="matrix")) == expected


def test_ambiguous_numeric_labels_are_rejected():
    path = write_file("101,0.5,0.25\n107,1.5,2.5\n103,3.5,4.5\n")
    with pytest.raises(InputError, match=r"--columns 1.*--columns none"):
        load(path, layout="matrix")
    assert list_probes(load(path, layout="matrix", columns="1"))[0] == ("101", "0", 0.5)
    for options in {"no_header": "data"}, {"columns": "none"}:
        assert list_probes(load(path, layout="matrix", **options))[0] == ("0", "0", 101)
    for content in ",10,20,15\n7,55,66,4\n3,77,88,4\n", "x,a,b\n17,120,45\n4,99,87\n", "0,1,2\n1,0,3\n2,3,0\n":
        with pytest.raises(InputError, match="labels or values"):
            load(write_file(content), layout="matrix")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TEXT + "Total,,1255.6\n", {}),
        (TEXT.replace("berlin,api-a", "connection lost\nError: no route, retrying\nberlin,api-a"), {}),
        (TEXT.replace("berlin,api-a", "madrid,ap\nvalue,user,service\nuser,service,value\nberlin,api-a"), {}),
        ("Exported:,2026-03-01,\n# by cron, nightly\n" + TEXT, {}),
        ("who,,what\nclient,endpoint,rtt\n,,ms\n" + ROWS, {}),
        ("client,endpoint,0\n" + ROWS, {}),
        ("level_0,level_1,0\n" + ROWS, {}),
        ("client,endpoint,95%\n" + ROWS, {}),
        (",,0\n" + ROWS, {}),
        ("0,1,2\n" + ROWS, {}),
        ("0,1,2\n" + ROWS, {"columns": "0,1,2"}),
        (ROWS.replace("madrid,api-b", "site,target,ms\nmadrid,api-b"), {}),
        (LONG.to_markdown(index=False), {}),
        (LONG.to_string(index=False), {}),
        (LONG.to_csv(index=False, quoting=1).replace(",", " , "), {}),
        (LONG.to_csv(index=False, sep=":"), {"delimiter": ":"}),
        (LONG[:2].to_csv(index=False) + LONG[2:].assign(n=1).iloc[:, ::-1].to_csv(index=False), {}),
        (LONG.set_axis(["user_id", "ServiceID", "rtt"], axis=1).iloc[:, ::-1].to_csv(index=False), {}),
        (LONG.assign(std_error=range(6)).to_csv(index=False), {"ignore": "4"}),
        (LONG.assign(status=200, error="", metric="rtt").to_csv(index=False), {"ok": "status=200"}),
        (LONG.assign(status="up").to_csv(index=False) + "a,b,1,test\n", {"where": "status=up", "ignore": "x"}),
        (LONG[:3].to_csv(header=False) + LONG[3:].rename_axis("n").to_csv(), {"columns": "user,service,value"}),
    ],
)
def test_irregular_log_equals_the_clean_file(content, options):
    assert list_probes(load(write_file(content), **options)) == PROBES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT + 'a,"b"c,1\n', "line 8: text follows a closing"),
        ("user,service,value,\na,b,1,\na,c,1,5,\n", "line 3: too many fields"),
        ('user,service,value,note\na,b,1,"x\ny"\na,c,oops,\n', "line 4.*'oops'"),
        ("user,service,value\na,b,1\n,c,1\n,d,1\n", "line 3: an id is empty.*2 of 3 rows"),
        ("paris,api-a,error\n" + ROWS, "line 1.*'error'"),
        ("rome,dns,0\n" + ROWS, "header or a probe.*--no-header data"),
        ("0,1,2\n5,7,1.5\n", "header or a probe"),
        ("rome,dns,\n" + TEXT, "title or data"),
        ("user service value bytes\na b 1 50\na c 70\na d 2 60\n", "line 3 has too few fields"),
        ("endpoint,ms,status\na,b,200\n", "name is that of a status"),
        ("Time,eu,us,asia\n1772359200000,92,98,1\n1772359260000,45,52,2\n", "is wide.*times"),
        ("site,eu,us\na,92,98\nb,45,52\nc,93,107\n", "is wide.*--layout matrix"),
        ("2026-03-01,api,92\n2026-03-02,api,45\n", "holds times"),
        ("user,service,value,Is-Error\na,b,1,0\n", "--ok Is-Error="),
        ('{"user": "a", "service": "b", "value": 1}\n', r"\.jsonl"),
        (gzip.compress(TEXT.encode()), r"gzip.*\.gz"),
        (LONG.to_parquet(), r"a Parquet file \.parquet"),
    ],
)
def test_ambiguous_log_is_rejected(content, message):
    with pytest.raises(InputError, match=message):
        load(write_file(content))


@pytest.mark.parametrize("word", ["", "N/A", "none", "-", "TimeOut"])
def test_failure_markers(word):
    assert list_probes(load(write_file(f"rome,dns,{word}\n{ROWS}"))) == [("rome", "dns", None), *PROBES]
    assert len(load(write_file(f"client,server,1\nclient,server,{word}\n")).probes) == 2


WRITERS = {
    "log.parquet": lambda path: LONG.to_parquet(path),
    "indexed.parquet": lambda path: LONG.set_index(["user", "service"]).to_parquet(path),
    "log.XLSX": lambda path: LONG.to_excel(path, index=False, startrow=2, startcol=1, engine="openpyxl"),
    "merged.xlsx": lambda path: LONG.set_index(["user", "service"]).to_excel(path),
    "log.jsonl": lambda path: LONG.to_json(path, orient="records", lines=True),
    "log.ndjson.gz": lambda path: LONG.to_json(path, orient="records", lines=True),
    "log.json": lambda path: LONG.to_json(path, orient="records", indent=1),
    "log.csv.bz2": lambda path: path.write_bytes(bz2.compress(TEXT.encode())),
    "log.csv.1.xz": lambda path: path.write_bytes(lzma.compress(TEXT.encode())),
    "log.csv.zst": lambda path: path.write_bytes(pa.compress(TEXT.encode(), "zstd", asbytes=True)),
    "log.csv.zip": lambda path: LONG.to_csv(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_suffix_chooses_the_format(name):
    WRITERS[name](path := Path(name))
    assert list_probes(data := load(path)) == PROBES
    assert read_pairs(path, data).to_numpy().tolist() == LONG.iloc[:, :2].to_numpy().tolist()
    assert read_services(path, data).tolist() == LONG.service.tolist()
    if not name.endswith("jsonl"):
        path.write_bytes(path.read_bytes()[:-30])
        with pytest.raises(InputError, match=r"damaged|sound zip"):
            load(path)


def test_nested_and_uneven_json(caplog):
    records = [{"ms": 1.5, "tags": {"from": 2**63 + 1, "to": "a"}}, {"ms": "timeout", "tags": {"from": 1, "to": "a"}}]
    records.append({"ms": 0.1, "tags": {"from": 1, "to": "b"}, "error": "refused"})
    path = write_file("\n".join(map(json.dumps, records)) + '\n\n{"ms": 2', "log.jsonl")
    data = load(path, columns="tags.from,tags.to,ms", ok="error=")
    assert list_probes(data) == [(str(2**63 + 1), "a", 1.5), ("1", "a", None), ("1", "b", None)]
    assert "5 rows in log.jsonl: 3 probes, 0 header, 1 blank" in caplog.text
    assert "log.jsonl, line 5" in caplog.text
    with pytest.raises(InputError, match="line 2 is not valid JSON"):
        load(write_file('{"a": 1}\n{"a": 1,}\n', "log.jsonl"))


def test_a_workbook_with_several_sheets():
    with pd.ExcelWriter("log.xlsx") as workbook:
        LONG[:1].to_excel(workbook, sheet_name="trial", index=False)
        LONG.to_excel(workbook, sheet_name="March", index=False)
    with pytest.raises(InputError, match="--sheet"):
        load("log.xlsx")
    assert list_probes(load("log.xlsx", sheet="March", decimal="comma")) == PROBES


def test_files_and_directories_are_joined_by_column_name(caplog):
    write_file(LONG[:2].to_csv(index=False), "logs/part-1.csv")
    write_file(LONG[2:3].to_csv(index=False, header=False, sep=";"), "logs/part-2.csv")
    LONG[3:].iloc[:, ::-1].to_parquet("logs/part-10.parquet")
    write_file("", "logs/part-11.csv"), write_file("", "logs/plot.png")
    users = shutil.copy("context-unnamed-index.csv", "logs/users.csv")
    assert list_probes(load("logs", users=users, columns="1,2,3")) == PROBES
    assert "'plot.png'" in caplog.text
    assert list_probes(load(["logs/part-1.csv", LONG[2:]])) == PROBES
    with pytest.raises(InputError, match="neither WS-DREAM's matrices nor a log"):
        load(Path(write_file("", "empty/notes.md")).parent)


def test_the_size_limit_counts_unpacked_bytes(monkeypatch):
    monkeypatch.setattr(streams, "MAX_BYTES", 5000)
    monkeypatch.setattr(workbooks, "MAX_BYTES", 5000)
    with zipfile.ZipFile("log.xlsx", "w", zipfile.ZIP_DEFLATED) as workbook:
        workbook.writestr("xl/sheet.xml", " " * 6000)
    for path in write_file(gzip.compress((TEXT * 100).encode()), "log.csv.gz"), "log.xlsx":
        with pytest.raises(InputError, match=r"Too many unpacked bytes"):
            load(path)


def test_throughput_name_requires_attribute():
    matrix, log = shutil.copy("matrix-pandas.csv", "tpMatrix.txt"), shutil.copy("rtdata.txt", "tpdata.txt")
    throughput_log = LONG.rename(columns={"value": "Mbps"})
    for data, options in (matrix, {"layout": "matrix"}), (log, {"columns": "1,2,4"}), (throughput_log, {}):
        with pytest.raises(InputError, match="--attribute tp"):
            load(data, **options)
        assert load(data, attribute="tp", **options).better == "higher"
    assert load(LONG.rename(columns={"value": "tp99"})).better == "lower"


def test_id_normalization(caplog):
    assert len(load(write_file(TEXT + "PARIS,api-a,1\n")).observations.users) == 4
    assert "'PARIS', 'paris' are nearly identical" in caplog.text
    assert load("float-ids.csv").observations.users.index.tolist() == ["10", "11", "12", "13", "14"]
    data = load(write_file("user,service,value\n1.0e+01,é,1\n10,e\u0301,2\n007,1.0,3\n7.0,1.10,4\n"))
    assert list_probes(data) == [("10", "é", 1), ("10", "é", 2), ("007", "1.0", 3), ("7", "1.10", 4)]
    later = load(write_file("user,service,value\n7,1.0,5\n"))  # on its own, this service is 1
    merged = merge_probes(*align_ids(data, later))
    assert len(merged.services) == 3 and ["7", "1.0", 5] in merged.frame().to_numpy().tolist()


def test_single_probes_are_kept_for_aggregation():
    data = load(write_file("user,service,value\na,b,9\na,b,\na,c,4\na,b,1\n"))
    assert list_probes(data) == [("a", "b", 9), ("a", "b", None), ("a", "c", 4), ("a", "b", 1)]
    assert (
        data.pairs.value.tolist(),
        aggregate_probes(data.probes, "last", data.users, data.services).value.tolist(),
    ) == ([5, 4], [1, 4])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vegeta.csv", {"columns": "8,11,3", "ok": "2=200"}),
        ("jmeter.jtl", {"columns": "6,3,2", "ok": ["4=200", "success=true"]}),
        ("k6.csv", {"columns": K6, "ok": "status=200", "where": "metric_name=http_req_duration"}),
        ("locust.csv", {"columns": LOCUST, "ignore": "4"}),
    ],
)
def test_update_inherits_every_rule(name, options):
    fitted = load(name, **options)
    assert list_probes(sources.load(name, ReadOptions(), fit_options=fitted.read_options)) == list_probes(fitted)
    assert list_probes(sources.load("long.csv", ReadOptions(), fit_options=fitted.read_options)) == PROBES
