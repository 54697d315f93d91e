"""Explaining token ids and category codes, which a network looks up in embeddings.

No gradient reaches a code, so the network is explained from its embeddings on: the vectors that it
looks up become further inputs, and a code's value is the sum of its vector's values.

A model may also use the codes to mask its padding, which `_padding.py` deals with.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from math import prod
from typing import Any, Self

import numpy as np

from sklearn_xai._models.frameworks.base import Call, Tensor
from sklearn_xai._models.network import Network
from sklearn_xai._utils.batches import BATCH_CELLS, batch_size, batches, gather, in_batches
from sklearn_xai._utils.jobs import Workers, with_progress
from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError
from sklearn_xai.neural._averaging import Average
from sklearn_xai.neural._continuity import GradientCheck
from sklearn_xai.neural._padding import Padding

_USE_SHAP = "Use SHAPExplainer, which needs no gradients."


@dataclass(frozen=True, eq=False)
class Lookup:
    """One call of an embedding. Its fields are plain data, and are stored."""

    call: int
    """Its place among all lookups of a forward pass."""
    n_outer: int
    """The product of the sizes of its indices' axes before the batch axis."""
    owners: Array
    """For each index of one input, the flat position of the cell that it comes from, or −1."""
    vector_shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.owners) * prod(self.vector_shape)


def find_lookups(network: Network, rows: Array) -> list[Lookup]:
    """The embeddings whose indices each come from one cell, found by changing the cells."""
    if not network.has_embedding:
        return []
    first = rows[0].ravel().astype(np.float64)
    low, high = (extreme(rows, axis=0).ravel() for extreme in (np.min, np.max))
    other = np.where(low == high, first + 1, np.where(high - first > first - low, high, low))
    # For each bit of a cell's position, one probe changes the cells that have it, and one the rest.
    powers = 1 << np.arange(len(first).bit_length())
    has_bit = (np.arange(len(first)) & powers[:, None]) > 0
    probes = np.vstack([first, np.where(has_bit, other, first), np.where(has_bit, first, other)])
    probes = probes.reshape(-1, *rows.shape[1:])
    lookups = []
    passes = zip(_indices(network, probes), _indices(network, probes[:2]), strict=False)
    for call, ((indices, vector_shape), (fewer, _)) in enumerate(passes):
        axes = np.flatnonzero(np.not_equal(indices.shape, fewer.shape))
        if len(axes) != 1 or indices.shape[axes[0]] % len(probes):
            continue
        n_outer = prod(indices.shape[: axes[0]])
        by_row = _by_row(indices, n_outer, len(probes))
        with_bit, without_bit = np.split(by_row[1:] != by_row[0], 2)
        moves = (with_bit | without_bit).any(axis=0)
        if moves.any() and (with_bit != without_bit)[:, moves].all():
            lookups.append(
                Lookup(call, n_outer, np.where(moves, powers @ with_bit, -1), vector_shape)
            )
    return lookups


def code_cells(lookups: list[Lookup]) -> list[int]:
    """The flat positions of the cells that are looked up."""
    return sorted({owner for lookup in lookups for owner in lookup.owners.tolist()} - {-1})


def _indices(network: Network, rows: Array) -> list[tuple[Array, tuple[int, ...]]]:
    """Each lookup's indices, which need not be valid, and the shape of one of its vectors."""
    found = []

    def note(call: Call) -> Any:
        if (indices := call.indices) is None:
            return call.run()
        vectors = call.look_up(0 * indices)
        found.append((network.framework.as_array(indices), tuple(vectors.shape[indices.ndim :])))
        return call.result_for(vectors)

    with network.in_evaluation_mode(), network.framework.intercepting(note):
        network(network.tensor(rows))
    return found


def _by_row(values: Array, n_outer: int, n_rows: int) -> Array:
    return values.reshape(n_outer, n_rows, -1).swapaxes(0, 1).reshape(n_rows, -1)


@dataclass(frozen=True, eq=False)
class _FromVectors(Network):
    """The network on flat rows that hold an input's cells, and then its embeddings' vectors."""

    lookups: list[Lookup] = field(default_factory=list)
    shape: tuple[int, ...] = ()
    """The shape of one input of the original network."""

    def check_values(self, values: Array) -> None:
        """Vectors are not whole numbers, even if the model takes such."""

    def _forward(self, batch: Tensor) -> Tensor:
        ops, n_rows, start = self.framework, batch.shape[0], prod(self.shape)
        cells, given = ops.reshape(batch[:, :start], (n_rows, *self.shape)), {}
        for lookup in self.lookups:
            vectors = ops.reshape(
                batch[:, start : start + lookup.size], (n_rows, lookup.n_outer, -1)
            )
            given[lookup.call] = ops.moveaxis(vectors, 0, 1), lookup.vector_shape
            start += lookup.size
        calls = count()

        def substitute(call: Call) -> Any:
            if (indices := call.indices) is None:
                return call.run()
            if (place := next(calls)) not in given:
                return call.run()
            vectors, vector_shape = given[place]
            return call.result_for(ops.reshape(vectors, (*indices.shape, *vector_shape)))

        with ops.intercepting(substitute):
            return super()._forward(cells)

    def by_cell(self, attributions: Tensor) -> Tensor:
        ops, start = self.framework, prod(self.shape)
        total = attributions[..., :start]
        for lookup in self.lookups:
            part = attributions[..., start : start + lookup.size]
            by_index = ops.sum(ops.reshape(part, (*part.shape[:-1], len(lookup.owners), -1)), -1)
            # An index without an owner is a constant, whose attribution is zero.
            total = total + ops.scatter(by_index, lookup.owners.clip(0), total.shape[-1])
            start += lookup.size
        return total


@dataclass(frozen=True, eq=False)
class EmbeddedAverage:
    """Takes the place of a method's `Average` for a network with embeddings."""

    original: Average
    inner: Average
    """The same method, for the part of the network that comes after the embeddings."""
    lookups: list[Lookup]
    weights: Array
    """The weights of the background rows."""

    @classmethod
    def around(cls, average: Average, lookups: list[Lookup], weights: Array) -> Self:
        references = _with_vectors(average.network, lookups, average.references)
        largest = max(average.network.largest, references.shape[1])
        fields: dict[str, Any] = vars(average.network) | {
            "channels_last": False,
            "largest": largest,
        }
        network = _FromVectors(**fields, lookups=lookups, shape=average.references.shape[1:])
        return cls(
            average, replace(average, network=network, references=references), lookups, weights
        )

    def rehearse(self) -> None:
        """Refuse a model that cannot be explained, also for a jump after its embeddings."""
        rows = self._padding(self.original.references, self.inner.references).rehearse()
        check = GradientCheck.of(self.inner.network, None, rows)
        check.check_line(rows[0], rows[-1], "its embeddings")

    def __call__(
        self, inputs: Array, columns: Array, workers: Workers, label: str
    ) -> dict[str, Array]:
        size = batch_size(self.inner.references.shape[1], BATCH_CELLS)
        blocks = batches(len(inputs), size)
        quiet = workers if len(blocks) == 1 else replace(workers, progress=False)
        parts = (self._of_block(inputs[block], columns[block], quiet, label) for block in blocks)
        return gather(blocks, with_progress(parts, len(blocks), label, workers.progress))

    def _of_block(
        self, inputs: Array, columns: Array, workers: Workers, label: str
    ) -> dict[str, Array]:
        rows = _with_vectors(self.original.network, self.lookups, inputs)
        all_inputs = np.concatenate([self.original.references, inputs])
        padding = self._padding(all_inputs, np.vstack([self.inner.references, rows]))
        fields = padding(rows, columns, workers, label)
        return {name: array.reshape(*inputs.shape, -1) for name, array in fields.items()}

    def _padding(self, inputs: Array, rows: Array) -> Padding:
        """How the model masks these inputs, which are `rows` once their vectors are added."""
        code, n_cells = self._padding_code(inputs, rows), inputs[0].size
        is_code = np.isin(np.arange(n_cells), code_cells(self.lookups))
        return Padding(
            self.inner, self.weights, lambda x: is_code & (x[:, :n_cells] == code), self._with_codes
        )

    def _with_codes(self, source: Array, rows: Array) -> Array:
        """The rows with their own vectors and numbers, but the codes of `source`."""
        rows, codes = rows.copy(), code_cells(self.lookups)
        rows[:, codes] = source[codes]
        return rows

    def _padding_code(self, inputs: Array, rows: Array) -> float:
        """The code that the model masks, or NaN for none. It may have no other use for codes."""
        network, codes = self.inner.network, code_cells(self.lookups)
        start = inputs[0].size
        for lookup in self.lookups:
            vectors = rows[:, start : (start := start + lookup.size)]
            unowned = vectors.reshape(len(rows), len(lookup.owners), -1)[:, lookup.owners < 0]
            if (unowned != unowned[0]).any():
                raise UnsupportedModelError(
                    "The model looks up a code that the background does not show the source of. "
                    f"Fit on rows that vary as these do. Otherwise: {_USE_SHAP}"
                )
        expected = self.original.network.predict(inputs)
        tolerance = network.precision / 10 * np.abs(expected).max()
        for padding, changed in self._without_codes(rows):
            if np.abs(network.predict(changed) - expected).max() <= tolerance:
                return padding
        raise UnsupportedModelError(
            f"The model looks up the codes at the positions {codes[:10]} in an embedding, but also "
            "uses them in another way than to mask its padding, which this method cannot follow. "
            f"Give it a separate column for a code that it takes as a number too. {_USE_SHAP}"
        )

    def _without_codes(self, rows: Array) -> Iterator[tuple[float, Array]]:
        """Each likely padding code, and the rows with all other codes made alike."""
        yield np.nan, self._with_codes(rows[0], rows)
        codes = code_cells(self.lookups)
        given = rows[:, codes]
        likely = [0.0, *(_most_common(part) for part in (given[:, -1], given[:, 0], given))]
        for padding in dict.fromkeys(likely):
            changed = rows.copy()
            changed[:, codes] = np.where(
                given == padding, padding, given.max() + (given.max() == padding)
            )
            yield padding, changed


def _most_common(values: Array) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _with_vectors(network: Network, lookups: list[Lookup], inputs: Array) -> Array:
    """The inputs' cells, followed by the vectors that the model looks up for them."""
    ops = network.framework

    def of_batch(batch: slice) -> Array:
        rows, found = inputs[batch], []

        def note(call: Call) -> Any:
            if (indices := call.indices) is not None:
                found.append(ops.as_array(call.look_up(indices)))
            return call.run()

        with network.in_evaluation_mode(), ops.intercepting(note):
            network(network.tensor(rows))
        vectors = (_by_row(found[each.call], each.n_outer, len(rows)) for each in lookups)
        return np.hstack([rows.reshape(len(rows), -1), *vectors])

    return in_batches(of_batch, len(inputs), network.batch_size)
