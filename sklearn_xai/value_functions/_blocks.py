"""A route whose rows each need work of their own."""

from abc import abstractmethod
from functools import partial

import numpy as np

from sklearn_xai._data.table import Table
from sklearn_xai._explainers.shap_routes.base import Route
from sklearn_xai._parallel import Workers
from sklearn_xai._shapley.game import Solution


class BlockRoute(Route):
    block_rows = 1

    @abstractmethod
    def _solve_block(self, pairs: bool, workers: Workers, table: Table) -> Solution: ...

    def solve(self, table: Table, workers: Workers, pairs: bool = False) -> Solution:
        if len(table) == 1:
            return self._solve_block(pairs, Workers(workers.n_jobs), table)
        blocks = workers.blocks(len(table), self.block_rows)
        compute, tables = partial(self._solve_block, pairs, Workers(1)), map(table.take, blocks)
        parts = workers.map(compute, tables, len(blocks), label="SHAP", calls_model=True)
        fields = zip(*parts, strict=True)
        return Solution(*(np.concatenate(field) for field in fields if field[0] is not None))
