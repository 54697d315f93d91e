"""The numbers behind the performance plots: curves, bins and confusion matrices.

Each function takes held-out predictions and a model's name, and pools the folds.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._results.predictions import HeldOutPredictions
from sklearn_xai._utils.types import Array

LEAST_SHARED = 10
"""The fewest rows that a bin or a level may describe, so that it shows no individual."""
_CURVE_STEPS = 400


class Curve(NamedTuple):
    """At most about 800 points of a curve, and the area under all of it."""

    x: Array
    y: Array
    area: float


class Bins(NamedTuple):
    """Summaries of rows with similar predictions, from the lowest to the highest."""

    predicted: Array
    """The mean prediction."""
    actual: Array
    """The mean true value, or the share of the positive class."""
    spread: Array
    """The standard deviation of the residuals."""
    shares: Array
    """Each bin's share of the total weight."""
    sizes: Array
    """How many rows of equal weight would give means as precise."""


def actual_values(held_out: HeldOutPredictions) -> Array:
    """The true values; for a classifier, 1 for the positive class and 0 for the others."""
    actual = held_out.y if held_out.classes is None else held_out.y == held_out.output
    return np.asarray(actual, dtype=np.float64)


def times_held_out(held_out: HeldOutPredictions) -> Array:
    """For each prediction, the number of folds that hold out its row."""
    return np.bincount(held_out.rows)[held_out.rows]


def roc_points(held_out: HeldOutPredictions, model: str) -> Curve:
    """The true against the false positive rate, and the ROC AUC."""
    false, true, kept = _positives_by_threshold(held_out, model)
    x, y = false / false[-1], true / true[-1]
    return Curve(x[kept], y[kept], float(np.diff(x) @ (y[1:] + y[:-1]) / 2))


def precision_recall_points(held_out: HeldOutPredictions, model: str) -> Curve:
    """Precision against recall, and the average precision. A precision holds to its left."""
    false, true, kept = _positives_by_threshold(held_out, model)
    recall, precision = true / true[-1], true[1:] / (true[1:] + false[1:])
    area = float(np.diff(recall) @ precision)
    return Curve(recall[kept], np.append(precision[0], precision)[kept], area)


def _positives_by_threshold(held_out: HeldOutPredictions, model: str) -> tuple[Array, Array, Array]:
    """The weight of false and of true positives as the threshold falls, and the points to draw."""
    scores = held_out.predictions[model][:, held_out.output]
    order = np.argsort(scores)[::-1]
    order = order[held_out.weights[order] > 0]
    weights, actual = held_out.weights[order], actual_values(held_out)[order]
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    false = np.append(0, np.cumsum(weights * (1 - actual))[ends])
    true = np.append(0, np.cumsum(weights * actual)[ends])
    if not (false[-1] and true[-1]):
        raise ValueError(
            "This curve needs rows of the positive class and rows of another, but all rows with "
            "a weight are on one side. Give more rows, or choose another output."
        )
    # Steps of equal length along the ROC curve. Keeping both ends of a step preserves long ties.
    length = false / false[-1] + true / true[-1]
    after = length.searchsorted(np.linspace(0, 2, _CURVE_STEPS + 1)[1:-1])
    return false, true, np.unique([0, 1, *(after - 1), *after, len(length) - 1])


def prediction_bins(
    held_out: HeldOutPredictions, model: str, n_bins: int = 10, least: int = LEAST_SHARED
) -> Bins:
    """Cut the rows by their prediction, for a calibration curve or for binned residuals.

    The cuts are halfway between equal counts and equal widths, so both the crowded and the sparse
    ranges get bins. Equal predictions share a bin. A bin has at least `least` different rows, so
    there is none if there are fewer in all.
    """
    predicted = held_out.predictions[model][:, held_out.output].astype(np.float64)
    order = np.argsort(predicted)
    order = order[held_out.weights[order] > 0]
    predicted, actual = predicted[order], actual_values(held_out)[order]
    weights, repeats = held_out.weights[order], times_held_out(held_out)[order]
    weights = weights / weights.sum()
    place = np.cumsum(weights) + (predicted - predicted[0]) / (np.ptp(predicted) or 1)
    cuts = predicted[place.searchsorted(np.arange(1, n_bins) * place[-1] / n_bins)]
    n_rows = np.append(0, np.cumsum(1 / repeats)) + 1e-9 * np.arange(len(order) + 1)
    starts = [0] if n_rows[-1] >= least else []
    for start in np.union1d(predicted.searchsorted(cuts), predicted.searchsorted(cuts, "right")):
        if starts and min(n_rows[start] - n_rows[starts[-1]], n_rows[-1] - n_rows[start]) >= least:
            starts.append(start)

    def sums(values: Array) -> Array:
        return np.add.reduceat(weights * values, np.array(starts, dtype=np.intp))

    shares, residuals = sums(np.ones(1)), actual - predicted
    variance = sums(residuals**2) / shares - (sums(residuals) / shares) ** 2
    return Bins(
        predicted=sums(predicted) / shares,
        actual=sums(actual) / shares,
        spread=np.sqrt(np.maximum(variance, 0)),
        shares=shares,
        sizes=shares**2 / sums(weights * repeats),
    )


def confusion_counts(
    held_out: HeldOutPredictions, model: str, threshold: float | None = None
) -> Array:
    """The weight of the rows by true class (rows) and predicted class (columns).

    Without a threshold the most probable class is predicted. With one, the matrix has the other
    classes first and the positive class second. A row counts once, however often it is held out.
    """
    scores = held_out.predictions[model]
    actual, predicted, size = held_out.y, scores.argmax(axis=1), scores.shape[1]
    if threshold is not None:
        actual, size = actual_values(held_out), 2
        predicted = (scores[:, held_out.output] >= threshold).astype(np.intp)
    cells = actual.astype(np.intp) * size + predicted
    weights = held_out.weights / times_held_out(held_out)
    return np.bincount(cells, weights, size * size).reshape(size, size)
