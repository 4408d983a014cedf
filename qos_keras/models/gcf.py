"""The estimator of the GCF models that have hidden layers."""

from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from .neural import NeuralModel
from .settings import MAX_LAYER_WIDTH, is_auto

_TOWER_SETTINGS = ("t_factor", "depth")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TowerModel(NeuralModel):
    """A network whose layer widths come from `layers`, or else from `t_factor` and `depth`."""

    def check_settings(self) -> None:
        super().check_settings()
        self._check_exclusive("layers", _TOWER_SETTINGS)
        t_factor, depth = self.settings["t_factor"], self.settings["depth"]
        if t_factor * 2 ** (depth - 1) > MAX_LAYER_WIDTH:
            raise InputError(
                f"{self.name}: this t_factor and depth make a layer of more than {MAX_LAYER_WIDTH:,} units. "
                f"Received: {t_factor=}, {depth=}"
            )

    def _resolve_architecture(self, settings: dict[str, Any], network: Any) -> dict[str, Any]:
        dropout_rates = {layer.output.shape[-1]: layer.rate for layer in network.layers if hasattr(layer, "rate")}
        if is_auto(settings["layers"]):
            resolved = settings | {"layers": tuple(sorted(dropout_rates, reverse=True))}
        else:
            resolved = {name: value for name, value in settings.items() if name not in _TOWER_SETTINGS}
        if is_auto(resolved["dropout"]):
            resolved["dropout"] = tuple(map(dropout_rates.get, resolved["layers"]))
        return resolved
