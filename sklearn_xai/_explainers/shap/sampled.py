"""The algorithm for any model: a value function's coalitions, enumerated or sampled."""

from collections.abc import Callable

from sklearn_xai._data.table import Table
from sklearn_xai._explainers.shap.base import BlockAlgorithm, Problem
from sklearn_xai._models.fitted import CHECKED_ROWS
from sklearn_xai._shapley.game import Game, Solution
from sklearn_xai._shapley.plan import least_budget
from sklearn_xai._shapley.solve import check_budget, default_budget, solve
from sklearn_xai._utils.batches import TASK_CELLS, batch_size
from sklearn_xai._utils.jobs import Workers


class SampledAlgorithm(BlockAlgorithm):
    """Enumerates all subsets of the features if the budget covers them, and else samples.

    `make_game(rows)` gives the value function of some rows, against `n_references` references.
    Evaluating one subset takes `cost` predictions. Each row spends `ends` evaluations on the empty
    and the full subset. For sparse rows, `n_active` is the most groups in which two usually differ.
    """

    def __init__(
        self,
        problem: Problem,
        make_game: Callable[[Table], Game],
        n_references: int,
        *,
        cost: int = 1,
        ends: int | None = None,
        n_active: int | None = None,
    ) -> None:
        n_groups = len(problem.groups)
        ends = n_references + 1 if ends is None else ends
        given = problem.max_evals
        usual = default_budget(min(n_groups, n_active or n_groups), n_references)
        budget = (usual if given is None else given // cost) - ends
        needed = (2**n_groups - 2) * n_references
        if problem.algorithm == "exact" and given is not None and budget < needed:
            raise ValueError(
                f"max_evals={given:,} is too small to enumerate 2^{n_groups} feature subsets "
                f"against {n_references * cost:,} background rows. Raise it, or use "
                "algorithm='auto'."
            )
        is_covered = problem.algorithm == "auto" and needed <= budget
        self.name = "exact" if is_covered or problem.algorithm == "exact" else "kernel"
        self._budget = None if self.is_exact else budget
        if not is_covered and (self.is_exact or given is not None):
            check_budget(n_groups, n_references, self._budget, cost)
        if given and self._budget:  # Leave room for the rows on which each call checks the model.
            self._budget = max(budget - CHECKED_ROWS, least_budget(n_groups, n_references))
        self._make_game, self._seed = make_game, problem.seed
        work = (needed if self.is_exact else min(budget, needed)) + n_references
        self.block_rows = batch_size(16 * max(work * cost, n_groups), TASK_CELLS)

    def _solve_block(self, pairs: bool, workers: Workers, table: Table) -> Solution:
        return solve(self._make_game(table), self._budget, self._seed, pairs=pairs, workers=workers)
