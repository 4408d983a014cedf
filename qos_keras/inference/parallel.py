"""Thread-parallel NumPy computation over slices of rows."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
from threadpoolctl import ThreadpoolController

from .. import runtime

_MIN_CELLS_FOR_THREADS = 2**12


def map_slices(function: Callable[[slice], np.ndarray], count: int, size: int) -> np.ndarray:
    """Apply `function` to each slice of `size` out of `count` rows, and concatenate the results."""
    slices = [slice(start, start + size) for start in range(0, max(count, 1), size)]
    return np.concatenate(map_threads(function, slices, count >= _MIN_CELLS_FOR_THREADS))


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], use_threads: bool
) -> list[Result]:
    """Apply `function` to each item, in a thread pool if `use_threads` is set."""
    with one_blas_thread:
        if not use_threads or (thread_count := runtime.get_thread_count()) == 1:
            return list(map(function, items))
        with ThreadPoolExecutor(thread_count) as pool:
            return list(pool.map(function, items))


class _OneBlasThread:
    """A reentrant, thread-safe context that limits BLAS to one thread, so that it does not compete with the pool."""

    def __init__(self) -> None:
        self._lock, self._entry_count = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._entry_count:
                self._limit = self._libraries.limit(limits=1, user_api="blas")
            self._entry_count += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if not self._entry_count:
                self._limit.restore_original_limits()

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController()


one_blas_thread = _OneBlasThread()
