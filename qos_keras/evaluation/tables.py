"""A table of results, and its forms: Markdown, CSV, LaTeX and HTML."""

import html
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..io.export import format_csv
from ..io.manifest import write_tracked_file

_LATEX_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "×": r"$\times$",
    "·": r"$\cdot$",
}


class Bold(str):
    """The text of a cell that is shown in bold."""


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    cells: pd.DataFrame  # of text; the index is the first column
    numbers: pd.DataFrame | None = None  # the same content for programs, where the cells are not fit for them

    def markdown(self) -> str:
        def escape(text: str) -> str:
            # A "<" before a space starts no tag, and its escape would show in a terminal.
            return re.sub(r"([\\|*_`>\[\]&]|<(?! ))", r"\\\1", text).replace("\n", " ")

        table = self._format_cells(escape, "**{}**").to_markdown(index=False, disable_numparse=True)
        return f"{escape(self.caption)}\n\n{table}\n"

    def latex(self) -> str:
        columns = "l" + "r" * self.cells.shape[1]
        table = self._format_cells(escape_latex, r"\textbf{{{}}}")
        return table.to_latex(
            index=False, caption=escape_latex(self.caption), label=f"tab:{self.name}", column_format=columns
        )

    def html(self, with_caption: bool = False) -> str:
        with pd.option_context("display.max_colwidth", None):
            table = self._format_cells(html.escape, "<b>{}</b>").to_html(index=False, escape=False, border=0)
        return f"<p>{html.escape(self.caption)}</p>{table}" if with_caption else table

    def __str__(self) -> str:
        return self.markdown()

    def _repr_html_(self) -> str:
        return self.html(with_caption=True)

    def save(self, folder: str | Path) -> None:
        """Write `<name>.md`, `.tex` and `.csv` to the directory `folder`."""
        folder = Path(folder)
        write_tracked_file(folder, f"{self.name}.md", self.markdown())
        write_tracked_file(folder, f"{self.name}.tex", self.latex())
        numbers = self.cells.reset_index() if self.numbers is None else self.numbers
        write_tracked_file(folder, f"{self.name}.csv", format_csv(numbers))

    def _format_cells(self, escape: Callable[[str], str], bold: str) -> pd.DataFrame:
        def format_cell(cell: str) -> str:
            return bold.format(escape(cell)) if isinstance(cell, Bold) else escape(cell)

        rows = [[escape(str(label)), *map(format_cell, row)] for label, *row in self.cells.itertuples()]
        return pd.DataFrame(rows, columns=[escape(str(name)) for name in (self.cells.index.name, *self.cells.columns)])


def escape_latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX_ESCAPES))


def format_percent(density: float) -> str:
    return f"{100 * density:g}%"


def choose_decimals(values: Iterable[float]) -> int:
    """Return the number of decimals that shows the median magnitude of `values` to four significant digits."""
    magnitudes = [abs(value) for value in values if np.isfinite(value) and value]
    return max(0, 3 - int(np.floor(np.log10(np.median(magnitudes))))) if magnitudes else 4


def format_summary_column(
    runs: dict[str, pd.Series],
    missing: str,
    bold: str | None = "lowest",
    marks: dict[str, str] | None = None,
    is_count: bool = False,
) -> pd.Series:
    """Format each label's runs as mean ± standard deviation and its mark. `bold` is "lowest", "highest" or None.

    A count has no decimals, and no standard deviation if all runs agree.
    """
    means = {label: values.mean() for label, values in runs.items() if values.count()}
    number_format = ",.0f" if is_count else f".{choose_decimals(means.values())}f"
    cells = dict.fromkeys(runs, missing)
    best = max(means.values(), default=None) if bold == "highest" else min(means.values(), default=None)
    for label, mean in means.items():
        text = format(mean, number_format)
        if (runs[label].nunique() if is_count else runs[label].count()) > 1:
            text += f" ± {runs[label].std():{number_format}}"
        text += (marks or {}).get(label, "")
        cells[label] = Bold(text) if bold and mean == best else text
    return pd.Series(cells, dtype=object)
