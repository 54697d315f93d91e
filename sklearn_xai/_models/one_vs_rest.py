"""`OneVsRestClassifier`: a binary classifier for each class. Its margins are theirs."""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_xai._models import links
from sklearn_xai._models.members import find_margin, parse_member, readers_of
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.reader import Reader
from sklearn_xai._models.registry import register_model
from sklearn_xai._models.sums import side_by_side, sum_of
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError


class _OneVsRestReader(Reader):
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
        margins = (np.asarray(margin.predict(X)) for margin in self._margins)
        return np.column_stack([each.reshape(len(each), -1)[:, -1] for each in margins])

    def parse(self, method: str, n_columns: int) -> ParsedModel:
        if method == "predict":
            raise UnsupportedModelError("its predict is not additive")
        members = []
        for index, estimator in enumerate(self.model.estimators_):
            own = self._margins[index].method if method == "raw" else method
            members.append(parse_member(estimator, own, n_columns, f"member {index}"))
        if method == "predict_proba" and len(members) == 1:
            return members[0]
        positives = [member.last_output() for member in members]
        scores = sum_of(side_by_side(positives), n_columns)
        if method == "predict_proba" and self._is_normalized:
            return replace(scores, link=links.normalized)
        return scores


def _find_reader(model: Any) -> _OneVsRestReader | None:
    has_classifiers = any(hasattr(member, "classes_") for member in model.estimators_)
    return _OneVsRestReader(model) if has_classifiers else None


register_model("sklearn.OneVsRestClassifier", _find_reader)
