"""A value that is computed on first use, once, whichever thread asks."""

from collections.abc import Callable
from threading import Lock
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Lazy(Generic[T]):
    """With `pickled=False` the value is a cache that a copy builds anew."""

    def __init__(self, *, pickled: bool = True) -> None:
        self._pickled = pickled
        self._values: list[T] = []
        self._lock = Lock()

    def get(self, compute: Callable[[], T]) -> T:
        with self._lock:
            if not self._values:
                self._values.append(compute())
            return self._values[0]

    def __getstate__(self) -> dict[str, Any]:
        return {"_pickled": self._pickled, "_values": list(self._values) if self._pickled else []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=Lock())
