"""The exception for invalid input, and the naming of parameters in its messages."""

import shlex

_is_command_line = False


class InputError(ValueError):
    """An invalid file, table or parameter. The message names the cause and the remedy."""


def set_command_line_mode(is_enabled: bool) -> None:
    """Choose whether `format_option` writes command-line options or Python keywords, in this process."""
    global _is_command_line
    _is_command_line = is_enabled


def format_option(name: str, value: object = ...) -> str:
    """Write a parameter, and optionally its value, as the caller would type it.

    Args:
        name: The Python keyword. The command-line option has hyphens for its underscores.
        value: The value, if the message should show one. True stands for a flag on the command line.

    >>> format_option("time_format", "day-first")
    "time_format='day-first'"
    """
    if not _is_command_line:
        return name if value is ... else f"{name}={value!r}"
    option = "--" + name.replace("_", "-")
    if value is ... or value is True:
        return option
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return f"{option} {shlex.quote(text)}"
