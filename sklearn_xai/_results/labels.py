"""Finding a result's rows by their labels, and naming cells that cannot be hashed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from narwhals.dependencies import is_pandas_index, is_pandas_series

from sklearn_xai._utils.types import Array

if TYPE_CHECKING:
    import pandas as pd

Result = TypeVar("Result")


@dataclass(frozen=True)
class RowsByLabel(Generic[Result]):
    """A result's `loc`. It takes what pandas' does: labels, slices of labels, and masks."""

    take: Callable[[Array], Result]
    labels: "pd.Index"

    def __getitem__(self, rows: Any) -> Result:
        import pandas as pd

        positions = pd.Series(np.arange(len(self.labels)), index=self.labels)
        try:
            found = positions.loc[rows]
        except (KeyError, pd.errors.IndexingError) as error:
            raise KeyError(
                f"loc selects rows by index label, and found none for {error}. The labels begin "
                f"{self.labels[:3].tolist()}. For positions, use explanation[rows]."
            ) from error
        return self.take(np.atleast_1d(found))


def row_positions(rows: Any, n_rows: int, labels: "pd.Index | None" = None) -> Array:
    """The rows that a position, positions, a slice or a mask select.

    `labels` is the index of the explained rows, if they have one.
    """
    if isinstance(rows, slice):
        return np.arange(n_rows)[rows]
    if isinstance(rows, tuple):
        raise TypeError("An explanation is indexed by rows only. For a class, use for_output.")
    if is_pandas_series(rows) and (
        rows.dtype.kind == "b" or rows.dropna().astype(object).infer_objects().dtype == bool
    ):
        return np.flatnonzero(_aligned_mask(rows, n_rows, labels))
    chosen = np.asarray(rows)
    if not chosen.size:
        return np.arange(0)
    if chosen.dtype.kind not in "biu":
        raise TypeError(
            "An explanation is indexed by the rows' positions or by a mask. For index labels, use "
            "explanation.loc[labels]. To look up a feature, use to_frame()."
        )
    is_index = is_pandas_index(rows) and chosen.dtype != bool
    if is_index and labels is not None and not _counts_from_zero(labels, n_rows):
        raise TypeError(
            "An explanation is indexed by positions, and a pandas Index holds labels, which differ "
            "from the positions here. Use explanation.loc[labels] or a mask such as "
            "X.index.isin(labels), or pass positions as an array."
        )
    return np.arange(n_rows)[chosen].reshape(-1)


def _aligned_mask(mask: "pd.Series", n_rows: int, labels: "pd.Index | None") -> Array:
    """A boolean Series in the order of the rows. As in pandas, a missing value selects nothing."""
    flags = mask.astype("boolean").to_numpy(dtype=bool, na_value=False)
    if _counts_from_zero(mask.index, n_rows) if labels is None else mask.index.equals(labels):
        return flags
    if labels is None:
        problem = f"the {n_rows:,} rows have no index, and the mask's is not 0, 1, 2 and so on"
    elif not mask.index.is_unique:
        problem = "its index repeats labels, and differs from that of the rows"
    elif mask.index.nlevels != labels.nlevels:
        problem = f"its index has {mask.index.nlevels} level(s), and the rows' {labels.nlevels}"
    elif ((found := mask.index.get_indexer(labels)) < 0).any():
        problem = f"its index lacks the labels {labels[found < 0][:5].tolist()}"
    else:
        return flags[found]
    raise ValueError(
        f"A mask that is a Series is aligned with the explained rows by label, but {problem}. "
        "Make it from the explained rows, or pass mask.to_numpy() if it is in their order."
    )


def _counts_from_zero(index: "pd.Index", n_rows: int) -> bool:
    import pandas as pd

    return index.equals(pd.RangeIndex(n_rows))


def as_levels(column: "pd.Series") -> "pd.Series":
    """A column whose cells can be counted as levels: lists, dicts and arrays become their text."""
    import pandas as pd

    has_levels = isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype)
    if has_levels or column.dtype.kind not in "OV":
        return column
    try:
        set(column)
    except TypeError:
        # An array's own text leaves out its middle, so different arrays would look the same.
        plain = (cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in column)
        cells = [cell if pd.api.types.is_hashable(cell) else str(cell) for cell in plain]
        return pd.Series(cells, index=column.index, name=column.name, dtype=object)
    return column
