"""How far a fitted model's scores fall when each group is shuffled."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer

from sklearn_xai._data.table import Table
from sklearn_xai._explainers.permutation.predictions import METHODS, Predictions
from sklearn_xai._explainers.permutation.scorers import (
    ONLY,
    PredictionScorer,
    Replay,
    call_scorer,
    check_labels,
    comparable_to,
    default_scoring,
    find_metric,
    graded_scorers,
    lacks_method,
    sees_only_predictions,
)
from sklearn_xai._models.outputs import are_margins, unsupervised_classes
from sklearn_xai._models.registry import unwrap
from sklearn_xai._models.response import predict_in_batches, widest_table
from sklearn_xai._models.trees.readers import query_column
from sklearn_xai._models.wrappers import spare_copy
from sklearn_xai._utils.batches import BATCH_CELLS, batch_size, batches
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.memory import check_fits
from sklearn_xai._utils.types import Array

Scores = dict[Any, Any]


@dataclass(frozen=True)
class Shuffling:
    scorings: Mapping[Any, Any]
    groups: Sequence[Sequence[int]]
    n_repeats: int
    seed: int
    may_parse: bool
    """Whether to work on the model's structure where it has one."""

    def drops(
        self, model: Any, table: Table, y: Any, weights: Array | None, workers: Workers
    ) -> tuple[Scores, Scores]:
        """Each scorer's own score, and its drops (n_groups, n_repeats)."""
        check_fits((self.n_repeats, len(table)), "The permutations", "Lower n_repeats.")
        scoring_task = _Scoring(model, table, y, weights)
        for key, scoring in self.scorings.items():
            scoring = default_scoring(model, table) if scoring is None else scoring
            scoring_task.add(key, scoring, self.may_parse)
        replacements = self._permutations(len(table))
        repeats = batches(self.n_repeats, batch_size(scoring_task.n_values, 4 * BATCH_CELLS))
        most = scoring_task.groups_per_task(len(table) * (repeats[0].stop - repeats[0].start))
        tasks = list(product(workers.blocks(len(self.groups), most), repeats))
        items = ((self.groups[groups], replacements[draws]) for groups, draws in tasks)
        parts = workers.map(
            scoring_task, items, len(tasks), label="Shuffling", calls_model=scoring_task.is_slow
        )
        drops = {
            key: np.empty((len(self.groups), self.n_repeats)) for key in scoring_task.baselines
        }
        for task, part in zip(tasks, parts, strict=True):
            for key, values in part.items():
                drops[key][task] = values.reshape(drops[key][task].shape)
        for key, label in scoring_task.sole_classes.items():
            if not drops[key].any() or (np.ravel(y) != np.ravel(y)[0]).any():
                warnings.warn(
                    f"The model predicts the class {label} for every row, so a score of its "
                    "predicted classes can hardly move, whatever features it uses. Set scoring "
                    f"to {graded_scorers(model)}.",
                    stacklevel=2,
                )
                break
        return scoring_task.baselines, drops

    def _permutations(self, n_rows: int) -> Array:
        """Those that `sklearn.inspection.permutation_importance` makes of the same seed."""
        rng, order = np.random.RandomState(self.seed), np.arange(n_rows)
        replacements = [order.copy()]
        for _ in range(self.n_repeats):
            rng.shuffle(order)
            replacements.append(replacements[-1][order])
        return np.array(replacements[1:])


class _Scoring:
    """From (groups, permutations) to each scorer's drops. A method predicts once for all."""

    def __init__(self, model: Any, table: Table, y: Any, weights: Array | None) -> None:
        self.table, self.y, self.weights = table, y, weights
        self.model, self._given_model = comparable_to(y, model), model
        self.baselines: Scores = {}
        self.sole_classes: Scores = {}
        """For each scorer of predicted classes, the class that every row gets, if there is one."""
        self._predictor = unwrap(model)[1]
        self._query = query_column(self._predictor, table.names)
        self._predictions: dict[str, Predictions] = {}
        self._on_predictions: dict[Any, tuple[PredictionScorer, float]] = {}
        self._on_rows: dict[Any, Any] = {}

    @property
    def is_slow(self) -> bool:
        return bool(self._on_rows) or any(
            a.model.component.calls_model for a in self._predictions.values()
        )

    @property
    def n_values(self) -> int:
        """About how many numbers are held for each shuffle."""
        return max([4 * len(self.table), *(a.margin.size for a in self._predictions.values())])

    def groups_per_task(self, n_rows: int) -> int:
        if self._on_rows:
            return 1
        return min(a.model.groups_per_task(n_rows) for a in self._predictions.values())

    def add(self, key: Any, scoring: Any, may_parse: bool) -> None:
        """Take a scorer's baseline, and choose the quickest way to score the shuffled rows."""
        scorer = get_scorer(scoring)
        result, method, own = self._baseline(scorer, scoring)
        scores = _by_name(key, result)
        self.baselines.update(scores)
        is_quick = method in METHODS and list(scores) == [key] and not self._has_several_targets()
        if is_quick and method == "predict":
            classes, predicted = getattr(self.model, "classes_", ()), np.ravel(own)
            if not len(classes):
                # R² jumps at a constant target, where the last digit decides the score.
                y = np.atleast_1d(self.y)
                is_constant = y.dtype.kind in "biuf" and (y == y[0]).all(axis=0).any()
                is_quick = not (is_constant or unsupervised_classes(self._predictor))
            elif are_margins(predicted, classes):
                is_quick = False
            elif len(classes) > 1 and (predicted == predicted[0]).all():
                self.sole_classes[key] = predicted[0]
        if not is_quick:
            self._on_rows[key] = scorer
            return
        if method not in self._predictions:
            own = np.asarray(own)
            self._predictions[method] = Predictions.of(
                self.model, method, own, self.table, may_parse
            )
        predictions = self._predictions[method]
        if not predictions.are_known(predictions.unshuffled[None])[0]:
            self._on_rows[key] = scorer
            del self._predictions[method]
            return
        score = PredictionScorer(scorer, self.model, predictions, self.y, self.weights)
        if (metric := find_metric(scoring, self.model, self.y, self.weights)) is not None:
            # scikit-learn has conventions for degenerate targets, such as a constant one.
            agrees = np.isclose(metric(predictions.unshuffled[None])[0], scores[key], 1e-4, 1e-6)
            score = replace(score, metric=metric if agrees else None)
        self._on_predictions[key] = score, score(predictions.unshuffled[None])[0]

    def _baseline(self, scorer: Any, scoring: Any) -> tuple[Any, str, Any]:
        """The score of the rows as they are; and the method and predictions behind it, if known."""
        if not sees_only_predictions(scorer):
            X = self.table.native
            return call_scorer(scorer, self._given_model, X, self.y, self.weights), "", None
        method, own = "", None

        def ask(name: str) -> Any:
            nonlocal method, own
            method, predict, X = name, getattr(self.model, name), spare_copy(self.table.native)
            if name == "predict":
                check_labels(self.model, self.y)
            if self._has_several_targets():
                own = predict(X)
            else:
                own = predict_in_batches(
                    predict, X, widest_table(self.model, self.table.take(slice(2)))
                )
            return spare_copy(own)

        try:
            result = call_scorer(scorer, Replay(self.model, ask), None, self.y, self.weights)
        except AttributeError as error:
            if method:
                raise
            raise lacks_method(self.model, scoring) from error
        except (TypeError, ValueError) as error:
            if own is None:
                raise
            raise ValueError(
                f"The scorer {scoring!r} cannot compare y with the model's {method}: "
                f"{str(error).rstrip('.')}. Pass y in the form that the model was trained on, "
                "with no missing values, or set scoring to a scorer that suits them."
            ) from error
        return result, method, own

    def __call__(self, item: tuple[Sequence[Sequence[int]], Array]) -> Scores:
        shuffles = list(product(*item))
        drops = {key: np.zeros(len(shuffles)) for key in self.baselines}
        left = [dict(self._on_rows) for _ in shuffles]
        for predictions in self._predictions.values():
            shuffled = predictions.shuffled(*item)
            known = predictions.are_known(shuffled)
            differs = (shuffled != predictions.unshuffled).reshape(len(shuffled), -1).any(axis=1)
            differs &= known
            changed = shuffled if differs.all() else shuffled[differs]
            for key, (score, baseline) in self._on_predictions.items():
                if score.predictions is predictions:
                    drops[key][differs] = baseline - score(changed) if len(changed) else 0
                    for position in np.flatnonzero(~known).tolist():
                        left[position][key] = score.scorer
        for position, scorers in enumerate(left):
            for name, value in self._score_rows(scorers, *shuffles[position]).items():
                drops[name][position] = self.baselines[name] - value
        return drops

    def _score_rows(
        self, scorers: dict[Any, Any], columns: Sequence[int], replacements: Array
    ) -> Scores:
        """Let scorers ask the real model about the real shuffled rows."""
        columns = [column for column in columns if column != self._query]  # It is no feature.
        is_needed = scorers and columns
        X = (
            self.table.replace_columns(columns, self.table, replacements)
            if is_needed
            else self.table
        ).native
        scores: Scores = {}
        for key, scorer in scorers.items():
            model = self.model if sees_only_predictions(scorer) else self._given_model
            scores |= _by_name(key, call_scorer(scorer, model, X, self.y, self.weights))
        return scores

    def _has_several_targets(self) -> bool:
        classes = getattr(self.model, "classes_", ())
        return len(classes) > 0 and np.size(self.y) != len(self.table)


def _by_name(key: Any, result: Any) -> Scores:
    """A callable that is given alone may return several scores."""
    scores = dict(result) if isinstance(result, Mapping) and key is ONLY else {key: result}
    for name, value in scores.items():
        if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
            raise ValueError(f"A scorer must return a number, but it returned {value!r}.")
        if not np.isfinite(value):
            raise ValueError(
                f"The score{'' if name is ONLY else f' {name!r}'} is {value}, so its drop is not "
                "defined. Are there too few rows, or is a class absent from them or from a fold?"
            )
    return {name: float(value) for name, value in scores.items()}
