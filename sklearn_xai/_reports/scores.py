"""The scores of a comparison: the default ones, and the positive class.

As in scikit-learn, a higher score is always better, so losses are negated until they are shown.
"""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from numbers import Real
from typing import Any, Self

import numpy as np
import sklearn.metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer, make_scorer
from sklearn.utils.metaestimators import available_if

from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._explainers.permutation import metrics
from sklearn_xai._explainers.permutation.scorers import (
    ONLY,
    Replay,
    call_scorer,
    comparable_to,
    named_scorings,
    sees_only_predictions,
)
from sklearn_xai._models.wrappers import spare_copy
from sklearn_xai._reports.target import Target
from sklearn_xai._utils.types import Array, Rows

_AREAS, _LOSSES = ("roc_auc", "average_precision"), ("neg_log_loss", "neg_brier_score")
OF_PROBABILITIES = _AREAS + _LOSSES
OF_REGRESSORS = ("r2", "neg_root_mean_squared_error", "neg_mean_absolute_error")


def measure(name: str, y: Array, predictions: Array, weights: Array, positive: int | None) -> float:
    """A default score of predictions as `Target.aligned` gives them; NaN where it is not defined.

    Without a `positive` class, areas are averaged over the classes that occur, each against the
    rest. scikit-learn's scorers would refuse a fold that lacks one of the classes.
    """
    weights = weights / weights.max()
    weights /= weights.sum()
    if name in OF_REGRESSORS:
        if name == "r2" and not np.ptp(y):
            return np.nan
        return float(metrics.OF_REGRESSORS[name](y, predictions[None], weights)[0])
    if name == "neg_log_loss":
        return float(metrics.OF_CLASSIFIERS[name](y, predictions[None], weights)[0])
    if name == "neg_brier_score":
        errors = (predictions - (y[:, None] == np.arange(predictions.shape[1]))) ** 2
        return -float(weights @ (errors.sum(axis=1) if positive is None else errors[:, positive]))
    area = (metrics.OF_TWO_CLASSES | metrics.OF_ZERO_AND_ONE)[name]
    occurring = np.unique(y)
    areas = [
        area(y == label, predictions[None, :, [label]], weights)[0]
        for label in occurring
        if len(occurring) > 1 and positive in (None, label)
    ]
    return float(np.mean(areas)) if areas else np.nan


@dataclass(frozen=True)
class Scoring:
    """The scorers of a comparison. The first ranks the models."""

    scorings: Mapping[str, Any]
    target: Target
    positive: int | None
    """The position of the positive class; None among many classes, unless the user names one."""
    measured: tuple[str, ...]
    """The scorers that `measure` computes, in place of scikit-learn."""

    @classmethod
    def of(cls, scoring: Any, target: Target, has_output: bool, tests: list[Array]) -> Self:
        """Check `scoring`. `tests` holds the positions of each fold's held-out rows."""
        positive = target.positive if has_output or not target.is_multiclass else None
        measured: tuple[str, ...] = ()
        if target.classes is not None:
            measured = OF_PROBABILITIES if target.is_alone or scoring is None else ()
            if not any(_has_both_classes(target.values[rows], positive) for rows in tests):
                measured = measured and _LOSSES
        if scoring is None:
            scoring = list(OF_REGRESSORS if target.classes is None else (*measured, "accuracy"))
        scorings = named_scorings(scoring)
        if taken := [name for name in scorings if f"{name}_std" in scorings]:
            raise ValueError(
                f"scores_ keeps the spread of {taken[0]!r} under '{taken[0]}_std'. "
                "Give the scorer of that name another."
            )
        if ONLY in scorings:
            scorings = {scoring if isinstance(scoring, str) else "score": scoring}
        return cls(scorings, target, positive, measured)

    @property
    def negated(self) -> list[str]:
        """The scores that are losses with their sign turned."""
        scorers = {name: get_scorer(scoring) for name, scoring in self.scorings.items()}
        return [name for name in scorers if "greater_is_better=False" in repr(scorers[name])]

    @property
    def of_importances(self) -> tuple[str, Any]:
        """The name and scoring of the first scorer, unless it reads only predicted classes.

        Those hardly move when a feature is shuffled, least of all if one class is rare.
        """
        name, scoring = next(iter(self.scorings.items()))
        if self.measured and "response_method='predict'" in repr(get_scorer(scoring)):
            return self.measured[0], self.measured[0]
        return name, scoring

    def scores(self, given: Any, data: TrainingSet, y: Array, aligned: Array) -> dict[str, float]:
        """Each score of a model on some rows, whose `Target.values` and predictions are known."""
        X, scores, model = data.table.native, {}, comparable_to(data.y, given)
        is_known = self.target.classes is None and self.target.is_alone and model is given

        @cache
        def predict(method: str) -> Any:
            if is_known and method == "predict":
                return aligned[:, 0].copy()
            return getattr(model, method)(spare_copy(X))

        replay = Replay(model, predict)
        for name, scoring in self.scorings.items():
            if scoring in self.measured:
                scores[name] = measure(scoring, y, aligned, data.row_weights, self.positive)
                continue
            asked = replay if sees_only_predictions(get_scorer(scoring)) else model
            score = call_scorer(get_scorer(self._scorer(scoring)), asked, X, data.y, data.weights)
            if not (isinstance(score, Real) and np.isfinite(float(score))):
                raise ValueError(
                    f"The scorer {name!r} gave {score!r}, and not a finite number. Does a fold "
                    "lack a class? For several scores, give scoring a list or a dict."
                )
            scores[name] = float(score)
        return scores

    def can_shuffle(self, y: Array) -> bool:
        """Whether the importances' score is defined for rows with these `Target.values`."""
        return self.of_importances[1] not in _AREAS or _has_both_classes(y, self.positive)

    def for_shuffling(self, model: Any, y: Array, weights: Array, predict: Any) -> Any:
        """The scorer of the permutation importances, for rows whose `Target.values` are `y`.

        `predict` gives the explained output of a model with several targets.
        """
        scoring = self.of_importances[1]
        if scoring not in self.measured:
            return self._scorer(scoring)

        def score(labels: Any, outputs: Array, sample_weight: Any = None) -> float:
            return measure(scoring, y, self.target.aligned(model, outputs), weights, self.positive)

        if self.target.is_alone:  # Shuffling then needs only predictions, which are faster.
            return make_scorer(score, response_method="predict_proba")
        return lambda model, X, labels, sample_weight=None: score(labels, predict(X))

    def _scorer(self, scoring: Any) -> Any:
        """The scorer, with the explained class as its positive one if it has any."""
        target = self.target
        has_positive = target.classes is not None and target.is_alone and self.positive is not None
        return with_positive_class(scoring, target.output) if has_positive else scoring


def with_positive_class(scoring: Any, label: Any) -> Any:
    """A scorer of this class against the rest, if `scoring` has a positive class; else itself."""
    if not _needs_positive_class(scoring):
        return scoring
    return partial(_score_one_class, get_scorer(scoring), label)


def mean_roc_auc(
    model: Any, X: Rows, y: Any, sample_weight: Any = None, label: Any = None
) -> float:
    """A scorer of the ROC AUC of one class, or else of the mean one, that takes missing classes."""
    target = Target.of_labels(np.ravel(y), label, np.asarray(model.classes_).tolist(), None)
    predict = getattr(model, "predict_proba", None) or model.decision_function
    weights = np.ones(len(target.values)) if sample_weight is None else sample_weight
    positive = None if label is None else target.positive
    area = measure("roc_auc", target.values, target.aligned(model, predict(X)), weights, positive)
    return 0.5 if np.isnan(area) else area


def _has_both_classes(y: Array, positive: int | None) -> bool:
    return bool(np.ptp(y)) and (positive is None or positive in y)


def _needs_positive_class(scoring: Any) -> bool:
    """Whether a scorer's metric is one of scikit-learn's for two classes, with no class given.

    A scorer shows its metric and its options only in its `repr`. A user's own metric must get the
    labels as they are.
    """
    scorer = get_scorer(scoring)
    found = re.match(r"make_scorer\((\w+)", repr(scorer))
    if not found or re.search("pos_label=|labels=|average=(?!binary)", repr(scorer)):
        return False
    if found[1] in ("roc_auc_score", "positive_likelihood_ratio", "negative_likelihood_ratio"):
        return "multi_class=" not in repr(scorer)
    metric = getattr(sklearn.metrics, found[1], None)
    return callable(metric) and "pos_label" in inspect.signature(metric).parameters


def _score_one_class(scorer: Any, label: Any, model: Any, X: Rows, y: Any, **weights: Any) -> float:
    is_positive = (np.ravel(y) == label).astype(np.intp)
    return scorer(_OneAgainstTheRest(model, label), X, is_positive, **weights)


class _OneAgainstTheRest(ClassifierMixin, BaseEstimator):
    """A fitted classifier that answers 1 for one of its classes, and 0 for all others."""

    classes_ = np.arange(2)

    def __init__(self, model: Any, label: Any) -> None:
        self.model, self.label = model, label

    def predict(self, X: Rows) -> Array:
        return (np.ravel(self.model.predict(X)) == self.label).astype(np.intp)

    @available_if(lambda self: hasattr(self.model, "predict_proba"))
    def predict_proba(self, X: Rows) -> Array:
        own = self.model.predict_proba(X)[:, list(self.model.classes_).index(self.label)]
        return np.column_stack([1 - own, own])

    @available_if(lambda self: hasattr(self.model, "decision_function"))
    def decision_function(self, X: Rows) -> Array:
        scores, place = self.model.decision_function(X), list(self.model.classes_).index(self.label)
        return scores[:, place] if np.ndim(scores) > 1 else scores * (1 if place else -1)
