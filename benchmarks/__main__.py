"""Time ours and the peers in one run, on an otherwise idle machine, and print a table for each part."""

import argparse
import tempfile
import time
from pathlib import Path

import pandas as pd

from . import classics, features, grid, interfaces, memory, products, reading, scale, update
from .workspace import Workspace

PARTS = {
    "commands": lambda _, workspace: interfaces.measure_commands(workspace),
    "methods": lambda _, workspace: interfaces.measure_methods(workspace),
    "large-fit": lambda _, workspace: interfaces.measure_large_fit(workspace),
    "features": lambda _, workspace: features.measure(workspace),
    "grid": lambda options, _: grid.measure(
        options.data, options.protocol, options.densities, options.runs, not options.stock_only
    ),
    "efm": lambda *_: classics.measure_efm(),
    "baselines": lambda *_: classics.measure_baselines(),
    "growth": lambda *_: classics.measure_growth(),
    "products": lambda *_: products.measure(),
    "update": lambda options, _: update.measure(options.data),
    "scale": lambda *_: scale.measure(),
    "memory": lambda *_: memory.measure(),
    "reading": lambda *_: reading.measure(),
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
parser.add_argument("--keep", type=Path, metavar="DIR", help="keep logs and fitted models here, for later runs")
parser.add_argument("--repeats", default=1, type=int, help="in commands, take the median of this many")
parser.add_argument("--data", default="simulated", help="the data of grid and update")
parser.add_argument("--protocol", default="paper", choices=["paper", "toolkit"])
parser.add_argument("--densities", default="0.05,0.3", type=lambda text: [float(part) for part in text.split(",")])
parser.add_argument("--runs", default=10, type=int)
parser.add_argument("--stock-only", action="store_true", help="leave out the tuned fit, which is a CPU's peer")
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"there is no part {unknown.pop()!r}")

with tempfile.TemporaryDirectory() as temporary_directory:
    (directory := (options.keep or Path(temporary_directory)).resolve()).mkdir(parents=True, exist_ok=True)
    workspace = Workspace(directory, options.repeats)
    for name in options.parts or PARTS:
        start_time = time.perf_counter()
        table = pd.DataFrame(PARTS[name](options, workspace)).fillna("").to_markdown(index=False, disable_numparse=True)
        print(f"## {name} ({time.perf_counter() - start_time:.0f} s)\n\n{table}\n", flush=True)
