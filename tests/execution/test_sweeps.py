"""Sweeps as real processes: their workers, their interruptions, and a cluster."""

import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import pandas as pd
import psutil
import pytest
from conftest import BIN, ROOT, run_command, run_in_process
from in_process import run_sweeps_in_process

from qos_keras import runtime
from qos_keras.datasets.simulator import simulate
from qos_keras.evaluation.runner import Runner, create_runner
from qos_keras.evaluation.store import Store
from qos_keras.evaluation.sweep import METRICS, Sweep
from qos_keras.execution.tasks import Record, Task

pytestmark = pytest.mark.slow

GRID = ["qos", "evaluate", "simulated:20x30", "--densities", "0.5", "--epochs", "3"]
SWEEP = [*GRID, "--runs", "3"]
MODELS = ["--models", "nlmf[validation=0.0],imean,slow:Model"]
MODEL_SOURCE = """
import os, time
class Model:
    version = 1
    def __init__(self, n_users, n_services, seed): self.seed = seed
    def fit(self, train, validation, users, services):
        self.mean = train.value.mean()
        pid_file = os.environ.get("PID_FILE")
        if pid_file and self.seed == 1 and not os.path.exists(pid_file):
            with open(pid_file + ".tmp", "w") as file: file.write(str(os.getpid()))
            os.rename(pid_file + ".tmp", pid_file)
            time.sleep(100)
    def predict(self, pairs): return [self.mean] * len(pairs)
class Short(Model):
    def predict(self, pairs): return [1.0]
class Infinite(Model):
    def predict(self, pairs): return pairs.user / 0
class Crash(Model):
    def fit(self, *data): os._exit(9)
"""


def evaluate_in_process(*arguments, cwd):
    """Run a sweep without workers, and return the tasks that were not stored."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(cwd)
        monkeypatch.setattr(sys, "path", list(sys.path))
        executed_tasks = run_sweeps_in_process(monkeypatch)
        run_in_process(*arguments[1:])
    return executed_tasks


def read_scores(directory):
    return pd.read_csv(directory / "results.csv")[["model", "run", *METRICS]]


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def start_blocked_sweep(directory, *extra_arguments, pid_file=None, sweep=SWEEP):
    """Start a sweep in the background, and wait until a trial blocks. Return the sweep and that worker's pid."""
    pid_file = pid_file or directory / "pid_file"
    pid_file.unlink(missing_ok=True)
    arguments = [BIN / sweep[0], *sweep[1:], *MODELS, "--out", "out", *extra_arguments]
    env = os.environ | {"PID_FILE": str(pid_file)}
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore Ctrl-C
    sweep = subprocess.Popen(
        arguments,
        cwd=directory,
        env=env,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=restore_sigint,
    )
    wait_until(pid_file.exists)
    return sweep, int(pid_file.read_text())


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "slow.py").write_text(MODEL_SOURCE)
    return tmp_path


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    directory = tmp_path_factory.mktemp("no worker")
    (directory / "slow.py").write_text(MODEL_SOURCE)
    evaluate_in_process(*SWEEP, *MODELS, "--out", "out", cwd=directory)
    return directory / "out"


def test_a_sweep_survives_ctrl_c_a_kill_and_a_killed_worker_with_the_same_results(directory, uninterrupted):
    """Each sweep resumes the one before, which saves starting TensorFlow and compiling for a separate resumption."""
    stored_count = 0
    for send_signal, signal_number in (os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL):
        sweep, _ = start_blocked_sweep(directory, "--jobs", "2")
        children = psutil.Process(sweep.pid).children(recursive=True)
        send_signal(sweep.pid, signal_number)
        stderr = sweep.communicate()[1]
        assert sweep.returncode != 0
        assert "Traceback" not in stderr
        assert f"{stored_count} stored, {9 - stored_count} to run" in stderr
        wait_until(lambda processes=children: not any(map(is_alive, processes)))
        stored_count = len(list((directory / "out" / "records").glob("[!.]*")))
        assert 0 < stored_count < 9

    sweep, worker_pid = start_blocked_sweep(directory, "--jobs", "2")
    os.kill(worker_pid, signal.SIGKILL)
    assert f"{stored_count} stored, {9 - stored_count} to run" in sweep.communicate()[1]
    assert sweep.returncode == 0
    pd.testing.assert_frame_equal(read_scores(directory / "out"), read_scores(uninterrupted), check_exact=True)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    from distributed import LocalCluster

    pid_file = tmp_path_factory.mktemp("cluster") / "pid_file"
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "env": {"PID_FILE": str(pid_file), "CUDA_VISIBLE_DEVICES": ""},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as local_cluster:
        yield local_cluster, pid_file


def test_a_cluster_that_loses_a_worker_gives_the_same_results(directory, uninterrupted, cluster):
    local_cluster, pid_file = cluster
    address = local_cluster.scheduler_address
    sweep, worker = start_blocked_sweep(directory, "--scheduler", address, "--device", "cpu", pid_file=pid_file)
    psutil.Process(worker).parent().kill()
    assert sweep.wait() == 0, sweep.stderr.read()
    pd.testing.assert_frame_equal(read_scores(directory / "out"), read_scores(uninterrupted), check_exact=True)


def test_a_cluster_keeps_neither_the_code_nor_the_device_of_an_earlier_sweep(directory, cluster):
    local_cluster, _ = cluster
    local_cluster.scale(1)  # so that the same worker runs both sweeps
    wait_until(lambda: len(local_cluster.workers) == 1)
    address = local_cluster.scheduler_address
    model = MODEL_SOURCE.replace("train.value.mean()", "{} + len(os.environ['CUDA_VISIBLE_DEVICES'])")
    for version, device, prediction in (1, "cpu", 102), (2, "auto", 200):
        (directory / "slow.py").write_text(model.format(100 * version).replace("version = 1", f"version = '{device}'"))
        arguments = "--runs", 1, "--models", "slow:Model", "--scheduler", address, "--device", device, "--out", "out"
        run_command(*GRID, *arguments, cwd=directory)
        row = read_scores(directory / "out").iloc[0]
        assert row.mae + row.mae / row.nmae == pytest.approx(prediction)


def test_a_task_that_crashes_on_a_cluster_is_reported(tmp_path, cluster):
    class CrashingTask(Task):
        label = "crash"

        def get_identity(self):
            return {}

        def run(self, shared):
            os._exit(9)

    with Runner(Store(tmp_path), {}, scheduler=cluster[0].scheduler_address) as runner:
        runner.run_tasks([CrashingTask()])
    assert runner.describe_failures() == {"crash": "its worker died twice, perhaps for lack of memory"}


def test_after_ctrl_c_the_report_holds_the_cheap_target_that_was_finished(directory):
    arguments = (
        "gcf-table2",
        "efm-table1",
        "--data",
        "simulated:20x30",
        "--densities",
        "0.5",
        "--runs",
        "2",
        "--jobs",
        "1",
    )
    sweep, _ = start_blocked_sweep(directory, sweep=["qos-reproduce", *arguments])
    os.killpg(sweep.pid, signal.SIGINT)
    assert "Traceback" not in sweep.communicate()[1]
    assert re.findall(r'<figure id="(\w+)', (directory / "out" / "report.html").read_text()) == ["efm_table1"]


def test_a_sweep_ends_without_pgrep_and_psutil(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['psutil'] = None")
    env = {"PATH": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    run_command(*SWEEP, "--models", "imean", "--recipe", "paper", "--out", tmp_path / "out", env=env, timeout=90)
    assert "paper recipe" in (tmp_path / "out" / "table.md").read_text()


def test_only_a_damaged_record_runs_again(directory, uninterrupted):
    out = shutil.copytree(uninterrupted, directory / "out")
    rows = pd.read_csv(out / "results.csv")
    (out / "records" / f"{rows.key[rows.model == 'imean'].iloc[0]}.npz").write_bytes(b"PK")
    assert [task.model.name for task in evaluate_in_process(*SWEEP, *MODELS, "--out", out, cwd=directory)] == ["imean"]
    pd.testing.assert_frame_equal(read_scores(out), read_scores(uninterrupted))


def test_failures_are_reported_and_other_trials_continue(directory):
    models = "slow:Short,slow:Infinite,slow:Crash,imean"
    arguments = "--runs", 1, "--models", models, "--jobs", 1, "--out", "out"
    errors = run_command(*GRID, *arguments, cwd=directory, status=1).stderr
    for model, reason in ("Short", "not one value for each"), ("Infinite", "not finite"), ("Crash", "died twice"):
        assert any(f"slow:{model} on rt" in line and reason in line for line in errors.splitlines())
    assert read_scores(directory / "out").model.tolist() == ["imean"]
    assert "3 trial(s) failed" in (directory / "out" / "table.md").read_text()


def test_two_sweeps_can_share_a_directory(tmp_path):
    arguments = [BIN / SWEEP[0], *SWEEP[1:], "--models", "umean,imean", "--jobs", "1", "--out", tmp_path]
    assert [sweep.wait() for sweep in [subprocess.Popen(arguments) for _ in range(2)]] == [0, 0]
    assert len(read_scores(tmp_path)) == len(list((tmp_path / "records").iterdir())) == 6


def test_a_full_disk_is_named_and_loses_no_finished_trial(tmp_path):
    arguments = *SWEEP, "--jobs", 1, "--out", tmp_path, "--models"
    evaluate_in_process(*arguments, "umean", cwd=tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (99, 99))
    failed_process = run_command(*arguments, "umean,imean", status=2, preexec_fn=limit)
    assert re.search(r"Error: .*records.*: File too large", failed_process.stderr)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == before
    assert [task.model.name for task in evaluate_in_process(*arguments, "umean,imean", cwd=tmp_path)] == ["imean"] * 3


def test_the_example_models_join_the_table_and_only_a_versioned_one_is_reused(tmp_path, capsys):
    models = "my_models:neumf,my_models:CountryMedian"
    arguments = *GRID, "--runs", 1, "--models", models, "--reference", "imean", "--jobs", 1, "--out", tmp_path
    assert len(evaluate_in_process(*arguments, cwd=ROOT / "examples")) == 3
    assert "my\\_models:neumf" in capsys.readouterr().out
    assert all("IMEAN" in (tmp_path / f"table.{form}").read_text().upper() for form in ("md", "csv", "tex"))
    repeated_tasks = evaluate_in_process(*arguments, cwd=ROOT / "examples")
    assert [task.model.name for task in repeated_tasks] == ["my_models:neumf"]


@pytest.mark.parametrize(("model", "expected"), [("imean", True), ("my_models:CountryMedian", False)])
def test_workers_skip_optional_imports_only_without_custom_models(tmp_path, monkeypatch, model, expected):
    class InspectingTask(Task):
        label = "inspect"

        def get_identity(self):
            return {}

        def run(self, shared):
            return Record({"is_skipped": "sklearn" in runtime._skipped_packages}, {})

    monkeypatch.syspath_prepend(ROOT / "examples")
    trials, task = Sweep("paper", 1, None, "paper").make_trials(simulate(8, 12), [model], [0.5]), InspectingTask()
    with create_runner(tmp_path, [], trials, 1, None, "cpu") as runner:
        runner.run_tasks([task])
    assert runner.store.get(task.key).values == {"is_skipped": expected}


def test_requesting_a_missing_gpu_is_an_error(tmp_path):
    process = run_command(
        *SWEEP, "--device", "gpu", "--jobs", 1, "--out", tmp_path, status=2, env={"CUDA_VISIBLE_DEVICES": "-1"}
    )
    assert "sees no GPU" in process.stderr


@pytest.mark.any_backend
def test_a_reproduction_runs_under_jax_without_tensorflow(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['tensorflow'] = None")
    arguments = (
        "gcf-table2",
        "--data",
        "simulated:20x30",
        "--models",
        "ucmf",
        "--densities",
        0.5,
        "--runs",
        1,
        "--jobs",
        1,
    )
    process = run_command(
        "qos-reproduce", *arguments, "--out", tmp_path, env={"KERAS_BACKEND": "jax", "PYTHONPATH": str(tmp_path)}
    )
    assert "Training with jax" in process.stderr
    assert "id lookups need TensorFlow" in process.stdout
    assert (tmp_path / "networks" / "rt_ucmf_0.5.keras").exists()
    assert read_scores(tmp_path).mae.item() < 2
