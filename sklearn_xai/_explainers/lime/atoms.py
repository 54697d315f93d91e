"""The law of the samples as one term's trees see it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklearn_xai._data.bins import Levels
from sklearn_xai._explainers.lime.law import Law
from sklearn_xai._explainers.lime.marginals import Marginal
from sklearn_xai._models.structure import Term
from sklearn_xai._trees.ensemble import Ensemble
from sklearn_xai._trees.product_law import SORTED_BINS, Atoms, accumulate, fill_cuts
from sklearn_xai._typing import Array, Rows


class _Part(NamedTuple):
    """One player's atoms."""

    features: Array
    bins: Array
    mass: Array
    values: Array
    """(n_features, n_atoms)."""
    is_sorted: bool = False
    starts: Array | None = None
    """If set, `values` is flat, and each feature's values are a window on it that starts here."""

    def ascending(self) -> "_Part":
        if (self.values[0, :-1] <= self.values[0, 1:]).all():
            return self._replace(is_sorted=True)
        order = np.argsort(self.values[0])
        return _Part(self.features, self.bins[order], self.mass[order], self.values[:, order], True)


def atoms_of(term: Term, law: Law) -> Atoms:
    """Players that no tree splits on have none."""
    trees: Ensemble = term.core
    is_sparse = sparse.issparse(law.background.table.native)
    encoded = term.encode(law.background.table.native)
    encoded = encoded.tocsc() if sparse.issparse(encoded) else encoded
    player_of = law.players.of_column[term.sources[trees.used_columns]]
    has_categories = np.zeros(len(player_of), dtype=bool)
    has_categories[trees.nodes.feature[np.diff(trees.nodes.category_start) > 0]] = True
    parts = {}
    for player in np.unique(player_of).tolist():
        marginal, features = law.marginals[player], np.flatnonzero(player_of == player)
        part = _part(trees, encoded, features, marginal, is_sparse)
        is_number = len(features) == 1 and not has_categories[features[0]]
        parts[player] = part.ascending() if is_number and marginal.n_bins <= SORTED_BINS else part
    atoms = _joined(parts, player_of, len(law.players), len(trees.nodes.feature))
    fill_cuts(trees.nodes, atoms)
    return atoms


def _part(
    trees: Ensemble, encoded: Rows, features: Array, marginal: Marginal, is_sparse: bool
) -> _Part:
    rows, bins = marginal.rows, marginal.bins.astype(np.int32)
    mass = np.ones(len(rows)) if marginal.counts is None else marginal.counts
    narrowed = replace(trees, used_columns=trees.used_columns[features])
    # One row can stand for a level, unless its zeros may be stored or absent.
    if not is_sparse and all(isinstance(cut, Levels) for cut in marginal.cuts):
        firsts = np.flatnonzero(np.diff(bins, prepend=-1))
        bins, mass = bins[firsts], np.add.reduceat(mass, firsts)
        levels, size = encoded[rows[firsts]], len(firsts)
        if sparse.issparse(levels) and len(features) > 1:
            own = levels[:, narrowed.used_columns].tocoo()
            if (own.data == 1).all() and len(np.unique(own.col)) == own.nnz:
                # One-hot columns are shifted copies of each other, so they can share an array.
                values, starts = np.full(2 * size, trees.absent), np.zeros(len(features), np.int64)
                values[size], starts[own.col] = 1, size - own.row
                return _Part(features, bins, mass / mass.sum(), values, starts=starts)
        values = narrowed.columns(levels)
    else:
        values = narrowed.columns(encoded).take(rows, axis=1)
    return _Part(features, bins, mass / mass.sum(), values)


def _joined(parts: dict[int, _Part], player_of: Array, n_players: int, n_nodes: int) -> Atoms:
    sizes = np.zeros(n_players + 1, dtype=np.int64)
    sizes[1:][list(parts)] = [len(part.bins) for part in parts.values()]
    n_sums = sum(len(part.bins) + 1 for part in parts.values() if part.is_sorted)
    atoms = Atoms(
        start=sizes.cumsum(),
        bin=np.concatenate([np.empty(0, np.int32), *(part.bins for part in parts.values())]),
        mass=np.concatenate([[], *(part.mass for part in parts.values())]),
        values=np.concatenate([[], *(part.values.ravel() for part in parts.values())]),
        offset=np.zeros(len(player_of), dtype=np.int64),
        player=player_of,
        first_sum=np.zeros(n_players, dtype=np.int64),
        sums=np.zeros((n_sums, SORTED_BINS)),
        numbers_end=np.full(n_players, -1),
        cuts=np.zeros(n_nodes, dtype=np.int32),
    )
    n_values = n_sums = 0
    for player, part in parts.items():
        start, size = atoms.start[player], len(part.bins)
        starts = size * np.arange(len(part.features)) if part.starts is None else part.starts
        atoms.offset[part.features] = n_values + starts - start
        n_values += part.values.size
        if part.is_sorted:
            atoms.numbers_end[player] = start + part.values[0].searchsorted(np.nan)
            atoms.first_sum[player] = n_sums - start
            accumulate(part.bins, part.mass, atoms.sums[n_sums:])
            n_sums += size + 1
    return atoms
