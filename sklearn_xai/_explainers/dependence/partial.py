"""Partial dependence (PDP) and individual conditional expectation (ICE).

A row's ICE curve is the model's output as one of its features moves along a grid while the others
stay. The partial dependence is the mean of those curves over the background.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import partial, reduce
from itertools import combinations
from math import prod
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.background import Background
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_weights, check_count, check_option, find_columns
from sklearn_xai._explainers.dependence.axes import Axis, check_percentiles, with_values
from sklearn_xai._explainers.dependence.base import CurveExplainer
from sklearn_xai._explainers.dependence.interactions import most_active, pair_strengths
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._models.averages import Averages, ice_blocks
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._results.curves import Curves
from sklearn_xai._utils.batches import BATCH_CELLS, TASK_CELLS, batch_size, batches
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array, Rows

_MAX_GRID_POINTS = 10**6
_MAX_CENTRING_ROWS = 1000
_PAIRED_GROUPS = 10


class PartialDependence(CurveExplainer):
    """How the mean output moves with a feature, when all rows are given the same value.

    `curves` gives that mean (PDP) and each row's own curve (ICE), on a grid. `transform` gives
    the mean at each row's exact value, centred so that it averages zero over the background.

    Where features are correlated, perturbing one makes rows that the model has never seen:
    `AccumulatedLocalEffects` avoids that.

    Parameters
    ----------
    estimator : estimator, Pipeline, native booster or function
        An unfitted one is cloned and fitted; a fitted one is used as it is.
    grid_resolution : int, default=100
        The most grid points. A column with fewer distinct values has those as its grid, and a
        categorical one with more keeps its most frequent levels.
    percentiles : (float, float), default=(0.05, 0.95)
        The quantiles between which the grid is evenly spaced.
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
        Columns that `transform` and `interaction_strength` perturb together.
    max_background : int, "auto" or None, default="auto"
        How many of `fit`'s rows are averaged over. "auto" takes all for trees and linear models
        on their additive scale, 1,000 for these behind a link and RBF kernels, and 200 otherwise.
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
        The mean magnitude of each feature's centred partial dependence.
    algorithm_ : str
        The algorithm used: "tree", "linear", "product_kernel", "layers", "quadratic" or "brute".
    estimator_ : object
        The fitted model.

    References
    ----------
    .. [1] J. H. Friedman, "Greedy function approximation: a gradient boosting machine", The Annals
       of Statistics, 29(5), 1189-1232, 2001.
    .. [2] A. Goldstein, A. Kapelner, J. Bleich and E. Pitkin, "Peeking inside the black box:
       visualizing statistical learning with plots of individual conditional expectation", Journal
       of Computational and Graphical Statistics, 24(1), 44-65, 2015.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.ensemble import GradientBoostingRegressor
    >>> from sklearn_xai import PartialDependence
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> dependence = PartialDependence(GradientBoostingRegressor(n_estimators=20)).fit(X, y)
    >>> dependence.curves("bmi").individual.shape
    (442, 100)
    >>> dependence.curves(("bmi", "sex")).average.shape
    (100, 2)
    """

    _method: ClassVar[str] = "partial dependence"

    def __init__(
        self,
        estimator: Any,
        *,
        grid_resolution: int = 100,
        percentiles: tuple[float, float] = (0.05, 0.95),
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
        self.percentiles = percentiles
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

    def curves(
        self,
        feature: Any,
        X: Rows = None,
        *,
        centered: bool = False,
        grid: Any = None,
        sample_weight: Any = None,
    ) -> Curves:
        """The mean curve and each row's own, along one column or over a pair.

        Parameters
        ----------
        feature : name or position, or a pair of them
        X : array, sparse matrix or frame, optional
            The rows to perturb, all of them, which also set the grid. By default the
            background is perturbed, on the grid of `fit`'s rows.
        centered : bool, default=False
            Whether every curve starts from zero at the first grid point.
        grid : array-like, or a pair of them, optional
            The values to take in place of the automatic ones. In a pair, one may be None.
        sample_weight : array-like of shape (n_rows,), optional
            Weights the rows of `X` in the average.

        Returns
        -------
        Curves
        """
        columns = self._find_features(feature, most=2)
        check_option("centered", centered, [True, False])
        rows = self._rows_to_average(X, sample_weight)
        axes = self._axes(columns, None if X is None else rows.table, grid)
        shape = tuple(len(axis.values) for axis in axes)
        points = _grid_rows(rows.table, columns, axes)
        mixed = [self._background.table if X is None else self._conformed(X)]
        if rows.table.is_like(self._template):
            mixed.append(points)
        explainer = self._verified_together(mixed)
        model, workers = explainer._perturbed, self._workers
        rows, points = explainer._background if X is None else rows, model.encode(points)
        trace: Any = _Trace(model, rows.table, points, columns, shape, centered, workers)
        # Where the mean costs as much as the individual curves, keep those.
        kept_cells = TASK_CELLS // 4 if model.offers("background_means") else 4 * BATCH_CELLS
        if len(rows) <= batch_size(len(points) * model.n_outputs, kept_cells, least=0):
            individual = trace(np.arange(len(rows)))
            average, trace = np.tensordot(rows.weights, individual, 1), partial(_kept, individual)
        else:
            if X is None and columns in self._groups.members:
                averages, group = explainer._averages, self._groups.members.index(columns)
            else:
                averages, group = Averages(model, rows, [columns]), 0
            average = averages.dependence(points, group, workers)
            average = average - average[0] if centered else average
        average = average.reshape(*shape, -1)
        return self._curves(
            columns, axes, average, centered=centered, n_rows=len(rows), trace=trace
        )

    def interaction_strength(
        self, features: Any = None, *, normalize: bool = True, max_rows: int | str | None = "auto"
    ) -> pd.Series:
        """Friedman's H²: the share of a pair's joint effect that its two curves do not explain.

        Parameters
        ----------
        features : list of names or positions, optional
            The features or groups to pair. By default, the ten that move the output most.
        normalize : bool, default=True
            If False, give the unexplained variance itself. A pair that hardly matters can have
            a large share, but not a large variance.
        max_rows : int, "auto" or None, default="auto"
            How many background rows to use; the cost grows with their square. "auto" takes
            1,000 for trees and linear models on their additive scale, and 200 otherwise.

        Returns
        -------
        pandas.Series
            Indexed by the pair, strongest first. Several outputs' variances are pooled.

        References
        ----------
        .. [1] J. H. Friedman and B. E. Popescu, "Predictive learning via rule ensembles", The
           Annals of Applied Statistics, 2(3), 916-954, 2008.
        """
        check_is_fitted(self)
        check_count("max_rows", max_rows, also=["auto", None], least=2)
        size: Any = (1000 if self._has_cheap_means else 200) if max_rows == "auto" else max_rows
        background, rng = self._background, np.random.default_rng(self._seed)
        sample = Background.sample(background.table, background.weights, size, rng)
        names, members, workers = self._groups.names, self._groups.members, self._workers
        model = self._verified_together([sample.table])._perturbed
        if features is None:
            chosen = most_active(model, sample, members, _PAIRED_GROUPS, workers)
        elif len(chosen := sorted(set(find_columns(features, names, "features")))) < 2:
            raise ValueError(f"features must name two or more to pair; got {features!r}.")
        groups = [members[group] for group in chosen]
        strengths = pair_strengths(model, sample, groups, normalize, workers)
        pairs = list(combinations([names[group] for group in chosen], 2))
        index = pd.MultiIndex.from_tuples(pairs, names=["first", "second"])
        series = pd.Series(strengths, index, name="H²" if normalize else "variance")
        return series.sort_values(ascending=False, kind="stable")

    def _learn(self, data: TrainingSet, rng: np.random.Generator) -> None:
        check_percentiles(self.percentiles)
        super()._learn(data, rng)
        self._seed = int(rng.integers(2**31))
        # Rows outside the background are not kept, so their grids must be taken now.
        self._known_axes: list[tuple[Array, Array, bool]] = []
        if len(self._background) < len(data.table) and not data.table.is_sparse:
            table = data.table
            if data.weights is not None:
                table = table.take(np.flatnonzero(data.weights))
            self._known_axes = [astuple(self._axis(table, j)) for j in range(table.n_columns)]

    def _by_group(self, table: Table) -> Iterator[Array]:
        return map(np.subtract, self._dependences(table), self._centres)

    def _dependences(self, table: Table) -> Iterator[Array]:
        """For each group, the mean response (n_rows, K) with its values from each row."""
        return self._averages.dependences(self._perturbed.encode(table), self._workers)

    @derived
    def _centres(self) -> Array:
        """Each group's mean partial dependence over the background."""
        rows, total = self._background, np.zeros(())
        if not self._has_cheap_means:  # The cost is the rows' square.
            rng = np.random.default_rng(self._seed)
            rows = Background.sample(rows.table, rows.weights, _MAX_CENTRING_ROWS, rng)
        for block in batches(len(rows), batch_size(self._observed["widest_table"])):
            curves = self._dependences(rows.table.take(block))
            total = total + np.array([rows.weights[block] @ means for means in curves])
        return total

    def _rows_to_average(self, X: Rows, sample_weight: Any) -> Background:
        """The weighted rows that `curves` perturbs: a copy of `X`, or else the background."""
        if X is None and sample_weight is not None:
            raise ValueError("sample_weight weights X. To weight the background, give it to fit.")
        if X is None:
            return self._background
        table = self._conformed(X)
        table = table.as_given or table  # The grid shows its values, and no background is mixed in.
        if not len(table):
            raise ValueError("X has no rows, so there is nothing to average.")
        weights = as_weights(sample_weight, len(table))
        weights = np.ones(len(table)) if weights is None else weights
        return Background(table.take(np.arange(len(table))), weights / weights.sum())

    def _mean_curves(self, axes: Mapping[int, Axis]) -> list[Curves]:
        """The background's mean curves along many columns, for one check of the parsed model."""
        rows = self._background
        grids = [_grid_rows(rows.table, [column], [axis]) for column, axis in axes.items()]
        alike = [grid for grid in grids if grid.is_like(rows.table)]
        stacked = [reduce(lambda top, bottom: top.stack(bottom), alike)] if alike else []
        others = [grid for grid in grids if not grid.is_like(rows.table)]
        model = self._verified_together([rows.table, *stacked, *others])._perturbed
        averages, found = Averages(model, rows, [[column] for column in axes]), []
        for group, (column, axis) in enumerate(axes.items()):
            average = averages.dependence(model.encode(grids[group]), group, self._workers)
            found.append(self._curves([column], [axis], average, centered=False, n_rows=len(rows)))
        return found

    def _axis(self, table: Table, column: int) -> Axis:
        resolution, percentiles = self._options["grid_resolution"], self._options["percentiles"]
        return Axis.of(table.column(column), column in self._as_levels, resolution, percentiles)

    def _axes(self, columns: list[int], table: Table | None, grid: Any) -> list[Axis]:
        """Each column's axis: the user's grid, or one from `table` or the rows of `fit`."""
        if table is None and self._known_axes:
            axes = [Axis(*self._known_axes[column]) for column in columns]
        else:
            axes = [self._axis(table or self._background.table, column) for column in columns]
        if grid is None:
            return axes
        grids = [grid] if len(columns) == 1 else grid
        if not isinstance(grids, Sequence) or len(grids) != len(columns):
            raise ValueError("grid must be a pair of value lists for a pair of features.")
        return [a if g is None else a.at(g) for a, g in zip(axes, grids, strict=True)]


def _grid_rows(table: Table, columns: list[int], axes: list[Axis]) -> Table:
    """A row for each point of the grid, in the container of `table`. Only `columns` matter."""
    shape = [len(axis.values) for axis in axes]
    if prod(shape) > _MAX_GRID_POINTS:
        raise ValueError(
            f"The grid has {prod(shape):,} points, and the limit is {_MAX_GRID_POINTS:,}. "
            "Lower grid_resolution."
        )
    places = np.indices(shape).reshape(len(shape), -1)
    values = {j: axis.values[at] for j, axis, at in zip(columns, axes, places, strict=True)}
    return with_values(table.take(slice(1)), values)


def _kept(individual: Array, positions: Array) -> Array:
    """Look up ICE curves that are already computed, at distinct and ascending `positions`."""
    return individual if len(positions) == len(individual) else individual[positions]


@dataclass(frozen=True)
class _Trace:
    """Computes the ICE curves of the rows at some positions, when a user asks for them."""

    model: ParsedModel
    rows: Table
    points: Table
    """The grid, encoded."""
    columns: list[int]
    shape: tuple[int, ...]
    centered: bool
    workers: Workers

    def __call__(self, positions: Array) -> Array:
        model, n_outputs = self.model, self.model.n_outputs
        out = np.empty((len(positions), len(self.points), n_outputs))
        for some in batches(len(positions), batch_size(model.cells_per_row)):
            rows = model.encode(self.rows.take(positions[some]))
            parts = ice_blocks(model, rows, self.points, self.columns, self.workers)
            for block, points, curves in parts:
                out[some][block, points] = curves
        if self.centered:
            out -= out[:, :1].copy()
        return out.reshape(len(out), *self.shape, *[n_outputs] * (n_outputs > 1))
