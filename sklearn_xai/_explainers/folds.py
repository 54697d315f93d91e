"""Cross-validation folds of the arguments to `fit`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing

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
            is_per_row = np.shape(value)[:1] == (len(self.table),)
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
        splitter = check_cv(cv, self.y, classifier=is_classifier(estimator))
        pairs = splitter.split(self.table.native, self.y, **self.split_params)
        rows = np.arange(len(self.table))
        return [(rows[train], rows[test]) for train, test in pairs]
