"""EFM Figures 6 and 7: error, and time, by the size of the embeddings."""

from functools import partial

import pandas as pd

from qos_keras.evaluation.palette import get_line_style
from qos_keras.evaluation.tables import format_percent
from qos_keras.evaluation.trial import Trial

from .artifacts import ArtifactSpec
from .efm_accuracy import METRICS
from .plan import Plan, override_settings
from .plotting import plots
from .reporting.artifact_results import ArtifactResults
from .reporting.claims import compare_means, judge_claim, select_runs
from .reporting.sections import Verdict

CLAIMED_BEST = {"rt": 70, "tp": 400}
MIN_R_SQUARED = 0.9  # "linear" means that a straight line explains this fraction of the variance


def make_trials(attribute: str, plan: Plan) -> list[Trial]:
    """Make the trials of EFM at 10%, for each embedding size."""
    sizes = {
        "rt": plan.select_by_preset(list(range(50, 101, 10)), [50, 70, 100]),
        "tp": plan.select_by_preset(list(range(100, 1001, 100)), [100, 400, 700]),
    }
    base = plan.make_study_trials(attribute, "efm", [0.1], varied_settings=["size"])
    return [trial for size in sizes[attribute] for trial in override_settings(base, f"size {size}", size=size)]


def has_epoch_times(results: ArtifactResults) -> bool:
    """Return whether epoch times are usable. Under `--epochs` they include compilation."""
    return results.metadata.epochs is None and "epoch_seconds" in results.rows


def plot_errors(results: ArtifactResults) -> plots.Plot:
    """Plot MAE, RMSE and the time of an epoch by embedding size."""
    rows, attribute = results.expand_settings("size"), results.attribute
    rows = rows.assign(label="EFM", x=rows["size"], epoch_ms=1000 * rows.get("epoch_seconds", 0))
    metrics = [*METRICS, "epoch_ms"] if has_epoch_times(results) else METRICS
    figure = plots.plot_metrics(rows, metrics, "Embedding size", {"EFM": get_line_style("efm")}, 1.15)
    text = (
        f"EFM on {plots.ATTRIBUTES[attribute]} at {format_percent(rows.density.iloc[0])}, with one standard deviation."
    )
    return plots.Plot(results.name, results.make_caption(text), figure)


def judge_claims(results: ArtifactResults) -> list[Verdict]:
    """Test the paper's best size and, for throughput, that time is linear in the size."""
    rows, attribute = results.expand_settings("size"), results.attribute
    best = CLAIMED_BEST[attribute]
    comparisons = {
        f"{metric.upper()} at size {best}, relative to each other size's": [
            compare_means(
                f"size {best} < size {other} in {metric.upper()}",
                select_runs(rows, metric, size=best),
                select_runs(rows, metric, size=other),
            )
            for other in rows["size"].unique()
            if other != best
        ]
        for metric in METRICS
    }
    verdicts = [judge_claim(f"EFM: the best size for {plots.ATTRIBUTES[attribute]} is {best}", comparisons)]
    if attribute == "tp" and has_epoch_times(results):  # its sizes span a factor of ten, where response time's span two
        correlations = pd.Series(
            {run: group["size"].corr(group.epoch_seconds) for run, group in rows.groupby("run") if len(group) > 2}
        )
        linear = compare_means(
            f"{MIN_R_SQUARED} < R² of an epoch's time against the size",
            0 * correlations + MIN_R_SQUARED,
            correlations * correlations.abs(),
        )
        subject = f"Variance in an epoch's time that a line in the size explains (R², above {MIN_R_SQUARED:.0%})"
        claim = "EFM: training time is linear in the embedding size"
        verdicts.append(judge_claim(claim, {subject: [linear._replace(effect=linear.right)]}))
    return verdicts


ARTIFACTS = [
    ArtifactSpec(
        "efm_fig6", "Response time, by embedding size", plot_errors, partial(make_trials, "rt"), judge_claims, "rt"
    ),
    ArtifactSpec(
        "efm_fig7", "Throughput, by embedding size", plot_errors, partial(make_trials, "tp"), judge_claims, "tp"
    ),
]

if __name__ == "__main__":
    from .cli import main

    main("efm-dimension")
