"""An artifact's results as plain data: the only input of its table or figure, and of its verdicts."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from qos_keras.data.ids import format_count
from qos_keras.evaluation.comparison import build_comparison_table
from qos_keras.evaluation.sweep import COLUMNS, describe_failed_trials
from qos_keras.evaluation.tables import Table

from ..targets import format_paper_number
from .sections import ArtifactMetadata, DataSource, Section

_PLAN_COLUMNS = ["label", "model", "variant", "attribute", "protocol", "density"]


def count_planned_runs(trials: pd.DataFrame) -> list[Any]:
    """Convert a table with one row per trial to `ArtifactMetadata.planned`."""
    if trials.empty:
        return []
    counts = trials.groupby(_PLAN_COLUMNS, sort=False).n_train.agg(n_train="max", runs="size")
    return counts.reset_index().to_dict("records")


@dataclass(frozen=True)
class ArtifactResults:
    """A view of a section that has metadata."""

    section: Section

    @property
    def name(self) -> str:
        return self.section.name

    @property
    def metadata(self) -> ArtifactMetadata:
        assert self.section.metadata
        return self.section.metadata

    @property
    def details(self) -> dict[str, Any]:
        return self.metadata.details

    @property
    def sources(self) -> dict[str, DataSource]:
        return {str(attribute): source for attribute, source in self.metadata.sources.items()}

    @property
    def attribute(self) -> str:
        return next(iter(self.sources))

    @cached_property
    def rows(self) -> pd.DataFrame:
        """One row per trial that has a result."""
        return pd.DataFrame(self.section.rows) if self.section.rows else pd.DataFrame(columns=[*COLUMNS, "label"])

    @cached_property
    def planned(self) -> pd.DataFrame:
        """One row per planned trial. `n_train` is 0 where the data has too few cells."""
        counts = pd.DataFrame(self.metadata.planned, columns=[*_PLAN_COLUMNS, "n_train", "runs"])
        trials = counts.loc[counts.index.repeat(counts.pop("runs").astype(int))]
        return trials.assign(run=trials.groupby(level=0).cumcount()).reset_index(drop=True)

    @property
    def default_rows(self) -> pd.DataFrame:
        """The rows of models with their default settings, which the papers' claims are about."""
        return self.rows[self.rows.variant == ""]

    def expand_settings(self, *names: str) -> pd.DataFrame:
        """Return the rows with a column for each setting in `names`."""
        all_settings = self.rows.settings.map(json.loads)
        return self.rows.assign(**{name: [settings[name] for settings in all_settings] for name in names})

    def make_comparison_table(self, text: str, metrics: Sequence[str], reference: str | None = None) -> Table:
        """Tabulate `metrics` by model, and mark significant differences from `--reference`, or else `reference`."""
        candidates = [label for label in (self.metadata.reference, reference) if label in set(self.planned.label)]
        return build_comparison_table(
            self.name, self.make_caption(text), self.planned, self.rows, metrics, next(iter(candidates), None)
        )

    def make_caption(self, text: str) -> str:
        """Prefix `text` with the artifact's number in its paper, and append the data and options used."""
        section, planned = self.section, self.planned
        title = f"{number}. " if (number := format_paper_number(self.name)) else ""
        run_count = planned.run.nunique()
        protocol = next(iter(planned.protocol), section.protocol)
        options = f"Data: {self.sources[self.attribute].name}; protocol: {protocol}; recipe: {section.recipe}"
        options += f"; preset: {section.preset}; runs: {run_count or 'none'}"
        if self.metadata.pending_count:
            options += f" so far ({format_count(self.metadata.pending_count, 'more trials')} pending)"
        if run_count == 1 and "standard deviation" in text:
            options += ", so without a spread"
        if self.metadata.epochs:
            options += f"; epochs: {self.metadata.epochs}"
        if overrides := [spec for spec, name in self.metadata.model_overrides.items() if name in set(planned.model)]:
            options += f"; given: {', '.join(overrides)}"
        return f"{title}{text} {options}.{describe_failed_trials(planned, self.rows)}"
