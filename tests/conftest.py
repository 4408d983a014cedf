import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

from qos_keras import runtime
from qos_keras.data.dataset import Dataset
from qos_keras.data.observations import Observations

os.environ.update(runtime.ONE_THREAD)  # the test processes share the cores already
runtime.start_keras(os.environ.get("QOS_TEST_DEVICE", "cpu"))
gc.freeze()  # or every full collection walks through all of TensorFlow
settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent


def pytest_collection_modifyitems(items):
    """Run the slowest files first, so that the workers finish at about the same time."""
    slow = "sweeps contract docs reproduce redraw predictor library custom_models cli saved".split()  # noqa: SIM905
    order = {f"test_{name}": index for index, name in enumerate(slow)}
    items.sort(key=lambda item: order.get(item.path.stem, len(slow)))


def run_command(*arguments, cwd=None, status=0, env=None, **options):
    """Run an installed command in a subprocess, and check its exit status."""
    command, env = [BIN / arguments[0], *map(str, arguments[1:])], os.environ | (env or {})
    process = subprocess.run(command, cwd=cwd, capture_output=True, text=True, env=env, **options)
    assert process.returncode == status, process.stderr
    assert "Traceback" not in process.stderr
    return process


def run_in_process(*arguments):
    """Run `qos` in this process, which avoids its start-up time."""
    from qos_keras.cli.commands import app

    assert not app(list(map(str, arguments)), standalone_mode=False)


def make_dataset(observations):
    return Dataset("planted", "table", "value", observations)


def make_synthetic_matrix(n_users=30, n_services=40, seed=0):
    """Make a complete matrix of user and service factors, two clusters that are faster internally, and noise."""
    rng = np.random.default_rng(seed)
    cluster_factor = 1 + (np.arange(n_users)[:, None] + np.arange(n_services)) % 2
    levels = np.outer(rng.uniform(0.4, 1.6, n_users), rng.uniform(0.2, 1.0, n_services))
    return Observations.from_matrix(levels * cluster_factor * rng.lognormal(0, 0.03, cluster_factor.shape))


def make_log(observations):
    return pd.DataFrame(
        {
            "user": [f"u{n:02}" for n in observations.user],
            "service": [f"s{n:02}" for n in observations.service],
            "value": observations.value,
        }
    )


@pytest.fixture
def wsdream_directory(tmp_path):
    """Write three users and four services in the official layout, with its irregularities."""
    directory = tmp_path / "dataset1"
    directory.mkdir()
    (directory / "rtMatrix.txt").write_text("0.5\t-1\t1.5\t2\t\n0\t0.25\t-1\t3\t\n1\t1\t1\t-1\t\n")
    (directory / "tpMatrix.txt").write_text("50\t-1\t15\t2\t\n9\t25\t-1\t3\t\n10\t10\t10\t-1\t\n")
    users = ["[User ID]\t[IP Address]\t[Country]\t[IP No.]\t[AS]", "=====\t\t\t\t"]
    users += ["0\t192.0.2.1\tJapan\t1\tAS1 A", "1\t192.0.2.9\tJapan\t2\tnull", "2\t198.51.100.4\tBrasil\t3\tAS2 São"]
    services = ["[Service ID]\t[WSDL Address]\t[Service Provider]\t[IP Address]\t[Country]\t[AS]"]
    services += [f'{n}\thttp://x.example/"#a\tp{i}.example\tnull\tChile\tAS3 C' for i, n in enumerate((0, 3, 3, 3))]
    (directory / "userlist.txt").write_bytes("\r\n".join(users).encode("latin-1"))
    (directory / "wslist.txt").write_bytes("\n".join(services).encode("latin-1"))
    return directory
