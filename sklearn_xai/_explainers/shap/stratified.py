"""Sampled SHAP values against a large background. `_shapley.strata` describes the estimator."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sklearn_xai._data.background import order_by_prediction
from sklearn_xai._data.groups import SKIPPED
from sklearn_xai._data.table import Table
from sklearn_xai._explainers.shap.base import Algorithm, Problem
from sklearn_xai._explainers.shap.controls import ControlledModel, has_cheap_margins
from sklearn_xai._models.fitted import CHECKED_ROWS
from sklearn_xai._models.mixer import Mixer, Mixes
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._shapley.game import Solution
from sklearn_xai._shapley.orders import Orders
from sklearn_xai._shapley.solve import check_budget
from sklearn_xai._shapley.strata import Estimate, Strata, estimate
from sklearn_xai._utils.batches import BATCH_CELLS, batch_size, batches, gather, in_batches
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array

_MOST_GROUPS = 1000
_MOST_SPARSE_COLUMNS = 100
_TOLERANCE = 0.035
"""By default a row is sampled until its standard errors are this share of its values, in norm."""
_LEAST_DRAWS = 10
_MOST_STRATA = 8
_LEAST_ROUNDS = 8
"""There are only as many strata as can get this many draws each."""
_FIRST_ROUNDS = 16
_N_STAGES = 3
_LEAST_DRAWS_FOR_SURROGATES = 32


def default_evaluations(n_groups: int) -> int:
    """The most model rows that one explained row takes by default."""
    return max(10_000, 300 * n_groups)


def is_too_wide(table: Table, n_groups: int) -> bool:
    """Whether to use a small background instead, whose algorithm is fast on sparse rows."""
    return n_groups > _MOST_GROUPS or (table.is_sparse and table.n_columns > _MOST_SPARSE_COLUMNS)


class _Block(NamedTuple):
    """The rows of one task, with what is cheaper to work out for many tasks at once."""

    rows: Table
    known: Array
    """The controls' exact Shapley values."""
    codes: Array
    """Integers that equal the `background_codes` where the cells are equal."""
    background_codes: Array


@dataclass
class _Sample:
    """The draws of one explained row. They come in rounds, with one draw from each stratum."""

    row: int
    rng: np.random.Generator
    budget: int
    """How many model rows are left."""
    n_wanted: int
    """How many rounds to draw next."""
    gains: list[Array] = field(default_factory=list)


class _Draws(NamedTuple):
    sample: _Sample
    references: Array
    orders: Orders


class StratifiedAlgorithm(Algorithm):
    """Each row draws its own background rows and orders, as many as its precision needs."""

    name = "kernel"

    def __init__(self, problem: Problem, model: ParsedModel) -> None:
        background, groups = problem.background, problem.groups
        if problem.max_evals is not None:  # The background's size does not add to the cost.
            check_budget(len(groups), _LEAST_DRAWS, problem.max_evals - 1)
        self._problem, self._has_skipped = problem, bool(SKIPPED in groups.of_column)
        # The budget leaves out the row's own prediction, and those that check the model.
        self._budget = (problem.max_evals or default_evaluations(len(groups))) - 1 - CHECKED_ROWS
        self._draw_cost = max(2 * len(groups) - 2 + self._has_skipped, 1)
        mixer = Mixer(model, background.table, groups.of_column)
        if problem.is_rough and has_cheap_margins(mixer):
            self._budget = max(self._budget // 3, min(self._budget, _LEAST_DRAWS * self._draw_cost))
        n_draws = self._budget // self._draw_cost

        of_background = mixer.predict(None)
        predictions = of_background[0]
        self._mean = background.weights @ predictions
        n_strata = int(np.clip(n_draws // _LEAST_ROUNDS, 1, _MOST_STRATA))
        order = order_by_prediction(predictions)
        self._strata = Strata(order, predictions, background.weights, n_strata)
        may_train_surrogates = n_draws >= _LEAST_DRAWS_FOR_SURROGATES and not problem.is_rough
        self._model = ControlledModel(
            problem, mixer, of_background, self._strata, may_train_surrogates
        )
        with_controls = self._model.of_background
        self._cells_per_mix = 2 + 2 * with_controls.shape[1] + len(groups) / 8
        # `_new_sample` makes each row's seed from its outputs, standardised by these.
        self._centres = background.weights @ with_controls
        deviations = background.weights @ np.abs(with_controls - self._centres)
        deviations += 1e-6 * np.abs(self._centres)  # Rounding alone must not change a row's seed.
        self._deviations = np.where(deviations > 0, deviations, 1)

    def mean_output(self) -> Array:
        return self._mean

    def solve(self, table: Table, workers: Workers, pairs: bool = False) -> Solution:
        size = batch_size(self._budget * self._cells_per_mix, BATCH_CELLS)
        blocks = workers.blocks(len(table), size)
        items = self._prepare_blocks(table, blocks)
        solve = self._solve_block
        parts = workers.map(solve, items, len(blocks), label=self.label, calls_model=True)
        return Solution(**gather(blocks, (part._asdict() for part in parts)))

    def _prepare_blocks(self, table: Table, blocks: list[slice]) -> Iterator[_Block]:
        background, n_controls = self._problem.background.table, self._model.of_background.shape[1]
        cells = blocks[0].stop * len(self._strata) * table.n_columns * n_controls
        for some in batches(len(blocks), batch_size(cells, BATCH_CELLS)):
            start, stop = blocks[some][0].start, blocks[some][-1].stop
            rows = table.take(slice(start, stop))
            known = self._model.known_values(rows)
            codes = background.stack(background.conform(rows)).all_codes()
            of_background, of_rows = np.split(codes, [len(background)])
            for block in blocks[some]:
                own = slice(block.start - start, block.stop - start)
                yield _Block(rows.take(own), known[own], of_rows[own], of_background)

    def _solve_block(self, block: _Block) -> Solution:
        """Sample in stages, each of which evaluates the draws of all rows together."""
        of_rows = self._model.predict(block.rows)
        predictions = of_rows[:, : len(self._mean)]
        samples = [self._new_sample(*each) for each in enumerate(of_rows)]
        estimates: dict[int, Estimate] = {}
        for _ in range(_N_STAGES):
            drawn = [self._draw(sample, block) for sample in samples if sample.n_wanted]
            drawn = [draws for draws in drawn if len(draws.references)]
            if not drawn:
                break
            self._evaluate(drawn, block.rows, of_rows)
            for sample, _, _ in drawn:
                row, gains = sample.row, np.concatenate(sample.gains)
                total = predictions[row] - self._mean
                estimates[row] = estimate(gains, block.known[row], self._strata.weights, total)
                sample.n_wanted = self._rounds_lacking(estimates[row], len(gains))

        values, variances, spread, units = map(np.array, zip(*estimates.values(), strict=True))
        # Where `fit` has kept only a sample of its rows, that adds to the error.
        n_kept = len(self._problem.background)
        variances += spread * (1 / n_kept - 1 / (self._problem.n_given or n_kept))
        values, errors = units[:, None, None] * values, units[:, None, None] * np.sqrt(variances)
        # The last value is that of the skipped features, which belongs in the base value.
        base_values = self._mean + self._has_skipped * values[:, -1]
        return Solution(values[:, :-1], base_values, predictions, errors[:, :-1])

    def _new_sample(self, row: int, outputs: Array) -> _Sample:
        """Rows get different draws, so that their errors average out in a mean or a plot.

        The seed is the rounded `outputs`, which neither the row's place nor its dtypes affect. They
        include the controls', which tell apart rows with the same prediction, such as a label.
        """
        # Adding π keeps round numbers away from the edges at which the floor changes.
        steps = 256 * (outputs - self._centres) / self._deviations + np.pi
        seed = np.floor(steps.clip(-1e9, 1e9)).astype(np.int64) % 2**32
        rng = np.random.default_rng([self._problem.seed, *seed])
        return _Sample(row, rng, self._budget, _FIRST_ROUNDS)

    def _rounds_lacking(self, found: Estimate, n_rounds: int) -> int:
        """How many more rounds would reach `_TOLERANCE`, with a margin of 10%."""
        if self._problem.max_evals is not None:  # A budget that the user has set is spent in full.
            return self._budget
        ratio = found.variances.sum() / (_TOLERANCE**2 * np.sum(found.values**2) + 1e-200)
        return int(min(1.1 * ratio - 1, 1e6) * n_rounds) + 1 if ratio > 1.1 else 0

    def _draw(self, sample: _Sample, block: _Block) -> _Draws:
        """The next rounds that a sample wants, as far as its budget allows."""
        n_strata, groups = len(self._strata), self._problem.groups
        # A feature in which two rows agree costs nothing, so more rounds than planned may fit.
        most = max(4 * sample.budget // (self._draw_cost * n_strata), 1)
        references = self._strata.draw(min(sample.n_wanted, most), sample.rng).ravel()
        draws, columns = np.nonzero(block.background_codes[references] != block.codes[sample.row])
        is_active = np.zeros((len(references), len(groups) + 1), dtype=bool)
        is_active[draws, groups.of_column[columns]] = True
        orders = Orders.draw(is_active[:, :-1].copy(), self._has_skipped, sample.rng)

        spent = np.append(0, orders.costs.reshape(-1, n_strata).sum(axis=1).cumsum())
        n_rounds = spent.searchsorted(sample.budget, "right") - 1
        sample.budget -= int(spent[n_rounds])
        sample.n_wanted = 0
        kept = slice(n_rounds * n_strata)
        return _Draws(sample, references[kept], orders.take(kept))

    def _evaluate(self, drawn: list[_Draws], rows: Table, of_rows: Array) -> None:
        """Evaluate the draws, and add their gains to their samples."""
        counts = [len(draws.references) for draws in drawn]
        row_of = np.repeat([draws.sample.row for draws in drawn], counts)
        references = np.concatenate([draws.references for draws in drawn])
        orders = Orders.join([draws.orders for draws in drawn])

        def gains_of(batch: slice) -> Array:
            some = orders.take(batch)
            used, second = np.unique(references[batch], return_inverse=True)
            first, second = (at.repeat(some.costs) for at in (row_of[batch] + len(used), second))
            mixes = Mixes(used, first, second, some.coalitions())
            values = self._model.predict(rows, mixes) if len(first) else of_rows[:0]
            of_references = self._model.of_background[references[batch]]
            return some.gains(values, of_references, of_rows[row_of[batch]])

        size = batch_size(self._draw_cost * self._cells_per_mix, BATCH_CELLS)
        gains = np.split(in_batches(gains_of, len(row_of), size), np.cumsum(counts)[:-1])
        numbers = self._model.standardised(rows)
        for (sample, references, orders), own in zip(drawn, gains, strict=True):
            errors = self._model.network_errors(numbers[sample.row], references, orders, sample.rng)
            both = np.concatenate([own, errors], axis=2)
            sample.gains.append(both.reshape(-1, len(self._strata), *both.shape[1:]))
