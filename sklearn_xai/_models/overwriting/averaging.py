"""The response with columns overwritten, averaged over a background."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_xai._data.background import Background
from sklearn_xai._lazy import Lazy
from sklearn_xai._models.overwriting.base import Encoded, Overwriter
from sklearn_xai._models.overwriting.cores import LinearCore, TreeCore
from sklearn_xai._models.overwriting.structure import StructureOverwriter, TermRows
from sklearn_xai._parallel import Workers
from sklearn_xai._trees.overwriting.dependence import ForkedEnsemble
from sklearn_xai._typing import Array, Rows

_MAX_DONORS = 2048
_ROWS_PER_TASK = 4096
_CHANGES_PER_TASK = 2**20

Members = Sequence[Sequence[int]]
Parts = Iterator[tuple[slice, slice, Array]]
"""An array in pieces, each with its place along the first two axes."""


def crossed_blocks(
    overwriter: Overwriter, rows: Encoded, donors: Encoded, columns: Sequence[int], workers: Workers
) -> Parts:
    """The response (n_rows, n_donors, K) with `columns` from each donor, block by block."""
    for chosen in Workers(1).blocks(len(donors), _MAX_DONORS):
        cross = overwriter.crossing(donors.take(chosen), columns)
        most = overwriter.cells_per_task // (chosen.stop - chosen.start)
        blocks = workers.blocks(len(rows), min(most, _ROWS_PER_TASK), least=max(most // 8, 1))
        results = workers.map(
            cross,
            (rows.take(block) for block in blocks),
            len(blocks),
            label="Overwriting",
            calls_model=overwriter.calls_model,
        )
        yield from ((block, chosen, result) for block, result in zip(blocks, results, strict=True))


class Averages:
    """Means over a background, which lends either the rest of each row or the player."""

    def __init__(self, overwriter: Overwriter, background: Background, players: Members) -> None:
        self.overwriter, self.background, self.players = overwriter, background, players
        self._rows: Lazy[Encoded] = Lazy(pickled=False)

    @staticmethod
    def of(
        overwriter: Overwriter, background: Background, players: Members, rows: Encoded = None
    ) -> "Averages":
        """`rows` is the encoded background, if it is at hand."""
        kind = AdditiveAverages if overwriter.has_cheap_means else Averages
        averages = kind(overwriter, background, players)
        if rows is not None:
            averages._rows.get(lambda: rows)
        return averages

    @property
    def rows(self) -> Encoded:
        return self._rows.get(lambda: self.overwriter.encode(self.background.table))

    def dependence(self, donors: Encoded, player: int, workers: Workers) -> Array:
        """The background's mean response (n_donors, K) with `player` from each donor."""
        columns = self.players[player]
        distinct, kinds = self.overwriter.distinct(donors, columns)
        out = np.zeros((len(distinct), self.overwriter.n_outputs))
        blocks = crossed_blocks(self.overwriter, self.rows, donors.take(distinct), columns, workers)
        for block, chosen, crossed in blocks:
            out[chosen] += np.tensordot(self.background.weights[block], crossed, 1)
        return out[kinds]

    def dependences(self, donors: Encoded, workers: Workers) -> Iterator[Array]:
        """`dependence` for each player in turn."""
        players = range(len(self.players))
        return workers.map_outer(self.dependence, donors, players, label="Partial dependence")

    def redrawn_change(self, rows: Encoded, workers: Workers) -> Array:
        """Each row's mean change (n, p, K) when a player comes from the background."""
        out = np.empty((len(rows), len(self.players), self.overwriter.n_outputs))
        for block, players, change in self._redrawn_parts(rows, workers):
            out[block, players] = change
        return out

    def redrawn_size(self, rows: Encoded, weights: Array, power: int, workers: Workers) -> Array:
        """Each player's mean of `|redrawn_change| ** power`, over the rows and outputs."""
        out = np.zeros(len(self.players))
        for block, players, change in self._redrawn_parts(rows, workers):
            out[players] += weights[block] @ (np.abs(change) ** power).mean(axis=2)
        return out

    def _redrawn_parts(self, rows: Encoded, workers: Workers) -> Parts:
        predicted = rows, self.overwriter.predict(rows)
        changes = workers.map_outer(self._redraw, predicted, self.players, label="Redrawing")
        return ((slice(None), slice(j, j + 1), part[:, None]) for j, part in enumerate(changes))

    def _redraw(
        self, predicted: tuple[Encoded, Array], columns: Sequence[int], workers: Workers
    ) -> Array:
        rows, predictions = predicted
        distinct, kinds = self.overwriter.distinct(self.rows, columns)
        donors, weights = self.rows.take(distinct), np.bincount(kinds, self.background.weights)
        out = np.zeros(predictions.shape)
        blocks = crossed_blocks(self.overwriter, rows, donors, columns, workers)
        for block, chosen, crossed in blocks:
            out[block] += weights[chosen] @ (crossed - predictions[block, None])
        return out


class AdditiveAverages(Averages):
    """Without a link, each term sums up the background once."""

    overwriter: StructureOverwriter

    def __init__(self, overwriter: Overwriter, background: Background, players: Members) -> None:
        super().__init__(overwriter, background, players)
        self._terms: Lazy[list[Any]] = Lazy(pickled=False)

    def dependence(self, donors: TermRows, player: int, workers: Workers) -> Array:
        terms = self._terms.get(self._summarise)
        parts = (t.dependence(x, player, workers) for t, x in zip(terms, donors.parts, strict=True))
        return self.overwriter.total(parts) + self.overwriter.structure.offsets

    def dependences(self, donors: TermRows, workers: Workers) -> Iterator[Array]:
        return super().dependences(TermRows(list(map(_by_column, donors.parts))), workers)

    def _redrawn_parts(self, rows: TermRows, workers: Workers) -> Parts:
        width = len(self.players) * self.overwriter.n_outputs
        most = min(max(_CHANGES_PER_TASK // width, 16), _ROWS_PER_TASK)
        blocks = workers.blocks(len(rows), most, least=256)
        functions = [term.redrawing() for term in self._terms.get(self._summarise)]
        work = partial(self.overwriter.total_of, functions)
        parts = workers.map(work, map(rows.take, blocks), len(blocks), label="Redrawing")
        return ((block, slice(None), part) for block, part in zip(blocks, parts, strict=True))

    def _summarise(self) -> list[Any]:
        labels, weights = self.overwriter.labels(self.players), self.background.weights
        kinds: dict[type, Callable[..., Any]] = {TreeCore: _TreeMeans, LinearCore: _LinearMeans}
        return [
            kinds[type(core)](core, rows, weights, player_of, len(self.players))
            for core, rows, player_of in zip(
                self.overwriter.cores, self.rows.parts, labels, strict=True
            )
        ]


class _LinearMeans:
    def __init__(
        self, core: LinearCore, rows: Rows, weights: Array, player_of: Array, n_players: int
    ) -> None:
        self.core, self.player_of, self.n_players = core, player_of, n_players
        mean_row = (weights @ rows)[None]
        self.mean = core.core.predict(mean_row)
        self.mean_effects = core.effects(mean_row, player_of, n_players)

    def dependence(self, donors: Rows, player: int, workers: Workers) -> Array:
        effect = self.core.effect(donors, self.player_of == player)
        return effect - self.mean_effects[:, player] + self.mean

    def redrawing(self) -> Callable[[Rows], Array]:
        return self._redrawn_change

    def _redrawn_change(self, rows: Rows) -> Array:
        return self.mean_effects - self.core.effects(rows, self.player_of, self.n_players)


class _TreeMeans:
    def __init__(
        self, core: TreeCore, rows: Rows, weights: Array, player_of: Array, n_players: int
    ) -> None:
        self.forked = ForkedEnsemble(core.core, player_of, n_players)
        self.rows, self.weights = rows, weights
        self._as_rows: Lazy[tuple[Array, Array, Array]] = Lazy()
        self._as_donors: Lazy[Array] = Lazy()

    def dependence(self, donors: Rows, player: int, workers: Workers) -> Array:
        arriving, own, mean = self._as_rows.get(lambda: self._weigh_rows(workers))
        return self.forked.mean_change(arriving, own, donors, player) + mean

    def redrawing(self) -> Callable[[Rows], Array]:
        return partial(self.forked.redrawn_change, self._as_donors.get(self._weigh_donors))

    def _weigh_donors(self) -> Array:
        return self.forked.weigh_donors(_by_column(self.rows), self.weights)

    def _weigh_rows(self, workers: Workers) -> tuple[Array, Array, Array]:
        blocks = Workers(1).blocks(len(self.weights), _ROWS_PER_TASK)  # Sums ignore n_jobs.
        items = ((self.rows[block], self.weights[block]) for block in blocks)
        parts = workers.map(partial(_weigh, self.forked), items, len(blocks), label="Background")
        arriving, own = next(parts)
        for more_arriving, more_own in parts:
            arriving, own = arriving + more_arriving, own + more_own
        return arriving, own, self.forked.mean_output(own)


def _by_column(rows: Rows) -> Rows:
    """Finding one column of a CSR matrix reads them all."""
    return rows.tocsc() if sparse.issparse(rows) else rows


def _weigh(forked: ForkedEnsemble, item: tuple[Rows, Array]) -> tuple[Array, Array]:
    return forked.weigh_rows(*item)
