"""What the readers' tests share."""

from pathlib import Path

import numpy as np
import pytest

from qos_keras import errors


@pytest.fixture(autouse=True)
def use_command_line_mode(tmp_path, monkeypatch, caplog):
    """Work in an empty directory, capture the notes, and have messages name options as the command line does."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(errors, "_is_command_line", True)
    caplog.set_level("INFO", "qos_keras")


def write_file(content, name="log.csv"):
    """Write text or bytes exactly, and return the file's name."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def list_probes(data):
    """Return (user, service, value) for each probe of a log or cell of a matrix, with None for a failure."""
    rows = data.observations if data.probes is None else data.probes
    values = [None if np.isnan(value) else value for value in rows.value]
    return list(zip(data.users.index[rows.user], data.services.index[rows.service], values, strict=True))
