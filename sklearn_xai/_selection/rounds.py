"""One round of Boruta: fit a model to the features and their shadows, and measure them all."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._explainers.folds import Split, TrainingSet
from sklearn_xai._explainers.gini import GiniImportance
from sklearn_xai._explainers.interface import fit_on
from sklearn_xai._explainers.permutation.explainer import PermutationImportance
from sklearn_xai._models.training import fit_clone
from sklearn_xai._models.wrappers import unfitted_twin
from sklearn_xai._selection.forest import DefaultForest
from sklearn_xai._selection.quick_shap import quick_shap
from sklearn_xai._selection.settings import Rearrangement
from sklearn_xai._selection.shadows import with_shadows
from sklearn_xai._utils.types import Array

_MIN_SHADOWS = 5
_MIN_DEFAULT_SHADOWS = 16


@dataclass(frozen=True)
class Rounds:
    """Runs any round. Its result depends only on its number and on which groups are active.

    A group is active until it is rejected.
    """

    estimator: Any
    """The user's unfitted model, or a `DefaultForest`."""
    importance: str
    data: TrainingSet
    members: list[list[int]]
    splits: list[Split]
    """The rounds take these in turn. If there are none, they fit and measure on all rows."""
    seed: int

    def __call__(self, task: tuple[Array, int]) -> tuple[Array, Array]:
        """The importances of the active groups, and those of their shadows."""
        active, number = task
        rng = np.random.default_rng([self.seed, number])
        least = _MIN_SHADOWS
        if isinstance(self.estimator, DefaultForest):
            # The luckiest of many noise features would beat the best of only five shadows.
            least = max(least, min(len(self.members), _MIN_DEFAULT_SHADOWS))
        # The active groups, and then the group behind each shadow, going round if need be.
        candidates = np.resize(active, len(active) + max(len(active), least))
        # In a random order, as some models settle ties in favour of the earlier column.
        order = rng.permutation(len(candidates))
        blocks = [self.members[group] for group in candidates[order]]
        sources, of_column = np.concatenate(blocks), np.repeat(order, list(map(len, blocks)))
        shadowed = partial(with_shadows, blocks=blocks, is_shadow=order >= len(active), rng=rng)
        data = replace(self.data, table=shadowed(self.data.table))
        train, test = self.splits[number % len(self.splits)] if self.splits else (None, None)
        seed = int(rng.integers(2**31))

        if isinstance(forest := self.estimator, DefaultForest):
            weights = data.row_weights
            if train is not None:
                weights = weights * np.bincount(train, minlength=len(weights))
                if not weights.any():
                    raise ValueError("A fold of cv has no training row with a positive weight.")
            data = replace(data, table=forest.encode_levels(data.table, sources, weights, rng))
            model = forest.grow(data, weights, seed)
            if self.importance in ("auto", "gini"):
                scores = np.bincount(of_column, forest.gains(model, data, test))
                return scores[: len(active)], scores[len(active) :]
        else:
            model = unfitted_twin(self.estimator)
            rearrangement = Rearrangement(self.data.table, sources, has_shadows=True)
            _reseed(model, seed)
            rearrangement.adapt(model)
            rows = data if train is None else data.take(train)
            params = rearrangement.fit_parameters(model, rows.model_params, shadowed)
            model = fit_clone(model, rows.table.native, rows.y, params)

        measured = replace(data if test is None else data.take(test), model_params={})
        groups = FeatureGroups(list(map(str, range(len(order)))), of_column)
        scores = self._measure(model, measured, groups, seed)
        return scores[: len(active)], scores[len(active) :]

    def _measure(self, model: Any, data: TrainingSet, groups: FeatureGroups, seed: int) -> Array:
        """Each group's importance to a fitted model, by the explainer that `importance` names."""

        def by(kind: Any, **options: Any) -> Array:
            explainer = kind(model, random_state=seed, progress=False, **options)
            return fit_on(explainer, data, groups).group_importances_

        if self.importance == "gini":
            return by(GiniImportance)
        if self.importance == "permutation":
            return by(PermutationImportance, n_repeats=1, scoring=_smooth_scoring(model, data.y))
        return quick_shap(model, data, groups, seed).group_importances_


def _reseed(model: Any, seed: int) -> None:
    """Give the model a new seed. The tests count hits as independent, so no draws are shared."""
    names = [name for name in model.get_params() if name.split("__")[-1] == "random_state"]
    model.set_params(**dict.fromkeys(names, seed))


def _smooth_scoring(model: Any, y: Any) -> str | None:
    """The log loss where it is defined, as accuracy does not notice a weak feature."""
    has_probabilities = is_classifier(model) and hasattr(model, "predict_proba") and np.ndim(y) == 1
    is_defined = has_probabilities and 1 < len(np.unique(y)) == len(model.classes_)
    return "neg_log_loss" if is_defined else None
