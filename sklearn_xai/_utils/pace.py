"""Deciding from timings whether threads pay.

Threads cost more than they gain on short work, and on work that needs the GIL for most of its time.
Neither can be told in advance, since the time is often spent in the user's model. The choice only
affects which thread runs a task, and never a result.
"""

from collections import deque
from statistics import fmean

HEAD_START = 0.08
"""For how many seconds the calling thread works alone, before other threads are tried."""
_ALONE_PER_LOSS = 20
"""For each second that threads have wasted, the calling thread works alone for this many before
they are tried again. That keeps the waste near 5%."""


class Pace:
    """The timings of tasks of one kind, which should all cost about the same."""

    def __init__(self) -> None:
        self.seconds_to_stay_alone = HEAD_START
        self.is_new = True
        self._alone: deque[float] = deque(maxlen=8)
        self._n_together, self._seconds, self._cpu_seconds = 0, 0.0, 0.0

    @property
    def wants_threads(self) -> bool:
        return self.seconds_to_stay_alone <= 0

    def record_alone(self, seconds: float) -> None:
        """Note the time of a task that the calling thread ran by itself."""
        self._alone.append(seconds)
        self.seconds_to_stay_alone -= seconds
        self._n_together, self._seconds, self._cpu_seconds = 0, 0.0, 0.0

    def record_together(self, seconds: float, cpu_seconds: float, n_threads: int) -> None:
        """Note the time between two results of the threads, and pause them if they are slower."""
        self._n_together += 1
        self._seconds += seconds
        self._cpu_seconds += cpu_seconds
        # If the threads keep several cores busy and still seem slow, the tasks have grown.
        is_waiting = self._cpu_seconds < 1.5 * self._seconds
        if self._alone and is_waiting and self._n_together >= n_threads:
            lost = self._seconds - self._n_together * fmean(self._alone)
            self.seconds_to_stay_alone = _ALONE_PER_LOSS * lost
        else:
            self.seconds_to_stay_alone = 0
