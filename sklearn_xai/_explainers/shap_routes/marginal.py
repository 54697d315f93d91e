"""The "marginal" value function as a game: absent features take a background row's values."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sklearn_xai._data.arrays import SparseTable
from sklearn_xai._data.players import SKIPPED
from sklearn_xai._data.table import Table
from sklearn_xai._explainers.shap_routes.base import Problem
from sklearn_xai._explainers.shap_routes.games import GameRoute
from sklearn_xai._explainers.shap_routes.sparse import SparseGame, most_active
from sklearn_xai._models.mixing import Mixer
from sklearn_xai._models.structure import Structure
from sklearn_xai._shapley.game import Game, runs
from sklearn_xai._trees.coalitions import mixed_margins
from sklearn_xai._typing import Array

_LEAST_ACTIVE = 100
"""A default budget is for at least so many players, however sparse the background is."""


def marginal_route(problem: Problem, trees: Structure | None, sample: Table) -> GameRoute:
    """`trees` is the model as one ensemble and a link, if it is that."""
    make_game: Callable[[Array | None, Table], Game]
    background, n_active = problem.background.table, None
    if trees is None:
        mixer = Mixer.of(problem.response, sample)
        encoded = mixer.encode(background)
        kind: Any = _MixedRows
        if isinstance(encoded, SparseTable):
            kind, n_active = SparseGame, max(most_active(encoded), _LEAST_ACTIVE)
        make_game = partial(kind, problem, mixer, encoded)
    else:
        make_game = partial(_MixedMargins, problem, trees, _tree_rows(trees, background))
    if (problem.players.of_column == SKIPPED).any():
        return GameRoute(problem, partial(make_game, None), len(background), n_active=n_active)
    empty = (trees or problem.response)(background.native)
    return GameRoute(problem, partial(make_game, empty), len(background), ends=1, n_active=n_active)


class _MarginalGame(Game):
    """The pool holds the background, and then the explained rows."""

    def __init__(
        self, problem: Problem, empty: Array | None, codes: Array, player_of_column: Array
    ) -> None:
        self.weights, self.empty = problem.background.weights, empty
        self.n_players = len(problem.players)
        self.n_rows = len(codes) - len(self.weights)
        self._codes, self._player_of_column = codes, player_of_column

    def active(self, row: int) -> Array:
        n_references = len(self.weights)
        differs = self._codes[:n_references] != self._codes[n_references + row]
        references, columns = np.nonzero(differs)
        active = np.zeros((n_references, self.n_players + 1), dtype=bool)
        active[references, self._player_of_column[columns]] = True
        return active[:, :-1]

    def values(self, rows: Array, references: Array, coalitions: Array) -> Array:
        return self._predict(rows + len(self.weights), references, coalitions)

    @abstractmethod
    def _predict(self, first: Array, second: Array, coalitions: Array) -> Array: ...


class _MixedRows(_MarginalGame):
    def __init__(
        self, problem: Problem, mixer: Mixer, background: Table, empty: Any, rows: Table
    ) -> None:
        self._mixer, self._players = mixer, problem.players.of_column
        self._pool = background.stack(background.conform(mixer.encode(rows)))
        super().__init__(problem, empty, self._pool.all_codes(), self._players[mixer.sources])

    def _predict(self, first: Array, second: Array, coalitions: Array) -> Array:
        return self._mixer.predict_mixed(self._pool, first, second, coalitions, self._players)


class _MixedMargins(_MarginalGame):
    def __init__(
        self, problem: Problem, trees: Structure, background: Array, empty: Any, rows: Table
    ) -> None:
        self._trees, term = trees, trees.terms[0]
        self._pool = np.vstack([background, _tree_rows(trees, rows)])
        players = problem.players.of_column[term.sources[term.core.used_columns]]
        super().__init__(problem, empty, self._pool.view(np.int64), players)

    def _predict(self, first: Array, second: Array, coalitions: Array) -> Array:
        mixes = first, second, runs(first, second), np.ascontiguousarray(coalitions)
        ensemble = self._trees.terms[0].core
        return self._trees.finish(
            mixed_margins(ensemble, self._player_of_column, self._pool, *mixes)
        )


def _tree_rows(trees: Structure, table: Table) -> Array:
    term = trees.terms[0]
    return np.ascontiguousarray(term.core.columns(term.encode(table.native)).T)
