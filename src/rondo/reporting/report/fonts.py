"""Making users' names drawable with the fonts that this machine has."""

import functools
from collections.abc import Iterable

from matplotlib.font_manager import findfont, fontManager, get_font

_MAIN_FONT = "DejaVu Sans"  # It comes with matplotlib.
# These map every letter to a box, or ordinary letters to mathematical signs.
_UNFIT_FONTS = "Last Resort", "LastResort", ".LastResort", "STIX", "cm"


class Fonts:
    """The font families that some texts need. A letter that none of them has is spelt as its
    escape, since a row of empty boxes would not tell two names apart."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.families = [_MAIN_FONT]
        letters = {letter for text in texts for letter in text}
        unprintable = {letter for letter in letters if not letter.isprintable()}
        missing = letters - unprintable - _letters_of(_MAIN_FONT)
        regular = (f for f in fontManager.ttflist if (f.style, f.weight) == ("normal", 400))
        for family in sorted({font.name for font in regular}):
            if missing and not family.startswith(_UNFIT_FONTS) and missing & _letters_of(family):
                self.families.append(family)
                missing -= _letters_of(family)
        self._escapes = {ord(letter): ascii(letter)[1:-1] for letter in missing | unprintable}

    def spell(self, text: str) -> str:
        """The text, with an escape for each letter that no font has."""
        return text.translate(self._escapes)


@functools.cache
def _letters_of(family: str) -> frozenset[str]:
    try:
        font = get_font(findfont(family, fallback_to_default=False))
    except (OSError, RuntimeError, ValueError):
        return frozenset()
    return frozenset(map(chr, font.get_charmap()))
