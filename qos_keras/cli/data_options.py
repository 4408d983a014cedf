"""The command-line form of `ReadOptions`, and the arguments that name the input files."""

from dataclasses import dataclass, fields, make_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..options import ReadKeywords, ReadOptions, TableKeywords

Data = Annotated[
    list[str],
    Argument(
        metavar="DATA", help="Logs with one probe per row, a directory of them, - for standard input, or WS-DREAM."
    ),
]
_CONTEXT_HELP = {
    "users": "A table of user ids and their context, such as country or network.",
    "services": "A table of service ids and their context.",
}


def _make_option_group(keywords: Any) -> Any:
    """Make a dataclass with a Typer option for each key of the TypedDict `keywords`, and for the context tables."""
    options: list[tuple[str, Any, Any]] = []
    for field in fields(ReadOptions):
        if field.name in keywords.__optional_keys__:
            value_type = str | None if field.name == "columns" else field.type
            value_type = list[str] | None if field.default == () else value_type
            options.append((field.name, Annotated[value_type, Option(**field.metadata)], field.default or None))
    for name, help_text in _CONTEXT_HELP.items():
        option = Option(help=help_text, exists=True, dir_okay=False, metavar="FILE")
        options.append((name, Annotated[Path | None, option], None))
    return make_dataclass(keywords.__name__, options, frozen=True)


@dataclass(frozen=True)
class DataOptions(_make_option_group(ReadKeywords)):  # type: ignore[misc]
    """The keyword arguments of `load`, `Predictor.fit` and `Predictor.update` that say how to read measurements."""


@dataclass(frozen=True)
class TableOptions(_make_option_group(TableKeywords)):  # type: ignore[misc]
    """The keyword arguments of `Predictor.predict`, `rank` and `suggest` that say how to read their tables."""
