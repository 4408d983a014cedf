"""Labels in scripts that the default font lacks."""

import io

import pandas as pd
import pytest
from matplotlib.figure import Figure

import qos_keras as qk
from qos_keras.evaluation.figure_parts import save_figure
from qos_keras.io import figure_fonts

pytestmark = pytest.mark.filterwarnings("error:Glyph")  # Matplotlib's warning that it draws a box
# Matplotlib's own STIX font has U+3030 and its default font does not, so one label needs a fallback on any machine.
LABELS = ["我们的模型", "우리 모델", "Наша модель", "نموذجنا", "हमारा मॉडल", "\u3030"]
UNASSIGNED = "\U0010fffd"


def plot_labels(labels, **columns):
    rows = pd.DataFrame({"label": labels, "model": labels, "key": labels, "mae": range(len(labels))})
    rows = rows.assign(data="log", protocol="paper", attribute="rt", variant="", density=0.1, run=0, **columns)
    return qk.plot(rows, x="split" if columns else "density", ax=Figure().subplots())


@pytest.mark.parametrize("columns", [{}, {"split": "夏季"}])
def test_plot_draws_no_boxes(columns):
    axes = plot_labels(LABELS, **columns)
    axes.figure.savefig(io.BytesIO(), format="png")
    assert {"Наша модель", "نموذجنا", "\u3030"} <= {text.get_text() for text in axes.get_legend().texts}


def test_saved_figure_draws_no_boxes(tmp_path):
    figure = Figure((2, 1))
    title = figure.suptitle(" ".join(LABELS))
    save_figure(figure, tmp_path, "plot")
    assert len(title.get_fontfamily()) > 1


def test_character_without_a_font_becomes_its_code_point(caplog):
    figure_fonts._find_fallback_families.cache_clear()
    axes = plot_labels([f"Ours {UNASSIGNED}"])
    axes.figure.savefig(io.BytesIO(), format="png")
    assert axes.get_legend().texts[0].get_text() == "Ours U+10FFFD"
    assert "Install a font" in caplog.text
