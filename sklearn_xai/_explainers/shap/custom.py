"""Value functions that are given as a function or as an object."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_xai._data.background import SAMPLED_BACKGROUND_ROWS, large_background_size
from sklearn_xai._data.groups import expand_masks
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table
from sklearn_xai._explainers.shap.base import Algorithm, Problem
from sklearn_xai._explainers.shap.sampled import SampledAlgorithm
from sklearn_xai._models.wrappers import spare_copy
from sklearn_xai._shapley.game import Game, runs
from sklearn_xai._utils.batches import BATCH_CELLS, batch_size
from sklearn_xai._utils.types import Array, Rows


class ValueFunction(BaseEstimator):
    """A meaning of "absent" for `SHAPExplainer`, with parameters that can be cloned and searched.

    A subclass takes its parameters in `__init__`, as any estimator does, and implements `prepare`.
    """

    def prepare(self, background: Rows, weights: Array) -> Callable[..., Array]:
        """Learn from the background, without changing `self`.

        Parameters
        ----------
        background : array, sparse matrix or frame
            The background rows, in the model's container.
        weights : ndarray of shape (n_rows,)
            Their weights, which sum to one.

        Returns
        -------
        function
            `f(row, masks, predict)`, where `masks` is (m, n_columns) and tells which columns of
            the row are present. It returns the m values, as (m,) or (m, n_outputs).
        """
        raise NotImplementedError(f"{type(self).__name__} must implement prepare.")

    def _default_background(self, table: Table) -> int:
        """A built-in value function models or searches its background, so it takes more rows."""
        is_built_in = type(self)._algorithm is not ValueFunction._algorithm
        return large_background_size(table) if is_built_in else SAMPLED_BACKGROUND_ROWS

    def _algorithm(self, problem: Problem, names: list[str]) -> Algorithm:
        """The algorithm for this value function. `names` are the user's columns."""
        rows = problem.background
        function = self.prepare(spare_copy(rows.table.native), rows.weights.copy())
        return function_algorithm(problem, partial(_without_background, function))


def _without_background(
    function: Callable[..., Array], row: Rows, masks: Array, predict: Any, background: Rows
) -> Array:
    return function(row, masks, predict)


def function_algorithm(problem: Problem, function: Callable[..., Any]) -> SampledAlgorithm:
    if "weights" in signature(function).parameters:
        function = partial(function, weights=problem.background.weights)
    make_game = partial(_FunctionGame, problem, function)
    return SampledAlgorithm(problem, make_game, 1, cost=len(problem.background))


class _FunctionGame(Game):
    def __init__(self, problem: Problem, function: Callable[..., Any], rows: Table) -> None:
        self.n_rows, self.n_players, self.weights = len(rows), len(problem.groups), np.ones(1)
        self._problem, self._function, self._rows = problem, function, rows

    def values(self, rows: Array, references: Array, coalitions: Array) -> Array:
        background = self._problem.background.table
        step = batch_size(len(background) * background.n_columns, BATCH_CELLS)
        return np.vstack(
            [
                self._call(rows[start], coalitions[first : min(first + step, stop)])
                for start, stop in pairwise(runs(rows, references))
                for first in range(start, stop, step)
            ]
        )

    def _call(self, position: int, coalitions: Array) -> Array:
        problem = self._problem
        # The function gets copies, so that it can overwrite them.
        row = self._rows.take(np.array([position])).native
        background = problem.background.table.take(np.arange(len(problem.background))).native
        masks = expand_masks(coalitions, problem.groups.of_column).copy()
        row = row[0] if isinstance(row, np.ndarray) else row
        values = np.asarray(self._function(row, masks, self._predict, background), np.float64)
        shape = len(masks), problem.model.response.n_outputs
        is_flat = shape[1] == 1 and values.shape == (len(masks),)
        if values.shape != shape and not is_flat:
            raise ValueError(
                f"value_function returned shape {values.shape}, but {shape[0]} masks and "
                f"{shape[1]} output(s) need shape {shape if shape[1] > 1 else shape[:1]}."
            )
        if not np.isfinite(values).all():
            raise ValueError("value_function returned NaN or infinity. All values must be finite.")
        return values.reshape(shape)

    def _predict(self, X: Rows) -> Array:
        rows = self._problem.background.table.conform(as_table(X))
        predictions = self._problem.model.response(rows.native)
        return predictions[:, 0] if predictions.shape[1] == 1 else predictions
