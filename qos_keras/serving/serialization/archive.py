"""The members that this package adds to a `.keras` archive: ids, context, measurements and read options."""

import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from ...data.dataset import Dataset
from ...data.limits import MAX_BYTES, check_limit
from ...data.observations import Observations
from ...errors import InputError
from ...options import Better, ReadOptions
from .legacy import upgrade_metadata
from .validation import check_schema, check_stored, wrap_read_errors

FORMAT = 3
# `requires` lists the optional parts without which a file would be misread. A reader may ignore any other part.
_SUPPORTED_PARTS = ("mixture", "numbers", "history")
_METADATA, _PAIRS = "qos/metadata.json", "qos/pairs.npz"
_PAIR_DTYPE_KINDS = {"user": "i", "service": "i", "value": "f", "probes": "i", "failures": "i"}
_READ_OPTION_KEYS = ("ok", "where", "ignore", "repeats", "zeros", "time", "time_format", "timeout", "user_id")
_ID_TABLE_SCHEMA = {"ids": [str], "context": {str: [(str, None)]}}
_METADATA_SCHEMA = {
    "model": str,
    "better": get_args(Better),
    "settings": dict,
    "data": str,
    "origin": str,
    "attribute": str,
    "columns": [str, str],
    "value_column": (str, None),
    "users": _ID_TABLE_SCHEMA,
    "services": _ID_TABLE_SCHEMA,
    "graph": dict,
}


@dataclass(frozen=True)
class Archive:
    """The content of a model file."""

    model: str
    settings: dict[str, Any]
    better: Better
    read_options: ReadOptions  # the defaults for `update`
    data: Dataset
    description: dict[str, Any]  # of the ensemble and the history, stored under the key `graph`
    members: Mapping[str, bytes]  # when writing, the additional members; after reading, all members


def append_archive(path: Path, archive: Archive) -> None:
    """Add this package's members to the file that Keras has saved at `path`."""
    data, options = archive.data, archive.read_options
    metadata = {
        "format": FORMAT,
        "model": archive.model,
        "better": archive.better,
        "settings": archive.settings,
        "requires": [name for name in _SUPPORTED_PARTS if name in archive.description],
        "value_column": options.columns[2] if options.columns else None,
        **{key: getattr(options, key) for key in _READ_OPTION_KEYS},
        "data": data.name,
        "origin": data.origin,
        "attribute": data.attribute,
        "columns": data.id_columns,
        "users": _serialize_id_table(data.observations.users),
        "services": _serialize_id_table(data.observations.services),
        "graph": archive.description,
    }
    pairs = {str(name): column.to_numpy() for name, column in data.pairs.to_count_frame().items()}
    members = {_METADATA: json.dumps(metadata).encode(), _PAIRS: pack_arrays(pairs), **archive.members}
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for name, content in members.items():
            file.writestr(name, content)


def read_archive(path: Path) -> Archive:
    """Read and validate a model file. Raise `InputError` if it is missing, damaged, foreign or of a newer format."""
    try:
        content = path.open("rb")
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
        raise InputError(f"There is no file {path}.") from error
    with content, wrap_read_errors(path, Exception), zipfile.ZipFile(content) as file:
        if _METADATA not in file.namelist():
            raise InputError(f"{path} was not saved by gcf-keras: it holds no ids or measurements.")
        check_limit(sum(member.file_size for member in file.infolist()), MAX_BYTES, f"uncompressed bytes in {path}")
        metadata = json.loads(file.read(_METADATA))
        if unsupported := [name for name in metadata.get("requires", ()) if name not in _SUPPORTED_PARTS]:
            raise InputError(f"{path} needs a newer version, which supports {unsupported[0]!r}. Upgrade gcf-keras.")
        if metadata["format"] > FORMAT:
            raise InputError(
                f"{path} is in the newer format {metadata['format']}, and this version reads up to "
                f"format {FORMAT}. Upgrade gcf-keras."
            )
        members = {name: file.read(name) for name in file.namelist()}  # reading verifies the checksums
        metadata = upgrade_metadata(metadata)

    with wrap_read_errors(path):
        check_schema(metadata, _METADATA_SCHEMA)
        users, services = _deserialize_id_table(metadata["users"]), _deserialize_id_table(metadata["services"])
        pairs = _deserialize_pairs(unpack_arrays(path, members, _PAIRS, _PAIR_DTYPE_KINDS), users, services)
        options = _deserialize_read_options(metadata)
    data = Dataset(metadata["data"], metadata["origin"], metadata["attribute"], pairs, read_options=options)
    return Archive(
        metadata["model"], metadata["settings"], metadata["better"], options, data, metadata["graph"], members
    )


def pack_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Return the content of an `.npz` member."""
    np.savez(content := io.BytesIO(), allow_pickle=False, **arrays)
    return content.getvalue()


def unpack_arrays(
    path: Path, members: Mapping[str, bytes], name: str, dtype_kinds: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """Read the vectors in the member `name` of the file `path`. `dtype_kinds` is the schema of their `dtype.kind`."""
    with wrap_read_errors(path, Exception):
        arrays = dict(np.load(io.BytesIO(members[name])))
        check_stored(all(array.ndim == 1 for array in arrays.values()), name)
        check_schema({key: array.dtype.kind for key, array in arrays.items()}, dtype_kinds)
    return arrays


def _deserialize_pairs(arrays: dict[str, np.ndarray], users: pd.DataFrame, services: pd.DataFrame) -> Observations:
    frame = pd.DataFrame(arrays)
    check_stored(frame.user.between(0, len(users) - 1).all(), "user indices")
    check_stored(frame.service.between(0, len(services) - 1).all(), "service indices")
    check_stored((frame.failures.between(0, frame.probes) & (frame.probes > 0)).all(), "probe counts")
    values = frame.value.dropna()
    check_stored(len(values) and np.isfinite(values).all() and values.min() >= 0, "values")
    return Observations.from_count_frame(frame, users, services)


def _deserialize_read_options(metadata: dict[str, Any]) -> ReadOptions:
    columns = *metadata["columns"], metadata["value_column"] or "value"
    options: dict[str, Any] = {key: metadata.get(key) for key in _READ_OPTION_KEYS}  # earlier formats lack some
    try:
        return ReadOptions(columns=columns, **options)
    except InputError as error:  # the option came from the file, and not from the caller
        raise ValueError(error) from error


def _serialize_id_table(table: pd.DataFrame) -> dict[str, Any]:
    context = {name: column.astype(object).where(column.notna(), None).tolist() for name, column in table.items()}
    return {"ids": table.index.tolist(), "context": context}


def _deserialize_id_table(config: dict[str, Any]) -> pd.DataFrame:
    ids = pd.Index(config["ids"], dtype="str")
    check_stored(ids.is_unique, "ids")
    return pd.DataFrame(config["context"], ids, dtype="str")
