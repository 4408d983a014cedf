"""A grid of trials, and its stored results as one table."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd

from ..data.dataset import Dataset
from ..errors import InputError, format_option
from ..models import registry
from ..models.base import Model
from ..options import Protocol, RecipeName, check_choice, parse_fractions
from ..runtime import Device
from ..splitting.protocols import Split, is_split_by_time, summarize_dataset
from ..splitting.splits import check_protocol
from .metric_names import BUILT_IN_METRICS
from .prediction_scorer import FILTERED_SCORES, PredictionScorer
from .trial import Trial

METRICS = ("mae", "nmae", "rmse", "mre", "npre")
_COORDINATE_COLUMNS = ("data", "protocol", "attribute", "model", "variant", "density", "run")
COLUMNS = (*_COORDINATE_COLUMNS, "n_train", "n_test", *METRICS, "seconds")
_TRAILING_COLUMNS = ("label", "recipe", "device", "settings", "key")
RESERVED_COLUMNS = (
    *COLUMNS,
    *BUILT_IN_METRICS,
    *_TRAILING_COLUMNS,
    FILTERED_SCORES,
    "split",
    "outlier_fraction",
    "target",
)
_MAX_RUNS = 1000


@dataclass(frozen=True)
class Sweep:
    """The options that all trials of a sweep share."""

    protocol: Protocol
    runs: int
    epochs: int | None = None
    recipe: RecipeName = "paper"
    device: Device = "cpu"

    def __post_init__(self) -> None:
        check_choice("protocol", self.protocol, Protocol)
        check_choice("recipe", self.recipe, RecipeName)
        if not (isinstance(self.runs, Integral) and 1 <= self.runs <= _MAX_RUNS):
            raise InputError(
                f"runs takes a whole number from 1 to {_MAX_RUNS:,}. Received: {format_option('runs', self.runs)}."
            )

    def make_splits(self, densities: float | Iterable[float]) -> list[Split]:
        """Make a split for every density and run."""
        density_values = parse_fractions("densities", densities)
        return [Split(self.protocol, density, run) for density in density_values for run in range(self.runs)]

    def make_trials(
        self, data: Dataset, models: Iterable[registry.ModelLike], densities: Sequence[float]
    ) -> list[Trial]:
        """Make a trial for every model, density and run."""
        return self.make_split_trials(data, models, self.make_splits(densities))

    def make_split_trials(
        self, data: Dataset, models: Iterable[registry.ModelLike], splits: Sequence[Split]
    ) -> list[Trial]:
        """Make a trial for every model and split."""
        check_protocol(data, self.protocol)
        trials = []
        for model_spec in models:
            model = registry.model(model_spec).apply_defaults(self.recipe, self.epochs)
            model.check_time(is_split_by_time(data, self.protocol))
            model.check_data(data)
            trials += [Trial(summarize_dataset(data), split, model, device=self.device) for split in splits]
        return trials


def deduplicate_models(models: Iterable[registry.ModelLike]) -> list[Model]:
    """Resolve `models` and drop repeats. Reject different models with one label, as tables identify them by it."""
    models_by_label: dict[str, Model] = {}
    for model in map(registry.model, dict.fromkeys(models)):
        first = models_by_label.setdefault(model.label, model)
        if not first.is_same(model):
            raise InputError(f"Two models are called {model.label!r}. Give each a label of its own.")
    models_by_identity: dict[str, Model] = {}
    for model in models_by_label.values():
        identity = json.dumps([model.name, model.variant, model.describe_configuration("")])
        if not models_by_identity.setdefault(identity, model).is_same(model):
            raise InputError(f"Two factories are called {model.name} and have one version. Give each its own version.")
    return list(models_by_label.values())


def add_reference_model(
    models: Sequence[Model], reference: registry.ModelLike | None, others: Iterable[str] = ()
) -> tuple[list[Model], str | None]:
    """Return the models and the reference's label. Append the reference unless `models` or `others` has it."""
    if reference is None or reference in [*others, *(model.label for model in models)]:
        return list(models), reference
    reference_model = registry.model(reference)
    for model in models:
        if model.is_same(reference_model):
            return list(models), model.label
    return deduplicate_models([*models, reference_model]), reference_model.label


def _get_trial_columns(trial: Trial, name: str) -> dict[str, Any]:
    """Return the columns of a trial's row that are known before it runs."""
    model = trial.model
    return trial.split.get_columns() | {
        "data": name,
        "attribute": trial.data.attribute,
        "model": model.name,
        "variant": model.variant,
        "label": model.label,
        "recipe": model.recipe,
        "device": trial.device if trial.uses_keras else "cpu",
    }


def tabulate_plan(trials: Iterable[Trial]) -> pd.DataFrame:
    """Return a row for each trial, run or not. `n_train` is 0 if the dataset is too small for the density."""
    return pd.DataFrame([_get_trial_columns(trial, "") | {"n_train": trial.n_train or 0} for trial in trials])


def tabulate_results(trials: Iterable[Trial], scorer: PredictionScorer, name: str) -> pd.DataFrame:
    """Return a row for each trial that has a record."""
    rows = []
    for trial in trials:
        if trial.n_train and (values := scorer.store.values(trial.key)):
            details = {"settings": json.dumps(values["settings"]), "key": trial.key}
            rows.append(values | scorer.get_scores(trial) | _get_trial_columns(trial, name) | details)
    table = pd.DataFrame(rows)
    score_columns = table.columns.drop([*_TRAILING_COLUMNS, FILTERED_SCORES], errors="ignore")
    columns = dict.fromkeys([*COLUMNS, "regret", "ndcg", *score_columns, *_TRAILING_COLUMNS])
    table = table.reindex(columns=list(columns))
    empty_metrics = [name for name in BUILT_IN_METRICS if name in table and table[name].isna().all()]
    return table.astype(dict.fromkeys(empty_metrics, float))  # a column of only None would not be numeric


def describe_failed_trials(planned: pd.DataFrame, rows: pd.DataFrame) -> str:
    """Return a caption sentence with the number of failed trials, or "" if none failed."""
    failed = int((planned.n_train > 0).sum()) - len(rows)
    return f" {failed} trial(s) failed, and are left out." if failed else ""
