"""The rules `where` and `ok`, and the check that no unused column calls for such a rule."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..data.ids import format_sample, normalize_unicode
from ..data.numbers import NULL_MARKERS
from ..errors import InputError, format_option
from .headings import split_words
from .record_batches import RecordBatch, encode_cells

# These match the result of `split_words`. `http_code` is curl's name, and `responseCode` is JMeter's.
STATUS_NAME = re.compile(
    r"\b(?:ok|success(?:es|ful)?|succeeded|errors?|errored|err|errno|fail(?:s|ed|ures?)?|timed out|outcome|healthy"
    r"|(?:http|response)?status(?:code|es)?|(?:http|response|return|exit|error|result) ?code)\b"
)
METRIC_NAME = re.compile(r"(?:metric|measure|measurement)(?: ?(?:name|type|id|key))?|variable|field")
_HOP_NAME = re.compile(r"\bhop(?:s|no|num|count)?\b")
_LOSS_NAME = re.compile(r"\b(?:(?:packets?|pkts?|ping)?(?:loss|lost)(?:es|pct|rate)?|drop(?:s|ped)?|plr)\b")
_PACKET_COUNT = r"(?!.*(?:byte|bit|size|octet|time|\b(?:[kmg]i?b|at|ms|ts)\b)).*\b(?:n|num|packets?|pkts?)?(?:{})\b.*"
_SENT_NAME = re.compile(_PACKET_COUNT.format("sent|snt|transmitted|xmt|tx"))
_RECEIVED_NAME = re.compile(_PACKET_COUNT.format("received|rcvd?|recvd?|rx|replies"))
_TOTAL_NAME = re.compile(r"\b(?:count|rate|ratio|total|num|percent|failures|errors|successes)\b")
_MAX_EXAMPLES = 9  # distinct cells of a column that are kept for a message


@dataclass
class Rule:
    """One `where` or `ok` option, and what it has seen so far."""

    option: str
    column: str
    values: str
    is_inherited: bool = False
    has_matched: bool = False
    examples: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return format_option(self.option, self.text)

    @property
    def text(self) -> str:
        return f"{self.column}={self.values}"

    def filter_rows(self, batch: RecordBatch, index: int, rows: np.ndarray) -> np.ndarray:
        """Narrow the mask `rows` to those whose cell in column `index` is one of the rule's values."""
        codes, texts = batch.encode(index)
        accepted_values = _normalize_cells(pd.Index([self.values, *self.values.split(",")]))
        is_accepted = _normalize_cells(texts).isin(accepted_values)[codes] & rows
        self.has_matched |= bool(is_accepted.any())
        if not self.has_matched:
            self.examples = _add_examples(self.examples, texts[pd.unique(codes[rows])])
        return is_accepted


class UnusedColumnCheck:
    """Collects the distinct cells of unused columns that may mark failures, loss, or different kinds of measurement."""

    def __init__(self) -> None:
        self._examples: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)  # by kind and column name

    def scan(
        self, batch: RecordBatch, unused: list[int], value_index: int, is_selected: np.ndarray, is_accepted: np.ndarray
    ) -> None:
        """Scan the `unused` columns. The masks mark the rows that pass `where`, and those that pass `ok` too."""
        words = {index: split_words(batch.headings[index].replace("__name__", "metric")) for index in unused}
        sent = [index for index in unused if _SENT_NAME.fullmatch(words[index])]
        for index, name in words.items():
            if METRIC_NAME.fullmatch(name) or _HOP_NAME.search(name):
                self._collect("metric" if METRIC_NAME.fullmatch(name) else "hop", batch, index, is_selected)
            elif STATUS_NAME.search(name):
                self._collect("status", batch, index, is_accepted)
            elif _LOSS_NAME.search(name) or _RECEIVED_NAME.fullmatch(name):
                # Loss matters only in a probe that has a value. Without one, the probe is a failure already.
                rows = is_accepted & batch.read_texts(value_index).str.match(r"[.,]?\d")
                cells = _normalize_cells(batch.read_texts(index))
                if _LOSS_NAME.search(name):
                    rows &= ~cells.str.fullmatch(r"0*[.,]?0* ?%?|false|no") & ~cells.isin(NULL_MARKERS)
                elif sent:
                    rows &= cells != _normalize_cells(batch.read_texts(sent[0]))
                self._collect("loss" if _LOSS_NAME.search(name) or sent else "replies", batch, index, rows)

    def _collect(self, kind: str, batch: RecordBatch, index: int, rows: np.ndarray) -> None:
        examples, name = self._examples[kind], batch.get_name(index)
        if len(examples.setdefault(name, [])) < _MAX_EXAMPLES:
            examples[name] = _add_examples(examples[name], encode_cells(batch.read_column(index)[rows], True)[1])

    def check(self, has_ok_rule: bool) -> None:
        """Raise `InputError` for the first column that needs a rule."""
        # How many distinct cells each kind of column may hold.
        limits = {"metric": 1, "hop": 1, "status": 1 if has_ok_rule else -1, "loss": 0, "replies": 1}
        for kind, limit in limits.items():
            if not (columns := {name: cells for name, cells in self._examples[kind].items() if len(cells) > limit}):
                continue
            # A status says more than an error message, which only failures have.
            name = min(columns, key=lambda name: ("" in columns[name], len(columns[name]) < 2))
            ok_option = format_option("ok", name + "=VALUES")
            problem = {
                "metric": f"names several metrics. Select one with {format_option('where', name + '=NAME')}",
                "hop": "may number the hops of a route, which must not be pooled. Keep only each route's last hop",
                "status": f"may mark failed probes. List the values of a success with {ok_option}",
            }.get(kind, f"shows loss, which the value hides. List the values that mean no loss with {ok_option}")
            if kind == "status" and _TOTAL_NAME.search(split_words(name)):
                problem = "counts failures, and in a summary fast errors pass for fast responses. Read single requests"
            examples = format_sample(columns.pop(name))
            raise InputError(
                f"The column {name!r} (with {examples}) {problem}. If it means something else, pass "
                f"{format_option('ignore', name)}."
                + (f" The same may apply to {format_sample(list(columns))}." if columns else "")
            )


def _add_examples(examples: list[str], texts: pd.Index) -> list[str]:
    cells = pd.Index(examples, dtype="str").append(texts[:1000])
    return cells[~_normalize_cells(cells).duplicated()][:_MAX_EXAMPLES].tolist()


def _normalize_cells(texts: pd.Index) -> pd.Index:
    """Remove differences of case, and the ".0" that pandas writes in an integer column with gaps."""
    return normalize_unicode(texts).str.strip().str.lower().str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
