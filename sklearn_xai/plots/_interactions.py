"""How an attribution depends on the feature's value, and on other features."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, Normalize

from sklearn_xai._results.explanation import Explanation
from sklearn_xai._results.patterns import find_feature, sample_rows
from sklearn_xai._utils.types import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._columns import Column, paint, place_apart
from sklearn_xai.plots._select import for_display, largest, single, value_label
from sklearn_xai.plots._text import LETTER, format_amounts, width_of

_MAX_LEVELS = 25


def dependence(
    explanation: Explanation,
    feature: str | int | None = None,
    *,
    color: str | int | None = "auto",
    max_rows: int | None = 5000,
    output: Any = None,
    display_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A feature's attribution against its value, coloured by the feature it interacts with most.

    Missing values have a band of their own. Unordered levels, if more than two, are sorted by
    their mean attribution.

    Parameters
    ----------
    explanation : Explanation
        Any number of rows, with or without interaction values.
    feature : str or int, optional
        The feature's name or position; by default the most important.
    color : str, int or None, default="auto"
        The feature to colour by. "auto" takes the first of `interaction_partners(feature)`, if
        anything interacts; None gives one colour.
    max_rows : int or None, default=5000
        Beyond this, a sample is drawn that keeps the extreme attributions.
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
    >>> ax = plots.dependence(SHAPExplainer(Ridge()).fit(X, y).explain(X), "bmi", color="bp")
    """
    explanation = single(explanation, output)
    names = explanation.feature_names
    labels = for_display(explanation, display_names).feature_names
    feature = explanation.importances().idxmax() if feature is None else feature
    position = find_feature(feature, names, "feature")
    values = explanation._by_feature()[:, position]
    rows = sample_rows(len(explanation), max_rows, extremes_of=values)
    rows = np.random.default_rng(0).permutation(rows)
    data, y = _data_of(explanation, position).iloc[rows], values[rows, 0]
    column = Column.with_flags_as_levels(data, _MAX_LEVELS)
    if len(column.levels or ()) > 2 and not getattr(data.dtype, "ordered", False):
        column = _sorted_by_mean(column, y)
    is_auto = isinstance(color, str) and color == "auto"
    partner = _strongest_partner(explanation, position) if is_auto else color
    if partner is not None:
        other = find_feature(partner, names, "color")
        partner = _data_of(explanation, other).iloc[rows].rename(labels[other])

    ax = style.prepare(ax, height=4.6 + 0.8 * (len(column.levels or ()) > 6))
    ax.axhline(0, color=style.NEUTRAL, linewidth=0.8, zorder=0.8)
    x = place_apart(ax, column)
    colors = style.BLUE if partner is None else paint(ax, partner, str(partner.name))
    style.scatter(ax, x, y, colors, alpha=0.8)
    style.name_axes(ax, labels[position], value_label(explanation))
    style.note(ax, style.share(len(rows), len(explanation)))
    return ax


def interaction_matrix(
    explanation: Explanation,
    *,
    max_features: int | None = 10,
    output: Any = None,
    display_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Each pair's mean absolute interaction, under a grey diagonal of main effects.

    A pair's cell holds its whole interaction: the sum of its two cells in the explanation.

    Parameters
    ----------
    explanation : Explanation
        From `explainer.interactions(X)`.
    max_features : int or None, default=10
        How many features to show, by main effect and interactions together.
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
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from sklearn_xai import SHAPExplainer, plots
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> explainer = SHAPExplainer(DecisionTreeRegressor(max_depth=4)).fit(X, y)
    >>> ax = plots.interaction_matrix(explainer.interactions(X[:50]))
    """
    explanation = single(explanation, output, display_names)
    if not explanation.has_interactions:
        raise ValueError(
            "This plot needs interaction values, from explainer.interactions(X). "
            "Without them, explanation.interaction_partners(feature) gives an estimate."
        )
    sizes = np.abs(explanation.values).mean(axis=0)
    shown = largest(sizes.sum(axis=1), max_features)
    sizes, is_main = sizes[np.ix_(shown, shown)], np.eye(len(shown), dtype=bool)
    pairs = np.ma.masked_array(sizes + sizes.T, ~np.tri(len(shown), k=-1, dtype=bool))
    names = [explanation.feature_names[i] for i in shown]

    ax = style.prepare(ax, 8, float(np.clip(2.4 + 0.42 * len(shown), 4, 7.5)))
    norm, blues = Normalize(0, pairs.filled(0).max() or 1), colormaps["Blues"]
    cells: style.Look = {"edgecolors": "white", "linewidth": 1.5 if len(shown) < 30 else 0}
    edges = np.arange(len(shown) + 1) - 0.5
    ax.pcolormesh(edges, edges, pairs, cmap=blues, norm=norm, **cells)
    mains = np.ma.masked_array(sizes, ~is_main)
    ax.pcolormesh(edges, edges, mains, cmap=ListedColormap([style.FAINT]), **cells)
    ax.set_ylim(edges[-1], edges[0])
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    style.name_rows(ax, names)
    style.name_columns(ax, names)
    _write_cells(ax, np.where(is_main, sizes, pairs.filled(0)), norm(pairs.filled(0)) > 0.6)
    label = f"mean |{explanation.method} interaction| ({explanation.scale_label})"
    style.colorbar(ax, norm, blues, label)
    left_out = style.share(len(shown), len(explanation.feature_names), "features")
    style.note(ax, "grey: main effects", left_out)
    return ax


def _write_cells(ax: Axes, sizes: Array, is_dark: Array) -> None:
    """The numbers of the lower triangle, if they fit."""
    rows, columns = np.tril_indices(len(sizes))
    texts = format_amounts(sizes[rows, columns])
    fit = (style.plot_width(ax) - 1.2) / len(sizes) / (LETTER * (max(map(width_of, texts)) + 1))
    if fit >= 0.65:
        for row, column, text in zip(rows, columns, texts, strict=True):
            color = "white" if is_dark[row, column] else style.INK
            style.write(ax, text, (column, row), ha="center", color=color, fontsize=min(9 * fit, 8))


def _data_of(explanation: Explanation, feature: int) -> pd.Series:
    data = explanation.feature_values([feature]).iloc[:, 0]
    if data.isna().all():
        raise ValueError(
            f"{data.name!r} has no values to plot: it is always missing, or a group of columns "
            "that are not one-hot. Name another feature."
        )
    return data


def _strongest_partner(explanation: Explanation, feature: int) -> str | None:
    strengths = explanation.interaction_partners(feature)
    for name in strengths.index[strengths > 0]:
        if explanation.feature_values([name]).notna().any(axis=None):
            return name
    return None


def _sorted_by_mean(column: Column, values: Array) -> Column:
    order = pd.Series(values).groupby(column.numbers).mean().to_numpy().argsort(kind="stable")
    places = np.append(np.argsort(order), np.nan)[np.nan_to_num(column.numbers, nan=-1).astype(int)]
    return replace(column, numbers=places, levels=np.array(column.levels)[order].tolist())
