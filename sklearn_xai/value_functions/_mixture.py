"""A Gaussian mixture over numbers and categories, and the kernel that draws from it.

Within a class of rows, the numeric scores are jointly normal and the categories are independent.
A row's absent variables are drawn one at a time, each given all before it. Gaussian elimination
on the shared covariance gives the conditional means, and each variable updates the classes' odds.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import ndtr, softmax

from sklearn_xai._utils.batches import batches
from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.types import Array

_RIDGE = 1e-10
_KERNEL_PRODUCTS = 2**29
"""Ctrl-C cannot interrupt the kernel, so one call does only about so many multiplications."""


class Ordering(NamedTuple):
    """The variables by component, causes first. Scores are numbered before categories."""

    variables: Array
    ends: Array
    confounded: Array

    @classmethod
    def of(cls, components: Array, confounded: Array) -> Self:
        ends = np.bincount(components, minlength=len(confounded)).cumsum()
        return cls(np.argsort(components, kind="stable"), ends, confounded)


class Mixture(NamedTuple):
    priors: Array
    means: Array
    """(n_classes, n_scores)."""
    covariance: Array
    """The same in all classes, so that conditioning takes one factorisation."""
    chances: Array
    """(n_levels, n_classes), for one categorical variable after the other."""
    log_chances: Array
    starts: Array
    """Where each one's levels start, and where the last one's end."""

    @classmethod
    def of(cls, scores: Array, levels: sparse.csr_array, starts: Array, mass: Array) -> Self:
        """`levels` is one-hot, and `mass` (n, n_classes) shares the rows' weights out."""
        priors = mass.sum(axis=0) + 1e-300
        means = mass.T @ scores / priors[:, None]
        covariance = (scores.T * mass.sum(axis=1)) @ scores - (means.T * priors) @ means
        sizes, axes = np.linalg.eigh(covariance)
        covariance = (axes * np.where(sizes > _RIDGE, sizes, _RIDGE)) @ axes.T
        counts, doubt = levels.T @ mass, 0.01 / len(mass)  # No combination is quite impossible.
        chances = (counts + doubt * counts.sum(axis=1, keepdims=True)) / (priors + doubt)
        return cls(priors, means, covariance, chances, np.log(chances + 1e-300), starts)

    def memberships(self, scores: Array, levels: sparse.csr_array) -> Array:
        """Each row's probability of each class."""
        slopes = np.linalg.solve(self.covariance + 1e-3 * np.eye(scores.shape[1]), self.means.T)
        offsets = np.log(self.priors) - np.sum(slopes * self.means.T, axis=0) / 2
        return softmax(scores @ slopes + levels @ self.log_chances + offsets, axis=1)

    def cumulative(self, score: int, n_points: int) -> tuple[Array, Array]:
        """An even grid over one score's range, and its distribution function there."""
        means, scale = self.means[:, score], np.sqrt(self.covariance[score, score])
        grid = np.linspace(means.min() - 5 * scale, means.max() + 5 * scale, n_points)
        return grid, ndtr((grid[:, None] - means) / scale) @ self.priors

    def correlate(self, normals: Array) -> Array:
        sizes, axes = np.linalg.eigh(self.covariance)
        return normals @ (axes * np.sqrt(np.maximum(sizes, 0))) @ axes.T

    def complete(self, ordering: Ordering, known: Array, noise: Array, draws: Array) -> Array:
        """Draw the NaN of `known` (m, n_variables) twice, antithetically: (m, 2, n_variables).

        Row i uses `noise[draws[i]]`: correlated normals for the scores, then uniforms for the
        categories, then a uniform for each component's class.
        """
        (n_classes, n_scores), n_variables = self.means.shape, known.shape[1]
        out = np.empty((len(known), 2, n_variables))
        scratch = (
            np.empty(n_variables, np.intp), np.empty(n_scores, np.intp),
            np.empty((n_scores, n_scores)), np.empty((n_classes + 1, n_scores)),
            np.empty((2, n_classes)),
        )  # fmt: skip
        size = 1 + _KERNEL_PRODUCTS // (n_variables**2 * (n_variables + 8 * n_classes))
        for some in batches(len(known), size):
            _complete(self, ordering, known[some], noise, draws[some], scratch, out[some])
        return out


@kernel
def _complete(
    mixture: Mixture, ordering: Ordering, known: Array, noise: Array, draws: Array, scratch: tuple,
    out: Array,
) -> None:  # fmt: skip
    for row in range(len(known)):
        n_pivots = _arrange(ordering, known[row], scratch[0], scratch[1])
        _eliminate(mixture.covariance, scratch[1], n_pivots, scratch[2])
        own = noise[draws[row]]
        for side in range(2):
            sign = 1.0 - 2.0 * side
            _draw(mixture, ordering, known[row], own, sign, n_pivots, scratch, out[row, side])


@helper
def _arrange(ordering: Ordering, known: Array, order: Array, scores: Array) -> int:
    """Order the variables so that each is drawn given all before it.

    A component's known variables come first, or last if it is confounded. Returns how many
    scores precede the last draws.
    """
    start = count = n_scores = n_pivots = 0
    for component in range(len(ordering.ends)):
        for turn in range(2):
            wants_absent = (turn == 0) == ordering.confounded[component]
            if wants_absent:
                n_pivots = n_scores
            for variable in ordering.variables[start : ordering.ends[component]]:
                if np.isnan(known[variable]) == wants_absent:
                    order[count] = variable
                    count += 1
                    if variable < len(scores):
                        scores[n_scores] = variable
                        n_scores += 1
        start = ordering.ends[component]
    return n_pivots


@helper
def _eliminate(covariance: Array, scores: Array, n_pivots: int, rest: Array) -> None:
    """Leave in row i the covariances of score i with the later ones, given the earlier ones."""
    for i in range(n_pivots):
        later, source, chosen = rest[i, i:], covariance[scores[i]], scores[i:]
        for j in range(len(later)):
            later[j] = source[chosen[j]]
        for earlier in range(i):
            _add(later, rest[earlier, i:], -rest[earlier, i] / rest[earlier, earlier])


@helper
def _add(target: Array, source: Array, factor: float) -> None:
    for j in range(len(target)):
        target[j] += factor * source[j]


@helper
def _draw(
    mixture: Mixture, ordering: Ordering, known: Array, noise: Array, sign: float, n_pivots: int,
    scratch: tuple, out: Array,
) -> None:  # fmt: skip
    """`centres` holds each class's conditional means and, last, what is left of the noise."""
    order, scores, rest, centres, odds = scratch
    n_classes, n_scores = mixture.means.shape
    for k in range(n_classes):
        odds[0, k] = 0.0
        for i in range(n_scores):
            centres[k, i] = mixture.means[k, scores[i]]
    for i in range(n_scores):
        centres[n_classes, i] = sign * noise[scores[i]]
    i = start = 0
    for component in range(len(ordering.ends)):
        chosen = -1
        for variable in order[start : ordering.ends[component]]:
            value = known[variable]
            if np.isnan(value) and chosen < 0:
                share = 0.5 + sign * noise[len(known) + component]
                chosen = _pick_class(mixture.priors, odds, share)
            if variable < n_scores:
                if np.isnan(value):
                    value = centres[chosen, i] + centres[n_classes, i]
                if i < n_pivots:
                    for k in range(n_classes + 1):
                        gap = (value if k < n_classes else 0.0) - centres[k, i]
                        _add(centres[k, i + 1 :], rest[i, i + 1 :], gap / rest[i, i])
                        if k < n_classes:
                            odds[0, k] -= gap * gap / (2 * rest[i, i])
                i += 1
            else:
                first = mixture.starts[variable - n_scores]
                stop = mixture.starts[variable - n_scores + 1]
                if np.isnan(value):
                    value = _pick(mixture.chances[first:stop, chosen], 0.5 + sign * noise[variable])
                _add(odds[0], mixture.log_chances[first + int(value)], 1.0)
            out[variable] = value
        start = ordering.ends[component]


@helper
def _pick_class(priors: Array, odds: Array, share: float) -> int:
    if len(priors) == 1:
        return 0
    top, total = -np.inf, 0.0
    for k in range(len(priors)):
        top = max(top, odds[0, k])
    for k in range(len(priors)):
        odds[1, k] = priors[k] * np.exp(odds[0, k] - top)
        total += odds[1, k]
    return _pick(odds[1], share * total)


@helper
def _pick(chances: Array, share: float) -> int:
    for k in range(len(chances) - 1):
        share -= chances[k]
        if share < 0:
            return k
    return len(chances) - 1
