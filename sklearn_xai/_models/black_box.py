"""Any model behind the interface of a parsed one, through its own predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sklearn_xai._data.arrays import DenseTable
from sklearn_xai._data.table import Table
from sklearn_xai._models.component import Component
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.registry import trace_steps
from sklearn_xai._models.response import Response
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._utils.batches import MAX_BATCH_ROWS
from sklearn_xai._utils.types import Array, Rows


@dataclass(frozen=True)
class _ModelCall(Component):
    function: Callable[[Rows], Array]
    has_costly_calls: bool
    """Whether each call takes milliseconds, as in a pipeline or an ensemble."""
    n_outputs: int

    name = "brute"
    calls_model = True

    def predict(self, rows: Rows) -> Array:
        return self.function(rows)

    def rows_per_call(self, table: Table) -> int:
        """Few enough for the processor's cache where a call costs little."""
        if self.has_costly_calls:
            return MAX_BATCH_ROWS
        return MAX_BATCH_ROWS // (8 if isinstance(table, DenseTable) else 2)


def black_box(response: Response, probe: Table) -> ParsedModel:
    """The response, split after its last step that is known to work column by column.

    The split is checked on the rows of `probe`.
    """
    count, sources = trace_steps(response.steps, probe.n_columns)
    if count:
        rest = response.after_steps(count)
        model = ParsedModel(Chain(response.steps[:count]), sources, _model_call(rest, rest))
        model = replace(model, most_cells=max(response.observed["widest_table"], 256))
        encoded = model.encode(probe)
        if encoded.n_columns == len(sources) and np.allclose(
            rest(encoded.native), response(probe.native), 1e-6, 0
        ):
            return model
    return on_input_rows(response, response, probe.n_columns)


def on_input_rows(
    function: Callable[[Rows], Array], response: Response, n_columns: int
) -> ParsedModel:
    """A response, or a function that equals it, for methods that build rows before the steps."""
    return ParsedModel(Chain([]), np.arange(n_columns), _model_call(function, response))


def _model_call(function: Callable[[Rows], Array], response: Response) -> Component:
    is_costly = bool(response.steps) or hasattr(response.predictor, "estimators_")
    return _ModelCall(function, is_costly, response.n_outputs)
