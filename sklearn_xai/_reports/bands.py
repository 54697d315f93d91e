"""Cutting a column into bands or levels that read well and describe no individual."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sklearn_xai._data.table import Table, holds_identifiers, level_column
from sklearn_xai._results.performance import LEAST_SHARED
from sklearn_xai._utils.types import Array

MISSING = "is missing"
_DATE_UNITS: tuple[Any, ...] = ("Y", "M", "D", "h", "m", "s", "ms", "us")


def read_column(table: Table, position: int) -> pd.Series:
    """A column with dates as local times, durations in days, and cells that can be counted."""
    column = level_column(table, position).infer_objects()
    if column.dtype == object:
        content = pd.api.types.infer_dtype(column)
        if content in ("decimal", "floating", "integer", "mixed-integer-float"):
            return pd.to_numeric(column, errors="coerce")
        if content == "date":
            return pd.to_datetime(column, errors="coerce")
    if column.dtype.kind == "M" and getattr(column.dt, "tz", None):
        return column.dt.tz_localize(None)
    return column / pd.Timedelta(days=1) if column.dtype.kind == "m" else column


def ordered_values(column: pd.Series) -> Array | None:
    """A column of numbers or dates as an array with NaN or NaT; None for any other column."""
    if column.dtype.kind == "M":
        return column.astype("datetime64[us]").to_numpy()
    if column.dtype.kind not in "iuf" or holds_identifiers(column):
        return None
    # In double precision, a float32 of 0.2 would not be "≤ 0.2".
    dtype = np.float32 if str(column.dtype).lower() == "float32" else np.float64
    return column.to_numpy(dtype=dtype, na_value=np.nan)


@dataclass(frozen=True)
class Bands:
    """Ranges of a number or a date, in ascending order, and then the missing values."""

    edges: Array
    """A number that equals an edge is below it, and a date is above it."""
    sole_values: list[Any]
    """For each band, the one value that all of its rows have, or None."""
    unit: str

    def __len__(self) -> int:
        return len(self.edges) + 2

    def codes(self, column: pd.Series) -> Array:
        if (values := ordered_values(column)) is None:
            values = column.to_numpy(dtype=np.float64, na_value=np.nan)
        codes = self.edges.searchsorted(values, "right" if values.dtype.kind == "M" else "left")
        return np.where(np.isnan(values), len(self) - 1, codes)

    def describe(self, first: int, last: int) -> str:
        """The condition that holds in the bands from `first` to `last`."""
        if first == len(self) - 1:
            return MISSING
        if first == last and self.sole_values[first] is not None:
            return f"= {_format(self.sole_values[first])}{self.unit}"
        above, below = "≥<" if self.edges.dtype.kind == "M" else ">≤"
        limits = [f"{above} {_format(self.edges[first - 1])}"] if first else []
        if last < len(self.edges):
            limits.append(f"{below} {_format(self.edges[last])}")
        return " and ".join(limits) + self.unit if limits else "is not missing"


@dataclass(frozen=True)
class Levels:
    """The frequent levels of a category, then the rarer ones together, then the missing values."""

    levels: pd.Index

    def __len__(self) -> int:
        return len(self.levels) + 2

    def codes(self, column: pd.Series) -> Array:
        codes, found = column.factorize()
        places = self.levels.get_indexer(_as_index(found))
        return np.append(np.where(places < 0, len(self.levels), places), len(self) - 1)[codes]

    def describe(self, first: int, last: int) -> str:
        if first < len(self.levels):
            return f"= {self.levels[first]}"
        return "is a rarer level" if first == len(self.levels) else MISSING


def cut(
    table: Table, position: int, n_bands: int, n_levels: int, least: int = LEAST_SHARED
) -> Bands | Levels:
    """At most `n_levels` levels, or about `n_bands` equal bands of at least `least` rows."""
    column = read_column(table, position)
    if (values := ordered_values(column)) is None:
        codes, found = column.factorize()
        counts = np.bincount(codes[codes >= 0], minlength=len(found))
        kept = np.argsort(-counts, kind="stable")[:n_levels]
        kept = kept[counts[kept] >= LEAST_SHARED]
        if getattr(column.dtype, "ordered", False):
            kept = kept[found[kept].argsort()]
        return Levels(_as_index(found)[kept])

    values = values[~np.isnan(values)]
    distinct, counts = np.unique(values, return_counts=True)
    below, n_rows = np.cumsum(counts)[:-1], len(values)  # The rows under each possible cut.
    wanted, slack = np.arange(1, n_bands) * n_rows / n_bands, 0.3 * n_rows / n_bands
    if len(distinct) <= max(n_bands, 8):  # Each value gets its own band.
        wanted, slack, least = below.astype(np.float64), 0, LEAST_SHARED
    edges, starts, n_taken = [], [0], 0
    for rank in wanted if len(below) else ():
        # Any cut near the wanted rank will do, which leaves room for a round number.
        nearest = below[max(below.searchsorted(rank) - 1, 0) :][:2]
        reach = max(slack, np.abs(nearest - rank).min())
        first = below.searchsorted(max(rank - reach, n_taken + least) - 1e-6)
        end = below.searchsorted(min(rank + reach, n_rows - least) + 1e-6)
        if first < end and (found := _round_edge(distinct, counts, int(first), int(end))):
            edges.append(found[0])
            starts.append(found[1])
            n_taken = below[starts[-1] - 1]
    sole_values = [
        distinct[start] if stop == start + 1 and counts[start] >= LEAST_SHARED else None
        for start, stop in zip(starts, [*starts[1:], len(distinct)], strict=True)
    ]
    unit = " days" if table.column(position).dtype.kind == "m" else ""
    return Bands(np.array(edges, dtype=values.dtype), sole_values, unit)


def _round_edge(distinct: Array, counts: Array, first: int, end: int) -> tuple[Any, int] | None:
    """The roundest edge between the values at `first` and `end`, and how many lie below it."""
    low, high = distinct[first], distinct[end]
    if distinct.dtype.kind == "M":
        for unit in _DATE_UNITS:
            near = (low + (high - low) / 2).astype(f"datetime64[{unit}]")
            for edge in (near, near + np.timedelta64(1, unit)):
                if low < edge <= high:
                    return edge, int(distinct.searchsorted(edge.astype(distinct.dtype)))
        return None
    for number in _round_numbers(float(low), float(high)):
        if low <= (edge := distinct.dtype.type(number)) < high:
            place = int(distinct.searchsorted(edge, "right"))
            if distinct[place - 1] != edge or counts[place - 1] >= LEAST_SHARED:
                return edge, place
    return None


def _round_numbers(low: float, high: float) -> Iterator[float]:
    """Numbers around the middle of a range, with more and more digits."""
    if np.isfinite(high - low):
        top = int(np.ceil(np.log10(high - low)))
        for power in range(top + 1, top - 12, -1):
            for factor in (5, 1):
                near = int((low + high) / 2 // (factor * 10.0**power or 1))
                yield from (float(f"{factor * multiple}e{power}") for multiple in (near, near + 1))


def _as_index(levels: Any) -> pd.Index:
    return pd.Index(np.asarray(levels, dtype=object), dtype=object, tupleize_cols=False)


def _format(value: Any) -> str:
    """A date or a number, with all of its digits."""
    if isinstance(value, np.datetime64):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    number = float(str(value)) + 0.0  # A float32 keeps its short form, and zero has no sign.
    return f"{number:{',' * (abs(number) >= 1e4)}.15g}".replace("-", "−")


def promising_columns(table: Table, signal: Array, limit: int) -> list[int]:
    """All columns; or of a wide table the `limit` that correlate most with a number per row."""
    if table.n_columns <= limit:
        return list(range(table.n_columns))
    signal, strengths = signal - signal.mean(), np.zeros(table.n_columns)
    if table.is_sparse:
        for matrix in (table.native.astype(np.float64), (table.native != 0).astype(np.float64)):
            sums, squares = (np.ravel(m.sum(axis=0)) for m in (matrix, matrix.multiply(matrix)))
            spread = np.sqrt(np.maximum(squares - sums**2 / len(table), 1e-300))
            strengths = np.fmax(strengths, np.abs(matrix.T @ signal) / np.maximum(spread, 1e-12))
    else:
        for position, dtype in enumerate(table.dtypes):
            if dtype.kind not in "biuf":  # Categories are few in a wide table, and all are kept.
                strengths[position] = np.inf
                continue
            values = table.numbers(position)
            known = np.isfinite(values)
            centred = np.where(known, values - (values[known].mean() if known.any() else 0), 0)
            shapes = np.array([centred, np.abs(centred), known])
            spread = np.maximum(shapes.std(axis=1), 1e-300)
            strengths[position] = np.max(np.abs(shapes @ signal) * (spread > 1e-300) / spread)
    return np.sort(np.argsort(-strengths, kind="stable")[:limit]).tolist()
