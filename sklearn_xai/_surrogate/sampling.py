"""LIME's samples, and the regression problem that they give each explained row.

The draws do not depend on the row, so the model predicts them once for all rows. Only the design
and the weights differ. Where few samples would meet one of a row's conditions, or few would miss
it, the row gets extra samples on that side, which are weighted down to keep the fit unbiased.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from sklearn_xai._data.arrays import DenseTable
from sklearn_xai._data.table import Table
from sklearn_xai._surrogate.distribution import Coded, Distribution
from sklearn_xai._utils.batches import MAX_BATCH_ROWS, gather
from sklearn_xai._utils.compile import kernel
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array

_RARE_COUNT = 25
"""A condition that fewer samples are expected to meet, or to miss, gets samples of its own."""
_EXTRA_SAMPLES = 50
_UNSEEN_SHARE = 1e-10
_MAX_SQUARED_GAP = 25.0
"""Without a cap, a far outlier's whole weight would fall on one or two samples."""


Predictor = Callable[[int, Callable[[slice], Table], Table], Array]
"""`predict(n_rows, build, like)`, where `build` makes a batch of rows as wide as `like`."""


class Around(NamedTuple):
    """One row's regression problem."""

    design: Array
    weights: Array
    predictions: Array


class _Extra(NamedTuple):
    """Samples in which one group takes the rare side of a row's condition."""

    group: int
    code: int
    is_inside: bool
    share: float
    """The share of the background that is on that side."""
    size: int
    own_row: int
    """Where the background has nothing on that side, the row that gives the values; else -1."""


@dataclass(frozen=True)
class Sample:
    """The samples that all rows share, coded and predicted."""

    distribution: Distribution
    predict: Predictor
    kernel_width: float
    replacements: Array
    """(n_groups, n_samples)."""
    uniforms: Array
    """(n_groups, _EXTRA_SAMPLES): the random numbers by which extra samples are drawn."""
    coded: Coded
    predictions: Array

    @classmethod
    def draw(
        cls,
        distribution: Distribution,
        predict: Predictor,
        kernel_width: float,
        size: int,
        seed: int,
        workers: Workers,
    ) -> Self:
        """Draw `size` samples and predict them."""
        rng = np.random.default_rng(seed)
        replacements = distribution.draw(size, rng)
        uniforms = rng.random((len(replacements), _EXTRA_SAMPLES))
        blocks = workers.blocks(size, MAX_BATCH_ROWS, least=1000)
        work = partial(_predict, distribution, predict)
        items = (replacements[:, block] for block in blocks)
        parts = workers.map(work, items, len(blocks), label="LIME samples", calls_model=True)
        predictions = np.asfortranarray(gather(blocks, parts))
        coded = distribution.code(replacements)
        return cls(distribution, predict, kernel_width, replacements, uniforms, coded, predictions)

    def __len__(self) -> int:
        return len(self.predictions)

    def around(self, row: Coded) -> Around:
        """One row's regression problem on the shared samples alone."""
        return Around(*self._compare(self._narrowed(row), self.coded), self.predictions)

    def _narrowed(self, rows: Coded) -> Coded:
        """Rows with their codes in the samples' dtype, whose largest number is any later bin."""
        dtype = self.coded.codes.dtype
        return rows._replace(codes=np.minimum(rows.codes, np.iinfo(dtype).max).astype(dtype))

    def around_each(self, table: Table, rows: Coded) -> Iterator[Around]:
        """Each row's samples, with extra ones for its rare conditions."""
        extras, rows = self._extras(rows), self._narrowed(rows)
        distinct = list(dict.fromkeys(extra for wanted in extras for extra in wanted))
        found = dict(zip(distinct, self._evaluate(distinct, table, rows), strict=True))
        for position, wanted in enumerate(extras):
            row = rows.take(slice(position, position + 1))
            yield self._with_extras(row, wanted, found) if wanted else self.around(row)

    def rows_around(self, table: Table, row: Coded) -> Table:
        """The samples behind `around_each` for a table of one row."""
        shared, extras = self.distribution.rows(self.replacements), self._extras(row)[0]
        if not extras:
            return shared
        return shared.stack(self._extra_rows(*self._layout(extras), table, slice(None)))

    def design(self, row: Coded, samples: Coded) -> Array:
        """The surrogate's features (n_samples, n_groups) of any samples."""
        return self._compare(row, samples)[0]

    def _compare(self, row: Coded, samples: Coded) -> tuple[Array, Array]:
        """The design, and the kernel's weights."""
        design = samples.codes == row.codes
        counter = np.min_scalar_type(len(design))
        distances = len(design) - design.view(np.uint8).sum(axis=0, dtype=counter)
        if not len(row.scores):
            closeness = self._kernel(np.arange(len(design) + 1.0))
            return design.T, closeness.take(distances - distances.min())
        are_all_numbers = len(row.scores) == len(design) and not distances.any()
        distances, continuous = distances.astype(np.float64), self.distribution.continuous
        scores, values = row.scores[:, 0].copy(), np.ascontiguousarray(samples.scores)
        _add_squared_gaps(values, scores, distances)
        if are_all_numbers and not np.isnan(scores).any():
            return values.T, self._kernel(distances - distances.min())
        design = design.astype(np.float64)
        for position in np.flatnonzero(~np.isnan(scores)).tolist():
            column = design[continuous[position]]
            missing, column[:] = column == 0, values[position]
            if missing.any():
                column[missing] = self._local_mean(position, scores[position])
        return design.T, self._kernel(distances - distances.min())

    def _kernel(self, squared_distances: Array) -> Array:
        return np.exp(squared_distances * (-0.5 / self.kernel_width**2))

    def _local_mean(self, position: int, score: float) -> float:
        """Where a missing value stands on a slope: at the centre, so as not to tilt it."""
        known = self.coded.scores[position][~np.isnan(self.coded.scores[position])]
        if not len(known):
            return 0.0
        gaps = np.zeros(len(known))
        _add_squared_gaps(known[None], np.array([score]), gaps)
        return float(np.average(known, weights=self._kernel(gaps - gaps.min())))

    def _extras(self, rows: Coded) -> list[list[_Extra]]:
        """For each row, the extra samples that its rare conditions need."""
        shares = self.distribution.shares(rows.codes)
        is_rare = (np.minimum(shares, 1 - shares) * len(self) < _RARE_COUNT) & (shares < 1)
        continuous = self.distribution.continuous
        is_rare[continuous] &= np.isnan(rows.scores) | (shares[continuous] < 0.5)
        extras: list[list[_Extra]] = [[] for _ in shares.T]
        sizes = np.clip(len(self) // np.maximum(is_rare.sum(axis=0), 1), 2, _EXTRA_SAMPLES)
        for group, row in np.argwhere(is_rare).tolist():
            share, code = float(shares[group, row]), int(rows.codes[group, row])
            rarer = min(share, 1 - share) or _UNSEEN_SHARE
            own_row = -1 if share else row
            extras[row].append(_Extra(group, code, share < 0.5, rarer, int(sizes[row]), own_row))
        return extras

    def _layout(self, extras: list[_Extra]) -> tuple[Array, Array, Array]:
        """The replacements of the extra samples, and where they take an explained row's value.

        For each sample, the last two arrays give that row and that group; the group is -1 for none.
        """
        sizes = [extra.size for extra in extras]
        shared = np.concatenate([e.group * e.size + np.arange(e.size) for e in extras])
        replacements = self.replacements.take(shared, axis=1, mode="wrap")
        for extra, end in zip(extras, accumulate(sizes), strict=True):
            if extra.own_row < 0:
                marginal = self.distribution.marginals[extra.group]
                side = np.flatnonzero((marginal.bins == extra.code) == extra.is_inside)
                uniforms = self.uniforms[extra.group, : extra.size]
                replacements[extra.group, end - extra.size : end] = marginal.draw(uniforms, side)
        owners = [(e.own_row, e.group) if e.own_row >= 0 else (0, -1) for e in extras]
        own_rows, own_groups = np.repeat(owners, sizes, axis=0).T
        return replacements, own_rows, own_groups

    def _extra_rows(
        self, replacements: Array, own_rows: Array, own_groups: Array, table: Table, batch: slice
    ) -> Table:
        """Build a batch of the extra samples that `_layout` describes."""
        rows = self.distribution.rows(replacements[:, batch])
        is_drawn = self.distribution.groups.of_column != own_groups[batch, None]
        if is_drawn.all():
            return rows
        return rows.stack(table).mix(np.arange(len(rows)), len(rows) + own_rows[batch], is_drawn)

    def _evaluate(
        self, extras: list[_Extra], table: Table, rows: Coded
    ) -> Iterator[tuple[Coded, Array]]:
        """The codes and the predictions of each set of extra samples, predicted together."""
        if not extras:
            return
        replacements, own_rows, own_groups = self._layout(extras)
        build = partial(self._extra_rows, replacements, own_rows, own_groups, table)
        predictions = self.predict(replacements.shape[1], build, _dense_row(self.distribution))
        coded, owned = self.distribution.code(replacements), np.flatnonzero(own_groups >= 0)
        coded.codes[own_groups[owned], owned] = rows.codes[own_groups[owned], own_rows[owned]]
        coded.scores[self.distribution.continuous[:, None] == own_groups] = np.nan
        ends = np.cumsum([extra.size for extra in extras])
        for extra, end in zip(extras, ends, strict=True):
            span = slice(end - extra.size, end)
            yield coded.take(span), predictions[span]

    def _with_extras(
        self, row: Coded, extras: list[_Extra], found: dict[_Extra, tuple[Coded, Array]]
    ) -> Around:
        """One row's regression problem on the shared and its extra samples.

        Each sample is weighted down by how much likelier the extra draws have made it.
        """
        parts = [(self.coded, self.predictions), *(found[extra] for extra in extras)]
        samples = Coded(*map(np.hstack, zip(*(coded for coded, _ in parts), strict=True)))
        design, weights = self._compare(row, samples)
        odds = np.ones(len(weights))
        for extra in extras:
            is_on_side = (samples.codes[extra.group] == row.codes[extra.group]) == extra.is_inside
            odds[is_on_side] += extra.size / (len(self) * extra.share)
        return Around(design, weights / odds, np.concatenate([values for _, values in parts]))


@kernel
def _add_squared_gaps(values: Array, centres: Array, out: Array) -> None:
    """Add each sample's squared distance from `centres`. Missing values differ by their bin."""
    for feature in range(len(centres)):
        column, centre = values[feature], centres[feature]
        for sample in range(len(out)):
            square = (column[sample] - centre) ** 2
            out[sample] += min(square, _MAX_SQUARED_GAP) if square == square else 0.0


def _predict(distribution: Distribution, predict: Predictor, replacements: Array) -> Array:
    """Predict the samples that have these replacements."""

    def build(batch: slice) -> Table:
        return distribution.rows(replacements[:, batch])

    return predict(replacements.shape[1], build, _dense_row(distribution))


def _dense_row(distribution: Distribution) -> Table:
    """Samples are gathered cell by cell, so they take the room of dense rows even if sparse."""
    return DenseTable(np.empty((0, len(distribution.is_numeric))))
