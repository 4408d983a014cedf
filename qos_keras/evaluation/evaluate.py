"""Comparing models on the same splits."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path

import pandas as pd

from ..data.dataset import Dataset
from ..datasets.loading import load
from ..errors import InputError, format_option
from ..io.export import write_results
from ..io.manifest import check_replaceable
from ..models import registry
from ..models.base import Model
from ..models.notation import split_top_level
from ..options import Protocol, RecipeName, check_choice
from ..runtime import Device
from ..splitting.custom import Splits, has_split_function, make_custom_splits
from ..splitting.protocols import Split, is_split_by_time
from ..splitting.splits import describe_population
from .comparison import build_caption, build_comparison_table, get_default_metrics
from .exchange import make_precomputed_trials
from .outliers import check_outlier_fraction
from .prediction_scorer import Metric
from .report import PLOT_FILES, get_report_name, has_report, write_report
from .runner import create_runner
from .sweep import (
    RESERVED_COLUMNS,
    Sweep,
    add_reference_model,
    deduplicate_models,
    describe_failed_trials,
    tabulate_plan,
    tabulate_results,
)
from .tables import Table

DENSITIES, RUNS = (0.1, 0.5), 3
_TABLE_FILES = ("results.csv", "table.csv", "table.md", "table.tex")


def evaluate(
    data: Dataset | pd.DataFrame | str | PathLike[str],
    models: registry.ModelLike | Sequence[registry.ModelLike] | None = None,
    *,
    densities: float | Sequence[float] | None = None,
    runs: int | None = None,
    splits: Splits | None = None,
    protocol: Protocol = "paper",
    recipe: RecipeName = "adaptive",
    epochs: int | None = None,
    metrics: Mapping[str, Metric] | None = None,
    remove_outliers: float | None = None,
    keep_predictions: bool | None = None,
    reference: registry.ModelLike | None = None,
    outside: Mapping[str, str | PathLike[str]] | None = None,
    out: str | PathLike[str] | None = None,
    report: bool = False,
    jobs: int | None = None,
    device: Device = "auto",
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Fit and score each model on the same splits, in worker processes.

    Args:
        data: From `load`, or anything that it reads without options.
        models: Anything that `model` takes. The default is the whole catalog, less the models that need time if the
            split has none; or with `outside` none.
        densities: The training densities, as fractions. The default is 0.1 and 0.5.
        runs: Splits for each density; by default 3. A run's number is also its model's seed.
        splits: Your own splits, instead of `densities`: a list with a (train, test) for each run, or a function that
            returns one for a run's number. Each is a table of `user`, `service` and `value`. A dict of those, with
            names or numbers as keys, adds the column `split`, and a table has a column for each key.
        protocol: As in `split`.
        recipe: For the models that have not been given one.
        epochs: For the Keras models that have not been given theirs.
        metrics: Further columns, by name. Each function takes a trial's test rows, as a DataFrame of `user`,
            `service`, `value` and `prediction`, and returns a number.
        remove_outliers: Adds `mae_filtered` and `rmse_filtered`, which omit the test cells among this fraction of all
            values that an isolation forest flags. Training is unchanged.
        keep_predictions: Whether to write each trial's predictions to `out`, for `load_predictions` and for later
            metrics. By default they are kept if there are `metrics`, which could otherwise reuse no trial.
        reference: A model or a label. The table in `out` marks significant differences from it.
        outside: From a label to a directory with `predictions_<density>_<run>.csv`, made for the files of `qos split`.
        out: A directory for `results.csv`, the table, and each finished trial, which a later call then reuses.
        report: Whether to also write `plot.png`, `plot.pdf` and `report.html`. Existing ones are always updated.
        jobs: Worker processes; by default one a core.
        device: `auto` selects a GPU if there is one.
        scheduler: The address of a Dask cluster.

    Returns:
        `results.csv`: a row for each trial. A failed one is logged and has none; `attrs["failures"]` says why.

    Example:
        `qk.evaluate(data, ["imedian", "uipcc"], densities=[0.1], runs=3, out="study")`
    """
    check_choice("device", device, Device)
    sweep = Sweep(protocol, RUNS if runs is None else runs, epochs, recipe)
    _check_options(jobs, metrics, remove_outliers)
    if splits is not None:
        _check_split_options(splits, densities, runs, protocol)
    if out is None and (keep_predictions or report):
        raise InputError(f"{'report' if report else 'keep_predictions'}=True needs out, the output directory.")
    random_splits = sweep.make_splits(DENSITIES if densities is None else densities)
    prediction_directories = {name: Path(directory) for name, directory in (outside or {}).items()}
    if models is None and not prediction_directories:
        data = load(data)
        models = registry.list_supported_models(is_split_by_time(data, protocol))
    selected_models, reference_label = _select_models(models, reference, prediction_directories)

    dataset = load(data)
    custom_sets = {} if splits is None else make_custom_splits(dataset, splits, sweep.runs)
    split_specs: Sequence[Split] = list(custom_sets) or random_splits
    trials = sweep.make_split_trials(dataset, selected_models, split_specs)
    trials += make_precomputed_trials(dataset, split_specs, prediction_directories, custom_sets)
    if not any(trial.n_train for trial in trials):
        raise InputError(f"{describe_population(dataset, protocol)} cannot supply any of these densities.")
    if keep_predictions is None:
        keep_predictions = bool(metrics) and out is not None
    if keep_predictions or metrics or remove_outliers:
        fraction = float(remove_outliers or 0)
        trials = [replace(trial, returns_predictions=True, outlier_fraction=fraction) for trial in trials]
    if out is not None:
        report = report or has_report(Path(out))
        check_replaceable(Path(out), list_output_files(Path(out), report))

    sets_by_fingerprint = {split.fingerprint: sets for split, sets in custom_sets.items()}
    with (
        tempfile.TemporaryDirectory() if out is None else nullcontext(out) as directory,
        create_runner(Path(directory), [dataset], trials, jobs, scheduler, device, sets_by_fingerprint) as runner,
    ):
        runner.scorer = replace(runner.scorer, metrics=metrics or {}, keeps_predictions=keep_predictions)
        resolved_device = runner.resolve_device(
            lambda device: [replace(trial, device=device) for trial in trials if trial.n_train]
        )
        trials = [replace(trial, device=resolved_device) for trial in trials]
        runner.run_tasks([trial for trial in trials if trial.n_train])
        # A trial that failed to run again for its predictions has a record, but not the requested scores.
        rows = tabulate_results(runner.drop_failed(trials), runner.scorer, dataset.name)
    rows.attrs["failures"] = runner.describe_failures()
    if out is not None:
        write_results(Path(out), rows)
        plan = tabulate_plan(trials).assign(data=dataset.name, outlier_fraction=remove_outliers)
        comparison = _build_table(plan, rows, [*get_default_metrics(rows), *(metrics or ())], reference_label, epochs)
        comparison.save(Path(out))
        if report:
            write_report(Path(out), rows, comparison, is_simulated=dataset.origin == "simulated")
    return rows


def list_output_files(directory: Path, with_report: bool) -> list[str]:
    """List the names of the files that `evaluate` replaces in its output `directory`."""
    return [*_TABLE_FILES, *PLOT_FILES, get_report_name(directory)] if with_report else list(_TABLE_FILES)


def _check_options(jobs: object, metrics: object, remove_outliers: object) -> None:
    if jobs is not None and not (isinstance(jobs, Integral) and int(jobs) > 0):
        raise InputError(
            f"jobs takes a whole number from 1, or None for one a core. Received: {format_option('jobs', jobs)}."
        )
    if remove_outliers is not None:
        check_outlier_fraction(remove_outliers)
    if metrics is None:
        return
    if not isinstance(metrics, Mapping) or not all(map(callable, metrics.values())):
        raise InputError(f"metrics must map each name to a function of a DataFrame. Received: metrics={metrics!r}.")
    for name in metrics:
        if not isinstance(name, str) or not name.strip() or name in RESERVED_COLUMNS:
            raise InputError(
                f"A metric's name must be text, and no built-in column of results.csv. Received: {name!r}."
            )


def _check_split_options(splits: Splits, densities: object, runs: object, protocol: Protocol) -> None:
    conflicts = {
        "densities": densities,
        "runs": None if has_split_function(splits) else runs,
        "protocol": None if protocol == "paper" else protocol,
    }
    for name, value in conflicts.items():
        if value is not None:
            raise InputError(
                f"{format_option('splits')} replaces {format_option(name)}. Received: {format_option(name, value)}."
            )


def _select_models(
    models: registry.ModelLike | Sequence[registry.ModelLike] | None,
    reference: registry.ModelLike | None,
    outside_labels: Collection[str],
) -> tuple[list[Model], str | None]:
    """Resolve the models and the reference, and return them with the reference's label."""
    if isinstance(models, str):
        models = split_top_level(models)
    elif isinstance(models, Model) or callable(models):
        models = [models]
    selected = [] if models is None else deduplicate_models(models)
    selected, reference_label = add_reference_model(selected, reference, outside_labels)
    if duplicate_labels := set(outside_labels) & {model.label for model in selected}:
        raise InputError(f"Two models are called {duplicate_labels.pop()!r}. Give each a label of its own.")
    if not selected and not outside_labels:
        raise InputError("There is no model to evaluate: the list is empty.")
    return [model.invalidate_cache_key() for model in selected], reference_label


def _build_table(
    plan: pd.DataFrame, rows: pd.DataFrame, metrics: Sequence[str], reference: str | None, epochs: int | None
) -> Table:
    caption = build_caption(plan, metrics)
    if epochs:
        caption += f" Keras models train {epochs} epochs unless labelled."
    return build_comparison_table("table", caption + describe_failed_trials(plan, rows), plan, rows, metrics, reference)
