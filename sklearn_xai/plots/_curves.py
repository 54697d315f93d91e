"""Partial dependence and accumulated local effects."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sklearn_xai._data.validation import check_count, check_option
from sklearn_xai._results.curves import Curves
from sklearn_xai._results.explanation import output_label
from sklearn_xai._results.names import renamed
from sklearn_xai._utils.types import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._columns import Column, place
from sklearn_xai.plots._grids import curve_label, draw_rug, draw_surface, grid_column
from sklearn_xai.plots._select import check_result, largest, one_output
from sklearn_xai.plots._text import format_value

_MAX_LEVELS = 30
_MARGIN = 0.75
"""How far the y axis may pass the means of a category, as a share of their range."""

_Line = tuple[str, Curves]
"""A line and its name in the legend. Different lines can have names that look the same."""


def partial_dependence(
    curves: Curves | Mapping[str, Curves],
    *,
    individual: bool | int = True,
    centered: bool = False,
    order: str = "auto",
    rug: bool = True,
    output: Any = None,
    display_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The average output along a feature, over single rows' own curves (ICE); or over a pair.

    Several classes or models get a line each, without individual curves. A pair gives contours,
    a line for each level of a categorical feature, or a table of colours.

    A categorical feature gets a dot for each level. Each row's own dots are shifted together to
    the height of the average, so that they show how the effect varies between rows.

    Parameters
    ----------
    curves : Curves or dict of Curves
        From `PartialDependence.curves`. A dict overlays one feature's curves under its keys.
    individual : bool or int, default=True
        How many random rows' curves to draw; True is 100.
    centered : bool, default=False
        Start each curve at zero, to compare their shapes.
    order : {"auto", "effect", "given"}, default="auto"
        The order of a category's levels: from the lowest average to the highest, or as in the grid.
        "auto" keeps the order of an ordered categorical, and sorts any other by effect.
    rug : bool, default=True
        Mark the data's deciles.
    output : label, optional
        The class or target to show alone; needed for a pair or a dict.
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
    >>> from sklearn_xai import PartialDependence, plots
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> explainer = PartialDependence(Ridge()).fit(X, y)
    >>> ax = plots.partial_dependence(explainer.curves("bmi"), centered=True)
    """
    check_count("individual", individual, also=[True, False], least=0)
    check_option("order", order, ["auto", "effect", "given"])
    n_individual = 100 if individual is True else int(individual)
    curves = _for_display(curves, display_names)
    return _plot(curves, n_individual, centered, order, rug, output, ax)


def ale(
    curves: Curves | Mapping[str, Curves],
    *,
    rug: bool = True,
    output: Any = None,
    display_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A feature's accumulated local effects, with a line for each class or model.

    Parameters
    ----------
    curves : Curves or dict of Curves
        From `AccumulatedLocalEffects.curves`. A dict overlays one feature's curves under its keys.
    rug : bool, default=True
        Mark the data's deciles.
    output : label, optional
        The class or target to show alone; needed for a pair or a dict.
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
    >>> from sklearn_xai import AccumulatedLocalEffects, plots
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> ax = plots.ale(AccumulatedLocalEffects(Ridge()).fit(X, y).curves("bmi"))
    """
    return _plot(_for_display(curves, display_names), 0, False, "given", rug, output, ax)


def _for_display(curves: Any, display_names: Any) -> Any:
    """Checked curves, or a dict of them, under their display names."""
    if isinstance(curves, Mapping):
        return {key: _for_display(each, display_names) for key, each in curves.items()}
    check_result(curves, Curves, "explainer.curves(feature)")
    if display_names is None:  # A copy would compute its individual curves again.
        return curves
    return replace(curves, feature_names=renamed(curves.feature_names, display_names))


def _plot(
    curves: Any,
    n_individual: int,
    centered: bool,
    order: str,
    rug: bool,
    output: Any,
    ax: Axes | None,
) -> Axes:
    first, named, title = _as_lines(curves, output)
    label = curve_label(first, centered)
    if not named:
        return draw_surface(ax, first, centered, rug)
    names, lines = zip(*named, strict=True)
    alone = title is None
    traces = first.sample_individual(n_individual) if alone and n_individual else None
    column, heights = _on_one_grid(list(lines), centered)
    is_shifted = traces is not None and column.levels is not None and not centered
    if traces is not None and centered:
        traces = traces - traces[:, :1]
    elif traces is not None and is_shifted:  # Or what the other features do would hide the effect.
        traces = traces - traces.mean(axis=1, keepdims=True) + heights.mean()
    n_points = len(column.numbers)
    if column.levels is not None:
        if order == "auto":
            order = "given" if any(lines[0].is_ordered) else "effect"
        kept = _levels_to_show(column, heights, order)
        places = np.nan_to_num(column.numbers[kept], nan=-1).astype(int)
        column = grid_column(np.array([*column.levels, None])[places], is_categorical=True)
        heights, traces = heights[:, kept], None if traces is None else traces[:, kept]

    ax = style.prepare(ax, height=4.6 + 0.8 * (len(column.levels or ()) > 6))
    x = place(ax, column, has_key=not alone)
    is_point = column.missing | (column.levels is not None)
    if traces is not None:
        _draw_traces(ax, x, traces, is_point)
    _draw_averages(ax, x, heights, is_point, style.PALETTE if traces is None else [style.DARK_BLUE])
    n_outside = 0
    if traces is not None and column.levels is not None:
        n_outside = _zoom_on_means(ax, heights, traces)
    if centered or first.centered:
        ax.axhline(0, color=style.NEUTRAL, linewidth=0.8, zorder=0.8)
    if rug:
        draw_rug(ax, lines[0].all_deciles[0], "x")
    if not alone:
        style.legend(ax, names, [style.line(c) for c in style.PALETTE[: len(lines)]], title or "")
    style.note(
        ax,
        "" if traces is None else f"the average, and {len(traces):,} of {first.n_rows:,} rows",
        "each row is shifted to the average's height" * is_shifted,
        f"dots off the axis: {n_outside:,}" * (n_outside > 0),
        style.share(len(column.numbers), n_points, "levels, the most extreme"),
    )
    style.name_axes(ax, lines[0].feature_names[0], label)
    return ax


def _as_lines(curves: Any, output: Any) -> tuple[Curves, list[_Line], str | None]:
    """What names the scale, the lines (none for a surface), and their legend's title if any."""
    if isinstance(curves, Mapping):
        lines = _overlaid(curves, output)
        return lines[0][1], lines, ""
    if output is None and not curves.is_pair and 1 < curves.n_outputs <= len(style.PALETTE):
        lines = [(output_label(name), curves.for_output(name)) for name in curves.output_names]
        return curves, lines, curves.target_name or ""
    curves = one_output(curves, output)
    if not curves.is_pair:
        return curves, [("", curves)], None
    by = int(np.argmax(curves.is_categorical))
    if sum(curves.is_categorical) != 1 or len(curves.grids[by]) > len(style.PALETTE):
        return curves, [], None
    other = slice(1 - by, 2 - by)
    fields = ("feature_names", "grids", "all_deciles", "is_categorical", "is_ordered")
    along = {name: getattr(curves, name)[other] for name in fields}
    lines = [
        (format_value(level), replace(curves, average=curves.average.take(i, by), **along))
        for i, level in enumerate(curves.grids[by])
    ]
    return curves, lines, curves.feature_names[by]


def _overlaid(curves: Mapping[Any, Any], output: Any) -> list[_Line]:
    if not 1 <= len(curves) <= len(style.PALETTE):
        raise ValueError(
            f"From 1 to {len(style.PALETTE)} curves can be overlaid; got {len(curves)}."
        )
    lines = [(str(name), one_output(each, output)) for name, each in curves.items()]
    kinds = {(*each.feature_names, each.scale, each.method) for _, each in lines}
    if len(kinds) > 1 or any(each.is_pair for _, each in lines):
        raise ValueError(
            f"Overlaid curves must share one feature, scale and method; got {sorted(kinds)}. "
            "Draw the others on axes of their own."
        )
    return lines


def _on_one_grid(lines: list[Curves], centered: bool) -> tuple[Column, Array]:
    """The union of the grids, and each line's heights: NaN where its own grid has no point."""
    grids = [pd.Index(line._hashable_grids[0]) for line in lines]
    union = grids[0].append(grids[1:]).unique()
    is_categorical = any(line.is_categorical[0] for line in lines)
    union = union if is_categorical else union.sort_values()
    heights = np.full((len(lines), len(union)), np.nan)
    for row, line, grid in zip(heights, lines, grids, strict=True):
        row[union.get_indexer(grid)] = line.average - centered * line.average[0]
    return grid_column(union.to_numpy(), is_categorical), heights


def _levels_to_show(column: Column, heights: Array, order: str) -> Array:
    """The positions of the levels, from left to right. The missing level stays last."""
    # Of very many levels, keep those furthest from the typical one.
    distances = np.nanmax(np.abs(heights - np.nanmedian(heights, axis=1, keepdims=True)), axis=0)
    kept = np.sort(largest(distances, _MAX_LEVELS))
    if order == "given":
        return kept
    # The mean of several classes' lines is flat, so the line that varies most sets the order.
    effects = heights[np.nanstd(heights, axis=1).argmax(), kept]
    return kept[np.lexsort([effects, column.missing[kept]])]


def _zoom_on_means(ax: Axes, heights: Array, traces: Array) -> int:
    """Keep far dots from flattening the differences between levels, and count those cut off."""
    margin = _MARGIN * np.ptp(heights)
    if margin <= 1e-9 * np.abs(traces).max():
        return 0
    bottom, top = ax.get_ylim()
    bottom, top = max(bottom, heights.min() - margin), min(top, heights.max() + margin)
    ax.set_ylim(bottom, top)
    return int(np.count_nonzero((traces < bottom) | (traces > top)))


def _draw_traces(ax: Axes, x: Array, traces: Array, is_point: Array) -> None:
    if not is_point.all():
        along = traces[:, ~is_point]
        style.draw_lines(ax, np.broadcast_to(x[~is_point], along.shape), along, style.PALE_BLUE)
    if is_point.any():
        reach = 0.25 if is_point.all() else 0.02 * np.ptp(x)
        apart = x[is_point] + np.linspace(-reach, reach, len(traces))[:, None]
        heights = traces[:, is_point]
        style.scatter(ax, apart.ravel(), heights.ravel(), style.PALE_BLUE, s=8, alpha=0.5)


def _draw_averages(ax: Axes, x: Array, heights: Array, is_point: Array, colors: Any) -> None:
    count = len(heights)
    shifts = (np.arange(count) - (count - 1) / 2) * min(0.12, 0.7 / count) * is_point.all()
    for y, shift, color in zip(heights, shifts, colors, strict=False):
        if (joined := ~is_point & ~np.isnan(y)).any():
            marker = "o" if joined.sum() <= 12 else ""
            ax.plot(x[joined], y[joined], color=color, linewidth=2.2, marker=marker, markersize=4)
        if is_point.any():
            ax.plot(x[is_point] + shift, y[is_point], "o", color=color, markersize=8, mec="white")
    if is_point.all():
        ax.grid(axis="y", color=style.FAINT, linewidth=0.6)
