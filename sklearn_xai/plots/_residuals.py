"""How well a regressor predicts held-out rows."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from sklearn_xai._data.validation import check_option
from sklearn_xai._results.performance import LEAST_SHARED, prediction_bins
from sklearn_xai._results.predictions import HeldOutPredictions
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._held_out import choose_model, describe_source, model_color, read_held_out
from sklearn_xai.plots._text import format_amounts

_MAX_DOTS = 3000
_N_BINS = 20


def residuals(
    result: Any,
    predictions: Any = None,
    *,
    model: Any = None,
    include_rows: bool = True,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """One model's residuals, the actual minus the predicted values, against its predictions.

    A mean that leaves zero shows a bias, and bars that lengthen show errors that grow.

    Parameters
    ----------
    result : ModelComparison, HeldOutPredictions or array-like of shape (n_rows,)
        A fitted comparison, or the true values.
    predictions : array-like or dict of array-likes, optional
        With true values: the predicted ones. A dict gives several models by name.
    model : str, optional
        The model to draw. By default a comparison's best, or the first of a dict.
    include_rows : bool, default=True
        Whether to draw a dot for each row, up to a sample of 3,000. Without the dots, nothing
        that is drawn describes fewer than 10 rows.
    sample_weight : array-like of shape (n_rows,), optional
        Only with true values; a comparison has its own.
    ax : matplotlib Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn_xai import plots
    >>> ax = plots.residuals([3.0, 1.5, 4.0, 2.0], [2.5, 1.0, 4.5, 2.0])
    """
    held_out = read_held_out(result, predictions, "values", None, sample_weight)
    return _draw(ax, held_out, choose_model(result, held_out, model), include_rows, True)


def predicted_vs_actual(
    result: Any,
    predictions: Any = None,
    *,
    model: Any = None,
    include_rows: bool = True,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The actual values against one model's predictions. A perfect model follows the diagonal.

    Parameters
    ----------
    result : ModelComparison, HeldOutPredictions or array-like of shape (n_rows,)
        A fitted comparison, or the true values.
    predictions : array-like or dict of array-likes, optional
        With true values: the predicted ones. A dict gives several models by name.
    model : str, optional
        The model to draw. By default a comparison's best, or the first of a dict.
    include_rows : bool, default=True
        Whether to draw a dot for each row, up to a sample of 3,000. Without the dots, nothing
        that is drawn describes fewer than 10 rows.
    sample_weight : array-like of shape (n_rows,), optional
        Only with true values; a comparison has its own.
    ax : matplotlib Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn_xai import plots
    >>> ax = plots.predicted_vs_actual([3.0, 1.5, 4.0, 2.0], [2.5, 1.0, 4.5, 2.0])
    """
    held_out = read_held_out(result, predictions, "values", None, sample_weight)
    return _draw(ax, held_out, choose_model(result, held_out, model), include_rows, False)


def _draw(
    ax: Axes | None, held_out: HeldOutPredictions, model: str, include_rows: bool, subtract: bool
) -> Axes:
    """The actual values against the predictions, which are taken off them if `subtract`."""
    check_option("include_rows", include_rows, [True, False, np.True_, np.False_])
    predicted, weights = held_out.predictions[model][:, held_out.output], held_out.weights
    color = model_color(held_out, model)
    rows = np.flatnonzero(weights)
    rows = rows[np.unique(held_out.rows[rows], return_index=True)[1]]
    least = int(np.clip(len(rows) // _N_BINS, LEAST_SHARED, 30))
    bins = prediction_bins(held_out, model, _N_BINS, least)
    ax, sampled = style.prepare(ax, height=4.8), ""
    key: dict[str, Artist] = {}
    if include_rows:
        shown = np.random.default_rng(0).permutation(rows)[:_MAX_DOTS]
        x, alpha = predicted[shown], float(np.clip(15 / np.sqrt(len(shown)), 0.3, 0.8))
        style.scatter(ax, x, held_out.y[shown] - subtract * x, color, alpha=alpha)
        key["a row"], sampled = style.dot(color), style.share(len(shown), len(rows), "rows as dots")
    if len(bins.actual):
        means, ink = bins.actual - subtract * bins.predicted, style.INK if include_rows else color
        ax.plot(bins.predicted, means, color=ink, linewidth=1.5, marker="o", markersize=3.5)
        ax.vlines(bins.predicted, means - bins.spread, means + bins.spread, ink, linewidth=0.8)
        key["mean of a bin"] = style.line(ink, 1.5)
        key["± standard deviation"] = style.dot(ink, "|")
    # The line passes through the middle of the view, so that it does not widen the limits.
    middle, slope = float(np.mean(ax.get_xlim())), 1 - subtract
    ax.axline((middle, slope * middle), slope=slope, color=style.MUTED, linewidth=0.9, ls="--")
    key["no error"] = style.line(style.MUTED, 0.9, "--")
    style.legend(ax, list(key), list(key.values()))

    target = held_out.target_name or "value"
    y_name = "residual (actual − predicted)" if subtract else f"actual {target}"
    style.name_axes(ax, f"predicted {target}", y_name)
    error = np.sqrt(np.average((held_out.y - predicted) ** 2, weights=weights))
    style.note(ax, describe_source(held_out, model), f"RMSE {format_amounts([error])[0]}", sampled)
    return ax
