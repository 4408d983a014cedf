"""Beyond both papers: GCF+ beside every other model, its parts, its intervals, and the cost of choosing by each."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from qos_keras.evaluation.figure_parts import wrap_label
from qos_keras.evaluation.figure_style import create_figure
from qos_keras.evaluation.metrics import CANDIDATES, TOP
from qos_keras.evaluation.palette import assign_line_styles
from qos_keras.evaluation.tables import Table, format_percent, format_summary_column
from qos_keras.evaluation.trial import Trial
from qos_keras.models import registry
from qos_keras.options import Protocol
from qos_keras.splitting.protocols import SampleSplit, is_split_by_time

from .artifacts import ArtifactSpec
from .plan import Plan, override_settings
from .plotting import plots
from .reporting import published
from .reporting.artifact_results import ArtifactResults

METRICS = ("mae", "rmse")
CONTEXT_BASELINES = ("ldcf", "plres")
COLD_PROTOCOLS: dict[str, Protocol] = {"users": "cold-users", "services": "cold-services"}
COLD_TRAIN_FRACTION = 0.8  # of the ids
OUTLIER_FRACTION = 0.1
ONE_NETWORK: dict[str, Any] = {"members": 1, "decay": 1.0}


def select_densities(attribute: str, plan: Plan) -> tuple[float, ...]:
    """Return the preset's densities, or 4.5% if the data cannot supply any of them."""
    defaults = plan.select_by_preset((0.05, 0.1), (0.1,))
    if any(trial.n_train for trial in plan.sweep.make_trials(plan.load_data(attribute), ["imedian"], defaults)):
        return defaults
    return (0.045,)  # as near to 5% as a sample of that many cells allows


def make_comparison_trials(attribute: str, plan: Plan) -> list[Trial]:
    """Make the trials of every catalog model and of HyResNet-CF with absolute loss, with GCF+ last."""
    names = registry.list_supported_models(is_split_by_time(plan.load_data(attribute), plan.sweep.protocol))
    density_levels = select_densities(attribute, plan)
    absolute = override_settings(
        plan.make_study_trials(attribute, "hyresnet-cf", density_levels, ["loss"]), "absolute loss", loss="mae"
    )
    return sorted(
        [*plan.make_comparison_trials(attribute, names, density_levels), *absolute],
        key=lambda trial: trial.model.name == "gcf-plus",
    )


def make_gcf_plus_trials(attribute: str, plan: Plan) -> list[Trial]:
    """Make the trials of GCF+ alone."""
    return plan.make_study_trials(attribute, "gcf-plus", select_densities(attribute, plan))


def make_ablation_trials(plan: Plan) -> list[Trial]:
    """Make the trials of GCF+, whole and with one component removed at a time."""
    changes: dict[str, dict[str, Any]] = {
        "without context": {"context": False},
        "one network": ONE_NETWORK,
        "one network, no weight decay": ONE_NETWORK | {"decay": 0.0},
        "one network, no noise": ONE_NETWORK | {"noise": 0.0},
        "one network, no product": ONE_NETWORK | {"product": False},
        "one network, loss on the log alone": ONE_NETWORK | {"on_values": 0.0},
    }
    attribute, varied_settings = plan.main_attribute, [name for change in changes.values() for name in change]
    base = plan.make_study_trials(attribute, "gcf-plus", select_densities(attribute, plan)[:1], varied_settings)
    selected = plan.select_by_preset(list(changes), ["one network", "one network, no weight decay"])
    return [*base, *(trial for name in selected for trial in override_settings(base, name, **changes[name]))]


def make_cold_start_trials(protocol: Protocol, plan: Plan) -> list[Trial]:
    """Make the trials for new ids. A median represents all models without context, which only fall back."""
    plan = replace(plan.limit_runs(3), densities=None)
    plan = replace(plan, sweep=replace(plan.sweep, protocol=protocol))
    single = registry.model("gcf-plus", label="GCF+, one network", **ONE_NETWORK)
    models: list[registry.ModelLike] = ["imedian" if protocol == "cold-users" else "umedian"]
    models += [single] if plan.preset == "quick" else [*CONTEXT_BASELINES, "gcf-plus"]
    return [
        replace(trial, array_hooks=())
        for trial in plan.make_comparison_trials(plan.main_attribute, models, [COLD_TRAIN_FRACTION])
    ]


def make_outlier_trials(plan: Plan) -> list[Trial]:
    """Make the trials that are also scored without outliers. A density is a share of the whole matrix's valid cells."""
    plan = plan.limit_runs(3)
    plan = replace(plan, sweep=replace(plan.sweep, protocol="paper"))
    densities = plan.select_by_preset((0.02, 0.04, 0.06, 0.08, 0.1), (0.1,))
    trials = plan.make_comparison_trials("rt", ["cmf", "plres", "gcf-plus"], densities)
    data = plan.load_data("rt")
    if data.origin == "wsdream" and data.is_like_wsdream and len(data) < published.POSITIVE_CELLS:
        splits = [
            SampleSplit("paper", trial.split.density, trial.split.run, published.POSITIVE_CELLS) for trial in trials
        ]
        trials = [replace(trial, split=split, array_hooks=()) for trial, split in zip(trials, splits, strict=True)]
    return [replace(trial, returns_predictions=True, outlier_fraction=OUTLIER_FRACTION) for trial in trials]


def make_outlier_table(results: ArtifactResults) -> Table:
    """Tabulate the errors without outliers, with the published results."""
    trials = results.rows.drop_duplicates("density")
    sizes = [f"{trial['n_train']:,} at {format_percent(trial['density'])}" for trial in trials.to_dict("records")]
    text = (
        f"Error of {plots.describe_attribute('rt')} without the {OUTLIER_FRACTION:.0%} of values that an isolation "
        "forest flags, which leave only the test set: mean ± standard deviation. Training cells: "
        f"{'; '.join(sizes)}."
    )
    published_rows = published.select_filtered(results)
    if len(published_rows):
        text += " A density is a share of the valid cells of the whole matrix, even if the data is a sample of it."
    rows = results.rows.assign(mae=results.rows.get("mae_filtered"), rmse=results.rows.get("rmse_filtered"))
    rows = rows.drop(columns=["mae_of_mean", "rmse_of_mean"], errors="ignore")  # these include the outliers
    filtered = ArtifactResults(results.section.model_copy(update={"rows": rows.to_dict("records")}))
    return published.add_published_columns(filtered.make_comparison_table(text, METRICS), published_rows, METRICS)


def make_metric_table(caption: str, metrics: Sequence[str], results: ArtifactResults) -> Table:
    """Tabulate `metrics` by model. The attribute's name and unit replace `{attribute}` in `caption`."""
    return results.make_comparison_table(caption.format(attribute=plots.describe_attribute(results.attribute)), metrics)


def make_accuracy_table(results: ArtifactResults) -> Table:
    """Tabulate every model's error, with the published results."""
    text = (
        f"Error of {plots.describe_attribute(results.attribute)} by density: mean ± standard deviation. "
        "Only GCF+, LDCF and PLRes use context."
    )
    table = results.make_comparison_table(text, METRICS)
    return published.add_published_columns(table, published.select_comparable(results), METRICS)


def make_interval_table(results: ArtifactResults) -> Table:
    """Tabulate the coverage and width of GCF+'s intervals."""
    names = {
        "coverage": "Coverage",
        "above_q99": "Above the 99% quantile",
        "width": "Median width",
        "width_steady": "Steady services",
        "width_erratic": "Erratic services",
    }
    rows = results.rows.reindex(columns=["density", *names])
    columns = {
        heading: format_summary_column(
            {format_percent(density): rows[name][rows.density == density] for density in rows.density.unique()},
            "-",
            bold=None,
        )
        for name, heading in names.items()
    }
    text = (
        f"GCF+'s 90% intervals for {plots.describe_attribute(results.attribute)}: the share of test cells covered, "
        "and their width. Steady and erratic are the quarters of cells whose services' test values "
        "vary least and most."
    )
    return Table(results.name, results.make_caption(text), pd.DataFrame(columns).rename_axis("Density"))


def plot_ranking(results: ArtifactResults) -> plots.Plot:
    """Plot the models as bars in order of MAE, with a panel per density."""
    density_levels, styles = sorted(set(results.rows.density)), assign_line_styles(results.rows)
    published_rows = published.select_comparable(results)
    published_rows = published_rows[published_rows.model.isin(CONTEXT_BASELINES)]
    published_rows = published_rows.assign(label=published_rows.model.map(registry.get_title) + " (published)")
    errors = pd.concat([results.rows, published_rows]).pivot_table(
        "mae", "label", "density", ["mean", "std"], dropna=False
    )
    errors = errors.loc[errors[["mean"]].mean(axis=1).sort_values(ascending=False).index]
    figure = create_figure(0.145 * len(errors) + 0.6)
    all_axes = figure.subplots(1, len(density_levels), sharey=True, squeeze=False)[0]
    colours = [styles[label]["color"] if label in styles else "#DDDDDD" for label in errors.index]
    for axes, density in zip(all_axes, density_levels, strict=True):
        means, sds = errors["mean", density], errors["std", density]
        bars = axes.barh(range(len(errors)), means, xerr=sds.fillna(0), color=colours, error_kw={"linewidth": 0.6})
        axes.bar_label(bars, means.map("{:#.3g}".format), padding=2, fontsize="small")
        axes.set(title=f"Density {format_percent(density)}", xlabel=plots.format_metric_label("mae", results.attribute))
        axes.set(xlim=(0, (1 + 0.25 * len(density_levels)) * means.max()), ylim=(-0.7, len(errors) - 0.3))
        axes.set_yticks(range(len(errors)), [wrap_label(label, 30) for label in errors.index])
        axes.tick_params("y", length=0, grid_alpha=0)
    return plots.Plot(
        results.name,
        results.make_caption(
            f"Test MAE of {plots.describe_attribute(results.attribute)}, with one standard deviation."
        ),
        figure,
    )


_REGRET_CAPTION = (
    f"Ranking {CANDIDATES} unseen services: the mean regret in {{attribute}} from taking the first, and the NDCG of "
    f"the first {TOP}."
)
_ABLATION_CAPTION = "GCF+ without one component at a time, on {attribute}. A single network has a fixed weight decay."
ARTIFACTS = [
    *(
        ArtifactSpec(
            f"beyond_{attribute}_{kind}",
            f"{title} {name}",
            render,
            partial(make_trials, attribute),
            attribute=attribute,
        )
        for attribute, name in plots.ATTRIBUTES.items()
        for kind, title, render, make_trials in (
            ("accuracy", "GCF+ beside every model, on", make_accuracy_table, make_comparison_trials),
            ("figure", "The models in order of MAE, on", plot_ranking, make_comparison_trials),
            (
                "regret",
                "Choosing a service by",
                partial(make_metric_table, _REGRET_CAPTION, ["regret", "ndcg"]),
                make_comparison_trials,
            ),
            ("intervals", "GCF+'s intervals, on", make_interval_table, make_gcf_plus_trials),
        )
    ),
    ArtifactSpec(
        "beyond_outliers", "Response time without outliers", make_outlier_table, make_outlier_trials, attribute="rt"
    ),
    ArtifactSpec(
        "beyond_ablation",
        "Ablation of GCF+",
        partial(make_metric_table, _ABLATION_CAPTION, METRICS),
        make_ablation_trials,
    ),
    *(
        ArtifactSpec(
            f"beyond_cold_{side}",
            f"New {side}",
            partial(
                make_metric_table,
                f"Error of {{attribute}} for {side} with context but no measurements, by the share of {side} in the "
                "training set.",
                METRICS,
            ),
            partial(make_cold_start_trials, protocol),
        )
        for side, protocol in COLD_PROTOCOLS.items()
    ),
]

if __name__ == "__main__":
    from .cli import main

    main("beyond")
