"""Parse delimited text with Arrow, and add what it lacks: strict quoting, ragged rows and line numbers."""

import re
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched, chain, groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..data.limits import MAX_LINE_LENGTH, MAX_ROWS, check_limit
from ..errors import InputError, format_option
from ..options import ReadOptions
from .raw_batches import RawBatch, concatenate_batches
from .streams import Chunk, count_line_breaks, format_path, read_chunks

_CHUNKS_PER_BATCH = 16  # each batch has a fixed cost downstream
_SNIFF_LENGTH = 2**13
_QUOTED = r'"(?:[^"]++|"")*+"'
_FIELDS_DIRECTIVE = re.compile(rb"(?i)(?<![^\r\n])# ?fields[:\t ]([^\r\n]*)")
_REDUNDANT_SPACES = {b"\t": b" ", b"  ": b" ", b" \n": b"\n", b" \r": b"\r", b"\n ": b"\n", b"\r ": b"\r"}


def read_delimited(path: Path, options: ReadOptions, min_width: int, is_main: bool = True) -> Iterator[RawBatch]:
    """Parse a table of at least `min_width` columns. Unless it `is_main`, `options.delimiter` may not be its own."""
    chunks = read_chunks(path, options.encoding)
    if (first_chunk := next(chunks, None)) is None:
        return
    head, name = first_chunk.text.decode(), format_path(path)
    if re.match(r'\s*\[?\s*\{\s*"', head):
        raise InputError(f"{name} holds JSON, which is read from a file whose name ends in .jsonl or .json.")
    delimiter = options.delimiter
    if not delimiter or not (is_main or delimiter in head):
        delimiter = _sniff_delimiter(head, min_width)
    chunks = _join_open_quotes(chain([first_chunk], chunks), delimiter)
    if _FIELDS_DIRECTIVE.search(first_chunk.text):
        chunks = (_apply_directives(chunk, delimiter) for chunk in chunks)
    parse_chunk = partial(_parse_chunk, delimiter=delimiter, location=f"{name}, line")
    yield parse_chunk(next(chunks))
    np.empty(30 * 2**20, "uint8")  # once glibc has freed a large block, it reuses memory instead of mapping it anew
    with ThreadPoolExecutor(2) as pool:
        batches = pool.map(parse_chunk, chunks, buffersize=2 * _CHUNKS_PER_BATCH)
        for _, equally_wide in groupby(batches, lambda batch: batch.width):
            yield from map(concatenate_batches, batched(equally_wide, _CHUNKS_PER_BATCH, strict=False))


def _sniff_delimiter(head: str, min_width: int) -> str:
    sample = head.lstrip("\r\n")
    if len(sample) > _SNIFF_LENGTH:
        sample = sample[: sample.rfind("\n", 0, _SNIFF_LENGTH) + 1 or _SNIFF_LENGTH]
    # Quoted text, comments and padding say nothing about the delimiter, but bias the sniffer.
    sample = re.sub(rf"(?<![^,;\t| \r\n]){_QUOTED}", "x", sample)
    lines = [re.sub(" +", " ", line).strip(" ") for line in re.split("[\r\n]+", sample) if line.strip(" ")]
    sample = "\n".join([line for line in lines if not line.startswith("#")] or lines)
    candidates = [character for character in (",;\t| " if min_width > 1 else ",;\t") if character in sample]
    if len(candidates) < 2:
        return candidates[0] if candidates else ","
    import clevercsv  # slow to import

    dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
    return dialect.delimiter if dialect and dialect.delimiter else ","


def _apply_directives(chunk: Chunk, delimiter: str) -> Chunk:
    """In a W3C or Zeek log, turn each `#Fields:` line into a header, and blank the other directives."""
    names = re.compile(rb"[^ \t%s]+" % re.escape(delimiter.encode()))
    text = _FIELDS_DIRECTIVE.sub(lambda match: delimiter.encode().join(names.findall(match[1])), chunk.text)
    return chunk._replace(text=re.sub(rb"(?<![^\r\n])#[^\r\n]*", b" ", text))


def _join_open_quotes(chunks: Iterator[Chunk], delimiter: str) -> Iterator[Chunk]:
    """Extend each chunk that ends inside a quoted cell."""
    for text, first_line, line_count in chunks:
        while len(text) < MAX_LINE_LENGTH and _ends_in_quotes(text, delimiter) and (following := next(chunks, None)):
            text, line_count = text + following.text, line_count + following.line_count
        yield Chunk(text, first_line, line_count)


def _ends_in_quotes(text: bytes, delimiter: str) -> bool:
    index = text.rfind(b'"')
    if index < 0 or text[index - 1 : index] not in f'{delimiter}" \t\r\n'.encode():  # the last quote cannot open a cell
        return False
    quote_count = np.count_nonzero(np.frombuffer(text, "uint8") == ord('"'))
    return bool(quote_count % 2) and _split_quoted(text, delimiter)[-1] == b'"'


def _split_quoted(text: bytes, delimiter: str) -> list[bytes]:
    """Split into unquoted text and quoted cells, alternately. An unclosed quote is the last item."""
    separators, padding = (" \t", "") if delimiter == " " else (re.escape(delimiter), " *")
    parts = re.split(rf'(?<![^{separators}\r\n]){padding}({_QUOTED}|"){padding}'.encode(), text)
    return parts[: 2 * parts[1::2].index(b'"') + 2] if b'"' in parts[1::2] else parts


def _has_plain_quotes(text: bytes, delimiter: str) -> bool:
    """Test quickly that every pair of quotes encloses a whole cell. `text` ends with a line break."""
    characters = np.frombuffer(text, "uint8")
    quotes = np.flatnonzero(characters == ord('"'))
    neighbors = characters[np.append(quotes[::2] - 1, quotes[1::2] + 1)].tobytes()
    return len(quotes) % 2 == 0 and not neighbors.translate(None, f'{delimiter}"\r\n'.encode())


def _normalize_text(chunk: Chunk, delimiter: str, location: str) -> bytes:
    """Remove the padding that Arrow would misread, and reject the quoting that it would repair silently."""
    text = chunk.text if chunk.text.endswith((b"\n", b"\r")) else chunk.text + b"\n"
    has_extra_spaces = delimiter == " " and (text.startswith(b" ") or any(run in text for run in _REDUNDANT_SPACES))
    parts = [text]
    if b'"' in text and (has_extra_spaces or not _has_plain_quotes(text, delimiter)):
        parts = _split_quoted(text, delimiter)
    if has_extra_spaces:
        parts[::2] = map(_collapse_spaces, parts[::2])
    for index in range(1, len(parts), 2):
        if parts[index] == b'"' or parts[index + 1][:1] not in f"{delimiter}\r\n".encode():
            cause = "a quotation mark is never closed" if parts[index] == b'"' else "text follows a closing quote"
            raise InputError(
                f"{location} {chunk.first_line + count_line_breaks(b''.join(parts[:index]))}: {cause}. Quote the whole "
                f'cell, and write a " in it as "". Pass {format_option("delimiter")} if it is not {delimiter!r}.'
            )
    text = b"".join(parts).lstrip(b" ")
    if delimiter == " " and b"#" in text and (comment := re.search(rb"(?<![^\r\n])#\s", text)):
        line = chunk.first_line + count_line_breaks(text[: comment.start()])
        raise InputError(f"{location} {line}: the # would be read as a column. Remove it, or the whole comment.")
    return text


def _collapse_spaces(text: bytes) -> bytes:
    for run, replacement in _REDUNDANT_SPACES.items():
        while run in text:
            text = text.replace(run, replacement)
    return text


def _parse_chunk(chunk: Chunk, delimiter: str, location: str) -> RawBatch:
    text = _normalize_text(chunk, delimiter, location)
    cells = _parse_rows(text, delimiter)
    offsets: pd.Index = pd.RangeIndex(len(cells))
    if len(cells) < chunk.line_count + (not chunk.text.endswith((b"\n", b"\r"))):  # a quoted cell spans lines
        spans = 1 + sum(pc.count_substring_regex(column, "\r\n?|\n").fill_null(0).to_numpy() for column in cells)
        offsets = pd.Index(np.cumsum(spans) - spans)
    if pc.min(pc.binary_length(cells.column(0))).as_py() == 0:  # Arrow pads an empty line to a row of empty cells
        is_empty = np.array([not line for line in text.splitlines()])[offsets]
        cells = cells.take(pa.array(np.arange(len(cells)), mask=is_empty))
    if (cells.columns[-1][-1].as_py() or "").startswith(" "):  # so that padded numbers take the fast paths
        cells = pa.table([pc.ascii_ltrim(column, " ") for column in cells.columns], cells.column_names)
    return RawBatch(cells, (offsets + chunk.first_line).rename(location), delimiter == " ")


def _parse_rows(text: bytes, delimiter: str) -> pa.Table:
    """Parse rows of any widths. Arrow skips those that differ from the first, so each other width is parsed again."""
    skipped_rows: defaultdict[int, dict[int, str]] = defaultdict(dict)

    def skip_row(row: pyarrow.csv.InvalidRow) -> str:
        skipped_rows[row.actual_columns][row.number - 1] = row.text + "\n"
        return "skip"

    cells = pyarrow.csv.read_csv(
        pa.BufferReader(text),  # as one block, which Arrow then does not scan for line breaks in quotes
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, autogenerate_column_names=True),
        pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=skip_row),
        pyarrow.csv.ConvertOptions(check_utf8=False, default_column_type=pa.large_string()),
    )
    if not skipped_rows:
        return cells
    skipped_indices = list(chain(*skipped_rows.values()))
    row_count = len(cells) + len(skipped_indices)
    check_limit(row_count * max(cells.num_columns, *skipped_rows), MAX_ROWS, "cells in 2 MiB of uneven rows")
    tables = [_parse_rows("".join(rows.values()).encode(), delimiter) for rows in skipped_rows.values()]
    row_indices = np.append(np.delete(np.arange(row_count), skipped_indices), skipped_indices)
    return pa.concat_tables([cells, *tables], promote_options="default").take(np.argsort(row_indices))
