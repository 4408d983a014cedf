"""The simulated logs and fitted models that several benchmarks share."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median

from qos_keras.datasets.simulator import simulate

from .timing import run_command

SMALL, LARGE = "6 x 12", "100,000 pairs"

_SIZES = {SMALL: (6, 12, None), LARGE: (339, 5825, 108_500)}  # users, services and calls
_LARGE_EPOCHS = 10  # the epoch count changes neither the graph nor the cost of a prediction


@dataclass(frozen=True)
class Workspace:
    """Files are written to `directory` on first use, and reused from there."""

    directory: Path
    repeats: int

    def time_command(self, *arguments: object) -> float:
        """Run `qos` `repeats` times, and return the median seconds."""
        return median(run_command("qos", *arguments).seconds for _ in range(self.repeats))

    def get_table(self, size: str, name: str) -> Path:
        """Return the path of a CSV file.

        Args:
            size: `SMALL` or `LARGE`.
            name: `log`, `users` or `services`; `pair`, which holds one pair; `known`, with 20 later probes of known
                ids; or `new`, with 20 probes of a new user.
        """
        user_count, service_count, call_count = _SIZES[size]
        directory = self.directory / f"{user_count}x{service_count}"
        if not directory.exists():
            directory.mkdir()
            data = simulate(user_count, service_count, calls=call_count)
            log = data.observations.to_index_frame()
            tables = {
                "log": log,
                "pair": log[["user", "service"]][:1],
                "known": log[:20],
                "new": log[:20].assign(user="new"),
                "users": data.users.reset_index(names="id"),
                "services": data.services.reset_index(names="id"),
            }
            for stem, table in tables.items():
                table.to_csv(directory / f"{stem}.csv", index=False)
        return directory / f"{name}.csv"

    def make_fit_arguments(self, size: str) -> list[object]:
        """Make the arguments of a `qos fit` with context."""
        log, users, services = (self.get_table(size, name) for name in ("log", "users", "services"))
        return ["fit", log, "--users", users, "--services", services, "--out", log.with_name("model.keras")]

    def get_model(self, size: str) -> Path:
        """Return the path of a fitted GCF+."""
        path = self.get_table(size, "log").with_name("model.keras")
        if not path.exists():
            run_command("qos", *self.make_fit_arguments(size), *(("--epochs", _LARGE_EPOCHS) if size == LARGE else ()))
        return path
