"""Serialization of an ensemble. Keras is imported only to build a graph, or for layers that NumPy cannot run."""

import importlib.util
import json
import zipfile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ... import runtime
from ...data.features import SIDES, FeatureEncoder
from ...data.numbers import CoordinateEncoder
from ...errors import InputError
from ...inference.adjustments import Adjustments
from ...inference.ensemble import Ensemble
from ...inference.graph_parser import UnsupportedError
from ...inference.network import Network
from ...inference.numpy_network import NumpyNetwork
from ...inference.scaling import TargetScaler
from . import keras_files
from .archive import Archive
from .validation import ABSENT, check_schema, check_stored, wrap_read_errors

SCALER_SCHEMA = {
    "log": bool,
    "offset": float,
    "centre": float,
    "unit": float,
    "limits": ([float, float], None),
    "ceiling": (float, None, ABSENT),
}
_COORDINATE_SCHEMA = {"fields": [str], "on_earth": bool, "centre": [float], "radius": float}
_DESCRIPTION_SCHEMA = {
    "scale": SCALER_SCHEMA,
    "widening": (float, None),
    "notes": dict,
    "groups": [{str: [str]}] * len(SIDES),
    "numbers": ([{"knots": {str: [float]}, "place": (_COORDINATE_SCHEMA, None)}] * len(SIDES), ABSENT),
}


def write_graph(ensemble: Ensemble, adjustments: Adjustments, path: Path) -> None:
    """Write Keras's members to `path`. A loaded ensemble keeps its graph, except for ids, tables and the last block."""
    files, tables = ensemble.source_files, {}
    if files is None:
        _import_graph_module().save_graph(ensemble, path)
        with zipfile.ZipFile(path) as file:
            files = {name: file.read(name) for name in file.namelist()}
    else:
        tables = {("", f"{side}_table"): table for side, table in zip(SIDES, ensemble.fallback_tables, strict=True)}
        for index, network in enumerate(ensemble.members):
            for name in *network.get_table_names(0), *network.get_table_names(1):
                tables[f"network_{index}", name] = network.get_table(name).rows
    vocabularies = {
        "user_lookup": ensemble.observations.users.index.tolist(),
        "service_lookup": ensemble.observations.services.index.tolist(),
    }
    files = keras_files.rewrite_files(files, tables, vocabularies, ensemble.scaler.limits, adjustments)
    with zipfile.ZipFile(path, "w") as file:
        for name, content in files.items():
            file.writestr(name, content)


def serialize_ensemble(ensemble: Ensemble) -> dict[str, Any]:
    """Return the JSON values that `deserialize_ensemble` needs in addition to the graph."""
    description: dict[str, Any] = {
        "scale": ensemble.scaler.to_config(),
        "widening": ensemble.conformal_scale,
        "notes": ensemble.notes,
        "groups": [encoder.groups for encoder in ensemble.encoders],
    }
    if any(encoder.knots or encoder.coordinates for encoder in ensemble.encoders):
        description["numbers"] = list(map(_serialize_numeric_encoder, ensemble.encoders))
    if ensemble.is_mixture:
        description["mixture"] = "logistic"
    return description


def deserialize_ensemble(path: Path, archive: Archive) -> Ensemble:
    """Rebuild the ensemble of the file `path`, and run it once, so that damage is reported now and not in use."""
    description, observations = archive.description, archive.data.observations
    files = {name: content for name, content in archive.members.items() if not name.startswith("qos/")}
    with wrap_read_errors(path, Exception):
        config, weights = json.loads(files[keras_files.CONFIG])["config"], keras_files.read_weights(files)
        tables = [weights["", f"{side}_table"][0] for side in SIDES]
        check_stored(tuple(len(table) - 1 for table in tables) == observations.shape, "number of ids")
        check_stored(all(table.ndim == 2 and np.isfinite(table).all() for table in tables), "weights")
        has_intervals = "lower" in config["output_layers"]
        numpy_networks = _build_numpy_networks(config, weights)
    networks = numpy_networks or _import_graph_module().load_networks(path, files[keras_files.CONFIG])
    last_indices = {side: np.array([count - 1]) for side, count in zip(SIDES, observations.shape, strict=True)}
    with wrap_read_errors(path, Exception):
        for network in networks:
            network(last_indices)

    with wrap_read_errors(path):
        check_schema(description, _DESCRIPTION_SCHEMA)
        scaler, conformal_scale = TargetScaler.from_config(description["scale"]), description["widening"]
        check_stored(scaler.unit > 0, "scale")
        check_stored((conformal_scale is not None) == has_intervals, "calibration")
        numeric_configs = description.get("numbers", [{"knots": {}, "place": None}] * len(SIDES))
        encoders = list(map(_deserialize_encoder, description["groups"], numeric_configs, strict=True))
        for side, encoder, context in zip(SIDES, encoders, (observations.users, observations.services), strict=True):
            encoder.encode_tables(context[:1])
            if f"{side}_groups" in networks[0].layer_names:
                check_stored(networks[0].get_table(f"{side}_groups").rows.shape[1] == len(encoder.groups), "fields")
        notes, source_files = description["notes"], files if numpy_networks else None
        ensemble = Ensemble(networks, scaler, observations, encoders, conformal_scale, notes, tables, source_files)
        ensemble.predict(np.r_[observations.user[0], -1], np.r_[observations.service[0], -1])
    return ensemble


def _serialize_numeric_encoder(encoder: FeatureEncoder) -> dict[str, Any]:
    coordinates = encoder.coordinates and {key: getattr(encoder.coordinates, key) for key in _COORDINATE_SCHEMA}
    return {"knots": encoder.knots, "place": coordinates}


def _deserialize_encoder(groups: dict[str, list[str]], numeric_config: dict[str, Any]) -> FeatureEncoder:
    config = numeric_config["place"]
    coordinates = config and CoordinateEncoder(**{key: config[key] for key in _COORDINATE_SCHEMA})
    return FeatureEncoder(groups, numeric_config["knots"], coordinates)


def _build_numpy_networks(config: dict, weights: dict[keras_files.LayerKey, list[np.ndarray]]) -> list[Network] | None:
    """Build the networks of the graph `config`, or return None if only Keras can run them."""
    layers = {layer["name"]: layer for layer in config["layers"] if layer["name"].startswith("network_")}
    if layers["network_0"]["class_name"] != "Functional":
        return None
    networks: list[Network] = []
    for index in range(len(layers)):
        name = f"network_{index}"
        layer_weights = {layer: arrays for (owner, layer), arrays in weights.items() if owner == name}
        try:
            network = NumpyNetwork(layers[name]["config"], layer_weights)
        except UnsupportedError:
            return None
        network.check_weights()
        networks.append(network)
    return networks


def _import_graph_module() -> ModuleType:
    if not importlib.util.find_spec("tensorflow"):
        raise InputError("A saved model's graph looks ids up with TensorFlow, which is not installed.")
    runtime.start_keras()
    from . import graph

    return graph
