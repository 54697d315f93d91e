"""Running tasks in other processes, which receive and unpickle only once what the tasks share."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from itertools import cycle
from threading import Lock
from typing import Any, Self

import numpy as np
from joblib import wrap_non_picklable_objects
from sklearn import config_context, get_config

from sklearn_xai._utils.batches import batches
from sklearn_xai._utils.lazy import Lazy
from sklearn_xai._utils.types import Array

_CACHED_PAYLOADS = 3
_PIECE_BYTES = 8 * 10**6
"""Dask warns about a task of more than 10 MB, so a larger pickle is sent in pieces."""

_cache_lock = Lock()


@dataclass(frozen=True)
class Payload:
    """A pickle that a process opens once, so that what the object builds on first use is kept."""

    digest: bytes
    data: Array
    """As an array, because joblib's processes share a large one through a file."""

    @classmethod
    def of(cls, content: Any) -> Self:
        data = _dumps(content)
        return cls(sha256(data).digest(), np.frombuffer(data, np.uint8))

    def open(self) -> Any:
        with _cache_lock:
            content = _cached_content(self.digest)
        return content.get(lambda: pickle.loads(self.data.data))


@lru_cache(_CACHED_PAYLOADS)
def _cached_content(digest: bytes) -> Lazy[Any]:
    return Lazy()


def _dumps(content: Any) -> bytes:
    return pickle.dumps(wrap_non_picklable_objects(content, keep_wrapper=False), protocol=5)


def is_dask(backend: Any) -> bool:
    return type(backend).__name__ == "DaskDistributedBackend"


def is_in_dask_task() -> bool:
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True


def submit_to_dask(
    backend: Any, payloads: Sequence[Payload], items: Iterable[Any]
) -> Iterator[Any]:
    """Submit a task for each item to the client of joblib's Dask backend, and yield its future.

    The first payload holds the function, and any others its arguments before the item. The
    backend itself would scatter them, and they would be lost with their worker. The scheduler can
    make the result of a task again, so here the payloads are tasks too.
    """
    client, config = backend.client, get_config()
    threads = [address for address, count in client.nthreads().items() for _ in range(count)]
    # Left to itself, the scheduler would queue all tasks at the one worker that has the payloads.
    places = cycle([{"workers": [at], "allow_other_workers": True} for at in threads] or [{}])

    def submit(function: Any, data: Any, *arguments: Any) -> Any:
        """The function gets the pieces of `data` as a list, and then the arguments."""
        options = {"pure": False, **(backend.submit_kwargs or next(places))}
        first, *others = (bytes(data[piece]) for piece in batches(len(data), _PIECE_BYTES))
        sent = [client.submit(bytes, piece, **options) for piece in others]
        return client.submit(function, [first, *sent], *arguments, **options)

    shared = []
    for payload in payloads:
        cached = _cached_future(client, payload.digest)
        if not cached or cached[0].status not in ("pending", "finished"):
            cached[:] = [submit(_join_payload, payload.data.data, payload.digest)]
        shared.append(cached[0])
    for item in items:
        yield submit(_run_dask_task, _dumps(item), config, *shared)


@lru_cache(_CACHED_PAYLOADS)
def _cached_future(client: Any, digest: bytes) -> list[Any]:
    """Holds a payload's future, so that the next call need not send it again."""
    return []


def _join_payload(pieces: list[bytes], digest: bytes) -> Payload:
    return Payload(digest, np.frombuffer(b"".join(pieces), np.uint8))


def _run_dask_task(item: list[bytes], config: dict[str, Any], *payloads: Payload) -> Any:
    with config_context(**config):
        function, *arguments = (payload.open() for payload in payloads)
        return function(*arguments, pickle.loads(b"".join(item)))
