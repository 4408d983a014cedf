"""Tables that compare models: that of `qos evaluate`, and the papers' accuracy tables."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import pandas as pd

from ..data.ids import unescape_formula
from ..errors import InputError
from ..models.base import Model
from ..models.notation import format_value
from .legacy import add_labels
from .metric_names import COST_TITLES, FILTERED_METRICS, get_metric_title
from .metrics import HIGHER_IS_BETTER, NO_BEST
from .significance import ALPHA, SCOPE_NOTE, apply_holm_correction, compute_paired_p_value
from .tables import Table, format_percent, format_summary_column

UNAVAILABLE = "too few cells"
_TEXT_COLUMNS = ["data", "model", "variant", "label"]
_MIN_FALLBACK_SHARE = 0.5  # from this share on, a score describes the fall-back more than the model
_FALLBACK_NOTE = (
    " A result marked fall-back is not the model's own and is never bold: the median fall-back made that share of "
    "the predictions, as the model cannot predict for ids without training data."
)


def table(
    results: pd.DataFrame,
    metrics: Sequence[str] = ("mae", "rmse"),
    *,
    reference: str | Model | None = None,
    caption: str | None = None,
    name: str = "table",
    higher_is_better: Sequence[str] = (),
) -> Table:
    """Format results as a table: mean ± standard deviation over the runs, with the best in bold.

    Args:
        results: What `evaluate` returns, or a `results.csv` that pandas has read.
        metrics: Columns of `results`.
        reference: A model, or its label or name. Significant differences from it get a † (better) or a ‡ (worse).
        caption: Replaces the default, which names the data, protocol, recipe and runs.
        name: Its files' name, and its LaTeX label.
        higher_is_better: The custom metrics whose highest value is the best. The others are minimized.

    Returns:
        A table with `markdown()`, `latex()`, `html()` and `save(folder)`.

    Example:
        `qk.table(results, ["mae"], reference="Ours").latex()`
    """
    metrics = [metrics] if isinstance(metrics, str) else list(metrics)
    maximized = [higher_is_better] if isinstance(higher_is_better, str) else list(higher_is_better)
    rows = normalize_results(results, [*metrics, *maximized])
    reference = reference.label if isinstance(reference, Model) else reference
    if reference is not None and reference not in set(rows.label):
        matching_labels = rows.label[rows.model == reference.lower()].unique()
        if len(matching_labels) != 1:
            raise InputError(
                f"reference must be one of: {'; '.join(rows.label.unique())}. Received: reference={reference!r}."
            )
        reference = matching_labels[0]
    caption = build_caption(rows, metrics) if caption is None else caption
    return build_comparison_table(name, caption, rows, rows, metrics, reference, maximized)


def normalize_results(results: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Check that `results` has `metrics` and one row for each trial, and undo a round trip through CSV."""
    if not isinstance(results, pd.DataFrame) or not {*_TEXT_COLUMNS[:3], "density", "run", "key"} <= set(results):
        raise InputError(f"results must be the DataFrame of evaluate or of results.csv. Received: {results!r:.80}.")
    numeric = list(results.select_dtypes("number").columns)
    if unknown := [metric for metric in metrics if metric not in numeric]:
        raise InputError(f"There is no metric {unknown[0]!r}. metrics must be among {', '.join(numeric)}.")
    rows = results.copy()
    for name in rows.columns.intersection(_TEXT_COLUMNS):  # formulas were escaped, and labels parsed as numbers
        rows[name] = rows[name].map(lambda value: unescape_formula(str(value)), na_action="ignore")
    if "split" in rows and rows.split.isna().all():
        del rows["split"]
    elif "split" in rows:
        rows["split"] = rows.split.map(lambda name: unescape_formula(name) if isinstance(name, str) else name)
    condition = _get_condition_column(rows)
    rows = add_labels(rows).drop_duplicates(["label", "key", condition])
    if rows.duplicated(["label", "attribute", condition, "run"]).any() or len(rows.groupby(["data", "protocol"])) != 1:
        raise InputError("results must be of one dataset and protocol, with one row for each model and run.")
    return rows


def _get_condition_column(rows: pd.DataFrame) -> str:
    """Return the column whose values are a table's columns: the name of a custom split, or else the density."""
    return "split" if "split" in rows and rows.split.notna().any() else "density"


def get_default_metrics(results: pd.DataFrame) -> tuple[str, ...]:
    """Return the metrics of `qos evaluate`'s table: MAE and RMSE, any filtered ones, and a forecast's regret."""
    filtered = [name for name in FILTERED_METRICS if name in results and results[name].notna().any()]
    has_regret = "regret" in results and results.regret[results.protocol == "forecast"].notna().any()
    return ("mae", "rmse", *filtered, *(["regret"] if has_regret else []))


def build_caption(rows: pd.DataFrame, metrics: Sequence[str]) -> str:
    """Build a caption that names the dataset, protocol, recipes and run count."""
    recipes = rows.groupby("recipe", sort=False).label.unique() if "recipe" in rows else pd.Series()
    recipes = recipes.drop("outside", errors="ignore").sort_values(key=lambda labels: -labels.map(len), kind="stable")
    recipe_notes = [f", {recipe} recipe" for recipe in recipes.index[:1]]
    recipe_notes += [f" ({recipe} for {'; '.join(labels)})" for recipe, labels in recipes[1:].items()]
    if COST_TITLES.keys() >= set(metrics):
        subject = "Cost"
    else:
        subject = f"Test {get_metric_title(metrics[0]) if len(metrics) == 1 else 'error'}"
    condition = _get_condition_column(rows)
    caption = (
        f"{subject} on {rows.data.iloc[0]} by {'split' if condition == 'split' else 'training density'}, "
        f"{rows.protocol.iloc[0]} protocol{''.join(recipe_notes)}: "
        f"mean ± standard deviation of {rows.run.nunique()} run(s), the best in bold."
    )
    counts = rows.groupby(["label", "attribute", condition], sort=False).size()
    if len(incomplete_labels := counts[counts < rows.run.nunique()].index.unique("label")):
        caption += f" Some runs of {'; '.join(incomplete_labels)} are missing."
    if set(FILTERED_METRICS) & set(metrics) and "outlier_fraction" in rows:
        fractions = " or ".join(map(format_percent, rows.outlier_fraction.dropna().unique()))
        caption += (
            f" Filtered errors omit the test cells among the {fractions} of values that an isolation forest flags."
        )
    if {"train_seconds", "predict_seconds"} & set(metrics):
        caption += " Times exclude compilation."
    return caption


def build_comparison_table(
    name: str,
    caption: str,
    planned: pd.DataFrame,
    rows: pd.DataFrame,
    metrics: Sequence[str],
    reference: str | None,
    higher_is_better: Sequence[str] = (),
) -> Table:
    """Build a table with a row for each model, and a column for each attribute, density or split, and metric."""
    condition = _get_condition_column(planned)
    rows = rows.reindex(columns=list(dict.fromkeys([*rows.columns, *metrics, "fallback_share", condition])))
    if "rmse" in metrics and "rmse_of_mean" in rows:
        planned, rows, reference = _add_mean_rows(planned, rows, reference)
    models = planned.drop_duplicates("label").set_index("label")
    groups = dict(iter(rows.set_index("run").groupby(["attribute", condition, "label"])))
    columns, numbers = {}, []
    for trial, metric in product(planned.drop_duplicates(["attribute", condition]).to_dict("records"), metrics):
        attribute, level = trial["attribute"], trial[condition]
        model_rows = {label: groups.get((attribute, level, label), rows[:0]) for label in models.index}
        is_maximized = metric in (*HIGHER_IS_BETTER, *higher_is_better)
        column, statistics = _summarize_column(
            model_rows, metric, is_maximized, reference, "-" if trial["n_train"] else UNAVAILABLE
        )
        heading = [attribute.upper()] if planned.attribute.nunique() > 1 else []
        heading += [get_metric_title(metric)] if len(metrics) > 1 else []
        heading.append(format_percent(level) if condition == "density" else format_value(level))
        columns[" ".join(heading)] = column
        for label, row in statistics.items():
            model = models.loc[label, ["model", "variant"]]
            numbers.append({"attribute": attribute, **model, "density": trial["density"], condition: level, **row})
    if reference:
        caption += (
            f" † better and ‡ worse than {reference} (paired t-test, Holm's correction, p < {ALPHA}). {SCOPE_NOTE}"
        )
    if any("fallback_share" in row for row in numbers):
        caption += _FALLBACK_NOTE
    return Table(name, caption, pd.DataFrame(columns, dtype=object).rename_axis("Model"), pd.DataFrame(numbers))


def _summarize_column(
    model_rows: dict[str, pd.DataFrame], metric: str, is_maximized: bool, reference: str | None, missing: str
) -> tuple[pd.Series, dict[str, dict[str, Any]]]:
    """Return one column's text and its statistics, each by label. A model without results gets the text `missing`."""
    runs = {label: group[metric].astype(float) for label, group in model_rows.items()}
    has_best, is_count = metric not in NO_BEST, metric == "parameter_count"
    p_values = _compute_p_values(runs, reference) if reference and has_best and not is_count else {}
    marks = {}
    for label, p_value in p_values.items():
        if p_value < ALPHA:
            is_higher = (runs[label] - runs[str(reference)]).mean() > 0
            marks[label] = " †" if is_higher == is_maximized else " ‡"
    best = "highest" if is_maximized else "lowest"
    column = format_summary_column(runs, missing, best if has_best else None, marks, is_count)
    statistics: dict[str, dict[str, Any]] = {}
    for label, values in runs.items():
        statistics[label] = {"metric": metric, "mean": values.mean(), "sd": values.std(), "runs": values.count()}
        statistics[label] |= {"p_holm": p_values.get(label), "label": label} if reference else {"label": label}
        fallback_share = model_rows[label].fallback_share.astype(float).fillna(0).mean()
        if fallback_share >= _MIN_FALLBACK_SHARE and values.count() and metric not in COST_TITLES:
            column[label] = f"{column[label]} ({fallback_share:.0%} fall-back)"  # a plain str, so not bold
            statistics[label]["fallback_share"] = fallback_share
    return column, statistics


def _add_mean_rows(
    planned: pd.DataFrame, rows: pd.DataFrame, reference: str | None
) -> tuple[pd.DataFrame, pd.DataFrame, str | None]:
    """Give a model with a distribution two rows, as its median minimizes MAE and its mean minimizes RMSE."""
    means = rows[rows.rmse_of_mean.notna()]
    median_labels = {label: f"{label} (median)" for label in means.label}

    def append_mean_rows(table: pd.DataFrame, mean_rows: pd.DataFrame) -> pd.DataFrame:
        mean_rows = mean_rows.assign(
            label=mean_rows.label + " (mean)", variant=(mean_rows.variant + " (mean)").str.strip()
        )
        return pd.concat([table.replace({"label": median_labels}), mean_rows]).sort_index(kind="stable")

    identifiers = means.filter(["attribute", "density", "split", "run", "label", "variant", "fallback_share"])
    errors = identifiers.assign(mae=means.mae_of_mean, rmse=means.rmse_of_mean)
    return (
        append_mean_rows(planned, planned[planned.label.isin(median_labels)]),
        append_mean_rows(rows, errors),
        median_labels.get(reference, reference),
    )


def _compute_p_values(runs: dict[str, pd.Series], reference: str) -> dict[str, float]:
    others = [label for label in runs if label != reference]
    p_values = [compute_paired_p_value(runs[label], runs[reference]) for label in others]
    return dict(zip(others, apply_holm_correction(p_values), strict=True))
