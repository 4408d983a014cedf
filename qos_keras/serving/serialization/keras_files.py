"""Reading and editing Keras's members of a saved model, without importing Keras."""

import io
import json
from collections.abc import Iterator, Mapping
from typing import Any

import h5py
import numpy as np

from ...data.features import SIDES
from ...inference.adjustments import Adjustments
from ...inference.operations import Config, Weights
from .adjustment_block import BLOCK_NAME, build_block, make_layer_config, make_tensor_config
from .validation import check_stored

type Files = Mapping[str, bytes]
type LayerKey = tuple[str, str]  # (network name, layer name); the network name is "" for a layer of the outer graph

CONFIG, WEIGHTS = "config.json", "model.weights.h5"


def read_weights(files: Files) -> dict[LayerKey, Weights]:
    """Read the weights of every Dense and Embedding layer."""
    with h5py.File(io.BytesIO(files[WEIGHTS])) as file:
        layer_datasets = {
            key: [_get_child(group, str(index)) for index in range(len(group))]
            for key, group in _iterate_variable_groups(file)
        }
        all_datasets = [dataset for datasets in layer_datasets.values() for dataset in datasets]
        check_stored(not any(dataset.is_virtual or dataset.external for dataset in all_datasets), "weight storage")
        check_stored(sum(dataset.nbytes for dataset in all_datasets) <= len(files[WEIGHTS]), "weight sizes")
        return {key: [dataset[()] for dataset in datasets] for key, datasets in layer_datasets.items()}


def rewrite_files(
    files: Files,
    tables: Mapping[LayerKey, np.ndarray],
    vocabularies: Mapping[str, list[str]],
    limits: tuple[float, float] | None,
    adjustments: Adjustments,
) -> Files:
    """Return a copy of `files` with other embedding tables and vocabularies, and with a new last block.

    Args:
        files: Keras's members, by name. Their graph may lack the block, as those of formats 1 and 2 do.
        tables: The new weights of Embedding layers.
        vocabularies: The new ids of the outer graph's StringLookup layers, by layer name.
        limits: The range to which the outer graph clips its values, if it does.
        adjustments: What the block applies.
    """
    document = json.loads(files[CONFIG])
    for (network, layer), config in _iterate_layer_configs(document["config"]):
        if (network, layer) in tables:
            config["input_dim"] = len(tables[network, layer])
        elif not network and layer in vocabularies:
            config |= {"vocabulary": vocabularies[layer], "vocabulary_size": len(vocabularies[layer]) + 1}
        elif not network and limits and "x_min" in config:
            config["x_min"], config["x_max"] = limits
    block_group_name, block_tables = _replace_block(document, adjustments)

    buffer = io.BytesIO()
    with h5py.File(io.BytesIO(files[WEIGHTS]), "r+") as source, h5py.File(buffer, "w") as destination:
        source["layers"].pop(block_group_name, None)
        for key, group in _iterate_variable_groups(source):
            if key in tables:
                del group["0"]
                group["0"] = tables[key]
        for name in source:  # HDF5 keeps the bytes of a deleted dataset, so copy into a new file
            source.copy(name, destination)
        block_group = destination["layers"].create_group(block_group_name)
        block_group.create_group("vars").attrs["name"] = BLOCK_NAME
        for index, (name, table) in enumerate(block_tables.items()):
            variables = block_group.create_group(f"layers/{_get_group_name('embedding', index)}/vars")
            variables.attrs["name"], variables["0"] = name, table
    return {**files, CONFIG: json.dumps(document).encode(), WEIGHTS: buffer.getvalue()}


def _replace_block(document: Config, adjustments: Adjustments) -> tuple[str, dict[str, np.ndarray]]:
    """Route the value columns through a new block, in `document`. Return the block's group name and tables."""
    graph = document["config"]
    layers, outputs = {layer["name"]: layer for layer in graph["layers"]}, graph["output_layers"]
    # Keras traverses outputs in sorted order. Keeping that order keeps the layers', by which it finds their weights.
    column_names = sorted(name for name in outputs if not name.startswith("known_"))
    if BLOCK_NAME in layers:
        inputs = _get_first_argument(layers.pop(BLOCK_NAME))
    else:
        inputs = [make_tensor_config(outputs[name]) for name in column_names]
        inputs += [_get_first_argument(layers[f"{side}_table"]) for side in SIDES]
    block = build_block(adjustments, column_names)
    graph["layers"] = [*layers.values(), make_layer_config(document["module"], "Functional", block.config, [inputs])]
    outputs |= {name: [BLOCK_NAME, 1, index] for index, name in enumerate(column_names)}  # a model's calls count from 1
    functional_count = sum(layer["class_name"] == "Functional" for layer in layers.values())
    return _get_group_name("functional", functional_count), block.tables


def _get_first_argument(layer: Config) -> Any:
    return layer["inbound_nodes"][0]["args"][0]


def _get_group_name(class_name: str, index: int) -> str:
    """Return the name of the HDF5 group of a model's `index`th layer of one class."""
    return f"{class_name}_{index}" if index else class_name


def _iterate_layer_configs(model: Config, network: str = "") -> Iterator[tuple[LayerKey, Config]]:
    for layer in model["layers"]:
        yield (network, layer["name"]), layer["config"]
        if not network and layer["class_name"] == "Functional":
            yield from _iterate_layer_configs(layer["config"], layer["name"])


def _iterate_variable_groups(model: Any, network: str = "") -> Iterator[tuple[LayerKey, Any]]:
    """Yield each layer's `vars` group. Keras names a layer's group by class, and stores its name as an attribute."""
    layers = _get_child(model, "layers")
    for group_name in layers:
        if group_name.startswith(("dense", "embedding", "functional")):
            layer = _get_child(layers, group_name)
            variables = _get_child(layer, "vars")
            if group_name.startswith("functional") and not network:
                yield from _iterate_variable_groups(layer, variables.attrs["name"])
            else:
                yield (network, variables.attrs["name"]), variables


def _get_child(group: Any, name: str) -> Any:
    """Get `group[name]`, rejecting soft and external links, which could point into another file."""
    check_stored(isinstance(group.get(name, getlink=True), h5py.HardLink), "weight layout")
    return group[name]
