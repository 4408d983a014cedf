"""Run the examples of the README and the docs, and compare their output, links and results with the real ones.

CONTRIBUTING.md states the rules for writing an example.
"""

import logging
import math
import re
import shlex
import shutil
import signal
import subprocess
import sys
from decimal import Decimal

import pandas as pd
import pytest
from conftest import ROOT
from in_process import run_sweeps_in_process

from experiments.cli import app as reproduce
from qos_keras.cli.commands import app as qos
from qos_keras.console.application import run_app

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md")), *sorted(ROOT.glob("figures/**/README.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
DECIMAL = r"-?\d+\.\d+(?:e[-+]?\d+)?"

# They install packages, start servers or run benchmarks. A `qos-reproduce` that would train is run with `--list`.
SKIPPED_PROGRAMS = {"dask", "make", "pip", "python", "source"}
# Only these pages may show the output of a skipped command, which is not compared.
RECORDED_OUTPUT_PAGES = {"docs/gpus-and-clusters.md", "docs/performance.md"}

# Relative tolerances. Rounding errors grow over thousands of steps and can change the selected weight decay: between
# AVX2 and SSE4.2 kernels, GCF+'s validation MAE on 244 cells differs by 7%, and that of a five-epoch fit by 1e-8.
DEFAULT_TOLERANCE, FULL_FIT_TOLERANCE = 0.01, 0.15


def compile_line_pattern(expected_line):
    """Compile a pattern that captures each decimal number, and ignores the widths of padding and of table rules."""
    replacements = {rf"\s*{DECIMAL}\s*": f" ?({DECIMAL}) ?", r"\.\.\.": ".*?", r"-{2,}": "-{2,}", r"\s+": " "}
    tokens = re.split(f"({'|'.join(replacements)})", expected_line.strip())
    patterns = [
        next((new for old, new in replacements.items() if re.fullmatch(old, token)), re.escape(token))
        for token in tokens
    ]
    return re.compile("".join(patterns))


def is_close(expected_text, actual_text, tolerance):
    """With a nonzero `tolerance`, also accept a difference of one in the last printed digit."""
    last_digit = 10.0 ** Decimal(expected_text).as_tuple().exponent if tolerance else 0
    return math.isclose(float(expected_text), float(actual_text), rel_tol=tolerance, abs_tol=1.01 * last_digit)


def matches_line(expected_line, actual_line, tolerance):
    match = compile_line_pattern(expected_line).fullmatch(" ".join(actual_line.split()))
    return bool(match) and all(
        is_close(expected_text, actual_text, tolerance)
        for expected_text, actual_text in zip(re.findall(DECIMAL, expected_line), match.groups(), strict=True)
    )


def matches_lines(expected_lines, actual_lines, tolerance):
    if not expected_lines:
        return not actual_lines
    first, *remaining = expected_lines
    if first.strip() == "...":
        return any(matches_lines(remaining, actual_lines[start:], tolerance) for start in range(len(actual_lines) + 1))
    return (
        bool(actual_lines)
        and matches_line(first, actual_lines[0], tolerance)
        and matches_lines(remaining, actual_lines[1:], tolerance)
    )


def matches_output(expected, stdout, stderr, tolerance):
    """Check that `expected` consists of all of `stdout`, in order, and any lines of `stderr`. Ignore blank lines."""
    expected_lines, stdout_lines, stderr_lines = (
        [line for line in text.splitlines() if line.strip()] for text in (expected, stdout, stderr)
    )
    expected_stdout_lines = [
        line
        for line in expected_lines
        if line.strip() == "..." or not any(matches_line(line, message, tolerance) for message in stderr_lines)
    ]
    return matches_lines(expected_stdout_lines, stdout_lines, tolerance)


def select_tolerance(page_code, block_code):
    """Select the tolerance for the output of `block_code`. `page_code` is the page's code up to and including it."""
    if "--redraw" in block_code:
        return 0
    has_full_fit = re.search(r"(qos fit |Predictor\.fit\()(?!.*epochs)", page_code)
    return FULL_FIT_TOLERANCE if has_full_fit else DEFAULT_TOLERANCE


def run_cli(app, arguments):
    with pytest.raises(SystemExit) as exit_info:
        run_app(app, arguments)
    assert exit_info.value.code == 0, f"{shlex.join(arguments)} exited with status {exit_info.value.code}."


def run_shell_line(line, monkeypatch, capsys):
    """Run `line`, and return its (stdout, stderr), or None if it was skipped or only planned."""
    command, _, pipeline = line.partition(" | ")
    words = [word for word in shlex.split(command, comments=True) if not re.fullmatch(r"[A-Z_]+=\w+", word)]
    if not words:
        return "", ""
    program, *arguments = words
    if program in SKIPPED_PROGRAMS:
        return None
    if program == "qos-reproduce" and "--redraw" not in arguments:
        if "--data" in arguments:
            del arguments[(index := arguments.index("--data")) : index + 2]
        data = "simulated:20x30x8" if any(word.startswith("time") for word in arguments) else "simulated:20x30"
        run_cli(reproduce, [*arguments, "--list", "--data", data])
        capsys.readouterr()
        return None
    if program == "cd":
        monkeypatch.chdir(*arguments)
    elif program == "cat":
        print(subprocess.check_output(words, text=True))
    else:
        assert program in ("qos", "qos-reproduce"), f"{program} is neither run nor in SKIPPED_PROGRAMS."
        run_cli(qos if program == "qos" else reproduce, arguments)
    stdout, stderr = capsys.readouterr()
    return subprocess.check_output(pipeline, shell=True, input=stdout, text=True) if pipeline else stdout, stderr


def get_page_name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """Create one working directory for all pages, as a reader has, so that conflicting output paths fail."""
    directory = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "examples", directory / "examples")
    (directory / "figures").symlink_to(ROOT / "figures")
    return directory


@pytest.fixture
def restore_process_state(monkeypatch):
    """Undo the changes of `run_app` to the logger and the SIGTERM handler, and of the examples to `sys.path`."""
    logger, handler = logging.getLogger("qos_keras"), signal.getsignal(signal.SIGTERM)
    level = logger.level
    monkeypatch.setattr(logger, "handlers", list(logger.handlers))
    monkeypatch.setattr(logger, "propagate", logger.propagate)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    logger.setLevel(level)
    signal.signal(signal.SIGTERM, handler)


@pytest.mark.slow
@pytest.mark.usefixtures("restore_process_state")
@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_examples_print_the_documented_output(page, checkout, monkeypatch, capsys):
    monkeypatch.chdir(checkout)
    if page != README:  # each sweep would otherwise start worker processes, which import TensorFlow again
        run_sweeps_in_process(monkeypatch)
    namespace, page_code, block_code, outputs, mismatches = {}, "", "", [], []
    for language, content in CODE_BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            exec(content, namespace)
            outputs = [capsys.readouterr()]
        elif language == "sh":
            outputs = [run_shell_line(line, monkeypatch, capsys) for line in content.splitlines()]
        if language in ("python", "sh"):
            page_code, block_code = page_code + content, content
        elif language == "text" and None in outputs:
            assert get_page_name(page) in RECORDED_OUTPUT_PAGES, f"The output of this block is not real:\n{block_code}"
        elif language == "text":
            stdout, stderr = ("".join(output[stream] for output in outputs) for stream in range(2))
            if not matches_output(content, stdout, stderr, select_tolerance(page_code, block_code)):
                mismatches.append(f"{block_code}\nExpected:\n{content}\nstdout:\n{stdout}\nstderr:\n{stderr}")
    if mismatches:
        pytest.fail("\n".join(mismatches), pytrace=False)


@pytest.mark.parametrize(
    ("expected", "tolerance", "is_match"),
    [
        ("| a | 0.500 |\n|:--|\n2 rows", 0, True),
        ("| a | 0.504 |\n|:--|\n2 rows", 0.01, True),
        ("Saved.\n...\n2 ...", 0, True),
        ("| a | 0.501 |\n...", 0, False),
        ("| a | 0.510 |\n...", 0.01, False),
        ("| a | -0.500 |\n...", 0.15, False),
        ("| b | 0.500 |\n...", 0.15, False),
        ("| a |\n...", 0.15, False),
        ("...\n3 rows", 0.5, False),
        ("| a | 0.500 |\n2 rows", 0.15, False),
        ("...\n2 rows\n2 rows", 0.15, False),
        ("Loaded.\n...", 0.15, False),
    ],
)
def test_output_comparison(expected, tolerance, is_match):
    assert matches_output(expected, "| a   |  0.500 |\n|:-----|\n\n2 rows\n", "Read.\nSaved.\n", tolerance) == is_match


def test_output_comparison_ignores_numpy_padding():
    assert matches_line("[0.54138494]", "[0.5413849 ]", DEFAULT_TOLERANCE)
    assert matches_line("[ 0.5413849 ]", "[0.54138494]", DEFAULT_TOLERANCE)


def list_anchors(page):
    """List the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=get_page_name)
def test_links_resolve(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


def read_mae_rows(table_path):
    """Read the response-time MAE from the CSV file beside the Markdown table `table_path`, by label and density."""
    rows = pd.read_csv((ROOT / table_path).with_suffix(".csv")).query("attribute == 'rt' and metric == 'mae'")
    return rows.set_index([rows.label.str.removesuffix(" (median)"), "density"])


def test_readme_table_equals_the_committed_results():
    text = README.read_text(encoding="utf-8").replace("**", "")
    table_rows = re.findall(r"^\| (\S+)[^|]* \| \[(\d+)\]\((\S+)\) \|(.*)\|$", text, re.MULTILINE)
    assert len(table_rows) == len(re.findall(r"^\|.*\| 0\.\d+ \|$", text, re.MULTILINE))
    for label, run_count, table_path, cells in table_rows:
        rows = read_mae_rows(table_path).loc[label].loc[[0.05, 0.1]]
        published, *means = (cell.strip() for cell in cells.split("|"))
        assert means == [f"{mean:.4f}" for mean in rows["mean"]], label
        assert list(rows.runs) == [int(run_count)] * 2, label
        assert float(published or "nan") == pytest.approx(rows.published[0.05], nan_ok=True), label
    assert {"GCF+", "PLRes", "LDCF"} <= {label for label, *_ in table_rows}
    gcf_labels = {label for label, _, table_path, _ in table_rows if table_path.endswith("sample/gcf_table2.md")}
    assert gcf_labels >= {"UCMF", "NLMF", "DNN-CF", "ResNet-CF", "HyResNet-CF"}


def test_readme_dataset2_result_equals_the_committed_results():
    rows = read_mae_rows("figures/wsdream2/time_accuracy.md").xs(0.05, level="density")
    text = " ".join(README.read_text(encoding="utf-8").split())
    assert f"MAE at 5% is {rows['mean']['GCF+']:.3f} s, against {rows.published.min():.3f} for the best" in text
