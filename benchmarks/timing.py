"""Measuring in a new process, so that nothing is warm and start-up counts."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import loky

from qos_keras import runtime

Row = dict[str, str]


def time_call[Result](function: Callable[..., Result], *args: Any, **options: Any) -> tuple[float, Result]:
    """Call `function`, and return the seconds that it took with its result."""
    start_time = time.perf_counter()
    result = function(*args, **options)
    return time.perf_counter() - start_time, result


def run_in_new_process[Result](function: Callable[..., Result], *args: Any, one_core: bool = False) -> Result:
    """Return `function(*args)`, computed in a new process."""
    with loky.ProcessPoolExecutor(1, env=runtime.ONE_THREAD if one_core else {}) as pool:
        return pool.submit(function, *args).result()


class Cost(NamedTuple):
    seconds: float
    peak_gib: float


def run_command(name: str, *arguments: object) -> Cost:
    """Run one of the installed commands, and measure it."""
    command_line = [shutil.which(name, path=Path(sys.executable).parent) or name, *map(str, arguments)]
    with tempfile.TemporaryFile() as errors:
        start_time = time.perf_counter()
        process = subprocess.Popen(command_line, stdout=subprocess.DEVNULL, stderr=errors)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{shlex.join(command_line)} failed:\n{errors.read().decode()}")
        return Cost(seconds, usage.ru_maxrss / 2**20)


def make_ratio_row(task: str, our_seconds: float, peer: str, peer_seconds: float) -> Row:
    """Make a table row that compares our time with a peer's."""
    return {
        "Task": task,
        "Ours (s)": f"{our_seconds:.4g}",
        "Peer": peer,
        "Peer (s)": f"{peer_seconds:.4g}",
        "Ratio": f"{peer_seconds / our_seconds:.1f}x",
    }
