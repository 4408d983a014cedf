"""Atomic file writes: a failure leaves the previous content intact."""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose content replaces that of `path` if the block raises no exception.

    An existing file keeps its permissions, a symbolic link is followed, and a pipe or a device is appended to.
    """
    write = _write_to_stream if is_stream(path) else _write_and_rename
    try:
        with write(path) as temporary_path:
            yield temporary_path
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def write_file(path: Path, content: str | bytes) -> None:
    """Write `content` to `path` atomically. Text is encoded as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


def is_stream(path: Path) -> bool:
    """Test whether `path` is a pipe, a device or an open descriptor such as /dev/stdout, which a rename would miss."""
    is_descriptor = re.fullmatch(r"/dev(/fd)?|/proc/.+/fd", path.parent.as_posix()) is not None
    return path.exists() and not path.is_dir() and (is_descriptor or not path.is_file())


@contextmanager
def _write_to_stream(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        temporary_path = Path(directory, path.name)
        yield temporary_path
        with temporary_path.open("rb") as source, path.open("ab") as stream:
            shutil.copyfileobj(source, stream)


@contextmanager
def _write_and_rename(path: Path) -> Iterator[Path]:
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".draft-{uuid.uuid4().hex}{path.suffix}")
    previous_status = target.stat() if target.exists() else None
    try:
        temporary_path.touch(0o600 if previous_status else 0o666)  # a private file stays private during the write
        yield temporary_path
        if previous_status:
            for owner in (-1, previous_status.st_gid), (previous_status.st_uid, -1):
                with suppress(OSError, AttributeError):  # only root may change the owner, and Windows has no chown
                    os.chown(temporary_path, *owner)
            with suppress(OSError, AttributeError):  # most files have no ACL, and only Linux has these functions
                os.setxattr(temporary_path, "system.posix_acl_access", os.getxattr(target, "system.posix_acl_access"))
            temporary_path.chmod(previous_status.st_mode)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
