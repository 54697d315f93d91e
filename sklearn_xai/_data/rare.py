"""A weighted sample for importances, which keeps what is rare.

A flag in one row of a thousand can have the largest mean effect, and a plain sample of a hundred
rows would usually lack it. So rare and extreme rows are drawn more often, and each drawn row is
weighted by the inverse of its chance (Horvitz and Thompson), which keeps means right.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from sklearn_xai._data.background import Background, draw_rows
from sklearn_xai._data.table import Table
from sklearn_xai._utils.scaling import as_float32
from sklearn_xai._utils.types import Array, Rows

_SAFE_COUNT = 8
"""A plain sample hardly ever lacks a value of which it expects this many rows."""
_MAX_NUMERIC_LEVELS = 100
_MAX_FLAGS = 300
_POOL_ROWS = 2000, 50_000
"""The fewest and the most rows that `pool_size` gives."""
_POOL_CELLS = 2**21


def pool_size(table: Table) -> int:
    """How many rows are cheap enough to keep and to predict, to draw the sample from."""
    return int(np.clip(_POOL_CELLS // max(table.cells_per_row, 1), *_POOL_ROWS))


def sample_with_rare(
    table: Table, weights: Array | None, size: int, rng: np.random.Generator
) -> Background:
    """About `size` rows, with every rare flag, level and tail; all rows if there are no more."""
    rows, shares = draw_with_rare(table, weights, size, rng)
    return Background(table.take(rows), shares)


def draw_with_rare(
    table: Table,
    weights: Array | None,
    size: int,
    rng: np.random.Generator,
    predict: Callable[[Rows], Array] | None = None,
) -> tuple[Array, Array]:
    """The ascending positions of about `size` rows, and their weights, which sum to one.

    With `predict`, half of the draws follow how far a row's prediction is from the median.
    """
    mass = np.ones(len(table)) if weights is None else weights / weights.max()
    mass, rows = mass / mass.sum(), np.flatnonzero(mass)
    if len(rows) <= size:
        return rows, mass[rows]
    if predict is not None and len(rows) > pool_size(table):
        rows, mass = draw_with_rare(table, mass, pool_size(table), rng)
    else:
        mass = mass[rows]
    table = table if len(rows) == len(table) else table.take(rows)

    chances, distances = mass, np.zeros(len(rows))
    if predict is not None:
        # Rounding keeps the draws from depending on a parallel sum's last bits.
        predictions = as_float32(predict(table.native)).astype(np.float64)
        distances = np.abs(predictions - np.median(predictions, axis=0)).sum(axis=1)
        if 0 < (mean := mass @ distances) < np.inf:
            chances = mass * (1 + distances / mean) / 2

    # Where there are too many rare values, flags come first, and then those that move predictions.
    members, n_in_column = _rare_values(table, mass, _SAFE_COUNT / size)
    excess = np.abs(members @ (mass * (distances - mass @ distances)))
    n_flags = min(np.count_nonzero(n_in_column == 1), _MAX_FLAGS)
    chosen = np.lexsort((-excess, n_in_column))[: max(size // 4, n_flags)]
    # Each chosen value is a stratum. A row with several of them goes to the rarest one's.
    strata = np.zeros(len(rows), dtype=np.intp)
    for number in chosen[np.argsort(-np.diff(members.indptr)[chosen], kind="stable")]:
        strata[members.indices[members.indptr[number] : members.indptr[number + 1]]] = number + 1

    # `expected` is each row's chance to be drawn. Any excess over 1 goes to the other rows.
    expected, n_draws = chances, size - min(len(chosen) // 2, size // 8)
    for _ in range(10):
        expected = np.minimum(expected * n_draws / expected.sum(), 1)
    # A systematic draw along the strata gives each the whole number of rows that it expects.
    totals = np.bincount(strata, expected)[strata]
    expected = expected / totals * np.maximum(totals.round(), 1)
    order = np.lexsort((rng.random(len(rows)), distances, strata))
    drawn, shares = draw_rows(order, expected, round(expected.sum()), rng)
    shares = shares * mass[drawn] / expected[drawn]
    order = np.argsort(drawn)
    return rows[drawn[order]], shares[order] / shares.sum()


def _rare_values(table: Table, mass: Array, limit: float) -> tuple[sparse.csr_array, Array]:
    """Which rows have each value that holds less than `limit` of the mass, (n_values, n_rows).

    Also, for each such value, how many there are in its column. A numeric column with many
    distinct values has the parts of its tails as values, and a sparse one has "not zero".
    """
    if table.is_sparse:
        stored = sparse.csr_array((table.native != 0).T)
        shares = stored @ mass
        rare = np.flatnonzero((shares > 0) & (shares < limit))
        return stored[rare], np.ones(len(rare), dtype=np.intp)
    # The tails are cut at ranks that are a quarter of each other, down to the last row.
    cuts = np.unique((min(limit, 0.1) * len(table) / 4.0 ** np.arange(1, 12)).astype(np.intp) + 1)
    all_rows, all_values, counts, n_values = [], [], [], 0
    for column in range(table.n_columns):
        ascending = np.empty(0)
        if table.is_numeric(column):
            numbers = table.numbers(column)
            ascending = np.sort(numbers[~np.isnan(numbers)])
        if np.count_nonzero(ascending[1:] != ascending[:-1]) > _MAX_NUMERIC_LEVELS:
            low = ascending.take(cuts, mode="clip")
            high = ascending.take(len(ascending) - 1 - cuts, mode="clip")
            rows = np.flatnonzero(~((numbers >= low[-1]) & (numbers <= high[-1])))
            codes = np.searchsorted([*low, *high[::-1], np.inf], numbers[rows])  # NaN comes last.
        else:
            rows, codes = np.arange(len(table)), table.codes(column)
        shares = np.bincount(codes, mass[rows])
        is_rare = (shares > 0) & (shares < limit)
        kept = is_rare[codes]
        all_rows.append(rows[kept])
        all_values.append(np.cumsum(is_rare)[codes[kept]] - 1 + n_values)
        counts.append(int(is_rare.sum()))
        n_values += counts[-1]
    places = np.concatenate(all_values), np.concatenate(all_rows)
    members = sparse.csr_array((np.ones(len(places[0])), places), shape=(n_values, len(table)))
    return members, np.repeat(counts, counts)
