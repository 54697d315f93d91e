"""Rows in the user's container, with the few operations that explainers need of all of them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sklearn_xai._typing import Array, Rows

if TYPE_CHECKING:
    import pandas as pd


class Table(ABC):
    """An immutable view of `native`. Every result keeps its container and its dtypes."""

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

    @cached_property
    def names(self) -> list[str]:
        if self.labels is None:
            return [f"x{column}" for column in range(self.n_columns)]
        return [str(label) for label in self.labels]

    @property
    def index(self) -> "pd.Index":
        import pandas as pd

        return pd.RangeIndex(self.n_rows)

    @property
    def cells_per_row(self) -> int:
        """About how many values a row stores."""
        return self.n_columns

    def take(self, rows: Array | slice) -> Self:
        """Rows by position. A slice may be a view; an array gives a copy."""
        return type(self)(self.native[rows])

    @abstractmethod
    def column(self, position: int) -> "pd.Series":
        """One column, under a plain range index."""

    @abstractmethod
    def stack(self, below: Self) -> Self:
        """These rows and then others, which `conform` has brought to the same container."""

    @abstractmethod
    def gather(self, donors: Array) -> Self:
        """New rows whose cell (i, j) comes from row `donors[i, j]`."""

    def mix(self, first: Array, second: Array, from_first: Array) -> Self:
        """New rows: cell (i, j) is row `first[i]`'s if `from_first[i, j]`, else `second[i]`'s."""
        return self.gather(np.where(from_first, first[:, None], second[:, None]))

    def swap(self, first: Array, second: Array, kept: Array, masks: Array) -> Self:
        """`mix`, where row i has the mask `kept[masks[i]]`."""
        return self.mix(first, second, kept.take(masks, axis=0))

    def repeated(self, times: int) -> Self:
        """All rows, over and over."""
        return self.take(np.tile(np.arange(self.n_rows), times))

    @abstractmethod
    def overwritten(self, columns: Sequence[int], source: Self, donors: Array) -> Self:
        """The same rows, except that row i has the `columns` of `source`'s row `donors[i]`."""

    def codes(self, position: int) -> Array:
        """A non-negative integer per row, the same only where a column's cells are the same."""
        column = self.column(position)
        try:
            codes = column.factorize()[0] + 2
        except TypeError:  # The cells cannot be hashed, as lists of tokens cannot.
            return np.arange(self.n_rows)
        if column.dtype == object:  # scikit-learn's encoders tell None from NaN.
            codes -= np.array([cell is None for cell in column], dtype=bool)
        return codes

    def all_codes(self) -> Array:
        """Integers (n_rows, n_columns) that are the same only where a column's cells are."""
        return np.column_stack([self.codes(position) for position in range(self.n_columns)])

    @abstractmethod
    def with_numbers(self, numbers: Mapping[int, Array]) -> Self:
        """Overwrite numeric columns. A dtype that cannot hold the numbers becomes float64."""

    @abstractmethod
    def conform(self, other: "Table") -> Self:
        """Another table's rows in this one's container and dtypes, as far as no value is lost."""

    @abstractmethod
    def to_pandas(self) -> "pd.DataFrame": ...

    @abstractmethod
    def to_numpy(self) -> Array:
        """A dense array: numeric, with NaN for missing values, if all columns are."""

    def is_numeric(self, position: int) -> bool:
        """Whether a column holds numbers, as opposed to categories, text, booleans or dates."""
        return self.column(position).infer_objects().dtype.kind in "iuf"

    def numbers(self, position: int) -> Array:
        """A numeric column as float64, with NaN for missing values."""
        return self.column(position).to_numpy(dtype=np.float64, na_value=np.nan)


def cast_if_faithful(values: Array, dtype: np.dtype) -> Array:
    """Cast numbers to a float dtype, or to any other numeric one that holds them exactly."""
    if values.dtype == dtype or values.dtype.kind not in "biuf" or dtype.kind not in "biuf":
        return values
    with np.errstate(invalid="ignore"):
        cast = values.astype(dtype)
    return cast if dtype.kind == "f" or np.array_equal(cast, values) else values


def ranks(column: "pd.Series") -> Array:
    """A column's ranks from 1, with NaN for missing values."""
    known = column.notna().to_numpy()
    found = np.full(len(column), np.nan)
    found[known] = column[known].rank().to_numpy(dtype=np.float64)
    return found
