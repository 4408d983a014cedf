"""The time that this process spends compiling, so that a measurement of training can exclude it."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

_lock = threading.Lock()
_open_block_count = 0
_first_block_start = 0.0
_compilation_seconds = 0.0


@dataclass
class Duration:
    """The wall-clock time of a block, in seconds."""

    total_seconds: float = 0.0
    compilation_seconds: float = 0.0

    @property
    def run_seconds(self) -> float:
        """The time without compilation."""
        return max(self.total_seconds - self.compilation_seconds, 0.0)


@contextmanager
def count_as_compilation() -> Iterator[None]:
    """Count the block's time as compilation. Blocks that are nested, or overlap in threads, count once."""
    global _open_block_count, _first_block_start, _compilation_seconds
    with _lock:
        if not _open_block_count:
            _first_block_start = time.perf_counter()
        _open_block_count += 1
    try:
        yield
    finally:
        with _lock:
            _open_block_count -= 1
            if not _open_block_count:
                _compilation_seconds += time.perf_counter() - _first_block_start


@contextmanager
def measure_duration() -> Iterator[Duration]:
    """Yield a `Duration` that is set when the block ends. Numba's compilation counts if Numba is already imported."""
    duration = Duration()

    def add_compilation(seconds: float) -> None:
        duration.compilation_seconds += seconds

    numba_events = sys.modules.get("numba.core.event")
    start_time, earlier_compilation = time.perf_counter(), _compilation_seconds
    # Numba also holds this lock while it loads a kernel from its disk cache.
    with numba_events.install_timer("numba:compiler_lock", add_compilation) if numba_events else nullcontext():
        yield duration
    add_compilation(_compilation_seconds - earlier_compilation)
    duration.total_seconds = time.perf_counter() - start_time
