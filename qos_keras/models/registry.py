"""The catalog of models, by name."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..data.features import CONTEXT, FIELDS, HISTOGRAMS
from ..errors import InputError
from ..lazy_callable import LazyCallable
from ..options import RecipeName
from ..training.stopping import StoppingRule
from .base import Model
from .baselines.estimator import Baseline
from .baselines.temporal import PairBaseline, TensorBaseline
from .custom import make_custom_model
from .gcf import TowerModel
from .gcf_plus.model import GcfPlusModel
from .neural import NeuralModel
from .notation import parse_model_spec
from .settings import AUTO

ModelLike = str | Model | Callable[..., Any]

# docs/papers-to-code.md gives the evidence for each rule.
_SHALLOW_STOPPING = StoppingRule(12_000, min_patience=40, max_patience=200)
_EFM_STOPPING = StoppingRule(2000, min_patience=5, max_patience=100, recipes=("paper", "adaptive"))


def _make_baseline(
    title: str, module: str, summary: str, model_class: type[Baseline] = Baseline, **options: Any
) -> Baseline:
    function_name = title.lower().replace(" ", "_")
    return model_class(
        name=function_name.replace("_", "-"),
        title=title,
        summary=f"With time: {summary}" if model_class.needs_time else summary,
        method=LazyCallable(f"qos_keras.models.baselines.{module}:{function_name}"),
        **options,
    )


_make_tensor_baseline = partial(_make_baseline, model_class=TensorBaseline, takes_seed=True)


def _make_gcf(title: str, summary: str, depth: int) -> NeuralModel:
    tower = {"t_factor": 32, "depth": depth, "layers": AUTO, "dropout": AUTO} if depth else {}

    model_class = TowerModel if depth else NeuralModel
    return model_class(
        name=title.lower(),
        title=title,
        summary=summary,
        build=LazyCallable(f"gcf_keras:{title.lower().replace('-', '_')}"),
        architecture={"latent": 10, **tower},
        losses={"mse": LazyCallable("gcf_keras:loss")},
        optimizers={"adam": LazyCallable("gcf_keras:optimizer")},
        stopping=_SHALLOW_STOPPING if depth <= 1 else None,
    )


def _make_efm(title: str, summary: str, **training: Any) -> NeuralModel:
    shared = {"optimizer": "sgd", "learning_rate": 0.01, "max_epochs": 200, "stop_on": "mae+rmse", "patience": 5}
    shared |= {"scaling": "standard", "clip": True, "penalty": 0.0, "context": False}
    return NeuralModel(
        name=title.lower(),
        title=title,
        summary=summary,
        build=LazyCallable("efm_keras:efm"),
        architecture={"size": 70, "dropout": 0.0},
        throughput={"size": 400},
        training=shared | training,
        losses={"mse": LazyCallable("efm_keras:loss")},
        sums_loss=True,
        can_pad_width=True,
        optimizers={"sgd": LazyCallable("efm_keras:optimizer")},
        stopping=_EFM_STOPPING,
        feature_names=FIELDS,
    )


def _make_context_network(
    title: str, summary: str, layers: tuple[int, ...], feature_names: tuple[str, ...], loss: str
) -> NeuralModel:
    return NeuralModel(
        name=title.lower(),
        title=title,
        summary=summary,
        build=LazyCallable(f"qos_keras.models.context_networks:build_{title.lower()}"),
        architecture={"latent": 16, "layers": layers},
        training={"loss": loss, "max_epochs": 50},
        feature_names=feature_names,
        preferred_fields=("country", "as"),
    )


_NEIGHBOUR_DEFAULTS, _FACTOR_DEFAULTS = {"neighbours": 10}, {"rank": 10, "iterations": 300}
_STEP = {"step": (0.01, 0.001)}
_TENSOR_START = {"penalty": (1.0, 1.0), "step": (0.1, 0.1)}  # ours, on values whose mean is 1
_TENSOR_STEP = {"step": (8e-5, 8e-5)}

_MODELS: list[Model] = [
    _make_baseline("UMEAN", "means", "The user's mean"),
    _make_baseline("IMEAN", "means", "The service's mean"),
    _make_baseline("UMEDIAN", "means", "The user's median"),
    _make_baseline("IMEDIAN", "means", "The service's median"),
    _make_baseline("UPCC", "neighbours", "Similar users", fixed=_NEIGHBOUR_DEFAULTS),
    _make_baseline("IPCC", "neighbours", "Similar services", fixed=_NEIGHBOUR_DEFAULTS),
    _make_baseline(
        "UIPCC",
        "neighbours",
        "A blend of UPCC and IPCC",
        fixed=_NEIGHBOUR_DEFAULTS,
        toolkit={"blend": (0.1, 0.9)},
        toolkit2={"blend": (0.8, 0.4)},
    ),
    _make_baseline(
        "PMF",
        "factors",
        "Matrix factorization",
        fixed=_FACTOR_DEFAULTS,
        toolkit={"penalty": (40.0, 800.0), **_STEP},
        toolkit2={"penalty": (30.0, 200.0), **_STEP},
        takes_seed=True,
    ),
    _make_baseline(
        "NMF",
        "factors",
        "Non-negative factorization",
        fixed=_FACTOR_DEFAULTS,
        toolkit={"penalty": (30.0, 800.0)},
        takes_seed=True,
    ),
    _make_baseline(
        "NIMF",
        "factors",
        "Factorization with similar users",
        fixed=_FACTOR_DEFAULTS | _NEIGHBOUR_DEFAULTS | {"own_share": 0.4},
        toolkit={"penalty": (30.0, 800.0), **_STEP},
        takes_seed=True,
    ),
    _make_baseline(
        "CMF",
        "factors",
        "Factorization with the Cauchy loss",
        fixed={"rank": 30, "iterations": 1000},
        toolkit={"step": (0.003, 0.003), "penalty": (1.0, 1.0)},
        always_tunes=True,
        takes_seed=True,
    ),
    _make_tensor_baseline(
        "TF",
        "tensors",
        "tensor factorization",
        fixed=_FACTOR_DEFAULTS,
        toolkit=_TENSOR_START,
        toolkit2={"penalty": (800.0, 5000.0), **_TENSOR_STEP},
    ),
    _make_tensor_baseline(
        "WSPred",
        "tensors",
        "TF, drawn to each pair's mean",
        fixed=_FACTOR_DEFAULTS,
        toolkit=_TENSOR_START | {"pull": (1.0, 1.0)},
        toolkit2={"penalty": (800.0, 50_000.0), **_TENSOR_STEP, "pull": (1.0, 2.0)},
    ),
    _make_tensor_baseline(
        "NTF",
        "tensors",
        "non-negative tensor factorization",
        fixed=_FACTOR_DEFAULTS,
        toolkit={"penalty": (1.0, 1.0)},
        toolkit2={"penalty": (30.0, 5000.0)},
    ),
    _make_tensor_baseline("CLUS", "clusters", "means in clusters of slots and ids", fixed={"clusters": 10}),
    _make_baseline("Pair median", "pairs", "the median of the pair's probes", PairBaseline),
    _make_baseline("Pair mean", "pairs", "the pair's mean, failures counted", PairBaseline),
    _make_baseline("Recent median", "pairs", "the median of the pair's last six", PairBaseline, fixed={"window": 6}),
    _make_gcf("UCMF", "The dot product of two embeddings", 0),
    _make_gcf("NLMF", "A ReLU layer on each embedding, then their product", 1),
    _make_gcf("DNN-CF", "ReLU layers on both embeddings", 3),
    _make_gcf("ResNet-CF", "Crossing residual units on both embeddings", 3),
    _make_gcf("HyResNet-CF", "NLMF beside ResNet-CF", 3),
    _make_efm("EFM", "The embedding factorization machine"),
    _make_efm("EFM-L1", "EFM with absolute loss", loss="mae", learning_rate=0.005, penalty=0.02),
    _make_context_network("LDCF", "Deep filtering with locations", (32, 16, 8), FIELDS, "huber"),
    _make_context_network(
        "PLRes", "Residual blocks on locations and histograms", (128, 64), (*FIELDS, *HISTOGRAMS), "mae"
    ),
    GcfPlusModel(
        name="gcf-plus",
        title="GCF+",
        summary="Ours: an ensemble with context, which gives a distribution",
        build=LazyCallable("qos_keras.models.gcf_plus.networks:build_network"),
        architecture={"latent": 32, "layers": (128, 64), "components": 3, "noise": 0.05, "product": True},
        training={
            "loss": "mae",
            "on_values": 0.5,
            "optimizer": "adamw",
            "learning_rate": 0.005,
            "scaling": "log",
            "max_epochs": 50,
            "members": 4,
        },
        optimizers={"adamw": LazyCallable("qos_keras.models.gcf_plus.losses:make_optimizer")},
        feature_names=CONTEXT,
    ),
]
MODELS = {entry.name: entry for entry in _MODELS}


def model(name: ModelLike, /, *, recipe: RecipeName | None = None, **settings: Any) -> Model:
    """Create a model with its settings.

    Args:
        name: A name from `qos models`, optionally with settings in brackets; a custom factory, or its
            `module:name`; or a model, to change its settings.
        recipe: `paper` trains a Keras model as its paper does. `adaptive`, the default, suits any unit and size.
        **settings: Those that `qos models NAME` lists. A list of values is searched on a validation set.

    Returns:
        An unfitted model, for `fit` or `evaluate`.

    >>> model("hyresnet-cf", latent=32, learning_rate=[0.0005, 0.001]).label
    'HyResNet-CF, latent=32, learning_rate=0.0005|0.001'
    """
    if recipe is not None:
        settings["recipe"] = recipe
    if isinstance(name, str):
        name, parsed_settings = parse_model_spec(name)
        if duplicates := parsed_settings.keys() & settings.keys():
            raise InputError(f"{name}: {', '.join(duplicates)} is given twice.")
        settings = parsed_settings | settings
    return _resolve_model(name).having(**settings)


def list_supported_models(has_time: bool) -> list[str]:
    """List the names of the models that can be fitted on data with or without time."""
    return [name for name, entry in MODELS.items() if has_time or not entry.needs_time]


def get_title(name: str) -> str:
    """Return a model's name as the papers print it."""
    return MODELS[name].title if name in MODELS else name


def _resolve_model(name: ModelLike) -> Model:
    if isinstance(name, Model):
        return name
    if not isinstance(name, str) or ":" in name:
        return make_custom_model(name, MODELS["ucmf"])
    if name.lower() not in MODELS:
        raise InputError(f"There is no model {name!r}. Choose from {', '.join(MODELS)}, or name module:factory.")
    return MODELS[name.lower()]
