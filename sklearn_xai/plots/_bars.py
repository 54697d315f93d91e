"""Bars: mean attributions, or one row's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.base import BaseEstimator

from sklearn_xai._results.differences import check_comparable
from sklearn_xai._results.explanation import Explanation, output_label
from sklearn_xai._results.images import ImageExplanation
from sklearn_xai._utils.types import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._importances import importances
from sklearn_xai.plots._marks import THICKNESS, whiskers, write_amounts
from sklearn_xai.plots._select import Leading, for_display, largest, value_label


def bar(
    explanation: Explanation | ImageExplanation | Mapping[Any, Explanation] | BaseEstimator,
    *,
    max_features: int | None = 15,
    output: Any = None,
    display_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Each feature's mean absolute attribution, stacked by class where there are several.

    One row of one output is shown with its signs and its data.

    Parameters
    ----------
    explanation : Explanation or dict of Explanation
        Any number of rows. A dict, such as one of groups or of models, gives each feature a bar for
        each key, on one axis. Its explanations must be on the same scale. A network's values for
        sequences are summed over the steps, by `ImageExplanation.to_table`. A fitted
        `SAGEImportance` or `PermutationImportance` is drawn as by `importances`.
    max_features : int or None, default=15
        How many features to name. The others' attributions are summed into one grey bar.
    output : label, optional
        The class or target to show alone.
    display_names : dict, list or function, optional
        Names to show in place of the features' own, as in `Explanation.rename`.
    ax : matplotlib Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_xai import SHAPExplainer, plots
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> ax = plots.bar(SHAPExplainer(DecisionTreeClassifier()).fit(X, y).explain(X))
    """

    def shown(each: Explanation | ImageExplanation) -> Explanation:
        each = each.to_table() if isinstance(each, ImageExplanation) else each
        each = for_display(each, display_names)
        return each if output is None else each.for_output(output)

    if hasattr(type(explanation), "importances_mean_"):
        if output is not None:
            raise ValueError("An explainer's importances have no outputs. Set its own output=.")
        options = {"max_features": max_features, "display_names": display_names, "ax": ax}
        return importances(explanation, **options)
    if isinstance(explanation, Mapping):
        return _side_by_side(ax, {k: shown(each) for k, each in explanation.items()}, max_features)
    explanation = shown(explanation)
    leading = Leading.of(explanation, max_features)
    if len(explanation) == 1 and explanation.n_outputs == 1:
        return signed_bars(ax, leading, leading.row_labels(), value_label(explanation))
    sizes = np.abs(leading.by_output).mean(axis=0)
    ax = style.prepare_rows(ax, leading.names)
    if explanation.n_outputs == 1:
        colors = leading.with_neutral_rest([style.BLUE] * len(sizes))
        ax.barh(range(len(sizes)), sizes[:, 0], THICKNESS, color=colors)
    else:
        _stack(ax, sizes, explanation)
    write_amounts(ax, sizes.sum(axis=1), sizes.sum(axis=1))
    style.name_axes(ax, f"mean |{explanation.method} value| ({explanation.scale_label})")
    return ax


def signed_bars(ax: Axes | None, leading: Leading, labels: Sequence[str], x_label: str) -> Axes:
    """The first row's values, to either side of zero."""
    values = leading.values[0]
    ax = style.prepare_rows(ax, labels)
    colors = leading.with_neutral_rest(style.sign_colors(values))
    ax.barh(range(len(values)), values, THICKNESS, color=colors)
    errors = draw_errors(ax, leading, values)
    ax.axvline(0, color=style.MUTED, linewidth=0.8)
    write_amounts(ax, values, np.maximum(values + errors, 0), signed=True)
    style.name_axes(ax, x_label)
    return ax


def draw_errors(ax: Axes, leading: Leading, ends: Array) -> Array:
    """Whiskers of one standard error at the ends of the first row's bars; their lengths."""
    lengths, errors = np.zeros(len(ends)), leading.explanation.standard_errors
    if errors is not None and not leading.explanation.has_interactions:
        count = len(leading.features)
        lengths[:count] = np.nan_to_num(errors[0, leading.features])
        whiskers(ax, ends[:count], lengths[:count])
    return lengths


def _side_by_side(
    ax: Axes | None, explanations: dict[Any, Explanation], max_features: int | None
) -> Axes:
    """A bar for each feature and explanation. Several outputs add up, as in a stacked bar."""
    count, sides = len(explanations), list(explanations.values())
    if not 1 <= count <= len(style.PALETTE):
        raise ValueError(f"A dict must hold 1 to {len(style.PALETTE)} explanations; got {count}.")
    check_comparable(sides)
    table = pd.concat([each.importances() * each.n_outputs for each in sides], axis=1).fillna(0)
    shown = table.iloc[largest(table.mean(axis=1).to_numpy(), max_features)]
    names, sizes = shown.index.tolist(), shown.to_numpy()
    if len(shown) < len(table):
        rests = (each._by_feature()[:, ~np.isin(each.feature_names, names)] for each in sides)
        sizes = np.vstack([sizes, [np.abs(rest.sum(axis=1)).mean(axis=0).sum() for rest in rests]])
        names.append(f"{len(table) - len(shown):,} other features")

    ax = style.prepare_rows(ax, names, pitch=0.12 + 0.15 * count)
    thickness, colors = 0.8 / count, style.PALETTE[:count]
    rows = np.arange(len(names))[:, None] + thickness * (np.arange(count) - (count - 1) / 2)
    for side, color in enumerate(colors):
        ax.barh(rows[:, side], sizes[:, side], thickness, color=color)
    if thickness * (style.room(ax)[1] - 0.8) / len(names) > 0.115:  # The numbers fit.
        write_amounts(ax, sizes.ravel(), sizes.ravel(), rows=rows.ravel())
    style.legend(ax, [str(key) for key in explanations], [style.dot(c, "s") for c in colors])
    methods = " or ".join(dict.fromkeys(each.method for each in sides))
    style.name_axes(ax, f"mean |{methods} value| ({sides[0].scale_label})")
    return ax


def _stack(ax: Axes, sizes: Array, explanation: Explanation) -> None:
    shown = np.sort(largest(sizes.sum(axis=0), len(style.PALETTE) - 1))
    names = [output_label(explanation.output_names[k]) for k in shown]
    parts = [sizes[:, k] for k in shown]
    colors = list(style.PALETTE[: len(shown)])
    if n_others := sizes.shape[1] - len(shown):
        names.append(f"{n_others} others")
        parts.append(np.delete(sizes, shown, axis=1).sum(axis=1))
        colors.append(style.NEUTRAL)
    left = np.zeros(len(sizes))
    for part, color in zip(parts, colors, strict=True):
        ax.barh(range(len(sizes)), part, THICKNESS, left, color=color)
        left = left + part
    samples = [style.dot(color, "s") for color in colors]
    style.legend(ax, names, samples, explanation.target_name or "")
