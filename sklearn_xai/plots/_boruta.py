"""Boruta's decisions: each feature's importance beside the shadows'."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from sklearn_xai._data.validation import check_count
from sklearn_xai._results.names import renamed
from sklearn_xai._utils.types import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._importances import input_names, one_per_group
from sklearn_xai.plots._text import format_value

_COLORS = {"confirmed": style.BLUE, "tentative": style.OCHRE, "rejected": style.NEUTRAL}
_NAMED_TENTATIVE = 30
_NAMED_REJECTED = 3


def boruta(
    selector: Any,
    *,
    max_features: int | None = 15,
    display_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Each feature's importance over the rounds, coloured by decision, beside the shadows'.

    A feature scores a hit in a round where it beats the best shadow, whose middle half is shaded.
    The scale is compressed, towards logarithmic, where features dwarf the shadows.

    Parameters
    ----------
    selector : BorutaSelector
        A fitted one.
    max_features : int or None, default=15
        How many confirmed features get a row of their own. So do up to 30 tentative ones, or
        `max_features` if that is more, and the best rejected ones. The others share a row for each
        decision, with a dot at each one's median. None gives every feature a row.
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
    check_count("max_features", max_features, also=[None])
    columns, shadows = one_per_group(selector), np.asarray(selector.shadow_history_)
    history = np.asarray(selector.importance_history_)[:, columns]
    decisions = np.asarray(selector.decision_)[columns]
    names = renamed(input_names(selector, len(decisions)), display_names)
    rows = _rows(decisions, np.nanmedian(history, axis=0), max_features or len(decisions))
    labels = [
        names[row[0]] if len(row) == 1 else f"{len(row):,} other {decisions[row[0]]}"
        for row in rows
    ]

    ax = style.prepare_rows(ax, [*labels, "best shadow", "mean shadow"], pitch=0.21, n_spare=3)
    ax.axvspan(*np.percentile(shadows[:, 2], [25, 75]), color=style.FAINT, linewidth=0, zorder=0.5)
    ax.axvline(np.median(shadows[:, 2]), color=style.INK, linewidth=0.8, zorder=1)
    for y, row in enumerate(rows):
        _draw_row(ax, y, history[:, row], _COLORS[decisions[row[0]]])
        if decisions[row[0]] == "tentative":
            ax.get_yticklabels()[y].set_fontweight("bold")
    _draw_row(ax, len(rows), shadows[:, [2]], style.INK)
    _draw_row(ax, len(rows) + 1, shadows[:, [1]], style.INK)

    is_compressed = _set_scale(ax, history, shadows)
    counts = [f"{(decisions == decision).sum():,} {decision}" for decision in _COLORS]
    style.legend(ax, counts, [style.dot(color) for color in _COLORS.values()])
    style.name_axes(ax, "importance" + " (compressed scale)" * is_compressed)
    style.note(ax, "median, middle half and range over the rounds")
    return ax


def _rows(decisions: Array, medians: Array, max_features: int) -> list[Array]:
    """The features of each row, from the top down: by decision, and then by importance."""
    limits = {
        "confirmed": max_features,
        "tentative": max(max_features, _NAMED_TENTATIVE),
        "rejected": max(max_features - np.count_nonzero(decisions != "rejected"), _NAMED_REJECTED),
    }
    order, rows = np.argsort(-medians, kind="stable"), []
    for decision, limit in limits.items():
        features = order[decisions[order] == decision]
        rows += [*features[:limit, None], features[limit:]]
    return [row for row in rows if len(row)]


def _draw_row(ax: Axes, y: int, history: Array, color: str) -> None:
    """One feature's spread over the rounds, or a dot for each of several features."""
    if (count := history.shape[1]) > 1:
        heights = y + np.random.default_rng(0).uniform(-0.3, 0.3, count)
        style.scatter(ax, np.nanmedian(history, axis=0), heights, color, s=9, zorder=3)
        return
    least, low, median, high, most = np.nanpercentile(history, [0, 25, 50, 75, 100])
    ax.hlines([y, y], [least, low], [most, high], colors=color, linewidths=[0.8, 4])
    style.scatter(ax, [median], [y], color, s=42, edgecolors="white", linewidths=0.8, zorder=3)


def _set_scale(ax: Axes, history: Array, shadows: Array) -> bool:
    """Compress the axis if the shadows would vanish on a linear one, and say whether it was."""
    bar, top = float(np.median(shadows[:, 2])), np.nanmax(history)
    is_compressed = bool(0 < 8 * bar < top)
    if is_compressed:
        ax.set_xscale("asinh", linear_width=bar)
        decades = 10 ** np.arange(np.floor(np.log10(bar)), np.log10(top))
        ticks = np.outer(decades, [1, 3]).ravel()
        ticks = ticks[(bar / 2 < ticks) & (ticks < top)]
        ax.xaxis.set_major_locator(FixedLocator([0, *ticks[:: 1 + len(ticks) // 6]]))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: format_value(value)))
        ax.xaxis.set_minor_locator(NullLocator())
        ax.autoscale(axis="x")
    return is_compressed
