"""Running tasks on a Dask cluster. Data goes out and records come back through the scheduler: no disk is shared.

A Dask worker outlives a sweep, and neither an imported module nor Keras's device can be changed in a process. So each
sweep gets a new process under each worker.
"""

import multiprocessing
import pickle
import tempfile
import threading
import uuid
import warnings
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import runtime
from ..errors import InputError, format_option
from . import worker
from .process import WorkerProcess, describe_failure
from .tasks import Outcome, SharedData, Task

_IDLE_TIMEOUT_SECONDS = 600  # frees the process of a sweep whose client was killed

_processes: dict[str, tuple[WorkerProcess, tempfile.TemporaryDirectory]] = {}
_process_lock = threading.Lock()


@dataclass(frozen=True)
class _Session:
    name: str
    shared: SharedData
    files: dict[str, bytes]
    device: runtime.Device


class ClusterExecutor:
    """The workers of the scheduler at `address`, which can import the modules in `files`."""

    def __init__(self, address: str, shared: SharedData, device: runtime.Device, files: Iterable[Path]) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError(
                f'{format_option("scheduler")} needs Dask. Install it with: pip install "dask[distributed]"'
            ) from error
        try:
            self._client = Client(address, timeout=15, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler responds at {address}: {error}") from error
        self._shared, self._files = shared, {file.name: file.read_bytes() for file in files}
        self._start_session(device)

    def resolve_device(self) -> runtime.Device:
        """Return the device that Keras trains on. `auto` resolves to the GPU only if every worker has one."""
        call = runtime.start_keras, self._device
        futures = [
            self._submit(*call, workers=[address], allow_other_workers=True) for address in self._client.nthreads()
        ]
        devices = set(self._client.gather(futures or [self._submit(*call)]))
        if len(devices) > 1:
            self._client.run(_close_session, self._name)
            self._start_session("cpu")
        return "gpu" if devices == {"gpu"} else "cpu"

    def run(self, tasks: Sequence[Task]) -> Generator[tuple[Task, Outcome]]:
        """Yield each task with its outcome, in order of completion. Dask reassigns the tasks of a lost worker."""
        from distributed import as_completed

        futures = {
            self._submit(worker.run_batch, [task.serialize()], self._device if task.uses_keras else None): task
            for task in tasks
        }
        for future in as_completed(list(futures), loop=self._client.loop):
            try:
                (outcome,) = future.result()
            except Exception as error:
                outcome = describe_failure(error)
            yield futures.pop(future), outcome

    def close(self) -> None:
        with self._client:
            self._client.run(_close_session, self._name, on_error="ignore")

    def _submit(self, *call: Any, **options: Any) -> Any:
        """Submit a call to this sweep's process under any worker that Dask's `options` allow. Return its future."""
        return self._client.submit(_call_in_process, self._session, *call, pure=False, **options)

    def _start_session(self, device: runtime.Device) -> None:
        self._name, self._device = uuid.uuid4().hex, device
        session = pickle.dumps(_Session(self._name, self._shared, self._files, device))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # A task, unlike scattered data, stays with the scheduler and so survives the worker that holds its result.
            self._session = self._client.submit(pickle.loads, session, pure=False)


def _call_in_process(session: _Session, *call: Any) -> Any:
    with _process_lock:
        if session.name not in _processes:
            # multiprocessing forbids a daemon's children, to prevent orphans. Ours exit with their parent.
            multiprocessing.current_process().daemon = False
            import_directory = tempfile.TemporaryDirectory()
            for name, content in session.files.items():
                Path(import_directory.name, name).write_bytes(content)
            _processes[session.name] = (
                WorkerProcess(session.shared, session.device, import_directory.name, _IDLE_TIMEOUT_SECONDS),
                import_directory,
            )
        return _processes[session.name][0].call(*call)


def _close_session(name: str) -> None:
    if name in _processes:
        process, import_directory = _processes.pop(name)
        process.close()
        import_directory.cleanup()
