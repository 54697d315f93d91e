"""Texts with their tokens coloured by their values."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, Normalize, to_rgb
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D, ScaledTranslation

from sklearn_xai._data.validation import check_count
from sklearn_xai._results.texts import TextExplanation, opacity
from sklearn_xai.plots._select import check_result
from sklearn_xai.plots._style import BLUE, INK, MUTED, RED, WIDTH, colorbar, prepare, room, share
from sklearn_xai.plots._text import LETTER, SIZE, fit, literal

_FONT_SIZE = SIZE + 2
_PITCH = 1.7 * _FONT_SIZE
_MARGINS = 1.3, 0.3
"""The inches across and down that are not for the text."""
_LEAST_HEIGHT = 1.6
_SHARES = np.linspace(-1, 1, 255)[:, None]
_COLORS = ListedColormap(
    1 - opacity(_SHARES) * (1 - np.where(_SHARES > 0, to_rgb(RED), to_rgb(BLUE)))
)
_RUNS = re.compile(r"\n|[^\S\n]+|\S{1,30}")


class _Run(NamedTuple):
    """Letters that stay on one line, with their place and width in points."""

    letters: str
    value: float | None
    line: int
    x: float
    width: float


def text(
    explanation: TextExplanation,
    *,
    output: Any = None,
    max_texts: int = 5,
    max_lines: int = 30,
    ax: Axes | None = None,
) -> Axes:
    """Each text as it is written, red where a token raises the output and blue where it lowers it.

    Words run from left to right. For Arabic or Hebrew, use `explanation.to_html()`.

    Parameters
    ----------
    explanation : TextExplanation
    output : class or target, optional
        Which of several outputs to show. By default each text's highest.
    max_texts : int, default=5
        How many of the first texts to show. They share one colour scale.
    max_lines : int, default=30
        The most lines for one text. `explanation.to_html()` shows texts of any length.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    check_result(explanation, TextExplanation, "TextSHAPExplainer(model).fit(X).explain(X)")
    check_count("max_texts", max_texts)
    check_count("max_lines", max_lines)
    if not len(explanation):
        raise ValueError("The explanation has no texts, so there is nothing to plot.")
    chosen = explanation if output is None else explanation.for_output(output)
    texts = [chosen.for_highest_output(row) for row in range(min(len(chosen), max_texts))]
    ax = ax if ax is None else prepare(ax)
    width = 72 * max((WIDTH if ax is None else room(ax)[0]) - _MARGINS[0], 1)

    runs, captions, top = [], [], 0.0
    for one in texts:
        laid_out = list(_lay_out(one, width, max_lines))
        is_cut = bool(laid_out) and laid_out[-1].line == max_lines
        captions.append((top, one.caption() + f"; the first {max_lines} lines" * is_cut))
        runs += [(top + _PITCH * (run.line + 1), run) for run in laid_out if run.line < max_lines]
        top = (runs[-1][0] if laid_out else top) + 1.5 * _PITCH
    if shown := share(len(texts), len(explanation), "texts"):
        captions.append((top, shown))
        top += _PITCH
    if ax is None:
        ax = prepare(None, WIDTH, max(top / 72 + _MARGINS[1], _LEAST_HEIGHT))
    ax.set_axis_off()

    # Everything is placed in points from the top left, and shrinks if the axes are too low.
    zoom = min(72 * max(room(ax)[1] - _MARGINS[1], 0.3) / top + 1e-9, 1)
    points = Affine2D().translate(0, _PITCH / 2).scale(zoom / 72, -zoom / 72)
    place = points + ax.figure.dpi_scale_trans + ScaledTranslation(0, 1, ax.transAxes)  # type: ignore[arg-type]
    look: dict[str, Any] = {"transform": place, "va": "baseline", "in_layout": False}
    for y, caption in captions:
        caption = fit(caption, int(width / 72 / LETTER))
        ax.text(0, y + 4, caption, color=MUTED, **look, **literal(caption, size=zoom * SIZE))
    for y, run in runs:
        if run.letters.strip():
            font = literal(run.letters, size=zoom * _FONT_SIZE)
            ax.text(run.x, y + 4, run.letters, color=INK, **look, **font)

    largest = max(np.abs(one.values[0]).max(initial=0) for one in texts) or 1.0
    norm = Normalize(-largest, largest)
    marked = [(y, run) for y, run in runs if run.value is not None]
    corners = np.array([(0, -1), (1, -1), (1, 1), (0, 1)])
    boxes = [(run.x - 1, y) + corners * (run.width + 2, 0.42 * _PITCH) for y, run in marked]
    colors = _COLORS(norm(np.array([run.value for _, run in marked], dtype=np.float64)))
    patches = PolyCollection(boxes, facecolors=colors, linewidths=0, transform=place, clip_on=False)
    patches.set_in_layout(False)
    ax.add_collection(patches, autolim=False)
    span = max(1 - 2.5 / room(ax)[1], 0), 1
    colorbar(ax, norm, _COLORS, f"{explanation.method} value ({explanation.scale})", span=span)
    return ax


def _lay_out(one: TextExplanation, width: float, max_lines: int) -> Iterator[_Run]:
    """Break a text into lines of this many points, and stop at the first line too many."""
    line, x, is_after_space = 0, 0.0, True
    for piece, token in one.pieces(0):
        value = None if token is None else float(one.values[0][token])
        for letters in _RUNS.findall(piece):
            if letters == "\n":
                line, x = line + 1, 0.0
                continue
            is_space = letters.isspace()
            letters = " " if is_space else re.sub(r"[\x00-\x1f\x7f]", " ", letters)
            # Hinting widens a word at a low resolution, so each is given a little more room.
            size = _width(letters) + (1.5 if is_space else 0.15 * (len(letters) - 1))
            # Punctuation and the rest of a word may hang into the margin.
            limit = width - 3 * _FONT_SIZE * is_after_space
            if x and not is_space and x + size > limit:
                line, x = line + 1, 0.0
            yield _Run(letters, value, min(line, max_lines), x, size)
            if line >= max_lines:
                return
            x, is_after_space = x + size, is_space


@lru_cache(maxsize=4096)
def _width(letters: str) -> float:
    font = FontProperties(family=literal(letters)["fontfamily"], size=_FONT_SIZE)
    bar, both = (
        text_to_path.get_text_width_height_descent(s, font, False)[0]
        for s in ("||", f"|{letters}|")
    )
    return both - bar
