"""The distribution of LIME's samples.

Each feature or group takes its values from a background row that is drawn for it alone. So the
features are independent, and each keeps its own distribution in the background.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from sklearn_xai._data.arrays import DenseTable
from sklearn_xai._data.background import Background
from sklearn_xai._data.bins import is_numeric_matrix, read_columns
from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.table import Table
from sklearn_xai._surrogate.marginals import Marginal, sources
from sklearn_xai._utils.types import Array


class Coded(NamedTuple):
    """Rows as the surrogate's features see them."""

    codes: Array
    """(n_groups, n_rows): each group's bin."""
    scores: Array
    """(n_continuous, n_rows): standard deviations from the mean, or NaN."""

    def take(self, rows: Array | slice) -> "Coded":
        return Coded(self.codes[:, rows], self.scores[:, rows])


@dataclass(frozen=True)
class Distribution:
    """A `Marginal` for each feature or group, and the scales of those that are continuous."""

    background: Background
    groups: FeatureGroups
    is_numeric: list[bool]
    marginals: list[Marginal]
    continuous: Array
    """The groups that enter the surrogate by their value."""
    means: Array
    deviations: Array

    @classmethod
    def of(
        cls,
        background: Background,
        groups: FeatureGroups,
        categorical: Collection[int],
        n_encoded: Array,
        discretize: bool,
    ) -> Self:
        """`n_encoded` counts the columns that the model's first steps make of each column."""
        table, is_matrix = background.table, is_numeric_matrix(background.table)
        is_numeric = [is_matrix or table.is_numeric(j) for j in range(table.n_columns)]
        # Two numbers are two levels, and so are numbers that the model one-hot encodes.
        most_levels = np.where(n_encoded > 1, n_encoded + 1, 2 if discretize else 1)
        most_levels[list(categorical)] = len(background)
        pairs = zip(groups.members, sources(background, groups, is_numeric), strict=True)
        marginals = [Marginal.of(*pair, most_levels, discretize) for pair in pairs]
        continuous = np.flatnonzero([marginal.slope is not None for marginal in marginals])
        scales = [marginal.slope[:2] for marginal in marginals if marginal.slope]
        means, deviations = np.reshape(scales, (-1, 2)).T
        distribution = cls(background, groups, is_numeric, marginals, continuous, means, deviations)
        distribution._refuse_infinities(~np.isfinite(means))
        return distribution

    def encode(self, table: Table) -> Coded:
        """The bins and the standard scores of any rows."""
        columns = read_columns(table, self.is_numeric)
        codes = np.empty((len(self.groups), len(table)), dtype=np.int32)
        groups: Iterable[int] = range(len(codes))
        if table.is_sparse:
            codes[:] = self._codes_of_zeros
            groups = np.unique(self.groups.of_column[table.native.indices]).tolist()
        for group in groups:
            codes[group] = self.marginals[group].codes(columns)
        values = np.empty((len(self.continuous), len(table)))
        for own, group in zip(values, self.continuous.tolist(), strict=True):
            own[:] = columns[self.marginals[group].columns[0]]
        self._refuse_infinities(np.any(np.isinf(values), axis=1))
        return Coded(codes, (values - self.means[:, None]) / self.deviations[:, None])

    def _refuse_infinities(self, is_infinite: Array) -> None:
        """Name the first of the continuous features that holds an infinity, if any does."""
        if is_infinite.any():
            column = self.marginals[self.continuous[is_infinite.argmax()]].columns[0]
            raise ValueError(
                f"Column {self.background.table.names[column]!r} holds an infinity, so no slope "
                "can be fitted to it. Replace it, or use discretize=True."
            )

    @cached_property
    def _codes_of_zeros(self) -> Array:
        """The bins of a sparse row that has no entries, (n_groups, 1)."""
        zeros = np.zeros((1, len(self.is_numeric)), self.background.table.native.dtype)
        columns = read_columns(DenseTable(zeros), self.is_numeric)
        return np.array([marginal.codes(columns) for marginal in self.marginals])

    def shares(self, codes: Array) -> Array:
        """The share of the background in each of some rows' bins, (n_groups, n_rows)."""
        starts, shares = self._all_shares
        return shares[np.minimum(starts[:-1] + codes, starts[1:] - 1)]

    @cached_property
    def _all_shares(self) -> tuple[Array, Array]:
        """Where each group's bins start, and the shares of all bins in one array."""
        shares = [marginal.shares() for marginal in self.marginals]
        return np.cumsum([0, *map(len, shares)])[:, None], np.concatenate(shares)

    def conditions(self, table: Table, names: list[str]) -> Array:
        """The text of each row's condition on each group, (n_rows, n_groups)."""
        columns = read_columns(table.as_given or table, self.is_numeric)
        return np.array([marginal.conditions(names, columns) for marginal in self.marginals]).T

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Each group's replacements in some samples, (n_groups, size)."""
        dtype = np.min_scalar_type(max(len(marginal.rows) for marginal in self.marginals))
        replacements = np.empty((len(self.marginals), size), dtype)
        for own, marginal in zip(replacements, self.marginals, strict=True):
            own[:] = marginal.draw(rng.random(size))
        return replacements

    def rows(self, replacements: Array) -> Table:
        """The samples that have these replacements."""
        pairs = zip(self.marginals, replacements, strict=True)
        rows = np.array([marginal.rows.take(own) for marginal, own in pairs])
        return self.background.table.gather(np.ascontiguousarray(rows[self.groups.of_column].T))

    def code(self, replacements: Array) -> Coded:
        """`encode` for the samples that have these replacements, without building them.

        The dtype is narrow, so that comparisons are fast. No bin has its largest number.
        """
        pairs = list(zip(self.marginals, replacements, strict=True))
        codes = np.array([marginal.bins.take(own) for marginal, own in pairs])
        scores = np.array([m.slope.scores.take(own) for m, own in pairs if m.slope])
        return Coded(codes, scores.reshape(len(self.continuous), replacements.shape[1]))
