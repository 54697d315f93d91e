"""Gini importance: the decrease in impurity that a tree model's splits bring.

The trees record each split's gain, which is added up by feature. For single rows, a split's gain is
shared among the background rows that reach it.
"""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import check_option
from sklearn_xai._explainers.base import TabularExplainer
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.reader import parse_splits
from sklearn_xai._models.response import Response
from sklearn_xai._results.explanation import Explanation
from sklearn_xai._utils.batches import gather
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError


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

    References
    ----------
    .. [1] L. Breiman, J. Friedman, R. Olshen and C. Stone, "Classification and Regression Trees",
       Wadsworth, 1984.
    .. [2] G. Louppe, L. Wehenkel, A. Sutera and P. Geurts, "Understanding variable importances in
       forests of randomized trees", NeurIPS, 2013.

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
        explanation = super().explain(X)
        by_gain = self._options["importance_type"] == "gain"
        return replace(explanation, scale="share of the gain" if by_gain else "share of the splits")

    def _learn(self, data: TrainingSet, rng: np.random.Generator) -> None:
        check_option("importance_type", self.importance_type, ["gain", "split"])
        self._choose_background(data, rng, auto=None)
        self._importances = np.sum([gains.totals() for gains in self._gains], axis=0) / self._total

    def _make_response(self, sample: Table, **changes: Any) -> Response:
        """A subclass of a tree model keeps its trees' outputs, to which the gains belong."""
        return super()._make_response(sample, **changes | {"use": "splits"})

    @derived
    def _trees(self) -> ParsedModel:
        """The model's trees on their additive scale, whichever scale `predictions` have."""
        model = self._model
        if self._options["response_method"] == "auto" and model.parsed and not model.parsed.link:
            trees = model.parsed
        else:
            additive = self._make_response(model.probe.take(slice(2)), method="auto")
            try:
                trees = model.parse_with(parse_splits, additive)
            except UnsupportedModelError as error:
                raise _unreadable(str(error)) from error
            trees = trees.times(*additive.outputs.linear_map).pruned()
        if model.lineage.untraced:
            raise _unreadable(model.lineage.untraced)
        if trees.link or not trees.offers("split_gains"):
            raise _unreadable("it is not made of trees alone")
        return trees

    @derived
    def _gains(self) -> list[Any]:
        """The gains of each of the model's tree ensembles, by feature group."""
        by_gain, groups = self._options["importance_type"] == "gain", self._groups
        return [
            member.component.split_gains(
                groups.of_column[member.sources],
                len(groups),
                member.combine(np.eye(member.component.n_outputs)),
                by_gain,
            )
            for member in self._trees.members
        ]

    @property
    def _total(self) -> float:
        """What the gains are divided by, so that their shares sum to one."""
        return sum(gains.weight for gains in self._gains) or 1.0

    @derived
    def _gains_per_row(self) -> list[Any]:
        """For each ensemble, what a split gives to each row that reaches it."""
        rows, weights = self._trees.encode_members(self._background.table), self._background.weights
        return [gains.per_row(own, weights) for gains, own in zip(self._gains, rows, strict=True)]

    def _attribute(self, table: Table) -> Array:
        size = min(gains.block_size for gains in self._gains)
        blocks = self._workers.blocks(len(table), size, least=64)
        work = partial(_along_paths, self._trees, self._gains_per_row, self._total)
        parts = self._workers.map(work, map(table.take, blocks), len(blocks), label="Gini")
        return gather(blocks, parts)

    @derived
    def _mean_output(self) -> Array:
        """The base value of the shares, which start from zero."""
        return np.zeros(self._response.n_outputs)


def _along_paths(trees: ParsedModel, gains: list[Any], total: float, table: Table) -> Array:
    """Add up the shares of the splits that each row passes, (n_rows, n_groups, n_outputs)."""
    pairs = zip(gains, trees.encode_members(table), strict=True)
    return sum((own.along_paths(rows[:]) for own, rows in pairs), np.zeros(())) / total


def _unreadable(reason: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"GiniImportance cannot read the splits of this model: {reason}. "
        "PermutationImportance works on any model."
    )
