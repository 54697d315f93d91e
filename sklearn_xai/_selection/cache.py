"""Keys for a cache on disk. joblib knows code by its name, which a notebook can give anew."""

import inspect
import pickle
from io import BytesIO
from types import CodeType, FunctionType
from typing import Any

import joblib

from sklearn_xai._remote import Parcel


def cache_key(content: Any) -> Any:
    """Raises whatever pickling does, where `joblib.hash` would skip what it cannot pickle."""
    finder = _OwnCodeFinder()
    finder.dump(content)
    classes = [_methods(each) for each in finder.found if isinstance(each, type)]
    functions = Parcel.of([each for each in finder.found if not isinstance(each, type)]).digest
    try:
        return joblib.hash([content, classes, functions])
    except pickle.PicklingError:  # The last resort: a class's digest differs in each process.
        return Parcel.of(content).digest


class _OwnCodeFinder(pickle.Pickler):
    """Collects the functions and classes that no module holds, however deep they lie."""

    def __init__(self) -> None:
        super().__init__(BytesIO(), protocol=5)
        self.found: dict[Any, None] = {}

    def persistent_id(self, obj: Any) -> str | None:
        if not (isinstance(obj, FunctionType | type) and _is_own(obj)):
            return None
        self.found[obj] = None
        return obj.__qualname__


def _is_own(code: Any) -> bool:
    return code.__module__ == "__main__" or "<" in code.__qualname__


def _methods(kind: type) -> list[Any]:
    members = (each for base in kind.__mro__ if _is_own(base) for each in vars(base).values())
    functions = (inspect.unwrap(each) for each in members if callable(each))
    return [_steps(each.__code__) for each in functions if isinstance(each, FunctionType)]


def _steps(code: CodeType) -> list[Any]:
    constants = [_steps(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return [code.co_name, code.co_code, code.co_names, constants]
