"""Credit on the edges of a causal graph."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.background import Background, large_background_size
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import check_count, check_option
from sklearn_xai._explainers.base import TabularExplainer
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._models.wrappers import as_model
from sklearn_xai._results.flow import FlowExplanation
from sklearn_xai._utils.batches import TASK_CELLS, batch_size, batches
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.scaling import safe_unit
from sklearn_xai._utils.types import Array
from sklearn_xai.value_functions._cells import Cells
from sklearn_xai.value_functions._graph import Graph, Mechanism, as_plain_data, fit_mechanisms
from sklearn_xai.value_functions._updates import System, Updates

_DEFAULT_EVALS = 2**18
_MAX_EXACT_STATES = 2**20
_MAX_ORDER_STATES = 20_000


class ShapleyFlow(TabularExplainer):
    """Shapley values on the edges of a causal graph over the features.

    `transform` gives the credit that starts at each feature: all that it does, directly and
    through its effects, apart from what its own causes made it do. `explain` adds the edges.

    Parameters
    ----------
    estimator : estimator, Pipeline, native booster or function
        The model. An unfitted one is cloned and fitted in `fit`; any other is used as it is.
    graph : list of (cause, effect), dict or networkx.DiGraph
        Edges between features or groups, by name or position. A dict maps each cause to its
        effects. Every feature also has an edge into the model. Effects must be numeric.
    mechanisms : regressor or dict, default=None
        How an effect follows from its causes, up to additive noise: one regressor for all, or
        `{effect: regressor or function}`. The default is linear regression. An unfitted one is
        cloned and fitted; wrap a fitted one in `FrozenEstimator` to keep it through `clone`. A
        function, a fitted regressor or a Pipeline gets the causes' columns in the order of their
        edges, as a pandas frame if X is a frame. Other regressors get them encoded and imputed.
    algorithm : {"auto", "exact", "sampling"}, default="auto"
        "auto" covers every order of updates if `max_evals` allows, and else samples them.
    max_evals : "auto" or int, default="auto"
        The most predictions to spend on each explained row.
    response_method, output, feature_groups, skip_features, cv, n_jobs, random_state, progress
        As in `SHAPExplainer`. A group is one node, and a skipped feature is none.
    max_background : "auto", int or None, default="auto"
        The most background rows to use; "auto" is 100. Mechanisms are fitted on up to 20,000.

    Attributes
    ----------
    estimator_ : object
        The explained model.
    mechanisms_ : dict
        Each effect's fitted mechanism.
    algorithm_ : str
        "exact" or "sampling".
    expected_value_ : float or ndarray of shape (n_outputs,)
        The background's mean output.

    References
    ----------
    Wang, J., Wiens, J. and Lundberg, S. (2021). Shapley Flow: A graph-based approach to
    interpreting model predictions. AISTATS.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_xai import ShapleyFlow
    >>> X = np.array([[-1.0, -2.0], [1.0, 2.0]])
    >>> flow = ShapleyFlow(lambda X: X[:, 1], [(0, 1)]).fit(X).explain([[1.0, 5.0]])
    >>> flow.values.round(6), flow.flows.round(6), flow.direct.round(6)
    (array([[2., 3.]]), array([[2.]]), array([[0., 5.]]))
    """

    _method = "Shapley flow"
    _prefers_additive_scale = True
    _explanation_type = FlowExplanation

    def __init__(
        self,
        estimator: Any,
        graph: Any = (),
        *,
        mechanisms: Any = None,
        algorithm: str = "auto",
        response_method: str = "auto",
        output: Any = None,
        feature_groups: Any = None,
        skip_features: Any = None,
        max_background: int | str | None = "auto",
        max_evals: int | str = "auto",
        cv: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.graph = graph
        self.mechanisms = mechanisms
        self.algorithm = algorithm
        self.response_method = response_method
        self.output = output
        self.feature_groups = feature_groups
        self.skip_features = skip_features
        self.max_background = max_background
        self.max_evals = max_evals
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    @property
    def expected_value_(self) -> Any:
        """The background's mean output."""
        check_is_fitted(self)
        mean = self._mean_output
        return mean.item() if mean.size == 1 else mean.copy()

    @property
    def mechanisms_(self) -> dict[str, Any]:
        """Each effect's fitted mechanism."""
        check_is_fitted(self)
        return {each["name"]: as_model(each["model"]) for each in self._mechanism_fields.values()}

    def _learn(self, data: TrainingSet, rng: np.random.Generator) -> None:
        check_option("algorithm", self.algorithm, ["auto", "exact", "sampling"])
        check_count("max_evals", self.max_evals, also=["auto"])
        groups, graph = self._groups, Graph(self.graph, self._groups.names)
        self._choose_background(data, rng)
        rows = Background.sample(data.table, data.weights, large_background_size(data.table), rng)
        cells = Cells(rows)
        self._plan(System(graph, {}, groups, cells, self._model.on_input_rows))
        labels = data.table.labels or (self._names if self._has_labels else None)
        mechanisms = fit_mechanisms(self.mechanisms, graph, groups, labels, rows, cells)
        self._mechanism_fields, self._cell_fields = as_plain_data(mechanisms, cells)
        self._edges = graph.edges
        self._seed = int(rng.integers(2**31))

    @derived
    def _system(self) -> System:
        graph = Graph(self._edges, self._groups.names)
        mechanisms = {node: Mechanism(**fields) for node, fields in self._mechanism_fields.items()}
        cells = Cells.from_fields(self._cell_fields)
        return System(graph, mechanisms, self._groups, cells, self._model.on_input_rows)

    @derived
    def _references(self) -> Background:
        """Equal rows merged and sorted, so that a weight draws the same orders as repeats do."""
        rows = self._background
        bits = Cells(rows).with_infinities(rows.table).view(np.int64)
        _, first, places = np.unique(bits, axis=0, return_index=True, return_inverse=True)
        return Background(rows.table.take(first), np.bincount(places.ravel(), rows.weights))

    def _verified(self, table: Table) -> Self:
        """A fallback keeps the mechanisms, which were fitted on more rows than the background."""
        explainer = super()._verified(table)
        explainer._mechanism_fields = self._mechanism_fields
        explainer._cell_fields = self._cell_fields
        return explainer

    def _plan(self, system: System) -> None:
        """Choose between all orders and `_n_orders` for each background row."""
        given: Any = None if self.max_evals == "auto" else self.max_evals
        budget = (given or _DEFAULT_EVALS) // len(self._references)
        every, one = system.n_states(exact=True), system.n_states(exact=False)
        is_exact = self.algorithm == "exact" or (
            self.algorithm == "auto" and every <= min(max(budget, 4 * one), _MAX_EXACT_STATES)
        )
        needed, limit = (every, _MAX_EXACT_STATES) if is_exact else (one, _MAX_ORDER_STATES)
        if needed > limit:
            raise ValueError(
                f"This graph takes over 2^{needed.bit_length() - 1} predictions for each pair of "
                f"a row and a background row, and the limit is {limit:,}. Use algorithm='auto', "
                "fewer edges, or feature_groups."
            )
        least = every if is_exact else 4 * one
        if given and budget < least:
            raise ValueError(
                f"max_evals must be at least {least * len(self._references):,} for this graph. "
                "Raise it, or lower max_background."
            )
        self.algorithm_ = "exact" if is_exact else "sampling"
        self._n_orders = 1 if is_exact else 2 * max(budget // (2 * one), 2)

    def _importance_rows(self) -> int:
        return 100

    def _attribute(self, table: Table) -> Array:
        return self._credit(table)[0, :, : len(self._groups)]

    def _explain(self, table: Table) -> dict[str, Any]:
        names, predictions = self._groups.names, self._response(table.native)
        values, direct, flows = np.split(self._credit(table), [len(names), 2 * len(names)], axis=2)
        fields = {"values": values[0], "direct": direct[0], "flows": flows[0]}
        if self.algorithm_ == "sampling":
            fields |= {
                "standard_errors": values[1],
                "direct_errors": direct[1],
                "flow_errors": flows[1],
            }
        return fields | {
            "edges": [(names[cause], names[effect]) for cause, effect in self._system.graph.edges],
            "predictions": predictions,
            "base_values": predictions - values[0].sum(axis=1),
        }

    def _credit(self, table: Table) -> Array:
        """Each edge's credit and its standard error, (2, n_rows, n_edges, n_outputs)."""
        system, is_exact = self._system, self.algorithm_ == "exact"
        n_states = system.n_states(exact=True) if is_exact else len(system.edges)
        n_pairs = batch_size(n_states * self.n_features_in_, 2 * TASK_CELLS)
        n_orders = None if is_exact else self._n_orders
        compute = partial(_credit, system, self._references, n_orders, n_pairs, self._seed)
        n_rows = n_pairs // (len(self._references) * self._n_orders)
        blocks = self._workers.blocks(len(table), n_rows)
        tables = map(table.take, blocks)
        parts = self._workers.map(
            compute, tables, len(blocks), label=self._method, calls_model=True
        )
        return np.concatenate(list(parts), axis=1)


def _credit(
    system: System,
    background: Background,
    n_orders: int | None,
    batch: int,
    seed: int,
    table: Table,
) -> Array:
    shape = len(table), len(background), n_orders or 1
    rows, references, turns = np.indices(shape).reshape(3, -1)
    pool, orders = background.table.stack(table), references * shape[2] + turns
    parts = []
    for some in batches(len(rows), batch):
        pairs = rows[some] + len(background), references[some], orders[some] if n_orders else None
        parts.append(Updates(system, pool, *pairs, seed).credit)
    credit = np.concatenate(parts).reshape(*shape, *parts[0].shape[1:])
    means = np.tensordot(background.weights, credit.mean(axis=2), (0, 1))
    if not n_orders:
        return means[None]
    of_pairs = (credit[:, :, ::2] + credit[:, :, 1::2]) / 2
    unit = safe_unit(of_pairs)  # The variance squares the credit.
    spread = (of_pairs / unit).var(axis=2, ddof=1) / (n_orders / 2)
    return np.array([means, unit * np.sqrt(np.tensordot(background.weights**2, spread, (0, 1)))])
