"""Tables that are NumPy arrays or sparse matrices."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_xai._data.columns import as_numbers
from sklearn_xai._data.table import Table, cast_if_faithful
from sklearn_xai._utils.compile import kernel
from sklearn_xai._utils.types import Array

_FEW_CELLS = 2**14
"""Up to this many cells, NumPy is fast enough, and no kernel has to be compiled."""


@kernel
def _mix_cells(pool: Array, first: Array, second: Array, from_first: Array, out: Array) -> None:
    for row in range(len(out)):
        one, other, chosen, cells = pool[first[row]], pool[second[row]], from_first[row], out[row]
        for column in range(len(cells)):
            a, b = one[column], other[column]
            cells[column] = a if chosen[column] else b


def mix_array(pool: Array, first: Array, second: Array, from_first: Array) -> Array:
    """`Table.mix` for an array. Many floats go through a kernel, which makes no temporaries."""
    if pool.dtype not in (np.float64, np.float32) or from_first.size <= _FEW_CELLS:
        return np.where(from_first, pool[first], pool[second])
    out = np.empty(from_first.shape, dtype=pool.dtype)
    _mix_cells(pool, first, second, from_first, out)
    return out


def _all_numbers(table: Table) -> Array:
    """Columns of any dtypes as numbers, or an error that names the one that holds none."""
    columns = (table.column(j).rename(name) for j, name in enumerate(table.names))
    return np.column_stack([as_numbers(column) for column in columns])


def _objects(column: pd.Series) -> Array:
    """A column as objects, with NaN in place of pandas' own markers for missing values."""
    if column.dtype == object:  # scikit-learn's encoders tell None from NaN.
        return column.to_numpy()
    return column.astype(object).where(column.notna(), np.nan).to_numpy()


class DenseTable(Table):
    """A two-dimensional NumPy array of any dtype."""

    def all_codes(self) -> Array:
        if self.native.dtype.kind in "biuf":  # Equal bits are equal numbers, and NaN equals NaN.
            return self.native.view(f"u{self.native.itemsize}")
        return super().all_codes()

    def column(self, position: int) -> pd.Series:
        return pd.Series(self.native[:, position])

    def stack(self, below: Self) -> Self:
        return type(self)(np.concatenate([self.native, below.native]))

    def gather(self, replacements: Array) -> Self:
        return type(self)(np.take_along_axis(self.native, replacements, axis=0))

    def mix(self, first: Array, second: Array, from_first: Array) -> Self:
        return type(self)(mix_array(self.native, first, second, from_first))

    def replace_columns(self, columns: Sequence[int], source: Self, replacements: Array) -> Self:
        out = self.native.astype(np.result_type(self.native, source.native))
        out[:, columns] = source.native[:, columns].take(replacements, axis=0)
        return type(self)(out)

    def with_numbers(self, numbers: Mapping[int, Array]) -> Self:
        dtype = self.native.dtype
        cast = {j: cast_if_faithful(values, dtype, rounding=True) for j, values in numbers.items()}
        out = self.native.astype(np.result_type(self.native, *{v.dtype for v in cast.values()}))
        for position, values in cast.items():
            out[:, position] = values
        return type(self)(out)

    def conform(self, other: Table) -> Self:
        kind, is_frame = self.native.dtype.kind, other.labels is not None
        if kind == "O" and is_frame:  # By column, or integers beside floats would become floats.
            values = np.column_stack([_objects(other.column(j)) for j in range(other.n_columns)])
        elif kind == "O":
            values = other.to_numpy().astype(object, copy=False)
        else:
            values = other.to_numpy()
            may_be_rounded = is_frame and kind in "iu" and values.dtype.kind == "f"
            if may_be_rounded or (kind in "biuf" and values.dtype.kind not in "biuf"):
                values = _all_numbers(other)
        return type(self)(cast_if_faithful(values, self.native.dtype))

    def to_numpy(self) -> Array:
        return self.native


class SparseTable(Table):
    """A CSR matrix. Stored zeros stay stored: to XGBoost, an absent entry is a missing one."""

    is_sparse = True

    @property
    def cells_per_row(self) -> int:
        # An entry has its place too, and is copied several times while rows are built.
        return min(self.n_columns, 8 * (1 + self.native.nnz // max(self.n_rows, 1)))

    def column(self, position: int) -> pd.Series:
        rows, values = self.stored(position)
        cells = np.zeros(self.n_rows, self.native.dtype)
        cells[rows] = values
        return pd.Series(cells)

    @cached_property
    def by_column(self) -> Any:
        """The same matrix as CSC. Finding one column of a CSR matrix would read them all."""
        return self.native.tocsc()

    def stored(self, position: int) -> tuple[Array, Array]:
        """The rows and the values of a column's stored entries."""
        entries = slice(*self.by_column.indptr[position : position + 2])
        return self.by_column.indices[entries], self.by_column.data[entries]

    def is_numeric(self, position: int) -> bool:
        return self.native.dtype.kind in "iuf"

    def codes(self, position: int) -> Array:
        (rows, values), codes = self.stored(position), np.zeros(self.n_rows, dtype=np.intp)
        codes[rows] = np.unique(values, return_inverse=True)[1] + 1
        return codes

    def stack(self, below: Self) -> Self:
        return type(self)(sparse.vstack([self.native, below.native], format="csr"))

    def gather(self, replacements: Array) -> Self:
        # Looking up the entries' numbers, not their values, tells a stored zero from an absent one.
        slots = type(self.native)(
            (np.arange(1, self.native.nnz + 1), self.native.indices, self.native.indptr),
            shape=self.native.shape,
        )
        columns = np.tile(np.arange(self.n_columns), len(replacements))
        found = np.asarray(slots[replacements.ravel(), columns]).reshape(replacements.shape)
        rows, columns = np.nonzero(found)
        values = self.native.data[found[rows, columns] - 1]
        return self._from_entries(len(replacements), [(values, rows, columns)])

    def mix(self, first: Array, second: Array, from_first: Array) -> Self:
        return self.mix_by_mask(first, second, from_first, np.arange(len(first)))

    def mix_by_mask(self, first: Array, second: Array, kept: Array, masks: Array) -> Self:
        entries = []
        for rows, wanted in ((first, True), (second, False)):
            stored = self.native[rows].tocoo()
            taken = kept[masks[stored.row], stored.col] == wanted
            entries.append((stored.data[taken], stored.row[taken], stored.col[taken]))
        return self._from_entries(len(first), entries)

    def replace_columns(self, columns: Sequence[int], source: Self, replacements: Array) -> Self:
        new = source.by_column[:, columns].tocsr()[replacements].tocoo()
        given = new.data, new.row, np.take(columns, new.col)
        return self._from_entries(self.n_rows, [self._entries_outside(columns), given])

    def _entries_outside(self, columns: Sequence[int]) -> tuple[Array, Array, Array]:
        """The values, rows and columns of the entries that are not in `columns`."""
        stored = self.native.tocoo()
        kept = ~np.isin(stored.col, columns)
        return stored.data[kept], stored.row[kept], stored.col[kept]

    def with_numbers(self, numbers: Mapping[int, Array]) -> Self:
        entries = [self._entries_outside(list(numbers))]
        for position, values in numbers.items():
            rows = np.flatnonzero(values)
            cast = cast_if_faithful(values[rows], self.native.dtype, rounding=True)
            entries.append((cast, rows, np.full(len(rows), position)))
        return self._from_entries(self.n_rows, entries)

    def _from_entries(self, n_rows: int, entries: list[tuple[Array, Array, Array]]) -> Self:
        """A table from parts that each hold values, rows and columns."""
        values, rows, columns = (np.concatenate(part) for part in zip(*entries, strict=True))
        places = rows.astype(np.int32), columns.astype(np.int32)
        return type(self)(type(self.native)((values, places), shape=(n_rows, self.n_columns)))

    def conform(self, other: Table) -> Self:
        rows = other.native if other.is_sparse else other.to_numpy()
        if rows.dtype.kind not in "biuf":
            rows = _all_numbers(other)
        elif rows.dtype == np.float16:  # SciPy has no such matrices.
            rows = rows.astype(np.float32)
        matrix = type(self.native)(rows)
        dtype = cast_if_faithful(matrix.data, self.native.dtype).dtype
        return type(self)(matrix.astype(dtype, copy=False))

    def to_numpy(self) -> Array:
        return self.native.toarray()
