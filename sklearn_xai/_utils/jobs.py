"""Running blocks of work on threads or through joblib, with a progress bar.

The work runs on threads, unless the user's `joblib.parallel_config` names another backend or
prefers processes. Threads are only used while they pay, which `pace.py` decides.
"""

import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain, islice
from threading import Event, Timer
from typing import Any, TypeVar

from joblib import cpu_count, effective_n_jobs, parallel_config
from joblib.parallel import ThreadingBackend, get_active_backend
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController

from sklearn_xai._utils.batches import abandoned, cut_evenly, stop_if_abandoned
from sklearn_xai._utils.pace import HEAD_START, Pace
from sklearn_xai._utils.remote import Payload, is_dask, is_in_dask_task, submit_to_dask

Item = TypeVar("Item")
Result = TypeVar("Result")

_QUEUED_PER_WORKER = 2
_SECONDS_BEFORE_BAR = 2.0


@dataclass(frozen=True)
class Workers:
    """An estimator's `n_jobs` and `progress`. A `joblib.parallel_config` around it is honoured."""

    n_jobs: int | None = None
    progress: bool | str = False
    _paces: dict[str, Pace] = field(default_factory=dict, init=False, repr=False, compare=False)
    """By label, so that a loop of short calls to `map` counts as one long piece of work."""

    @property
    def count(self) -> int:
        if is_dask(_backend()) and is_in_dask_task():  # An outer loop already fills the cluster.
            return 1
        return effective_n_jobs(self.n_jobs)

    def blocks(self, n_items: int, most: int, least: int = 1) -> list[slice]:
        """Cut the items into even slices of at most `most` items.

        The number of slices is rounded up to a multiple of the workers, as far as each slice keeps
        at least `least` items.
        """
        needed, count = math.ceil(n_items / max(most, 1)), self.count
        for_all_workers = math.ceil(needed / count) * count
        return cut_evenly(n_items, max(needed, min(for_all_workers, n_items // least)))

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        n_items: int,
        *,
        label: str,
        calls_model: bool = False,
        trains_model: bool = False,
    ) -> Iterator[Result]:
        """`function(item)` for each item, in order and as they finish.

        `function` holds all that the items share, and may be sent to other processes, once to
        each. Where it `calls_model`, each thread gets a share of the cores for the model's own
        OpenMP and BLAS threads, once the work has proved long. Where it `trains_model`, they are
        shared from the start, because a task can be long and suffers more from excess threads.
        """
        if self._is_remote(n_items):
            results = self._in_processes([Payload.of(function)], items)
        elif n_items <= 1 or self.count == 1:
            results = map(partial(_unless_abandoned, function), items)
        else:
            pace = self._paces.setdefault(label, Pace())
            results = self._in_threads(function, iter(items), pace, calls_model, trains_model)
        return with_progress(results, n_items, label, self.progress)

    def map_outer(
        self,
        function: Callable[..., Result],
        rows: Any,
        items: Sequence[Any],
        *,
        label: str,
        n_large: int | None = None,
    ) -> Iterator[Result]:
        """`function(rows, item, workers)` for each item, where the function calls `map` itself.

        Threads share the inner work of the first `n_large` items, by default of all, and take the
        others whole. Other processes always take whole items, or they would be sent the model
        again for each.
        """
        results: Iterator[Result]
        whole = partial(function, workers=Workers(1))
        if self._is_remote(len(items)):
            results = self._in_processes([Payload.of(whole), Payload.of(rows)], items)
        else:
            inner, large = Workers(self.n_jobs), items[:n_large]
            small = items[len(large) :]
            results = chain(
                (function(rows, item, workers=inner) for item in large),
                inner.map(partial(whole, rows), small, len(small), label=label, calls_model=True),
            )
        return with_progress(results, len(items), label, self.progress)

    def _is_remote(self, n_items: int) -> bool:
        """Whether the user has chosen other processes. A cluster gets even a single item."""
        if self.n_jobs == 1 or getattr(backend := _backend(), "uses_threads", False):
            return False
        return not is_in_dask_task() if is_dask(backend) else n_items > 1 and self.count > 1

    def _in_processes(self, payloads: list[Payload], items: Iterable[Any]) -> Iterator[Any]:
        """The first payload holds the function, and any others its arguments before the item."""
        backend = _backend()
        if is_dask(backend):
            return _in_order(submit_to_dask(backend, payloads, items), self.count)
        # joblib shares out the cores itself, but does not know what threadpoolctl has set here.
        limits = _thread_limits(_thread_pools(len(sys.modules)))
        if getattr(backend, "inner_max_num_threads", None):
            limits = {}  # The user has given the processes a limit of their own.
        return self._through_joblib(partial(_run_in_process, limits), items, *payloads)

    def _in_threads(
        self,
        function: Callable[[Item], Result],
        items: Iterator[Item],
        pace: Pace,
        calls_model: bool,
        trains_model: bool,
    ) -> Iterator[Result]:
        """Run the tasks in this thread or on a pool of threads, whichever `pace` finds faster.

        The first task always runs here. If it is long, the pool starts meanwhile and takes all
        the others. If it is short, the choice is made again as the tasks are timed.
        """
        backend, count, is_over = _backend(), self.count, Event()
        pools = _thread_pools(len(sys.modules))
        # The limits on OpenMP and BLAS threads: the caller's own, and one worker's share of them.
        shared = given = _thread_limits(pools)
        if (calls_model or trains_model) and max(given.values(), default=1) > 1:
            share = max(cpu_count() // count, 1)
            shared = {library: min(limit, share) for library, limit in given.items()}
        at_first = shared if trains_model else given
        # A new thread inherits none of the caller's settings.
        config, (nested, nested_jobs) = get_config(), backend.get_nested_backend()

        def run(limits: Mapping[str, int], item: Item) -> Result:
            token = abandoned.set(is_over)
            try:
                with (
                    config_context(**config),
                    parallel_config(nested, n_jobs=nested_jobs),
                    _lowered_to(limits, pools),
                ):
                    return function(item)
            finally:
                abandoned.reset(token)

        # Some libraries have a limit for each thread, which `run` lowers. Others have one for the
        # whole process, which only this thread may be allowed to set.
        sharing, pool = partial(_lowered_to, shared, pools), ThreadPoolExecutor(count)
        submit = partial(pool.submit, partial(run, shared))
        try:
            # joblib's polling adds 10 ms to a call, so it only runs the user's own thread backends.
            if type(backend) is not ThreadingBackend:
                with sharing():
                    yield from self._through_joblib(partial(run, shared), items)
                return
            if pace.is_new:
                first, *others = islice(items, count)
                with _lowered_to(at_first, pools):
                    submit_early = partial(pool.submit, partial(run, at_first))
                    result, early = _run_first(partial(function, first), others, submit_early, pace)
                    yield result
                    if early:  # The tasks are long, so the threads stay.
                        with sharing():
                            yield from _in_order(chain(early, map(submit, items)), count)
                        return
                items = chain(others, items)
            start = time.perf_counter()
            for item in items:
                if pace.wants_threads:
                    with sharing():
                        yield from _while_threads_pay(submit, chain([item], items), count, pace)
                else:
                    yield _unless_abandoned(function, item)
                    pace.record_alone(time.perf_counter() - start)
                start = time.perf_counter()
        finally:
            is_over.set()
            pool.shutdown(wait=False, cancel_futures=True)

    def _through_joblib(
        self, task: Callable[..., Result], items: Iterable[Any], *arguments: Any
    ) -> Iterator[Result]:
        streams = _backend().supports_return_generator
        parallel = Parallel(self.count, return_as="generator" if streams else "list")
        return iter(parallel(delayed(task)(item, *arguments) for item in items))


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


def _backend() -> Any:
    """The joblib backend that the user has chosen; threads if there is no choice."""
    with parallel_config() as config:
        prefers_processes = config["prefer"] == "processes"
    return get_active_backend(prefer="processes" if prefers_processes else "threads")[0]


def _run_first(
    task: Callable[[], Result],
    others: list[Item],
    submit: Callable[[Item], Future[Result]],
    pace: Pace,
) -> tuple[Result, list[Future[Result]]]:
    """Run the first task in this thread, and submit the `others` only if it outlasts a timer."""
    stop_if_abandoned()
    futures: list[Future[Result]] = []
    timer = Timer(HEAD_START, lambda: futures.extend(map(submit, others)))
    pace.is_new, start = False, time.perf_counter()
    timer.start()
    try:
        result = task()
    finally:
        timer.cancel()
        timer.join()
    if futures:
        pace.seconds_to_stay_alone = 0
    else:
        pace.record_alone(time.perf_counter() - start)
    return result, futures


def _while_threads_pay(
    submit: Callable[[Item], Future[Result]], items: Iterator[Item], count: int, pace: Pace
) -> Iterator[Result]:
    """The results of as many items as the threads take before they prove slower than one."""

    def futures() -> Iterator[Future[Result]]:
        for item in items:
            yield submit(item)
            if not pace.wants_threads:
                return

    clock, cpu_clock = time.perf_counter(), time.process_time()
    for result in _in_order(futures(), count):
        now, cpu_now = time.perf_counter(), time.process_time()
        pace.record_together(now - clock, cpu_now - cpu_clock, count)
        clock, cpu_clock = now, cpu_now
        yield result


def _in_order(futures: Iterable[Any], n_workers: int) -> Iterator[Any]:
    """The results of tasks that `futures` submits on demand, only a few ahead of the reader."""

    def result_of(future: Any) -> Any:
        # Not every platform's Ctrl-C can end a wait for a thread that has no time limit.
        while isinstance(future, Future) and not future.done():
            wait([future], timeout=0.05)
        return future.result()

    pending: deque[Any] = deque()
    try:
        for future in futures:
            pending.append(future)
            if len(pending) > _QUEUED_PER_WORKER * n_workers:
                yield result_of(pending.popleft())
        while pending:
            yield result_of(pending.popleft())
    finally:
        # Dask cancels a task once it has no future, and a traceback would keep these alive.
        pending.clear()
        future = None


def _unless_abandoned(function: Callable[[Item], Result], item: Item) -> Result:
    stop_if_abandoned()
    return function(item)


def _run_in_process(limits: Mapping[str, int], item: Any, *payloads: Payload) -> Any:
    function, *arguments = (payload.open() for payload in payloads)
    with _lowered_to(limits, _thread_pools(len(sys.modules))):
        return function(*arguments, item)


@lru_cache(1)
def _thread_pools(n_modules: int) -> ThreadpoolController:
    """The loaded OpenMP and BLAS libraries, which are slow to find.

    Only an import can load more, so the number of imported modules is the cache's key.
    """
    return ThreadpoolController()


def _thread_limits(pools: ThreadpoolController) -> dict[str, int]:
    """How many threads each library may start for the current thread, by the library's path."""
    return {pool.filepath: pool.num_threads or 1 for pool in pools.lib_controllers}


@contextmanager
def _lowered_to(limits: Mapping[str, int], pools: ThreadpoolController) -> Iterator[None]:
    """Lower the libraries' thread limits for a while. One that is low enough is not touched."""
    with ExitStack() as stack:
        for path, current in _thread_limits(pools).items():
            if current > limits.get(path, current):
                stack.enter_context(pools.select(filepath=path).limit(limits=limits[path]))
        yield
