"""Shapley values where the absent features are drawn from a `Distribution`.

A subset of present features is worth the model's mean output over draws of the others. The draws
come in antithetic pairs. Several independent replicates each have their own draws and their own
sampled subsets, so that their spread measures the whole error.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from sklearn_xai._data.groups import SKIPPED, expand_masks
from sklearn_xai._data.table import Table
from sklearn_xai._explainers.shap.base import BlockAlgorithm, Problem
from sklearn_xai._shapley.game import Game, Solution
from sklearn_xai._shapley.solve import check_budget, solve
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.scaling import safe_unit
from sklearn_xai._utils.types import Array
from sklearn_xai.value_functions._distribution import Distribution
from sklearn_xai.value_functions._mixture import Ordering

_REPLICATES = 8
_COST = 2 * _REPLICATES
_DEFAULT_EVALS = 2**16
_REPLACED_ROWS = 64


class DrawingAlgorithm(BlockAlgorithm):
    """`stages` are the groups that become present one stage after another.

    There is a single stage, unless the values are asymmetric.
    """

    def __init__(
        self,
        problem: Problem,
        distribution: Distribution,
        ordering: Ordering,
        stages: list[Array],
        n_samples: Any,
    ) -> None:
        self.problem, self._stages = problem, stages
        self.distribution, self.ordering = distribution, ordering
        n_groups, n_subsets = len(problem.groups), sum(2 ** len(stage) for stage in stages)
        n_subsets += 2 * (len(stages) - 1)
        evals = problem.max_evals or max(_DEFAULT_EVALS, 16 * _COST * n_groups)
        if n_samples == "auto":
            n_samples = _n_draws(evals, n_groups, n_subsets)
        self._n_pairs = n_pairs = max(n_samples // _COST, 1)
        covers_all = n_subsets * n_pairs * _COST <= evals
        if problem.algorithm == "exact" and problem.max_evals and not covers_all:
            raise ValueError(
                f"max_evals={evals:,} is too small to enumerate {n_subsets:,} feature subsets "
                f"with {n_pairs * _COST:,} draws each. Raise it, or use algorithm='auto'."
            )
        is_exact = problem.algorithm == "exact" or (covers_all and problem.algorithm == "auto")
        self.name = "exact" if is_exact else "kernel"
        spare = evals // _COST - (2 * len(stages) - 1) * (n_pairs + 1)
        self._budget = None if is_exact else spare
        check_budget(max(map(len, stages)) if is_exact else n_groups, n_pairs, self._budget, _COST)
        work = n_subsets * n_pairs * _COST if is_exact else evals
        self.block_rows = 2 * _DEFAULT_EVALS // work

        rng = np.random.default_rng([problem.seed, 1])
        noises = [distribution.noise(n_pairs, len(ordering.ends), rng) for _ in range(_REPLICATES)]
        self.noise = np.vstack(noises)
        table, is_gaussian = problem.background.table, distribution.method == "gaussian"
        self.model = problem.model.on_input_rows if is_gaussian else problem.model.for_predictions
        self.encoded = self.model.encode(table)
        self._mean = problem.background.weights @ problem.model.response(table.native)
        # With skipped features, each row has a base value of its own.
        self._shares = None if SKIPPED in problem.groups.of_column else self._reliance(rng)

    def mean_output(self) -> Array:
        return self._mean

    def _reliance(self, rng: np.random.Generator) -> Array:
        """Each group's share (n_groups, K) in the squared changes from replacing one group."""
        groups, response = self.problem.groups, self.problem.model.response
        weights = self.problem.background.weights
        first, second = rng.choice(len(weights), (2, _REPLACED_ROWS), p=weights)
        kept, replacing = np.tile(first, len(groups) + 1), np.tile(second, len(groups) + 1)
        present = ~np.eye(len(groups) + 1, len(groups), dtype=bool).repeat(len(first), axis=0)
        mixer = self.model.component.mixed_rows(self.encoded, groups.of_column[self.model.sources])
        mixed = self.model.finish(mixer.predict(kept, replacing, present))
        mixed = mixed.reshape(len(groups) + 1, len(first), -1)
        changes = np.square((mixed[:-1] - mixed[-1]) / safe_unit(mixed)).sum(axis=1)
        if response.method == "predict_proba":  # The classes' values must still cancel out.
            changes = changes.sum(axis=1, keepdims=True)
        changes += ~changes.any(axis=0)
        return changes / changes.sum(axis=0)

    def _anchor(self, starts: Array, pairs: bool) -> tuple[Array, Array]:
        """The base values, and what each replicate's values need to add up from there.

        The draws' means, `starts`, miss the background's mean output a little. The gap goes to
        the groups that the model relies on, so an unused one gets none of it.
        """
        if self._shares is None:
            return starts.mean(axis=0), np.zeros(1)
        shifts = (starts - self._mean)[:, :, None] * self._shares
        if pairs:
            shifts = shifts[:, :, :, None] * np.eye(len(self._shares))[..., None]
        return np.tile(self._mean, (starts.shape[1], 1)), shifts

    def _solve_block(self, pairs: bool, workers: Workers, table: Table) -> Solution:
        if pairs and len(self._stages) > 1:
            raise ValueError("Asymmetric values have no interactions. Use asymmetric=False.")
        rows, helpers = _Rows(self, table), workers if workers.count > 1 else None
        replicates = [self._replicate(rows, i, pairs, helpers) for i in range(_REPLICATES)]
        starts = np.array([replicate.base_values for replicate in replicates])
        base_values, shifts = self._anchor(starts, pairs)
        values = np.array([replicate.values for replicate in replicates]) + shifts
        unit = safe_unit(values)
        spread = unit * (values / unit).std(axis=0, ddof=1)
        # Student's t makes two standard errors a 95% interval, though few numbers estimate them.
        errors = spread * stdtrit(_REPLICATES - 1, 0.97725) / 2
        errors = np.hypot(errors / _REPLICATES**0.5, shifts.mean(axis=0))  # A shift is a guess.
        return Solution(values.mean(axis=0), base_values, replicates[0].predictions, errors)

    def _replicate(self, rows: "_Rows", number: int, pairs: bool, workers: Any) -> Solution:
        of_column, n_groups = self.problem.groups.of_column, len(self.problem.groups)
        draws = np.arange(self._n_pairs) + number * self._n_pairs
        joined, parts = of_column == SKIPPED, []
        for stage in self._stages:
            budget = self._budget and self._budget * len(stage) // n_groups
            seed = self.problem.seed + number
            of_stage = _StageGame(rows, draws, stage, joined)
            parts.append(solve(of_stage, budget, seed, pairs=pairs, workers=workers))
            joined = joined | np.isin(of_column, stage)
        values = np.concatenate([part.values for part in parts], axis=1)
        values = values[:, np.argsort(np.concatenate(self._stages))]
        return Solution(values, parts[0].base_values, parts[-1].predictions)


def _n_draws(evals: int, n_groups: int, n_subsets: int) -> int:
    """Enumerate if that leaves enough draws. If not, more draws help more than more subsets."""
    if evals // n_subsets >= 256:
        return min(evals // n_subsets, 2048)
    return min(evals // (3 * n_groups), max(evals // (16 * n_groups), 512))


class _Rows:
    """Some explained rows, ready to be completed and predicted."""

    def __init__(self, algorithm: DrawingAlgorithm, table: Table) -> None:
        self.algorithm, self.cells = algorithm, algorithm.distribution.cells.with_infinities(table)
        finite = np.where(np.isinf(self.cells), np.nan, self.cells)
        self._known = algorithm.distribution.encode(finite)
        background = algorithm.encoded
        self._pool = background.stack(background.conform(algorithm.model.encode(table)))

    def predict(self, rows: Array, draws: Array, present: Array) -> Array:
        """The mean response over each pair of draws, with the `present` columns kept."""

        def build(batch: slice) -> Table:
            pairs = slice(batch.start // 2, (batch.stop + 1) // 2)
            both = self._complete(rows[pairs], draws[pairs], present[pairs])
            return both.take(slice(batch.start % 2, batch.start % 2 + batch.stop - batch.start))

        responses = self.algorithm.model.predict_built(2 * len(rows), build, self._pool)
        return (responses[::2] + responses[1::2]) / 2

    def _complete(self, rows: Array, draws: Array, present: Array) -> Table:
        algorithm, distribution = self.algorithm, self.algorithm.distribution
        known = np.where(present.take(distribution.columns, axis=1), self._known[rows], np.nan)
        drawn = distribution.mixture.complete(algorithm.ordering, known, algorithm.noise, draws)
        drawn = drawn.reshape(-1, known.shape[1])
        rows, present = rows.repeat(2), present.repeat(2, axis=0)
        own = rows[:, None] + len(algorithm.encoded)  # In the pool, they follow the background.
        chosen = np.where(present, own, distribution.source_rows(drawn))
        table = self._pool.gather(chosen.take(algorithm.model.sources, axis=1))
        if distribution.method != "gaussian":
            return table
        kept = present.take(distribution.numeric, axis=1)
        given = self.cells[:, distribution.numeric][rows]
        numbers = np.where(kept, given, distribution.numbers(drawn))
        return distribution.cells.perturb(table, distribution.numeric, numbers)


@dataclass
class _StageGame(Game):
    """The game of one stage, after the columns in `joined`."""

    rows: _Rows
    draws: Array
    stage: Array
    joined: Array

    def __post_init__(self) -> None:
        self.n_rows, self.n_players = len(self.rows.cells), len(self.stage)
        self.weights = np.full(len(self.draws), 1 / len(self.draws))
        self._offsets = None
        of_column = self.rows.algorithm.problem.groups.of_column
        if not (self.joined | np.isin(of_column, self.stage)).all():
            # Later stages are still drawn. Shift each game so that all have the same full value.
            pairs = np.indices((self.n_rows, len(self.draws))).reshape(2, -1)
            full = self._worth(pairs[0], pairs[1], True).reshape(self.n_rows, len(self.draws), -1)
            self._offsets = full.mean(axis=1, keepdims=True) - full

    def values(self, rows: Array, references: Array, coalitions: Array) -> Array:
        worth = self._worth(rows, references, coalitions)
        return worth if self._offsets is None else worth + self._offsets[rows, references]

    def _worth(self, rows: Array, references: Array, coalitions: Any) -> Array:
        groups = self.rows.algorithm.problem.groups
        everyone = np.zeros((len(rows), len(groups)), dtype=bool)
        everyone[:, self.stage] = coalitions
        present = expand_masks(everyone, groups.of_column) | self.joined
        return self.rows.predict(rows, self.draws[references], present)
