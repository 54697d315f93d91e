"""Boruta's default model: small forests of extremely randomised trees, on ranks."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from sklearn_xai._data.arrays import DenseTable
from sklearn_xai._data.table import Table
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._typing import Array

_MAX_NUMBERED_CLASSES = 20


@dataclass(frozen=True)
class DefaultForest:
    classifies: bool
    categorical: list[int]

    @classmethod
    def prepare(cls, data: TrainingSet) -> tuple[Self, TrainingSet]:
        """The forest for this data, and the data as numbers."""
        y, classifies = _encode_target(data.y)
        table, categorical = data.table, []
        if not sparse.issparse(table.native):
            table, categorical = _encode_columns(table)
        weighted = {} if data.weights is None else {"sample_weight": data.weights}
        return cls(classifies, categorical), replace(data, table=table, y=y, model_params=weighted)

    def model(self, n_rows: int, n_columns: int) -> Any:
        kind = ExtraTreesClassifier if self.classifies else ExtraTreesRegressor
        return kind(30, max_depth=7, max_features=0.3, min_samples_leaf=3)

    def relabelled(self, table: Table, rng: np.random.Generator) -> Table:
        """Number the categories anew, so that over the rounds any of them can be split off."""
        if not self.categorical:
            return table
        X = table.native.copy(order="F")
        for position in self.categorical:
            codes = X[:, position].astype(np.intp)
            X[:, position] = rng.permutation(codes.max() + 1)[codes]
        return DenseTable(X)


def _encode_columns(table: Table) -> tuple[Table, list[int]]:
    """Ranks, as random thresholds would be lost in a long tail; and the categories' codes."""
    X, categorical = np.empty((len(table), table.n_columns), np.float32, order="F"), []
    for position in range(table.n_columns):
        column = table.column(position).infer_objects()
        if column.dtype.kind in "biufmM":
            X[:, position] = column.rank().to_numpy(np.float32, na_value=np.nan)
        else:
            X[:, position] = column.factorize()[0] + 1
            categorical.append(position)
    return DenseTable(X), categorical


def _encode_target(y: Any) -> tuple[Array, bool]:
    """The target as numbers, and whether they are classes."""
    import pandas as pd

    is_categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    targets = pd.DataFrame(y.toarray() if sparse.issparse(y) else np.asarray(y)).infer_objects()
    if targets.isna().any(axis=None):
        raise ValueError("y contains NaN or other missing values. Drop those rows.")
    are_numbers = not is_categorical and all(dtype.kind in "iuf" for dtype in targets.dtypes)
    classifies = not are_numbers or (
        targets.nunique().max() <= _MAX_NUMBERED_CLASSES and (targets % 1 == 0).all(axis=None)
    )
    if classifies:
        targets = targets.apply(lambda target: target.factorize()[0])
    y = targets.to_numpy()
    return (y[:, 0] if y.shape[1] == 1 else y), bool(classifies)
