"""Account for every row of a table."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sized

import pandas as pd

from ..data.ids import format_count
from ..data.limits import MAX_ROWS, check_limit
from ..errors import InputError, format_option

log = logging.getLogger(__name__)

NO_ID = "without an id"
_MAX_LISTED_LINES = 20  # for one file and one reason


class RowCounter:
    """Counts rows as they are read and again as they are classified, so that the reported sum is a real check."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()  # "read", "header", "blank", "filtered out", "left out" and each reason
        self._dropped_lines: dict[tuple[str, str], list[pd.Index]] = {}

    def count_batches[Batch: Sized](self, batches: Iterable[Batch], source_name: str) -> Iterator[Batch]:
        """Yield the batches of one file, and count their rows as read."""
        start_count = self.counts["read"]
        for batch in batches:
            self.counts["read"] += len(batch)
            check_limit(self.counts["read"] - start_count, MAX_ROWS, f"rows in {source_name}")
            yield batch

    def drop_rows(self, lines: pd.Index, reason: str) -> None:
        if len(lines):
            self.counts.update({"left out": len(lines), reason: len(lines)})
            self._dropped_lines.setdefault((str(lines.name), reason), []).append(lines)

    def report(self, source_name: str, kept_count: int, noun: str, quiet: bool = False) -> None:
        """Log the counts, unless `quiet` is set and no row was dropped. Raise `InputError` if most rows lack an id."""
        if (no_id_count := self.counts[NO_ID]) > kept_count:
            lines = next(parts[0] for (_, reason), parts in self._dropped_lines.items() if reason == NO_ID)
            raise InputError(
                f"{lines.name} {lines[0]}: an id is empty or missing, as in {no_id_count:,} of "
                f"{no_id_count + kept_count:,} rows. Fill the ids in, name their columns with "
                f"{format_option('columns')}, or select the rows that have them with {format_option('where')}."
            )
        if self.counts["left out"] or not quiet:
            others = [f"{self.counts[kind]:,} {kind}" for kind in ("header", "blank", "filtered out", "left out")]
            log.info(
                f"{format_count(self.counts['read'], 'rows')} in {source_name}: {format_count(kept_count, noun)}, "
                f"{', '.join(others)}."
            )
        for (location, reason), parts in self._dropped_lines.items():
            lines = parts[0].append(parts[1:])
            suffix = f" and {len(lines) - _MAX_LISTED_LINES:,} more" if len(lines) > _MAX_LISTED_LINES else ""
            log.warning(f"Left out, {reason}: {location} {', '.join(map(str, lines[:_MAX_LISTED_LINES]))}{suffix}.")
