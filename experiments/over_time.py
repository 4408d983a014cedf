"""Time: accuracy on dataset#2 beside the toolkit's results, forecasts, what GCF+ gains from history, and examples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from qos_keras.errors import InputError
from qos_keras.evaluation.metrics import CANDIDATES
from qos_keras.evaluation.store import Store
from qos_keras.evaluation.tables import Table, format_percent
from qos_keras.evaluation.trial import Trial
from qos_keras.options import Protocol

from .array_hooks import SELECT_EXAMPLES
from .artifacts import ArtifactJob, ArtifactSpec
from .plan import Plan, override_settings
from .plotting import plots
from .reporting import published
from .reporting.artifact_results import ArtifactResults

TOOLKIT_MODELS = ("umean", "imean", "upcc", "ipcc", "uipcc", "pmf", "tf", "wspred", "ntf", "clus")
PAIR_MODELS = ("pair-median", "pair-mean", "recent-median")
ERROR_METRICS = ("mae", "rmse")
FORECAST_METRICS = ("mae", "regret", "coverage", "brier")
SEEN_FRACTION = 0.15

_SEEN_STYLE: dict[str, Any] = {"color": "#000000", "markersize": 2.5, "linestyle": ""}
_UNSEEN_STYLE = _SEEN_STYLE | {"color": "#D55E00", "fillstyle": "none", "markersize": 3}
_FORECAST_COLOUR = "#0072B2"


def make_accuracy_trials(plan: Plan) -> list[Trial]:
    """Make the trials of the toolkit's models, the pair baselines and GCF+, under the toolkit protocol."""
    names = [*TOOLKIT_MODELS, *PAIR_MODELS, "gcf-plus"]
    trials = _set_protocol(plan, "toolkit").make_comparison_trials(
        plan.main_attribute, names, plan.select_by_preset((0.05, 0.1), (0.1,))
    )
    return [replace(trial, array_hooks=()) for trial in trials]


def make_forecast_trials(plan: Plan) -> list[Trial]:
    """Make the forecast trials, with GCF+ last."""
    trials = _attach_example_hook(
        _set_protocol(plan, "forecast").make_comparison_trials(
            plan.main_attribute, [*PAIR_MODELS, "gcf-plus"], [SEEN_FRACTION]
        )
    )
    if all(trial.model.overrides.get("history") is not False for trial in trials):
        trials = [*_make_no_history_trials(plan), *trials]
    return sorted(trials, key=lambda trial: trial.model.name == "gcf-plus")


def make_ablation_trials(plan: Plan) -> list[Trial]:
    """Make the trials of GCF+ with no history, the pair's history, and all history."""
    base = _make_gcf_plus_trials(plan)
    return [
        *_make_no_history_trials(plan),
        *_attach_example_hook(override_settings(base, "the pair's history alone", history="pair")),
        *base,
    ]


def make_example_trials(plan: Plan) -> list[Trial]:
    """Return the one trial to plot: the first run of GCF+, or else of the last model."""
    return [trial for trial in _make_gcf_plus_trials(plan) or make_forecast_trials(plan) if not trial.split.run][-1:]


def _make_gcf_plus_trials(plan: Plan) -> list[Trial]:
    return _attach_example_hook(
        _set_protocol(plan, "forecast").make_study_trials(plan.main_attribute, "gcf-plus", [SEEN_FRACTION], ["history"])
    )


def _make_no_history_trials(plan: Plan) -> list[Trial]:
    return _attach_example_hook(override_settings(_make_gcf_plus_trials(plan), "without history", history=False))


def _set_protocol(plan: Plan, protocol: Protocol) -> Plan:
    """Return the plan under `protocol`, by default with one run. Raise `InputError` if the data has no time."""
    if not (data := plan.load_data(plan.main_attribute)).has_time:
        raise InputError(
            f"The target time needs data with time, and {data.name} has none. Give --data wsdream2, a copy of "
            "dataset#2, or simulated:USERSxSERVICESxSLOTS."
        )
    plan = plan.limit_runs(1)
    return replace(plan, sweep=replace(plan.sweep, protocol=protocol))


def _attach_example_hook(trials: Sequence[Trial]) -> list[Trial]:
    return [replace(trial, array_hooks=(SELECT_EXAMPLES,)) for trial in trials]


def make_accuracy_table(results: ArtifactResults) -> Table:
    """Tabulate the error by density, with the toolkit's results."""
    text = (
        f"Error of {plots.describe_attribute(results.attribute)} by density, as the mean over the slots. "
        "A model sees the training cells of all slots, but the matrix baselines run on each slot alone."
    )
    return published.add_published_columns(
        results.make_comparison_table(text, ERROR_METRICS), published.select_temporal(results), ERROR_METRICS
    )


def make_forecast_table(subject: str, results: ArtifactResults) -> Table:
    """Tabulate each model's forecast metrics. `subject` starts the caption."""
    text = (
        f"{subject} of {plots.describe_attribute(results.attribute)}, by the share of probes seen. "
        "MAE and the coverage of 90% intervals are over successful probes. "
        f"The regret of a choice among {CANDIDATES} services, and the Brier score of the chance of failure, "
        "are over all."
    )
    return results.make_comparison_table(text, FORECAST_METRICS)


def load_examples(job: ArtifactJob, store: Store) -> dict[str, Any]:
    """Load the probes and forecasts of the example pairs."""
    if not (record := store.get(job.trials[0].key)):
        return {}
    observations, arrays, by_title = job.data.observations, record.arrays, {}
    for pair in arrays["example_pairs"]:
        user, service = divmod(int(pair), observations.shape[1])
        title = f"User {observations.users.index[user]}, service {observations.services.index[service]}"
        by_title[title] = {subset: _select_pair(arrays, subset, pair) for subset in ("seen", "tested")}
    return {"pairs": by_title, "slots": job.data.slot_starts[[0, -1]].tolist()}


def _select_pair(arrays: Mapping[str, np.ndarray], subset: str, pair: int) -> dict[str, list[float]]:
    rows, prefix = arrays[f"{subset}_pair"] == pair, f"{subset}_"
    names = [name for name in arrays if name.startswith(prefix) and name != f"{subset}_pair"]
    return {name.removeprefix(prefix): arrays[name][rows].astype(float).round(6).tolist() for name in names}


def plot_examples(results: ArtifactResults) -> plots.Plot:
    """Plot the probes and forecasts over time, with a panel per pair."""
    (first, last), trial = results.details["slots"], results.rows.iloc[0]
    figure, all_axes = plots.create_panels(len(results.details["pairs"]), 1, 1.05, 0.55, "Slot")
    for axes, (title, subsets) in zip(all_axes, results.details["pairs"].items(), strict=True):
        _draw_pair(axes, *({name: np.array(values) for name, values in subset.items()} for subset in subsets.values()))
        axes.set(title=title, xlim=(first - 1, last + 1))
    figure.supylabel(plots.describe_attribute(results.attribute).capitalize(), fontsize="medium")
    handles, labels = all_axes[0].get_legend_handles_labels()
    plots.add_legend(figure, dict(zip(labels, handles, strict=True)))
    text = (
        f"Forecasts by {trial.label} with {format_percent(trial.density)} of the probes seen, each from earlier "
        "slots alone. The pairs go from steady to erratic, and were selected without regard to the forecasts."
    )
    return plots.Plot(results.name, results.make_caption(text), figure)


def _draw_pair(axes: Axes, seen: dict[str, np.ndarray], tested: dict[str, np.ndarray]) -> None:
    if "lower" in tested:
        bounds = tested["lower"], tested["upper"]
        axes.fill_between(
            tested["time"], *bounds, step="post", color=_FORECAST_COLOUR, alpha=0.18, linewidth=0, label="90% interval"
        )
    axes.plot(tested["time"], tested["prediction"], drawstyle="steps-post", color=_FORECAST_COLOUR, label="Forecast")
    for probes, name, style in (seen, "Seen", _SEEN_STYLE), (tested, "Unseen", _UNSEEN_STYLE):
        axes.plot(probes["time"], probes["value"], marker="o", label=name, **style)
        failed = probes["time"][np.isnan(probes["value"])]
        top_edge: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False, "in_layout": False}
        axes.plot(failed, np.ones(len(failed)), marker="x", label=f"{name}, failed", **style, **top_edge)
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.set_ylim(low / 1.5, high * 1.5)  # so that a steady pair looks steady, and has a tick or two
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())


ARTIFACTS = [
    ArtifactSpec("time_accuracy", "Time: error in each slot", make_accuracy_table, make_accuracy_trials),
    ArtifactSpec("time_forecast", "Time: forecasts", partial(make_forecast_table, "Forecasts"), make_forecast_trials),
    ArtifactSpec(
        "time_ablation",
        "Time: what history adds",
        partial(make_forecast_table, "Ablation of history in GCF+'s forecasts"),
        make_ablation_trials,
    ),
    ArtifactSpec(
        "time_pairs",
        "Time: a few pairs and their forecasts",
        plot_examples,
        make_example_trials,
        load_details=load_examples,
    ),
]

if __name__ == "__main__":
    from .cli import main

    main("time")
