"""Run the missing trials of the selected targets, and write their artifacts to the output directory."""

import logging
import re
import timeit
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import loky
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from qos_keras.console.completion import report_completion
from qos_keras.console.sweep_options import SweepOptions
from qos_keras.errors import InputError
from qos_keras.evaluation.runner import Runner, create_runner
from qos_keras.evaluation.store import Store
from qos_keras.evaluation.tables import format_percent
from qos_keras.evaluation.trial import Trial
from qos_keras.evaluation.trial_cost import FLOPS
from qos_keras.io.manifest import check_replaceable, write_tracked_file
from qos_keras.splitting.protocols import summarize_dataset

from .array_hooks import EXPORT_MODEL
from .artifacts import ArtifactJob, get_artifact_title, make_jobs, write_artifact
from .plan import QUICK_REDUCTIONS, Plan
from .reporting import report
from .targets import Selection

log = logging.getLogger("qos_keras.reproduction")

_ACCURACY_TABLES = ("gcf_table2", "efm_table2", "beyond_rt_accuracy", "beyond_tp_accuracy")
_FIRST_REPORT_STAGE = 1  # after it, every item has results
_TRAINING_EFFICIENCY = 0.7  # the speed of training over that of a plain matrix product: `python -m benchmarks products`
_CUSTOM_MODEL_RULE = (
    "A custom model joins the comparisons, such as gcf-table2, and gcf-fig6 if it is a Keras model with its epochs "
    "unset. The other items each study fixed catalog models."
)


def run_targets(selection: Selection, plan: Plan, options: SweepOptions) -> None:
    """Run the targets in stages, and rewrite the report after each, so that it is useful before the end."""
    jobs = list(chain(*make_jobs(selection, plan).values()))
    check_custom_models(jobs, plan)
    data, sweep = plan.load_data(plan.attributes[0]), plan.sweep
    recipe_suffix = "-adaptive" if sweep.recipe == "adaptive" else ""
    directory = options.out or Path("results", f"{data.name}-{sweep.protocol}-{plan.preset}{recipe_suffix}")
    names = [f"{job.spec.name}.{suffix}" for job in jobs for suffix in report.SUFFIXES]
    check_replaceable(directory, [*report.FILES, *names, *_map_model_files(jobs)])
    if plan.preset == "quick":
        log.info("The quick preset reduces the papers' grid to %s.", QUICK_REDUCTIONS)
    infeasible = [trial for job in jobs for trial in job.trials if not trial.n_train]
    for attribute, density in sorted({(trial.data.attribute, trial.split.density) for trial in infeasible}):
        log.warning("%s has too few %s cells for a density of %s.", data.name, attribute, format_percent(density))

    trials = _get_feasible_trials(jobs)
    fingerprints = {attribute: summarize_dataset(dataset).fingerprint for attribute, dataset in plan.datasets.items()}
    scope = report.ReportScope(data.name, data.origin == "simulated", sweep.protocol, sweep.recipe, fingerprints)
    with create_runner(
        directory, plan.datasets.values(), trials, options.jobs, options.scheduler, options.device
    ) as runner:
        device = runner.resolve_device(lambda device: [replace(trial, device=device) for trial in trials])
        jobs_by_target = make_jobs(selection, replace(plan, sweep=replace(sweep, device=device)))
        for target, stage_jobs in _schedule_stages(jobs_by_target, runner):
            _run_target(target, stage_jobs, runner, directory)
            summary = report.write_report(directory, scope, get_artifact_title)
            log.info("%s is in %s.", target, directory / "report.html")
    print(summary, end="")
    report_completion(runner.describe_failures(), directory / "report.html")


def _schedule_stages(
    jobs_by_target: dict[str, list[ArtifactJob]], runner: Runner
) -> Iterator[tuple[str, list[ArtifactJob]]]:
    """Yield each target with its jobs up to a stage: stage by stage, and within a stage the cheapest target first."""
    stages = {
        target: {job.spec.get_stage(trial) for job in jobs for trial in job.trials} or {0}
        for target, jobs in jobs_by_target.items()
    }

    def limit_jobs(target: str, stage: int) -> list[ArtifactJob]:
        return [job.limit_to_stage(stage) for job in jobs_by_target[target]]

    def estimate_remaining_cost(target: str, stage: int) -> float:
        return sum(task.cost for task in runner.find_missing(_get_feasible_trials(limit_jobs(target, stage))))

    for stage in sorted(set().union(*stages.values())):
        targets = [target for target in stages if stage in stages[target]]
        while targets:
            target = min(targets, key=partial(estimate_remaining_cost, stage=stage))
            targets.remove(target)
            # A resumed sweep must not replace its tables by those of an earlier stage.
            if stage == max(stages[target]) or estimate_remaining_cost(target, stage):
                yield target, limit_jobs(target, stage)


def check_custom_models(jobs: Sequence[ArtifactJob], plan: Plan) -> None:
    """Name the artifacts that cannot use a custom model of `--models`. Raise `InputError` if none can."""
    for model in plan.custom_models:
        unsupported = [
            job.spec.name.replace("_", "-")
            for job in jobs
            # `override_settings` appends ", suffix" to a label.
            if not any(f"{trial.model.label}, ".startswith(f"{model.label}, ") for trial in job.trials)
        ]
        message = f"{', '.join(unsupported)} cannot use {model!r} of --models. {_CUSTOM_MODEL_RULE}"
        if len(unsupported) == len(jobs):
            raise InputError(message)
        if unsupported:
            log.warning("%s", message)


def format_cost_table(selection: Selection, plan: Plan, worker_count: int | None = None) -> str:
    """Tabulate each target's trial count and estimated time. Simulated data replaces a download."""
    if plan.source == "wsdream2":  # simulating all of it would take half a minute, so a small part is scaled up
        plan, scale = replace(plan, source="simulated:14x450x64"), 75
    else:
        plan, scale = replace(plan, source="simulated:339x5825" if plan.source == "wsdream" else plan.source), 1
    logging.disable(logging.INFO)
    jobs_by_target = make_jobs(selection, plan)
    logging.disable(logging.NOTSET)
    all_jobs = list(chain(*jobs_by_target.values()))
    check_custom_models(all_jobs, plan)
    first_report_jobs = [job.limit_to_stage(_FIRST_REPORT_STAGE) for job in all_jobs]
    totals = {"the first complete report": first_report_jobs, "all, shared trials once": all_jobs}
    worker_count = worker_count or loky.cpu_count()
    speed = worker_count * _measure_training_flops() / FLOPS
    rows = []
    for name, jobs in (jobs_by_target | totals).items():
        costs = {trial.key: trial.estimate_cost(scale) for trial in _get_feasible_trials(jobs)}
        rows.append((name, len(costs), _format_duration(sum(costs.values()) / speed)))
    columns = ["Target", "Trials", f"Estimated time on {worker_count} core(s) of this machine"]
    return pd.DataFrame(rows, columns=columns).to_markdown(index=False)


def _measure_training_flops() -> float:
    """Estimate the operations a second that training reaches on one core, by timing a layer's matrix product."""
    inputs, kernel = np.ones((256, 512), "float32"), np.ones((512, 512), "float32")
    with threadpool_limits(1):
        seconds = min(timeit.repeat(lambda: inputs @ kernel, number=1, repeat=20))
    return _TRAINING_EFFICIENCY * 2 * inputs.size * len(kernel) / seconds


def _get_feasible_trials(jobs: Iterable[ArtifactJob]) -> list[Trial]:
    """Return the trials whose density the data can supply."""
    return [trial for job in jobs for trial in job.trials if trial.n_train]


def _run_target(target: str, jobs: Sequence[ArtifactJob], runner: Runner, directory: Path) -> None:
    runner.run_tasks(_get_feasible_trials(jobs), "trials", f" of {target}")
    drawings = [task for job in jobs for task in job.spec.make_tasks(job, runner.store)]
    runner.run_tasks(drawings, "drawings", f" of {target}")
    for job in jobs:
        if job.spec.make_trials and not job.trials:
            log.info(
                "%s is omitted: --models names none of its models, or sets a setting that it varies.", job.spec.name
            )
        else:
            write_artifact(job.make_section(runner.store), directory)
    _write_model_files(jobs, runner.store, directory)


def _format_duration(seconds: float) -> str:
    if seconds < 60:
        return "under a minute"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.0f} h"


def _map_model_files(jobs: Sequence[ArtifactJob]) -> dict[str, tuple[Trial, str]]:
    """Map the path of each `.keras` file to write to the trial that exports it, and to the name of its array."""
    sources: dict[str, tuple[Trial, str]] = {}
    for trial in _get_feasible_trials(job for job in jobs if job.spec.name in _ACCURACY_TABLES):
        if EXPORT_MODEL in trial.array_hooks:
            model_name = re.sub(r"[^\w.=-]+", "_", f"{trial.model.name} {trial.model.variant}".strip())
            file_name = f"{trial.data.attribute}_{model_name}_{trial.split.density:g}.keras"
            sources |= {f"networks/{file_name}": (trial, "network"), f"models/{file_name}": (trial, "model")}
    return sources


def _write_model_files(jobs: Sequence[ArtifactJob], store: Store, directory: Path) -> None:
    for path, (trial, array_name) in _map_model_files(jobs).items():
        if (record := store.get(trial.key)) and array_name in record.arrays:
            write_tracked_file(directory, path, record.arrays[array_name].tobytes())
