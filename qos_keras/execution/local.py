"""Running tasks on this machine: one single-threaded process a core, or one process for the GPU."""

import logging
from collections.abc import Generator, Hashable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack

import loky

from .. import runtime
from . import worker
from .process import WorkerProcess, describe_failure
from .shared_arrays import share_with_workers
from .tasks import Outcome, SharedData, Task

log = logging.getLogger(__name__)

_PRELOADED_WORKER_COUNT = 3  # workers that import Keras while the first does, before we know how many have work


class LocalExecutor:
    """Up to `jobs` worker processes. Only the first may open a GPU, so they do not compete for its memory."""

    def __init__(self, jobs: int | None, shared: SharedData, device: runtime.Device, has_custom_models: bool) -> None:
        self._exit_stack = ExitStack()
        source = self._exit_stack.enter_context(share_with_workers(shared))
        self._workers = [
            WorkerProcess(source, "cpu" if index else device, has_custom_models=has_custom_models)
            for index in range(jobs or loky.cpu_count())
        ]
        self._device: runtime.Device | None = None

    def resolve_device(self) -> runtime.Device:
        """Start Keras in the workers, and return the device that it trains on."""
        if self._device is None:
            first, *others = self._workers
            for other in others[:_PRELOADED_WORKER_COUNT]:
                other.submit(runtime.start_keras, other.device)
            self._device = first.call(runtime.start_keras, first.device)
            description = (
                "GPU, in one process" if self._device == "gpu" else f"CPU, in up to {len(self._workers)} process(es)"
            )
            log.info("Training with %s on the %s.", runtime.get_backend(), description)
        return self._device

    def run(self, tasks: Sequence[Task]) -> Generator[tuple[Task, Outcome]]:
        """Yield each task with its outcome, in order of completion. Retry a task once if its worker dies."""
        on_gpu = any(task.uses_keras for task in tasks) and self.resolve_device() == "gpu"
        pending: dict[Hashable, list[Task]] = {}
        for task in sorted(tasks, key=lambda task: -task.cost):
            pending.setdefault(task.compilation_key, []).append(task)
        running: dict[Future, tuple[WorkerProcess, list[Task]]] = {}
        retried_keys: set[str] = set()
        while pending or running:
            busy_processes = {process for process, _ in running.values()}
            for idle_process in [process for process in self._workers if process not in busy_processes]:
                if batch := _take_batch(pending, idle_process, self._workers, on_gpu):
                    device = idle_process.device if batch[0].uses_keras else None
                    future = idle_process.submit(worker.run_batch, [task.serialize() for task in batch], device)
                    running[future] = idle_process, batch
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                batch = running.pop(future)[1]
                if (error := future.exception()) is None:
                    yield from zip(batch, future.result(), strict=True)
                    continue
                for task in batch:
                    if task.key in retried_keys:
                        yield task, describe_failure(error)
                    else:
                        retried_keys.add(task.key)
                        pending.setdefault(task.compilation_key, []).append(task)

    def close(self) -> None:
        with self._exit_stack:
            for process in self._workers:
                process.close()


def _take_batch(
    pending: dict[Hashable, list[Task]], idle_process: WorkerProcess, workers: list[WorkerProcess], on_gpu: bool
) -> list[Task]:
    """Pop a batch from the group that the process has compiled, else the costliest, preferring unassigned groups."""
    has_gpu = on_gpu and idle_process is workers[0]
    groups = [group for group, tasks in pending.items() if has_gpu or not (on_gpu and tasks[0].uses_keras)]
    if not groups:
        return []
    if idle_process.compilation_key not in groups:
        assigned_groups = {process.compilation_key for process in workers}
        idle_process.compilation_key = max(
            groups, key=lambda group: (group not in assigned_groups, sum(task.cost for task in pending[group]))
        )
    tasks = pending.pop(idle_process.compilation_key)
    batch = tasks[:1]
    if has_gpu and tasks[0].uses_keras:
        batch = [task for task in tasks if task.batch_key == tasks[0].batch_key]
    if remaining := [task for task in tasks if task not in batch]:
        pending[idle_process.compilation_key] = remaining
    return batch
