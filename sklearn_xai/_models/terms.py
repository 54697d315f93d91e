"""Sums of terms that each read a few columns, such as monomials or the tables of an additive model.

Averaging some of a term's columns over the background gives another term, of the other columns. A
term of d columns has 2**d such averages, and its Shapley values, interactions and partial
dependences are all weighted sums of them. So these cost rows plus background, not their product.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import combinations, product
from typing import Self

import numpy as np
from scipy import sparse

from sklearn_xai._models.component import Component
from sklearn_xai._utils.batches import TASK_CELLS, batch_size, batches, stop_if_abandoned
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.quadrature import order_chances
from sklearn_xai._utils.types import Array, Rows

UNUSED = -1
"""Fills up the columns of a term that reads fewer than others do."""

_Shares = Iterable[tuple[Array, Array]]
"""Pairs of arrays that give each term a cell of the result, and its weight in that cell."""


class SumOfTerms(Component):
    """An intercept plus terms. It counts as a linear model, whose features are the terms."""

    columns: Array
    """(n_terms, d): the columns that each term reads."""
    intercept: Array

    name = "linear"
    is_quick = True

    @abstractmethod
    def take(self, terms: Array) -> Self:
        """The same with only some terms."""

    @abstractmethod
    def term_values(self, rows: Rows) -> Array:
        """What each term adds to the outputs, (n_terms, n_rows, n_outputs)."""

    @abstractmethod
    def averaged(self, is_kept: Array, background: Rows, weights: Array) -> Self:
        """Each term's mean over the background, as a term of its columns `[:, is_kept]` alone."""

    @property
    def n_outputs(self) -> int:  # type: ignore[override]
        return len(self.intercept)

    def background_size(self, sources: Array) -> float:
        return np.inf

    def shapley_solver(self, group_of: Array, background: Rows, weights: Array) -> "_Averages":
        return _Averages(self, group_of, 0, background, weights)

    def background_means(
        self, group_of: Array, n_groups: int, background: Rows, weights: Array
    ) -> "_Averages":
        return _Averages(self, group_of, n_groups, background, weights)

    def grid_predictor(self, grid: Rows, group_of: Array) -> Callable[[Rows], Array]:
        changing = self._reading(group_of == 0)
        return partial(self._curves, changing, Component.grid_predictor(changing, grid, group_of))

    def predict_permuted(
        self, rows: Rows, predictions: Array, group_of: Array, replacements: Array
    ) -> Array:
        changes = np.empty((*replacements.shape, self.n_outputs))
        for group, chosen in enumerate(replacements):
            changing, alone = self._reading(group_of == group), np.where(group_of == group, 0, -1)
            before = changing.predict(rows)
            after = Component.predict_permuted(changing, rows, before, alone, chosen[None])
            changes[group] = after[0] - before
        return self._add_changes(changes, rows, predictions, group_of, replacements)

    def _reading(self, is_chosen: Array) -> Self:
        """The terms that read any of the chosen columns."""
        return self.take(np.flatnonzero(np.append(is_chosen, False)[self.columns].any(axis=1)))

    def _curves(self, changing: Self, curves: Callable[[Rows], Array], rows: Rows) -> Array:
        return curves(rows) + (self.predict(rows) - changing.predict(rows))[:, None]


class _Averages:
    """All terms, averaged over the background for each choice of the columns that they keep."""

    def __init__(
        self, terms: SumOfTerms, group_of: Array, n_groups: int, background: Rows, weights: Array
    ) -> None:
        self.n_groups, self.intercept = n_groups, terms.intercept
        self.groups = np.append(group_of, -1)[terms.columns]
        self.is_shared = self.groups[:, :, None] == self.groups[:, None]
        # Columns of one group act as one, so only the first of them in a term counts.
        self.is_first = (self.groups >= 0) & ~np.tril(self.is_shared, -1).any(axis=2)
        choices = np.array(list(product([False, True], repeat=terms.columns.shape[1])))
        self.averages = [(kept, terms.averaged(kept, background, weights)) for kept in choices]

    def add_to(self, out: Array, rows: Rows, workers: Workers) -> None:
        n_groups, pairs = out.shape[1], out.ndim == 4
        shares = partial(self._shapley_shares, n_groups, pairs)
        self._add(out.reshape(len(out), -1, out.shape[-1]), rows, shares)

    def dependence(self, rows: Rows, group: int, workers: Workers) -> Array:
        def shares(is_kept: Array) -> _Shares:
            is_match = ((self.groups == group) == is_kept).all(axis=1)
            return [(np.zeros(len(is_match), int), is_match)]

        out = np.tile(self.intercept, (rows.shape[0], 1, 1))
        self._add(out, rows, shares)
        return out[:, 0]

    def redrawn_change(self, rows: Rows) -> Array:
        def shares(is_kept: Array) -> _Shares:
            for place, groups in enumerate(self.groups.T):
                is_redrawn = (self.is_shared[:, place] != is_kept).all(axis=1)
                yield groups, self.is_first[:, place] * (is_redrawn - float(is_kept.all()))

        out = np.zeros((rows.shape[0], self.n_groups, len(self.intercept)))
        self._add(out, rows, shares)
        return out

    def _shapley_shares(
        self, n_groups: int, pairs: bool, is_kept: Array
    ) -> Iterator[tuple[Array, Array]]:
        """The weights of one average, which is a term's worth when just those groups are present.

        It has none in a term where it would split a group, or average a skipped column.
        """
        splits_group = (self.is_shared & (is_kept[:, None] != is_kept)).any(axis=(1, 2))
        averages_skipped = ((self.groups < 0) & ~is_kept).any(axis=1)
        counts = self.is_first & ~(splits_group | averages_skipped)[:, None]
        n_present, n_absent = (counts & is_kept).sum(axis=1), (counts & ~is_kept).sum(axis=1)
        chances = order_chances(len(is_kept))

        def weight(*places: int) -> Array:
            """The chance that the term's other groups come in this order, with a sign."""
            present = is_kept[list(places)].sum()
            absent = len(places) - present
            chance = chances[n_present - present + 2, n_absent - absent + 2]
            return (-1) ** absent * chance * counts[:, list(places)].all(axis=1)

        diagonal = self.groups * (n_groups + 1 if pairs else 1)
        for place in range(len(is_kept)):
            yield diagonal[:, place], weight(place)
        for first, second in combinations(range(len(is_kept) if pairs else 0), 2):
            half = weight(first, second) / 2
            for own, other in [(first, second), (second, first)]:
                yield self.groups[:, own] * n_groups + self.groups[:, other], half
                yield diagonal[:, own], -half

    def _add(self, out: Array, rows: Rows, shares: Callable[[Array], _Shares]) -> None:
        """Add weighted sums of the averages to `out`, which is (rows, cells, outputs)."""
        parts = []
        for is_kept, averaged in self.averages:
            cells, weights = (np.array(each) for each in zip(*shares(is_kept), strict=True))
            is_used = weights != 0
            entries = weights[is_used].astype(np.float64), (cells[is_used], np.nonzero(is_used)[1])
            matrix = sparse.csc_array(entries, (out.shape[1], len(self.groups)))
            if len(terms := np.flatnonzero(is_used.any(axis=0))):
                parts.append((averaged.take(terms), matrix[:, terms]))
        width = max(len(self.groups), rows.shape[1], out.shape[1]) * out.shape[2]
        for block in batches(len(out), batch_size(width, TASK_CELLS, least=4)):
            stop_if_abandoned()
            some = rows[block]
            for averaged, matrix in parts:
                sums = matrix @ averaged.term_values(some).reshape(matrix.shape[1], -1)
                out[block] += sums.reshape(len(sums), -1, out.shape[2]).swapaxes(0, 1)
