"""The options that users choose from. The module imports only the standard library, so that `--help` is instant."""

# ruff: noqa: RUF009  (`_declare_option` returns a dataclass field)

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, TypedDict, get_args

from .errors import InputError, format_option

COVERAGE = 0.9  # the nominal coverage of a prediction interval
NO_TIME = "none"  # a value of `time`
DATE_ORDERS = ("day-first", "month-first", "year-first")  # values of `time_format`
_MIN_FRACTION = 1e-6  # single precision must distinguish a fraction from 0 and from 1
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}

Attribute = Literal["rt", "tp"]
Better = Literal["lower", "higher"]
Protocol = Literal["paper", "toolkit", "cold-users", "cold-services", "forecast"]
RecipeName = Literal["paper", "adaptive"]
Repeats = Literal["median", "mean", "p95", "last"]
Zeros = Literal["drop", "keep"]
Layout = Literal["long", "matrix"]
Format = Literal["csv", "json"]
Decimal = Literal["point", "comma"]
TableKind = Literal["data", "users", "services", "pairs"]

_CHOICES = {
    "attribute": Attribute,
    "decimal": Decimal,
    "layout": Layout,
    "no_header": TableKind,
    "repeats": Repeats,
    "zeros": Zeros,
}
_EXPECTED_VALUES = {  # of the other fields of `ReadOptions`, for error messages
    "columns": "column names or positions, as a list or a comma-separated string",
    "delimiter": "one ASCII character, or the word tab or space",
    "encoding": "the name of a text encoding",
    "ignore": "a string or a list of strings",
    "ok": "COLUMN=VALUES, such as status=200,204",
    "sheet": "the name of a sheet",
    "time": "a column's name or position, or the word none",
    "time_format": f'{", ".join(DATE_ORDERS)} or a pattern such as "%d/%m/%Y %H:%M"',
    "timeout": "a positive number, in the unit of the values",
    "user_id": "a non-empty id",
    "where": "COLUMN=VALUES, such as status=200,204",
}


class TableKeywords(TypedDict, total=False):
    """The fields of `ReadOptions` that apply to any table, with the types that a caller may pass."""

    delimiter: str | None
    encoding: str | None
    no_header: TableKind | Sequence[TableKind] | None


class PairKeywords(TableKeywords, total=False):
    """The fields of `ReadOptions` that apply to a table of pairs."""

    columns: str | int | Sequence[str | int] | None


class ReadKeywords(PairKeywords, total=False):
    """All fields of `ReadOptions`. A function that reads measurements takes `**options: Unpack[ReadKeywords]`."""

    user_id: str | int | None
    attribute: Attribute | None
    where: str | Sequence[str] | None
    ok: str | Sequence[str] | None
    ignore: str | Sequence[str | int] | None
    repeats: Repeats | None
    time: str | int | None
    time_format: str | None
    timeout: float | None
    zeros: Zeros | None
    layout: Layout
    decimal: Decimal | None
    sheet: str | None


def _declare_option(help_text: str, metavar: str | None = None, default: object = None) -> Any:
    return field(default=default, metadata={"help": help_text, "metavar": metavar})


@dataclass(frozen=True)
class ReadOptions:
    """The validated options for reading tables. Each field is both a Python keyword and a command-line option.

    A field is None if it was not given. A repeatable option accepts one string or several, and holds a tuple.

    >>> ReadOptions(columns="client,endpoint,3", ok="status=200").columns
    ('client', 'endpoint', '3')
    """

    columns: tuple[str, ...] | None = _declare_option("Column names or positions, from 1.", "USER,SERVICE,VALUE")
    attribute: Attribute | None = _declare_option("Response time (lower is better) or throughput (higher is better).")
    where: tuple[str, ...] = _declare_option("The rows to read: metric=duration. Repeatable.", "COLUMN=VALUES", ())
    ok: tuple[str, ...] = _declare_option("The statuses of a success: status=200,204. Repeatable.", "COLUMN=VALUES", ())
    ignore: tuple[str, ...] = _declare_option(
        "A column that marks no failures, loss, hops, metrics or time. Repeatable.", "COLUMN", ()
    )
    repeats: Repeats | None = _declare_option("How to aggregate a pair's probes.  [default: median]")
    time: str | None = _declare_option("The column with each probe's time.  [default: detected]", "COLUMN|none")
    time_format: str | None = _declare_option("day-first, month-first, or a pattern such as %d/%m/%Y.", "FORMAT")
    timeout: float | None = _declare_option("Values at or above this are failed probes.", "VALUE")
    zeros: Zeros | None = _declare_option("Whether a 0 is a failed probe (drop) or a value (keep).")
    layout: Layout = _declare_option("One probe per row, or a users x services matrix.", default="long")
    decimal: Decimal | None = _declare_option("The decimal mark, where 1,234 is ambiguous.")
    delimiter: str | None = _declare_option("The field delimiter: a character, tab or space.", "C")
    encoding: str | None = _declare_option("The files' encoding, if it is not UTF-8.", "NAME")
    no_header: tuple[TableKind, ...] = _declare_option(
        "A table whose first row is data. Repeatable.", "data|users|services|pairs", ()
    )
    sheet: str | None = _declare_option("The sheet to read, if a workbook has several.", "NAME")
    user_id: str | None = _declare_option(
        "The one client of a log without users. --columns is then SERVICE,VALUE.", "NAME"
    )

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any], accepted: type = ReadKeywords) -> Self:
        """Validate the `**options` of a public function.

        Args:
            keywords: The keyword arguments that the function received.
            accepted: The TypedDict in the function's signature.

        Raises:
            TypeError: If a keyword is not in `accepted`, as for any Python function.
        """
        accepted_names = accepted.__optional_keys__  # type: ignore[attr-defined]
        for name in keywords:
            if name not in accepted_names:
                choices = ", ".join(sorted(accepted_names))
                raise TypeError(f"Unexpected keyword argument {name!r}. The reading options are: {choices}.")
        return cls(**keywords)

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if value is None:
                value = option.default
            elif option.default == ():
                items = value if isinstance(value, list | tuple) else [value]
                value = tuple(_parse_value(option.name, item) for item in items)
            else:
                value = _parse_value(option.name, value)
            object.__setattr__(self, option.name, value)


def _parse_value(name: str, value: Any) -> object:
    """Validate and normalize a value of the field `name`, or one item of a repeatable field."""
    if name in _CHOICES:
        check_choice(name, value, _CHOICES[name])
        return value
    text = str(value)
    is_name = isinstance(value, str | int) and not isinstance(value, bool) and bool(text.strip())
    with suppress(TypeError, ValueError, LookupError):  # a failed conversion is reported like an unmet guard
        match name:
            case "columns":
                return parse_names(text if is_name else value)
            case "delimiter" if text in _DELIMITER_NAMES:
                return _DELIMITER_NAMES[text]
            case "delimiter" if len(text) == 1 and text.isascii() and text not in '"\r\n\0':
                return text
            case "encoding":
                "".encode(value)  # raises LookupError unless it is a text encoding
                return value
            case "ignore" | "sheet" if isinstance(value, str | int):
                return text
            case "ok" | "where" if isinstance(value, str) and "=" in value:
                return value
            case "time" if is_name and text.strip().lower() == NO_TIME:
                return NO_TIME
            case "time" | "user_id" if is_name:
                return text.strip()
            case "time_format" if value in DATE_ORDERS or "%" in text:
                return text
            case "timeout" if not isinstance(value, bool) and 0 < float(value) < math.inf:
                return float(value)
    raise _build_error(name, _EXPECTED_VALUES[name], value)


def _build_error(name: str, expected: str, value: object) -> InputError:
    return InputError(f"{format_option(name)} must be {expected}. Received: {format_option(name, value)}.")


def parse_names(names: str | Sequence[object] | None) -> tuple[str, ...] | None:
    """Convert a sequence, or a comma-separated string, to a tuple of names. Return None if there is no name.

    >>> parse_names("client, endpoint") == parse_names(["client", "endpoint"])
    True
    """
    if isinstance(names, str):
        names = [name.strip() for name in names.split(",") if name.strip()]
    return None if names is None else tuple(map(str, names)) or None


def check_choice(name: str, value: object, choices: object) -> None:
    """Raise InputError unless `value`, of the parameter `name`, is a member of the Literal type `choices`."""
    if value not in get_args(choices):
        raise _build_error(name, f"one of {', '.join(get_args(choices))}", value)


def parse_fractions(name: str, value: str | float | Iterable[float] | None) -> tuple[float, ...]:
    """Convert a number, several numbers or a comma-separated string to sorted, distinct fractions in (0, 1).

    Args:
        name: The parameter's name, for the error message.
        value: What the caller passed.
    """
    items = parse_names(value) or () if isinstance(value, str | None) else value
    try:
        fractions = sorted(set(map(float, items if isinstance(items, Iterable) else [items])))
    except TypeError, ValueError:
        fractions = [math.nan]
    if not all(_MIN_FRACTION <= fraction <= 1 - _MIN_FRACTION for fraction in fractions):
        raise _build_error(name, "fractions between 0 and 1, such as 0.05,0.95", value)
    return tuple(fractions)
