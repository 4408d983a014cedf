"""Read WS-DREAM's dataset#2, a line for each user, service and slot, from a directory, a zip file or one file."""

import logging
import re
from pathlib import Path

import numpy as np

from ..data.dataset import Dataset
from ..data.ids import format_row_location
from ..data.limits import MAX_IDS
from ..data.numbers import parse_numbers
from ..data.observations import make_id_table
from ..data.probes import ProbeLog, concatenate_probes
from ..errors import InputError, format_option
from ..io.delimited import read_delimited
from ..io.header import TableSchema
from ..io.record_batches import RecordBatch, extract_records
from ..io.row_counter import RowCounter
from ..io.streams import read_chunks
from ..io.suffixes import list_log_files
from ..io.values import parse_values
from ..options import ReadOptions
from .slotted import make_slotted_dataset
from .wsdream import find_members

log = logging.getLogger(__name__)

_FILE_NAME = r"(rt|tp)data\.txt(\.(gz|bz2|xz|zst))?"
_FIRST_LINE = re.compile(rb"(\xc3\xaf\xc2\xbb\xc2\xbf)?\s*(\d+[ \t]+){3}\S+[ \t]*([\r\n]|\Z)")  # a BOM, read as Latin-1
_SCHEMA = TableSchema("data", 4, value_column="4")


def is_wsdream2(source: Path) -> bool:
    """Test the first line too, as a user's own log may have the name of one of dataset#2's files."""
    first_chunks = (next(read_chunks(path, "latin-1"), None) for path in _find_files(source))
    return any(chunk and _FIRST_LINE.match(chunk.text) for chunk in first_chunks)


def read_wsdream2(source: Path, options: ReadOptions, name: str | None = None) -> Dataset:
    """Read one attribute's probes in the file's order. A 0 is no measurement, and a response time of 20 a timeout."""
    paths = _find_files(source)
    attribute = options.attribute or (source.name[:2].lower() if paths == [source] else "rt")
    paths = [path for path in paths if path.name.lower().startswith(attribute)]
    if not paths:
        option = format_option("attribute", "tp" if attribute == "rt" else "rt")
        raise InputError(f"{source} holds no {attribute}data.txt. For dataset#2's other file, pass {option}.")
    if len(paths) > 1:
        raise InputError(f"{source} holds more than one {attribute}data.txt. Pass one of them.")

    probes, shape = _read_probes(paths[0], options)
    name = name or re.sub(r"(?i)\.zip$|\.txt(\.\w+)?$", "", source.resolve().name)
    users, services = map(make_id_table, shape)
    return make_slotted_dataset(name, "wsdream2", attribute, probes, users, services, options)


def _find_files(source: Path) -> list[Path]:
    if re.fullmatch(_FILE_NAME, source.name, re.IGNORECASE) and source.is_file():
        return [source]
    has_logs = source.is_dir() and list_log_files(source)  # then its subdirectories are not meant
    return [path for path in find_members(source, _FILE_NAME) if not has_logs or path.parent == source]


def _read_probes(path: Path, options: ReadOptions) -> tuple[ProbeLog, tuple[int, int]]:
    """Return the probes, and the numbers of users and services, including those that have only zeros."""
    counter, parts, shape = RowCounter(), [], (0, 0)
    raw_batches = counter.count_batches(read_delimited(path, options, _SCHEMA.min_width), str(path))
    for batch in extract_records(raw_batches, _SCHEMA, True, counter):
        if len(batch.headings) != _SCHEMA.min_width or np.any(batch.is_short):
            location = format_row_location(batch.read_column(0), np.asarray(batch.is_short))
            raise InputError(f"{location}: a line of dataset#2 has four fields, the user, service, slot and value.")
        user, service, slot = (_parse_indices(batch, index) for index in range(3))
        shape = max(shape[0], user.max(initial=-1) + 1), max(shape[1], service.max(initial=-1) + 1)
        values = parse_values(batch.read_column(3), options.decimal)
        values[values < 0] = np.nan
        parts.append(ProbeLog(user, service, values, slot)[values != 0])
        counter.counts["filtered out"] += len(batch) - len(parts[-1])
    counter.report(str(path), sum(map(len, parts)), "probes")
    if counter.counts["filtered out"]:
        log.info("The rows that are filtered out hold 0, which in dataset#2 is no measurement.")
    if not any(parts):
        raise InputError(f"There are no measurements in {path}.")
    probes = concatenate_probes(parts)
    return ProbeLog(probes.user, probes.service, probes.value, np.asarray(probes.time, "float64")), shape


def _parse_indices(batch: RecordBatch, index: int) -> np.ndarray:
    codes, texts = batch.encode(index)
    numbers = parse_numbers(texts)
    if (is_invalid := ~((numbers >= 0) & (numbers < MAX_IDS) & (numbers == np.floor(numbers)))).any():
        raise InputError(
            f"{format_row_location(batch.read_column(index), is_invalid[codes])}: {texts[is_invalid][0][:80]!r} is not "
            f"an integer below {MAX_IDS:,}, as dataset#2's ids and slots are. To read the file as any other log, pass "
            f"{format_option('columns', '1,2,4')} and {format_option('time', 3)}."
        )
    return numbers.astype("int32")[codes]
