"""Which rows a comparison trains on, scores and explains."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sklearn_xai._data.rare import draw_with_rare
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._utils.types import Array, Rows

_LEAST_IMPORTANCE_ROWS = 100
_FEW_ROWS = 50


class Fold(NamedTuple):
    """The positions of the rows that one fold uses, for each purpose."""

    train: Array
    test: Array
    explained: Array
    """The rows of `test` whose SHAP values are kept and plotted."""
    parts: list[Array]
    """Positions within `test` of its parts, which show the spread if it is the only fold."""
    is_last: bool
    sampled: Array = np.arange(0)
    """The rows of `test` that the SHAP importances are averaged over."""
    shares: Array = np.zeros(0)
    """Their weights in that average, which sum to one over all folds."""


def make_folds(
    data: TrainingSet,
    cv: Any,
    max_rows: int | None,
    classifies: bool,
    needs_classes: bool,
    seed: int,
) -> list[Fold]:
    """Check the folds of `cv`, and draw the held-out rows to explain.

    A row that several folds hold out is explained in the last of them. With `needs_classes`,
    "auto" makes no more folds than can each hold out every class.
    """
    n_rows, groups = len(data.table), data.split_params.get("groups")
    is_prefit = isinstance(cv, str) and cv == "prefit"
    splits = [(np.arange(0), np.arange(n_rows))]
    if not is_prefit:
        splits = data.splits(cv, classifies, seed, scored=needs_classes or n_rows < _FEW_ROWS)
    kind = "rows" if groups is None else "groups"
    units = np.arange(n_rows) if groups is None else pd.factorize(np.ravel(groups))[0]
    if any(np.isin(units[test], units[train]).any() for train, test in splits):
        raise ValueError(
            f"cv holds out {kind} that it also trains on, so an overfitted model would win. "
            f"Give folds that keep {kind} apart, as cv='auto' does."
        )
    splits = [(train, test[data.row_weights[test] > 0]) for train, test in splits]
    if min((len(test) for _, test in splits), default=0) < 2:
        raise ValueError(
            "cv must give folds that each hold out at least two rows of positive weight. "
            "Use fewer folds; and if cv is a generator, a new one."
        )
    holder = _last_holder((test for _, test in splits), n_rows)
    sample = np.random.default_rng([seed, 1]).permutation(np.flatnonzero(holder >= 0))[:max_rows]
    parts = []
    if len(splits) == 1:
        parts = [part for _, part in data.take(splits[0][1]).splits("auto", classifies, seed)]
    return [
        Fold(train, test, sample[holder[sample] == number], parts, number == len(splits) - 1)
        for number, (train, test) in enumerate(splits)
    ]


def with_importance_rows(
    folds: list[Fold], data: TrainingSet, seed: int, predict: Callable[[Rows], Array]
) -> list[Fold]:
    """Add a sample that has the rare and extreme rows, which the plotted one may lack."""
    holder = _last_holder((fold.test for fold in folds), len(data.table))
    weights = (holder >= 0) * data.row_weights
    size, rng = sum(len(fold.explained) for fold in folds), np.random.default_rng([seed, 3])
    if size < np.count_nonzero(weights):  # These rows are explained on top of the plotted ones.
        size = max(size // 3, min(size, _LEAST_IMPORTANCE_ROWS))
    rows, shares = draw_with_rare(data.table, weights, size, rng, predict)
    return [
        fold._replace(sampled=rows[holder[rows] == number], shares=shares[holder[rows] == number])
        for number, fold in enumerate(folds)
    ]


def random_halves(rows: Array, groups: Any, rng: np.random.Generator) -> tuple[Array, Array]:
    """For each of some rows, the number of its group and of that group's half, 0 or 1.

    Without `groups`, each row is a group of its own.
    """
    units = np.arange(len(rows)) if groups is None else pd.factorize(np.ravel(groups)[rows])[0] + 1
    return units, (rng.permutation(units.max() + 1) % 2)[units]


def _last_holder(tests: Iterable[Array], n_rows: int) -> Array:
    """For each row, the number of the last fold that holds it out, or -1."""
    holder = np.full(n_rows, -1)
    for number, test in enumerate(tests):
        holder[test] = number
    return holder
