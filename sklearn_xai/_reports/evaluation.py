"""Fitting, scoring and explaining all the models of a comparison on one fold."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import resample

from sklearn_xai._data.background import Background
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._explainers.gini import GiniImportance
from sklearn_xai._explainers.interface import conform, fit_on, groups_of, response_of
from sklearn_xai._explainers.permutation.drops import Shuffling
from sklearn_xai._explainers.permutation.scorers import (
    Replay,
    call_scorer,
    comparable_to,
    sees_only_predictions,
)
from sklearn_xai._explainers.shap.explainer import SHAPExplainer
from sklearn_xai._models.registry import unwrap
from sklearn_xai._models.training import fit_clone
from sklearn_xai._models.wrappers import as_model, needs_fit, spare_copy
from sklearn_xai._reports.folds import Fold
from sklearn_xai._results.explanation import Explanation
from sklearn_xai._shapley.plan import least_budget
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

N_DISPUTED = 3
_SHUFFLED_ROWS = 10_000
_USUAL_KURTOSIS = 10
_EVALUATIONS = 4000
_FEW_BACKGROUND_ROWS = 1000
_KEPT_ROWS = ("support_vectors_", "n_samples_fit_", "X_train_", "X_fit_")
_SLOWDOWN = 10


class Outcome(NamedTuple):
    """One model on one fold."""

    fit_time: float
    scores: dict[str, float]
    part_scores: list[dict[str, float]]
    predictions: Array
    drops: list[float]
    """The permutation importance of each column, and then of each cluster."""
    gini: Array | None
    rows: Array
    """The fold's `explained` rows, and then those on which the models differ most."""
    explanation: Explanation
    importances: Array
    """The fold's part of the mean absolute SHAP values."""


@dataclass(frozen=True)
class Evaluation:
    """What all folds of a comparison share."""

    models: Mapping[str, Any]
    data: Mapping[str, TrainingSet]
    """The same rows for each model, with that model's own parameters for `fit`."""
    scorings: Mapping[str, Any]
    classifies: bool
    output: Any
    background: Background
    clusters: list[list[int]]
    n_folds: int
    seed: int
    workers: Workers
    last_fits: Mapping[str, tuple[Any, float]] = field(default_factory=dict)
    """The last fold's models and their seconds of training; see `with_last_fits`."""

    def with_last_fits(self, last: Fold, workers: Workers) -> Self:
        """Train the last fold's models first, since their predictions guide the choice of rows."""
        fit, names = partial(self._fit, last), list(self.models)
        fits = workers.map(fit, names, len(names), label="Models", calls_model=True)
        return replace(self, last_fits=dict(zip(names, fits, strict=True)))

    def last_predictions(self, rows: Rows) -> Array:
        """The predictions (n_rows, n_models) of the last fold's models."""
        columns = []
        for name, (model, _) in self.last_fits.items():
            with _name_in_errors(name):
                columns.append(_predictions(self._explainer(model, size=1), rows))
        return np.column_stack(columns)

    def __call__(self, fold: Fold) -> dict[str, Outcome]:
        """Each model's outcome on a fold. All explain the same rows, so all are trained first."""
        explainers, seconds, predictions = {}, {}, {}
        for name, data in self.data.items():
            model, seconds[name] = self.last_fits[name] if fold.is_last else self._fit(fold, name)
            with _name_in_errors(name):
                explainer = explainers[name] = self._explainer(model)
                predictions[name] = _predictions(explainer, data.table.take(fold.test).native)
        gaps = np.ptp(list(predictions.values()), axis=0)
        rows = np.append(fold.explained, fold.test[np.argsort(-gaps, kind="stable")[:N_DISPUTED]])
        # A row that is in both samples is explained once.
        needed, places = np.unique(np.append(rows, fold.sampled), return_inverse=True)
        outcomes = {}
        for name, explainer in explainers.items():
            explanation = explainer.explain(self.data[name].table.take(needed).native)
            outcomes[name] = Outcome(
                fit_time=seconds[name],
                predictions=predictions[name],
                rows=rows,
                explanation=explanation[places[: len(rows)]],
                importances=fold.shares @ np.abs(explanation.values[places[len(rows) :]]),
                **self._measures(explainer, self.data[name], fold, predictions[name]),
            )
        return outcomes

    def on_background(
        self, kind: Any, model: Any, size: int | None = _FEW_BACKGROUND_ROWS, **options: Any
    ) -> Any:
        """A fitted explainer of this kind, on the scale and background that all models share.

        It is given at most `size` of those rows, because its `fit` may predict them all.
        """
        explainer = kind(
            model,
            response_method="predict_proba" if self.classifies else "predict",
            output=self.output,
            n_jobs=self.workers.n_jobs,
            random_state=self.seed,
            progress=self.workers.progress,
            **options,
        )
        target = next(iter(self.data.values())).take(np.arange(0)).y  # Only its names are needed.
        rng = np.random.default_rng([self.seed, 2])
        rows = Background.sample(self.background.table, self.background.weights, size, rng)
        return fit_on(explainer, TrainingSet(rows.table, target, rows.weights))

    def _fit(self, fold: Fold, name: str) -> tuple[Any, float]:
        """A model for this fold, and the seconds that it took to train."""
        model, start = self.models[name], time.perf_counter()
        if needs_fit(model):
            train = self.data[name].take(fold.train)
            with _name_in_errors(name):
                model = fit_clone(model, train.table.native, train.y, train.model_params)
        return model, time.perf_counter() - start

    def _explainer(self, model: Any, size: int | None = None) -> SHAPExplainer:
        """A SHAP explainer of one output, with fewer evaluations for a slow model."""
        least = least_budget(self.background.table.n_columns, len(self.background)) + 2
        budget = max(_EVALUATIONS // _slowdown(model), least)
        size = size or (_FEW_BACKGROUND_ROWS if _slowdown(model) > 1 else None)
        explainer = self.on_background(SHAPExplainer, model, size, max_evals=budget)
        if response_of(explainer).n_outputs > 1:
            raise ValueError("A comparison shows one class. Name it: output=(target, label).")
        return explainer

    def _measures(
        self, explainer: SHAPExplainer, data: TrainingSet, fold: Fold, predictions: Array
    ) -> dict[str, Any]:
        """A model's scores, and its permutation and Gini importances, on a fold."""

        def part(rows: Array) -> TrainingSet:
            some = data.take(rows)
            return replace(some, table=conform(explainer, some.table.native))

        model, first = as_model(explainer.estimator_), next(iter(self.scorings))
        scores = self._scores(model, part(fold.test))
        try:
            part_scores = [self._scores(model, part(rows)) for rows in fold.parts] or [scores]
        except ValueError:  # A part lacks a class, so the spread stays unknown.
            part_scores = [scores]
        size = max(_SHUFFLED_ROWS // self.n_folds, 500) // min(_slowdown(model), 5)
        rarity = _rarity(predictions, data.row_weights[fold.test])
        some = part(self._sample(data, fold.test, int(size * rarity)))
        repeats, drops = int(np.clip(size // len(fold.test), 1, 5)), []
        for groups in filter(None, [groups_of(explainer).members, self.clusters]):
            shuffling = Shuffling({first: self.scorings[first]}, groups, repeats, self.seed, True)
            found = shuffling.drops(model, some, self.workers)[1]
            drops += found[first].mean(axis=1).tolist()
        gini = None
        with suppress(UnsupportedModelError):
            gini = self.on_background(GiniImportance, explainer.estimator_).feature_importances_
        return {"scores": scores, "part_scores": part_scores, "drops": drops, "gini": gini}

    def _scores(self, model: Any, data: TrainingSet) -> dict[str, float]:
        """Each scorer's score. Scorers that read the same method share its predictions."""
        X, scores, model = data.table.native, {}, comparable_to(data.y, model)
        replay = Replay(model, cache(lambda method: getattr(model, method)(spare_copy(X))))
        for name, scoring in self.scorings.items():
            scorer = get_scorer(scoring)
            asked = replay if sees_only_predictions(scorer) else model
            scores[name] = score = call_scorer(scorer, asked, X, data.y, data.weights)
            if not (isinstance(score, Real) and np.isfinite(float(score))):
                raise ValueError(
                    f"The scorer {name!r} gave {score!r}, and not a finite number. Does a fold "
                    "lack a class? For several scores, give scoring a list or a dict."
                )
        return scores

    def _sample(self, data: TrainingSet, rows: Array, size: int) -> Array:
        """At most `size` of the rows, and one more of each class, which some scorers need."""
        if len(rows) <= size:
            return rows
        some = resample(rows, n_samples=size, replace=False, random_state=self.seed)
        if self.classifies and np.ndim(data.y) == 1:
            return np.union1d(some, rows[np.unique(np.asarray(data.y)[rows], return_index=True)[1]])
        return some


@contextmanager
def _name_in_errors(model: str) -> Iterator[None]:
    """Add the model's name to any error that is raised inside."""
    try:
        yield
    except Exception as error:
        error.add_note(f"The model was {model!r}.")
        raise


def _predictions(explainer: SHAPExplainer, rows: Rows) -> Array:
    """The one explained output for some rows."""
    return response_of(explainer)(conform(explainer, rows).native)[:, 0]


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
    """By what factor to ask a model less: those that keep training rows predict slowly."""
    predictor = unwrap(model)[1]
    if calibrated := getattr(predictor, "calibrated_classifiers_", None):
        return _slowdown(calibrated[0].estimator)
    sizes: list[Any] = [getattr(predictor, name, 0) for name in _KEPT_ROWS]
    n_kept = max(size.shape[0] if np.ndim(size) else size for size in sizes)
    return int(np.clip(n_kept // 200, 1, _SLOWDOWN))
