"""Finding out by experiment whether a step works column by column, and from which columns.

A step does so if encoding a mix of rows gives the same as mixing their encodings. That takes only
the step to test, and not the model. No test can cover all rows, so it is made in `fit` on the
training values, and again on each row that is explained.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from sklearn_xai._data.arrays import DenseTable, SparseTable
from sklearn_xai._data.table import Table, hashable
from sklearn_xai._data.validation import as_table, plain_numbers
from sklearn_xai._models.corners import (
    N_EXTREMES,
    N_VALUES,
    all_pairs,
    binary_digits,
    is_wide_and_sparse,
    new_value_masks,
    separating_masks,
)
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._utils.batches import BATCH_CELLS, TASK_CELLS, batch_size, batches
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array

_NOT_A_NUMBER = -1.2345e30
"""Stands for NaN, which does not equal itself."""


class MixesColumns(Exception):
    """An experiment has shown that an output of the step depends on several columns."""


@dataclass
class ProbedStep:
    """A step at its place in a model. The methods take rows in the model's own input columns.

    The step's inputs that come from the same column of the model's input always change together.
    They are one *group*, and the step may combine them as it likes.
    """

    step: Any
    before: Chain
    """From the model's input to the step's."""
    origins: Array
    """For each of the step's inputs, the column of the model's input that it comes from."""
    sources: Array
    """For each of the step's outputs, the input behind it, or -1 while that is unknown."""

    @derived
    def _first_of_group(self) -> Array:
        return np.unique(self.origins, return_index=True)[1]

    @derived
    def _group_of(self) -> Array:
        return np.unique(self.origins, return_inverse=True)[1]

    @property
    def _width(self) -> int:
        return max(len(self.origins), len(self.sources))

    def learn(self, rows: Table) -> None:
        """Find the `sources` of the outputs that vary on some rows, or raise `MixesColumns`.

        Each value is tried both in its own row and among other rows' values.
        """
        rng, n_groups = np.random.default_rng(0), len(self._first_of_group)
        shuffled = rng.permutation(len(rows))  # A sorted column would hardly vary within a batch.
        for _, some in self._batches(shuffled):
            inputs = self._inputs(rows.take(some))
            outputs, n_rows = self._encode(inputs), len(inputs)
            self._find_sources(inputs, outputs)
            shifts = rng.choice(n_rows, n_groups, replace=n_groups > n_rows)
            order = np.tile(rng.permutation(n_rows), 2)
            self._check_gathered(inputs, outputs, order[np.arange(n_rows)[:, None] + shifts])

    def learn_pairs(self, spanning: Table) -> None:
        """`learn`, where any two values of the spanning rows meet, unless they are very wide."""
        self.learn(spanning)
        if self._width * N_VALUES**2 <= BATCH_CELLS:
            inputs = self._inputs(spanning)
            outputs, pairs = self._encode(inputs), all_pairs(len(self._first_of_group))
            self._check_gathered(inputs, outputs, pairs)

    def mixes_on(self, rows: Table, spanning: Table, *, with_levels: bool = True) -> Array:
        """For each row, whether the step mixes columns when the row is mixed with others.

        Each of a row's values meets each column's extremes. With `with_levels`, its values that
        the spanning rows lack also meet all that they have.
        """
        rng, n_groups = np.random.default_rng(0), len(self._first_of_group)
        masks = np.vstack([separating_masks(n_groups, rng) for _ in range(N_EXTREMES)])
        partners = np.arange(N_EXTREMES).repeat(len(masks) // N_EXTREMES)
        is_mixed = np.zeros(len(rows), dtype=bool)
        for block in batches(len(rows), batch_size(self._width, TASK_CELLS, least=64)):
            pool = spanning.stack(rows.take(block))
            inputs = self._inputs(pool)
            outputs = self._encode(inputs)
            own = np.arange(N_VALUES, len(pool))
            row, mask = np.indices((len(own), len(masks))).reshape(2, -1)
            failed = self._failures(inputs, outputs, own[row], partners[mask], masks, mask)
            is_mixed[block][row[failed]] = True
            if with_levels and not is_wide_and_sparse(pool):
                tried, kept = new_value_masks(pool, self.origins[self._first_of_group])
                mask, partner = np.indices((len(tried), N_VALUES)).reshape(2, -1)
                failed = self._failures(inputs, outputs, own[tried[mask]], partner, kept, mask)
                is_mixed[block][tried[mask[failed]]] = True
        return is_mixed

    def _inputs(self, rows: Table) -> Table:
        return as_table(self.before(rows.native)) if self.before.steps else rows

    def _encode(self, inputs: Table) -> Table:
        outputs = _as_numbers(Chain([self.step])(inputs.native))
        if outputs.native.shape != (len(inputs), len(self.sources)):
            raise MixesColumns
        return outputs

    def _find_sources(self, inputs: Table, outputs: Table) -> None:
        """Read off the sources of the outputs that vary here for the first time.

        The first row takes half of its groups from a row in which the output differs, once for
        each binary digit of the groups' positions. Whether the output changes gives that digit.
        """
        if (self.sources >= 0).all():
            return
        rows, columns = _differences(outputs, outputs.take(np.zeros(len(outputs), dtype=np.intp)))
        witness = np.full(len(self.sources), -1)
        witness[columns] = rows
        wanted = np.flatnonzero((self.sources < 0) & (witness >= 0))
        witnesses, masks = np.unique(witness[wanted]), binary_digits(len(self._first_of_group))
        first, digit = witnesses.repeat(len(masks)), np.tile(range(len(masks)), len(witnesses))
        groups = np.zeros(len(self.sources), dtype=np.intp)
        for batch, second in self._batches(np.zeros_like(first)):
            mixed = inputs.mix_by_mask(first[batch], second, masks[:, self._group_of], digit[batch])
            rows, columns = _differences(self._encode(mixed), outputs.take(second))
            np.bitwise_or.at(groups, columns, 1 << digit[batch][rows])
        if (groups[wanted] >= len(self._first_of_group)).any():
            raise MixesColumns
        self.sources[wanted] = self._first_of_group[groups[wanted]]

    def _check_gathered(self, inputs: Table, outputs: Table, replacements: Array) -> None:
        """Try the rows that take group j from row `replacements[i, j]`."""
        for _, some in self._batches(replacements):
            some = some.take(self._group_of, axis=1)
            found = self._encode(inputs.gather(some))
            if len(_differences(found, outputs.gather(some.take(self.sources, axis=1)))[0]):
                raise MixesColumns

    def _failures(
        self, inputs: Table, outputs: Table, first: Array, second: Array, kept: Array, masks: Array
    ) -> Array:
        """Try the mixes of `Table.mix_by_mask`, by masks of groups. Return those that fail."""
        kept, failed = kept[:, self._group_of], [np.arange(0)]
        kept_outputs = kept[:, self.sources]
        width = max(inputs.cells_per_row, outputs.cells_per_row)
        for batch in batches(len(first), batch_size(width, TASK_CELLS, least=16)):
            rows = first[batch], second[batch]
            found = self._encode(inputs.mix_by_mask(*rows, kept, masks[batch]))
            expected = outputs.mix_by_mask(*rows, kept_outputs, masks[batch])
            failed.append(batch.start + _differences(found, expected)[0])
        return np.concatenate(failed)

    def _batches(self, items: Array) -> Iterator[tuple[slice, Array]]:
        size = batch_size(self._width, TASK_CELLS, least=16)
        return ((batch, items[batch]) for batch in batches(len(items), size))


def _as_numbers(output: Any) -> Table:
    """A step's output as floats, which are equal only where its cells are."""
    if sparse.issparse(output):
        return SparseTable(sparse.csr_array(output, dtype=np.float64))
    if nw.dependencies.is_into_series(output):
        output = nw.from_native(output, series_only=True).to_frame().to_native()
    elif isinstance(output, np.ndarray) and output.ndim == 1:
        output = output[:, None]
    numbers = plain_numbers(output, np.float64)
    if numbers is None:
        table = as_table(output)
        numbers = np.array([_column_as_numbers(table, j) for j in range(table.n_columns)]).T
    return DenseTable(np.ascontiguousarray(numbers, dtype=np.float64))


def _column_as_numbers(table: Table, position: int) -> Array:
    """Cells that are not numbers become their hashes."""
    column = table.column(position).infer_objects()
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    if column.dtype == object:
        column = type(column)(hashable(column.to_numpy()), dtype=object)
    codes, levels = column.factorize()
    hashes = [hash(repr(level)) % 2**31 for level in levels]
    return np.array([*hashes, np.nan])[codes]


def _differences(found: Table, expected: Table) -> tuple[Array, Array]:
    """The rows and the columns of the cells that differ by more than rounding."""
    one, other = found.native, expected.native
    if sparse.issparse(one) != sparse.issparse(other):
        one, other = found.to_numpy(), expected.to_numpy()
    is_unequal = one != other
    if not is_unequal.max():
        return np.arange(0), np.arange(0)
    rows, columns = is_unequal.nonzero()
    a, b = (np.nan_to_num(np.ravel(x[rows, columns]), nan=_NOT_A_NUMBER) for x in (one, other))
    # A product of matrices rounds by the size of its batch, which shows most in results near zero.
    usual = np.zeros(expected.n_columns)
    np.maximum.at(usual, columns, np.minimum(np.abs(b), 1))
    with np.errstate(over="ignore"):
        is_single = (a == a.astype(np.float32)) & (b == b.astype(np.float32)) & (a != a.round())
        tolerance = np.where(is_single, 4e-6, 1e-12) * np.maximum(np.abs(b), usual[columns])
        is_different = np.abs(a - b) > tolerance
    return rows[is_different], columns[is_different]
