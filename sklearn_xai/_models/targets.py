"""`TransformedTargetRegressor`: a regressor, with the inverse of the transformation as its link."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from sklearn.preprocessing import FunctionTransformer

from sklearn_xai._models.component import Component
from sklearn_xai._models.members import (
    MemberParser,
    MetaReader,
    find_margin,
    with_steps_outside,
)
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.registry import (
    arithmetic_of,
    find_reader,
    register_model,
    register_wrapper,
    unwrap,
)
from sklearn_xai._models.steps import slopes_and_offsets
from sklearn_xai._utils.types import Array, Rows

_SCALE_BY_INVERSE: dict[Any, str] = {
    None: "prediction",
    np.exp: "log of prediction",
    np.expm1: "log1p of prediction",
    np.square: "square root of prediction",
}


@dataclass(frozen=True)
class _InverseTransform:
    transformer: Any

    def __call__(self, margin: Array) -> Array:
        target = self.transformer.inverse_transform(margin.copy())  # It may work in place.
        return np.asarray(target, dtype=np.float64).reshape(len(margin), -1)


class _TransformedTargetReader(MetaReader):
    """The steps of a pipeline inside have been moved out by `with_steps_outside`."""

    is_margin_default = False

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        margin = find_margin(model.regressor_)
        assert margin is not None
        self._margin, self._inner = margin, find_reader(model.regressor_)
        self.has_fast_predict = self._inner is None or self._inner.has_fast_predict
        self._inverse: Any = _InverseTransform(model.transformer_)
        target_scale = "transformed prediction"
        if type(model.transformer_) is FunctionTransformer and not model.transformer_.inv_kw_args:
            function = model.transformer_.inverse_func
            if function is None or isinstance(function, np.ufunc):
                self._inverse = function or self._inverse
                target_scale = _SCALE_BY_INVERSE.get(function, target_scale)
        self.scale = margin.scale.replace("prediction", target_scale)

    def after_link(self, margin: Array) -> Array | None:
        linked = self._inner.after_link(margin) if self._margin.method == "raw" else margin
        return None if linked is None else self._inverse(linked)

    def margin(self, X: Rows) -> Array:
        return self._margin.predict(X)

    def encode(self, X: Rows) -> Rows:
        return self._inner.encode(X)

    def read_splits(self) -> Component | None:
        return self._inner and self._inner.read_splits()

    def _combine(self, parser: MemberParser, method: str) -> ParsedModel:
        if method == "raw":
            return parser.parse(self.model.regressor_, self._margin.method)
        regressor = parser.parse(self.model.regressor_, method)
        steps, last = unwrap(self.model.transformer_)
        if all(map(_has_affine_inverse, (*steps, last))):
            slopes, offsets = slopes_and_offsets(self._inverse, regressor.n_outputs)
            return regressor.times(np.diag(slopes), offsets)
        return regressor.then(self._inverse)


def _has_affine_inverse(step: Any) -> bool:
    """Whether a step's inverse is a scaler's, or a function such as `lambda y: 1000 * y`.

    The function is given a polynomial in place of numbers. That allows arithmetic, but no
    comparison, so the result holds for every number and not only for some that were tried.
    """
    if type(step) is not FunctionTransformer:
        return arithmetic_of(step) == "scaler"
    if step.inverse_func is None:
        return True
    with suppress(Exception):
        result = step.inverse_func(Polynomial([0, 1]), **(step.inv_kw_args or {}))
        return isinstance(result, Polynomial) and result.degree() == 1
    return False


def _find_reader(model: Any) -> _TransformedTargetReader | None:
    return None if hasattr(model.regressor_, "classes_") else _TransformedTargetReader(model)


register_wrapper(
    "sklearn.TransformedTargetRegressor", partial(with_steps_outside, attribute="regressor_")
)
register_model("sklearn.TransformedTargetRegressor", _find_reader)
