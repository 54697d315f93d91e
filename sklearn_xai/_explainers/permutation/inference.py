"""The standard errors of the mean drops: how much they would vary on other rows.

The spread of the repeats does not tell that, since all repeats use the same rows. Each fold gives a
variance, from its rows' losses or else by resampling its rows, and the folds are then combined.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sklearn_xai._explainers.folds import TrainingSet, label_codes
from sklearn_xai._explainers.permutation.conditional import Conditionals
from sklearn_xai._explainers.permutation.drops import Drops, Scores, Shuffling, row_units
from sklearn_xai._models.wrappers import as_model
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array

_DEGREES_OF_FREEDOM = 30
_ROWS_PER_PART = 50
_CLASS_ROWS_PER_PART = 10


@dataclass(frozen=True)
class ScoredRows:
    """A fitted model, and the rows that it is scored on."""

    model: Any
    data: TrainingSet
    conditionals: Conditionals | None

    def take(self, rows: Array) -> Self:
        conditionals = self.conditionals and self.conditionals.take(rows)
        return replace(self, data=self.data.take(rows), conditionals=conditionals)

    def drops(self, shuffling: Shuffling, workers: Workers) -> Drops:
        return shuffling.drops(self.model, self.data, workers, self.conditionals)


@dataclass(frozen=True)
class ScoredFold:
    """What scoring one fold has found."""

    found: Drops
    rows: ScoredRows | None
    """Kept only if a scorer has no losses, so that its variance needs resampling."""


@dataclass(frozen=True)
class ScoredFolds:
    """The results of all folds, from which the standard errors are computed."""

    shuffling: Shuffling
    folds: Sequence[ScoredFold]
    inflation: float
    """The variance of the folds' mean, relative to that of independent folds."""

    @property
    def needs_resampling(self) -> bool:
        return any(fold.rows is not None for fold in self.folds)

    def standard_errors(self, workers: Workers) -> Scores:
        """For each scorer, the groups' standard errors and their degrees of freedom, (2, p)."""
        by_fold = [self._resampled(fold, workers) | fold.found.variances for fold in self.folds]
        n_folds, errors = len(self.folds), {}
        for key in self.folds[0].found.drops:
            variances, freedoms = np.stack([each[key] for each in by_fold], axis=1)
            total = variances.sum(axis=0)
            shares = np.divide(variances, total, out=np.ones_like(variances), where=total > 0)
            variance, freedom = total / n_folds**2, 1 / (shares**2 / freedoms).sum(axis=0)
            if np.isnan(total).any() and n_folds > 1:
                # A fold cannot be divided, as when it is one group. The folds are samples too.
                means = [fold.found.drops[key].mean(axis=1) for fold in self.folds]
                variance = np.var(means, axis=0, ddof=1) / n_folds
                freedom = np.full_like(variance, n_folds - 1)
            errors[key] = np.array([np.sqrt(self.inflation * variance), freedom])
        return errors

    def _resampled(self, fold: ScoredFold, workers: Workers) -> Scores:
        """Each scorer's variances and degrees of freedom (2, p), from disjoint parts of a fold.

        Each part is shuffled and scored by itself, so the parts' drops are independent. A drop's
        variance is inversely proportional to its number of rows.
        """
        if fold.rows is None:
            return {}
        rows, n_groups = fold.rows, len(self.shuffling.groups)
        unknown = dict.fromkeys(fold.found.drops, np.full((2, n_groups), np.nan))
        units, classes = row_units(rows.data), _classes(rows)
        n_units, wanted = units.max() + 1, -(-_DEGREES_OF_FREEDOM // len(self.folds))
        if n_units < 2:
            return unknown
        most = min(len(units) // _ROWS_PER_PART, np.sum(classes == 0) // _CLASS_ROWS_PER_PART)
        n_parts = max(min(most, n_units, wanted + 1), 2)
        n_rounds = -(-wanted // (n_parts - 1))
        rarest = np.full(n_units, len(units))
        np.minimum.at(rarest, units, classes)

        rng, parts = np.random.default_rng(self.shuffling.seed), []
        for _ in range(n_rounds):
            # Dealing the units out by class gives every part its share of a rare one.
            part_of_unit = np.argsort(np.lexsort((rng.random(n_units), rarest))) % n_parts
            for part in range(n_parts):
                some = rows.take(np.flatnonzero(part_of_unit[units] == part))
                shuffling = replace(self.shuffling, seed=int(rng.integers(2**31)))
                try:
                    with warnings.catch_warnings(action="ignore"):
                        parts.append(some.drops(shuffling, workers).drops)
                except ValueError:  # The part is too small for a scorer, or lacks a class.
                    return unknown

        freedom = np.full(n_groups, min(n_rounds * (n_parts - 1), n_units - 1))
        variances = {}
        for key in unknown:
            means = np.reshape([part[key].mean(axis=1) for part in parts], (n_rounds, n_parts, -1))
            variances[key] = np.array([means.var(axis=1, ddof=1).mean(axis=0) / n_parts, freedom])
        return variances


def _classes(rows: ScoredRows) -> Array:
    """Each row's class, numbered from the rarest. All rows of a regression are in one class."""
    n_rows, y = len(rows.data.table), rows.data.y
    if not len(getattr(as_model(rows.model), "classes_", ())) or np.size(y) != n_rows:
        return np.zeros(n_rows, dtype=np.intp)
    codes = label_codes(y)
    return np.argsort(np.argsort(np.bincount(codes)))[codes]


def fold_inflation(data: TrainingSet, held_out: Sequence[Array]) -> float:
    """By how much the folds' dependence on each other can raise the variance of their mean.

    Each fold's rows train the other folds' models, so a chance pattern that two folds share counts
    in both, which at most doubles the variance. A unit that is held out several times, as in
    repeated folds, is taken to give the same result each time.
    """
    if len(held_out) < 2:
        return 1.0
    units = row_units(data)
    times = np.bincount(np.concatenate([np.unique(units[rows]) for rows in held_out]))
    return 2 * float(times @ times / times.sum())
