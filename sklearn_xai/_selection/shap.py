"""Selecting the features whose SHAP values are largest on average."""

import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_memory

from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.validation import check_count
from sklearn_xai._explainers.folds import FittedFold, Split, TrainingSet
from sklearn_xai._explainers.interface import fit_on, importances_on, response_of, with_model
from sklearn_xai._explainers.shap.explainer import SHAPExplainer
from sklearn_xai._models.wrappers import as_model
from sklearn_xai._selection.base import Selector, ranks
from sklearn_xai._selection.cache import cache_key
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array

_RULE = re.compile(r"(?:((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\*)?(mean|median)")
_SHAP_PARAMETERS = ("value_function", "response_method", "output", "max_background", "random_state")


class SHAPSelector(Selector):
    """Keep the features with the largest mean absolute SHAP value.

    Parameters
    ----------
    estimator : estimator, Pipeline, native booster or function
        Any model that `SHAPExplainer` takes. An unfitted one is cloned and fitted.
    max_features : int or float, default=None
        A count, or a share that is rounded down to at least one. A group counts once. Alone, it
        keeps exactly that many; with `threshold`, at most that many.
    threshold : float or str, default=None
        The least importance that is kept: a number, "mean", "median", or a multiple such as
        "0.5*mean". Where neither is given, "mean".
    cv : int or splitter, default=None
        Average the held-out rows' values over the folds. It needs an unfitted model.
    memory : str, path or joblib.Memory, default=None
        Where to cache the importances, so that a search over `max_features` or `threshold`
        computes them once for each training set.
    feature_groups : dict, "correlated" or function, default=None
        Columns that are kept or dropped together.
    value_function, response_method, output, max_background
        As in `SHAPExplainer`.
    n_jobs : int, default=None
        The count of workers, as in joblib.
    random_state : int, RandomState or None, default=0
        Seeds the explainer. The model keeps its own seed.
    progress : "auto" or bool, default="auto"
        Whether to show a bar during long work.

    Attributes
    ----------
    support_ : ndarray of bool, shape (n_features,)
    feature_importances_ : ndarray of shape (n_features,)
        The mean absolute value over the outputs and about 1,000 rows of each fold (100 where the
        model has to be asked for predictions), drawn and weighted so that rare values count. A
        group's members repeat its score.
    importances_ : ndarray of shape (n_features, n_folds)
        The same in each fold. Without `cv` there is one.
    importances_std_ : ndarray of shape (n_features,)
        The standard deviation over the folds.
    ranking_ : ndarray of shape (n_features,)
        1 for the most important feature or group, 2 for the next, and so on.
    threshold_ : float
        The threshold as a number; -inf where `max_features` alone decides.
    scale_ : str
        The unit of the importances and of `threshold`, such as "log-odds".
    feature_groups_ : dict
        Each feature or group, with its input columns.

    References
    ----------
    .. [1] S. M. Lundberg and S.-I. Lee, "A unified approach to interpreting model predictions",
       NeurIPS, 2017.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.ensemble import RandomForestRegressor
    >>> from sklearn_xai import SHAPSelector
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> forest = RandomForestRegressor(20, max_depth=4, random_state=0)
    >>> SHAPSelector(forest, max_features=2).fit_transform(X, y).columns.tolist()
    ['bmi', 's5']
    """

    def __init__(
        self,
        estimator: Any,
        *,
        max_features: float | None = None,
        threshold: float | str | None = None,
        cv: Any = None,
        memory: Any = None,
        feature_groups: Any = None,
        value_function: Any = "marginal",
        response_method: str = "auto",
        output: Any = None,
        max_background: int | str | None = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.max_features = max_features
        self.threshold = threshold
        self.cv = cv
        self.memory = memory
        self.feature_groups = feature_groups
        self.value_function = value_function
        self.response_method = response_method
        self.output = output
        self.max_background = max_background
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def _check_parameters(self) -> None:
        as_model(self.estimator)
        check_count("max_background", self.max_background, also=["auto", None])
        if self.cv is not None:
            self._check_model_can_be_trained()
        self._threshold(np.zeros(1))

    def _select(self, data: TrainingSet, groups: FeatureGroups) -> None:
        """Compute the importances, or read them from the cache, and keep the groups that pass."""
        count = self._count(len(groups))
        options = {name: getattr(self, name) for name in _SHAP_PARAMETERS}
        splits = None if self.cv is None else self._splits(data, is_classifier(self.estimator))
        explainer = SHAPExplainer(self.estimator, **options)
        compute, key = _cached(self.memory, explainer)
        workers = Workers(self.n_jobs, self.progress)
        by_fold, self.scale_ = compute(explainer, key, data, groups, splits, workers)
        weights = [data.row_weights[test].sum() for _, test in splits] if splits else None
        scores = np.average(by_fold, axis=1, weights=weights)
        ranking, self.threshold_ = ranks(scores), self._threshold(scores)
        # The mean of equal scores may round to just above them.
        is_kept = (ranking <= count) & (scores * (1 + 1e-12) >= self.threshold_)
        self.support_, self.ranking_ = is_kept[groups.of_column], ranking[groups.of_column]
        self.feature_importances_ = scores[groups.of_column]
        self.importances_ = by_fold[groups.of_column]
        self.importances_std_ = self.importances_.std(axis=1)

    def _count(self, n_groups: int) -> int:
        """How many features or groups `max_features` allows."""
        most: Any = n_groups if self.max_features is None else self.max_features
        if isinstance(most, Integral):
            if 0 <= int(most) <= n_groups and not isinstance(most, bool):
                return int(most)
        elif isinstance(most, Real) and 0 < float(most) <= 1:
            return max(int(round(float(most) * n_groups, 6)), 1)
        raise ValueError(
            f"max_features must be a count of at most the {n_groups} feature(s) or groups, a "
            f"share in (0, 1], or None; got {most!r}."
        )

    def _threshold(self, scores: Array) -> float:
        """`threshold` as a number, for these importances."""
        rule: Any = self.threshold
        if rule is None:
            return float(scores.mean()) if self.max_features is None else -np.inf
        if isinstance(rule, Real) and not np.isnan(float(rule)):
            return float(rule)
        if isinstance(rule, str) and (match := _RULE.fullmatch(rule.replace(" ", ""))):
            return float(match[1] or 1) * float(getattr(np, match[2])(scores))
        raise ValueError(
            "threshold must be a number, 'mean', 'median', a multiple such as '0.5*mean', or "
            f"None; got {rule!r}."
        )

    def _why_empty(self) -> str:
        return (
            f"the largest importance is {self.feature_importances_.max():.3g}. Lower threshold, "
            "or set max_features alone to a positive count."
        )


def _cached(memory: Any, explainer: SHAPExplainer) -> tuple[Callable[..., Any], Any]:
    """`_importances_by_fold`, behind the cache if there can be one, and the explainer's key."""
    memory = check_memory(str(memory) if isinstance(memory, PurePath) else memory)
    if getattr(memory, "location", "") is None:
        return _importances_by_fold, None
    try:
        key = cache_key(explainer)
    except Exception as error:  # An object may refuse to be pickled with any error.
        warnings.warn(
            "Nothing is cached: memory tells models apart by their pickles, but this one cannot "
            f"be pickled ({error}). Pass memory=None to silence this.",
            stacklevel=4,
        )
        return _importances_by_fold, None
    return memory.cache(_importances_by_fold, ignore=["explainer", "workers"]), key


def _importances_by_fold(
    explainer: SHAPExplainer,
    key: Any,
    data: TrainingSet,
    groups: FeatureGroups,
    splits: list[Split] | None,
    workers: Workers,
) -> tuple[Array, str]:
    """The importances (n_groups, n_folds), and their scale.

    The cache ignores `explainer`, and tells explainers apart by `key`.
    """
    if splits is None:
        explainer.set_params(n_jobs=workers.n_jobs, progress=workers.progress)
        fit_on(explainer, data, groups)
        return explainer.group_importances_[:, None], response_of(explainer).scale
    work = partial(_held_out_importances, explainer.set_params(progress=False), data, groups)
    folds = workers.map(work, splits, len(splits), label="Folds", calls_model=True)
    importances, scales = zip(*folds, strict=True)
    return np.column_stack(importances), scales[0]


def _held_out_importances(
    explainer: SHAPExplainer, data: TrainingSet, groups: FeatureGroups, split: Split
) -> tuple[Array, str]:
    """One fold's importances on its held-out rows, and their scale."""
    fold = FittedFold.of(explainer.estimator, data, split)
    train = replace(data.take(split[0]), fitted_folds=[])
    fitted = fit_on(with_model(explainer, fold.model), train, groups)
    return importances_on(fitted, fold.held_out(data)), response_of(fitted).scale
