"""Summing a method's terms over the background, in batches of pairs of input and term."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from sklearn_xai._models.network import Network
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array


class Batch(NamedTuple):
    terms: slice
    inputs: Array
    columns: Array
    """(n_inputs, K): the outputs to explain."""


Sums = tuple[Array, ...]
"""The values (n_inputs, *shape, K) and, for an estimate, their variances."""


@dataclass(frozen=True, eq=False)
class Average(ABC):
    network: Network
    references: Array
    weights: Array
    """One for each term."""

    @property
    @abstractmethod
    def terms_per_batch(self) -> int: ...

    @abstractmethod
    def worker(self) -> Callable[[Batch], Sums]:
        """The function that sums one batch. It serves one call, and may keep things for it."""

    def __call__(
        self, inputs: Array, columns: Array, workers: Workers, label: str
    ) -> dict[str, Array]:
        """The `values` (n, *shape, K) and, for an estimate, their `standard_errors`."""
        chunks = Workers(1).blocks(len(self.weights), self.terms_per_batch)
        blocks = Workers(1).blocks(len(inputs), self.terms_per_batch // len(self.weights))
        results = workers.map(
            self.worker(),
            (Batch(terms, inputs[rows], columns[rows]) for terms, rows in product(chunks, blocks)),
            len(chunks) * len(blocks),
            label=label,
            calls_model=self.network.framework.is_on_cpu,
        )
        totals: list[Array] = []
        for sums, (_, rows) in zip(results, product(chunks, blocks), strict=True):
            totals = totals or [np.zeros((len(inputs), *part.shape[1:])) for part in sums]
            for total, part in zip(totals, sums, strict=True):
                total[rows] += part
        if len(totals) == 1:
            return {"values": totals[0]}
        return {"values": totals[0], "standard_errors": np.sqrt(totals[1], out=totals[1])}

    def rehearse(self) -> None:
        """Try a small batch, so that a model that cannot be explained is refused by `fit`."""
        self.worker()(Batch(slice(0, 2), self.references[-1:], np.zeros((1, 1), dtype=np.int64)))
