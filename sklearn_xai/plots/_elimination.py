"""The held-out score of recursive elimination, against the number of features."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullLocator

from sklearn_xai._results.names import renamed
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._importances import input_names, one_per_group
from sklearn_xai.plots._text import fit_all

_NAMED = 5


def elimination(selector: Any, *, display_names: Any = None, ax: Axes | None = None) -> Axes:
    """The held-out score at each number of features, with the number that was chosen.

    A caption names the most important of the kept features. A wide range of sizes gets a
    logarithmic axis.

    Parameters
    ----------
    selector : SHAPRFECV
        A fitted one.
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
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn_xai import SHAPRFECV, plots
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> ax = plots.elimination(SHAPRFECV(LinearRegression()).fit(X, y))
    """
    results = getattr(selector, "cv_results_", {})
    if "standard_error" not in results:
        raise TypeError(
            f"This plot takes a fitted SHAPRFECV; got a {type(selector).__name__} that has no "
            "score curve. Call fit(X, y) first."
        )
    sizes, means = results["n_features"], results["mean_test_score"]
    errors, n_kept, best = results["standard_error"], selector.n_features_, means.argmax()
    ranking = np.asarray(selector.ranking_)[one_per_group(selector)]
    names = renamed(input_names(selector, len(ranking)), display_names)

    ax = style.prepare(ax, 8.5)
    band: style.Look = {"color": style.PALE_BLUE, "alpha": 0.45, "linewidth": 0}
    ax.fill_between(sizes, means - errors, means + errors, **band)
    ax.plot(sizes, means, color=style.BLUE, linewidth=1.8, marker="o", markersize=3.5)
    ax.axvline(n_kept, color=style.RED, linewidth=0.8)
    style.scatter(ax, [n_kept], means[sizes == n_kept], style.RED, s=50, zorder=3)
    key = {
        "mean of the folds": style.line(style.BLUE),
        "± 1 standard error": Patch(**band),
        f"{n_kept:,} kept": style.dot(style.RED),
    }
    if selector.rule == "one_standard_error":
        ax.axhline(means[best] - errors[best], color=style.MUTED, linewidth=0.8, linestyle="--")
        key["best − standard error"] = style.line(style.MUTED, 0.8, "--")
    style.legend(ax, list(key), list(key.values()))

    if sizes[-1] > max(30, 10 * sizes[0]):
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if sizes[-1] < 500 else (1,)))
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.xaxis.set_minor_locator(NullLocator())
    else:
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    score = selector.scoring_ if isinstance(selector.scoring_, str) else "score"
    style.name_axes(ax, "number of features", f"held-out {score}")

    best_names = [names[feature] for feature in ranking.argsort()[: min(n_kept, _NAMED)]]
    others = f" and {n_kept - _NAMED:,} more" * (n_kept > _NAMED)
    style.note(ax, f"kept: {', '.join(fit_all(best_names, 20))}{others}")
    return ax
