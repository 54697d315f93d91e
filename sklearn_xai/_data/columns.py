"""Casting one pandas column to the dtype that it had in `fit`, without losing a value.

Where that dtype cannot hold the values, the column gets the nearest one that can: floats for
integers with fractions or missing values, or a categorical with more categories.
"""

from typing import Any

import numpy as np
import pandas as pd

from sklearn_xai._data.table import cast_if_faithful, has_large_integers
from sklearn_xai._utils.types import Array


def same_dtype(one: Any, other: Any) -> bool:
    """Whether two dtypes are the same, down to the order of their categories."""
    # pandas calls unordered categoricals equal whatever their order, but the codes differ.
    if isinstance(one, pd.CategoricalDtype) and isinstance(other, pd.CategoricalDtype):
        return one == other and one.categories.equals(other.categories)
    return one == other


def time_zone(dtype: Any) -> str | None:
    """The name of the time zone of a pandas dtype, which may be an Arrow one."""
    zone = getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)
    return None if zone is None else str(zone)


def as_numbers(series: pd.Series) -> Array:
    """A column as float64 with NaN, or as integers if it has none missing and they are large."""
    numbers, is_missing = filled_numbers(series)
    if has_large_integers(numbers) and not is_missing.any():
        return numbers
    return np.where(is_missing, np.nan, numbers.astype(np.float64))


def filled_numbers(series: pd.Series) -> tuple[Array, Array]:
    """A column's numbers in their own precision, with 0 for missing ones, and where those are."""
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        numbers = series.to_numpy()
        is_missing = numbers != numbers
        return np.where(is_missing, numbers.dtype.type(0), numbers), is_missing
    is_missing = series.isna().to_numpy()
    known = series[~is_missing] if is_missing.any() else series
    is_object = known.dtype.kind == "O"
    try:
        if known.dtype.kind in "mMc" and len(known):  # These would be cast without a complaint.
            raise TypeError(series.dtype)
        cells = np.asarray(known.astype(object).infer_objects() if is_object else known)
        cells = cells if cells.dtype.kind in "biuf" else cells.astype(object).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {series.name!r} held numbers in fit, but now holds something else ({error}). "
            "Convert it to numbers, with NaN for missing values."
        ) from error
    numbers = np.zeros(len(series), cells.dtype)
    numbers[~is_missing] = cells
    return numbers, is_missing


def cast_column(series: pd.Series, dtype: Any, rounding: bool = False) -> pd.Series:
    """Cast a column to the training dtype, or to a wider one where that would lose values."""
    if same_dtype(series.dtype, dtype):
        return series
    if dtype.kind in "biuf":
        return _cast_numbers(series, dtype, rounding)
    if dtype == np.dtype(object):
        return series.astype(object).where(series.notna(), np.nan)
    try:
        if isinstance(dtype, pd.CategoricalDtype):
            values = series.astype(object)
            unseen = values[values.notna() & ~values.isin(dtype.categories)].unique()
            if len(unseen):
                dtype = pd.CategoricalDtype([*dtype.categories, *unseen], dtype.ordered)
            return values.astype(dtype)
        zone, is_same_kind = time_zone(dtype), series.dtype.kind == dtype.kind
        if is_same_kind and dtype.kind == "M" and bool(zone) != bool(time_zone(series.dtype)):
            raise TypeError("Only one of the two has a time zone.")
        cast = series.astype(dtype).where(series.notna())
        if is_same_kind and dtype.kind in "mM" and not cast.astype(series.dtype).equals(series):
            return series.dt.tz_convert(zone) if zone else series  # The unit is too coarse.
        return cast
    except (TypeError, ValueError, NotImplementedError) as error:
        raise wrong_dtype_error(series, dtype) from error


def _cast_numbers(series: pd.Series, dtype: Any, rounding: bool) -> pd.Series:
    """Cast to a NumPy, nullable or sparse dtype of numbers, as far as that holds the values."""
    numbers, is_missing = filled_numbers(series)
    plain = np.dtype(getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)))
    numbers = cast_if_faithful(numbers, plain, rounding=rounding)
    if hasattr(dtype, "numpy_dtype") and numbers.dtype == plain:
        return pd.Series(numbers).astype(dtype).mask(is_missing)
    if is_missing.any():
        if has_large_integers(numbers):
            return pd.Series(pd.array(numbers)).mask(is_missing)
        numbers = np.where(is_missing, np.nan, numbers)
    if isinstance(dtype, pd.SparseDtype):
        return pd.Series(pd.arrays.SparseArray(numbers, fill_value=dtype.fill_value))
    return pd.Series(numbers)


def wrong_dtype_error(series: pd.Series, dtype: Any) -> ValueError:
    return ValueError(
        f"Column {series.name!r} had dtype {dtype} in fit, but now has {series.dtype}, whose "
        "values do not fit that. Convert the column to the dtype that it had in fit."
    )


def stack_columns(top: pd.Series, bottom: pd.Series) -> pd.Series:
    """One column below another, in a dtype that holds the values of both."""
    if isinstance(top.dtype, pd.CategoricalDtype):
        bottom = cast_column(bottom, top.dtype)
        top = cast_column(top, bottom.dtype)
    elif top.dtype != bottom.dtype and top.dtype.kind in "biufmM":
        top = cast_column(
            top, bottom.dtype
        )  # `conform` has left `bottom` wider, or of another kind.
        if top.dtype != bottom.dtype:
            bottom = cast_column(bottom, top.dtype)
        if top.dtype != bottom.dtype and top.dtype.kind in "biuf":
            is_large = has_large_integers(top) or has_large_integers(bottom)
            top, bottom = (
                cast_column(s, np.dtype(object if is_large else float)) for s in (top, bottom)
            )
    return pd.concat([top, bottom], ignore_index=True)
