"""GCF Figure 7: the services' latent factors, mapped to three dimensions by t-SNE."""

from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.ticker import LogLocator

from qos_keras.evaluation.store import Store
from qos_keras.evaluation.tables import format_percent
from qos_keras.evaluation.trial import Trial

from .artifacts import ArtifactJob, ArtifactSpec
from .plan import Plan
from .plotting import plots
from .projection import Projection
from .reporting.artifact_results import ArtifactResults
from .reporting.claims import SHOWN
from .reporting.record_details import extract_points
from .reporting.sections import Verdict

MODELS = ("ucmf", "nlmf", "hyresnet-cf")
CLAIM = "GCF: at 5%, NLMF and HyResNet-CF learn clearer service structure than UCMF"


def make_trials(plan: Plan) -> list[Trial]:
    """Make the trials that export their embeddings: each model's first run."""
    return [
        trial
        for model in MODELS
        for trial in plan.make_study_trials(plan.main_attribute, model, (0.05, 0.3))
        if trial.array_hooks
    ]


def make_projections(job: ArtifactJob, store: Store) -> list[Projection]:
    """Make a t-SNE task for each finished trial."""
    return [
        Projection(trial, record.arrays["services"], record.arrays["embeddings"], job.plan.select_by_preset(None, 300))
        for trial in job.trials
        if (record := store.get(trial.key))
    ]


def load_points(job: ArtifactJob, store: Store) -> dict[str, Any]:
    """Load each projection, by its trial's key."""
    medians = job.data.observations.transpose().compute_user_medians()
    tasks = make_projections(job, store)
    return {task.trial.key: extract_points(record, medians) for task in tasks if (record := store.get(task.key))}


def plot_projections(results: ArtifactResults) -> plots.Plot:
    """Plot each projection, coloured by the services' median values."""
    rows = results.rows[results.rows.key.isin(results.details)]
    figure, all_axes = plots.create_panels(len(rows), rows.density.nunique(), 1.6, 0.5, projection="3d")
    medians = [median for key in rows.key for median in results.details[key].get("medians", ())]
    norm = LogNorm(*np.nanquantile(medians, [0.02, 0.98])) if medians else None
    for axes, (label, density, key) in zip(all_axes, rows[["label", "density", "key"]].to_numpy(), strict=True):
        projection = results.details[key]
        size = np.clip(1500 / len(projection["points"][0]), 0.5, 4)
        colours = {"c": projection.get("medians"), "norm": norm, "depthshade": False}
        dots = axes.scatter(*projection["points"], s=size, linewidths=0, rasterized=True, **colours)
        axes.set(title=f"{label}, {format_percent(density)}", xticks=[], yticks=[], zticks=[])
        axes.set_box_aspect(None, zoom=1.1)
    if medians:
        label, ticks = f"Service's median {plots.describe_attribute(results.attribute)}", LogLocator(subs=(1, 2, 5))
        aspect = figure.get_figwidth() / 0.1  # a tenth of an inch thick
        bar = figure.colorbar(dots, ax=all_axes, location="bottom", aspect=aspect, pad=0.02, ticks=ticks, format="%g")
        bar.set_label(label)
        bar.minorticks_off()
    text = "t-SNE of the services' latent factors, by model and density. The three axes have no unit."
    return plots.Plot(results.name, results.make_caption(text), figure)


def judge_claims(results: ArtifactResults) -> list[Verdict]:
    """List the paper's claim, which has no test."""
    return [Verdict(claim=CLAIM, outcome=SHOWN, summary="See Figure 7.", tests=[])]


ARTIFACTS = [
    ArtifactSpec(
        "gcf_fig7",
        "The services' latent factors",
        plot_projections,
        make_trials,
        judge_claims,
        make_tasks=make_projections,
        load_details=load_points,
    )
]

if __name__ == "__main__":
    from .cli import main

    main("gcf-factors")
