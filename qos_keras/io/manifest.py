"""Track which files in an output directory this package wrote, and may therefore replace.

The directory's manifest lists the checksum of each file written there. It is append-only, so sweeps may share it.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError, format_option
from .atomic import write_file

MANIFEST_NAME = ".qos-files"


def check_replaceable(directory: Path, names: Iterable[str]) -> None:
    """Raise `InputError` if any of the files `names` in `directory` is untracked or was modified."""
    if untracked := find_untracked_files(directory, names):
        raise InputError(
            f"{directory / untracked[0]} was not written by a sweep of release 1.2.0 or later, or has been changed "
            f"since, and would be lost. Move it, or choose another directory with {format_option('out')}."
        )


def write_tracked_file(directory: Path, name: str, content: str | bytes) -> None:
    """Write `directory / name` and add it to the manifest. Raise `InputError` rather than replace an untracked file."""
    content = content.encode() if isinstance(content, str) else content
    check_replaceable(directory, [name])
    directory.mkdir(parents=True, exist_ok=True)
    # The entry is written first, so that an interruption cannot leave the file untracked.
    if (entry := _format_entry(name, content)) not in _read_manifest(directory):
        with (directory / MANIFEST_NAME).open("ab", buffering=0) as manifest:
            manifest.write(f"\n{entry}".encode())
    write_file(directory / name, content)


def find_untracked_files(directory: Path, names: Iterable[str]) -> list[str]:
    """Return those of `names` that exist in `directory` with a checksum that its manifest does not list."""
    existing = [name for name in names if (directory / name).is_file()]
    if not _read_manifest(directory):
        return existing  # without hashing them: they may be large logs
    entries = {name: _format_entry(name, (directory / name).read_bytes()) for name in existing}
    tracked = _read_manifest(directory)  # read last, as another sweep may just have written a file
    return [name for name, entry in entries.items() if entry not in tracked]


def _format_entry(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}"


def _read_manifest(directory: Path) -> set[str]:
    path = directory / MANIFEST_NAME
    return set(path.read_text("utf-8", "replace").splitlines()) - {""} if path.is_file() else set()
