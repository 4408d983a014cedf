"""Read logs: tables with one probe per row."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ..data import ids
from ..data.dataset import Dataset, TimeAxis, UpdateBatch
from ..data.limits import MAX_IDS, MAX_ROWS, check_limit
from ..data.numbers import parse_numbers
from ..data.observations import Observations
from ..data.probes import ProbeLog, aggregate_probes, apply_timeout
from ..errors import InputError, format_option
from ..options import NO_TIME, ReadOptions
from .column_selection import ColumnSelector
from .columns import ROLES
from .formats import Tabular, format_source, read_records
from .header import TableSchema
from .raw_batches import RawBatch
from .record_batches import RecordBatch
from .row_counter import NO_ID, RowCounter
from .row_filters import Rule, UnusedColumnCheck
from .time_column import read_time_cells
from .values import cast_plain_numbers, check_single_attempts, mark_leading_digits, parse_measurements

log = logging.getLogger(__name__)


class _Rows(NamedTuple):
    """The columns in use, of the rows that `where` selects."""

    user: ids.EncodedColumn
    service: ids.EncodedColumn
    cells: pd.DataFrame  # by line: `value` and any times as they are written, `is_accepted` and `is_short`

    def select(self, rows: np.ndarray) -> _Rows:
        if rows.all():
            return self
        return _Rows(ids.select_rows(self.user, rows), ids.select_rows(self.service, rows), self.cells[rows])


def read_logs(
    sources: Sequence[Tabular], name: str, options: ReadOptions, fit_options: ReadOptions | None = None
) -> Dataset:
    """Read logs as the dataset `name`. For an update, `fit_options` are the resolved options that it inherits."""
    dataset = read_probes(sources, options, fit_options)
    probes = dataset.probes
    assert probes is not None
    if fit_options:
        overdue = probes[probes.value >= 2 * options.timeout] if options.timeout else None
        dataset = UpdateBatch(**vars(dataset), overdue=overdue)
    probes = apply_timeout(probes, options.timeout)
    pairs = aggregate_probes(probes, options.repeats or "median", dataset.users, dataset.services)
    return replace(dataset, name=name, pairs=pairs, probes=probes, timeout=options.timeout)


def read_probes(sources: Sequence[Tabular], options: ReadOptions, fit_options: ReadOptions | None = None) -> Dataset:
    """Read the single probes. The result's `pairs` hold only the id tables, and the timeout is not applied."""
    is_update, fit_options = fit_options is not None, fit_options or ReadOptions()
    schema, counter, unused_check = _build_schema(options, fit_options), RowCounter(), UnusedColumnCheck()
    selector, files = None, []
    for source in sources:
        parts = []
        for batch in read_records(source, schema, options, counter):
            selector = selector or ColumnSelector(batch, options, fit_options)
            parts.append(_select_rows(batch, selector, unused_check, counter))
        if selector and parts:
            files.append(_concatenate_rows(parts, selector, counter))
        else:
            log.info("%s is empty.", format_source(source))
        check_limit(sum(len(rows.cells) for rows in files), MAX_ROWS, "probes")
    source_name = format_source(sources[0]) if len(sources) == 1 else f"{len(sources):,} files"
    tables = [rows.cells for rows in files if len(rows.cells)]
    if selector is None:
        if not is_update:
            raise InputError(f"There are no measurements in {source_name}: the log is empty.")
        return read_probes([pd.DataFrame(columns=ROLES)], ReadOptions(attribute=options.attribute))
    unused_check.check(has_ok_rule=bool(selector.resolved_options.ok))
    _check_rules(selector.rules, tables, fit_options)
    counter.report(source_name, sum(map(len, tables)), "probes")
    if not tables and not is_update and not isinstance(sources[0], pd.DataFrame):
        raise InputError(f"There is a header and no measurements in {source_name}. Give one probe per row.")

    user, users = _sort_ids([rows.user for rows in files], "user")
    service, services = _sort_ids([rows.service for rows in files], "service")
    for rows in files:
        _check_ids(rows, services.index)
    values, failure_values = zip(*(_parse_values(rows.cells, options) for rows in files), strict=True)
    probes, time_reader = ProbeLog(user, service, np.concatenate(values)), selector.time_reader
    probes = replace(probes, time=time_reader.parse(tables, probes))
    time_format = None if time_reader.name == NO_TIME else time_reader.format
    resolved_options = replace(selector.resolved_options, time=time_reader.name, time_format=time_format)
    time_axis = TimeAxis(time_reader.is_dated, is_slotted=probes.time is not None and bool(options.time))
    pairs = Observations(user[:0], service[:0], probes.value[:0], users, services)
    dataset = Dataset("table", "table", options.attribute or "value", pairs, probes, resolved_options, time_axis)
    durations = np.concatenate(failure_values)
    return replace(dataset, failure_duration=float(np.median(durations)) if len(durations) else 0.0)


def _build_schema(options: ReadOptions, fit_options: ReadOptions) -> TableSchema:
    width = len(ROLES) - bool(options.user_id or fit_options.user_id)
    columns = options.columns or (fit_options.columns or ROLES)[-width:]
    name_sets = [[name for name in names if not name.isdigit()] for names in (columns, ROLES[-width:])]
    if options.columns and not options.columns[0].isdigit():
        name_sets.append(list(options.columns))  # its last name may be a number, such as pandas's 0
    references = [*(options.columns or ()), *(rule.partition("=")[0].strip() for rule in options.ok + options.where)]
    if options.time and options.time != NO_TIME:
        references += options.time.split(",")
    needs_names = not all(name.isdigit() and name != "0" for name in references)
    value_column = columns[-1] if options.columns or columns[-1].isdigit() else "value"
    name_sets = [names for names in name_sets if len(names) > 1]
    return TableSchema("data", width, name_sets, value_column, needs_names=needs_names)


def _select_rows(batch: RecordBatch, selector: ColumnSelector, check: UnusedColumnCheck, counter: RowCounter) -> _Rows:
    """Apply the rules to one batch, and keep the columns in use."""
    selection = selector.select(batch)
    *user_index, service_index, value_index = selection.roles
    user = batch.encode(*user_index) if user_index else (np.zeros(len(batch), "int32"), pd.Index([selector.user_id]))
    service = batch.encode(service_index)
    rules = list(zip(selector.rules, selection.rules, strict=True))
    all_rows = np.ones(len(batch), bool)
    matches = [rule.filter_rows(batch, index, all_rows) for rule, index in rules if rule.option == "where"]
    is_selected = np.all([all_rows, *matches], axis=0)
    has_ids = is_selected & ~ids.mark_empty_rows(user) & ~ids.mark_empty_rows(service)
    counter.counts["filtered out"] += int((~is_selected).sum())
    counter.drop_rows(batch.lines[is_selected & ~has_ids], NO_ID)
    matches = [rule.filter_rows(batch, index, has_ids) for rule, index in rules if rule.option == "ok"]
    is_accepted = np.all([has_ids, *matches], axis=0)

    value = batch.read_column(value_index)
    has_value = value.notna().to_numpy()
    if batch.raw and (is_short := batch.is_short & has_ids & has_value).any():
        _check_alignment(batch.raw[is_short], batch.raw[~np.asarray(batch.is_short)], value_index)
    check.scan(batch, selection.unused, value_index, has_ids, is_accepted & ~(batch.is_short & ~has_value))
    times = {key: read_time_cells(batch, indices).array for key, indices in selection.times.items()}
    cells = value.to_frame("value").assign(is_accepted=is_accepted, is_short=batch.is_short, **times)
    return _Rows(user, service, cells).select(has_ids)


def _check_alignment(short_rows: RawBatch, full_rows: RawBatch, value_index: int) -> None:
    """Reject short rows, unless their last cells show that the missing fields are the last ones."""
    is_ambiguous = np.full(len(short_rows), short_rows.is_space_delimited)
    if mark_leading_digits(full_rows.get_column(value_index + 1)).any():  # else a shift would put text in the value
        last_column = full_rows.strip_column(max(map(len, full_rows[:1].to_rows())) - 1)
        is_number = mark_leading_digits(pc.coalesce(*reversed(short_rows.cells.columns)))
        is_ambiguous |= np.isin(is_number, mark_leading_digits(last_column))
    if is_ambiguous.any():
        raise InputError(
            f"{short_rows.lines.name} {short_rows.lines[is_ambiguous][0]} has too few fields, and does not show which "
            "one is missing, so its columns may be shifted. Write - for each empty field."
        )


def _concatenate_rows(parts: list[_Rows], selector: ColumnSelector, counter: RowCounter) -> _Rows:
    """Join the batches of one file, and drop stray messages that happen to hold the delimiter."""
    users, services, tables = zip(*parts, strict=True)
    rows = _Rows(ids.concatenate_columns(users), ids.concatenate_columns(services), pd.concat(tables, join="inner"))
    if not rows.cells.is_short.any():
        return rows
    # A row that ends before its value or status is a failed probe only if a complete row has its user or its service.
    is_message = (rows.cells.is_short & (rows.cells.value.isna() | ~rows.cells.is_accepted)).to_numpy()
    id_columns = [rows.service] if selector.user_id else [rows.user, rows.service]
    is_message = is_message & ~np.any([np.isin(codes, codes[~is_message]) for codes, _ in id_columns], axis=0)
    counter.drop_rows(rows.cells.index[is_message], "as a message among the probes")
    return rows.select(~is_message)


def _check_rules(rules: list[Rule], tables: list[pd.DataFrame], fit_options: ReadOptions) -> None:
    """Reject rules that no probe meets. Under the fit's `ok` rule, a log without a success is an outage."""
    for rule in rules:
        if not rule.has_matched and rule.examples:
            message = f"{rule} accepts no probe. The column holds: {ids.format_sample(rule.examples)}."
            if rule.option != "ok" or not (rule.is_inherited or rule.text in fit_options.ok):
                raise InputError(message)
            log.warning(message)
    for option, has_rows in ("where", tables), ("ok", not tables or any(table.is_accepted.any() for table in tables)):
        texts = [rule.text for rule in rules if rule.option == option and rule.has_matched and not rule.is_inherited]
        if not has_rows and len(texts) > 1 and not set(texts) <= set(fit_options.ok):
            remedy = f"For either of two values, write {format_option(option, 'COLUMN=A,B')}"
            raise InputError(f"No probe meets all of {' and '.join(texts)}. {remedy}.")


def _check_ids(rows: _Rows, services: pd.Index) -> None:
    """Reject ids that are a spreadsheet's errors, and services that are lists of other services or of addresses."""
    for codes, texts in rows.user, rows.service:
        if (is_error := texts.str.fullmatch(r"#(?:[A-Z/0]+[!?]|N/A)")).any():
            location = ids.format_row_location(rows.cells, is_error[codes])
            raise InputError(f"{location}: the id {texts[is_error][0]!r} is a formula's error. Correct the cell.")
    codes, texts = rows.service
    for text in texts[texts.str.contains(", | : ")]:
        if all(part in services or re.search(r":\d+$", part) for part in re.split(", | : ", text)):
            check_single_attempts(rows.cells.value, codes == texts.get_loc(text))


def _parse_values(cells: pd.DataFrame, options: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's value, and the positive values of the rows that `ok` rejects."""
    column, is_accepted = cast_plain_numbers(cells.value, options.decimal), cells.is_accepted.to_numpy()
    rejected = column.iloc[np.flatnonzero(~is_accepted)]
    if rejected.dtype.kind not in "iuf":
        check_single_attempts(rejected)
        texts = pd.Index(rejected.astype("str").fillna("")).str.strip()
        rejected = pd.Series(parse_numbers(texts if options.decimal else texts.str.replace(",", "."), options.decimal))
    durations = rejected.to_numpy("float64", na_value=np.nan)
    return parse_measurements(column.where(is_accepted), options), durations[(durations > 0) & np.isfinite(durations)]


def _sort_ids(columns: Sequence[ids.EncodedColumn], side: str) -> tuple[np.ndarray, pd.DataFrame]:
    """Return each row's index in a sorted id table, so that the order of a log's rows changes nothing."""
    codes, texts = ids.concatenate_columns(columns) if len(columns) > 1 else columns[0]
    check_limit(len(texts), MAX_IDS, f"{side}s")
    normalized_codes, texts = ids.normalize_ids((np.arange(len(texts)), texts), side)
    sorted_ids = texts.sort_values()
    # Ids are exact, as URL paths must be, but a typo or a client's ephemeral port would split one id in two.
    spellings = (sorted_ids if texts.str.isascii().all() else sorted_ids.str.normalize("NFKC")).str.lower()
    hosts = sorted_ids.str.replace(r"^([^:]+|\[.+\]):\d+$", r"\1", regex=True) if side == "user" else sorted_ids
    for keys, relation in (spellings.str.rstrip("."), "are nearly identical"), (hosts, "differ only in the port"):
        if keys.has_duplicates:
            similar_ids = ids.format_sample(sorted_ids[keys == keys[keys.duplicated()][0]], 3)
            log.warning("The %s ids %s %s, and are treated as distinct.", side, similar_ids, relation)
    return sorted_ids.get_indexer(texts).astype("int32")[normalized_codes][codes], pd.DataFrame(index=sorted_ids)
