"""Every row's attributions, as a swarm for each feature."""

from functools import partial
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
from sklearn_xai.plots._text import LETTER, SIZE, fit_all, width_of

_N_BINS = 120
_HALF_HEIGHT = 0.38
_LEVEL_COLORS = (
    style.TEAL, style.OCHRE, "#c2479b", "#332288", "#7d9300", "#0099b0", "#8c4510", style.INK,
)  # fmt: skip
"""Dark enough for text, and apart from the colours of numbers."""
_BAND: style.Look = {"color": "#f5f5f5", "linewidth": 0}
"""Ties a category's names to its swarm. Behind a name, it also hides the zero line."""
_NAMED_OF_MANY = 4
_TAG_SIZE = SIZE - 1.5
_TAG_LINE = 1.2 * _TAG_SIZE / 72


class _Tag(NamedTuple):
    """A level's name and colour, and the mean of its dots."""

    level: str
    color: str
    x: float


def beeswarm(
    explanation: Explanation,
    *,
    max_features: int | None = 15,
    max_rows: int | None = 3000,
    output: Any = None,
    display_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A dot for each row and feature, placed by its attribution and coloured by its data.

    A categorical feature's levels are named above its swarm, in their colours: all of up to eight,
    or else the four that move the output most. A caption says what the grey dots are.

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
    display_names : dict, list or function, optional
        Names to show in place of the features' own, as in `Explanation.rename`.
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
    explanation = single(explanation, output, display_names)
    leading = Leading.of(explanation, max_features)
    rows = sample_rows(len(explanation), max_rows, extremes_of=leading.values)
    rows = np.random.default_rng(0).permutation(rows)  # Or sorted data would hide its first rows.
    values = leading.values[rows]
    data = explanation.feature_values(leading.features).iloc[rows]
    columns = [Column.of(column) for _, column in data.items()]
    n_categories = sum(column.levels is not None for column in columns)

    ax = style.prepare_rows(ax, leading.names, pitch=0.38, n_spare=(n_categories + 2) // 3)
    ax.grid(axis="y", color=style.FAINT, linewidth=0.6)
    ax.axvline(0, color=style.MUTED, linewidth=0.8, zorder=0.8)
    low, high = min(values.min(), 0), max(values.max(), 0)
    span = high - low or 1.0
    tags: dict[int, list[_Tag]] = {}
    for row, x in enumerate(values.T):
        colors: Any = style.NEUTRAL
        if row < len(columns) and columns[row].levels is None:
            colors = style.LOW_TO_HIGH(columns[row].norm()(columns[row].numbers))
        elif row < len(columns):
            colors, tags[row] = _color_levels(x, columns[row])
        y = row + swarm(np.round((x - low) / span * _N_BINS))
        style.scatter(ax, x, y, colors, rasterized=style.is_dense(values.size))
    ax.set_xlim(low - 0.04 * span, high + 0.04 * span)
    has_key = any(column.levels is None and not column.missing.all() for column in columns)
    if has_key:
        _draw_key(ax)
    if any(tags.values()):
        _write_tags(ax, tags, leading.names, style.plot_width(ax) - 0.2 - 0.6 * has_key)
    style.name_axes(ax, value_label(explanation))
    style.note(ax, _explain_grey(leading, columns), style.share(len(rows), len(explanation)))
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


def _color_levels(x: Array, column: Column) -> tuple[Array, list[_Tag]]:
    """The colours of a category's dots, and its named levels from left to right."""
    colors = np.repeat(to_rgba_array(style.NEUTRAL), len(x), axis=0)
    names, known = column.levels or [], ~column.missing
    codes = column.numbers[known].astype(int)
    levels = np.arange(len(names))
    if len(levels) > len(_LEVEL_COLORS):
        levels = np.argsort(-np.bincount(codes, np.abs(x[known])), kind="stable")[:_NAMED_OF_MANY]
    tags = []
    for level, color in zip(np.sort(levels), _LEVEL_COLORS, strict=False):
        colors[column.numbers == level] = to_rgba(color)
        tags.append(_Tag(names[level], color, x[column.numbers == level].mean()))
    return colors, sorted(tags, key=lambda tag: tag.x)


def _explain_grey(leading: Leading, columns: list[Column]) -> str:
    """What the grey dots are, if there are any."""
    members = leading.explanation._members
    is_group = [len(members[feature]) > 1 for feature in leading.features]
    gaps = [group for group, column in zip(is_group, columns, strict=True) if column.missing.any()]
    meanings = {
        "missing values": not all(gaps),
        "other levels": any(len(column.levels or ()) > len(_LEVEL_COLORS) for column in columns),
        "several features together": any(gaps) or len(columns) < len(leading.names),
    }
    found = [meaning for meaning, applies in meanings.items() if applies]
    return f"grey: {', '.join(found)}" if found else ""


def _write_tags(ax: Axes, tags: dict[int, list[_Tag]], names: list[str], inches: float) -> None:
    """Name the levels above their swarms, each as near to its dots as the others allow.

    The y axis is stretched above these swarms, so that the names cover no dots. `inches` is the
    width of the plot.
    """
    height = max(style.room(ax)[1] - 0.95, 0.5)
    for size in np.arange(_TAG_SIZE, 3.9, -0.5):  # Shrink the names if they would take over.
        letters = max(int(inches / (0.9 * LETTER * size / SIZE)), 10)
        lines = {row: _tag_lines(each, letters) for row, each in tags.items()}
        needed = _TAG_LINE * size / _TAG_SIZE * sum(map(len, lines.values()))
        if needed <= 0.55 * height:
            break
    pitch = max(height - needed, 0.2 * height) / len(names)
    line = _TAG_LINE * size / _TAG_SIZE / pitch
    style.name_rows(ax, names, n_spare=int(needed / pitch))

    left, right = ax.get_xlim()
    knots, stretch = [-1e3], [0.0]
    for row, packed in lines.items():
        top = row - _HALF_HEIGHT - 0.04
        ax.axhspan(top - 0.1, row + _HALF_HEIGHT, zorder=0, **_BAND)
        knots += [top - 0.1, top]
        stretch += [stretch[-1], stretch[-1] + line * len(packed)]
        for number, each in enumerate(packed):
            y = top - 0.1 * (len(packed) - number - 0.5) / len(packed)
            wanted = np.array([(tag.x - left) / (right - left) for tag in each])
            widths = np.array([width_of(tag.level) + 2 for tag in each]) / letters
            look = {"xycoords": ax.get_yaxis_transform(), "ha": "center", "fontsize": size}
            for tag, x in zip(each, style.spread_out(wanted, widths), strict=True):
                style.write(ax, tag.level, (x, y), color=tag.color, bbox=_BAND | {"pad": 0}, **look)
    places = np.array([*knots, 1e3])
    stretched = places + np.array([*stretch, stretch[-1]])
    forward = partial(np.interp, xp=places, fp=stretched)
    inverse = partial(np.interp, xp=stretched, fp=places)
    ticks, labels = ax.yaxis.get_major_locator(), ax.yaxis.get_major_formatter()
    ax.set_yscale("function", functions=(forward, inverse))  # This forgets the rows' names.
    ax.yaxis.set(major_locator=ticks, major_formatter=labels)


def _tag_lines(tags: list[_Tag], letters: int) -> list[list[_Tag]]:
    """A swarm's tags, shortened, each on the first line of `letters` that has room for it."""
    texts = fit_all([tag.level for tag in tags], min(letters - 2, 28))
    lines: dict[int, list[_Tag]] = {}
    free = [letters] * len(tags)
    for tag, text in zip(tags, texts, strict=True):
        first = next(line for line, room in enumerate(free) if room >= width_of(text) + 2)
        free[first] -= width_of(text) + 2
        lines.setdefault(first, []).append(tag._replace(level=text))
    return list(lines.values())
