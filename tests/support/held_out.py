"""Held-out predictions that no model had to be trained for."""

from dataclasses import replace

import numpy as np

from sklearn_xai._results.predictions import HeldOutPredictions


def held_out_of(y, predictions, weights=None, classes=None):
    """Each row once, in five folds. A classifier's single column is that of the second class."""
    n, columns = len(y), {}
    for name, values in predictions.items():
        values = np.reshape(values, (n, -1))
        columns[name] = np.hstack([1 - values, values]) if classes and values.size == n else values
    weights = np.ones(n) if weights is None else weights
    output = len(classes) - 1 if classes else 0
    rows = np.arange(n)
    return HeldOutPredictions(rows, rows % 5, weights, np.asarray(y), columns, classes, output)


def twice(held_out):
    """The same rows, held out by further folds too."""
    arrays = {name: np.tile(getattr(held_out, name), 2) for name in ("rows", "weights", "y")}
    predictions = {name: np.tile(p, (2, 1)) for name, p in held_out.predictions.items()}
    folds = np.append(held_out.folds, held_out.folds + held_out.folds.max() + 1)
    return replace(held_out, folds=folds, predictions=predictions, **arrays)
