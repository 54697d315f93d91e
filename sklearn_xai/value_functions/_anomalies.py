"""Value functions that compare a row with the normal rows near it."""

from dataclasses import replace
from functools import partial

import numpy as np

from sklearn_xai._data.background import Background
from sklearn_xai._data.groups import expand_masks
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import check_count, check_option
from sklearn_xai._explainers.shap.base import Algorithm, BlockAlgorithm, Problem
from sklearn_xai._explainers.shap.custom import ValueFunction
from sklearn_xai._explainers.shap.marginal import choose_algorithm
from sklearn_xai._explainers.shap.sampled import SampledAlgorithm
from sklearn_xai._shapley.game import Game, Solution
from sklearn_xai._utils.batches import BATCH_CELLS, batch_size, batches
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array
from sklearn_xai.value_functions._cells import Cells

_N_TRIED = 5


class NearestBackground(ValueFunction):
    """Absent features take the values of the background rows nearest to the explained one.

    The values say why a row scores unlike its own kind, and each row has its own base value.
    The distance adds up the standardised gaps of numbers and the mismatches of categories.

    Parameters
    ----------
    n_neighbors : int, default=20
        How many rows to compare with. They keep their sample weights.

    References
    ----------
    S. Ghalebikesabi, L. Ter-Minassian, K. Diaz-Ordaz and C. Holmes, "On Locality of Local
    Explanation Models", NeurIPS, 2021. It weights the background by a kernel of the distance.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.svm import OneClassSVM
    >>> from sklearn_xai import SHAPExplainer
    >>> from sklearn_xai.value_functions import NearestBackground
    >>> X = np.random.default_rng(0).normal(size=(300, 3))
    >>> explainer = SHAPExplainer(OneClassSVM(), value_function=NearestBackground()).fit(X)
    >>> int(explainer.transform([[0.0, 5.0, 0.0]]).argmin())
    1
    """

    def __init__(self, n_neighbors: int = 20) -> None:
        self.n_neighbors = n_neighbors

    def _algorithm(self, problem: Problem, names: list[str]) -> Algorithm:
        return _NearestAlgorithm(problem, self.n_neighbors)


class MinimumScore(ValueFunction):
    """Absent features take the values, near the row, that make it the least anomalous.

    A feature gets credit for the anomaly that no change of the others can remove. The values
    keep the model's own sign. The search needs no gradients: it starts from the best of the row
    and its neighbours, and then tries the range of their values in each absent column in turn.

    Parameters
    ----------
    n_neighbors : int, default=20
        How many background rows make up "near".
    n_sweeps : int, default=1
        How often the search passes over the columns.
    higher_is_normal : "auto" or bool, default="auto"
        True for scikit-learn's detectors and densities, and False for a reconstruction error.
        "auto" is True for `score_samples`, and otherwise sees how extreme rows score.

    References
    ----------
    N. Takeishi and Y. Kawahara, "A Characteristic Function for Shapley-Value-Based Attribution of
    Anomaly Scores", Transactions on Machine Learning Research, 2023. It minimises by gradients.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_xai import SHAPExplainer
    >>> from sklearn_xai.value_functions import MinimumScore
    >>> X = np.random.default_rng(0).normal(size=(300, 3))
    >>> explainer = SHAPExplainer(lambda X: (X**2).sum(axis=1), value_function=MinimumScore())
    >>> int(explainer.fit(X).transform([[0.0, 5.0, 0.0]]).argmax())
    1
    """

    def __init__(
        self, n_neighbors: int = 20, *, n_sweeps: int = 1, higher_is_normal: bool | str = "auto"
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_sweeps = n_sweeps
        self.higher_is_normal = higher_is_normal

    def _algorithm(self, problem: Problem, names: list[str]) -> Algorithm:
        check_count("n_sweeps", self.n_sweeps, least=0)
        check_option("higher_is_normal", self.higher_is_normal, ["auto", True, False])
        return _MinimumAlgorithm(problem, self)


class _NearestAlgorithm(BlockAlgorithm):
    """Explains each row with its nearest neighbours as the background."""

    def __init__(self, problem: Problem, n_neighbors: int) -> None:
        check_count("n_neighbors", n_neighbors)
        self._problem, self._count = problem, min(n_neighbors, len(problem.background))
        self._cells = Cells(problem.background)
        self.name = self._among(np.arange(self._count)).name

    def _among(self, rows: Array) -> Algorithm:
        """The algorithm for a row whose neighbours are these rows of the background."""
        return choose_algorithm(self._narrowed(rows))

    def _narrowed(self, rows: Array) -> Problem:
        whole = self._problem.background
        near = Background.of(whole.table.take(rows), whole.weights[rows])
        return replace(self._problem, background=near)

    def _solve_block(self, pairs: bool, workers: Workers, table: Table) -> Solution:
        cells, row = self._cells, self._cells(table)
        gaps = np.abs(cells.background - row) / cells.scales
        gaps = np.where(cells.is_numeric, gaps, gaps != 0)
        gaps = np.where(np.isnan(gaps), np.isnan(cells.background) != np.isnan(row), gaps)
        nearest = np.argsort(gaps.sum(axis=1), kind="stable")[: self._count]
        return self._among(nearest).solve(table, workers, pairs)


class _MinimumAlgorithm(_NearestAlgorithm):
    """Searches the neighbours' values, where the base class averages over them."""

    def __init__(self, problem: Problem, options: MinimumScore) -> None:
        self.model = problem.model.for_predictions
        self.n_sweeps, higher = options.n_sweeps, options.higher_is_normal
        super().__init__(problem, options.n_neighbors)
        if higher == "auto" and problem.model.response.method != "score_samples":
            self.signs = self._observed_signs()
        else:
            self.signs = np.full(problem.model.response.n_outputs, -1.0 if higher else 1.0)

    def _observed_signs(self) -> Array:
        """1 for an output that is unusually high on rows made of extreme cells; -1 if low."""
        response, table = self._problem.model.response, self._problem.background.table
        cells = self._cells
        filled = np.where(np.isnan(cells.background), cells.means, cells.background)
        extremes = filled.argmin(axis=0), filled.argmax(axis=0)
        rng = np.random.default_rng(0)
        odd = table.gather(np.where(rng.random((128, table.n_columns)) < 0.5, *extremes))
        usual = response(table.take(rng.permutation(len(table))[:256]).native)
        votes = np.sign(response(odd.native) - np.median(usual, axis=0)).mean(axis=0)
        if response.method == "predict_proba" or (np.abs(votes) < 0.5).any():
            raise ValueError(
                f"MinimumScore cannot tell which end of this model's {response.scale} is "
                "anomalous. Explain a score, as with response_method='score_samples', or set "
                "higher_is_normal to True or False."
            )
        return np.sign(votes)

    def _among(self, rows: Array) -> Algorithm:
        problem = self._narrowed(rows)
        ranked = np.argsort(self._cells.background[rows], axis=0)
        tried = ranked[np.linspace(0, len(rows) - 1, _N_TRIED).round().astype(np.intp)]
        tried = np.vstack([tried, np.full(tried.shape[1], len(rows))])
        cost = (len(rows) + 1 + self.n_sweeps * tried.size) * problem.model.response.n_outputs
        return SampledAlgorithm(problem, partial(_Search, self, problem, tried), 1, cost=cost)


class _Search(Game):
    """One row's game. A point is a row of the pool for each column: the neighbours, then itself."""

    def __init__(
        self, algorithm: _MinimumAlgorithm, problem: Problem, tried: Array, row: Table
    ) -> None:
        self.n_rows, self.n_players, self.weights = 1, len(problem.groups), np.ones(1)
        self._algorithm, self._of_column, self._tried = algorithm, problem.groups.of_column, tried
        self._pool = algorithm.model.encode(problem.background.table.stack(row))

    def values(self, rows: Array, references: Array, coalitions: Array) -> Array:
        present = expand_masks(coalitions, self._of_column)
        size = batch_size(present.shape[1] * len(self._pool), BATCH_CELLS)
        parts = (present[block] for block in batches(len(present), size))
        outputs = range(len(self._algorithm.signs))
        return np.vstack([np.transpose([self._search(part, k) for k in outputs]) for part in parts])

    def _search(self, present: Array, output: int) -> Array:
        own = len(self._pool) - 1
        starts = np.where(present[:, None], own, np.arange(own + 1)[:, None])
        points, scores = self._best(starts, output)
        for column in np.tile(np.flatnonzero(~present.all(axis=0)), self._algorithm.n_sweeps):
            free = np.flatnonzero(~present[:, column])
            candidates = points[free, None].repeat(len(self._tried), axis=1)
            candidates[..., column] = self._tried[:, column]
            found, lowest = self._best(candidates, output)
            better = lowest < scores[free]
            points[free[better]], scores[free[better]] = found[better], lowest[better]
        return scores * self._algorithm.signs[output]

    def _best(self, candidates: Array, output: int) -> tuple[Array, Array]:
        """Each coalition's least anomalous candidate, of (m, t, n_columns), and its score."""
        model, flat = self._algorithm.model, candidates.reshape(-1, candidates.shape[2])
        scores = model.predict_built(
            len(flat), lambda some: self._pool.gather(flat[some][:, model.sources]), self._pool
        )
        scores = scores[:, output].reshape(len(candidates), -1) * self._algorithm.signs[output]
        return candidates[np.arange(len(scores)), scores.argmin(axis=1)], scores.min(axis=1)
