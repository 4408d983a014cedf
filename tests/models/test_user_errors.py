"""Deferred annotations in a custom model, and the location of its errors."""

import subprocess
import sys

import pytest

import qos_keras as qk

SOURCE = """
class Mean:
    def __init__(self, n_users: int, n_services: int, divisor: Undefined = 1):
        self.divisor = divisor
    def fit(self, train: Undefined, validation, users, services):
        self.mean = 1 / self.divisor
    def predict(self, pairs):
        return [self.mean] * len(pairs)
"""


@pytest.fixture(autouse=True)
def module_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def test_import_error_names_the_file_and_line(tmp_path):
    (tmp_path / "failing_import.py").write_text("\n1 / 0\n")
    with pytest.raises(qk.InputError, match=r'(?s)ZeroDivisionError.*failing_import\.py", line 2'):
        qk.model("failing_import:Mean")


def test_a_factory_parameter_named_like_a_common_setting_is_rejected():
    with pytest.raises(qk.InputError, match="has a parameter candidates"):
        qk.model(lambda n_users, n_services, candidates=5: None)


def test_fit_error_names_the_file_and_line(tmp_path):
    (tmp_path / "failing_fit.py").write_text(SOURCE)
    with pytest.raises(ZeroDivisionError, match=r'failing_fit\.py", line 6'):
        qk.model("failing_fit:Mean", divisor=0).fit(qk.load("simulated:20x30"))


@pytest.mark.slow
def test_a_scripts_class_with_deferred_annotations_reaches_a_worker():
    evaluate = "print(qk.evaluate('simulated:20x30', [Mean], densities=0.5, runs=2, jobs=1).mae.count())"
    script = f"{SOURCE}\nimport qos_keras as qk\n{evaluate}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.stdout.split()[-1:] == ["2"], result.stderr
