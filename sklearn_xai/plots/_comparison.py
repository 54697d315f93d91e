"""Several methods' importances, side by side."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sklearn_xai._results.names import renamed
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._marks import THICKNESS
from sklearn_xai.plots._select import check_result, largest
from sklearn_xai.plots._text import LETTER, SIZE, fit_all, literal

_REACH = 0.7
_TITLES = {"shap": "SHAP", "lime": "LIME", "gini": "Gini", "boruta": "Boruta"}


def importance_comparison(
    table: pd.DataFrame,
    *,
    max_features: int | None = 15,
    display_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A column of bars for each method, scaled to its largest score and marked with its ranks.

    Parameters
    ----------
    table : DataFrame
        A row per feature and a column per method, as from `compare_importances`.
    max_features : int or None, default=15
        How many features to show, by the median length of their bars.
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
    >>> from sklearn_xai import compare_importances, plots
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> ax = plots.importance_comparison(compare_importances(Ridge(), X, y, ["shap", "lime"]))
    """
    check_result(table, pd.DataFrame, "compare_importances")
    scores = table.to_numpy(dtype=np.float64, na_value=np.nan)
    if not scores.size or not np.isfinite(scores).all():
        raise ValueError("There must be at least one importance, and all must be finite.")
    tops = scores.max(axis=0)
    lengths = np.maximum(scores, 0) / np.where(tops > 0, tops, 1)
    ranks = table.rank(ascending=False, method="dense").to_numpy(dtype=int)
    shown = largest(np.median(lengths, axis=1), max_features)

    features = renamed(table.index, display_names)
    ax = style.prepare_rows(ax, [features[row] for row in shown], n_spare=1)
    columns, rows = range(table.shape[1]), range(len(shown))
    for x in columns:
        color = style.PALETTE[x % len(style.PALETTE)]
        ax.barh(rows, _REACH, THICKNESS, x, color=style.FAINT, alpha=0.5)
        ax.barh(rows, _REACH * lengths[shown, x], THICKNESS, x, color=color)
        for y, rank in enumerate(ranks[shown, x]):
            style.write(ax, str(rank), (x, y), (-3, 0), ha="right", color=style.MUTED)
    names = [_TITLES.get(name, str(name).replace("_", " ")) for name in table.columns]
    letters = style.plot_width(ax) / len(names) / LETTER
    size = float(np.clip(SIZE * letters / 11.5, 6, SIZE))
    texts = fit_all(names, max(int(letters * SIZE / size), 4), lines=2)
    ax.set_xticks(np.add(columns, _REACH / 2), texts, **literal(*texts, size=size))
    ax.tick_params(axis="x", length=0, labeltop=True, labelbottom=False)
    ax.spines["bottom"].set_visible(False)
    ax.set_xlim(_REACH - 1, len(columns) - 0.2)
    style.name_axes(ax, "rank, and importance relative to the method's largest")
    style.note(ax, style.share(len(shown), len(table), "features"))
    return ax
