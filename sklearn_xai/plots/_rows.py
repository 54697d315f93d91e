"""Many rows side by side: their order, and the heatmap."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from sklearn_xai._data.validation import check_option
from sklearn_xai._results.explanation import Explanation
from sklearn_xai._results.patterns import sample_rows, similarity_order
from sklearn_xai._utils.types import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._select import Leading, single, value_label
from sklearn_xai.plots._text import format_amounts

_ORDERS = {
    "clustered": "rows, with those explained alike side by side",
    "prediction": "rows, from the highest prediction down",
    "given": "rows, in the order given",
}
_MAX_CLUSTERED = 10_000  # The distances between all pairs of rows take 400 MB.
_TOP, _BOTTOM = -2.7, -1.0


def heatmap(
    explanation: Explanation,
    *,
    max_features: int | None = 15,
    order: str = "clustered",
    max_rows: int | None = 1000,
    output: Any = None,
    display_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Attributions as colours, a column for each row, under a line of the predictions.

    Parameters
    ----------
    explanation : Explanation
        Any number of rows.
    max_features : int or None, default=15
        How many features to name. The others are summed into one band.
    order : {"clustered", "prediction", "given"}, default="clustered"
        The order of the rows. "clustered" puts those with like attributions side by side.
    max_rows : int or None, default=1000
        Beyond this, a sample is drawn.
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
    >>> ax = plots.heatmap(SHAPExplainer(Ridge()).fit(X, y).explain(X))
    """
    explanation = single(explanation, output, display_names)
    leading = Leading.of(explanation, max_features)
    rows = ordered_rows(explanation, order, max_rows)
    values, count = leading.values[rows], len(leading.names)
    reach = np.percentile(np.abs(values), 99.5) or np.abs(values).max() or 1.0
    norm = Normalize(-reach, reach)

    ax = style.prepare_rows(ax, leading.names, n_spare=3)
    ax.imshow(values.T, style.SIGNED, norm, aspect="auto", interpolation="nearest")
    ax.hlines(np.arange(count - 1) + 0.5, -0.5, len(rows) - 0.5, color="white", linewidth=1.5)
    _draw_predictions(ax, explanation.predictions[rows])
    ax.set_ylim(count - 0.5, _TOP - 0.3)
    share = (count / (count - _TOP - 0.2)) if count > 5 else 1
    style.colorbar(ax, norm, style.SIGNED, value_label(explanation), span=(0, share), values=values)
    name_row_axis(ax, len(rows), len(explanation), order)
    return ax


def ordered_rows(explanation: Explanation, order: str, max_rows: int | None) -> Array:
    check_option("order", order, list(_ORDERS))
    rows = sample_rows(len(explanation), max_rows)
    predictions = explanation.predictions[rows]
    if order == "given":
        return rows
    if order == "prediction":
        return rows[np.argsort(-predictions, kind="stable")]
    if len(rows) > _MAX_CLUSTERED:
        raise ValueError(
            f"order='clustered' takes at most {_MAX_CLUSTERED:,} rows; got {len(rows):,}. "
            "Lower max_rows, or use order='prediction'."
        )
    return rows[similarity_order(explanation[rows]._by_feature()[..., 0], predictions)]


def name_row_axis(ax: Axes, shown: int, total: int, order: str) -> None:
    ax.set_xlim(-0.5, shown - 0.5)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    style.name_axes(ax, _ORDERS[order])
    style.note(ax, style.share(shown, total))


def _draw_predictions(ax: Axes, predictions: Array) -> None:
    """A line in a strip above the first band, with its range in figures."""
    low, high = predictions.min(), predictions.max()
    heights = _BOTTOM + (_TOP - _BOTTOM) * (predictions - low) / (high - low or 1)
    edges = np.arange(len(predictions) + 1) - 0.5
    ax.stairs(heights, edges, baseline=None, color=style.INK, linewidth=0.7)
    lowest, highest = format_amounts([low, high], like=[high - low or high])
    look = {"xycoords": ax.get_yaxis_transform(), "ha": "right"}
    style.write(ax, "prediction", (0, (_TOP + _BOTTOM) / 2), (-6, 0), **look)
    for text, height in ((highest, _TOP), (lowest, _BOTTOM)):
        style.write(ax, text, (0, height), (-6, 0), color=style.MUTED, fontsize=7.5, **look)
