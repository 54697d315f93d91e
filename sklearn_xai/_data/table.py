"""Rows in the user's container, with the few operations that explainers need of all of them.

A model may rely on its container: on a frame's names and categories, or on which entries of a
sparse matrix are stored. So new rows are always built in that container, and never in an array that
is converted back.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from sklearn_xai._utils.types import Array, Rows


class Table(ABC):
    """An immutable view of `native`. Every result keeps its container and its dtypes."""

    is_sparse = False
    as_given: "Table | None" = None
    """The user's own rows, if these were recoded for the model and now show other values."""

    def __init__(self, native: Rows) -> None:
        self.native = native
        self.n_rows: int = native.shape[0]
        self.n_columns: int = native.shape[1]

    def __len__(self) -> int:
        return self.n_rows

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.native,)  # Leave cached views behind.

    @property
    def labels(self) -> list[Any] | None:
        """A frame's column labels, which need not be strings."""
        return None

    @property
    def has_names(self) -> bool:
        """Whether it is a frame whose labels are all strings, which scikit-learn checks."""
        return self.labels is not None and all(isinstance(label, str) for label in self.labels)

    @cached_property
    def names(self) -> list[str]:
        if self.labels is None:
            return [f"x{column}" for column in range(self.n_columns)]
        return [str(label) for label in self.labels]

    @property
    def index(self) -> pd.Index:
        return pd.RangeIndex(self.n_rows)

    @property
    def dtypes(self) -> list[Any]:
        """The dtype that `column` gives each column."""
        return [self.native.dtype] * self.n_columns

    def is_like(self, other: "Table") -> bool:
        """Whether another table has the same container, labels and dtypes."""
        return type(other.native) is type(self.native) and other.native.dtype == self.native.dtype

    @property
    def cells_per_row(self) -> int:
        """About how many cells of memory it takes to build a row like these."""
        return self.n_columns

    def take(self, rows: Array | slice) -> Self:
        """Rows by position. A slice may be a view; an array gives a copy."""
        return type(self)(self.native[rows])

    def take_columns(self, positions: Array | list[int]) -> Self:
        return type(self)(_safe_indexing(self.native, positions, axis=1))

    @abstractmethod
    def column(self, position: int) -> pd.Series:
        """One column, under a plain range index."""

    @abstractmethod
    def stack(self, below: Self) -> Self:
        """These rows and then others, which `conform` has brought to the same container."""

    @abstractmethod
    def gather(self, replacements: Array) -> Self:
        """New rows whose cell (i, j) comes from row `replacements[i, j]`."""

    @abstractmethod
    def mix(self, first: Array, second: Array, from_first: Array) -> Self:
        """New rows: cell (i, j) is row `first[i]`'s if `from_first[i, j]`, else `second[i]`'s."""

    def mix_by_mask(self, first: Array, second: Array, kept: Array, masks: Array) -> Self:
        """Like `mix`, where rows share their masks: row i has the mask `kept[masks[i]]`."""
        return self.mix(first, second, kept.take(masks, axis=0))

    def repeated(self, times: int) -> Self:
        """All rows, and then all of them again, `times` times in total."""
        return self.take(np.tile(np.arange(self.n_rows), times))

    @abstractmethod
    def replace_columns(self, columns: Sequence[int], source: Self, replacements: Array) -> Self:
        """The same rows, but row i has the `columns` of `source`'s row `replacements[i]`."""

    def codes(self, position: int) -> Array:
        """A non-negative integer per row, the same only where a column's cells are the same."""
        column = self.column(position)
        try:
            codes = column.factorize()[0] + 2
        except (TypeError, NotImplementedError):  # The cells cannot be hashed.
            return np.arange(self.n_rows)
        if column.dtype == object:  # scikit-learn's encoders tell None from NaN.
            codes -= np.array([cell is None for cell in column], dtype=bool)
        return codes

    def all_codes(self) -> Array:
        """Integers (n_rows, n_columns) that are the same only where a column's cells are."""
        return np.column_stack([self.codes(position) for position in range(self.n_columns)])

    @abstractmethod
    def with_numbers(self, numbers: Mapping[int, Array]) -> Self:
        """Set numeric columns to new numbers. A dtype that cannot hold them becomes float64."""

    @abstractmethod
    def conform(self, other: "Table") -> Self:
        """Another table's rows in this one's container and dtypes, as far as no value is lost.

        Floats are never narrowed, since a model may also compute in the precision of its input.
        """

    def to_pandas(self) -> pd.DataFrame:
        return pd.DataFrame(self.to_numpy(), columns=self.names).infer_objects()

    @abstractmethod
    def to_numpy(self) -> Array:
        """A dense array: numeric, with NaN for missing values, if all columns are."""

    def is_numeric(self, position: int) -> bool:
        """Whether a column holds numbers, as opposed to categories, text, booleans or dates."""
        column = self.column(position).infer_objects()
        return column.dtype.kind in "iuf" and not holds_identifiers(column)

    def numbers(self, position: int) -> Array:
        """A numeric column as float64, with NaN for missing values."""
        return self.column(position).to_numpy(dtype=np.float64, na_value=np.nan)


def cast_if_faithful(values: Array, dtype: np.dtype, *, rounding: bool = False) -> Array:
    """Cast numbers to a dtype that holds them exactly, or with `rounding` to any float dtype."""
    if values.dtype == dtype or values.dtype.kind not in "biuf" or dtype.kind not in "biuf":
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        if dtype.kind == "f" and (rounding or values.dtype.kind == "f"):
            return values.astype(dtype) if rounding or np.can_cast(values.dtype, dtype) else values
        cast = values.astype(dtype)
        # NumPy compares an integer with a float as two floats, so the way back is checked too.
        is_exact = (cast == values).all() and (cast.astype(values.dtype) == values).all()
    return cast if is_exact else values


def has_large_integers(values: Any, bits: int = 53) -> bool:
    """Whether an array or a column has integers that a float with so many bits may round."""
    if values.dtype.kind not in "iu" or 8 * getattr(values.dtype, "itemsize", 8) <= bits:
        return False
    known = values if isinstance(values, np.ndarray) else np.asarray(values.dropna())
    return bool(known.size) and max(int(known.max()), -int(known.min())) > 2**bits


def holds_identifiers(column: pd.Series) -> bool:
    """Whether a column repeats integers that are too large for float64, as hashed categories do."""
    return has_large_integers(column) and 2 * column.nunique() <= column.count()


def hashable(cells: Array) -> Array:
    """An array of cells, with a tuple or a frozenset for each list, array, dict or set."""

    def freeze(cell: Any) -> Any:
        if isinstance(cell, np.ndarray):
            return freeze(cell.tolist())
        if isinstance(cell, Mapping):
            return frozenset((key, freeze(value)) for key, value in cell.items())
        if isinstance(cell, list | tuple):
            return tuple(map(freeze, cell))
        if isinstance(cell, set):
            return frozenset(cell)
        return cell if isinstance(cell, Hashable) else repr(cell)

    try:
        if cells.dtype == object:
            hash(tuple(cells.tolist()))
    except TypeError:
        return np.fromiter(map(freeze, cells), dtype=object, count=len(cells))
    return cells


def level_column(table: Table, position: int) -> pd.Series:
    """A column whose cells can be counted and looked up, even if they are lists or dicts."""
    column = table.column(position)
    if column.dtype.kind != "O" or column.dtype == "category":
        return column
    return pd.Series(hashable(column.to_numpy(dtype=object)), dtype=object)


def ranks(column: pd.Series) -> Array:
    """A column's ranks from 1, with NaN for missing values."""
    known = column.notna().to_numpy()
    found = np.full(len(column), np.nan)
    found[known] = column[known].rank().to_numpy(dtype=np.float64)
    return found
