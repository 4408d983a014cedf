"""The final message and exit status of a command that runs trials."""

import logging
from collections.abc import Collection
from pathlib import Path

import typer

log = logging.getLogger(__name__)


def report_completion(failed_labels: Collection[str], summary_path: Path) -> None:
    """Log the location of the results, and exit with status 1 if any trial failed."""
    log.info("Results are in %s. Start with %s.", summary_path.parent, summary_path.name)
    if failed_labels:
        log.error("%d failed, and the same command will retry them: %s.", len(failed_labels), "; ".join(failed_labels))
        raise typer.Exit(1)
