"""Shared arrays reach local workers through one memory-mapped file."""

import tempfile

import joblib
import numpy as np
import pytest
from timed_logs import make_drifting_dataset

import qos_keras as qk
from qos_keras.execution.shared_arrays import load_shared_data, share_with_workers


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_arrays_are_mapped_copy_on_write(directory):
    shared = {"odd": np.ones(1001, "uint8"), "large": np.arange(500.0)}
    with share_with_workers(shared) as source:
        array = load_shared_data(source)["large"]
        array[:] = 0
        assert isinstance(array, np.memmap) and array.flags.aligned
        np.testing.assert_equal(load_shared_data(source), shared)
    assert not list(directory.iterdir())


def test_full_disk_sends_the_data_itself(directory, monkeypatch):
    def raise_disk_full(value, path):
        raise OSError("No space left on device")

    monkeypatch.setattr(joblib, "dump", raise_disk_full)
    shared = {"large": np.arange(500.0)}
    with share_with_workers(shared) as source:
        assert load_shared_data(source) is shared


def test_workers_score_mapped_data_exactly(directory):
    data = make_drifting_dataset()
    train, test = qk.split(data, 0.3, protocol="forecast")
    rows = qk.evaluate(data, "pair-median", densities=0.3, runs=1, protocol="forecast", jobs=1)
    assert rows.mae[0] == qk.score(test, qk.model("pair-median").fit(train).predict(test))["mae"]
    assert not list(directory.glob("qos-*"))
