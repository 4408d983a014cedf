"""Records on disk: one file for each task, named by its key."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..execution.tasks import Record
from ..io.atomic import write_atomically

FORMAT = 1


class Store:
    """The records in a directory. Iteration yields each valid `Record`, with `values`, `arrays` and `identity`.

    Args:
        directory: The `records` subdirectory of a sweep's output directory.

    >>> [record.values["mae"] for record in Store(Path("no-such-study/records"))]
    []
    """

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        self._values: dict[str, dict[str, Any]] = {}

    def put(self, key: str, record: Record) -> None:
        """Write `record` atomically, as an .npz file of its arrays with everything else as JSON in `header`."""
        header = {"format": FORMAT, "key": key, "identity": record.identity, "values": record.values}
        members = dict(header=np.frombuffer(json.dumps(header).encode(), "uint8"), **record.arrays)
        save = np.savez if record.arrays else np.savez_compressed  # arrays of floats hardly shrink
        with write_atomically(self.directory / f"{key}.npz") as temporary_path:
            save(temporary_path, allow_pickle=False, **members)
        self._values.pop(key, None)

    def get(self, key: str) -> Record | None:
        """Read a record, or return None if it is missing or fails the archive's checksums."""
        try:
            with (self.directory / f"{key}.npz").open("rb") as file, np.load(file) as members:
                arrays = dict(members)
            header = json.loads(arrays.pop("header").tobytes())
            return Record(header["values"], arrays, header["identity"]) if header["key"] == key else None
        except OSError, TypeError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error:
            return None

    def values(self, key: str) -> dict[str, Any] | None:
        """Return a valid record's values, or None. They are cached, as the file may hold a whole model."""
        if key not in self._values and (record := self.get(key)):
            self._values[key] = record.values
        return self._values.get(key)

    def items(self) -> Iterator[tuple[str, Record]]:
        """Yield every valid record with its key, whatever settings or release produced it."""
        keys = [path.stem for path in sorted(self.directory.glob("[!.]*.npz"))]
        return ((key, record) for key in keys if (record := self.get(key)))

    def __iter__(self) -> Iterator[Record]:
        return (record for _, record in self.items())
