"""Decide from the value's name whether lower is better. An unknown name is never assumed to be a duration."""

import re

from ..data.dataset import Dataset
from ..errors import InputError, format_option
from .headings import split_words
from .row_filters import METRIC_NAME

# These match the result of `split_words`.
_THROUGHPUT = r"\b(?:tp(?:matrix|data)?\b(?! \d\d\b)|throughput|goodput|bandwidth|[kmg]?bps\b)"
_STATISTIC = r"(?:value|val|avg|average|mean|median|min|max|p?\d+|percentile|metric|data)"
_DURATION = (
    r"rtt\b|\brtt|latenc|duration|elapsed|delay|\b(?:response|resp|load|connect|request|total)?time\b|\b(?:rt|ping|ttfb"
    r"|ttlb|jitter|lag|took|round ?trip|tp ?\d\d+|[mμun]s(?:ecs?)?|(?:milli|micro|nano)(?:s|seconds?))\b"
    rf"|^(?:(?:{_STATISTIC}|total|response|request|connect|dns|tls|wait) )*(?:s|secs?|seconds?)$"
)
_NOT_DURATION = r"\b(?:per|rate|ratio|speed|score|quality|rank|count|percent|pct|up|uptime|saved|left|remaining)\b"


def check_not_throughput(names: list[str]) -> None:
    """Raise `InputError` if a file or a value column is named like throughput."""
    for name in names:
        if re.search(_THROUGHPUT, split_words(name)):
            raise InputError(
                f"By its name, {name!r} holds throughput. Pass {format_option('attribute', 'tp')} (or, to fit, "
                f"{format_option('better', 'higher')}), or {format_option('attribute', 'rt')} if lower is better."
            )


def find_undirected_name(data: Dataset) -> str | None:
    """Return the value's name if it says neither that it is a duration nor nothing, and no `attribute` was given."""
    if data.attribute != "value" or not data.read_options or not data.read_options.columns:
        return None
    names = [data.read_options.columns[2]]
    if _is_neutral(names[0]):  # a rule such as metric=duration then names the value
        rules = [rule.partition("=") for rule in data.read_options.where]
        names = [name for key, _, text in rules if METRIC_NAME.fullmatch(split_words(key)) for name in text.split(",")]
    return next((name for name in names if not _is_neutral(name) and not _is_duration(name)), None)


def _is_neutral(name: str) -> bool:
    return bool(re.fullmatch(rf"(?:{_STATISTIC}s? )+", split_words(name) + " "))


def _is_duration(name: str) -> bool:
    words = split_words(name)
    is_rate = re.search(r"(?i)/ ?[mµun]?s(ec|econd)?\b", name) or re.search(f"{_NOT_DURATION}|{_THROUGHPUT}", words)
    return bool(re.search(_DURATION, words)) and not is_rate
