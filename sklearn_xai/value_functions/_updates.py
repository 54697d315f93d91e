"""Shapley flow: a change from a background row to the explained one, sent down a graph.

A changed node tells its children in a random order, and each passes the news on before the next
one hears it. So every visit to a node is a Shapley game among its outgoing edges, and an edge's
credit is what it gets in all of them.

A node's value is an array (batch, 1 + its columns): the row of the pool whose cells it starts
from, and then how far its causes have moved each of them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.table import Table
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._utils.quadrature import order_chances
from sklearn_xai._utils.types import Array
from sklearn_xai.value_functions._cells import Cells
from sklearn_xai.value_functions._graph import Graph, Mechanism

START, MODEL = -1, -2
Edge = tuple[int, int]


@dataclass(frozen=True)
class System:
    graph: Graph
    mechanisms: dict[int, Mechanism]
    groups: FeatureGroups
    cells: Cells
    model: ParsedModel

    @property
    def edges(self) -> list[Edge]:
        """Those from the start, those into the model, and then the graph's own."""
        nodes = range(len(self.groups))
        inner = [(cause, effect) for cause, effect in self.graph.edges]
        return [(START, node) for node in nodes] + [(node, MODEL) for node in nodes] + inner

    def children(self, node: int) -> list[int]:
        return (
            list(range(len(self.groups))) if node == START else [*self.graph.effects[node], MODEL]
        )

    def n_states(self, exact: bool) -> int:
        """The model rows that one row takes against one background row, in all or one order."""
        counts = {MODEL: 0}
        for node in [*reversed(self.graph.order), START]:
            children = self.children(node)
            d, below = len(children), sum(counts[child] for child in children)
            count = 2**d + 2 ** (d - 1) * below if exact else d + 1 + below
            counts[node] = count if d > 1 or node == START else 0
        return counts[START]


class _State(NamedTuple):
    """A batch of moments in the updates."""

    pairs: Array
    values: dict[int, Array]
    held: dict[Edge, Array]
    """What is seen along the edges of the nodes that are still telling their children."""

    def take(self, rows: Array) -> "_State":
        values = {node: value[rows] for node, value in self.values.items()}
        return _State(self.pairs[rows], values, {e: value[rows] for e, value in self.held.items()})

    def seen(self, cause: int, effect: int) -> Array:
        return self.held[cause, effect] if (cause, effect) in self.held else self.values[cause]


class Updates:
    """The credit (pairs, edges, K) of pairs of an explained row and a reference in the pool.

    With `orders`, each pair follows one random order: those numbered 2i and 2i + 1 are opposite.
    """

    def __init__(
        self,
        system: System,
        pool: Table,
        rows: Array,
        references: Array,
        orders: Array | None,
        seed: int,
    ) -> None:
        self._system, self._pool, self._rows, self._orders = system, pool, rows, orders
        self._cells, self._seeds = system.cells(pool), np.random.SeedSequence(seed)
        self._expected = {
            node: mechanism(
                pool,
                np.indices((len(pool), len(mechanism.inputs)))[0],
                self._cells[:, mechanism.inputs],
            )
            for node, mechanism in system.mechanisms.items()
        }
        self._moved = np.array([j for m in system.mechanisms.values() for j in m.columns], np.intp)
        self._numbers = {j: pool.numbers(j) for j in self._moved}
        self._places = {edge: place for place, edge in enumerate(system.edges)}
        self.credit = np.zeros((len(rows), len(self._places), system.model.n_outputs))
        state = _State(np.arange(len(rows)), {}, {})
        self._visit(START, state, references[:, None], rows[:, None], np.ones(len(rows)))

    def _visit(self, node: int, state: _State, old: Array, new: Array, weights: Array) -> None:
        children, n = self._system.children(node), len(weights)
        told, steps = self._design(len(children), state.pairs)
        batch = np.arange(n).repeat(told.shape[1])
        state = state.take(batch)
        for child, knows in zip(children, told.reshape(len(batch), -1).T, strict=True):
            state.held[node, child] = np.where(knows[:, None], new[batch], old[batch])
        self._settle(node, state)
        outputs = self._predict(state)
        for child, (before, after, chances) in zip(children, steps, strict=True):
            shares = (weights[:, None] * chances).ravel()
            gains = shares[:, None] * (outputs[after] - outputs[before])
            edges = [(node, child)]
            if child != MODEL and self._system.graph.effects[child]:
                value = state.values[child]
                self._visit(child, state.take(before), value[before], value[after], shares)
            elif child != MODEL:
                edges.append((child, MODEL))
            for edge in edges:
                np.add.at(self.credit[:, self._places[edge]], state.pairs[before], gains)

    def _design(self, d: int, pairs: Array) -> tuple[Array, list[tuple[Array, Array, Array]]]:
        """Which children know (batch, coalitions, d); and for each child, the moments before and
        after it is told, with their chances."""
        if self._orders is None:
            numbers = np.arange(2**d)
            told = (numbers[:, None] >> np.arange(d)) & 1 == 1
            starts, steps = 2**d * np.arange(len(pairs))[:, None], []
            for child in range(d):
                without = numbers[~told[:, child]]
                sizes, before = told[without].sum(axis=1), (starts + without).ravel()
                steps.append(
                    (before, before + 2**child, order_chances(d)[sizes + 2, d - sizes + 1])
                )
            return np.broadcast_to(told, (len(pairs), *told.shape)), steps
        orders = self._orders[pairs]
        keys = np.random.default_rng(self._seeds.spawn(1)[0]).random((orders.max() // 2 + 1, d))
        ranks = (keys[orders // 2] * (-1) ** orders[:, None]).argsort(axis=1).argsort(axis=1)
        moments = ranks.T + (d + 1) * np.arange(len(pairs))
        told = ranks[:, None] < np.arange(d + 1)[:, None]
        return told, [(before, before + 1, np.ones(1)) for before in moments]

    def _settle(self, changed: int, state: _State) -> None:
        """Recompute what lies downstream of a node."""
        system, stale = self._system, {changed}
        for node in system.graph.order:
            causes = system.graph.causes[node]
            if changed == START or stale.intersection(causes):
                stale.add(node)
                own = state.held[START, node]
                value = np.zeros((len(own), 1 + len(system.groups.members[node])))
                value[:, :1] = own
                if causes:
                    self._move(node, value, [state.seen(cause, node) for cause in causes])
                state.values[node] = value

    def _move(self, node: int, value: Array, causes: list[Array]) -> None:
        """A cell keeps its own noise, and moves as much as its expectation does."""
        mechanism, own = self._system.mechanisms[node], value[:, 0].astype(np.intp)
        replacements, shifts = _unpack(causes)
        moved = ((replacements != own[:, None]) | (shifts != 0)).any(axis=1)
        if moved.any():
            inputs = self._cells[replacements[moved], mechanism.inputs] + shifts[moved]
            shift = (
                mechanism(self._pool, replacements[moved], inputs)
                - self._expected[node][own[moved]]
            )
            value[moved, 1:] = np.where(np.isfinite(shift), shift, 0)

    def _predict(self, state: _State) -> Array:
        system, members = self._system, self._system.groups.members
        columns = np.concatenate(members)
        replacements = self._rows[state.pairs, None].repeat(self._pool.n_columns, axis=1)
        shifts = np.zeros(replacements.shape)
        seen = [state.seen(node, MODEL) for node in range(len(members))]
        replacements[:, columns], shifts[:, columns] = _unpack(seen)

        def build(some: slice) -> Table:
            table = self._pool.gather(replacements[some])
            numbers = [
                self._numbers[j][replacements[some, j]] + shifts[some, j] for j in self._moved
            ]
            return (
                system.cells.perturb(table, self._moved, np.array(numbers).T) if numbers else table
            )

        return system.model.predict_built(len(replacements), build, self._pool)


def _unpack(values: list[Array]) -> tuple[Array, Array]:
    """The pool's row and the shift for each column of some nodes."""
    replacements = np.hstack([value[:, :1].repeat(value.shape[1] - 1, axis=1) for value in values])
    return replacements.astype(np.intp), np.hstack([value[:, 1:] for value in values])
