"""Every row's attributions, as a swarm for each feature."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_rgba, to_rgba_array

from sklearn_xai._results.explanation import Explanation
from sklearn_xai._results.patterns import sample_rows
from sklearn_xai._utils.types import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._columns import Column
from sklearn_xai.plots._select import Leading, single, value_label
from sklearn_xai.plots._text import LETTER, SIZE, fit, width_of

_N_BINS = 120
_HALF_HEIGHT = 0.38
_LEVEL_COLORS = (style.TEAL, style.OCHRE)


class _Tag(NamedTuple):
    """A level's name, for the left (-1) or right (1) end of a swarm."""

    level: str
    end: float
    row: int
    side: int
    color: str


def beeswarm(
    explanation: Explanation,
    *,
    max_features: int | None = 15,
    max_rows: int | None = 3000,
    output: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A dot for each row and feature, placed by its attribution and coloured by its data.

    Of a categorical feature, the levels that lower and raise the output most are coloured and
    named. Other levels, missing values and the sum of the other features are grey.

    Parameters
    ----------
    explanation : Explanation
        Any number of rows.
    max_features : int or None, default=15
        How many features to name, by mean absolute attribution over all rows.
    max_rows : int or None, default=3000
        Beyond this, a sample is drawn that keeps each feature's extremes.
    output : label, optional
        The class or target; needed where there are several.
    ax : matplotlib Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_xai import SHAPExplainer, plots
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> ax = plots.beeswarm(SHAPExplainer(Ridge()).fit(X, y).explain(X))
    """
    explanation = single(explanation, output)
    leading = Leading.of(explanation, max_features)
    rows = sample_rows(len(explanation), max_rows, extremes_of=leading.values)
    rows = np.random.default_rng(0).permutation(rows)  # Or sorted data would hide its first rows.
    values = leading.values[rows]
    data = explanation.feature_values(leading.features).iloc[rows]
    columns = [Column.of(column) for _, column in data.items()]

    ax = style.prepare_rows(ax, leading.names, pitch=0.38)
    ax.grid(axis="y", color=style.FAINT, linewidth=0.6)
    ax.axvline(0, color=style.MUTED, linewidth=0.8, zorder=0.8)
    low, high = min(values.min(), 0), max(values.max(), 0)
    span = high - low or 1.0
    tags: list[_Tag] = []
    for row, x in enumerate(values.T):
        colors = _colors(row, x, columns[row], tags) if row < len(columns) else style.NEUTRAL
        y = row + swarm(np.round((x - low) / span * _N_BINS))
        style.scatter(ax, x, y, colors, rasterized=style.is_dense(values.size))
    _write_tags(ax, tags, low - 0.04 * span, high + 0.04 * span)
    if any(column.levels is None and not column.missing.all() for column in columns):
        _draw_key(ax)
    style.name_axes(ax, value_label(explanation))
    style.note(ax, style.share(len(rows), len(explanation)))
    return ax


def swarm(bins: Array) -> Array:
    """Offsets that spread the dots of each bin to both sides, as far as the bin is full."""
    _, codes, counts = np.unique(bins, return_inverse=True, return_counts=True)
    turn = np.empty(len(bins))
    turn[np.argsort(codes, kind="stable")] = np.arange(len(bins))
    turn -= (np.cumsum(counts) - counts)[codes]
    # The root keeps a spike of equal values from flattening the rest of the swarm.
    reach = np.minimum(np.sqrt((counts - 1) / np.maximum(counts.max() - 1, 1)), (counts - 1) / 6)
    # Golden-ratio steps fill the height evenly, whatever the order of drawing.
    return _HALF_HEIGHT * reach[codes] * (2 * ((0.5 + 0.6180339887 * turn) % 1) - 1)


def _draw_key(ax: Axes) -> None:
    inches = max(style.room(ax)[1] - 1.2, 0.3)
    reach = min(1.2 / inches, 0.5)
    middle = (0.5 - reach, 0.5 + reach)
    key = style.colorbar(ax, Normalize(0, 1), style.LOW_TO_HIGH, "feature value", span=middle)
    key.set_ticks([0, 1], labels=["low", "high"])
    if inches > 1.6:  # The name fits between the two.
        key.ax.yaxis.labelpad = -14


def _colors(row: int, x: Array, column: Column, tags: list[_Tag]) -> Array:
    """The colours of a swarm. The levels that get one are added to `tags`."""
    if column.levels is None:
        return style.LOW_TO_HIGH(column.norm()(column.numbers))
    colors = np.repeat(to_rgba_array(style.NEUTRAL), len(x), axis=0)
    known = ~column.missing
    totals = np.bincount(column.numbers[known].astype(int), x[known], minlength=1)
    for side, color in zip((-1, 1), _LEVEL_COLORS, strict=True):
        level = int(np.argmax(side * totals))
        if side * totals[level] > 0:
            colors[column.numbers == level] = to_rgba(color)
            tags.append(_Tag(column.levels[level], side * np.max(side * x), row, side, color))
    return colors


def _write_tags(ax: Axes, tags: list[_Tag], left: float, right: float) -> None:
    """Name levels beyond the ends of their swarms, and widen the x axis to hold the names."""
    letters = max(style.plot_width(ax) - 1.2, 1) / (0.8 * LETTER)
    lines = 2 if style.room(ax)[1] - 1.1 > 0.28 * len(ax.get_yticks()) else 1
    texts = [fit(tag.level, max(int(0.3 * letters), 6), lines) for tag in tags]
    for tag, text in zip(tags, texts, strict=True):
        look = {"ha": "left" if tag.side > 0 else "right", "color": tag.color}
        style.write(ax, text, (tag.end, tag.row), (5 * tag.side, 0), fontsize=SIZE - 1.5, **look)
    ends = np.array([tag.end for tag in tags])
    shares = np.array([tag.side * (width_of(t) + 1) for tag, t in zip(tags, texts, strict=True)])
    shares = np.clip(shares / letters, -0.35, 0.35)
    for _ in range(5):  # A wider axis makes each name cover more of it.
        reached = np.append(ends + shares * (right - left), [left, right])
        left, right = reached.min(), reached.max()
    ax.set_xlim(left, right)
