"""Sparse tables, and the memory that work on them takes."""

import tracemalloc

import numpy as np
from scipy import sparse


def sparse_table(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = sparse.random_array((n_rows, n_columns), density=3 / n_columns, random_state=rng).tocsr()
    return X, X @ rng.normal(size=n_columns)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
