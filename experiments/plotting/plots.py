"""Panels, lines and legends, laid out for the figure size. Captions are not drawn into figures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator
from pandas.api.typing import SeriesGroupBy

from qos_keras.evaluation.figure_parts import lay_out_legend, plot_mean_line, save_figure, select_ticks
from qos_keras.evaluation.figure_style import create_figure
from qos_keras.evaluation.tables import escape_latex
from qos_keras.io.manifest import write_tracked_file

UNITS = {"rt": "s", "tp": "kbps"}
ATTRIBUTES = {"rt": "response time", "tp": "throughput"}

_METRIC_LABELS = {"nmae": "NMAE", "epoch_ms": "Epoch (ms)"}
_MAX_ONE_COLUMN_WIDTH = 5.0  # inches. LaTeX sets a wider figure across the page
# An axis is broken if this share of the curves lies below a gap, and the gap takes this share of their whole range.
_MIN_MAJORITY, _MIN_GAP = 0.7, 0.25
_BREAK_HEIGHT = 0.9  # in tick intervals
_BREAK_STYLE: dict[str, Any] = {"marker": [(-1, -0.4), (1, 0.4)], "markersize": 6, "linestyle": ""}


@dataclass(frozen=True)
class Plot:
    """A figure with its file name and caption."""

    name: str
    caption: str
    figure: Figure

    def latex(self) -> str:
        """Return a LaTeX environment that includes the PDF under its caption."""
        kind = "figure" if self.figure.get_figwidth() <= _MAX_ONE_COLUMN_WIDTH else "figure*"
        lines = (
            rf"\begin{{{kind}}}",
            r"\centering",
            rf"\includegraphics{{{self.name}.pdf}}",
            rf"\caption{{{escape_latex(self.caption)}}}",
            rf"\label{{fig:{self.name}}}",
            rf"\end{{{kind}}}",
        )
        return "\n".join(lines) + "\n"

    def save(self, directory: Path) -> None:
        """Write the figure to `directory` as PNG and PDF, with its LaTeX environment."""
        if matplotlib.rcParams["text.usetex"]:
            for text in set(self.figure.findobj(matplotlib.text.Text)):
                text.set_text(escape_latex(text.get_text()))  # a per cent sign would start a comment
        save_figure(self.figure, directory, self.name)
        write_tracked_file(directory, f"{self.name}.tex", self.latex())


def create_panels(
    count: int, columns: int, row_height: float, extra_height: float = 0.0, x_label: str = "", **options: Any
) -> tuple[Figure, list[Any]]:
    """Create a figure of `count` panels.

    Args:
        count: The number of panels.
        columns: The panels in a row. If the style fixes the figure size, the grid is chosen to suit that instead.
        row_height: In inches.
        extra_height: The height for a legend, in inches.
        x_label: The x label of the lowest panel in each column.
        **options: Passed to `Figure.add_subplot`.
    """
    columns = min(columns, count)
    figure = create_figure(needed_height := row_height * math.ceil(count / columns) + extra_height)
    width, height = figure.get_size_inches()
    if height != needed_height:
        divisors = [index for index in range(1, count + 1) if count % index == 0]
        columns = min(divisors, key=lambda index: abs(math.log(width / index / (height * index / count) / 1.2)))
    panels = [figure.add_subplot(math.ceil(count / columns), columns, index + 1, **options) for index in range(count)]
    for axes in panels[-columns:]:
        axes.set_xlabel(x_label)
    return figure, panels


def describe_attribute(attribute: str) -> str:
    """Return the attribute's name with its unit."""
    return f"{ATTRIBUTES[attribute]} ({UNITS[attribute]})"


def format_metric_label(metric: str, attribute: str) -> str:
    """Return the axis label of `metric`, with its unit where it has one."""
    return _METRIC_LABELS.get(metric, f"{metric.upper()} ({UNITS[attribute]})")


def plot_metrics(
    rows: pd.DataFrame, metrics: Sequence[str], x_label: str, styles: dict[str, dict[str, Any]], panel_height: float
) -> Figure:
    """Plot a panel for each metric, with a line of means and standard deviations for each label.

    Args:
        rows: Trials, with the columns `x`, `label`, `attribute` and `metrics`.
        metrics: The y columns.
        x_label: The label of the x axis.
        styles: The line properties of each label, in the order of the legend.
        panel_height: In inches.
    """
    figure, panels = create_panels(len(metrics), 1, panel_height, 0.4, x_label)
    handles = {}
    for axes, metric in zip(panels, metrics, strict=True):
        for label, style in styles.items():
            line = rows[rows.label == label]
            handles[label] = plot_mean_line(axes, line.x, line[metric], **style)
        axes.set(xticks=select_ticks(rows.x, 10), ylabel=format_metric_label(metric, rows.attribute.iloc[0]))
        break_y_axis(axes, rows.groupby(["label", "x"])[metric])
    add_legend(figure, handles)
    return figure


def break_y_axis(axes: Axes, runs: SeriesGroupBy) -> None:
    """Omit an empty range of y below a few curves that are far above the rest. Both sides keep one scale.

    Args:
        axes: The panel.
        runs: Its values, grouped by label and x.
    """
    means, deviations = runs.mean(), runs.std().fillna(0)
    bottoms = (means - deviations).groupby("label").min().sort_values()
    tops = (means + deviations).groupby("label").max()[bottoms.index].cummax()
    gaps = (bottoms - tops.shift()).iloc[math.ceil(_MIN_MAJORITY * len(bottoms)) :]
    if not gaps.max() > _MIN_GAP * (span := tops.max() - bottoms.min()):
        return
    gap_end = bottoms[str(gaps.idxmax())]
    step = np.diff(MaxNLocator(9, steps=[1, 2, 5, 10]).tick_values(0, span - gaps.max()))[0]
    start, end = step * np.ceil((gap_end - gaps.max()) / step), step * np.floor(gap_end / step)
    if end - start < 1.5 * step:
        return
    omitted = end - start - _BREAK_HEIGHT * step

    def compress(y: Any) -> Any:
        return y - np.interp(y, [start, end], [0, omitted])

    def expand(y: Any) -> Any:
        return y + np.interp(y, [start, end - omitted], [0, omitted])

    axes.set_yscale("function", functions=(compress, expand))
    ticks = np.r_[np.arange(start, bottoms.min() - step, -step)[::-1], np.arange(end, tops.max() + step, step)]
    axes.yaxis.set_major_locator(FixedLocator(ticks.tolist()))
    edges = np.interp([0.35, 0.65], [0, 1], [start, end])
    overlay: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "clip_on": False, "zorder": 3}
    axes.plot([0, 0], edges, color=axes.get_facecolor(), linewidth=2, solid_capstyle="butt", **overlay)
    axes.plot([0, 0], edges, color=axes.spines["left"].get_edgecolor(), **_BREAK_STYLE, **overlay)


def add_legend(figure: Figure, handles: dict[str, Any]) -> None:
    """Add a legend above the panels, in as few rows as the width allows."""
    labels, column_count = lay_out_legend(handles, figure.get_figwidth())
    figure.legend(list(handles.values()), labels, loc="outside upper center", ncols=column_count)
