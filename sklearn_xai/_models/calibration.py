"""`CalibratedClassifierCV`: the mean of some classifiers' scores, each behind its calibrator."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sklearn
from scipy import special

from sklearn_xai._models import links
from sklearn_xai._models.members import MemberParser, MetaReader, readers_of
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.reader import parsing
from sklearn_xai._models.registry import register_model
from sklearn_xai._models.sums import sum_of
from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError

_PREFERS_PROBABILITIES = tuple(map(int, re.findall(r"\d+", sklearn.__version__)[:2])) >= (1, 10)
"""From 1.10, scikit-learn calibrates `predict_proba` if it can, and a sigmoid takes its logit."""
_ISOTONIC_GAIN = 30
"""An isotonic curve climbs between neighbouring scores, where float32's last digit shows."""


@dataclass(frozen=True)
class _Platt:
    slope: float
    intercept: float

    def __call__(self, scores: Array) -> Array:
        return special.expit(self.slope * scores + self.intercept)


@dataclass(frozen=True, eq=False)
class _Isotonic:
    scores: Array
    probabilities: Array

    def __call__(self, scores: Array) -> Array:
        return np.interp(scores, self.scores, self.probabilities)


@dataclass(frozen=True, eq=False)
class _EachClass:
    """Calibrates each class against the rest, and scales the results so that they sum to one."""

    curves: Sequence[links.Link]
    positions: Array
    """The class of each score. A fold's model may not have met every class."""
    n_classes: int

    def __call__(self, scores: Array) -> Array:
        chances = np.zeros((self.n_classes, len(scores)))
        for position, curve, column in zip(self.positions, self.curves, scores.T, strict=False):
            chances[position] = curve(column)
        chances[:, ~chances.any(axis=0)] = 1
        return np.ascontiguousarray((chances / chances.sum(axis=0)).T)


@dataclass(frozen=True)
class _Logits:
    """What a calibrator makes of probabilities: each one's logit, or for a softmax its log."""

    is_for_softmax: bool
    epsilon: float
    is_sum: bool
    """Whether they are a sum, as of trees, whose rounding can miss 1 where the model's does not."""

    def __call__(self, probabilities: Array) -> Array:
        if not _PREFERS_PROBABILITIES:
            return np.log(np.maximum(probabilities, 0) + 1e-12)
        if self.is_sum:
            probabilities = np.where(probabilities > 1 - 1e-11, 1, probabilities)
        clipped = probabilities.clip(self.epsilon, 1 - self.epsilon)
        return np.log(clipped) if self.is_for_softmax else special.logit(clipped)


class _CalibratedReader(MetaReader):
    scale = None

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        (reader,) = readers_of([model.calibrated_classifiers_[0].estimator])
        self.has_fast_predict = reader is None or reader.has_fast_predict

    def _combine(self, parser: MemberParser, method: str) -> ParsedModel:
        if method != "predict_proba":
            raise UnsupportedModelError(f"its {method} is not additive")
        folds = [self._parse_fold(parser, fold) for fold in self.model.calibrated_classifiers_]
        if len(folds) == 1:
            return folds[0]
        share = np.eye(len(self.model.classes_)) / len(folds)
        return sum_of([fold.times(share) for fold in folds], parser.n_columns)

    def _parse_fold(self, parser: MemberParser, fold: Any) -> ParsedModel:
        has_scores = hasattr(fold.estimator, "decision_function") and not (
            _PREFERS_PROBABILITIES and hasattr(fold.estimator, "predict_proba")
        )
        method = "decision_function" if has_scores else "predict_proba"
        scores = parser.parse(fold.estimator, method, "calibrated classifier")
        classes, is_tempered = self.model.classes_, fold.method == "temperature"
        if not has_scores and (
            is_tempered or (_PREFERS_PROBABILITIES and fold.method == "sigmoid")
        ):
            epsilon = float(np.finfo(np.float32 if scores.is_single_precision else np.float64).eps)
            scores = scores.then(_Logits(is_tempered, epsilon, scores.link is None))
        with parsing():
            if is_tempered:
                slope = float(fold.calibrators[0].beta_)
                if scores.n_outputs == 1:  # The softmax of minus the score and the score.
                    return scores.then(links.BothClasses(links.Sigmoid(2 * slope)))
                return scores.then(links.Softmax(slope))
            curves = [_curve(calibrator, fold.method) for calibrator in fold.calibrators]
        if fold.method == "isotonic":
            scores = replace(scores, rounding_gain=_ISOTONIC_GAIN)
        if len(fold.estimator.classes_) == 2:
            scores = scores.last_output()
        if len(classes) == 2:
            return scores.then(links.BothClasses(curves[0]))
        positions = np.searchsorted(classes, fold.estimator.classes_)
        return scores.then(_EachClass(curves, positions, len(classes)))


def _curve(calibrator: Any, method: str) -> links.Link:
    if method == "isotonic":
        return _Isotonic(calibrator.X_thresholds_, calibrator.y_thresholds_)
    return _Platt(-float(calibrator.a_), -float(calibrator.b_))


register_model("sklearn.CalibratedClassifierCV", _CalibratedReader)
