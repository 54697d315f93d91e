"""Asking a model about a long table in pieces: Ctrl-C cannot interrupt its native code."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from sklearn_xai._parallel import Workers
from sklearn_xai._typing import Rows

MAX_BATCH_ROWS = 2**15

# glibc hands freed memory back to the system until it has seen a larger block freed, so a model's
# temporaries would be paged in anew for every batch. This block, at its limit, is never touched.
np.empty(31 * 2**20, dtype=np.uint8)


def in_batches(predict: Callable[[Rows], Any], X: Rows) -> Any:
    """`predict(X)`, where that has one entry for each row."""
    if X.shape[0] <= MAX_BATCH_ROWS:
        return predict(X)
    serial = Workers(1)
    blocks = serial.blocks(X.shape[0], MAX_BATCH_ROWS)
    batches = (_safe_indexing(X, rows) for rows in blocks)
    return np.concatenate(list(serial.map(predict, batches, len(blocks), label="Predicting")))
