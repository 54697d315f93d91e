"""The common scorers, for many sets of predictions at once and without input validation.

Each takes the target, predictions with one more axis in front, and weights that sum to one.
Classes are given by their positions in `classes_`.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from sklearn_xai._utils.types import Array

Metric = Callable[..., Array]


def _squared_errors(y: Array, predicted: Array, weights: Array) -> Array:
    errors = predicted - y.reshape(len(y), -1)
    return weights @ np.square(errors, out=errors)


def _neg_mean_squared_error(y: Array, predicted: Array, weights: Array) -> Array:
    return -_squared_errors(y, predicted, weights).mean(axis=1)


def _neg_root_mean_squared_error(y: Array, predicted: Array, weights: Array) -> Array:
    return -np.sqrt(_squared_errors(y, predicted, weights)).mean(axis=1)


def _neg_mean_absolute_error(y: Array, predicted: Array, weights: Array) -> Array:
    return -(weights @ np.abs(predicted - y.reshape(len(y), -1))).mean(axis=1)


def _r2(y: Array, predicted: Array, weights: Array) -> Array:
    variance = _squared_errors(y, np.reshape(weights @ y, (1, 1, -1)), weights)
    return 1 - (_squared_errors(y, predicted, weights) / variance).mean(axis=1)


def _accuracy(y: Array, predicted: Array, weights: Array) -> Array:
    return (predicted == y) @ weights


def _balanced_accuracy(y: Array, predicted: Array, weights: Array) -> Array:
    balanced = weights / np.bincount(y, weights)[y]
    return _accuracy(y, predicted, balanced / balanced.sum())


def _f1_by_class(y: Array, predicted: Array, weights: Array) -> tuple[Array, Array]:
    """Each class's F1, and whether it occurs, both (m, n_classes)."""
    count = max(y.max(), predicted.max(), 1) + 1
    hits = np.array([np.bincount(y, weights * (labels == y), count) for labels in predicted])
    claims = np.array([np.bincount(labels, weights, count) for labels in predicted])
    total = claims + np.bincount(y, weights, count)
    return 2 * hits / np.where(total > 0, total, 1), total > 0


def _f1(y: Array, predicted: Array, weights: Array) -> Array:
    return _f1_by_class(y, predicted, weights)[0][:, 1]


def _f1_macro(y: Array, predicted: Array, weights: Array) -> Array:
    scores, occurs = _f1_by_class(y, predicted, weights)
    return scores.sum(axis=1) / occurs.sum(axis=1)


def _f1_weighted(y: Array, predicted: Array, weights: Array) -> Array:
    scores = _f1_by_class(y, predicted, weights)[0]
    return scores @ np.bincount(y, weights, scores.shape[1])


def _neg_log_loss(y: Array, probabilities: Array, weights: Array) -> Array:
    floor = np.finfo(probabilities.dtype).eps
    if probabilities.shape[-1] == 2:  # The scorer reads the second column alone.
        first, second = np.moveaxis(probabilities, -1, 0)
        of_truth = np.where(y == 1, second, (1 - second) * (first > 0))  # Despite rounded votes.
    else:
        of_truth = probabilities[:, np.arange(len(y)), y]
    return np.log(np.clip(of_truth, floor, 1 - floor), dtype=np.float64) @ weights


def _ranking_score(area: Metric, y: Array, scores: Array, weights: Array) -> Array:
    """A score of each set of predictions that depends only on their ranks.

    `area` gets the positive, the negative and the total weight at each distinct score, lowest
    first.
    """
    positive, areas = weights * (y == 1), []
    for row in scores[..., -1]:
        order = np.argsort(row)
        ranked = row[order]
        starts = np.flatnonzero(np.append(True, ranked[1:] != ranked[:-1]))
        both, hits = (np.add.reduceat(mass[order], starts) for mass in (weights, positive))
        areas.append(area(hits, both - hits, both))
    return np.array(areas)


def _under_roc(positive: Array, negative: Array, both: Array) -> Array:
    return positive @ (np.cumsum(negative) - negative / 2) / (positive.sum() * negative.sum())


def _under_precision(positive: Array, negative: Array, both: Array) -> Array:
    return positive[::-1] @ (np.cumsum(positive[::-1]) / np.cumsum(both[::-1])) / positive.sum()


OF_REGRESSORS: dict[str, Metric] = {
    "neg_mean_absolute_error": _neg_mean_absolute_error,
    "neg_mean_squared_error": _neg_mean_squared_error,
    "neg_root_mean_squared_error": _neg_root_mean_squared_error,
    "r2": _r2,
}
OF_CLASSIFIERS: dict[str, Metric] = {
    "accuracy": _accuracy,
    "balanced_accuracy": _balanced_accuracy,
    "f1_macro": _f1_macro,
    "f1_weighted": _f1_weighted,
    "neg_log_loss": _neg_log_loss,
}
OF_ZERO_AND_ONE: dict[str, Metric] = {
    "average_precision": partial(_ranking_score, _under_precision),
    "f1": _f1,
}
OF_TWO_CLASSES: dict[str, Metric] = {"roc_auc": partial(_ranking_score, _under_roc)}
