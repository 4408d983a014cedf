"""Read JSON Lines, or one JSON list of objects."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from ..data.ids import format_sample
from ..errors import InputError, format_option
from ..options import ReadOptions
from .header import TableSchema
from .headings import find_column
from .record_batches import RecordBatch
from .row_counter import RowCounter
from .streams import read_chunks, wrap_read_errors
from .values import format_cell

_RECORDS_PER_BATCH = 20_000
_MAX_NESTED_KEYS = 200  # under one top-level key


def read_json(path: Path, schema: TableSchema, options: ReadOptions, counter: RowCounter) -> Iterator[RecordBatch]:
    """Read the file twice, because a key may first appear on the last line."""
    if not (headings := _find_headings(path, schema, options)):
        return

    def read_column(records: list[dict], lines: pd.Index, index: int, row_count: int | None = None) -> pd.Series:
        cells = [format_cell(record.get(headings[index]), options.decimal) for record in records[:row_count]]
        with wrap_read_errors(path):
            return pd.Series(cells, lines[:row_count], dtype="str")

    numbered_records = enumerate(_parse_records(path, options), 1)
    while batch := dict(islice(numbered_records, _RECORDS_PER_BATCH)):
        records = {line: record for line, record in batch.items() if record is not None}
        counter.counts.update(read=len(batch) - len(records), blank=len(batch) - len(records))
        lines = pd.Index(list(records), name=f"{path}, {'record' if path.suffix.lower() == '.json' else 'line'}")
        yield RecordBatch(headings, lines, partial(read_column, list(records.values()), lines))


def _find_headings(path: Path, schema: TableSchema, options: ReadOptions) -> tuple[str, ...]:
    """Return the keys in order, with only the most common of each nested object, whose keys may be data."""
    key_counts: Counter[str] = Counter()
    list_keys = set()
    for record in filter(None, _parse_records(path, options)):
        key_counts.update(record.keys())
        lists = {key: value for key, value in record.items() if isinstance(value, list) and value}
        list_keys |= {key for key, items in lists.items() if isinstance(items[0], dict | list)}
    if not key_counts and any(record is not None for record in _parse_records(path, options)):
        raise InputError(f"{path} holds neither a JSON object on each line nor one list of objects.")
    siblings = defaultdict(list)
    for key, _ in key_counts.most_common():
        siblings[key.partition(".")[0]].append(key)
    common_keys = {key for keys in siblings.values() for key in keys[:_MAX_NESTED_KEYS]}
    plain_keys = [key for key in key_counts if key in common_keys and key not in list_keys]
    has_columns = any(None not in [find_column(plain_keys, name) for name in names] for names in schema.name_sets)
    if list_keys and schema.value_column and not schema.value_column.isdigit() and not has_columns:
        raise InputError(
            f"The probes of {path} seem to be in the nested list {min(list_keys)!r}. Write each as one object "
            f"per line. If they are not, choose {format_option('columns')} from {format_sample(plain_keys, 50)}."
        )
    return tuple(key for key in key_counts if key in common_keys)


def _parse_records(path: Path, options: ReadOptions) -> Iterator[dict[str, Any] | None]:
    """Yield flat objects. A blank line yields None, and a stray or truncated line an empty object."""
    texts = (chunk.text for chunk in read_chunks(path, options.encoding))
    head = next(texts, b"")
    if re.match(rb"\s*(\[[]{\s]|\{[ \t]*[\r\n])", head):  # one list, or one indented object
        with wrap_read_errors(path, RecursionError):
            document = json.loads(head + b"".join(texts))
            yield from map(_flatten_object, document if isinstance(document, list) else [document])
        return
    for number, line in enumerate((line for text in chain([head], texts) for line in text.splitlines(True)), 1):
        try:
            yield _flatten_object(json.loads(line)) if line.strip() else None
        except (ValueError, RecursionError) as error:
            if re.fullmatch(rb"\s*\{.*\},?\s+", line):
                raise InputError(f"{path}, line {number} is not valid JSON: {error}.") from error
            yield {}


def _flatten_object(record: object, prefix: str = "") -> dict[str, Any]:
    """Return an object's values by dotted keys, such as `data.tags.url`."""
    flat: dict[str, Any] = {}
    if isinstance(record, dict):
        for key, value in record.items():
            flat |= _flatten_object(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
