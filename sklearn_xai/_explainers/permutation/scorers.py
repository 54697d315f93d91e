"""Running scikit-learn's scorers on predictions that are already known."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring, get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, TargetTags

from sklearn_xai._explainers.permutation import metrics
from sklearn_xai._explainers.permutation.answers import METHODS, Answers
from sklearn_xai._models.wrappers import overrides, spare_copy, tags_of, thaw
from sklearn_xai._trees.readers import is_booster
from sklearn_xai._typing import Array, Rows

ONLY = None
"""The name of a scorer that was given alone."""


def named_scorings(scoring: Any) -> dict[Any, Any]:
    """Check `scoring`, and give each scorer's name or callable under its key in the results."""
    if not (
        scoring is None or callable(scoring) or isinstance(scoring, str | list | tuple | set | dict)
    ):
        raise ValueError(
            "scoring must be a scorer's name, a callable, a list or dict of them, or None; "
            f"got {scoring!r}."
        )
    for name in [scoring] if isinstance(scoring, str) else []:
        get_scorer(name)  # Its message is shorter than that of check_scoring.
    check_scoring(scoring=scoring, allow_none=True)
    if isinstance(scoring, Mapping):
        return dict(scoring)
    if isinstance(scoring, list | tuple | set):
        return {name: name for name in (sorted(scoring) if isinstance(scoring, set) else scoring)}
    return {ONLY: scoring}


def default_scoring(model: Any) -> Any:
    """The name of what the model's `score` computes, or else a scorer that calls it."""
    last, is_replaced = model, False
    while isinstance(last, Pipeline) or _scores_as_a_search(last):
        if is_replaced := any(overrides(last, method) for method in ("score", *METHODS)):
            break
        if isinstance(last, Pipeline):
            last = thaw(last[-1])
        elif (scoring := _search_scoring(last)) is None:
            last = thaw(last.best_estimator_)
        else:
            is_known = isinstance(scoring, str) or sees_only_predictions(scoring)
            return scoring if is_known else check_scoring(model)
    own, kind = getattr(type(last), "score", None), getattr(tags_of(last), "estimator_type", None)
    is_usual = own in (ClassifierMixin.score, RegressorMixin.score) or not hasattr(model, "score")
    is_ranker = "Ranker" in type(last).__name__
    is_usual |= is_booster(last) and kind in ("classifier", "regressor") and not is_ranker
    if is_usual and not (is_replaced or overrides(last, "score")):
        return "accuracy" if len(getattr(model, "classes_", ())) else "r2"
    return check_scoring(model)


def _scores_as_a_search(model: Any) -> bool:
    return getattr(type(model), "score", None) is GridSearchCV.score


def _search_scoring(search: Any) -> Any:
    """The scorer behind a search's `score`, or its name; None if that is the best model's own."""
    scorer, name = search.scorer_, search.scoring
    if isinstance(scorer, dict) and search.refit in scorer:
        scorer = scorer[search.refit]
        name = name.get(search.refit) if isinstance(name, Mapping) else search.refit
    if name is None and not sees_only_predictions(scorer):
        return None
    # The parameter may have been changed since the fit.
    return name if isinstance(name, str) and repr(get_scorer(name)) == repr(scorer) else scorer


def call_scorer(scorer: Callable[..., Any], model: Any, X: Rows, y: Any, weights: Any) -> Any:
    return scorer(
        model, spare_copy(X), y, **({} if weights is None else {"sample_weight": weights})
    )


def sees_only_predictions(scorer: Any) -> bool:
    """True of what `make_scorer` returns. Any other callable may look at the model or at X."""
    return type(scorer) is type(get_scorer("r2"))


def lacks_method(model: Any, scoring: Any) -> ValueError:
    """For a scorer that found none of the methods that it can use."""
    methods = [name for name in (*METHODS, "score_samples") if hasattr(model, name)]
    suggested = {"predict_proba": "'neg_log_loss'", "decision_function": "'roc_auc'"}
    choices = [*(suggested[m] for m in methods if m in suggested), "a function of (model, X, y)"]
    return ValueError(
        f"The scorer {scoring!r} needs a method that the model lacks: it has only "
        f"{' and '.join(methods)}. Set scoring to one that can use these, such as "
        f"{' or '.join(choices)}. To use transform alone, call fit without y and scoring."
    )


class Replay:
    """Stands in for a model before a scorer: `answer(method)` is what that method returns."""

    def __init__(self, model: Any, answer: Callable[[str], Any]) -> None:
        self._model, self._answer = model, answer

    def __sklearn_tags__(self) -> Tags:
        tags = tags_of(self._model) or Tags(None, TargetTags(required=False))
        if tags.estimator_type is None and len(getattr(self._model, "classes_", ())):
            return replace(tags, estimator_type="classifier")
        return tags

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._model, name)
        if not name.startswith(("predict", "decision_function", "score_samples")):
            return found

        def method(X: Rows) -> Any:
            return self._answer(name)

        method.__name__ = name
        return method


@dataclass(frozen=True)
class PredictionScorer:
    """From m answers to their m scores."""

    scorer: Any
    model: Any
    answers: Answers
    y: Any
    weights: Array | None
    metric: Callable[[Array], Array] | None = None

    def __call__(self, answers: Array) -> Array:
        if self.metric is not None:
            return self.metric(answers)
        with config_context(skip_parameter_validation=True, assume_finite=True):
            return np.array([self._score(answer) for answer in answers], dtype=np.float64)

    def _score(self, answer: Array) -> float:
        replay = Replay(self.model, lambda _: self.answers.as_returned(answer))
        return call_scorer(self.scorer, replay, None, self.y, self.weights)


@dataclass(frozen=True)
class BoundMetric:
    metric: metrics.Metric
    y: Array
    weights: Array

    def __call__(self, answers: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.metric(self.y, answers, self.weights)


def find_metric(name: Any, model: Any, y: Any, weights: Array | None) -> BoundMetric | None:
    """The quick twin of a named scorer, if it has one for this model and target."""
    import pandas as pd

    classes, y = list(getattr(model, "classes_", ())), np.asarray(y)
    known = metrics.OF_CLASSIFIERS if classes else metrics.OF_REGRESSORS
    if len(classes) == 2:
        known = (
            known | metrics.OF_TWO_CLASSES | (metrics.OF_ZERO_AND_ONE if classes[1] == 1 else {})
        )
    if not isinstance(name, str) or name not in known:
        return None
    y = pd.Index(classes).get_indexer(y.ravel()) if classes else y.astype(np.float64)
    if classes and (y < 0).any():
        return None
    weights = np.ones(len(y)) if weights is None else weights
    return BoundMetric(known[name], y, weights / weights.sum())
