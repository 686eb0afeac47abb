"""Installed fonts for the names of scenes and classes that Matplotlib's own fonts cannot draw."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font


@cache
def get_glyphs(families: tuple[str, ...]) -> set[int]:
    """Return the code points that any of `families` can draw."""
    paths = (font_manager.findfont(font_manager.FontProperties(family=[f])) for f in families)
    return {code for path in paths for code in font_manager.get_font(path).get_charmap()}


@cache
def find_system_fonts(codes: frozenset[int]) -> dict[str, bool]:
    """Register installed fonts with the characters `codes`; return {family: is TrueType}."""
    candidates = []
    # The system is asked, since Matplotlib's cached list lacks any font installed after it.
    for path in font_manager.findSystemFonts() if codes else ():
        with suppress(OSError, RuntimeError):  # an unreadable font
            font = FT2Font(path)
            if font.scalable and (covered := set(filter(font.get_char_index, codes))):
                profile = font.get_sfnt_table("maxp")
                is_truetype = profile is not None and profile["version"] == (1, 0)
                order = (-len(covered), not is_truetype, font.style_name != "Regular", path)
                candidates.append((order, path, covered, is_truetype))
    families, missing = {}, set(codes)
    for _, path, covered, is_truetype in sorted(candidates):
        if covered & missing:
            missing -= covered
            font_manager.fontManager.addfont(path)
            names = [
                entry.name for entry in font_manager.fontManager.ttflist if entry.fname == path
            ]
            # A CJK collection has a face for each region; SC is Simplified Chinese.
            families[next((name for name in names if name.endswith(" SC")), names[0])] = is_truetype
    return families
