"""The route for any model: a value function's games, enumerated or sampled."""

from collections.abc import Callable

from sklearn_xai._data.table import Table
from sklearn_xai._explainers.shap_routes.base import BlockRoute, Problem
from sklearn_xai._parallel import Workers
from sklearn_xai._shapley.game import Game, Solution
from sklearn_xai._shapley.solve import check_budget, default_budget, solve

_BLOCK_COALITIONS = 2**16


class GameRoute(BlockRoute):
    """`make_game(rows)` has `n_references`; a coalition takes `cost` rows of the model.

    `ends` is how many coalitions a row spends on the empty and the full one. `n_active` is how
    many players a game usually has at most, if that is fewer than all.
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
        n_players = len(problem.players)
        ends = n_references + 1 if ends is None else ends
        given = problem.max_evals
        usual = default_budget(min(n_players, n_active or n_players), n_references)
        budget = (usual if given is None else given // cost) - ends
        needed = (2**n_players - 2) * n_references
        if problem.algorithm == "exact" and given is not None and budget < needed:
            raise ValueError(
                f"max_evals={given:,} is too small to enumerate 2^{n_players} coalitions against "
                f"{n_references * cost:,} background rows. Raise it, or use algorithm='auto'."
            )
        is_covered = problem.algorithm == "auto" and needed <= budget
        self.name = "exact" if is_covered or problem.algorithm == "exact" else "kernel"
        self._budget = None if self.is_exact else budget
        if not is_covered and (self.is_exact or given is not None):
            check_budget(n_players, n_references, self._budget, cost)
        self._make_game, self._seed = make_game, problem.seed
        work = (needed if self.is_exact else min(budget, needed)) + n_references
        self.block_rows = _BLOCK_COALITIONS // max(work * cost, n_players)

    def _solve_block(self, pairs: bool, workers: Workers, table: Table) -> Solution:
        return solve(self._make_game(table), self._budget, self._seed, pairs=pairs, workers=workers)
