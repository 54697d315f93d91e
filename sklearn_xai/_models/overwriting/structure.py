"""Overwriting columns in a model's written-out terms, without asking the model."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from sklearn_xai._data.table import Table
from sklearn_xai._errors import UnsupportedModelError
from sklearn_xai._lazy import Lazy
from sklearn_xai._models.mixing import Mixer
from sklearn_xai._models.overwriting.base import ModelOverwriter, Overwriter, label_columns
from sklearn_xai._models.overwriting.cores import (
    LayersCore,
    LinearCore,
    QuadraticCore,
    TreeCore,
    wrap_core,
)
from sklearn_xai._models.overwriting.cores.smooth import MAX_CANCELLED, predict_swaps
from sklearn_xai._models.overwriting.readers import read_predictor
from sklearn_xai._models.response import Response
from sklearn_xai._models.structure import Reader, Structure, read_structure
from sklearn_xai._trees.links import Link
from sklearn_xai._typing import Array, Rows

_VALUES_PER_TASK = 2**18
_LEAST_CELLS = 2**14
_SHARING: dict[type, int] = {TreeCore: 32, LayersCore: 8, QuadraticCore: 4}
"""How much larger a task is where its players share the work on each row as it is."""


@dataclass(frozen=True)
class TermRows:
    """Rows as each term sees them."""

    parts: list[Rows]
    margin: Lazy[Array] = field(default_factory=Lazy)

    def __len__(self) -> int:
        return self.parts[0].shape[0]

    def take(self, rows: Array | slice) -> "TermRows":
        return TermRows([part[rows] for part in self.parts])


class StructureOverwriter(Overwriter):
    """Works on the margin, and applies the link last, so it is exact on every scale."""

    calls_model = False

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self.cores = [wrap_core(term.core) for term in structure.terms]
        self.name = " + ".join(sorted({core.name for core in self.cores}))
        cells = _VALUES_PER_TASK // len(structure.offsets)
        self.cells_per_task = max(cells, _LEAST_CELLS)
        self.swaps_per_task = cells * max(_SHARING.get(type(core), 1) for core in self.cores)

    def with_link(self, link: Link | None) -> "StructureOverwriter":
        """The same margin, behind another link. For a response that keeps all its columns."""
        other = copy.copy(self)
        other.structure = replace(self.structure, link=link)
        return other

    @property
    def n_outputs(self) -> int:
        return len(self.structure.outputs)

    @property
    def has_cheap_means(self) -> bool:
        is_summed = all(isinstance(core, TreeCore | LinearCore) for core in self.cores)
        return self.structure.link is None and is_summed

    def encode(self, table: Table) -> TermRows:
        return TermRows([term.encode(table.native) for term in self.structure.terms])

    def labels(self, players: Sequence[Sequence[int]]) -> list[Array]:
        """For each term, its encoded columns' players."""
        return [label_columns(term.sources, players) for term in self.structure.terms]

    def total(self, parts: Iterable[Array]) -> Array:
        """Add up the terms' values, each given in its core's outputs, on the margin."""
        first, *others = (t.to_outputs(x) for t, x in zip(self.structure.terms, parts, strict=True))
        return sum(others, first)

    def total_of(self, functions: list[Callable[[Rows], Array]], rows: TermRows) -> Array:
        """The same, where each term's values are a function of its rows."""
        return self.total(of(part) for of, part in zip(functions, rows.parts, strict=True))

    def predict(self, rows: TermRows) -> Array:
        return self._finish(self.margin(rows))

    def crossing(self, donors: TermRows, columns: Sequence[int]) -> Callable[[TermRows], Array]:
        terms = zip(self.cores, donors.parts, self.labels([columns]), strict=True)
        return partial(self._crossed, [core.crossing(*arguments) for core, *arguments in terms])

    def _crossed(self, crossings: list[Callable[[Rows], Array]], rows: TermRows) -> Array:
        return self._finish(self.total_of(crossings, rows))

    def swapped(
        self, rows: TermRows, predictions: Array, players: Sequence[Sequence[int]], donors: Array
    ) -> Array:
        terms = list(zip(self.cores, rows.parts, self.labels(players), strict=True))
        margin = self.total(core.swap_changes(part, labels, donors) for core, part, labels in terms)
        before = predictions if self.structure.link is None else self.margin(rows)
        margin += before
        if (sizes := np.abs(before)).max() > MAX_CANCELLED and self.name != TreeCore.name:
            lost = np.any(sizes / MAX_CANCELLED > np.maximum(np.abs(margin), 1), axis=-1)
            parts = (predict_swaps(w.core, part, labels, donors, lost) for w, part, labels in terms)
            margin[lost] = self.total(parts) + self.structure.offsets  # Zeros, behind a link.
        return margin if self.structure.link is None else self._finish(margin)

    def keys(self, donors: TermRows, columns: Sequence[int]) -> list[Array]:
        terms = zip(self.cores, donors.parts, self.labels([columns]), strict=True)
        return [key for core, x, of in terms for key in core.keys(x, np.flatnonzero(of == 0))]

    def margin(self, rows: TermRows) -> Array:
        return rows.margin.get(lambda: self.total_of([w.core.predict for w in self.cores], rows))

    def _finish(self, margin: Array) -> Array:
        if self.structure.offsets.any():
            margin = margin + self.structure.offsets
        flat = self.structure.finish(margin.reshape(-1, margin.shape[-1]))
        return flat.reshape(*margin.shape[:-1], -1)


def read_terms(
    response: Response, table: Table, read: Reader | None = None
) -> StructureOverwriter | None:
    """The route through trees, linear terms and RBF kernels, if the model has one."""
    try:
        structure = read_structure(response, table, read)
    except UnsupportedModelError:
        return None
    return StructureOverwriter(structure) if structure.terms else None


def read_others(response: Response, table: Table) -> StructureOverwriter | None:
    """The route through one of the models in `readers`."""
    return read_terms(response, table, read_predictor)


def model_overwriter(response: Response, table: Table) -> ModelOverwriter:
    return ModelOverwriter(Mixer.of(response, table))
