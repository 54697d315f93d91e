"""What partial dependence and accumulated local effects share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import categorical_columns, check_count, find_columns
from sklearn_xai._explainers.dependence.axes import Axis
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._explainers.perturbation import PerturbationExplainer
from sklearn_xai._results.curves import Curves
from sklearn_xai._utils.batches import batch_size, batches
from sklearn_xai._utils.types import Array


class CurveExplainer(PerturbationExplainer, ABC):
    """An explainer whose attribution is a curve, read at each row's own value."""

    grid_resolution: int
    categorical_features: Any

    @abstractmethod
    def _by_group(self, table: Table) -> Iterator[Array]:
        """Each group's attributions in turn, (n_rows, n_outputs)."""

    def _attribute(self, table: Table) -> Array:
        out = np.empty((len(table), len(self._groups), self._response.n_outputs))
        for block in batches(len(table), batch_size(self._observed["widest_table"])):
            for group, values in enumerate(self._by_group(table.take(block))):
                out[block, group] = values
        return out

    def _mean_magnitudes(self, table: Table, weights: Array) -> Array:
        return np.array([weights @ np.abs(values).mean(axis=1) for values in self._by_group(table)])

    def _learn(self, data: TrainingSet, rng: np.random.Generator) -> None:
        check_count("grid_resolution", self.grid_resolution, least=2)
        self._as_levels = set(categorical_columns(self.categorical_features, self._names))
        super()._learn(data, rng)

    def _find_features(self, feature: Any, most: int) -> list[int]:
        """The positions of the one to `most` columns that a call to `curves` names."""
        check_is_fitted(self)
        for key in [feature] if isinstance(feature, str) else np.array(feature, object).flat:
            if key in self._groups.names and key not in self._names:
                raise ValueError(
                    f"{key!r} is a group, but a curve runs along a column. Choose among "
                    f"{self.feature_groups_[key]}."
                )
        columns = find_columns(feature, self._names, "feature")
        if not 0 < len(set(columns)) == len(columns) <= most:
            allowed = "one column" + " or a pair of different ones" * (most > 1)
            raise ValueError(f"feature must be {allowed}; got {feature!r}.")
        return columns

    def _curves(
        self, columns: Sequence[int], axes: Sequence[Axis], average: Array, **fields: Any
    ) -> Curves:
        """Wrap a mean curve, which has an output axis, with its grids, names and scale."""
        return Curves(
            average=average[..., 0] if self._response.n_outputs == 1 else average,
            feature_names=[self._names[column] for column in columns],
            grids=tuple(axis.grid for axis in axes),
            all_deciles=tuple(axis.deciles.copy() for axis in axes),
            is_categorical=tuple(axis.is_categorical for axis in axes),
            is_ordered=tuple(axis.is_ordered for axis in axes),
            output_names=self._response.outputs.names,
            scale=self._response.scale,
            method=self._method,
            target_name=self._target_name,
            **fields,
        )
