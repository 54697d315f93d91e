"""One column's accumulated local effect.

`NumericSteps` and `LevelSteps` choose, for each row, two replacement rows from which it takes a
lower and a higher value. From the predictions for those moves, they then add up the effect.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_xai._data.bins import Levels
from sklearn_xai._explainers.dependence.axes import (
    Axis,
    deciles,
    level_rows,
    level_values,
    like_column,
    ordered_values,
)
from sklearn_xai._utils.types import Array


@dataclass(frozen=True)
class NumericEffect:
    """A centred curve through the edges of a numeric column's bins."""

    axis: Axis
    values: Array
    """(n_edges, K)."""
    edges: Array
    of_missing: Array

    def at(self, column: pd.Series) -> Array:
        """The effect (n, K) at each of a column's values."""
        numbers = ordered_values(column)
        if numbers is None:
            numbers = column.astype(object).to_numpy(dtype=np.float64, na_value=np.nan)
        out = np.column_stack([np.interp(numbers, self.edges, curve) for curve in self.values.T])
        out[np.isnan(numbers)] = self.of_missing
        return out


@dataclass(frozen=True)
class LevelEffect:
    """A centred effect for each level of a categorical column."""

    axis: Axis
    values: Array
    """(n_levels, K)."""

    def at(self, column: pd.Series) -> Array:
        """The effect (n, K) at each of a column's values. An unseen level has none."""
        positions = _level_positions(self.axis.values, column)
        return np.vstack([self.values, np.zeros_like(self.values[0])])[positions]


Effect = NumericEffect | LevelEffect


class NumericSteps:
    """Each row moves across its bin. A missing value moves there from the median."""

    def __init__(self, column: pd.Series, numbers: Array, weights: Array, n_bins: int) -> None:
        self.column, self.numbers, self.weights = column, numbers, weights
        edge_rows = _edge_rows(numbers, weights, n_bins)
        self.edges, known = numbers[edge_rows], np.flatnonzero(np.isfinite(numbers))
        half = 0.5 - 1e-9  # Rounding in the weights' sums must not move it to the next edge.
        median = np.quantile(numbers[known], half, weights=weights[known], method="inverted_cdf")
        self.middle = int(np.searchsorted(self.edges, median))
        upper = np.searchsorted(self.edges[1:-1], numbers) + 1
        is_missing = np.isnan(numbers)
        self.replacements = edge_rows.take([upper - 1, upper], mode="clip")
        self.replacements[0, is_missing] = edge_rows[self.middle]
        self.replacements[1, is_missing] = np.flatnonzero(is_missing)
        self.bins = np.where(is_missing, 0, upper)

    def accumulate(self, moved: Array, predictions: Array) -> NumericEffect:
        """Add up the bins' mean changes. `moved` (2, n, K) is predicted for `replacements`."""
        sums, mass = _sum_by(self.bins, self.weights, moved[1] - moved[0], len(self.edges) + 1)
        steps = sums / np.where(mass > 0, mass, 1)
        values = np.cumsum(steps[:-1], axis=0) - steps[0]
        of_missing = values[self.middle] + steps[0]
        marks = like_column(deciles(self.numbers), self.column)
        axis = Axis(like_column(self.edges, self.column), marks, False)
        mean = self.weights @ NumericEffect(axis, values, self.edges, of_missing).at(self.column)
        return NumericEffect(axis, values - mean, self.edges, (of_missing - mean) * (mass[0] > 0))


class LevelSteps:
    """Each row moves to the levels before and after its own, in a line of similar levels."""

    def __init__(self, column: pd.Series, weights: Array, profiles: Callable[[], Array]) -> None:
        rows = level_rows(column)
        self.axis, self.weights = Axis(level_values(column, rows), np.empty(0), True), weights
        levels = _level_positions(self.axis.values, column)
        self.line = np.arange(len(rows))
        if len(rows) > 2 and not getattr(column.dtype, "ordered", False):
            self.line = _by_similarity(*_sum_by(levels, weights, profiles(), len(rows)))
        self.places = np.argsort(self.line)[levels]
        self.replacements = rows[self.line].take([self.places - 1, self.places + 1], mode="clip")

    def accumulate(self, moved: Array, predictions: Array) -> LevelEffect:
        """Add up the mean changes between neighbouring levels, from the rows of both."""
        arriving, mass = _sum_by(self.places, self.weights, predictions - moved[0], len(self.line))
        leaving, _ = _sum_by(self.places, self.weights, moved[1] - predictions, len(self.line))
        along = np.zeros_like(arriving)
        along[1:] = np.cumsum((leaving[:-1] + arriving[1:]) / (mass[:-1] + mass[1:]), axis=0)
        return LevelEffect(self.axis, (along - mass.T @ along)[np.argsort(self.line)])


def _edge_rows(numbers: Array, weights: Array, n_bins: int) -> Array:
    """Rows that hold the distinct edges. Edges are observed values, so no bin is empty."""
    rows = np.flatnonzero(np.isfinite(numbers))
    rows = rows[np.argsort(numbers[rows])]
    starts = np.flatnonzero(np.append(True, np.diff(numbers[rows]) > 0))
    mass, rows = np.add.reduceat(weights[rows], starts), rows[starts]
    if len(rows) <= n_bins + 1:
        return rows
    # A value that many rows share counts as one bin's worth, or it would swallow the others' bins.
    heaviest = np.sort(mass)[::-1]
    cap = (np.cumsum(heaviest[::-1])[::-1][:n_bins] / np.arange(n_bins, 0, -1)).min()
    below, last = np.cumsum(np.minimum(mass, cap)), len(rows) - 1
    marks = np.linspace(0, below[-1] * (1 - 1e-9), n_bins + 1)
    edges = [np.searchsorted(below, marks), np.array([last])]
    # The model may treat such a value apart, as it may "no claim", so its neighbours are edges too.
    common = np.flatnonzero(mass > 2 * cap)
    edges += [common - 1, common, common + 1]
    # One straight line through a long tail would hide what happens in it. The outer 5% of the
    # values are halved again and again, where they span more than 1.5 interquartile ranges.
    values, n_outer = numbers[rows], max(last // 20, 1)
    long = 1.5 * (values[last - last // 4] - values[last // 4])
    halves = n_outer >> np.arange(1, n_outer.bit_length()) if n_outer > 1 else np.ones(1, int)
    if values[n_outer] - values[0] > long:
        edges.append(halves)
    if values[last] - values[last - n_outer] > long:
        edges.append(last - halves)
    return rows[np.unique(np.concatenate(edges).clip(0, last))]


def _level_positions(values: Array, column: pd.Series) -> Array:
    """Each cell's position among the levels, or -1."""
    levels = Levels.of(values.astype(object))
    codes = levels.codes(column.to_numpy(dtype=object))
    positions = np.full(len(levels) + 1, -1)
    positions[levels.codes(values.astype(object))] = np.arange(len(values))
    return positions.take(codes, mode="clip")


def _sum_by(bins: Array, weights: Array, values: Array, count: int) -> tuple[Array, Array]:
    """The weighted sum (count, K) and the weight (count, 1) of the rows in each bin."""
    members = sparse.csc_array((weights, bins, np.arange(len(bins) + 1)), (count, len(bins)))
    return members @ values, np.bincount(bins, weights, count)[:, None]


def _by_similarity(sums: Array, mass: Array) -> Array:
    """Order levels along the direction in which their rows' other columns differ most."""
    if not sums.shape[1]:
        return np.arange(len(sums))
    means = sums / mass - sums.sum(axis=0)
    direction = np.linalg.svd(np.sqrt(mass) * means, full_matrices=False)[2][0]
    return np.argsort(means @ direction, kind="stable")
