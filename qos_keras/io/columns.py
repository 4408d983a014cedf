"""Assign the roles of user, service and value to a table's columns."""

import re
from collections.abc import Sequence

import pandas as pd

from ..errors import InputError, format_option
from .headings import find_column, is_id_heading
from .record_batches import RecordBatch
from .values import is_value

ROLES = ("user", "service", "value")

_TIME = r"\d{4}-\d\d-\d\d.*|\d\d?[/.]\d\d?[/.]\d{4}.*|\d\d?/\d\d?/\d\d\b.*|\d\d?:\d\d(?::\d\d)?|1[4-9]\d{8}(?:\d{3})*"
_SAMPLE_SIZE = 1000


def require_column(batch: RecordBatch, name: str, option: str) -> int:
    """Return the index of the column with this name or position. `option` is the prefix of the error message."""
    index = find_column(batch.headings, name, by_position=True)
    if index is None:
        raise InputError(f"{option}: there is no column {name!r} in {batch.source_name}. {_list_columns(batch)}")
    return index


def assign_roles(
    batch: RecordBatch, roles: Sequence[str], names: Sequence[str] | None, fit_names: Sequence[str] = ()
) -> list[int]:
    """Return each role's column index: by the user's `names`, else by `fit_names` or the roles' own, else by order."""
    option = format_option("columns", ",".join(roles).upper())
    if len(roles) == len(ROLES):
        option += f" (for a log of one client, {format_option('user_id', 'NAME')} replaces the first)"
    if names is not None:
        indices = [require_column(batch, name, format_option("columns")) for name in names]
        if not len(indices) == len(set(indices)) == len(roles):
            received = format_option("columns", names)
            raise InputError(f"{option} takes {len(roles)} different names or positions. Received: {received}.")
        return indices

    name_sets = fit_names, roles, [role if role == "value" else f"{role} id" for role in roles]
    attempts = [[find_column(batch.headings, name) for name in names] for names in name_sets if names]
    # The fit's positions mean nothing in a table with a header, or in a table of pairs alone.
    if fit_names and not batch.has_header and (len(batch.headings) > len(roles) or "value" in roles):
        positions = [find_column(batch.headings, name, by_position=True) for name in fit_names]
        attempts += [] if None in positions else [positions]
    matches = min(attempts, key=lambda attempt: attempt.count(None))
    if None not in matches:
        return [index for index in matches if index is not None]

    filled = batch.list_filled_columns()
    if len(filled) < len(roles):
        filled = list(range(min(len(batch.headings), len(roles))))
    hint = _check_not_wide(batch, filled, option) if "value" in roles and set(matches[:-1]) == {None} else ""
    if len(filled) != len(roles):
        raise InputError(f"Choose the columns of {batch.source_name} with {option}. {_list_columns(batch)}{hint}")
    unmatched = (index for index in filled if index not in matches)
    indices = [next(unmatched) if index is None else index for index in matches]
    for role, index in zip(roles[:-1], indices, strict=False):
        if (
            "value" in roles
            and index not in matches
            and (content := describe_non_ids(batch.encode(index, _SAMPLE_SIZE)[1]))
        ):
            cause = f"Column {batch.get_name(index)!r} would be the {role}, but holds {content}"
            raise InputError(f"{cause}. Give one probe per row, and name the columns with {option}.")
    return indices


def describe_non_ids(texts: pd.Index) -> str | None:
    """Return "times" or "fractions" if that is what the cells are, or None if they could be ids."""
    texts = texts[texts != ""]
    if len(texts) and texts.str.fullmatch(_TIME).all():
        return "times"
    is_fraction = texts.str.contains(r"[.,]\d*[1-9]") & ~texts.str.contains(r"[eE]\+")
    return "fractions" if is_fraction.any() and texts.str.fullmatch(r"-?\d*[.,]?\d*(?:[eE][+-]?\d+)?").all() else None


def _list_columns(batch: RecordBatch) -> str:
    if not batch.has_header:
        return f"It has no header, so give positions, from 1 to {len(batch.headings)}."
    names = [" ".join(batch.get_name(index).split()) for index in range(len(batch.headings))[:50]]
    hint = f" If they are joined, pass {format_option('delimiter')}." if re.search("[,;|]", "".join(names)) else ""
    return f"The columns are: {', '.join(names)}.{hint}"


def _check_not_wide(batch: RecordBatch, filled: list[int], option: str) -> str:
    """Reject a table with a column for each service. Return a hint for messages if the table may be a matrix."""
    if len(filled) > 3 and re.fullmatch(r"|Unnamed: 0|index", batch.headings[filled[0]]):  # it may number the rows
        filled = filled[1:] if describe_non_ids(batch.encode(filled[1], _SAMPLE_SIZE)[1]) == "times" else filled
    sample = (text for index in filled[1:21] for text in batch.encode(index, _SAMPLE_SIZE)[1])
    if len(filled) < 3 or not all(map(is_value, sample)):
        return ""
    codes, labels = batch.encode(filled[0], _SAMPLE_SIZE)
    content, matrix_option = describe_non_ids(labels), format_option("layout", "matrix")
    headings = [batch.headings[index] for index in filled[1:]]
    if batch.has_header and not any(map(is_id_heading, headings)):
        cause = f"{batch.source_name} is wide: it has a column for each of {headings[0]!r}, {headings[1]!r}"
        if content == "times":
            raise InputError(f"{cause} and so on, and its rows are times. Reshape it to one probe per row.")
        if len(labels) == len(codes) > 2:
            raise InputError(f"{cause} and so on. Pass {matrix_option} if its rows are users, or else {option}.")
    is_matrix = content != "times" and (len(labels) == len(codes) or len(filled) > 21 or content)  # a log's users recur
    return f" If it is a matrix, pass {matrix_option}." if is_matrix else ""
