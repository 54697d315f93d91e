"""Keys for a cache on disk.

A pickle knows a function or a class by its name only. That identifies code in an installed or
imported module, but a script or a notebook can give the same name to other code at any time. A
model that holds such code therefore has no key, and is not cached.
"""

import pickle
import sys
from io import BytesIO
from typing import Any

import joblib


def cache_key(content: Any) -> Any:
    """A digest of `content`. Raises if it cannot be pickled, or holds code that has no module."""
    _ImportableCodePickler(BytesIO(), protocol=5).dump(content)
    return joblib.hash(content)


class _ImportableCodePickler(pickle.Pickler):
    """Refuses the functions and classes that cannot be imported, however deep they lie."""

    def persistent_id(self, obj: Any) -> None:
        if not callable(obj) or not isinstance(name := getattr(obj, "__qualname__", None), str):
            return
        package = (getattr(obj, "__module__", None) or "builtins").partition(".")[0]
        is_imported = getattr(sys.modules.get(package), "__spec__", None) is not None
        if "<" in name or package in ("__main__", "__mp_main__") or not is_imported:
            raise pickle.PicklingError(
                f"{name!r} is a lambda, or is defined in a script, a notebook or a function, so "
                "its name does not identify its code; define it at the top of an imported module"
            )
