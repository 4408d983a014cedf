"""The depth study publishes results before all of its runs have finished."""

from dataclasses import replace

import pytest

import qos_keras as qk
from experiments.artifacts import make_jobs
from experiments.plan import Plan
from experiments.reporting.artifact_results import ArtifactResults
from experiments.reproduction import _schedule_stages
from experiments.targets import select_artifacts
from qos_keras.evaluation.runner import Runner
from qos_keras.evaluation.store import Store
from qos_keras.evaluation.sweep import Sweep
from qos_keras.execution.tasks import Record

PLAN = Plan("simulated:20x30", "paper", Sweep("paper", 3))


def run_stages(runner, plan=PLAN, stage_count=None):
    """Store an empty record for each scheduled trial. Return each stage's target, job and number of new trials."""
    stages = []
    for target, (job,) in _schedule_stages(make_jobs(select_artifacts(["gcf-fig9", "gcf-table2"]), plan), runner):
        missing = runner.find_missing(job.trials)
        for trial in missing:
            runner.store.put(trial.key, Record({"settings": {}}))
        stages.append((target, job, len(missing)))
        if len(stages) == stage_count:
            break
    return stages


def test_first_run_of_every_shape_precedes_the_second_run(tmp_path):
    runner = Runner(Store(tmp_path), {})
    stages = run_stages(runner)
    assert "gcf-accuracy" in [target for target, _, _ in stages[:2]]
    depth_stages = [(job, count) for target, job, count in stages if target == "gcf-depth"]
    assert [count for _, count in depth_stages] == [8, 2, 10, 10]
    captions = [ArtifactResults(job.make_section(runner.store)).make_caption("") for job, _ in depth_stages]
    assert "runs: 1 so far (20 more trials pending)" in captions[1]
    assert captions[-1].endswith("runs: 3.")


def test_resumed_sweep_skips_finished_stages(tmp_path):
    runner = Runner(Store(tmp_path), {})
    run_stages(runner, stage_count=4)
    assert [len(job.trials) for target, job, _ in run_stages(runner) if target == "gcf-depth"] == [30]


def test_gpu_trains_all_runs_in_one_stage(tmp_path):
    plan = replace(PLAN, sweep=replace(PLAN.sweep, device="gpu"))
    assert len(run_stages(Runner(Store(tmp_path), {}), plan)) == 2


@pytest.mark.parametrize(
    ("source", "density", "expected"),
    [("simulated:339x5825", 0.05, 8), ("simulated:339x5825", 0.1, 40), ("simulated:100x600", 0.05, 40)],
)
def test_depth_study_shortens_the_patience_only_at_the_published_size(source, density, expected):
    plan = Plan(source, "quick", Sweep("paper", 1), densities=(density,))
    (job,) = make_jobs(select_artifacts(["gcf-fig9"]), plan)["gcf-depth"]
    train, _ = qk.split(job.data, density)
    assert {trial.model.make_training_config(train).patience for trial in job.trials} == {expected}
