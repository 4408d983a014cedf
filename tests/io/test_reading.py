"""Small logs, matrices, context and pairs in every dialect of delimited text."""

import csv
import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from table_files import use_command_line_mode, write_file  # noqa: F401

from qos_keras import InputError
from qos_keras.data import ids
from qos_keras.datasets.sources import load
from qos_keras.io import row_counter
from qos_keras.io.queries import read_pairs, read_services
from qos_keras.options import ReadOptions

CLEAN = "user,service,value\n007,NA,0.5\n7,null,1.25\n7,é,\n007,null,2\n"
EXPECTED = {("007", "NA"): 0.5, ("007", "null"): 2.0, ("7", "null"): 1.25, ("7", "é"): None}
ROWS_WITHOUT_HEADER = CLEAN.partition("\n")[2]
with_shared_directory = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])


def get_pair_values(data):
    users, services = data.observations.users.index, data.observations.services.index
    return {
        (users[pair.user], services[pair.service]): None if np.isnan(pair.value) else pair.value
        for pair in data.pairs.to_count_frame().itertuples()
    }


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        "\n" + CLEAN.replace("\n", "\n\n,,\n"),
        "Probes of March, all regions\n\n" + CLEAN,
        "Probes,,\n" + CLEAN.replace("user,service,value", "client,endpoint,rtt"),
        "Probes of the first week\nclient endpoint rtt\n" + ROWS_WITHOUT_HEADER.replace(",", " "),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("user,service,value", "USER,Service,VALUE"),
        CLEAN.replace("007,null", "user,service,value\n007,null"),
        ROWS_WITHOUT_HEADER,
        "\ufeff" + ROWS_WITHOUT_HEADER,
        "7,é,\n007,NA,0.5\n7,null,1.25\n007,null,2",
        "7 é\n007 NA 0.5\n7 null 1.25\n007 null 2",
        "value,note,service,user\n0.5,a,NA,007\n1.25,,null,7\n-1,b,é,7\n2,c,null,007\n",
        "service,user,rtt\nNA,007,0.5\nnull,7,1.25\né,7,NaN\nnull,007,2\n",
    ],
)
def test_dialect_gives_the_clean_result(content):
    assert get_pair_values(load(write_file(content), ReadOptions())) == EXPECTED


def test_gzip_and_named_encodings():
    assert get_pair_values(load(write_file(gzip.compress(CLEAN.encode()), "p.csv.gz"), ReadOptions())) == EXPECTED
    for encoding in "cp1252", "utf-16":
        assert (
            get_pair_values(load(write_file(("Title\n" + CLEAN).encode(encoding)), ReadOptions(encoding=encoding)))
            == EXPECTED
        )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        ("user;service;value\na;b;1,234\n", "line 2.*--decimal"),
        ("user;service;value\na;b;1.5\na;c;2,5\n", "line 3.*--decimal"),
        ("Title\n" + CLEAN + "a,b,1,5\n", "line 7: too many fields"),
        ("user,service,value\na,b,1,5\na,c,2,5\n", "line 2: too many fields"),
        ("client,endpoint,rtt\na,b,1,5\na,c,2,5\n", "line 2: too many fields"),
        (CLEAN + "\na,b,12ms\n", "line 7.*'12ms'"),
        ("a,b,12ms\n" + ROWS_WITHOUT_HEADER, "line 1.*'12ms'"),
        (CLEAN + "a,b,inf\n", "line 6.*'inf'"),
        (CLEAN + 'a,"b,1\n', "line 6.*quotation mark"),
        (CLEAN + "a,b,0\n", "line 6.*--zeros"),
        ("user,service,value,Status\na,b,1,200\n", "--ok Status="),
        ("user,service,value,http_code\na,b,1,200\n", "--ok http_code="),
        ("user,service,value,responseCode\na,b,1,200\n", "--ok responseCode="),
        ("client,eu,us\na,0.1,0.2\n", "'eu' would be the service"),
        ("rtt,client,endpoint\n12.5,1,7\n12,2,7\n", "'rtt' would be the user"),
        ("# user service rtt\na b 1\n", "line 1: the #"),
        ("a b 1\n# restarted\na c 2\n", "line 2: the #"),
        ("round,client,endpoint,rtt\n1,a,b,2\n", "--columns"),
        ("user,service,value,value\na,b,1,2\n", "2 columns are called"),
        ("1,2,3,4\n5,6,7,8\n", "--layout matrix"),
        ("user,service,value\n", "no measurements"),
        ("\n\n", "empty"),
        ("just\nwords\n", "3 or more columns"),
    ],
)
def test_invalid_log_error_names_the_cause(content, message):
    with pytest.raises(InputError, match=message):
        load(write_file(content), ReadOptions())


@pytest.mark.parametrize(("decimal", "expected"), [("comma", 1.234), ("point", 1234)])
def test_the_decimal_mark_can_be_named(decimal, expected):
    assert get_pair_values(load(write_file("a;b;1,234\n"), ReadOptions(decimal=decimal))) == {("a", "b"): expected}


@pytest.mark.parametrize(("repeats", "expected"), [("median", 2), ("mean", 4), ("p95", 8.3), ("last", 1)])
def test_repeats_are_reduced_and_failures_counted(repeats, expected):
    rows = "9,200", "2,204", "0.003,500", "timeout,504", "1,200", "0,200", "NA,200"
    path = write_file("user,service,value,status\n" + "".join(f"a,b,{row}\n" for row in rows))
    (pair,) = (
        load(path, ReadOptions(ok="status=200,204", zeros="drop", repeats=repeats)).pairs.to_count_frame().itertuples()
    )
    assert (pair.value, pair.probes, pair.failures) == pytest.approx((expected, 7, 4))


def test_python_ids_are_text(caplog):
    table = pd.DataFrame({"user": [7, 7.0, "7", "007"], "service": 1.0, "value": [1, 2, 6, 0]})
    assert get_pair_values(load(table, ReadOptions(zeros="keep"))) == {("7", "1"): 2, ("007", "1"): 0}
    assert len(load(table.assign(user=[1, None, 2, 3]), ReadOptions(zeros="keep")).probes) == 3
    assert "without an id: Row 1" in caplog.text


def test_a_matrix_has_positions_for_ids():
    matrix_options = ReadOptions(layout="matrix")
    expected = {("0", "0"): 1.5, ("0", "2"): 3, ("2", "1"): 4}
    assert get_pair_values(load(write_file("1.5\t-1\t3\t\n-1\tNA\t-1\t\n\t4\t\t\n"), matrix_options)) == expected
    assert get_pair_values(load(write_file("1.5,,3\n,,\n,4,\n"), matrix_options)) == expected
    assert get_pair_values(load(write_file(",,\n,4,\n"), matrix_options)) == {("1", "1"): 4}
    assert get_pair_values(load(write_file("Week 3,,\n,,\n1.5,,3\n,,\n,4,\n"), matrix_options)) == expected
    with pytest.raises(InputError, match=r"line 1.*12ms"):
        load(write_file("12ms,1\n2,3\n"), matrix_options)
    with pytest.raises(InputError, match="labels"):
        load(write_file(",1,2,3,4\n1,5,5,5,5\n"), matrix_options)


@pytest.mark.parametrize(
    "content",
    [
        "endpoint,client,ms\ns,u,2\n",
        "ms,reply,endpoint,client\n2,200,s,u\n0.01,503,s,u\n",
        "endpoint,host,time\ns,u,2\n",
        "service,user,value\ns,u,2\n",
        "u,s,2\n",
    ],
)
def test_update_inherits_column_names(content):
    fit_options = ReadOptions(("client", "endpoint", "ms"), ok="reply=200")
    assert get_pair_values(load(write_file(content), ReadOptions(), fit_options=fit_options)) == {("u", "s"): 2}


def test_update_may_hold_only_failures():
    outage, rule = write_file("user,service,value,status\nu,s,0.01,503\n"), ReadOptions(ok="status=200")
    assert load(outage, rule, fit_options=rule).pairs.failure_count.tolist() == [1]
    assert load(outage, ReadOptions(), fit_options=rule).pairs.failure_count.tolist() == [1]
    with pytest.raises(InputError, match="accepts no probe"):
        load(outage, rule)


def test_context_is_joined_by_id():
    users = write_file("country;user\nJP;7\n;007\nDE;new\nJP;7\n", "users.csv")
    context = load(write_file(CLEAN), ReadOptions(), users).observations.users
    assert context.country.fillna("?").to_dict() == {"007": "?", "7": "JP", "new": "DE"}
    for content, message in ("7,JP\n007,DE\n", "header"), ("id,c\n7,a\n7,b\n", "twice"), ("id,c\nx,a\n", "none of"):
        with pytest.raises(InputError, match=message):
            load(write_file(CLEAN), ReadOptions(), write_file(content, "users.csv"))


@pytest.mark.parametrize("header", ["", "user,service\n", "Client,Endpoint\n", "Asked for\nuser,service\n"])
def test_pairs_with_and_without_a_header(header):
    data = load(write_file("client,endpoint,rtt\n" + ROWS_WITHOUT_HEADER), ReadOptions())
    assert read_pairs(write_file(header + "7,x\ny,NA\n"), data).to_numpy().tolist() == [["7", "x"], ["y", "NA"]]
    with pytest.raises(InputError, match="header"):
        read_pairs(write_file("from,to\n7,NA\n"), data)


@pytest.mark.parametrize(
    "content", ["NA\nmy service\n", "service\nNA\n\nmy service", "n;service\n1;NA\n2;my service\n"]
)
def test_a_list_of_services(content):
    assert read_services(write_file(content, "among.txt"), load(write_file(CLEAN), ReadOptions())).tolist() == [
        "NA",
        "my service",
    ]


def test_services_from_python():
    data, path = (
        load(write_file("client,endpoint,rtt\n" + ROWS_WITHOUT_HEADER), ReadOptions()),
        write_file("NA\n", "among.txt"),
    )
    for among in Path(path), str(path), "NA", iter(["NA"]), pd.DataFrame({"client": ["7"], "endpoint": ["NA"]}):
        assert read_services(among, data).tolist() == ["NA"]
    with pytest.raises(InputError, match=r"no file absent\.txt"):
        read_services("absent.txt", data)
    with pytest.raises(InputError, match="DataFrame or the path of a file, not a list"):
        read_pairs([("7", "NA")], data)


def test_input_past_a_limit_is_refused(monkeypatch):
    monkeypatch.setattr(row_counter, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="limit is 3"):
        load(write_file(CLEAN), ReadOptions())
    with open("huge.csv", "wb") as file:
        file.truncate(5 * 2**30)
    with pytest.raises(InputError, match="Too many bytes"):
        load(file.name, ReadOptions())


IDS = st.text("ab7 ,;\t\"'=-é中", min_size=1, max_size=6).filter(lambda text: text == text.strip())


@with_shared_directory
@given(
    st.dictionaries(st.tuples(IDS, IDS), st.integers(1, 10**6).map(lambda n: n / 100), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_written_table_round_trips(table, delimiter, newline, decimal_comma):
    text = io.StringIO()
    rows = [
        (*map(ids.escape_formula, pair), str(value).replace(".", "," if decimal_comma else "."))
        for pair, value in table.items()
    ]
    csv.writer(text, delimiter=delimiter, lineterminator=newline).writerows([("user", "service", "value"), *rows])
    assert get_pair_values(load(write_file(text.getvalue()), ReadOptions())) == table


@with_shared_directory
@given(
    st.lists(st.sampled_from([*'a1,,;\t \n\n".-', "user,service,value\n", "0", "NA", "1e999"]), max_size=25),
    st.booleans(),
)
def test_any_text_gives_a_dataset_or_an_input_error(tokens, is_matrix):
    try:
        data = load(write_file("".join(tokens)), ReadOptions(layout="matrix" if is_matrix else "long"))
    except InputError as error:
        assert str(error)
    else:
        assert np.isfinite(data.observations.value).all()
        assert (data.observations.value > 0).all()


@with_shared_directory
@given(st.text("'=+-@1.a", max_size=5))
def test_formula_escaping_is_reversible(text):
    assert ids.unescape_formula(ids.escape_formula(text)) == text
    assert not ids.escape_formula(text).startswith(("=", "@", "+a", "-a"))
