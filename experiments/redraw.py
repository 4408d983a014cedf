"""Render tables, figures, verdicts and the report from stored results, without data, training or Keras."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from qos_keras.errors import InputError
from qos_keras.evaluation.comparison import get_default_metrics, table
from qos_keras.io.atomic import write_file
from qos_keras.io.export import RESULTS_NAME
from qos_keras.io.manifest import check_replaceable, write_tracked_file
from qos_keras.models.notation import format_settings, parse_model_spec, split_top_level

from .artifacts import get_artifact_spec, get_artifact_title, write_artifact
from .reporting import legacy, report
from .reporting.artifact_results import ArtifactResults, count_planned_runs
from .reporting.sections import Section, parse_sections, read_section_files, write_section
from .targets import Selection

log = logging.getLogger("qos_keras.reproduction")

_MARKER_NAME = ".redrawn"  # marks a directory that holds only redrawn copies
_MAX_SEARCH_DEPTH = 2


@dataclass(frozen=True)
class TrialFilter:
    """Which of the stored trials to show."""

    models: tuple[str, ...] = ()  # labels, or names with some or none of their settings
    reference: str | None = None
    attribute: str | None = None
    densities: tuple[float, ...] = ()
    runs: int | None = None

    def apply(self, trials: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of `trials` that pass the filter."""
        mask = trials.run < (self.runs or float("inf"))
        if self.models:
            names = [*self.models, *filter(None, [self.reference])]
            mask &= trials.label.isin([label for name in names for label in _match_labels(name, trials)])
        if self.attribute:
            mask &= trials.attribute == self.attribute
        if self.densities:
            mask &= trials.density.isin(self.densities)
        return trials[mask]

    def find_reference(self, trials: pd.DataFrame) -> str | None:
        """Return the reference's label. A bare model name selects the variant with the fewest overrides."""
        matches = trials[trials.label.isin(_match_labels(self.reference, trials))] if self.reference else trials[:0]
        return matches.label.iloc[matches.variant.str.len().argmin()] if len(matches) else None


def redraw_results(selection: Selection | None, root: Path, output_root: Path | None, trial_filter: TrialFilter) -> str:
    """Redraw the result directory `root`, or each one below it. Return the summary if there is only one.

    Args:
        selection: The artifacts to draw. None draws those that were stored, and the table of `qos evaluate`.
        root: The directory given as `--redraw`.
        output_root: The directory given as `--out`.
        trial_filter: The trials to show.
    """
    destinations = _map_destinations(root, output_root or Path("results", f"{root.resolve().name}-redrawn"))
    stored = {directory: _load_results(directory, selection, trial_filter) for directory in destinations}
    trials = [rows for _, rows in stored.values() if len(rows)]
    trials += [ArtifactResults(section).planned for sections, _ in stored.values() for section in sections]
    trial_filter = _resolve_models(trial_filter, pd.concat([pd.DataFrame(), *trials]), root)
    summaries = []
    for directory, (sections, rows) in stored.items():
        summaries.append(_redraw_table(rows, destinations[directory], trial_filter))
        summaries.append(_redraw_report(sections, directory, destinations[directory], trial_filter))
    if all(summary is None for summary in summaries):
        raise InputError(f"{root} holds no results of these targets, models and densities.")
    return "\n".join(filter(None, summaries)) if len(stored) == 1 else ""


def _map_destinations(root: Path, output_root: Path) -> dict[Path, Path]:
    """Map each result directory to its output directory. Raise `InputError` if that holds original results."""
    sources = _find_result_directories(root)
    if root not in sources and root.resolve() in output_root.resolve().parents:  # skip an earlier redraw's output
        sources = [source for source in sources if not source.resolve().is_relative_to(output_root.resolve())]
    destinations = {source: output_root / source.relative_to(root) for source in sources}
    for path in destinations.values():
        is_original = (path / "records").is_dir() or (_has_results(path) and not (path / _MARKER_NAME).exists())
        if is_original or path.resolve() in map(Path.resolve, sources):
            raise InputError(f"{path} holds stored results, which a redraw could overwrite. Choose another --out.")
    return destinations


def _has_results(directory: Path) -> bool:
    return (directory / RESULTS_NAME).is_file() or bool(read_section_files(directory))


def _find_result_directories(root: Path) -> list[Path]:
    if _has_results(root):
        return [root]
    subdirectories = [path for depth in range(1, _MAX_SEARCH_DEPTH + 1) for path in sorted(root.glob("*/" * depth))]
    if not (directories := list(filter(_has_results, subdirectories))):
        raise InputError(f"--redraw needs a directory with a results.csv in it or below it. Received: {root}.")
    return directories


def _load_results(
    directory: Path, selection: Selection | None, trial_filter: TrialFilter
) -> tuple[list[Section], pd.DataFrame]:
    """Return the selected sections and, if there is no selection, the rows of `qos evaluate`."""
    sections = parse_sections(read_section_files(directory))
    try:
        rows = legacy.read_results(directory / RESULTS_NAME)
    except (InputError, FileNotFoundError) as error:
        if not sections:
            raise
        log.warning("Only sections/ is redrawn: %s", error)
        rows = pd.DataFrame(columns=["target", "density"])
    if sections:  # they already hold the rows that have a target
        rows = rows[rows.target == ""]
    is_for_table = (rows.target == "") & (not selection)
    evaluate_rows, rows = rows[is_for_table], rows[~is_for_table]
    if trial_filter.densities:  # a study takes the lowest density that remains
        rows = rows[rows.density.isin(trial_filter.densities)]
    if len(rows):
        stored_names = {section.name for section in sections}
        sections += [section for section in legacy.rebuild_sections(rows) if section.name not in stored_names]
    selected = [section for section in sections if not selection or section.name in selection.get(section.target, ())]
    return legacy.recover_metadata(selected, directory), evaluate_rows


def _match_labels(name: str, trials: pd.DataFrame) -> list[str]:
    """Return the labels in `trials` that match `name`: a label, a model name or `name[setting=value]`."""
    if name in set(trials.label):
        return [name]
    model, settings = parse_model_spec(name)
    requested_label = settings.pop("label", None)
    required = set(split_top_level(format_settings(settings)))
    variants = trials[trials.model.isin([model, model.lower()])].groupby("label", sort=False).variant.first()
    labels = [str(label) for label, variant in variants.items() if required <= set(split_top_level(variant))]
    return [requested_label] if requested_label in labels else labels


def _resolve_models(trial_filter: TrialFilter, trials: pd.DataFrame, root: Path) -> TrialFilter:
    """Split the filter's comma-separated models, unless the text is a label, and check that each has results."""
    if trials.empty:
        return trial_filter
    labels = set(trials.label)
    names = [name for text in trial_filter.models for name in ([text] if text in labels else split_top_level(text))]
    for name in filter(None, (*names, trial_filter.reference)):
        if not _match_labels(name, trials):
            raise InputError(
                f"{root} holds no results of {name} in these items. It has: {', '.join(trials.model.unique())}."
            )
    return replace(trial_filter, models=tuple(names))


def _redraw_table(rows: pd.DataFrame, destination: Path, trial_filter: TrialFilter) -> str | None:
    """Write the table of `qos evaluate`, and return it as Markdown. Return None if no row passes the filter."""
    if rows.empty or (rows := trial_filter.apply(rows)).empty:
        return None
    comparison = table(rows, get_default_metrics(rows), reference=trial_filter.find_reference(rows))
    check_replaceable(destination, [f"table.{suffix}" for suffix in report.SUFFIXES])
    comparison.save(destination)
    log.info("Redrawn: %s.", destination / "table.md")
    return comparison.markdown()


def _redraw_report(sections: list[Section], source: Path, destination: Path, trial_filter: TrialFilter) -> str | None:
    """Write the artifacts and the report, and return its summary. Return None if no section passes the filter."""
    sections = [filtered for section in sections if (filtered := _filter_section(section, trial_filter))]
    if not sections:
        return None
    names = [f"{section.name}.{suffix}" for section in sections for suffix in report.SUFFIXES]
    check_replaceable(destination, [*report.FILES, *names])
    write_file(destination / _MARKER_NAME, "")
    for section in sections:
        if get_artifact_spec(section.name).load_details and not ArtifactResults(section).details:
            _copy_artifact(section, source, destination)
            continue
        try:
            write_artifact(section, destination)
        except InputError:
            raise
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            raise InputError(f"The results of {section.name} in {source} are damaged: {error!r}.") from error
    summary = report.write_report(destination, _infer_scope(sections), get_artifact_title)
    log.info("Redrawn: %s.", destination / "report.html")
    return summary


def _filter_section(section: Section, trial_filter: TrialFilter) -> Section | None:
    """Return `section` with only the trials that pass the filter, or None if it has trials and none passes."""
    results = ArtifactResults(section)
    if results.planned.empty:
        return section
    if (planned := trial_filter.apply(results.planned)).empty:
        return None
    changes = {
        "planned": count_planned_runs(planned),
        "sources": {name: source for name, source in results.sources.items() if name in set(planned.attribute)},
        "reference": trial_filter.find_reference(planned) if trial_filter.reference else results.metadata.reference,
    }
    rows = [section.rows[index] for index in trial_filter.apply(results.rows).index]
    return section.model_copy(update={"rows": rows, "metadata": results.metadata.model_copy(update=changes)})


def _copy_artifact(section: Section, source: Path, destination: Path) -> None:
    """Copy the files of an artifact whose details were not stored."""
    paths = [path for suffix in report.SUFFIXES if (path := source / f"{section.name}.{suffix}").is_file()]
    outcome = "its files are copied unchanged" if paths else "it is omitted"
    log.warning("%s lacks the stored inputs of %s, so %s.", source, section.name, outcome)
    for path in paths:
        write_tracked_file(destination, path.name, path.read_bytes())
    write_section(section, destination)


def _infer_scope(sections: list[Section]) -> report.ReportScope:
    """Return the data, protocol and recipe that most sections share."""

    def get_scope_key(section: Section) -> tuple[str, bool, str, str]:
        source = next(iter(ArtifactResults(section).sources.values()))
        return source.name, source.is_simulated, section.protocol, section.recipe

    ((most_common, _),) = Counter(map(get_scope_key, sections)).most_common(1)
    in_scope = [section for section in sections if get_scope_key(section) == most_common]
    fingerprints = dict(entry for section in in_scope for entry in section.fingerprints.items())
    return report.ReportScope(*most_common, fingerprints)
