import csv as python_csv
import io
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from qos_keras import InputError
from qos_keras.console.application import check_output_path
from qos_keras.datasets.loading import load
from qos_keras.io.atomic import write_atomically, write_file
from qos_keras.io.export import format_csv
from qos_keras.io.manifest import check_replaceable, write_tracked_file

RESULTS = Path(__file__).parents[1] / "fixtures" / "results-format-1"


def test_a_private_file_stays_private_throughout(tmp_path):
    (path := tmp_path / "m.keras").touch(0o640)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert not temporary_path.stat().st_mode & 0o077
    assert (stat.S_IMODE(path.stat().st_mode), path.read_text()) == (0o640, "new")
    write_file(tmp_path / "new.csv", ""), (tmp_path / "plain.csv").touch()
    assert (tmp_path / "new.csv").stat().st_mode == (tmp_path / "plain.csv").stat().st_mode


def test_a_link_is_followed(tmp_path):
    (link := tmp_path / "latest.csv").symlink_to("runs/first")
    for content in "old", "new":
        write_file(link, content)
        assert (link.is_symlink(), (tmp_path / "runs" / "first").read_text()) == (True, content)


def test_a_pipe_is_written_through(tmp_path):
    os.mkfifo(pipe := tmp_path / "out.csv")
    check_output_path(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_file(pipe, "rows")
    assert (os.read(reader, 10), pipe.is_fifo()) == (b"rows", True)
    os.close(reader)


def test_a_file_in_a_directory_named_fd_is_replaced(tmp_path):
    for content in "old", "new":
        write_file(tmp_path / "fd" / "1", content)
    assert (tmp_path / "fd" / "1").read_text() == "new"


def test_a_descriptor_of_a_regular_file_is_appended_to(tmp_path):
    with (tmp_path / "out.csv").open("w") as file:
        print("first", file=file, flush=True)
        write_file(Path(f"/dev/fd/{file.fileno()}"), "second")
    assert (tmp_path / "out.csv").read_text() == "first\nsecond"


def test_a_log_may_come_through_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "log.csv")
    with ThreadPoolExecutor() as pool:
        pool.submit(pipe.write_text, "a,b,1\n")
        assert load(pipe).observations.value.tolist() == [1]


def test_a_log_in_an_input_directory_is_not_overwritten(tmp_path):
    (tmp_path / "table.csv").write_text("a,b,1\n")
    with pytest.raises(InputError, match="also an input"):
        check_output_path(tmp_path / "table.csv", tmp_path)


def test_ids_survive_our_csv_as_text(tmp_path):
    ids = ["a\rb", "a\r", "a\r\nb", "\t=1+1", "\r@x", " =1", "'=1", '"', "-5"]
    text = format_csv(pd.DataFrame({"user": ids, "service": pd.Categorical(ids), "=value": 1.5}))
    rows = list(python_csv.reader(io.StringIO(text, newline="")))
    assert [row[0] for row in rows[1:4]] == ids[:3]
    assert not [cell for row in rows for cell in row if cell.lstrip().startswith(("=", "@"))]
    write_file(tmp_path / "log.csv", text)
    observations = load(tmp_path / "log.csv").observations
    assert observations.users.index.tolist() == observations.services.index.tolist() == sorted(ids)


def test_csv_is_what_pandas_writes():
    table = pd.DataFrame(
        {
            "text": ["a,b", 'c"', None, "é\nf"],
            "double": [-3.0, 0.1 + 0.2, None, float("inf")],
            "single": pd.Series([0, 0.1, None, 1234.5], dtype="float32"),
            "integer": [-1, 0, 1, 2**62],
            "nullable": pd.array([1, None, -2, 3], "Int64"),
            "flag": [True, False, True, False],
            "empty": None,
        }
    )
    for rows in table, table[:0], pd.concat([table, table]):
        assert format_csv(rows) == rows.to_csv(index=False, lineterminator="\n")
    assert format_csv(table[:0], header=False) == ""


def test_only_our_own_unchanged_files_are_replaced(tmp_path):
    (tmp_path / "table.csv").write_text("mine")
    for content in "first", "second":
        write_tracked_file(tmp_path, "models/a.keras", content)
        write_tracked_file(tmp_path, "table.md", content)
    (tmp_path / "table.md").write_text("second, with my remarks")
    for name in "table.csv", "table.md":
        with pytest.raises(InputError, match=f"{name}.*would be lost"):
            write_tracked_file(tmp_path, name, "third")
    assert [(tmp_path / name).read_text() for name in ("table.csv", "models/a.keras")] == ["mine", "second"]


def test_a_directory_without_a_manifest_is_not_overwritten(tmp_path):
    shutil.copytree(RESULTS, tmp_path, dirs_exist_ok=True)
    with pytest.raises(InputError, match="would be lost"):
        check_replaceable(tmp_path, ["results.csv"])
