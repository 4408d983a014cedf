"""Read a users x services matrix, with or without labels."""

import logging
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from ..data.dataset import Dataset
from ..data.ids import encode_column, format_id, normalize_ids, unescape_formula
from ..data.limits import MAX_IDS, MAX_ROWS, check_limit
from ..data.observations import Observations, make_id_table
from ..errors import InputError, format_option
from ..options import ReadOptions
from .columns import describe_non_ids
from .formats import Tabular, format_source, open_parquet, read_raw_batches, read_records, to_path
from .header import RULER, TableSchema
from .headings import find_column, is_id_heading
from .raw_batches import RawBatch, concatenate_batches
from .record_batches import check_extra_fields, encode_cells, skip_titles
from .row_counter import NO_ID, RowCounter
from .streams import wrap_read_errors
from .suffixes import get_format
from .values import is_number, is_value, is_word, parse_measurements

log = logging.getLogger(__name__)

_SCHEMA = TableSchema("data", 2, is_matrix=True)
_TOTAL_LABEL = re.compile(r"(?i)all|(grand )?totals?|sum|mean|average")
_SAMPLE_SIZE = 50  # rows and columns


@dataclass(frozen=True)
class _Grid:
    """The cells below the header, in column-major order."""

    cells: pd.Series
    lines: pd.Index
    headings: list[str] | None
    is_text: bool = True

    @classmethod
    def from_batch(cls, batch: RawBatch, headings: list[str] | None, width: int) -> _Grid:
        cells = pa.concat_arrays([chunk for index in range(width) for chunk in batch.get_column(index).chunks])
        return cls(pd.Series(pd.array(cells, dtype="str")), batch.lines, headings)

    @property
    def width(self) -> int:
        return len(self.cells) // len(self.lines)

    def select(self, rows: np.ndarray | slice, columns: np.ndarray | list[int] | slice) -> pd.Series:
        """Return the cells in row-major order."""
        offsets = np.arange(len(self.lines))[rows, None] + np.arange(self.width)[columns] * len(self.lines)
        return self.cells.iloc[offsets.ravel()]

    def get_texts(self, columns: list[int] | slice, rows: slice = slice(None)) -> list[str]:
        codes, texts = encode_cells(self.select(rows, columns), self.is_text)
        return texts[codes].tolist()

    def has_fractions(self) -> bool:
        sample = self.get_texts(slice(max(1, self.width - _SAMPLE_SIZE), None), slice(-_SAMPLE_SIZE, None))
        return any(is_number(text) and not _is_integer(text) for text in sample)


def read_matrix(source: Tabular, name: str, options: ReadOptions) -> Dataset:
    """Read users down and services across. The ids are the labels, or else positions. An empty cell is unmeasured."""
    counter, no_header, source_name = RowCounter(), "data" in options.no_header, format_source(source)
    is_typed = isinstance(source, pd.DataFrame) or get_format(to_path(source)) in ("parquet", "json")
    grid, users = (_read_typed_grid if is_typed else _read_text_grid)(source, options, counter)
    ignored = {find_column(grid.headings or [""] * grid.width, name, by_position=True) for name in options.ignore}
    columns = [index for index in range(grid.width) if index not in ignored]
    if users is None and not no_header and (label_index := _find_label_column(grid, columns, options)) is not None:
        users = grid.get_texts([label_index])
        columns.remove(label_index)
        if columns and columns[0] < label_index and _is_row_index(grid.get_texts(columns[:1])):
            del columns[0]
    if users and not options.columns and describe_non_ids(pd.Index(users[:_SAMPLE_SIZE])) == "times":
        raise InputError(f"The rows of {source_name} are times, and not users. Reshape it to one probe per row.")
    rows = np.arange(len(grid.lines)) if users is None else _select_labeled_rows(grid, users, counter)
    columns = _select_service_columns(grid, columns, source_name)
    counter.report(source_name, len(rows), "users")
    if not len(rows) or not columns:
        raise InputError(f"There are labels and no measurements in {source_name}.")

    cells = grid.select(rows, columns).set_axis(grid.lines[rows].repeat(len(columns)))
    values = parse_measurements(cells, options).reshape(len(rows), -1)
    user, service = (indices.astype("int32") for indices in np.nonzero(~np.isnan(values)))
    id_tables = _build_id_table(users, rows.tolist(), "user"), _build_id_table(grid.headings, columns, "service")
    log.info(
        f"Reading a matrix of {len(rows):,} users x {len(columns):,} services, with {len(user):,} values. Users are "
        f"named by {'position' if users is None else 'label'}, services by {'label' if grid.headings else 'position'}."
    )
    observations = Observations(user, service, values[user, service], *id_tables)
    return Dataset(name, "table", options.attribute or "value", observations)


def _read_text_grid(source: Tabular, options: ReadOptions, counter: RowCounter) -> tuple[_Grid, None]:
    no_header, source_name, parts = "data" in options.no_header, format_source(source), []
    batches = counter.count_batches(read_raw_batches(source, _SCHEMA, options), source_name)
    batches, header, width = skip_titles(batches, _SCHEMA, no_header, counter)
    for part in batches:
        check_limit(counter.counts["read"] * part.width, MAX_ROWS, "cells")
        parts.append(part)
    if not parts:
        raise InputError(f"{source_name} is empty.")
    batch = concatenate_batches(parts)
    first_cells = pd.Index(batch.strip_column(0), dtype="str")
    is_ruler = first_cells.str.fullmatch(RULER)
    is_blank = (first_cells == "") & ~batch.mark_min_width(2)  # a row of empty cells is a user without values
    counter.counts.update(header=int(is_ruler.sum()), blank=int(is_blank.sum()))
    batch, first_cells = batch[~is_ruler & ~is_blank], first_cells[~is_ruler & ~is_blank]

    top_row, *sample = batch[: 1 + _SAMPLE_SIZE].to_rows()
    if header is not None or (sample and not no_header and _is_label_row(top_row, batch)):
        is_header = first_cells == top_row[0]
        is_header[is_header] = [row == top_row for row in batch[is_header.copy()].to_rows()]
        counter.counts["header"] += int(is_header.sum())
        batch, header = batch[~is_header], list(map(unescape_formula, header or top_row))
        if sample and all(top_row) and all(len(row) == len(top_row) + 1 and row[-1] for row in sample):
            header.insert(0, "")  # R omits the corner
        width = len(header)
    if not len(batch):
        raise InputError(f"There is a header and no measurements in {source_name}.")
    check_extra_fields(batch, width, width)
    while width > 1 and not (header and header[width - 1]) and not batch.mark_filled(width - 1).any():
        width -= 1  # a delimiter at the end of each row
    is_short = ~batch.mark_min_width(width) & batch.mark_filled()
    if is_short[:-1].any() or is_short.all():
        raise InputError(
            f"{batch.lines.name} {batch.lines[is_short][0]}: too few fields ({len(batch[is_short][:1].to_rows()[0])}, "
            f"where the matrix has {width}). Write -1 in each cell that was not measured."
        )
    counter.drop_rows(batch.lines[is_short], "as a last line with too few fields")
    return _Grid.from_batch(batch[~is_short], header and header[:width], width), None


def _read_typed_grid(source: Tabular, options: ReadOptions, counter: RowCounter) -> tuple[_Grid, list[str] | None]:
    """Return the cells, and the users' labels if a pandas index holds them."""
    if not isinstance(source, pd.DataFrame) and get_format(path := to_path(source)) == "parquet":
        metadata = open_parquet(path)
        check_limit(len(metadata) * len(metadata.headings), MAX_ROWS, "cells")
        with wrap_read_errors(path, pa.ArrowException):
            source = pd.read_parquet(path)
    batches = list(read_records(source, _SCHEMA, options, counter))
    headings, lines = list(batches[0].headings), batches[0].lines.append([batch.lines for batch in batches[1:]])
    check_limit(len(headings) * len(lines), MAX_ROWS, "cells")
    if not headings or not len(lines):
        raise InputError(f"There are no measurements in {format_source(source)}.")
    columns = [batch.read_column(index) for index in range(len(headings)) for batch in batches]
    no_header = "data" in options.no_header
    grid = _Grid(pd.concat(columns, ignore_index=True), lines, None if no_header else headings, is_text=False)
    if not isinstance(source, pd.DataFrame) or no_header:
        return grid, None
    if source.index.nlevels > 1 or source.columns.nlevels > 1:
        raise InputError("A matrix takes one label for each row and each column, and this one has several levels.")
    labels = [format_id(label) for label in source.index]
    return grid, None if labels == list(map(str, range(len(labels)))) and not source.index.name else labels


def _is_label_row(row: list[str], batch: RawBatch) -> bool:
    """Decide whether `row`, the first of `batch` and numeric, names the services."""
    grid = _Grid.from_batch(batch[1:], None, batch.width)
    labels, first_column = row[1:] if row[-1] else row[1:-1], grid.get_texts([0])
    has_corner = not row[0] or len(row) == grid.width - 1
    if len(first_column) > 1 and _TOTAL_LABEL.fullmatch(first_column[-1]):
        del first_column[-1]
    if not is_value(row[0]):
        return is_id_heading(row[0]) or (all(map(is_number, first_column)) and _are_distinct_integers(labels))
    has_pandas_index = len(first_column) > 1 and _is_sequence(first_column) and float(first_column[0]) == 0
    if not row[0] and (_are_words(first_column) or has_pandas_index):
        return True
    if has_corner and not (_are_words(first_column) or _are_distinct_integers(first_column) or _is_sequence(labels)):
        return False
    are_labels = _are_numeric_labels([row[0], *labels] if row[0] else labels, grid.has_fractions(), has_corner)
    if are_labels is None:
        raise InputError(
            f"{batch.lines.name} {batch.lines[0]} may hold labels or values. If they are labels, start the row with "
            f"the word user, above the users' labels. If there are none, pass {format_option('no_header', 'data')}."
        )
    return are_labels


def _find_label_column(grid: _Grid, columns: list[int], options: ReadOptions) -> int | None:
    """Find the column that names the users. A column before it may number the rows, as pandas's index does."""
    headings = grid.headings or [""] * grid.width
    if options.columns and options.columns != ("none",):
        index = find_column(headings, options.columns[0], by_position=True)
        if len(options.columns) != 1 or index not in columns:
            raise InputError(f"{format_option('columns', options.columns)}: a matrix takes its label column, or none.")
        return index
    if options.columns or len(columns) < 2:
        return None
    first_column, second_column = grid.get_texts(columns[:1]), grid.get_texts(columns[1:2])
    corner = re.sub(r"^Unnamed: 0$|^__index_level_0__$", "", headings[columns[0]])
    if _are_words(second_column) and len(columns) > 2:
        if _is_row_index(first_column):
            return columns[1]
        layout, ignore = format_option("layout", "matrix"), format_option("ignore")
        raise InputError(f"The matrix has two label columns. If it is a log, leave out {layout}. Else pass {ignore}.")
    is_only_word = is_word(corner) and all(map(is_number, headings[columns[1] :]))
    if _are_words(first_column) or (grid.headings and (not corner or is_id_heading(corner) or is_only_word)):
        return columns[0]
    if not grid.is_text and not is_word(corner):
        return None  # a DataFrame's numbered column is a service like the others
    are_labels = _are_numeric_labels(first_column, grid.has_fractions(), has_corner=False)
    may_be_ids = is_word(corner) and len(first_column) > 1 and _are_distinct_integers(first_column)
    if are_labels is None or (may_be_ids and not are_labels):
        raise InputError(
            f"The matrix's first column may hold labels or values. Pass {format_option('columns', '1')} if they are "
            f"the users' labels, or {format_option('columns', 'none')} if they are values."
        )
    return columns[0] if are_labels else None


def _are_numeric_labels(texts: list[str], has_fractions: bool, has_corner: bool) -> bool | None:
    """Decide whether the numbers along an edge are labels. Return None if they could equally be values."""
    if len(texts) < 2 or not _are_distinct_integers(texts):
        return False
    numbers = list(map(float, texts))
    if has_fractions and len(texts) > 2:
        return True if has_corner or _is_sequence(texts) else None
    if _is_sequence(texts) and numbers[0] == 0:
        return True if has_fractions or len(texts) > 3 else None
    is_ascending = numbers == sorted(numbers) and len(texts) > (3 if _is_sequence(texts) else 6)  # a few are by chance
    return None if has_corner or is_ascending else False


def _is_integer(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]+(\.[0-9]*)?([eE]\+?[0-9]+)?", text)) and float(text).is_integer()


def _are_distinct_integers(texts: list[str]) -> bool:
    return all(map(_is_integer, texts)) and len(set(texts)) == len(texts)


def _is_sequence(texts: list[str]) -> bool:
    """Test for 0, 1, 2, ... or 1, 2, 3, ..."""
    numbers = [float(text) for text in texts if _is_integer(text)]
    return any(numbers == list(range(start, start + len(texts))) for start in (0, 1))


def _is_row_index(texts: list[str]) -> bool:
    return _is_sequence(texts) or not any(texts)


def _are_words(texts: list[str]) -> bool:
    return 2 * sum(map(is_word, texts)) > sum(map(bool, texts))


def _select_labeled_rows(grid: _Grid, labels: list[str], counter: RowCounter) -> np.ndarray:
    """Return the indices of the rows that have a label, without a last row of totals."""
    has_label = np.array([bool(label.strip()) for label in labels])
    unlabeled = np.flatnonzero(~has_label).tolist()
    dropped = [row for row in unlabeled if any(grid.get_texts(slice(None), slice(row, row + 1)))]
    counter.counts["blank"] += len(unlabeled) - len(dropped)
    counter.drop_rows(grid.lines[dropped], NO_ID)
    rows = np.flatnonzero(has_label)
    if len(rows) and _TOTAL_LABEL.fullmatch(labels[rows[-1]]):
        counter.drop_rows(grid.lines[rows[-1:]], "as a total")
        return rows[:-1]
    return rows


def _select_service_columns(grid: _Grid, columns: list[int], source_name: str) -> list[int]:
    """Return `columns` without empty ones and a last column of totals."""
    for index in columns[:1] + columns[-1:]:
        if not any(map(is_value, grid.get_texts([index]))):
            raise InputError(
                f"Column {index + 1} of the matrix holds words. Pass {format_option('columns', str(index + 1))} if "
                f"they are the users' labels, or {format_option('ignore', index + 1)}."
            )
    if grid.headings is None or not columns:
        return columns
    if _TOTAL_LABEL.fullmatch(grid.headings[columns[-1]]):
        log.warning("Left out, as a total: the column %r of %s.", grid.headings[columns.pop()], source_name)
    for index in columns:
        if not grid.headings[index] and any(grid.get_texts([index])):
            raise InputError(f"Column {index + 1} of {source_name} has values and no label. Give it one.")
    return [index for index in columns if grid.headings[index]]


def _build_id_table(labels: list[str] | None, indices: list[int], side: str) -> pd.DataFrame:
    check_limit(len(indices), MAX_IDS, f"{side}s")
    if labels is None:
        return make_id_table(len(indices))
    codes, ids = normalize_ids(encode_column(pd.Series(labels, dtype="str").iloc[indices]), side)
    if len(ids) < len(codes):
        duplicate, option = ids[int(np.bincount(codes).argmax())], format_option("layout", "matrix")
        raise InputError(f"The matrix has the {side} {duplicate!r} twice. If it is a log, leave out {option}.")
    return pd.DataFrame(index=ids[codes])
