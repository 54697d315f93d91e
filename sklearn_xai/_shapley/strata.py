"""Shapley values against a large background, from a stratified sample with control variates.

A *draw* is one background row and one random order of the players, which is also played in
reverse. It gives an unbiased but noisy estimate. The same draw also estimates the values of some
*controls*: functions that resemble the model, and whose exact values are known. Their errors are
therefore known too, and a regression takes out the share of the model's error that follows them.

The background is cut into strata of similar predictions. Each gets the same number of draws and a
regression of its own, because a link's slope changes with the prediction.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._shapley.tally import widening
from sklearn_xai._utils.scaling import safe_unit
from sklearn_xai._utils.types import Array

_TINY = 1e-300


class Strata:
    """Consecutive runs of the background's rows in `order`, short where predictions vary most."""

    def __init__(self, order: Array, predictions: Array, weights: Array, count: int) -> None:
        centred = (predictions - weights @ predictions) / safe_unit(predictions)
        centred /= weights @ np.linalg.norm(centred, axis=1) or 1
        # Rounding keeps the cuts from depending on a parallel sum's last bits.
        self.members = _cut(order, centred.round(4), weights, count)
        self.weights = np.array([weights[rows].sum() for rows in self.members])
        self._order, self._ends = order, weights[order].cumsum()[:-1]

    def __len__(self) -> int:
        return len(self.members)

    def draw(self, n_rounds: int, rng: np.random.Generator) -> Array:
        """Background rows (n_rounds, n_strata), each with a chance in proportion to its weight."""
        marks = self.weights.cumsum() - self.weights * rng.random((n_rounds, len(self)))
        return self._order[self._ends.searchsorted(marks)]


def _cut(order: Array, predictions: Array, weights: Array, count: int) -> list[Array]:
    """Make `count` runs, each time by the cut that most lowers a stratified mean's variance."""

    def variances(rows: Array) -> Array:
        """What each leading part of the rows would add to that variance, as one stratum."""
        weighted, mass = weights[rows, None] * predictions[rows], weights[rows].cumsum()
        squares = np.sum(weighted * predictions[rows], axis=1).cumsum()
        spread = mass * squares - np.sum(weighted.cumsum(axis=0) ** 2, axis=1)
        return spread + mass**2  # Rows with the same prediction still differ in their values.

    def best_cut(rows: Array) -> tuple[float, int]:
        leading, trailing = variances(rows), variances(rows[::-1])[::-1]
        gains = np.append(-np.inf, leading[-1] - leading[:-1] - trailing[1:])
        return gains.max(), int(gains.argmax())

    runs, cuts = [order], [best_cut(order)]
    while len(runs) < min(count, len(order)):
        run = cuts.index(max(cuts))
        halves = np.split(runs[run], [cuts[run][1]])
        runs[run : run + 1], cuts[run : run + 1] = halves, map(best_cut, halves)
    return runs


class Estimate(NamedTuple):
    """One row's result, in multiples of `unit`. The variances are in multiples of its square."""

    values: Array
    """(p, K)."""
    variances: Array
    spread: Array
    """The variance of a single draw without controls, within its stratum."""
    unit: float


def estimate(gains: Array, known: Array, weights: Array, total: Array) -> Estimate:
    """Combine one row's draws into values that add up to `total`, (K,).

    `gains` is (n_rounds, n_strata, p, K + M): those of the model, then those of M controls.
    `known` holds the controls' exact values in each stratum, (n_strata, p, M).
    """
    n_rounds = len(gains)
    own, controls = np.split(gains, [len(total)], axis=3)
    unit = 1.0
    if safe_unit(total) != 1 or safe_unit(known) != 1:  # These are quicker to scan than the gains.
        unit, of_controls = safe_unit(own, total), safe_unit(controls, known)
        own, total = own / unit, total / unit
        controls, known = controls / of_controls, known / of_controls
    explained = _explained_by_controls(own, controls, known) if known.size else 0 * own
    # If the controls' mean error exceeds three standard errors, the draws have missed rare rows
    # that the exact values include. About half of the correction may then be wrong for the model.
    unseen = np.maximum(explained.mean(axis=0) ** 2 - 9 * explained.var(axis=0) / n_rounds, 0) / 4

    # A player that moves the controls but never the model seems unused, and keeps its zero.
    largest = np.abs(own).max(axis=(0, 1))
    moves_controls = np.reshape(controls.any(axis=(0, 1, 3)), (-1, 1))
    is_unused = (largest <= 1e-12 * largest.max(axis=0)) & moves_controls
    unseen[:, is_unused] = explained.mean(axis=0)[:, is_unused] ** 2
    adjusted = own - explained * ~is_unused

    means = adjusted.mean(axis=0)
    # Scaled so that the sum of their squares over all draws is the variance of the values.
    scales = weights[:, None, None] / np.sqrt(n_rounds * (n_rounds - 1))
    residuals = ((adjusted - means) * scales).reshape(-1, *means.shape[1:])
    values, residuals = _summing_to(total, np.tensordot(weights, means, 1), residuals)
    variances = _variances(residuals) + np.tensordot(weights**2, unseen, 1)
    # If the model has a jump that few mixed rows cross, all of a stratum's draws may miss it. So
    # two standard errors cover one such gain, in the largest stratum where only controls moved.
    is_flat = ~own.any(axis=0) & np.expand_dims(controls.any(axis=(0, 3)), 2)
    variances += (np.max(weights[:, None, None] * is_flat, axis=0) * largest / (2 * n_rounds)) ** 2
    return Estimate(values, variances, np.tensordot(weights, own.var(axis=0), 1), unit)


def _summing_to(total: Array, values: Array, residuals: Array) -> tuple[Array, Array]:
    """Correct the values so that they add up to `total`, and give the residuals that remain.

    Their sum acts as one more control: each value takes a share of the gap by its slope on it.
    """
    sums, gap = residuals.sum(axis=1, keepdims=True), total - values.sum(axis=0)
    # If the draws' sums hardly vary, the values share the gap by their sizes.
    sizes, doubt = np.abs(values) + _TINY, gap**2 / len(residuals) + _TINY
    shares = np.sum(residuals * sums, axis=0) + doubt * (sizes / sizes.sum(axis=0))
    shares /= np.sum(sums**2, axis=0) + doubt
    return values + shares * gap, residuals - shares * sums


def _variances(residuals: Array) -> Array:
    """The sums of the squared residuals, widened by Satterthwaite's degrees of freedom.

    Those are few where a few draws make up most of a variance.
    """
    squares = residuals**2
    variances = squares.sum(axis=0)
    freedom = 2 / (np.sum((squares / (variances + _TINY)) ** 2, axis=0) + 1e-9)
    return variances * widening(np.minimum(freedom, max(len(residuals) - 2, 1)))


def _explained_by_controls(own: Array, controls: Array, known: Array) -> Array:
    """The part of each draw's error that a regression on the controls' errors predicts.

    The slopes for a draw come from the other draws of its stratum. That keeps the estimate
    unbiased, and its standard error honest.
    """
    n_rounds, errors = len(own), controls - known
    both = np.concatenate([controls, own], axis=3)
    centred = both - both.mean(axis=0)
    products = centred[..., : known.shape[2]].swapaxes(2, 3) @ centred
    others = products.sum(axis=0) - products * n_rounds / (n_rounds - 1)
    # For a stratum whose draws hardly vary, the other strata and the means count a little too.
    others += 0.01 * products.mean(axis=(0, 1))
    others += 0.2 * (controls.swapaxes(2, 3) @ both).mean(axis=0)
    gram, cross = np.split(others, [known.shape[2]], axis=3)
    diagonal = np.einsum("...ii->...i", gram)
    diagonal += 1e-10 * diagonal + _TINY
    return errors @ np.linalg.solve(gram, cross)
