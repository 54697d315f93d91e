"""Running tasks in other processes, which receive and unpickle only once what the tasks share."""

import pickle
from collections import deque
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

from sklearn_xai._lazy import Lazy
from sklearn_xai._typing import Array

_KEPT_PARCELS = 3
_QUEUED_PER_THREAD = 3

_shelf_lock = Lock()


@dataclass(frozen=True)
class Parcel:
    """A pickle that a process opens once, so that what the object builds on first use is kept."""

    digest: bytes
    data: Array
    """As an array, because joblib's processes share a large one through a file."""

    @classmethod
    def of(cls, content: Any) -> Self:
        data = _dumps(content)
        return cls(sha256(data).digest(), np.frombuffer(data, np.uint8))

    def open(self) -> Any:
        with _shelf_lock:
            place = _shelf(self.digest)
        return place.get(lambda: pickle.loads(self.data.data))


@lru_cache(_KEPT_PARCELS)
def _shelf(digest: bytes) -> Lazy[Any]:
    return Lazy()


def _dumps(content: Any) -> bytes:
    return pickle.dumps(wrap_non_picklable_objects(content, keep_wrapper=False), protocol=5)


def run_task(item: Any, *parcels: Parcel) -> Any:
    """The first parcel holds the function, and any others its arguments before `item`."""
    function, *arguments = (parcel.open() for parcel in parcels)
    return function(*arguments, item)


def is_dask(backend: Any) -> bool:
    return type(backend).__name__ == "DaskDistributedBackend"


def is_in_dask_task() -> bool:
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True


def run_on_dask(backend: Any, parcels: Sequence[Parcel], items: Iterable[Any]) -> Iterator[Any]:
    """Submit to the client of joblib's Dask backend, a few tasks ahead of the results.

    That backend itself would scatter the arguments, which are then lost with their worker. The
    scheduler can make the result of a task again, so here the parcels are tasks too.
    """
    client, config = backend.client, get_config()
    threads = [address for address, count in client.nthreads().items() for _ in range(count)]
    # Left to itself, the scheduler would queue all tasks at the one worker that has the parcels.
    places = cycle([{"workers": [at], "allow_other_workers": True} for at in threads] or [{}])

    def submit(*call: Any) -> Any:
        import dask

        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return client.submit(*call, pure=False, **(backend.submit_kwargs or next(places)))

    def send(parcel: Parcel) -> Any:
        futures = _sent(client, parcel.digest)
        if not futures or futures[0].status not in ("pending", "finished"):
            futures[:] = [submit(Parcel, parcel.digest, parcel.data)]
        return futures[0]

    sent = [send(parcel) for parcel in parcels]
    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(submit(_run_dask_task, config, _dumps(item), *sent))
            if len(pending) > _QUEUED_PER_THREAD * len(threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pending.clear()  # Dask cancels a task that has no future; a traceback would keep them.


@lru_cache(_KEPT_PARCELS)
def _sent(client: Any, digest: bytes) -> list[Any]:
    """Holds a parcel's future, so that the next call need not send it again."""
    return []


def _run_dask_task(config: dict[str, Any], item: bytes, *parcels: Parcel) -> Any:
    with config_context(**config):
        return run_task(pickle.loads(item), *parcels)
