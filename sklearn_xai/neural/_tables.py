"""The tabular contract for methods that look inside a network."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table
from sklearn_xai._explainers.base import TabularExplainer
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._models.classes import ClassChoice
from sklearn_xai._models.network import Network
from sklearn_xai._models.outputs import Output, Outputs
from sklearn_xai._models.response import Response
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.neural._averaging import Average
from sklearn_xai.neural._continuity import GradientCheck
from sklearn_xai.neural._embeddings import EmbeddedAverage
from sklearn_xai.neural._padding import MaskedAverage

_SHARED_PARAMETERS = ("feature_groups", "max_background", "n_jobs", "random_state", "progress")


class NetworkTables(TabularExplainer):
    """Stands behind a public explainer, which sets `average` once the background is chosen."""

    response_method, output, cv = "auto", None, None
    network: Network
    choice: ClassChoice
    average: Average | EmbeddedAverage | MaskedAverage
    gradient_check: GradientCheck

    @classmethod
    def around(cls, explainer: Any, network: Network, choice: ClassChoice) -> Self:
        tables = cls()
        tables.__dict__.update(
            {name: getattr(explainer, name) for name in (*_SHARED_PARAMETERS, "_method")},
            estimator=partial(_predict, network),
            network=network,
            choice=choice,
        )
        return tables

    def plain_state(self) -> dict[str, Any]:
        """What the public explainer stores: all but the parts that it makes from its network."""
        rebuilt = "estimator", "estimator_", "network", "choice", "average", "gradient_check"
        state = self.__getstate__()
        return {name: state[name] for name in state if name not in (*rebuilt, "_format_version")}

    def _make_response(self, sample: Table, **changes: Any) -> Response:
        chosen = list(map(Output, self.choice.slot_names, self.choice.fixed or ()))
        outputs = Outputs(chosen, self.network.n_columns)
        response = super()._make_response(sample, **changes)
        return replace(response, scale=self.network.scale, outputs=outputs)

    def _learn(self, data: TrainingSet, rng: np.random.Generator) -> None:
        self._choose_background(data, rng)

    def _attribute(self, table: Table) -> Array:
        return self._estimate(table)["values"]

    def _explain(self, table: Table) -> dict[str, Any]:
        return {
            **self._estimate(table),
            "base_values": np.tile(self._mean_output, (len(table), 1)),
            "predictions": self._response(table.native),
        }

    def _estimate(self, table: Table) -> dict[str, Array]:
        rows = as_numbers(table.native)
        self.network.check_values(rows)
        fields = self.average(rows, self.choice.columns(rows), self._workers, self._method)
        if self.gradient_check.operations:
            # `fit` has tested the background's range. A rare flag or code may lie outside it.
            known = as_numbers(self.background_)
            is_new = (rows.min(axis=0) < known.min(axis=0)) | (rows.max(axis=0) > known.max(axis=0))
            columns = np.flatnonzero(is_new).tolist()
            self.gradient_check.check_columns(np.vstack([known, rows]), table.names, columns)
        if len(self._groups) == table.n_columns:
            return fields
        return {
            name: np.stack([array[:, group].sum(axis=1) for group in self._groups.members], axis=1)
            for name, array in fields.items()
        }


def as_numbers(X: Rows) -> Array:
    """A table as a finite array of numbers, or an error that names the column."""
    table = as_table(X)
    values = table.to_numpy()
    if values.dtype.kind not in "biuf":
        values = np.column_stack([_column_as_numbers(table, j) for j in range(table.n_columns)])
    if not (is_finite := np.isfinite(values).all(axis=0)).all():
        raise ValueError(
            f"The column {table.names[is_finite.argmin()]!r} holds NaN or infinity, but a network "
            "takes finite numbers. Impute those values."
        )
    return values


def as_network_input(X: Rows) -> Rows:
    """`as_numbers`, except that a finite sparse matrix stays sparse, for `Network.predict`."""
    return X if sparse.issparse(X) and np.isfinite(X.data).all() else as_numbers(X)


def _column_as_numbers(table: Table, position: int) -> Array:
    if not table.is_numeric(position) and table.column(position).infer_objects().dtype.kind != "b":
        raise TypeError(
            f"The column {table.names[position]!r} does not hold numbers, which a network needs. "
            "Encode it as for training, and join its columns with feature_groups."
        )
    return table.numbers(position)


def _predict(network: Network, X: Rows) -> Array:
    return network.predict(as_network_input(X))
