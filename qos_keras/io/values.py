"""Classify cells, and convert them to measured values."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..data.ids import encode_column, format_id, format_row_location
from ..data.numbers import NULL_MARKERS, mark_grouped_numbers, parse_numbers
from ..errors import InputError, format_option
from ..options import Decimal, ReadOptions
from .raw_batches import to_mask

FAILURE_MARKERS = (*NULL_MARKERS, "timeout")
_MAX_VALUE = 1e30  # single precision must hold sums of values


def is_number(cell: str) -> bool:
    """Test for a number with either decimal mark."""
    return bool(re.fullmatch(r"[+-]?(\d[\d.,\xa0\u202f]*|[.,]\d+)([eE][+-]?\d+)?", cell)) and cell.count(".") < 3


def is_value(cell: str) -> bool:
    """Test whether a cell is meant as a measurement, even an invalid one such as `12ms`, or as a failure."""
    return bool(re.match(r"[+-]?[.,]?\d", cell)) or cell.casefold() in (*FAILURE_MARKERS, "inf")


def is_word(cell: str) -> bool:
    return not is_number(cell) and cell.casefold() not in FAILURE_MARKERS


def mark_leading_digits(cells: pa.ChunkedArray) -> np.ndarray:
    return to_mask(pc.and_(pc.greater_equal(cells, "0"), pc.less(cells, ":")))


def format_cell(value: object, decimal: Decimal | None) -> str:
    """Convert a typed cell to text. A float gets the decimal mark that the texts beside it are declared to have."""
    text = format_id(value)
    return text.replace(".", ",") if decimal == "comma" and isinstance(value, float) else text


def parse_measurements(column: pd.Series, options: ReadOptions) -> np.ndarray:
    """Convert a column as `parse_values` does. Negative values become NaN too, and zeros as `options.zeros` says."""
    values = parse_values(column, options.decimal)
    is_zero = values == 0
    if options.zeros is None and is_zero.any():
        raise InputError(
            f"{format_row_location(column, is_zero)}: {is_zero.sum():,} of {len(values):,} values are 0, which may "
            f"mean a failed probe or a true zero. Pass {format_option('zeros', 'drop')} to count them as failures, or "
            f"{format_option('zeros', 'keep')} to train on them."
        )
    values[values <= 0 if options.zeros == "drop" else values < 0] = np.nan
    return values


def parse_values(column: pd.Series, decimal: Decimal | None = None) -> np.ndarray:
    """Convert a column to floats, with NaN for a failure marker. Raise `InputError` for any other text."""
    numbers = cast_plain_numbers(column, decimal)
    is_numeric = numbers.dtype.kind in "iuf"
    values = numbers.to_numpy("float64", na_value=np.nan, copy=True) if is_numeric else _parse_texts(column, decimal)
    if (is_invalid := (values > _MAX_VALUE) | (values < -_MAX_VALUE)).any():
        check_single_attempts(column[is_invalid])
        raise InputError(
            f"{format_row_location(column, is_invalid)}: the value {str(column[is_invalid].iloc[0])[:80]!r} is not a "
            "plain, finite number. Write numbers without units or formulas, and leave a failed probe's value empty."
        )
    return values


def cast_plain_numbers(column: pd.Series, decimal: Decimal | None) -> pd.Series:
    """Convert a column of plain numbers and failure markers to floats, quickly. Return any other column unchanged."""
    if isinstance(column.dtype, pd.StringDtype) and decimal != "comma":
        cells = pa.chunked_array(pa.array(column))
        with suppress(pa.ArrowInvalid):
            return pd.Series(pc.cast(cells, pa.float64()).to_numpy(), column.index, copy=False)
        with suppress(pa.ArrowInvalid):
            cells = pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(FAILURE_MARKERS)), None, cells)
            return pd.Series(pc.cast(cells, pa.float64()).to_numpy(), column.index, copy=False)
    return column


def check_single_attempts(column: pd.Series, is_invalid: np.ndarray | None = None) -> None:
    """Reject a cell with a value for each retry, as nginx logs them, or the rows that `is_invalid` marks."""
    if is_invalid is None:
        is_invalid = column.astype("str").str.fullmatch(r"[\d.-]+(?:(?:, | : )[\d.-]+)+").to_numpy()
    if is_invalid.any():
        raise InputError(
            f"{format_row_location(column, is_invalid)} holds several attempts in one cell, as a proxy logs retries. "
            "Write a row for each attempt, with its own service, value and status."
        )


def _parse_texts(column: pd.Series, decimal: Decimal | None) -> np.ndarray:
    """Parse each distinct cell once, and infer the decimal mark. An invalid cell becomes infinity."""
    codes, texts = encode_column(column)
    texts = texts.str.strip()
    has_comma = texts.str.fullmatch(r"[+-]?[\d.]*,[\d.,]*(?:[eE][+-]?\d+)?")
    if decimal is None and has_comma.any():
        if texts.str.contains(".", regex=False).any() or mark_grouped_numbers(texts[has_comma]).all():
            raise InputError(
                f"{format_row_location(column, has_comma[codes])}: the comma in {column[has_comma[codes]].iloc[0]!r} "
                f"may mark decimals or thousands. Pass {format_option('decimal', 'comma')} or "
                f"{format_option('decimal', 'point')} to name the decimal mark."
            )
        decimal = "comma"
    numbers = parse_numbers(texts, decimal)
    return np.where(np.isnan(numbers) & ~texts.str.lower().isin(FAILURE_MARKERS), np.inf, numbers)[codes]
