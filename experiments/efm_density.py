"""EFM Figures 4 and 5: MAE and RMSE from 10% to 90% density."""

from functools import partial

from qos_keras.evaluation.trial import Trial

from .artifacts import ArtifactSpec
from .efm_accuracy import BASELINES, METRICS, MODELS
from .gcf_accuracy import MEDIANS, plot_errors
from .plan import Plan
from .plotting import plots
from .reporting.artifact_results import ArtifactResults
from .reporting.claims import Inequality, compare_means, judge_claim, select_runs
from .reporting.sections import Verdict


def make_trials(attribute: str, plan: Plan) -> list[Trial]:
    """Make the trials of EFM and the baselines from 10% to 90%."""
    return plan.make_comparison_trials(
        attribute, MODELS, plan.select_by_preset(tuple(tenths / 10 for tenths in range(1, 10)), (0.1, 0.5, 0.9))
    )


def judge_claims(results: ArtifactResults) -> list[Verdict]:
    """Test that EFM's error falls more from 10% to 50% than from 50% to 90%."""
    comparisons: dict[str, list[Inequality]] = {}
    for metric, title in zip(METRICS, ("MAE", "RMSE"), strict=True):
        low, middle, high = (
            select_runs(results.default_rows, metric, model="efm", density=density) for density in (0.1, 0.5, 0.9)
        )
        comparisons |= {
            f"EFM's {title} at 50%, relative to that at 10%": [compare_means(f"{title} at 50% < at 10%", middle, low)],
            f"The fall in {title} from 50% to 90%, relative to that from 10% to 50%": [
                compare_means(f"fall in {title} after 50% < before", middle - high, low - middle)
            ],
        }
    name = plots.ATTRIBUTES[results.attribute]
    return [judge_claim(f"EFM: the error of {name} falls quickly from 10% to 50%, and slowly after", comparisons)]


ARTIFACTS = [
    ArtifactSpec(
        name,
        f"Error of {plots.ATTRIBUTES[attribute]} by density",
        partial(plot_errors, METRICS, (*BASELINES, "efm"), (*MEDIANS, "efm-l1")),
        partial(make_trials, attribute),
        judge_claims,
        attribute,
    )
    for name, attribute in (("efm_fig4", "rt"), ("efm_fig5", "tp"))
]

if __name__ == "__main__":
    from .cli import main

    main("efm-density")
