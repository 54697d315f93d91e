"""Permutation importance: how far a score falls when a feature is shuffled.

Shuffling a column keeps its distribution, but breaks its link to the target and to the other
columns. This module holds the estimator and its folds. `drops` does the scoring, `conditional`
keeps the link to the other columns, and `inference` gives the standard errors.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from scipy.special import stdtr, stdtrit
from sklearn.utils import check_random_state
from sklearn.utils.random import sample_without_replacement
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import check_count, check_option
from sklearn_xai._explainers.folds import FittedFold, Split, TrainingSet
from sklearn_xai._explainers.permutation.conditional import Conditionals
from sklearn_xai._explainers.permutation.drops import Scores, Shuffling
from sklearn_xai._explainers.permutation.inference import (
    ScoredFold,
    ScoredFolds,
    ScoredRows,
    fold_inflation,
)
from sklearn_xai._explainers.permutation.scorers import ONLY, named_scorings
from sklearn_xai._explainers.perturbation import PerturbationExplainer
from sklearn_xai._explainers.scored import ScoredExplainer
from sklearn_xai._models.wrappers import needs_fit
from sklearn_xai._utils.batches import batch_size, batches
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array, Rows


class PermutationImportance(ScoredExplainer, PerturbationExplainer):
    """How far a model's score falls when a feature, or a group of them, is shuffled.

    `fit(X, y)` measures that. `transform` is its counterpart for single rows, and needs no `y`:
    the row's prediction minus its mean with the feature redrawn from the background.

    Features that stand in for each other look weak one by one. Shuffle them together, with
    `feature_groups`. To measure only what a feature adds to the others, set `conditional`.

    Parameters
    ----------
    estimator : estimator, Pipeline, native booster or function
        An unfitted one is cloned and fitted; a fitted one is used as it is.
    scoring : str, callable, list or dict, optional
        Any scikit-learn scorer, or several, which share the predictions. By default the model's
        `score`; for a model without one, accuracy or R².
    n_repeats : int, default=5
        How often each feature is shuffled, in each fold.
    conditional : bool, default=False
        Whether to shuffle a feature only among rows in which the other features predict about the
        same value for it, so that a mere proxy scores zero. It applies to the scores, and does not
        change `transform`.
    max_samples : int or float, default=1.0
        How many rows of each fold are scored, or what share. They are drawn once, without
        replacement, and give the baseline too.
    algorithm : {"auto", "brute"}, default="auto"
        "auto" works on the model's trees, coefficients, RBF kernels or layers where it can.
        "brute" asks the model about every row. The numbers are the same.
    response_method : str, default="auto"
        The scale of `transform`. Scorers choose their own.
    output : label, int or tuple, optional
        The only class or target of `transform`.
    feature_groups : dict, "correlated" or function, optional
        Columns that are shuffled together. "correlated" finds them by clustering.
    max_background : int, "auto" or None, default="auto"
        How many of `fit`'s rows `transform` draws from. "auto" takes all for trees and linear
        models on their additive scale, 1,000 for these behind a link and RBF kernels, and 200
        otherwise. It does not limit the scores.
    cv : "auto", int, splitter or None, default="auto"
        The folds on which an unfitted model is scored, and which make `fit_transform`
        out-of-fold. "auto" makes five shuffled ones, stratified for a classifier and keeping
        `groups` whole. A fitted model, and any model under None, is scored on the given rows.
    n_jobs : int, optional
        The number of workers.
    random_state : int, RandomState or None, default=0
        Seeds the shuffles, the folds and the background.
    progress : bool or "auto", default="auto"
        Whether to show a bar during long work.

    Attributes
    ----------
    importances_ : ndarray of shape (n_groups, n_repeats * n_folds)
        The drops of the score, fold by fold. This and the next four are dicts by name if there
        are several scorers, and exist only if `fit` could score.
    importances_mean_ : ndarray of shape (n_groups,)
    importances_std_ : ndarray of shape (n_groups,)
    pvalues_ : ndarray of shape (n_groups,)
        One-sided, for the null that the expected drop on new rows is zero or less, and not
        adjusted for multiple tests. They hold only on rows that the model was not trained on.
    baseline_score_ : float
        The score without shuffling, averaged over the folds.
    feature_importances_ : ndarray of shape (n_features,)
        The first scorer's mean drops, clipped at zero. After a `fit` without `y`, the mean
        magnitude of `transform`.
    feature_groups_ : dict
        Each feature or group, with its columns.
    algorithm_ : str
        The algorithm of `transform`: "tree", "linear", "product_kernel", "layers",
        "quadratic" or "brute".
    estimator_ : object
        The model, fitted on all rows.

    References
    ----------
    .. [1] L. Breiman, "Random Forests", Machine Learning, 45(1), 5-32, 2001.
    .. [2] T. Berrett, Y. Wang, R. Barber and R. Samworth, "The conditional permutation test for
       independence while controlling for confounders", JRSS B, 82(1), 175-197, 2020.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn_xai import PermutationImportance
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> shuffled = PermutationImportance(LinearRegression(), feature_groups="correlated").fit(X, y)
    >>> shuffled.feature_groups_["s1 + s2"]
    ['s1', 's2']
    >>> shuffled.importances_.shape
    (8, 25)
    """

    _method: ClassVar[str] = "permutation"

    _errors: Scores | None
    """Each scorer's standard errors and degrees of freedom, or None before any resampling."""

    def __init__(
        self,
        estimator: Any,
        *,
        scoring: Any = None,
        n_repeats: int = 5,
        conditional: bool = False,
        max_samples: float = 1.0,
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
        self.scoring = scoring
        self.n_repeats = n_repeats
        self.conditional = conditional
        self.max_samples = max_samples
        self.algorithm = algorithm
        self.response_method = response_method
        self.output = output
        self.feature_groups = feature_groups
        self.max_background = max_background
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    @property
    def importances_(self) -> Any:
        """The score's drop for each feature or group, in each fold and repeat."""
        return self._per_scorer(np.copy)

    @property
    def importances_mean_(self) -> Any:
        """The mean drop for each feature or group."""
        return self._per_scorer(partial(np.mean, axis=1))

    @property
    def importances_std_(self) -> Any:
        """The drops' standard deviation for each feature or group."""
        return self._per_scorer(partial(np.std, axis=1))

    @property
    def baseline_score_(self) -> Any:
        """The score without shuffling."""
        return self._per_scorer(float, lambda: self._baselines)

    @property
    def pvalues_(self) -> Any:
        """Each feature's or group's p-value, for the null that its expected drop is at most 0."""
        return self._per_scorer(_pvalues, self._estimates)

    def confidence_interval(self, level: float = 0.95) -> Any:
        """The range of each feature's or group's expected drop on new rows.

        For a scorer that is no mean of the rows' losses, such as the AUC, the first use of this or
        of `pvalues_` scores parts of the rows again.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level of each interval by itself.

        Returns
        -------
        ndarray of shape (n_groups, 2)
            The lower and the upper bounds. A dict by name if there are several scorers.
        """
        if not (isinstance(level, Real) and 0 < float(level) < 1):
            raise ValueError(
                f"level must be a number between 0 and 1, such as 0.95; got {level!r}."
            )
        return self._per_scorer(partial(_intervals, level), self._estimates)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle keeps the standard errors in place of the rows that they are computed from."""
        if getattr(self, "_drops", None) and self._errors is None:
            # An explainer whose scorer fails on parts of the rows can still be saved.
            with suppress(Exception):
                self._resample()
        return super().__getstate__()

    def _per_scorer(self, summary: Any, scores: Callable[[], Scores] | None = None) -> Any:
        """Summarise each scorer's drops or other `scores`. Several scorers give a dict by name."""
        check_is_fitted(self)
        if not self._drops:
            raise AttributeError("There are no scores, as fit was given no y. Call fit(X, y).")
        found = self._drops if scores is None else scores()
        results = {key: summary(values) for key, values in found.items()}
        return results.get(ONLY, results)

    def _estimates(self) -> Scores:
        """For each scorer, the mean drops, their standard errors and the degrees of freedom."""
        errors = self._resample() if self._errors is None else self._errors
        if not errors:
            raise AttributeError(
                "With cv=None the model was scored on its own training rows, where memorised noise "
                "looks important, so nothing can be tested. Use cv='auto', or pass a fitted model "
                "and held-out rows."
            )
        if any(np.isnan(each).any() for each in errors.values()):
            warnings.warn(
                "The rows could not be divided into parts that can each be scored, so the "
                "p-values and intervals are NaN. That takes two groups of rows, two rows of each "
                "class, and a scorer that accepts any subset of the rows.",
                stacklevel=4,
            )
        return {key: (drops.mean(axis=1), *errors[key]) for key, drops in self._drops.items()}

    def _resample(self) -> Scores:
        """Compute the standard errors that `fit` has left for later, and release the rows."""
        if (evidence := self._evidence) is None:
            raise AttributeError(
                "This explainer was saved without standard errors, and without the rows that they "
                "need. Call fit again."
            )
        self._errors = evidence.standard_errors(self._workers)
        self._evidence = None
        return self._errors

    @derived
    def _evidence(self) -> ScoredFolds | None:
        """The folds' models and rows while they wait to be resampled. Only `fit` can set them."""
        return None

    def _training_set(
        self, X: Rows, y: Any, sample_weight: Any, params: dict[str, Any]
    ) -> TrainingSet:
        check_count("n_repeats", self.n_repeats)
        check_option("conditional", self.conditional, [False, True, np.False_, np.True_])
        if any(isinstance(one, str) for one in named_scorings(self.scoring).values()) and y is None:
            raise ValueError(f"scoring={self.scoring!r} needs the target. Call fit(X, y).")
        if self.conditional and y is None and self.scoring is None:
            raise ValueError(
                "conditional=True applies to the scores, which need the target. Call fit(X, y), or "
                "leave conditional off to use transform alone."
            )
        data = super()._training_set(X, y, sample_weight, params)
        _check_max_samples(self.max_samples, len(data.table))
        groups = data.split_params.get("groups")
        if groups is not None and np.size(groups) != len(data.table):
            raise ValueError(f"groups must hold one label for each of the {len(data.table)} rows.")
        return data

    def _learn(self, data: TrainingSet, rng: np.random.Generator) -> None:
        super()._learn(data, rng)
        self._baselines, self._drops, self._errors = {}, {}, {}
        if (data.y is None and self.scoring is None) or data.fitted_folds == []:
            return
        evidence = self._score(data)
        folds = [fold.found for fold in evidence.folds]
        for key in folds[0].baselines:
            self._baselines[key] = np.mean([fold.baselines[key] for fold in folds])
            self._drops[key] = np.hstack([fold.drops[key] for fold in folds])
        self._importances = next(iter(self._drops.values())).mean(axis=1)
        if self.cv is None and needs_fit(self.estimator):
            return  # Training rows allow no test.
        if evidence.needs_resampling:
            self._errors, self._evidence = None, evidence
        else:
            self._errors = evidence.standard_errors(self._workers)

    def _attribute(self, table: Table) -> Array:
        out = np.empty((len(table), len(self._groups), self._response.n_outputs))
        for block in batches(len(table), batch_size(self._observed["widest_table"])):
            rows = self._perturbed.encode(table.take(block))
            for some, groups, change in self._averages.redrawn_changes(rows, self._workers):
                np.subtract(0, change, out=out[block][some, groups])
        return out

    def _mean_magnitudes(self, table: Table, weights: Array) -> Array:
        return self._averages.redrawn_size(self._perturbed.encode(table), weights, 1, self._workers)

    def _score(self, data: TrainingSet) -> ScoredFolds:
        """Shuffle and score the given rows, or each fold's held-out ones."""
        seed = check_random_state(self.random_state).randint(2**31)
        scorings, may_parse = named_scorings(self.scoring), self.algorithm == "auto"
        groups = self._groups.members
        shuffling = Shuffling(scorings, groups, self.n_repeats, seed, may_parse)
        conditionals = None
        if self.conditional:
            has_weight = data.row_weights > 0
            table = data.table.take(np.flatnonzero(has_weight))
            # A row without weight repeats the entry of another. It is never scored.
            entries = np.cumsum(has_weight) - 1
            conditionals = Conditionals.of(table, groups, self._workers).take(entries)
        if data.fitted_folds is None and (self.cv is None or not needs_fit(self.estimator)):
            rows = ScoredRows(self.estimator_, data, conditionals)
            scored = _score_rows(shuffling, self.max_samples, rows, self._workers)
            return ScoredFolds(shuffling, [scored], 1.0)
        folds = self._splits_of(data) if data.fitted_folds is None else data.fitted_folds
        held_out = [(fold.split if isinstance(fold, FittedFold) else fold)[1] for fold in folds]
        work = partial(_score_fold, shuffling, self.max_samples, self.estimator, data, conditionals)
        return ScoredFolds(shuffling, self._each_fold(work, folds), fold_inflation(data, held_out))


def _check_max_samples(max_samples: Any, n_rows: int) -> None:
    if isinstance(max_samples, Integral):
        is_valid = 2 <= int(max_samples) <= n_rows
    else:
        is_valid = isinstance(max_samples, Real) and 0 < float(max_samples) <= 1
    if not is_valid:
        raise ValueError(
            f"max_samples must be a count from 2 to the {n_rows} rows of X, or a share above 0.0 "
            f"and up to 1.0; got {max_samples!r}."
        )


def _score_fold(
    shuffling: Shuffling,
    max_samples: float,
    estimator: Any,
    data: TrainingSet,
    conditionals: Conditionals | None,
    fold: FittedFold | Split,
) -> ScoredFold:
    """Score a fold's model on its held-out rows. Train the model first if there is none yet."""
    if not isinstance(fold, FittedFold):
        fold = FittedFold.of(estimator, data, fold)
    held_out = conditionals and conditionals.take(fold.split[1])
    rows = ScoredRows(fold.model, fold.held_out(data), held_out)
    return _score_rows(shuffling, max_samples, rows, Workers(1))


def _score_rows(
    shuffling: Shuffling, max_samples: float, rows: ScoredRows, workers: Workers
) -> ScoredFold:
    """Score a sample of the rows that have weight. It is the sample that scikit-learn draws."""
    chosen = np.flatnonzero(rows.data.row_weights)
    size = max_samples if isinstance(max_samples, Integral) else int(max_samples * len(chosen))
    if (size := max(size, 2)) < len(chosen):
        drawn = sample_without_replacement(len(chosen), size, random_state=shuffling.seed)
        chosen = chosen[np.sort(drawn)]
    sample = rows if len(chosen) == len(rows.data.table) else rows.take(chosen)
    found = sample.drops(shuffling, workers)
    if len(found.variances) == len(found.drops):
        return ScoredFold(found, None)
    return ScoredFold(found, rows.take(chosen))  # A copy, safe from the user's later edits.


def _pvalues(estimates: tuple[Array, Array, Array]) -> Array:
    """A one-sided t-test. A feature that never changes the score gets 1."""
    means, errors, freedom = estimates
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((means == 0) & (errors == 0), 1.0, stdtr(freedom, -means / errors))


def _intervals(level: float, estimates: tuple[Array, Array, Array]) -> Array:
    means, errors, freedom = estimates
    margins = errors * stdtrit(freedom, (1 + level) / 2)
    return np.column_stack([means - margins, means + margins])
