"""GCF Figure 6: training and test MAE by epoch, for UCMF, HyResNet-CF and any custom Keras model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from qos_keras.evaluation.palette import assign_line_styles, get_line_style
from qos_keras.evaluation.scoring import CURVE_CELLS
from qos_keras.evaluation.store import Store
from qos_keras.evaluation.tables import format_percent
from qos_keras.evaluation.trial import Trial
from qos_keras.models.neural import STOPPING

from . import gcf_accuracy
from .artifacts import ArtifactJob, ArtifactSpec
from .plan import Plan, override_settings
from .plotting import plots
from .reporting.artifact_results import ArtifactResults
from .reporting.claims import Inequality, check_all_below, check_any_above, judge_claim
from .reporting.record_details import extract_curves
from .reporting.sections import Verdict

MODELS = ("ucmf", "hyresnet-cf")
TRAIN, TEST = 0, 1
# Thresholds for "settles within a few epochs" and for "a knee".
SETTLING_EPOCH, MAX_SWING, MIN_KNEE_RISE = 10, 0.05, 0.01


def make_trials(plan: Plan) -> list[Trial]:
    """Make trials that train for a fixed number of epochs and record their learning curves."""
    epochs, density_levels = plan.sweep.epochs or plan.select_by_preset(80, 20), gcf_accuracy.get_densities(plan)
    varied_settings = {"epochs", *STOPPING}
    base = [
        trial
        for name in MODELS
        for trial in plan.make_study_trials(plan.main_attribute, name, density_levels, list(varied_settings))
    ]
    custom = [
        model for model in plan.custom_models if model.takes_epochs and varied_settings.isdisjoint(model.overrides)
    ]
    base += plan.sweep.make_trials(plan.load_data(plan.main_attribute), custom, plan.densities or density_levels)
    return [
        replace(trial, curves=True, array_hooks=())
        for trial in override_settings(base, f"{epochs} epochs", epochs=epochs)
    ]


def load_curves(job: ArtifactJob, store: Store) -> dict[str, Any]:
    """Load each finished trial's curves, by its key."""
    return {trial.key: extract_curves(record) for trial in job.trials if (record := store.get(trial.key))}


def get_curves(results: ArtifactResults, selected: pd.Series, density: float, subset: int) -> pd.DataFrame:
    """Return the `TRAIN` or `TEST` MAE of the `selected` rows at `density`: a row per run, a column per epoch."""
    rows = results.rows[selected & (results.rows.density == density)]
    return pd.DataFrame([results.details[key][subset] for key in rows.key], rows.run.to_numpy())


def plot_curves(results: ArtifactResults) -> plots.Plot:
    """Plot each model's mean curves, with a panel per density."""
    density_levels, handles = sorted(set(results.rows.density)), {}
    figure, all_axes = plots.create_panels(len(density_levels), 2, 1.5, 0.35, "Epoch")
    for axes, density in zip(all_axes, density_levels, strict=True):
        for label, model in results.rows.groupby("label", sort=False).model.first().items():
            title = str(label).rpartition(", ")[0]  # without the epoch count
            style = get_line_style(model) if model in MODELS else assign_line_styles(results.rows)[str(label)]
            for subset, name, dashes in (TRAIN, "training", ":"), (TEST, "test", "-"):
                values = get_curves(results, results.rows.label == label, density, subset)
                epoch, mean, sd = np.arange(values.shape[1]) + 1, values.mean(), values.std().fillna(0)
                (handles[f"{title}, {name}"],) = axes.plot(epoch, mean, dashes, color=style["color"])
                axes.fill_between(epoch, mean - sd, mean + sd, color=style["color"], alpha=0.2, linewidth=0)
        axes.set_title(f"Density {format_percent(density)}")
        axes.sharey(all_axes[0])
        axes.xaxis.get_major_locator().set_params(integer=True, nbins=4)
    figure.supylabel(plots.format_metric_label("mae", results.attribute), fontsize="medium")
    plots.add_legend(figure, handles)
    text = (
        f"MAE by epoch, with one standard deviation, on up to {CURVE_CELLS:,} random cells of each set. The test curve "
        "is not used for model selection. The tables keep each run's best epoch on the validation set, which may be "
        "a later one."
    )
    return plots.Plot(results.name, results.make_caption(text), figure)


def compare_curves(curves: dict[float, list[pd.DataFrame]]) -> dict[str, list[Inequality]]:
    """Test the claim on the mean test curves, which the paper plots. `curves` holds those of `MODELS`, by density."""
    swing_tests, lead_tests, knee_tests = [], [], []
    for density, (ucmf, hybrid) in curves.items():
        percent, swings = format_percent(density), _compute_relative_changes(hybrid.iloc[:, SETTLING_EPOCH - 1 :]) / 2
        text = f"HyResNet-CF's swing < {MAX_SWING:.0%} at {percent}"
        swing_tests.append(check_all_below(text, pd.concat([swings, -swings], axis=1), MAX_SWING))
        excess = ((hybrid - ucmf) / ucmf.mean()).iloc[:, SETTLING_EPOCH - 1 :]
        lead_tests.append(check_all_below(f"HyResNet-CF < UCMF at {percent}", excess, 0))
        if density <= 0.15:
            text = f"{MIN_KNEE_RISE:.0%} < UCMF's rise at {percent}"
            knee_tests.append(check_any_above(text, _compute_relative_changes(ucmf), MIN_KNEE_RISE))
    return {
        f"Swing (half the range) of HyResNet-CF's test MAE from epoch {SETTLING_EPOCH}, at each density": swing_tests,
        "Its test MAE relative to UCMF's, at the least favourable of those epochs": lead_tests,
        "Largest rise of UCMF's test MAE above an earlier minimum": knee_tests,
    }


def _compute_relative_changes(curve: pd.DataFrame) -> pd.DataFrame:
    """Compute the change from each epoch to each later one, relative to the mean curve's average at the two."""
    values, mean = curve.to_numpy(), curve.mean().to_numpy()
    before, after = np.triu_indices(curve.shape[1], 1)
    return pd.DataFrame((values[:, after] - values[:, before]) / ((mean[before] + mean[after]) / 2))


def judge_claims(results: ArtifactResults) -> list[Verdict]:
    """Test the paper's claim about convergence."""
    curves = {
        density: [get_curves(results, results.rows.model == model, density, TEST) for model in MODELS]
        for density in sorted(set(results.rows.density))
    }
    claim = (
        "GCF: HyResNet-CF's test MAE settles within a few epochs and stays below UCMF's, which has a knee at 5% to 15%"
    )
    return [judge_claim(claim, compare_curves(curves))]


ARTIFACTS = [
    ArtifactSpec(
        "gcf_fig6", "Training and test MAE by epoch", plot_curves, make_trials, judge_claims, load_details=load_curves
    )
]

if __name__ == "__main__":
    from .cli import main

    main("gcf-curves")
