"""Every row's attributions, as a swarm for each feature."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_rgba, to_rgba_array

from sklearn_xai._results.explanation import Explanation
from sklearn_xai._typing import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._columns import Column
from sklearn_xai.plots._select import Leading, sample_rows, single, value_label
from sklearn_xai.plots._text import LETTER, SIZE, fit, width_of

_N_BINS = 120
_HALF_HEIGHT = 0.38
_LEVEL_COLORS = (style.GREEN, "#c98200")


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
    ax.set_xlim(low - 0.04 * span, high + 0.04 * span)
    for row, x in enumerate(values.T):
        colors = _colors(ax, row, x, columns[row]) if row < len(columns) else style.NEUTRAL
        y = row + swarm(np.round((x - low) / span * _N_BINS))
        style.scatter(ax, x, y, colors, rasterized=style.is_dense(values.size))
    if any(column.levels is None and not column.missing.all() for column in columns):
        reach = min(3 / len(leading.names), 0.5)
        span = (0.5 - reach, 0.5 + reach)
        key = style.colorbar(ax, Normalize(0, 1), style.LOW_TO_HIGH, "feature value", span)
        key.set_ticks([0, 1], labels=["low", "high"])
        key.ax.yaxis.labelpad = -14
    style.name_axes(ax, value_label(explanation))
    style.note_sample(ax, len(rows), len(explanation))
    return ax


def swarm(bins: Array) -> Array:
    """Offsets that spread the dots of each bin to both sides, as far as the bin is full."""
    _, codes, counts = np.unique(bins, return_inverse=True, return_counts=True)
    turn = np.empty(len(bins))
    turn[np.argsort(codes, kind="stable")] = np.arange(len(bins))
    turn -= (np.cumsum(counts) - counts)[codes]
    # The root keeps a spike of equal values from flattening the rest of the swarm.
    reach = np.minimum(np.sqrt((counts - 1) / max(counts.max() - 1, 1)), (counts - 1) / 6)
    # Golden-ratio steps fill the height evenly, whatever the order of drawing.
    return _HALF_HEIGHT * reach[codes] * (2 * ((0.5 + 0.6180339887 * turn) % 1) - 1)


def _colors(ax: Axes, row: int, x: Array, column: Column) -> Array:
    if column.levels is None:
        return style.LOW_TO_HIGH(column.norm()(column.numbers))
    colors = np.repeat(to_rgba_array(style.NEUTRAL), len(x), axis=0)
    known = ~column.missing
    totals = np.bincount(column.numbers[known].astype(int), x[known], minlength=1)
    for side, color in zip((-1, 1), _LEVEL_COLORS, strict=True):
        level = int(np.argmax(side * totals))
        if side * totals[level] > 0:
            colors[column.numbers == level] = to_rgba(color)
            _name_level(ax, column.levels[level], side * np.max(side * x), row, side, color)
    return colors


def _name_level(ax: Axes, level: str, end: float, row: int, side: int, color: str) -> None:
    """Name a level beyond the end of its swarm or, for want of room, above that end."""
    inches = 0.5 * style.room(ax)[0]
    text = fit(level, max(int(0.45 * inches / LETTER), 6))
    left, right = ax.get_xlim()
    edge = right if side > 0 else left
    outwards, inwards = ("left", "right")[::side]
    look = {"color": color, "fontsize": SIZE - 1.5}
    if abs(edge - end) / (right - left) * inches > 0.85 * LETTER * width_of(text):
        style.write(ax, text, (end, row), (5 * side, 0), ha=outwards, **look)
    else:
        style.write(ax, text, (edge, row - 0.4), ha=inwards, **look)
