"""The one rule that separates titles, the header and data, in logs, context, pairs and matrices.

A row that holds the columns' names is a header. A row that holds a measurement, or an id that is known or recurs
below, is data. Otherwise the first row that fills the table's width is the header, and the rows above it are titles.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from ..data.ids import encode_required_ids, unescape_formula
from ..errors import InputError, format_option
from ..options import TableKind
from .headings import find_column, is_id_heading
from .raw_batches import Row
from .values import is_number, is_value, is_word

RULER = r"[=+:|_ -]*(?:===|---)[=+:|_ -]*"  # a line under a header


@dataclass(frozen=True)
class TableSchema:
    """What the rule needs to know about a kind of table."""

    kind: TableKind
    min_width: int
    name_sets: Sequence[Sequence[str]] = ()  # a row that holds all names of one set is a header
    value_column: str | None = None  # the name or position of a log's measurements
    known_ids: Sequence[pd.Index] = ()  # the ids that the first columns may hold
    is_matrix: bool = False
    needs_names: bool = False  # an option names a column, so rows must wait for a header further down


class HeaderPosition(NamedTuple):
    first_row: int  # the first row that is not a title
    header_row: int | None  # in a rotated log, data precedes it
    width: int  # 0 if no row is wide enough


def find_header(rows: list[Row], lines: pd.Index, schema: TableSchema, no_header: bool) -> HeaderPosition:
    """Find where the table starts in the first `rows` of a file. `no_header` is the user's statement."""
    filled_rows = {index: row for index, row in enumerate(rows) if any(row) and not re.fullmatch(RULER, "".join(row))}
    widths = Counter(len(row) for row in filled_rows.values() if len(row) >= schema.min_width)
    width = max(widths, key=widths.__getitem__, default=0)
    named_row = None if no_header else _find_named_row(filled_rows, width, schema)
    headings = [""] * width if named_row is None else rows[named_row]
    if not (width := len(headings)):
        return HeaderPosition(0, None, 0)
    value_index = _find_value_column(headings, schema)

    for index, row in filled_rows.items():
        if index != named_row and _is_caption(row, width, schema):
            continue
        if index == named_row or no_header:
            return HeaderPosition(index, named_row, width)
        location = f"{lines.name} {lines[index]}"
        others = [other for other in filled_rows.values() if other is not row]
        if named_row is None and _is_pandas_header(row, others, schema, value_index, location):
            return HeaderPosition(index, index, len(row))
        if _is_data(row, others, width, schema, value_index, is_above_header=named_row is not None):
            return HeaderPosition(index, named_row, width)
        if named_row is None and _is_full_row(row, others, width, schema):
            return HeaderPosition(index, index, len(row))
        is_near_data = named_row is not None and len(row) == width and row.count("") < 2 and any(rows[index + 1])
        if is_near_data and (schema.value_column is None or (value_index is not None and not row[value_index])):
            raise InputError(f"{location} is above the header, and may be a title or data. Remove or move it.")
    first_row = next(index for index, row in filled_rows.items() if len(row) >= schema.min_width)
    return HeaderPosition(first_row, None, width)


def _find_named_row(rows: dict[int, Row], width: int, schema: TableSchema) -> int | None:
    """Find the first row that holds one of the schema's name sets, or in a log two common names for ids."""
    is_first = True  # of the rows that are not captions
    for index, row in rows.items():
        cells = [cell.casefold() for cell in row if cell]
        for names in schema.name_sets:
            # A single name is weak evidence: further down, ID is a country code and user is a role.
            if {name.casefold() for name in names} <= set(cells if len(names) > 1 or is_first else cells[:1]):
                return index
        if schema.value_column is not None and len(row) == width and sum(map(is_id_heading, row)) >= 2:
            has_numbers = any(is_number(cell) and cell != "0" for cell in row)
            if not has_numbers and not _has_ids(row, [other for other in rows.values() if other != row], schema, None):
                return index
        if all(len(names) == 1 for names in schema.name_sets) and _has_known_id(row, schema):
            return None
        is_first = is_first and _is_caption(row, len(row), schema)
    return None


def _find_value_column(headings: Row, schema: TableSchema) -> int | None:
    if schema.value_column is None:
        return None
    index = find_column(headings, schema.value_column, by_position=True)
    return len(headings) - 1 if index is None and len(headings) == schema.min_width else index


def _is_caption(row: Row, width: int, schema: TableSchema) -> bool:
    """Test for a lone cell, a comment or a label such as `Exported:,today`."""
    cells = [cell for cell in row if cell]
    if schema.is_matrix and all(map(is_value, cells)):
        return False
    if len(row) == width == 2 and schema.value_column is None and (not row[0] or _has_known_id(row, schema)):
        return False  # an unnamed index beside one field, or an id without its context
    is_label = cells[0].endswith(":") or cells[0].startswith("# ")
    return len(cells) < min(schema.min_width, 2) or (is_label and len(cells) <= 2)


def _is_pandas_header(row: Row, others: list[Row], schema: TableSchema, value_index: int | None, location: str) -> bool:
    """Test for pandas's default names: 0, 1, 2 for a log's columns, or 0 for a stacked table's values."""
    cells = row if row[0] else row[1:]
    if schema.value_column is None or len(cells) < schema.min_width:
        return False
    if cells == list(map(str, range(len(cells)))):
        cells_below = [cell for other in others for cell in other[len(row) - len(cells) :]]
        if schema.needs_names or 4 * sum(not is_value(cell) for cell in cells_below) > len(cells_below):
            return True
        is_ambiguous = len(cells) == schema.min_width and bool(others) and all("." in other[-1] for other in others[:9])
    else:
        is_stacked = value_index == 2 and row[2] == "0" and all(row) and not any(map(is_number, row[:2]))
        is_ambiguous = is_stacked and not _has_ids(row, others, schema, value_index)
    if is_ambiguous:
        raise InputError(
            f"{location}: {', '.join(row)} may be a header or a probe. Pass {format_option('columns', cells[:3])} if "
            f"it is a header, or {format_option('no_header', 'data')}."
        )
    return False


def _is_data(
    row: Row, others: list[Row], width: int, schema: TableSchema, value_index: int | None, is_above_header: bool
) -> bool:
    if schema.is_matrix:  # numeric labels are distinguished from values later, when all rows are read
        word_count = sum(map(is_word, row))
        return not word_count or (sum(map(is_number, row)) >= word_count and len(row) >= width)
    if _has_ids(row, others, schema, value_index):
        return True
    if schema.value_column is None:  # in a plain list, an unknown first word is more likely a typo than a header
        return width == schema.min_width == 1 and not is_above_header and not is_id_heading(row[0])
    is_value_anywhere = value_index is None or (width == schema.min_width and not is_above_header)
    if is_value_anywhere and len(row) == width and any(map(is_number, row)):
        return True
    if value_index is None or value_index >= len(row):
        return False
    return is_value(row[value_index]) if row[value_index] else not is_above_header  # else it may be a padded title


def _has_known_id(row: Row, schema: TableSchema) -> bool:
    pairs = zip(map(unescape_formula, row), schema.known_ids, strict=False)
    return any(cell and encode_required_ids(pd.Series([cell]), "first", ids)[1][0] in ids for cell, ids in pairs)


def _has_ids(row: Row, others: list[Row], schema: TableSchema, value_index: int | None) -> bool:
    """Test whether `row` holds a known id, or a cell that recurs in its column of the `others`."""
    if _has_known_id(row, schema):
        return True
    if schema.value_column is not None:
        others = [other for other in others if any(map(is_number, other))]
    # The headers of concatenated logs recur too, and a number in a title may equal any measurement.
    others = [other for other in others if not set(row) <= set(other) or not all(row)]
    id_cells = {(index, cell) for index, cell in enumerate(row) if cell and not (index and is_value(cell))}
    return any(index != value_index for other in others for index, _ in id_cells & set(enumerate(other)))


def _is_full_row(row: Row, others: list[Row], width: int, schema: TableSchema) -> bool:
    """Test whether `row` could name the columns. An index, or a stacked table's values, may lack a name."""
    used_count = max((sum(map(bool, other)) for other in others if len(other) == width), default=0)
    name_count = sum(map(bool, row))
    if name_count < used_count and row[0] and not all(row[:name_count]):
        return False  # names of column groups, above the columns' own names
    name_count += not row[0] and len(row) == width
    # A short header is accepted, so that the longer rows are rejected instead of being read without it.
    fits_width = len(row) == width or schema.min_width <= len(row) < width or name_count == used_count
    return fits_width and 2 * name_count > min(used_count, width)
