"""GCF Table 1 and Figures 1 to 4, and EFM Figures 1 to 3: the models as built, and examples with invented values."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.patches import ConnectionPatch, Rectangle

from qos_keras.evaluation.figure_style import create_figure
from qos_keras.evaluation.store import Store
from qos_keras.evaluation.tables import Table
from qos_keras.models.registry import get_title
from qos_keras.splitting.protocols import summarize_dataset

from .artifacts import ArtifactJob, ArtifactSpec
from .layer_graphs import LayerGraphTask
from .plotting import plots, shapes
from .reporting.artifact_results import ArtifactResults

GCF_MODELS = ("ucmf", "nlmf", "dnn-cf", "resnet-cf", "hyresnet-cf")
BUILDERS = {name: f"gcf_keras:{name.replace('-', '_')}" for name in GCF_MODELS} | {"efm": "efm_keras:efm"}
ILLUSTRATIVE = " The values are illustrative, not measured."
USERS, SERVICES = ([f"{letter}{number}" for number in range(1, 7)] for letter in "us")
LOCATION = np.arange(6) // 2
TIMES = (0.2 + 0.5 * np.abs(LOCATION[:, None] - LOCATION) + 0.1 * (np.arange(6) % 3)).round(1)
IS_MEASURED = (2 * np.arange(6)[:, None] + np.arange(6)) % 5 < 2


def make_graph_tasks(job: ArtifactJob, store: Store) -> list[LayerGraphTask]:
    """Make the task that builds the models for this dataset's shape."""
    return [LayerGraphTask(summarize_dataset(job.data).shape, BUILDERS)]


def load_layer_graphs(job: ArtifactJob, store: Store) -> dict[str, Any]:
    """Load the stored layer graph of each model."""
    return store.values(make_graph_tasks(job, store)[0].key) or {}


def make_model_table(results: ArtifactResults) -> Table:
    """Tabulate the structure and weight count of the five GCF models."""
    rows = {}
    for model in GCF_MODELS:
        graph = results.details[model]
        kinds = Counter(layer["kind"] for layer in graph)
        factors = {"Dot": "p · q", "Multiply": "f(p) * g(q)", "Concatenate": "[p, q]"}
        widths = sorted({layer["width"] for layer in graph[:-1] if layer["kind"] == "Dense"}, reverse=True)
        rows[get_title(model)] = {
            "p-Factors": " and ".join(caption for kind, caption in factors.items() if kinds[kind]),
            "ReLU layers": str(sum(layer["activation"] == "relu" for layer in graph) - kinds["Add"]),
            "CRUs": str(kinds["Add"]),
            "Widths": "-".join(map(str, widths)) or "none",
            "Prediction": graph[-1]["kind"],
            "Weights": f"{sum(layer['weights'] for layer in graph):,}",
        }
    cells = pd.DataFrame(rows).T.rename_axis("Model")
    return Table(results.name, results.make_caption("The five models as built (reconstructed from the prose)."), cells)


def plot_architecture(model: str, height: float, caption: str, results: ArtifactResults) -> plots.Plot:
    """Draw one model's layers in a figure `height` inches high."""
    figure = create_figure(height)
    shapes.draw_network(figure.add_subplot(), shapes.make_layer_boxes(results.details[model]))
    shapes.shrink_labels_to_fit(figure)
    return plots.Plot(results.name, results.make_caption(caption), figure)


def plot_all_architectures(results: ArtifactResults) -> plots.Plot:
    """Draw the five GCF models, each in its own panel."""
    figure = create_figure(8.2)
    if figure.get_figwidth() > figure.get_figheight():
        panels = figure.subplot_mosaic([list(GCF_MODELS)], width_ratios=[2, 2.3, 2, 2, 3.3], sharey=True)
    else:
        mosaic: Any = [GCF_MODELS[:2], GCF_MODELS[2:4], GCF_MODELS[4:] * 2]
        panels = figure.subplot_mosaic([list(row) for row in mosaic], height_ratios=[5, 7, 10])
    for model in GCF_MODELS:
        shapes.draw_network(panels[model], shapes.make_folded_boxes(results.details[model]))
        panels[model].set_title(get_title(model), fontweight="bold", pad=1)
    shapes.shrink_labels_to_fit(figure)
    caption = "The five models, layer by layer. Figure 3 shows what is in a CRU."
    return plots.Plot(results.name, results.make_caption(caption), figure)


def plot_scenario(results: ArtifactResults) -> plots.Plot:
    """Draw which users have called which services, beside the matrix of those calls."""
    figure, (graph_axes, matrix_axes) = plots.create_panels(2, 2, 2.0)
    users = [shapes.draw_box(graph_axes, 0, -n, name, "#F6E3B4") for n, name in enumerate(USERS)]
    services = [shapes.draw_box(graph_axes, 1, -n, name, "#CDE5F5") for n, name in enumerate(SERVICES)]
    for user, service in zip(*np.nonzero(IS_MEASURED), strict=True):
        shapes.draw_arrow(graph_axes, users[user], services[service])
    for location in range(3):
        graph_axes.add_patch(Rectangle((-0.45, -2 * location - 1.45), 1.65, 1.9, color="#F0F0F0", zorder=0))
        name = f"Location {location + 1}"
        graph_axes.text(-0.3, -2 * location - 0.5, name, rotation=90, ha="center", va="center", fontsize="small")
    graph_axes.set(xlim=(-0.45, 1.2), ylim=(-5.5, 0.5), title="Measured calls")
    graph_axes.set_axis_off()
    shapes.draw_matrix(matrix_axes, np.where(IS_MEASURED, TIMES, np.nan), IS_MEASURED, USERS, SERVICES)
    matrix_axes.set_title("Response time (s)")
    shapes.shrink_labels_to_fit(figure)
    return plots.Plot(
        results.name, results.make_caption("Six users and six services in three locations." + ILLUSTRATIVE), figure
    )


def plot_completion(results: ArtifactResults) -> plots.Plot:
    """Draw a small matrix before and after completion."""
    figure, (before, after) = plots.create_panels(2, 2, 2.0)
    shapes.draw_matrix(before, np.where(IS_MEASURED, TIMES, np.nan), IS_MEASURED, USERS, SERVICES)
    shapes.draw_matrix(after, TIMES, IS_MEASURED, USERS, SERVICES)
    before.set_title("(a) Measured")
    after.set_title("(b) Completed")
    caption = "A toy matrix of response times (s) before and after completion. The measured cells are shaded."
    return plots.Plot(results.name, results.make_caption(caption + ILLUSTRATIVE), figure)


def plot_embeddings(
    caption: str, sides: Sequence[tuple[str, Sequence[str], str]], results: ArtifactResults
) -> plots.Plot:
    """Draw how a one-hot vector selects a column of a weight matrix, from the bottom up.

    Args:
        caption: The figure's caption.
        sides: For each embedding: the name of its ids, the six ids, and the symbol of its matrix.
        results: The artifact.
    """
    figure, rng = create_figure(2.2), np.random.default_rng(0)
    panels = figure.subplots(3, len(sides), height_ratios=[1, 3, 1], squeeze=False, gridspec_kw={"hspace": 0.13})
    for index, (side, ids, symbol) in enumerate(sides):
        (vector, matrix, one_hot), selected = panels[:, index], 2 + index
        weights, is_selected = rng.integers(-9, 10, (3, 6)) / 10, (np.arange(6) == selected)[None]
        shapes.draw_matrix(one_hot, is_selected.astype(float), is_selected, [""], ids)
        shapes.draw_matrix(matrix, weights, np.repeat(is_selected, 3, axis=0), [""] * 3, [""] * 6)
        shapes.draw_matrix(vector, weights[:, [selected]].T, np.ones((1, 3)), [""], [""] * 3)
        one_hot.tick_params(labeltop=False, labelbottom=True)
        one_hot.set_xlabel(f"One-hot vector x ({side})")
        matrix.set_ylabel(f"Weights {symbol}")
        vector.set(title=f"Embedding {symbol.lower()} = {symbol} x", xlim=(1 - selected, 7 - selected))
        for source, target, x, height in (one_hot, matrix, selected + 0.5, 3), (matrix, vector, 1.5, 1):
            ends = (selected + 0.5, 0), (x, height), source.transData, target.transData
            figure.add_artist(ConnectionPatch(*ends, **shapes.ARROW_STYLE))
    return plots.Plot(results.name, results.make_caption(caption + ILLUSTRATIVE), figure)


_make_graph_artifact = partial(ArtifactSpec, make_tasks=make_graph_tasks, load_details=load_layer_graphs)
_EMBEDDING = "An id's embedding is the weight matrix times its one-hot vector, which selects a column: here of size 3."
_CRU = "A crossing residual unit (reconstructed): the skip crosses the dropout."
_EFM = "EFM: from ids, by their weights and embeddings, to Equations 1 and 2."

ARTIFACTS = [
    _make_graph_artifact("gcf_table1", "The five models", make_model_table),
    ArtifactSpec("gcf_fig1", "Users, services and their calls", plot_scenario),
    ArtifactSpec(
        "gcf_fig2",
        "From ids to latent vectors",
        partial(plot_embeddings, _EMBEDDING, [("user", USERS, "P"), ("service", SERVICES, "Q")]),
    ),
    _make_graph_artifact("gcf_fig3", "A crossing residual unit", partial(plot_architecture, "cru", 2.4, _CRU)),
    _make_graph_artifact("gcf_fig4", "The five models, layer by layer", plot_all_architectures),
    ArtifactSpec("efm_fig1", "Completing a matrix", plot_completion),
    _make_graph_artifact("efm_fig2", "The model, layer by layer", partial(plot_architecture, "efm", 2.4, _EFM)),
    ArtifactSpec("efm_fig3", "An embedding", partial(plot_embeddings, _EMBEDDING, [("id", list("123456"), "V")])),
]

if __name__ == "__main__":
    from .cli import main

    main("diagrams")
