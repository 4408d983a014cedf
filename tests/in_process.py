"""An executor that runs tasks in the test process, so that a sweep starts no worker and its trials can be counted."""

from dataclasses import replace

from qos_keras.evaluation import runner


def run_sweeps_in_process(monkeypatch):
    """Replace the local executor, and return the list to which each task is appended when it runs."""
    executed_tasks = []

    class InProcessExecutor:
        def __init__(self, jobs, shared, device, has_custom_models):
            self.shared = shared

        def resolve_device(self):
            return "cpu"

        def run(self, tasks):
            for task in tasks:
                executed_tasks.append(task)
                yield task, replace(task.run(self.shared), identity=task.get_identity())

        def close(self):
            pass

    monkeypatch.setattr(runner, "LocalExecutor", InProcessExecutor)
    return executed_tasks
