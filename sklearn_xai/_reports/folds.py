"""Which rows a comparison trains on, scores and explains."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sklearn_xai._data.rare import draw_with_rare
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._utils.types import Array, Rows

_LEAST_IMPORTANCE_ROWS = 100


class Fold(NamedTuple):
    train: Array
    test: Array
    explained: Array
    """Some of `test`."""
    parts: list[Array]
    """Parts of `test`, to tell the scores' spread if there is no other fold."""
    is_last: bool
    sampled: Array = np.arange(0)
    """The rows of `test` that the SHAP importances are averaged over."""
    shares: Array = np.zeros(0)
    """Their weights in that average, which sum to one over all folds."""


def make_folds(
    data: TrainingSet, cv: Any, max_rows: int | None, classifies: bool, seed: int
) -> list[Fold]:
    """A row that several folds hold out is explained in the last of them."""
    splits = _splits(data, cv, classifies, seed)
    _check_apart(splits, data)
    if data.weights is not None:
        splits = [(train, test[data.weights[test] > 0]) for train, test in splits]
    if min((len(test) for _, test in splits), default=0) < 2:
        raise ValueError(
            "cv must give folds that each hold out at least two rows of positive weight. "
            "Use fewer folds; and if cv is a generator, a new one."
        )
    owner = np.full(len(data.table), -1)
    for number, (_, test) in enumerate(splits):
        owner[test] = number
    sample = np.random.default_rng([seed, 1]).permutation(np.flatnonzero(owner >= 0))[:max_rows]
    parts = [] if len(splits) > 1 else _parts(data, splits[0][1], classifies, seed)
    return [
        Fold(train, test, sample[owner[sample] == number], parts, number == len(splits) - 1)
        for number, (train, test) in enumerate(splits)
    ]


def with_importance_rows(
    folds: list[Fold], data: TrainingSet, seed: int, predict: Callable[[Rows], Array]
) -> list[Fold]:
    """Add a sample that has the rare and extreme rows, which the plotted one may lack."""
    owner = np.full(len(data.table), -1)
    for number, fold in enumerate(folds):
        owner[fold.test] = number
    weights = (owner >= 0) * (1.0 if data.weights is None else data.weights)
    size, rng = sum(len(fold.explained) for fold in folds), np.random.default_rng([seed, 3])
    if size < np.count_nonzero(weights):  # These rows are explained on top of the plotted ones.
        size = max(size // 3, min(size, _LEAST_IMPORTANCE_ROWS))
    rows, shares = draw_with_rare(data.table, weights, size, rng, predict)
    return [
        fold._replace(sampled=rows[owner[rows] == number], shares=shares[owner[rows] == number])
        for number, fold in enumerate(folds)
    ]


def _check_apart(splits: list[tuple[Array, Array]], data: TrainingSet) -> None:
    groups = data.split_params.get("groups")
    kind = "rows" if groups is None else "groups"
    units = np.arange(len(data.table)) if groups is None else pd.factorize(np.ravel(groups))[0]
    if any(np.isin(units[test], units[train]).any() for train, test in splits):
        raise ValueError(
            f"cv holds out {kind} that it also trains on, so an overfitted model would win. "
            f"Give folds that keep {kind} apart, as cv='auto' does."
        )


def _splits(data: TrainingSet, cv: Any, classifies: bool, seed: int) -> list[tuple[Array, Array]]:
    if isinstance(cv, str) and cv == "prefit":
        return [(np.arange(0), np.arange(len(data.table)))]
    return data.splits(cv, classifies, seed)


def _parts(data: TrainingSet, rows: Array, classifies: bool, seed: int) -> list[Array]:
    return [rows[part] for _, part in data.take(rows).splits("auto", classifies, seed)]
