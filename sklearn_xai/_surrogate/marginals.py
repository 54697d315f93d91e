"""The distribution of one feature or group in LIME's samples, and its bins.

A feature is sampled by drawing a background row, called its replacement, and taking that row's
value. The rows are kept in the order of their bins, so that each bin is one run of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from sklearn_xai._data.arrays import SparseTable
from sklearn_xai._data.background import Background
from sklearn_xai._data.bins import Intervals, Levels, read_columns
from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._utils.types import Array

_Cells = dict[tuple[int, ...], int]


class Source(NamedTuple):
    """Background rows that hold all the values of a group's columns."""

    rows: Array
    counts: Array | None
    """Their weights in units of the lightest row; None if all rows of a table count once."""
    columns: list[Array]

    def take(self, order: Array) -> "Source":
        counts = None if self.counts is None else self.counts[order]
        return Source(self.rows[order], counts, [values[order] for values in self.columns])


class Slope(NamedTuple):
    """The mean and the standard deviation of a feature that enters the surrogate by its value."""

    mean: float
    deviation: float
    scores: Array
    """Each replacement row's value, in standard deviations from the mean."""

    @classmethod
    def of(cls, ascending: Array, counts: Array | None) -> Self:
        known = slice(ascending.searchsorted(np.nan))
        values = ascending[known]
        counts = np.ones(len(values)) if counts is None else counts[known]
        mean = counts @ values / counts.sum()
        deviation = np.sqrt(counts @ np.square(values - mean) / counts.sum())
        return cls(float(mean), float(deviation), (ascending - mean) / deviation)


@dataclass(frozen=True)
class Marginal:
    """The background rows that one feature or group is drawn from, with each row's bin."""

    columns: list[int]
    cuts: list[Intervals | Levels]
    """How each column is cut into bins."""
    cells: _Cells
    """For several columns, the bin of each combination of their own bins that occurs."""
    rows: Array
    bins: Array
    counts: Array | None
    slope: Slope | None

    @classmethod
    def of(cls, members: list[int], source: Source, most_levels: Array, discretize: bool) -> Self:
        """Cut the `members` columns into bins.

        A column with no more distinct numbers than its `most_levels` is categorical.
        """
        cells = _Cells()
        if len(members) > 1:
            alone = (_ascending(source._replace(columns=[values])) for values in source.columns)
            cuts = [_cut(one, most_levels[j], True) for j, one in zip(members, alone, strict=True)]
            parts = [cut.codes(values) for cut, values in zip(cuts, source.columns, strict=True)]
            bins = _number_cells(parts, cells)
        else:
            source = _ascending(source)
            cuts = [_cut(source, most_levels[members[0]], discretize)]
            bins = cuts[0].codes(source.columns[0])
        if (bins[1:] < bins[:-1]).any():
            order = bins.argsort(kind="stable")
            source, bins = source.take(order), bins[order]
        is_continuous = isinstance(cuts[0], Intervals) and not len(cuts[0].edges)
        with np.errstate(invalid="ignore"):  # The distribution refuses infinities, by name.
            slope = Slope.of(source.columns[0], source.counts) if is_continuous else None
        bins = bins.astype(np.min_scalar_type(int(bins[-1]) + 2), copy=False)
        return cls(members, cuts, cells, source.rows, bins, source.counts, slope)

    @property
    def n_bins(self) -> int:
        """The number of bins, up to the last one that holds a row."""
        return int(self.bins[-1]) + 1

    def shares(self) -> Array:
        """The share of the background in each bin, and then a zero for any other bin."""
        if self.counts is not None:
            mass = np.bincount(self.bins, self.counts, self.n_bins + 1)
            return mass / mass.sum()
        starts = self.bins.searchsorted(np.arange(self.n_bins + 2, dtype=self.bins.dtype))
        return (starts[1:] - starts[:-1]) / len(self.bins)

    def draw(self, uniforms: Array, among: Array | None = None) -> Array:
        """A position in `rows` for each number in [0, 1), by weight, from all or `among` some."""
        if self.counts is None:
            places = (uniforms * len(self.rows if among is None else among)).astype(np.intp)
        else:
            ends = (self.counts if among is None else self.counts[among]).cumsum()
            places = ends[:-1].searchsorted(uniforms * ends[-1], side="right")
        return places if among is None else among[places]

    def codes(self, columns: list[Array]) -> Array:
        """Each row's bin. Unseen bins get codes after the last, one for each condition."""
        parts = [cut.codes(columns[j]) for j, cut in zip(self.columns, self.cuts, strict=True)]
        return _number_cells(parts, dict(self.cells)) if self.cells else parts[0]

    def conditions(self, names: list[str], columns: list[Array]) -> Array:
        """The text of the condition that each row meets."""
        pairs = zip(self.columns, self.cuts, strict=True)
        parts = [cut.conditions(names[j], columns[j]) for j, cut in pairs]
        if len(parts) == 1:
            return parts[0]
        texts = np.column_stack(parts)
        return np.array([" and ".join(self._informative(row)) for row in texts], dtype=object)

    def _informative(self, texts: Array) -> list[str]:
        """The conditions worth showing: of one-hot columns, only the one that is set."""
        is_set = [text for text in texts if not text.endswith((" = 0", " = False"))]
        return is_set if len(is_set) == 1 and self._is_one_hot else list(texts)

    @cached_property
    def _is_one_hot(self) -> bool:
        """Whether the columns hold only 0 and 1, and no background row has two ones."""
        levels = [list(cut.levels) if isinstance(cut, Levels) else [] for cut in self.cuts]
        if not all(known and set(known) <= {0, 1} for known in levels):
            return False
        ones = np.array([known.index(1) + 1 if 1 in known else -1 for known in levels])
        return bool(((np.array(list(self.cells)) == ones).sum(axis=1) <= 1).all())


def sources(
    background: Background, groups: FeatureGroups, is_numeric: list[bool]
) -> Iterator[Source]:
    """The `Source` of each group in turn. A sparse table is never made dense as a whole."""
    table, counts = background.table, background.weights / background.weights.min()
    rows = np.arange(len(table), dtype=np.int32)
    if not isinstance(table, SparseTable):
        columns, uneven = read_columns(table, is_numeric), counts if counts.max() > 1 else None
        for members in groups.members:
            yield Source(rows, uneven, [columns[j] for j in members])
        return
    dtype, total = np.float64 if all(is_numeric) else object, counts.sum()
    for members in groups.members:
        if len(members) > 1:
            yield Source(rows, counts, list(table.by_column[:, members].toarray().T.astype(dtype)))
            continue
        stored, values = table.stored(members[0])
        weights = counts[stored]
        if len(stored) < len(table):  # The first row without an entry stands for all such rows.
            blank = int(np.count_nonzero(stored == rows[: len(stored)]))
            weights = _inserted(weights, blank, max(total - weights.sum(), 1))
            stored, values = _inserted(stored, blank, blank), _inserted(values, blank, 0)
        yield Source(stored, weights, [values.astype(dtype)])


def _inserted(array: Array, position: int, value: float) -> Array:
    """`np.insert` without its checks, which add up over the many columns of a sparse table."""
    return np.concatenate([array[:position], np.array([value], array.dtype), array[position:]])


def _ascending(column: Source) -> Source:
    """A single column's source in the order of its numbers, with NaN last."""
    values = column.columns[0]
    return column if values.dtype == object else column.take(values.argsort())


def _cut(column: Source, most_levels: int, has_bins: bool) -> Intervals | Levels:
    """A sorted column's levels or quartiles; without `has_bins`, one bin for all numbers."""
    values = column.columns[0]
    if values.dtype == object or np.count_nonzero(values[1:] > values[:-1]) < most_levels:
        return Levels.of(values)
    return Intervals.of_quartiles(values, column.counts) if has_bins else Intervals(np.empty(0))


def _number_cells(parts: list[Array], cells: _Cells) -> Array:
    """Look up each row's combination of codes, and add those that are new to `cells`."""
    rows = zip(*(part.tolist() for part in parts), strict=True)
    return np.array([cells.setdefault(row, len(cells)) for row in rows], dtype=np.intp)
