"""Accumulated local effects (ALE).

A feature's range is cut into bins. Each background row is moved from the lower to the upper edge of
its own bin, and the bins' mean changes in the output are added up along the range.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, ClassVar, Self

import numpy as np

from sklearn_xai._data.association import column_span
from sklearn_xai._data.background import Background
from sklearn_xai._data.rare import sample_with_rare
from sklearn_xai._data.table import Table
from sklearn_xai._explainers.dependence.axes import ordered_values
from sklearn_xai._explainers.dependence.base import CurveExplainer
from sklearn_xai._explainers.dependence.effects import Effect, LevelSteps, NumericSteps
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._results.curves import Curves
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array

_MAX_PROFILE_COLUMNS = 100


class AccumulatedLocalEffects(CurveExplainer):
    """A feature's effect, summed from small moves of the rows that really have such values.

    Unlike partial dependence, it asks the model only about rows near real ones, so it stays
    meaningful where features are correlated. Curves average zero over the background.

    `transform` reads each curve at the row's value: linearly between grid points, and at the
    nearer end beyond them. A level or a missing value that the background lacks gets zero.

    Parameters
    ----------
    estimator : estimator, Pipeline, native booster or function
        An unfitted one is cloned and fitted; a fitted one is used as it is.
    grid_resolution : int, default=20
        The most quantile bins of a numeric feature.
    categorical_features : names, positions or mask, optional
        Numeric columns whose values are codes. Text, categories and booleans always are.
    algorithm : {"auto", "brute"}, default="auto"
        "auto" works on the model's trees, coefficients, RBF kernels or layers where it can.
        "brute" asks the model about every row. The numbers are the same.
    response_method : str, default="auto"
        The scale; by default a classifier's probability.
    output : label, int or tuple, optional
        Explain only this class or target.
    feature_groups : dict, "correlated" or function, optional
        Columns whose effects `transform` adds up.
    max_background : int, "auto" or None, default="auto"
        How many of `fit`'s rows are moved. "auto" takes up to 100,000 for trees, linear models
        and RBF kernels, and about 5,000 otherwise, among them every rare level.
    cv : "auto", int, splitter or None, default="auto"
        The folds that make `fit_transform` out-of-fold. "auto" makes five shuffled ones where an
        unfitted model is trained on `y`, stratified for a classifier and keeping `groups` whole.
        With None, or a fitted model, `fit_transform` equals `fit(X, y).transform(X)`.
    n_jobs : int, optional
        The number of workers.
    random_state : int, RandomState or None, default=0
        Seeds the samples of rows.
    progress : bool or "auto", default="auto"
        Whether to show a bar during long work.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features,)
        The mean magnitude of each feature's effect.
    algorithm_ : str
        The algorithm used: "tree", "linear", "product_kernel", "layers", "quadratic" or "brute".
    estimator_ : object
        The fitted model.

    References
    ----------
    .. [1] D. W. Apley and J. Zhu, "Visualizing the effects of predictor variables in black box
       supervised learning models", Journal of the Royal Statistical Society, Series B, 82(4),
       1059-1086, 2020.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_xai import AccumulatedLocalEffects
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> curves = AccumulatedLocalEffects(Ridge()).fit(X, y).curves("bmi")
    >>> curves.grid.shape, bool(curves.average[0] < 0 < curves.average[-1])
    ((21,), True)
    """

    _method: ClassVar[str] = "accumulated local effects"

    def __init__(
        self,
        estimator: Any,
        *,
        grid_resolution: int = 20,
        categorical_features: Any = None,
        algorithm: str = "auto",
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
        self.grid_resolution = grid_resolution
        self.categorical_features = categorical_features
        self.algorithm = algorithm
        self.response_method = response_method
        self.output = output
        self.feature_groups = feature_groups
        self.max_background = max_background
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def curves(self, feature: Any) -> Curves:
        """One column's effect at the edges of its bins, or at its levels.

        Parameters
        ----------
        feature : name or position

        Returns
        -------
        Curves
            Its `individual` is None.
        """
        columns = self._find_features(feature, most=1)
        explainer = self._verified(self._background.table)
        (effect,), n_rows = explainer._accumulator(columns), len(explainer._background)
        return self._curves(columns, [effect.axis], effect.values, centered=True, n_rows=n_rows)

    def _default_background(self, is_quick: bool) -> int:
        return 100_000 if is_quick else 5000

    def _choose_background(
        self, data: TrainingSet, rng: np.random.Generator, auto: int | None = None
    ) -> None:
        """A level that the background lacks has no effect, so by default none is left out."""
        if self.max_background == "auto" and auto is not None and len(data.table) > auto:
            self._set_background(sample_with_rare(data.table, data.weights, auto, rng))
        else:
            super()._choose_background(data, rng, auto)

    def _verified(self, table: Table) -> Self:
        """The curves come from the background alone, so the model never sees the explained rows."""
        return super()._verified(self._background.table)

    def _by_group(self, table: Table) -> Iterator[Array]:
        for columns in self._groups.members:
            yield reduce(np.add, (self._effects[j].at(table.column(j)) for j in columns))

    @derived
    def _accumulator(self) -> "_Accumulator":
        model = self._model.holding(self._perturbed, len(self._background))
        rows = model.encode(self._background.table)
        settings = self._background, self._as_levels, self._options["grid_resolution"]
        return _Accumulator(model, rows, model.margin(rows), *settings)

    @derived
    def _effects(self) -> list[Effect]:
        """Every column's effect."""
        columns, model = list(range(self.n_features_in_)), self._accumulator.model
        most = model.groups_per_task(2 * len(self._background))
        blocks = self._workers.blocks(len(columns), most)
        parts = self._workers.map(
            self._accumulator,
            [columns[block] for block in blocks],
            len(blocks),
            label="Local effects",
            calls_model=model.component.calls_model,
        )
        return [effect for part in parts for effect in part]


@dataclass(frozen=True)
class _Accumulator:
    """Computes the effects of some columns, from the encoded background and its margins."""

    model: ParsedModel
    rows: Table
    margin: Array
    background: Background
    as_levels: set[int]
    n_bins: int

    def __call__(self, columns: list[int]) -> list[Effect]:
        steps = [self._steps(column) for column in columns]
        replacements = np.stack([step.replacements for step in steps])
        groups = [[column] for column in columns]
        moved = self.model.predict_permuted(self.rows, self.margin, groups, replacements)
        predictions = self.model.finish(self.margin)
        return [step.accumulate(x, predictions) for step, x in zip(steps, moved, strict=True)]

    def _steps(self, position: int) -> NumericSteps | LevelSteps:
        """How the rows move along a column: across bins, or between levels."""
        column, weights = self.background.table.column(position), self.background.weights
        numbers = None if position in self.as_levels else ordered_values(column)
        if numbers is not None and np.isfinite(numbers).any():
            return NumericSteps(column, numbers, weights, self.n_bins)
        return LevelSteps(column, weights, lambda: self._profiles(position))

    def _profiles(self, without: int) -> Array:
        """The other columns as numbers, by which a column's levels are ordered."""
        others = (span for position, span in enumerate(self._spans) if position != without)
        return np.hstack([np.empty((len(self.rows), 0)), *others])

    @cached_property
    def _spans(self) -> list[Array]:
        table = self.background.table
        return [column_span(table, j) for j in range(min(table.n_columns, _MAX_PROFILE_COLUMNS))]
