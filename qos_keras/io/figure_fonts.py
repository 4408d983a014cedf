"""Fallback fonts for labels with characters that the figure's font lacks, such as Chinese or Devanagari."""

import logging
import unicodedata
from contextlib import suppress
from functools import cache
from pathlib import Path

from matplotlib.artist import Artist
from matplotlib.font_manager import FontEntry, FontProperties, findfont, findSystemFonts, fontManager, get_font
from matplotlib.text import Text

log = logging.getLogger(__name__)

_INVISIBLE = ("Cc", "Cf")  # control and format characters, which need no glyph


def apply_fallback_fonts(artist: Artist) -> None:
    """Append installed fonts to the font family of each text in `artist`, until they cover its characters."""
    for text in artist.findobj(Text):
        if not text.get_text().isascii():
            text.set_text(escape_missing_glyphs(text.get_text()))
            families, _ = _find_fallback_families(text.get_text(), findfont(text.get_fontproperties()))
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *families])))


def escape_missing_glyphs(label: str) -> str:
    """Replace each character that no installed font has by its code point, which Matplotlib would draw as a box."""
    _, missing = _find_fallback_families(label, findfont(FontProperties()))
    return "".join(f"U+{ord(character):04X} " if character in missing else character for character in label)


@cache
def _find_fallback_families(label: str, font_path: str) -> tuple[list[str], set[str]]:
    """Return the families that supply the characters which `font_path` lacks, and the characters that none has."""
    missing = {character for character in label if unicodedata.category(character) not in _INVISIBLE}
    missing -= _select_covered(missing, font_path)
    families = []
    while missing:
        font = max(_list_fonts(), key=lambda font: len(_select_covered(missing, font.fname)))
        if not (covered := _select_covered(missing, font.fname)):
            log.warning(
                "No installed font has the characters %r of the label %r, so the figure shows their code points. "
                "Install a font that has them, such as Noto Sans.",
                "".join(sorted(missing)),
                label,
            )
            break
        families.append(font.name)
        missing -= covered
    return families, missing


def _select_covered(characters: set[str], font_path: str) -> set[str]:
    font = get_font(font_path)
    return {character for character in characters if font.get_char_index(ord(character))}


@cache
def _list_fonts() -> list[FontEntry]:
    """List the first face of each installed font file, with upright sans-serif fonts of regular weight first."""
    # Matplotlib's cache omits the fonts that were installed after it was built.
    for path in set(findSystemFonts()) - {font.fname for font in fontManager.ttflist}:
        with suppress(OSError, RuntimeError):  # a damaged file, or a bitmap font
            fontManager.addfont(path)
    fonts = [font for font in fontManager.ttflist if not font.index and Path(font.fname).is_file()]
    fonts = [font for font in fonts if not font.name.startswith("Last Resort")]  # its glyphs are the boxes
    return sorted(
        fonts, key=lambda font: (font.style != "normal", font.weight != 400, "Sans" not in font.name, font.name)
    )
