"""Running the tasks that have no stored record."""

import logging
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..data.dataset import Dataset
from ..data.ids import format_count
from ..execution.cluster import ClusterExecutor
from ..execution.local import LocalExecutor
from ..execution.tasks import Record, SharedData, Task
from ..models.custom import CustomModel
from ..runtime import Device
from ..splitting.protocols import summarize_dataset
from .prediction_scorer import PredictionScorer
from .progress import report_progress, track_progress
from .store import Store
from .trial import Trial

log = logging.getLogger(__name__)


@dataclass
class Runner(AbstractContextManager):
    """A store, and an executor that starts on first use and closes at the end of the `with` block."""

    store: Store
    datasets: SharedData  # by fingerprint
    jobs: int | None = None
    scheduler: str | None = None
    device: Device = "auto"
    files: Sequence[Path] = ()  # modules that a cluster's workers lack
    has_custom_models: bool = True  # which may need Keras's optional packages
    _failures: dict[str, tuple[str, str]] = field(default_factory=dict)  # from a task's key to its label and error
    _executor: LocalExecutor | ClusterExecutor | None = None

    def __post_init__(self) -> None:
        self.scorer = PredictionScorer(self.store, self.datasets, self.jobs)

    def describe_failures(self) -> dict[str, str]:
        """Map the label of each failed task to its error. A label that several tasks share gets the key appended."""
        label_counts = Counter(label for label, _ in self._failures.values())
        return {
            label if label_counts[label] == 1 else f"{label} (key {key})": error
            for key, (label, error) in self._failures.items()
        }

    def drop_failed(self, trials: Iterable[Trial]) -> list[Trial]:
        """Return the trials that have not failed in this runner."""
        return [trial for trial in trials if trial.key not in self._failures]

    def __exit__(self, *error: object) -> None:
        if self._executor:
            self._executor.close()

    def resolve_device(self, make_tasks: Callable[[Device], Iterable[Task]]) -> Device:
        """Return the device for the task keys. If a finished sweep is stored, use its device without starting Keras."""
        candidates: list[Device] = ["cpu", "gpu"] if self.device == "auto" else [self.device]
        for device in candidates:
            if not self.find_missing(task for task in make_tasks(device) if task.uses_keras):
                return device
        return self._get_executor().resolve_device()

    def find_missing(self, tasks: Iterable[Task]) -> list[Task]:
        """Return the distinct tasks that have not failed in this runner, and lack a record or needed predictions."""
        missing: dict[str, Task] = {}
        for task in tasks:
            # Trials with one key may differ in whether they return predictions. One that does serves both.
            takes_precedence = task.key not in missing or (isinstance(task, Trial) and task.returns_predictions)
            if takes_precedence and task.key not in self._failures and not self.scorer.is_stored(task):
                missing[task.key] = task
        return list(missing.values())

    def run_tasks(self, tasks: Sequence[Task], noun: str = "trials", suffix: str = "") -> None:
        """Run each missing task, and store its record as soon as it finishes. `noun` and `suffix` name the tasks."""
        task_count, missing = len({task.key for task in tasks}), self.find_missing(tasks)
        if tasks:
            stored_count = task_count - len(missing)
            report_progress(
                f"{format_count(task_count, noun)}{suffix}: {stored_count:,} stored, {len(missing):,} to run."
            )
        for task in tasks:
            if isinstance(task, Trial) and self.scorer.is_stored(task):
                self.scorer.score_kept_predictions(task)
        if not missing:
            return
        with closing(self._get_executor().run(missing)) as outcomes, track_progress(missing, noun + suffix) as advance:
            for task, outcome in outcomes:
                if not isinstance(outcome, Record):
                    self._failures[task.key] = task.label, outcome
                    log.error("Failed: %s: %s", task.label, outcome)
                elif isinstance(task, Trial):
                    self.scorer.store_record(task, outcome)
                else:
                    self.store.put(task.key, outcome)
                advance(task)

    def _get_executor(self) -> LocalExecutor | ClusterExecutor:
        if self._executor is None:
            self.store.directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.store.directory).close()  # detect a read-only directory before training
            if self.scheduler:
                self._executor = ClusterExecutor(self.scheduler, self.datasets, self.device, self.files)
            else:
                self._executor = LocalExecutor(self.jobs, self.datasets, self.device, self.has_custom_models)
        return self._executor


def create_runner(
    output_directory: Path,
    datasets: Iterable[Dataset],
    trials: Sequence[Trial],
    jobs: int | None,
    scheduler: str | None,
    device: Device,
    custom_sets: Mapping[str, tuple[Dataset, Dataset]] | None = None,
) -> Runner:
    """Create a runner for `output_directory`. `custom_sets` maps each custom split's fingerprint to its two sets."""
    temporal_fingerprints = {trial.data.fingerprint for trial in trials if trial.timeline}
    by_fingerprint: dict[str, Any] = dict(custom_sets or {})
    for data in datasets:
        fingerprint = summarize_dataset(data).fingerprint
        needs_probes = fingerprint in temporal_fingerprints  # workers receive single probes only for a split by time
        by_fingerprint[fingerprint] = data if needs_probes else data.select_pairs(data.observations)
    files = sorted({file for model in {trial.model for trial in trials} for file in model.files})
    has_custom_models = any(isinstance(trial.model, CustomModel) for trial in trials)
    store = Store(output_directory / "records")
    return Runner(store, by_fingerprint, jobs, scheduler, device, files, has_custom_models)
