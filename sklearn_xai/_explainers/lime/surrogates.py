"""Fitting the surrogates of a block of rows, exactly or from samples."""

from dataclasses import dataclass

import numpy as np

from sklearn_xai._data.table import Table
from sklearn_xai._explainers.lime.exact import ExactWeights
from sklearn_xai._surrogate.distribution import Coded, Distribution
from sklearn_xai._surrogate.fit import fit_surrogate, weighted_r2
from sklearn_xai._surrogate.sampling import Sample
from sklearn_xai._utils.types import Array


@dataclass(frozen=True)
class Surrogates:
    """Calling it gives an explanation's fields, each with a row axis first and an output axis."""

    distribution: Distribution
    exact: ExactWeights | None
    sample: Sample | None
    """The exact algorithm needs it only for the fidelity."""
    max_features: int | None
    with_quality: bool
    """Whether the fidelity and the standard errors are wanted."""

    def __call__(self, table: Table) -> dict[str, Array]:
        rows = self.distribution.encode(table)
        distinct, places = self._distinct(rows)
        fit = self._sampled if self.exact is None else self._exact
        fields = fit(table.take(distinct), rows.take(distinct))
        return {name: array[places] for name, array in fields.items()}

    def _distinct(self, rows: Coded) -> tuple[Array, Array]:
        """The rows that need a fit of their own, and each row's place among those.

        Rows in the same bins have the same surrogate, unless it uses their own values.
        """
        uses_own = (self.distribution.shares(rows.codes) == 0).any(axis=0) | bool(len(rows.scores))
        keys = np.vstack([rows.codes, uses_own * np.arange(1, len(uses_own) + 1)])
        first: dict[bytes, int] = {}
        twins = [first.setdefault(key.tobytes(), row) for row, key in enumerate(keys.T)]
        return np.unique(twins, return_inverse=True)

    def _sampled(self, table: Table, rows: Coded) -> dict[str, Array]:
        """Fit each row's surrogate to its weighted samples."""
        assert self.sample is not None
        fits = [
            fit_surrogate(*around, self.max_features, with_errors=self.with_quality)
            for around in self.sample.around_each(table, rows)
        ]
        names = ("values", "base_values", "standard_errors", "fidelity")
        fields = zip(names, zip(*fits, strict=True), strict=True)
        return {name: np.array(parts) for name, parts in fields if parts[0] is not None}

    def _exact(self, table: Table, rows: Coded) -> dict[str, Array]:
        """Compute the weights from the trees, and measure their fidelity on the samples."""
        assert self.exact is not None
        weights, intercepts = self.exact(table, rows.codes, self.max_features)
        if self.sample is None:
            return {"values": weights, "base_values": intercepts}
        fidelity = np.empty_like(intercepts)
        for row in range(len(table)):
            design, closeness, predictions = self.sample.around(rows.take(slice(row, row + 1)))
            fitted = intercepts[row] + design.astype(np.float64) @ weights[row]
            fidelity[row] = weighted_r2(predictions, fitted, closeness)
        return {"values": weights, "base_values": intercepts, "fidelity": fidelity}
