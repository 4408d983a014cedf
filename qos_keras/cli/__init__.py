"""The `qos` command. Its modules import nothing heavy until a command runs."""

from ..console.application import run_app
from .commands import app


def main() -> None:
    """Run `qos` with the arguments of this process."""
    run_app(app)
