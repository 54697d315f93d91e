"""LIME's weights for a sum of trees, in the limit of infinitely many samples.

The kernel is a product over the players, so they stay independent under it. The least-squares
weight of a condition is then the mean output where it holds, less the mean where it does not.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse, special

from sklearn_xai._data.bins import Levels
from sklearn_xai._data.table import Table
from sklearn_xai._errors import UnsupportedModelError
from sklearn_xai._explainers.lime.law import Law
from sklearn_xai._models.outputs import Outputs
from sklearn_xai._models.response import Response, margin_reader
from sklearn_xai._models.structure import Term, read_structure
from sklearn_xai._models.wrappers import unwrap
from sklearn_xai._trees.ensemble import Ensemble
from sklearn_xai._trees.product_law import (
    SORTED_BINS,
    Atoms,
    Lanes,
    Scratch,
    accumulate,
    add_means_and_slopes,
    fill_depths,
)
from sklearn_xai._trees.readers import TreeReader
from sklearn_xai._typing import Array, Rows

_MARGIN = 1e-12  # Keeps θ off 0 and 1, where a slope would be 0 / 0.
_STEPS_PER_CALL = 2e8
_MAX_PARTITION_STEPS = 2e10


@dataclass(frozen=True)
class ExactRoute:
    law: Law
    kernel_width: float
    offsets: Array
    walks: list["_Walk"]
    response: Response
    """Predicts by the parsed trees, which is faster than most libraries do."""

    @classmethod
    def of(cls, law: Law, kernel_width: float, response: Response) -> Self:
        """Raises `UnsupportedModelError`, with the reason, where there is no exact route."""
        if len(law.continuous):
            raise UnsupportedModelError("continuous surrogates are always sampled")
        reader = margin_reader(unwrap(response.model)[1])
        if isinstance(reader, TreeReader) and reader.scale != response.scale:  # Spare the parsing.
            raise UnsupportedModelError("its trees add up only with response_method='raw'")
        structure = read_structure(response, law.background.table)
        if structure.link is not None or not structure.is_made_of(Ensemble):
            raise UnsupportedModelError("it is not a sum of trees on this scale")
        walks = [_Walk.of(term, law) for term in structure.terms]
        parsed = replace(
            response,
            outputs=Outputs.of_regressor(response.n_outputs, None, None),
            predict_columns=replace(response.predict_columns, function=structure),
        )
        return cls(law, kernel_width, structure.offsets, walks, parsed)

    def __call__(self, table: Table, codes: Array, max_features: int | None) -> tuple[Array, Array]:
        """The weights (n_rows, n_players, K) and the intercepts (n_rows, K)."""
        shares = self.law.shares(codes)
        theta = special.expit(special.logit(shares) + 0.5 / self.kernel_width**2)
        theta = np.where(shares < 1, np.clip(theta, _MARGIN, 1 - _MARGIN), 1.0)
        lanes = _lanes(codes, shares, theta)
        means = np.tile(self.offsets, (len(table), 1))
        weights = np.zeros((len(table), len(codes), len(self.offsets)))
        for walk in self.walks:
            mean, slopes = walk(table, lanes)
            means += mean
            weights += slopes
        theta = theta.T[:, :, None]
        if max_features is not None:
            # Independent features explain separate parts of the variance, so this is optimal.
            explained = np.square(weights) * theta * (1 - theta)
            dropped = np.argsort(-explained, axis=1, kind="stable")[:, max_features:]
            np.put_along_axis(weights, dropped, 0.0, axis=1)
        return weights, means - (theta * weights).sum(axis=1)


@dataclass(frozen=True)
class _Walk:
    term: Term
    atoms: Atoms
    depth: int
    n_bins: int
    partition_steps: float

    @classmethod
    def of(cls, term: Term, law: Law) -> Self:
        nodes = term.core.nodes
        atoms = _atoms(term, law)
        n_splits = np.bincount(nodes.feature + 1, minlength=len(atoms.player) + 1)[1:]
        steps = float(n_splits @ (np.diff(atoms.start) * (atoms.numbers_end < 0))[atoms.player])
        if steps > _MAX_PARTITION_STEPS:
            raise UnsupportedModelError(
                f"routing {len(law.background):,} background rows through the splits on groups "
                f"would take {steps:.0e} steps; lower max_background"
            )
        depths = np.zeros(len(nodes.feature), dtype=np.int32)
        fill_depths(nodes, depths)
        n_bins = max(len(marginal.shares) for marginal in law.marginals)
        return cls(term, atoms, int(depths.max()), n_bins, steps)

    def __call__(self, table: Table, lanes: Lanes) -> tuple[Array, Array]:
        trees: Ensemble = self.term.core
        lanes = lanes._replace(columns=trees.columns(self.term.encode(table.native)))
        work = Scratch.of(trees.nodes, self.depth, self.atoms, lanes, self.n_bins)
        means = np.repeat(trees.intercept[:, None], len(table), axis=1)
        slopes = np.zeros((len(lanes.slot), *means.shape))
        steps = self.partition_steps + trees.nodes.value.size * (len(table) + 50)
        for some in np.array_split(np.arange(trees.n_trees), 1 + int(steps / _STEPS_PER_CALL)):
            add_means_and_slopes(trees.nodes, some, self.atoms, lanes, work, means, slopes)
        return self.term.to_outputs(means.T), self.term.to_outputs(slopes.transpose(2, 0, 1))


def _atoms(term: Term, law: Law) -> Atoms:
    trees: Ensemble = term.core
    encoded = term.encode(law.background.table.native)
    player_of = law.players.of_column[term.sources[trees.used_columns]]
    has_categories = np.zeros(len(player_of), dtype=bool)
    has_categories[trees.nodes.feature[np.diff(trees.nodes.category_start) > 0]] = True

    n_players = len(law.marginals)
    start, first_sum = np.zeros(n_players + 1, np.int64), np.zeros(n_players, np.int64)
    numbers_end, offset = np.full(n_players, -1), np.zeros(len(player_of), np.int64)
    bins, masses, values, sorted_players = [], [], [], []
    n_values = n_sums = 0
    for player in range(n_players):
        features = np.flatnonzero(player_of == player)
        codes, mass, columns = _player_atoms(trees, encoded, features, law, player)
        has_few_bins = len(law.marginals[player].shares) <= SORTED_BINS
        if len(features) == 1 and has_few_bins and not has_categories[features[0]]:
            order = np.argsort(columns[0])
            codes, mass, columns = codes[order], mass[order], columns[:, order]
            numbers_end[player] = start[player] + np.searchsorted(columns[0], np.nan)
            first_sum[player] = n_sums - start[player]
            sorted_players.append((player, n_sums))
            n_sums += len(codes) + 1
        offset[features] = n_values + len(codes) * np.arange(len(features)) - start[player]
        start[player + 1], n_values = start[player] + len(codes), n_values + columns.size
        bins.append(codes)
        masses.append(mass)
        values.append(columns.ravel())
    sums = np.zeros((n_sums, SORTED_BINS))
    for player, first in sorted_players:
        accumulate(bins[player], masses[player], sums[first:])
    bin_, mass, value = (np.concatenate(parts) for parts in (bins, masses, values))
    return Atoms(start, bin_, mass, value, offset, player_of, first_sum, sums, numbers_end)


def _player_atoms(
    trees: Ensemble, encoded: Rows, features: Array, law: Law, player: int
) -> tuple[Array, Array, Array]:
    """The bins, masses and values (n_features, n_atoms) of what one player can be."""
    marginal, codes, mass = law.marginals[player], law.coded.codes[player], law.background.weights
    if not len(features):
        return codes[:0], mass[:0], np.empty((0, 0))
    # One row can stand for a level, unless its zeros may be stored or absent.
    is_sparse = sparse.issparse(law.background.table.native)
    if not is_sparse and all(isinstance(cut, Levels) for cut in marginal.cuts):
        filled = np.flatnonzero(marginal.shares)
        rows = marginal.order[marginal.starts[filled]]
        codes, mass, encoded = codes[rows], marginal.shares[filled], encoded[rows]
    narrowed = replace(trees, used_columns=trees.used_columns[features])
    return codes, mass, narrowed.columns(encoded)


def _lanes(codes: Array, shares: Array, theta: Array) -> Lanes:
    n_players, n_rows = codes.shape
    keys = np.where(shares > 0, codes + n_rows, np.arange(n_rows)).astype(np.int64)
    keys += np.arange(n_players)[:, None] * (keys.max() + 1)
    _, cells, slot = np.unique(keys, return_index=True, return_inverse=True)
    share = shares.ravel()[cells]
    return Lanes(
        columns=np.empty((0, n_rows)),
        slot=slot.reshape(codes.shape).astype(np.uint32),
        start=np.searchsorted(cells // n_rows, np.arange(n_players + 1)),
        bin=np.where(share > 0, codes.ravel()[cells], -1),
        row=cells % n_rows,
        inside=1 / np.where(share > 0, share, np.inf),
        outside=1 / np.where(share < 1, 1 - share, np.inf),
        theta=theta.ravel()[cells],
    )
