"""The parent's handle on a worker process."""

import os
import warnings
from collections.abc import Hashable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import loky

from .. import runtime
from ..tracebacks import describe_error
from . import worker
from .tasks import SharedData

# loky restarts a worker whose memory grows. Its default limit is so low that compiled loops would be lost.
_ENVIRONMENT = runtime.ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "3e9"}


def describe_failure(error: BaseException) -> str:
    """Describe an exception that a call to a worker raised in the parent."""
    if isinstance(error, loky.BrokenProcessPool) and error.__cause__ is None:  # a cause means an unpickling error
        return "its worker died twice, perhaps for lack of memory"
    return describe_error(error)


class WorkerProcess:
    """A pool of one process, so that the scheduler controls what it compiles and can attribute a crash to a task.

    It starts with its first call, imports from `import_directory` first, and exits after `timeout` idle seconds.
    Unless `has_custom_models`, it starts Keras without the optional packages.
    """

    def __init__(
        self,
        shared: SharedData | Path,
        device: runtime.Device,
        import_directory: str | None = None,
        timeout: float | None = None,
        has_custom_models: bool = True,
    ) -> None:
        self.device = device
        self.compilation_key: Hashable = None
        self._initializer_arguments = shared, os.getpid(), import_directory, has_custom_models
        self._timeout = timeout
        self._pool: loky.ProcessPoolExecutor | None = None
        self._last_future: Future | None = None

    def submit(self, *call: Any) -> Future:
        if self._pool is None:
            warnings.filterwarnings("ignore", "A worker (was restarted|stopped)")
            self._pool = loky.ProcessPoolExecutor(
                1,
                timeout=self._timeout,
                initializer=worker.initialize_worker,
                initargs=self._initializer_arguments,
                env=_ENVIRONMENT,
            )
        try:
            self._last_future = self._pool.submit(*call)
        except loky.BrokenProcessPool:
            self._pool = None
            return self.submit(*call)
        return self._last_future

    def call(self, *call: Any) -> Any:
        """Call a function in the process and return its result. Retry once if the process dies."""
        try:
            return self.submit(*call).result()
        except loky.BrokenProcessPool:
            return self.submit(*call).result()

    def close(self) -> None:
        if self._pool and self._last_future:
            is_busy = not self._last_future.done()
            self._pool.shutdown(wait=is_busy, kill_workers=is_busy)
        self._pool = None
