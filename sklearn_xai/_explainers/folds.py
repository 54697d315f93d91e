"""Cross-validation folds of the arguments to `fit`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing
from sklearn.utils.multiclass import type_of_target

from sklearn_xai._data.table import Table
from sklearn_xai._typing import Array


@dataclass(frozen=True)
class TrainingSet:
    """What `fit` was given, checked, with the metadata sorted by who takes it."""

    table: Table
    y: Any
    weights: Array | None
    model_params: Mapping[str, Any]
    split_params: Mapping[str, Any]

    @property
    def target_name(self) -> str | None:
        name = getattr(self.y, "name", None)
        return name if name and isinstance(name, str) else None

    @property
    def target_names(self) -> list[Any] | None:
        return list(self.y.columns) if hasattr(self.y, "columns") else None

    def take(self, rows: Array) -> "TrainingSet":
        def part(value: Any) -> Any:
            shape = (len(value),) if isinstance(value, list | tuple) else np.shape(value)
            is_per_row = shape[:1] == (len(self.table),)
            return _safe_indexing(value, rows) if is_per_row else value

        return TrainingSet(
            self.table.take(rows),
            part(self.y),
            part(self.weights),
            {name: part(value) for name, value in self.model_params.items()},
            {name: part(value) for name, value in self.split_params.items()},
        )

    def splits(self, cv: Any, estimator: Any) -> list[tuple[Array, Array]]:
        """Training and held-out rows; stratified, where `cv` is a count, for a classifier."""
        splitter = model_selection.check_cv(cv, self.y, classifier=is_classifier(estimator))
        pairs = splitter.split(self.table.native, self.y, **self.split_params)
        rows = np.arange(len(self.table))
        return [(rows[train], rows[test]) for train, test in pairs]

    def most_folds(self, wanted: int) -> int:
        """As many as leave each fold two rows, and a group."""
        groups, n_rows = self.split_params.get("groups"), len(self.table)
        return min(wanted, n_rows // 2, n_rows if groups is None else len(np.unique(groups)))

    def shuffled_folds(self, count: int, stratify: bool, seed: int) -> Any:
        """A splitter that keeps groups whole. A class with few rows lowers `count`."""
        has_groups = self.split_params.get("groups") is not None
        splitter = model_selection.GroupKFold if has_groups else model_selection.KFold
        if stratify and type_of_target(self.y) in ("binary", "multiclass"):
            sizes = np.unique(np.asarray(self.y), return_counts=True)[1]
            count = min(count, max(int(sizes.min()), 2))  # Some scorers need all classes in a fold.
            if sizes.max() >= count:
                stratified = model_selection.StratifiedKFold, model_selection.StratifiedGroupKFold
                splitter = stratified[has_groups]
        return splitter(count, shuffle=True, random_state=seed)
