"""Selecting the features whose SHAP values follow the target, or are largest on average."""

import re
import warnings
from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any

import numpy as np
from scipy.stats import false_discovery_control
from sklearn.base import is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_memory

from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.validation import check_count
from sklearn_xai._explainers.folds import FittedFold, Split, TrainingSet
from sklearn_xai._explainers.interface import fit_on, importances_on, response_of, with_model
from sklearn_xai._explainers.shap.explainer import SHAPExplainer
from sklearn_xai._models.training import learns_from_target
from sklearn_xai._models.wrappers import as_model
from sklearn_xai._selection.base import Selector, rank_by
from sklearn_xai._selection.cache import cache_key
from sklearn_xai._selection.held_out import FoldTester, UntestableError, check_size, units_of
from sklearn_xai._selection.significance import p_values
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array

_AUTO_FDR = 0.1
_RULE = re.compile(r"(?:((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\*)?(mean|median)")
_SHAP_PARAMETERS = ("value_function", "response_method", "output", "max_background", "random_state")


class SHAPSelector(Selector):
    """Keep the features whose SHAP values pass a held-out test, or are the largest.

    The test's null hypothesis is that a feature is independent of the target and of the other
    features. So a feature that is only correlated with a relevant one may be kept too.

    Parameters
    ----------
    estimator : estimator, Pipeline, native booster or function
        Any model that `SHAPExplainer` takes. An unfitted one is cloned and fitted.
    fdr : "auto", float or None, default="auto"
        The false discovery rate: the expected share of the kept features that are pure noise. The
        test needs an unfitted model that learns from `y`. For such a model "auto" is 0.1, unless
        `max_features` or `threshold` is given. Otherwise, as with None, nothing is tested.
    max_features : int or float, default=None
        A count, or a share that is rounded down to at least one. A group counts once. Alone, it
        keeps exactly that many; with `fdr` or `threshold`, at most that many.
    threshold : float or str, default=None
        The least importance that is kept: a number, "mean", "median", or a multiple such as
        "0.5*mean". Without it, `max_features` and a test, "mean".
    cv : int or splitter, default=None
        Average the held-out rows' values over the folds. It needs an unfitted model. With None,
        the test makes five shuffled folds, stratified for a classifier and keeping `groups` whole.
    memory : str, path or joblib.Memory, default=None
        Where to cache the importances and p-values, so that a search over `fdr`, `max_features` or
        `threshold` computes them once for each training set.
    feature_groups : dict, "correlated" or function, default=None
        Columns that are kept or dropped together.
    value_function, response_method, output, max_background
        As in `SHAPExplainer`. In the test, blocks of held-out rows are their own background. They
        have `max_background` rows, or 10 where the model has to be asked for predictions.
    n_jobs : int, default=None
        The count of workers, as in joblib.
    random_state : int, RandomState or None, default=0
        Seeds the explainer and the folds. The model keeps its own seed.
    progress : "auto" or bool, default="auto"
        Whether to show a bar during long work.

    Attributes
    ----------
    support_ : ndarray of bool, shape (n_features,)
    pvalues_ : ndarray of shape (n_features,)
        Only after a test: the p-values, before the Benjamini-Hochberg correction. A group's members
        repeat its p-value.
    feature_importances_ : ndarray of shape (n_features,)
        The mean absolute value over the outputs and about 1,000 rows of each fold (100 where the
        model has to be asked for predictions), drawn and weighted so that rare values count.
        After a test, it is over the tested rows. A group's members repeat its score.
    importances_ : ndarray of shape (n_features, n_folds)
        The same in each fold. Without `cv` or a test there is one.
    importances_std_ : ndarray of shape (n_features,)
        The standard deviation over the folds.
    ranking_ : ndarray of shape (n_features,)
        1 for the most important feature or group, 2 for the next, and so on. Those that pass the
        test come first.
    threshold_ : float
        The threshold as a number; -inf where only `fdr` or `max_features` decides.
    scale_ : str
        The unit of the importances and of `threshold`, such as "log-odds".
    feature_groups_ : dict
        Each feature or group, with its input columns.

    References
    ----------
    .. [1] S. M. Lundberg and S.-I. Lee, "A unified approach to interpreting model predictions",
       NeurIPS, 2017.
    .. [2] Y. Benjamini and Y. Hochberg, "Controlling the false discovery rate: a practical and
       powerful approach to multiple testing", Journal of the Royal Statistical Society B, 1995.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.ensemble import RandomForestRegressor
    >>> from sklearn_xai import SHAPSelector
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> forest = RandomForestRegressor(20, max_depth=4, random_state=0)
    >>> SHAPSelector(forest, max_features=2).fit_transform(X, y).columns.tolist()
    ['bmi', 's5']
    >>> SHAPSelector(forest).fit(X, y).pvalues_[[2, 8]] < 0.001
    array([ True,  True])
    """

    def __init__(
        self,
        estimator: Any,
        *,
        fdr: float | str | None = "auto",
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
        self.fdr = fdr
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
        self._threshold(np.zeros(1))  # This refuses a bad threshold.
        if self.fdr is None or (isinstance(self.fdr, str) and self.fdr == "auto"):
            return
        if not (isinstance(self.fdr, Real) and 0 < float(self.fdr) < 1):
            raise ValueError(
                f"fdr must be a rate between 0 and 1, 'auto' or None; got {self.fdr!r}."
            )
        if not learns_from_target(self.estimator):
            raise ValueError(
                "fdr needs an unfitted model that learns from y, to train in each fold. Pass "
                "clone(model), or use max_features or threshold in place of fdr."
            )

    def _select(self, data: TrainingSet, groups: FeatureGroups) -> None:
        """Measure the groups, or read their results from the cache, and keep those that pass."""
        count, rate = self._count(len(groups)), self._rate(data)
        splits = None if self.cv is None else self._splits(data, is_classifier(self.estimator))
        try:
            if rate is not None:
                check_size(data, self.estimator, np.arange(len(data.table)))
                splits = splits or self._splits(data, is_classifier(self.estimator), default="auto")
            by_fold, pvalues = self._measure(data, groups, splits, is_tested=rate is not None)
        except UntestableError as error:
            problem = f"The test for fdr cannot be run on these data: {error}."
            remedy = "Set max_features or threshold, and no fdr, to select without a test."
            if self.fdr != "auto":
                raise ValueError(f"{problem} {remedy}") from None
            warnings.warn(
                f"{problem} The features that reach the mean importance are kept instead, and any "
                f"of them may be noise. {remedy}",
                stacklevel=3,
            )
            splits = None if self.cv is None else splits
            by_fold, pvalues = self._measure(data, groups, splits, is_tested=False)

        self.__dict__.pop("pvalues_", None)  # An earlier fit may have left them.
        passes = np.ones(len(groups), dtype=bool)
        if pvalues is not None:
            self.pvalues_ = pvalues[groups.of_column]
            passes = false_discovery_control(pvalues) <= rate
        weights = [data.row_weights[test].sum() for _, test in splits] if splits else None
        scores = np.average(by_fold, axis=1, weights=weights)
        ranking, self.threshold_ = rank_by(passes, scores), self._threshold(scores)
        # The mean of equal scores may round to just above them.
        is_kept = passes & (ranking <= count) & (scores * (1 + 1e-12) >= self.threshold_)
        self.support_, self.ranking_ = is_kept[groups.of_column], ranking[groups.of_column]
        self.feature_importances_ = scores[groups.of_column]
        self.importances_ = by_fold[groups.of_column]
        self.importances_std_ = self.importances_.std(axis=1)

    def _measure(
        self, data: TrainingSet, groups: FeatureGroups, splits: list[Split] | None, is_tested: bool
    ) -> tuple[Array, Array | None]:
        """Set `scale_`, and return the importances in each fold, and any p-values."""
        options = {name: getattr(self, name) for name in _SHAP_PARAMETERS}
        explainer = SHAPExplainer(self.estimator, **options)
        compute = _test_by_fold if is_tested else _importances_by_fold
        compute, key = _cached(compute, self.memory, explainer)
        workers = Workers(self.n_jobs, self.progress)
        by_fold, self.scale_, pvalues = compute(explainer, key, data, groups, splits, workers)
        return by_fold, pvalues

    def _rate(self, data: TrainingSet) -> float | None:
        """The false discovery rate to hold, or None if there is no test."""
        if isinstance(self.fdr, str):
            has_rule = self.max_features is not None or self.threshold is not None
            is_supervised = data.y is not None and learns_from_target(self.estimator)
            return _AUTO_FDR if is_supervised and not has_rule else None
        if self.fdr is not None and data.y is None:
            raise ValueError("fdr requires y to be passed, but the target y is None.")
        return self.fdr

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
            has_rule = self.max_features is not None or hasattr(self, "pvalues_")
            return -np.inf if has_rule else float(scores.mean())
        if isinstance(rule, Real) and not np.isnan(float(rule)):
            return float(rule)
        if isinstance(rule, str) and (match := _RULE.fullmatch(rule.replace(" ", ""))):
            return float(match[1] or 1) * float(getattr(np, match[2])(scores))
        raise ValueError(
            "threshold must be a number, 'mean', 'median', a multiple such as '0.5*mean', or "
            f"None; got {rule!r}."
        )

    def _why_empty(self) -> str:
        if hasattr(self, "pvalues_") and self.threshold is None and self.max_features != 0:
            return (
                f"none passed the test, and the smallest p-value is {self.pvalues_.min():.2g}. "
                "Try more rows, another model or a higher fdr, or set max_features alone."
            )
        return (
            f"the largest importance is {self.feature_importances_.max():.3g}. Lower threshold, "
            "or set max_features alone to a positive count."
        )


def _cached(
    compute: Callable[..., Any], memory: Any, explainer: SHAPExplainer
) -> tuple[Callable[..., Any], Any]:
    """`compute`, behind the cache if there can be one, and the explainer's key."""
    memory = check_memory(str(memory) if isinstance(memory, PurePath) else memory)
    if getattr(memory, "location", "") is None:
        return compute, None
    try:
        key = cache_key(explainer)
    except Exception as error:  # An object may refuse to be pickled with any error.
        warnings.warn(
            "Nothing is cached: memory tells models apart by their pickles, but this one cannot "
            f"be pickled ({error}). Pass memory=None to silence this.",
            stacklevel=5,
        )
        return compute, None
    return memory.cache(compute, ignore=["explainer", "workers"]), key


def _test_by_fold(
    explainer: SHAPExplainer,
    key: Any,
    data: TrainingSet,
    groups: FeatureGroups,
    splits: list[Split],
    workers: Workers,
) -> tuple[Array, str, Array]:
    """As `_importances_by_fold`, with each group's p-value."""
    check_size(data, explainer.estimator, np.unique(np.concatenate([test for _, test in splits])))
    seed = check_random_state(explainer.random_state).randint(2**31)
    explainer.set_params(progress=False)
    work = FoldTester(explainer, data, groups, *units_of(data, splits), seed)
    folds = workers.map(work, splits, len(splits), label="Folds", trains_model=True)
    importances, scales, evidence = zip(*folds, strict=True)
    pvalues = p_values([part for parts in evidence for part in parts])
    return np.column_stack(importances), scales[0], pvalues


def _importances_by_fold(
    explainer: SHAPExplainer,
    key: Any,
    data: TrainingSet,
    groups: FeatureGroups,
    splits: list[Split] | None,
    workers: Workers,
) -> tuple[Array, str, None]:
    """The importances (n_groups, n_folds), their scale, and no p-values.

    The cache ignores `explainer`, and tells explainers apart by `key`.
    """
    if splits is None:
        explainer.set_params(n_jobs=workers.n_jobs, progress=workers.progress)
        fit_on(explainer, data, groups)
        return explainer.group_importances_[:, None], response_of(explainer).scale, None
    work = partial(_held_out_importances, explainer.set_params(progress=False), data, groups)
    folds = workers.map(work, splits, len(splits), label="Folds", trains_model=True)
    importances, scales = zip(*folds, strict=True)
    return np.column_stack(importances), scales[0], None


def _held_out_importances(
    explainer: SHAPExplainer, data: TrainingSet, groups: FeatureGroups, split: Split
) -> tuple[Array, str]:
    """One fold's importances on its held-out rows, and their scale."""
    fold = FittedFold.of(explainer.estimator, data, split)
    fitted = fit_on(with_model(explainer, fold.model), fold.training_rows(data), groups)
    return importances_on(fitted, fold.held_out(data)), response_of(fitted).scale
