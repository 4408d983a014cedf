"""Boxes, arrows and matrices, for the diagrams."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

Layer = dict[str, Any]

ARROW_STYLE: dict[str, Any] = {
    "arrowstyle": "-|>",
    "mutation_scale": 5,
    "color": "#555555",
    "linewidth": 0.7,
    "shrinkA": 0,
    "shrinkB": 0,
}
_FILLS = {"InputLayer": "#EEEEEE", "Embedding": "#F6E3B4", "Dense": "#CDE5F5", "Dropout": "#FFFFFF"}
_OTHER_FILL, _CRU_FILL = "#CDEBDD", "#F5D5C8"
# The horizontal and vertical margin of a label, in font sizes: its frame, and half of a gap or of an arrow.
_MARGINS = np.array([0.5, 0.6])


@dataclass(frozen=True)
class Box:
    """A layer or a group of layers in a diagram. `inputs` holds the indices of the boxes that feed it."""

    text: str
    fill: str
    inputs: list[int]
    is_input: bool


def draw_box(axes: Axes, x: float, y: float, text: str, fill: str) -> Any:
    """Draw `text` in a rounded box centred on (`x`, `y`), and return the text artist."""
    frame = {"boxstyle": "round,pad=0.25", "facecolor": fill, "edgecolor": "#555555", "linewidth": 0.6}
    return axes.text(x, y, text, ha="center", va="center", color="black", bbox=frame, zorder=3, in_layout=False)


def shrink_labels_to_fit(figure: Figure) -> None:
    """Reduce the font size of the boxes until each lies inside the figure and overlaps no other."""
    figure.draw_without_rendering()
    labels = [text for axes in figure.axes for text in axes.texts if text.get_bbox_patch()]
    corners = np.array([label.get_window_extent().get_points() for label in labels])
    points = labels[0].get_fontproperties().get_size_in_points()
    centres, half_sizes = corners.mean(axis=1), np.ptp(corners, axis=1) / 2 + _MARGINS * points * figure.dpi / 72
    first, second = np.triu_indices(len(labels), 1)
    between = (np.abs(centres[first] - centres[second]) / (half_sizes[first] + half_sizes[second])).max(axis=1)
    to_edge = np.minimum(centres, figure.bbox.size - centres) / half_sizes
    for label in labels:
        label.set_fontsize(points * min(1, between.min(), to_edge.min()))


def draw_arrow(axes: Axes, start: Any, end: Any, route: str = "arc3") -> None:
    """Draw an arrow between two artists from `draw_box`. `route` is a Matplotlib connection style."""
    ends: Any = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch(), "connectionstyle": route}
    axes.add_artist(FancyArrowPatch(start.get_position(), end.get_position(), **ends, **ARROW_STYLE))


def make_layer_boxes(layers: Sequence[Layer]) -> dict[int, Box]:
    """Make a box for each layer, keyed by the layer's index."""
    # A constant is built on zeros of another tensor's shape. It takes nothing from it, so no arrow leads there.
    visible = {index: layer for index, layer in enumerate(layers) if layer["kind"] != "ZerosLike"}
    return {
        index: Box(
            format_layer_label(layer),
            _FILLS.get(layer["kind"], _OTHER_FILL),
            [source for source in layer["after"] if source in visible],
            not layer["after"],
        )
        for index, layer in visible.items()
    }


def make_folded_boxes(layers: Sequence[Layer]) -> dict[int, Box]:
    """Make layer boxes, with each dropout merged into the preceding box and one box for each CRU."""
    boxes: dict[int, Box] = {}
    enclosing_box: dict[int, int] = {}  # the box that holds a layer which has none of its own
    for index, box in make_layer_boxes(layers).items():
        kind, inputs = layers[index]["kind"], [enclosing_box.get(source, source) for source in box.inputs]
        if kind not in ("Dropout", "Add", "ReLU"):
            boxes[index] = replace(box, inputs=inputs)
            continue
        enclosing_box[index], first = min(inputs), boxes[min(inputs)]
        if kind == "Dropout":
            boxes[min(inputs)] = replace(first, text=f"{first.text}\n{box.text}")
        elif kind == "Add":
            del boxes[max(inputs)]
            text = "\n".join([f"CRU {layers[index]['width']}", *first.text.splitlines()[1:]])
            boxes[min(inputs)] = replace(first, text=text, fill=_CRU_FILL)
    return boxes


def draw_network(axes: Axes, boxes: dict[int, Box]) -> None:
    """Draw a model's graph with its inputs at the bottom, and each box near those that feed it."""
    input_boxes = sorted(
        (index for index, box in boxes.items() if box.is_input), key=lambda n: boxes[n].text, reverse=True
    )
    positions = {index: (2 * order + 1.0 - len(input_boxes), 0) for order, index in enumerate(input_boxes)}
    for index in sorted(boxes, key=lambda index: not boxes[index].text.startswith("Embedding")):
        if sources := [positions[source] for source in boxes[index].inputs if source in positions]:
            column, row = round(float(np.mean([x for x, _ in sources]))), 1 + max(y for _, y in sources)
            # A displaced box that merges two branches takes the next row, which is clear for their arrows.
            side, rise = (1 if column > 0 else -1), int(len(sources) > 1)
            cells = [(column, row), *((column + side * step, row + rise) for step in range(1, len(boxes)))]
            positions[index] = next(cell for cell in cells if cell not in positions.values())
    for index, box in boxes.items():
        for constant in set(box.inputs) - set(positions):
            positions[constant] = positions[index][0] - 1, positions[index][1] - 1
    artists = {index: draw_box(axes, *positions[index], box.text, box.fill) for index, box in boxes.items()}
    for index, box in boxes.items():
        for source in box.inputs:
            (x0, y0), (x1, y1) = positions[source], positions[index]
            is_blocked = x0 == x1 and any((x0, y) in positions.values() for y in range(y0 + 1, y1))
            is_elbow = abs(x1 - x0) > 1 and y1 - y0 > 1
            route = "angle,angleA=90,angleB=0,rad=10" if is_elbow else "arc3,rad=0.9" if is_blocked else "arc3"
            draw_arrow(axes, artists[source], artists[index], route)
    columns, rows = zip(*positions.values(), strict=True)
    margin = 0.55 if len(set(columns)) > 3 or len(boxes) > 14 else 0.95
    axes.set(xlim=(min(columns) - margin, max(columns) + margin), ylim=(-0.5, max(rows) + 0.5))
    axes.set_axis_off()


def format_layer_label(layer: Layer) -> str:
    """Return the text of a layer's box."""
    kind, name = layer["kind"], layer["name"]
    if kind == "InputLayer":
        return name if layer["width"] == 1 else f"{name} ({layer['width']})"
    if kind == "Dropout":
        return f"Dropout {layer['rate']:g}"
    if kind == "Embedding":
        return f"{'Weight' if name.endswith('weight') else 'Embedding'} {layer['width']}"
    if kind == "Dense":
        activation = ", ReLU" if layer["activation"] == "relu" else ""
        return "w0" if name == "w0" else f"Dense {layer['width']}{activation}"
    return kind


def draw_matrix(
    axes: Axes, values: np.ndarray, is_shaded: np.ndarray, rows: Sequence[str], columns: Sequence[str]
) -> None:
    """Draw a grid of `values`, with "?" for NaN and shading where `is_shaded` is set."""
    axes.pcolormesh(is_shaded, cmap="Blues", vmin=0, vmax=3.5, edgecolors="#888888", linewidth=0.5)
    for (row, column), value in np.ndenumerate(values):
        text = "?" if np.isnan(value) else f"{value:g}"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", fontsize="small", color="black")
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.grid(False)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.set(aspect="equal", ylim=(len(rows), 0), frame_on=False)
