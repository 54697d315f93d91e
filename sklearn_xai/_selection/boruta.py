"""Boruta: selecting every feature that carries information about the target.

A shadow is a shuffled copy of a feature, so its importance is what chance alone gives. A feature
that is no better than chance beats the best shadow in at most half of the rounds. Binomial tests on
that count confirm or reject each feature, and rejected ones leave the later rounds.
"""

import warnings
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import bdtr
from sklearn.base import is_classifier
from sklearn.utils import Tags, check_random_state

from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.validation import check_count, check_option
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._models.wrappers import as_model, needs_fit
from sklearn_xai._selection.base import Selector, rank_by
from sklearn_xai._selection.forest import DefaultForest
from sklearn_xai._selection.rounds import Rounds
from sklearn_xai._utils.jobs import Workers, with_progress
from sklearn_xai._utils.types import Array

_REJECTED, _TENTATIVE, _CONFIRMED = range(3)
_DECISIONS = np.array(["rejected", "tentative", "confirmed"])


class BorutaSelector(Selector):
    """Keep every feature that is more important than shuffled copies of the features are.

    Each round fits the model to the features that are not yet rejected and to a freshly shuffled
    shadow of each, at least five. With the default forest there are up to 16 even where few
    features are left.

    A feature scores a hit if it beats the best shadow. Two one-sided binomial tests on the hits,
    Bonferroni-corrected, confirm or reject it.

    Parameters
    ----------
    estimator : unfitted estimator or Pipeline, default=None
        Cloned, reseeded and fitted in each round. The default is a small forest that takes
        numbers, strings, categories, dates and missing values. It classifies if `y` holds labels
        or at most 20 distinct whole numbers, and regresses otherwise.
    importance : {"auto", "shap", "gini", "permutation"}, default="auto"
        The explainer whose importances are compared. "auto" is Gini for the default forest, where
        it finds interactions best, and SHAP for any other model. SHAP values are path-dependent
        for trees, and otherwise marginal; sampled ones get 20 evaluations per row and feature.
    alpha : float, default=0.01
        The level of each test, before it is divided by the number of features.
    max_iter : int, default=100
        The most rounds. Features that are undecided by then stay tentative.
    keep_tentative : bool, default=False
        Whether to keep those too. If they are dropped, a warning names them.
    cv : int or splitter, default=None
        Each round takes the next fold, fits on its training rows and measures on the others.
        By default it does both on all rows. The Gini importance of your own `estimator` comes
        from its training rows in either case.
    feature_groups : dict, "correlated" or function, default=None
        Columns that are shuffled, tested, and kept or dropped together.
    n_jobs : int, default=None
        How many rounds run at once. It does not change the result.
    random_state : int, RandomState or None, default=0
        Seeds the shadows and the models.
    progress : "auto" or bool, default="auto"
        Whether to show a bar during long work.

    Attributes
    ----------
    support_ : ndarray of bool, shape (n_features,)
    decision_ : ndarray of str, shape (n_features,)
        "confirmed", "tentative" or "rejected".
    feature_importances_ : ndarray of shape (n_features,)
        The mean over the rounds that a feature took part in, clipped at zero.
    ranking_ : ndarray of shape (n_features,)
        1, 2, 3 and so on: the confirmed by their mean importance, then the tentative, then the
        rejected, of which those that lasted longer come first.
    importance_history_ : ndarray of shape (n_iterations, n_features)
        NaN once a feature is rejected.
    shadow_history_ : ndarray of shape (n_iterations, 3)
        The least, the mean and the largest importance of the shadows.
    feature_groups_ : dict
        Each feature or group, with its input columns.
    n_iter_ : int

    References
    ----------
    .. [1] M. B. Kursa and W. R. Rudnicki, "Feature selection with the Boruta package", Journal of
       Statistical Software, 36(11), 2010.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sklearn_xai import BorutaSelector
    >>> X, y = make_friedman1(500, n_features=10, random_state=0)
    >>> BorutaSelector().fit(X, y).get_support(indices=True)
    array([0, 1, 2, 3, 4])
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        importance: str = "auto",
        alpha: float = 0.01,
        max_iter: int = 100,
        keep_tentative: bool = False,
        cv: Any = None,
        feature_groups: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.importance = importance
        self.alpha = alpha
        self.max_iter = max_iter
        self.keep_tentative = keep_tentative
        self.cv = cv
        self.feature_groups = feature_groups
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.estimator is None:
            tags.target_tags.required = tags.input_tags.string = True
        return tags

    def _check_parameters(self) -> None:
        check_option("importance", self.importance, ["auto", "shap", "gini", "permutation"])
        check_count("max_iter", self.max_iter)
        check_option("keep_tentative", self.keep_tentative, [True, False, np.True_, np.False_])
        if not (isinstance(self.alpha, Real) and 0 < float(self.alpha) <= 0.5):
            raise ValueError(f"alpha must be a number in (0, 0.5]; got {self.alpha!r}.")
        if self.estimator is not None and not needs_fit(self.estimator):
            as_model(self.estimator)
            raise ValueError(
                "BorutaSelector fits its model anew in each round, so it cannot use a fitted or "
                "frozen one. Pass an unfitted estimator, such as clone(model), or none."
            )

    def _route(
        self, estimator: Any, weights: Array | None, params: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Refuse fit parameters if there is no model of the user's to take them."""
        if estimator is None and (unknown := sorted(set(params) - {"groups"})):
            raise TypeError(
                f"fit got {unknown}, which the default forest does not take. Pass an estimator "
                "that does, or leave them out."
            )
        return super()._route(estimator, weights, params)

    def _select(self, data: TrainingSet, groups: FeatureGroups) -> None:
        """Run the rounds, and report each group's results for all of its columns."""
        state = np.full(len(groups), _TENTATIVE)
        results = self._run(self._rounds(data, groups), state)
        results = with_progress(results, self.max_iter, "Boruta", self.progress)
        scores, shadows = zip(*results, strict=True)
        history = np.array(scores)
        means, n_rounds = np.nanmean(history, axis=0), np.isfinite(history).sum(axis=0)
        of_column = groups.of_column
        self.support_ = state[of_column] >= (_TENTATIVE if self.keep_tentative else _CONFIRMED)
        self.decision_ = _DECISIONS[state[of_column]]
        self.feature_importances_ = np.maximum(means, 0)[of_column]
        self.ranking_ = rank_by(state, n_rounds, means)[of_column]
        self.importance_history_, self.shadow_history_ = history[:, of_column], np.array(shadows)
        self.n_iter_ = len(history)
        if _TENTATIVE in state and _CONFIRMED in state and not self.keep_tentative:
            warnings.warn(f"Boruta drops undecided features: {self._undecided()}", stacklevel=3)

    def _rounds(self, data: TrainingSet, groups: FeatureGroups) -> Rounds:
        """Prepare what all rounds share: the model, the data, the folds and the seed."""
        if data.y is None:
            raise ValueError("BorutaSelector requires y to be passed, but the target y is None.")
        estimator = self.estimator
        if estimator is None:
            estimator, data = DefaultForest.prepare(data)
            classifies = estimator.classifies
        else:
            classifies = self.cv is not None and is_classifier(estimator)
        splits = [] if self.cv is None else self._splits(data, classifies)
        seed = check_random_state(self.random_state).randint(2**31)
        return Rounds(estimator, self.importance, data, groups.members, splits, seed)

    def _run(self, rounds: Rounds, state: Array) -> Iterator[tuple[Array, list[float]]]:
        """Run rounds until all features are decided, and record the decisions in `state`.

        It yields each round's importances, and the least, mean and largest of its shadows'.
        """
        workers, level = Workers(self.n_jobs), self.alpha / len(state)
        hits, done = np.zeros(len(state), dtype=np.int64), 0
        while done < self.max_iter and (state == _TENTATIVE).any():
            active = np.flatnonzero(state != _REJECTED)
            numbers = range(done, min(done + workers.count, self.max_iter))
            tasks = [(active, number) for number in numbers]
            results = workers.map(rounds, tasks, len(tasks), label="Boruta", trains_model=True)
            for scores, shadows in list(results):
                done += 1
                hits[active] += scores > shadows.max()
                is_open = state == _TENTATIVE
                state[is_open & (bdtr(done - hits, done, 0.5) < level)] = _CONFIRMED
                state[is_open & (bdtr(hits, done, 0.5) < level)] = _REJECTED
                row = np.full(len(state), np.nan)
                row[active] = scores
                yield row, [shadows.min(), shadows.mean(), shadows.max()]
                if (state[active] == _REJECTED).any() or _TENTATIVE not in state:
                    break  # The batch's later rounds are not needed, or had a rejected feature.

    def _why_empty(self) -> str:
        if "tentative" in self.decision_:
            return self._undecided()
        return "none is more important than shuffled copies are."

    def _undecided(self) -> str:
        """Name the tentative features and the remedy, for a warning."""
        names = np.array(self._names)[self.decision_ == "tentative"].tolist()
        shown = ", ".join(map(repr, names[:10]))
        if len(names) > 10:
            shown += " and others in decision_"
        return (
            f"{len(names)} {'is' if len(names) == 1 else 'are'} still tentative after "
            f"{self.n_iter_} rounds ({shown}). Raise max_iter, or set keep_tentative=True."
        )
