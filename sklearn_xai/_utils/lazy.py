"""Values that are computed on first use."""

from collections.abc import Callable
from threading import Lock
from typing import Any, Generic, TypeVar

T = TypeVar("T")

DERIVED = "_derived"
"""The attribute that holds an object's `derived` values, in a dict."""


class derived(Generic[T]):
    """A property that is computed from an object's other attributes on first use, and then kept.

    An estimator does not store it. Unlike `functools.cached_property` before Python 3.12, it does
    not make threads that work on different objects wait for each other.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        values = vars(instance).setdefault(DERIVED, {})
        if self.name not in values:
            values.setdefault(self.name, self.compute(instance))
        return values[self.name]

    def __set__(self, instance: Any, value: T) -> None:
        vars(instance).setdefault(DERIVED, {})[self.name] = value


class Lazy(Generic[T]):
    """A value that is computed only once, whichever thread asks.

    With `pickled=False` it is a cache, which a copy in another process builds anew.
    """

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
