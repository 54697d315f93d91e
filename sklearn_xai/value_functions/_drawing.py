"""Shapley values of games whose absent features are drawn from a `Law`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from sklearn_xai._data.players import SKIPPED, expand_coalitions
from sklearn_xai._data.table import Table
from sklearn_xai._explainers.shap_routes.base import BlockRoute, Problem
from sklearn_xai._models.mixing import Mixer
from sklearn_xai._parallel import Workers
from sklearn_xai._shapley.game import Game, Solution
from sklearn_xai._shapley.solve import check_budget, solve
from sklearn_xai._typing import Array
from sklearn_xai.value_functions._law import Law
from sklearn_xai.value_functions._mixture import Ordering

_REPLICATES = 8
_COST = 2 * _REPLICATES
_DEFAULT_EVALS = 2**16
_SWAPPED_ROWS = 64


class DrawingRoute(BlockRoute):
    """Independent replicates each have their own draws and coalitions, so that their spread
    tells the whole error. A game's reference is an antithetic pair of draws.

    `teams` are the players who join one team after the other: all in one, unless asymmetric.
    """

    def __init__(
        self, problem: Problem, law: Law, ordering: Ordering, teams: list[Array], n_samples: Any
    ) -> None:
        self.problem, self.law, self.ordering, self._teams = problem, law, ordering, teams
        n_players, n_coalitions = len(problem.players), sum(2 ** len(team) for team in teams)
        n_coalitions += 2 * (len(teams) - 1)
        evals = problem.max_evals or max(_DEFAULT_EVALS, 16 * _COST * n_players)
        if n_samples == "auto":
            n_samples = _n_draws(evals, n_players, n_coalitions)
        self._n_pairs = n_pairs = max(n_samples // _COST, 1)
        covers_all = n_coalitions * n_pairs * _COST <= evals
        if problem.algorithm == "exact" and problem.max_evals and not covers_all:
            raise ValueError(
                f"max_evals={evals:,} is too small to enumerate {n_coalitions:,} coalitions with "
                f"{n_pairs * _COST:,} draws each. Raise it, or use algorithm='auto'."
            )
        is_exact = problem.algorithm == "exact" or (covers_all and problem.algorithm == "auto")
        self.name = "exact" if is_exact else "kernel"
        spare = evals // _COST - (2 * len(teams) - 1) * (n_pairs + 1)
        self._budget = None if is_exact else spare
        check_budget(max(map(len, teams)) if is_exact else n_players, n_pairs, self._budget, _COST)
        work = n_coalitions * n_pairs * _COST if is_exact else evals
        self.block_rows = 2 * _DEFAULT_EVALS // work

        rng = np.random.default_rng([problem.seed, 1])
        noises = [law.noise(n_pairs, len(ordering.ends), rng) for _ in range(_REPLICATES)]
        self.noise = np.vstack(noises)
        table, is_gaussian = problem.background.table, law.method == "gaussian"
        self.mixer = (Mixer.whole if is_gaussian else Mixer.of)(problem.response, table)
        self.donors = self.mixer.encode(table)
        self._mean = problem.background.weights @ problem.response(table.native)
        # With skipped features, each row has a base value of its own.
        self._shares = None if SKIPPED in problem.players.of_column else self._reliance(rng)

    def mean_output(self) -> Array:
        return self._mean

    def _reliance(self, rng: np.random.Generator) -> Array:
        """Each player's share (n_players, K) in the squared changes from swapping one player."""
        players, response = self.problem.players, self.mixer.response
        weights = self.problem.background.weights
        first, second = rng.choice(len(weights), (2, _SWAPPED_ROWS), p=weights)
        kept, swapped = np.tile(first, len(players) + 1), np.tile(second, len(players) + 1)
        present = ~np.eye(len(players) + 1, len(players), dtype=bool).repeat(len(first), axis=0)
        mixed = self.mixer.predict_mixed(self.donors, kept, swapped, present, players.of_column)
        mixed = mixed.reshape(len(players) + 1, len(first), -1)
        changes = np.square(mixed[:-1] - mixed[-1]).sum(axis=1)
        if response.method == "predict_proba":  # The classes' values must still cancel out.
            changes = changes.sum(axis=1, keepdims=True)
        changes += ~changes.any(axis=0)
        return changes / changes.sum(axis=0)

    def _anchor(self, starts: Array, pairs: bool) -> tuple[Array, Array]:
        """The base values, and what each replicate's values need to add up from there.

        The draws' means, `starts`, miss the background's mean output a little. The gap goes to
        the players that the model relies on, so an unused one gets none of it.
        """
        if self._shares is None:
            return starts.mean(axis=0), np.zeros(1)
        shifts = (starts - self._mean)[:, :, None] * self._shares
        if pairs:
            shifts = shifts[:, :, :, None] * np.eye(len(self._shares))[..., None]
        return np.tile(self._mean, (starts.shape[1], 1)), shifts

    def _solve_block(self, pairs: bool, workers: Workers, table: Table) -> Solution:
        if pairs and len(self._teams) > 1:
            raise ValueError("Asymmetric values have no interactions. Use asymmetric=False.")
        rows, helpers = _Rows(self, table), workers if workers.count > 1 else None
        replicates = [self._replicate(rows, i, pairs, helpers) for i in range(_REPLICATES)]
        starts = np.array([replicate.base_values for replicate in replicates])
        base_values, shifts = self._anchor(starts, pairs)
        values = np.array([replicate.values for replicate in replicates]) + shifts
        # Student's t makes two standard errors a 95% interval, though few numbers estimate them.
        errors = values.std(axis=0, ddof=1) * stdtrit(_REPLICATES - 1, 0.97725) / 2
        errors = np.hypot(errors / _REPLICATES**0.5, shifts.mean(axis=0))  # A shift is a guess.
        return Solution(values.mean(axis=0), base_values, replicates[0].predictions, errors)

    def _replicate(self, rows: "_Rows", number: int, pairs: bool, workers: Any) -> Solution:
        of_column, n_players = self.problem.players.of_column, len(self.problem.players)
        draws = np.arange(self._n_pairs) + number * self._n_pairs
        joined, parts = of_column == SKIPPED, []
        for team in self._teams:
            budget = self._budget and self._budget * len(team) // n_players
            seed = self.problem.seed + number
            game = _TeamGame(rows, draws, team, joined)
            parts.append(solve(game, budget, seed, pairs=pairs, workers=workers))
            joined = joined | np.isin(of_column, team)
        values = np.concatenate([part.values for part in parts], axis=1)
        values = values[:, np.argsort(np.concatenate(self._teams))]
        return Solution(values, parts[0].base_values, parts[-1].predictions)


def _n_draws(evals: int, n_players: int, n_coalitions: int) -> int:
    """Enumerate if that leaves enough draws. If not, more draws help more than more coalitions."""
    if evals // n_coalitions >= 256:
        return min(evals // n_coalitions, 2048)
    return min(evals // (3 * n_players), max(evals // (16 * n_players), 512))


class _Rows:
    """Some explained rows, ready to be completed and predicted."""

    def __init__(self, route: DrawingRoute, table: Table) -> None:
        self.route, self.cells = route, route.law.cells.with_infinities(table)
        self._known = route.law.encode(np.where(np.isinf(self.cells), np.nan, self.cells))
        self._pool = route.donors.stack(route.donors.conform(route.mixer.encode(table)))

    def predict(self, rows: Array, draws: Array, present: Array) -> Array:
        """The mean response over each pair of draws, with the `present` columns kept."""

        def build(batch: slice) -> Table:
            pairs = slice(batch.start // 2, (batch.stop + 1) // 2)
            both = self._complete(rows[pairs], draws[pairs], present[pairs])
            return both.take(slice(batch.start % 2, batch.start % 2 + batch.stop - batch.start))

        responses = self.route.mixer.predict(2 * len(rows), build)
        return (responses[::2] + responses[1::2]) / 2

    def _complete(self, rows: Array, draws: Array, present: Array) -> Table:
        route, law = self.route, self.route.law
        known = np.where(present.take(law.columns, axis=1), self._known[rows], np.nan)
        drawn = law.mixture.complete(route.ordering, known, route.noise, draws)
        drawn = drawn.reshape(-1, known.shape[1])
        rows, present = rows.repeat(2), present.repeat(2, axis=0)
        donors = np.where(present, rows[:, None] + len(route.donors), law.donors(drawn))
        table = self._pool.gather(donors.take(route.mixer.sources, axis=1))
        if law.method != "gaussian":
            return table
        kept = present.take(law.numeric, axis=1)
        numbers = np.where(kept, self.cells[:, law.numeric][rows], law.numbers(drawn))
        return law.cells.overwrite(table, law.numeric, numbers)


@dataclass
class _TeamGame(Game):
    """The game of one team, after the columns in `joined`."""

    rows: _Rows
    draws: Array
    team: Array
    joined: Array

    def __post_init__(self) -> None:
        self.n_rows, self.n_players = len(self.rows.cells), len(self.team)
        self.weights = np.full(len(self.draws), 1 / len(self.draws))
        self._offsets = None
        if not (self.joined | np.isin(self.rows.route.problem.players.of_column, self.team)).all():
            # Later teams are still drawn. Shift each game so that all have the same full value.
            pairs = np.indices((self.n_rows, len(self.draws))).reshape(2, -1)
            full = self._worth(pairs[0], pairs[1], True).reshape(self.n_rows, len(self.draws), -1)
            self._offsets = full.mean(axis=1, keepdims=True) - full

    def values(self, rows: Array, references: Array, coalitions: Array) -> Array:
        worth = self._worth(rows, references, coalitions)
        return worth if self._offsets is None else worth + self._offsets[rows, references]

    def _worth(self, rows: Array, references: Array, coalitions: Any) -> Array:
        players = self.rows.route.problem.players
        everyone = np.zeros((len(rows), len(players)), dtype=bool)
        everyone[:, self.team] = coalitions
        present = expand_coalitions(everyone, players.of_column) | self.joined
        return self.rows.predict(rows, self.draws[references], present)
