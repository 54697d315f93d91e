"""The rows and targets that the tree cases are trained on and explained with."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

N_ROWS = 200
LEVELS = ["ash", "birch", "cedar", "elm", "fir", "oak"]
NON_ASCII_LEVELS = ["café", "naïve", "zoë", "ñu", "東京", "plain"]


def _numbers():
    """Values with one decimal and many zeros, so that rows lie right on thresholds."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 4)).round(1)
    X[rng.random(X.shape) < 0.15] = 0
    codes = rng.integers(6, size=N_ROWS)
    signal = X[:, 0] + X[:, 1] * (X[:, 2] > 0) + 1.5 * (X[:, 3] == 0)
    return X, codes, signal + rng.normal(scale=0.2, size=N_ROWS)


def _holes(X, fill=np.nan):
    return np.where(np.random.default_rng(1).random(X.shape) < 0.12, fill, X)


def _frame(X):
    return pd.DataFrame(X, columns=["a", "b b", "c", "d"])


def _mixed_dtypes(X, backend):
    frame = _frame(_holes(X))
    frame["b b"] = (frame["b b"] * 10).round().astype("Int64")
    frame["c"] = X[:, 2] > 0
    frame["d"] = frame["d"].astype("Float32")
    if backend == "nullable":
        return frame
    pytest.importorskip("pyarrow")
    if backend == "arrow":
        return frame.convert_dtypes(dtype_backend="pyarrow")
    return pytest.importorskip("polars").from_pandas(frame)


def numeric_rows(kind):
    """The rows to train on, the rows to explain, and the signal in the first."""
    X, _, signal = _numbers()
    holes = _holes(X)
    if kind in ("nullable", "arrow", "polars"):
        return (_mixed_dtypes(X, kind),) * 2 + (signal,)
    stored_zeros = sparse.csr_matrix(X)
    stored_zeros.data[::7] = 0
    train, shown = {
        "plain": (X, X),
        "nan": (holes, holes),
        "new_nan": (X, holes),
        "infinite": (X, _holes(X, np.inf * np.sign(X + 0.05))),
        "sentinel": (_holes(X, -999),) * 2,
        "float32": (X.astype(np.float32),) * 2,
        "integers": ((X * 10).astype(int) * 3 + 2**25,) * 2,
        "csr": (stored_zeros,) * 2,
        "csc": (sparse.csc_array(X),) * 2,
        "sparse_nan": (sparse.csr_array(holes),) * 2,
        "frame": (_frame(X),) * 2,
    }[kind]
    return train, shown, signal + 2 * np.isnan(holes[:, 0]) * (kind in ("nan", "sentinel"))


def categorical_rows(kind):
    """Likewise, with a six-level column whose effect is not monotone."""
    X, codes, signal = _numbers()
    signal = signal + np.array([3, -2, 2, -3, 0, 4])[codes]
    if kind.endswith("codes"):
        train = np.column_stack([X[:, :2], codes * 9, X[:, 3]])
        shown = train.copy()
        if kind != "known_codes":
            shown[:8, 2] = [np.nan, 1, 77, -1, -0.5, 9.5, 0, 300]
        return (
            (sparse.csr_matrix(train), sparse.csr_matrix(shown), signal)
            if "sparse" in kind
            else (train, shown, signal)
        )
    levels = {"non_ascii": NON_ASCII_LEVELS, "integer_levels": [30, 5, -2, 700, 0, 11]}
    levels = levels.get(kind, LEVELS)
    train = _frame(X).assign(c=pd.Categorical.from_codes(codes, levels, ordered=kind == "ordered"))
    if kind == "missing_level":
        train.loc[::9, "c"] = np.nan
    if kind in ("strings", "polars_strings"):
        train["c"] = train["c"].astype(str)
    shown = train.copy()
    if kind == "reordered":
        shown["c"] = shown["c"].cat.reorder_categories(levels[::-1])
    if kind == "unseen":
        shown["c"] = shown["c"].cat.add_categories("aspen")
        shown.loc[::9, "c"] = "aspen"
    if kind.startswith("polars"):
        polars = pytest.importorskip("polars")
        dtype = polars.Enum(levels) if kind == "polars_enum" else polars.String
        train = shown = polars.from_pandas(train).with_columns(polars.col("c").cast(dtype))
    return train, shown, signal


def make_target(kind, signal):
    binary = (signal > np.median(signal)).astype(int)
    three = np.digitize(signal, np.quantile(signal, [0.3, 0.7]))
    return {
        "real": signal + 5,
        "positive": np.exp(signal / 3),
        "fraction": 1 / (1 + np.exp(-signal)),
        "binary": binary,
        "rare": (signal > np.quantile(signal, 0.88)).astype(int),
        "three": three,
        "words": np.array(["low", "mid", "high"])[three],
        "singleton": np.where(np.arange(N_ROWS) == 0, -1, three),
        "constant": np.full(N_ROWS, 2.0),
        "two_reals": np.column_stack([signal + 5, np.abs(signal)]),
        "labels": np.column_stack([binary, three == 1, three == 2]).astype(int),
        "two_targets": np.column_stack([binary, three]),
    }[kind]
