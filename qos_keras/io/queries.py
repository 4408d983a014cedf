"""Read the tables that refer to a dataset's ids: pairs, services to rank, context and precomputed predictions."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.features import SIDES
from ..data.ids import encode_column, format_id, format_row_location, mark_empty_rows, normalize_ids, select_rows
from ..data.limits import MAX_CONTEXT_COLUMNS, MAX_IDS, check_limit
from ..data.numbers import find_stray_text
from ..errors import InputError, format_option
from ..options import ReadOptions, TableKind
from .columns import assign_roles, require_column
from .formats import Tabular, format_source, read_records
from .header import TableSchema
from .headings import find_column
from .record_batches import RecordBatch
from .row_counter import NO_ID, RowCounter
from .values import parse_values

log = logging.getLogger(__name__)

_ID = ""  # the name of a context table's id column while the table is built. No field can have it
_DEFAULT_OPTIONS = ReadOptions()


def read_pairs(source: Tabular, data: Dataset, options: ReadOptions = _DEFAULT_OPTIONS) -> pd.DataFrame:
    """Read the id columns: `options.columns`, else those named as in `data` or user and service, else the only two."""
    names = options.columns and options.columns[:2]
    name_sets = [pair for pair in (names, data.id_columns, SIDES) if pair and not any(map(str.isdigit, pair))]
    schema = TableSchema("pairs", 2, name_sets, known_ids=[data.users.index, data.services.index])

    def select_columns(batch: RecordBatch) -> list[int]:
        if not names:
            _check_header(batch, schema, f"user,service, name its columns with {format_option('columns')}")
        return assign_roles(batch, SIDES, names, data.id_columns)

    table = _read_table(source, schema, options, select_columns, "pairs").set_axis(SIDES, axis="columns")
    return table.set_axis(source.index[table.index]) if isinstance(source, pd.DataFrame) else table


def read_services(
    source: Tabular | Iterable[object], data: Dataset, options: ReadOptions = _DEFAULT_OPTIONS
) -> pd.Series:
    """Read service ids from an iterable or a table. A string is a file name, unless it is a known service."""
    if isinstance(source, pd.Series):
        return source
    if pd.api.types.is_scalar(source) and format_id(source) in data.services.index:
        return pd.Series([source])
    if isinstance(source, Iterable) and not isinstance(source, str | pd.DataFrame):
        return pd.Series(list(source), dtype=object)
    name_sets = [(name,) for name in (data.id_columns[1], "service", "id") if not name.isdigit()]
    schema = TableSchema("pairs", 1, name_sets, known_ids=[data.services.index])

    def select_columns(batch: RecordBatch) -> list[int]:
        _check_header(batch, schema, "service")
        for (name,) in *name_sets, ("service id",):
            if (index := find_column(batch.headings, name)) is not None:
                return [index]
        if len(filled := batch.list_filled_columns()) != 1:
            remedy = f"If their ids hold commas or semicolons, pass {format_option('delimiter', 'tab')}"
            raise InputError(f"List the services to rank one per line, or in a column named service. {remedy}.")
        return filled

    return _read_table(source, schema, options, select_columns, "services").iloc[:, 0]


def read_contexts(
    data: Dataset, users: Tabular | None, services: Tabular | None, options: ReadOptions = _DEFAULT_OPTIONS
) -> dict[str, pd.DataFrame]:
    """Read the context tables that are not None, and return them under the keys "users" and "services"."""
    sides = zip((users, services), SIDES, data.id_columns, (data.users, data.services), strict=True)
    return {
        f"{side}s": _read_context(source, side, id_column, id_table.index, options)
        for source, side, id_column, id_table in sides
        if source is not None
    }


def read_predictions(path: Path, has_time: bool = False) -> pd.DataFrame:
    """Read the columns `user`, `service`, `time` if `has_time` is set, and `prediction`, which may be negative."""
    names = (*SIDES, "time", "prediction") if has_time else (*SIDES, "prediction")

    def select_columns(batch: RecordBatch) -> list[int]:
        return [require_column(batch, name, f"Expected {', '.join(names[:-1])} and prediction") for name in names]

    schema = TableSchema("data", len(names), [names])
    return _read_table(path, schema, _DEFAULT_OPTIONS, select_columns, "predictions").set_axis(names, axis="columns")


def _check_header(batch: RecordBatch, schema: TableSchema, expected_header: str) -> None:
    """Require known names in a header that has only id columns, as no number distinguishes it from a row of ids."""
    headings = [heading for heading in batch.headings if heading]
    is_known = any(all(find_column(headings, name) is not None for name in names) for names in schema.name_sets)
    if batch.raw is not None and len(headings) == schema.min_width and not is_known:
        raise InputError(
            f"{batch.source_name}: {', '.join(headings)} may be a header, or ids that the model does not know. Start "
            f"the file with the header {expected_header}, or pass {format_option('no_header', 'pairs')}."
        )


def _read_table(
    source: Tabular, schema: TableSchema, options: ReadOptions, select: Callable[[RecordBatch], list[int]], noun: str
) -> pd.DataFrame:
    """Read the columns that `select` returns: two of ids at most, then numbers. Drop rows without an id."""
    counter, parts, is_frame = RowCounter(), [], isinstance(source, pd.DataFrame)
    for batch in read_records(source, schema, options, counter):
        indices = select(batch)
        id_columns = [batch.encode(index) for index in indices[:2]]
        has_ids = ~np.any([mark_empty_rows(column) for column in id_columns], axis=0)
        counter.drop_rows(batch.lines[~has_ids], NO_ID)
        columns = [texts[codes[has_ids]] for codes, texts in id_columns]
        numbers = [parse_values(batch.read_column(index)[has_ids]) for index in indices[2:]]
        parts.append(pd.DataFrame(dict(enumerate([*columns, *numbers])), np.flatnonzero(has_ids)))
    counter.report(format_source(source), sum(map(len, parts)), noun, quiet=is_frame or noun == "predictions")
    return pd.concat(parts, ignore_index=not is_frame)


def _read_context(source: Tabular, side: str, id_name: str, known_ids: pd.Index, options: ReadOptions) -> pd.DataFrame:
    """Return the context fields as text, indexed by id, with NaN for an empty cell.

    The ids are in the column named `side`, `id_name` or "id", else in a DataFrame's index, else in the first column.
    """
    kind: TableKind = "users" if side == "user" else "services"
    names = [name for name in (side, id_name, f"{side} id", "id") if not name.isdigit()]
    if isinstance(source, pd.DataFrame) and source.index.name not in source:
        has_id_column = any(find_column([str(name).strip() for name in source], name) is not None for name in names)
        if source.index.name in names or (not has_id_column and (source.index.name or source.index.dtype.kind != "i")):
            source = source.reset_index(allow_duplicates=True)
    schema, counter, parts = TableSchema(kind, 2, [(name,) for name in names], known_ids=[known_ids]), RowCounter(), []
    for batch in read_records(source, schema, options, counter):
        if not batch.has_header and kind not in options.no_header:
            raise InputError(f"The {kind} need a header. If they have none, pass {format_option('no_header', kind)}.")
        parts.append(_read_fields(batch, names, known_ids, kind))
        check_limit(sum(map(len, parts)), MAX_IDS, kind)
    table = pd.concat(parts).fillna("")
    id_cells = encode_column(table[_ID])
    is_total = id_cells[1].str.fullmatch(r"(?i)(grand )?totals?") & ~id_cells[1].isin(known_ids)
    has_id = ~mark_empty_rows(id_cells) & ~is_total[id_cells[0]]
    counter.drop_rows(table.index[~has_id], NO_ID)
    counter.report(format_source(source), int(has_id.sum()), kind, quiet=isinstance(source, pd.DataFrame))

    codes, ids = normalize_ids(select_rows(id_cells, has_id), side, known_ids)
    table = table[has_id].assign(**{_ID: codes}).drop_duplicates()
    index = ids[table.pop(_ID).to_numpy()]
    if (is_repeated := index.duplicated()).any():
        location = format_row_location(table, is_repeated)
        raise InputError(f"{location}: the {side} {index[is_repeated][0]!r} is listed twice, with different context.")
    for field, column in table.items():
        if text := find_stray_text(column):
            log.warning("The field %r of the %s is not numeric, because of the cell %r.", field, kind, text)
    return table.where(table != "").set_axis(index).rename_axis(side)


def _read_fields(batch: RecordBatch, id_names: list[str], known_ids: pd.Index, kind: TableKind) -> pd.DataFrame:
    headings, filled = batch.headings, batch.list_filled_columns()
    if len(filled) < 2:
        raise InputError(f"The table of {kind} needs a column of ids and at least one of context.")
    id_index = next((index for name in id_names if (index := find_column(headings, name)) is not None), None)
    if id_index is None:  # pandas numbers the rows in a first column without a name
        is_numbered = batch.has_header and not headings[filled[0]] and batch.encode(filled[0])[1].str.isdigit().all()
        id_index = filled[1] if is_numbered and batch.encode(filled[1])[1].isin(known_ids).any() else filled[0]
    fields = {index: headings[index] if batch.has_header else f"column {index + 1}" for index in filled}
    fields = {index: field for index, field in fields.items() if field and index != id_index}
    check_limit(len(fields), MAX_CONTEXT_COLUMNS, f"context columns for {kind}")
    columns = {}
    for index, field in ({id_index: _ID} | fields).items():
        find_column(headings, field)  # rejects a duplicate name
        codes, texts = batch.encode(index)
        columns[field] = (texts if field == _ID else texts.str.normalize("NFC"))[codes].array
    return pd.DataFrame(columns, batch.lines)
