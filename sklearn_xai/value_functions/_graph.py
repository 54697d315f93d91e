"""A causal graph over the groups, and the mechanisms by which causes move their effects."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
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
from sklearn_xai._utils.storage import fields_of
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.value_functions._cells import Cells

_MAX_LEVELS = 100


class Graph:
    """The edges as pairs of group positions, and an `order` in which causes come first."""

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


@dataclass(frozen=True, eq=False)
class Mechanism:
    """The numbers (n, len(columns)) that an effect is expected to have, given its `inputs`.

    The fields are plain data, and are stored.
    """

    name: str
    columns: list[int]
    inputs: list[int]
    labels: list[Any] | None
    """The labels of all columns, if the rows are a frame."""
    model: Any
    is_encoded: bool
    """Whether the model gets its inputs imputed and one-hot encoded."""
    means: Array
    """The value that is imputed for each input."""
    common: dict[int, Array]
    """For each categorical input, the codes of the levels that get a column."""

    def fitted(self, data: Background, cells: Array) -> Self:
        """With a clone of the model that is fitted to the rows in which the effect is known."""
        rows = np.flatnonzero(~np.isnan(cells[:, self.columns]).any(axis=1))
        replacements = rows[:, None].repeat(len(self.inputs), axis=1)
        X = self._arguments(data.table, replacements, cells[replacements, self.inputs])
        y = cells[rows[:, None], self.columns]
        weights = data.weights[rows]
        params = {weight_parameter(self.model): weights / weights.mean()} if np.ptp(weights) else {}
        model = fit_clone(self.model, X, y[:, 0] if y.shape[1] == 1 else y, params)
        return replace(self, model=model)

    @cached_property
    def predictor(self) -> Any:
        return as_model(self.model)

    def __call__(self, pool: Table, replacements: Array, cells: Array) -> Array:
        """The inputs are given both as `Cells` and, for the categories, as rows of the pool."""
        names = getattr(self.predictor, "feature_names_in_", None)
        arguments = self._arguments(pool, replacements, cells, names)
        expected = np.asarray(self.predictor.predict(arguments), np.float64)
        if expected.size != len(cells) * len(self.columns):
            raise ValueError(
                f"The mechanism of {self.name!r} returned shape {expected.shape} for "
                f"{len(cells)} rows. It must return {len(self.columns)} number(s) for each."
            )
        return expected.reshape(len(cells), -1)

    def _arguments(self, pool: Table, replacements: Array, cells: Array, names: Any = None) -> Rows:
        """The model's input. `names` are the columns that it was fitted on, if it knows them."""
        if self.is_encoded:
            filled = np.where(np.isnan(cells), self.means, cells)
            return np.column_stack([
                cells[:, [i]] == self.common[j] if j in self.common else filled[:, i]
                for i, j in enumerate(self.inputs)
            ]).astype(np.float64)  # fmt: skip
        labels, columns = self.labels or range(pool.n_columns), {}
        for i, j in enumerate(self.inputs):
            if j in self.common:
                columns[labels[j]] = pool.column(j).array.take(replacements[:, i])
            else:
                columns[labels[j]] = cells[:, i]
        frame = pd.DataFrame(columns)
        if names is not None:
            return frame[names]
        return frame if self.labels else frame.to_numpy()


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
    mechanisms = {}
    for node in graph.order:
        if not graph.causes[node]:
            continue
        name, columns, model = groups.names[node], groups.members[node], chosen.get(node, default)
        if not cells.is_numeric[columns].all():
            raise ValueError(
                f"{name!r} has causes in graph, but is not numeric. Only numbers can be effects: "
                "drop the edges into it, or encode it."
            )
        inputs = [j for cause in graph.causes[node] for j in groups.members[cause]]
        common = {
            j: np.argsort(-np.bincount(cells.background[:, j].astype(np.intp)))[:_MAX_LEVELS]
            for j in inputs
            if j in cells.levels
        }
        is_encoded = needs_fit(model) and not isinstance(model, Pipeline)
        means = cells.means[inputs]
        made = Mechanism(name, columns, inputs, labels, model, is_encoded, means, common)
        mechanisms[node] = made.fitted(data, cells.background) if needs_fit(model) else made
    return mechanisms


def as_plain_data(
    mechanisms: dict[int, Mechanism], cells: Cells
) -> tuple[dict[int, dict[str, Any]], dict[str, Any]]:
    """The fields of the mechanisms and of the cells, without the rows that they were fitted on.

    A level may be a person's name or ID. So only those that have a column in some mechanism are
    kept, and are numbered anew.
    """
    levels = {j: pd.Index([], dtype=object) for j in cells.levels}
    fields = {}
    for node, mechanism in mechanisms.items():
        common = {}
        for j, codes in mechanism.common.items():
            is_level = codes > 0  # The code 0 stands for a missing value.
            common[j] = np.where(is_level, np.cumsum(is_level), 0)
            if mechanism.is_encoded:
                levels[j] = cells.levels[j][codes[is_level] - 1]
        fields[node] = fields_of(replace(mechanism, common=common))
    return fields, {"is_whole": cells.is_whole, "is_numeric": cells.is_numeric, "levels": levels}
