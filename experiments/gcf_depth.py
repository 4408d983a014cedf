"""GCF Tables 4 and 5 and Figures 8 and 9: ResNet-CF by its number of CRUs and its t-Factor."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from itertools import product

import pandas as pd
from matplotlib import colormaps

from qos_keras.data.ids import format_count
from qos_keras.evaluation.tables import Table, format_percent, format_summary_column
from qos_keras.evaluation.trial import Trial
from qos_keras.models.neural import NeuralModel
from qos_keras.training.stopping import StoppingRule

from .artifacts import ArtifactSpec
from .plan import Plan, override_settings
from .plotting import plots
from .reporting.artifact_results import ArtifactResults
from .reporting.claims import Inequality, compare_means, judge_claim, select_runs
from .reporting.sections import Verdict

METRICS = ("mae", "nmae")
Shape = tuple[int, int]  # the t-Factor and the number of CRUs
CLAIMED_BEST = (8, 7)  # by the paper
DENSITY = 0.05
STOPPING = StoppingRule(2900, min_patience=8, max_patience=40, attributes=("rt",))  # see docs/papers-to-code.md
WIDE_UNITS = 1024  # wider shapes take nine tenths of the time


def make_grid_trials(plan: Plan, t_factors: tuple[int, ...], max_depth: int) -> list[Trial]:
    """Make trials for each of `t_factors` with 1 to `max_depth` CRUs. `--wide-runs` limits the wide shapes."""
    base = plan.make_study_trials(
        plan.main_attribute, "resnet-cf", [DENSITY], varied_settings=("t_factor", "depth", "layers")
    )
    base = list(map(_shorten_patience, base))
    return [
        trial
        for t_factor, depth in product(t_factors, range(1, max_depth + 1))
        for trial in override_settings(base, format_shape(t_factor, depth), t_factor=t_factor, depth=depth)
        if _is_narrow(t_factor, depth) or trial.split.run < (plan.wide_runs or plan.sweep.runs)
    ]


def _is_narrow(t_factor: int, depth: int) -> bool:
    """Return whether the shape's widest layer has at most `WIDE_UNITS` units."""
    return t_factor * 2 ** (depth - 1) <= WIDE_UNITS


def _shorten_patience(trial: Trial) -> Trial:
    """Apply `STOPPING` at the paper's density. At higher ones the best epoch can follow a long plateau."""
    assert isinstance(trial.model, NeuralModel)
    if trial.split.density > DENSITY:
        return trial
    return replace(trial, model=_set_stopping_rule(trial.model), array_hooks=())


@cache
def _set_stopping_rule(model: NeuralModel) -> NeuralModel:
    """Return one copy for each model, as trials are batched by the model's identity."""
    return replace(model, stopping=STOPPING)


def make_t_factor_trials(plan: Plan) -> list[Trial]:
    """Make the trials of Tables 4 and 5 and Figure 8."""
    return make_grid_trials(plan, *plan.select_by_preset(((8, 16, 32, 64), 7), ((8, 32), 3)))


def make_depth_trials(plan: Plan) -> list[Trial]:
    """Make the trials of Figure 9, at t-Factor 8."""
    return make_grid_trials(plan, (8,), plan.select_by_preset(10, 3))


def get_stage(trial: Trial) -> int:
    """Order the study: run 0 of the narrow shapes, run 0 of the wide ones, and then one run at a time."""
    if trial.device == "gpu":  # it trains the runs of a shape together
        return 0
    settings = trial.model.settings
    is_narrow = _is_narrow(settings["t_factor"], settings["depth"])
    return 0 if is_narrow and trial.split.run == 0 else trial.split.run + 1


def make_depth_caption(results: ArtifactResults, text: str) -> str:
    """Make a caption that says if wide shapes have fewer runs."""
    counts = results.planned.groupby("label").size()
    if counts.nunique() > 1:
        text += f" Shapes wider than {WIDE_UNITS:,} units have {format_count(counts.min(), 'runs')}."
    return results.make_caption(text)


def format_shape(t_factor: int, depth: int) -> str:
    return f"t-Factor {t_factor}, {format_count(depth, 'CRUs')}"


def make_error_table(metric: str, results: ArtifactResults) -> Table:
    """Tabulate `metric` by number of CRUs and t-Factor."""
    rows = results.expand_settings("t_factor", "depth")
    columns = {
        f"t-Factor {t_factor}": format_summary_column(
            {str(depth): select_runs(group, metric, depth=depth) for depth in sorted(set(rows.depth))}, "-"
        )
        for t_factor, group in rows.groupby("t_factor")
    }
    text = f"{metric.upper()} of ResNet-CF at {format_percent(rows.density.iloc[0])}: mean ± standard deviation."
    numbers = rows.groupby(["t_factor", "depth"])[metric].agg(mean="mean", sd="std", runs="count").reset_index()
    return Table(
        results.name,
        make_depth_caption(results, text),
        pd.DataFrame(columns, dtype=object).rename_axis("CRUs"),
        numbers,
    )


def plot_errors(results: ArtifactResults) -> plots.Plot:
    """Plot MAE and NMAE by number of CRUs, with a line per t-Factor."""
    rows = results.expand_settings("t_factor", "depth")
    rows = rows.assign(label="t-Factor " + rows.t_factor.astype(str), x=rows.depth)
    styles = {
        label: {"color": colormaps["viridis"](0.27 * index), "marker": "so^D"[index % 4]}
        for index, label in enumerate(rows.sort_values("t_factor").label.unique())
    }
    figure = plots.plot_metrics(rows, METRICS, "Number of CRUs", styles, 1.6)
    text = f"Error of ResNet-CF by depth at {format_percent(rows.density.iloc[0])}, with one standard deviation."
    return plots.Plot(results.name, make_depth_caption(results, text), figure)


def compare_shapes(results: ArtifactResults, pairs: Iterable[tuple[Shape, Shape]]) -> list[Inequality]:
    """Test that the first shape of each pair has a lower MAE than the second."""
    rows = results.expand_settings("t_factor", "depth")
    return [
        compare_means(
            " < ".join(format_shape(*shape) for shape in pair),
            *(select_runs(rows, t_factor=t_factor, depth=depth) for t_factor, depth in pair),
        )
        for pair in pairs
    ]


def judge_depth_claim(results: ArtifactResults) -> list[Verdict]:
    """Test that seven CRUs beat both one and ten."""
    tests = compare_shapes(results, product([CLAIMED_BEST], [(8, 1), (8, 10)]))
    return [
        judge_claim(
            "GCF: more CRUs help up to a threshold", {"MAE with 7 CRUs, relative to that with 1 and with 10": tests}
        )
    ]


def judge_shape_claims(results: ArtifactResults) -> list[Verdict]:
    """Test the paper's claims about the best t-Factor."""
    rows = results.expand_settings("t_factor", "depth")
    others = sorted(set(zip(rows.t_factor, rows.depth, strict=True)) - {CLAIMED_BEST})
    best_tests = compare_shapes(results, product([CLAIMED_BEST], others))
    shallow_tests = compare_shapes(results, [((rows.t_factor.max(), depth), (8, depth)) for depth in (1, 2)])
    return [
        judge_claim(
            "GCF: the best is t-Factor 8 with 7 CRUs", {"That shape's MAE, relative to each other shape's": best_tests}
        ),
        judge_claim(
            "GCF: shallow networks prefer a larger t-Factor",
            {"With 1 and with 2 CRUs, the largest t-Factor's MAE, relative to t-Factor 8's": shallow_tests},
        ),
    ]


_make_spec = partial(ArtifactSpec, get_stage=get_stage)
ARTIFACTS = [
    _make_spec("gcf_table4", "MAE by depth and t-Factor", partial(make_error_table, "mae"), make_t_factor_trials),
    _make_spec("gcf_table5", "NMAE by depth and t-Factor", partial(make_error_table, "nmae"), make_t_factor_trials),
    _make_spec("gcf_fig8", "Error by depth and t-Factor", plot_errors, make_t_factor_trials, judge_shape_claims),
    _make_spec("gcf_fig9", "Error by depth, at t-Factor 8", plot_errors, make_depth_trials, judge_depth_claim),
]

if __name__ == "__main__":
    from .cli import main

    main("gcf-depth")
