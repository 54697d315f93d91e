"""Classifiers with a threshold of their own, which keep the scores of the model inside."""

from typing import Any

from sklearn_xai._models.component import Component
from sklearn_xai._models.members import MemberParser, MetaReader, with_steps_outside
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.registry import find_reader, register_model, register_wrapper
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError


class _ThresholdReader(MetaReader):
    """The steps of a pipeline inside have been moved out by `with_steps_outside`."""

    scale = None
    has_fast_predict = True
    predicts_best_class = False

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._classifier = getattr(model, _attribute(model))
        self._inner = inner = find_reader(self._classifier)
        if inner is not None:
            self.scale, self.link, self.method_scales = inner.scale, inner.link, inner.method_scales
            self.has_fast_predict = inner.has_fast_predict
            self.is_margin_default = inner.is_margin_default

    def margin(self, X: Rows) -> Array:
        return self._inner.margin(X)

    def encode(self, X: Rows) -> Rows:
        return self._inner.encode(X)

    def read_splits(self) -> Component | None:
        return self._inner and self._inner.read_splits()

    def _combine(self, parser: MemberParser, method: str) -> ParsedModel:
        if method == "predict":
            raise UnsupportedModelError("its predict compares a score with a threshold")
        return parser.parse(self._classifier, method)


def _attribute(model: Any) -> str:
    """A `FixedThresholdClassifier` around a fitted model predicts without being fitted itself."""
    return "estimator_" if hasattr(model, "estimator_") else "estimator"


for _name in ("sklearn.FixedThresholdClassifier", "sklearn.TunedThresholdClassifierCV"):
    register_wrapper(_name, lambda model: with_steps_outside(model, _attribute(model)))
    register_model(_name, _ThresholdReader)
