"""The law of LIME's samples: each player takes its values from a background row of its own."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from sklearn_xai._data.background import Background
from sklearn_xai._data.bins import Intervals, Levels, numeric_columns, read_columns
from sklearn_xai._data.players import Players
from sklearn_xai._data.table import Table
from sklearn_xai._typing import Array


class Coded(NamedTuple):
    """Rows as the surrogate's features see them."""

    codes: Array
    """int32 (n_players, n_rows): each player's bin."""
    scores: Array
    """(n_continuous, n_rows): standard deviations from the mean, or NaN."""

    def take(self, rows: Array | slice) -> "Coded":
        return Coded(self.codes[:, rows], self.scores[:, rows])


@dataclass(frozen=True)
class Marginal:
    """One player's bins, and the background rows in each."""

    columns: list[int]
    cuts: list[Intervals | Levels]
    """For each column."""
    cells: dict[tuple[int, ...], int] | None
    """A group's bins are the combinations of its columns' bins that occur."""
    order: Array
    """The background rows, by bin."""
    starts: Array
    """(n_bins + 1,): where each bin begins in `order`."""
    shares: Array
    """(n_bins,)."""

    def codes(self, columns: list[Array]) -> Array:
        """Rows in no known bin get codes after the last, equal where their conditions are."""
        parts = [cut.codes(columns[j]) for j, cut in self._cut_columns()]
        return parts[0] if self.cells is None else _number_cells(parts, dict(self.cells))

    def share_of(self, codes: Array) -> Array:
        return np.append(self.shares, 0.0)[np.minimum(codes, len(self.shares))]

    def rows_in(self, code: int) -> Array:
        return self.order[self.starts[code] : self.starts[code + 1]]

    def rows_outside(self, code: int) -> Array:
        return np.delete(self.order, slice(self.starts[code], self.starts[code + 1]))

    def conditions(self, names: list[str], columns: list[Array]) -> Array:
        parts = [cut.conditions(names[j], columns[j]) for j, cut in self._cut_columns()]
        if len(parts) == 1:
            return parts[0]
        texts = np.column_stack(parts)
        return np.array([" and ".join(self._telling(row)) for row in texts], dtype=object)

    def _telling(self, texts: Array) -> list[str]:
        """Of one-hot columns, the one that is set says it all."""
        is_set = [text for text in texts if not text.endswith((" = 0", " = False"))]
        return is_set if len(is_set) == 1 and self._is_one_hot else list(texts)

    @cached_property
    def _is_one_hot(self) -> bool:
        levels = [list(cut.levels) if isinstance(cut, Levels) else [] for cut in self.cuts]
        if not all(known and set(known) <= {0, 1} for known in levels):
            return False
        ones = np.array([known.index(1) + 1 if 1 in known else -1 for known in levels])
        return bool(((np.array(list(self.cells or ())) == ones).sum(axis=1) <= 1).all())

    def _cut_columns(self) -> "zip[tuple[int, Intervals | Levels]]":
        return zip(self.columns, self.cuts, strict=True)


@dataclass(frozen=True)
class Law:
    background: Background
    players: Players
    is_numeric: list[bool]
    marginals: list[Marginal]
    coded: Coded
    """The background."""
    continuous: Array
    """The players that enter the surrogate by their value."""
    means: Array
    deviations: Array

    @classmethod
    def of(
        cls,
        background: Background,
        players: Players,
        categorical: Collection[int],
        n_encoded: Array,
        discretize: bool,
    ) -> Self:
        """`n_encoded` counts the columns that the model's first steps make of each column."""
        is_numeric = numeric_columns(background.table)
        columns = read_columns(background.table, is_numeric)
        # Two numbers are two levels, and so are numbers that the model one-hot encodes.
        most_levels = np.where(n_encoded > 1, n_encoded + 1, 2 if discretize else 1)
        most_levels[list(categorical)] = len(background)
        marginals, codes = [], np.empty((len(players), len(background)), dtype=np.int32)
        for player, members in enumerate(players.members):
            has_bins = discretize or len(members) > 1
            cuts = [_cut(columns[j], background.weights, most_levels[j], has_bins) for j in members]
            marginal, codes[player] = _marginal(members, cuts, columns, background.weights)
            marginals.append(marginal)

        continuous = np.flatnonzero([_is_continuous(marginal) for marginal in marginals])
        values = _continuous_values(marginals, continuous, columns, background.table)
        weights = background.weights * ~np.isnan(values)
        means = np.nansum(weights * values, axis=1) / weights.sum(axis=1)
        centred = values - means[:, None]
        deviations = np.sqrt(np.nansum(weights * centred**2, axis=1) / weights.sum(axis=1))
        coded = Coded(codes, centred / deviations[:, None])
        return cls(background, players, is_numeric, marginals, coded, continuous, means, deviations)

    def encode(self, table: Table) -> Coded:
        columns = read_columns(table, self.is_numeric)
        codes = np.array([marginal.codes(columns) for marginal in self.marginals], dtype=np.int32)
        values = _continuous_values(self.marginals, self.continuous, columns, table)
        return Coded(codes, (values - self.means[:, None]) / self.deviations[:, None])

    def shares(self, codes: Array) -> Array:
        """The share of the background in each of some rows' bins, (n_players, n_rows)."""
        return np.array([m.share_of(row) for m, row in zip(self.marginals, codes, strict=True)])

    def conditions(self, table: Table, names: list[str]) -> Array:
        columns = read_columns(table, self.is_numeric)
        return np.column_stack([marginal.conditions(names, columns) for marginal in self.marginals])

    def draw(self, rows: Array, uniforms: Array) -> Array:
        """One of some background rows for each number in [0, 1), in proportion to their weights."""
        if self._is_uniform:
            return rows.take((uniforms * len(rows)).astype(np.intp))
        ends = np.cumsum(self.background.weights[rows])
        return rows[np.searchsorted(ends[:-1], uniforms * ends[-1], side="right")]

    @cached_property
    def _is_uniform(self) -> bool:
        return bool(np.ptp(self.background.weights) == 0)

    def rows(self, donors: Array) -> Table:
        """New rows from each player's background row, `donors` (n_players, n_rows)."""
        return self.background.table.gather(np.ascontiguousarray(donors[self.players.of_column].T))

    def code(self, donors: Array) -> Coded:
        """The same rows, coded."""
        starts = np.arange(len(donors))[:, None] * len(self.background)
        scores = self.coded.scores.take(donors[self.continuous] + starts[: len(self.continuous)])
        return Coded(self.coded.codes.take(donors + starts), scores)


def _cut(
    values: Array, weights: Array, most_levels: int, has_bins: bool
) -> tuple[Intervals | Levels, Array | None]:
    """A column's bins and, for intervals, the order of its rows."""
    if values.dtype == object:
        return Levels.of(values), None
    order = np.argsort(values)
    ascending = values[order]
    if np.count_nonzero(ascending[1:] > ascending[:-1]) < most_levels:
        return Levels.of(ascending), None
    if has_bins:
        return Intervals.of_quartiles(ascending, weights[order]), order
    return Intervals(np.empty(0)), order


def _marginal(
    members: list[int],
    cuts: list[tuple[Intervals | Levels, Array | None]],
    columns: list[Array],
    weights: Array,
) -> tuple[Marginal, Array]:
    """A player's marginal, and the background's codes."""
    parts = [cut.codes(columns[j]) for j, (cut, _) in zip(members, cuts, strict=True)]
    order, codes, cells = cuts[0][1], parts[0], None
    if len(members) > 1:
        cells = dict[tuple[int, ...], int]()
        codes = _number_cells(parts, cells)
    if cells is not None or order is None:
        order = np.argsort(codes, kind="stable")
    counts = np.bincount(codes)
    shares = np.bincount(codes, weights)
    starts = np.append(0, np.cumsum(counts))
    kept = [cut for cut, _ in cuts]
    return Marginal(
        members, kept, cells, order.astype(np.int32), starts, shares / shares.sum()
    ), codes


def _number_cells(parts: list[Array], cells: dict[tuple[int, ...], int]) -> Array:
    """Look up each row's combination of codes, and add those that are new to `cells`."""
    rows = zip(*(part.tolist() for part in parts), strict=True)
    return np.array([cells.setdefault(row, len(cells)) for row in rows], dtype=np.intp)


def _is_continuous(marginal: Marginal) -> bool:
    return isinstance(cut := marginal.cuts[0], Intervals) and not len(cut.edges)


def _continuous_values(
    marginals: list[Marginal], continuous: Array, columns: list[Array], table: Table
) -> Array:
    positions = [marginals[player].columns[0] for player in continuous]
    values = np.array([columns[j] for j in positions]).reshape(len(positions), len(table))
    if len(infinite := np.flatnonzero(np.isinf(values).any(axis=1))):
        raise ValueError(
            f"Column {table.names[positions[infinite[0]]]!r} holds an infinity, which has no "
            "place on a slope. Replace it, or use discretize=True."
        )
    return values
