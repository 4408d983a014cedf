"""EFM Tables 1 and 2: the dataset, and MAE and RMSE at 10% and 90%."""

from itertools import product
from typing import Any

import pandas as pd

from qos_keras.evaluation.store import Store
from qos_keras.evaluation.tables import Table, format_percent
from qos_keras.evaluation.trial import Trial
from qos_keras.models.registry import get_title

from .artifacts import ArtifactJob, ArtifactSpec
from .gcf_accuracy import MEDIANS
from .plan import Plan
from .plotting import plots
from .reporting import published
from .reporting.artifact_results import ArtifactResults
from .reporting.claims import Inequality, compare_means, judge_claim, select_runs
from .reporting.sections import Verdict

BASELINES = ("umean", "imean", "upcc", "ipcc", "uipcc", "pmf", "nmf", "nimf")
MODELS = (*MEDIANS, *BASELINES, "efm", "efm-l1")
METRICS = ("mae", "rmse")
CLAIMS = {
    "efm": "EFM: it beats all eight baselines on MAE and RMSE, for both attributes",
    "efm-l1": "EFM: the same, with absolute loss in place of the paper's (EFM-L1)",
}
# The text beside the paper's Table 1, which counts failed calls as records.
PUBLISHED = {"Users": "339", "Services": "5,825", "Records": "1,974,675", "Range": "0 to 20 s; 0 to 1000 kbps"}


def make_trials(plan: Plan) -> list[Trial]:
    """Make the trials of EFM and the baselines at 10% and 90%."""
    return [
        trial for attribute in plan.attributes for trial in plan.make_comparison_trials(attribute, MODELS, (0.1, 0.9))
    ]


def compute_statistics(job: ArtifactJob, store: Store) -> dict[str, Any]:
    """Compute and format the statistics of Table 1, by attribute."""
    columns = {}
    for attribute in job.plan.attributes:
        pairs, unit = job.plan.load_data(attribute).observations, plots.UNITS[attribute]
        value = pd.Series(pairs.value)
        counts = {"Users": pd.unique(pairs.user).size, "Services": pd.unique(pairs.service).size, "Records": len(pairs)}
        summary = {"Mean": value.mean(), "Median": value.median(), "Standard deviation": value.std()}
        columns[plots.ATTRIBUTES[attribute].capitalize()] = (
            {name: f"{count:,}" for name, count in counts.items()}
            | {"Range": f"{value.min():g} to {value.max():g} {unit}"}
            | {name: f"{number:.4g} {unit}" for name, number in summary.items()}
        )
    return columns


def make_dataset_table(results: ArtifactResults) -> Table:
    """Tabulate the dataset's statistics, with the published ones if it has WS-DREAM's layout."""
    published_column = (
        {"Published, whole matrix": PUBLISHED} if results.sources[results.attribute].layout == "wsdream" else {}
    )
    cells = pd.DataFrame(results.details | published_column).fillna("-").rename_axis("Statistic")
    return Table(results.name, results.make_caption("Statistics of the positive cells."), cells)


def make_error_table(results: ArtifactResults) -> Table:
    """Tabulate MAE and RMSE by attribute and density, with the published results."""
    text = "Error of response time (RT, s) and throughput (TP, kbps) by density: mean ± standard deviation."
    table = results.make_comparison_table(text, METRICS)
    for attribute in results.sources:
        prefix = f"{attribute.upper()} " if len(results.sources) > 1 else ""
        table = published.add_published_columns(table, published.select_comparable(results, attribute), METRICS, prefix)
    return table


def judge_claims(results: ArtifactResults) -> list[Verdict]:
    """Test that EFM, with either loss, beats every baseline."""
    rows, densities = results.default_rows, sorted(set(results.rows.density))

    def compare_baselines(model: str, attribute: str, metric: str) -> list[Inequality]:
        return [
            compare_means(
                f"{get_title(model)} < {get_title(baseline)} in {attribute.upper()} {metric.upper()} "
                f"at {format_percent(density)}",
                select_runs(rows, metric, attribute=attribute, density=density, model=model),
                select_runs(rows, metric, attribute=attribute, density=density, model=baseline),
            )
            for density, baseline in product(densities, BASELINES)
        ]

    return [
        judge_claim(
            claim,
            {
                f"{get_title(model)}'s {metric.upper()} of {name}, relative to each baseline's at each density": (
                    compare_baselines(model, attribute, metric)
                )
                for (attribute, name), metric in product(plots.ATTRIBUTES.items(), METRICS)
            },
        )
        for model, claim in CLAIMS.items()
    ]


ARTIFACTS = [
    ArtifactSpec("efm_table1", "The dataset", make_dataset_table, load_details=compute_statistics),
    ArtifactSpec(
        "efm_table2", "MAE and RMSE, at a low and a high density", make_error_table, make_trials, judge_claims
    ),
]

if __name__ == "__main__":
    from .cli import main

    main("efm-accuracy")
