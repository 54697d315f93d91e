"""How strongly the columns of a mixed table go together."""

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from sklearn_xai._data.table import Table, ranks
from sklearn_xai._memory import check_fits
from sklearn_xai._typing import Array

STRONG = 0.7
_MAX_ROWS = 5000
_MATRICES = 6  # Held at once, of columns × columns.
_MAX_LEVELS = 20  # Rarer levels are pooled, or an ID column would explain every other one.


def association(table: Table) -> Array:
    """A symmetric (p, p) matrix from 0 to 1, corrected for what chance gives.

    It is |Spearman's rho| between numbers, Cramér's V between categories, and the correlation
    ratio between the two. All three are the overlap of the columns' spans.
    """
    check_fits(
        (_MATRICES, table.n_columns, table.n_columns),
        "The associations between all columns",
        "Select fewer columns first, or give feature_groups by name.",
    )
    if len(table) > _MAX_ROWS:
        table = table.take(np.random.default_rng(0).choice(len(table), _MAX_ROWS, replace=False))
    bases = [column_span(table, position) for position in range(table.n_columns)]
    sizes = np.array([basis.shape[1] for basis in bases])
    starts = np.cumsum(sizes) - sizes
    stacked = np.hstack(bases)
    overlap = np.add.reduceat(np.add.reduceat((stacked.T @ stacked) ** 2, starts), starts, axis=1)
    chance = np.outer(sizes, sizes) / max(len(table) - 1, 1)
    most = np.minimum.outer(sizes, sizes)
    strength = np.sqrt(np.clip((overlap - chance) / np.maximum(most - chance, 1e-12), 0, 1))
    np.fill_diagonal(strength, 1.0)
    return strength


def correlated_clusters(table: Table) -> list[list[int]]:
    """Clusters of two or more columns whose average association is `STRONG`."""
    if table.n_columns < 2:
        return []
    tree = hierarchy.linkage(squareform(1 - association(table), checks=False), "average")
    labels = hierarchy.fcluster(tree, 1 - STRONG, criterion="distance")
    clusters = (np.flatnonzero(labels == label).tolist() for label in np.unique(labels))
    return sorted(cluster for cluster in clusters if len(cluster) > 1)


def column_span(table: Table, position: int) -> Array:
    """An orthonormal basis of a column's centred ranks or level indicators."""
    column = table.column(position).infer_objects()
    if column.dtype.kind in "iufmM":
        features = np.nan_to_num(ranks(column), nan=(column.count() + 1) / 2)[:, None]
    else:
        codes = column.factorize(use_na_sentinel=False)[0]
        features = codes[:, None] == np.argsort(-np.bincount(codes))[:_MAX_LEVELS]
    basis, strength, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    kept = strength > 1e-8
    return basis[:, kept] if kept.any() else np.zeros((len(table), 1))
