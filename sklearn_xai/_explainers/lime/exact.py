"""LIME's weights for a sum of trees, in the limit of infinitely many samples.

The kernel is a product over the players, so they stay independent under it. The least-squares
weight of a condition is then the mean output where it holds, less the mean where it does not.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from sklearn_xai._data.table import Table
from sklearn_xai._errors import UnsupportedModelError
from sklearn_xai._explainers.lime.atoms import atoms_of
from sklearn_xai._explainers.lime.law import Law
from sklearn_xai._explainers.lime.parsing import predicting_by, read_trees
from sklearn_xai._models.response import Response
from sklearn_xai._models.structure import Term
from sklearn_xai._trees.ensemble import Ensemble
from sklearn_xai._trees.paths import index_paths
from sklearn_xai._trees.product_law import Atoms, Lanes, Scratch, add_means_and_slopes
from sklearn_xai._typing import Array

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
        structure = read_trees(response, law.background.table)
        walks = [_Walk.of(term, law) for term in structure.terms]
        return cls(law, kernel_width, structure.offsets, walks, predicting_by(structure, response))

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
        atoms = atoms_of(term, law)
        n_splits = np.bincount(nodes.feature + 1, minlength=len(atoms.player) + 1)[1:]
        steps = float(n_splits @ (np.diff(atoms.start) * (atoms.numbers_end < 0))[atoms.player])
        if steps > _MAX_PARTITION_STEPS:
            raise UnsupportedModelError(
                f"routing {len(law.background):,} background rows through the splits on groups "
                f"would take {steps:.0e} steps; lower max_background"
            )
        n_bins = max(marginal.n_bins for marginal in law.marginals)
        return cls(term, atoms, int(index_paths(nodes).depth.max()), n_bins, steps)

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
