"""ResNet-CF's training against a plain matrix product of its widest layer, on one core."""

from collections.abc import Iterator

import numpy as np

import qos_keras as qk

from .timing import Row, run_in_new_process, time_call

BATCH_SIZE = 256
# The t-Factor, the number of CRUs, and a density at which an epoch takes about a second.
SHAPES = ((32, 3, 0.1), (8, 7, 0.01), (32, 7, 0.001))


def measure() -> Iterator[Row]:
    """Compare the arithmetic rates of whole training steps and of NumPy's product."""
    for t_factor, depth, density in SHAPES:
        width = t_factor * 2 ** (depth - 1)
        training = run_in_new_process(_measure_training_flops, t_factor, depth, density, one_core=True)
        product = run_in_new_process(_measure_product_flops, width, one_core=True)
        yield {
            "Widest layer": f"{width:,}",
            "Training (GFLOP/s)": f"{training / 1e9:.0f}",
            "Product (GFLOP/s)": f"{product / 1e9:.0f}",
            "Ratio": f"{training / product:.0%}",
        }


def _measure_training_flops(t_factor: int, depth: int, density: float) -> float:
    """Count six operations for each Dense weight and cell: two forward and four backward."""
    train, _ = qk.split(qk.load("simulated"), density)
    fitted = qk.model("resnet-cf", recipe="paper", t_factor=t_factor, depth=depth, epochs=5).fit(train)
    weight_count = sum(np.prod(weight.shape) for weight in fitted.to_keras().weights if weight.name == "kernel")
    return 6 * weight_count * len(train) / fitted.notes["epoch_seconds"]


def _measure_product_flops(width: int) -> float:
    inputs, kernel = np.ones((BATCH_SIZE, width), "float32"), np.ones((width, width), "float32")
    seconds = min(time_call(np.matmul, inputs, kernel)[0] for _ in range(50))
    return 2 * BATCH_SIZE * width**2 / seconds
