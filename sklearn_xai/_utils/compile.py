"""The compile policy of every numba kernel.

Kernels are serial and release the GIL, so that joblib's threads run them side by side. They
cannot allocate: callers pass outputs and scratch space. That lets numba leave out its reference
counts, whose atomic updates would dominate small helpers and make threads wait for each other.
There is no fastmath, which would break the routing of NaN.

numba's cache on disk notices a change to a kernel's own file only, although a kernel also holds
the helpers and constants of other files. It names a kernel's cache files after the function's
qualified name. So that name gets a digest of every source file that the kernel can draw on: its
own, and those of the package that it imports, directly or not. This file is among them.
"""

import re
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba import config, njit

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_INLINED: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}

_PACKAGE = Path(__file__).parents[__name__.count(".") - 1]
# Parsing the files with `ast` would add tenths of a second to the import.
_IMPORT = re.compile(r"\n *(?:from (\.*)([\w.]*) )?import (\([^)]*|.*)")


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, on first use, and keep it on disk."""
    function.__qualname__ += "_" + _source_digest(function.__code__.co_filename)
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
        return njit(**_OPTIONS)(function)


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call, and inline it into them."""
    # Read the source now: an upgrade may replace it before a kernel's module is imported.
    _source_digest(function.__code__.co_filename)
    return njit(**_INLINED, **_OPTIONS)(function)


@cache
def _source_digest(filename: str) -> str:
    """A digest of a source file and of the package's files that it imports, directly or not."""
    digests: dict[Path, str] = {}
    pending = [Path(filename)]
    while pending:
        if (path := pending.pop()) not in digests:
            digests[path], imported = _read_source(path)
            pending += imported
    # numba's own key leaves out whether bounds are checked.
    content = (sorted(digests.values()), bool(config.BOUNDSCHECK))  # type: ignore[attr-defined]
    return sha256(repr(content).encode()).hexdigest()[:12]


@cache
def _read_source(path: Path) -> tuple[str, list[Path]]:
    """A file's digest, and the package's files that it imports."""
    try:
        source = "\n" + path.read_text(encoding="utf-8")
    except OSError:  # In an archive or a frozen program, numba's key covers the whole of it.
        return "", []
    modules = []
    for dots, parent, names in _IMPORT.findall(source):
        if dots or _PACKAGE.name in (parent or names):
            folder = path.parents[len(dots) - 1] if dots else _PACKAGE.parent
            origin = folder.joinpath(*parent.split("."))
            modules.append(origin)
            if origin.is_dir():  # What is imported from a package may be a module.
                names = re.findall(r"\w[\w.]*", names)
                modules += [origin.joinpath(*name.split(".")) for name in names]
    files = (Path(f"{module}{ending}") for module in modules for ending in (".py", "/__init__.py"))
    return sha256(source.encode()).hexdigest(), [file for file in files if file.is_file()]
