"""Running blocks of work on threads or through joblib, with a progress bar."""

import pickle
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from threading import Event
from typing import Any, TypeVar

import numpy as np
from joblib import cpu_count, effective_n_jobs, parallel_config
from joblib.parallel import ThreadingBackend, get_active_backend
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController

from sklearn_xai._remote import Parcel, is_dask, is_in_dask_task, run_on_dask, run_task
from sklearn_xai._typing import Array

Item = TypeVar("Item")
Result = TypeVar("Result")

_QUEUED_PER_THREAD = 2
_SECONDS_BEFORE_BAR = 2.0
_SECONDS_TO_START_PROCESSES = 1.5
_SECONDS_TO_USE_PROCESSES = 0.03

_over: ContextVar[Event | None] = ContextVar("over", default=None)
"""In a worker thread: set once nobody waits for its result."""


@dataclass
class _Processes:
    """joblib keeps its processes between calls, so many small savings pay for their start."""

    savings: float = 0.0

    def pay_off(self, saving: float) -> bool:
        self.savings += saving
        return self.savings > _SECONDS_TO_START_PROCESSES and saving > _SECONDS_TO_USE_PROCESSES


_processes = _Processes()


@dataclass(frozen=True)
class Workers:
    """An estimator's `n_jobs` and `progress`. A `joblib.parallel_config` around it is honoured."""

    n_jobs: int | None = None
    progress: bool | str = False

    @property
    def count(self) -> int:
        if is_dask(_backend()) and is_in_dask_task():  # An outer loop already fills the cluster.
            return 1
        return effective_n_jobs(self.n_jobs)

    def blocks(self, n_items: int, most: int, least: int = 1) -> list[slice]:
        """Even slices of `most` items or fewer; more of them, down to `least`, for all workers."""
        n_blocks = -(-n_items // max(most, 1))
        n_blocks = max(n_blocks, min(-(-n_blocks // self.count) * self.count, n_items // least))
        return [
            slice(block * n_items // n_blocks, (block + 1) * n_items // n_blocks)
            for block in range(n_blocks)
        ]

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        n_items: int,
        *,
        label: str,
        calls_model: bool = False,
    ) -> Iterator[Result]:
        """`function(item)` for each item, in order and as they finish.

        `function` holds all that the items share, and may be sent to other processes, once to
        each. Kernels run on threads. Where it `calls_model`, it moves to processes if those would
        be faster.
        """
        if self._is_remote(n_items):
            results = self._in_processes([Parcel.of(function)], items)
        elif n_items <= 1 or self.count == 1:
            results = map(partial(_unless_abandoned, function), items)
        elif calls_model:
            results = self._map_model_calls(function, iter(items), n_items)
        else:
            results = self._in_threads(function, items)
        return with_progress(results, n_items, label, self.progress)

    def map_outer(
        self, function: Callable[..., Result], rows: Any, items: Sequence[Any], *, label: str
    ) -> Iterator[Result]:
        """`function(rows, item, workers)` for each item, where the function calls `map` itself.

        Threads share the inner work. Other processes take whole items, or they would be sent the
        model again for each.
        """
        results: Iterator[Result]
        if self._is_remote(len(items)):
            parcels = [Parcel.of(partial(function, workers=Workers(1))), Parcel.of(rows)]
            results = self._in_processes(parcels, items)
        else:
            results = (function(rows, item, workers=Workers(self.n_jobs)) for item in items)
        return with_progress(results, len(items), label, self.progress)

    def _is_remote(self, n_items: int) -> bool:
        """Whether the user has chosen other processes. A cluster gets even a single item."""
        if self.n_jobs == 1 or getattr(backend := _backend(), "uses_threads", False):
            return False
        return not is_in_dask_task() if is_dask(backend) else n_items > 1 and self.count > 1

    def _in_processes(self, parcels: list[Parcel], items: Iterable[Any]) -> Iterator[Any]:
        if is_dask(backend := _backend()):
            return run_on_dask(backend, parcels, items)
        return self._run((delayed(run_task)(item, *parcels) for item in items), "processes")

    def _in_threads(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        over, backend = Event(), _backend()
        task = partial(_run_until, over, function)
        try:
            if type(backend) is ThreadingBackend:
                yield from _in_pool(task, items, self.count, backend)
            else:
                yield from self._run(map(delayed(task), items), "threads")
        finally:
            over.set()

    def _run(self, tasks: Iterable[Any], prefer: str) -> Iterator[Any]:
        streams = get_active_backend(prefer=prefer)[0].supports_return_generator
        parallel = Parallel(self.count, prefer=prefer, return_as="generator" if streams else "list")
        return iter(parallel(tasks))

    def _map_model_calls(
        self, function: Callable[[Item], Result], items: Iterator[Item], n_items: int
    ) -> Iterator[Result]:
        pools, cores = _thread_pools(len(sys.modules)), max(cpu_count() // self.count, 1)

        def limited(item: Item) -> Result:
            with pools.limit(limits=cores, user_api="openmp"):  # OpenMP's limit is per thread.
                return function(item)

        with pools.limit(limits=cores, user_api="blas"):
            wall, cpu = time.perf_counter(), time.process_time()
            first = list(self._in_threads(limited, list(islice(items, self.count))))
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            yield from first
            # A model that keeps about one core busy holds the GIL; one that keeps none waits.
            busy = cpu / wall / min(self.count, cpu_count())
            saving = wall * (n_items / self.count - 1) * (1 - busy)
            holds_gil = cpu > wall / 2 and busy < 0.8
            if holds_gil and _processes.pay_off(saving) and (parcel := _packed(function)):
                yield from self._in_processes([parcel], items)
            else:
                yield from self._in_threads(limited, items)


def gather(
    blocks: Sequence[slice], parts: Iterable[Mapping[str, Array | None]]
) -> dict[str, Array]:
    """Join each block's named arrays as they come, so that no value is ever held twice."""
    whole: dict[str, Array] = {}
    for rows, part in zip(blocks, parts, strict=True):
        for name, array in part.items():
            if array is not None:
                if name not in whole:
                    dtype = np.float64 if array.dtype.kind == "f" else array.dtype
                    whole[name] = np.empty((blocks[-1].stop, *array.shape[1:]), dtype)
                whole[name][rows] = array
    return whole


def stop_if_abandoned() -> None:
    """For a task's long loops. Ctrl-C reaches the main thread only, and cannot stop the others."""
    if (over := _over.get()) and over.is_set():
        raise CancelledError


def _backend() -> Any:
    return get_active_backend(prefer="threads")[0]


def _in_pool(
    task: Callable[[Item], Result], items: Iterable[Item], count: int, backend: ThreadingBackend
) -> Iterator[Result]:
    """What joblib's threads do, without its polling, which adds 10 ms to every call."""
    config, (nested, n_jobs) = get_config(), backend.get_nested_backend()

    def run(item: Item) -> Result:
        with config_context(**config), parallel_config(nested, n_jobs=n_jobs):
            return task(item)

    pool = ThreadPoolExecutor(count)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(run, item))
            if len(pending) > _QUEUED_PER_THREAD * count:
                yield _awaited(pending.popleft())
        while pending:
            yield _awaited(pending.popleft())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _awaited(future: Future[Result]) -> Result:
    while not future.done():  # Not every platform's Ctrl-C can end a wait that has no limit.
        wait([future], timeout=0.05)
    return future.result()


@lru_cache(1)
def _thread_pools(n_modules: int) -> ThreadpoolController:
    """Finding the native libraries takes milliseconds, and only an import loads more of them."""
    return ThreadpoolController()


def _run_until(over: Event, function: Callable[[Item], Result], item: Item) -> Result:
    token = _over.set(over)
    try:
        return function(item)
    finally:
        _over.reset(token)


def _unless_abandoned(function: Callable[[Item], Result], item: Item) -> Result:
    stop_if_abandoned()
    return function(item)


def _packed(function: Any) -> Parcel | None:
    try:
        return Parcel.of(function)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError):
        return None


def with_progress(
    results: Iterable[Result], total: int, label: str, progress: bool | str
) -> Iterator[Result]:
    """Show a bar at once if `progress` is True; if "auto", after a while and only to a person."""
    show_at = time.monotonic() + (0 if progress is True else _SECONDS_BEFORE_BAR)
    results = iter(results)
    for done, result in enumerate(results, start=1):
        yield result
        if progress and time.monotonic() >= show_at:
            from tqdm.auto import tqdm

            disable = False if progress is True else None
            yield from tqdm(results, label, total, leave=False, initial=done, disable=disable)
            return
