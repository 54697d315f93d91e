"""Overwriting columns in each kind of term.

`player_of` gives each encoded column's player, or -1. Results are in the core's own outputs.
"""

from typing import Any

from sklearn_xai._models.layers import Layers
from sklearn_xai._models.linear import Linear
from sklearn_xai._models.overwriting.cores.layers import LayersCore
from sklearn_xai._models.overwriting.cores.linear import LinearCore
from sklearn_xai._models.overwriting.cores.quadratic import QuadraticCore
from sklearn_xai._models.overwriting.cores.radial import RadialCore
from sklearn_xai._models.overwriting.cores.trees import TreeCore, with_exact_sums
from sklearn_xai._models.quadratic import Quadratic
from sklearn_xai._models.radial import Radial
from sklearn_xai._trees.ensemble import Ensemble

Core = TreeCore | LinearCore | RadialCore | QuadraticCore | LayersCore


def wrap_core(core: Any) -> Core:
    if isinstance(core, Ensemble):
        return TreeCore(with_exact_sums(core))
    kinds = {Linear: LinearCore, Radial: RadialCore, Quadratic: QuadraticCore, Layers: LayersCore}
    return kinds[type(core)](core)
