"""Exact SHAP values of a sum of components: each is solved on its own, and their values add up."""

import numpy as np

from sklearn_xai._data.groups import SKIPPED
from sklearn_xai._data.table import Table
from sklearn_xai._explainers.shap.base import Algorithm, Problem
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._shapley.game import Solution
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.lazy import Lazy
from sklearn_xai._utils.types import Array

_COSTLIEST_FIRST = ("tree", "product_kernel")


def algorithm_name(model: ParsedModel) -> str:
    """A mixed sum goes by the name of its costliest kind of component."""
    names = [member.component.name for member in model.members]
    return next((name for name in _COSTLIEST_FIRST if name in names), names[0])


class AdditiveAlgorithm(Algorithm):
    """Runs each component's own solver. An empty background stands for "tree_path"."""

    def __init__(self, problem: Problem, model: ParsedModel) -> None:
        self.name, self._model = algorithm_name(model), model
        self._background, self._groups = problem.background, problem.groups
        self._mean: Lazy[Array] = Lazy()
        members = [(m, problem.groups.of_column[m.sources]) for m in model.members]
        if len(self._background):
            rows, weights = model.encode_members(self._background.table), self._background.weights
            self._solvers = [
                member.component.shapley_solver(group_of, own, weights)
                for (member, group_of), own in zip(members, rows, strict=True)
            ]
        else:
            found = [member.component.tree_path_solver(group_of) for member, group_of in members]
            self._solvers = [solver for solver, _ in found]
            means = [m.combine(mean) for m, (_, mean) in zip(model.members, found, strict=True)]
            self._mean.get(lambda: sum(means, model.total_offsets))

    def mean_output(self) -> Array:
        background = self._background
        return self._mean.get(lambda: background.weights @ self._model(background.table.native))

    def values(self, table: Table, workers: Workers, pairs: bool = False) -> Array:
        shape, total = (len(table), *[len(self._groups)] * (1 + pairs)), None
        parts = zip(
            self._model.members, self._solvers, self._model.encode_members(table), strict=True
        )
        for member, solver, rows in parts:
            part = np.zeros((*shape, member.component.n_outputs))
            solver.add_to(part, rows, workers)
            part = member.combine(part)
            total = part if total is None else np.add(total, part, out=total)
        assert total is not None
        return total

    def solve(self, table: Table, workers: Workers, pairs: bool = False) -> Solution:
        values = self.values(table, workers, pairs)
        totals = values.sum(axis=(1, 2) if pairs else 1)
        if SKIPPED in self._groups.of_column:  # Then each row has a base value of its own.
            predictions = self._model(table.native)
            return Solution(values, predictions - totals, predictions)
        base_values = np.tile(self.mean_output(), (len(table), 1))
        return Solution(values, base_values, base_values + totals)
