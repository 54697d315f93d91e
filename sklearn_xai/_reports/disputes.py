"""Choosing a few unlike rows on which the models' predictions differ most."""

import numpy as np

from sklearn_xai._data.table import Table
from sklearn_xai._explainers.dependence.axes import ordered_values
from sklearn_xai._utils.types import Array

N_DISPUTED = 3
_CANDIDATES, _USUAL_ROWS = 100, 100
_LEAST_DISTANCE = 0.4
"""Rows are near-copies if they are closer than this share of the distance between usual rows."""


def disputed(table: Table, rows: Array, gaps: Array) -> Array:
    """Positions in `rows` of the widest `gaps`, skipping a row that is much like an earlier one."""
    order = np.argsort(-gaps, kind="stable")[:_CANDIDATES]
    order = order[gaps[order] > 0]
    usual = np.random.default_rng(0).integers(len(table), size=_USUAL_ROWS)
    distances = _distances(table.take(np.append(usual, rows[order])))
    least = _LEAST_DISTANCE * distances[:_USUAL_ROWS, :_USUAL_ROWS].mean()
    chosen: list[int] = []
    for place in range(_USUAL_ROWS, len(distances)):
        if len(chosen) < N_DISPUTED and (distances[place, chosen] > least).all():
            chosen.append(place)
    return order[np.array(chosen, dtype=np.intp) - _USUAL_ROWS]


def _distances(table: Table) -> Array:
    """For each pair of rows, the number of columns in which they differ.

    Two numbers count in proportion if they are less than a standard deviation apart.
    """
    distances = np.zeros((len(table), len(table)))
    columns = np.unique(table.native.nonzero()[1]) if table.is_sparse else range(table.n_columns)
    for position in columns:
        codes, numbers = table.codes(position), ordered_values(table.column(position))
        differences = (codes[:, None] != codes).astype(np.float64)
        if numbers is not None and np.isfinite(numbers).any() and differences.any():
            numbers = np.where(np.isfinite(numbers), numbers, np.nan)
            spread = np.nanstd(numbers) or 1.0
            differences = np.fmin(differences, np.abs(numbers[:, None] - numbers) / spread)
        distances += differences
    return distances
