"""The lines, ticks, labels and files that `plot` and the papers' figures share."""

import io
import math
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from rich.cells import cell_len

from ..io.figure_fonts import apply_fallback_fonts, escape_missing_glyphs
from ..io.manifest import write_tracked_file

_LETTER_WIDTH = 0.62  # as a fraction of the font size
_HANDLE_LETTERS = 6  # the width of a legend's handle and its gaps


def plot_mean_line(axes: Axes, x: pd.Series, y: pd.Series, **style: Any) -> Line2D:
    """Plot the mean of `y` at each `x`, with one standard deviation as the error bar."""
    runs = y.groupby(x)
    return axes.errorbar(runs.mean().index, runs.mean(), runs.std().fillna(0), elinewidth=0.6, **style).lines[0]


def select_ticks(x: pd.Series, max_count: int = 7) -> list[float]:
    """Select the distinct values of `x`, or an evenly spaced subset of at most `max_count`."""
    values = np.unique(x).tolist()
    return values[:: math.ceil(len(values) / max_count)]


def wrap_label(label: str, width: int) -> str:
    """Wrap `label` to about `width` Latin letters. An East Asian character is as wide as two."""
    label = escape_missing_glyphs(label)
    return textwrap.fill(label, width * max(len(label), 1) // max(cell_len(label), 1))


def lay_out_legend(labels: Iterable[str], width_inches: float) -> tuple[list[str], int]:
    """Wrap `labels`, and return them with the number of columns that gives the fewest rows in `width_inches`."""
    font_size = FontProperties(size=matplotlib.rcParams["legend.fontsize"]).get_size_in_points()
    available_letters = width_inches * 72 / (_LETTER_WIDTH * font_size)
    wrapped = [wrap_label(label, max(int(available_letters) - 8, 8)) for label in labels]
    widths = [_HANDLE_LETTERS + max(map(cell_len, label.split("\n"))) for label in wrapped]

    def fits_width(row_count: int) -> bool:
        column_widths = [max(widths[start : start + row_count]) for start in range(0, len(widths), row_count)]
        return sum(column_widths) <= available_letters + 2

    row_count = next(filter(fits_width, range(1, len(wrapped))), len(wrapped))
    return wrapped, math.ceil(len(wrapped) / row_count)


def save_figure(figure: Figure, directory: Path, name: str) -> None:
    """Write `<name>.png` and `<name>.pdf`, without metadata that would differ between runs."""
    apply_fallback_fonts(figure)
    for suffix, metadata in ("png", {"Software": None}), ("pdf", {"CreationDate": None}):
        figure.savefig(content := io.BytesIO(), format=suffix, metadata=metadata)
        figure.set_layout_engine("none")  # compute the layout only once
        write_tracked_file(directory, f"{name}.{suffix}", content.getvalue())
