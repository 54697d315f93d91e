"""Estimating SAGE values by multilevel Monte Carlo (Giles, Acta Numerica, 2015).

A draw takes a row, an order of the features and some background rows, the references. It reveals
the row's features in that order and in reverse, and credits each with the fall in the loss of the
references' mean prediction.

The loss of a mean over few references is too high on average. So the first level has many draws
with few references, and each further level has fewer draws with four times as many. Those measure
only what the larger set changes, compared with its own quarters. The levels add up to the value
for the largest set. If that is not the whole background, the last level is scaled up to cover the
rest of the bias, which falls as one over the number of references.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import comb

from sklearn_xai._explainers.sage.losses import RowLoss
from sklearn_xai._shapley.orders import Orders
from sklearn_xai._utils.batches import TASK_CELLS, batch_size, batches, gather
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array

_RATIO = 4
_FEWEST_REFERENCES = 2
_FEWEST_DRAWS = 12
"""A level that cannot have this many draws is left out, as its error could not be estimated."""
_FEWEST_ORDERS = 1000
"""The first level takes more references only once it has at least this many draws."""
_PULL = 0.1


class Term(NamedTuple):
    """A model whose values are added or subtracted."""

    sign: float
    of_rows: Array
    """Its outputs for the rows of the pool."""
    mixed: Callable[[Array, Array, Array], Array]
    """A function like `AdditiveModel.mixed`."""


class Estimate(NamedTuple):
    values: Array
    """(n_rows, n_groups), whose weighted mean is the estimate."""
    deviations: Array
    """(m, n_groups), whose squares add up to the estimate's Monte Carlo variance."""


class _Level(NamedTuple):
    n_draws: int
    size: int
    """How many references a draw has."""
    coarse_size: int
    """That of the level before, or 0."""
    factor: float


@dataclass(frozen=True)
class Sampler:
    """The scored rows are the first of a pool, and `references` are positions in that pool."""

    loss: RowLoss
    weights: Array
    references: Array
    """In random order."""
    reference_weights: Array
    n_groups: int
    workers: Workers
    is_smooth: bool = True
    """False if the loss may jump, as the log loss does at a probability of zero. Then the later
    levels are no less noisy than the first, and their bias does not fall as expected."""

    def estimate(
        self,
        terms: Sequence[Term],
        n_evals: int,
        rng: np.random.Generator,
        rates: Array,
        counts: Array,
    ) -> Estimate:
        """What some rows add to the values of a sum of models, from `n_evals` predictions of each.

        A row is drawn in proportion to its weight times its rate. It adds nothing if that is zero,
        or if it is not among those that the mask `counts`.
        """
        candidates, chances = np.flatnonzero(rates), self.weights * rates / (self.weights @ rates)
        targets, mass = self.loss.targets[candidates], self.weights[candidates].sum()
        values, deviations = np.zeros((len(self.weights), self.n_groups)), []
        for level in self._levels(n_evals // (2 * self.n_groups - 1), len(candidates)):
            # Neighbouring draws have the same row or a similar target, so their difference shows
            # the error that such an evenly spread sample has.
            order = candidates[np.lexsort((rng.random(len(candidates)), *targets.T))]
            rows = order[_systematic(chances[order], level.n_draws, rng.random())]
            cells = level.size * 2 * self.n_groups * 4 * targets.shape[1] + 4 * self.n_groups**2
            blocks = batches(level.n_draws, batch_size(cells, TASK_CELLS))
            tasks = self._tasks(rows, blocks, rng)
            work = partial(self._gains, terms, level)
            parts = self.workers.map(work, tasks, len(blocks), label="SAGE", calls_model=True)
            scales = level.factor * counts[rows] * self.weights[rows] / chances[rows] / len(rows)
            gains = gather(blocks, parts) * scales[:, None]
            values[candidates] += gains.sum(axis=0) / mass
            centred = gains - gains.mean(axis=0)
            np.add.at(values, rows, centred / self.weights[rows, None])
            if level.coarse_size:  # Its few draws would make too few pairs.
                deviations.append(centred * np.sqrt(len(rows) / (len(rows) - 1)))
            else:
                deviations.append(gains[::2] - gains[1::2])
            if level.factor > 1 and not self.is_smooth:  # The bias left may be as large again.
                deviations.append(gains.sum(axis=0, keepdims=True))
        return Estimate(values, np.vstack(deviations))

    def enumerated(self, term: Term) -> Array:
        """The exact values (n_rows, n_groups), from every subset of groups and every reference."""
        n_rows, n_groups = len(self.weights), self.n_groups
        masks = (np.arange(2**n_groups)[:, None] >> np.arange(n_groups) & 1).astype(bool)
        sizes = masks.sum(axis=1, keepdims=True)
        shapley = 1 / (n_groups * comb(n_groups - 1, sizes - masks))
        cells = len(self.references) * len(masks) * 4 * term.of_rows.shape[1]
        blocks = batches(n_rows, batch_size(cells, TASK_CELLS))
        work = partial(self._losses_of_subsets, term, masks)
        parts = self.workers.map(work, blocks, len(blocks), label="SAGE", calls_model=True)
        losses = gather(blocks, parts)
        falls = (losses[:, np.arange(len(masks)) & ~(1 << j)] - losses for j in range(n_groups))
        return np.column_stack([fall @ shapley[:, j] for j, fall in enumerate(falls)])

    def _losses_of_subsets(self, term: Term, masks: Array, block: slice) -> Array:
        rows = np.arange(block.start, block.stop)
        references, each = (
            np.tile(self.references, (len(rows), 1)),
            np.tile(masks, (len(rows), 1, 1)),
        )
        means = np.einsum("b,nbck->nck", self.reference_weights, term.mixed(rows, references, each))
        return self.loss.take(rows)(means)

    def _levels(self, n_pairs: int, n_rows: int) -> list[_Level]:
        """Share out the pairs of a row and a reference among the levels."""
        n_references, growth = len(self.references), 0.5 if self.is_smooth else 1.5
        sizes = [max(n_pairs // (4 * max(n_rows, _FEWEST_ORDERS)), _FEWEST_REFERENCES)]
        while 2 * sizes[-1] < n_references:
            costs = growth ** np.arange(len(sizes) + 1)
            is_affordable = n_pairs * costs[-1] / costs.sum() >= _FEWEST_DRAWS * _RATIO * sizes[-1]
            if len(sizes) > 1 and not is_affordable:
                break
            sizes.append(_RATIO * sizes[-1])
        is_all_needed = not self.is_smooth and n_pairs >= 2 * _FEWEST_DRAWS * n_references
        if 2 * sizes[-1] >= n_references or is_all_needed:
            sizes[-1] = n_references
        shares = growth ** np.arange(len(sizes))
        levels = []
        for size, coarse, share in zip(sizes, [0, *sizes], shares / shares.sum(), strict=False):
            n_draws = max(int(share * n_pairs / size), _FEWEST_DRAWS)
            n_draws -= n_draws % (2 * n_rows if n_draws >= 2 * n_rows else 2)
            factor = 1.0
            if coarse and size == sizes[-1]:
                factor = (1 / coarse - 1 / n_references) / (1 / coarse - 1 / size)
            levels.append(_Level(n_draws, size, coarse, factor))
        return levels

    def _tasks(
        self, rows: Array, blocks: list[slice], rng: np.random.Generator
    ) -> Iterator[tuple[Array, Array, Orders]]:
        """Each block's rows, offsets and orders. They are drawn first, so blocks do not matter."""
        offsets = rng.random(len(rows))
        orders = Orders.draw(np.ones((len(rows), self.n_groups), dtype=bool), True, rng)
        return ((rows[block], offsets[block], orders.take(block)) for block in blocks)

    def _gains(
        self, terms: Sequence[Term], level: _Level, task: tuple[Array, Array, Orders]
    ) -> Array:
        """What each draw adds to each group's value at this level, (n_draws, n_groups)."""
        rows, offsets, orders = task
        n_draws, loss = len(rows), self.loss.take(rows)
        references, averaging = self._reference_sets(level, offsets)
        n_sets = averaging.shape[1]
        masks = orders.coalitions().reshape(n_draws, -1, self.n_groups)
        losses, of_rows = np.zeros((n_draws, n_sets, masks.shape[1])), np.zeros((n_draws, 1))
        for term in terms:
            own = term.of_rows[rows, None]
            outputs = term.mixed(rows, references, masks).reshape(n_draws, level.size, -1)
            means = (averaging @ outputs).reshape(*losses.shape, -1)
            if loss.is_probability:
                # A few references may all give the true class no chance, which would make the log
                # loss explode. A pull towards the row's own prediction, which fades as the bias
                # does, prevents that.
                sizes = np.array([level.size] + [level.coarse_size] * (n_sets - 1))
                pull = _PULL * (1 / sizes - 1 / len(self.references))
                means += pull[:, None, None] * (own[:, None] - means)
            of_means = loss(means.reshape(n_draws, -1, own.shape[2]))
            losses += term.sign * of_means.reshape(losses.shape)
            of_rows += term.sign * loss(own)
        if level.coarse_size:
            change, of_rows = losses[:, 0] - losses[:, 1:].mean(axis=1), 0 * of_rows
        else:
            change = losses[:, 0]
        return -orders.gains(change.reshape(-1, 1), of_rows, of_rows)[:, :-1, 0]

    def _reference_sets(self, level: _Level, offsets: Array) -> tuple[Array, Array]:
        """Each draw's references (n, B), and weights (n, n_sets, B) that average sets of them.

        The first set is all of them. Any others are distributed as the level before draws its own.
        """
        size, coarse_size, weights = level.size, level.coarse_size, self.reference_weights
        n_draws, n_coarse = len(offsets), _RATIO if coarse_size else 0
        averaging = np.zeros((n_draws, 1 + n_coarse, size))
        if size < len(weights):
            averaging[:, 0] = 1 / size
            for part in range(n_coarse):
                averaging[:, 1 + part, part::_RATIO] = 1 / coarse_size
            return self.references[_systematic(weights, size, offsets[:, None])], averaging
        averaging[:, 0] = weights
        for part in range(n_coarse):
            chosen = _systematic(weights, coarse_size, (offsets[:, None] + part) / _RATIO)
            np.add.at(
                averaging[:, 1 + part], (np.arange(n_draws)[:, None], chosen), 1 / coarse_size
            )
        return np.broadcast_to(self.references, (n_draws, size)), averaging


def _systematic(weights: Array, size: int, offsets: Array | float) -> Array:
    """Positions at even steps along the cumulative weights. A heavy one is taken several times."""
    return weights.cumsum()[:-1].searchsorted((np.arange(size) + offsets) / size, side="right")
