"""Asking a model about a long table in pieces: Ctrl-C cannot interrupt its native code."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sklearn_xai._data.validation import as_table
from sklearn_xai._parallel import Workers
from sklearn_xai._typing import Rows

MAX_BATCH_ROWS = 2**15


def in_batches(predict: Callable[[Rows], Any], X: Rows) -> Any:
    """`predict(X)`, where that has one entry for each row."""
    if X.shape[0] <= MAX_BATCH_ROWS:
        return predict(X)
    table, serial = as_table(X), Workers(1)
    blocks = serial.blocks(len(table), MAX_BATCH_ROWS)
    batches = (table.take(rows).native for rows in blocks)
    return np.concatenate(list(serial.map(predict, batches, len(blocks), label="Predicting")))
