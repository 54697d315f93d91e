"""What permutation importance and SAGE share: `fit` scores an unfitted model on folds."""

from abc import ABC
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

from sklearn_xai._explainers.base import TabularExplainer
from sklearn_xai._explainers.folds import FittedFold, Split, TrainingSet


class ScoredExplainer(TabularExplainer, ABC):
    """An explainer whose importances come from held-out rows and their targets."""

    def _splits_of(self, data: TrainingSet, scored: bool = True) -> list[Split]:
        """The folds of `cv`. There must be some, as an unfitted model is scored on them."""
        if splits := super()._splits_of(data, scored):
            return splits
        if not isinstance(self.cv, str | Integral):
            raise ValueError("cv gives no folds. If it is a generator, it has been used up.")
        raise ValueError(
            f"{len(data.table)} sample(s) are too few to hold out folds. That takes at least four "
            "rows, and two groups if groups are given. Pass cv=None, or a fitted model."
        )

    def _fit_with_folds(self, data: TrainingSet, splits: list[Split]) -> list[FittedFold]:
        """Each fold's model is trained once, for both the scores and the attributions."""
        folds = self._each_fold(partial(FittedFold.of, self.estimator, data), splits)
        self._fit(replace(data, fitted_folds=folds))
        return folds

    def _each_fold(self, work: Callable[[Any], Any], folds: Sequence[Any]) -> list[Any]:
        return list(self._workers.map(work, folds, len(folds), label="Folds", trains_model=True))
