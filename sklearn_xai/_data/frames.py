"""Tables that are pandas or polars frames."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd

from sklearn_xai._data.arrays import DenseTable, mix_array
from sklearn_xai._data.columns import (
    cast_column,
    filled_numbers,
    same_dtype,
    stack_columns,
    wrong_dtype_error,
)
from sklearn_xai._data.table import Table, cast_if_faithful
from sklearn_xai._utils.types import Array


class FrameTable(Table):
    """New rows are built a column at a time, since each has a dtype of its own."""

    @abstractmethod
    def _take_each(self, replacements: Iterable[Array]) -> Self:
        """New rows: each column's cells come from its own array of rows."""

    def gather(self, replacements: Array) -> Self:
        return self._take_each(np.ascontiguousarray(replacements.T))

    def mix(self, first: Array, second: Array, from_first: Array) -> Self:
        gap = first - second  # Arithmetic, because `np.where` is slow on a random mask.
        return self._take_each(second + gap * chosen for chosen in from_first.T)


class PandasTable(FrameTable):
    """A pandas frame. If all its columns share a numeric dtype, it is worked on as one array."""

    @cached_property
    def labels(self) -> list[Any]:
        return self.native.columns.tolist()

    @property
    def index(self) -> pd.Index:
        return self.native.index

    @cached_property
    def dtypes(self) -> list[Any]:
        return self.native.dtypes.tolist()

    def is_like(self, other: Table) -> bool:
        if not isinstance(other, PandasTable) or other.labels != self.labels:
            return False
        return all(map(same_dtype, self.dtypes, other.dtypes))

    @cached_property
    def _series(self) -> list[pd.Series]:
        return [series for _, series in self.native.reset_index(drop=True).items()]

    @cached_property
    def _block(self) -> Array | None:
        """The frame as one array, if all columns have the same plain numeric dtype."""
        dtype = self.dtypes[0]
        if isinstance(dtype, np.dtype) and dtype.kind in "iuf" and len(set(self.dtypes)) == 1:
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
        if self.is_like(below):
            return type(self)(pd.concat([self.native, below.native], ignore_index=True))
        return self._from_series(list(map(stack_columns, self._series, below._series)))

    def gather(self, replacements: Array) -> Self:
        if self._block is not None:
            return self._from_block(np.take_along_axis(self._block, replacements, axis=0))
        return super().gather(replacements)

    def _take_each(self, replacements: Iterable[Array]) -> Self:
        return self._from_series(list(map(_take, self._series, replacements)))

    def all_codes(self) -> Array:
        return super().all_codes() if self._block is None else DenseTable(self._block).all_codes()

    def mix(self, first: Array, second: Array, from_first: Array) -> Self:
        if self._block is not None:
            return self._from_block(mix_array(self._block, first, second, from_first))
        return super().mix(first, second, from_first)

    def repeated(self, times: int) -> Self:
        return type(self)(super().repeated(times).native.reset_index(drop=True))

    def replace_columns(self, columns: Sequence[int], source: Self, replacements: Array) -> Self:
        frame = self.native.copy(deep=False)
        for position in columns:
            cells = source.column(position).take(replacements)
            frame.isetitem(position, cells.set_axis(self.index))
        return type(self)(frame)

    def with_numbers(self, numbers: Mapping[int, Array]) -> Self:
        cast = {
            position: cast_column(pd.Series(values), self.dtypes[position], rounding=True)
            for position, values in numbers.items()
        }
        if len(cast) > 2:
            columns = [cast.get(position, old) for position, old in enumerate(self._series)]
            return self._from_series(columns, self.index)
        frame = self.native.copy(deep=False)  # Much faster than rebuilding a wide frame.
        for position, cells in cast.items():
            frame.isetitem(position, cells.set_axis(self.index))
        return type(self)(frame)

    def conform(self, other: Table) -> Self:
        if not isinstance(other, PandasTable) or other.labels != self.labels:
            other = PandasTable(other.to_pandas().set_axis(self.native.columns, axis=1))
        if self.is_like(other):
            return type(self)(other.native)
        return self._from_series(list(map(cast_column, other._series, self.dtypes)), other.index)

    def to_pandas(self) -> pd.DataFrame:
        return self.native

    def to_numpy(self) -> Array:
        if self._block is not None:
            return self._block
        numeric = all(dtype.kind in "biuf" for dtype in self.dtypes)
        return self.native.to_numpy(dtype=np.float64 if numeric else object, na_value=np.nan)


class PolarsTable(FrameTable):
    """Any other frame that narwhals knows, such as a polars frame or a pyarrow table."""

    @cached_property
    def _frame(self) -> nw.DataFrame[Any]:
        return nw.from_native(self.native, eager_only=True)

    @cached_property
    def labels(self) -> list[Any]:
        return self._frame.columns

    @cached_property
    def dtypes(self) -> list[Any]:
        return [self.column(position).dtype for position in range(self.n_columns)]

    def is_like(self, other: Table) -> bool:
        return type(other.native) is type(self.native) and other.native.schema == self.native.schema

    def _from_series(self, columns: Iterable[nw.Series[Any]]) -> Self:
        # Native series, because an Enum would come back from a narwhals one as a Categorical.
        named = {name: s.to_native() for name, s in zip(self.labels, columns, strict=True)}
        return type(self)(nw.from_dict(named, backend=self._frame.implementation).to_native())

    def take(self, rows: Array | slice) -> Self:
        if isinstance(rows, slice) and rows.step:  # pyarrow's slices have no step.
            rows = np.arange(*rows.indices(len(self)))
        return type(self)(self._frame[rows].to_native())

    def take_columns(self, positions: Array | list[int]) -> Self:
        return type(self)(self._frame.select([self.labels[j] for j in positions]).to_native())

    def column(self, position: int) -> pd.Series:
        series = self._frame.get_column(self.labels[position])
        if series.dtype.is_nested():
            return pd.Series(series.to_list(), name=series.name, dtype=object)
        values = pd.Series(series.to_numpy(), name=series.name)
        if series.dtype.is_integer() and values.dtype.kind == "f" and values.abs().max() >= 2**53:
            return pd.Series(pd.array(series.to_list()), name=series.name)  # It has nulls.
        if zone := getattr(series.dtype, "time_zone", None):
            return values.dt.tz_localize("UTC").dt.tz_convert(zone)
        if isinstance(series.dtype, nw.Enum):
            return values.astype(pd.CategoricalDtype(list(series.dtype.categories)))
        if series.dtype == nw.Boolean and values.dtype == object:
            return values.astype("boolean")
        return values.astype("category") if series.dtype == nw.Categorical else values

    def stack(self, below: Self) -> Self:
        top, bottom = self._frame.schema, below._frame.schema
        wider = [
            nw.col(name).cast(_common_dtype(dtype, bottom[name]))
            for name, dtype in top.items()
            if dtype != bottom[name]
        ]
        both = nw.concat([table._frame.with_columns(wider) for table in (self, below)])
        return type(self)(both.to_native())

    def _take_each(self, replacements: Iterable[Array]) -> Self:
        pairs = zip(self._frame.iter_columns(), replacements, strict=True)
        return self._from_series(series[rows] for series, rows in pairs)

    def replace_columns(self, columns: Sequence[int], source: Self, replacements: Array) -> Self:
        series = list(self._frame.iter_columns())
        for position in columns:
            series[position] = source._frame.get_column(self.labels[position])[replacements]
        return self._from_series(series)

    def with_numbers(self, numbers: Mapping[int, Array]) -> Self:
        columns = list(self._frame.iter_columns())
        for position, values in numbers.items():
            columns[position] = self._like(columns[position], pd.Series(values), rounding=True)
        return self._from_series(columns)

    def conform(self, other: Table) -> Self:
        if self.is_like(other):
            return type(self)(other.native)
        columns = list(self._frame.iter_columns())
        given = []
        if isinstance(other, PolarsTable) and type(other.native) is type(self.native):
            given = list(other._frame.iter_columns())
        for position, series in enumerate(columns):
            if given and given[position].dtype == series.dtype:
                columns[position] = given[position]  # pandas would not tell its NaN from its nulls.
            else:
                columns[position] = self._like(series, other.column(position))
        return self._from_series(columns)

    def _like(
        self, template: nw.Series[Any], values: pd.Series, rounding: bool = False
    ) -> nw.Series[Any]:
        """Cast pandas values as `cast_column` does, to a column that is like `template`."""
        dtype, backend = template.dtype, self._frame.implementation
        values = values.rename(template.name)
        if dtype.is_numeric() or (dtype == nw.Boolean and values.dtype.kind in "iuf"):
            plain = np.dtype(float) if dtype.is_decimal() else template[:0].to_numpy().dtype
            numbers, is_missing = filled_numbers(values)
            numbers = cast_if_faithful(numbers, plain, rounding=rounding)
            series = nw.new_series(template.name, numbers, backend=backend)
            if is_missing.any():
                places = np.flatnonzero(is_missing).tolist()
                nulls = nw.new_series("", [None] * len(places), series.dtype, backend=backend)
                series = series.scatter(places, nulls)
            return series.cast(dtype) if dtype.is_decimal() else series
        if isinstance(dtype, nw.Date | nw.Datetime | nw.Duration):
            times = cast_column(values, type(self)(template[:0].to_frame().to_native()).dtypes[0])
            ticks = times.to_numpy(dtype=f"{times.dtype.kind}8[{times.dt.unit}]")
            ticks = ticks.astype(f"{ticks.dtype.kind}8[ms]") if times.dt.unit == "s" else ticks
            series = nw.new_series(template.name, ticks, backend=backend)
            if zone := getattr(dtype, "time_zone", None):
                series = series.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
            is_days = dtype == nw.Date and times.dt.normalize().equals(times)
            return series.cast(nw.Date) if is_days else series
        if isinstance(dtype, nw.Enum) and not values.dropna().isin(dtype.categories).all():
            dtype = nw.String()
        cells = values.astype(object).where(values.notna(), None).tolist()
        try:
            return nw.new_series(template.name, cells, dtype, backend=backend)
        except Exception as error:  # Each library has errors of its own.
            raise wrong_dtype_error(values, dtype) from error

    def to_pandas(self) -> pd.DataFrame:
        return pd.DataFrame({name: self.column(j) for j, name in enumerate(self.labels)})

    def to_numpy(self) -> Array:
        if all(dtype.is_numeric() for dtype in self._frame.schema.values()):
            return self._frame.to_numpy()
        return PandasTable(self.to_pandas()).to_numpy()


def _take(series: pd.Series, rows: Array) -> Any:
    """A column's cells in some rows, without the cost of an index."""
    cells = series.values.take(rows) if series.dtype.kind in "biuf" else series.array.take(rows)
    # From a bare array of objects, a frame would infer another dtype.
    return pd.Series(cells, dtype=object, copy=False) if series.dtype == object else cells


def _common_dtype(top: Any, bottom: Any) -> Any:
    """The dtype that holds a column of the background and one that `conform` had to widen."""
    if top.is_integer() and bottom.is_integer():
        return nw.UInt64 if nw.UInt64 in (top, bottom) else nw.Int64
    if top.is_temporal():
        return bottom
    return nw.Float64 if bottom.is_numeric() else nw.String
