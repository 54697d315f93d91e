"""An additive imitation of a model, which serves as the control variate of its SAGE values.

Each column's effect is the model's partial dependence at a few of the column's values, on the
log-odds scale for probabilities. A poor imitation causes no bias. It only removes less noise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import logit

from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.table import Table
from sklearn_xai._explainers.sage.losses import RowLoss
from sklearn_xai._utils.batches import BATCH_CELLS, batch_size, in_batches
from sklearn_xai._utils.types import Array

N_KNOTS = 16
_SMALLEST_PROBABILITY = 1e-3


@dataclass(frozen=True)
class AdditiveModel:
    """The effects of each group in each row of a pool, which add up to the row's margin."""

    effects: Array
    """(n_rows, n_groups, K)."""
    margins: Array
    link: str

    @classmethod
    def imitating(
        cls,
        predict: Callable[[Array, Array, Array], Array],
        pool: Table,
        predictions: Array,
        groups: FeatureGroups,
        references: Array,
        loss: RowLoss,
    ) -> Self:
        """`predict` mixes two rows of the pool by masks over columns, as `MixedRows` does."""
        link = "softmax" if loss.is_multiclass else "logistic" if loss.is_probability else "none"
        of_references = _margins(predictions[references], link).mean(axis=0)
        knots, places = zip(*(_knots(pool, j) for j in range(pool.n_columns)), strict=True)
        counts = [len(rows) for rows in knots]
        rows, columns = np.concatenate(knots), np.arange(pool.n_columns).repeat(counts)

        def dependence(batch: slice) -> Array:
            first, size = rows[batch].repeat(len(references)), batch.stop - batch.start
            masks = columns[batch].repeat(len(references))[:, None] == np.arange(pool.n_columns)
            outputs = predict(first, np.tile(references, size), masks)
            return _margins(outputs, link).reshape(size, len(references), -1).mean(axis=1)

        size = batch_size(len(references) * pool.n_columns / 8, BATCH_CELLS)
        heights = in_batches(dependence, len(rows), size) - of_references
        effects = np.zeros((len(pool), len(groups), predictions.shape[1]))
        curves = np.split(heights, np.cumsum(counts)[:-1])
        for group, place, curve in zip(groups.of_column, places, curves, strict=True):
            for k, height in enumerate(curve.T):
                effects[:, group, k] += np.interp(place, np.arange(len(curve)), height)
        sums = effects.sum(axis=1)
        return cls(effects, sums + (_margins(predictions, link) - sums).mean(axis=0), link)

    def of_rows(self) -> Array:
        """The outputs (n_rows, K) for the rows of the pool."""
        return self._outputs(self.margins.copy())

    def mixed(self, rows: Array, references: Array, masks: Array) -> Array:
        """The outputs (n, B, C, K) of n rows, each with its B references and its C masks."""
        changes = self.effects[rows, None] - self.effects[references]
        by_reference = changes.transpose(0, 1, 3, 2).reshape(len(rows), -1, masks.shape[2])
        margins = by_reference @ masks.transpose(0, 2, 1).astype(np.float64)
        margins = margins.reshape(*references.shape, -1, masks.shape[1])
        margins += self.margins[references][..., None]
        return self._outputs(margins.swapaxes(2, 3))

    def _outputs(self, margins: Array) -> Array:
        """Apply the link in place."""
        if self.link == "none":
            return margins
        odds = np.exp(margins.clip(-300, 300, out=margins), out=margins)
        odds /= odds.sum(axis=-1, keepdims=True) if self.link == "softmax" else odds + 1
        return odds


def _margins(outputs: Array, link: str) -> Array:
    if link == "none":
        return outputs
    clipped = outputs.clip(_SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
    return np.log(clipped) if link == "softmax" else logit(clipped)


def _knots(pool: Table, column: int) -> tuple[Array, Array]:
    """Rows with typical values of a column, and each row's fractional position among them."""
    if not pool.is_numeric(column):
        codes = pd.factorize(pool.codes(column))[0]  # Numbered alike, whatever the dtype is.
        _, rows, counts = np.unique(codes, return_index=True, return_counts=True)
        frequent = np.argsort(-counts, kind="stable")[:N_KNOTS]
        place_of_code = np.full(len(rows), len(frequent) - 1)  # The rare levels share a knot.
        place_of_code[frequent] = np.arange(len(frequent))
        return rows[frequent], place_of_code[codes]
    numbers = pool.numbers(column)
    is_known = np.isfinite(numbers)
    values, rows, counts = np.unique(numbers[is_known], return_index=True, return_counts=True)
    if len(values) > N_KNOTS:
        marks = (1 - np.cos(np.linspace(0, np.pi, N_KNOTS))) / 2  # They are denser in the tails.
        chosen = np.unique(counts.cumsum().searchsorted(marks * counts.sum()))
        values, rows = values[chosen], rows[chosen]
    places = np.full(len(pool), float(len(values)))
    if len(values):
        places[is_known] = np.interp(numbers[is_known], values, np.arange(len(values)))
    return np.append(np.flatnonzero(is_known)[rows], np.flatnonzero(~is_known)[:1]), places
