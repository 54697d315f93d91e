"""What users pass as a model: seeing through its wrappers, and telling whether it is fitted."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Number
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags

from sklearn_xai._models.registry import (
    PREDICTION_METHODS,
    adapted,
    is_from,
    is_keras,
    is_library_class,
    is_torch_module,
    register_wrapper,
)
from sklearn_xai._utils.types import Rows


@dataclass(frozen=True)
class FunctionModel:
    """A plain function of the rows, as a model."""

    predict: Callable[[Rows], Any]


def unwrap_frozen(estimator: Any) -> Any:
    """The model inside a `FrozenEstimator`, unless a subclass of that changes its predictions."""
    while isinstance(estimator, FrozenEstimator) and not any(
        name in vars(kind) for kind in type(estimator).__mro__ for name in PREDICTION_METHODS
    ):
        estimator = estimator.estimator
    return estimator


def _predict_keras(model: Any, X: Rows) -> Any:
    return model.predict_on_batch(np.array(X))


def as_model(estimator: Any) -> Any:
    """A fitted estimator, native booster or function, with scikit-learn's prediction methods."""
    model = adapted(unwrap_frozen(estimator))
    if is_keras(model):  # Its `predict` prints a bar, and builds a data pipeline at every call.
        return FunctionModel(partial(_predict_keras, model))
    if is_from(model, "statsmodels.base.model", "Model"):  # Its `predict` takes coefficients.
        raise TypeError(
            f"This {type(model).__name__} of statsmodels holds no coefficients. Pass the results "
            "that its fit() returns."
        )
    if not isinstance(model, type):
        if any(hasattr(model, method) for method in PREDICTION_METHODS):
            return model
        if is_torch_module(model):
            from sklearn_xai._models.network import Network

            return FunctionModel(Network.of(model).predict)
        if callable(model):
            return FunctionModel(model)
        if is_unfitted_stack(model):
            return model
    raise TypeError(
        "estimator must be an instance of a model that predicts, a native booster or a function "
        f"of X; got {estimator!r}."
    )


def is_unfitted_stack(model: Any) -> bool:
    """Whether it ends in a stack that gets its default final estimator's methods only in `fit`."""
    if isinstance(model, Pipeline):
        return bool(model.steps) and is_unfitted_stack(model.steps[-1][1])
    if is_search(model):
        return is_unfitted_stack(model.estimator)
    is_stack = hasattr(model, "stack_method") and hasattr(model, "final_estimator")
    return is_stack and model.final_estimator is None and not hasattr(model, "final_estimator_")


def tags_of(estimator: Any) -> Tags | None:
    model = adapted(unwrap_frozen(estimator))
    has_tags = hasattr(model, "__sklearn_tags__") and not isinstance(model, type)
    return get_tags(model) if has_tags else None


def can_be_refitted(estimator: Any) -> bool:
    """Whether `clone` would give an unfitted twin: not so for frozen models and native boosters."""
    if isinstance(estimator, Pipeline):
        return any(can_be_refitted(step) for step in active_steps(estimator))
    is_native = adapted(estimator) is not estimator
    if is_native or isinstance(estimator, FrozenEstimator | type):
        return False
    tags = tags_of(estimator)
    is_stateless = tags is not None and not tags.requires_fit
    return hasattr(estimator, "fit") and hasattr(estimator, "get_params") and not is_stateless


def needs_fit(estimator: Any) -> bool:
    if not can_be_refitted(estimator):
        return False
    if isinstance(estimator, Pipeline):  # A stateless or frozen last step says nothing.
        return needs_fit([step for step in active_steps(estimator) if can_be_refitted(step)][-1])
    if is_from(estimator, "catboost", "CatBoost"):
        return not estimator.is_fitted()
    if hasattr(estimator, "__sklearn_is_fitted__"):
        return not estimator.__sklearn_is_fitted__()
    if any(name.endswith("_") and not name.startswith("__") for name in vars(estimator)):
        return False
    return is_library_class(type(estimator)) or not _has_learnt(estimator)


def _has_learnt(estimator: Any) -> bool:
    """For users' own classes, which often keep their fit under names without an underscore."""
    fresh, parameters = vars(clone(estimator)), estimator.get_params(deep=False)
    return any(
        (value is not None and fresh.get(name) is None)
        or (can_be_refitted(value) and not needs_fit(value))
        for name, value in vars(estimator).items()
        if name not in parameters
    )


def unfitted_twin(estimator: Any) -> Any:
    """`clone`, which by itself refuses a CatBoost model that has a list as a parameter."""
    if is_from(estimator, "catboost", "CatBoost"):
        return type(estimator)(**estimator.get_params())
    if not isinstance(estimator, Pipeline):
        return clone(estimator, safe=False)
    shell = copy.copy(estimator)
    shell.steps = []
    twin = clone(shell)
    twin.steps = [(name, unfitted_twin(step)) for name, step in estimator.steps]
    return twin


def is_search(estimator: Any) -> bool:
    """Whether it tunes a model, as `GridSearchCV` and its like in other libraries do."""
    return all(hasattr(estimator, name) for name in ("estimator", "cv", "refit"))


def active_steps(pipeline: Pipeline) -> list[Any]:
    """The steps that act on new rows. Resamplers act only while fitting."""
    steps = [step for _, step in pipeline.steps if step is not None and step != "passthrough"]
    return [s for s in steps if hasattr(s, "transform") or not hasattr(s, "fit_resample")]


def nested_models(model: Any) -> Iterator[Any]:
    """A fitted model, and the transformers and models that it holds, however deep they lie."""
    pending, seen = [model], set()
    while pending:
        part = pending.pop()
        if isinstance(part, list | tuple) and not (part and isinstance(part[-1], str | Number)):
            pending += part
        elif id(part) not in seen and _is_model(part):
            seen.add(id(part))
            yield part
            pending += [] if hasattr(part, "tree_") else getattr(part, "__dict__", {}).values()


def _is_model(part: Any) -> bool:
    is_data = isinstance(part, type | str | Number | dict) or hasattr(type(part), "shape")
    return not is_data and any(hasattr(part, name) for name in ("transform", *PREDICTION_METHODS))


def runs_unknown_code(model: Any) -> bool:
    """Whether a model holds a function or a class that is not from one of the known libraries."""
    for part in nested_models(model):
        function = getattr(part, "func", None)
        is_own_function = not (function is None or isinstance(function, np.ufunc))
        is_own_class = isinstance(part, FunctionModel) or not is_library_class(type(part))
        if is_own_function or is_own_class or "predict" in getattr(part, "__dict__", ()):
            return True
    return False


def spare_copy(X: Rows) -> Rows:
    """Rows for a model to work on. Some do so in place, as `StandardScaler(copy=False)` does."""
    return (
        X.copy() if sparse.issparse(X) or nw.dependencies.is_pandas_dataframe(X) else copy.copy(X)
    )


@dataclass(frozen=True)
class Chain:
    """Fitted transformers, and then optionally a function, as one function that can be pickled."""

    steps: Sequence[Any]
    then: Callable[[Rows], Any] | None = None

    def __call__(self, X: Rows) -> Any:
        X = spare_copy(X) if self.steps else X
        for step in self.steps:
            X = step.transform(X)
        return X if self.then is None else self.then(X)


def _best_model(search: Any) -> list[Any] | None:
    return [search.best_estimator_] if hasattr(search, "best_estimator_") else None


register_wrapper(
    FrozenEstimator,
    lambda frozen: [frozen.estimator] if unwrap_frozen(frozen) is not frozen else None,
)
register_wrapper(Pipeline, active_steps)
for _name in ("sklearn.BaseSearchCV", "optuna.OptunaSearchCV", "optuna_integration.OptunaSearchCV"):
    register_wrapper(_name, _best_model)
