"""Boruta's default model: small forests of extremely randomised trees, on ranks."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor
from sklearn.utils import check_array

from sklearn_xai._data.arrays import DenseTable
from sklearn_xai._data.table import Table, ranks
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._typing import Array

_MAX_NUMBERED_CLASSES = 20
_CELLS_PER_LEVEL = 500_000


@dataclass(frozen=True)
class DefaultForest:
    classifies: bool
    categorical: list[int]

    @classmethod
    def prepare(cls, data: TrainingSet) -> tuple[Self, TrainingSet]:
        """The forest for this data, and the data as numbers."""
        y, classifies = _encode_target(data.y)
        table, categorical = data.table, list[int]()
        if not sparse.issparse(table.native):
            table, categorical = _encode_columns(table)
        weighted = {} if data.weights is None else {"sample_weight": data.weights}
        return cls(classifies, categorical), replace(data, table=table, y=y, model_params=weighted)

    def model(self, table: Table) -> Any:
        n_trees, n_rows, options = _shape(table)
        kind = ExtraTreesClassifier if self.classifies else ExtraTreesRegressor
        return kind(n_trees, bootstrap=True, max_samples=n_rows, **options)

    def gains(self, data: TrainingSet, seed: int) -> Array:
        """Each column's Gini importance, from bare trees: a forest object costs more than they."""
        n_trees, n_rows, options = _shape(data.table)
        X, is_sparse = data.table.native, sparse.issparse(data.table.native)
        X = X.tocsc() if is_sparse else X
        # For two classes the squared error gives the same splits, and skips checking the labels.
        kind = ExtraTreeClassifier if self.classifies and data.y.max() > 1 else ExtraTreeRegressor
        weights = np.ones(X.shape[0]) if data.weights is None else data.weights
        rows, rng = np.flatnonzero(weights), np.random.RandomState(seed)
        tree, total = kind(random_state=rng, **options), np.zeros(X.shape[1])
        with config_context(skip_parameter_validation=True):
            for _ in range(n_trees):
                drawn = np.bincount(rng.permutation(rows)[:n_rows], minlength=len(weights))
                total += tree.fit(X, data.y, drawn * weights, is_sparse).feature_importances_
        return total / n_trees

    def relabelled(self, table: Table, rng: np.random.Generator) -> Table:
        """Number the categories anew, so that over the rounds any of them can be split off."""
        if not self.categorical:
            return table
        X = table.native.copy(order="F")
        for position in self.categorical:
            codes = X[:, position].astype(np.intp)
            X[:, position] = rng.permutation(codes.max() + 1)[codes]
        return DenseTable(X)


def _shape(table: Table) -> tuple[int, int, dict[str, Any]]:
    """The count of trees, the rows of each, and their parameters.

    A few trees that try many features at each split find interactions sooner than many trees that
    try few. The rounds do the averaging, so more trees are grown only where they are cheap.
    """
    n_rows = min(len(table), int(6 * len(table) ** 0.7))
    n_tried = min(table.n_columns, int(4 * table.n_columns**0.5))
    n_trees = int(np.clip(_CELLS_PER_LEVEL // (n_rows * n_tried), 16, 40))
    leaf = int(np.clip(n_rows // 100, 1, 10))
    return n_trees, n_rows, {"max_depth": 10, "max_features": n_tried, "min_samples_leaf": leaf}


def _encode_columns(table: Table) -> tuple[Table, list[int]]:
    """Ranks, as random thresholds would be lost in a long tail; and the categories' codes."""
    X, categorical = np.empty((len(table), table.n_columns), np.float32, order="F"), []
    for position in range(table.n_columns):
        column = table.column(position).infer_objects()
        if column.dtype.kind in "biufmM":
            # Missing values lie well below all others, so that a threshold often parts them.
            X[:, position] = np.nan_to_num(ranks(column), nan=-len(table) / 4)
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
    y = check_array(targets.to_numpy(), input_name="y")
    return (y[:, 0] if y.shape[1] == 1 else y), bool(classifies)
