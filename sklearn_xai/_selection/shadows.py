"""Adding shuffled copies of columns, Boruta's shadows, to a table in its own container."""

from collections.abc import Sequence

import narwhals as nw
import numpy as np

from sklearn_xai._data.arrays import SparseTable
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table
from sklearn_xai._utils.types import Array, Rows


def with_shadows(
    table: Table, blocks: Sequence[list[int]], is_shadow: Array, rng: np.random.Generator
) -> Table:
    """The blocks of columns side by side. A shadow's rows are shuffled, all its columns alike."""
    X, sources = table.native, np.concatenate(blocks)
    ends = np.cumsum([len(block) for block in blocks])
    shadows = [range(ends[k] - len(blocks[k]), ends[k]) for k in np.flatnonzero(is_shadow).tolist()]
    if isinstance(table, SparseTable):
        return as_table(_shuffle_sparse(table.by_column[:, sources], shadows, rng))
    if table.labels is None:
        columns = X.T[sources]
    else:
        frame = nw.from_native(X, eager_only=True)
        columns = [frame[:, int(source)] for source in sources]
    for shadow in shadows:
        permutation = rng.permutation(len(table))
        for position in shadow:
            columns[position] = columns[position][permutation]
    if table.labels is None:
        return as_table(columns.T)
    # `from_dict` would lose pandas' categories and nullable types.
    named = [nw.maybe_reset_index(c.alias(f"x{j}").to_frame()) for j, c in enumerate(columns)]
    return as_table(nw.concat(named, how="horizontal").to_native())


def _shuffle_sparse(by_column: Rows, shadows: list[range], rng: np.random.Generator) -> Rows:
    """Move each shadow's entries to random rows, at a cost of those entries alone."""
    for shadow in shadows:
        rows = by_column.indices[by_column.indptr[shadow.start] : by_column.indptr[shadow.stop]]
        used, which = np.unique(rows, return_inverse=True)
        rows[:] = rng.choice(by_column.shape[0], len(used), replace=False)[which]
    return by_column.tocsr()
