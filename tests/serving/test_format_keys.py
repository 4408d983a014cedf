"""The member names and keys of a saved model. A change here is a change of the file format."""

import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from conftest import ROOT

from qos_keras import Predictor
from qos_keras.data.features import FeatureEncoder
from qos_keras.data.numbers import CoordinateEncoder
from qos_keras.serving.serialization.archive import read_archive
from qos_keras.serving.serialization.ensembles import deserialize_ensemble, serialize_ensemble

FIXTURE = ROOT / "tests" / "fixtures" / "format-2-history.keras"


def read_members(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


@pytest.fixture
def members(tmp_path):
    Predictor.load(FIXTURE).save(tmp_path / "m.keras")
    return read_members(tmp_path / "m.keras")


def test_member_and_array_names(members):
    network_count = json.loads(members["qos/metadata.json"])["graph"]["history"]["networks"]["count"]
    assert set(members) == {
        *("config.json", "metadata.json", "model.weights.h5", "qos/metadata.json", "qos/pairs.npz", "qos/history.npz"),
        "qos/state.npz",
        *(f"qos/history_network_{index}.npz" for index in range(network_count)),
    }
    assert set(np.load(io.BytesIO(members["qos/pairs.npz"]))) == {"user", "service", "value", "probes", "failures"}
    history_arrays = set(np.load(io.BytesIO(members["qos/history.npz"])))
    assert history_arrays == {"user", "service", "time", "value", "count", "digests"}
    network = "qos/history_network_0.npz"
    assert set(np.load(io.BytesIO(members[network]))) == set(np.load(io.BytesIO(read_members(FIXTURE)[network])))


def test_metadata_keys(members):
    metadata = json.loads(members["qos/metadata.json"])
    assert set(metadata) == {
        *("format", "requires", "model", "better", "settings", "data", "origin", "attribute", "columns"),
        *("value_column", "ok", "where", "ignore", "repeats", "zeros", "time", "time_format", "timeout"),
        *("user_id", "users", "services", "graph"),
    }
    assert (metadata["format"], metadata["requires"]) == (3, ["mixture", "history"])
    assert set(metadata["users"]) == set(metadata["services"]) == {"ids", "context"}
    graph = metadata["graph"]
    assert set(graph) == {"scale", "widening", "notes", "groups", "mixture", "failure_cost", "history"}
    assert set(graph["history"]) == {"clock", "next_probe", "fit_time", "sample_start", "log_offset", "networks"}
    networks = graph["history"]["networks"]
    assert set(networks) == {"scale", "tick", "shared", "count", "ids", "widening", "seasoned"}
    assert set(graph["scale"]) == set(networks["scale"]) == {"log", "offset", "centre", "unit", "limits", "ceiling"}


def test_numeric_context_keys():
    encoder = FeatureEncoder({}, {"load": [0.0, 1.0]}, CoordinateEncoder(["x", "y"], False, [1.0, 2.0], 3.0))
    ensemble = replace(deserialize_ensemble(FIXTURE, read_archive(FIXTURE)), encoders=[encoder, FeatureEncoder()])
    coordinates = {"fields": ["x", "y"], "on_earth": False, "centre": [1.0, 2.0], "radius": 3.0}
    expected = [{"knots": {"load": [0.0, 1.0]}, "place": coordinates}, {"knots": {}, "place": None}]
    assert serialize_ensemble(ensemble)["numbers"] == expected
