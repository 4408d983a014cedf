"""Rebuild sections where a directory lacks them or their metadata: release 1.1.0's, or a results.csv alone."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from qos_keras.data.ids import unescape_formula
from qos_keras.errors import InputError
from qos_keras.evaluation.legacy import add_labels
from qos_keras.evaluation.store import Store
from qos_keras.evaluation.sweep import COLUMNS, METRICS
from qos_keras.models.notation import format_settings

from ..targets import TARGET_BY_ARTIFACT
from .artifact_results import count_planned_runs
from .record_details import extract_curves, extract_points
from .sections import ArtifactMetadata, DataSource, Section

_IS_GCF_PLUS = "model == 'gcf-plus'"
# Neither a cold start, nor a row of `beyond_outliers`, whose densities and protocol are its own.
_IS_WARM = "not protocol.str.startswith('cold') and (target == '' or outlier_fraction.isna())"
# Selects an artifact's rows among those of its target. The default is all of them.
_ROW_QUERIES = {
    **dict.fromkeys(("gcf_table4", "gcf_table5", "gcf_fig8"), "depth <= 7"),
    "gcf_fig9": "t_factor == 8",
    "gcf_search_values": "search.notna()",
    **dict.fromkeys(("efm_fig4", "efm_fig6"), "attribute == 'rt'"),
    **dict.fromkeys(("efm_fig5", "efm_fig7"), "attribute == 'tp'"),
    **{
        f"beyond_{attribute}_{kind}": (
            f"attribute == '{attribute}' and {_IS_WARM} and (variant == '' or not {_IS_GCF_PLUS})"
        )
        for attribute in ("rt", "tp")
        for kind in ("accuracy", "figure", "regret")
    },
    **{
        f"beyond_{attribute}_intervals": (
            f"attribute == '{attribute}' and {_IS_WARM} and variant == '' and {_IS_GCF_PLUS}"
        )
        for attribute in ("rt", "tp")
    },
    "beyond_outliers": "attribute == 'rt' and outlier_fraction == 0.1",
    "beyond_ablation": f"{_IS_GCF_PLUS} and {_IS_WARM} and is_ablated",
    **{f"beyond_cold_{side}": f"protocol == 'cold-{side}'" for side in ("users", "services")},
    "time_accuracy": "protocol == 'toolkit'",
    "time_forecast": "protocol == 'forecast' and variant != 'history=pair'",
    "time_ablation": f"protocol == 'forecast' and {_IS_GCF_PLUS}",
    "time_pairs": f"protocol == 'forecast' and {_IS_GCF_PLUS} and variant == ''",
}
# Rows of `qos evaluate` have no target. These artifacts need more than such rows record.
_NEEDS_TARGET = re.compile(r"gcf_fig[1-467]|gcf_table1|gcf_search.*|efm_fig[1-3]|time_accuracy|time_pairs")
# A study takes the rows of one model in which only the studied settings were set.
_STUDY_QUERIES = {
    "gcf-depth": "model == 'resnet-cf' and variant.str.fullmatch('((t_factor|depth)=[0-9]+,? ?)*')",
    "efm-dimension": "model == 'efm' and variant.str.fullmatch('(size=[0-9]+)?')",
}
# Release 1.1.0 stored these settings only in the variant's name.
_VARIANT_PATTERN = r"t-Factor (?P<t_factor>\d+), (?P<depth>\d+) CRUs|size (?P<size>\d+)"
# A caption credits published results only if its data had their layout.
_CREDITS = {"wsdream": " are on the whole matrix, from", "wsdream2": "toolkit's results on dataset#2"}
_TEXT_COLUMNS = ("target", "data", "protocol", "attribute", "model", "variant", "label", "recipe", "settings", "key")


def read_results(path: Path) -> pd.DataFrame:
    """Read and validate a results.csv. Every row gets a `label`, and a `target` that is empty for `qos evaluate`."""
    try:
        rows = pd.read_csv(path, dtype=dict.fromkeys(_TEXT_COLUMNS, str), keep_default_na=False, na_values=[""])
        rows = rows.dropna(how="all")
        if missing := [name for name in (*COLUMNS, "settings", "key") if name not in rows]:
            raise ValueError(f"it has no column {missing[0]!r}")
        for name in "data", "protocol", "attribute", "model", "density", "run", "n_train", "mae", "settings", "key":
            if rows[name].isna().any():
                raise ValueError(f"line {rows.index[rows[name].isna()][0] + 2} has no {name}")
        rows = rows.astype(dict.fromkeys((*METRICS, "density"), float) | {"run": int, "n_train": int})
        if not rows.density.between(0, 1).all():
            raise ValueError("a density is not between 0 and 1")
        for name in rows.columns.intersection(list(_TEXT_COLUMNS)):
            rows[name] = rows[name].map(unescape_formula, na_action="ignore").astype("str")
        rows = _upgrade_rows(rows)
    except (ValueError, TypeError) as error:
        expected = "with commas between its columns, and JSON in `settings`"
        raise InputError(f"{path} is not as a sweep writes it, {expected}: {str(error).strip()}") from error
    rows["target"] = rows.target.fillna("") if "target" in rows else ""
    identifiers = rows.filter(["target", "label", "key", "split", "outlier_fraction"])
    return rows[~identifiers.duplicated()]  # concatenated files may repeat rows


def rebuild_sections(rows: pd.DataFrame) -> list[Section]:
    """Build a section, without metadata, for each artifact that `rows` from `read_results` can supply.

    An artifact takes the rows of its target or, if there are none, those of `qos evaluate`.
    """
    settings = pd.DataFrame(list(rows.settings.map(json.loads)), rows.index)
    conditions = pd.MultiIndex.from_frame(rows[["attribute", "density"]])
    is_ablated = conditions.isin(conditions[(rows.model == "gcf-plus") & (rows.variant != "")])
    queryable = rows.join(settings.reindex(columns=["t_factor", "depth", "search"])).assign(is_ablated=is_ablated)
    queryable = queryable.assign(outlier_fraction=rows.get("outlier_fraction", float("nan")))
    queryable = queryable[queryable.protocol != "custom"]  # their densities do not identify the splits
    sections = []
    for name, target in TARGET_BY_ARTIFACT.items():
        selected = queryable[queryable.target == target]
        command_rows = rows[rows.target != ""]
        if selected.empty and not _NEEDS_TARGET.fullmatch(name):
            selected = command_rows = queryable[queryable.target == ""]
            if target in _STUDY_QUERIES:
                selected = selected.query(_STUDY_QUERIES[target], engine="python")
                selected = selected[selected.density == selected.density.min()]
        if name in _ROW_QUERIES:
            selected = selected.query(_ROW_QUERIES[name], engine="python")
        if selected.empty or name == "efm_table1":
            continue
        gcf_plus_last = (selected.model == "gcf-plus").sort_values(kind="stable").index
        section = Section(
            name=name,
            target=target,
            protocol=command_rows.protocol.mode()[0],
            recipe=command_rows.recipe.mode()[0],
            preset="not recorded",
            fingerprints={},
            settings=[],
            rows=rows.loc[gcf_plus_last].drop(columns="target").to_dict("records"),  # type: ignore[arg-type]
        )
        sections.append(section)
    return sections


def recover_metadata(sections: list[Section], directory: Path) -> list[Section]:
    """Fill in missing metadata from each section's rows and caption, and from the records in `directory`."""
    if all(section.metadata for section in sections):
        return sections
    texts = [section.caption for section in sections]
    texts += [path.read_text("utf-8", "replace") for path in directory.glob("*.md")]
    layout = next((name for name, credit in _CREDITS.items() if any(credit in text for text in texts)), None)
    details = _load_details(Store(directory / "records"))
    return [section if section.metadata else _add_metadata(section, layout, details) for section in sections]


def _add_metadata(section: Section, layout: Any, details: dict[str, Any]) -> Section:
    rows = _upgrade_rows(pd.DataFrame(section.rows, columns=None if section.rows else [*COLUMNS, "settings", "key"]))
    name_match = re.search(r"Data: (.*?); protocol:", section.caption)
    epochs_match = re.search(r"; epochs: (\d+)", section.caption)
    data_name = name_match[1] if name_match else str(next(iter(rows.data), "unknown"))
    source = DataSource(name=data_name, is_simulated=data_name.startswith("simulated"), layout=layout)
    attributes: list[Any] = list(rows.attribute.unique()) or list(section.fingerprints) or ["rt"]
    trial_details = {key: details[key] for key in rows.key if key in details}
    metadata = ArtifactMetadata(
        sources=dict.fromkeys(attributes, source),
        planned=count_planned_runs(rows),
        epochs=int(epochs_match[1]) if epochs_match else None,
        details=details.get("layers", {}) if section.target == "diagrams" else trial_details,
    )
    return section.model_copy(update={"rows": rows.to_dict("records"), "metadata": metadata})


def _load_details(store: Store) -> dict[str, Any]:
    """Load each trial's curves or projection under its key, and the models' layer graphs under `layers`."""
    details: dict[str, Any] = {}
    for key, record in store.items():
        if "curves" in record.arrays:
            details[key] = extract_curves(record)
        elif "embeddings_of" in record.identity:
            details[record.identity["embeddings_of"]] = extract_points(record)
        elif "builders" in record.identity:
            details["layers"] = record.values
    return details


def _upgrade_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Add the label, recipe and settings that release 1.1.0 did not store."""
    rows = add_labels(rows).assign(recipe=rows.get("recipe", "paper"))
    settings, variants = [], []
    for text, variant in zip(rows.settings, rows.variant, strict=True):
        match = re.fullmatch(_VARIANT_PATTERN, variant)
        parsed = {name: int(value) for name, value in match.groupdict().items() if value} if match else {}
        settings.append(json.dumps(json.loads(text) | parsed))
        variants.append(format_settings(parsed) or variant)
    return rows.assign(settings=settings, variant=variants)
