"""Model specifications as text: `hyresnet-cf[latent=32,layers=(64,32),learning_rate=0.0005|0.001]`."""

import ast
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import InputError

_KEYWORDS = {"true": True, "false": False, "none": None}
_TOKEN = re.compile(r"""(?<![^=|(,\s])(?:"[^"]*"|'[^']*')|.""", re.DOTALL)


def split_top_level(text: str, separator: str = ",") -> list[str]:
    """Split `text` at each `separator` that is outside brackets and quotes.

    >>> split_top_level("upcc, nlmf[latent=4,depth=2]")
    ['upcc', 'nlmf[latent=4,depth=2]']
    """
    pieces, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if token == separator and not depth:
            pieces.append("")
        else:
            pieces[-1] += token
    if depth:
        raise InputError(f"The brackets in {text} do not match. Write a model as NAME[SETTING=VALUE,...], in quotes.")
    return [piece.strip() for piece in pieces if piece.strip()]


def parse_model_spec(text: str) -> tuple[str, dict[str, Any]]:
    """Parse `NAME[SETTING=VALUE,...]` into the name and the settings.

    >>> parse_model_spec("nlmf[layers=(8,4),loss=mae|mse,label=2024]")
    ('nlmf', {'layers': (8, 4), 'loss': ['mae', 'mse'], 'label': '2024'})
    """
    match = re.fullmatch(r"\s*([^\[\]]+?)\s*(?:\[(.*)\])?\s*", text, re.DOTALL)
    if not match:
        raise InputError(f"Write a model as NAME or NAME[SETTING=VALUE,...]. Received: {text!r}")
    settings: dict[str, Any] = {}
    for piece in split_top_level(match[2] or ""):
        name, equals, value = (part.strip() for part in piece.partition("="))
        if not equals or name in settings:
            raise InputError(f"{text}: give each setting once, as SETTING=VALUE, and put | between values to search.")
        if name == "label":
            settings[name] = value[1:-1] if re.fullmatch(r"\".*\"|'.*'", value) else value
        else:
            values = [_parse_value(item) for item in split_top_level(value, "|")]
            settings[name] = values[0] if len(values) == 1 else values
    return match[1], settings


def format_settings(settings: Mapping[str, Any]) -> str:
    """Format `settings` in the syntax that `parse_model_spec` reads."""
    return ", ".join(f"{name}={format_value(value)}" for name, value in settings.items())


def to_json_value(value: Any) -> Any:
    """Convert a setting's value to JSON. A function or an object becomes its name."""
    if isinstance(value, np.generic | np.ndarray):
        return to_json_value(value.tolist())
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, dict):
        return {str(name): to_json_value(item) for name, item in value.items()}
    if value is None or isinstance(value, str | int | float):
        return value
    return getattr(value, "__name__", type(value).__name__)


def _parse_value(text: str) -> Any:
    if text.lower() in _KEYWORDS:
        return _KEYWORDS[text.lower()]
    if text.startswith("(") and text.endswith(")"):
        return tuple(map(_parse_value, split_top_level(text[1:-1])))
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        return text


def format_value(value: Any) -> str:
    """Format one setting's value in the syntax that `parse_model_spec` reads."""
    if isinstance(value, list):
        return "|".join(map(format_value, value))
    if isinstance(value, tuple):
        return f"({','.join(map(format_value, value))})"
    return str(value).lower() if isinstance(value, bool) or value is None else str(to_json_value(value))
