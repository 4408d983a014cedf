"""Formatting and writing of the commands' results."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..io.atomic import write_atomically
from ..options import Format

if TYPE_CHECKING:
    import pandas as pd

_MAX_INCIDENT_COUNT = 20
_COUNT_KEYS = ("users", "services", "pairs", "probes", "failures")


def write_table(chunks: Iterable[pd.DataFrame], path: Path | None, table_format: Format | None) -> None:
    """Write `chunks` as one table, with one chunk in memory at a time.

    Args:
        chunks: Consecutive rows of the table.
        path: The output file, or None for standard output.
        table_format: The default is JSON for a `.json` file, and otherwise CSV.
    """
    from ..io.export import format_csv  # it imports pandas, which `--help` does not need

    if table_format == "json" or (table_format is None and path is not None and path.suffix.lower() == ".json"):
        texts = _format_json(chunks)
    else:
        texts = (format_csv(chunk, header=index == 0) for index, chunk in enumerate(chunks))
    write_text(texts, path)


def write_text(texts: Iterable[str], path: Path | None) -> None:
    """Write `texts` to `path` atomically, or to standard output if `path` is None."""
    if path is None:
        sys.stdout.writelines(texts)
        return
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(texts)


def format_validation_report(model: str, errors: dict[str, float]) -> str:
    """Compare the model's validation error with those of two medians. `errors` is `Predictor.held_out`."""
    if not errors:
        return "No cell could be held out, as each is an id's only one, so the model's error is not known."
    model_error = errors["held_out_mae"]
    medians = {"the global median": errors["global_median_mae"], "each service's median": errors["service_median_mae"]}
    lines = [f"Mean absolute error on {errors['held_out_cells']:,} held-out pairs:"]
    lines += [f"  {name:<23}{error:.4g}" for name, error in ({model: model_error} | medians).items()]
    if better_medians := " or ".join(name for name, error in medians.items() if error <= model_error):
        lines.append(f"The model does not beat {better_medians} here: trust its measured values over its predictions.")
    return "\n".join(lines)


def format_description(description: dict[str, Any]) -> str:
    """Format the result of `Predictor.describe` as a few lines of text."""
    data, age, errors, incidents = (description[key] for key in ("data", "age", "errors", "incidents"))
    age_text = f"{age['rounds_since_fit']:g} round(s) since the fit"
    if "last_probe" in age:
        age_text += f"; the last probe is at {age['last_probe']}"
    if "hours_since_last_probe" in age:
        age_text += f", {age['hours_since_last_probe']:,g} hours ago"
    if errors["recent_mae"] is None:
        verdict = "too few pairs have been probed since the fit to judge it"
    else:
        verdict = f"{errors['recent_mae']:.4g} on the {errors['recent_pairs']:,} pairs probed since; "
        verdict += "fit the model again" if errors["needs_refit"] else "no new fit is needed"
    incident_lines = [
        " -> ".join(incident[side] for side in ("user", "service") if side in incident) + f": {incident['reason']}"
        for incident in incidents[:_MAX_INCIDENT_COUNT]
    ]
    if len(incidents) > _MAX_INCIDENT_COUNT:
        incident_lines.append(f"and {len(incidents) - _MAX_INCIDENT_COUNT:,} more, which --json lists")
    fields = {
        "Model": "{model}; {better} is better; a failed call costs {failure_cost:.4g}".format_map(description),
        "Settings": ", ".join(f"{name}={value}" for name, value in description["settings"].items()),
        "Data": f"{data['name']}: " + ", ".join(f"{data[key]:,} {key}" for key in _COUNT_KEYS),
        "Age": age_text,
        "Error": f"MAE {errors['fit_mae']:.4g} at the fit; {verdict}",
        "Incidents": ("\n" + " " * 11).join(incident_lines) or "none",
    }
    return "\n".join(f"{name:<11}{text}" for name, text in fields.items())


def _format_json(chunks: Iterable[pd.DataFrame]) -> Iterator[str]:
    """Yield the parts of a JSON array of records. Unlike `DataFrame.to_json`, this keeps every digit of a float."""
    separator = ""
    yield "["
    for chunk in chunks:
        if len(chunk):
            names = list(chunk.columns)
            rows = zip(*(_replace_nan_with_none(chunk[name]) for name in names), strict=True)
            records = [dict(zip(names, row, strict=True)) for row in rows]
            yield separator + json.dumps(records, ensure_ascii=False)[1:-1]
            separator = ", "
    yield "]\n"


def _replace_nan_with_none(column: pd.Series) -> list:
    return (column.astype(object).where(column.notna(), None) if column.hasnans else column).tolist()
