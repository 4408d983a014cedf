"""Set-up that every command shares: logging to standard error, error reporting and output checks."""

import gc
import logging
import os
import signal
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from ..errors import InputError, set_command_line_mode
from ..io.atomic import is_stream
from ..io.suffixes import list_log_files


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Reject a repeated single-value option, of which Click would silently keep the last value."""
        options = self.make_parser(ctx).parse_args(list(args))[2]
        for option, count in Counter(options).items():
            if count > 1 and isinstance(option, TyperOption) and not option.multiple and not option.is_flag:
                ctx.fail(f"{option.opts[0]} takes one value, but is given {count} times. Give it once.")
        return super().parse_args(ctx, args)


class _App(typer.Typer):
    def command(self, name: str | None = None, **settings: Any) -> Any:
        return super().command(name, cls=_Command, **settings)


def create_app(**settings: Any) -> typer.Typer:
    """Create a Typer application with plain-text help. `settings` are passed to `typer.Typer`."""
    return _App(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None, **settings)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # looked up each time, as the progress bar replaces it


def run_app(app: typer.Typer, arguments: list[str] | None = None) -> None:
    """Run a command. Exit with 2 for invalid input or an I/O error, 1 for another failure, and 130 if interrupted."""
    set_command_line_mode(True)
    logger = logging.getLogger("qos_keras")
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _check_stdout_writes():
            app(arguments)
    except InputError as error:
        _exit_with_error(error, str(error), 2)
    except BrokenPipeError:  # the reader has exited, as `head` does
        sys.exit(1)
    except OSError as error:
        _exit_with_error(error, f"{error.filename}: {error.strerror}." if error.filename else str(error), 2)
    except ArithmeticError as error:
        _exit_with_error(error, f"{error}.", 1)
    except MemoryError as error:
        _exit_with_error(error, f"Out of memory. {error}".strip(), 1)
    finally:
        set_command_line_mode(False)
        gc.freeze()  # or the interpreter's shutdown scans all of TensorFlow's objects several times


@contextmanager
def _check_stdout_writes() -> Iterator[None]:
    """Write standard output as UTF-8, and raise `OSError` if any of it cannot be written."""
    if sys.stdout is None or sys.stdout is not sys.__stdout__:  # closed, or redirected by a caller in this process
        yield
        return
    # An unbuffered stream (PYTHONUNBUFFERED) discards the rest of a partial write. A buffered one retries and raises.
    buffering = 1 if getattr(sys.stdout, "write_through", False) else -1
    with open(1, "w", buffering, encoding="utf-8", closefd=False) as stream, redirect_stdout(stream):
        yield


def _exit_with_error(error: Exception, message: str, status: int) -> None:
    print(f"Error: {message}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
    sys.exit(status)


def check_output_path(out: Path | None, *inputs: Path | str | None, option: str = "--out") -> None:
    """Raise `InputError` if `out`, the value of `option`, is one of `inputs`, is a directory, or is not writable."""
    if out is None:
        return
    if out.is_dir():
        raise InputError(f"{option} {out} is a directory. Name a file.")
    if out.is_file() and any(os.path.samestat(status, out.stat()) for status in _stat_inputs(inputs)):
        raise InputError(f"{option} {out} is also an input, and would be lost. Choose another name.")
    if is_stream(out):
        return
    directory = next(parent for parent in out.resolve().parents if parent.exists())
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise InputError(f"{option} {out}: cannot write in {directory}.")


def _stat_inputs(inputs: Iterable[Path | str | None]) -> Iterator[os.stat_result]:
    for path in map(Path, filter(None, inputs)):
        if path == Path("-"):
            yield os.fstat(0)
        elif path.is_dir():
            yield from (log.stat() for log in list_log_files(path))
        elif path.exists():
            yield path.stat()
