"""File formats by suffix, and the logs in a directory."""

import re
from pathlib import Path

from .manifest import find_untracked_files

_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".log", ".jtl"), "text"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
}


def get_format(path: Path) -> str | None:
    """Return the format that the suffix names, ignoring the suffixes of compression and log rotation.

    >>> get_format(Path("probes.JSONL.1.gz")), get_format(Path("probes.log-20260301")), get_format(Path("README.md"))
    ('json', 'text', None)
    """
    name = path.stem if path.suffix.lower() in _COMPRESSION_SUFFIXES else path.name
    return _FORMATS.get(Path(re.sub(r"[._-][\d._-]+$", "", name)).suffix.lower())


def list_log_files(directory: Path) -> list[Path]:
    """List the tables in natural order (2 before 10), without hidden files and this package's own results."""
    paths = [path for path in directory.iterdir() if get_format(path) or path.suffix.lower() in _COMPRESSION_SUFFIXES]
    names = [path.name for path in paths if not re.match(r"(?i)\.|~\$|readme", path.name)]
    names.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
    return [directory / name for name in find_untracked_files(directory, names)]
