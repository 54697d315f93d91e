"""Permutations that keep a feature's dependence on the other features.

Each feature or group is regressed on the rest of the table: linearly, and then on nonlinear terms
where the residuals call for them. Rows with about the same conditional mean then trade its values.
Values are only ever moved between rows, so they stay valid, and a parsed model predicts the new
rows as quickly as after a plain shuffle.

A trade is accepted by Metropolis' rule, as in the conditional permutation test of Berrett, Wang,
Barber and Samworth (2020). Without that rule the gaps between neighbours would add noise to the
feature, and a near copy of a useful feature would seem to matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.ndimage import uniform_filter1d
from scipy.special import chdtrc, ndtri
from sklearn.linear_model import RidgeCV

from sklearn_xai._data.table import Table, holds_identifiers, level_column, ranks
from sklearn_xai._utils.compile import kernel
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.memory import check_fits
from sklearn_xai._utils.types import Array

_VALUE, _MEAN, _VARIANCE = range(3)
_MAX_LEVELS = 100
_MIN_LEVEL_ROWS = 3
_HEAVY_KURTOSIS = 9
_LEAST_VARIANCE = 1e-8
_N_BINS = 8
_EDGES = ndtri(np.arange(1, _N_BINS) / _N_BINS)
_PENALTIES = np.logspace(-2, 4, 7)
_LOCAL_ROWS = 25
_FALSE_ALARMS = 0.01
_MAX_NONLINEAR_INPUTS = 12
_MAX_LINEAR_MEANS = 4
_N_SWEEPS = 6
_N_NEIGHBOURS = 12


@dataclass(frozen=True)
class Conditionals:
    """Each group's values, with their means and variances given the other groups."""

    moments: Sequence[Array]
    """For each group, (n_rows, k, 3): these three, along k axes with uncorrelated residuals."""

    @classmethod
    def of(cls, table: Table, groups: Sequence[Sequence[int]], workers: Workers) -> Self:
        """Regress each group on the others. The target plays no part, so all rows can be used."""
        design, owners = _design(table, groups)
        residuals = _linear_residuals(design, owners)
        inputs = _nonlinear_inputs(design, owners, residuals)
        items = ((owners == group, columns) for group, columns in enumerate(inputs))
        fit = partial(_moments, design, residuals)
        return cls(list(workers.map(fit, items, len(groups), label="Conditioning")))

    def take(self, rows: Array) -> Self:
        return type(self)([each[rows] for each in self.moments])

    def permutations(self, group: int, n_repeats: int, seed: int) -> Array:
        """For each repeat, the row (n_repeats, n_rows) from which each row takes the group."""
        moments = self.moments[group]
        means = moments[..., _MEAN]
        rng, n_rows = np.random.default_rng([seed, group]), len(means)
        sources = np.tile(np.arange(n_rows), (n_repeats, 1))
        for _ in range(_N_SWEEPS):
            # Ties are broken at random, since the table's own order may follow the target.
            order = rng.permutation(n_rows)
            position = means[order] @ rng.normal(size=means.shape[1])
            order = order[np.argsort(position, kind="stable")]
            for repeat in sources:
                steps = rng.integers(_N_NEIGHBOURS + 1, size=n_rows)
                _trade(moments, order, steps, rng.standard_exponential(n_rows), repeat)
        return sources


@kernel
def _trade(moments: Array, order: Array, steps: Array, limits: Array, sources: Array) -> None:
    """Offer each row a trade with the one that lies `steps` further along `order`.

    With Gaussian residuals, a trade lowers the log likelihood by the product of the differences
    in value and in mean, over the variance. To first order, that holds in any exponential family.
    """
    for place in range(len(order)):
        one, other = order[place], order[(place + steps[place]) % len(order)]
        cost = 0.0
        for k in range(moments.shape[1]):
            values = moments[sources[one], k, _VALUE] - moments[sources[other], k, _VALUE]
            means = moments[one, k, _MEAN] - moments[other, k, _MEAN]
            variance = (moments[one, k, _VARIANCE] + moments[other, k, _VARIANCE]) / 2
            cost += values * means / variance
        if cost < limits[place]:
            sources[one], sources[other] = sources[other], sources[one]


def _design(table: Table, groups: Sequence[Sequence[int]]) -> tuple[Array, Array]:
    """The table as standardised numbers (n_rows, q), and the group of each of those columns."""
    remedy = "Select fewer features or rows, or leave conditional off."
    check_fits((8, max(len(table), table.n_columns), table.n_columns), "The regressions", remedy)
    blocks = [np.hstack([_encode(table, column) for column in columns]) for columns in groups]
    owners = np.repeat(np.arange(len(groups)), [block.shape[1] for block in blocks])
    check_fits((8, max(len(table), len(owners)), len(owners)), "The regressions", remedy)
    return np.hstack(blocks), owners


def _encode(table: Table, position: int) -> Array:
    """A number and whether it is missing, or the indicators of a category's frequent levels."""
    column = level_column(table, position).infer_objects()
    if column.dtype.kind not in "iufmM" or holds_identifiers(column):
        codes = column.factorize(use_na_sentinel=False)[0]
        counts = np.bincount(codes)
        levels = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
        is_kept = counts[levels] >= min(_MIN_LEVEL_ROWS, int(counts.max()))
        return _standardised(codes[:, None] == levels[is_kept])
    is_known = column.notna().to_numpy()
    numbers = np.zeros((len(column), 1))
    if is_known.any():
        numbers[is_known] = _scores(column[is_known])
    return numbers if is_known.all() else np.hstack([numbers, _standardised(is_known[:, None])])


def _scores(column: pd.Series) -> Array:
    """Standardised numbers (n, 1). Dates, and numbers with outliers, keep only their ranks."""
    if column.dtype.kind in "iuf":
        with np.errstate(invalid="ignore", over="ignore"):
            scores = _standardised(column.to_numpy(dtype=np.float64)[:, None])
        if 0 < np.mean(scores**4) < _HEAVY_KURTOSIS:
            return scores
    return _standardised(ndtri(ranks(column) / (len(column) + 1))[:, None])


def _standardised(columns: Array) -> Array:
    """Columns of mean zero and variance one. A constant one becomes zero."""
    shifted = np.subtract(columns, columns[0], dtype=np.float64)
    spread = shifted.std(axis=0)
    return (shifted - shifted.mean(axis=0)) / np.where(spread > 0, spread, 1)


def _linear_residuals(design: Array, owners: Array) -> Array:
    """What a ridge regression on the other groups leaves of each column.

    All these regressions come from one inverse, P, of the correlation matrix: the residuals of
    the columns g are `design @ P[:, g] @ inv(P[g, g])`. The penalty matters only where there are
    nearly as many columns as rows.
    """
    n_rows, width = design.shape
    penalty = (width / n_rows) ** 2 + _LEAST_VARIANCE
    precision = np.linalg.inv(design.T @ design / n_rows + penalty * np.eye(width))
    residuals = design @ precision
    for group in np.unique(owners):
        own = np.flatnonzero(owners == group)
        residuals[:, own] = residuals[:, own] @ np.linalg.inv(precision[np.ix_(own, own)])
    return residuals


def _nonlinear_inputs(design: Array, owners: Array, residuals: Array) -> list[Array]:
    """For each group, the other columns on which its residuals or their sizes still depend.

    Each column is cut into bins, and a chi-squared test compares the bins' means. The sizes
    reveal interactions, such as a product of two columns, and changes of spread.
    """
    n_rows, width = design.shape
    bins = np.digitize(design, _EDGES) + _N_BINS * np.arange(width)
    entries = np.ones(bins.size), bins.ravel(), width * np.arange(n_rows + 1)
    members = sparse.csr_array(entries, shape=(n_rows, _N_BINS * width)).T
    counts = np.maximum(members.sum(axis=1), 1)[:, None]
    statistics = np.zeros((width, width))
    for left in (residuals, np.abs(residuals)):
        by_bin = (members @ _standardised(left)) ** 2 / counts
        statistics = np.maximum(statistics, by_bin.reshape(width, _N_BINS, width).sum(axis=1))

    inputs = []
    for group in np.unique(owners):
        own = owners == group
        strength = np.where(own, 0, statistics[:, own].max(axis=1))
        strongest = np.argsort(-strength, kind="stable")[:_MAX_NONLINEAR_INPUTS]
        pvalues = chdtrc(_N_BINS - 1, strength[strongest])
        inputs.append(strongest[pvalues < _FALSE_ALARMS / (width * own.sum())])
    return inputs


def _moments(design: Array, residuals: Array, item: tuple[Array, Array]) -> Array:
    """One group's entry in `Conditionals`, from its columns and its nonlinear inputs."""
    own, inputs = item
    values, left = design[:, own], residuals[:, own]
    if len(inputs):
        features = np.hstack([design[:, inputs], (values - left)[:, :_MAX_LINEAR_MEANS]])
        # The mean of a number's size describes its spread. An indicator's size tells nothing new.
        is_number = [len(np.unique(column)) > 2 for column in values.T]
        sizes = _standardised(np.abs(values[:, is_number]))
        values, left = np.hstack([values, sizes]), np.hstack([left, sizes])
        left -= _smooth_fit(features, left)
    axes = np.linalg.eigh(left.T @ left)[1]
    values, left = values @ axes, left @ axes
    means, variances = values - left, np.empty_like(left)
    # A row's variance is the mean squared residual of the rows with the nearest means.
    for k, order in enumerate(np.argsort(means, axis=0).T):
        variances[order, k] = uniform_filter1d(np.square(left[order, k]), _LOCAL_ROWS)
    return np.stack([values, means, np.maximum(variances, _LEAST_VARIANCE)], axis=-1)


def _smooth_fit(features: Array, targets: Array) -> Array:
    """A ridge regression's fit on the features' piecewise linear terms and their products."""
    first, second = np.triu_indices(features.shape[1])
    hinges = np.maximum(features[..., None] - _EDGES, 0).reshape(len(features), -1)
    terms = np.hstack([features, hinges, features[:, first] * features[:, second]])
    ridge = RidgeCV(_PENALTIES, alpha_per_target=True).fit(terms, targets)
    return ridge.predict(terms).reshape(targets.shape)
