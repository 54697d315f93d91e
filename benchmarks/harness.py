"""Timing, checking and printing that all suites share."""

import contextlib
import io
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

THREAD_VARIABLES = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
]


@dataclass
class Peer:
    """A peer's call. With a `size`, it takes how many rows, repeats or points it should do."""

    call: Callable
    size: int | None = None
    """The size of the whole work, for a peer that may be too slow to do it all."""
    least: int = 1
    """The size to start from."""
    is_checked: bool = True
    """False for a peer that is known to define its answer differently."""

    def time(self, budget):
        """The seconds for the whole work, the last result, and whether the time is an estimate.

        The size doubles until the time grows clearly. Only that growth is extrapolated, so costs
        that do not depend on the size, such as starting workers, are counted once.
        """
        size, smaller, before = self.least, 0, np.inf
        while self.size and size < self.size:
            seconds, result = best_time(partial(self.call, size), budget / 6, most=2)
            if seconds > max(budget / 3, 1.6 * before):
                slope = (seconds - before) / (size - smaller)
                return seconds + slope * (self.size - size), result, True
            size, smaller, before = 2 * size, size, seconds
        return *best_time(partial(self.call, self.size) if self.size else self.call, budget), False


def best_time(call, budget=1.5, most=20):
    """The shortest of as many runs as fit in `budget` seconds, and the last result."""
    times = []
    while len(times) < most and sum(times) < budget:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            start = time.perf_counter()
            result = call()
            times.append(time.perf_counter() - start)
    return min(times), result


def close(ours, theirs, tolerance=1e-3):
    """Whether a peer's answer, perhaps for the first rows only, is ours, relative to its size."""
    ours = np.asarray(ours)[: len(theirs)]
    return np.abs(ours - np.reshape(theirs, ours.shape)).max() <= tolerance * np.abs(ours).max()


def duration(seconds):
    if seconds >= 100:
        return f"{seconds:,.0f} s"
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


class Race(NamedTuple):
    our_time: float
    peers: str
    """Each peer's name and time."""
    ratio: str
    """To the fastest peer."""

    @property
    def speedup(self):
        """That ratio as a number."""
        return float(self.ratio.partition("×")[0] or "nan")


class Bench:
    def __init__(self, threads, pattern="", with_peers=True):
        self.threads, self.pattern, self.with_peers = threads, pattern, with_peers
        self.disagreements = 0
        self._heading = ("Work", "Ours", "Peers", "Ratio to the fastest", "Target")

    def wants(self, work):
        return bool(re.search(self.pattern, work))

    def measure(self, ours, peers, agree=close, warm_up=None, budget=1.5):
        """Time `ours` and each of `peers`, {name: function or Peer}.

        `agree(our_result, their_result)` checks each answer. Before it is timed, `ours` or the
        smaller `warm_up` runs once, which loads the compiled kernels.
        """
        (warm_up or ours)()
        our_time, our_result = best_time(ours, budget)
        times, notes, verdict = [], [], ""
        for name, peer in peers.items() if self.with_peers else ():
            peer = peer if isinstance(peer, Peer) else Peer(peer)
            seconds, result, is_estimate = peer.time(budget)
            times.append(seconds)
            notes.append(f"{name} {duration(seconds)}{'*' * is_estimate}")
            if peer.is_checked and not agree(our_result, result):
                self.disagreements += 1
                verdict += f" ({name} DISAGREES)"
        ratio = f"{min(times) / our_time:.1f}×{verdict}" if times else ""
        return Race(our_time, ", ".join(notes), ratio)

    def race(self, work, ours, peers, target=2, agree=close, warm_up=None, budget=1.5):
        """Measure, print a row, and return our time."""
        if not self.wants(work):
            return None
        race = self.measure(ours, peers, agree, warm_up, budget)
        self.row(work, duration(race.our_time), race.peers, race.ratio, f"{target}×")
        return race.our_time

    def start_table(self, *heading):
        self._heading = heading

    def row(self, *cells):
        heading, self._heading = self._heading, None
        if heading:
            print()
            self.row(*heading)
            self.row(*["---"] * len(heading))
        print("| " + " | ".join(cells) + " |", flush=True)
