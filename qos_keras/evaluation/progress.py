"""Progress on standard error: a bar on a terminal or in a notebook, and otherwise plain lines."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from ..execution.tasks import Task

log = logging.getLogger(__name__)

_LINE_INTERVAL_SECONDS = 60  # after this long, a finished task gets a line even within the same tenth of the sweep


def report_progress(message: str) -> None:
    """Log `message` if the caller has enabled logging at level INFO, as the commands do. Otherwise print it."""
    if log.isEnabledFor(logging.INFO):
        log.info(message)
    else:
        print(message, file=sys.stderr, flush=True)


@contextmanager
def track_progress(tasks: Sequence[Task], description: str) -> Iterator[Callable[[Task], None]]:
    """Show the progress of `tasks`. Yield a function to call with each task when it has finished."""
    console, total_cost = Console(stderr=True), sum(task.cost for task in tasks)
    has_bar = console.is_terminal or console.is_jupyter
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    progress = Progress(
        *columns, TimeRemainingColumn(), console=console, speed_estimate_period=3600, disable=not has_bar
    )
    progress_id = progress.add_task(f"0/{len(tasks)} {description}", total=total_cost)
    done_counts = count(1)
    start_time = last_line_time = time.monotonic()

    def advance(task: Task) -> None:
        nonlocal last_line_time
        done_count, now = next(done_counts), time.monotonic()
        status = f"{done_count}/{len(tasks)} {description}"
        progress.update(progress_id, advance=task.cost, description=status)
        is_new_tenth = 10 * done_count // len(tasks) > 10 * (done_count - 1) // len(tasks)
        if not has_bar and (is_new_tenth or now - last_line_time >= _LINE_INTERVAL_SECONDS):
            seconds_left = (now - start_time) * (total_cost / progress.tasks[0].completed - 1)
            report_progress(f"{status}, about {max(seconds_left, 0) / 60:.1f} minutes left.")
            last_line_time = now

    with progress:
        yield advance
