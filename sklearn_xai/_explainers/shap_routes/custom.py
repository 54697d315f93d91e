"""Value functions that are given as a function or as an object."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from inspect import signature
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_xai._data.players import expand_coalitions
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table
from sklearn_xai._explainers.shap_routes.base import Problem, Route
from sklearn_xai._explainers.shap_routes.games import GameRoute
from sklearn_xai._shapley.game import Game, runs
from sklearn_xai._typing import Array, Rows

_MODEL_CELLS_PER_CALL = 2**23


def rows_to_learn_from(table: Table) -> int:
    """The size of a background that is modelled or searched, and not played row by row."""
    return int(np.clip(2**23 // table.n_columns, 100, 20_000))


class ValueFunction(BaseEstimator, ABC):
    """A meaning of "absent" with parameters that can be cloned and searched."""

    @abstractmethod
    def _route(self, problem: Problem, names: list[str]) -> Route:
        """Learn from the background, without changing `self`. `names` are the user's columns."""


def function_route(problem: Problem, function: Callable[..., Any]) -> GameRoute:
    if "weights" in signature(function).parameters:
        function = partial(function, weights=problem.background.weights)
    make_game = partial(_FunctionGame, problem, function)
    return GameRoute(problem, make_game, 1, cost=len(problem.background))


class _FunctionGame(Game):
    def __init__(self, problem: Problem, function: Callable[..., Any], rows: Table) -> None:
        self.n_rows, self.n_players, self.weights = len(rows), len(problem.players), np.ones(1)
        self._problem, self._function, self._rows = problem, function, rows

    def values(self, rows: Array, references: Array, coalitions: Array) -> Array:
        background = self._problem.background.table
        step = max(_MODEL_CELLS_PER_CALL // (len(background) * background.n_columns), 1)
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
        masks = expand_coalitions(coalitions, problem.players.of_column).copy()
        row = row[0] if isinstance(row, np.ndarray) else row
        values = np.asarray(self._function(row, masks, self._predict, background), np.float64)
        shape = len(masks), problem.response.n_outputs
        if values.shape != shape and (values.shape, 1) != (shape[:1], shape[1]):
            raise ValueError(
                f"value_function returned shape {values.shape}, but {shape[0]} coalitions and "
                f"{shape[1]} output(s) need shape {shape if shape[1] > 1 else shape[:1]}."
            )
        if not np.isfinite(values).all():
            raise ValueError("value_function returned NaN or infinity. All values must be finite.")
        return values.reshape(shape)

    def _predict(self, X: Rows) -> Array:
        rows = self._problem.background.table.conform(as_table(X))
        predictions = self._problem.response(rows.native)
        return predictions[:, 0] if predictions.shape[1] == 1 else predictions
