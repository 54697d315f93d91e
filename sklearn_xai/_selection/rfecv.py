"""Recursive feature elimination by SHAP importance, to a size that cross-validation chooses."""

import inspect
from collections.abc import Iterable
from functools import partial
from itertools import chain, islice
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import check_scoring, get_scorer
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import type_of_target

from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.validation import check_count, check_option, find_columns
from sklearn_xai._explainers.folds import Split, TrainingSet
from sklearn_xai._explainers.interface import response_of
from sklearn_xai._explainers.meta import ModelProxy
from sklearn_xai._models.wrappers import as_model, is_unfitted_stack, needs_fit
from sklearn_xai._selection.base import Selector, rank_by
from sklearn_xai._selection.elimination import Elimination
from sklearn_xai._utils.jobs import Workers, with_progress
from sklearn_xai._utils.types import Array, Rows


class SHAPRFECV(Selector, ModelProxy):
    """Drop the least important features step by step, and keep as few as score about as well.

    Each fold runs an elimination of its own on its training rows, and scores every step on its
    held-out rows, which have no say in what is dropped. Those scores choose a size. A last
    elimination on all rows stops at that size, and its model serves `predict` and `score`.

    Importance is the mean absolute SHAP value over about 500 training rows. The values are
    path-dependent for trees, and otherwise marginal.

    Parameters
    ----------
    estimator : unfitted estimator or Pipeline
        Cloned and fitted at each step. A `ColumnTransformer`'s columns, settings such as
        `cat_features` or monotonic constraints, and an `eval_set` follow the columns that are left.
        Behind a `ColumnTransformer`, give the `eval_set` as raw frames, which each step encodes.
    step : float or int, default=0.2
        What each step drops: a share of the features that are left, rounded down to at least one,
        or a count.
    cv : int, splitter or list of splits, default=5
        The folds. A count is stratified for a classifier, and keeps `groups` whole.
    scoring : str, callable or None, default="auto"
        One scorer, as in scikit-learn; None is the model's `score`. "auto" is R² for a regressor.
        For a classifier it is the ROC AUC, as accuracy hardly moves when a class is rare, but
        accuracy where a fold lacks a class or the model gives only labels.
    rule : {"one_standard_error", "best"}, default="one_standard_error"
        Keep the smallest size whose mean score is within one standard error of the best, or the
        size with the best mean score.
    min_features : int, default=1
        The smallest size that is tried. A group counts once, and `always_keep` counts too.
    always_keep : list of names or positions, default=None
        Columns or groups that are never dropped. A column keeps its whole group.
    feature_groups : dict, "correlated" or function, default=None
        Columns that are kept or dropped together.
    n_jobs : int, default=None
        How many folds run at once. It does not change the result.
    random_state : int, RandomState or None, default=0
        Seeds the explainer, and the folds if they are shuffled. The model keeps its own seed.
    progress : "auto" or bool, default="auto"
        Whether to show a bar during long work.

    Attributes
    ----------
    support_ : ndarray of bool, shape (n_features,)
    n_features_ : int
        How many features or groups are kept.
    estimator_ : object
        The model, fitted to all rows of the kept columns.
    ranking_ : ndarray of shape (n_features,)
        1, 2, 3 and so on: the kept by their importance, and then the dropped, of which those that
        lasted longer come first. A group's members share a rank.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's importance to the last model that had it.
    scale_ : str
        The unit of the importances, such as "log-odds".
    cv_results_ : dict of ndarrays
        An entry for each size, in ascending order, under "n_features", "mean_test_score",
        "std_test_score", "standard_error" and "split{k}_test_score". "split{k}_support" has a mask
        of the columns that fold k had at each size.
    scoring_ : str, callable or None
        The scorer that was used.
    feature_groups_ : dict
        Each feature or group, with its input columns.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sklearn.ensemble import GradientBoostingRegressor
    >>> from sklearn_xai import SHAPRFECV
    >>> X, y = make_friedman1(300, n_features=10, random_state=0)
    >>> model = GradientBoostingRegressor(n_estimators=30, learning_rate=0.3, random_state=0)
    >>> SHAPRFECV(model, cv=3).fit(X, y).get_support(indices=True)
    array([0, 1, 2, 3, 4])
    """

    def __init__(
        self,
        estimator: Any,
        *,
        step: float = 0.2,
        cv: Any = 5,
        scoring: Any = "auto",
        rule: str = "one_standard_error",
        min_features: int = 1,
        always_keep: Any = None,
        feature_groups: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.step = step
        self.cv = cv
        self.scoring = scoring
        self.rule = rule
        self.min_features = min_features
        self.always_keep = always_keep
        self.feature_groups = feature_groups
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def _check_parameters(self) -> None:
        as_model(self.estimator)
        if not needs_fit(self.estimator):
            raise ValueError(
                "SHAPRFECV fits its model anew at each step, so it cannot use a fitted or frozen "
                "one. Pass an unfitted estimator, such as clone(model)."
            )
        check_option("rule", self.rule, ["one_standard_error", "best"])
        check_count("min_features", self.min_features)
        if isinstance(self.step, Integral):
            check_count("step", self.step)
        elif not (isinstance(self.step, Real) and 0 < float(self.step) < 1):
            raise ValueError(f"step must be a share in (0, 1) or a count; got {self.step!r}.")
        if not (callable(self.scoring) or isinstance(self.scoring, str | None)):
            raise ValueError(
                f"scoring must be one scorer's name, a callable or None; got {self.scoring!r}."
            )
        if isinstance(self.scoring, str) and self.scoring != "auto":
            get_scorer(self.scoring)

    def _select(self, data: TrainingSet, groups: FeatureGroups) -> None:
        """Score an elimination in each fold, choose a size, and eliminate to it on all rows."""
        if data.y is None:
            raise ValueError("SHAPRFECV requires y to be passed, but the target y is None.")
        is_protected = self._protected(data.table.names, groups)
        sizes = self._sizes(len(groups), int(is_protected.sum()))
        splits = self._splits(data, is_classifier(self.estimator), default=5)
        self.scoring_ = self.scoring
        if self.scoring == "auto":
            self.scoring_ = _default_scoring(self.estimator, data, splits)
        scorer = check_scoring(self.estimator, self.scoring_)
        seed = check_random_state(self.random_state).randint(2**31)
        elimination = Elimination(self.estimator, data, groups, is_protected, sizes, seed)

        work, workers = partial(elimination.score_fold, scorer), Workers(self.n_jobs, self.progress)
        folds = workers.map(work, splits, len(splits), label="Folds", trains_model=True)
        self.cv_results_ = _results(sizes, list(folds))
        means = self.cv_results_["mean_test_score"]
        best = means.argmax()
        margin = 0 if self.rule == "best" else self.cv_results_["standard_error"][best]
        self.n_features_ = int(self.cv_results_["n_features"][means >= means[best] - margin].min())

        n_steps = sizes.index(self.n_features_) + 1
        steps = islice(elimination.steps(data), n_steps)
        importances, lifetimes = np.zeros(len(groups)), np.zeros(len(groups))
        for step in with_progress(steps, n_steps, "Refit", self.progress):
            importances[step.active] = step.explainer.group_importances_
            lifetimes[step.active] += 1
        self.estimator_, self.support_ = step.model, step.support
        self.ranking_ = rank_by(lifetimes, importances)[groups.of_column]
        self.feature_importances_ = importances[groups.of_column]
        self.scale_ = response_of(step.explainer).scale

    def _protected(self, columns: list[str], groups: FeatureGroups) -> Array:
        """A mask of the groups that `always_keep` names, by themselves or by a column."""
        keys = [] if self.always_keep is None else self.always_keep
        if isinstance(keys, str) or not isinstance(keys, Iterable):
            keys = [keys]
        is_protected = np.zeros(len(groups), dtype=bool)
        for key in keys:
            if isinstance(key, str) and key in groups.names:
                is_protected[groups.names.index(key)] = True
            else:
                is_protected[groups.of_column[find_columns([key], columns, "always_keep")]] = True
        return is_protected

    def _sizes(self, n_groups: int, n_protected: int) -> list[int]:
        """How many features or groups each step has, starting with all."""
        if self.min_features > n_groups:
            raise ValueError(
                f"min_features={self.min_features} is more than the {n_groups} feature(s) or "
                "groups that there are. Lower it."
            )
        least, sizes = max(self.min_features, n_protected), [n_groups]
        while sizes[-1] > least:
            dropped = self.step if self.step >= 1 else round(self.step * sizes[-1], 6)
            sizes.append(max(sizes[-1] - max(int(dropped), 1), least))
        return sizes

    def _model_input(self, X: Rows) -> Rows:
        """The kept columns. `set_output` wraps `transform`, but must not change the model's X."""
        return inspect.unwrap(Selector.transform)(self, X)

    def _why_empty(self) -> str:
        raise AssertionError("Elimination keeps at least one feature.")


def _default_scoring(model: Any, data: TrainingSet, splits: list[Split]) -> str | None:
    """The scorer that "auto" stands for. None is the model's own `score`."""
    if is_regressor(model):
        return "r2"
    if not is_classifier(model) or type_of_target(data.y) not in ("binary", "multiclass"):
        return None
    classes, labels = np.unique(np.ravel(data.y), return_inverse=True)
    counts = [np.bincount(labels[r], data.row_weights[r], len(classes)) for r in chain(*splits)]
    if len(classes) < 2 or not np.all(counts):
        return "accuracy"
    if hasattr(model, "predict_proba") or is_unfitted_stack(model):
        return "roc_auc" if len(classes) == 2 else "roc_auc_ovr"
    return "roc_auc" if len(classes) == 2 and hasattr(model, "decision_function") else "accuracy"


def _results(sizes: list[int], folds: list[tuple[Array, Array]]) -> dict[str, Array]:
    """`cv_results_`, from each fold's scores and masks. As in `RFECV`, the sizes ascend."""
    scores = np.array([fold_scores[::-1] for fold_scores, _ in folds])
    results = {
        "n_features": np.array(sizes[::-1]),
        "mean_test_score": scores.mean(axis=0),
        "std_test_score": scores.std(axis=0),
        "standard_error": scores.std(axis=0) / np.sqrt(max(len(folds) - 1, 1)),
    }
    for number, (_, supports) in enumerate(folds):
        results[f"split{number}_test_score"] = scores[number]
        results[f"split{number}_support"] = supports[::-1]
    return results
