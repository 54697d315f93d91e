"""The exact route for a sum of trees, linear terms and RBF kernels: each term on its own."""

from typing import Any

import numpy as np

from sklearn_xai._data.players import SKIPPED
from sklearn_xai._data.table import Table
from sklearn_xai._explainers.shap_routes.base import Problem, Route
from sklearn_xai._explainers.shap_routes.linear import LinearShapley
from sklearn_xai._explainers.shap_routes.radial import RadialShapley
from sklearn_xai._lazy import Lazy
from sklearn_xai._models.linear import Linear
from sklearn_xai._models.structure import Structure, Term
from sklearn_xai._parallel import Workers
from sklearn_xai._shapley.game import Solution
from sklearn_xai._trees.ensemble import Ensemble
from sklearn_xai._trees.shapley.solver import TreeShapley
from sklearn_xai._typing import Array, Rows

_BLOCK_CELLS = 2**22


def route_name(structure: Structure) -> str:
    """A mixed sum goes by the name of its costliest kind of term."""
    if structure.is_made_of(Linear):
        return "linear"
    has_trees = any(isinstance(term.core, Ensemble) for term in structure.terms)
    return "tree" if has_trees else "product_kernel"


class AdditiveRoute(Route):
    """With an empty background, trees use their covers."""

    def __init__(self, problem: Problem, structure: Structure) -> None:
        self.name = route_name(structure)
        self._structure, self._background = structure, problem.background
        self._players = problem.players
        self._solvers = [self._solver(term) for term in structure.terms]
        self._mean: Lazy[Array] = Lazy()

    def _solver(self, term: Term) -> Any:
        players, rows = self._players.of_column[term.sources], self._background
        background = (term.encode(rows.table.native), rows.weights) if len(rows) else None
        if isinstance(term.core, Ensemble):
            return TreeShapley(term.core, players, background)
        assert background is not None
        kind = LinearShapley if isinstance(term.core, Linear) else RadialShapley
        return kind(term.core, players, background)

    def mean_output(self) -> Array:
        return self._mean.get(self._compute_mean)

    def _compute_mean(self) -> Array:
        if len(self._background):
            return self._background.weights @ self._predict(self._background.table)
        parts = zip(self._structure.terms, self._solvers, strict=True)
        means = (term.to_outputs(solver.cover_mean()) for term, solver in parts)
        return sum(means, self._structure.offsets)

    def values(self, table: Table, workers: Workers, pairs: bool = False) -> Array:
        shape = (len(table), *[len(self._players)] * (1 + pairs))
        total = None
        for term, solver in zip(self._structure.terms, self._solvers, strict=True):

            def encode(rows: slice, term: Term = term) -> Rows:
                is_all = rows == slice(0, len(table))
                return term.encode((table if is_all else table.take(rows)).native)

            part = np.zeros((*shape, len(term.outputs)))
            solver.add_to(part, encode, len(term.sources), workers)
            part = term.to_outputs(part)
            total = part if total is None else np.add(total, part, out=total)
        assert total is not None
        return total

    def solve(self, table: Table, workers: Workers, pairs: bool = False) -> Solution:
        values = self.values(table, workers, pairs)
        totals = values.sum(axis=(1, 2) if pairs else 1)
        if (self._players.of_column == SKIPPED).any():
            predictions = self._predict(table)
            return Solution(values, predictions - totals, predictions)
        base_values = np.tile(self.mean_output(), (len(table), 1))
        return Solution(values, base_values, base_values + totals)

    def _predict(self, table: Table) -> Array:
        blocks = Workers(1).blocks(len(table), _BLOCK_CELLS // max(table.cells_per_row, 256))
        return np.vstack([self._structure(table.take(rows).native) for rows in blocks])
