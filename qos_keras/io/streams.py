"""Read a file, or standard input, as chunks of UTF-8 text. The suffix selects the decompressor."""

import bz2
import gzip
import io
import logging
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from ..data.limits import MAX_BYTES, MAX_LINE_LENGTH, check_limit
from ..errors import InputError, format_option

log = logging.getLogger(__name__)

STANDARD_INPUT = Path("-")

_FIRST_CHUNK_SIZE = 2**16  # small, as the header is searched for in it
_CHUNK_SIZE = 2**21  # fits the processor's cache
_READ_ERRORS = OSError, EOFError, ValueError, KeyError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile
_NUL_RUN = re.compile(rb"(?<![^\r\n])(?:\0+|[^\r\n\0]*+\0{4,})")
_SUFFIX_HINT = "A gzip file needs the suffix .gz, a Parquet file .parquet, and a workbook .xlsx."


class Chunk(NamedTuple):
    """Whole lines of text."""

    text: bytes
    first_line: int  # counted from 1
    line_count: int  # of line breaks


def format_path(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def read_chunks(path: Path, encoding: str | None) -> Iterator[Chunk]:
    """Read the file once, from start to end, so that it may be a pipe."""
    name, byte_count, first_line = format_path(path), 0, 1
    with wrap_read_errors(path), _OPENERS.get(path.suffix.lower(), _open_uncompressed)(path) as file:
        if encoding:
            file = io.BufferedReader(pa.transcoding_input_stream(pa.PythonFile(file, "r"), encoding, "utf-8"))
        while text := file.read(_CHUNK_SIZE if byte_count else _FIRST_CHUNK_SIZE):
            rest_of_line = file.readline(MAX_LINE_LENGTH + 1)
            text += rest_of_line
            byte_count += len(text)
            check_limit(len(rest_of_line), MAX_LINE_LENGTH, f"bytes between two line feeds in {name}")
            check_limit(byte_count, MAX_BYTES, f"unpacked bytes in {name}")
            if b"\0" in text:
                text = _remove_nul_runs(text, name, first_line)
            if not text.isascii():
                text = text.decode().replace("\ufeff", "").encode()  # concatenated files may each have a BOM
            line_count = count_line_breaks(text)
            yield Chunk(text or b"\n", first_line, line_count)
            first_line += line_count


def _remove_nul_runs(text: bytes, name: str, first_line: int) -> bytes:
    """Remove the NULs that a power loss leaves in a log, with the incomplete line before them."""
    repaired = _NUL_RUN.sub(b"", text)
    if b"\0" in repaired:
        line = first_line + count_line_breaks(repaired[: repaired.index(b"\0")])
        option = format_option("encoding", "utf-16" if text.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-16-le")
        raise InputError(f"{name}, line {line} holds a NUL. If the file is UTF-16, pass {option}. {_SUFFIX_HINT}")
    lines = [first_line + count_line_breaks(text[: run.start()]) for run in islice(_NUL_RUN.finditer(text), 20)]
    log.warning("Left out, as NULs and any text before them: %s, line %s.", name, ", ".join(map(str, lines)))
    return repaired


def count_line_breaks(text: bytes) -> int:
    """Count LF, CRLF and CR. NumPy is several times as fast as `bytes.count`."""
    characters = np.frombuffer(text, "uint8")
    is_break = characters == ord("\n")
    if b"\r" in text:
        is_break |= (characters == ord("\r")) & ~np.append(is_break[1:], False)
    return int(np.count_nonzero(is_break))


@contextmanager
def wrap_read_errors(path: Path, *library_errors: type[Exception]) -> Iterator[None]:
    """Convert the errors of decoders, decompressors and `library_errors` to an `InputError` that names the file."""
    error_types: tuple[type[Exception], ...] = (*_READ_ERRORS, *library_errors)
    try:
        yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{format_path(path)} is not valid text ({error}). If it is not UTF-8, pass its encoding, as in "
            f"{format_option('encoding', 'cp1252')} or {format_option('encoding', 'utf-16')}. {_SUFFIX_HINT}"
        ) from error
    except error_types as error:
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from error
        raise InputError(f"{format_path(path)} is damaged, or is not what its suffix says: {error}.") from error


def _open_uncompressed(path: Path) -> IO[bytes]:
    return open(sys.stdin.fileno(), "rb", closefd=False) if path == STANDARD_INPUT else path.open("rb")


def _open_zip_member(path: Path) -> IO[bytes]:
    with wrap_read_errors(path, RuntimeError), zipfile.ZipFile(path) as archive:  # RuntimeError: it is encrypted
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files. Unpack it, and pass the logs or their directory.")
        return archive.open(names[0])


_OPENERS: dict[str, Callable] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zip": _open_zip_member,
}
