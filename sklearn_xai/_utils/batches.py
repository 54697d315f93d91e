"""Cutting work into batches, and gathering their results.

Every loop over batches sizes them here, in cells of eight bytes, by one of three budgets. None of
them exceeds what scikit-learn's `working_memory` setting allows.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from contextvars import ContextVar
from threading import Event
from typing import Any

import numpy as np
from sklearn import get_config

from sklearn_xai._utils.types import Array

CACHE_CELLS = 2**16
"""For arrays that an inner loop reads many times, and that should stay in the processor's cache."""
TASK_CELLS = 2**20
"""For one worker's task, which should end within a fraction of a second."""
BATCH_CELLS = 2**22
"""For rows that are built, encoded or predicted at once, where each call has a cost of its own."""
MAX_BATCH_ROWS = 2**15
"""Ctrl-C cannot interrupt a model's native code, so no call to a model gets more rows."""

abandoned: ContextVar[Event | None] = ContextVar("abandoned", default=None)
"""In a worker thread, an event that is set once nobody waits for the thread's result."""


def stop_if_abandoned() -> None:
    """End a worker thread's task after Ctrl-C or an error, which reach the main thread only."""
    if (event := abandoned.get()) and event.is_set():
        raise CancelledError


def batch_size(cells_per_item: float, cells: float = np.inf, least: int = 1) -> int:
    """How many items fit in `cells`, or by default in the working memory; at least `least`."""
    n_copies = 4  # A table is usually copied a few times on its way through a model.
    allowed = min(cells, get_config()["working_memory"] * 2**20 / 8 / n_copies)
    return max(int(allowed / max(cells_per_item, 1)), least)


def batches(n_items: int, size: int) -> list[slice]:
    """Cut `n_items` into the fewest slices of at most `size`, all of about the same length."""
    return cut_evenly(n_items, -(-n_items // max(size, 1)))


def cut_evenly(n_items: int, count: int) -> list[slice]:
    return [slice(i * n_items // count, (i + 1) * n_items // count) for i in range(count)]


def gather(blocks: Sequence[slice], parts: Iterable[Any]) -> Any:
    """Join the blocks' results along the first axis as they come, so that none is held twice.

    Each result is an array, or a dict of arrays, in which None is left out.
    """
    whole: dict[str | None, Array] = {}
    for block, part in zip(blocks, parts, strict=True):
        for name, array in part.items() if isinstance(part, dict) else [(None, part)]:
            if array is None:
                continue
            if len(blocks) == 1:
                whole[name] = array
                continue
            if name not in whole:
                whole[name] = np.empty((blocks[-1].stop, *array.shape[1:]), array.dtype)
            whole[name] = whole[name].astype(np.result_type(whole[name], array), copy=False)
            whole[name][block] = array
    return whole.get(None, whole)


def in_batches(compute: Callable[[slice], Array], n_items: int, size: int) -> Array:
    """Call `compute` on each batch in turn, and join the results."""

    def unless_abandoned(batch: slice) -> Array:
        stop_if_abandoned()
        return compute(batch)

    blocks = batches(n_items, size) or [slice(0, 0)]
    return gather(blocks, map(unless_abandoned, blocks))
