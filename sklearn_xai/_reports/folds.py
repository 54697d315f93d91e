"""Which rows a comparison trains on, scores and explains."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv

from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._typing import Array

_AUTO_FOLDS = 5


class Fold(NamedTuple):
    train: Array
    test: Array
    explained: Array
    """Some of `test`."""
    parts: list[Array]
    """Parts of `test`, to tell the scores' spread if there is no other fold."""
    is_last: bool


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
    if isinstance(cv, str):
        cv = data.shuffled_folds(max(data.most_folds(_AUTO_FOLDS), 2), classifies, seed)
    elif isinstance(cv, Integral) and data.split_params:  # scikit-learn would ignore the groups.
        cv = data.shuffled_folds(int(cv), classifies, seed)
    splitter, rows = check_cv(cv, data.y, classifier=classifies), np.arange(len(data.table))
    pairs = splitter.split(data.table.native, data.y, **data.split_params)
    return [(rows[train], rows[test]) for train, test in pairs]


def _parts(data: TrainingSet, rows: Array, classifies: bool, seed: int) -> list[Array]:
    held_out = data.take(rows)
    if held_out.most_folds(_AUTO_FOLDS) < 2:
        return []
    return [rows[part] for _, part in _splits(held_out, "auto", classifies, seed)]
