"""Cutting a column into quartiles or levels, and writing the conditions that name those bins."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from sklearn_xai._data.arrays import DenseTable
from sklearn_xai._data.table import Table, has_large_integers, hashable
from sklearn_xai._utils.types import Array

_QUARTILES = np.array([0.25, 0.5, 0.75])
_NEIGHBOURS = np.array([[1e-6], [1 + 1e-6]])
"""Offsets that find the values below and above a quantile, despite rounding in the counts."""


def read_columns(table: Table, is_numeric: Sequence[bool]) -> list[Array]:
    """Each column as float64 if it `is_numeric`, and else as objects."""
    if table.is_sparse:
        table = DenseTable(table.to_numpy())
    if is_numeric_matrix(table) and all(is_numeric):
        return list(np.ascontiguousarray(table.to_numpy().T, dtype=np.float64))
    return [
        table.numbers(j) if numeric else table.column(j).astype(object).to_numpy()
        for j, numeric in enumerate(is_numeric)
    ]


def is_numeric_matrix(table: Table) -> bool:
    """Whether all columns are known to be numeric without a look at each."""
    if table.labels is not None or table.native.dtype.kind not in "iuf":
        return False
    return table.is_sparse or not has_large_integers(table.native)


@dataclass(frozen=True)
class Intervals:
    """Bin i holds the numbers in (edges[i - 1], edges[i]]. A last one holds the missing values."""

    edges: Array

    @classmethod
    def of_quartiles(cls, ascending: Array, counts: Array | None) -> Self:
        """As `np.quantile` would place them if each value were repeated `counts` times."""
        finite = slice(ascending.searchsorted(-np.inf, "right"), ascending.searchsorted(np.inf))
        values = ascending[finite]
        if not len(values):
            return cls(np.zeros(1))
        ends = np.arange(1.0, len(values) + 1) if counts is None else counts[finite].cumsum()
        places = (ends[-1] - 1) * _QUARTILES
        below, above = values[ends[:-1].searchsorted(np.floor(places) + _NEIGHBOURS)]
        edges = np.array(sorted(set((below + (above - below) * (places % 1)).tolist())))
        if edges[0] == values[-1] > values[0]:  # All values would share one bin.
            edges = values[values < values[-1]][-1:]
        return cls(edges)

    def __len__(self) -> int:
        return len(self.edges) + 2

    def codes(self, values: Array) -> Array:
        """Each value's bin."""
        codes = (values > self.edges[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8)
        codes[np.isnan(values)] = len(self) - 1
        return codes

    def conditions(self, name: str, values: Array) -> Array:
        """The condition that each value meets, such as "1.5 < age ≤ 4".

        Edges are rounded to 4 digits, or to as many as keep the condition true of its value.
        """
        codes = self.codes(values)
        texts, is_open = np.empty(len(values), dtype=object), np.ones(len(values), dtype=bool)
        for digits in range(4, 18):
            shown = [_format_number(edge, digits) for edge in self.edges]
            rounded = Intervals(np.array(shown, dtype=np.float64))
            if len(set(shown)) == len(shown):
                is_true = is_open & (rounded.codes(values) == codes)
                texts[is_true] = _interval_texts(name, shown)[codes[is_true]]
                is_open &= ~is_true
            if not is_open.any():
                break
        return texts


@dataclass(frozen=True)
class Levels:
    """Bin 0 holds the missing values, and each other bin one level."""

    levels: Any
    """An ascending array of floats, or else a pandas index."""

    @classmethod
    def of(cls, values: Array) -> Self:
        if values.dtype != object:
            return cls(np.unique(values[values == values]))
        return cls(pd.Index(pd.factorize(hashable(values))[1], dtype=object, tupleize_cols=False))

    def __len__(self) -> int:
        return len(self.levels) + 1

    def codes(self, values: Array) -> Array:
        """Each value's bin. Unseen levels get codes of their own, after the last bin's."""
        if isinstance(self.levels, np.ndarray):
            return self._codes_of_numbers(values)
        positions, distinct = pd.factorize(hashable(values))
        codes = self.levels.get_indexer(pd.Index(distinct, values.dtype, tupleize_cols=False)) + 1
        unseen = np.flatnonzero(codes == 0)
        codes[unseen] = len(self) + np.arange(len(unseen))
        return np.append(codes, 0)[positions]

    def _codes_of_numbers(self, values: Array) -> Array:
        """`codes` by binary search, as a call to pandas is slow for each of many columns."""
        codes = self.levels.searchsorted(values, "right")
        is_other = codes == self.levels.searchsorted(values)
        if is_other.any():
            others = values[is_other]
            unseen = len(self) + np.unique(others).searchsorted(others)
            codes[is_other] = np.where(np.isnan(others), 0, unseen)
        return codes

    def conditions(self, name: str, values: Array) -> Array:
        """The condition that each value meets, such as "colour = red"."""
        positions, distinct = pd.factorize(hashable(values))
        shown = (_format_number(v, 7) if isinstance(v, float) else v for v in distinct)
        texts = [*(f"{name} = {level}" for level in shown), f"{name} is missing"]
        return np.array(texts, dtype=object)[positions]


def _interval_texts(name: str, edges: list[str]) -> Array:
    """The condition of each bin between the formatted edges."""
    texts = [name]
    if edges:
        inner = (f"{low} < {name} ≤ {high}" for low, high in pairwise(edges))
        texts = [f"{name} ≤ {edges[0]}", *inner, f"{name} > {edges[-1]}"]
    return np.array([*texts, f"{name} is missing"], dtype=object)


def _format_number(value: float, digits: int) -> str:
    """At least `digits` significant digits, and all those before the point."""
    value += 0.0  # No minus zero.
    if 10 ** (digits - 1) <= abs(value) < 1e15 and digits < 16:
        return f"{value:.0f}"
    return f"{value:.{digits}g}"
