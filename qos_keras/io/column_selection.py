"""Select the columns that a log's options refer to, under each of its headers."""

import logging
import re
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from ..errors import InputError, format_option
from ..options import ReadOptions
from .columns import ROLES, assign_roles, require_column
from .headings import find_column, split_words
from .record_batches import RecordBatch
from .row_filters import STATUS_NAME, Rule
from .time_column import TimeReader

log = logging.getLogger(__name__)

_USER_NAME = re.compile(r"(?:user|client|site|source|src|probe|prb)(?: id| name| ip)?")


class Selection(NamedTuple):
    """Column indices under one header."""

    roles: list[int]
    rules: list[int]  # one for each of `ColumnSelector.rules`
    times: dict[str, list[int]]
    unused: list[int]


class ColumnSelector:
    """Resolves `options`, and the `fit_options` that an update inherits, on a log's first batch.

    Later batches, from concatenated logs or other files, are matched to the first by column name.
    """

    def __init__(self, batch: RecordBatch, options: ReadOptions, fit_options: ReadOptions) -> None:
        self._options, self._fit_options, self._headings = options, fit_options, batch.headings
        self._ignored = list(dict.fromkeys([*options.ignore, *fit_options.ignore]))
        self.time_reader = TimeReader(options, fit_options)
        self.rules: list[Rule] = []
        # The fit's `user_id` does not apply to a log that has a user column of its own.
        user_columns = [name for name in batch.headings if _USER_NAME.fullmatch(split_words(name))]
        has_users = len(options.columns) == len(ROLES) if options.columns else set(user_columns) - set(self._ignored)
        self.user_id = options.user_id or (None if has_users else fit_options.user_id)
        self._roles = ROLES[1:] if self.user_id else ROLES
        if self.user_id:
            self._ignored = list(dict.fromkeys(self._ignored + user_columns))
            log.info("Every probe is from the user %r.", self.user_id)
        roles = self._assign_roles(batch)
        names = tuple(map(batch.get_name, roles))
        if options.columns is None:
            self._check_value_name(batch, names[-1])
        log.info("Reading %s.", ", ".join(map("{} from column {!r}".format, self._roles, names, strict=True)))

        rule_indices, missing_rules = [], []
        rule_texts: dict[str, list[str]] = {"where": [], "ok": []}
        for option, texts in rule_texts.items():
            for text in getattr(options, option) or getattr(fit_options, option):
                column, _, values = text.partition("=")
                rule = Rule(option, column.strip(), values, is_inherited=not getattr(options, option))
                index = find_column(batch.headings, rule.column, by_position=not batch.has_header)
                if not rule.is_inherited:
                    index = require_column(batch, rule.column, str(rule))
                elif rule.column in options.ignore:
                    continue
                elif index is None:
                    missing_rules.append(rule)
                    continue
                else:
                    log.info("Applying %s, as before.", rule)
                self.rules.append(rule)
                rule_indices.append(index)
                texts.append(f"{batch.get_name(index)}={values}")
        self._first = self._complete_selection(batch, roles, rule_indices)
        self._selections = {batch.headings: self._first} if len(batch) else {}  # times are found by content
        for rule in missing_rules:
            self._check_missing_rule(batch, rule)
        ignored = {name: find_column(batch.headings, name, by_position=True) for name in self._ignored}
        # Names replace positions wherever the log has a header, as a later log may order its columns differently.
        self.resolved_options = replace(
            options,
            columns=("user", *names) if self.user_id else names,
            user_id=self.user_id,
            where=tuple(rule_texts["where"]),
            ok=tuple(rule_texts["ok"]),
            ignore=tuple(name if index is None else batch.get_name(index) for name, index in ignored.items()),
        )

    def select(self, batch: RecordBatch) -> Selection:
        if not batch.has_header and len(batch.headings) == len(self._headings):
            return self._first  # a log that was split has its header in the first piece only
        if batch.headings not in self._selections:
            if batch.has_header and not any(self._headings):
                roles = self._assign_roles(batch)
                if roles != self._first.roles:
                    raise InputError(
                        f"The header {', '.join(batch.headings)} in {batch.source_name} orders the columns differently "
                        "from how the rows before it were read. Put a header above those rows too."
                    )
            else:
                names = (self._options.columns or self.resolved_options.columns or ())[-len(self._roles) :]
                roles = [self._match_column(batch, *pair) for pair in zip(self._first.roles, names, strict=True)]
            pairs = zip(self._first.rules, self.rules, strict=True)
            rule_indices = [self._match_column(batch, index, rule.column) for index, rule in pairs]
            self._selections[batch.headings] = self._complete_selection(batch, roles, rule_indices)
        return self._selections[batch.headings]

    def _assign_roles(self, batch: RecordBatch) -> list[int]:
        fit_names = (self._fit_options.columns or ())[-len(self._roles) :]
        return assign_roles(batch, self._roles, self._options.columns, fit_names)

    def _check_value_name(self, batch: RecordBatch, name: str) -> None:
        """Reject a value column that the user did not name, if its name says that it is something else."""
        is_status = STATUS_NAME.search(split_words(name)) and name not in (self._fit_options.columns or ())
        if is_status or (batch.has_header and name == self._fit_options.time):
            cause = "its name is that of a status" if is_status else "it was the time of the first measurements"
            option = format_option("columns", "USER,SERVICE,VALUE")
            raise InputError(f"Column {name!r} would be the value, but {cause}. Name the columns with {option}.")

    def _check_missing_rule(self, batch: RecordBatch, rule: Rule) -> None:
        """Allow an update to lack an inherited rule's column, unless one of its unused columns may be that."""
        if self._first.unused and (rule.option == "ok" or batch.has_header == rule.column.isdigit()):
            raise InputError(
                f"The model's {rule} cannot be applied: {batch.source_name} has no such column. Pass "
                f"{format_option(rule.option)} again, or {format_option('ignore', rule.column)} if all rows pass."
            )
        log.info("%s has no column %r, so %s does not apply.", batch.source_name, rule.column, rule)

    def _match_column(self, batch: RecordBatch, first_index: int, name: str) -> int:
        """Find the column with the heading that the first batch has at `first_index`, or else the column `name`."""
        index = find_column(batch.headings, self._headings[first_index])
        return require_column(batch, name, "Logs are joined by column name") if index is None else index

    def _complete_selection(self, batch: RecordBatch, roles: list[int], rules: list[int]) -> Selection:
        used = {*roles, *rules, *(find_column(batch.headings, name, by_position=True) for name in self._ignored)}
        unused = [index for index in range(len(batch.headings)) if index not in used]
        times = self.time_reader.find_columns(batch, roles, unused)
        return Selection(roles, rules, times, [index for index in unused if index not in chain(*times.values())])
