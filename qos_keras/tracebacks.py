"""Locating the user's code in the traceback of an exception."""

import site
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError

_MAX_FRAMES = 3
_PACKAGE_DIRECTORY = Path(__file__).parent
_LIBRARY_DIRECTORIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


def describe_error(error: BaseException) -> str:
    """Format the type and message of `error`, followed by the innermost frames of the user's code."""
    return f"{type(error).__name__}: {error}\n{_format_user_frames(error)}".rstrip()


@contextmanager
def note_error_location() -> Iterator[None]:
    """Add the innermost frames of the user's code to an exception, as a note, and keep the exception's type."""
    try:
        yield
    except Exception as error:
        if location := _format_user_frames(error):
            error.add_note(location)
        raise


def _format_user_frames(error: BaseException) -> str:
    frames: list[traceback.FrameSummary] = []
    cause: traceback.TracebackException | None = traceback.TracebackException.from_exception(error)
    while cause is not None:
        frames += [frame for frame in cause.stack if not frame.filename.startswith("<frozen")]
        cause = cause.__cause__
    frames = [frame for frame in frames if not Path(frame.filename).is_relative_to(_PACKAGE_DIRECTORY)]
    # Compiled extensions report relative names that are no files, and so have no source line.
    frames = [frame for frame in frames if frame.line or Path(frame.filename).is_absolute()]
    user_frames = [frame for frame in frames if not frame.filename.startswith(_LIBRARY_DIRECTORIES)]
    if not user_frames and not isinstance(error, InputError):  # the model may be installed as a package
        user_frames = frames
    return "".join(traceback.format_list(user_frames[-_MAX_FRAMES:])).rstrip()
