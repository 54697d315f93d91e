"""Tables with shuffled copies of their columns, and models that can be fitted to them."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table
from sklearn_xai._typing import Array, Rows

_COLUMN_LISTS = ("categorical_features", "categorical_feature", "cat_features")


def with_shadows(
    table: Table, blocks: Sequence[list[int]], is_shadow: Array, rng: np.random.Generator
) -> Table:
    """The blocks of columns side by side. A shadow's rows are shuffled, all its columns alike."""
    X, sources = table.native, np.concatenate(blocks)
    ends = np.cumsum([len(block) for block in blocks])
    shadows = [range(ends[k] - len(blocks[k]), ends[k]) for k in np.flatnonzero(is_shadow).tolist()]
    if sparse.issparse(X):
        return as_table(_shuffle_sparse(X.tocsc()[:, sources], shadows, rng))
    if table.labels is None:
        columns = X.T[sources]
    else:
        frame = nw.from_native(X, eager_only=True)
        columns = [frame[:, int(source)] for source in sources]
    for shadow in shadows:
        donors = rng.permutation(len(table))
        for position in shadow:
            columns[position] = columns[position][donors]
    if table.labels is None:
        return as_table(columns.T)
    named = {f"x{position}": column for position, column in enumerate(columns)}
    return as_table(nw.from_dict(named, backend=frame.implementation).to_native())


def _shuffle_sparse(by_column: Rows, shadows: list[range], rng: np.random.Generator) -> Rows:
    for shadow in shadows:
        rows = by_column.indices[by_column.indptr[shadow.start] : by_column.indptr[shadow.stop]]
        used, which = np.unique(rows, return_inverse=True)
        rows[:] = rng.choice(by_column.shape[0], len(used), replace=False)[which]
    return by_column.tocsr()


def follow_columns(model: Any, table: Table, sources: Array) -> None:
    """Point an unfitted model's lists of `table`'s columns at the new columns made from them."""

    def moved(columns: Any) -> list[int]:
        import pandas as pd

        positions = pd.DataFrame([range(table.n_columns)], columns=table.labels)
        columns = columns(table.native) if callable(columns) else columns
        if np.isscalar(columns):
            raise ValueError(
                f"A step that takes the single column {columns!r} cannot take its shadow too. "
                "Put BorutaSelector after that step, with feature_groups to keep its output whole."
            )
        columns = columns if isinstance(columns, slice) else np.asarray(columns).tolist()
        return np.flatnonzero(np.isin(sources, _safe_indexing(positions, columns, axis=1))).tolist()

    while isinstance(model, Pipeline):
        model = model[0]
    if isinstance(model, ColumnTransformer):
        model.transformers = [(name, step, moved(old)) for name, step, old in model.transformers]
    elif hasattr(model, "get_params"):
        for name, columns in model.get_params(deep=False).items():
            if name in _COLUMN_LISTS and np.ndim(columns) == 1:
                model.set_params(**{name: moved(columns)})
