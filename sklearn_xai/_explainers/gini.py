"""Importance as the impurity decrease of a tree model's splits."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from sklearn_xai._data.background import Background
from sklearn_xai._data.players import Players
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import check_option
from sklearn_xai._errors import UnsupportedModelError
from sklearn_xai._explainers.base import TabularExplainer
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._lazy import Lazy
from sklearn_xai._models.response import Response
from sklearn_xai._models.splits import read_splits
from sklearn_xai._models.structure import Term
from sklearn_xai._parallel import Workers
from sklearn_xai._results.explanation import Explanation
from sklearn_xai._trees.ensemble import Ensemble
from sklearn_xai._trees.gains import add_leaf_weights, add_path_credit, complete_reach
from sklearn_xai._trees.nodes import LEAF
from sklearn_xai._trees.paths import index_paths
from sklearn_xai._typing import Array, Rows

_CELLS_PER_BLOCK = 2**20


class GiniImportance(TabularExplainer):
    """The share of a tree model's impurity decrease, or gain, that each feature's splits bring.

    `feature_importances_` equals that of scikit-learn's trees, and the normalised total gain of
    boosters. `transform` shares each split's part among the rows that reach it, so that its
    mean over the training rows, and over the outputs, is `group_importances_`.

    The measure describes how the trees were grown. It favours columns with many distinct values,
    even if they are noise.

    Parameters
    ----------
    estimator : tree model, or a Pipeline of column-wise steps that ends in one
        An unfitted one is cloned and fitted; a fitted one is used as it is.
    importance_type : {"gain", "split"}, default="gain"
        Whether a split counts by its gain, or once.
    response_method : str, default="auto"
        The scale of an explanation's `predictions`; by default, the sum of the leaves.
        It does not change the importances.
    output : label, int or tuple, optional
        Count only the trees that add to this class or target.
    feature_groups : dict, "correlated" or function, optional
        Columns whose splits are counted together.
    max_background : int, "auto" or None, default="auto"
        How many of `fit`'s rows the gains are shared among. By default, all.
    cv : "auto", int, splitter or None, default="auto"
        The folds that make `fit_transform` out-of-fold. "auto" makes five shuffled ones where an
        unfitted model is trained on `y`, stratified for a classifier and keeping `groups` whole.
        With None, or a fitted model, `fit_transform` equals `fit(X, y).transform(X)`.
    n_jobs : int, optional
        The number of workers.
    random_state : int, RandomState or None, default=0
        Seeds the sample that `max_background` takes.
    progress : bool or "auto", default="auto"
        Whether to show a bar during long work.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share. Without groups the shares sum to one, unless no tree has a split.
    group_importances_ : ndarray of shape (n_groups,)
        Each feature's or group's share.
    estimator_ : object
        The fitted model.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.ensemble import HistGradientBoostingRegressor
    >>> from sklearn_xai import GiniImportance
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> gini = GiniImportance(HistGradientBoostingRegressor(max_iter=10)).fit(X, y)
    >>> X.columns[gini.feature_importances_.argsort()[-2:]].sort_values().tolist()
    ['bmi', 's5']
    >>> gini.transform(X).shape
    (442, 10)
    """

    _method: ClassVar[str] = "Gini"
    _prefers_additive_scale: ClassVar[bool] = True
    _is_on_model_scale: ClassVar[bool] = False

    def __init__(
        self,
        estimator: Any,
        *,
        importance_type: str = "gain",
        response_method: str = "auto",
        output: Any = None,
        feature_groups: Any = None,
        max_background: int | str | None = "auto",
        cv: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.importance_type = importance_type
        self.response_method = response_method
        self.output = output
        self.feature_groups = feature_groups
        self.max_background = max_background
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def explain(self, X: Rows) -> Explanation:
        """The shares along each row's paths. They start from zero and do not sum to a prediction.

        Returns
        -------
        Explanation
        """
        return replace(super().explain(X), scale=self._unit)

    def _prepare(self, data: TrainingSet, rng: np.random.Generator) -> None:
        check_option("importance_type", self.importance_type, ["gain", "split"])
        by_gain = self.importance_type == "gain"
        self._unit = "share of the gain" if by_gain else "share of the splits"
        self._splits = [_Splits.of(term, self._players, by_gain) for term in self._read(data)]
        self._choose_background(data, rng, auto=None)
        self._credits: Lazy[list[_Splits]] = Lazy()

    def _read(self, data: TrainingSet) -> list[Term]:
        response, table = self._response, data.table
        if self.response_method != "auto":
            sample = table.take(slice(2))
            response = Response.of(
                response.model,
                sample,
                output=self.output,
                prefer_additive=True,
                target_names=data.target_names,
            )
        try:
            return read_splits(response, table)
        except UnsupportedModelError as error:
            raise UnsupportedModelError(
                f"GiniImportance cannot read the splits of this model: {error}. "
                "PermutationImportance works on any model."
            ) from error

    def _samples_importances(self, data: TrainingSet) -> bool:
        return False

    def _compute_importances(self) -> Array:
        totals = sum(splits.totals() for splits in self._splits)
        return np.asarray(totals) / self._total()

    def _total(self) -> float:
        return sum(splits.weight for splits in self._splits) or 1.0

    def _attribute(self, table: Table) -> Array:
        credits = self._credits.get(self._share_among_background)
        workers = self._workers
        blocks = workers.blocks(len(table), min(splits.block_size for splits in credits), least=64)
        work = partial(_along_paths, credits)
        parts = workers.map(work, map(table.take, blocks), len(blocks), label="Gini")
        out = np.empty((len(table), len(self._players), self._response.n_outputs))
        for block, part in zip(blocks, parts, strict=True):
            out[block] = part / self._total()
        return out

    def _share_among_background(self) -> list["_Splits"]:
        return [splits.per_row(self._background) for splits in self._splits]

    def _explain(self, table: Table) -> dict[str, Any]:
        predictions = self._response(table.native)
        values, base_values = self._attribute(table), np.zeros_like(predictions)
        return {"values": values, "base_values": base_values, "predictions": predictions}


@dataclass(frozen=True)
class _Splits:
    """One ensemble's splits, each with its share of their total worth."""

    term: Term
    worth: Array
    """(n_nodes,)."""
    player: Array
    """The player of each column that the trees use."""
    n_players: int
    outputs: Array
    """From a tree's first output to the explained ones. A row's mean is the ensemble's weight."""
    parents: Array | None = None

    @classmethod
    def of(cls, term: Term, players: Players, by_gain: bool) -> Self:
        trees: Ensemble = term.core
        worth = trees.gain if by_gain else (trees.nodes.feature != LEAF).astype(np.float64)
        outputs = np.abs(term.outputs)
        # A leaf with a value for every output comes from splits that serve them all.
        serves_all = trees.nodes.value.shape[1] > 1
        outputs = outputs.sum(axis=0, keepdims=True) if serves_all else outputs * len(outputs)
        player = players.of_column[term.sources[trees.used_columns]]
        total = worth.sum()
        return cls(term, worth / (total or 1.0), player, len(players), outputs * (total > 0))

    @property
    def weight(self) -> float:
        return float(self.outputs.mean())

    @property
    def block_size(self) -> int:
        return self._rows_for(max(self.n_players * max(self.outputs.shape), len(self.player)))

    def _rows_for(self, cells_per_row: int) -> int:
        """Both the walks and the dense values of a block are limited."""
        for_walks = max(_CELLS_PER_BLOCK // max(self.term.core.n_trees, 1), 64)
        return min(for_walks, max(_CELLS_PER_BLOCK // max(cells_per_row, 1), 16), 2048)

    def totals(self) -> Array:
        by_column = np.bincount(self.term.core.nodes.feature + 1, self.worth, len(self.player) + 1)
        return self.weight * np.bincount(self.player, by_column[1:], self.n_players)

    def per_row(self, background: Background) -> Self:
        """Divide each split's worth by the share of the rows that reach it.

        The trees' own covers would not do: they count bootstrap draws or Hessians.
        """
        trees: Ensemble = self.term.core
        reach = np.zeros(len(self.worth))
        for block in Workers(1).blocks(len(background), self._rows_for(len(self.player))):
            columns = self._columns(background.table.take(block))
            add_leaf_weights(
                trees.nodes, columns, background.weights[block], _scratch(columns), reach
            )
        complete_reach(trees.nodes, trees.cover, reach)
        parents = (index_paths(trees.nodes).above >> 1).view(np.uint32)
        return replace(self, worth=self.worth / np.where(reach > 0, reach, 1.0), parents=parents)

    def along_paths(self, table: Table) -> Array:
        out = np.zeros((len(self.outputs), len(table), self.n_players))
        columns, credits = self._columns(table), (self.parents, self.worth, self.player)
        add_path_credit(self.term.core.nodes, columns, *credits, _scratch(columns), out)
        return out.transpose(1, 2, 0) @ self.outputs

    def _columns(self, table: Table) -> Array:
        return self.term.core.columns(self.term.encode(table.native))


def _scratch(columns: Array) -> Array:
    return np.empty((2, columns.shape[1]), dtype=np.uint32)


def _along_paths(credits: list[_Splits], table: Table) -> Array:
    return np.asarray(sum(splits.along_paths(table) for splits in credits))
