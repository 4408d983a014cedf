"""The back end, device, threads and logging: all that must be set before Keras is imported."""

import gc
import importlib.util
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Literal

from .errors import InputError, format_option

Device = Literal["auto", "cpu", "gpu"]

# Models this small train faster as one single-threaded process a core than on threads.
ONE_THREAD = dict.fromkeys(
    ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NPROC"), "1"
)
_MAX_THREADS = 4
# Keras and TensorFlow import these if installed, which takes a third of their start-up. No catalog model needs them.
_OPTIONAL_PACKAGES = ("jax", "matplotlib", "scipy", "sklearn")
_REQUIRED_PACKAGES = {"tensorflow": (), "jax": ("jax", "scipy")}  # by back end
_skipped_packages: set[str] = set()


def get_backend() -> str:
    """Return the Keras back end in use: TensorFlow, unless `KERAS_BACKEND` is `jax`."""
    if "keras" in sys.modules:
        name = sys.modules["keras"].backend.backend()
    else:
        name = os.environ.get("KERAS_BACKEND") or "tensorflow"
    if name not in ("tensorflow", "jax"):
        raise InputError(f"KERAS_BACKEND is {name!r}; set it to tensorflow or jax.")
    if not importlib.util.find_spec(name):
        raise InputError(f"{name} is not installed. Install it, or choose the other back end with KERAS_BACKEND.")
    return str(name)


def get_backend_module(package: Literal["inference", "training"] = "inference") -> ModuleType:
    """Import the module of `package` for the back end in use."""
    return importlib.import_module(f"qos_keras.{package}.backends.{get_backend()}_backend")


def get_thread_count() -> int:
    """Return how many networks this process may compute at once: one in a worker, and otherwise one a core."""
    import loky  # respects container quotas; imported here to keep `--help` fast

    return 1 if os.environ.get("NPROC") == "1" else min(loky.cpu_count(), _MAX_THREADS)


@cache
def start_keras(device: Device = "auto") -> Device:
    """Import Keras quietly, and return the device that it will compute on: "cpu" or "gpu"."""
    if device == "cpu" and "keras" not in sys.modules:
        os.environ.update(CUDA_VISIBLE_DEVICES="-1", JAX_PLATFORMS="cpu")
    with suppress_stderr(), _accelerate_imports():
        importlib.import_module("keras")
        get_backend_module().initialize()
        detected_device = get_backend_module().get_device()
    if device == "gpu" and detected_device != "gpu":
        raise InputError(
            f"{format_option('device', device)}: {get_backend()} sees no GPU. "
            f"Install the `gpu` extra, or use {format_option('device', 'auto')}."
        )
    return "cpu" if detected_device == "cpu" else "gpu"


def skip_optional_imports() -> None:
    """Let Keras start without its optional packages. For a process in which no code but ours will use Keras."""
    _skipped_packages.update(_OPTIONAL_PACKAGES)


@contextmanager
def _accelerate_imports() -> Iterator[None]:
    """Hide the skipped packages, and disable garbage collection: an import creates many objects and little garbage."""
    hidden = _skipped_packages - {*sys.modules, *_REQUIRED_PACKAGES[get_backend()]}
    was_gc_enabled = gc.isenabled()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail
    gc.disable()
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        if _skipped_packages:
            gc.freeze()
        if was_gc_enabled:
            gc.enable()


@contextmanager
def suppress_stderr() -> Iterator[None]:
    """Select the back end and discard standard error, so that Keras can be imported without start-up messages."""
    os.environ["KERAS_BACKEND"] = get_backend()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Its first lines go straight to the file descriptor, before it has read its own logging level.
    sys.stderr.flush()
    original_stderr = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original_stderr, 2)
            os.close(original_stderr)
