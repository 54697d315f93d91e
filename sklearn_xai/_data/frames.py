"""Tables that are pandas or polars frames."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd

from sklearn_xai._data.arrays import DenseTable, mix_array
from sklearn_xai._data.table import Table, cast_if_faithful
from sklearn_xai._typing import Array


class FrameTable(Table):
    """New rows are built a column at a time, since each has a dtype of its own."""

    @abstractmethod
    def _take_each(self, donors: Iterable[Array]) -> Self:
        """New rows: each column's cells come from its own array of rows."""

    def gather(self, donors: Array) -> Self:
        return self._take_each(np.ascontiguousarray(donors.T))

    def mix(self, first: Array, second: Array, from_first: Array) -> Self:
        gap = first - second  # Arithmetic, because `np.where` is slow on a random mask.
        return self._take_each(second + gap * chosen for chosen in from_first.T)


class PandasTable(FrameTable):
    @cached_property
    def labels(self) -> list[Any]:
        return self.native.columns.tolist()

    @property
    def index(self) -> pd.Index:
        return self.native.index

    @cached_property
    def _dtypes(self) -> list[Any]:
        return self.native.dtypes.tolist()

    @cached_property
    def _series(self) -> list[pd.Series]:
        return [series for _, series in self.native.reset_index(drop=True).items()]

    @cached_property
    def _block(self) -> Array | None:
        """The frame as one array, if all columns have the same plain numeric dtype."""
        dtype = self._dtypes[0]
        if isinstance(dtype, np.dtype) and dtype.kind in "iuf" and len(set(self._dtypes)) == 1:
            return np.ascontiguousarray(self.native.to_numpy())
        return None

    def _from_block(self, block: Array) -> Self:
        return type(self)(pd.DataFrame(block, columns=self.native.columns, copy=False))

    def _from_series(self, columns: list[Any], index: pd.Index | None = None) -> Self:
        frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
        frame.columns = self.native.columns
        if index is not None:
            frame.index = index
        return type(self)(frame)

    def take(self, rows: Array | slice) -> Self:
        return type(self)(self.native.iloc[rows])

    def column(self, position: int) -> pd.Series:
        return self._series[position]

    def stack(self, below: Self) -> Self:
        if self._dtypes == below._dtypes:
            return type(self)(pd.concat([self.native, below.native], ignore_index=True))
        pairs = zip(self._series, below._series, strict=True)
        return self._from_series([_stack_series(*pair) for pair in pairs])

    def gather(self, donors: Array) -> Self:
        if self._block is not None:
            return self._from_block(np.take_along_axis(self._block, donors, axis=0))
        return super().gather(donors)

    def _take_each(self, donors: Iterable[Array]) -> Self:
        return self._from_series(list(map(_take, self._series, donors)))

    def all_codes(self) -> Array:
        return super().all_codes() if self._block is None else DenseTable(self._block).all_codes()

    def mix(self, first: Array, second: Array, from_first: Array) -> Self:
        if self._block is not None:
            return self._from_block(mix_array(self._block, first, second, from_first))
        return super().mix(first, second, from_first)

    def repeated(self, times: int) -> Self:
        return type(self)(super().repeated(times).native.reset_index(drop=True))

    def overwritten(self, columns: Sequence[int], source: Self, donors: Array) -> Self:
        frame = self.native.copy(deep=False)
        for position in columns:
            frame.isetitem(position, source.column(position).take(donors).set_axis(self.index))
        return type(self)(frame)

    def with_numbers(self, numbers: Mapping[int, Array]) -> Self:
        columns = list(self._series)
        for position, values in numbers.items():
            columns[position] = _cast(pd.Series(values), self._dtypes[position])
        return self._from_series(columns, self.index)

    def conform(self, other: Table) -> Self:
        if not isinstance(other, PandasTable):
            other = PandasTable(other.to_pandas().set_axis(self.native.columns, axis=1))
        if all(map(_same_dtype, self._dtypes, other._dtypes)):
            return type(self)(other.native)
        return self._from_series(list(map(_cast, other._series, self._dtypes)), other.index)

    def to_pandas(self) -> pd.DataFrame:
        return self.native

    def to_numpy(self) -> Array:
        if self._block is not None:
            return self._block
        numeric = all(dtype.kind in "biuf" for dtype in self._dtypes)
        return self.native.to_numpy(dtype=np.float64 if numeric else object, na_value=np.nan)


class PolarsTable(FrameTable):
    """Any other frame that narwhals knows, such as a polars frame or a pyarrow table."""

    @cached_property
    def _frame(self) -> nw.DataFrame[Any]:
        return nw.from_native(self.native, eager_only=True)

    @cached_property
    def labels(self) -> list[Any]:
        return self._frame.columns

    def _new(self, frame: nw.DataFrame[Any]) -> Self:
        return type(self)(frame.to_native())

    def _from_series(self, columns: Iterable[nw.Series[Any]]) -> Self:
        # Native series, because an Enum would come back from a narwhals one as a Categorical.
        named = {name: s.to_native() for name, s in zip(self.labels, columns, strict=True)}
        return self._new(nw.from_dict(named, backend=self._frame.implementation))

    def take(self, rows: Array | slice) -> Self:
        return self._new(self._frame[rows])

    def column(self, position: int) -> pd.Series:
        series = self._frame[:, position]
        values = pd.Series(series.to_numpy(), name=series.name)
        if isinstance(series.dtype, nw.Enum):
            return values.astype(pd.CategoricalDtype(list(series.dtype.categories)))
        if series.dtype == nw.Boolean and values.dtype == object:
            return values.astype("boolean")
        return values.astype("category") if series.dtype == nw.Categorical else values

    def stack(self, below: Self) -> Self:
        top, bottom = self._frame.schema, below._frame.schema
        wider = [
            nw.col(name).cast(nw.Float64 if dtype.is_numeric() else nw.String)
            for name, dtype in top.items()
            if dtype != bottom[name]
        ]
        return self._new(nw.concat([table._frame.with_columns(wider) for table in (self, below)]))

    def _take_each(self, donors: Iterable[Array]) -> Self:
        pairs = zip(self._frame.iter_columns(), donors, strict=True)
        return self._from_series(series[rows] for series, rows in pairs)

    def overwritten(self, columns: Sequence[int], source: Self, donors: Array) -> Self:
        series = list(self._frame.iter_columns())
        for position in columns:
            series[position] = source._frame.get_column(self.labels[position])[donors]
        return self._from_series(series)

    def with_numbers(self, numbers: Mapping[int, Array]) -> Self:
        columns = list(self._frame.iter_columns())
        for position, values in numbers.items():
            columns[position] = self._like(columns[position], pd.Series(values))
        return self._from_series(columns)

    def conform(self, other: Table) -> Self:
        if type(other.native) is type(self.native) and other.native.schema == self.native.schema:
            return type(self)(other.native)
        columns = enumerate(self._frame.iter_columns())
        return self._from_series(self._like(series, other.column(j)) for j, series in columns)

    def _like(self, template: nw.Series[Any], values: pd.Series) -> nw.Series[Any]:
        dtype, backend = template.dtype, self._frame.implementation
        if dtype.is_numeric():
            numbers = as_numbers(values)
            series = nw.new_series(template.name, numbers, backend=backend)
            if np.isnan(numbers).any():
                series = series.fill_nan(None)
            is_whole = np.array_equal(numbers, numbers.round(), equal_nan=True)
            return series.cast(dtype) if dtype.is_float() or is_whole else series
        if isinstance(dtype, nw.Enum) and not values.dropna().isin(dtype.categories).all():
            dtype = nw.String()
        cells = values.astype(object).where(values.notna(), None).tolist()
        return nw.new_series(template.name, cells, dtype, backend=backend)

    def to_pandas(self) -> pd.DataFrame:
        return pd.DataFrame({name: self.column(j) for j, name in enumerate(self.labels)})

    def to_numpy(self) -> Array:
        if all(dtype.is_numeric() for dtype in self._frame.schema.values()):
            return self._frame.to_numpy()
        return PandasTable(self.to_pandas()).to_numpy()


def _take(series: pd.Series, rows: Array) -> Any:
    cells = series.values.take(rows) if series.dtype.kind in "biuf" else series.array.take(rows)
    # From a bare array of objects, a frame would infer another dtype.
    return pd.Series(cells, dtype=object, copy=False) if series.dtype == object else cells


def _same_dtype(one: Any, other: Any) -> bool:
    # pandas calls unordered categoricals equal whatever their order, but the codes differ.
    if isinstance(one, pd.CategoricalDtype) and isinstance(other, pd.CategoricalDtype):
        return one == other and one.categories.equals(other.categories)
    return one == other


def as_numbers(series: pd.Series) -> Array:
    try:
        if series.dtype.kind in "mMc":  # These would be cast without a complaint.
            raise TypeError(series.dtype)
        return series.astype(object if series.dtype == "category" else series.dtype).to_numpy(
            dtype=np.float64, na_value=np.nan
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {series.name!r} held numbers in fit, but now holds something else ({error}). "
            "Convert it to numbers, with NaN for missing values."
        ) from error


def _cast(series: pd.Series, dtype: Any) -> pd.Series:
    """Cast a column to the training dtype, or to a wider one where that would lose values."""
    if _same_dtype(series.dtype, dtype):
        return series
    if isinstance(dtype, pd.CategoricalDtype):
        values = series.astype(object)
        unseen = values[values.notna() & ~values.isin(dtype.categories)].unique()
        if len(unseen):
            dtype = pd.CategoricalDtype([*dtype.categories, *unseen], dtype.ordered)
        return values.astype(dtype)
    if dtype.kind in "biuf":
        numbers = as_numbers(series)
        if isinstance(dtype, np.dtype):
            return pd.Series(cast_if_faithful(numbers, dtype))
        if isinstance(dtype, pd.SparseDtype):
            numbers = cast_if_faithful(numbers, dtype.subtype)
            return pd.Series(pd.arrays.SparseArray(numbers, fill_value=dtype.fill_value))
        known = numbers[~np.isnan(numbers)]
        fits = cast_if_faithful(known, dtype.numpy_dtype).dtype == dtype.numpy_dtype
        return pd.Series(numbers).astype(dtype if fits else np.float64)
    if dtype == np.dtype(object):
        return series.astype(object).where(series.notna(), np.nan)
    return series.astype(dtype).where(series.notna())


def _stack_series(top: pd.Series, bottom: pd.Series) -> pd.Series:
    if isinstance(top.dtype, pd.CategoricalDtype):
        bottom = _cast(bottom, top.dtype)
        top = _cast(top, bottom.dtype)
    elif top.dtype != bottom.dtype and top.dtype.kind in "biuf":
        top, bottom = pd.Series(as_numbers(top)), pd.Series(as_numbers(bottom))
    return pd.concat([top, bottom], ignore_index=True)
