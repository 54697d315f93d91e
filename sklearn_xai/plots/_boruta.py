"""Boruta's history: the features against their shadows."""

from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import AsinhLocator, FuncFormatter, NullLocator
from matplotlib.transforms import offset_copy

from sklearn_xai._utils.types import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._importances import input_names, one_per_group
from sklearn_xai.plots._select import largest
from sklearn_xai.plots._text import LETTER, fit_all, format_value

_COLORS = {"confirmed": style.BLUE, "tentative": style.OCHRE, "rejected": style.NEUTRAL}


def boruta(selector: Any, *, max_features: int | None = 15, ax: Axes | None = None) -> Axes:
    """Each feature's importance in each iteration, against the range of the shadows'.

    A feature scores a hit when it is above the best shadow. A rejected one's line ends where it
    was dropped. The scale is compressed, towards logarithmic, where features dwarf the shadows.

    Parameters
    ----------
    selector : BorutaSelector
        A fitted one.
    max_features : int or None, default=15
        How many of the features that were not rejected to name. All have a line.
    ax : matplotlib Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.ensemble import RandomForestRegressor
    >>> from sklearn_xai import BorutaSelector, plots
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> forest = RandomForestRegressor(10, max_depth=4)
    >>> ax = plots.boruta(BorutaSelector(forest, max_iter=15).fit(X, y))
    """
    if not hasattr(selector, "shadow_history_"):
        raise TypeError(
            f"This plot takes a fitted BorutaSelector; got a {type(selector).__name__} "
            "that has no history. Call fit(X, y) first."
        )
    columns, shadows = one_per_group(selector), np.asarray(selector.shadow_history_)
    history = np.asarray(selector.importance_history_)[:, columns]
    decisions, x = np.asarray(selector.decision_)[columns], np.arange(1, len(history) + 1)
    standing = np.flatnonzero(decisions != "rejected")
    named = standing[largest(np.nanmean(history[:, standing], axis=0), max_features)]

    ax = style.prepare(ax, 8.5, max(5, 1.4 + 0.18 * len(named)))
    ax.fill_between(x, shadows[:, 0], shadows[:, 2], color=style.FAINT, linewidth=0, zorder=0.5)
    ax.plot(x, shadows[:, 2], color=style.INK, linewidth=1.4, zorder=3, marker="_" * (len(x) == 1))
    ax.plot(x, shadows[:, 1], color=style.INK, linewidth=0.7, linestyle=":", zorder=3)
    for decision, color in reversed(_COLORS.items()):
        lines = history[:, decisions == decision].T
        style.draw_lines(ax, np.broadcast_to(x, lines.shape), lines, color)
        last = np.isfinite(lines).cumsum(axis=1).argmax(axis=1)
        style.scatter(ax, x[last], lines[np.arange(len(lines)), last], color, s=9, zorder=2.5)
    is_compressed = _set_scale(ax, history, shadows)
    ax.set_xlim(0.8, len(x) + 0.2)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    names = np.array(input_names(selector, len(decisions)))[named]
    _name_lines(ax, names.tolist(), history[:, named], decisions[named])

    counts = {name: (decisions == name).sum() for name in _COLORS}
    labels = [f"{count:,} {name}" for name, count in counts.items()]
    labels += ["best shadow", "mean shadow", "all shadows"]
    samples: list[Any] = [*map(style.line, [*_COLORS.values(), style.INK])]
    samples += [style.line(style.INK, 0.7, ":"), Patch(color=style.FAINT)]
    n_columns = int(np.clip(style.room(ax)[0] // 1.4, 2, len(labels)))
    below = offset_copy(ax.transAxes, cast(Figure, ax.figure), y=-0.45)
    placing: style.Look = {"loc": "upper left", "bbox_to_anchor": (0, 0), "bbox_transform": below}
    style.legend(ax, labels, samples, ncols=n_columns, **placing)
    style.name_axes(ax, "iteration", "importance" + " (compressed scale)" * is_compressed)
    return ax


def _set_scale(ax: Axes, history: Array, shadows: Array) -> bool:
    bar = float(np.median(shadows[:, 2]))
    is_compressed = bool(0 < 8 * bar < np.nanmax(history))
    if is_compressed:
        ax.set_yscale("asinh", linear_width=bar)
        ax.yaxis.set_major_locator(AsinhLocator(bar, numticks=7, base=0))
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_value(value)))
        ax.yaxis.set_minor_locator(NullLocator())
        ax.autoscale(axis="y")
    return is_compressed


def _name_lines(ax: Axes, names: list[str], history: Array, decisions: Array) -> None:
    """Names beside the right edge, moved apart, each tied to its line's end."""
    width, height = style.room(ax)
    gap = 0.15 / max(height - 1.2, 1)
    names = names[: int(1 / gap)]
    if not names:
        return
    last = np.isfinite(history).cumsum(axis=0).argmax(axis=0)[: len(names)]
    ends = np.column_stack([last + 1, history[last, np.arange(len(names))]])
    heights = (ax.transScale + ax.transLimits).transform(ends)[:, 1]
    texts = fit_all(names, int(np.clip(0.28 * width / LETTER, 10, 32)))
    for text, end, slot, decision in zip(
        texts, heights, style.spread_out(heights, gap), decisions, strict=False
    ):
        look: style.Look = {"color": _COLORS[decision], "transform": ax.transAxes, "clip_on": False}
        ax.plot([1, 1.035], [end, slot], linewidth=0.5, **look)
        style.write(ax, text, (1.035, slot), (3, 0), xycoords=ax.transAxes, color=look["color"])
