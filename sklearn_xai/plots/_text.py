"""Users' names and numbers as text that fits, in a font that has its characters."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, takewhile
from numbers import Integral, Real
from typing import Any
from unicodedata import east_asian_width

import numpy as np
import pandas as pd
from matplotlib import font_manager, rcParams

MISSING = "missing"
SIZE = 9
"""The size of most text, in points."""
LETTER = 0.6 * SIZE / 72
"""About the width of a letter at that size, in inches."""

# One Han character is drawn differently in each country, so the script beside it picks the font.
_REGIONS = (("[\uac00-\ud7af]", "KR"), ("[\u3040-\u30ff]", "JP"), ("", "SC"))
# A word ends at a space, at a separator that is no minus sign, and in the middle of camelCase.
# Chinese and Japanese have no spaces, and may break after any character.
_BETWEEN_WORDS = re.compile(
    r"(?<= )|(?<=[^\W_][_/])(?! )|(?<=\w[-.])(?=[^\W\d])|(?<=[a-z]{2})(?=[A-Z][a-z])"
    r"|(?<=[\u3040-\u30ff\u3400-\u9fff])(?=\w)"
)


def literal(*texts: str, size: float = SIZE) -> dict[str, Any]:
    """Text properties under which `texts` appear as they are: no math, and no missing glyphs."""
    families = tuple(rcParams["font.family"])
    unusual = "".join(sorted({letter for text in texts for letter in text if letter > "~"}))
    return {
        "fontfamily": [*families, *_fallbacks(families, unusual)],
        "fontsize": size,
        "parse_math": False,
        "usetex": False,
    }


def width_of(text: str) -> int:
    """The width of the longest line, in Latin letters."""
    return max(sum(map(_letter_width, line)) for line in text.split("\n"))


def fit(text: str, width: int, lines: int = 1) -> str:
    """Wrap to `width` letters, between words. An ellipsis stands for whatever does not fit."""
    text = re.sub(r"[\x00-\x1f\x7f]", " ", text)  # No font has control characters.
    text = " ".join(text.split())
    if lines == 1:
        return _elide(text, width)
    parts = text.replace(" = ", "\n= ", 1)
    if width_of(parts) <= width < width_of(text):  # A name and its value get a line each.
        return parts
    words = _BETWEEN_WORDS.split(text)
    wrapped: list[str] = []
    while words and len(wrapped) < lines - 1:
        count = _count_fitting(words, width)
        wrapped.append(_elide("".join(words[:count]).strip(), width))
        words = words[count:]
    last = "".join(words).strip()
    if width_of(last) > width and len(words) > 1:  # The end stays, as it often holds a value.
        count = _count_fitting(words[::-1], width - 1)
        last = "…" + "".join(words[-count:]).strip()
    return "\n".join([*wrapped, _elide(last, width)]).strip()


def fit_all(texts: Sequence[str], width: int, lines: int = 1) -> list[str]:
    """`fit` each text. Those that would then look alike lose what they share instead."""
    fitted = [fit(text, width, lines) for text in texts]
    alike = defaultdict(list)
    for position, text in enumerate(fitted):
        alike[text].append(position)
    for positions in alike.values():
        if len(group := [texts[position] for position in positions]) > 1 and len(set(group)) > 1:
            context = width * lines // 4
            shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*group, strict=False))
            start = max(len(list(shared)) - context, 0)
            for position, text in zip(positions, group, strict=True):
                kept = _head(text[start:], 3 * context - 2)
                ending = "…" * (start + len(kept) < len(text))
                fitted[position] = fit("…" * (start > 0) + kept + ending, width, lines)
    return fitted


def format_value(value: Any) -> str:
    """A cell of the user's data."""
    if pd.isna(value) is True:
        return MISSING
    if isinstance(value, np.datetime64 | pd.Timestamp):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    number = float(value) + 0.0  # The sum turns minus zero into zero.
    if isinstance(value, Integral) or 1e4 <= abs(number) < 1e15:
        return _with_minus(f"{round(value):{',' * (abs(number) >= 1e4)}d}")
    return _with_minus(f"{number:.{5 if abs(number) >= 1 else 4}g}")


def format_amounts(amounts: Any, *, like: Any = None, signed: bool = False) -> list[str]:
    """Numbers with the same decimals, which give three digits to the largest of `like`."""
    sizes = np.abs(amounts if like is None else like)
    largest = np.max(sizes, where=np.isfinite(sizes), initial=0.0) or 1.0
    decimals = max(2 - int(np.floor(np.log10(largest))), 0)
    form = f",.{decimals}f" if 1e-4 <= largest < 1e12 else ".3g"
    texts = (f"{amount:{'+' * signed}{form}}" for amount in amounts)
    # What rounds to zero has no sign.
    return [_with_minus(text) if text.strip("+-0.") else text.lstrip("+-") for text in texts]


def _with_minus(number: str) -> str:
    return number.replace("-", "−")


def _letter_width(letter: str) -> int:
    return 2 if east_asian_width(letter) in "WF" else 1


def _head(text: str, width: int) -> str:
    return text[: sum(end <= width for end in accumulate(map(_letter_width, text[:width])))]


def _elide(text: str, width: int) -> str:
    if width_of(text) <= width:
        return text
    tail = _head(text[::-1], (width - 1) // 2)[::-1]
    return f"{_head(text, width // 2).rstrip()}…{tail.lstrip()}"


def _count_fitting(words: list[str], width: int) -> int:
    """How many of the first words fit on a line. One that is too long gets a line to itself."""
    count = 1
    while count < len(words) and width_of("".join(words[: count + 1]).rstrip()) <= width:
        count += 1
    return count


@lru_cache(maxsize=256)
def _fallbacks(families: tuple[str, ...], letters: str) -> tuple[str, ...]:
    """Installed families that have the letters which `families` lack."""
    lacking = _lacking(families, letters)
    if not lacking:
        return ()
    region = next(region for script, region in _REGIONS if re.search(script, letters))
    installed = {font.name for font in font_manager.fontManager.ttflist}
    found = []
    for name in sorted(installed, key=lambda name: _preference(name, region)):
        # Matplotlib's Last Resort font claims every character, and draws a box for it.
        if not lacking or "Last Resort" in name:
            continue
        if (left := _lacking((name,), lacking)) != lacking:
            found.append(name)
            lacking = left
    return tuple(found)


def _preference(name: str, region: str) -> tuple[Any, ...]:
    is_sans = re.search("Sans|Gothic|Hei", name) and "Mono" not in name
    return not is_sans, not name.endswith(region), name


def _lacking(families: tuple[str, ...], letters: str) -> str:
    path = font_manager.findfont(font_manager.FontProperties(family=list(families)))
    font = font_manager.get_font(path)
    return "".join(letter for letter in letters if not font.get_char_index(ord(letter)))
