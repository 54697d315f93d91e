"""Native boosters behind scikit-learn's prediction interface."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from sklearn_xai._models import links
from sklearn_xai._utils.types import Array, Rows


class BoosterAdapter(BaseEstimator, ABC):
    """A trained booster as a fitted estimator. Only classifiers have `classes_`."""

    classes_: Array
    n_features_in_: int

    def __init__(self, booster: Any) -> None:
        self.booster = booster

    @abstractmethod
    def _output(self, X: Rows) -> Array:
        """The booster's own prediction; for a classifier, its probabilities."""

    def _describe(self, n_features: int, names: list[str] | None, classes: Any) -> None:
        self.n_features_in_ = n_features
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)
        if classes is not None:
            self.classes_ = np.asarray(classes)

    def for_target(self, y: Array) -> Self:
        """The adapter whose predictions can be compared with `y`. This one stays as it is."""
        return self

    def fit(self, X: Rows, y: Any = None) -> Self:
        """Leave the booster as it is."""
        return self

    def predict(self, X: Rows) -> Array:
        if not hasattr(self, "classes_"):
            return self._output(X)
        probabilities = self.predict_proba(X)
        if self._is_multilabel():
            return (probabilities > 0.5).astype(int)
        return self.classes_[probabilities.argmax(axis=1)]

    @available_if(lambda self: hasattr(self, "classes_"))
    def predict_proba(self, X: Rows) -> Array:
        output = self._output(X)
        return output if output.ndim == 2 else links.BothClasses(None)(output[:, None])

    def _is_multilabel(self) -> bool:
        return False

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        if hasattr(self, "classes_"):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags


def real_names(names: list[str] | None, prefix: str = "") -> list[str] | None:
    """The column names, or None if they only number the columns."""
    if not names or all(name == f"{prefix}{index}" for index, name in enumerate(names)):
        return None
    return list(names)
