"""Permutation importance: how far a score falls when a feature is shuffled.

Shuffling a column keeps its distribution, but breaks its link to the target and to the other
columns. This module holds the estimator and its folds, and `drops` does the scoring.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import check_count
from sklearn_xai._explainers.folds import FittedFold, Split, TrainingSet
from sklearn_xai._explainers.permutation.drops import Scores, Shuffling
from sklearn_xai._explainers.permutation.scorers import ONLY, named_scorings
from sklearn_xai._explainers.perturbation import PerturbationExplainer
from sklearn_xai._models.wrappers import needs_fit
from sklearn_xai._utils.batches import batch_size, batches
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array, Rows


class PermutationImportance(PerturbationExplainer):
    """How far a model's score falls when a feature, or a group of them, is shuffled.

    `fit(X, y)` measures that. `transform` is its counterpart for single rows, and needs no `y`:
    the row's prediction minus its mean with the feature redrawn from the background.

    Features that stand in for each other look weak one by one. Shuffle them together, with
    `feature_groups`.

    Parameters
    ----------
    estimator : estimator, Pipeline, native booster or function
        An unfitted one is cloned and fitted; a fitted one is used as it is.
    scoring : str, callable, list or dict, optional
        Any scikit-learn scorer, or several, which share the predictions. By default the model's
        `score`; for a model without one, accuracy or R².
    n_repeats : int, default=5
        How often each feature is shuffled, in each fold.
    algorithm : {"auto", "brute"}, default="auto"
        "auto" works on the model's trees, coefficients, RBF kernels or layers where it can.
        "brute" asks the model about every row. The numbers are the same.
    response_method : str, default="auto"
        The scale of `transform`. Scorers choose their own.
    output : label, int or tuple, optional
        The only class or target of `transform`.
    feature_groups : dict, "correlated" or function, optional
        Columns that are shuffled together. "correlated" finds them by clustering.
    max_background : int, "auto" or None, default="auto"
        How many of `fit`'s rows `transform` draws from. "auto" takes all for trees and linear
        models on their additive scale, 1,000 for these behind a link and RBF kernels, and 200
        otherwise. Scores always use all rows.
    cv : "auto", int, splitter or None, default="auto"
        The folds on which an unfitted model is scored, and which make `fit_transform`
        out-of-fold. "auto" makes five shuffled ones, stratified for a classifier and keeping
        `groups` whole. A fitted model, and any model under None, is scored on the given rows.
    n_jobs : int, optional
        The number of workers.
    random_state : int, RandomState or None, default=0
        Seeds the shuffles, the folds and the background.
    progress : bool or "auto", default="auto"
        Whether to show a bar during long work.

    Attributes
    ----------
    importances_ : ndarray of shape (n_groups, n_repeats * n_folds)
        The drops of the score, fold by fold. This and the next three are dicts by name if there
        are several scorers, and exist only if `fit` could score.
    importances_mean_ : ndarray of shape (n_groups,)
    importances_std_ : ndarray of shape (n_groups,)
    baseline_score_ : float
        The score without shuffling, averaged over the folds.
    feature_importances_ : ndarray of shape (n_features,)
        The first scorer's mean drops, clipped at zero. After a `fit` without `y`, the mean
        magnitude of `transform`.
    feature_groups_ : dict
        Each feature or group, with its columns.
    algorithm_ : str
        The algorithm of `transform`: "tree", "linear", "product_kernel", "layers",
        "quadratic" or "brute".
    estimator_ : object
        The model, fitted on all rows.

    References
    ----------
    .. [1] L. Breiman, "Random Forests", Machine Learning, 45(1), 5-32, 2001.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn_xai import PermutationImportance
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> shuffled = PermutationImportance(LinearRegression(), feature_groups="correlated").fit(X, y)
    >>> shuffled.feature_groups_["s1 + s2"]
    ['s1', 's2']
    >>> shuffled.importances_.shape
    (8, 25)
    """

    _method: ClassVar[str] = "permutation"

    def __init__(
        self,
        estimator: Any,
        *,
        scoring: Any = None,
        n_repeats: int = 5,
        algorithm: str = "auto",
        response_method: str = "auto",
        output: Any = None,
        feature_groups: Any = None,
        max_background: int | str | None = "auto",
        cv: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.scoring = scoring
        self.n_repeats = n_repeats
        self.algorithm = algorithm
        self.response_method = response_method
        self.output = output
        self.feature_groups = feature_groups
        self.max_background = max_background
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    @property
    def importances_(self) -> Any:
        """The score's drop for each feature or group, in each fold and repeat."""
        return self._per_scorer(np.copy)

    @property
    def importances_mean_(self) -> Any:
        """The mean drop for each feature or group."""
        return self._per_scorer(partial(np.mean, axis=1))

    @property
    def importances_std_(self) -> Any:
        """The drops' standard deviation for each feature or group."""
        return self._per_scorer(partial(np.std, axis=1))

    @property
    def baseline_score_(self) -> Any:
        """The score without shuffling."""
        return self._per_scorer(float, baselines=True)

    def _per_scorer(self, summary: Any, baselines: bool = False) -> Any:
        """Summarise each scorer's drops or baseline. Several scorers give a dict by name."""
        check_is_fitted(self)
        if not self._drops:
            raise AttributeError("There are no scores, as fit was given no y. Call fit(X, y).")
        scores = self._baselines if baselines else self._drops
        results = {key: summary(values) for key, values in scores.items()}
        return results.get(ONLY, results)

    def _training_set(
        self, X: Rows, y: Any, sample_weight: Any, params: dict[str, Any]
    ) -> TrainingSet:
        check_count("n_repeats", self.n_repeats)
        if any(isinstance(one, str) for one in named_scorings(self.scoring).values()) and y is None:
            raise ValueError(f"scoring={self.scoring!r} needs the target. Call fit(X, y).")
        return super()._training_set(X, y, sample_weight, params)

    def _splits_of(self, data: TrainingSet, scored: bool = True) -> list[Split]:
        """The folds of `cv`. There must be some, as an unfitted model is scored on them."""
        if splits := super()._splits_of(data, scored):
            return splits
        if not isinstance(self.cv, str | Integral):
            raise ValueError("cv gives no folds. If it is a generator, it has been used up.")
        raise ValueError(
            f"{len(data.table)} sample(s) are too few to hold out folds, which needs four rows "
            "and, with groups, two of them. Pass cv=None, or a fitted model."
        )

    def _fit_with_folds(self, data: TrainingSet, splits: list[Split]) -> list[FittedFold]:
        """Each fold's model is trained once, for both the scores and the attributions."""
        folds = self._each_fold(partial(FittedFold.of, self.estimator, data), splits)
        self._fit(replace(data, fitted_folds=folds))
        return folds

    def _each_fold(self, work: Callable[[Any], Any], folds: Sequence[Any]) -> list[Any]:
        return list(self._workers.map(work, folds, len(folds), label="Folds", calls_model=True))

    def _learn(self, data: TrainingSet, rng: np.random.Generator) -> None:
        super()._learn(data, rng)
        folds = [] if data.y is None and self.scoring is None else self._score(data)
        keys = folds[0][0] if folds else []
        self._baselines = {key: np.mean([fold[0][key] for fold in folds]) for key in keys}
        self._drops = {key: np.hstack([fold[1][key] for fold in folds]) for key in keys}
        if self._drops:
            self._importances = next(iter(self._drops.values())).mean(axis=1)

    def _attribute(self, table: Table) -> Array:
        out = np.empty((len(table), len(self._groups), self._response.n_outputs))
        for block in batches(len(table), batch_size(self._observed["widest_table"])):
            rows = self._perturbed.encode(table.take(block))
            for some, groups, change in self._averages.redrawn_changes(rows, self._workers):
                np.subtract(0, change, out=out[block][some, groups])
        return out

    def _mean_magnitudes(self, table: Table, weights: Array) -> Array:
        return self._averages.redrawn_size(self._perturbed.encode(table), weights, 1, self._workers)

    def _score(self, data: TrainingSet) -> list[tuple[Scores, Scores]]:
        """For each fold, the scorers' baselines and their drops."""
        seed = check_random_state(self.random_state).randint(2**31)
        scorings, may_parse = named_scorings(self.scoring), self.algorithm == "auto"
        shuffling = Shuffling(scorings, self._groups.members, self.n_repeats, seed, may_parse)
        if data.fitted_folds is None and (self.cv is None or not needs_fit(self.estimator)):
            return [shuffling.drops(self.estimator_, data, self._workers)]
        folds = self._splits_of(data) if data.fitted_folds is None else data.fitted_folds
        return self._each_fold(partial(_score_fold, shuffling, self.estimator, data), folds)


def _score_fold(
    shuffling: Shuffling, estimator: Any, data: TrainingSet, fold: FittedFold | Split
) -> tuple[Scores, Scores]:
    """Score a fold's model on its held-out rows. Train the model first if there is none yet."""
    if not isinstance(fold, FittedFold):
        fold = FittedFold.of(estimator, data, fold)
    return shuffling.drops(fold.model, fold.held_out(data), Workers(1))
