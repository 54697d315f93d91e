"""A local surrogate, and the samples that it was fitted to."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sklearn_xai._data.validation import as_table, find_columns
from sklearn_xai._results.explanation import describe_scale, find_output
from sklearn_xai._results.lime import LIMEExplanation, Neighborhood
from sklearn_xai._results.names import renamed
from sklearn_xai._results.patterns import bin_codes, explained_spread, sample_rows
from sklearn_xai._utils.types import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._bars import signed_bars
from sklearn_xai.plots._columns import Column, place, place_apart
from sklearn_xai.plots._select import (
    Leading,
    check_one_row,
    check_output_chosen,
    check_result,
    largest,
    prediction_lines,
    single,
    value_label,
)


def lime(
    explanation: LIMEExplanation,
    *,
    max_features: int | None = 10,
    output: Any = None,
    display_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """One row's surrogate: its conditions, their weights, and its fidelity.

    Sampled weights carry whiskers of one standard error.

    Parameters
    ----------
    explanation : LIMEExplanation
        One row, such as `explanation[0]`.
    max_features : int or None, default=10
        How many of the largest weights to show. Those that are zero are left out.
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
    >>> from sklearn_xai import LIMEExplainer, plots
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> ax = plots.lime(LIMEExplainer(Ridge()).fit(X, y).explain(X[:1]))
    """
    check_result(explanation, LIMEExplanation, "LIMEExplainer.explain(X)")
    explanation = single(explanation, output, display_names)
    check_one_row(explanation)
    weights = explanation.values[0]
    n_used = int(np.count_nonzero(weights)) or len(weights)
    shown = largest(np.abs(weights), max_features)[:n_used]
    conditions = [str(condition) for condition in explanation.conditions[0, shown]]
    leading = Leading(explanation, shown, conditions, weights[None, shown, None])
    ax = signed_bars(ax, leading, conditions, value_label(explanation, "weight"))
    style.note(
        ax,
        *prediction_lines(explanation),
        f"fidelity (R²) {explanation.fidelity[0]:z.2f}",
        style.share(len(shown), n_used, "weights"),
    )
    return ax


def neighborhood(
    neighborhood: Neighborhood,
    features: Any = None,
    *,
    max_rows: int | None = 2000,
    output: Any = None,
    display_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The samples around a row in two features, coloured by prediction and sized by weight.

    Parameters
    ----------
    neighborhood : Neighborhood
        From `LIMEExplainer.neighborhood(x)`.
    features : pair of str or int, optional
        The columns for the x and y axes; by default those that the predictions vary most with.
    max_rows : int or None, default=2000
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
    >>> from sklearn_xai import LIMEExplainer, plots
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> around = LIMEExplainer(Ridge()).fit(X, y).neighborhood(X[:1])
    >>> ax = plots.neighborhood(around, ["bmi", "bp"])
    """
    check_result(neighborhood, Neighborhood, "LIMEExplainer.neighborhood(x)")
    predictions, scale = _of_output(neighborhood, output)
    pair = _find_pair(neighborhood, features, predictions)
    names = renamed(neighborhood.feature_names, display_names)
    rows = sample_rows(len(neighborhood), max_rows)
    rows = rows[np.argsort(neighborhood.weights[rows], kind="stable")]
    samples, own = as_table(neighborhood.samples), as_table(neighborhood.row)

    ax = style.prepare(ax, height=5)
    places = {}
    for side, feature in (("y", pair[1]), ("x", pair[0])):
        values = pd.concat([samples.column(feature).iloc[rows], own.column(feature)])
        column = Column.with_flags_as_levels(values, 20)
        places[side] = np.append(place_apart(ax, column, side)[:-1], place(ax, column, side)[-1])
    x, y, norm = places["x"], places["y"], Column(predictions).norm()
    sizes = 4 + 60 * neighborhood.weights[rows] ** 2
    colors = style.LOW_TO_HIGH(norm(predictions[rows]))
    style.scatter(ax, x[:-1], y[:-1], colors, s=sizes, alpha=0.7)
    ax.scatter(x[-1], y[-1], 260, "#ffd23f", marker="*", edgecolors=style.INK, zorder=3)
    style.colorbar(ax, norm, style.LOW_TO_HIGH, scale, values=predictions)
    style.name_axes(ax, *(names[feature] for feature in pair))
    count = style.share(len(rows), len(neighborhood), "samples")
    style.note(ax, "star: the explained row", "larger dots weigh more", count)
    return ax


def _of_output(neighborhood: Neighborhood, output: Any) -> tuple[Array, str]:
    outputs = neighborhood.output_names
    check_output_chosen(outputs, output)
    position = 0 if output is None else find_output(output, outputs)
    if len(outputs) == 1:
        return neighborhood.predictions, neighborhood.scale_label
    scale, _, target = neighborhood.scale_label.partition(" of ")
    label = describe_scale(scale, [outputs[position]], target or None)
    return neighborhood.predictions[:, position], label


def _find_pair(neighborhood: Neighborhood, features: Any, predictions: Array) -> list[int]:
    names = neighborhood.feature_names
    if len(names) < 2:
        raise ValueError("This plot needs two features, and the neighbourhood has one.")
    if features is None:
        samples, centered = as_table(neighborhood.samples), predictions - predictions.mean()
        cells = (bin_codes(samples.column(feature), 8) for feature in range(len(names)))
        spreads = np.array([explained_spread(centered[:, None], cell) for cell in cells])
        return largest(spreads, None)[:2].tolist()
    pair = find_columns(features, names, "features")
    if len(pair) != 2:
        raise ValueError(f"features must name two columns; got {features!r}.")
    return pair
