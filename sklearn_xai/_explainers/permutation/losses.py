"""A score's drops and their variance, for scorers that average a loss over the rows.

A drop is a sum over pairs of a row and its replacement row. Pairs that share a row depend on each
other, whichever part that row plays in them. Counting it only as the scored row would miss up to
three quarters of the variance. So each pair's term is added to the totals of both its rows. The
squared totals then hold every product of two dependent terms, and each term's own square twice.

A unit is what is independent of the rest: a group of rows if there are groups, and else a row.
"""

from dataclasses import dataclass

import numpy as np

from sklearn_xai._explainers.permutation.metrics import RowLosses
from sklearn_xai._utils.compile import kernel
from sklearn_xai._utils.types import Array


@dataclass(frozen=True)
class LossScorer:
    """One scorer's losses on one set of rows."""

    losses: RowLosses
    unshuffled: Array
    """The predictions before shuffling."""
    units: Array
    """Each row's unit, numbered from zero."""


class Tally:
    """Gathers the terms of some groups' drops, over one or more batches of repeats."""

    def __init__(self, scorer: LossScorer, n_groups: int) -> None:
        self.scorer, self.n_repeats = scorer, 0
        self.baseline = scorer.losses.of(scorer.unshuffled[None])
        self.totals = np.zeros((n_groups, scorer.units.max() + 1))
        self.counted_twice = np.zeros(n_groups)

    def add(self, predictions: Array, replacements: Array) -> Array:
        """The drops (p, r), from the predictions (p * r, n, ...) for replacements (p, r, n)."""
        losses, units = self.scorer.losses, self.scorer.units
        drops = np.zeros(replacements.shape[:2])
        for group, own in enumerate(np.split(predictions, len(replacements))):
            if (own == self.scorer.unshuffled).all():
                continue
            changes = losses.of(own)
            changes -= self.baseline
            drops[group] = changes @ losses.weights
            pairs = changes, replacements[group], drops[group]
            self.counted_twice[group] += _add_terms(
                *pairs, losses.weights, losses.shares, units, self.totals[group]
            )
        self.n_repeats += replacements.shape[1]
        return drops

    def variances(self) -> Array:
        """The variance of each group's mean drop, and its degrees of freedom, (2, p)."""
        n_groups, n_units = self.totals.shape
        if n_units < 2:
            return np.full((2, n_groups), np.nan)
        total, concentration = np.zeros((2, n_groups))
        for group in np.flatnonzero(self.totals.any(axis=1)):
            squares = np.square(self.totals[group])
            total[group] = squares.sum()
            concentration[group] = np.square(squares / total[group]).sum()
        # In a small sample the subtraction could leave nothing.
        variance = np.maximum(total - self.counted_twice, total / 2) / self.n_repeats**2
        # Satterthwaite's rule: a variance that comes from a few units is as uncertain as they are.
        freedom = 2 / np.maximum(concentration, 2 / (n_units - 1))
        return np.array([variance * n_units / (n_units - 1), freedom])


@kernel
def _add_terms(
    changes: Array,
    replacements: Array,
    drops: Array,
    weights: Array,
    shares: Array,
    units: Array,
    totals: Array,
) -> float:
    """Add each centred term to its units' totals. Return the squares that two units now hold."""
    counted_twice = 0.0
    for repeat in range(len(changes)):
        for row in range(len(units)):
            term = weights[row] * (changes[repeat, row] - drops[repeat] * shares[row])
            own, other = units[row], units[replacements[repeat, row]]
            totals[own] += term
            if other != own:
                totals[other] += term
                counted_twice += term * term
    return counted_twice
