"""How time and memory grow with the length of a log."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from .logs import write_timed_logs
from .timing import Row, run_command, run_in_new_process

_SHAPE, _SLOTS_PER_MILLION, _NEW_USERS = (200, 550), 10, 20


def measure() -> Iterator[Row]:
    for millions in 1, 10:
        with tempfile.TemporaryDirectory() as directory:
            first, later, model = (Path(directory, name) for name in ("first.csv", "later.csv", "m.keras"))
            slots = millions * _SLOTS_PER_MILLION
            run_in_new_process(write_timed_logs, first, later, _SHAPE, slots, slots, _NEW_USERS)
            commands = {"fit --epochs 1": ("fit", first, "--epochs", 1), "update": ("update", model, later)}
            for (task, arguments), log in zip(commands.items(), (first, later), strict=True):
                cost = run_command("qos", *arguments, "--out", model)
                yield {
                    "Task": f"qos {task}",
                    "Timed probes": f"{_count_rows(log):,}",
                    "Seconds": f"{cost.seconds:.3g}",
                    "Peak GiB": f"{cost.peak_gib:.2f}",
                }


def _count_rows(log: Path) -> int:
    with log.open("rb") as file:
        return sum(1 for _ in file) - 1
