"""One row's way from the base value to its prediction."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sklearn_xai._results.explanation import Explanation
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._bars import draw_errors
from sklearn_xai.plots._marks import THICKNESS, write_amounts
from sklearn_xai.plots._select import Leading, check_one_row, prediction_lines, single
from sklearn_xai.plots._text import LETTER, format_amounts, width_of


def waterfall(
    explanation: Explanation,
    *,
    max_features: int | None = 10,
    output: Any = None,
    display_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """One row's attributions as steps, from the base value at the bottom to the prediction.

    Where the values do not add up to the prediction, a grey step shows what is not attributed.
    Estimated values carry whiskers of one standard error. A prediction on a margin's scale, such as
    log-odds, is also given as a probability or in the target's units.

    Parameters
    ----------
    explanation : Explanation
        One row, such as `explanation[0]`.
    max_features : int or None, default=10
        How many features to name. The others are summed into one grey step.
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
    >>> ax = plots.waterfall(SHAPExplainer(Ridge()).fit(X, y).explain(X)[0])
    """
    explanation = single(explanation, output, display_names)
    check_one_row(explanation)
    leading = Leading.of(explanation, max_features).closed()
    steps, base = leading.values[0], explanation.base_values[0]
    ends = base + np.cumsum(steps[::-1])[::-1]
    starts, rows = ends - steps, np.arange(len(steps))
    headline = prediction_lines(explanation, like=steps)

    ax = style.prepare_rows(ax, leading.row_labels(), pitch=0.34, n_spare=2)
    ax.use_sticky_edges = False
    colors = leading.with_neutral_rest(style.sign_colors(steps))
    ax.barh(rows, steps, THICKNESS, starts, color=colors)
    reach = THICKNESS / 2
    links: style.Look = {"color": style.MUTED, "linewidth": 0.7}
    ax.vlines(ends[1:], rows[:-1] - reach, rows[1:] + reach, **links)
    ax.vlines([ends[0], base], [-0.8, rows[-1] - reach], [reach, rows[-1] + 0.8], **links)
    errors = draw_errors(ax, leading, ends)
    write_amounts(ax, steps, np.maximum(starts, ends + errors), signed=True)
    ax.set_ylim(len(steps) + 0.5, -0.8 - 0.6 * len(headline))
    ax.grid(axis="y", color=style.FAINT, linewidth=0.6, linestyle=":")

    mark(ax, "\n".join(headline), ends[0], -0.85, fontweight="bold", va="bottom")
    mark(ax, f"base value {format_amounts([base], like=steps)[0]}", base, rows[-1] + 1.1)
    style.name_axes(ax, explanation.scale_label)
    return ax


def mark(ax: Axes, text: str, x: float, y: float, **properties: Any) -> None:
    """Name a place on the x axis, moving the text inwards if it would pass an end."""
    left, right = ax.get_xlim()
    share = (x - left) / (right - left)
    inches, half = style.plot_width(ax), LETTER * width_of(text) / 2
    shift = max(half - share * inches, 0) - max(half - (1 - share) * inches, 0)
    style.write(ax, text, (x, y), (72 * shift, 0), ha="center", **properties)
