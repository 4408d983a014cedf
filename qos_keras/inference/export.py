"""Export of an ensemble as a plain Keras model on indices. Keras is imported only when a function is called."""

import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from .. import runtime
from .._compat import list_nested_layers
from ..data.features import SIDES
from . import mixtures
from .ensemble import Ensemble
from .scaling import TargetScaler

if TYPE_CHECKING:
    import keras


def export_ensemble(ensemble: Ensemble) -> keras.Model:
    """Build a model from `[user, service]` indices to a column of predictions in the data's unit, with its own weights.

    A single network keeps its own graph and name. The networks of an ensemble become the layers `network_0`,
    `network_1`, ..., followed by `pooling`. The last layer is `inverse_scaling`, if targets were scaled or clipped.
    """
    runtime.start_keras()
    import keras
    from keras import ops

    from .inputs import bind_inputs

    networks = [copy_network(member.model) for member in ensemble.members]
    first, width = networks[0], ensemble.members[0].output_width
    name = first.name
    takes_index_list = isinstance(first, keras.Function) and bind_inputs(first, {side: side for side in SIDES}) == [
        *SIDES
    ]
    if len(networks) == 1 and takes_index_list:
        inputs, outputs = first.inputs, first.outputs
    else:
        indices = {side: keras.Input((), dtype="int32", name=side) for side in SIDES}
        inputs, outputs = list(indices.values()), []
        for index, network in enumerate(networks):
            network.name = f"network_{index}"
            outputs.append(network(bind_inputs(network, indices)))
    outputs = [output if output.shape[1:] == (width,) else ops.reshape(output, (-1, width)) for output in outputs]

    values = outputs[0]
    if len(outputs) > 1 or width > 1:
        member_outputs = [keras.Input((width,)) for _ in outputs]
        if ensemble.is_mixture:
            median = ops.transpose(mixtures.compute_quantiles(mixtures.pool_mixtures(member_outputs, ops), [0.5], ops))
        else:
            median = ensemble.summarize(member_outputs, xp=ops)[:, :1]
        values = keras.Model(member_outputs, median, name="pooling")(outputs)
    if ensemble.scaler != TargetScaler():
        targets = keras.Input((1,))
        values = keras.Model(targets, ensemble.scaler.inverse_transform(targets, ops), name="inverse_scaling")(values)
    return keras.Model(inputs, values, name=name)


def copy_network(model: keras.Model, registered_only: bool = False) -> keras.Model:
    """Copy `model` by saving it to a temporary file and loading it. The copy is not compiled.

    Args:
        model: A built network.
        registered_only: Fail, as loading would in another process, on a `Lambda` or a class that is not registered.
    """
    import keras

    classes = {}
    if not registered_only:
        parts = [part for layer in list_nested_layers(model) for part in (layer, *getattr(layer, "operations", ()))]
        classes = {type(part).__name__: type(part) for part in parts if not type(part).__module__.startswith("keras.")}
    was_compiled, model.compiled = model.compiled, False  # a custom loss or optimizer need not be serializable
    try:
        with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
            model.save(path := Path(directory, "network.keras"))
            return keras.saving.load_model(path, classes, safe_mode=registered_only)
    finally:
        model.compiled = was_compiled
