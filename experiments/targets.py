"""The targets, and what a name on the command line selects. Their modules are imported only when they are used."""

import re
from collections.abc import Sequence

from qos_keras.errors import InputError

_BEYOND = [
    f"beyond-{attribute}-{kind}" for attribute in ("rt", "tp") for kind in ("accuracy", "figure", "regret", "intervals")
]
# Each target, and its artifacts, which the command line calls items.
TARGETS = {
    "gcf-accuracy": ("gcf-table2", "gcf-table3", "gcf-fig5", "gcf-time"),
    "gcf-curves": ("gcf-fig6",),
    "gcf-factors": ("gcf-fig7",),
    "gcf-depth": ("gcf-table4", "gcf-table5", "gcf-fig8", "gcf-fig9"),
    "gcf-search": ("gcf-search-values", "gcf-search-worth"),
    "efm-accuracy": ("efm-table1", "efm-table2"),
    "efm-density": ("efm-fig4", "efm-fig5"),
    "efm-dimension": ("efm-fig6", "efm-fig7"),
    "diagrams": ("gcf-table1", "gcf-fig1", "gcf-fig2", "gcf-fig3", "gcf-fig4", "efm-fig1", "efm-fig2", "efm-fig3"),
    "beyond": (*_BEYOND, "beyond-outliers", "beyond-ablation", "beyond-cold-users", "beyond-cold-services"),
    "time": ("time-accuracy", "time-forecast", "time-ablation", "time-pairs"),
}
# `time` has data of its own, so it runs only when it is named.
DEFAULT_TARGETS = [target for target in TARGETS if target != "time"]
TARGET_BY_ARTIFACT = {
    artifact.replace("-", "_"): target for target, artifacts in TARGETS.items() for artifact in artifacts
}

Selection = dict[str, list[str]]  # from a target to the file stems of its selected artifacts


def select_artifacts(names: Sequence[str]) -> Selection:
    """Expand names of targets, papers and artifacts. Raise `InputError` for an unknown name."""
    names = [name.lower().replace("_", "-") for name in names]
    known = {"gcf", "efm", *TARGETS, *(artifact for artifacts in TARGETS.values() for artifact in artifacts)}
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"There is no target {unknown[0]!r}. Choose from {', '.join(TARGETS)}; "
            "a paper (gcf, efm); or an item (gcf-fig6)."
        )
    selection: Selection = {}
    for artifact, target in TARGET_BY_ARTIFACT.items():
        if {target, artifact.replace("_", "-"), artifact.partition("_")[0]} & set(names):
            selection.setdefault(target, []).append(artifact)
    return selection


def resolve_source(selection: Selection, data: str | None, preset: str) -> str:
    """Resolve `--data`, whose default differs between `time` and the other targets."""
    if "time" not in selection or data not in (None, "simulated"):
        return data or "wsdream"
    if len(selection) > 1:
        raise InputError(
            "The target time has other data than the rest. Run it alone, or name --data with time for all."
        )
    if data is None:
        return "wsdream2"
    return "simulated:20x60x32" if preset == "quick" else "simulated:100x600x64"


def format_paper_number(artifact: str) -> str:
    """Return an artifact's number in its paper, or an empty string if it is from neither.

    >>> format_paper_number("gcf_fig6"), format_paper_number("gcf_time")
    ('GCF Figure 6', '')
    """
    match = re.fullmatch(r"(\w+)_(fig|table)(\d+)", artifact)
    return f"{match[1].upper()} {'Figure' if match[2] == 'fig' else 'Table'} {match[3]}" if match else ""


def _get_sort_key(artifact: str) -> tuple[int, bool, bool, str]:
    """Order by paper (GCF, EFM, neither), and within it tables, figures, then unnumbered artifacts."""
    number = format_paper_number(artifact)
    return ("gcf", "efm", "beyond", "time").index(artifact.partition("_")[0]), not number, "Figure" in number, number


REPORT_ORDER = sorted(TARGET_BY_ARTIFACT, key=_get_sort_key)
