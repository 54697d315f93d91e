"""Open a file that `pickle` or `joblib.dump` wrote, with this release or an earlier one.

Format 1 named private classes that no longer exist. While such a file is read, each becomes an
inert stand-in that only holds the stored state. The estimators wait until the whole file has been
read, so that their models are complete, and are then migrated from that state.
"""

import io
import os
import pickle
import zlib
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from joblib import compressor
from joblib.numpy_pickle import NumpyUnpickler

from sklearn_xai._storage.stand_ins import OldTrace, get_attribute, stand_in
from sklearn_xai._utils.storage import to_migrate

_PUBLIC_MODULES = (
    "sklearn_xai",
    "sklearn_xai.images",
    "sklearn_xai.neural",
    "sklearn_xai.value_functions",
)
_IN_RESULTS = {
    ("sklearn_xai._reports.importances", "ImportanceTable"),
    ("sklearn_xai._results.curves", "_one_output"),
    ("sklearn_xai._explainers.dependence.partial", "_kept"),
}
"""Private names that stay where they are, because results in format 1 open with plain pickle."""
_COMPRESSORS = (
    compressor.ZlibCompressorWrapper,
    compressor.GzipCompressorWrapper,
    compressor.BZ2CompressorWrapper,
    compressor.LZMACompressorWrapper,
    compressor.XZCompressorWrapper,
    compressor.LZ4CompressorWrapper,
)


def load(path: str | os.PathLike[str] | IO[bytes]) -> Any:
    """Open a file that `pickle` or `joblib.dump` wrote with this or an earlier release.

    Explainers, selectors and reports of an earlier release are migrated, wherever they are in the
    file. Their models, backgrounds and seeds are kept, and nothing is trained again.

    Opening a pickle can run any code, so open only files that you trust.

    Parameters
    ----------
    path : str, Path or binary file
        It may be compressed in any way that `joblib.dump` offers.

    Returns
    -------
    object
        What was saved.

    Examples
    --------
    >>> import io, joblib
    >>> import numpy as np
    >>> import sklearn_xai
    >>> from sklearn.linear_model import LinearRegression
    >>> X = np.array([[0.0], [2.0]])
    >>> explainer = sklearn_xai.SHAPExplainer(LinearRegression()).fit(X, [0, 6])
    >>> file = io.BytesIO()
    >>> joblib.dump(explainer, file, compress=3)
    >>> _ = file.seek(0)
    >>> sklearn_xai.load(file).transform(X).round(6).tolist()
    [[-3.0], [3.0]]
    """
    waiting: list[tuple[Any, dict[str, Any]]] = []
    with ExitStack() as stack:
        stack.callback(to_migrate.reset, to_migrate.set(waiting))
        if isinstance(path, str | os.PathLike):
            file: Any = stack.enter_context(Path(path).expanduser().open("rb"))
        elif hasattr(path, "readinto"):
            file = path if hasattr(path, "peek") or path.seekable() else io.BytesIO(path.read())
        else:
            raise TypeError(
                "load takes a path or a file that is open in binary mode; got "
                f"{type(path).__name__}. Wrap a pickle's bytes in io.BytesIO."
            )
        start = _first_bytes(file)
        for kind in _COMPRESSORS:
            if start.startswith(kind().prefix):
                file = stack.enter_context(io.BufferedReader(kind().decompressor_file(file)))
        content = _read(file)
    if waiting:
        from sklearn_xai._storage.format_1 import migrate

        for estimator, state in waiting:
            migrate(estimator, state)
    return content


def _first_bytes(file: Any) -> bytes:
    """Enough to tell the compression by, without moving on in the file."""
    if hasattr(file, "peek"):
        return file.peek(8)
    start = file.read(8)
    file.seek(-len(start), os.SEEK_CUR)
    return start


def _read(file: IO[bytes]) -> Any:
    try:
        # The third argument has another meaning since joblib 1.5, but None suits both.
        return _Unpickler("", file, None).load()
    except (EOFError, KeyError, zlib.error) as error:  # An unknown opcode is a KeyError.
        raise pickle.UnpicklingError(
            f"Reading the file ended in {error!r}. It may be cut short, or not written by pickle "
            "or joblib.dump."
        ) from error


class _Unpickler(NumpyUnpickler):
    """Finds public classes under the private paths of format 1, and replaces the private ones."""

    def find_class(self, module: str, name: str) -> Any:
        is_private = module.startswith("sklearn_xai.") and "._" in module
        if not is_private or (module, name) in _IN_RESULTS:
            found = super().find_class(module, name)
            return get_attribute if found is getattr else found
        for package in map(import_module, _PUBLIC_MODULES):
            if name in package.__all__:
                return getattr(package, name)
        return OldTrace if name == "_Trace" else stand_in(name)
