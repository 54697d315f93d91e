"""Any table as a matrix of numbers, for measuring and modelling it."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
import pandas as pd

from sklearn_xai._data.background import Background
from sklearn_xai._data.bins import is_numeric_matrix
from sklearn_xai._data.table import Table, level_column
from sklearn_xai._utils.memory import check_fits
from sklearn_xai._utils.types import Array


class Cells:
    """Numbers stay, with NaN for what is not finite, and categories become codes.

    The code of a missing category is 0, and that of an unseen one is NaN.
    """

    def __init__(self, background: Background, categorical: Collection[int] = ()) -> None:
        table = background.table
        check_fits(table.native.shape, "The dense background", "Lower max_background.")
        if is_numeric_matrix(table):  # Its columns need not be looked at one by one.
            self.is_whole = np.full(table.n_columns, table.native.dtype.kind != "f")
            others = []
        else:
            columns = range(table.n_columns)
            self.is_whole = np.array([table.column(j).dtype.kind in "iu" for j in columns])
            others = [j for j in columns if not table.is_numeric(j)]
        self.levels = {
            j: pd.Index(
                level_column(table, j).dropna().astype(object).unique(), object, tupleize_cols=False
            )
            for j in sorted({*categorical, *others})
        }
        self.is_numeric = ~np.isin(np.arange(table.n_columns), list(self.levels))
        self.background = self(table)
        mass = background.weights[:, None] * ~np.isnan(self.background)
        mass /= np.maximum(mass.sum(axis=0), 1e-300)
        self.means = np.nansum(mass * self.background, axis=0)
        scales = np.sqrt(np.nansum(mass * (self.background - self.means) ** 2, axis=0))
        self.scales = np.where(scales > 1e-12 * np.abs(self.means), scales, 1.0)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """Enough to encode and perturb tables, from `is_whole`, `is_numeric` and `levels`."""
        cells = object.__new__(cls)
        vars(cells).update(fields)
        return cells

    def __call__(self, table: Table) -> Array:
        cells = self.with_infinities(table)
        return np.where(np.isinf(cells), np.nan, cells)

    def with_infinities(self, table: Table) -> Array:
        if is_numeric_matrix(table):
            cells = table.to_numpy().astype(np.float64)
        else:
            cells = np.empty((len(table), table.n_columns))
            for j in np.flatnonzero(self.is_numeric).tolist():
                cells[:, j] = table.numbers(j)
        for j, levels in self.levels.items():
            column = level_column(table, j)
            codes = levels.get_indexer(column.astype(object)) + 1.0
            cells[:, j] = np.where(column.isna(), 0, np.where(codes, codes, np.nan))
        return cells

    def perturb(self, table: Table, columns: Array, numbers: Array) -> Table:
        """Put numbers (n, len(columns)) into a table. Integer columns stay so, by rounding."""
        pairs = zip(columns.tolist(), numbers.T, strict=True)
        return table.with_numbers({j: new.round() if self.is_whole[j] else new for j, new in pairs})
