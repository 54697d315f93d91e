"""The axes of curves, and surfaces over two features."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.patheffects import withStroke

from sklearn_xai._results.curves import Curves
from sklearn_xai._utils.types import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._columns import Column, place
from sklearn_xai.plots._select import largest
from sklearn_xai.plots._text import format_value

_MAX_LEVELS = 25


def grid_column(grid: Array, is_categorical: bool) -> Column:
    """A grid's points. Levels stay in the grid's order."""
    if not is_categorical:
        return Column.of(pd.Series(grid))
    missing = pd.isna(grid)
    places = np.where(missing, np.nan, np.cumsum(~missing) - 1)
    return Column(places, [format_value(level) for level in grid[~missing]])


def curve_label(curves: Curves, centered: bool) -> str:
    if centered:
        return f"change in {curves.scale_label}"
    return f"{curves.method} ({curves.scale_label})"


def draw_rug(ax: Axes, deciles: Array, side: str) -> None:
    """Mark the deciles along the x or the y axis."""
    if len(deciles):
        draw = ax.vlines if side == "x" else ax.hlines
        across = ax.get_xaxis_transform() if side == "x" else ax.get_yaxis_transform()
        limits = ax.get_xlim() if side == "x" else ax.get_ylim()
        places = Column.of(pd.Series(deciles)).numbers
        outline = withStroke(linewidth=2, foreground="white")  # For dark surfaces.
        draw(places, 0, 0.025, style.INK, linewidth=0.9, transform=across, path_effects=[outline])
        ax.set(**{f"{side}lim": limits})


def draw_surface(ax: Axes | None, curves: Curves, centered: bool, rug: bool) -> Axes:
    """Contours over two numeric features, and otherwise a cell for each pair of values."""
    heights = curves.average - centered * curves.average[0, 0]
    has_levels = [
        flag or pd.notna(grid).sum() < 2
        for flag, grid in zip(curves.is_categorical, curves.grids, strict=True)
    ]
    kept = [_points(heights, curves.grids[i], i, has_levels[i]) for i in (0, 1)]
    heights = heights[np.ix_(*kept)].T
    norm: Normalize = Normalize()
    cmap: Any = colormaps["viridis"]
    if centered or curves.centered:
        norm, cmap = CenteredNorm(), style.SIGNED
    norm.autoscale(heights)

    ax = style.prepare(ax, height=5.4)
    y = place(ax, grid_column(curves.grids[1][kept[1]], has_levels[1]), "y")
    x = place(ax, grid_column(curves.grids[0][kept[0]], has_levels[0]), "x")
    if any(has_levels) or not np.ptp(heights):
        _draw_cells(ax, x, y, heights, has_levels, norm=norm, cmap=cmap)
    else:
        bands = ax.contourf(x, y, heights, levels=14, norm=norm, cmap=cmap)
        ax.contour(x, y, heights, bands.levels, colors="white", linewidths=0.3, linestyles="-")
    for side, deciles, is_level in zip("xy", curves.all_deciles, has_levels, strict=True):
        if rug and not is_level:
            draw_rug(ax, deciles, side)
    style.colorbar(ax, norm, cmap, curve_label(curves, centered))
    style.name_axes(ax, *curves.feature_names)
    if heights.size < curves.average.size:
        counts = *heights.T.shape, *curves.average.shape
        style.note(ax, "{} × {} of {:,} × {:,} values".format(*counts))
    return ax


def _points(heights: Array, grid: Array, axis: int, has_levels: bool) -> Array:
    """The numbers of a grid, or the levels furthest from the typical one."""
    if not has_levels:
        return np.flatnonzero(pd.notna(grid))
    distances = np.abs(heights - np.median(heights, axis, keepdims=True)).max(axis=1 - axis)
    return np.sort(largest(distances, _MAX_LEVELS))


def _draw_cells(
    ax: Axes, x: Array, y: Array, heights: Array, has_levels: list[bool], **colors: Any
) -> None:
    edges = [
        np.arange(len(places) + 1) - 0.5
        if is_level
        else np.concatenate([places[:1], (places[1:] + places[:-1]) / 2, places[-1:]])
        for places, is_level in zip((x, y), has_levels, strict=True)
    ]
    gaps = {"edgecolors": "white", "linewidth": 1} if all(has_levels) else {"rasterized": True}
    ax.pcolormesh(*edges, heights, **colors, **gaps)
    ax.set(xlim=edges[0][[0, -1]], ylim=edges[1][[-1, 0] if has_levels[1] else [0, -1]])
