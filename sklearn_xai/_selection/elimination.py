"""One run of recursive elimination: fit a model, drop its least important features, and repeat."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sklearn_xai._data.background import Background
from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.rare import sample_with_rare
from sklearn_xai._data.table import Table
from sklearn_xai._explainers.folds import FittedFold, Split, TrainingSet
from sklearn_xai._explainers.permutation.scorers import call_scorer
from sklearn_xai._explainers.shap.explainer import SHAPExplainer
from sklearn_xai._models.wrappers import unfitted_twin
from sklearn_xai._selection.base import rank_by
from sklearn_xai._selection.quick_shap import quick_shap
from sklearn_xai._selection.settings import Rearrangement, raw_row_keys
from sklearn_xai._selection.validation_rows import fit_with_raw_rows
from sklearn_xai._utils.types import Array, Rows

_EXPLAINED_ROWS = 500
"""About how many training rows each step's importances are averaged over."""


@dataclass(frozen=True)
class Step:
    """A model that is fitted to the groups that are left."""

    model: Any
    groups: FeatureGroups
    """All groups, the dropped ones too."""
    active: Array
    """The numbers of the groups that are left, in ascending order."""
    sample: Background
    """The training rows to explain, with all columns."""
    seed: int

    @property
    def support(self) -> Array:
        """A mask of the columns that the model takes."""
        return np.isin(self.groups.of_column, self.active)

    @cached_property
    def explainer(self) -> SHAPExplainer:
        """The model's explainer. It is made on first use, as a fold's last step needs none."""
        support = self.support
        rows = TrainingSet(_take_columns(self.sample.table, support), None, self.sample.weights)
        names = [self.groups.names[group] for group in self.active]
        of_column = np.searchsorted(self.active, self.groups.of_column[support])
        return quick_shap(self.model, rows, FeatureGroups(names, of_column), self.seed)


@dataclass(frozen=True)
class Elimination:
    """Runs the elimination on any rows of `data`."""

    estimator: Any
    data: TrainingSet
    groups: FeatureGroups
    is_protected: Array
    """A mask of the groups that are never dropped."""
    sizes: list[int]
    """How many groups each step has, starting with all."""
    seed: int

    def steps(self, train: TrainingSet) -> Iterator[Step]:
        """Fit a model of each size in turn. Nothing but `train` decides what is dropped."""
        rng = np.random.default_rng(self.seed)
        sample = sample_with_rare(train.table, train.weights, _EXPLAINED_ROWS, rng)
        active, step = np.arange(len(self.groups)), None
        for size in self.sizes:
            if step is not None:
                ranking = rank_by(self.is_protected[active], step.explainer.group_importances_)
                active = active[ranking <= size]
            step = Step(self._fit(train, active), self.groups, active, sample, self.seed)
            yield step

    def score_fold(self, scorer: Callable[..., Any], split: Split) -> tuple[Array, Array]:
        """Eliminate on a fold's training rows, and give each step's held-out score and columns."""
        test = self.data.take(split[1])
        scores, supports = [], []
        for step in self.steps(self.data.take(split[0])):
            try:
                score = _score(scorer, step, test)
            except ValueError:  # An encoder may refuse categories that the training rows lack.
                model, data = self._narrowed(self.data, np.arange(len(self.groups)))
                test = FittedFold.of(model, data, split, _fit_clone).held_out(self.data)
                score = _score(scorer, step, test)
            if not np.isfinite(score):
                raise ValueError(
                    f"The score is {score} on a fold of {len(split[1])} held-out sample(s), which "
                    "may be too few, or lack a class. Choose another scoring, or fewer folds."
                )
            scores.append(score)
            supports.append(step.support)
        return np.array(scores), np.array(supports)

    def _fit(self, train: TrainingSet, active: Array) -> Any:
        """A clone of the model, fitted to the columns of the active groups."""
        model, train = self._narrowed(train, active)
        try:
            return _fit_clone(model, train.table.native, train.y, train.model_params)
        except Exception as error:
            if len(active) < len(self.groups):
                error.add_note(
                    f"The model raised this with {len(active)} of the {len(self.groups)} features "
                    "left. Use min_features if it needs more, always_keep if it needs certain "
                    "ones, or feature_groups if it needs some together."
                )
            raise

    def _narrowed(self, rows: TrainingSet, active: Array) -> tuple[Any, TrainingSet]:
        """The unfitted model and the arguments of its `fit`, for the active groups alone."""
        support = np.isin(self.groups.of_column, active)
        rearrangement = Rearrangement(self.data.table, np.flatnonzero(support), has_shadows=False)
        model = unfitted_twin(self.estimator)
        rearrangement.adapt(model)
        narrow = partial(_take_columns, support=support)
        params = rearrangement.fit_parameters(model, rows.model_params, narrow)
        return model, replace(rows, table=narrow(rows.table), model_params=params)


def _fit_clone(model: Any, X: Rows, y: Any, params: Mapping[str, Any]) -> Any:
    return fit_with_raw_rows(model, X, y, params, raw_row_keys(model, params))


def _take_columns(table: Table, support: Array) -> Table:
    return table.take_columns(np.flatnonzero(support))


def _score(scorer: Callable[..., Any], step: Step, test: TrainingSet) -> float:
    X = _take_columns(test.table, step.support).native
    return float(call_scorer(scorer, step.model, X, test.y, test.weights))
