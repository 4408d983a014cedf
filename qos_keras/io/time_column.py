"""Find a log's time column, by name or else by content, and verify that it holds times."""

import logging
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..data.ids import format_sample
from ..data.probes import ProbeLog
from ..errors import InputError, format_option
from ..options import NO_TIME, ReadOptions
from .columns import require_column
from .headings import find_column, split_words
from .record_batches import RecordBatch
from .times import DATE_PATTERN, AmbiguousTimeError, Times, format_time_span, parse_times

log = logging.getLogger(__name__)

_STANDARD_NAMES = ("time", "timestamp", "date", "datetime", "day", "slot", "round")
_TIME_WORD = re.compile(r"time|date|epoch|stamp|\b(?:ts|t|at|unix|when|clock|(?:start|end|creat)(?:ed)?|index)\b")
_KEY_PREFIX = "time:"  # alone, it is the key of the column that was found by name
_SAMPLE_SIZE = 100_000  # rows


class TimeReader:
    """Finds the time under each header of a log, and then parses it. That resolves `name`, `format` and `is_dated`."""

    def __init__(self, options: ReadOptions, fit_options: ReadOptions) -> None:
        self._options, self._fit_name = options, fit_options.time
        self._is_requested = bool(options.time or options.time_format)
        self.name: str | None = None
        self.format = options.time_format or fit_options.time_format
        self.is_dated = False
        self._names: dict[str, str] = {}  # of the columns that may be the time, by key
        if options.time == NO_TIME or (self._fit_name == NO_TIME and not self._is_requested):
            self.name = NO_TIME

    def find_columns(self, batch: RecordBatch, roles: Sequence[int], unused: Sequence[int]) -> dict[str, list[int]]:
        """Return the columns to keep, by their keys in `parse`'s tables. A date and a time of day are one entry."""
        if self.name == NO_TIME:
            return {}
        indices = _find_by_name(batch, self.name, by_position=not batch.has_header)
        if name := self._options.time:
            indices = indices or _find_by_name(batch, name, by_position=True)
            indices = indices or [require_column(batch, name, format_option("time"))]
            if set(indices) & set(roles):
                raise InputError(f"{format_option('time', name)} is the column of the value or of an id. Name another.")
        else:
            indices = indices or _find_by_name(batch, self._fit_name, by_position=not batch.has_header)
            ignored = [find_column(batch.headings, name, by_position=True) for name in self._options.ignore]
            if not indices or set(indices) & {*roles, *ignored}:
                indices = _find_standard_name(batch, unused)
        self.name = self.name or ",".join(map(batch.get_name, indices)) or None
        columns = {_KEY_PREFIX: indices} if indices else {}
        if not indices or (self.name not in (self._options.time, self._fit_name) and _may_be_durations(self.name)):
            for index in unused:
                if index not in indices and _holds_dates(batch, index):
                    columns[_KEY_PREFIX + batch.get_name(index)] = [index]
        if not columns and self._is_requested:
            raise InputError(f"{batch.source_name} has no column of times. Name it with {format_option('time')}.")
        self._names |= {key: key.removeprefix(_KEY_PREFIX) or str(self.name) for key in columns}
        return columns

    def parse(self, tables: Sequence[pd.DataFrame], probes: ProbeLog) -> np.ndarray | None:
        """Return the probes' times, or None if the log has none. `tables` holds each file's kept columns."""
        if self.name == NO_TIME or not len(probes):
            return None
        candidates = {}
        for key, name in self._names.items():
            if all(key in table for table in tables):
                candidates[key] = [table[key] for table in tables]
            else:
                self._discard(name, "some of the logs lack it")
        if _KEY_PREFIX in candidates and (times := self._parse_column(candidates.pop(_KEY_PREFIX), probes)) is not None:
            return times
        keys = [key for key, cells in candidates.items() if _is_probe_time(self._names[key], cells, probes)]
        if len(keys) > 1:
            raise _build_choice_error([self._names[key] for key in keys])
        if not keys:
            return None
        self.name = self._names[keys[0]]
        return self._parse_column(candidates[keys[0]], probes)

    def _parse_column(self, cells: list[pd.Series], probes: ProbeLog) -> np.ndarray | None:
        if len({str(column.dtype) for column in cells}) > 1:
            cells = [column.astype("str") for column in cells]
        try:
            times = parse_times(pd.concat(cells, ignore_index=True), self.format, self._options.decimal)
        except AmbiguousTimeError as error:
            raise _build_error(cells, error.row, str(error)) from None
        if not self._is_requested and (reason := self._explain_non_times(cells[0], times, probes)):
            self._discard(self.name, reason)
            return None

        if (is_invalid := np.isnan(times.values)).any():
            cause = f"does not fit {format_option('time_format', self.format)}" if self.format else "is not valid"
            remedy = f"Give every probe a time, pass a format such as {format_option('time_format', '%d/%m/%Y %H:%M')}"
            raise _build_error(cells, int(is_invalid.argmax()), f"{cause}. {remedy}")
        self.is_dated, self.format = bool(times.is_dated.mean() >= 0.5), times.format
        if (is_invalid := times.is_dated != self.is_dated).any():
            cause = "a plain number among dates" if self.is_dated else "a date among plain numbers"
            raise _build_error(cells, int(is_invalid.argmax()), f"is {cause}. Correct it")
        log.info("The time is column %r, %s.", self.name, format_time_span(times.values, self.is_dated))
        return times.values

    def _explain_non_times(self, first_column: pd.Series, times: Times, probes: ProbeLog) -> str | None:
        """Return why a column that no option named is not the time, or None if it is."""
        if np.isnan(times.values).all():
            examples = format_sample(first_column.iloc[:1000].astype("str").fillna("").unique().tolist(), 2)
            return f"it holds no whole dates or numbers, but {examples} (see {format_option('time_format')})"
        if self.name != self._fit_name and _may_be_durations(self.name) and not times.is_dated.any():
            rows = slice(min(_SAMPLE_SIZE, len(first_column)))
            if _are_durations(times.values[rows], probes[rows]):
                return f"its numbers look like durations (for a clock, pass {format_option('time', self.name)})"
        return None

    def _discard(self, name: str | None, reason: str) -> None:
        option = format_option("time", NO_TIME)
        log.warning("The column %r is not used as the time, as %s. %s silences this.", name, reason, option)
        if name == self.name:
            self.name = self._fit_name or NO_TIME


def read_time_cells(batch: RecordBatch, indices: Sequence[int]) -> pd.Series:
    """Read one column, or join a date and a time of day."""
    if len(indices) == 1:
        return batch.read_column(indices[0])
    dates, clock_times = map(batch.read_texts, indices)
    joined = dates.str.removesuffix(" 00:00:00") + " " + clock_times  # a typed date comes with its midnight
    return pd.Series(joined, batch.lines).where(np.asarray(clock_times != ""))


def _find_by_name(batch: RecordBatch, name: str | None, by_position: bool) -> list[int]:
    """Find one column, or the two of `DATE,TIME`."""
    if not name:
        return []
    for names in [name], name.split(",", 1):
        indices = [find_column(batch.headings, part.strip(), by_position) for part in names]
        if None not in indices:
            return [index for index in indices if index is not None]
    return []


def _find_standard_name(batch: RecordBatch, unused: Sequence[int]) -> list[int]:
    indices = [index for index in unused if split_words(batch.headings[index]).replace(" ", "") in _STANDARD_NAMES]
    if len(indices) > 1:
        raise _build_choice_error([batch.get_name(index) for index in indices])
    return indices


def _may_be_durations(name: str | None) -> bool:
    return split_words(name or "") == "time"


def _holds_dates(batch: RecordBatch, index: int) -> bool:
    """Test whether most of a column's first cells are dates, or epochs or serial days under a name for a time."""
    cells = batch.read_column(index, 200).astype("str").fillna("").str.strip()
    if _TIME_WORD.search(split_words(batch.headings[index])) and cells.str.fullmatch(r"[\d.,e+]{5,}").mean() > 0.5:
        try:
            values, is_dated, _ = parse_times(cells)
        except AmbiguousTimeError:
            return True
        # Durations in nano- or microseconds can have the size of epochs or of serial days, but vary far more.
        low, high = pd.Series(values).quantile([0.1, 0.9])
        return bool(high - low < 3e8 if is_dated.mean() > 0.5 else 36_526 < low <= high < min(low + 400, 73_050))
    return 2 * sum(bool(DATE_PATTERN.match(cell)) for cell in cells) > len(cells)


def _is_probe_time(name: str, cells: list[pd.Series], probes: ProbeLog) -> bool:
    """Test whether the dates vary within pairs. If no pair is repeated, the name must suggest a time."""
    pairs = probes.user.astype("int64") << 32 | probes.service
    rows = (probes.user + probes.service) % (len(pairs) // _SAMPLE_SIZE + 1)  # samples whole pairs
    groups = pd.concat(cells, ignore_index=True)[rows == rows[0]].groupby(pairs[rows == rows[0]])
    return bool(groups.nunique().max() > 1 if groups.size().max() > 1 else _TIME_WORD.search(split_words(name)))


def _build_choice_error(names: list[str]) -> InputError:
    names_by_words = {split_words(name): name for name in names}
    date, clock = names_by_words.get("date") or names_by_words.get("day"), names_by_words.get("time")
    hint = f" ({format_option('time', f'{date},{clock}')} joins a date and a time of day)" if date and clock else ""
    return InputError(f"Each of {format_sample(names)} may be the time. Name one with {format_option('time')}{hint}.")


def _are_durations(numbers: np.ndarray, probes: ProbeLog) -> bool:
    """A counter is monotonic, or many probes share each tick, or it is uniform and independent of the values."""
    table = pd.DataFrame(vars(probes) | {"time": numbers}).dropna(subset="time")
    if table.time.is_monotonic_increasing or table.time.is_monotonic_decreasing:
        return False
    steps = table.groupby(["user", "service"]).time.diff().dropna()
    if len(steps) > 3 and ((steps > 0).mean() > 0.95 or (steps < 0).mean() > 0.95):
        return False
    probes_per_tick = table.time.value_counts()
    if probes_per_tick.median() >= max(2, probes_per_tick.max() / 3):
        return False
    minimum, median, maximum = table.time.quantile([0, 0.5, 1])
    is_skewed = median - minimum < (maximum - minimum) / 5
    is_correlated = abs(table[["time", "value"]].corr("spearman").to_numpy()[0, 1]) > 0.5
    return bool(is_skewed or is_correlated or (maximum < 10 and (table.time % 1 > 0).any()))


def _build_error(columns: Sequence[pd.Series], row: int, problem: str) -> InputError:
    """Name the file, line and cell of `row`, which counts through all `columns`."""
    for column in columns:
        if row < len(column):
            break
        row -= len(column)
    text = "" if pd.isna(column.iloc[row]) else str(column.iloc[row])[:80]
    return InputError(
        f"{column.index.name or 'Row'} {column.index[row]}: the time {text!r} {problem}, or pass "
        f"{format_option('time', NO_TIME)} to read the log without time."
    )
