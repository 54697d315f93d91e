"""Fitting, scoring and explaining all the models of a comparison on one fold."""

import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils import resample

from sklearn_xai._data.background import SAMPLED_BACKGROUND_ROWS, Background
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._explainers.gini import GiniImportance
from sklearn_xai._explainers.interface import (
    conform,
    fit_on,
    groups_of,
    loss_attributions,
    response_of,
    rough_shap,
)
from sklearn_xai._explainers.permutation.drops import Shuffling
from sklearn_xai._explainers.shap.explainer import SHAPExplainer
from sklearn_xai._models.registry import unwrap
from sklearn_xai._models.training import fit_clone
from sklearn_xai._models.wrappers import as_model, needs_fit
from sklearn_xai._reports.disputes import disputed
from sklearn_xai._reports.folds import Fold
from sklearn_xai._reports.scores import Scoring, measure
from sklearn_xai._reports.target import Target
from sklearn_xai._results.explanation import Explanation
from sklearn_xai._shapley.plan import least_budget
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

MAX_CLASSES = 30
"""Up to this many classes, the report has importances and curves for each."""
_SHUFFLED_ROWS = 10_000
_TRAINING_ROWS = 1000
_USUAL_KURTOSIS = 10
_SHAP_EVALUATIONS = 2400
"""The most predictions for each explained row."""
_SAGE_EVALUATIONS, _SAGE_CELLS, _MAX_SAGE_FEATURES = 120_000, 500_000, 500
_FEW_BACKGROUND_ROWS, _GINI_ROWS = 1000, 100
_KEPT_ROWS = ("support_vectors_", "n_samples_fit_", "X_train_", "X_fit_")
_SLOWDOWN = 10
_MATCHED_ROWS = 32
"""The background of exact SHAP for the slowest models. Its error is about 5%."""

Scores = dict[str, float]


class Performance(NamedTuple):
    """How well one model does on one fold."""

    predictions: Array
    """Of the held-out rows, as `Target.aligned` gives them."""
    predict_time: float
    scores: Scores
    part_scores: list[Scores]
    """The scores of the fold's `parts`, or else just `scores`."""
    training_scores: Scores
    """Empty for a model that came fitted."""
    skills: tuple[float, float]
    """The ROC AUC or R² on the training rows and on the held-out ones, whatever the scorers are."""


class Outcome(NamedTuple):
    """One model on one fold."""

    fit_time: float
    performance: Performance
    drops: Array
    """The permutation importance of each column, and then of each cluster."""
    gini: Array | None
    sage: Any
    """What `loss_attributions` returns, or None on a very wide table."""
    explanation: Explanation
    """Of the fold's `explained` rows, and then of those on which the models differ most."""
    importances: dict[int, Array]
    """The fold's part of the mean absolute SHAP values, by the position of the class."""


class FoldResult(NamedTuple):
    outcomes: dict[str, Outcome]
    rows: Array
    """The positions of the rows that each outcome's explanation holds."""
    baseline: list[Scores]
    """The baseline's scores on the held-out rows, and then on each of the fold's `parts`."""


@dataclass(frozen=True)
class Evaluation:
    """What all folds of a comparison share."""

    models: Mapping[str, Any]
    data: Mapping[str, TrainingSet]
    """The same rows for each model, with that model's own parameters for `fit`."""
    target: Target
    scoring: Scoring
    background: Background
    clusters: list[list[int]]
    n_folds: int
    seed: int
    workers: Workers
    last_fits: Mapping[str, tuple[Any, float]] = field(default_factory=dict)
    """The last fold's models and their seconds of training; see `with_last_fits`."""
    last_ginis: Mapping[str, Array | None] = field(default_factory=dict)
    """Those models' Gini importances. One that has none is not tried in the other folds."""

    @property
    def rows(self) -> TrainingSet:
        return next(iter(self.data.values()))

    def with_last_fits(self, last: Fold, workers: Workers) -> Self:
        """Train the last fold's models first, since their predictions guide the choice of rows."""
        fit, names = partial(self._fit, last), list(self.models)
        fits = workers.map(fit, names, len(names), label="Models", trains_model=True)
        last_fits, ginis = dict(zip(names, fits, strict=True)), {}
        for name, (model, _) in last_fits.items():
            with _name_in_errors(name):
                ginis[name] = self._gini(model)
        return replace(self, last_fits=last_fits, last_ginis=ginis)

    def last_predictions(self, rows: Rows) -> Array:
        """The predictions (n_rows, n_models) of the last fold's models, but for the slow ones."""
        columns, least = [], min(_slowdown(model) for model, _ in self.last_fits.values())
        for name, (model, _) in self.last_fits.items():
            if _slowdown(model) > least:
                continue
            with _name_in_errors(name):
                predictions = self._predictions(self._explainer(model, size=1), rows)
            columns.append(predictions[:, self.target.positive])
        return np.column_stack(columns)

    def __call__(self, fold: Fold) -> FoldResult:
        """Evaluate a fold. All models explain the same rows, so all are scored first."""
        explainers, seconds, performances = {}, {}, {}
        for name in self.models:
            model, seconds[name] = self.last_fits[name] if fold.is_last else self._fit(fold, name)
            with _name_in_errors(name):
                explainers[name] = self._explainer(model)
                performances[name] = self._performance(explainers[name], fold)
        positive, table = self.target.positive, self.rows.table
        gaps = np.ptp([each.predictions[:, positive] for each in performances.values()], axis=0)
        rows = np.append(fold.explained, fold.test[disputed(table, fold.test, gaps)])
        # A row that is in both samples is explained once.
        needed, places = np.unique(np.append(rows, fold.sampled), return_inverse=True)
        plotted, sampled = np.split(places, [len(rows)])
        outcomes = {}
        for name, explainer in explainers.items():
            by_class = self.by_class(explainer.explain(table.take(needed).native))
            gini = self.last_ginis[name]
            if gini is not None and not fold.is_last:
                gini = self._gini(explainer.estimator_)
            outcomes[name] = Outcome(
                fit_time=seconds[name],
                performance=performances[name],
                drops=self._drops(explainer, fold, performances[name].predictions[:, positive]),
                gini=gini,
                sage=self._sage(explainer, fold),
                explanation=by_class[positive][plotted],
                importances={
                    k: fold.shares @ np.abs(each.values[sampled]) for k, each in by_class.items()
                },
            )
        return FoldResult(outcomes, rows, self._baseline(fold))

    def on_background(
        self, kind: Any, model: Any, size: int | None = _FEW_BACKGROUND_ROWS, **options: Any
    ) -> Any:
        """A fitted explainer of this kind, on the scale and background that all models share.

        It is given at most `size` of those rows, because its `fit` may predict them all. It
        explains every class of a multiclass model, unless `options` name an output.
        """
        n_classes = len(as_model(model).classes_) if self.target.is_multiclass else 0
        shared = {
            "response_method": "predict" if self.target.classes is None else "predict_proba",
            "output": None if 2 < n_classes <= MAX_CLASSES else self.target.output,
            "n_jobs": self.workers.n_jobs,
            "random_state": self.seed,
            "progress": self.workers.progress,
        }
        y = self.rows.take(np.arange(0)).y  # Only its names are needed.
        rng = np.random.default_rng([self.seed, 2])
        rows = Background.sample(self.background.table, self.background.weights, size, rng)
        return fit_on(kind(model, **shared | options), TrainingSet(rows.table, y, rows.weights))

    def by_class(self, result: Any) -> dict[int, Any]:
        """The single outputs of an explanation or of curves, by the position of their class."""
        if result.n_outputs == 1:
            return {self.target.positive: result}
        classes = self.target.classes or []
        return {classes.index(label): result.for_output(label) for label in result.output_names}

    def _fit(self, fold: Fold, name: str) -> tuple[Any, float]:
        """A model for this fold, and the seconds that it took to train."""
        model, start = self.models[name], time.perf_counter()
        if needs_fit(model):
            train = self.data[name].take(fold.train)
            with _name_in_errors(name):
                model = fit_clone(model, train.table.native, train.y, train.model_params)
        return model, time.perf_counter() - start

    def _explainer(self, model: Any, size: int | None = None) -> SHAPExplainer:
        """A SHAP explainer, with fewer evaluations and background rows for a slow model."""
        least = least_budget(self.background.table.n_columns, len(self.background)) + 2
        slowdown = _slowdown(model)
        budget = max(_SHAP_EVALUATIONS // min(slowdown, 6), least)
        n_matched = min(_MATCHED_ROWS * _SLOWDOWN // slowdown, SAMPLED_BACKGROUND_ROWS)
        size = size or (_FEW_BACKGROUND_ROWS if slowdown > 1 else None)
        return self.on_background(rough_shap, model, size, n_matched=n_matched, max_evals=budget)

    def _predictions(self, explainer: SHAPExplainer, rows: Rows) -> Array:
        response = response_of(explainer)
        predict = response.predict_columns if self.target.is_alone else response
        return self.target.aligned(response.model, predict(conform(explainer, rows).native))

    def _part(self, explainer: SHAPExplainer, rows: Array) -> TrainingSet:
        """Some rows, in the container that the explainer's model takes."""
        some = self.rows.take(rows)
        return replace(some, table=conform(explainer, some.table.native))

    def _performance(self, explainer: SHAPExplainer, fold: Fold) -> Performance:
        model, y = as_model(explainer.estimator_), self.target.values
        skill = "r2" if self.target.classes is None else "roc_auc"

        def scored(rows: Array, predictions: Array) -> tuple[Scores, float]:
            data, positive = self._part(explainer, rows), self.scoring.positive
            scores = self.scoring.scores(model, data, y[rows], predictions)
            return scores, measure(skill, y[rows], predictions, data.row_weights, positive)

        test, start = self.rows.table.take(fold.test).native, time.perf_counter()
        predictions = self._predictions(explainer, test)
        seconds = time.perf_counter() - start
        scores, held_out_skill = scored(fold.test, predictions)
        try:
            parts = [scored(fold.test[part], predictions[part])[0] for part in fold.parts]
        except ValueError:  # A part lacks a class, so the spread stays unknown.
            parts = []

        training_scores: Scores = {}
        training_skill, train = np.nan, fold.train[self.rows.row_weights[fold.train] > 0]
        if len(train):
            train = self._sample(train, _TRAINING_ROWS // min(_slowdown(model), 2))
            fitted = self._predictions(explainer, self.rows.table.take(train).native)
            with suppress(ValueError):  # A user's scorer may need more than a sample has.
                training_scores, training_skill = scored(train, fitted)
        skills = training_skill, held_out_skill
        return Performance(predictions, seconds, scores, parts or [scores], training_scores, skills)

    def _baseline(self, fold: Fold) -> list[Scores]:
        """The scores of predicting the training rows' mean, or their share of each class.

        Fitted models come without training rows, so then the held-out rows stand in for those.
        """
        target, known = self.target, fold.train if len(fold.train) else fold.test
        train, found = self.rows.take(known), []
        model = DummyRegressor() if target.classes is None else DummyClassifier()
        model.fit(train.table.native, train.y, train.weights)
        constant = np.array([np.average(target.values[known], weights=train.weights)])
        if target.classes is not None:
            constant = np.bincount(target.values[known], train.weights, len(target.classes))
            constant = constant / constant.sum()
        for rows in [fold.test, *(fold.test[part] for part in fold.parts)]:
            arguments = self.rows.take(rows), target.values[rows], np.tile(constant, (len(rows), 1))
            scores = dict.fromkeys(self.scoring.scorings, np.nan)
            for name, scoring in self.scoring.scorings.items():
                # A user's scorer may need the real model, or warn of a class that is never chosen.
                with suppress(Exception), warnings.catch_warnings(action="ignore"):
                    alone = replace(self.scoring, scorings={name: scoring})
                    scores |= alone.scores(model, *arguments)
            found.append(scores)
        return found

    def _drops(self, explainer: SHAPExplainer, fold: Fold, predictions: Array) -> Array:
        """The permutation importances; NaN if the fold lacks a class that the score needs."""
        model, columns = as_model(explainer.estimator_), groups_of(explainer).members
        size = max(_SHUFFLED_ROWS // self.n_folds, 500) // _slowdown(model)
        rarity = _rarity(predictions, self.rows.row_weights[fold.test])
        rows = self._sample(fold.test, int(size * rarity))
        data, repeats = self._part(explainer, rows), int(np.clip(size // len(fold.test), 1, 5))
        y, predict = self.target.values[rows], response_of(explainer)
        if not self.scoring.can_shuffle(y):
            return np.full(len(columns) + len(self.clusters), np.nan)
        scorings = {"score": self.scoring.for_shuffling(model, y, data.row_weights, predict)}
        drops = [
            Shuffling(scorings, groups, repeats, self.seed, True).drops(model, data, self.workers)
            for groups in filter(None, [columns, self.clusters])
        ]
        return np.concatenate([each.drops["score"].mean(axis=1) for each in drops])

    def _gini(self, model: Any) -> Array | None:
        try:
            gini = self.on_background(GiniImportance, model, _GINI_ROWS, output=self.target.output)
        except UnsupportedModelError:
            return None
        return gini.feature_importances_

    def _sage(self, explainer: SHAPExplainer, fold: Fold) -> Any:
        """All models get one budget and so the same draws, which makes their gaps precise."""
        n_features = self.rows.table.n_columns
        if n_features > _MAX_SAGE_FEATURES:  # The budget would leave nothing but noise.
            return None
        slowest = max(_slowdown(model) for model, _ in self.last_fits.values())
        budget = _SAGE_EVALUATIONS // self.n_folds // slowest
        data = self._part(explainer, self._sample(fold.test, _SAGE_CELLS // n_features))
        return loss_attributions(explainer, data, max_evals=budget, seed=self.seed + fold.test[0])

    def _sample(self, rows: Array, size: int) -> Array:
        """At most `size` of the rows, and one more of each class, which some scorers need."""
        if len(rows) <= size:
            return rows
        some = resample(rows, n_samples=size, replace=False, random_state=self.seed)
        if self.target.classes is None:
            return some
        return np.union1d(some, rows[np.unique(self.target.values[rows], return_index=True)[1]])


@contextmanager
def _name_in_errors(model: str) -> Iterator[None]:
    """Add the model's name to any error that is raised inside."""
    try:
        yield
    except Exception as error:
        error.add_note(f"The model was {model!r}.")
        if "unknown categories" in str(error):
            error.add_note(
                "A held-out row has a level that the fold's training rows lack. Let the encoder "
                "take new levels, as with OneHotEncoder(handle_unknown='ignore')."
            )
        raise


def _rarity(predictions: Array, weights: Array) -> float:
    """By what factor a sample must grow because few rows make up the predictions' variance.

    The variance of a sample's variance grows with the kurtosis. Drawing the rare rows more often
    would not do, as a shuffle would then also hand their values to too many other rows.
    """
    shares = weights / weights.max()
    squares = shares * (predictions - np.average(predictions, weights=shares)) ** 2
    if not squares.any():
        return 1.0
    kurtosis = np.mean((squares / squares.mean()) ** 2)
    return max(kurtosis / _USUAL_KURTOSIS, 1.0)


def _slowdown(model: Any) -> int:
    """By what factor to ask a model less, because it runs several others or keeps training rows."""
    predictor = unwrap(model)[1]
    members = [each.estimator for each in getattr(predictor, "calibrated_classifiers_", ())]
    members += getattr(predictor, "named_estimators_", {}).values()
    if members := [member for member in members if not isinstance(member, str)]:
        return max(min(len(members), 3), *map(_slowdown, members))
    sizes: list[Any] = [getattr(predictor, name, 0) for name in _KEPT_ROWS]
    n_kept = max(size.shape[0] if np.ndim(size) else size for size in sizes)
    return int(np.clip(n_kept // 200, 1, _SLOWDOWN))
