"""Locks and version checks that prevent lost updates between writers of one file."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

type FileVersion = tuple[int, int, int]  # the inode, modification time and size

_locked_paths: set[tuple[int, Path]] = set()  # with the id of the thread that holds each lock


def get_file_version(path: Path) -> FileVersion | None:
    """Return None if there is no file at `path`. A rename keeps a file's version, and a write changes it."""
    if not path.is_file():
        return None
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Hold an exclusive, reentrant lock on `path` until the block ends or replaces the file."""
    path = path.resolve()
    key = threading.get_ident(), path
    if key in _locked_paths or not path.is_file():
        yield
        return
    with _acquire_lock(path):
        _locked_paths.add(key)
        try:
            yield
        finally:
            _locked_paths.remove(key)


@contextmanager
def _acquire_lock(path: Path) -> Iterator[None]:
    """Lock the file itself, as a separate lock file would have its creator's permissions and not the model's."""
    if sys.platform == "win32":  # Windows cannot replace an open file, and a new file inherits its directory's ACL
        import locket

        with locket.lock_file(path.with_name(f".{path.name}.lock")):
            yield
        return
    import fcntl

    while True:
        # NFS grants an exclusive lock only on a descriptor that is open for writing.
        with path.open("r+b" if os.access(path, os.W_OK, effective_ids=True) else "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # or the previous holder has replaced it
                yield
                return
