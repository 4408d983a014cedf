"""Reading a long log, beside a plain `pandas.read_csv` of it. Run it as `python -m benchmarks.reading [MILLIONS]`."""

import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from qos_keras.datasets.loading import load
from qos_keras.io.logs import read_probes
from qos_keras.options import ReadOptions

from .timing import Row, run_in_new_process

_COLUMNS, _OK = ("client", "endpoint", "rtt_s"), ("status=200",)
_BATCH = 250_000


def measure(millions: int = 10) -> Iterator[Row]:
    tasks = {
        "pandas.read_csv": _read_with_pandas,
        "pandas.read_csv with Python's strings, as without pyarrow": _read_with_python_strings,
    }
    tasks |= {"Ours, to single probes": _read_probes, "Ours, with each pair's median": _load_dataset}
    with tempfile.TemporaryDirectory() as directory:
        run_in_new_process(_write_log, log := Path(directory, "log.csv"), millions)
        costs = {name: run_in_new_process(_measure_task, task, log) for name, task in tasks.items()}
    peer_wall, peer_cpu, _ = costs["pandas.read_csv"]
    for name, (wall, cpu, peak) in costs.items():
        yield {
            "Task": f"{name}, {millions} million rows",
            "Wall (s)": f"{wall:.2f} ({wall / peer_wall:.2f}x)",
            "Processor (s)": f"{cpu:.2f} ({cpu / peer_cpu:.2f}x)",
            "Peak GiB": f"{peak:.2f}",
        }


def _write_log(path: Path, millions: int) -> None:
    """1,000 clients probe 2,000 endpoints, and 2% fail. Every row has a request id and a quoted message of its own."""
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("request_id,client,endpoint,rtt_s,status,message\n")
        for start in range(0, millions * 10**6, _BATCH):
            ids = (rng.integers(count, size=_BATCH).tolist() for count in (2**63, 1000, 2000))
            values, statuses = rng.lognormal(-1, 1, _BATCH), rng.choice([200, 503], _BATCH, p=[0.98, 0.02])
            rows = enumerate(zip(*ids, values.tolist(), statuses.tolist(), strict=True), start)
            file.writelines(
                f'{request:016x},client-{user},api-{service},{value:.6f},{status},"request {index} done, no retry"\n'
                for index, (request, user, service, value, status) in rows
            )


def _measure_task(task: Callable[[Path], object], path: Path) -> tuple[float, float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    task(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return time.perf_counter() - wall, time.process_time() - cpu, peak


def _read_with_pandas(path: Path) -> object:
    return pd.read_csv(path)


def _read_with_python_strings(path: Path) -> object:
    with pd.option_context("mode.string_storage", "python"):
        return pd.read_csv(path)


def _read_probes(path: Path) -> object:
    return read_probes([path], ReadOptions(_COLUMNS, ok=_OK))


def _load_dataset(path: Path) -> object:
    return load(path, columns=_COLUMNS, ok=_OK)


if __name__ == "__main__":
    print(pd.DataFrame(measure(*map(int, sys.argv[1:]))).to_markdown(index=False, disable_numparse=True))
