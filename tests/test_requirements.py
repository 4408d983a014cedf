import configparser
import re

from conftest import ROOT
from packaging.requirements import Requirement

import qos_keras


def read_lock(name):
    return dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / name).read_text(), re.MULTILINE))


def test_locks_agree_and_name_no_registry():
    assert read_lock("requirements.txt").items() <= read_lock("requirements-dev.txt").items()
    for name in "requirements.txt", "requirements-dev.txt":
        assert not re.search(r"://|--index|--find-links", (ROOT / name).read_text())


def test_version_matches_the_citation_and_the_changelog():
    assert f"version: {qos_keras.__version__}" in (ROOT / "CITATION.cff").read_text()
    assert re.search(r"## (\S+)", (ROOT / "CHANGELOG.md").read_text())[1] == qos_keras.__version__


def test_the_bounds_admit_the_tested_versions_and_no_known_fault():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    bounds = {
        requirement.name: requirement.specifier
        for requirement in map(Requirement, config["options"]["install_requires"].strip().splitlines())
    }
    pinned = read_lock("requirements.txt")
    assert [name for name, versions in bounds.items() if pinned[name] not in versions] == []
    assert "3.0.0" not in bounds["pandas"]  # misreads a long row
    assert "3.6.0" not in bounds["loky"]  # ignores LOKY_MAX_MEMORY_LEAK_SIZE
    assert "psutil" in bounds  # or loky needs pgrep to stop a worker


def test_the_wheel_has_every_package():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    files = [*ROOT.glob("*_keras/**/__init__.py"), *ROOT.glob("experiments/**/__init__.py")]
    packages = {".".join(path.parent.relative_to(ROOT).parts) for path in files}
    expected = {name.replace("experiments", "qos_experiments") for name in packages}
    assert set(config["options"]["packages"].split()) == expected
