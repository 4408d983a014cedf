"""Predict the quality of Web services for pairs that were never measured.

The public names are imported on first use, so that a command starts at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import InputError

__version__ = "1.4.2"

if TYPE_CHECKING:
    from .datasets.loading import load
    from .evaluation.comparison import table
    from .evaluation.evaluate import evaluate
    from .evaluation.metrics import score
    from .evaluation.plots import plot
    from .evaluation.predictions import load_predictions
    from .models.registry import model
    from .serving.predictor import Predictor
    from .splitting.splits import split

__all__ = [
    "InputError",
    "Predictor",
    "evaluate",
    "load",
    "load_predictions",
    "model",
    "plot",
    "score",
    "split",
    "table",
]

_MODULE_BY_NAME = {
    "Predictor": "serving.predictor",
    "evaluate": "evaluation.evaluate",
    "load": "datasets.loading",
    "load_predictions": "evaluation.predictions",
    "model": "models.registry",
    "plot": "evaluation.plots",
    "score": "evaluation.metrics",
    "split": "splitting.splits",
    "table": "evaluation.comparison",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULE_BY_NAME[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
