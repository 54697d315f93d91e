"""Turn users' tables into the float matrices that splits read."""

from collections.abc import Iterable, Mapping
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy import sparse

from sklearn_xai._data.validation import plain_numbers
from sklearn_xai._utils.types import Array, Rows


def is_frame(X: Rows) -> bool:
    return hasattr(X, "columns")


def columns_of(frame: Rows) -> list[Any]:
    """A frame's columns as pandas series, if it is a pandas frame, and else as narwhals series."""
    if is_pandas_dataframe(frame):
        return [column for _, column in frame.items()]
    return list(nw.from_native(frame, eager_only=True).iter_columns())


def dtypes_of(frame: Rows) -> list[Any]:
    if is_pandas_dataframe(frame):
        return frame.dtypes.tolist()
    return nw.from_native(frame, eager_only=True).schema.dtypes()


def is_category(dtype: Any) -> bool:
    if isinstance(dtype, nw.dtypes.DType):
        return isinstance(dtype, nw.Categorical | nw.Enum)
    return dtype.name == "category"


def is_number(dtype: Any) -> bool:
    if isinstance(dtype, nw.dtypes.DType):
        return dtype.is_numeric() or dtype == nw.Boolean
    return dtype.kind in "fiub"


def column_at(X: Rows, position: int) -> Any:
    if is_pandas_dataframe(X):
        name = X.columns[position]
        return X[name] if isinstance(name, str) and X.columns.is_unique else X.iloc[:, position]
    return nw.from_native(X, eager_only=True)[:, position] if is_frame(X) else X[:, position]


def levels_and_codes(column: Any) -> tuple[list[Any], Array]:
    """A column's levels, and each row's position among them: -1 where it is missing."""
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.dtype.categories.tolist(), column.array.codes
    if isinstance(column.dtype, nw.Enum):
        levels = list(column.dtype.categories)
        return levels, pd.Index(levels).get_indexer(column.cast(nw.String).to_numpy())
    codes, levels = pd.factorize(column.to_numpy() if isinstance(column, nw.Series) else column)
    return levels.tolist(), codes


def code_table(levels: Iterable[Any]) -> dict[Any, int]:
    return {level: code for code, level in enumerate(levels)}


def recode(levels: list[Any], codes: Array, table: Mapping[Any, float]) -> Array:
    """Look each row's level up in a table. Missing and unknown levels become NaN."""
    return np.array([*(table.get(level, np.nan) for level in levels), np.nan])[codes]


def check_width(X: Rows, n_features: int) -> Rows:
    """Refuse rows of another width than the model's. Nested lists become an array."""
    X = X if hasattr(X, "shape") else np.asarray(X)
    if len(X.shape) != 2 or X.shape[1] != n_features:
        raise ValueError(f"X has shape {X.shape}, but the model takes {n_features} columns.")
    return X


def to_floats(X: Rows, dtype: Any, recoded: Mapping[int, Array] | None = None) -> Rows:
    """A float array or CSR matrix, which may be `X` itself. `recoded` replaces some columns."""
    with np.errstate(over="ignore"):  # What is too large for float32 becomes infinite.
        if sparse.issparse(X):
            return X.tocsr().astype(dtype, copy=False)
        if not recoded and not is_frame(X):
            return np.asarray(X, dtype=dtype)
        if not recoded and (numbers := plain_numbers(X, dtype)) is not None:
            return numbers.astype(dtype, copy=False)
        floats = np.empty(X.shape, dtype=dtype, order="F")
        recoded = recoded or {}
        for position, column in enumerate(columns_of(X) if is_frame(X) else X.T):
            floats[:, position] = recoded[position] if position in recoded else _numbers(column)
        return floats


def with_missing(floats: Rows, is_missing: Any) -> Rows:
    """A copy with NaN for the stored values that a function selects."""
    floats = floats.copy()
    values = floats.data if sparse.issparse(floats) else floats
    values[is_missing(values)] = np.nan
    return floats


def refuse_text(frame: Rows, dtypes: list[Any], library: str) -> None:
    for name, dtype in zip(frame.columns, dtypes, strict=True):
        if not is_category(dtype) and not is_number(dtype):
            raise ValueError(
                f"Column {name!r} has dtype {dtype}, but {library} takes only numbers, booleans "
                "and categories. Give it the dtype that it had in training."
            )


def _numbers(column: Any) -> Array:
    if isinstance(column, nw.Series):
        # Arrow refuses to cast integers that a float cannot hold exactly.
        return (column if column.dtype.is_integer() else column.cast(nw.Float64)).to_numpy()
    if nw.dependencies.is_pandas_series(column):
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    return column
