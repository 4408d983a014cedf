"""Random logs in random dialects are read back exactly or refused, and every row is counted."""

import csv
import io
import random
import re

import pytest
from table_files import list_probes, use_command_line_mode  # noqa: F401

from qos_keras import InputError
from qos_keras.data.ids import escape_formula
from qos_keras.datasets.loading import load
from qos_keras.io import delimited, streams

IDS = [
    "007",
    "7",
    "NA",
    "null",
    "São Paulo",
    "中",
    "a,b",
    "a;b",
    "a|b",
    "a\tb",
    'say "hi"',
    "two\nlines",
    "a\rb",
    "=1+1",
]
IDS += ["\t@x", "it's", "http://x/?a=1,2", "c1", "c2", "c3", "-", "#1"]
NOTES = ["", "ok", "Mozilla/5.0 (X11; Linux; x64)", 'wanted "ok",\n\ngot none', "a|b\tc", "user"]
FAILURES = ["", "NA", "N/A", "None", "-", "timeout", "-1"]


def make_random_log(rng):
    """Return the text, the options, the probes and the number of rows."""
    delimiter, newline = rng.choice(",;\t| "), rng.choice(["\n", "\r\n", "\r"])
    quoting, has_decimal_comma = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.random() < 0.2
    names = rng.choice([["user", "service", "value"], ["client", "endpoint", "ms"]])
    extra_columns = rng.sample(["status", "note"], rng.randrange(3))
    users, services = rng.sample(IDS, 4), rng.sample(IDS, 4)
    has_trailing_delimiter, is_rotated = delimiter != " " and rng.random() < 0.15, rng.random() < 0.25
    lines, probes = [], []

    def add_row(cells):
        text = io.StringIO()
        # Unquoted, an empty cell between spaces would not be there.
        style = csv.QUOTE_ALL if delimiter == " " and ("" in cells or "\t" in "".join(cells)) else quoting
        csv.writer(text, delimiter=delimiter, quoting=style).writerow(cells)
        lines.append(text.getvalue()[:-2] + (delimiter if has_trailing_delimiter and cells else ""))

    if rng.random() < 0.2:
        add_row(["Probes"])
    order = names + extra_columns
    for section in range(rng.randint(1, 3) + is_rotated):
        if section > is_rotated or (not section and not is_rotated and extra_columns):
            order = rng.sample(order, len(order))
        if section or not is_rotated:
            add_row(order)
            lines[-1] = rng.choice(["", "\ufeff"]) + lines[-1]
        for _ in range(rng.randint(1, 12)):
            user, service, value = rng.choice(users), rng.choice(services), rng.randint(1, 10**5) / 100
            cell, status = str(value).replace(".", "," if has_decimal_comma else "."), "200"
            if rng.random() < 0.2:
                cell, value = rng.choice(FAILURES), None
            elif "status" in extra_columns and rng.random() < 0.2:
                status, value = "503", None
            cells = dict(zip(names, [escape_formula(user), escape_formula(service), cell], strict=True))
            add_row([(cells | {"status": status, "note": rng.choice(NOTES)})[name] for name in order])
            probes.append((user, service, value))
            if rng.random() < 0.1:
                add_row(rng.choice([[], ["restarted"]]))
    options = {"columns": names, "ok": "status=200" if "status" in extra_columns else None}
    return "".join(line + newline for line in lines), options, probes, len(lines)


@pytest.mark.parametrize("chunk_size", [None, 1, 90], ids=["whole", "line by line", "in chunks"])
def test_a_log_is_read_exactly_or_refused(tmp_path, caplog, monkeypatch, chunk_size, seeds=range(50)):
    if chunk_size:  # so that chunks end inside quoted cells
        monkeypatch.setattr(streams, "_FIRST_CHUNK_SIZE", 250)
        monkeypatch.setattr(streams, "_CHUNK_SIZE", chunk_size)
        monkeypatch.setattr(delimited, "_CHUNKS_PER_BATCH", 4)
    rejections = []
    for seed in seeds:
        text, options, expected, row_count = make_random_log(random.Random(f"{chunk_size} {seed}"))
        (path := tmp_path / "log.csv").write_bytes(text.encode())
        caplog.clear()
        try:
            data = load(path, **options)
        except InputError as error:
            rejections.append(f"{seed}: {error}")
            continue
        assert list_probes(data) == expected, (seed, text)
        counts = list(map(int, re.findall(r"\d+", re.search(r"log\.csv: (.* left out)", caplog.text)[1])))
        assert (sum(counts), counts[0]) == (row_count, len(expected)), (seed, text)
    assert len(rejections) <= len(seeds) // 10, "\n".join(rejections)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('a,b,1,"x"y', "text follows"),
        ("a,b,1,x,y", "too many fields"),
        ("a,b,oops,x", "the value"),
        ('a,b,1,"', "a quot"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_late_error_names_its_line(tmp_path, row, message, newline):
    rows = "user,service,value,note\n" + "a,b,1,x\n" * 10_000 + 'a,b,1,"two\nlines"\n\n' * 10 + row + "\na,b,1,x\n"
    (path := tmp_path / "log.csv").write_text(rows, newline=newline)
    with pytest.raises(InputError, match=f"line 10032: {message}"):
        load(path)
