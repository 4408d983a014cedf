"""GCF Tables 2 and 3 and Figure 5: MAE and NMAE by density, and the time that each model takes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise, product

import pandas as pd

from qos_keras.evaluation.palette import assign_line_styles
from qos_keras.evaluation.tables import Table, format_percent
from qos_keras.evaluation.trial import Trial
from qos_keras.models.registry import get_title

from .artifacts import ArtifactSpec
from .plan import Plan
from .plotting import plots
from .reporting import published
from .reporting.artifact_results import ArtifactResults
from .reporting.claims import Inequality, check_all_below, compare_means, compare_spreads, judge_claim, select_runs
from .reporting.sections import Verdict

TRADITIONAL = ("upcc", "ipcc", "uipcc", "ucmf")
GCF = ("nlmf", "dnn-cf", "resnet-cf", "hyresnet-cf")
MODELS = (*TRADITIONAL, *GCF)
MEDIANS = ("umedian", "imedian")  # not in either paper, and in no claim; they are strong, simple baselines
SIMILARITY_TOLERANCE = 0.1  # "similar" means within this fraction of the models' mean


def get_densities(plan: Plan) -> tuple[float, ...]:
    """Return the GCF paper's densities, or its two extremes under the quick preset."""
    return plan.select_by_preset((0.05, 0.1, 0.15, 0.2, 0.25, 0.3), (0.05, 0.3))


def make_trials(plan: Plan) -> list[Trial]:
    """Make the trials of the paper's eight models and the two medians."""
    return plan.make_comparison_trials(plan.main_attribute, (*MEDIANS, *MODELS), get_densities(plan))


def make_error_table(metric: str, results: ArtifactResults) -> Table:
    """Tabulate `metric` by model and density, with the published results."""
    text = f"{metric.upper()} of {plots.ATTRIBUTES[results.attribute]} by density: mean ± standard deviation."
    table = results.make_comparison_table(text, [metric])
    return published.add_published_columns(table, published.select_comparable(results), [metric])


def plot_errors(
    metrics: Sequence[str], paper_models: Sequence[str], extra_models: Sequence[str], results: ArtifactResults
) -> plots.Plot:
    """Plot a panel for each of `metrics` by density.

    Args:
        metrics: The y columns.
        paper_models: The models of the paper's figure.
        extra_models: The other default models. They are drawn only if `--models` or `--reference` selected them.
        results: The trials.
    """
    rows = results.rows
    text = f"Error of {plots.ATTRIBUTES[results.attribute]} by density, with one standard deviation."
    if {*paper_models, *extra_models} <= set(results.planned.model):
        is_extra = rows.model.isin(extra_models) & (rows.variant == "") & (rows.label != results.metadata.reference)
        text += f" Models that the paper lacks ({', '.join(map(get_title, extra_models))}) are only in Table 2."
        rows = rows[~is_extra]
    rows = rows.assign(x=(100 * rows.density).round(6))
    figure = plots.plot_metrics(rows, metrics, "Density (%)", assign_line_styles(rows), 2.3)
    return plots.Plot(results.name, results.make_caption(text), figure)


def make_time_table(results: ArtifactResults) -> Table:
    """Tabulate the time that one run of each model takes over all densities, beside the paper's."""
    rows = results.rows
    seconds = rows.groupby(["label", "density"], sort=False).seconds.mean().groupby("label", sort=False).sum()
    published_seconds = 60 * pd.Series(published.GCF_MINUTES).rename(get_title).reindex(seconds.index)
    numbers = pd.DataFrame({"seconds": seconds, "published_seconds": published_seconds})
    cells = numbers.map(format_duration).set_axis(["Measured", "Published"], axis=1)
    text = (
        f"Time to train and test one run, summed over {', '.join(map(format_percent, sorted(set(rows.density))))}, "
        "in one worker, compilation included. The GCF paper's times are for 5% to 30% of the whole matrix on "
        "unstated hardware, so the two columns are not comparable."
    )
    return Table(results.name, results.make_caption(text), cells.rename_axis("Model"), numbers.reset_index())


def format_duration(seconds: float) -> str:
    """Format `seconds` in a unit that suits their magnitude, or NaN as a dash.

    >>> [format_duration(seconds) for seconds in (0.0118, 4.44, 63.6, 720)]
    ['12 ms', '4.4 s', '63.6 s', '12 min']
    """
    if pd.isna(seconds):
        return "-"
    if seconds < 1:
        return f"{1000 * seconds:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 600 else f"{seconds / 60:.0f} min"


def judge_claims(results: ArtifactResults) -> list[Verdict]:
    """Test the GCF paper's five claims about accuracy."""
    densities = sorted(set(results.rows.density))
    mae = {
        density: pd.DataFrame(
            {model: select_runs(results.default_rows, model=model, density=density) for model in MODELS}
        )
        for density in {*densities, 0.05, 0.3}
    }

    def compare_models(
        better: Sequence[str],
        worse: Sequence[str],
        densities: Sequence[float] = densities,
        compare: Callable = compare_means,
    ) -> list[Inequality]:
        return [
            compare(
                f"{get_title(first)} < {get_title(second)} at {format_percent(density)}",
                mae[density][first],
                mae[density][second],
            )
            for first, second, density in product(better, worse, densities)
        ]

    def compare_densities(
        name: str,
        values: Mapping[float, pd.Series],
        pairs: Iterable[tuple[float, float]],
        compare: Callable = compare_means,
    ) -> list[Inequality]:
        return [
            compare(f"{name} at {format_percent(high)} < at {format_percent(low)}", values[high], values[low])
            for low, high in pairs
            if low < high
        ]

    by_model = {model: {density: errors[model] for density, errors in mae.items()} for model in MODELS}
    leads = {
        density: errors[list(TRADITIONAL)].mean(axis=1, skipna=False) - errors[list(GCF)].mean(axis=1, skipna=False)
        for density, errors in mae.items()
    }
    gaps = mae[0.3].div(mae[0.3][list(MODELS[1:])].mean(axis=1, skipna=False), axis=0) - 1
    comparisons_by_claim = {
        "every model improves with density": {
            "Each model's MAE, relative to its MAE at the next lower density": [
                inequality
                for model in MODELS
                for inequality in compare_densities(get_title(model), by_model[model], pairwise(densities))
            ]
        },
        "the four GCF models beat UPCC, IPCC, UIPCC and UCMF, most clearly at low density": {
            "Each GCF model's MAE, relative to each baseline's at each density": compare_models(GCF, TRADITIONAL),
            "Their mean lead in MAE at the highest density, relative to that at the lowest": compare_densities(
                "the lead", leads, [(densities[0], densities[-1])]
            ),
        },
        "HyResNet-CF is the best, and the two CRU models lead": {
            "HyResNet-CF's MAE, relative to each other model's at each density": compare_models(
                MODELS[-1:], MODELS[:-1]
            ),
            "ResNet-CF's MAE, relative to that of each model without CRUs": compare_models(["resnet-cf"], MODELS[:-2]),
        },
        "at 30% all models are similar, except UPCC": {
            "Distance of each MAE but UPCC's from their mean": [
                check_all_below(
                    f"{get_title(model)}'s distance from the mean < {SIMILARITY_TOLERANCE:.0%}",
                    pd.concat([gaps[model], -gaps[model]], axis=1),
                    SIMILARITY_TOLERANCE,
                )
                for model in MODELS[1:]
            ],
            "Each other model's MAE, relative to UPCC's": compare_models(MODELS[1:], ["upcc"], [0.3]),
        },
        "UCMF varies most at 5% and less with density; DNN-CF varies more than the CRU models": {
            "Each other model's spread of MAE over the runs, relative to UCMF's": compare_models(
                [model for model in MODELS if model != "ucmf"], ["ucmf"], [0.05], compare_spreads
            ),
            "Each CRU model's spread, relative to DNN-CF's": compare_models(
                GCF[2:], ["dnn-cf"], [0.05], compare_spreads
            ),
            "UCMF's spread at the highest density, relative to that at 5%": compare_densities(
                "UCMF", by_model["ucmf"], [(0.05, densities[-1])], compare_spreads
            ),
        },
    }
    return [judge_claim(f"GCF: {claim}", comparisons) for claim, comparisons in comparisons_by_claim.items()]


ARTIFACTS = [
    ArtifactSpec("gcf_table2", "MAE by density", partial(make_error_table, "mae"), make_trials, judge_claims),
    ArtifactSpec("gcf_table3", "NMAE by density", partial(make_error_table, "nmae"), make_trials),
    ArtifactSpec("gcf_fig5", "Error by density", partial(plot_errors, ("mae", "nmae"), MODELS, MEDIANS), make_trials),
    ArtifactSpec("gcf_time", "Training and test time", make_time_table, make_trials),
]

if __name__ == "__main__":
    from .cli import main

    main("gcf-accuracy")
