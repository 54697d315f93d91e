"""Running blocks of work through joblib, with a progress bar."""

import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from joblib import cpu_count, effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_SECONDS_BEFORE_BAR = 2.0
_SECONDS_TO_START_PROCESSES = 1.5


@dataclass(frozen=True)
class Workers:
    """An estimator's `n_jobs` and `progress`. A `joblib.parallel_config` around it is honoured."""

    n_jobs: int | None = None
    progress: bool | str = False

    @property
    def count(self) -> int:
        return effective_n_jobs(self.n_jobs)

    def blocks(self, n_items: int, most: int, least: int = 1) -> list[slice]:
        """Even slices of `most` items or fewer; more of them, down to `least`, for all workers."""
        n_blocks = -(-n_items // max(most, 1))
        n_blocks = max(n_blocks, min(-(-n_blocks // self.count) * self.count, n_items // least))
        return [
            slice(block * n_items // n_blocks, (block + 1) * n_items // n_blocks)
            for block in range(n_blocks)
        ]

    def each(self, items: Sequence[Item], label: str) -> tuple[Iterator[Item], "Workers"]:
        """For an outer loop: its items under the progress bar, and workers that show none."""
        return with_progress(items, len(items), label, self.progress), Workers(self.n_jobs)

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

        `function` holds all that the items share, and may be sent to other processes. Kernels
        run on threads. Where it `calls_model`, it moves to processes if those would be faster.
        """
        if n_items <= 1 or self.count == 1:
            results: Iterator[Result] = map(function, items)
        elif calls_model:
            results = self._map_model_calls(function, iter(items), n_items)
        else:
            results = self._run(function, items, "threads")
        return with_progress(results, n_items, label, self.progress)

    def _run(
        self, function: Callable[[Item], Result], items: Iterable[Item], prefer: str
    ) -> Iterator[Result]:
        streams = get_active_backend(prefer=prefer)[0].supports_return_generator
        parallel = Parallel(self.count, prefer=prefer, return_as="generator" if streams else "list")
        return iter(parallel(delayed(_call)(function, item) for item in items))

    def _map_model_calls(
        self, function: Callable[[Item], Result], items: Iterator[Item], n_items: int
    ) -> Iterator[Result]:
        if not getattr(get_active_backend(prefer="threads")[0], "uses_threads", False):
            yield from self._run(function, items, "threads")  # The user chose the backend.
            return
        pools, cores = ThreadpoolController(), max(cpu_count() // self.count, 1)

        def limited(item: Item) -> Result:
            with pools.limit(limits=cores, user_api="openmp"):  # OpenMP's limit is per thread.
                return function(item)

        with pools.limit(limits=cores, user_api="blas"):
            wall, cpu = time.perf_counter(), time.process_time()
            first = list(self._run(limited, list(islice(items, self.count)), "threads"))
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            yield from first
            # A model that keeps about one core busy holds the GIL; one that keeps none waits.
            busy = cpu / wall / min(self.count, cpu_count())
            saving = wall * (n_items / self.count - 1) * (1 - busy)
            holds_gil = cpu > wall / 2 and busy < 0.8
            if holds_gil and saving > _SECONDS_TO_START_PROCESSES and _can_be_sent(function):
                yield from self._run(function, items, "processes")
            else:
                yield from self._run(limited, items, "threads")


def _call(function: Callable[[Item], Result], item: Item) -> Result:
    return function(item)


def _can_be_sent(function: Any) -> bool:
    from joblib import wrap_non_picklable_objects

    try:
        pickle.dumps(wrap_non_picklable_objects(function))
    except (pickle.PicklingError, TypeError, AttributeError, ValueError):
        return False
    return True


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
