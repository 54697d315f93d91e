"""Turning what users pass into tables, weights and column positions."""

from collections import Counter
from collections.abc import Iterable, Sequence, Sized
from difflib import get_close_matches
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from sklearn_xai._data.arrays import DenseTable, SparseTable
from sklearn_xai._data.frames import PandasTable, PolarsTable
from sklearn_xai._data.table import Table
from sklearn_xai._utils.types import Array, Rows

_REMEDIES = {
    "dict": "Pass pandas.DataFrame(X), or pandas.DataFrame([X]) for one row.",
    "str": "Pass the rows that you have read from the file. For a text, see sklearn_xai.text.",
    "DataLoader": "Join the inputs of some batches: torch.cat([batch[0] for batch in X]).",
    "DataFrameGroupBy": "Pass the whole frame, or one group: X.get_group(key).",
}
_WEIGHT_RANGE = 1e30
_LEAST_WEIGHT_RATIO = 1e-100


def as_table(X: Rows) -> Table:
    """Wrap rows without copying them. Whether their values make sense is the model's to say."""
    if type(X) is np.ndarray and X.ndim == 2 and X.shape[1] and X.dtype.kind in "biuf":
        return DenseTable(X)
    if isinstance(X, pd.DataFrame) or nw.dependencies.is_into_dataframe(X):
        return _as_frame_table(X)
    if is_spark_frame(X):
        raise TypeError(
            "X is a Spark DataFrame. Explain it with sklearn_xai.spark.transform(explainer, X), or "
            "collect some rows with X.limit(1000).toPandas()."
        )
    if nw.dependencies.is_polars_lazyframe(X) or nw.dependencies.is_dask_dataframe(X):
        raise TypeError("X is a lazy frame. Collect it, or explain it one partition at a time.")
    if not sparse.issparse(X):
        X = _as_array(X)
    X = check_array(
        X, accept_sparse="csr", dtype=None, ensure_all_finite=False, ensure_min_samples=0
    )
    if not sparse.issparse(X):
        return DenseTable(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return SparseTable(X)


def is_spark_frame(X: Any) -> bool:
    is_remote = nw.dependencies.is_pyspark_connect_dataframe(X)
    return is_remote or nw.dependencies.is_pyspark_dataframe(X)


def _as_array(X: Any) -> Array:
    """Nested lists, a tensor or another array-like as a 2-D array."""
    kind = type(X).__name__
    is_sequence = isinstance(X, Sequence) and not isinstance(X, str | bytes)
    if not is_sequence and not hasattr(type(X), "__array__"):
        remedy = _REMEDIES.get(kind, "Pass the rows that it holds, or that it was made from.")
        raise TypeError(
            f"X must be an array, a sparse matrix or a data frame, but it is a {kind}. {remedy}"
        )
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    try:
        array = np.asarray(X.detach().cpu() if hasattr(type(X), "detach") else X)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"X is a {kind} that cannot be read as a table ({error}). Pass a NumPy array or a data "
            "frame, with the same number of cells in every row."
        ) from error
    if array.ndim != 2:
        raise ValueError(
            f"Expected a 2D table of rows and columns, but X is a {kind} of shape {array.shape}. "
            "Reshape your data: X[[i]] or X.iloc[[i]] is one row, X.reshape(-1, 1) or X.to_frame() "
            "is one column, and pandas.DataFrame(X) is a table of records."
        )
    # NumPy turns the numbers beside strings into text.
    return np.array(X, dtype=object) if is_sequence and array.dtype.kind == "U" else array


def _as_frame_table(X: Rows) -> Table:
    """Wrap a frame, which must have columns, each with a name of its own."""
    table = PandasTable(X) if isinstance(X, pd.DataFrame) else PolarsTable(X)
    if not table.n_columns:
        raise ValueError("X has no columns, but at least one is needed.")
    names = table.names
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"X has duplicate column names: {repeated}. Give each its own name.")
    return table


def plain_numbers(X: Rows, wanted: Any = None) -> Array | None:
    """An array or a frame as a numeric array, if its dtypes leave no doubt about how.

    A pandas frame's columns go straight to the dtype `wanted`, as in XGBoost and CatBoost, or
    else to their common one, as in scikit-learn. Rounding twice can give another float32.
    """
    if type(X) is np.ndarray:
        return X if X.dtype.kind in "fiub" else None
    if isinstance(X, pd.DataFrame):
        dtypes = set(X.dtypes.values)
        if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes):
            return X.to_numpy(wanted or np.result_type(*dtypes))
    is_polars = nw.dependencies.is_polars_dataframe(X)
    if is_polars and all(dtype.is_float() or dtype.is_integer() for dtype in set(X.dtypes)):
        return X.to_numpy()
    return None


def check_same_names(expected: Sequence[str], given: Sequence[str], source: str = "fit") -> None:
    """Refuse missing, extra or reordered columns, in the words that scikit-learn uses."""
    if list(expected) == list(given):
        return
    message = f"The feature names should match those that were passed during {source}.\n"
    for heading, names in (
        ("Feature names unseen at fit time:", set(given) - set(expected)),
        ("Feature names seen at fit time, yet now missing:", set(expected) - set(given)),
    ):
        if names:
            message += heading + "\n" + "".join(f"- {name}\n" for name in sorted(names)[:10])
    if set(expected) == set(given):
        wanted, found = next((a, b) for a, b in zip(expected, given, strict=True) if a != b)
        message += (
            "Feature names must be in the same order as they were in fit.\n"
            f"Found {found!r} in the place of {wanted!r}: reorder the columns.\n"
        )
    raise ValueError(message)


def check_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """The user's weights as a new float64 array, with their own values, for a model's `fit`."""
    if sample_weight is None:
        return None
    try:
        weights = np.asarray(sample_weight)
        if weights.dtype == object and (largest := max(weights.flat, default=0)) > 2**1023:
            weights = weights / largest  # Python's integers can exceed any float.
        weights = np.array(weights, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"sample_weight must hold one number per row ({error}).") from error
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight must hold one number per row, shape ({n_rows},); got {weights.shape}."
        )
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError("sample_weight must be finite and not negative.")
    if not weights.any():
        raise ValueError(
            "sample_weight is zero for all rows; at least one weight must be positive."
        )
    return weights


def as_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """Checked weights that are safe to add up, multiply and divide.

    Ordinary ones keep their values. Extreme ones are rescaled, so they are not for a model's fit.
    """
    if (weights := check_weights(sample_weight, n_rows)) is None:
        return None
    scaled = weights
    if not 1 / _WEIGHT_RANGE < weights.max() < _WEIGHT_RANGE:
        scaled = np.ldexp(weights, -np.frexp(weights.max())[1])  # A power of two rounds nothing.
    # A weight this small changes no sum. It stays positive, so that its row is still used.
    return np.where(weights > 0, np.maximum(scaled, scaled.max() * _LEAST_WEIGHT_RATIO), 0.0)


def find_columns(keys: Any, names: Sequence[str], parameter: str) -> list[int]:
    """The positions of one or several columns, given by name or by position."""
    by_name = {name: position for position, name in enumerate(names)}
    is_label = isinstance(keys, str | bytes) or (isinstance(keys, tuple) and str(keys) in by_name)
    keys = [keys] if is_label or not isinstance(keys, Iterable) else keys
    positions = []
    for key in keys:
        is_position = isinstance(key, Integral) and not isinstance(key, bool)
        if is_position and -len(names) <= int(key) < len(names):
            positions.append(int(key) % len(names))
        elif str(key) in by_name:
            positions.append(by_name[str(key)])
        else:
            close = get_close_matches(str(key), names, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"They begin {list(names[:10])}."
            raise ValueError(
                f"{parameter} names {key!r}, which is not among the {len(names)} features. {hint}"
            )
    return positions


def categorical_columns(categorical_features: Any, names: Sequence[str]) -> list[int]:
    """The positions that `categorical_features` gives by name, by position or as a mask."""
    keys = [] if categorical_features is None else categorical_features
    is_list = isinstance(keys, Sized) and len(keys) > 0
    if is_list and all(isinstance(key, bool | np.bool_) for key in keys):
        if len(keys) != len(names):
            raise ValueError(
                f"categorical_features is a mask of {len(keys)} columns, but X has {len(names)}."
            )
        return np.flatnonzero(keys).tolist()
    return find_columns(keys, names, "categorical_features")


def check_option(parameter: str, value: Any, options: Sequence[Any]) -> None:
    """Accept only one of `options`, in its own type, so that 1 does not pass for True."""
    if not any(type(value) is type(option) and value == option for option in options):
        allowed = ", ".join(map(repr, options))
        raise ValueError(f"{parameter} must be one of {allowed}; got {value!r}.")


def check_count(parameter: str, value: Any, *, also: Sequence[Any] = (), least: int = 1) -> None:
    """Accept an integer of at least `least`, or one of the special values in `also`."""
    is_count = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
    if not is_count and not any(value is option or value == option for option in also):
        others = "".join(f" or {option!r}" for option in also)
        raise ValueError(f"{parameter} must be an integer ≥ {least}{others}; got {value!r}.")
