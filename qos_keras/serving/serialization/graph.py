"""A fitted model as one Keras graph of built-in layers, from string ids to values in the data's unit."""

import re
from pathlib import Path

import keras
import numpy as np
from keras import ops
from keras.layers import Embedding, StringLookup

from ...data.features import SIDES
from ...errors import InputError
from ...inference.compiled_forward import CompiledForward
from ...inference.ensemble import KNOWN, Ensemble
from ...inference.inputs import bind_inputs
from ...inference.keras_network import KerasNetwork
from ...inference.network import Network
from ...models.model_validation import check_savable
from .validation import check_stored, wrap_read_errors


def save_graph(ensemble: Ensemble, path: Path) -> None:
    """Save the graph of `ensemble` with Keras. In the file, its networks are named `network_0`, `network_1`, ..."""
    networks = [member.model for member in ensemble.members]
    check_savable(networks[0])
    original_name = networks[0].name
    try:
        for index, network in enumerate(networks):
            network.name = f"network_{index}"
        _build_graph(ensemble).save(path)
    finally:
        networks[0].name = original_name  # `to_keras` names its result after the first network


def _build_graph(ensemble: Ensemble) -> keras.Model:
    """Connect the id lookups, the networks, their pooling, the fallback for unknown ids and the inverse scaling."""
    inputs, indices, fallback_rows = {}, {}, {}
    id_tables = ensemble.observations.users, ensemble.observations.services
    for side, id_table, table in zip(SIDES, id_tables, ensemble.fallback_tables, strict=True):
        inputs[side] = keras.Input((), dtype="string", name=side)
        # No id is empty, so the empty string is a safe out-of-vocabulary token. Its index is 0.
        lookup = StringLookup(vocabulary=id_table.index.tolist(), oov_token="", name=f"{side}_lookup")
        token = ops.cast(lookup(inputs[side]), "int32")
        indices[side] = ops.maximum(token - 1, 0)
        fallback_rows[side] = Embedding(*table.shape, weights=[table], trainable=False, name=f"{side}_table")(token)

    outputs = [
        ops.reshape(member.model(bind_inputs(member.model, indices)), (-1, member.output_width))
        for member in ensemble.members
    ]
    summary = ensemble.summarize(outputs, xp=ops)
    summary = ensemble.apply_fallback(summary, fallback_rows["user"], fallback_rows["service"], ops)
    predictions = ensemble.decode(summary, xp=ops)
    flags = {f"known_{side}": rows[:, KNOWN] > 0.5 for side, rows in fallback_rows.items()}
    return keras.Model(inputs, predictions | flags, name="qos_predictor")


def load_networks(path: Path, config: bytes) -> list[Network]:
    """Load the networks of a saved graph with Keras. Each custom object in its `config` must be registered."""
    with wrap_read_errors(path, Exception):
        for name in re.findall(r'"(?:registered_name|config)": "([^"]*>[^"]*)"', config.decode()):  # "package>name"
            if keras.saving.get_registered_object(name) is None:
                raise InputError(f"{path} needs the custom object {name!r}. Import the module that registers it first.")
        model = keras.saving.load_model(path, compile=False)
        check_stored(all(np.isfinite(weights).all() for weights in model.get_weights()), "weights")
        network_count = sum(layer.name.startswith("network_") for layer in model.layers)
        networks = [model.get_layer(f"network_{index}") for index in range(network_count)]
    forward = CompiledForward(networks[0])
    return [KerasNetwork(network, forward) for network in networks]
