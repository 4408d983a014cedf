"""Convert cells to times: seconds since 1970 in UTC, or the numbers of a counter."""

import re
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..data.ids import encode_column
from ..data.numbers import mark_grouped_numbers, parse_numbers
from ..errors import InputError, format_option
from ..options import DATE_ORDERS, Decimal

_MIN_EPOCH, _MAX_EPOCH = 5e8, 5e9  # the years 1985 to 2128, in seconds
_MIN_YEAR, _MAX_YEAR = 1990, 2099  # of a date that is written as one number
_YEAR_1900 = -2_208_988_800  # where a format without a year starts
_SHORT_DATE = r"^(\d\d?)[/.-] ?(\d\d?)[/.-] ?(\d{4}|\d\d)\b,?"
_ISO_TEMPLATES = dict(zip(DATE_ORDERS, (r"\3-\2-\1", r"\3-\1-\2", r"\1-\2-\3"), strict=True))
# These are tried before dateutil, which is ten times as slow.
_COMMON_FORMATS = "%d/%b/%Y %H:%M:%S %z", "%Y-%m-%d %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S%z", "%d-%b-%Y %H:%M:%S"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# dateutil fills missing fields from today's date, so it gets only texts that have a year, a month and a day.
_WHOLE_DATE = rf"^\d{{4}}[/.-]\d\d?[/.-]\d|(?:\b\d\d?\W+{_MONTH}|\b{_MONTH}\W+\d\d?)\W(?:.*\W)?\d{{4}}\b"
DATE_PATTERN = re.compile(
    r"(?i)\[?(?:\d{4}[/.-]\d\d?[/.-]\d\d?|\d{8}(?=T)|\d\d?[/.-]\d\d?[/.-]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[.-]\d\d?[.-]\d\d(?= )|(?:[a-z]+,? )?(?:\d\d?\W+{_MONTH}|{_MONTH}\W+\d\d?)\W+(?:[\d:]{{5,}} (?:\S+ )?)?"
    r"\d{4})(?:$|[T :,_]+\d)"
)
_REWRITES = {
    r"^(\d{4}[/.-]\d\d?[/.-]\d\d?)[T _](\d\d?)[._-](\d\d)[._-](\d\d)": r"\1 \2:\3:\4",  # as in file names
    r"^.*\d[T _]\d\d?[._-]\d\d(?:\D.*)?$|^.*:\d\d-\d{3}Z?$": "",  # minutes or a fraction would be read as an offset
    r"(:\d\d),(\d)": r"\1.\2",  # fractions, as Python and Java log them
    r"^\[?(\d\d/\w{3}/\d{4}):([^\]]*)\]?$": r"\1 \2",  # Common Log Format
    r"([+-]\d\d:?\d\d)(?: [A-Z]{3,5}\b.*| ?[(\[].*)$": r"\1",  # a zone's name after its offset
    r" ?(?:UTC|GMT) ?([+-]\d)": r"\1",  # dateutil would invert the sign
    r"(:\d\d(?:\.\d+)?) ?(?:UTC|GMT)$": r"\1Z",
}


class Times(NamedTuple):
    values: np.ndarray  # NaN for a cell that is not a time
    is_dated: np.ndarray  # which values are seconds since 1970
    format: str | None = None  # the given format, or the order of day and month that the cells prove


class AmbiguousTimeError(InputError):
    """The cell in `row` is a time in two formats."""

    def __init__(self, row: int, *formats: str) -> None:
        super().__init__(f"is ambiguous. Pass {' or '.join(format_option('time_format', name) for name in formats)}")
        self.row = row


def parse_times(column: pd.Series, time_format: str | None = None, decimal: Decimal | None = None) -> Times:
    """Parse a column. Dates are kept to the microsecond, so that each spelling of an instant gives the same float.

    >>> parse_times(pd.Series(["2026-03-01T01:00+01:00", "1 Mar 2026", "1772323200000"])).values.tolist()
    [1772323200.0, 1772323200.0, 1772323200.0]
    """
    # A fast path for all numbers or all ISO dates. Arrow would read the minutes of T10-05 as an offset.
    if not time_format and column.dtype == "str" and not column.iloc[:1].str.contains(r"[T ]\d\d-").any():
        cells = pa.chunked_array(pa.array(column))
        for arrow_type in pa.float64(), pa.timestamp("ns", "UTC"), pa.timestamp("ns"):
            with suppress(pa.ArrowInvalid):
                pc.cast(cells[:1], arrow_type)  # a cast that fails still visits every cell
                return parse_times(pd.Series(pc.cast(cells, arrow_type).to_numpy(), copy=False))
    if column.dtype.kind == "M":
        return Times(_to_seconds(pd.DatetimeIndex(column)), np.ones(len(column), bool), time_format)
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if time_format is None and column.dtype.kind in "iuf":
        return _interpret_numbers(column.to_numpy("float64", na_value=np.nan))
    codes, texts = encode_column(column)
    try:
        times = _parse_texts(texts.str.strip(), time_format, decimal)
    except AmbiguousTimeError as error:
        error.row = int((codes == error.row).argmax())
        raise
    return Times(times.values[codes], times.is_dated[codes], times.format)


def format_time_span(times: np.ndarray, is_dated: bool) -> str:
    if not is_dated:
        return f"a counter from {times.min():.15g} to {times.max():.15g}"
    first, last = (str(np.datetime64(int(time), "s")).replace("T", " ") for time in (times.min(), times.max()))
    return f"from {first} to {last} UTC"


def _parse_texts(texts: pd.Index, time_format: str | None, decimal: Decimal | None) -> Times:
    values, is_dated, order = np.full(len(texts), np.nan), np.ones(len(texts), bool), time_format
    if time_format and time_format not in ("%s", *DATE_ORDERS):
        values = _parse_with_format(texts, time_format)
        fields = "".join(re.findall("%([dmy])", time_format.replace("%Y", "%y")))
        order = dict(zip(("dmy", "mdy", "ymd"), DATE_ORDERS, strict=True)).get(fields)
        if not re.search("%[YyGcx]", time_format):
            values, is_dated = values - _YEAR_1900, np.isnan(values)

    # Cells that do not fit the format may still be plain, as a workbook's typed dates or a later log's are.
    numbers = parse_numbers(texts, "point" if decimal == "point" else None)
    has_comma = texts.str.contains(",") & (decimal != "point")
    is_grouped = mark_grouped_numbers(texts[has_comma]) & (decimal is None)
    numbers[has_comma] = np.where(is_grouped, *(parse_numbers(texts[has_comma], mark) for mark in ("point", "comma")))
    is_number = ~np.isnan(numbers)
    is_pending = np.isnan(values) & ~is_number
    if is_number.any() and np.isnan(values[is_number]).all():
        times = _interpret_epochs(numbers) if time_format == "%s" else _interpret_numbers(numbers)
        values[is_number] = np.where(times.is_dated | (time_format is None), times.values, np.nan)[is_number]
        is_dated[is_number] = times.is_dated[is_number]
    if (is_short := is_pending & texts.str.match(_SHORT_DATE)).any():
        values[is_short], order = _parse_short_dates(texts[is_short], np.flatnonzero(is_short), order)
    values[is_pending & ~is_short] = _parse_dates(texts[is_pending & ~is_short])
    return Times(values, is_dated, time_format or order)


def _interpret_numbers(numbers: np.ndarray) -> Times:
    """Recognize epochs in any unit, and dates such as 20260301, by their size. Other numbers are a counter."""
    counter = Times(np.where(np.isfinite(numbers), numbers, np.nan), np.zeros(len(numbers), bool))
    if not (counter.values >= 1e6).any():
        return counter
    for time_format in "%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S":
        if (seconds := _parse_compact_dates(counter.values, time_format)) is not None:
            return Times(seconds, ~counter.is_dated)
    for formats in ("%Y%m%d%H", "%s"), ("%d%m%Y", "%m%d%Y"), ("%m%d%Y", "%d%m%Y"):
        if _parse_compact_dates(counter.values, formats[0]) is not None:
            raise AmbiguousTimeError(int(np.isfinite(numbers).argmax()), *formats)
    epochs = _interpret_epochs(counter.values)
    inside, outside = counter.values[epochs.is_dated], counter.values[~epochs.is_dated & (counter.values > 0)]
    # A counter, such as an uptime, may pass through the range of epochs. A truncated epoch is far smaller.
    is_counter = len(outside) > len(inside) or (len(outside) and outside.max() > inside.min() / 2)
    return counter if is_counter else epochs


def _interpret_epochs(numbers: np.ndarray) -> Times:
    values, is_dated = numbers.copy(), np.zeros(len(numbers), bool)
    for ticks_per_second in 1, 1e3, 1e6, 1e9:
        rows = (numbers >= _MIN_EPOCH * ticks_per_second) & (numbers < _MAX_EPOCH * ticks_per_second)
        values[rows] = np.round(numbers[rows] * (1e6 / ticks_per_second)) / 1e6
        is_dated |= rows
    return Times(values, is_dated)


def _parse_compact_dates(numbers: np.ndarray, time_format: str) -> np.ndarray | None:
    """Return the dates if every number is one in `time_format`, else None."""
    digit_count = len(time_format) + 2
    years = numbers[:1000] // 10 ** (digit_count - 4) if time_format.startswith("%Y") else numbers[:1000] % 10_000
    if ((years < _MIN_YEAR) | (years > _MAX_YEAR)).any() or (numbers % 1 > 0).any() or (numbers > 1e15).any():
        return None
    codes, categories = pd.factorize(numbers)
    seconds = _parse_with_format(pd.Index(categories.astype("int64")).astype("str").str.zfill(digit_count), time_format)
    return None if np.isnan(seconds).any() else np.append(seconds, np.nan)[codes]


def _parse_short_dates(texts: pd.Index, rows: np.ndarray, order: str | None) -> tuple[np.ndarray, str | None]:
    """Parse dates such as 01/03/2026 in `order`, or in the only order that fits. Return that too, if it is proven."""
    other_orders: list[str] = []
    if order not in DATE_ORDERS:
        codes, dates = pd.factorize(texts.str.replace(_SHORT_DATE + ".*", r"\1/\2/\3", regex=True))
        seconds = {name: _parse_with_format(_reorder_dates(pd.Index(dates), name), "%Y-%m-%d") for name in DATE_ORDERS}
        error_counts = {name: np.isnan(seconds[name]).sum() for name in DATE_ORDERS}
        order, *other_orders = (name for name in DATE_ORDERS if error_counts[name] == min(error_counts.values()))
        for other_order in other_orders:
            if (differs := np.abs(seconds[order] - seconds[other_order]) > 0).any():
                raise AmbiguousTimeError(int(rows[differs[codes]][0]), order, other_order)
    return _parse_dates(_reorder_dates(texts, order)), None if other_orders else order


def _reorder_dates(texts: pd.Index, order: str) -> pd.Index:
    """Rewrite short dates in ISO order, with a four-digit year."""
    texts = texts.str.replace(_SHORT_DATE, _ISO_TEMPLATES[order], regex=True)
    texts = texts.str.replace(r"^((?:69|[7-9]\d)-)", r"19\1", regex=True)  # the pivot of POSIX's %y
    return texts.str.replace(r"^(\d\d-)", r"20\1", regex=True)


def _parse_dates(texts: pd.Index) -> np.ndarray:
    """Parse dates that start with the year, or whose month is a word."""
    for pattern, replacement in _REWRITES.items():
        texts = texts.str.replace(pattern, replacement, regex=True)
    seconds = _parse_with_format(texts.where(texts.str.match(r"\d{4}[/.-]?\d"), ""), "ISO8601")
    is_pending = np.isnan(seconds) & texts.str.contains(_WHOLE_DATE, case=False)
    # A zone such as CST is ambiguous, and dateutil would resolve it by this machine's own.
    is_pending &= ~texts.str.contains(r"\d(?: [AP]M)? ?[A-Z]{2,4}T\b") | texts.str.contains("GMT")
    is_pending &= ~texts.str.match(r"\d{4}[/.-](?:1[3-9]|[2-9]\d)")  # dateutil would swap the day and the month
    with warnings.catch_warnings(action="ignore"):
        for time_format in *_COMMON_FORMATS, "mixed":
            seconds[is_pending] = _parse_with_format(texts[is_pending], time_format)
            is_pending &= np.isnan(seconds)
    return seconds


def _parse_with_format(texts: pd.Index, time_format: str) -> np.ndarray:
    try:
        return _to_seconds(pd.to_datetime(texts, format=time_format, utc=True, errors="coerce"))
    except (ValueError, re.error) as error:
        raise InputError(f"{format_option('time_format', time_format)}: {error}.") from error


def _to_seconds(instants: pd.DatetimeIndex) -> np.ndarray:
    instants = instants.tz_convert(None) if instants.tz else instants
    seconds = instants.to_numpy().astype("datetime64[us]").view("int64") / 1e6
    seconds[seconds < _YEAR_1900] = np.nan  # NaT, or the year 1 that Go and .NET write for no time
    return seconds
