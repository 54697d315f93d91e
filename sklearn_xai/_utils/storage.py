"""What an estimator keeps when it is copied, refitted or stored.

A stored estimator names only its public class. Its state is a format version and plain data:
parameters, the model, arrays, frames and public results. So private code can move or change without
breaking users' files. A change to the attributes themselves needs a new `FORMAT_VERSION`, and a
step in `sklearn_xai._storage`.
"""

import copy
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, Self, TypeVar

from sklearn_xai._utils.lazy import DERIVED

T = TypeVar("T")

FORMAT_VERSION = 2

to_migrate: ContextVar[list[tuple[Any, dict[str, Any]]] | None] = ContextVar(
    "to_migrate", default=None
)
"""While `load` reads a file, the estimators of an earlier format, each with its stored state."""


def exported_by(module: str) -> Callable[[type[T]], type[T]]:
    """A class decorator that makes pickles name the public `module` in place of the private one."""

    def rename(kind: type[T]) -> type[T]:
        kind.__module__ = module
        return kind

    return rename


class stored_as_dict(Generic[T]):
    """An attribute that holds a private dataclass, but keeps only a dict of its fields."""

    def __init__(self, kind: type[T]) -> None:
        self.kind = kind

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        if self.name not in vars(instance):
            raise AttributeError(self.name)
        return self.kind(**vars(instance)[self.name])

    def __set__(self, instance: Any, value: T) -> None:
        vars(instance)[self.name] = fields_of(value)


def fields_of(record: Any, *left_out: str) -> dict[str, Any]:
    """An object's attributes by name, without those that are `left_out`."""
    return {name: value for name, value in vars(record).items() if name not in left_out}


class Storable:
    """An estimator whose attributes are plain data, or else `derived` from those."""

    def __init_subclass__(cls, **options: Any) -> None:
        """Name the public package as the module of each of our estimators that has parameters."""
        super().__init_subclass__(**options)
        if cls.__module__.startswith("sklearn_xai.") and cls.__init__ is not object.__init__:
            cls.__module__ = cls.__module__.partition("._")[0]

    def __getstate__(self) -> dict[str, Any]:
        return {**self._plain_attributes(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.get("_format_version", 1)
        if version > FORMAT_VERSION:
            raise pickle.UnpicklingError(
                f"This {type(self).__name__} was saved in format {version} by a newer release of "
                f"sklearn_xai, and this one reads up to format {FORMAT_VERSION}. Upgrade it."
            )
        if version == FORMAT_VERSION:
            vars(self).update({**state, DERIVED: {}})
            del vars(self)["_format_version"]
        elif (waiting := to_migrate.get()) is not None:
            waiting.append((self, state))
        else:
            raise pickle.UnpicklingError(
                f"This {type(self).__name__} was saved by an earlier release of sklearn_xai. Open "
                "the file with sklearn_xai.load(path), which migrates it."
            )

    # A copy stays in this process, so it keeps what has been derived.
    def __copy__(self) -> Self:
        return self._with_attributes({**vars(self), DERIVED: dict(vars(self).get(DERIVED, {}))})

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = self._with_attributes({})
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    @contextmanager
    def _fitting(self) -> Iterator[Self]:
        """Fit a copy and then take over its state, so that a failure changes nothing."""
        new = self._with_attributes(self._plain_attributes())
        yield new
        self.__dict__ = new.__dict__

    def _plain_attributes(self) -> dict[str, Any]:
        return fields_of(self, DERIVED)

    def _with_attributes(self, attributes: dict[str, Any]) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update({DERIVED: {}, **attributes})
        return twin
