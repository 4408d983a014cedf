"""Write report.html, claims.md and results.csv.

All three are assembled from every section in the output directory. So targets that were run separately, or with
different numbers of runs, share one report.
"""

import base64
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from qos_keras.evaluation.sweep import COLUMNS
from qos_keras.evaluation.tables import Table
from qos_keras.io.export import RESULTS_NAME, write_results
from qos_keras.io.manifest import write_tracked_file

from ..plan import QUICK_REDUCTIONS
from ..targets import format_paper_number
from .claims import VERDICT_RULE
from .sections import Section, Verdict, parse_sections, read_section_files

FILES = (RESULTS_NAME, "claims.md", "report.html")
SUFFIXES = ("md", "csv", "tex", "png", "pdf")
# The first pair that has results leads the report.
_HEADLINES = (
    ("beyond_rt_accuracy", "beyond_rt_figure"),
    ("gcf_table2", "gcf_fig5"),
    ("efm_table2", "efm_fig4"),
    ("time_accuracy", "time_pairs"),
    ("beyond_tp_accuracy", "beyond_tp_figure"),
)


@dataclass(frozen=True)
class ReportScope:
    """The data and options that a report covers. Its directory may also hold sections for others."""

    data_name: str
    is_simulated: bool
    protocol: str
    recipe: str
    fingerprints: dict[str, str]

    def includes(self, section: Section) -> bool:
        """Return whether `section` belongs in the report."""
        is_same_data = all(self.fingerprints.get(name, value) == value for name, value in section.fingerprints.items())
        return is_same_data and (section.protocol, section.recipe) == (self.protocol, self.recipe)


def write_report(directory: Path, scope: ReportScope, get_title: Callable[[str], str]) -> str:
    """Write `FILES`, and return the headline table, the verdicts and the saved models' location as Markdown.

    Args:
        directory: The output directory, which holds the sections.
        scope: Selects the sections.
        get_title: Returns an artifact's title, given its name.
    """
    while True:
        files = read_section_files(directory)
        summary = _write_files(directory, scope, list(filter(scope.includes, parse_sections(files))), get_title)
        # Another sweep may have added a section meanwhile, and its report may just have been overwritten.
        if read_section_files(directory) == files:
            return summary + _describe_models(directory)


def _describe_models(directory: Path) -> str:
    """Say where the trained models are and how to load one. Return "" if `directory` has none."""
    network_names = _list_networks(directory)
    if not network_names:
        return ""
    path = directory / "networks" / network_names[0]
    text = (
        f"\nThe trained models are in {path.parent}, for stock Keras:\n\n"
        f"    model = keras.saving.load_model({path.as_posix()!r})\n"
        "    model.predict([np.array([0]), np.array([1])])  # user 0, service 1\n\n"
    )
    if (directory / "models").is_dir():
        return (
            text + f"Those in {directory / 'models'} add ids and measurements, for `qos rank` and `Predictor.load`.\n"
        )
    return text + "Files for `qos rank` and `Predictor.load` were not saved, as their id lookups need TensorFlow.\n"


def _list_networks(directory: Path) -> list[str]:
    """List the file names in `networks/`. HyResNet-CF's come first, as the GCF paper proposes that model."""
    names = [path.name for path in directory.glob("networks/*.keras")]
    return sorted(names, key=lambda name: ("_hyresnet-cf" not in name, name))


def _write_files(directory: Path, scope: ReportScope, sections: list[Section], get_title: Callable[[str], str]) -> str:
    rows = pd.DataFrame(
        [
            {"target": section.target, **row, "recipe": row.get("recipe", "paper")}
            for section in sections
            for row in section.rows
        ]
    )
    rows = rows.reindex(columns=list(dict.fromkeys(["target", *COLUMNS, *rows.columns, "key"])))
    write_results(directory, rows[~rows.filter(["target", "key", "outlier_fraction"]).duplicated()])

    verdicts, runs_note = _collect_verdicts(sections)
    cells = pd.DataFrame([(verdict.claim, verdict.outcome) for verdict in verdicts], columns=["Claim", "Verdict"])
    caption = f"The papers' claims on {scope.data_name}, {scope.protocol} protocol, {scope.recipe} recipe."
    claims = Table("claims", f"{caption} {VERDICT_RULE} {runs_note}".strip(), cells.set_index("Claim")).markdown()
    claims += "".join(
        f"\n## {verdict.claim}\n\n**{verdict.outcome.capitalize()}.**\n\n{textwrap.indent(verdict.summary, '- ')}\n"
        for verdict in verdicts
    )
    no_claims = f"{caption} {runs_note or 'These items test none.'}\n"
    write_tracked_file(directory, "claims.md", claims if verdicts else no_claims)

    names_with_rows = {section.name for section in sections if section.rows}
    headline_pair = next((names for names in _HEADLINES if names_with_rows.intersection(names)), ())
    headline = [name for name in headline_pair if name in names_with_rows]
    contexts = {section.name: _make_context(section, get_title(section.name), directory) for section in sections}
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = environment.get_template("report.html").render(
        scope=scope,
        protocols=list(rows.protocol.dropna().unique()) or [scope.protocol],
        reductions=any(section.preset == "quick" for section in sections) and QUICK_REDUCTIONS,
        rule=VERDICT_RULE,
        verdicts=verdicts,
        runs_note=runs_note,
        headline=[contexts[name] for name in headline],
        others=[context for name, context in contexts.items() if name not in headline],
        networks=_list_networks(directory),
        has_predictors=(directory / "models").is_dir(),
        fingerprints=dict(entry for section in sections for entry in section.fingerprints.items()),
        settings=sorted({line for section in sections for line in section.settings}),
        versions=sorted(
            {entry for section in sections if section.metadata for entry in section.metadata.versions.items()}
        ),
    )
    write_tracked_file(directory, "report.html", page)
    tables = [path.read_text("utf-8") for name in headline if (path := directory / f"{name}.md").is_file()]
    return "\n".join([*tables, claims] if verdicts else [*tables, runs_note and runs_note + "\n"])


def _collect_verdicts(sections: list[Section]) -> tuple[list[Verdict], str]:
    """Return the verdicts to list, and a note that counts the claims that a single run cannot test."""
    single_run = [section for section in sections if len({row.get("run") for row in section.rows}) < 2]
    untested = [verdict for section in single_run for verdict in section.verdicts]
    verdicts = [verdict for section in sections for verdict in section.verdicts]
    if len(untested) < len(verdicts):  # a claim without tests always has one run, so more runs would not help it
        untested = [verdict for verdict in untested if verdict.tests]
    note = f"One run is too few to judge {len(untested)} of the papers' claims: pass --runs 5 or more."
    return [verdict for verdict in verdicts if verdict not in untested], note if untested else ""


def _make_context(section: Section, title: str, directory: Path) -> dict[str, Any]:
    """Return the template variables of one artifact."""
    image = directory / f"{section.name}.png"
    return {
        "name": section.name,
        "title": f"{number}: {title}" if (number := format_paper_number(section.name)) else title,
        "caption": section.caption.removeprefix(f"{number}. "),
        "table": section.table_html,
        "image": not section.table_html and image.is_file() and base64.b64encode(image.read_bytes()).decode(),
    }
