"""`--redraw` and `--style`, on the committed results."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from matplotlib.image import imread
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path
from matplotlib.text import Text

from experiments.artifacts import get_artifact_spec
from experiments.cli import app
from experiments.reporting.artifact_results import ArtifactResults
from experiments.reporting.sections import Section
from qos_keras import InputError
from qos_keras.evaluation.figure_style import apply_style
from qos_keras.evaluation.palette import assign_line_styles

FIGURES = ROOT / "figures"
DENSE, SAMPLE = FIGURES / "wsdream-dense", FIGURES / "wsdream-sample"
OFFLINE_SCRIPT = """
import sys
def refuse(event, arguments):
    if event == "socket.connect" or (event == "import" and arguments[0] in ("keras", "tensorflow", "jax")):
        sys.exit(f"Not offline: {event} {arguments[0]}")
sys.addaudithook(refuse)
from experiments.cli import main
main()
"""


def redraw(directory, out, *arguments):
    assert not app(list(map(str, ("--redraw", directory, "--out", out, *arguments))), standalone_mode=False)


def render_artifact(directory, name, style=None):
    with apply_style(style):
        section = Section.model_validate_json((directory / "sections" / f"{name}.json").read_bytes())
        return get_artifact_spec(name).render(ArtifactResults(section))


@pytest.mark.slow
def test_redraw_matches_committed_tables_and_verdicts(tmp_path):
    line = [sys.executable, "-c", OFFLINE_SCRIPT, "--redraw", FIGURES, "--out", tmp_path]
    process = subprocess.run(line, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    for file in FIGURES.rglob("*.*"):
        redrawn = tmp_path / file.relative_to(FIGURES)
        is_input = file.suffix == ".keras" or (file.name == "results.csv" and not (file.parent / "sections").exists())
        if file.name == "README.md" or is_input:
            continue
        assert redrawn.stat().st_size
        if file.suffix in (".md", ".tex"):
            assert redrawn.read_text() == file.read_text()
        elif file.suffix == ".csv":
            pd.testing.assert_frame_equal(pd.read_csv(redrawn), pd.read_csv(file))


def test_committed_shallow_runs_converged():
    rows = pd.read_csv(DENSE / "results.csv").query("target == 'gcf-accuracy' and model in ('ucmf', 'nlmf')")
    settings = pd.DataFrame(map(json.loads, rows.settings), rows.index)
    assert len(rows) == 120 and (settings.epochs < settings.max_epochs).all()
    assert settings.epochs[rows.density >= 0.1].min() > 30  # the knee of Figure 6 is over by then


def test_table_2_is_no_worse_than_the_end_of_figure_6():
    rows = pd.read_csv(DENSE / "results.csv").query("model in ('ucmf', 'hyresnet-cf')")
    means = rows.pivot_table("mae", ["model", "density"], "target").dropna(subset="gcf-curves")
    assert len(means) == 12 and (means["gcf-accuracy"] < 1.02 * means["gcf-curves"]).all()


def test_redraw_filters_models_and_reference(tmp_path):
    redraw(DENSE, tmp_path, "gcf-table2", "gcf-depth", "--models", "upcc,HyResNet-CF", "--reference", "imedian")
    table = (tmp_path / "gcf_table2.md").read_text()
    assert re.findall(r"^\| (\S+)", table, re.MULTILINE) == ["Model", "IMEDIAN", "UPCC", "HyResNet-CF"]
    assert re.search(r"HyResNet-CF .* †", table) and "worse than IMEDIAN" in table
    assert not (tmp_path / "gcf_table4.md").exists()
    redraw(SAMPLE, tmp_path / "one", "beyond-rt-accuracy", "--models", "HyResNet-CF, absolute loss")
    assert set(pd.read_csv(tmp_path / "one" / "results.csv").label) == {"HyResNet-CF, absolute loss"}
    with pytest.raises(InputError, match=r"no results of ldcf in these items. It has: .*upcc"):
        redraw(DENSE, tmp_path, "--models", "ldcf")


def test_redraw_refuses_to_overwrite_results(tmp_path):
    directory = shutil.copytree(ROOT / "tests" / "fixtures" / "results-format-1", tmp_path / "old")
    shutil.copytree(directory, committed := tmp_path / "committed", ignore=shutil.ignore_patterns("records"))
    for source, out in (directory, directory), (DENSE, directory), (DENSE, committed):
        with pytest.raises(InputError, match="Choose another --out"):
            redraw(source, out, "--models", "imean")
    with pytest.raises(InputError, match="takes no --epochs"):
        redraw(directory, tmp_path / "new", "--epochs", 3)
    with pytest.raises(InputError, match=r"needs a directory with a results\.csv"):
        redraw(directory / "records", tmp_path / "new")


def test_redraw_release_1_1_directory(tmp_path):
    redraw(ROOT / "tests" / "fixtures" / "results-format-1", tmp_path)
    assert re.search(r"UMEAN +\| \*\*0.7255\*\*.*\n\| IMEAN +\| 0.9347", (tmp_path / "gcf_table2.md").read_text())
    assert "The data is simulated" in (tmp_path / "report.html").read_text()


def test_redraw_from_results_csv_only(tmp_path):
    pd.concat([pd.read_csv(DENSE / "results.csv")] * 2).to_csv(tmp_path / "results.csv", index=False)
    redraw(tmp_path, tmp_path / "out", "gcf-table2", "gcf-table4", "efm-table2")
    for name in "gcf_table2.csv", "gcf_table4.csv", "efm_table2.csv":
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out" / name), pd.read_csv(DENSE / name))
    (tmp_path / "results.csv").write_text((DENSE / "results.csv").read_text().replace(",", ";", 30))
    with pytest.raises(InputError, match="not as a sweep writes it"):
        redraw(tmp_path, tmp_path / "out")


def test_damaged_details_error_names_artifact(tmp_path):
    section = json.loads((DENSE / "sections" / "gcf_fig6.json").read_text())
    section["grounds"]["details"] = {"lost": 1}
    (tmp_path / "in" / "sections").mkdir(parents=True)
    (tmp_path / "in" / "sections" / "gcf_fig6.json").write_text(json.dumps(section))
    with pytest.raises(InputError, match=r"gcf_fig6 .* damaged"):
        redraw(tmp_path / "in", tmp_path / "out")


def test_a_style_sets_size_font_and_resolution(tmp_path):
    lines = "figure.figsize: 6, 2.5", "savefig.dpi: 100", "font.family: DejaVu Serif"
    (style := tmp_path / "journal.mplstyle").write_text("\r\n".join(lines), "utf-8-sig")
    redraw(DENSE, tmp_path, "gcf-fig4", "gcf-fig5", "gcf-fig6", "--style", style)
    for name in "gcf_fig4", "gcf_fig5", "gcf_fig6":
        assert imread(tmp_path / f"{name}.png").shape[:2] == (250, 600)
        assert set(re.findall(rb"DejaVuS(ans|erif)", (tmp_path / f"{name}.pdf").read_bytes())) == {b"erif"}
    assert (tmp_path / "gcf_fig5.tex").read_text().startswith(r"\begin{figure*}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("font.sise: 9", "font.sise"),
        ("font.size: big", "big"),
        ("", "sets nothing"),
        ("font.family: Nonesuch", "Nonesuch"),
    ],
)
def test_invalid_style(tmp_path, line, message):
    (style := tmp_path / "bad.mplstyle").write_text(line)
    with pytest.raises(InputError, match=message):
        redraw(DENSE, tmp_path / "out", "--style", style)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["gcf_fig4", "gcf_fig5", "efm_fig4"])
def test_default_figure_width_font_size_and_caption(name):
    plot = render_artifact(DENSE, name)
    texts = [text for text in plot.figure.findobj(Text) if text.get_text()]
    assert plot.figure.get_figwidth() == 3.5 and min(text.get_fontsize() for text in texts) > 6.5
    assert not any("wsdream" in text.get_text() for text in texts) and "Data: wsdream-dense" in plot.latex()


@pytest.mark.parametrize("lines", ["figure.figsize: 7, 2.5\nfont.family: serif", "font.size: 14"])
def test_custom_style_has_no_overlapping_boxes(tmp_path, lines):
    (style := tmp_path / "journal.mplstyle").write_text(lines)
    (figure := render_artifact(DENSE, "gcf_fig4", style).figure).draw_without_rendering()
    frames = [text.get_bbox_patch().get_window_extent() for axes in figure.axes for text in axes.texts]
    assert len(frames) > 40 and all(frame.count_overlaps(frames) == 1 for frame in frames)


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def test_density_figure_has_a_panel_for_each_metric_with_the_models_of_the_paper():
    figure = render_artifact(DENSE, "gcf_fig5").figure
    labels = ["UPCC", "IPCC", "UIPCC", "UCMF", "NLMF", "DNN-CF", "ResNet-CF", "HyResNet-CF"]
    assert get_legend_labels(figure) == labels
    rows = pd.read_csv(DENSE / "results.csv").query("target == 'gcf-accuracy'")
    for axes, metric in zip(figure.axes, ("mae", "nmae"), strict=True):
        assert axes.get_yscale() == "linear"
        for container, label in zip(axes.containers, labels, strict=True):
            means = rows[rows.label == label].groupby("density")[metric].mean()
            np.testing.assert_allclose(container.lines[0].get_xydata(), np.c_[100 * means.index, means])


def test_density_figure_adds_custom_and_reference_models():
    section = json.loads((DENSE / "sections" / "efm_fig4.json").read_text())
    for rows in section["rows"], section["grounds"]["planned"]:
        rows += [row | {"model": "mine:model", "label": "Ours"} for row in rows if row["model"] == "efm"]
    section["grounds"]["reference"] = "IMEDIAN"
    with apply_style():
        figure = get_artifact_spec("efm_fig4").render(ArtifactResults(Section.model_validate(section))).figure
    assert " ".join(get_legend_labels(figure)) == "IMEDIAN UMEAN IMEAN UPCC IPCC UIPCC PMF NMF NIMF EFM Ours"


def test_broken_axis_keeps_one_scale_and_omits_no_value():
    axes = render_artifact(DENSE, "efm_fig5").figure.axes[0]
    ticks = axes.get_yticks()
    steps, heights = np.diff(ticks), np.diff(axes.yaxis.get_transform().transform(ticks))
    gap = steps.argmax()
    assert steps[gap] > 3 * steps[0] > 3 * heights[gap]
    np.testing.assert_allclose(np.delete(heights, gap), steps[0])
    values = np.concatenate([container.lines[0].get_ydata() for container in axes.containers])
    assert not ((ticks[gap] < values) & (values < ticks[gap + 1])).any()
    assert axes.get_ylim()[0] < values.min() < ticks[gap] < values.max() < axes.get_ylim()[1]


@pytest.mark.parametrize("name", ["gcf_fig1", "gcf_fig3", "gcf_fig4", "efm_fig2"])
def test_no_arrow_crosses_a_box(name):
    (figure := render_artifact(DENSE, name).figure).draw_without_rendering()
    arrows = figure.findobj(FancyArrowPatch)
    assert arrows
    for arrow in arrows:
        frames = {text.get_bbox_patch() for text in arrow.axes.texts} - {None, arrow.patchA, arrow.patchB}
        path = Path(arrow.get_path().to_polygons(arrow.get_transform(), closed_only=False)[0])  # without the head
        assert not any(path.intersects_bbox(frame.get_window_extent(), filled=False) for frame in frames)


def test_time_table_has_units_and_published_times():
    table = render_artifact(DENSE, "gcf_time")
    assert table.cells.Published["HyResNet-CF"] == "53 min" and table.cells.Published["IMEDIAN"] == "-"
    assert table.cells.Measured.str.fullmatch(r"[1-9][\d.]* (ms|s|min)").all()


def test_custom_models_and_variants_have_distinct_styles():
    models = [("NLMF", "nlmf", ""), ("NLMF, wide", "nlmf", "latent=64"), ("Ours", "a:b", ""), ("_Old", "a:c", "")]
    styles = assign_line_styles(pd.DataFrame(models, columns=["label", "model", "variant"]))
    assert (
        len({style["color"] for style in styles.values()}) == len({style["marker"] for style in styles.values()}) == 4
    )
