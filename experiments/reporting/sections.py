"""The file format of `sections/*.json`: an artifact's results, and its part of the report."""

import json
import logging
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError, field_validator

from qos_keras.io.atomic import write_file

from ..targets import REPORT_ORDER

log = logging.getLogger("qos_keras.reproduction")

Row = dict[str, str | int | float | None]

# Each field's key on disk. A field that is missing here fails at import, so a rename cannot change the format.
_STORED_KEYS = {
    "caption": "caption",
    "claim": "claim",
    "details": "details",
    "epochs": "epochs",
    "fingerprints": "fingerprints",
    "format_version": "format",
    "inequality": "claimed",
    "is_simulated": "simulated",
    "layout": "whole",
    "left": "left",
    "metadata": "grounds",
    "model_overrides": "given",
    "name": "name",
    "outcome": "outcome",
    "p_value": "p",
    "pending_count": "pending",
    "planned": "planned",
    "preset": "preset",
    "protocol": "protocol",
    "recipe": "recipe",
    "reference": "reference",
    "result": "result",
    "right": "right",
    "rows": "rows",
    "settings": "settings",
    "sources": "data",
    "summary": "summary",
    "table_html": "table",
    "target": "target",
    "tests": "tests",
    "verdicts": "verdicts",
    "versions": "versions",
}


class _StoredModel(BaseModel, alias_generator=_STORED_KEYS.__getitem__, validate_by_name=True):
    """A part of a section file."""


class InequalityResult(_StoredModel):
    """The significance test of one inequality, `left < right`."""

    inequality: str
    left: float
    right: float
    p_value: float
    result: str


class Verdict(_StoredModel):
    """The outcome of one of the papers' claims, with the tests behind it."""

    claim: str
    outcome: str = Field(pattern=r"\w")
    summary: str
    tests: list[InequalityResult]


class DataSource(_StoredModel):
    """The properties of a dataset that rendering needs."""

    name: str
    is_simulated: bool
    layout: Literal["wsdream", "wsdream2"] | None  # the dataset whose published results are comparable


class ArtifactMetadata(_StoredModel):
    """The inputs of an artifact other than its result rows."""

    sources: dict[Literal["rt", "tp"], DataSource] = Field(min_length=1)
    planned: list[Row]  # each model and density, with its number of `runs`, whether they have a result or not
    epochs: int | None = None
    reference: str | None = None  # a label
    model_overrides: dict[str, str] = {}  # from a `name[setting=value]` of `--models` to its name
    details: dict[str, Any] = {}  # such as curves
    versions: dict[str, str] = {}
    pending_count: int = Field(default=0, exclude_if=lambda count: not count)  # trials to run, beside `planned`


class Section(_StoredModel):
    """All that is stored for one artifact."""

    format_version: Literal[1] = 1
    name: str
    target: str
    caption: str = ""
    table_html: str | None = None
    protocol: str
    recipe: str = "paper"
    preset: str
    fingerprints: dict[str, str]
    settings: list[str]
    verdicts: list[Verdict] = []
    rows: list[Row]
    metadata: ArtifactMetadata | None = None  # absent in release 1.1.0

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        REPORT_ORDER.index(name)  # raises ValueError for an unknown artifact
        return name


def write_section(section: Section, directory: Path) -> None:
    """Serialize `section` into the output `directory`."""
    write_file(directory / "sections" / f"{section.name}.json", json.dumps(section.model_dump(by_alias=True)))


def read_section_files(directory: Path) -> dict[Path, bytes]:
    """Read every section file of an output `directory`."""
    return {path: path.read_bytes() for path in (directory / "sections").glob("[!.]*.json") if path.is_file()}


def parse_sections(files: dict[Path, bytes]) -> list[Section]:
    """Deserialize section files, in report order. Skip invalid ones with a warning."""
    sections = []
    for path, content in files.items():
        try:
            sections.append(Section.model_validate_json(content))
        except ValidationError:
            log.warning("%s is damaged, and is omitted from the report until its target runs again.", path)
    return sorted(sections, key=lambda section: REPORT_ORDER.index(section.name))
