"""A small background whose rows and weights are chosen to stand for a whole table.

A SHAP value is a mean over the background, so a small background should have the table's mean for
every function that the model might compute from a row. Each row is placed at a point, such that
rows which the model treats alike are close. Rows and weights are then chosen to minimise the
maximum mean discrepancy from the table under a Gaussian kernel. This is known as sequential
Bayesian quadrature. It needs one prediction for each row, and nothing else of the model.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from sklearn_xai._data.background import MAX_PREDICTED, Background, draw_rows
from sklearn_xai._data.bins import is_numeric_matrix
from sklearn_xai._data.table import Table
from sklearn_xai._utils.batches import BATCH_CELLS, CACHE_CELLS, batch_size, batches
from sklearn_xai._utils.types import Array, Rows

_CANDIDATES_PER_ROW = 10
_MAX_COLUMNS = 48
_MAX_COMPONENTS = 3
_N_BINS = 32
_FEW_ROWS = 20
"""A bin or a level with about this many rows says little about its effect."""
_NUGGET = 0.02
"""What is added to the kernel's diagonal, as in ridge regression. It keeps the weights even."""
_LEAST_WEIGHT = 1e-6


def matched_background(
    table: Table,
    weights: Array | None,
    size: int,
    rng: np.random.Generator,
    predict: Callable[[Rows], Array],
) -> Background:
    """At most `size` rows, with weights under which they resemble all rows to the model."""
    mass = np.ones(len(table)) if weights is None else weights
    if size >= np.count_nonzero(mass):
        return Background.of(table, weights)
    rows, mass = draw_rows(rng.permutation(len(table)), mass, MAX_PREDICTED, rng)
    pool = table.take(rows)
    outputs = _standardised(predict(pool.native), mass)
    points = _place_rows(pool, _principal_components(outputs, mass), mass)

    # Extreme predictions are favoured, since no other rows could make up for them.
    chances = mass * (1 + np.square(outputs).sum(axis=1))
    candidates, _ = draw_rows(np.arange(len(pool)), chances, _CANDIDATES_PER_ROW * size, rng)

    # The constant makes the weights sum to one, and the linear term matches the mean prediction.
    constant, linear = 100, 10 * outputs[candidates] @ outputs[candidates].T
    kernel = _gaussian_kernel(points[candidates], points[candidates]) + constant + linear
    kernel[np.diag_indices_from(kernel)] += _NUGGET
    means = _kernel_means(points[candidates], points, mass) + constant + _NUGGET * mass[candidates]
    chosen, shares = _choose_rows(kernel, means, size)

    rows = rows[candidates[chosen]]
    order = np.argsort(rows)
    return Background(table.take(rows[order]), shares[order])


def _standardised(predictions: Array, mass: Array) -> Array:
    """Centred outputs, all with the same variance, whose variances sum to at most one."""
    largest = np.abs(predictions).max(axis=0)
    outputs = predictions.astype(np.float64) / np.where(largest > 0, largest, 1)
    outputs -= mass @ outputs
    deviations = np.sqrt(mass @ outputs**2)
    outputs /= np.where(deviations > 1e-12, deviations, np.inf) * np.sqrt(outputs.shape[1])
    # Rounding keeps the choice from depending on a parallel sum's last bits.
    return outputs.round(6)


def _principal_components(outputs: Array, mass: Array) -> Array:
    """The few directions in which the outputs vary most. Two classes have only one."""
    variances, directions = np.linalg.eigh((outputs.T * mass) @ outputs)
    n_kept = np.clip(np.count_nonzero(variances > 1e-3), 1, _MAX_COMPONENTS)
    return outputs @ directions[:, ::-1][:, :n_kept]


def _place_rows(table: Table, outputs: Array, mass: Array) -> Array:
    """A point for each row. The points are centred, and two of them are typically one apart.

    The coordinates are the terms and the residual of an additive fit to the outputs, and each
    column's rank, which stands for its interactions and counts more where its term is large.
    """
    columns = _as_numbers(table, outputs[:, 0])
    columns = columns[:, _most_correlated(columns, outputs)]
    columns = columns.toarray() if sparse.issparse(columns) else columns
    ranks, bins = zip(*(_ranks_and_bins(column, mass) for column in columns.T), strict=True)

    effects, residuals = np.zeros((len(bins), *outputs.T.shape)), outputs.T.copy()
    # Backfitting, with a mean for each bin. Short steps let correlated columns share an effect.
    for step in (0.5, 0.5, 0.5, 1.0):
        for codes, terms in zip(bins, effects, strict=True):
            totals = np.bincount(codes, mass) + _FEW_ROWS / len(mass)
            for term, residual in zip(terms, residuals, strict=True):
                change = step * (np.bincount(codes, mass * residual) / totals)[codes]
                term += change
                residual -= change

    sizes = np.sqrt(np.einsum("jki,jki,i->j", effects, effects, mass))
    scales = np.sqrt(sizes * (sizes @ sizes) / (sizes.sum() or 1))
    # The residual counts half, as much of it is noise that the model has memorised.
    points = np.vstack([*effects, residuals / 2, np.array(ranks) * scales[:, None]]).T
    points -= mass @ points
    return points / (np.sqrt(2 * (mass @ points**2).sum()) or 1)


def _as_numbers(table: Table, output: Array) -> Any:
    """A matrix in which each frequent level of a category is replaced by its mean output."""
    if is_numeric_matrix(table):
        return table.native
    columns = np.empty((table.n_columns, len(table)))
    for position in range(table.n_columns):
        if table.is_numeric(position):
            columns[position] = table.numbers(position)
        else:
            codes = table.codes(position)
            counts, sums = np.bincount(codes)[codes], np.bincount(codes, output)[codes]
            columns[position] = np.where(counts > _FEW_ROWS, sums / counts, 0)
    return columns.T


def _most_correlated(columns: Any, outputs: Array) -> Array:
    """The positions of a bounded number of columns, judged on as many rows as make a batch."""
    if columns.shape[1] <= _MAX_COLUMNS:
        return np.arange(columns.shape[1])
    some = slice(batch_size(columns.size / len(outputs), BATCH_CELLS, least=256))
    columns, outputs = columns[some].astype(np.float64), outputs[some] - outputs[some].mean(axis=0)
    if sparse.issparse(columns):
        columns = sparse.csr_array(columns)
    values = columns.data if sparse.issparse(columns) else columns
    values[~(np.abs(values) < 1e100)] = 0
    variances = (columns * columns).mean(axis=0) - columns.mean(axis=0) ** 2
    scores = np.square(columns.T @ outputs).sum(axis=1) / np.where(variances > 0, variances, np.inf)
    return np.sort(np.argsort(-scores.astype(np.float32), kind="stable")[:_MAX_COLUMNS])


def _ranks_and_bins(column: Array, mass: Array) -> tuple[Array, Array]:
    """A column's standardised ranks, and its bins. Missing values come last, in a bin of theirs."""
    values, codes = np.unique(column, return_inverse=True)
    shares = np.bincount(codes, mass)
    quantiles = shares.cumsum() - shares / 2
    # Quantiles alone would lump together the tail of a column that is mostly zero.
    of_distinct = np.arange(len(values)) * (_N_BINS // 4) // len(values)
    bins = (quantiles * _N_BINS + 1e-9).astype(np.intp) + of_distinct + np.isnan(values)
    deviation = np.sqrt(shares @ (quantiles - 0.5) ** 2)
    return (quantiles[codes] - 0.5) / np.maximum(deviation, 1e-3), bins[codes]


def _gaussian_kernel(first: Array, second: Array) -> Array:
    exponents = first @ second.T
    exponents -= np.square(first).sum(axis=1)[:, None] / 2
    exponents -= np.square(second).sum(axis=1) / 2
    return np.exp(np.minimum(exponents, 0, out=exponents), out=exponents)


def _kernel_means(candidates: Array, points: Array, mass: Array) -> Array:
    """Each candidate's mean kernel with all points. Single precision halves the time."""
    candidates, points, mass = (array.astype(np.float32) for array in (candidates, points, mass))
    means = np.zeros(len(candidates))
    for block in batches(len(points), batch_size(len(candidates), CACHE_CELLS)):
        means += mass[block] @ _gaussian_kernel(points[block], candidates)
    return means


def _choose_rows(kernel: Array, means: Array, size: int) -> tuple[Array, Array]:
    """The candidates and positive weights w for which `w @ kernel @ w - 2 * w @ means` is small.

    Each step takes the candidate that lowers it most once all weights are fitted again. A pivoted
    Cholesky factor tracks what the chosen rows leave of each candidate's mean and variance.
    """
    chosen, factor, targets = np.empty(size, np.intp), np.zeros((size, len(means))), np.empty(size)
    residuals, variances = means.copy(), kernel.diagonal().copy()
    for step in range(size):
        variances = np.maximum(variances, _NUGGET)
        gains = residuals / np.sqrt(variances)
        gains[chosen[:step]] = -np.inf
        chosen[step] = best = gains.argmax()
        targets[step] = gains[best]
        factor[step] = (kernel[best] - factor[:, best] @ factor) / np.sqrt(variances[best])
        residuals -= targets[step] * factor[step]
        variances -= factor[step] ** 2
    design = factor[:, chosen]  # Fit the weights by least squares, with a lower bound on each.
    excess, _ = nnls(design, targets - _LEAST_WEIGHT * design.sum(axis=1), maxiter=100 * size)
    weights = excess + _LEAST_WEIGHT
    return chosen, weights / weights.sum()
