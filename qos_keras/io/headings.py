"""Match the names of columns."""

import re
import unicodedata
from collections.abc import Sequence

from ..errors import InputError

_ID_WORDS = "user|service|client|endpoint|server|source|src|target|dst|destination|from|to|node|host|probe|prb|url"


def split_words(heading: str) -> str:
    """Convert a name to lower case, with one space between its words.

    >>> split_words("[User ID]"), split_words("responseCode"), split_words("HTTPStatus_2xx")
    ('user id', 'response code', 'http status 2xx')
    """
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", unicodedata.normalize("NFC", heading))
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def is_id_heading(cell: str) -> bool:
    """Test whether a cell is a common name for a column of ids."""
    return bool(re.fullmatch(rf"(?:{_ID_WORDS})(?: id| name)?|.*\bid|index|level \d", split_words(cell)))


def find_column(headings: Sequence[str], name: str, by_position: bool = False) -> int | None:
    """Return the index of the column `name`: spelled exactly, else in any case, else with any word separators.

    With `by_position`, a `name` that matches no heading may be a position, counted from 1.
    """
    for normalize in (str, str.casefold) if name.isdigit() else (str, str.casefold, split_words):
        key = normalize(name)
        matches = [index for index, heading in enumerate(headings) if key and normalize(heading) == key]
        if len(matches) > 1:
            raise InputError(f"{len(matches)} columns are called {name!r}. Give each its own name, or use positions.")
        if matches:
            return matches[0]
    if by_position and re.fullmatch(r"[0-9]{1,9}", name) and 1 <= int(name) <= len(headings):
        return int(name) - 1
    return None
