"""Stacking: a final estimator, the head, on the predictions of some members.

A linear head's margin is a weighted sum of the members, and is additive if they are. Any other
head is a link on the members' predictions, side by side.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_xai._models.lineage import Place
from sklearn_xai._models.linear import Linear, LinearReader
from sklearn_xai._models.members import (
    MemberParser,
    MetaReader,
    find_margin,
)
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.reader import encode_numbers
from sklearn_xai._models.registry import arithmetic_of, find_reader, register_model, unwrap
from sklearn_xai._models.steps import slopes_and_offsets
from sklearn_xai._models.sums import side_by_side, sum_of
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError


class _StackingReader(MetaReader):
    has_fast_predict = True
    is_margin_default = False

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._steps, predictor = unwrap(model.final_estimator_)
        self._head = find_reader(predictor)
        self._margin = find_margin(model.final_estimator_)
        self.scale = self._head and self._head.scale
        if self._head:
            self.method_scales = self._head.method_scales
        trusted = find_reader(unwrap(model.final_estimator_, "labels")[1], "labels")
        self.predicts_best_class = bool(trusted and trusted.predicts_best_class)

    def after_link(self, margin: Array) -> Array | None:
        return self._head and self._head.after_link(margin)

    def margin(self, X: Rows) -> Array:
        assert self._margin is not None
        return self._margin.predict(self.model.transform(X))

    def _combine(self, parser: MemberParser, method: str) -> ParsedModel:
        model, n_columns = self.model, parser.n_columns
        if model.passthrough and parser.steps:
            raise UnsupportedModelError("it passes through columns that its steps have mixed")
        members = self._parse_members(parser)
        ends = np.cumsum([member.n_outputs for member in members])
        width = ends[-1] + n_columns * model.passthrough
        with Place(None, [], np.arange(width)).entered():  # There are no rows to probe it on.
            head = MemberParser([], width).parse(model.final_estimator_, method, "final estimator")
        are_scalers = all(arithmetic_of(step) == "scaler" for step in self._steps)
        if type(self._head) is not LinearReader or not are_scalers:
            if model.passthrough:
                raise UnsupportedModelError(
                    "it passes the columns through to a final estimator that is not linear"
                )
            stacked = sum_of(side_by_side(members), n_columns).then(head)
            is_single = stacked.is_single_precision or head.is_single_precision
            return replace(stacked, is_single_precision=is_single)

        linear = self._head.read()
        slopes, offsets = slopes_and_offsets(Chain(self._steps), width)
        intercept = offsets @ linear.coefficients + linear.intercept
        *weights, of_columns = np.split(slopes[:, None] * linear.coefficients, ends)
        terms = [member.times(weight) for member, weight in zip(members, weights, strict=True)]
        if model.passthrough:
            direct = Linear(of_columns, np.zeros_like(intercept))
            terms.append(ParsedModel(Chain([], encode_numbers), np.arange(n_columns), direct))
        return replace(sum_of(terms, n_columns, intercept), link=head.link)

    def _parse_members(self, parser: MemberParser) -> list[ParsedModel]:
        """Each member's columns of the table that the head takes."""
        model, members = self.model, []
        names = [name for name, member in model.estimators if member != "drop"]
        is_binary = len(getattr(model, "classes_", ())) == 2
        for name, fitted, method in zip(names, model.estimators_, model.stack_method_, strict=True):
            member = parser.parse(fitted, method, f"member {name!r}")
            drops_first = is_binary and method == "predict_proba"
            members.append(member.last_output() if drops_first else member)
        return members


def _find_reader(model: Any) -> _StackingReader | None:
    is_multilabel = isinstance(getattr(model, "classes_", None), list)
    return None if is_multilabel else _StackingReader(model)


register_model("sklearn.StackingClassifier", _find_reader)
register_model("sklearn.StackingRegressor", _find_reader)
