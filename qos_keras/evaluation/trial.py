"""A trial, which is one model on one split, with its cache key, label and scheduling hints."""

import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from .. import runtime
from ..data.dataset import Dataset
from ..execution.source_hash import hash_modules
from ..execution.tasks import Record, SharedData, Task
from ..lazy_callable import LazyCallable
from ..models.base import Model
from ..models.configuration import PRESENTATION, get_configuration_fields, serialize_configuration
from ..models.notation import to_json_value
from ..splitting.protocols import CustomSplit, DatasetSummary, ProbeSummary, Split
from ..splitting.splits import apply_split, compute_training_size
from . import scoring
from .tables import format_percent
from .trial_cost import estimate_seconds

_HASHED_PACKAGES = ("qos_keras.", "gcf_keras", "efm_keras")
# These affect no score. The data's fingerprint covers the readers, and the model's configuration covers the registry.
_UNHASHED_MODULES = tuple(
    f"qos_keras.{name}" for name in ("io", "datasets", "serving", "execution", "evaluation.tables", "models.registry")
)
# Models that differ only in these settings share compiled code.
_RUNTIME_SETTINGS = ("label", "learning_rate", "epochs", "max_epochs", "patience")


@dataclass(frozen=True, eq=False)
class Trial(Task):
    """One model on one split. Every field is part of its key, unless it is marked `PRESENTATION`."""

    data: DatasetSummary
    split: Split
    model: Model
    curves: bool = False  # record the error after each epoch
    device: runtime.Device = "cpu"
    array_hooks: tuple[LazyCallable, ...] = ()  # each adds arrays to the record
    # These two do not affect training. The main process keeps and scores the predictions.
    returns_predictions: bool = field(default=False, metadata=PRESENTATION)
    outlier_fraction: float = field(default=0.0, metadata=PRESENTATION)  # requires `returns_predictions`

    @property
    def n_train(self) -> int | None:
        """The size of the training set, or None if the data cannot supply this density."""
        return compute_training_size(self.data, self.split)

    @property
    def timeline(self) -> ProbeSummary | None:
        """The summary of the probes, or None unless the split is by time."""
        return self.data.get_probe_summary(self.split.protocol)

    def get_identity(self) -> dict[str, Any]:
        hook_modules = [hook.module for hook in self.array_hooks]
        modules = scoring.__name__, apply_split.__module__, *self.model.modules, *hook_modules
        resolved = {
            "data": replace(self.data, probes=self.timeline),  # only a split by time depends on single probes
            "split": self.split.fingerprint if isinstance(self.split, CustomSplit) else self.split,
            "model": self.model.describe_configuration(self.data.attribute),
            "device": self.device if self.uses_keras else None,
            "backend": runtime.get_backend() if self.uses_keras else None,
            "source": hash_modules(*modules, within=_HASHED_PACKAGES, without=_UNHASHED_MODULES),
        }
        return serialize_configuration(get_configuration_fields(self) | resolved)

    def run(self, datasets: SharedData) -> Record:
        return self.run_batch([self], datasets)[0]

    @classmethod
    def run_batch(cls, tasks: Sequence[Self], datasets: SharedData) -> list[Record]:
        first = tasks[0]
        runs = [
            scoring.RunInput(*task.load_sets(datasets), task.split.run, task.array_hooks, task.returns_predictions)
            for task in tasks
        ]
        return scoring.run_trials(first.model, runs, first.curves)

    def load_sets(self, datasets: SharedData) -> tuple[Dataset, Dataset]:
        """Return the training set and the test set, given the sweep's data by fingerprint."""
        if isinstance(self.split, CustomSplit):
            return datasets[self.split.fingerprint]
        return apply_split(datasets[self.data.fingerprint], self.split)

    @property
    def label(self) -> str:
        model = f"{self.model.name}[{self.model.variant}]" if self.model.variant else self.model.name
        condition = self.split.get_columns().get("split", format_percent(self.split.density))
        return f"{model} on {self.data.attribute} at {condition}, run {self.split.run} ({self.split.protocol})"

    @property
    def uses_keras(self) -> bool:
        return self.model.uses_keras

    @property
    def cost(self) -> float:
        return self.estimate_cost(1)

    def estimate_cost(self, scale: int) -> float:
        """Estimate the seconds on one core, for data that is `scale` times as large."""
        n_train, timeline = scale * (self.n_train or 0), self.timeline
        test_count = scale * (timeline.probe_count if timeline else self.data.pair_count)
        return estimate_seconds(self.model, n_train, test_count)

    @property
    def compilation_key(self) -> Hashable:
        settings = {name: value for name, value in self.model.settings.items() if name not in _RUNTIME_SETTINGS}
        return self.model.name, json.dumps(to_json_value(settings))

    @property
    def batch_key(self) -> Hashable:
        is_batchable = self.uses_keras and not self.curves and not self.timeline  # temporal splits are too large
        return (self.data, self.split.protocol, self.split.density, self.model) if is_batchable else self.key
