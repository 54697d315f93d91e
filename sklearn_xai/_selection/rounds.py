"""One round of Boruta: fit a model to the features and their shadows, and weigh them all."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from sklearn_xai._data.players import Players
from sklearn_xai._errors import UnsupportedModelError
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._explainers.gini import GiniImportance
from sklearn_xai._explainers.permutation.explainer import PermutationImportance
from sklearn_xai._explainers.shap import SHAPExplainer
from sklearn_xai._models.wrappers import spare_copy, unfitted_twin
from sklearn_xai._selection.base import Split
from sklearn_xai._selection.forest import DefaultForest
from sklearn_xai._selection.settings import Rearrangement
from sklearn_xai._selection.shadows import with_shadows
from sklearn_xai._typing import Array

_MIN_SHADOWS = 5
_MIN_DEFAULT_SHADOWS = 16
_EVALS_PER_PLAYER = 20
"""Where SHAP must sample. The shadows' values are as noisy, and the rounds do the averaging."""


@dataclass(frozen=True)
class Rounds:
    """A round's result depends only on its number and on who is still standing."""

    estimator: Any
    """The user's unfitted model, or a `DefaultForest`."""
    importance: str
    data: TrainingSet
    members: list[list[int]]
    splits: list[Split]
    """The rounds take these in turn. If there are none, they fit and measure on all rows."""
    seed: int

    def __call__(self, play: tuple[Array, int]) -> tuple[Array, Array]:
        """The importances of the standing players, and those of their shadows."""
        standing, number = play
        rng = np.random.default_rng([self.seed, number])
        least = _MIN_SHADOWS
        if isinstance(self.estimator, DefaultForest):
            # The luckiest of many noise features would beat the best of only five shadows.
            least = max(least, min(len(self.members), _MIN_DEFAULT_SHADOWS))
        entrants = np.resize(standing, len(standing) + max(len(standing), least))
        # In a random order, as some models settle ties in favour of the earlier column.
        order = rng.permutation(len(entrants))
        blocks = [self.members[player] for player in entrants[order]]
        table, forest = self.data.table, self.estimator
        if isinstance(forest, DefaultForest):
            table = forest.relabelled(table, rng)
        data = replace(self.data, table=with_shadows(table, blocks, order >= len(standing), rng))
        train = test = data
        if self.splits:
            train, test = (data.take(rows) for rows in self.splits[number % len(self.splits)])
        seed, of_column = int(rng.integers(2**31)), np.repeat(order, list(map(len, blocks)))
        if isinstance(forest, DefaultForest) and self.importance == "auto":
            scores = np.bincount(of_column, forest.gains(train, seed))
        else:
            model = self._fit(train, np.concatenate(blocks), seed)
            scores = self._measure(
                model, test, Players(list(map(str, range(len(order)))), of_column), seed
            )
        return scores[: len(standing)], scores[len(standing) :]

    def _fit(self, data: TrainingSet, sources: Array, seed: int) -> Any:
        if isinstance(self.estimator, DefaultForest):
            model = self.estimator.model(data.table)
        else:
            model = unfitted_twin(self.estimator)
            Rearrangement(self.data.table, sources).adapt(model)
        _reseed(model, seed)
        model.fit(spare_copy(data.table.native), data.y, **data.model_params)
        return model

    def _measure(self, model: Any, data: TrainingSet, players: Players, seed: int) -> Array:
        def by(kind: Any, **options: Any) -> Array:
            explainer = kind(model, random_state=seed, progress=False, **options)
            return explainer._fit(data, players).group_importances_

        if self.importance == "gini":
            return by(GiniImportance)
        if self.importance == "permutation":
            return by(PermutationImportance, n_repeats=1, scoring=_smooth_scoring(model, data.y))
        try:
            return by(SHAPExplainer, value_function="tree_path")
        except UnsupportedModelError:
            if sparse.issparse(data.table.native):  # The default counts only stored entries.
                return by(SHAPExplainer)
            return by(SHAPExplainer, max_evals=_EVALS_PER_PLAYER * len(players))


def _reseed(model: Any, seed: int) -> None:
    """Hits count as independent trials, so the rounds must not share the model's draws."""
    names = [name for name in model.get_params() if name.split("__")[-1] == "random_state"]
    model.set_params(**dict.fromkeys(names, seed))


def _smooth_scoring(model: Any, y: Any) -> str | None:
    """The log loss where it is defined, as accuracy does not notice a weak feature."""
    has_probabilities = is_classifier(model) and hasattr(model, "predict_proba") and np.ndim(y) == 1
    is_defined = has_probabilities and 1 < len(np.unique(y)) == len(model.classes_)
    return "neg_log_loss" if is_defined else None
