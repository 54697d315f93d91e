"""Comparing what each method says about the importance of one model's features."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sklearn_xai._data.validation import as_table, check_option
from sklearn_xai._explainers.gini import GiniImportance
from sklearn_xai._explainers.interface import groups_of
from sklearn_xai._explainers.lime.explainer import LIMEExplainer
from sklearn_xai._explainers.permutation.explainer import PermutationImportance
from sklearn_xai._explainers.shap.explainer import SHAPExplainer
from sklearn_xai._models.wrappers import as_model, is_unfitted_stack, needs_fit, tags_of
from sklearn_xai._reports.scores import mean_roc_auc, with_positive_class
from sklearn_xai._selection.boruta import BorutaSelector
from sklearn_xai._selection.rfecv import SHAPRFECV
from sklearn_xai._selection.shap import SHAPSelector
from sklearn_xai._utils.storage import exported_by
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import TooLargeError, UnsupportedModelError

_METHODS: dict[str, Any] = {
    "shap": SHAPExplainer,
    "lime": LIMEExplainer,
    "permutation": PermutationImportance,
    "grouped_permutation": PermutationImportance,
    "gini": GiniImportance,
    "boruta": BorutaSelector,
    "conditional_permutation": PermutationImportance,
    "shap_test": SHAPSelector,
    "shap_rfecv": SHAPRFECV,
}
_BY_DEFAULT = ("shap", "lime", "permutation", "grouped_permutation", "gini", "boruta")
_ON_FOLDS = (PermutationImportance, SHAPSelector, SHAPRFECV)
"""These train an unfitted model in each fold, so they cannot share another method's fitted one."""
_NEED_NO_TARGET = ("shap", "lime", "gini")


@exported_by("sklearn_xai")
class ImportanceTable(pd.DataFrame):
    """A DataFrame of scores, with a row per feature and a column per method.

    `compare_importances` returns it.
    """

    @property
    def _constructor(self) -> type["ImportanceTable"]:
        return ImportanceTable

    def ranks(self) -> pd.DataFrame:
        """Each method's ranks: 1 for its largest score. Ties, such as a group, take one rank."""
        ranks = pd.DataFrame(self).rank(ascending=False, method="dense", na_option="bottom")
        return ranks.astype(int)

    def agreement(self) -> pd.DataFrame:
        """Spearman's correlation of each pair of methods: 1 where they rank alike."""
        return pd.DataFrame(self).corr(method="spearman")


def compare_importances(
    estimator: Any,
    X: Rows,
    y: Any = None,
    methods: Any = None,
    *,
    scoring: Any = None,
    feature_groups: Any = "correlated",
    output: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: bool | str = "auto",
    **params: Any,
) -> ImportanceTable:
    """Score each feature of one model by several methods.

    Parameters
    ----------
    estimator : estimator, Pipeline, native booster or function
        An unfitted one is cloned and fitted, and permutation scores it on held-out folds.
        A fitted one is used as it is, and scored on `X`.
    X : array, sparse matrix or frame of shape (n_rows, n_features)
    y : array-like, optional
        Needed to fit the model, and by all methods but "shap", "lime" and "gini".
    methods : list or dict, optional
        Among "shap", "lime", "permutation", "grouped_permutation", "gini" and "boruta"; by
        default, all that apply. A dict gives each its own parameters. Boruta has to refit, so it
        uses its own forest, unless given `{"boruta": {"estimator": clone(model)}}`.

        Three more run only if named. "conditional_permutation" shuffles each feature given the
        others. "shap_test" is minus the base-10 logarithm of `SHAPSelector`'s p-value, and
        "shap_rfecv" counts the features that `SHAPRFECV` ranks lower. The last two need an
        unfitted model.
    scoring : str or callable, optional
        The score whose drop permutation measures, and by which "shap_rfecv" chooses a size. By
        default the ROC AUC for a classifier, as its accuracy hardly moves if a class is rare, and
        otherwise the model's own score.
    feature_groups : dict, "correlated" or function, default="correlated"
        What grouped permutation shuffles together. A group's members repeat its score.
    output : label, int or tuple, optional
        The one class or target of SHAP, its test, LIME and Gini, and the positive class of the
        score. By default they use all.
    sample_weight : array-like of shape (n_rows,), optional
    groups : array-like of shape (n_rows,), optional
        Rows that stay in one fold, also in the model's own search.
    n_jobs, random_state, progress
        As in the explainers.
    **params
        For the `fit` of an unfitted model.

    Returns
    -------
    ImportanceTable of shape (n_features, n_methods)
        A DataFrame of each method's scores in its own unit. It also has `ranks()` and
        `agreement()`, and `plots.importance_comparison` draws it.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_xai import compare_importances
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> table = compare_importances(Ridge(), X, y, methods=["shap", "permutation"])
    >>> table.ranks().loc["bmi"].tolist()
    [1, 1]
    """
    names = as_table(X).names
    shared = {"n_jobs": n_jobs, "random_state": random_state, "progress": progress}
    shuffled = _permutation_scoring(estimator, y, scoring, output, groups)
    own = {
        "permutation": {"scoring": shuffled},
        "grouped_permutation": {"scoring": shuffled, "feature_groups": feature_groups},
        "boruta": {"estimator": None, "keep_tentative": True},  # Or it may warn of no selection.
        "conditional_permutation": {"scoring": shuffled, "conditional": True},
        "shap_test": {"output": output, "fdr": 0.1},
        "shap_rfecv": {"scoring": "auto" if scoring is None else scoring},
    }
    scores, fitted = {}, estimator
    for method, options in _chosen(methods, y is not None).items():
        defaults = {"estimator": estimator if _METHODS[method] in _ON_FOLDS else fitted} | shared
        step = _METHODS[method](**defaults | own.get(method, {"output": output}) | dict(options))
        metadata = {} if groups is None else {"groups": groups}
        if step.estimator is estimator or needs_fit(step.estimator):
            metadata |= params
        try:
            step.fit(X, y, sample_weight=sample_weight, **metadata)
        except (UnsupportedModelError, TooLargeError):
            if methods is None:
                continue
            raise
        if "estimator" not in options and not isinstance(step, SHAPRFECV):  # Its model is narrower.
            fitted = getattr(step, "estimator_", fitted)
        scores[method] = _scores(step)
    return ImportanceTable(scores, index=names).rename_axis(index="feature", columns="method")


def _permutation_scoring(model: Any, y: Any, scoring: Any, output: Any, groups: Any) -> Any:
    """The scorer of the permutation methods, where None is the model's own score."""
    model = as_model(model)
    classifies = getattr(tags_of(model), "estimator_type", None) == "classifier"
    if y is None or np.size(y) > len(y) or not (classifies or hasattr(model, "classes_")):
        return scoring
    if scoring is not None:
        return scoring if output is None else with_positive_class(scoring, output)
    is_graded = hasattr(model, "predict_proba") or hasattr(model, "decision_function")
    if not (is_graded or is_unfitted_stack(model)):
        return None
    sizes = pd.Series(np.ravel(y)).value_counts()
    if (
        len(sizes) == 2 == len(getattr(model, "classes_", sizes))
        and groups is None
        and sizes.min() > 1
    ):
        return "roc_auc"  # Every fold has both classes, and this scorer is the faster one.
    return partial(mean_roc_auc, label=output)


def _scores(step: Any) -> Array:
    """A fitted method's score for each column, which is larger for a more important one."""
    if isinstance(step, PermutationImportance):  # Keep the drops below zero, which show the noise.
        return groups_of(step).per_column(step.group_importances_)
    if isinstance(step, SHAPSelector) and hasattr(step, "pvalues_"):
        return -np.log10(np.maximum(step.pvalues_, np.finfo(np.float64).tiny))
    if isinstance(step, SHAPRFECV):
        return step.ranking_.max() - step.ranking_
    return step.feature_importances_


def _chosen(methods: Any, has_target: bool) -> Mapping[str, Mapping[str, Any]]:
    """Check `methods`, and give each chosen method with its own parameters."""
    if methods is None:
        return {method: {} for method in (_BY_DEFAULT if has_target else _NEED_NO_TARGET)}
    if not isinstance(methods, Mapping):
        methods = {method: {} for method in ([methods] if isinstance(methods, str) else methods)}
    if not methods:
        raise ValueError(f"methods is empty. Name some of {list(_METHODS)}, or pass None.")
    for method in methods:
        check_option("Each of methods", method, list(_METHODS))
        if method not in _NEED_NO_TARGET and not has_target:
            raise ValueError(f"The method {method!r} needs the target. Pass y, or leave it out.")
    return methods
