"""A metric against the density, the split or a setting, with a line for each model."""

import json
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..errors import InputError
from ..io.figure_fonts import apply_fallback_fonts, escape_missing_glyphs
from ..models.notation import format_value, split_top_level
from ..models.registry import get_title
from .comparison import normalize_results
from .figure_parts import lay_out_legend, plot_mean_line, select_ticks
from .figure_style import COLUMN_WIDTH, apply_style
from .metric_names import get_metric_title
from .palette import assign_line_styles
from .tables import format_percent

_AXES_HEIGHT, _LEGEND_ROW_HEIGHT = 2.2, 0.125  # inches
_MIN_LOG_RATIO = 8  # of the largest x to the smallest


def plot(results: pd.DataFrame, x: str = "density", y: str = "mae", ax: Axes | None = None) -> Axes:
    """Plot the mean of a metric over the runs, with one standard deviation, in the style of the papers' figures.

    Args:
        results: What `evaluate` returns, or a `results.csv` that pandas has read.
        x: `density`, `split`, another column, or a setting. Models that differ only in that setting share a line,
            and a model without it is a horizontal line.
        y: A numeric column of `results`.
        ax: The axes to draw on. The default is a new pyplot figure, one column wide.

    Returns:
        The axes. `figure.savefig` writes them to a file.

    Example:
        `qk.plot(results, x="latent", y="rmse").figure.savefig("latent.pdf")`
    """
    rows = tabulate_lines(results, x, y)
    with apply_style():
        if ax is None:
            from matplotlib import pyplot  # selects a GUI back end, which a command does not need

            ax = pyplot.subplots(figsize=(COLUMN_WIDTH, compute_figure_height(rows)), layout="constrained")[1]
        draw_lines(ax, rows, x, y)
    return ax


def tabulate_lines(results: pd.DataFrame, x: str, y: str) -> pd.DataFrame:
    """Return the trials with the columns `x` and `y`, and with the name of each one's line as `label`."""
    rows = normalize_results(results, [y])
    if rows.attribute.nunique() > 1:
        raise InputError(f"A plot takes the results of one attribute. Received: {rows.attribute.unique().tolist()}.")
    rows = rows[rows[y].notna()].reset_index(drop=True)
    if rows.empty:
        raise InputError(f"No trial has a value of y={y!r}.")
    if x in rows:
        x_values = (100 * rows.density).round(6) if x == "density" else rows[x]
    else:
        x_values = _read_setting(rows, x)
        rows = _merge_variants(rows, x)
    # Trials under different conditions are never averaged.
    if "split" in rows and x != "split":
        conditions = rows.split.map(format_value)
    else:
        conditions = rows.density.map(format_percent) if x not in ("density", "split", "n_train") else pd.Series()
    if conditions.nunique() > 1:
        rows = rows.assign(label=rows.label + " (" + conditions + ")", variant=conditions)
    return rows.assign(x=x_values, y=rows[y].astype(float))[["label", "model", "variant", "x", "y"]]


def compute_figure_height(lines: pd.DataFrame) -> float:
    """Compute the height in inches of a one-column figure with the legend of `lines`."""
    labels, column_count = lay_out_legend(lines.label.unique(), 0.85 * COLUMN_WIDTH)
    return _AXES_HEIGHT + _LEGEND_ROW_HEIGHT * sum(label.count("\n") + 1 for label in labels) / column_count


def draw_lines(axes: Axes, lines: pd.DataFrame, x: str, y: str) -> None:
    """Draw a table from `tabulate_lines`, with its axis labels and legend. Call it under `apply_style`."""
    x_values = lines.x.dropna()
    if all(isinstance(value, int | float) and not isinstance(value, bool) for value in x_values.tolist()):
        positions = lines.x.astype(float)
        ticks = select_ticks(positions.dropna())
        tick_labels = [f"{tick:.4g}" if abs(tick) < 1000 else f"{tick:,.0f}" for tick in ticks]
        if _is_geometric(np.unique(positions.dropna())):
            axes.set_xscale("log")
            axes.tick_params("x", which="minor", bottom=False, labelbottom=False)
    else:
        codes, categories = pd.factorize(lines.x.map(format_value, na_action="ignore"))
        positions = pd.Series(codes, lines.index).where(codes >= 0)
        ticks, tick_labels = list(range(len(categories))), list(map(escape_missing_glyphs, categories))

    styles, handles = assign_line_styles(lines), {}
    for label, line in lines.groupby("label", sort=False):
        style = styles[str(label)]
        if line.x.isna().all():
            handles[str(label)] = axes.axhline(line.y.mean(), color=style["color"], linestyle=":")
        else:
            handles[str(label)] = plot_mean_line(axes, positions[line.index], line.y, **style)
        handles[str(label)].set_label(str(label))
    axes.set_xticks(ticks, tick_labels, parse_math=False)
    axes.set_xlabel("Density (%)" if x == "density" else x, parse_math=False)
    axes.set_ylabel(get_metric_title(y), parse_math=False)
    labels, column_count = lay_out_legend(handles, axes.bbox.width / axes.figure.dpi)
    axes.legend(list(handles.values()), labels, loc="lower center", bbox_to_anchor=(0.5, 1.02), ncols=column_count)
    apply_fallback_fonts(axes)


def _read_setting(rows: pd.DataFrame, name: str) -> pd.Series:
    """Read each trial's resolved value of a setting, or None if its model lacks it."""
    all_settings: list[dict[str, Any]] = [json.loads(text) for text in rows.settings]
    values = [settings.get(name) for settings in all_settings]
    if all(value is None for value in values):
        names = dict.fromkeys(setting for settings in all_settings for setting in settings)
        raise InputError(f"x must be a column of results, or a setting among {list(names)}. Received: x={name!r}.")
    return pd.Series([tuple(value) if isinstance(value, list) else value for value in values], dtype=object)


def _merge_variants(rows: pd.DataFrame, setting: str) -> pd.DataFrame:
    """Give one label to the models that differ only in a fixed value of `setting`."""
    rows = rows.assign(variant=rows.variant.map(lambda variant: _remove_setting(variant, setting)))
    labels, prefixes = rows.label.copy(), rows.label.str.partition(",")[0]
    for (model, variant), group in rows.groupby(["model", "variant"], sort=False):
        if group.label.nunique() == 1:
            continue
        title, prefix = get_title(str(model)), prefixes[group.index[0]]
        if prefix != title and prefixes.index[prefixes == prefix].equals(group.index):
            labels[group.index] = prefix  # "Ours" for "Ours, size 2" and "Ours, size 8"
        else:
            labels[group.index] = f"{title}, {variant}" if variant else title
    return rows.assign(label=labels)


def _remove_setting(variant: str, setting: str) -> str:
    """Remove `setting` from a variant's text, unless it is searched. Sort the rest, so that equal settings match."""
    pieces = sorted(split_top_level(variant))
    return ", ".join(piece for piece in pieces if not piece.startswith(f"{setting}=") or "|" in piece)


def _is_geometric(values: np.ndarray) -> bool:
    """Return whether sorted `values` span a wide range, and are more evenly spaced on a log scale."""
    if len(values) < 3 or values[0] <= 0 or values[-1] < _MIN_LOG_RATIO * values[0]:
        return False
    linear_gaps, log_gaps = np.diff(values), np.diff(np.log(values))
    return bool(log_gaps.std() / log_gaps.mean() < linear_gaps.std() / linear_gaps.mean())
