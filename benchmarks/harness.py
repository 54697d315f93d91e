"""Timing, checking and printing that all suites share."""

import contextlib
import io
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass
class Peer:
    """A peer's call. One too slow for the whole work does a `share` of it, and is scaled up."""

    call: Callable
    share: float = 1.0
    is_checked: bool = True
    """False for a peer that is known to define its answer differently."""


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
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


class Bench:
    def __init__(self, threads, pattern="", with_peers=True):
        self.threads, self.pattern, self.with_peers = threads, pattern, with_peers
        self.disagreements = 0
        print("| Work | Ours | Peers | Ratio to the fastest | Target |\n|---|---|---|---|---|")

    def wants(self, work):
        return bool(re.search(self.pattern, work))

    def race(self, work, ours, peers, target=2, agree=close, warm_up=None):
        """Time `ours` and each of `peers`, {name: function or Peer}; print and return our time.

        `agree(our_result, their_result)` checks each answer. Before it is timed, `ours` or the
        smaller `warm_up` runs once, which loads the compiled kernels.
        """
        if not self.wants(work):
            return None
        (warm_up or ours)()
        our_time, our_result = best_time(ours)
        times, notes = [], []
        for name, peer in peers.items() if self.with_peers else ():
            peer = peer if isinstance(peer, Peer) else Peer(peer)
            seconds, result = best_time(peer.call)
            times.append(seconds / peer.share)
            notes.append(f"{name} {duration(times[-1])}{'*' * (peer.share < 1)}")
            if peer.is_checked and not agree(our_result, result):
                self.disagreements += 1
                notes[-1] += " (DISAGREES)"
        ratio = f"{min(times) / our_time:.1f}×" if times else ""
        self.row(work, duration(our_time), ", ".join(notes), ratio, f"{target}×")
        return our_time

    def row(self, *cells):
        print("| " + " | ".join(cells) + " |", flush=True)
