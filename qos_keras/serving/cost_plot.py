"""A heat map of the cost of each pair."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import LogFormatter

from ..io.figure_fonts import apply_fallback_fonts, escape_missing_glyphs

_MAX_LABEL_COUNT = 40  # on an axis


def plot_costs(
    chunks: Iterable[pd.DataFrame], users: pd.Index, services: pd.Index, is_higher_better: bool, ax: Axes | None
) -> Axes:
    """Draw the rankings in `chunks` with a row for each user, and mark the pairs that are measured or down."""
    cost = np.full((len(users), len(services)), np.nan, "float32")
    is_measured, is_down = np.zeros((2, *cost.shape), bool)
    for chunk in chunks:
        cells = users.get_indexer(pd.Index(chunk.user)), services.get_indexer(pd.Index(chunk.service))
        cost[cells], is_measured[cells], is_down[cells] = chunk.cost.abs(), chunk.probes > 0, chunk.reason == "down"

    ax = ax or pyplot.subplots(figsize=(8, 5), layout="constrained")[1]
    colormap = "viridis" if is_higher_better else "viridis_r"  # light is good
    image = ax.imshow(
        cost, colormap, LogNorm() if np.nanmin(cost) > 0 else None, aspect="auto", interpolation="nearest"
    )
    label = "Expected throughput of a call" if is_higher_better else "Expected cost of a call"
    ax.figure.colorbar(image, ax=ax, label=label, format="{x:g}").ax.yaxis.set_minor_formatter(
        LogFormatter(minor_thresholds=(2, 0.5))
    )
    size = float(np.clip(150 / max(cost.shape), 0.3, 8))
    markers = ("measured", is_measured & ~is_down, "o", "white", size / 1.5), ("down", is_down, "X", "red", size * 1.5)
    for name, is_marked, marker, color, marker_size in markers:
        rows, columns = np.nonzero(is_marked)
        (line,) = ax.plot(columns, rows, marker, color=color, markersize=marker_size, label=name)
        line.set(markeredgecolor="black", markeredgewidth=size / 16, rasterized=True)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, markerscale=8 / size)
    for axis, ids, rotation in (ax.xaxis, services, 90), (ax.yaxis, users, 0):
        ticks = np.arange(0, len(ids), -(-len(ids) // _MAX_LABEL_COUNT))
        axis.set_ticks(
            ticks, ids[ticks].map(escape_missing_glyphs), rotation=rotation, fontsize="small", parse_math=False
        )
    ax.set(xlabel="Service", ylabel="User")
    apply_fallback_fonts(ax)
    return ax
