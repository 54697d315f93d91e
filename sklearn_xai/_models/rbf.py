"""Kernel machines with the RBF kernel: support vector machines and kernel ridge regression.

The kernel is a product with one factor for each feature. A perturbation replaces one factor and
keeps the others. A feature's Shapley value is the integral, over t from 0 to 1, of its own factor's
change times the other factors, each mixed as t · row + (1 − t) · background row. That is a
polynomial in t, so Gauss–Legendre quadrature gives it exactly. Products are built from both ends
and never divided, since a factor can underflow to zero.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from sklearn_xai._models.component import MAX_CANCELLED, Component
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.reader import Reader, dense
from sklearn_xai._models.registry import register_model
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._shapley.game import interaction_matrices
from sklearn_xai._utils import private
from sklearn_xai._utils.batches import (
    CACHE_CELLS,
    TASK_CELLS,
    batch_size,
    batches,
    in_batches,
    stop_if_abandoned,
)
from sklearn_xai._utils.compile import kernel
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.quadrature import gauss_legendre
from sklearn_xai._utils.simd import WIDE, add_to, aligned_zeros, load, padded, splat, store, total
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

_MAX_SQUARED_NORM = 300
"""Up to this gamma (|x|² + |c|²), writing |x - c|² as |x|² - 2 x·c + |c|² keeps 13 digits."""


@dataclass(frozen=True)
class KernelExpansion(Component):
    """`exp(-gamma * |row - centres|²) @ coefficients + intercept`."""

    centres: Array
    coefficients: Array
    """(n_centres, n_outputs)."""
    intercept: Array
    gamma: float

    name = "product_kernel"
    is_quick = True

    @property
    def n_outputs(self) -> int:  # type: ignore[override]
        return len(self.intercept)

    def predict(self, rows: Rows) -> Array:
        def sums(block: slice) -> Array:
            exponents = self._whole_exponents(rows[block])
            return np.exp(exponents, out=exponents) @ self.coefficients

        size = max(self._cached_rows, 64)  # Each matrix product reads all the centres.
        return in_batches(sums, rows.shape[0], size) + self.intercept

    def take_outputs(self, outputs: Array) -> "KernelExpansion":
        coefficients = np.ascontiguousarray(self.coefficients[:, outputs])
        return replace(self, coefficients=coefficients, intercept=self.intercept[outputs])

    def shapley_solver(self, group_of: Array, background: Rows, weights: Array) -> "_Shapley":
        return _Shapley(self, group_of, dense(background[:]), weights)

    def grid_predictor(self, grid: Rows, group_of: Array) -> Callable[[Rows], Array]:
        of_grid = np.exp(self._exponents(grid, np.flatnonzero(group_of == 0)))
        return partial(self._curves, of_grid, np.flatnonzero(group_of != 0))

    def predict_permuted(
        self, rows: Rows, predictions: Array, group_of: Array, replacements: Array
    ) -> Array:
        changes = np.empty((*replacements.shape, self.n_outputs))
        groups = [np.flatnonzero(group_of == group) for group in range(len(replacements))]
        for block in batches(rows.shape[0], self._cached_rows):
            stop_if_abandoned()
            whole = self._whole_exponents(rows[block])
            before, is_extreme = np.exp(whole), whole.min(initial=0) < -MAX_CANCELLED
            for group, columns in enumerate(groups):
                if is_extreme:
                    rest = self._exponents(rows[block], np.flatnonzero(group_of != group))
                else:
                    rest = whole - self._exponents(rows[block], columns)
                for draw, chosen in enumerate(replacements[group, :, block]):
                    after = np.exp(self._exponents(rows[chosen], columns) + rest)
                    changes[group, draw, block] = (after - before) @ self.coefficients
        return self._add_changes(changes, rows, predictions, group_of, replacements)

    @property
    def _cached_rows(self) -> int:
        return batch_size(max(self.centres.shape), CACHE_CELLS, least=8)

    @cached_property
    def _expanded(self) -> tuple[Array, Array]:
        """The centres' mean, and a matrix that turns a row's (x, 1, |x|²) into its exponents.

        Rows x and centres c are measured from that mean. Each c has the column
        (2 gamma c, -gamma |c|², -gamma).
        """
        mean = self.centres.sum(axis=0) / max(len(self.centres), 1)
        centred = (self.centres - mean).T
        terms = 2 * centred, -np.square(centred).sum(axis=0), -np.ones(len(self.centres))
        return mean, np.asfortranarray(self.gamma * np.vstack(terms))

    def _whole_exponents(self, rows: Rows) -> Array:
        """`_exponents` of all columns, as one matrix product unless its terms would cancel."""
        mean, terms = self._expanded
        centred = dense(rows) - mean
        squares = np.einsum("ij,ij->i", centred, centred)
        largest = self.gamma * squares.max(initial=0) - terms[-2].min(initial=0)
        if largest <= _MAX_SQUARED_NORM:
            return np.column_stack([centred, np.ones(len(centred)), squares]) @ terms
        return self._exponents(rows, slice(None))

    def _exponents(self, rows: Rows, columns: Array | slice) -> Array:
        distances = cdist(dense(rows[:, columns]), self.centres[:, columns], "sqeuclidean")
        return np.multiply(distances, -self.gamma, out=distances)

    def _curves(self, of_grid: Array, kept: Array, rows: Rows) -> Array:
        out = np.empty((rows.shape[0], len(of_grid), self.n_outputs))
        for block in batches(len(out), self._cached_rows):
            rest = np.exp(self._exponents(rows[block], kept))
            for k, coefficients in enumerate(self.coefficients.T):
                out[block, :, k] = (rest * coefficients) @ of_grid.T
        return out + self.intercept


@dataclass(frozen=True)
class _Shapley:
    """Exact Shapley values of a kernel expansion. The centres lie in the vector lanes."""

    machine: KernelExpansion
    group_of: Array
    background: Array
    weights: Array

    def add_to(self, out: Array, rows: Rows, workers: Workers) -> None:
        pairs, n_groups = out.ndim == 4, out.shape[1]
        products = 1 + len(self.machine.centres) * len(self.weights) * n_groups ** (2 + pairs)
        most = min(int(2e9 / products), batch_size(WIDE * rows.shape[1], TASK_CELLS))
        blocks = workers.blocks(len(out), most, least=1 + int(1e8 / products))
        compute, parts = partial(self._compute, n_groups, pairs), (rows[block] for block in blocks)
        results = workers.map(compute, parts, len(blocks), label="SHAP")
        for block, result in zip(blocks, results, strict=True):
            out[block] += result

    def _compute(self, n_groups: int, pairs: bool, encoded: Rows) -> Array:
        rows, machine = dense(encoded), self.machine
        n_cells = n_groups * (n_groups + 1) // 2 if pairs else n_groups
        out = np.zeros((len(rows), n_cells, machine.n_outputs))
        rule = gauss_legendre((n_groups + 1) // 2)
        scratch = [aligned_zeros((size, WIDE)) for size in (n_groups, n_groups, n_cells)]
        n_others = min(batch_size(WIDE * rows.shape[1], TASK_CELLS), len(self.weights))
        n_centres = batch_size((len(rows) + n_others) * rows.shape[1], TASK_CELLS)
        n_vectors = padded(len(machine.centres), WIDE) // WIDE
        for vectors in batches(n_vectors, 1 + n_centres // WIDE):
            chosen = slice(vectors.start * WIDE, vectors.stop * WIDE)
            centres, coefficients = (
                np.pad(array, ((0, -len(array) % WIDE), (0, 0)))
                for array in (machine.centres[chosen], machine.coefficients[chosen])
            )
            present = self._factors(rows, centres, n_groups)
            for some in batches(len(self.weights), n_others):
                absent = self._factors(self.background[some], centres, n_groups)
                factors = present, absent, self.weights[some], np.ascontiguousarray(coefficients.T)
                _add_products(*factors, *rule, pairs, *scratch, out)
        return interaction_matrices(out, n_groups) if pairs else out

    def _factors(self, rows: Array, centres: Array, n_groups: int) -> Array:
        """Each group's factor of the kernel. That of the skipped columns, group -1, comes last."""
        lanes = centres.reshape(-1, WIDE, centres.shape[1]).transpose(0, 2, 1)
        distances = aligned_zeros((len(lanes), len(rows), n_groups + 1, WIDE))
        for column, group in enumerate(self.group_of):
            distances[:, :, group] += (lanes[:, None, column] - rows[:, [column]]) ** 2
        distances *= -self.machine.gamma
        return np.exp(distances, out=distances)


@kernel
def _add_products(
    present: Array,
    absent: Array,
    weights: Array,
    coefficients: Array,
    points: Array,
    point_weights: Array,
    pairs: bool,
    gaps: Array,
    before: Array,
    sums: Array,
    out: Array,
) -> None:
    """Integrate the products of all pairs of a row and a background row.

    `present` and `absent` are (vectors of centres, rows, groups + 1, WIDE), where the last factor
    is that of the skipped features. `out` is (rows, cells, outputs), with pairs in a triangle.
    """
    n_groups = present.shape[2] - 1
    for lane in range(len(present)):
        for row in range(present.shape[1]):
            a = present[lane, row]
            for other in range(len(weights)):
                b = absent[lane, other]
                for j in range(0, n_groups * WIDE, WIDE):
                    store(gaps, j, load(a, j, WIDE) - load(b, j, WIDE))
                for point in range(len(points)):
                    t, product = points[point], splat(weights[other] * point_weights[point], WIDE)
                    for j in range(0, n_groups * WIDE, WIDE):
                        store(before, j, product)
                        product = product * (load(b, j, WIDE) + load(gaps, j, WIDE) * t)
                    after = splat(1.0, WIDE)
                    for group in range(n_groups - 1, -1, -1):
                        j, first = group * WIDE, group * (group + 1) // 2 * WIDE if pairs else 0
                        own = after * load(gaps, j, WIDE)
                        add_to(sums, first + j, own * load(before, j, WIDE))
                        after = after * (load(b, j, WIDE) + load(gaps, j, WIDE) * t)
                        for i in range(j - WIDE if pairs else -1, -1, -WIDE):
                            gap = load(gaps, i, WIDE)
                            add_to(sums, first + i, own * gap * load(before, i, WIDE))
                            own = own * (load(b, i, WIDE) + gap * t)
            for cell in range(out.shape[1]):
                credit = load(sums, cell * WIDE, WIDE) * load(a, n_groups * WIDE, WIDE)
                store(sums, cell * WIDE, splat(0.0, WIDE))
                for k in range(out.shape[2]):
                    out[row, cell, k] += total(credit * load(coefficients[k], lane * WIDE, WIDE))


class _KernelReader(Reader):
    scale = None

    def parse(self, method: str, n_columns: int) -> ParsedModel:
        model = self.model
        if hasattr(model, "X_fit_"):  # Kernel ridge regression.
            centres = dense(model.X_fit_)
            coefficients = dense(model.dual_coef_).reshape(len(centres), -1)
            intercept = np.zeros(coefficients.shape[1])
            gamma = 1 / centres.shape[1] if model.gamma is None else model.gamma
        else:
            if hasattr(model, "classes_"):
                is_expansion = method == "decision_function" and len(model.classes_) == 2
            else:
                is_expansion = (method == "predict") != hasattr(model, "decision_function")
            if not is_expansion:
                raise UnsupportedModelError(f"its {method} is not a sum of kernels")
            centres, coefficients = dense(model.support_vectors_), dense(model.dual_coef_).T.copy()
            intercept = dense(model.intercept_) + (
                model.offset_ if method == "score_samples" else 0
            )
            gamma = private.svm_gamma(model)
        machine = KernelExpansion(centres, coefficients, intercept, gamma)
        return ParsedModel(Chain([], self.encode), np.arange(n_columns), machine)


def _find_reader(model: Any) -> Reader | None:
    return _KernelReader(model) if model.kernel == "rbf" else None


for _name in ("KernelRidge", "NuSVC", "NuSVR", "OneClassSVM", "SVC", "SVR"):
    register_model(f"sklearn.{_name}", _find_reader)
