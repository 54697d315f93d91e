"""Rows and masks that reach rare combinations of values, where a step might mix its columns."""

import numpy as np

from sklearn_xai._data.table import Table, level_column
from sklearn_xai._utils.types import Array

N_VALUES = 53
"""How many values stand for a column. `all_pairs` needs a prime number."""
N_EXTREMES = 6
"""How many of those are extreme or missing values."""
_MAX_LEVEL_ROWS = 512
_MAX_DENSE_COLUMNS = 256


def is_wide_and_sparse(table: Table) -> bool:
    return table.n_columns > max(table.cells_per_row, _MAX_DENSE_COLUMNS)


def spanning_rows(table: Table) -> Table:
    """`N_VALUES` made-up rows in which each column runs through its range, or through its levels.

    The first `N_EXTREMES` have the least values, the greatest, the missing ones, and mixes of
    those. The least level is the rarest, and the greatest is the most common. A wide sparse
    table gives real rows instead, as made-up ones would have an entry in every column.
    """
    rng = np.random.default_rng(0)
    if is_wide_and_sparse(table):
        return table.take(rng.integers(len(table), size=N_VALUES))
    rows = np.empty((N_VALUES, table.n_columns), dtype=np.intp)
    for position in range(table.n_columns):
        ordered, missing = _rows_by_value(table, position)
        spread = np.linspace(0, len(ordered) - 1, N_VALUES - N_EXTREMES).round().astype(int)
        rows[:2, position] = ordered[[0, -1]]
        rows[2, position] = missing[0] if len(missing) else ordered[len(ordered) // 2]
        rows[N_EXTREMES:, position] = rng.permutation(ordered[spread])
    chosen = rng.integers(3, size=(N_EXTREMES - 3, table.n_columns))
    rows[3:N_EXTREMES] = np.take_along_axis(rows, chosen, axis=0)
    return table.gather(rows)


def rows_of_many_levels(table: Table) -> Table:
    """A row for each level, the rarest first, of the columns that `spanning_rows` cannot cover."""
    rows = [np.arange(0)]
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind == "O" and not table.is_numeric(position):
            levels = _rows_by_value(table, position)[0]
            if len(levels) > N_VALUES - N_EXTREMES:
                rows.append(levels[:_MAX_LEVEL_ROWS])
    return table.take(np.unique(np.concatenate(rows)))


def new_value_masks(pool: Table, columns: Array) -> tuple[Array, Array]:
    """For the rows below the spanning ones in `pool`, masks of the values that those lack.

    A row has a mask of all its new values in `columns`. Nearly all values of a continuous column
    are new, so each that is also outside its column's range has a mask of its own. Return each
    mask's row, and the masks.
    """
    codes = pool.all_codes()[:, columns]
    is_new = np.ones((len(pool) - N_VALUES, len(columns)), dtype=bool)
    for spanning in codes[:N_VALUES]:
        is_new &= codes[N_VALUES:] != spanning
    is_outside = is_new.copy()
    for place in np.flatnonzero(is_new.any(axis=0)):
        column = pool.column(int(columns[place])).infer_objects()
        if column.dtype.kind in "iufmM":
            is_inside = column.between(column[0], column[1]).to_numpy(bool, na_value=False)
            is_outside[:, place] &= ~is_inside[N_VALUES:]
    counts = is_new.sum(axis=1)
    partly_new = np.flatnonzero((counts > 0) & (counts < len(columns)))
    rows, places = np.nonzero(is_outside & (counts > 1)[:, None])
    alone = places[:, None] == np.arange(len(columns))
    return np.append(partly_new, rows), np.vstack([is_new[partly_new], alone])


def all_pairs(n_columns: int) -> Array:
    """For `gather` on spanning rows: in any two columns, each value meets each other value.

    This is an orthogonal array. Columns are told apart by the digits of their positions in base
    `N_VALUES`, with a block of rows for each digit.
    """
    start, slope = np.indices((N_VALUES, N_VALUES)).reshape(2, -1, 1)
    positions, blocks = np.arange(n_columns), []
    while positions.any():
        blocks.append((start + slope * positions) % N_VALUES)
        positions = positions // N_VALUES
    return np.vstack(blocks)


def binary_digits(n_columns: int) -> Array:
    """Masks (n_digits, n_columns) whose columns spell out their positions in binary."""
    digits = np.arange((n_columns - 1).bit_length())
    return (np.arange(n_columns) >> digits[:, None]) & 1 == 1


def separating_masks(n_columns: int, rng: np.random.Generator) -> Array:
    """A few masks, among which any column is once chosen without any given other column."""
    masks = binary_digits(n_columns)[:, rng.permutation(n_columns)]
    return np.vstack([masks, ~masks])


def _rows_by_value(table: Table, position: int) -> tuple[Array, Array]:
    """A row for each distinct value of a column, in order, and the rows that have no value."""
    column = level_column(table, position).infer_objects()
    is_missing = column.isna().to_numpy()
    known, missing = np.flatnonzero(~is_missing), np.flatnonzero(is_missing)
    if not len(known):
        return missing[:1], missing
    if column.dtype.kind in "iufmM":
        values = column.to_numpy()[known]
        order = values.argsort()
        is_new = np.append(True, values[order[1:]] != values[order[:-1]])
        return known[order[is_new]], missing
    codes = column.factorize()[0][known]
    counts = np.bincount(codes)
    rows = np.empty(len(counts), dtype=np.intp)
    rows[codes] = known
    return rows[counts.argsort(kind="stable")], missing
