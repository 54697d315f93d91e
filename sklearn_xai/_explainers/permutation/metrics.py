"""The common scorers, for many sets of predictions at once and without input validation.

Each takes the target, predictions with one more axis in front, and weights that sum to one.
Classes are given by their positions in `classes_`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from sklearn_xai._utils.types import Array

Metric = Callable[..., Array]


def _squared_losses(y: Array, predicted: Array) -> Array:
    errors = predicted - y.reshape(len(y), -1)
    return np.square(errors, out=errors)


def _absolute_losses(y: Array, predicted: Array) -> Array:
    errors = predicted - y.reshape(len(y), -1)
    return np.abs(errors, out=errors)


def _squared_errors(y: Array, predicted: Array, weights: Array) -> Array:
    return weights @ _squared_losses(y, predicted)


def _neg_mean_squared_error(y: Array, predicted: Array, weights: Array) -> Array:
    return -_squared_errors(y, predicted, weights).mean(axis=1)


def _neg_root_mean_squared_error(y: Array, predicted: Array, weights: Array) -> Array:
    return -np.sqrt(_squared_errors(y, predicted, weights)).mean(axis=1)


def _neg_mean_absolute_error(y: Array, predicted: Array, weights: Array) -> Array:
    return -(weights @ _absolute_losses(y, predicted)).mean(axis=1)


def _r2(y: Array, predicted: Array, weights: Array) -> Array:
    variance = _squared_errors(y, np.reshape(weights @ y, (1, 1, -1)), weights)
    return 1 - (_squared_errors(y, predicted, weights) / variance).mean(axis=1)


def _accuracy(y: Array, predicted: Array, weights: Array) -> Array:
    return (predicted == y) @ weights


def _balanced(y: Array, weights: Array) -> Array:
    """Weights that give each class the same total."""
    balanced = weights / np.bincount(y, weights)[y]
    return balanced / balanced.sum()


def _balanced_accuracy(y: Array, predicted: Array, weights: Array) -> Array:
    return _accuracy(y, predicted, _balanced(y, weights))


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


def _log_losses(y: Array, probabilities: Array) -> Array:
    floor = np.finfo(probabilities.dtype).eps
    if probabilities.shape[-1] == 2:  # The scorer reads the second column alone.
        first, second = np.moveaxis(probabilities, -1, 0)
        of_truth = np.where(y == 1, second, (1 - second) * (first > 0))  # Despite rounded votes.
    else:
        of_truth = probabilities[:, np.arange(len(y)), y]
    return -np.log(np.clip(of_truth, floor, 1 - floor), dtype=np.float64)


def _neg_log_loss(y: Array, probabilities: Array, weights: Array) -> Array:
    return -(_log_losses(y, probabilities) @ weights)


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


class RowLosses(NamedTuple):
    """A score that is a constant minus a weighted mean of the rows' losses."""

    of: Callable[[Array], Array]
    """From m sets of predictions to their losses, (m, n)."""
    weights: Array
    shares: Array
    """Each row's part in the score's denominator, whose weighted mean is one."""


def row_losses(name: str, y: Array, weights: Array) -> RowLosses | None:
    """The losses behind the scorer of this name, if it has any."""
    ones = np.ones(len(y))
    if name == "neg_log_loss":
        return RowLosses(partial(_log_losses, y), weights, ones)
    if name == "accuracy":
        return RowLosses(partial(_mistakes, y), weights, ones)
    if name == "balanced_accuracy":
        return RowLosses(partial(_mistakes, y), _balanced(y, weights), ones)
    n_targets = y.size // len(y)
    scales = np.full(n_targets, 1 / n_targets)
    if name == "neg_mean_absolute_error":
        return RowLosses(partial(_over_targets, _absolute_losses, scales, y), weights, ones)
    if name == "neg_mean_squared_error":
        return RowLosses(partial(_over_targets, _squared_losses, scales, y), weights, ones)
    if name == "r2":
        deviations = _squared_losses(y, np.reshape(weights @ y, (1, -1)))
        scales /= weights @ deviations
        losses = partial(_over_targets, _squared_losses, scales, y)
        return RowLosses(losses, weights, deviations @ scales)
    return None


def _mistakes(y: Array, predicted: Array) -> Array:
    return (predicted != y).astype(np.float64)


def _over_targets(loss: Metric, scales: Array, y: Array, predicted: Array) -> Array:
    """Each row's sum of its targets' scaled losses."""
    losses = loss(y, predicted)
    if len(scales) > 1:
        return losses @ scales
    return np.multiply(losses, scales, out=losses)[..., 0]
