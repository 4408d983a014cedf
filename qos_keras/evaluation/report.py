"""The plot and the self-contained HTML report of `qos evaluate`."""

import base64
import hashlib
import html
from pathlib import Path

import pandas as pd

from ..io.export import format_csv
from ..io.manifest import find_untracked_files, write_tracked_file
from .comparison import table
from .metric_names import COST_TITLES
from .tables import Table

PLOT_FILES = ("plot.png", "plot.pdf")

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="results-digest" content="{digest}">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
  body {{ font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }}
  h2 {{ margin-top: 2rem; border-bottom: 1px solid #ccc; }}
  section {{ overflow-x: auto; }}
  p, li {{ color: #555; font-size: 13px; max-width: 52rem; overflow-wrap: anywhere; }}
  img {{ width: 35rem; max-width: 100%; }}
  table {{ border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }}
  th, td {{ padding: .2rem .6rem; border-bottom: 1px solid #e2e2e2; text-align: right; white-space: nowrap; }}
  th:first-child, td:first-child {{ text-align: left; }}
</style>
</head>
<body>
<h1>{title}</h1>
{sections}
<p>results.csv has every trial, with its resolved settings.</p>
</body>
</html>
"""  # noqa: E501


def get_report_name(directory: Path) -> str:
    """Return the report's file name. In a directory that `qos-reproduce` also uses, report.html is that command's."""
    return "evaluate-report.html" if (directory / "sections").is_dir() else "report.html"


def has_report(directory: Path) -> bool:
    """Return whether `directory` holds the unmodified plot and report of an earlier sweep."""
    names = [*PLOT_FILES, get_report_name(directory)]
    return (directory / names[-1]).is_file() and not find_untracked_files(directory, names)


def write_report(directory: Path, rows: pd.DataFrame, comparison: Table, is_simulated: bool) -> None:
    """Write `PLOT_FILES` and the report. If the results have not changed, do nothing, as Matplotlib is slow to import.

    Args:
        directory: The sweep's output directory.
        rows: The result of `evaluate`, with `attrs["failures"]`.
        comparison: The sweep's main table.
        is_simulated: Whether to warn that the data is no measurement.
    """
    failures, path = rows.attrs["failures"], directory / get_report_name(directory)
    inputs = _PAGE, format_csv(rows), comparison.markdown(), failures
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()
    has_files = all((directory / name).is_file() for name in (*PLOT_FILES, path.name))
    if has_files and digest in path.read_text("utf-8"):
        return

    sections = {"Accuracy": comparison.html(with_caption=True)}
    if len(rows):
        sections["Plot"] = _write_plot(directory, rows)
        if costs := [name for name in list(COST_TITLES)[:3] if rows[name].notna().any()]:
            sections["Efficiency"] = table(rows, costs).html(with_caption=True)
    else:
        for name in PLOT_FILES:  # they would show earlier results
            (directory / name).unlink(missing_ok=True)
    if failures:
        items = [f"<li>{html.escape(label)}: {html.escape(error)}</li>" for label, error in failures.items()]
        sections["Failed trials"] = f"<ul>{''.join(items)}</ul>"
    title = f"Models on {rows.data.iloc[0]}" if len(rows) else "No results"
    page = _PAGE.format(
        digest=digest,
        title=html.escape(title + (" (simulated, not measured)" if is_simulated else "")),
        sections="\n".join(f"<section><h2>{name}</h2>\n{content}</section>" for name, content in sections.items()),
    )
    write_tracked_file(directory, path.name, page)


def _write_plot(directory: Path, rows: pd.DataFrame) -> str:
    """Write the plot of MAE, and return it as HTML."""
    from .figure_parts import save_figure
    from .figure_style import apply_style, create_figure
    from .plots import compute_figure_height, draw_lines, tabulate_lines

    x = "split" if "split" in rows else "density"
    lines = tabulate_lines(rows, x, "mae")
    with apply_style():
        figure = create_figure(compute_figure_height(lines))
        draw_lines(figure.subplots(), lines, x, "mae")
        save_figure(figure, directory, "plot")
    image = base64.b64encode((directory / "plot.png").read_bytes()).decode()
    caption = f"Test MAE by {x}: the mean over the runs, with one standard deviation."
    return f'<p>{caption}</p><img src="data:image/png;base64,{image}" alt="{caption}">'
