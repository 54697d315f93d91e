"""All-relevant selection by Boruta's test."""

import warnings
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import bdtr
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils import Tags, check_random_state

from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.validation import check_count, check_option
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._models.wrappers import as_model, needs_fit
from sklearn_xai._selection.base import Selector, ranks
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
        if estimator is None and (unknown := sorted(set(params) - {"groups"})):
            raise TypeError(
                f"fit got {unknown}, which the default forest does not take. Pass an estimator "
                "that does, or leave them out."
            )
        return super()._route(estimator, weights, params)

    def _select(self, data: TrainingSet, groups: FeatureGroups) -> None:
        state = np.full(len(groups), _TENTATIVE)
        played = self._play(self._rounds(data, groups), state)
        scores, shadows = zip(
            *with_progress(played, self.max_iter, "Boruta", self.progress), strict=True
        )
        history = np.array(scores)
        means, n_rounds = np.nanmean(history, axis=0), np.isfinite(history).sum(axis=0)
        of_column = groups.of_column
        self.support_ = state[of_column] >= (_TENTATIVE if self.keep_tentative else _CONFIRMED)
        self.decision_ = _DECISIONS[state[of_column]]
        self.feature_importances_ = np.maximum(means, 0)[of_column]
        self.ranking_ = ranks(state, n_rounds, means)[of_column]
        self.importance_history_, self.shadow_history_ = history[:, of_column], np.array(shadows)
        self.n_iter_ = len(history)
        if _TENTATIVE in state and _CONFIRMED in state and not self.keep_tentative:
            warnings.warn(f"Boruta drops undecided features: {self._undecided()}", stacklevel=3)

    def _rounds(self, data: TrainingSet, groups: FeatureGroups) -> Rounds:
        if data.y is None:
            raise ValueError("BorutaSelector requires y to be passed, but the target y is None.")
        estimator = model = self.estimator
        if estimator is None:
            estimator, data = DefaultForest.prepare(data)
            model = DummyClassifier() if estimator.classifies else DummyRegressor()  # For `cv`.
        splits = [] if self.cv is None else self._splits(data, model)
        seed = check_random_state(self.random_state).randint(2**31)
        return Rounds(estimator, self.importance, data, groups.members, splits, seed)

    def _play(self, rounds: Rounds, state: Array) -> Iterator[tuple[Array, list[float]]]:
        """Each round's importances and its shadows' summary. The decisions go into `state`."""
        workers, level = Workers(self.n_jobs), self.alpha / len(state)
        hits, done = np.zeros(len(state), dtype=np.int64), 0
        while done < self.max_iter and (state == _TENTATIVE).any():
            standing = np.flatnonzero(state != _REJECTED)
            numbers = range(done, min(done + workers.count, self.max_iter))
            plays = [(standing, number) for number in numbers]
            results = workers.map(rounds, plays, len(plays), label="Boruta", calls_model=True)
            for scores, shadows in list(results):
                done += 1
                hits[standing] += scores > shadows.max()
                is_open = state == _TENTATIVE
                state[is_open & (bdtr(done - hits, done, 0.5) < level)] = _CONFIRMED
                state[is_open & (bdtr(hits, done, 0.5) < level)] = _REJECTED
                row = np.full(len(state), np.nan)
                row[standing] = scores
                yield row, [shadows.min(), shadows.mean(), shadows.max()]
                if (state[standing] == _REJECTED).any() or _TENTATIVE not in state:
                    break  # Rounds that ran ahead had a feature too many.

    def _why_empty(self) -> str:
        if "tentative" in self.decision_:
            return self._undecided()
        return "none is more important than shuffled copies are."

    def _undecided(self) -> str:
        names = np.array(self._names)[self.decision_ == "tentative"].tolist()
        shown = ", ".join(map(repr, names[:10])) + " and others in decision_" * (len(names) > 10)
        return (
            f"{len(names)} {'is' if len(names) == 1 else 'are'} still tentative after "
            f"{self.n_iter_} rounds ({shown}). Raise max_iter, or set keep_tentative=True."
        )
