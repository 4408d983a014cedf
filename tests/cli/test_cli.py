import errno
import gc
import io
import json
import logging
import os
import resource
import shlex
import signal
import subprocess
import sys

import pandas as pd
import pytest
from conftest import BIN, ROOT, make_log, make_synthetic_matrix, run_command

import qos_keras
from qos_keras.cli.commands import app
from qos_keras.cli.output import format_validation_report
from qos_keras.console.application import run_app

FIXTURE = ROOT / "tests" / "fixtures" / "format-1.keras"
LOG = "user,service,value\nu,s,1\n"


@pytest.fixture
def run_failing_command(tmp_path, monkeypatch, capfd):
    """Run `qos` in this process, with its own error handling, and return its standard error."""
    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("qos_keras")
    for name in "handlers", "propagate", "level":  # `run_app` sets these for the whole process
        monkeypatch.setattr(logger, name, getattr(logger, name))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(gc, "freeze", lambda: None)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            run_app(app, list(arguments))
        stdout, stderr = capfd.readouterr()
        assert (exit_info.value.code, stdout, "Traceback" in stderr) == (2, "", False), stderr
        return stderr

    yield run
    monkeypatch.undo()
    logger.setLevel(logger.level)  # clears the loggers' cache of enabled levels


@pytest.mark.slow
def test_fit_runs_under_jax(tmp_path):
    arguments = "simulated:6x12", "--model", "ucmf", "--epochs", 1, "--out", tmp_path / "m.keras"
    run_command("qos", "fit", *arguments, env={"KERAS_BACKEND": "jax"})
    assert len(qos_keras.Predictor.load(tmp_path / "m.keras").user_ids) == 6


@pytest.mark.slow
def test_fit_predict_update_and_rank(tmp_path):
    log = (
        make_log(make_synthetic_matrix(6, 12)).replace({"s00": "=cmd()"}).set_axis(["client", "endpoint", "ms"], axis=1)
    )
    log.to_csv(tmp_path / "log.csv", index=False)
    fitted = run_command("qos", "fit", "log.csv", "--model", "efm[max_epochs=40]", "--out", "m.keras", cwd=tmp_path)
    assert "the global median" in fitted.stdout
    assert "column 'client'" in fitted.stderr
    assert not any(noise in fitted.stderr.lower() for noise in ("tensorflow", "cuda", "absl", "xla", "warning"))

    (tmp_path / "new.csv").write_text("new,s01,0.5\n")
    (tmp_path / "m.keras").rename(tmp_path / "n.keras").chmod(0o600)
    piped = "new,'=cmd(),0.0123456789012345\n"
    run_command("qos", "update", "n.keras", "new.csv", "-", "--out", "n.keras", cwd=tmp_path, input=piped)
    assert (tmp_path / "n.keras").stat().st_mode & 0o777 == 0o600
    (first,) = json.loads(
        run_command("qos", "rank", "n.keras", "--user", "new", "--top", 1, "--format", "json", cwd=tmp_path).stdout
    )
    assert (first["service"], first["value"], first["known_user"]) == ("=cmd()", 0.0123456789012345, True)

    predictions = pd.read_csv(io.StringIO(run_command("qos", "predict", "n.keras", "log.csv", cwd=tmp_path).stdout))
    assert list(predictions) == ["user", "service", "prediction", "known_user", "known_service"]
    assert predictions.service.tolist() == log.endpoint.replace({"=cmd()": "'=cmd()"}).tolist()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("qos fit log.csv --columns a,b,c --out m.keras", "no column 'a'"),
        ("qos fit log.csv --zeros drop --zeros keep --out m.keras", "--zeros takes one value"),
        ("qos fit log.csv --ok value=1 --ok user=x --out m.keras", "--ok user=x accepts no probe"),
        ("qos fit log.csv --out m.h5", ".keras"),
        ("qos fit log.csv --out log.csv/m.keras", "cannot write"),
        (f"qos predict {shlex.quote(str(FIXTURE))} log.csv --out ./log.csv", "also an input"),
        (f"qos predict {shlex.quote(str(FIXTURE))} log.csv --columns a,b", "no column 'a'"),
        (f"qos rank {shlex.quote(str(FIXTURE))} --out other.keras", "names a model"),
        ("qos rank log.csv", "not a .keras file"),
        ("qos evaluate log.csv --densities 5", "fractions"),
        ("qos evaluate log.csv --models svd", "no model 'svd'"),
        ("qos evaluate log.csv --models absent:model", "Cannot import absent:model"),
        ("qos fit simulated:6x12 --where user=0 --out m.keras", "Leave out --where user=0"),
        (f"qos info {shlex.quote(str(FIXTURE))} --plot log.csv/m.png", "--plot log.csv/m.png: cannot write"),
        (f"qos update {shlex.quote(str(FIXTURE))} log.csv --out m.keras --events log.csv", "--events log.csv is also"),
    ],
)
def test_invalid_input_gives_one_message_and_changes_no_file(tmp_path, run_failing_command, command, message):
    (tmp_path / "log.csv").write_text(LOG)
    assert message in run_failing_command(*shlex.split(command)[1:])
    assert [file.read_text() for file in tmp_path.iterdir()] == [LOG]


@pytest.mark.parametrize(
    ("command", "message"),
    [("qos fit absent.csv --out m.keras", "absent.csv"), ("qos-reproduce gcf-fig99", "no target")],
)
def test_installed_commands_report_invalid_input(tmp_path, command, message):
    process = run_command(*command.split(), cwd=tmp_path, status=2)
    assert (process.stdout, message in process.stderr, list(tmp_path.iterdir())) == ("", True, []), process.stderr


def test_a_sweep_does_not_overwrite_foreign_results(tmp_path, run_failing_command):
    (tmp_path / "results.csv").write_text("mine")
    assert "would be lost" in run_failing_command("evaluate", "simulated:6x12", "--out", str(tmp_path))
    assert (tmp_path / "results.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("modules", "heavy"),
    [
        ("qos_keras.cli, qos_experiments.cli", "pandas"),
        ("qos_keras.serving.predictor, qos_experiments.reproduction", "keras"),
    ],
)
def test_heavy_libraries_are_imported_lazily(modules, heavy):
    assert (
        subprocess.run([sys.executable, "-c", f"import sys, {modules}; sys.exit({heavy!r} in sys.modules)"]).returncode
        == 0
    )


def test_fit_reports_when_a_median_is_as_good():
    errors = {"held_out_cells": 9, "held_out_mae": 2.0, "global_median_mae": 3.0, "service_median_mae": 1.0}
    assert "does not beat each service's median" in format_validation_report("efm", errors)
    assert "does not beat" not in format_validation_report("efm", errors | {"held_out_mae": 0.5})


def test_version():
    assert run_command("qos", "--version").stdout == f"gcf-keras {qos_keras.__version__}\n"


@pytest.mark.parametrize("unbuffered", ["1", ""])
@pytest.mark.parametrize("arguments", [["rank", FIXTURE], ["--help"]])
def test_truncated_output_is_an_error(tmp_path, arguments, unbuffered):
    with (tmp_path / "out").open("wb") as output:
        process = subprocess.run(
            [BIN / "qos", *arguments],
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        )
    assert (process.returncode, process.stderr) == (2, f"Error: {OSError(errno.EFBIG, os.strerror(errno.EFBIG))}\n")
