"""The grid of values at which a feature's curve is taken."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from sklearn_xai._data.columns import time_zone
from sklearn_xai._data.table import Table, has_large_integers, hashable, holds_identifiers
from sklearn_xai._data.validation import as_table
from sklearn_xai._utils.types import Array

_DECILES = np.arange(1, 10) / 10


@dataclass(frozen=True)
class Axis:
    """One column's grid, with the deciles of its values for a plot's rug."""

    values: Array
    """As the column holds them, with its own marker for a missing level."""
    deciles: Array
    is_categorical: bool
    is_ordered: bool = False
    """Whether the levels have an order of their own."""

    @property
    def grid(self) -> Array:
        """The values as users see them, with NaN for a missing level."""
        grid = self.values.copy()
        if grid.dtype == object:
            grid[pd.isna(grid)] = np.nan
        return grid

    def at(self, grid: Any) -> Self:
        """The same axis with the user's values."""
        kind = self.values.dtype.kind
        try:
            if kind == "O" and isinstance(grid, list):  # Its values may be lists themselves.
                values = np.fromiter(grid, dtype=object)
            elif kind in "OmM":
                values = np.array(grid, dtype=self.values.dtype)
            else:
                values = np.array(grid)
                values = values if has_large_integers(values) else values.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"grid must hold values like the feature's own: {error}") from error
        if values.ndim != 1 or not len(values):
            raise ValueError(f"grid must be a non-empty list of values; got shape {values.shape}.")
        return replace(self, values=values)

    @classmethod
    def of(
        cls, column: pd.Series, as_levels: bool, resolution: int, percentiles: Sequence[float]
    ) -> Self:
        """A column's levels or distinct values; of too many, `resolution` evenly spaced ones."""
        values = None if as_levels else ordered_values(column)
        if values is None:
            rows = level_rows(column, resolution)
            is_ordered = bool(getattr(column.dtype, "ordered", False))
            return cls(level_values(column, rows), np.empty(0), True, is_ordered)
        values = np.sort(values[np.isfinite(values)])
        if not len(values):
            return cls(np.full(1, np.nan), np.empty(0), True)
        grid = values[np.append(True, values[1:] != values[:-1])]
        marks = like_column(deciles(values), column)
        if len(grid) >= resolution:
            grid = _spread(values, column.dtype.kind, resolution, percentiles)
            if column.dtype.kind == "f":  # The grid shows the values that the model gets.
                grid = np.unique(grid.astype(column.dropna().to_numpy().dtype)).astype(float)
        elif has_large_integers(column):
            return cls(np.unique(column.dropna().to_numpy()), marks, False)
        return cls(like_column(grid, column), marks, False)


def ordered_values(column: pd.Series) -> Array | None:
    """Numbers, or times as nanoseconds, in float64 with NaN; None for a column of levels."""
    column = column.infer_objects()
    if column.dtype.kind in "iuf" and not holds_identifiers(column):
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    if column.dtype.kind in "mM":
        ticks = column.to_numpy(dtype=f"{column.dtype.kind}8[ns]")
        return np.where(np.isnat(ticks), np.nan, ticks.view(np.int64))
    return None


def like_column(values: Array, column: pd.Series) -> Array:
    """Undo `ordered_values` for times."""
    kind = column.infer_objects().dtype.kind
    if kind not in "mM":
        return values
    return np.rint(values / 1e3).astype(np.int64).view(f"{kind}8[us]")


def deciles(values: Array) -> Array:
    return np.quantile(values[np.isfinite(values)], _DECILES)


def _spread(ascending: Array, kind: str, resolution: int, percentiles: Sequence[float]) -> Array:
    """Evenly spaced values between two percentiles, which a column of this kind can hold."""
    low, high = np.quantile(ascending, percentiles)
    if low == high:  # Nearly all rows share one value, and the others are what is of interest.
        low, high = ascending[[0, -1]]
    grid = np.linspace(low, high, resolution)
    if kind in "mM":  # A column of whole days has no use for hours.
        grid = ascending[np.searchsorted(ascending[:-1], grid)]
    return np.unique(grid.round() if kind in "iu" else grid)


def level_rows(column: pd.Series, most: int | None = None) -> Array:
    """A row of each level, or of the `most` frequent ones, in sorted order with missing last."""
    try:
        codes = column.factorize(sort=True)[0]
    except (TypeError, NotImplementedError):  # The cells cannot be hashed, or cannot be sorted.
        cells = pd.Series(hashable(column.to_numpy(dtype=object)), dtype=object)
        codes = cells.map(repr, na_action="ignore").factorize(sort=True)[0]
    codes = np.where(codes < 0, len(codes), codes)
    _, rows, counts = np.unique(codes, return_index=True, return_counts=True)
    return rows[np.sort(np.argsort(-counts, kind="stable")[:most])]


def level_values(column: pd.Series, rows: Array) -> Array:
    """The cells of some rows, as numbers if the column is plainly numeric, and else as objects."""
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
    return (column.iloc[rows] if is_plain else column.iloc[rows].astype(object)).to_numpy(copy=True)


def with_values(row: Table, values: Mapping[int, Array]) -> Table:
    """Copies of one row, with columns set to the given values, in its container and dtypes."""
    table = row.take(np.zeros(len(next(iter(values.values()))), dtype=np.intp))
    is_sparse = row.is_sparse
    if all(v.dtype.kind in "biuf" and (is_sparse or row.is_numeric(j)) for j, v in values.items()):
        return table.with_numbers(values)
    frame = table.to_pandas().reset_index(drop=True)
    for position, cells in values.items():
        column = pd.Series(cells, dtype=object if cells.dtype.kind in "OU" else None)
        if time_zone(frame.dtypes.iloc[position]) and column.dtype.kind == "M":
            column = column.dt.tz_localize("UTC")
        frame.isetitem(position, column)
    return row.conform(as_table(frame))


def check_percentiles(percentiles: Any) -> None:
    is_pair = np.shape(percentiles) == (2,) and all(isinstance(x, Real) for x in percentiles)
    if not (is_pair and 0 <= percentiles[0] < percentiles[1] <= 1):
        raise ValueError(
            f"percentiles must be two rising numbers from 0 to 1, such as (0.05, 0.95); "
            f"got {percentiles!r}."
        )
