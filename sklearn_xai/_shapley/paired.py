"""The design for budgets that are too small to enumerate, and too large to spend on chains.

As in Kernel SHAP, coalitions are drawn together with their complements, and the Shapley values are
a linear function of their values. The linear map is the one with the least expected error if
interactions fade with their order. It does not depend on the game, so it is computed once, and each
game then costs a matrix product. A jackknife gives the standard errors.
"""

from functools import lru_cache
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np
from scipy import linalg

from sklearn_xai._shapley.designs import apply_to_games
from sklearn_xai._utils.quadrature import gauss_legendre
from sklearn_xai._utils.types import Array

# The prior is a mixture of random games, from nearly additive to pure noise. Each kind has the
# typical order of its interactions, whether the design's `grade` applies to it, and its share.
_KINDS = ((0.7, True, 0.0), (2.5, True, 1.0), (8.0, False, 0.04), (1e9, False, 0.01))


class _Moments(NamedTuple):
    """The second moments of a random game."""

    covariance: Array
    """Among the odd parts of the coalitions' values."""
    cross: Array
    """Between those and the Shapley values."""
    variance: Array
    """The sum of the Shapley values' variances."""


class PairedDesign:
    """Coalitions of all sizes with their complements, and the best linear estimate from them.

    Shapley values depend only on the odd part of a game, (v(S) − v(not S)) / 2. The estimate is
    exact for its additive part, and has the least squared error under a prior in which
    interactions fade with their order (universal kriging). It is then corrected to be exactly
    unbiased once the players are assigned to the design's columns at random. So one design,
    factorised once, serves every game, and the errors of different games average out.

    With a `grade`, the prior expects interactions to fall off as exp(−grade · column / d), and
    the players should come strongest first. That lowers the error, but leaves a small bias.
    """

    def __init__(self, n_players: int, n_pairs: int, grade: float = 0.0) -> None:
        half = _draw_coalitions(n_players, n_pairs)
        self.coalitions, self.grade = np.vstack([half, ~half]), grade
        signs = np.vstack([2.0 * half - 1, np.ones(n_players)])
        kinds = [_moments(signs, order, grade * is_graded) for order, is_graded, _ in _KINDS]
        shares = [share for *_, share in _KINDS]
        covariance = sum(share * kind.covariance for share, kind in zip(shares, kinds, strict=True))
        cross = np.tensordot(shares, [kind.cross for kind in kinds], 1)

        # `trend` fits the additive part by generalised least squares, and `precision` weighs what
        # that fit leaves.
        inverse = linalg.cho_solve(linalg.cho_factor(covariance), np.eye(len(signs)))
        scaled = inverse @ signs
        trend = linalg.solve(signs.T @ scaled, scaled.T, assume_a="pos")
        precision = inverse - scaled @ trend
        weights = 2 * trend + cross.T @ precision
        weights += _bias_correction(weights, signs, precision)
        # Rounding must spoil neither the sum nor the exactness on additive games.
        weights += (2 * np.eye(n_players) - weights @ signs) @ trend
        weights -= weights.mean(axis=0)
        weights[:, -1] += 2 / n_players
        self._weights, self._signs = weights, signs

        # This matrix gives the error of predicting each pair's odd value from all the others.
        diagonal = np.maximum(precision.diagonal()[:-1, None], 1e-300)
        self._left_out = (precision[:-1] / diagonal).astype(np.float32)
        self._influence = weights[:, :-1] ** 2
        self._roughness, self._corrections = self._calibrate(kinds)

    def _calibrate(self, kinds: list[_Moments]) -> Array:
        """Find the factor by which the jackknife is off, for each kind of game.

        Returns each kind's roughness (the jackknife over what an additive fit leaves), and that
        factor.
        """
        weights, signs = self._weights, self._signs
        scaled = self._left_out * np.sqrt(self._influence.sum(axis=0))[:, None]
        form, found = scaled.T @ scaled, []
        for covariance, cross, variance in kinds:
            spread = weights @ covariance
            error = variance + np.sum(weights * (spread - 2 * cross.T))
            rest = covariance.trace() + np.sum((signs.T @ signs @ weights / 4 - signs.T) * spread)
            jackknife = np.vdot(form, covariance)
            found.append((jackknife / rest, max(error, 0) / jackknife))
        return np.array(sorted(found)).T

    def solve(self, values: Array, full: Array) -> tuple[Array, Array]:
        """The estimates, and their jackknife variances corrected for the roughness of the game."""
        present, absent = np.split(values, 2, axis=1)
        odd = np.concatenate([present - absent, full[:, None]], axis=1) / 2
        shapley = apply_to_games(self._weights, odd)
        rest = odd - apply_to_games(self._signs, shapley / 2)
        size = np.abs(rest).max(axis=1, keepdims=True) + 1e-300  # Keeps float32 in range.
        residuals = apply_to_games(self._left_out, (rest / size).astype(np.float32)) * size
        jackknife = apply_to_games(self._influence, residuals**2)
        roughness = jackknife.sum(axis=1) / (np.sum(rest**2, axis=1) + 1e-300)
        correction = np.interp(roughness, self._roughness, self._corrections)
        return shapley, jackknife * correction[:, None]


paired_design = lru_cache(maxsize=32)(PairedDesign)


def _draw_coalitions(n_players: int, n_pairs: int) -> Array:
    """Distinct coalitions of up to half the players, evenly over the sizes and the players."""
    rng = np.random.default_rng(0)
    sizes = range(1, n_players // 2 + 1)
    shares = [0.5 if 2 * size == n_players else 1.0 for size in sizes]
    drawn: list[tuple[int, ...]] = []
    for position, size in enumerate(sizes):
        available = comb(n_players, size) // (2 if 2 * size == n_players else 1)
        wanted = round((n_pairs - len(drawn)) * shares[position] / sum(shares[position:]))
        drawn += _of_size(n_players, size, min(wanted, available), available, rng)
    coalitions = np.zeros((len(drawn), n_players), dtype=bool)
    for coalition, members in zip(coalitions, drawn, strict=True):
        coalition[list(members)] = True
    return coalitions


def _of_size(
    n_players: int, size: int, count: int, available: int, rng: np.random.Generator
) -> list[tuple[int, ...]]:
    """Draw `count` distinct coalitions of one size, using all players about equally often."""
    is_half = 2 * size == n_players  # Then a pair is known by its side with player 0.
    if 2 * count > available:
        every = [c for c in combinations(range(n_players), size) if not is_half or c[0] == 0]
        return [every[i] for i in rng.permutation(available)[:count]]
    found: dict[tuple[int, ...], None] = {}
    while len(found) < count:
        order = rng.permutation(n_players)
        for members in np.sort(order[: n_players // size * size].reshape(-1, size)).tolist():
            if not is_half or members[0] == 0:
                found[tuple(members)] = None
    return list(found)[:count]


def _moments(signs: Array, order: float, grade: float) -> _Moments:
    """The moments of a random game whose interactions fade with their order.

    An interaction's variance is the product of its players' `rho`. The covariance is then a product
    game, so its Shapley values are integrals.
    """
    profile = np.exp(-grade * np.linspace(0, 1, signs.shape[1], endpoint=False)) + 0.03
    rho = np.minimum(order * profile / profile.sum(), 0.9)
    q = (1 - rho) / (1 + rho)
    agreement = (signs * np.log(q)) @ signs.T / 2
    middle = np.log(q).sum() / 2
    covariance = np.exp(middle - agreement) - np.exp(middle + agreement)

    t, weights = gauss_legendre((len(rho) + 1) // 2)
    inside, outside = t + np.outer(q, 1 - t), np.outer(q, t) + 1 - t
    member = signs > 0
    products = weights * np.exp(member @ np.log(inside) + ~member @ np.log(outside))
    cross = 2 * (1 - q) * np.where(member, products @ (1 / inside.T), -products @ (1 / outside.T))

    up, down = (((1 + sign * np.outer(t, rho)) / (1 + rho)).prod(axis=1) for sign in (1, -1))
    return _Moments(covariance, cross, 4 * weights @ ((up - down) / t))


def _bias_correction(weights: Array, signs: Array, precision: Array) -> Array:
    """The cheapest change that gives each size of coalition its weight in the Shapley value."""
    d = signs.shape[1]
    sizes = np.arange(1, d // 2 + 1)
    of_size = ((signs > 0).sum(axis=1) == sizes[:, None]).astype(np.float64)
    centred = signs - signs.mean(axis=1, keepdims=True)
    lacking = np.where(2 * sizes == d, 2.0, 4.0) - of_size @ np.sum(weights.T * centred, axis=1)
    effects = of_size @ (precision * (centred @ centred.T)) @ of_size.T
    amounts = linalg.lstsq(effects, lacking, cond=1e-10)[0]
    return (centred.T * (amounts @ of_size)) @ precision
