"""Convert raw batches to record batches: runs of data rows under one header."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..data.ids import EncodedColumn, encode_column, mark_empty_rows, merge_equal_categories, unescape_formula
from ..errors import InputError, format_option
from .header import RULER, TableSchema, find_header
from .raw_batches import RawBatch, Row, to_mask
from .row_counter import RowCounter
from .values import FAILURE_MARKERS, mark_leading_digits

log = logging.getLogger(__name__)

_HEADER_SEARCH_ROWS = 200
_NOT_A_NAME = rf"(?i)^(?:[-+.,]*\d|(?:{RULER}|{'|'.join(FAILURE_MARKERS)})$)"
_PADDING = re.compile(r"^\s+|(?:\r\n|[^\S\r])+\Z")  # a lone carriage return was quoted, so it is part of the cell


@dataclass(frozen=True)
class RecordBatch:
    """Data rows that share their columns. A column is built only when it is read."""

    headings: tuple[str, ...]  # all empty if there is no header
    lines: pd.Index
    read_column: Callable[..., pd.Series]  # takes the index, and optionally how many rows are needed
    raw: RawBatch | None = None  # None if the cells are typed and exact
    is_short: np.ndarray | bool = False  # which rows lack their last fields
    index_count: int = 0  # the last columns are index levels, which count only by name

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def has_header(self) -> bool:
        return any(self.headings)

    @property
    def source_name(self) -> str:
        return str(self.lines.name).rpartition(", ")[0] or "the table"

    def get_name(self, index: int) -> str:
        """Return what identifies a column here and in a later table: its heading if usable, else its position."""
        heading = self.headings[index]
        return heading if heading and self.headings.count(heading) == 1 and "=" not in heading else str(index + 1)

    def encode(self, index: int, row_count: int | None = None) -> EncodedColumn:
        return encode_cells(self.read_column(index, row_count), is_text=self.raw is not None)

    def read_texts(self, index: int) -> pd.Index:
        codes, texts = self.encode(index)
        return texts[codes]

    def list_filled_columns(self) -> list[int]:
        """List the columns that have a heading or a non-blank cell."""
        indices = range(len(self.headings) - self.index_count)
        return [index for index in indices if self.headings[index] or not mark_empty_rows(self.encode(index)).all()]


class _Section(NamedTuple):
    header: Row | None
    batch: RawBatch
    is_header: np.ndarray  # which rows are that header, or repeat it


def encode_cells(cells: pd.Series, is_text: bool) -> EncodedColumn:
    """Dictionary-encode cells. Those of a text file lose their padding, and the apostrophe that escapes a formula."""
    if cells.dtype.kind == "O" and isinstance(next(iter(cells.iloc[:100].dropna()), None), bytes):
        cells = cells.astype(object).str.decode("utf-8", "backslashreplace")
    codes, texts = encode_column(cells)
    if not is_text or not (is_dirty := (texts.str.strip() != texts) | texts.str.startswith("'")).any():
        return codes, texts
    cleaned = texts.to_numpy(object, copy=True)
    cleaned[is_dirty] = [unescape_formula(_PADDING.sub("", text)) for text in cleaned[is_dirty]]
    return merge_equal_categories(codes, pd.Index(cleaned, dtype="str"))


def skip_titles(
    batches: Iterator[RawBatch], schema: TableSchema, no_header: bool, counter: RowCounter
) -> tuple[Iterator[RawBatch], Row | None, int]:
    """Return the batches from the table's first row on, its header if that is near the top, and its width."""
    for batch in batches:
        if (is_filled := batch.mark_filled()).any():
            break
        counter.counts["blank"] += len(batch)
    else:
        return iter(()), None, 0
    top = int(is_filled.argmax())
    rows = batch[: top + _HEADER_SEARCH_ROWS].to_rows()
    start, header_row, width = find_header(rows, batch.lines, schema, no_header)
    if not width:
        cause = f"{batch.lines.name} {batch.lines[top]}: the table needs {schema.min_width} or more columns"
        raise InputError(f"{cause}. If it has them, pass {format_option('delimiter')}.")
    if schema.is_matrix and header_row is None and start == top:  # a row of empty cells is a user too
        start = next(index for index, row in enumerate(rows) if len(row) > 1)
    counter.counts["blank"] += int((~is_filled[:start]).sum())
    counter.drop_rows(batch.lines[:start][is_filled[:start]], "as a title")
    return chain([batch[start:]], batches), None if header_row is None else rows[header_row], width


def extract_records(
    batches: Iterator[RawBatch], schema: TableSchema, no_header: bool, counter: RowCounter
) -> Iterator[RecordBatch]:
    """Yield the data rows of one file, and record all other rows in `counter`."""
    batches, header, width = skip_titles(batches, schema, no_header, counter)
    if no_header:  # then no later row is a header either
        schema = replace(schema, name_sets=(), value_column=None)
    sections = _split_sections(batches, header, width, schema, counter)
    short_rows: dict[tuple[str, ...], RawBatch | None] = {}  # for each header, an example until a row is complete
    for section, following in pairwise(chain(_backfill_header(sections, width, schema), [None])):
        assert section is not None
        header, batch, is_header = section
        counter.counts["header"] += int(is_header.sum())
        is_last = np.append(is_header[1:], following is None or following.is_header[0])[~is_header]
        batch = batch[~is_header]
        headings = tuple(header or [""] * width)
        named_width = max((index + 1 for index, heading in enumerate(headings) if heading), default=width)
        check_extra_fields(batch, len(headings), max(named_width, schema.min_width))
        is_short = ~batch.mark_min_width(named_width)
        is_truncated = is_short & is_last & (batch.mark_min_width(2) | (schema.min_width < 3))
        counter.drop_rows(batch.lines[is_truncated], "as a last line with too few fields")
        batch, is_short = batch[~is_truncated], is_short[~is_truncated]
        if len(batch):
            short_rows[headings] = short_rows.get(headings, batch[:1]) if is_short.all() else None
        if len(batch) or following is None:
            yield RecordBatch(headings, batch.lines, batch.read_column, batch, is_short)
    for headings, row in short_rows.items():
        if row:
            raise InputError(
                f"{row.lines.name} {row.lines[0]} has {len(row.to_rows()[0])} fields under a header of {len(headings)} "
                "names, and no row has them all, so the columns may be shifted. Correct the header."
            )


def check_extra_fields(batch: RawBatch, width: int, named_width: int) -> None:
    """Reject a row that is wider than the table, even if a delimiter at the end of every line hides that."""
    is_invalid = batch.mark_filled(width) | (batch.mark_min_width(width + 1) & batch.mark_filled(named_width))
    if is_invalid.any():
        row = batch[is_invalid][:1]
        raise InputError(
            f"{row.lines.name} {row.lines[0]}: too many fields ({len(row.to_rows()[0])}, where the table has {width}). "
            "Quote any cell that holds the delimiter, such as a decimal comma."
        )


def _split_sections(
    batches: Iterable[RawBatch], header: Row | None, width: int, schema: TableSchema, counter: RowCounter
) -> Iterator[_Section]:
    """Drop blank rows and rulers, and split the batches wherever a different header starts."""
    is_first = True
    for batch in batches:
        is_data = _mark_numeric_rows(batch, header or [])  # a cheap test, so that few rows need the others
        candidates = batch[~is_data]
        columns = [pc.utf8_lower(candidates.strip_column(index)) for index in range(batch.width)]
        joined = pc.binary_join_element_wise(*columns, pa.scalar("", pa.large_string()))
        is_blank, is_ruler = to_mask(pc.equal(joined, "")), to_mask(pc.match_substring_regex(joined, f"^{RULER}$"))
        counter.counts.update(blank=int(is_blank.sum()), header=int(is_ruler.sum()))
        if header is None and schema.value_column is not None and 0 < len(candidates) < len(batch):
            header = _find_late_header(candidates, batch[is_data], width)
        is_header = np.zeros(len(batch), bool)
        for names in schema.name_sets:
            is_header[~is_data] |= _count_names(columns, names) >= max(len(set(names)), 2)
        names = [heading for heading in set(header or ()) if heading and not heading.isdigit()]
        is_header[~is_data] |= 2 * _count_names(columns, names) > len(names)

        is_kept = is_data.copy()
        is_kept[~is_data] = ~is_blank & ~is_ruler
        batch, is_header, start = batch[is_kept], is_header[is_kept], 0
        if is_first and len(batch):  # a header of numbers is recognized only by its position
            is_header[0] |= batch[:1].to_rows() == [header]
            is_first = False
        for index, row in zip(np.flatnonzero(is_header).tolist(), batch[is_header].to_rows(), strict=True):
            if header is not None and row != header and index > start:
                yield _Section(header, batch[start:index], is_header[start:index])
                start = index
            header = row
        if len(batch):
            yield _Section(header, batch[start:], is_header[start:])


def _backfill_header(sections: Iterator[_Section], width: int, schema: TableSchema) -> Iterator[_Section]:
    """Give a rotated log's header to the rows above it, if they cannot be read without names."""
    pending = []
    for section in sections:
        pending.append(section)
        if section.header is not None or not schema.needs_names:
            header = section.header if len(section.header or ()) == width else None
            yield from (earlier._replace(header=earlier.header or header) for earlier in pending)
            pending = []
    yield from pending


def _mark_numeric_rows(batch: RawBatch, header: Row) -> np.ndarray:
    """Mark the rows that have a number in the most numeric column whose heading is not a number."""
    numeric_headings = {index for index, heading in enumerate(header) if heading[:1].isdigit()}
    columns = [batch.get_column(index) for index in range(min(batch.width, 64)) if index not in numeric_headings]
    if not columns:
        return np.zeros(len(batch), bool)
    return mark_leading_digits(max(columns, key=lambda column: mark_leading_digits(column[:50]).sum()))


def _count_names(columns: list[pa.ChunkedArray], names: Sequence[str]) -> np.ndarray:
    """Count how many of `names` each row holds. The `columns` are in lower case."""
    counts = np.zeros(len(columns[0]), int)
    for name in {name.lower() for name in names} if len(counts) else ():
        counts += np.any([to_mask(pc.equal(column, name)) for column in columns], axis=0)
    return counts


def _find_late_header(candidates: RawBatch, probes: RawBatch, width: int) -> Row | None:
    """In a log that starts without a header, find the first full row of words that occur in no probe."""
    candidates = candidates[candidates.mark_min_width(width)]
    for index in range(width):
        cells = candidates.strip_column(index)
        is_data = to_mask(pc.match_substring_regex(cells, _NOT_A_NAME))
        candidates = candidates[~is_data & ~to_mask(pc.is_in(cells, pc.unique(probes.strip_column(index))))]
        if not len(candidates):
            return None
    log.info("%s %s is taken as the header.", candidates.lines.name, candidates.lines[0])
    return candidates[:1].to_rows()[0]
