"""SAGE: how much of a model's gain over a constant prediction each feature accounts for.

This module holds the estimator and its folds. `values` computes the values of one model, with the
draws of `sampling` and the control variate of `additive`.
"""

import copy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.background import large_background_size
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import check_count
from sklearn_xai._explainers.folds import FittedFold, Split, TrainingSet
from sklearn_xai._explainers.permutation.drops import row_units
from sklearn_xai._explainers.sage.losses import RowLoss, check_loss
from sklearn_xai._explainers.sage.values import LossAttributions, attribute_loss, row_variances
from sklearn_xai._explainers.scored import ScoredExplainer
from sklearn_xai._explainers.shap.background import default_background
from sklearn_xai._explainers.shap.base import Algorithm, Problem
from sklearn_xai._explainers.shap.marginal import choose_algorithm, model_to_mix, model_to_sample
from sklearn_xai._explainers.shap.stratified import is_too_wide
from sklearn_xai._models.response import Response
from sklearn_xai._models.spark.model import SparkModel
from sklearn_xai._models.wrappers import as_model, needs_fit
from sklearn_xai._results.explanation import Explanation
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array, Rows

_MOST_GROUPS = 2000
_FEWEST_EVALS, _MOST_EVALS, _MOST_PARSED_EVALS = 12_500, 50_000, 250_000
"""The default budgets for each group. A table counts as having at least 20 groups."""


class _Scored(NamedTuple):
    found: LossAttributions
    rows: Array
    """The positions of the scored rows among those of `fit`."""


class SAGEImportance(ScoredExplainer):
    """Each feature's share of the loss that a model saves, compared with a constant prediction.

    The shares are Shapley values of the mean loss, where an absent feature is averaged over the
    background. They add up to `baseline_loss_ - loss_`. A negative one marks a feature that makes
    the predictions worse.

    `fit(X, y)` measures that. `transform` is its counterpart for single rows, and needs no `y`: the
    SHAP values of the prediction that the loss is taken of.

    Parameters
    ----------
    estimator : estimator, Pipeline, native booster or function
        An unfitted one is cloned and scored on folds; a fitted one is used as it is.
    loss : {"auto", "squared_error", "absolute_error", "log_loss"} or function, default="auto"
        "auto" is the log loss for probabilities, and else the squared error. Several targets are
        averaged. A function is called as `loss(y_true, y_pred)` with NumPy arrays, and returns the
        loss of each row. For two classes it gets 0 or 1 and the positive class's probability, and
        for more, the labels and a column of probabilities for each class.
    max_evals : "auto" or int, default="auto"
        About how many rows the model predicts, in all folds together. "auto" goes on until the
        Monte Carlo error is 1% of the values, or 40% of the error that the choice of rows
        causes. It stops at 250,000 for each feature, or 50,000 if the model cannot be parsed.
    response_method : str, default="auto"
        What the loss is taken of: by default `predict_proba` if there is one, and else `predict`.
    output : label, int or tuple, optional
        The only target to score, or the class to score against all the others.
    feature_groups : dict, "correlated" or function, optional
        Columns that are present or absent together.
    max_background : int, "auto" or None, default="auto"
        How many rows an absent feature is averaged over. "auto" takes up to 20,000, as their number
        hardly affects the time. Each fold takes them from its training rows. Where `SHAPExplainer`
        would take fewer by default, `transform` does so too.
    cv : "auto", int, splitter or None, default="auto"
        The folds on which an unfitted model is scored, and which make `fit_transform`
        out-of-fold. "auto" makes five shuffled ones, stratified for a classifier and keeping
        `groups` whole. A fitted model, and any model under None, is scored on the given rows.
    n_jobs : int, optional
        The number of workers.
    random_state : int, RandomState or None, default=0
        Seeds the draws, the folds and the background.
    progress : bool or "auto", default="auto"
        Whether to show a bar during long work.

    Attributes
    ----------
    importances_mean_ : ndarray of shape (n_groups,)
        The SAGE values. This and the next five exist only if `fit` was given `y`.
    standard_errors_ : ndarray of shape (n_groups,)
        How far they may be from the values on all rows of this kind. This covers the choice of rows
        and the random draws. It holds only on rows that the model was not trained on.
    monte_carlo_errors_ : ndarray of shape (n_groups,)
        The part that the draws cause, which a larger `max_evals` reduces.
    baseline_loss_ : float
        The mean loss of always predicting the background's mean prediction.
    loss_ : float
        The model's mean loss.
    loss_name_ : str
        The loss that was taken, such as "log loss".
    feature_importances_ : ndarray of shape (n_features,)
        The SAGE values, clipped at zero. After a `fit` without `y`, the mean magnitude of
        `transform`.
    feature_groups_ : dict
        Each feature or group, with its columns.
    estimator_ : object
        The model, fitted on all rows.

    References
    ----------
    .. [1] I. Covert, S. Lundberg and S. Lee, "Understanding global feature contributions with
       additive importance measures", NeurIPS, 2020.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn_xai import SAGEImportance
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> sage = SAGEImportance(LinearRegression()).fit(X, y)
    >>> round(float(sage.importances_mean_.sum())) == round(sage.baseline_loss_ - sage.loss_)
    True
    """

    _method: ClassVar[str] = "SHAP"

    _results: dict[str, Any]
    """What the fitted attributes show. It is empty if `fit` had no target."""

    def __init__(
        self,
        estimator: Any,
        *,
        loss: Any = "auto",
        max_evals: int | str = "auto",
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
        self.loss = loss
        self.max_evals = max_evals
        self.response_method = response_method
        self.output = output
        self.feature_groups = feature_groups
        self.max_background = max_background
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    @property
    def importances_mean_(self) -> Array:
        """The SAGE value of each feature or group."""
        return self._result("values")

    @property
    def standard_errors_(self) -> Array:
        """Each value's standard error, from the choice of rows and the draws together."""
        return self._result("standard_errors")

    @property
    def monte_carlo_errors_(self) -> Array:
        """Each value's standard error as an estimate of the exact value on the scored rows."""
        return self._result("monte_carlo_errors")

    @property
    def baseline_loss_(self) -> float:
        """The mean loss without any feature."""
        return self._result("baseline_loss")

    @property
    def loss_(self) -> float:
        """The mean loss with all features."""
        return self._result("loss")

    @property
    def loss_name_(self) -> str:
        """The loss that was taken."""
        return self._result("loss_name")

    def _result(self, name: str) -> Any:
        check_is_fitted(self)
        if not self._results:
            raise AttributeError("There are no SAGE values, as fit was given no y. Call fit(X, y).")
        return copy.copy(self._results[name])

    def _training_set(
        self, X: Rows, y: Any, sample_weight: Any, params: dict[str, Any]
    ) -> TrainingSet:
        check_count("max_evals", self.max_evals, also=["auto"])
        if check_loss(self.loss) != "auto" and y is None:
            raise ValueError(f"loss={self.loss!r} needs the target. Call fit(X, y).")
        return super()._training_set(X, y, sample_weight, params)

    def _fitted_model(self, X: Rows, y: Any, params: dict[str, Any]) -> Any:
        """A Spark pipeline may have numbered its classes in another order than that of `y`."""
        model = super()._fitted_model(X, y, params)
        is_scored = isinstance(model, SparkModel) and y is not None
        return model.for_target(np.asarray(y)) if is_scored else model

    def _make_response(self, sample: Table, **changes: Any) -> Response:
        """A decision function has no loss, so "auto" prefers the predicted labels to it."""
        if self._options["response_method"] == "auto":
            model = as_model(self.estimator_)
            methods = (name for name in ("predict_proba", "predict") if hasattr(model, name))
            changes = {"method": next(methods, "auto")} | changes
        return super()._make_response(sample, **changes)

    def _learn(self, data: TrainingSet, rng: np.random.Generator) -> None:
        n_cells = len(self._groups) * self._response.n_outputs
        self._choose_background(data, rng, large_background_size(data.table, n_cells))
        self._seed, self._results = int(rng.integers(2**31)), {}
        if data.y is None or data.fitted_folds == []:
            return
        if len(self._groups) > _MOST_GROUPS:
            raise ValueError(
                f"SAGE takes at most {_MOST_GROUPS:,} features or groups, as its work grows with "
                f"their square; got {len(self._groups):,}. Combine them with feature_groups."
            )
        rows = np.flatnonzero(data.row_weights)
        function = RowLoss.of(self.loss, self._response, data.take(rows).y).function
        if data.fitted_folds is None and (self.cv is None or not needs_fit(self.estimator)):
            parts = [self._score(data, rows, 1, self._workers)]
        else:
            folds = data.fitted_folds or self._splits_of(data)
            work = partial(self._score_fold, data, len(folds))
            parts = [part for part in self._each_fold(work, folds) if part is not None]
        name = function if isinstance(function, str) else getattr(function, "__name__", "")
        name = name.replace("_", " ").strip() if name.isidentifier() else "loss"
        self._results = _combine(parts, data) | {"loss_name": name}
        self._importances = self._results["values"]

    def _score_fold(
        self, data: TrainingSet, n_folds: int, fold: FittedFold | Split
    ) -> _Scored | None:
        """Score a fold's model, which is trained first if there is none yet."""
        if not isinstance(fold, FittedFold):
            fold = FittedFold.of(self.estimator, data, fold)
        train, test = fold.split
        if not len(rows := np.flatnonzero(data.row_weights[test])):
            return None
        twin = copy.copy(self)
        twin.estimator = FrozenEstimator(fold.model)
        twin._fit(replace(data.take(train), fitted_folds=[]), self._groups)
        twin._seed += int(test[0])  # The folds' draws must be independent.
        scored = twin._score(fold.held_out(data), rows, n_folds, Workers(1))
        return scored._replace(rows=test[rows])

    def _score(self, data: TrainingSet, rows: Array, n_folds: int, workers: Workers) -> _Scored:
        """The values of this explainer's own model on some rows, with one fold's budget."""
        data = data.take(rows)
        table = self._conformed(data.table.native)
        model, count = self._verified(table)._model, max(len(self._groups), 20)
        most = _MOST_EVALS if model_to_mix(model).component.calls_model else _MOST_PARSED_EVALS
        limits: Any = [_FEWEST_EVALS * count, most * count]
        if self.max_evals != "auto":
            limits = [self.max_evals] * 2
        found = attribute_loss(
            model,
            self._groups,
            table,
            data.row_weights,
            self._background,
            RowLoss.of(self.loss, self._response, data.y, is_fold=True),
            budgets=(limits[0] // n_folds, limits[1] // n_folds),
            seed=self._seed,
            workers=workers,
        )
        return _Scored(found, rows)

    @derived
    def _problem(self) -> Problem:
        """What `transform` solves, on as much of the background as SHAP takes by default."""
        background, n_given = self._background, None
        if self._options["max_background"] == "auto":
            n_given, is_exact = self._n_given, model_to_sample(self._model, "auto") is None
            if is_exact or is_too_wide(background.table, len(self._groups)):
                rows = TrainingSet(background.table, None, background.weights)
                rng = np.random.default_rng(self._seed)
                background = default_background(self._model, rows, rng)
        return Problem(self._model, self._groups, background, "auto", None, self._seed, n_given)

    @derived
    def _algorithm(self) -> Algorithm:
        return choose_algorithm(self._problem)

    def _attribute(self, table: Table) -> Array:
        return self._algorithm.values(table, self._workers)

    def _explain(self, table: Table) -> dict[str, Any]:
        return self._algorithm.solve(table, self._workers)._asdict()

    def _explanation(self, X: Rows, compute: Any) -> Explanation:
        explanation = super()._explanation(X, compute)
        return replace(explanation, background_size=(len(self._problem.background), self._n_given))

    def _importance_rows(self) -> int:
        return 100


def _combine(parts: list[_Scored], data: TrainingSet) -> dict[str, Any]:
    """Average the folds by the weight of their rows, and find the standard errors."""
    shares = np.array([data.row_weights[part.rows].sum() for part in parts])
    shares /= shares.sum()
    folds = [part.found for part in parts]
    values = np.vstack([fold.values for fold in folds])
    weights = np.hstack([share * fold.weights for share, fold in zip(shares, folds, strict=True)])
    units = row_units(data)[np.hstack([part.rows[part.found.rows] for part in parts])]
    of_draws = shares**2 @ np.array([fold.monte_carlo_variances for fold in folds])
    of_rows = np.maximum(row_variances(values, weights, units) - of_draws, 0)
    # Each fold's rows train the other folds' models, which at most doubles their variance.
    inflation = np.nan if np.ptp(units) == 0 else min(len(parts), 2)
    return {
        "values": weights @ values,
        "standard_errors": np.sqrt(of_draws + inflation * of_rows),
        "monte_carlo_errors": np.sqrt(of_draws),
        "baseline_loss": float(shares @ [fold.base_loss for fold in folds]),
        "loss": float(shares @ [fold.model_loss for fold in folds]),
    }
