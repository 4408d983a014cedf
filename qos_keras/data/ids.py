"""Ids as text: dictionary encoding, normalization, and escaping for spreadsheets."""

import numbers
import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import InputError
from .limits import MAX_ID_LENGTH, check_limit

EncodedColumn = tuple[np.ndarray, pd.Index]  # dictionary encoding: each row's code, and the distinct texts

# A spreadsheet would run such a cell as a formula. Counting earlier quote marks keeps the escape reversible.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r\n])")
_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_FLOAT = r"-?(?:0|[1-9][0-9]*)(?:\.0+|,0|(?:\.[0-9]+)?[eE]\+[0-9]{1,2}|\.[0-9]+[eE][0-9]{1,2})"


def format_id(value: object) -> str:
    """Convert a Python value to the id that it stands for.

    >>> [format_id(value) for value in (7, 7.0, "7", "007", None)]
    ['7', '7', '7', '007', '']
    """
    if isinstance(value, str):
        return str(value)
    if value is None or value is pd.NA or value != value:
        return ""
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral) and float(value).is_integer():
        return str(int(float(value)))
    return str(value)


def encode_column(column: pd.Series) -> EncodedColumn:
    """Dictionary-encode a column as text. A missing cell becomes ""."""
    try:
        if isinstance(column.dtype, pd.StringDtype) and column.dtype.storage == "pyarrow":
            encoded = pa.chunked_array(pa.array(column)).fill_null("").dictionary_encode().combine_chunks()
            return encoded.indices.to_numpy(), pd.Index(encoded.dictionary, dtype="str")
        codes, categories = pd.factorize(column)
        texts = [format_id(value) for value in categories.tolist()]
        return merge_equal_categories(codes, pd.Index([*texts, ""] if (codes < 0).any() else texts, dtype="str"))
    except (TypeError, NotImplementedError, UnicodeError) as error:
        raise InputError(f"The column {column.name!r} holds cells that are neither text nor numbers.") from error


def merge_equal_categories(codes: np.ndarray, texts: pd.Index) -> EncodedColumn:
    """Re-encode a column whose `texts` may hold duplicates."""
    new_codes, categories = pd.factorize(texts)
    return new_codes.astype("int32")[codes], pd.Index(categories, dtype="str")


def concatenate_columns(columns: Sequence[EncodedColumn]) -> EncodedColumn:
    """Concatenate encoded columns, and merge their dictionaries."""
    new_codes, texts = pd.factorize(columns[0][1].append([texts for _, texts in columns[1:]]))
    code_maps = np.split(new_codes.astype("int32"), np.cumsum([len(texts) for _, texts in columns]))
    recoded = [code_map[codes] for code_map, (codes, _) in zip(code_maps, columns, strict=False)]
    return np.concatenate(recoded), pd.Index(texts)


def select_rows(column: EncodedColumn, rows: np.ndarray) -> EncodedColumn:
    """Select rows by a boolean mask, and drop the texts that they do not use."""
    codes, texts = column[0][rows], column[1]
    is_used = np.bincount(codes, minlength=len(texts)) > 0
    return (np.cumsum(is_used, dtype="int32") - 1)[codes], texts[is_used]


def mark_empty_rows(column: EncodedColumn) -> np.ndarray:
    """Mark the rows that hold only whitespace."""
    is_empty = np.asarray(column[1].str.strip() == "")
    return is_empty[column[0]] if is_empty.any() else np.zeros(len(column[0]), bool)


def encode_required_ids(column: pd.Series, side: str, known_ids: pd.Index | None = None) -> EncodedColumn:
    """Encode and normalize a column of ids. Raise `InputError` if one is empty."""
    encoded = encode_column(column)
    if (is_empty := mark_empty_rows(encoded)).any():
        raise InputError(f"{format_row_location(column, is_empty)}: the {side} id is empty.")
    return normalize_ids(encoded, side, known_ids)


def normalize_ids(column: EncodedColumn, side: str, known_ids: pd.Index | None = None) -> EncodedColumn:
    """Give each id one spelling: Unicode NFC, and integers for a column of integral floats.

    Args:
        column: The encoded cells.
        side: "user" or "service", for messages.
        known_ids: A model's ids. An id that is equivalent to one of them takes its spelling.

    >>> normalize_ids(encode_column(pd.Series(["10.0", "1.0e+01", "007"])), "user")[1].tolist()
    ['10', '007']
    """
    codes, texts = column
    check_limit(np.max(texts.str.len().to_numpy(), initial=0), MAX_ID_LENGTH, f"characters in a {side} id")
    if len(invalid_ids := texts[texts.str.contains("\0", regex=False)]):
        raise InputError(f"The {side} id {invalid_ids[0]!r} holds a NUL.")
    if known_ids is not None and (known_ids.get_indexer(texts) >= 0).all():
        return column
    ids = normalize_unicode(texts)
    if (integers := _normalize_integral_floats(ids)).str.fullmatch(r"-?[0-9]+").all():
        ids = integers
    if known_ids is not None:
        # A saved model may hold an id unnormalized, such as 1.0 beside 1.1. An exact match takes precedence.
        keys = _normalize_integral_floats(normalize_unicode(known_ids).str.strip())
        is_first = ~keys.duplicated()
        equivalent_index = np.r_[np.flatnonzero(is_first), -1][
            keys[is_first].get_indexer(_normalize_integral_floats(ids.str.strip()))
        ]
        exact_index = known_ids.get_indexer(texts)
        known_index = np.where(exact_index >= 0, exact_index, equivalent_index)
        ids = known_ids.append(ids)[np.where(known_index >= 0, known_index, len(known_ids) + np.arange(len(ids)))]
    return merge_equal_categories(codes, ids)


def normalize_unicode(texts: pd.Index) -> pd.Index:
    """Convert `texts` to NFC. ASCII skips the conversion, which is slow."""
    return texts if texts.str.isascii().all() else texts.str.normalize("NFC")


def _normalize_integral_floats(texts: pd.Index) -> pd.Index:
    """Rewrite integers in float notation, such as "1.0e+01", as integers. Other texts are unchanged."""
    is_float = texts.str.fullmatch(_FLOAT)
    if not is_float.any():
        return texts
    normalized = texts.to_numpy(object, copy=True)
    for index in np.flatnonzero(is_float):
        number = Decimal(normalized[index].replace(",", "."))
        if number == int(number):
            normalized[index] = str(int(number))
    return pd.Index(normalized, dtype="str")


def format_row_location(column: pd.Series | pd.DataFrame, is_invalid: np.ndarray) -> str:
    """Locate the first invalid row for a message. The index of a table from a file holds line numbers."""
    return f"{column.index.name or 'Row'} {column.index[int(np.argmax(is_invalid))]}"


def format_sample(texts: pd.Index | Sequence[str], max_count: int = 8) -> str:
    """Quote the first `max_count` texts for a message, and count the rest."""
    sample = ", ".join(repr(text[:80]) for text in texts[:max_count])
    return f"{sample} and {len(texts) - max_count:,} more" if len(texts) > max_count else sample


def format_count(count: int, plural: str) -> str:
    """Format a count with its noun, whose singular is `plural` without the final "s".

    >>> format_count(1, "users"), format_count(1200, "users")
    ('1 user', '1,200 users')
    """
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would run it as a formula."""
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return text[1:] if text.startswith("'") and escape_formula(text[1:]) == text else text
