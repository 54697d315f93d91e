"""Overwriting columns in a model's written-out terms, without asking the model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from sklearn_xai._data.table import Table
from sklearn_xai._errors import UnsupportedModelError
from sklearn_xai._models.mixing import Mixer
from sklearn_xai._models.overwriting.base import ModelOverwriter, Overwriter, label_columns
from sklearn_xai._models.overwriting.cores import RadialCore, TreeCore, wrap_core
from sklearn_xai._models.response import Response
from sklearn_xai._models.structure import Structure, read_structure
from sklearn_xai._typing import Array, Rows


@dataclass(frozen=True)
class TermRows:
    """Rows as each term sees them."""

    parts: list[Rows]

    def __len__(self) -> int:
        return self.parts[0].shape[0]

    def take(self, rows: Array | slice) -> "TermRows":
        return TermRows([part[rows] for part in self.parts])


class StructureOverwriter(Overwriter):
    """Works on the margin, and applies the link last, so it is exact on every scale."""

    cells_per_task = 2**18
    calls_model = False

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self.cores = [wrap_core(term.core) for term in structure.terms]
        self.name = " + ".join(sorted({core.name for core in self.cores}))

    @property
    def n_outputs(self) -> int:
        return len(self.structure.outputs)

    @property
    def has_cheap_means(self) -> bool:
        """Whether averages cost rows plus donors, and not their product."""
        is_radial = any(isinstance(core, RadialCore) for core in self.cores)
        return self.structure.link is None and not is_radial

    def players_per_task(self, n_rows: int) -> int:
        # The players of a task share the walk along each row's own path.
        shares_work = any(isinstance(core, TreeCore) for core in self.cores)
        return super().players_per_task(1 + n_rows * self.n_outputs // (32 if shares_work else 1))

    def encode(self, table: Table) -> TermRows:
        return TermRows([term.encode(table.native) for term in self.structure.terms])

    def labels(self, players: Sequence[Sequence[int]]) -> list[Array]:
        """For each term, its encoded columns' players."""
        return [label_columns(term.sources, players) for term in self.structure.terms]

    def total(self, parts: Iterable[Array]) -> Array:
        """Add up the terms' values, each given in its core's outputs, on the margin."""
        first, *others = (t.to_outputs(x) for t, x in zip(self.structure.terms, parts, strict=True))
        return sum(others, first)

    def predict(self, rows: TermRows) -> Array:
        return self._finish(self._margin(rows))

    def crossing(self, donors: TermRows, columns: Sequence[int]) -> Callable[[TermRows], Array]:
        terms = zip(self.cores, donors.parts, self.labels([columns]), strict=True)
        return partial(self._crossed, [core.crossing(*arguments) for core, *arguments in terms])

    def _crossed(self, crossings: list[Callable[[Rows], Array]], rows: TermRows) -> Array:
        pairs = zip(crossings, rows.parts, strict=True)
        return self._finish(self.total(cross(part) for cross, part in pairs))

    def swapped(
        self, rows: TermRows, predictions: Array, players: Sequence[Sequence[int]], donors: Array
    ) -> Array:
        terms = zip(self.cores, rows.parts, self.labels(players), strict=True)
        margin = self.total(core.swap_changes(part, labels, donors) for core, part, labels in terms)
        if self.structure.link is None:
            return np.add(margin, predictions, out=margin)
        return self._finish(np.add(margin, self._margin(rows), out=margin))

    def keys(self, donors: TermRows, columns: Sequence[int]) -> list[Array]:
        terms = zip(self.cores, donors.parts, self.labels([columns]), strict=True)
        return [key for core, x, of in terms for key in core.keys(x, np.flatnonzero(of == 0))]

    def _margin(self, rows: TermRows) -> Array:
        return self.total(w.core.predict(x) for w, x in zip(self.cores, rows.parts, strict=True))

    def _finish(self, margin: Array) -> Array:
        if self.structure.offsets.any():
            margin = margin + self.structure.offsets
        flat = self.structure.finish(margin.reshape(-1, margin.shape[-1]))
        return flat.reshape(*margin.shape[:-1], -1)


def read_overwriter(response: Response, table: Table) -> StructureOverwriter | None:
    """The fast route, if the model has one."""
    try:
        structure = read_structure(response, table)
    except UnsupportedModelError:
        return None
    return StructureOverwriter(structure) if structure.terms else None


def model_overwriter(response: Response, table: Table) -> ModelOverwriter:
    return ModelOverwriter(Mixer.of(response, table))
