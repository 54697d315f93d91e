"""Finding clusters of columns that go together, in a table of numbers and categories.

Each column is represented by its span: an orthonormal basis of its centred ranks, or of its levels'
indicators. The overlap of two spans measures the association of any two kinds of column, and one
matrix product gives it for many pairs.
"""

from collections.abc import Iterator
from math import comb
from typing import Any

import numpy as np
from scipy import sparse
from scipy.cluster import hierarchy

from sklearn_xai._data.table import Table, holds_identifiers, level_column, ranks
from sklearn_xai._utils.batches import TASK_CELLS, batch_size, batches
from sklearn_xai._utils.memory import check_fits
from sklearn_xai._utils.types import Array

STRONG = 0.7
_MAX_ROWS = 5000
_MAX_LEVELS = 20  # Rarer levels are pooled, or an ID column would explain every other one.


def correlated_clusters(table: Table) -> list[list[int]]:
    """Clusters of two or more columns whose average association is `STRONG`."""
    if table.n_columns < 2:
        return []
    check_fits(  # Each pair is held twice: here, and in SciPy's copy.
        (table.n_columns, table.n_columns),
        "The associations between all columns",
        "Select fewer columns first, or give feature_groups by name.",
    )
    if len(table) > _MAX_ROWS:
        table = table.take(np.random.default_rng(0).choice(len(table), _MAX_ROWS, replace=False))
    distances, filled = np.empty(comb(table.n_columns, 2)), 0
    for later in _associations(table):
        distances[filled : filled + len(later)] = 1 - later
        filled += len(later)
    tree = hierarchy.linkage(distances, "average")
    labels = hierarchy.fcluster(tree, 1 - STRONG, criterion="distance")
    clusters = (np.flatnonzero(labels == label).tolist() for label in np.unique(labels))
    return sorted(cluster for cluster in clusters if len(cluster) > 1)


def _associations(table: Table) -> Iterator[Array]:
    """Each column's association with the later ones, from 0 to 1, corrected for chance.

    It is |Spearman's rho| between numbers, Cramér's V between categories, and the correlation
    ratio between the two. All three are the overlap of the columns' spans.
    """
    vectors, shifts, sizes = _shifted_spans(table)
    starts = np.append(0, np.cumsum(sizes))
    for columns in batches(table.n_columns, batch_size(2 * len(shifts), TASK_CELLS)):
        some = slice(starts[columns.start], starts[columns.stop])
        products = vectors[some] @ vectors.T - len(table) * np.outer(shifts[some], shifts)
        overlap = np.add.reduceat(np.square(products), starts[columns] - some.start)
        overlap = np.add.reduceat(overlap, starts[:-1], axis=1)
        chance = np.outer(sizes[columns], sizes) / max(len(table) - 1, 1)
        most = np.minimum.outer(sizes[columns], sizes)
        strength = np.sqrt(np.clip((overlap - chance) / np.maximum(most - chance, 1e-12), 0, 1))
        yield from (row[column + 1 :] for column, row in enumerate(strength, columns.start))


def _shifted_spans(table: Table) -> tuple[Any, Array, Array]:
    """The basis vectors of all columns as rows, each less a shift; the shifts; and their counts.

    The basis of a sparse column is sparse too, once its median is subtracted.
    """
    is_sparse, parts, shifts = table.is_sparse, [], []
    for position in range(table.n_columns):
        span = column_span(table, position).T
        shifts.append(np.median(span, axis=1) if is_sparse else np.zeros(len(span)))
        parts.append(sparse.csr_array(span - shifts[-1][:, None]) if is_sparse else span)
    vectors = sparse.vstack(parts, format="csr") if is_sparse else np.vstack(parts)
    return vectors, np.concatenate(shifts), np.array([len(shift) for shift in shifts])


def column_span(table: Table, position: int) -> Array:
    """An orthonormal basis of a column's centred ranks or level indicators."""
    column = level_column(table, position).infer_objects()
    if column.dtype.kind in "iufmM" and not holds_identifiers(column):
        features = np.nan_to_num(ranks(column), nan=(column.count() + 1) / 2)[:, None]
    else:
        codes = column.factorize(use_na_sentinel=False)[0]
        features = codes[:, None] == np.argsort(-np.bincount(codes))[:_MAX_LEVELS]
    basis, strength, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    kept = strength > 1e-8
    return basis[:, kept] if kept.any() else np.zeros((len(table), 1))
