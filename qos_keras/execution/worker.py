"""The code that runs inside a worker process."""

import atexit
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .. import runtime
from ..tracebacks import describe_error
from .shared_arrays import load_shared_data
from .tasks import Outcome, SharedData, Task, compute_key

_shared: SharedData = {}


def initialize_worker(
    source: SharedData | Path, parent_pid: int, import_directory: str | None, has_custom_models: bool
) -> None:
    """Load the shared data, leave Ctrl-C to the parent, and arrange to exit if the parent is killed."""
    global _shared
    _shared = load_shared_data(source)
    if import_directory:
        sys.path.insert(0, import_directory)
    if not has_custom_models:
        runtime.skip_optional_imports()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    atexit.register(_exit_without_teardown)
    threading.Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os._exit(1)


def _exit_without_teardown() -> None:
    """Skip TensorFlow's teardown, for which the parent would wait. This is the last exit handler to run."""
    sys.stdout.flush()
    os._exit(0)


def run_batch(pickled_tasks: Sequence[bytes], device: runtime.Device | None) -> list[Outcome]:
    """Run tasks that share a batch key. If the batch fails, retry each task alone to isolate the failure.

    Args:
        pickled_tasks: The tasks. Unpickling may import Keras, so it must wait until Keras has started on `device`.
        device: None if the tasks do not use Keras.
    """
    try:
        if device:
            runtime.start_keras(device)
        tasks: list[Task] = [pickle.loads(pickled) for pickled in pickled_tasks]
        if any(compute_key(task.get_identity()) != task.key for task in tasks):
            return ["this worker has another version of the package or of the model, or another back end"] * len(tasks)
        records = type(tasks[0]).run_batch(tasks, _shared)
        return [replace(record, identity=task.get_identity()) for task, record in zip(tasks, records, strict=True)]
    except BaseException as error:  # a model may call sys.exit; the worker ignores Ctrl-C
        if len(pickled_tasks) > 1:
            return [run_batch([pickled], device)[0] for pickled in pickled_tasks]
        return [describe_error(error)]
