"""LIME on the parts of one image or text, each of which is either shown or hidden."""

from dataclasses import dataclass

import numpy as np

from sklearn_xai._surrogate.fit import fit_surrogate
from sklearn_xai._utils.types import Array


def all_masks(n_parts: int) -> Array:
    """Every way to hide parts, (2^n_parts, n_parts). The first shows all, and the last none."""
    return (np.arange(2**n_parts)[:, None] >> np.arange(n_parts)) % 2 == 0


def proximity(shown: Array, kernel_width: float) -> Array:
    """The weight of a mask that shows this share of the parts: a Gaussian of cosine distance."""
    return np.exp(-0.5 * np.square((1 - np.sqrt(shown)) / kernel_width))


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """Weighted masks, (n_masks, n_parts), on which a linear model is fitted."""

    masks: Array
    weights: Array
    max_features: int | None
    is_exact: bool

    def solve(self, predictions: Array) -> dict[str, Array]:
        """From the predictions for `masks`, (n_masks, K), to the fields of an explanation."""
        fitted = fit_surrogate(
            self.masks, self.weights, predictions, self.max_features, with_errors=not self.is_exact
        )
        errors = fitted.standard_errors
        return {
            "values": fitted.weights,
            "base_values": fitted.intercept,
            "fidelity": fitted.fidelity,
            "standard_errors": np.zeros_like(fitted.weights) if errors is None else errors,
        }
