"""Figure size, fonts and resolution: the defaults, overridden by a Matplotlib style file."""

import logging
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont

from ..errors import InputError, format_option

COLUMN_WIDTH = 3.5  # inches: one column of a two-column paper

_DEFAULT_PARAMS: dict[str, Any] = {
    "figure.figsize": (COLUMN_WIDTH, math.nan),  # each figure takes the height that it needs
    "figure.dpi": 300,
    "font.size": 8,
    "axes.titlesize": "medium",
    "axes.titlepad": 4,
    "axes.labelpad": 2,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.labelsize": "small",
    "ytick.labelsize": "small",
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "grid.alpha": 0.25,
    "grid.linewidth": 0.5,
    "legend.fontsize": "small",
    "legend.frameon": False,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.25,
    "legend.borderaxespad": 0.1,
    "lines.markersize": 3.5,
    "lines.markeredgewidth": 0.7,
    "lines.linewidth": 0.9,
    "pdf.fonttype": 42,
}
_MAX_PIXELS = 10**8


@contextmanager
def apply_style(file: Path | None = None) -> Iterator[None]:
    """Apply the default style and the style `file` within a block. Raise `InputError` for an unusable file."""
    overrides = _read_style_file(file) if file else {}
    # Labels with dollar signs stay plain text, unless the style needs mathtext for its tick labels.
    needs_mathtext = overrides.get("axes.formatter.use_mathtext", False)
    settings: Any = _DEFAULT_PARAMS | {"text.parse_math": needs_mathtext} | overrides
    with matplotlib.rc_context(settings):
        if file:
            _check_style(file)
        yield


def create_figure(height: float) -> Figure:
    """Create a figure of the style's size, or else one column wide and `height` inches high."""
    width, style_height = matplotlib.rcParams["figure.figsize"]
    return Figure((width, height if math.isnan(style_height) else style_height), layout="constrained")


def _read_style_file(file: Path) -> dict[str, Any]:
    """Parse a style file, and raise `InputError` for any line that Matplotlib rejects."""
    # Matplotlib only logs a line that it cannot use, and takes a byte order mark for part of the first name.
    warnings, logger = BufferingHandler(10**6), logging.getLogger("matplotlib")
    warnings.setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as directory:
        try:
            (copy := Path(directory, file.name)).write_text(file.read_text("utf-8-sig"), "utf-8")
        except UnicodeDecodeError as error:
            raise InputError(f"{file} is not UTF-8 text, as a Matplotlib style file must be.") from error
        logger.addHandler(warnings)
        try:
            settings = matplotlib.rc_params_from_file(copy, use_default_template=False)
        finally:
            logger.removeHandler(warnings)
    if problems := [text for record in warnings.buffer if not (text := record.getMessage()).startswith("Duplicate")]:
        first_line = problems[0].strip().splitlines()[0]
        raise InputError(f"{format_option('style')}: {first_line.replace(repr(copy), str(file))}")
    if not settings:
        raise InputError(f"{file} sets nothing. A Matplotlib style file has lines such as `font.size: 9`.")
    return {str(name): value for name, value in settings.items() if name != "backend"}


def _check_style(file: Path) -> None:
    """Render a test figure, so that a bad size, font or LaTeX set-up is reported before any training."""
    try:
        figure, dpi = create_figure(COLUMN_WIDTH), matplotlib.rcParams["savefig.dpi"]
        dpi = max(figure.dpi, 0 if dpi == "figure" else dpi)
        if not 0 < figure.get_size_inches().prod() * dpi**2 <= _MAX_PIXELS:
            raise ValueError(f"its size and resolution must make between 1 and {_MAX_PIXELS:,} pixels")
        _check_font()
        figure.suptitle("MAE")
        figure.draw_without_rendering()
    except (ValueError, RuntimeError) as error:
        raise InputError(f"The style {file} cannot be applied: {error}") from error


def _check_font() -> None:
    """Raise `ValueError` unless one of the style's fonts is installed."""
    try:
        findfont(FontProperties(), fallback_to_default=False)
    except ValueError as error:
        params: Any = matplotlib.rcParams
        names = [name for family in params["font.family"] for name in params.get(f"font.{family}", [family])]
        raise ValueError(f"no font of these is installed: {', '.join(names)}") from error
