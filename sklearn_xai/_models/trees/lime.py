"""LIME's exact weights for a tree ensemble: its mean and slopes under the samples' distribution.

A feature's samples take their values from the background. The trees can tell apart only a finite
set of those values, which are its *support points*. This module lists them with their weights, for
the walk in `slopes`.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from sklearn_xai._data.bins import Levels
from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.paths import index_paths
from sklearn_xai._models.trees.slopes import (
    SORTED_BINS,
    Lanes,
    Scratch,
    SupportPoints,
    accumulate,
    add_means_and_slopes,
    fill_cuts,
)
from sklearn_xai._surrogate.distribution import Distribution
from sklearn_xai._surrogate.marginals import Marginal
from sklearn_xai._utils.batches import cut_evenly
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

_STEPS_PER_CALL = 2e8
_MAX_PARTITION_STEPS = 2e10


@dataclass(frozen=True)
class TreeSlopes:
    """From encoded rows to the trees' mean (n, K) and their slope in each feature (n, p, K)."""

    trees: Ensemble
    points: SupportPoints
    depth: int
    n_bins: int
    partition_steps: float

    @classmethod
    def of(
        cls, trees: Ensemble, group_of: Array, distribution: Distribution, background: Rows
    ) -> Self:
        nodes, points = trees.nodes, _support_points(trees, group_of, distribution, background)
        n_splits = np.bincount(nodes.feature + 1, minlength=len(points.group) + 1)[1:]
        steps = float(n_splits @ (np.diff(points.start) * (points.numbers_end < 0))[points.group])
        if steps > _MAX_PARTITION_STEPS:
            raise UnsupportedModelError(
                f"sending {len(distribution.background):,} background rows through the splits on "
                f"groups would take {steps:.0e} steps; lower max_background"
            )
        n_bins = max(marginal.n_bins for marginal in distribution.marginals)
        return cls(trees, points, int(index_paths(nodes).depth.max()), n_bins, steps)

    def __call__(
        self, rows: Rows, codes: Array, shares: Array, theta: Array
    ) -> tuple[Array, Array]:
        """The last three are (p, n): each row's bins, their shares, and their weighted shares."""
        trees, n_rows = self.trees, rows.shape[0]
        lanes = _lanes(trees.columns(rows), codes, shares, theta)
        work = Scratch.of(trees.nodes, self.depth, self.points, lanes, self.n_bins)
        means = np.repeat(trees.intercept[:, None], n_rows, axis=1)
        slopes = np.zeros((len(lanes.slot), *means.shape))
        steps = self.partition_steps + trees.nodes.value.size * (n_rows + 50)
        for block in cut_evenly(trees.n_trees, 1 + int(steps / _STEPS_PER_CALL)):  # For Ctrl-C.
            some = np.arange(trees.n_trees)[block]
            add_means_and_slopes(trees.nodes, some, self.points, lanes, work, means, slopes)
        return means.T, slopes.transpose(2, 0, 1)


def _lanes(columns: Array, codes: Array, shares: Array, theta: Array) -> Lanes:
    n_groups, n_rows = codes.shape
    keys = np.where(shares > 0, codes + n_rows, np.arange(n_rows)).astype(np.int64)
    keys += np.arange(n_groups)[:, None] * (keys.max() + 1)
    _, cells, slot = np.unique(keys, return_index=True, return_inverse=True)
    share = shares.ravel()[cells]
    return Lanes(
        columns=columns,
        slot=slot.reshape(codes.shape).astype(np.uint32),
        start=np.searchsorted(cells // n_rows, np.arange(n_groups + 1)),
        bin=np.where(share > 0, codes.ravel()[cells], -1),
        row=cells % n_rows,
        inside=1 / np.where(share > 0, share, np.inf),
        outside=1 / np.where(share < 1, 1 - share, np.inf),
        theta=theta.ravel()[cells],
    )


class _Part(NamedTuple):
    """One group's points."""

    features: Array
    bins: Array
    mass: Array
    values: Array
    """(n_features, n_points)."""
    is_sorted: bool = False
    starts: Array | None = None
    """If set, `values` is flat, and each feature's values are a window on it that starts here."""

    def ascending(self) -> "_Part":
        if (self.values[0, :-1] <= self.values[0, 1:]).all():
            return self._replace(is_sorted=True)
        order = np.argsort(self.values[0])
        return _Part(self.features, self.bins[order], self.mass[order], self.values[:, order], True)


def _support_points(
    trees: Ensemble, group_of: Array, distribution: Distribution, encoded: Rows
) -> SupportPoints:
    """Groups that no tree splits on have none."""
    is_sparse = sparse.issparse(distribution.background.table.native)
    encoded = encoded.tocsc() if sparse.issparse(encoded) else encoded
    group_of = group_of[trees.used_columns]
    has_categories = np.zeros(len(group_of), dtype=bool)
    has_categories[trees.nodes.feature[np.diff(trees.nodes.category_start) > 0]] = True
    parts = {}
    for group in np.unique(group_of).tolist():
        marginal, features = distribution.marginals[group], np.flatnonzero(group_of == group)
        part = _part(trees, encoded, features, marginal, is_sparse)
        is_number = len(features) == 1 and not has_categories[features[0]]
        parts[group] = part.ascending() if is_number and marginal.n_bins <= SORTED_BINS else part
    points = _joined(parts, group_of, len(distribution.groups), len(trees.nodes.feature))
    fill_cuts(trees.nodes, points)
    return points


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


def _joined(parts: dict[int, _Part], group_of: Array, n_groups: int, n_nodes: int) -> SupportPoints:
    sizes = np.zeros(n_groups + 1, dtype=np.int64)
    sizes[1:][list(parts)] = [len(part.bins) for part in parts.values()]
    n_sums = sum(len(part.bins) + 1 for part in parts.values() if part.is_sorted)
    points = SupportPoints(
        start=sizes.cumsum(),
        bin=np.concatenate([np.empty(0, np.int32), *(part.bins for part in parts.values())]),
        mass=np.concatenate([[], *(part.mass for part in parts.values())]),
        values=np.concatenate([[], *(part.values.ravel() for part in parts.values())]),
        offset=np.zeros(len(group_of), dtype=np.int64),
        group=group_of,
        first_sum=np.zeros(n_groups, dtype=np.int64),
        sums=np.zeros((n_sums, SORTED_BINS)),
        numbers_end=np.full(n_groups, -1),
        cuts=np.zeros(n_nodes, dtype=np.int32),
    )
    n_values = n_sums = 0
    for group, part in parts.items():
        start, size = points.start[group], len(part.bins)
        starts = size * np.arange(len(part.features)) if part.starts is None else part.starts
        points.offset[part.features] = n_values + starts - start
        n_values += part.values.size
        if part.is_sorted:
            points.numbers_end[group] = start + part.values[0].searchsorted(np.nan)
            points.first_sum[group] = n_sums - start
            accumulate(part.bins, part.mass, points.sums[n_sums:])
            n_sums += size + 1
    return points
