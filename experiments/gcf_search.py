"""GCF Section 4.2's search, for HyResNet-CF: one setting at a time around the defaults, and the gain of each."""

import json
from dataclasses import replace

import pandas as pd

from qos_keras.evaluation.tables import Table, format_percent, format_summary_column
from qos_keras.evaluation.trial import Trial
from qos_keras.models.neural import STOPPING

from .artifacts import ArtifactSpec
from .plan import Plan, override_settings
from .reporting.artifact_results import ArtifactResults

RUNS = 3
# The paper's text keeps only the middle of each list. The ends are reconstructed.
PAPER_SEARCH_SPACE: dict[str, list] = {
    "batch_size": [128, 256, 512, 1024],
    "learning_rate": [0.0001, 0.0005, 0.001, 0.005],
    "epochs": list(range(10, 81, 10)),
}
QUICK_SEARCH_SPACE: dict[str, list] = {"learning_rate": [0.0005, 0.001], "epochs": [10, 20]}
SETTING_TITLES = {"batch_size": "Batch size", "learning_rate": "Learning rate", "epochs": "Epochs"}


def make_default_trials(plan: Plan) -> list[Trial]:
    """Make the trials of HyResNet-CF without a search."""
    varied_settings = [*PAPER_SEARCH_SPACE, *STOPPING]
    return plan.limit_runs(RUNS).make_study_trials(plan.main_attribute, "hyresnet-cf", [0.05], varied_settings)


def make_search_trials(plan: Plan) -> list[Trial]:
    """Make trials that each search one setting."""
    search_space = {
        name: values
        for name, values in plan.select_by_preset(PAPER_SEARCH_SPACE, QUICK_SEARCH_SPACE).items()
        if name != "epochs" or not plan.sweep.epochs
    }
    return [
        replace(trial, array_hooks=())
        for name, values in search_space.items()
        for trial in override_settings(
            make_default_trials(plan), f"{SETTING_TITLES[name].lower()} searched", **{name: values}
        )
    ]


def make_candidate_table(results: ArtifactResults) -> Table:
    """Tabulate each candidate's validation MAE, and the number of runs that selected it."""
    rows = []
    for run, settings in zip(results.rows.run, results.rows.settings.map(json.loads), strict=True):
        for candidate in settings["search"]:
            (name,) = candidate.keys() & SETTING_TITLES
            is_chosen = candidate[name] == settings[name]
            rows.append((name, candidate[name], run, candidate["validation_mae"], is_chosen))
    candidates = pd.DataFrame(rows, columns=["setting", "value", "run", "mae", "chosen"]).astype({"mae": float})
    parts = []
    for name, group in candidates.groupby("setting", sort=False):
        groups = {f"{SETTING_TITLES[str(name)]} {value:g}": value_rows for value, value_rows in group.groupby("value")}
        errors = format_summary_column({label: value_rows.mae for label, value_rows in groups.items()}, "diverged")
        run_counts = [str(value_rows.chosen.sum()) for value_rows in groups.values()]
        parts.append(pd.DataFrame({"Validation MAE": errors, "Runs that chose it": run_counts}))
    text = (
        f"The search of Section 4.2 for HyResNet-CF at {format_percent(results.rows.density.iloc[0])}, "
        "one hyperparameter at a time: mean ± standard deviation. The ends of each list are reconstructed."
    )
    return Table(results.name, results.make_caption(text), pd.concat(parts).rename_axis("Candidate"), candidates)


def make_gain_table(results: ArtifactResults) -> Table:
    """Tabulate the test error with each search against that of the default settings."""
    text = (
        "Test error of HyResNet-CF with the default hyperparameters, and with one tuned in each run: "
        "mean ± standard deviation."
    )
    return results.make_comparison_table(text, ("mae", "rmse"), reference=results.planned.label.iloc[0])


ARTIFACTS = [
    ArtifactSpec(
        "gcf_search_values", "GCF's hyperparameter search: validation error", make_candidate_table, make_search_trials
    ),
    ArtifactSpec(
        "gcf_search_worth",
        "GCF's hyperparameter search: test error",
        make_gain_table,
        lambda plan: [*make_default_trials(plan), *make_search_trials(plan)],
    ),
]

if __name__ == "__main__":
    from .cli import main

    main("gcf-search")
