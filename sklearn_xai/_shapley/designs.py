"""Sets of coalitions of d players, each with the linear map from their values to Shapley values.

Designs hold neither the empty nor the full coalition. `solve` takes the values (r, m, K) of r
games, less the empty coalition's, and the full coalition's (r, K) likewise. It returns the
estimates (r, d, K) and their variances.
"""

from functools import lru_cache
from itertools import combinations
from math import comb
from typing import Protocol

import numpy as np
from scipy import linalg

from sklearn_xai._quadrature import gauss_legendre, order_chances
from sklearn_xai._typing import Array

# The prior of `PairedDesign`, as (typical order of interaction, share of the variance).
_PRIOR = ((2.0, 1.0), (8.0, 0.15), (1e9, 0.03))


class Design(Protocol):
    @property
    def coalitions(self) -> Array: ...

    def solve(self, values: Array, full: Array) -> tuple[Array, Array]: ...


class Enumeration:
    """The coalitions numbered `start` to `stop`. The shares of all such ranges add up."""

    def __init__(self, n_players: int, start: int, stop: int, pairs: bool) -> None:
        self.n_players, self.start, self.stop, self.pairs = n_players, start, stop, pairs

    @property
    def coalitions(self) -> Array:
        numbers = np.arange(self.start, self.stop, dtype="<u8").view(np.uint8).reshape(-1, 8)
        return np.unpackbits(numbers, axis=1, count=self.n_players, bitorder="little").view(bool)

    def solve(self, values: Array, full: Array) -> tuple[Array, Array]:
        members = self.coalitions.astype(np.float64)
        if self.stop == 2**self.n_players - 1:
            members = np.vstack([members, np.ones(self.n_players)])
            values = np.concatenate([values, full[:, None]], axis=1)
        chances = order_chances(self.n_players)
        inside = members.sum(axis=1).astype(int)[:, None] + 2
        outside = self.n_players - inside + 4
        weights = np.where(members, chances[inside - 1, outside], -chances[inside, outside - 1])
        shapley = _apply(weights.T, values)
        if not self.pairs:
            return shapley, np.zeros(())

        both, one = chances[inside - 2, outside], chances[inside - 1, outside - 1]
        neither = chances[inside, outside - 2]
        matrices = np.empty((len(values), self.n_players, *shapley.shape[1:]))
        for player in range(self.n_players):
            count = (members + members[:, [player]]).astype(int)
            matrices[:, player] = _apply(np.choose(count, [neither, -one, both]).T / 2, values)
            matrices[:, player, player] = 0
            matrices[:, player, player] = shapley[:, player] - matrices[:, player].sum(axis=1)
        return matrices, np.zeros(())


class Chain:
    """The players joining one by one, and in reverse: exact up to pairwise interactions.

    One chain cannot tell its own error. The variance that it returns is that of a single
    direction, which is more than the truth.
    """

    def __init__(self, n_players: int) -> None:
        self.n_players = n_players

    @property
    def coalitions(self) -> Array:
        joined = np.tri(self.n_players - 1, self.n_players, dtype=bool)
        return np.vstack([joined, ~joined])

    def solve(self, values: Array, full: Array) -> tuple[Array, Array]:
        joined, left = np.split(values, 2, axis=1)
        forward = np.diff(joined, axis=1, prepend=0, append=full[:, None])
        backward = -np.diff(left, axis=1, prepend=full[:, None], append=0)
        return (forward + backward) / 2, (forward - backward) ** 2 / 4


class PairedDesign:
    """Coalitions of all sizes with their complements, and the best linear estimate from them.

    Shapley values depend only on the odd part of a game, (v(S) − v(not S)) / 2. The estimate is
    exact for its additive part, and has the least squared error under a prior in which
    interactions fade with their order (universal kriging). It is then corrected to be exactly
    unbiased once the players are assigned to the design's columns at random. So one design,
    factorised once, serves every game, and the errors of different games average out.
    """

    def __init__(self, n_players: int, n_pairs: int) -> None:
        half = _draw_coalitions(n_players, n_pairs)
        self.coalitions = np.vstack([half, ~half])
        signs = np.vstack([2.0 * half - 1, np.ones(n_players)])
        covariance, cross, variance = _prior(signs)

        inverse = linalg.inv(covariance, assume_a="pos", check_finite=False)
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

        # The jackknife, scaled so that it is right on average under the prior.
        error = variance + np.sum(weights * (weights @ covariance - 2 * cross.T))
        surprise = np.maximum(precision.diagonal()[:-1], 1e-300)
        self._left_out = (precision[:-1] / surprise[:, None]).astype(np.float32)
        self._influence = weights[:, :-1] ** 2
        self._influence *= max(error, 0) / np.sum(self._influence / surprise)

    def solve(self, values: Array, full: Array) -> tuple[Array, Array]:
        present, absent = np.split(values, 2, axis=1)
        odd = np.concatenate([present - absent, full[:, None]], axis=1) / 2
        shapley = _apply(self._weights, odd)
        rest = odd - _apply(self._signs, shapley / 2)
        size = np.abs(rest).max(axis=1, keepdims=True) + 1e-300  # Keeps float32 in range.
        residuals = _apply(self._left_out, (rest / size).astype(np.float32)) * size
        return shapley, _apply(self._influence, residuals**2)


paired_design = lru_cache(maxsize=32)(PairedDesign)


def _apply(matrix: Array, values: Array) -> Array:
    """`matrix @ values[i]` for each game i, as one product."""
    return np.tensordot(values, matrix, axes=(1, 1)).transpose(0, 2, 1)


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


def _prior(signs: Array) -> tuple[Array, Array, float]:
    """Covariances of the odd values with each other and with the Shapley values, and the
    summed variance of those.

    Each part of the prior is q^distance, a product game, so its Shapley values are integrals.
    """
    d = signs.shape[1]
    distance = np.arange(d + 1)
    t, weights = gauss_legendre((d + 1) // 2)
    by_distance, as_member = np.zeros(d + 1), np.zeros(d + 1)
    for order, share in _PRIOR:
        q = max((d - order) / (d + order), 0.0)
        by_distance += share * (q**distance - q ** distance[::-1])
        inside, outside = t + (1 - t) * q, t * q + 1 - t
        products = inside ** (distance[:, None] - 1) * outside ** distance[::-1, None]
        as_member += 2 * share * (1 - q) * products @ weights
    sizes = (signs > 0).sum(axis=1, keepdims=True)
    cross = np.where(signs > 0, as_member[sizes], -as_member[d - sizes])
    covariance = by_distance[np.rint((d - signs @ signs.T) / 2).astype(np.intp)]
    return covariance, cross, 2 * as_member[1:].sum()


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
