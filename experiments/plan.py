"""The options of a reproduction, and the trials that follow from them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from qos_keras.data.dataset import Dataset
from qos_keras.datasets.sources import load_wsdream
from qos_keras.evaluation.sweep import Sweep, add_reference_model, deduplicate_models
from qos_keras.evaluation.trial import Trial
from qos_keras.models import registry
from qos_keras.models.base import Model
from qos_keras.models.registry import MODELS, ModelLike
from qos_keras.splitting.protocols import is_split_by_time

from .array_hooks import EXPORT_MODEL

log = logging.getLogger("qos_keras.reproduction")

QUICK_SIMULATION = "simulated:100x600"
_QUICK_EPOCHS = {"gcf-plus": 15}  # at its default of 50, GCF+ takes half of the quick preset's time
QUICK_REDUCTIONS = (
    "one run; two or three densities; curves of 20 epochs; up to 3 CRUs at two t-Factors; three EFM sizes; "
    "two short searches; t-SNE on 300 services; for GCF+ 15 epochs, one density, fewer ablations, and one network "
    "for new ids; one density for time; and, if simulated, 100 users x 600 services, or for time 20 x 60 in 32 slots"
)


@dataclass(frozen=True)
class Plan:
    """The options of `qos-reproduce` that determine its trials."""

    source: str
    preset: str
    sweep: Sweep
    attribute: str | None = None
    models: Sequence[Model] = ()
    densities: tuple[float, ...] | None = None
    reference: str | None = None
    has_explicit_runs: bool = False
    wide_runs: int | None = None
    datasets: dict[str, Dataset] = field(default_factory=dict)  # the cache of `load_data`

    @property
    def main_attribute(self) -> str:
        """The attribute of the GCF targets. That paper studies only response time."""
        return self.attribute or "rt"

    @property
    def attributes(self) -> tuple[str, ...]:
        return (self.attribute,) if self.attribute else ("rt", "tp")

    @property
    def catalog_models(self) -> list[Model]:
        return [model for model in self.models if model.name in MODELS]

    @property
    def custom_models(self) -> list[Model]:
        return [model for model in self.models if model.name not in MODELS]

    def load_data(self, attribute: str) -> Dataset:
        """Load the dataset of `attribute`, once."""
        if attribute not in self.datasets:
            source = self.select_by_preset(self.source, QUICK_SIMULATION) if self.source == "simulated" else self.source
            self.datasets[attribute] = load_wsdream(source, attribute)
        return self.datasets[attribute]

    def select_by_preset[T](self, paper: T, quick: T) -> T:
        """Return the argument that is named after the plan's preset."""
        return quick if self.preset == "quick" else paper

    def limit_runs(self, max_runs: int) -> Plan:
        """Return the plan with at most `max_runs` runs, unless `--runs` was given."""
        if self.has_explicit_runs:
            return self
        return replace(self, sweep=replace(self.sweep, runs=min(max_runs, self.sweep.runs)))

    def make_comparison_trials(
        self, attribute: str, default_models: Sequence[ModelLike], densities: Sequence[float]
    ) -> list[Trial]:
        """Make a comparison's trials. Catalog models in `--models` replace `default_models`; custom ones are added."""
        models = deduplicate_models(self.models if self.catalog_models else [*default_models, *self.models])
        return self._make_trials(attribute, add_reference_model(models, self.reference)[0], self.densities or densities)

    def make_study_trials(
        self, attribute: str, model_name: str, densities: Sequence[float], varied_settings: Sequence[str] = ()
    ) -> list[Trial]:
        """Make the base trials of a study of one catalog model.

        Args:
            attribute: "rt" or "tp".
            model_name: The model. There are no trials if `--models` names only other catalog models.
            densities: The default for `--densities`. A study with one default density takes only the first given.
            varied_settings: The settings that the study varies. There are no trials if `--models` sets one.
        """
        variants = [model for model in self.catalog_models if model.name == model_name]
        variants = [model for model in variants if set(varied_settings).isdisjoint(model.overrides)]
        if len(variants) > 1:
            log.warning("A study takes one %s, so it omits %s.", model_name, ", ".join(map(repr, variants[1:])))
        densities = (self.densities or densities)[: 1 if len(densities) == 1 else None]
        return self._make_trials(attribute, variants[:1] if self.catalog_models else [model_name], densities)

    def _make_trials(self, attribute: str, models: Sequence[ModelLike], densities: Sequence[float]) -> list[Trial]:
        """Make trials in which the first run of each catalog network exports its model."""
        data = self.load_data(attribute)
        # Under this protocol a temporal model fills gaps in past slots, and cannot predict for the present.
        is_gap_filling = self.sweep.protocol == "toolkit" and is_split_by_time(data, self.sweep.protocol)

        def should_export(trial: Trial) -> bool:
            is_catalog_network = trial.model.is_network and trial.model.name in MODELS
            return is_catalog_network and trial.split.run == 0 and not (is_gap_filling and trial.model.uses_time)

        if self.preset == "quick" and not self.sweep.epochs:
            models = [
                model.apply_defaults(self.sweep.recipe, _QUICK_EPOCHS.get(model.name))
                for model in map(registry.model, models)
            ]
        trials = self.sweep.make_trials(data, models, densities)
        return [replace(trial, array_hooks=(EXPORT_MODEL,)) if should_export(trial) else trial for trial in trials]


def override_settings(trials: Sequence[Trial], label_suffix: str, **settings: Any) -> list[Trial]:
    """Return `trials` with `settings` applied. A trial that they leave unchanged keeps its hooks, and so its key."""
    new_models = {
        model: model.having(label=f"{model.label}, {label_suffix}", **settings)
        for model in {trial.model for trial in trials}
    }
    new_trials = []
    for trial in trials:
        model, attribute = new_models[trial.model], trial.data.attribute
        is_unchanged = model.get_hyperparameters(attribute) == trial.model.get_hyperparameters(attribute)
        new_trials.append(replace(trial, model=model, array_hooks=trial.array_hooks if is_unchanged else ()))
    return new_trials
