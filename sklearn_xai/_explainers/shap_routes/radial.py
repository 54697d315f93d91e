"""Exact Shapley values of RBF kernel machines.

The kernel is a product over the features, so each pair of a centre and a background row is a
product game. Centres lie in the vector lanes. Products are built from both ends and never
divided, since a factor can underflow to zero.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from sklearn_xai._compile import kernel
from sklearn_xai._models.linear import dense
from sklearn_xai._models.radial import Radial
from sklearn_xai._parallel import Workers
from sklearn_xai._quadrature import gauss_legendre
from sklearn_xai._shapley.game import interaction_matrices
from sklearn_xai._simd import WIDE, add_to, aligned_zeros, load, padded, splat, store, total
from sklearn_xai._typing import Array, Rows

_CHUNK_CELLS = 2**20
_TASK_PRODUCTS = 2e9


@kernel
def _add_games(
    present: Array,
    absent: Array,
    weights: Array,
    coefficients: Array,
    points: Array,
    point_weights: Array,
    pairs: bool,
    before: Array,
    sums: Array,
    out: Array,
) -> None:
    """`present` and `absent` are (groups of centres, rows, players + 1, WIDE); the last factor is
    that of the skipped features. `out` is (rows, cells, outputs), with pairs in a triangle."""
    n_players = present.shape[2] - 1
    for group in range(len(present)):
        for row in range(present.shape[1]):
            a = present[group, row]
            for other in range(len(weights)):
                b = absent[group, other]
                for point in range(len(points)):
                    t, product = points[point], splat(weights[other] * point_weights[point], WIDE)
                    for j in range(0, n_players * WIDE, WIDE):
                        store(before, j, product)
                        product = product * (load(a, j, WIDE) * t + load(b, j, WIDE) * (1.0 - t))
                    after = splat(1.0, WIDE)
                    for player in range(n_players - 1, -1, -1):
                        j, first = player * WIDE, player * (player + 1) // 2 * WIDE if pairs else 0
                        own = after * (load(a, j, WIDE) - load(b, j, WIDE))
                        add_to(sums, first + j, own * load(before, j, WIDE))
                        after = after * (load(a, j, WIDE) * t + load(b, j, WIDE) * (1.0 - t))
                        for i in range(j - WIDE if pairs else -1, -1, -WIDE):
                            gap = load(a, i, WIDE) - load(b, i, WIDE)
                            add_to(sums, first + i, own * gap * load(before, i, WIDE))
                            own = own * (load(b, i, WIDE) + gap * t)
            for cell in range(out.shape[1]):
                credit = load(sums, cell * WIDE, WIDE) * load(a, n_players * WIDE, WIDE)
                store(sums, cell * WIDE, splat(0.0, WIDE))
                for k in range(out.shape[2]):
                    out[row, cell, k] += total(credit * load(coefficients[k], group * WIDE, WIDE))


class RadialShapley:
    def __init__(self, machine: Radial, players: Array, background: tuple[Rows, Array]) -> None:
        self._machine, self._players = machine, players
        self._background, self._weights = dense(background[0]), background[1]

    def add_to(
        self, out: Array, encode: Callable[[slice], Rows], n_columns: int, workers: Workers
    ) -> None:
        pairs, n_players = out.ndim == 4, out.shape[1]
        per_row = len(self._machine.centres) * len(self._weights) * n_players ** (2 + pairs)
        most = min(int(_TASK_PRODUCTS / (per_row + 1)), _CHUNK_CELLS // (WIDE * n_columns))
        blocks = workers.blocks(len(out), most, least=1 + int(1e8 / (per_row + 1)))
        compute = partial(self._compute, n_players, pairs)
        results = workers.map(compute, map(encode, blocks), len(blocks), label="SHAP")
        for rows, result in zip(blocks, results, strict=True):
            out[rows] += result

    def _compute(self, n_players: int, pairs: bool, encoded: Rows) -> Array:
        rows, machine = dense(encoded), self._machine
        n_cells = n_players * (n_players + 1) // 2 if pairs else n_players
        out = np.zeros((len(rows), n_cells, len(machine.intercept)))
        rule = gauss_legendre((n_players + 1) // 2)
        scratch = aligned_zeros((n_players, WIDE)), aligned_zeros((n_cells, WIDE))
        n_others = max(_CHUNK_CELLS // (WIDE * rows.shape[1]), 1)
        held = (len(rows) + min(n_others, len(self._weights))) * rows.shape[1]
        n_centres = padded(max(_CHUNK_CELLS // held, 1), WIDE)
        for start in range(0, len(machine.centres), n_centres):
            centres, coefficients = (
                np.pad(array, ((0, -len(array) % WIDE), (0, 0)))
                for array in (
                    machine.centres[start : start + n_centres],
                    machine.coefficients[start : start + n_centres],
                )
            )
            present = self._factors(rows, centres, n_players)
            for first in range(0, len(self._weights), n_others):
                some = slice(first, first + n_others)
                absent = self._factors(self._background[some], centres, n_players)
                games = present, absent, self._weights[some], np.ascontiguousarray(coefficients.T)
                _add_games(*games, *rule, pairs, *scratch, out)
        return interaction_matrices(out, n_players) if pairs else out

    def _factors(self, rows: Array, centres: Array, n_players: int) -> Array:
        """Each player's factor of the kernel. The skipped ones, numbered -1, come last."""
        lanes = centres.reshape(-1, WIDE, centres.shape[1]).transpose(0, 2, 1)
        distances = aligned_zeros((len(lanes), len(rows), n_players + 1, WIDE))
        for column, player in enumerate(self._players):
            distances[:, :, player] += (lanes[:, None, column] - rows[:, [column]]) ** 2
        distances *= -self._machine.gamma
        return np.exp(distances, out=distances)
