"""One copy of the shared arrays for all the workers of a machine."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loky.backend import resource_tracker

from .tasks import SharedData


@contextmanager
def share_with_workers(shared: SharedData) -> Iterator[SharedData | Path]:
    """Yield the path of a temporary file that holds `shared`, or `shared` itself if the file cannot be written."""
    import joblib  # a sweep whose trials are all stored should not wait for the import

    descriptor, path = tempfile.mkstemp(prefix="qos-", suffix=".joblib")
    os.close(descriptor)
    resource_tracker.register(path, "file")  # the tracker removes the file if this process is killed
    try:
        source: SharedData | Path = Path(path)
        try:
            joblib.dump(shared, path)
        except OSError:
            os.truncate(path, 0)
            source = shared
        yield source
    finally:
        Path(path).unlink(missing_ok=True)
        resource_tracker.unregister(path, "file")


def load_shared_data(source: SharedData | Path) -> SharedData:
    """Open what `share_with_workers` yielded. Arrays from a file are memory-mapped, copy-on-write."""
    import joblib

    return joblib.load(source, mmap_mode="c") if isinstance(source, Path) else source
