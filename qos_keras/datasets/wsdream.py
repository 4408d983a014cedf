"""Read WS-DREAM's dataset#1 in its official layout, from a directory or a zip file."""

import io
import re
import zipfile
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.limits import MAX_BYTES, check_limit
from ..data.numbers import NULL_MARKERS, parse_numbers
from ..data.observations import Observations, make_id_table
from ..errors import InputError, format_option
from ..io.headings import find_column
from ..io.streams import wrap_read_errors

_MAX_DEGREES = {"latitude": 90, "longitude": 180}
_FIELDS = {
    "userlist.txt": {"country": "country", "as": "as", "ip address": "network"},
    "wslist.txt": {"country": "country", "as": "as", "service provider": "provider", "ip address": "ip"},
}
# For lists without a header, by their number of columns. The narrower ones are from the release of 2010.
_DEFAULT_HEADERS = {
    ("userlist.txt", 5): "id,ip address,country,longitude,latitude",
    ("userlist.txt", 7): "id,ip address,country,ip no,as,latitude,longitude",
    ("wslist.txt", 4): "id,wsdl address,service provider,country",
    ("wslist.txt", 9): "id,wsdl address,service provider,ip address,country,ip no,as,latitude,longitude",
}


def find_members(source: Path, pattern: str) -> list[Path]:
    """Find files by name, in any case: in a zip file, or in a directory or else its subdirectories."""
    if source.is_dir():
        paths = [path for path in source.glob("*") if re.fullmatch(pattern, path.name, re.IGNORECASE)]
        paths = paths or [path for path in source.glob("*/*") if re.fullmatch(pattern, path.name, re.IGNORECASE)]
        return [path for path in paths if path.is_file()]
    if source.suffix.lower() != ".zip":
        return []
    with wrap_read_errors(source, RuntimeError), zipfile.ZipFile(source) as archive:
        names = [name for name in archive.namelist() if re.fullmatch(f"(.*/)?{pattern}", name, re.IGNORECASE)]
        for name in names:
            archive.open(name).close()  # fails if it is encrypted, or compressed by an unsupported method
    return [cast(Path, zipfile.Path(source, name)) for name in names]


def is_wsdream(source: Path) -> bool:
    """Test whether a directory or a zip file holds dataset#1, as opposed to logs."""
    return bool(find_members(source, r"(rt|tp)matrix\.txt"))


def read_wsdream(source: Path, attribute: str = "rt", name: str | None = None) -> Dataset:
    """Read the positive cells of one attribute. The user and service lists, if present, become context."""
    matrix_name = f"{attribute}Matrix.txt"
    if (content := _read_member(source, matrix_name)) is None:
        option = format_option("attribute", "tp" if attribute == "rt" else "rt")
        raise InputError(f"{source} holds no {matrix_name}. For the other matrix, pass {option}.")
    try:
        matrix = np.loadtxt(content, ndmin=2)
    except ValueError as error:
        raise InputError(f"{matrix_name} in {source} is damaged: {str(error).split('; use')[0]}") from error
    if np.isinf(matrix).any() or not (matrix > 0).any():
        raise InputError(f"{matrix_name} in {source} must hold finite values, and some that are positive.")

    users = _read_id_list(source, "userlist.txt", len(matrix))
    if "network" in users:
        users["network"] = users["network"].str.replace(r"\.\d+$", ".0/24", regex=True)
    services = _read_id_list(source, "wslist.txt", matrix.shape[1])
    name = name or source.resolve().name.removesuffix(".zip")
    return Dataset(name, "wsdream", attribute, Observations.from_matrix(matrix, users, services))


def _read_member(source: Path, name: str) -> io.StringIO | None:
    paths = find_members(source, re.escape(name))
    if len(paths) > 1:
        raise InputError(f"{source} holds more than one dataset. Pass the directory of one.")
    if not paths:
        return None
    with wrap_read_errors(source), paths[0].open("rb") as file:
        check_limit(file.seek(0, io.SEEK_END), MAX_BYTES, f"bytes in {paths[0]}")
        return io.StringIO(paths[0].read_bytes().removeprefix(b"\xef\xbb\xbf").decode("latin-1"), newline=None)


def _read_id_list(source: Path, name: str, id_count: int) -> pd.DataFrame:
    """Read a list's context. It is joined by the order of the ids, because the official service list repeats one."""
    if (content := _read_member(source, name)) is None:
        return make_id_table(id_count)
    all_rows = [[cell.strip().strip('"') for cell in line.split("\t")] for line in content]
    rows = sorted((row for row in all_rows if row[0].isdecimal()), key=lambda row: int(row[0]))
    width = max((index + 1 for row in rows for index, cell in enumerate(row) if cell), default=0)
    headers = (row for row in all_rows if not row[0].isdecimal() and find_column(row, "country") is not None)
    header = next(headers, _DEFAULT_HEADERS.get((name, width), "").split(","))
    if not rows or width > len(header) or not any(header):
        raise InputError(f"{name} is not in WS-DREAM's layout: tabs, integer ids, and a full header with [Country].")
    if len(rows) != id_count:
        raise InputError(f"{name} lists {len(rows):,} ids, but the matrix has {id_count:,}. One is truncated.")
    table, context = pd.DataFrame(rows).reindex(columns=range(len(header))), make_id_table(id_count)
    for heading, field in (_FIELDS[name] | {field: field for field in _MAX_DEGREES}).items():
        if (index := find_column(header, heading)) is not None:
            texts = pd.Index(table[index], dtype="str").fillna("")
            if field in _MAX_DEGREES:
                context[field] = texts.where(np.abs(parse_numbers(texts)) <= _MAX_DEGREES[field])
            else:
                context[field] = texts.where(~texts.str.lower().isin(NULL_MARKERS))
    return context
