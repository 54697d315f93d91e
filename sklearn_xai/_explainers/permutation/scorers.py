"""Choosing a model's default scorer, and running scorers on predictions that are known.

A scikit-learn scorer calls the model itself. To spare that call, it is given a stand-in, `Replay`,
whose methods return the known predictions.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring, get_scorer, make_scorer, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, TargetTags

from sklearn_xai._data.table import Table
from sklearn_xai._explainers.permutation import metrics
from sklearn_xai._explainers.permutation.predictions import METHODS, Predictions
from sklearn_xai._models.outputs import unsupervised_classes
from sklearn_xai._models.registry import find_reader, is_from, overrides, unwrap
from sklearn_xai._models.spark.model import SparkModel
from sklearn_xai._models.trees.readers import is_booster, query_column
from sklearn_xai._models.trees.readers.boosters import BoosterAdapter
from sklearn_xai._models.wrappers import spare_copy, tags_of, unwrap_frozen
from sklearn_xai._utils.types import Array, Rows

ONLY = None
"""The name of a scorer that was given alone."""

_FUNCTION = "a function of (model, X, y) that"
_RANKING = "rank|^pair|^query|^groupquantile|^stochasticfilter|^lambdamart"
_MARGINS = "^custom|userdefined|logitraw|cross_entropy_lambda"


def named_scorings(scoring: Any) -> dict[Any, Any]:
    """Check `scoring`, and give each scorer's name or callable under its key in the results."""
    if not (callable(scoring) or isinstance(scoring, str | list | tuple | set | dict | None)):
        raise ValueError(
            "scoring must be a scorer's name, a callable, a list or dict of them, or None; "
            f"got {scoring!r}."
        )
    if isinstance(scoring, str):
        get_scorer(scoring)  # Its message is shorter than that of check_scoring.
    check_scoring(scoring=scoring, allow_none=True)
    if isinstance(scoring, Mapping):
        return dict(scoring)
    if isinstance(scoring, list | tuple | set):
        return {name: name for name in (sorted(scoring) if isinstance(scoring, set) else scoring)}
    return {ONLY: scoring}


def default_scoring(model: Any, table: Table | None = None) -> Any:
    """The name of what the model's `score` computes, or else a scorer that calls it.

    Raises `ValueError` where neither that score nor accuracy or R² would measure the model.
    """
    # Look through pipelines and searches for the model whose `score` is the one that runs.
    last, is_replaced = model, False
    while isinstance(last, Pipeline) or getattr(type(last), "score", None) is GridSearchCV.score:
        if is_replaced := any(overrides(last, method) for method in ("score", *METHODS)):
            break
        if isinstance(last, Pipeline):
            last = unwrap_frozen(last[-1])
        elif (scoring := _search_scoring(last)) is None:
            last = unwrap_frozen(last.best_estimator_)
        else:
            is_known = isinstance(scoring, str) or sees_only_predictions(scoring)
            return scoring if is_known else check_scoring(model)
    has_score = hasattr(model, "score")
    score = getattr(type(last), "score", None)
    is_usual = score in (ClassifierMixin.score, RegressorMixin.score)
    # Inertia and likelihood ignore y, and do not fall if the one separating feature is shuffled.
    is_usual |= getattr(score, "__module__", "").startswith(("sklearn.cluster", "sklearn.mixture"))
    has_queries = table is not None and query_column(last, table.names) is not None
    is_own = is_replaced or overrides(last, "score") or not (is_usual or is_booster(last))
    if has_score and (is_own or has_queries):
        return check_scoring(model)

    predictor = unwrap(model)[1]
    objective = getattr(find_reader(predictor, "splits"), "objective", "").lower()
    if reason := _why_no_default(model, predictor, objective):
        raise ValueError(
            f"There is no sound default score for this model: {reason}. To use transform alone, "
            "call fit without y."
        )
    if is_from(last, "catboost", "CatBoostRegressor") and re.search("^multi|uncertain", objective):
        return make_scorer(_pooled_r2)
    classes = getattr(model, "classes_", ())
    is_fraction = [isinstance(label, float | np.floating) and label % 1 for label in classes]
    if any(is_fraction) or len(set(map(type, classes))) > 1 or tuple in map(type, classes):
        return _accuracy  # scikit-learn's metrics refuse such labels.
    classifies = len(classes) or hasattr(model, "predict_proba") or objective == "binary:hinge"
    return "accuracy" if classifies else "r2"


def _why_no_default(model: Any, predictor: Any, objective: str) -> str | None:
    """Why accuracy and R² do not suit a model, and what to pass as `scoring`."""
    has_score, is_native = hasattr(model, "score"), isinstance(predictor, BoosterAdapter)
    is_ranker = any(kind.__name__.endswith("Ranker") for kind in type(predictor).__mro__)
    if is_ranker or re.search(_RANKING, objective):
        return f"it ranks rows. Set scoring to {_FUNCTION} averages ndcg_score over the queries"
    if re.search("survival|^cox", objective):
        return f"it models censored times. Set scoring to {_FUNCTION} gives the concordance index"
    if re.search("quantile|expectile", objective) and (not has_score or "multi" in objective):
        return (
            "it predicts quantiles or expectiles. Set scoring to their loss, such as "
            "make_scorer(d2_pinball_score, alpha=0.9)"
        )
    # LightGBM's classifier returns margins too, if its objective is a function.
    lacks_labels = objective == "custom" and hasattr(predictor, "classes_")
    lacks_link = is_native and model is not predictor and objective in ("poisson", "tweedie")
    if lacks_labels or lacks_link or (is_native and re.search(_MARGINS, objective)):
        return (
            "it predicts margins, which are not on the scale of y. Set scoring to "
            f"make_scorer(roc_auc_score) for two classes, or to {_FUNCTION} applies the link"
        )
    if unsupervised_classes(predictor) and hasattr(model, "decision_function"):
        return "it detects outliers. Set scoring='roc_auc', with 1 in y for inliers and else -1"
    if unsupervised_classes(predictor):
        return (
            "it numbers clusters. Set scoring='adjusted_rand_score', with known labels or the "
            "model's own predictions as y"
        )
    return None


def _pooled_r2(y: Any, predicted: Array, sample_weight: Array | None = None) -> float:
    """CatBoost's `score`: the R² of all targets together, and of no predicted variance."""
    y = np.asarray(y, dtype=np.float64).reshape(len(predicted), -1)
    mean, n_targets = np.average(y, axis=0, weights=sample_weight), y.shape[1]
    weights = None if sample_weight is None else np.repeat(sample_weight, n_targets)
    deviations = (y - mean).ravel(), (predicted[:, :n_targets] - mean).ravel()
    return r2_score(*deviations, sample_weight=weights)


def _accuracy(model: Any, X: Rows, y: Any, sample_weight: Array | None = None) -> float:
    """Accuracy as a scorer, for labels of any type."""
    return np.average(np.ravel(y) == np.ravel(model.predict(X)), weights=sample_weight)


def comparable_to(y: Any, model: Any) -> Any:
    """The model, or for an adapted one a view that predicts on the scale and labels of `y`."""
    is_native = isinstance(model, BoosterAdapter | SparkModel) and y is not None
    return model.for_target(np.asarray(y)) if is_native else model


def check_labels(model: Any, y: Any) -> None:
    """A native booster numbers its classes, so other labels would all count as errors."""
    is_native = isinstance(model, BoosterAdapter) and hasattr(model, "classes_")
    if is_native and not is_from(model.booster, "catboost", "CatBoost"):  # That keeps its labels.
        classes = model.classes_.tolist()
        if unknown := set(np.ravel(y).tolist()).difference(classes):
            raise ValueError(
                f"y has the label {min(unknown, key=str)!r}, but this native booster predicts the "
                f"classes {classes}. Pass y as it was coded for training, or set scoring to "
                f"{_FUNCTION} maps the predictions to your labels."
            )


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
    """Score on copies, since a scorer or the model's `score` may work in place."""
    weighted = {} if weights is None else {"sample_weight": spare_copy(weights)}
    try:
        return scorer(model, spare_copy(X), spare_copy(y), **weighted)
    except TypeError as error:
        if "unexpected keyword argument 'sample_weight'" not in str(error):
            raise
        raise TypeError(
            f"The score takes no weights: {error}. Leave sample_weight out, or set scoring to a "
            "function of (model, X, y, sample_weight)."
        ) from error


def sees_only_predictions(scorer: Any) -> bool:
    """True of what `make_scorer` returns. Any other callable may look at the model or at X."""
    return type(scorer) is type(get_scorer("r2"))


def graded_scorers(model: Any) -> str:
    """Name, for a message, the scorers that read this model's probabilities or decision values."""
    suggested = {"predict_proba": "'neg_log_loss'", "decision_function": "'roc_auc'"}
    if len(getattr(model, "classes_", ())) > 2:
        suggested["decision_function"] = "'top_k_accuracy'"
    names = [name for method, name in suggested.items() if hasattr(model, method)]
    return " or ".join([*names, "a function of (model, X, y)"])


def lacks_method(model: Any, scoring: Any) -> ValueError:
    """The error for a scorer that found none of the methods that it can use."""
    methods = [name for name in (*METHODS, "score_samples") if hasattr(model, name)]
    return ValueError(
        f"The scorer {scoring!r} needs a method that the model lacks: it has only "
        f"{' and '.join(methods)}. Set scoring to one that can use these, such as "
        f"{graded_scorers(model)}. To use transform alone, call fit without y and scoring."
    )


class Replay:
    """Stands in for a model before a scorer: `prediction(method)` is what that method returns."""

    def __init__(self, model: Any, prediction: Callable[[str], Any]) -> None:
        self._model, self._prediction = model, prediction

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
            return self._prediction(name)

        method.__name__ = name
        return method


@dataclass(frozen=True)
class PredictionScorer:
    """Scores m sets of predictions: at once by `metric` if there is one, else one by one."""

    scorer: Any
    model: Any
    predictions: Predictions
    y: Any
    weights: Array | None
    metric: metrics.Metric | None = None

    def __call__(self, predictions: Array) -> Array:
        if self.metric is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                return self.metric(predictions)
        with config_context(skip_parameter_validation=True, assume_finite=True):
            return np.array(list(map(self._score, predictions)), dtype=np.float64)

    def _score(self, prediction: Array) -> float:
        replay = Replay(self.model, lambda _: self.predictions.as_returned(prediction).copy())
        return call_scorer(self.scorer, replay, None, self.y, self.weights)


def find_metric(name: Any, model: Any, y: Any, weights: Array | None) -> metrics.Metric | None:
    """The function in `metrics` that equals a named scorer on this target, or None."""
    classes = list(getattr(model, "classes_", ()))
    known = metrics.OF_CLASSIFIERS if classes else metrics.OF_REGRESSORS
    if len(classes) == 2:
        known = known | metrics.OF_TWO_CLASSES
    if len(classes) == 2 and classes[1] == 1:
        known = known | metrics.OF_ZERO_AND_ONE
    if not isinstance(name, str) or name not in known:
        return None
    y, weights = metric_arguments(model, y, weights)
    if classes and (y < 0).any():
        return None
    return partial(known[name], y, weights=weights)


def metric_arguments(model: Any, y: Any, weights: Array | None) -> tuple[Array, Array]:
    """The target and the weights as the functions in `metrics` take them."""
    classes, y = list(getattr(model, "classes_", ())), np.asarray(y)
    y = pd.Index(classes).get_indexer(y.ravel()) if classes else y.astype(np.float64)
    weights = np.ones(len(y)) if weights is None else weights / weights.max()
    return y, weights / weights.sum()
