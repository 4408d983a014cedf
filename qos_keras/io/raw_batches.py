"""Rows of text cells, before titles and headers are separated from data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

Row = list[str]


@dataclass(frozen=True)
class RawBatch:
    """Consecutive rows of a text file or a workbook."""

    cells: pa.Table  # null where a row has no such field
    lines: pd.Index  # the line numbers. Its name is the prefix for messages, such as "log.csv, line"
    is_space_delimited: bool = False  # an empty field then leaves no trace

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice | np.ndarray) -> RawBatch:
        if isinstance(rows, slice):
            return replace(self, cells=self.cells[rows], lines=self.lines[rows])
        return self if rows.all() else replace(self, cells=self.cells.filter(rows), lines=self.lines[rows])

    @property
    def width(self) -> int:
        return self.cells.num_columns

    def get_column(self, index: int) -> pa.ChunkedArray:
        """Return a column, which is all null if no row is that long."""
        if index < self.width:
            return self.cells.column(index)
        return pa.chunked_array([pa.nulls(len(self), pa.large_string())])

    def read_column(self, index: int, row_count: int | None = None) -> pd.Series:
        return pd.Series(pd.array(self.get_column(index), dtype="str"), self.lines, copy=False).iloc[:row_count]

    def strip_column(self, index: int) -> pa.ChunkedArray:
        return pc.utf8_trim_whitespace(self.get_column(index)).fill_null("")

    def mark_min_width(self, field_count: int) -> np.ndarray:
        """Mark the rows that have at least `field_count` fields."""
        if field_count > self.width or not self.cells.column(field_count - 1).null_count:
            return np.full(len(self), field_count <= self.width)
        return to_mask(self.cells.column(field_count - 1).is_valid())

    def mark_filled(self, start: int = 0) -> np.ndarray:
        """Mark the rows that have a non-blank cell in column `start` or after it."""
        is_filled = np.zeros(len(self), bool)
        for index in range(start, self.width):
            is_filled |= to_mask(pc.not_equal(self.strip_column(index), ""))
        return is_filled

    def to_rows(self) -> list[Row]:
        columns = [column.to_pylist() for column in self.cells.columns]
        return [[cell.strip() for cell in row if cell is not None] for row in zip(*columns, strict=True)]


def to_mask(booleans: pa.ChunkedArray) -> np.ndarray:
    return np.array(booleans.fill_null(False), bool)


def concatenate_batches(batches: Sequence[RawBatch]) -> RawBatch:
    cells = pa.concat_tables([batch.cells for batch in batches], promote_options="default")
    return replace(batches[0], cells=cells, lines=batches[0].lines.append([batch.lines for batch in batches[1:]]))
