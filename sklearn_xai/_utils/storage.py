"""What an estimator keeps when it is copied, refitted or stored."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from sklearn_xai._utils.lazy import DERIVED

FORMAT_VERSION = 2


class Storable:
    """An estimator whose attributes are plain data, or else `derived` from those."""

    def __getstate__(self) -> dict[str, Any]:
        return {**self._plain_attributes(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({**state, DERIVED: {}})
        del vars(self)["_format_version"]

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
        return {name: value for name, value in vars(self).items() if name != DERIVED}

    def _with_attributes(self, attributes: dict[str, Any]) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update({DERIVED: {}, **attributes})
        return twin
