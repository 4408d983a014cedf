"""Read a DataFrame, or a file in the format that its suffix names, as batches of rows."""

from collections.abc import Iterator
from itertools import chain, islice
from os import PathLike
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ..data.ids import format_id
from ..data.limits import MAX_BYTES, check_limit
from ..errors import InputError
from ..options import ReadOptions
from .delimited import read_delimited
from .header import TableSchema
from .json_lines import read_json
from .raw_batches import RawBatch
from .record_batches import RecordBatch, extract_records
from .row_counter import RowCounter
from .streams import STANDARD_INPUT, format_path, wrap_read_errors
from .suffixes import get_format
from .workbooks import read_workbook

Tabular = pd.DataFrame | str | PathLike[str]


def to_path(source: object) -> Path:
    if not isinstance(source, str | PathLike):
        raise InputError(f"A table must be a pandas DataFrame or the path of a file, not a {type(source).__name__}.")
    return Path(source)


def format_source(source: Tabular) -> str:
    return "the table" if isinstance(source, pd.DataFrame) else format_path(to_path(source))


def read_records(
    source: Tabular, schema: TableSchema, options: ReadOptions, counter: RowCounter
) -> Iterator[RecordBatch]:
    """Read the data rows of a table, as at least one batch. Only a log may have none, as just after its rotation."""
    if isinstance(source, pd.DataFrame):
        batches = counter.count_batches([_wrap_frame(source, schema)], "the table")
    elif get_format(path := _check_file(source)) == "parquet":
        batches = counter.count_batches([open_parquet(path)], str(path))
    elif get_format(path) == "json":
        batches = counter.count_batches(read_json(path, schema, options, counter), str(path))
    else:
        raw_batches = counter.count_batches(read_raw_batches(path, schema, options), format_path(path))
        batches = extract_records(raw_batches, schema, schema.kind in options.no_header, counter)
    if not (first_batches := list(islice(batches, 1))) and schema.value_column is None:
        raise InputError(f"{format_source(source)} is empty.")
    return chain(first_batches, batches)


def read_raw_batches(source: Tabular, schema: TableSchema, options: ReadOptions) -> Iterator[RawBatch]:
    """Read every row of a text file or a workbook."""
    read = read_workbook if get_format(path := _check_file(source)) == "workbook" else read_delimited
    return read(path, options, schema.min_width, schema.kind in ("data", "pairs"))


def _check_file(source: Tabular) -> Path:
    path = to_path(source)
    if path != STANDARD_INPUT:
        if not path.exists() or path.is_dir():
            raise InputError(f"There is no file {path}.")
        if ".tar" in path.suffixes[-2:] or path.suffix == ".tgz":
            raise InputError(f"{path} is an archive of files. Unpack it, and pass the logs or their directory.")
        check_limit(path.stat().st_size, MAX_BYTES, f"bytes in {path}")
    return path


def _wrap_frame(frame: pd.DataFrame, schema: TableSchema) -> RecordBatch:
    """In a log or a table of pairs, index levels are columns too. They come first only if the ids need them."""
    lines, first_levels, last_levels = frame.index.to_flat_index().rename("Row"), [], []
    level_count = frame.index.nlevels if schema.kind in ("data", "pairs") and not schema.is_matrix else 0
    for position in range(level_count):
        level = frame.index.get_level_values(position)
        if level.name in frame and level.name is not None:
            continue
        if level.dtype.kind != "M" and frame.shape[1] < schema.min_width and (level.name or frame.index.nlevels > 1):
            first_levels.append(level.to_series(name=level.name))
        elif level.name is not None or level.dtype.kind == "M":
            last_levels.append(level.to_series(name=level.name or "index"))
    columns = [*first_levels, *(column for _, column in frame.items()), *last_levels]
    headings = tuple(format_id(column.name).strip() for column in columns)

    def read_column(index: int, row_count: int | None = None) -> pd.Series:
        return columns[index].set_axis(lines).iloc[:row_count]

    return RecordBatch(headings, lines, read_column, index_count=len(last_levels))


def open_parquet(path: Path) -> RecordBatch:
    """Read the metadata only. Each column is read on demand."""
    import pyarrow.parquet  # slow to import

    with wrap_read_errors(path, pa.ArrowException):
        file = pyarrow.parquet.ParquetFile(path)
        byte_count = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
        schema = file.schema_arrow
        # pandas stores its index after the columns. An index that only numbers the rows is not a column.
        levels = [name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)]
        names = [name for name in levels if name[:2] != "__" or not pa.types.is_integer(schema.field(name).type)]
        names += [name for name in schema.names if name not in levels]
    check_limit(byte_count, MAX_BYTES, f"unpacked bytes in {path}")
    lines = pd.RangeIndex(1, file.metadata.num_rows + 1, name=f"{path}, row")

    def read_column(index: int, row_count: int | None = None) -> pd.Series:
        with wrap_read_errors(path, pa.ArrowException):  # text stays dictionary-encoded, which is far smaller
            reader, selected = pyarrow.parquet.ParquetFile(path, read_dictionary=[names[index]]), [names[index]]
            is_sample = row_count and len(lines)
            table = next(reader.iter_batches(row_count, columns=selected)) if is_sample else reader.read(selected)
            cells = table.column(0).to_pandas(integer_object_nulls=True)
        return cells.set_axis(lines[: len(cells)]).rename(names[index])

    return RecordBatch(tuple(names), lines, read_column)
