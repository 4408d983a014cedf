"""Numbers that are written as text: the one parser, and its use for context fields and coordinates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..options import Decimal
from .ids import encode_column

NULL_MARKERS = ("", "-", "na", "n/a", "#n/a", "nan", "none", "null")  # in lower case
_CONTEXT_NULL_MARKERS = (*NULL_MARKERS, "?", "unknown")
_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_DEGREE_LIMITS = {("lat", "latitude"): 90, ("lon", "lng", "long", "longitude"): 360}
_AXES = ("x", "y", "z")


def parse_numbers(texts: pd.Index, decimal: Decimal | None = None) -> np.ndarray:
    """Convert stripped texts to floats, with NaN for a text that is not a number.

    Args:
        texts: The cells.
        decimal: The decimal mark. The other mark may then separate thousands. If None, only a point is accepted.

    >>> parse_numbers(pd.Index(["1.234,5", "0,5", "1.5"]), "comma").tolist()
    [1234.5, 0.5, nan]
    """
    if decimal is not None:
        decimal_mark, separator = (".", ",") if decimal == "point" else (",", ".")
        texts = texts.where(~mark_grouped_numbers(texts, decimal), texts.str.replace(separator, ""))
        texts = texts.str.replace(separator, "?").str.replace(decimal_mark, ".")
    numbers = np.full(len(texts), np.nan)
    is_number = texts.str.fullmatch(_NUMBER)
    numbers[is_number] = pc.cast(pa.array(texts[is_number]), pa.float64())
    return numbers


def mark_grouped_numbers(texts: pd.Index, decimal: Decimal = "point") -> np.ndarray:
    """Mark the texts that are numbers with thousands separators, if the decimal mark is `decimal`."""
    decimal_mark, separator = (r"\.", ",") if decimal == "point" else (",", r"\.")
    return texts.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+({decimal_mark}\d*)?")


def parse_context_numbers(column: pd.Series, allow_grouping: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Convert a context field to floats, and mark the cells that are neither a number nor a null marker.

    A comma is the decimal mark, unless `allow_grouping` is set and every comma could separate thousands.
    """
    codes, texts = encode_column(column)
    texts = texts.str.strip().str.replace("\N{MINUS SIGN}", "-")
    is_grouped = allow_grouping and mark_grouped_numbers(texts[texts.str.contains(",")]).all()
    numbers = parse_numbers(texts.str.replace(",", "" if is_grouped else "."))
    is_text = ~np.isfinite(numbers) & ~texts.str.lower().isin(_CONTEXT_NULL_MARKERS)
    return numbers[codes], is_text[codes]


def find_stray_text(column: pd.Series) -> str | None:
    """Return the first non-numeric cell of a field whose distinct cells are mostly numbers, if there is one."""
    distinct = column.drop_duplicates()
    numbers, is_text = parse_context_numbers(distinct)
    return distinct[is_text].iloc[0] if 0 < is_text.sum() < np.isfinite(numbers).sum() else None


def require_context_numbers(context: pd.DataFrame, field: str, allow_grouping: bool = True) -> np.ndarray:
    """Convert `field` as `parse_context_numbers` does, and raise `InputError` for a cell that is not a number."""
    column = context.reindex(columns=[field])[field]
    numbers, is_text = parse_context_numbers(column, allow_grouping)
    if is_text.any():
        raise InputError(
            f"The {field} of {column.index[is_text][0]!r} is {column[is_text].iloc[0]!r}. Write a number, or leave it "
            "empty."
        )
    return numbers


@dataclass(frozen=True)
class CoordinateEncoder:
    """Converts ids' coordinates to points: on the unit sphere for latitude and longitude, otherwise on flat axes.

    Users and services share `centre` and `radius`, so that the distances between them are comparable.
    """

    fields: Sequence[str]
    on_earth: bool
    centre: Sequence[float] = (0.0,)
    radius: float = 1.0

    @classmethod
    def from_context(cls, context: pd.DataFrame) -> CoordinateEncoder | None:
        """Find the coordinate fields by their names. Return None if `context` has none."""
        field_words = {
            str(field): re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(field)).lower())
            for field in context
        }
        latitudes, longitudes = (
            [field for field, words in field_words.items() if set(words) & set(names)] for names in _DEGREE_LIMITS
        )
        if len(latitudes) == len(longitudes) == 1 and latitudes != longitudes:
            return cls(latitudes + longitudes, on_earth=True)
        axes = [field for axis in _AXES for field, words in field_words.items() if words[-1:] == [axis]]
        if 2 <= len(axes) <= len(_AXES) and not any(parse_context_numbers(context[field])[1].any() for field in axes):
            return cls(axes, on_earth=False)
        return None

    def encode(self, context: pd.DataFrame) -> np.ndarray:
        """Return a point for each id, which is all NaN if a coordinate is missing."""
        columns = [require_context_numbers(context, field, allow_grouping=not self.on_earth) for field in self.fields]
        if self.on_earth:
            for field, degrees, limit in zip(self.fields, columns, _DEGREE_LIMITS.values(), strict=True):
                if (is_invalid := np.abs(degrees) > limit).any():
                    raise InputError(
                        f"The {field} of {context.index[is_invalid][0]!r} is {degrees[is_invalid][0]:g}, but degrees "
                        f"end at {limit}. Are latitude and longitude swapped?"
                    )
            latitude, longitude = np.radians(columns)
            columns = [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
        points = (np.stack(columns, axis=1) - self.centre) / self.radius
        return np.where(np.isnan(points).any(axis=1, keepdims=True), np.nan, points)
