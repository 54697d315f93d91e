"""What takes the place of format 1's private classes and functions while a file is read."""

from functools import cache, partial
from math import prod
from typing import Any, Self

import numpy as np
from scipy import sparse

from sklearn_xai._utils.types import Array, Rows


class StandIn:
    """Holds an old object's attributes, and the `arguments` of a named tuple or a table."""

    __slots__ = ("__dict__", "arguments")
    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any) -> Self:
        self = object.__new__(cls)
        self.arguments = arguments
        return self

    def __call__(self, *arguments: Any) -> Any:
        """`functools.partial` can only be unpickled around something that can be called."""
        raise TypeError(f"{type(self).__name__} was private in the release that saved this file.")


@cache
def stand_in(name: str) -> type[StandIn]:
    return type(name, (StandIn,), {})


def get_attribute(owner: Any, name: str, *default: Any) -> Any:
    """`getattr`, by which pickle finds a bound method. A stand-in's only knows its `owner`."""
    if not isinstance(owner, StandIn):
        return getattr(owner, name, *default)
    method = StandIn()
    vars(method)["owner"] = owner
    return method


class OldTrace(StandIn):
    """Computes the individual curves that a large `Curves` of format 1 had left for later.

    It holds no model, but a parsed copy as a sum of terms, with the rows and the grid encoded for
    each term. Sums of trees and of linear terms can still be evaluated.
    """

    overwriter: Any
    rows: Any
    donors: Any
    columns: list[int]
    shape: tuple[int, ...]
    centered: bool

    def __call__(self, *arguments: Any) -> Array:
        (positions,) = arguments
        model: Any = getattr(self.overwriter, "structure", None)
        kinds = {type(term.core).__name__ for term in model.terms} if model else None
        if not kinds or model.link is not None or kinds - {"Ensemble", "Linear"}:
            raise ValueError(
                "These individual curves were not computed before an earlier release saved them. "
                "Call curves again, or drop them with dataclasses.replace(curves, trace=None)."
            )
        out = np.tile(model.offsets, (len(positions), prod(self.shape), 1))
        for term, rows, grid in zip(model.terms, self.rows.parts, self.donors.parts, strict=True):
            rows, width = rows[positions], len(term.sources)
            join = partial(sparse.hstack, format="csr") if sparse.issparse(rows) else np.hstack
            chosen = np.arange(width) + width * np.isin(term.sources, self.columns)
            for point in range(out.shape[1]):
                both = join([rows, grid[np.full(len(positions), point)]])
                out[:, point] += _predict(term.core, both[:, chosen]) @ term.outputs
        if self.centered:
            out -= out[:, :1].copy()
        out = out.reshape(len(out), *self.shape, -1)
        return out[..., 0] if out.shape[-1] == 1 else out


def _predict(core: Any, rows: Rows) -> Array:
    if hasattr(core, "coefficients"):
        return rows @ core.coefficients + core.intercept
    from sklearn_xai._models.trees.ensemble import Ensemble
    from sklearn_xai._models.trees.nodes import Nodes

    return Ensemble(**vars(core) | {"nodes": Nodes(*core.nodes.arguments)}).predict(rows)
