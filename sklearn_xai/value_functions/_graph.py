"""A causal graph over the groups, and the mechanisms by which causes move their effects."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline

from sklearn_xai._data.background import Background
from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import find_columns
from sklearn_xai._models.training import fit_clone, weight_parameter
from sklearn_xai._models.wrappers import as_model, needs_fit
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.value_functions._cells import Cells

_MAX_LEVELS = 100


class Graph:
    def __init__(self, graph: Any, names: list[str]) -> None:
        self.edges = list(
            dict.fromkeys(tuple(find_columns(e, names, "graph")) for e in _pairs(graph, names))
        )
        self.causes: list[list[int]] = [[] for _ in names]
        self.effects: list[list[int]] = [[] for _ in names]
        for cause, effect in self.edges:
            self.causes[effect].append(cause)
            self.effects[cause].append(effect)
        try:
            self.order = list(TopologicalSorter(dict(enumerate(self.causes))).static_order())
        except CycleError as error:
            cycle = " → ".join(names[node] for node in error.args[1])
            raise ValueError(f"graph has a cycle: {cycle}. Remove one of its edges.") from None


def _pairs(graph: Any, names: list[str]) -> list[Any]:
    if hasattr(graph, "is_directed") and graph.is_directed():
        graph = {node: list(graph[node]) for node in graph}
    if isinstance(graph, Mapping):
        find_columns(graph, names, "graph")
        return [
            (cause, effect)
            for cause in graph
            for effect in find_columns(graph[cause], names, "graph")
        ]
    is_list = isinstance(graph, list | tuple | set)
    if not (is_list and all(isinstance(edge, list | tuple) and len(edge) == 2 for edge in graph)):
        raise ValueError(
            "graph must be a list of (cause, effect) pairs, a dict from each cause to its "
            f"effects, or a directed networkx graph; got {graph!r}."
        )
    return sorted(graph, key=str) if isinstance(graph, set) else list(graph)


class Mechanism:
    """The numbers (n, len(columns)) that an effect is expected to have, given its `inputs`."""

    def __init__(
        self, name: str, columns: list[int], inputs: list[int], labels: Any, cells: Cells
    ) -> None:
        if not cells.is_numeric[columns].all():
            raise ValueError(
                f"{name!r} has causes in graph, but is not numeric. Only numbers can be effects: "
                "drop the edges into it, or encode it."
            )
        self.columns, self.inputs = columns, inputs
        self.model: Any = None
        self._name, self._labels, self._cells = name, labels, cells
        self._common = {
            j: np.argsort(-np.bincount(cells.background[:, j].astype(np.intp)))[:_MAX_LEVELS]
            for j in inputs
            if j in cells.levels
        }

    def fit(self, model: Any, data: Background) -> Self:
        self._is_encoded = needs_fit(model) and not isinstance(model, Pipeline)
        if needs_fit(model):
            cells = self._cells.background
            rows = np.flatnonzero(~np.isnan(cells[:, self.columns]).any(axis=1))
            replacements, weights = (
                rows[:, None].repeat(len(self.inputs), axis=1),
                data.weights[rows],
            )
            X = self._arguments(data.table, replacements, cells[replacements, self.inputs])
            y = cells[rows[:, None], self.columns]
            params = {weight_parameter(model): weights / weights.mean()} if np.ptp(weights) else {}
            model = fit_clone(model, X, y[:, 0] if y.shape[1] == 1 else y, params)
        self.model = as_model(model)
        return self

    def __call__(self, pool: Table, replacements: Array, cells: Array) -> Array:
        """The inputs are given both as `Cells` and, for the categories, as rows of the pool."""
        expected = np.asarray(
            self.model.predict(self._arguments(pool, replacements, cells)), np.float64
        )
        if expected.size != len(cells) * len(self.columns):
            raise ValueError(
                f"The mechanism of {self._name!r} returned shape {expected.shape} for "
                f"{len(cells)} rows. It must return {len(self.columns)} number(s) for each."
            )
        return expected.reshape(len(cells), -1)

    def _arguments(self, pool: Table, replacements: Array, cells: Array) -> Rows:
        if self._is_encoded:
            filled = np.where(np.isnan(cells), self._cells.means[self.inputs], cells)
            return np.column_stack([
                cells[:, [i]] == self._common[j] if j in self._common else filled[:, i]
                for i, j in enumerate(self.inputs)
            ]).astype(np.float64)  # fmt: skip
        labels = self._labels or range(pool.n_columns)
        frame = pd.DataFrame({
            labels[j]: pool.column(j).array.take(replacements[:, i]) if j in self._common else cells[:, i]
            for i, j in enumerate(self.inputs)
        })  # fmt: skip
        if hasattr(self.model, "feature_names_in_"):
            return frame[self.model.feature_names_in_]
        return frame if self._labels else frame.to_numpy()


def fit_mechanisms(
    given: Any, graph: Graph, groups: FeatureGroups, labels: Any, data: Background, cells: Cells
) -> dict[int, Mechanism]:
    """One for each effect, causes first."""
    default, chosen = LinearRegression() if given is None else given, {}
    if isinstance(given, Mapping):
        nodes = find_columns(given, groups.names, "mechanisms")
        default, chosen = LinearRegression(), dict(zip(nodes, given.values(), strict=True))
    if roots := [groups.names[node] for node in chosen if not graph.causes[node]]:
        raise ValueError(f"mechanisms names {roots}, which have no causes in graph.")
    return {
        node: Mechanism(
            groups.names[node],
            groups.members[node],
            [j for cause in graph.causes[node] for j in groups.members[cause]],
            labels,
            cells,
        ).fit(chosen.get(node, default), data)
        for node in graph.order
        if graph.causes[node]
    }
