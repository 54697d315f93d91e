"""Fitting a clone of the user's model, and finding how its `fit` takes weights and groups."""

import copy
from collections.abc import Mapping
from inspect import Parameter, signature
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_selection import RFECV
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline

from sklearn_xai._models.registry import is_from
from sklearn_xai._models.wrappers import is_search, needs_fit, spare_copy, tags_of, unfitted_twin
from sklearn_xai._utils.types import Rows

_UNSUPERVISED = ("clusterer", "outlier_detector", "density_estimator", "DensityEstimator")


def fit_clone(estimator: Any, X: Rows, y: Any, params: Mapping[str, Any]) -> Any:
    """Fit a clone on copies of the arguments, as some models work on them in place."""
    tags = tags_of(estimator)
    if y is None and tags is not None and tags.target_tags.required:
        raise ValueError(
            f"The unfitted {type(estimator).__name__} requires y to be passed, but the target y "
            "is None. Call fit(X, y), or pass a fitted model."
        )
    model = unfitted_twin(estimator)
    model.fit(spare_copy(X), copied(y), **{name: copied(value) for name, value in params.items()})
    return model


def copied(value: Any) -> Any:
    """Copy arrays and frames, also inside an `eval_set`. A callback stays the caller's own."""
    if type(value) in (list, tuple):
        return type(value)(map(copied, value))
    is_data = isinstance(value, np.ndarray | pd.DataFrame | pd.Series) or sparse.issparse(value)
    return copy.deepcopy(value) if is_data else value


def learns_from_target(estimator: Any) -> bool:
    """Whether fitting trains the model, or any part of it, on `y`."""
    if not needs_fit(estimator):
        return False
    for part in filter(needs_fit, [estimator, *estimator.get_params().values()]):
        if isinstance(part, Pipeline):  # Its steps are among the parameters.
            continue
        tags = tags_of(part)
        predicts = any(hasattr(part, m) for m in ("predict", "predict_proba", "decision_function"))
        if tags is None or tags.target_tags.required:
            return True
        if predicts and tags.estimator_type not in _UNSUPERVISED:
            return True
    return False


def groups_parameter(estimator: Any) -> str | None:
    """The name under which `estimator.fit` takes groups for its own splitter, without routing."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = groups_parameter(last)
        return inner and f"{name}__{inner}"
    if _transforms_target(estimator):
        return groups_parameter(estimator.regressor)
    if isinstance(estimator, TunedThresholdClassifierCV):  # It takes metadata only by routing.
        return None
    takes_groups = is_search(estimator) or isinstance(estimator, RFECV)
    return "groups" if takes_groups and hasattr(estimator.cv, "split") else None


def weight_parameter(estimator: Any) -> str:
    """The name under which `estimator.fit` takes sample weights, without metadata routing."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{weight_parameter(last)}"
    if is_search(estimator):
        return weight_parameter(estimator.estimator)
    if _transforms_target(estimator):
        return weight_parameter(estimator.regressor)
    parameters = signature(estimator.fit).parameters
    takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())
    if "sample_weight" not in parameters and not takes_any:
        raise ValueError(
            f"{type(estimator).__name__}.fit takes no sample_weight. Fit the model yourself and "
            "pass it fitted: the weights then apply to the explanation only."
        )
    return "sample_weight"


def _transforms_target(estimator: Any) -> bool:
    """Whether it hands all parameters of `fit` to a regressor that the user has given it."""
    is_wrapper = is_from(estimator, "sklearn.compose", "TransformedTargetRegressor")
    return is_wrapper and estimator.regressor is not None
