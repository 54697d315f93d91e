"""Fitting the user's model."""

from collections.abc import Mapping
from inspect import Parameter, signature
from typing import Any

from sklearn.pipeline import Pipeline

from sklearn_xai._models.wrappers import is_search, spare_copy, tags_of, unfitted_twin
from sklearn_xai._typing import Rows


def fit_clone(estimator: Any, X: Rows, y: Any, params: Mapping[str, Any]) -> Any:
    tags = tags_of(estimator)
    if y is None and tags is not None and tags.target_tags.required:
        raise ValueError(
            f"The unfitted {type(estimator).__name__} requires y to be passed, but the target y "
            "is None. Call fit(X, y), or pass a fitted model."
        )
    model = unfitted_twin(estimator)
    model.fit(spare_copy(X), y, **params)
    return model


def weight_parameter(estimator: Any) -> str:
    """The name under which `estimator.fit` takes sample weights, without metadata routing."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{weight_parameter(last)}"
    if is_search(estimator):
        return weight_parameter(estimator.estimator)
    parameters = signature(estimator.fit).parameters
    takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())
    if "sample_weight" not in parameters and not takes_any:
        raise ValueError(
            f"{type(estimator).__name__}.fit takes no sample_weight. Fit the model yourself and "
            "pass it fitted: the weights then apply to the explanation only."
        )
    return "sample_weight"
