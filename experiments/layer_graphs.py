"""The layers of built models, as plain data, so that they can be drawn without Keras."""

from dataclasses import dataclass
from typing import Any

from qos_keras.execution.source_hash import hash_modules
from qos_keras.execution.tasks import Record, SharedData, Task
from qos_keras.lazy_callable import LazyCallable

_SOURCE_MODULES = ("gcf_keras", "efm_keras", __name__)


@dataclass(frozen=True, eq=False)
class LayerGraphTask(Task):
    """Builds the models in a worker, and records each one's layers. Its keys are stored in `sections/`."""

    shape: tuple[int, int]
    builders: dict[str, str]  # from a model's name to its `module:function`

    def get_identity(self) -> dict[str, Any]:
        return {
            "shape": self.shape,
            "builders": self.builders,
            "source": hash_modules(*_SOURCE_MODULES, within=_SOURCE_MODULES, without=()),
        }

    @property
    def label(self) -> str:
        return "building the models for the diagrams"

    @property
    def uses_keras(self) -> bool:
        return True

    def run(self, datasets: SharedData) -> Record:
        import keras

        import gcf_keras

        models = {name: LazyCallable(builder)(*self.shape) for name, builder in self.builders.items()}
        x = keras.Input((128,), name="x")
        models["cru"] = keras.Model(x, gcf_keras.cru(x, 64))

        def describe_layers(model: keras.Model) -> list[dict[str, Any]]:
            index_by_output = {id(operation.output): index for index, operation in enumerate(model.operations)}
            return [
                {
                    "kind": type(operation).__name__,
                    "name": operation.name,
                    "width": (operation.output.shape[1:] or [1])[-1],
                    "activation": operation.get_config().get("activation"),
                    "rate": getattr(operation, "rate", None),
                    "weights": operation.count_params() if isinstance(operation, keras.Layer) else 0,
                    "after": [
                        index_by_output[id(tensor)]
                        for tensor in keras.tree.flatten(operation.input)
                        if tensor is not operation.output
                    ],
                }
                for operation in model.operations
            ]

        return Record({name: describe_layers(model) for name, model in models.items()})
