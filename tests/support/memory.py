"""Sparse tables, and the memory that work on them takes."""

import tracemalloc

import numpy as np
from scipy import sparse


def sparse_table(n_rows, n_columns, per_row=3):
    rng = np.random.default_rng(0)
    X = sparse.random_array(
        (n_rows, n_columns), density=per_row / n_columns, random_state=rng
    ).tocsr()
    # SciPy 1.13 makes these int64, which scikit-learn's trees refuse.
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, X @ rng.normal(size=n_columns)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
