"""Published results, and the conditions under which they are comparable with ours."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from qos_keras.data.dataset import WSDREAM_SHAPE
from qos_keras.evaluation.tables import Table, choose_decimals, format_percent
from qos_keras.models import registry

from .artifact_results import ArtifactResults

SOURCES = {
    "gcf": "Ma, Shan and Qi (2018)",
    "toolkit": "the WS-DREAM toolkit's results",
    "toolkit-time": "the WS-DREAM toolkit's results on dataset#2, means of 20 runs",
    "plres": "Table 3 of Zhang et al. (2021), whose epochs were chosen on test cells",
    "fsnet": "Table I of the FSNet paper (ICWS 2023)",
}
# One run over the six densities, on unstated hardware (GCF, Section 4.2).
GCF_MINUTES = {
    "upcc": 12,
    "ipcc": 13,
    "uipcc": 15,
    "ucmf": 18,
    "nlmf": 19,
    "dnn-cf": 27,
    "resnet-cf": 42,
    "hyresnet-cf": 53,
}

POSITIVE_CELLS = 1_873_838  # of the whole response-time matrix; the GCF paper's densities are shares of these
_TOLERANCE = 0.06


@cache
def load_published_results(file_name: str = "published.csv") -> pd.DataFrame:
    """Load published results, by default on dataset#1. `round` is "mean", or "0" for the toolkit's first round."""
    return pd.read_csv(Path(__file__).with_name(file_name), dtype={"round": str})


def select_comparable(results: ArtifactResults, attribute: str | None = None) -> pd.DataFrame:
    """Select the published results with the same data, models, densities and training size as `results`."""
    published, attribute = load_published_results(), attribute or results.attribute
    trials = results.planned.query("attribute == @attribute and not protocol.str.startswith('cold')", engine="python")
    n_train = published.density.map(dict(zip(trials.density, trials.n_train, strict=True))).astype(float)
    population = np.where(published.source == "gcf", POSITIVE_CELLS, math.prod(WSDREAM_SHAPE))
    return published[
        (results.sources[attribute].layout == "wsdream")
        & (published["round"] == "mean")
        & (published.attribute == attribute)
        & published.model.isin(trials.model)
        & ((n_train / (published.density * population) - 1).abs() <= _TOLERANCE)
    ]


def select_filtered(results: ArtifactResults) -> pd.DataFrame:
    """Select the published results without outliers, at the densities of `results`, if those use dataset#1."""
    published = load_published_results("published-filtered.csv")
    densities = results.planned.density[results.planned.n_train > 0]
    return published[(results.sources[results.attribute].layout == "wsdream") & published.density.isin(densities)]


def select_temporal(results: ArtifactResults) -> pd.DataFrame:
    """Select the toolkit's results on dataset#2 for the models and densities of `results`, if they use that data."""
    published = load_published_results("published-time.csv")
    trials = results.planned[results.planned.n_train > 0]
    return published[
        (results.sources[results.attribute].layout == "wsdream2")
        & (published.attribute == results.attribute)
        & published.model.isin(trials.model)
        & published.density.isin(trials.density)
    ]


def add_published_columns(table: Table, published: pd.DataFrame, metrics: Sequence[str], prefix: str = "") -> Table:
    """Insert a column of `published` results after each matching column of a comparison table, and cite them."""
    cells, numbers, cited_sources = table.cells.copy(), table.numbers, set()
    assert numbers is not None
    for metric in metrics:
        for density, group in published.dropna(subset=metric).groupby("density"):
            heading = prefix + (f"{metric.upper()} " if len(metrics) > 1 else "") + format_percent(float(str(density)))
            decimals = choose_decimals(group[metric])
            texts = {
                registry.get_title(row["model"]): f"{row[metric]:.{decimals}f}"
                + (f" ± {row['mae_sd']:.{decimals}f}" if metric == "mae" and pd.notna(row.get("mae_sd")) else "")
                for _, row in group.iterrows()
            }
            cells = cells.reindex(list(dict.fromkeys([*cells.index, *texts])), fill_value="-")
            cells.insert(
                list(cells.columns).index(heading) + 1,
                f"{heading} published",
                [texts.get(row, "-") for row in cells.index],
            )
            cited_sources |= set(group.source)
    if not cited_sources:
        return table
    long_form = (
        published.melt(["attribute", "model", "density"], list(metrics), "metric", "published")
        .dropna()
        .assign(variant="")
    )
    numbers = (
        pd.concat([numbers, long_form])
        .groupby(["attribute", "model", "variant", "density", "metric"], sort=False)
        .first()
    )
    scope = "" if "toolkit-time" in cited_sources else "on the whole matrix, "
    credit = f" Published results are {scope}from {'; '.join(SOURCES[source] for source in sorted(cited_sources))}."
    return replace(
        table,
        cells=cells,
        numbers=numbers.reset_index(),
        caption=table.caption if credit in table.caption else table.caption + credit,
    )
