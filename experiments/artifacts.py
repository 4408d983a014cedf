"""An artifact, which is a table or a figure: its specification, its trials under a plan, and its files."""

import importlib
import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from qos_keras.data.dataset import Dataset
from qos_keras.evaluation.prediction_scorer import PredictionScorer
from qos_keras.evaluation.store import Store
from qos_keras.evaluation.sweep import add_reference_model, tabulate_plan, tabulate_results
from qos_keras.evaluation.tables import Table
from qos_keras.evaluation.trial import Trial
from qos_keras.execution.tasks import Task
from qos_keras.models.notation import format_settings
from qos_keras.splitting.protocols import summarize_dataset

from .plan import Plan
from .reporting.artifact_results import ArtifactResults, count_planned_runs
from .reporting.sections import ArtifactMetadata, DataSource, Section, Verdict, write_section
from .targets import TARGET_BY_ARTIFACT, Selection

if TYPE_CHECKING:
    from .plotting.plots import Plot

_LIBRARIES = ("gcf-keras", "keras", "tensorflow", "jax", "numpy", "pandas", "scipy", "numba", "scikit-learn")


@dataclass(frozen=True)
class ArtifactSpec:
    """The functions that compute and render one table or figure."""

    name: str
    title: str
    render: Callable[[ArtifactResults], Table | Plot]
    make_trials: Callable[[Plan], Sequence[Trial]] | None = None
    judge_claims: Callable[[ArtifactResults], list[Verdict]] = lambda results: []
    attribute: str | None = None  # set if the artifact is about one attribute only
    make_tasks: Callable[[ArtifactJob, Store], Sequence[Task]] = lambda job, store: []  # these run after the trials
    load_details: Callable[[ArtifactJob, Store], dict[str, Any]] | None = None  # returns {} if their tasks failed
    # All targets finish a stage before any starts the next, and the report is rewritten after each.
    get_stage: Callable[[Trial], int] = lambda trial: 0


@dataclass(frozen=True)
class ArtifactJob:
    """An artifact with its trials under one plan."""

    spec: ArtifactSpec
    plan: Plan
    trials: Sequence[Trial]
    pending_count: int = 0  # the trials of later stages

    @property
    def data(self) -> Dataset:
        return self.plan.load_data(self.trials[0].data.attribute if self.trials else self.plan.attributes[0])

    def limit_to_stage(self, stage: int) -> ArtifactJob:
        """Return the job with only its trials up to `stage`."""
        trials = [trial for trial in self.trials if self.spec.get_stage(trial) <= stage]
        return replace(self, trials=trials, pending_count=len(self.trials) - len(trials))

    def make_section(self, store: Store) -> Section:
        """Collect the job's results from `store`, after its tasks have run."""
        plan = self.plan
        attributes = [trial.data.attribute for trial in self.trials] or [self.data.attribute]
        datasets: dict[Any, Dataset] = {attribute: plan.load_data(attribute) for attribute in attributes}
        scorer = PredictionScorer(store, {summarize_dataset(data).fingerprint: data for data in datasets.values()})
        rows = tabulate_results(self.trials, scorer, self.data.name)
        finished_keys = set(rows.key)
        models = {(trial.model, trial.data.attribute) for trial in self.trials if trial.key in finished_keys}
        settings = {f"{model.label}: {format_settings(model.get_hyperparameters(name))}" for model, name in models}
        metadata = ArtifactMetadata(
            sources={attribute: _describe_source(data) for attribute, data in datasets.items()},
            planned=count_planned_runs(tabulate_plan(self.trials)),
            pending_count=self.pending_count,
            epochs=plan.sweep.epochs,
            reference=add_reference_model(plan.models, plan.reference)[1],
            model_overrides={repr(model): model.name for model in plan.models if model.variant},
            details=self.spec.load_details(self, store) if self.spec.load_details else {},
            versions=_get_library_versions(),
        )
        return Section(
            name=self.spec.name,
            target=TARGET_BY_ARTIFACT[self.spec.name],
            protocol=plan.sweep.protocol,
            recipe=plan.sweep.recipe,
            preset=plan.preset,
            fingerprints={attribute: summarize_dataset(data).fingerprint for attribute, data in datasets.items()},
            settings=sorted(settings),
            rows=rows.to_dict("records"),  # type: ignore[arg-type]
            metadata=metadata,
        )


def get_artifact_spec(name: str) -> ArtifactSpec:
    """Import the module of the artifact `name`, such as `gcf_fig6`, and return its specification."""
    target = TARGET_BY_ARTIFACT[name]
    module_name = "over_time" if target == "time" else target.replace("-", "_")
    return next(spec for spec in importlib.import_module(f".{module_name}", __package__).ARTIFACTS if spec.name == name)


def get_artifact_title(name: str) -> str:
    """Return the heading of the artifact `name` in the report."""
    return get_artifact_spec(name).title


def make_jobs(selection: Selection, plan: Plan) -> dict[str, list[ArtifactJob]]:
    """Make each target's jobs. Artifacts with the same `make_trials` share one list of trials."""
    get_trials = cache(lambda make_trials: make_trials(plan) if make_trials else ())
    return {
        target: [
            ArtifactJob(spec, plan, get_trials(spec.make_trials))
            for spec in map(get_artifact_spec, names)
            if spec.attribute in (None, *plan.attributes)
        ]
        for target, names in selection.items()
    }


def write_artifact(section: Section, directory: Path) -> None:
    """Write an artifact's files and its section. Without results, the section's caption gives the reason."""
    spec, results = get_artifact_spec(section.name), ArtifactResults(section)
    has_results = (section.rows or not spec.make_trials) and (results.details or not spec.load_details)
    is_feasible = not spec.make_trials or results.planned.n_train.any()
    if has_results:
        artifact = spec.render(results)
    else:
        reason = "Its trials failed." if is_feasible else "The data has too few cells for its densities."
        artifact = Table(spec.name, results.make_caption(reason), pd.DataFrame().rename_axis("No results"))
    if has_results or (not is_feasible and "table" in spec.name):
        artifact.save(directory)
    rendered = {
        "caption": artifact.caption,
        "table_html": artifact.html() if isinstance(artifact, Table) else None,
        "verdicts": spec.judge_claims(results) if has_results else [],
    }
    write_section(section.model_copy(update=rendered), directory)


def _describe_source(data: Dataset) -> DataSource:
    is_wsdream = data.origin == "wsdream" and data.is_like_wsdream
    return DataSource(
        name=data.name,
        is_simulated=data.origin == "simulated",
        layout="wsdream2" if data.is_wsdream2 else "wsdream" if is_wsdream else None,
    )


@cache
def _get_library_versions() -> dict[str, str]:
    installed = {name: next(iter(distributions(name=name)), None) for name in _LIBRARIES}
    versions = {name: distribution.version for name, distribution in installed.items() if distribution}
    return {"python": platform.python_version()} | versions
