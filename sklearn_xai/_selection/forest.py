"""Boruta's default model: a small forest of extremely randomised trees.

It takes any table without preprocessing. Ordered columns are replaced by their ranks once, and in
each round the levels of a categorical column are put in an order that a threshold can split.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from sklearn_xai._data.arrays import DenseTable
from sklearn_xai._data.table import Table, ranks
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._utils.types import Array, Rows

_MAX_NUMBERED_CLASSES = 20
_CELLS_PER_LEVEL = 500_000
"""The budget that sets the number of trees: rows × tried features × trees, at each depth."""
_MOST_TARGETS_TRIED = 8
_N_FOLDS = 10
_ORDERED_OBJECTS = ("decimal", "date", "datetime", "time", "period", "mixed-integer-float")


@dataclass(frozen=True)
class DefaultForest:
    """Encodes a round's categories, grows its trees, and measures their impurity decrease."""

    classifies: bool
    is_categorical: Array
    targets: Rows
    """A sparse matrix of what a tree's nodes average: the targets, or a 0/1 column per class."""
    rarest: float
    """The least share of the rows in which a column differs from its usual value."""

    @classmethod
    def prepare(cls, data: TrainingSet) -> tuple[Self, TrainingSet]:
        """The forest for this data, and the data as numbers."""
        y, classifies = _encode_target(data.y)
        table, is_categorical = data.table, np.zeros(data.table.n_columns, dtype=bool)
        if table.is_sparse:
            n_unusual = np.bincount(table.native.indices)
        else:
            table, is_categorical = _encode_columns(table)
            n_unusual = np.count_nonzero(table.native != np.median(table.native, axis=0), axis=0)
        rarest = n_unusual[n_unusual > 0].min(initial=len(table)) / len(table)
        targets = sparse.csr_array(y)
        if classifies and y.max() > 1:
            one_hot = sparse.eye_array(y.max() + 1, format="csr")
            targets = sparse.hstack([one_hot[labels] for labels in y.T], format="csr")
        y = y[:, 0] if y.shape[1] == 1 else y
        return cls(classifies, is_categorical, targets, rarest), replace(data, table=table, y=y)

    def encode_levels(
        self, table: Table, sources: Array, weights: Array, rng: np.random.Generator
    ) -> Table:
        """Put each category's levels in an order that a threshold can split.

        A row gets the rank of its level's mean target in the other folds, as in `TargetEncoder`.
        Its own target is left out, so that noise and identifiers gain nothing. Where those means
        do not predict the target, the levels are numbered at random, which lets the trees find
        interactions. Rows without weight are held out: no mean includes them.
        """
        positions = np.flatnonzero(self.is_categorical[sources])
        if not len(positions):
            return table
        tried = rng.permutation(self.targets.shape[1])[:_MOST_TARGETS_TRIED]
        targets, mass = self.targets[:, tried].toarray().T, weights / weights[weights > 0].mean()
        residuals = mass * (targets - np.average(targets, axis=1, weights=mass, keepdims=True))
        # Noise passes this z-score about once in 30 times, however many targets are tried.
        needed = np.sqrt(3.4 + 1.7 * np.log(len(tried)))
        X, folds = table.native.copy(order="F"), rng.integers(_N_FOLDS, size=len(table))
        for position in positions:
            codes = X[:, position].astype(np.intp)
            n_levels, cells = codes.max() + 1, codes * _N_FOLDS + folds
            X[:, position] = rng.permutation(n_levels)[codes]
            best = needed
            sizes = _in_other_folds(cells, mass, n_levels) + 1  # One row's worth of shrinkage.
            for residual in residuals:
                means = _in_other_folds(cells, residual, n_levels) / sizes
                products = means[cells] * residual
                # Each pair of rows is in the sum twice, which doubles its variance.
                score = products.sum() / (np.sqrt(2 * products @ products) + 1e-12)
                if score > best:
                    X[:, position], best = np.unique(means, return_inverse=True)[1][cells], score
        return DenseTable(X)

    def grow(self, data: TrainingSet, weights: Array, seed: int) -> Any:
        """A fitted scikit-learn forest, each of whose trees has a sample of the weighted rows.

        A few trees that try many features at each split find interactions sooner than many trees
        that try few. The rounds do the averaging, so more trees are grown only where they are
        cheap. They are fitted here, as the forest's own `fit` would take longer than they do.
        """
        rows, rng = np.flatnonzero(weights), np.random.RandomState(seed)
        n_rows = min(len(rows), int(6 * len(rows) ** 0.7))
        n_tried = min(data.table.n_columns, int(4 * data.table.n_columns**0.5))
        n_trees = int(np.clip(_CELLS_PER_LEVEL // (n_rows * n_tried), 16, 40))
        leaf = int(np.clip(n_rows // 100, 1, 10))
        options = {"max_depth": 10, "max_features": n_tried, "min_samples_leaf": leaf}
        # For two classes the squared error gives the same splits, and skips checking the labels.
        is_multiclass = self.classifies and bool(data.y.max() > 1)
        kind = ExtraTreeClassifier if is_multiclass else ExtraTreeRegressor
        forest = (ExtraTreesClassifier if is_multiclass else ExtraTreesRegressor)(n_trees)
        forest.estimators_ = [kind(random_state=rng, **options) for _ in range(n_trees)]
        if self.rarest * n_rows < 2 * leaf:  # A rare flag's rows would not fill a leaf.
            for tree in forest.estimators_[::3]:
                tree.min_samples_leaf = 1
        X = data.table.native.tocsc() if data.table.is_sparse else data.table.native
        with config_context(skip_parameter_validation=True):
            for tree in forest.estimators_:
                drawn = np.bincount(rng.permutation(rows)[:n_rows], minlength=len(weights))
                tree.fit(X, data.y, drawn * weights, check_input=data.table.is_sparse)
        of_classes = ["classes_", "n_classes_"] if is_multiclass else []
        for name in ["n_features_in_", "n_outputs_", *of_classes]:
            setattr(forest, name, getattr(tree, name))
        return forest

    def gains(self, forest: Any, data: TrainingSet, held_out: Array | None) -> Array:
        """Each column's share of the impurity decrease, on the training or the held-out rows.

        A split whose sides have the weights l and r, and means that differ by d, gains
        d² l r / (l + r). With held-out rows, l, r and one of the factors d are theirs, so a split
        on noise gains nothing on average (Zhou and Hooker's unbiased importance).
        """
        if held_out is None:
            return np.mean([tree.feature_importances_ for tree in forest.estimators_], axis=0)
        X, targets = data.table.take(held_out).native, self.targets[held_out]
        weights = data.row_weights[held_out]
        weights, total = weights / weights.sum(), np.zeros(data.table.n_columns)
        for tree in forest.estimators_:
            nodes, reached = tree.tree_, tree.decision_path(X).T.multiply(weights).tocsr()
            splits = np.flatnonzero(nodes.children_left >= 0)
            left, right = nodes.children_left[splits], nodes.children_right[splits]
            sums, mass = (reached @ targets).toarray(), np.asarray(reached.sum(axis=1))
            means = nodes.value.reshape(nodes.node_count, -1)
            contrast = sums[left] * mass[right] - sums[right] * mass[left]
            gains = (means[left] - means[right]) * contrast / np.maximum(mass[splits], 1e-300)
            gains = gains.sum(axis=1) / (nodes.impurity[0] * nodes.n_outputs or 1)
            total += np.bincount(nodes.feature[splits], gains, len(total))
        return total / len(forest.estimators_)


def _in_other_folds(cells: Array, values: Array, n_levels: int) -> Array:
    """For each pair of a level and a fold, the sum of the level's values outside that fold."""
    sums = np.bincount(cells, values, n_levels * _N_FOLDS).reshape(n_levels, _N_FOLDS)
    return (sums.sum(axis=1, keepdims=True) - sums).ravel()


def _encode_columns(table: Table) -> tuple[Table, Array]:
    """The table as numbers, and which columns hold the codes of unordered levels.

    Ordered columns become ranks, because random thresholds would be lost in a long tail.
    """
    X = np.empty((len(table), table.n_columns), np.float32, order="F")
    is_categorical = np.zeros(table.n_columns, dtype=bool)
    for position, name in enumerate(table.names):
        column = table.column(position).infer_objects()
        is_number_or_time = column.dtype.kind in "biufmM"
        try:
            if is_number_or_time or pd.api.types.infer_dtype(column) in _ORDERED_OBJECTS:
                # Missing values lie well below all others, so that a threshold often parts them.
                X[:, position] = np.nan_to_num(ranks(column), nan=-len(table) / 4)
            else:
                X[:, position] = column.factorize()[0] + 1
                is_categorical[position] = np.ptp(X[:, position]) > 1  # Two levels need no order.
        except (TypeError, NotImplementedError) as error:
            raise TypeError(
                f"The column {name!r} holds cells that are neither numbers nor levels ({error}). "
                "For Boruta's default forest, every argument must be a string, a date or a number: "
                "encode the column, or pass an estimator that takes it."
            ) from error
    return DenseTable(X), is_categorical


def _encode_target(y: Any) -> tuple[Array, bool]:
    """The target (n_rows, n_targets) as numbers, and whether they are classes.

    Classes are numbered from zero, and any other target is standardised.
    """
    is_categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    values = y.toarray() if sparse.issparse(y) else np.asarray(y)
    if values.ndim > 2 or values.dtype.kind == "c":
        raise ValueError("y must hold labels or real numbers, in one column for each target.")
    targets = pd.DataFrame(values).infer_objects()
    if targets.isna().any(axis=None):
        raise ValueError("y contains NaN or other missing values. Drop those rows.")
    for name, target in targets.items():
        kind = pd.api.types.infer_dtype(target)
        if kind == "date" or target.dtype.kind in "mM":
            times = pd.to_datetime(target) if kind == "date" else target
            targets[name] = (times - times.min()).dt.total_seconds()
        elif kind == "decimal":
            targets[name] = target.astype(np.float64)
    if not is_categorical and all(dtype.kind in "iuf" for dtype in targets.dtypes):
        numbers = targets.to_numpy(dtype=np.float64)
        if not np.isfinite(numbers).all():
            raise ValueError("y contains infinity. Drop those rows.")
        if targets.nunique().max() > _MAX_NUMBERED_CLASSES or (numbers % 1).any():
            # A tree does not split a node whose variance is tiny, or is lost in a large mean.
            numbers = numbers / np.maximum(np.abs(numbers).max(axis=0), 1e-300)
            return (numbers - numbers.mean(axis=0)) / np.maximum(numbers.std(axis=0), 1e-15), False
    try:
        return np.column_stack([target.factorize()[0] for _, target in targets.items()]), True
    except TypeError as error:
        raise TypeError(
            f"y holds cells that cannot be labels ({error}). Give each target a column of its "
            "own, as MultiLabelBinarizer does."
        ) from error
