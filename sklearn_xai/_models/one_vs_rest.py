"""`OneVsRestClassifier`: a binary classifier for each class. Its margins are theirs."""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_xai._models import links
from sklearn_xai._models.members import (
    MemberParser,
    MetaReader,
    find_margin,
    readers_of,
)
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.registry import register_model
from sklearn_xai._models.sums import side_by_side, sum_of
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError


class _OneVsRestReader(MetaReader):
    scale = None
    is_margin_default = False

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        readers = readers_of(model.estimators_)
        self.has_fast_predict = any(not each or each.has_fast_predict for each in readers)
        self.predicts_best_class = not model.multilabel_ and all(
            each and each.predicts_best_class for each in readers
        )
        self._margins: list[Any] = [find_margin(member) for member in model.estimators_]
        self._is_normalized = len(model.estimators_) > 1 and not model.multilabel_
        scales = {margin and margin.scale for margin in self._margins}
        if len(scales) == 1:
            (self.scale,) = scales
        if self.scale == "probability" and self._is_normalized:
            self.scale = "one-vs-rest probability"
        if readers[0] and "decision_function" in readers[0].method_scales:
            self.method_scales = {
                "decision_function": readers[0].method_scales["decision_function"]
            }

    def margin(self, X: Rows) -> Array:
        columns = []
        for margin in self._margins:
            scores = np.asarray(margin.predict(X))
            scores = scores.reshape(len(scores), -1)
            columns.append(scores @ _to_positive(scores.shape[1], margin.method))
        return np.hstack(columns)

    def _combine(self, parser: MemberParser, method: str) -> ParsedModel:
        if method == "predict":
            raise UnsupportedModelError("its predict is not additive")
        positives = []
        for index, estimator in enumerate(self.model.estimators_):
            own = self._margins[index].method if method == "raw" else method
            member = parser.parse(estimator, own, f"member {index}")
            if method == "predict_proba" and len(self._margins) == 1:
                return member
            positives.append(member.times(_to_positive(member.n_outputs, own)).pruned())
        scores = sum_of(side_by_side(positives), parser.n_columns)
        if method == "predict_proba" and self._is_normalized:
            return replace(scores, link=links.normalized)
        return scores


def _to_positive(n_columns: int, method: str) -> Array:
    """The matrix from a binary classifier's one or two columns to the positive class's score."""
    negative = 0.0 if method == "predict_proba" else -1.0
    return np.array([[negative], [1.0]])[-n_columns:]


def _find_reader(model: Any) -> _OneVsRestReader | None:
    has_classifiers = any(hasattr(member, "classes_") for member in model.estimators_)
    return _OneVsRestReader(model) if has_classifiers else None


register_model("sklearn.OneVsRestClassifier", _find_reader)
