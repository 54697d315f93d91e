"""Patterns in attributions: rows that are explained alike, and features that act together."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from sklearn.cluster import KMeans

from sklearn_xai._data.validation import check_count, find_columns
from sklearn_xai._results.labels import as_levels
from sklearn_xai._utils.types import Array

_MAX_ROWS = 10_000
_MAX_LEVELS = 30
_ROUNDING = 1e-6


def sample_rows(n_rows: int, max_rows: int | None, extremes_of: Array | None = None) -> Array:
    """A fixed random sample, in order, with the rows that hold each column's least and most."""
    check_count("max_rows", max_rows, also=[None])
    if max_rows is None or n_rows <= max_rows:
        return np.arange(n_rows)
    turn = np.random.default_rng(0).random(n_rows)
    if extremes_of is not None:
        turn[extremes_of.argmin(axis=0)] = turn[extremes_of.argmax(axis=0)] = -1
    return np.sort(np.argpartition(turn, max_rows)[:max_rows])


def cluster_labels(values: Array, n_clusters: int) -> Array:
    """k-means labels of (n, d) values, numbered from the largest cluster down."""
    check_count("n_clusters", n_clusters)
    if n_clusters > len(values):
        raise ValueError(f"n_clusters must be at most the {len(values)} rows; got {n_clusters}.")
    # Restarts are tried on a sample. Its extremes give rare, distant rows a cluster of their own.
    rows = sample_rows(len(values), max(_MAX_ROWS, 10 * n_clusters), extremes_of=values)
    means = KMeans(n_clusters, n_init=5, max_iter=50, random_state=0).fit(values[rows])
    labels = means.predict(values)
    by_size = np.argsort(-np.bincount(labels, minlength=n_clusters), kind="stable")
    return np.argsort(by_size)[labels]


def similarity_order(points: Array, heights: Array) -> Array:
    """An order that keeps similar points together, and runs from high to low where it can."""
    if len(points) < 2:
        return np.arange(len(points))
    branches = dict(enumerate(np.arange(len(points))[:, None]))
    for node, pair in enumerate(hierarchy.ward(points)[:, :2].astype(int), len(points)):
        both = sorted(map(branches.pop, pair), key=lambda rows: -heights[rows].mean())
        branches[node] = np.concatenate(both)
    return branches.popitem()[1]


def bin_codes(column: pd.Series, n_bins: int) -> Array:
    """Each value's bin, from 0: a quantile range of numbers, a level, or that of missing values."""
    numbers = _as_numbers(column)
    if numbers is None:
        codes = as_levels(column).factorize(use_na_sentinel=False)[0]
        return np.minimum(np.argsort(np.argsort(-np.bincount(codes)))[codes], _MAX_LEVELS)
    distinct, codes, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    # Counting both ends of a value's ranks gives a frequent value a bin of its own.
    ends = np.cumsum(counts)
    bins = n_bins * (ends - counts) // len(codes) + n_bins * (ends - 1) // len(codes)
    return np.unique(np.where(np.isnan(distinct), -1, bins), return_inverse=True)[1][codes]


def explained_spread(values: Array, cells: Array, n_given: int = 1) -> float:
    """The root mean square of the cells' means of centred (n, K) values, less what chance gives.

    The values were centred in `n_given` groups, which the cells subdivide.
    """
    counts = np.bincount(cells)
    n_cells = np.count_nonzero(counts)
    if n_cells == len(values):
        return 0.0
    between = np.sum(_cell_sums(values, cells) ** 2 / np.maximum(counts, 1)[:, None])
    chance = (np.sum(values**2) - between) * (n_cells - n_given) / (len(values) - n_cells)
    return float(np.sqrt(max(between - chance, 0) / values.size))


def rank_partners(explanation: Any, feature: str | int) -> pd.Series:
    names = explanation.feature_names
    position = find_feature(feature, names, "feature")
    if not len(explanation):
        raise ValueError("The explanation has no rows to find interactions in.")
    if explanation.has_interactions:
        pairs = explanation.values[:, position] + explanation.values[:, :, position]
        strengths = np.abs(pairs).reshape(len(pairs), len(names), -1).mean(axis=(0, 2))
    else:
        sample = explanation[sample_rows(len(explanation), _MAX_ROWS)]
        values, data = sample._by_feature(), sample.feature_values()
        for group in np.flatnonzero(data.isna().all()):  # With no one value, its effect stands in.
            if group != position:
                data.isetitem(group, values[:, group, 0])
        strengths = _estimated_interactions(values[:, position], data, position)
    ranking = pd.Series(strengths, index=names, name="strength").drop(names[position])
    return ranking.sort_values(ascending=False, kind="stable")


def find_feature(feature: Any, names: list[str], parameter: str) -> int:
    positions = find_columns(feature, names, parameter)
    if len(positions) != 1:
        raise ValueError(f"{parameter} must be one feature's name or position; got {feature!r}.")
    return positions[0]


def _estimated_interactions(values: Array, data: pd.DataFrame, feature: int) -> Array:
    """How much of a feature's (n, K) attributions each column explains, beyond its own value."""
    own = data.iloc[:, feature]
    rest = _beyond_own_effect(values, own)
    if np.abs(rest).max() <= _ROUNDING * np.abs(values).max():
        return np.zeros(data.shape[1])
    n_bins = int(np.clip(np.cbrt(len(values)) / 2, 2, 8))
    ranges = bin_codes(own, n_bins)
    rest = rest - _cell_means(rest, ranges)
    n_ranges = ranges.max() + 1
    cells = (bin_codes(column, n_bins) * n_ranges + ranges for _, column in data.items())
    return np.array([explained_spread(rest, cell, n_ranges) for cell in cells])


def _beyond_own_effect(values: Array, own: pd.Series) -> Array:
    """What a piecewise linear curve leaves. A trend left in would be credited to correlates."""
    if (numbers := _as_numbers(own)) is None:
        return values - _cell_means(values, as_levels(own).factorize(use_na_sentinel=False)[0])
    pieces = bin_codes(own, int(np.sqrt(len(own)) / 2) + 1)
    values = values - _cell_means(values, pieces)
    x = np.where(np.isfinite(numbers), numbers, 0.0)[:, None]
    x = x - _cell_means(x, pieces)
    spread = _cell_means(x * x, pieces)
    return values - x * _cell_means(x * values, pieces) / np.where(spread > 0, spread, 1)


def _cell_means(values: Array, cells: Array) -> Array:
    """Each row's cell's mean, (n, K)."""
    return _cell_sums(values, cells)[cells] / np.bincount(cells)[cells, None]


def _cell_sums(values: Array, cells: Array) -> Array:
    return np.column_stack([np.bincount(cells, column) for column in values.T])


def _as_numbers(column: pd.Series) -> Array | None:
    """Numbers and times as floats; None for levels."""
    column = column.infer_objects()
    if column.dtype.kind in "mM":
        column = (column - column.min()).dt.total_seconds()
    return column.to_numpy(np.float64, na_value=np.nan) if column.dtype.kind in "iuf" else None
