"""Seeing through what a model is wrapped in, and telling whether it is fitted."""

import copy
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags

from sklearn_xai._trees import readers
from sklearn_xai._typing import Rows

_KNOWN_LIBRARIES = ("sklearn", "sklearn_xai", "imblearn", "xgboost", "lightgbm", "catboost")


@dataclass(frozen=True)
class FunctionModel:
    """A plain function of the rows, as a model."""

    predict: Callable[[Rows], Any]


def thaw(estimator: Any) -> Any:
    while isinstance(estimator, FrozenEstimator):
        estimator = estimator.estimator
    return estimator


def is_torch_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def is_keras(model: Any) -> bool:
    return "keras" in sys.modules and isinstance(model, sys.modules["keras"].Model)


def _predict_keras(model: Any, X: Rows) -> Any:
    return model.predict_on_batch(np.array(X))


def as_model(estimator: Any) -> Any:
    """A fitted estimator, native booster or function, with scikit-learn's prediction methods."""
    model = readers.as_estimator(thaw(estimator))
    methods = ("predict", "predict_proba", "decision_function", "score_samples")
    if is_keras(model):  # Its `predict` prints a bar, and builds a data pipeline at every call.
        return FunctionModel(partial(_predict_keras, model))
    if not isinstance(model, type):
        if any(hasattr(model, method) for method in methods):
            return model
        if is_torch_module(model):
            from sklearn_xai._models.network import Network

            return FunctionModel(Network.bare(model).predict)
        if callable(model):
            return FunctionModel(model)
    raise TypeError(
        "estimator must be an instance of a model that predicts, a native booster or a function "
        f"of X; got {estimator!r}."
    )


def tags_of(estimator: Any) -> Tags | None:
    model = readers.as_estimator(thaw(estimator))
    has_tags = hasattr(model, "__sklearn_tags__") and not isinstance(model, type)
    return get_tags(model) if has_tags else None


def can_be_refitted(estimator: Any) -> bool:
    """Whether `clone` would give an unfitted twin: not so for frozen models and native boosters."""
    if isinstance(estimator, Pipeline):
        return any(can_be_refitted(step) for step in active_steps(estimator))
    is_native = readers.as_estimator(estimator) is not estimator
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
    if (is_fitted := readers.is_fitted(estimator)) is not None:
        return not is_fitted
    if hasattr(estimator, "__sklearn_is_fitted__"):
        return not estimator.__sklearn_is_fitted__()
    if any(name.endswith("_") and not name.startswith("__") for name in vars(estimator)):
        return False
    return _is_known(type(estimator)) or not _has_learnt(estimator)


def _has_learnt(estimator: Any) -> bool:
    """For users' own classes, which often keep their fit under names without an underscore."""
    fresh, parameters = vars(clone(estimator)), estimator.get_params(deep=False)
    return any(
        (value is not None and fresh.get(name) is None)
        or (can_be_refitted(value) and not needs_fit(value))
        for name, value in vars(estimator).items()
        if name not in parameters
    )


def _is_known(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _KNOWN_LIBRARIES


def overrides(model: Any, method: str) -> bool:
    """Whether a library's model has had this method replaced, as by a subclass that clips it."""
    owners = [kind for kind in type(model).__mro__ if method in vars(kind)]
    is_replaced = method in getattr(model, "__dict__", ()) or not all(map(_is_known, owners))
    return is_replaced and any(map(_is_known, owners))


def unfitted_twin(estimator: Any) -> Any:
    """`clone`, which by itself refuses a CatBoost model that has a list as a parameter."""
    if readers.is_fitted(estimator) is not None:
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


def unwrap(model: Any) -> tuple[list[Any], Any]:
    """A fitted model's transformers and final predictor, through pipelines and searches."""
    model = thaw(model)
    if is_search(model) and hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_)
    if not isinstance(model, Pipeline):
        return [], readers.as_estimator(model)
    steps = []
    for step in active_steps(model):
        inner, last = unwrap(step)
        steps += [*inner, last]
    return steps[:-1], steps[-1]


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
