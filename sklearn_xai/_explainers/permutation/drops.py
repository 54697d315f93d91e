"""How far a fitted model's scores fall when each feature or group is shuffled.

Most scorers read only one method's predictions. Those are computed once for all such scorers, by
the parsed model where that is possible, and without building the shuffled rows. Any other scorer is
given the model itself and the shuffled rows.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import get_scorer

from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._explainers.permutation.conditional import Conditionals
from sklearn_xai._explainers.permutation.losses import LossScorer, Tally
from sklearn_xai._explainers.permutation.metrics import row_losses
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
    metric_arguments,
    sees_only_predictions,
)
from sklearn_xai._models.outputs import are_margins, unsupervised_classes
from sklearn_xai._models.registry import unwrap
from sklearn_xai._models.response import predict_in_batches, widest_table
from sklearn_xai._models.trees.readers import query_column
from sklearn_xai._models.wrappers import as_model, spare_copy
from sklearn_xai._utils.batches import BATCH_CELLS, batch_size, batches
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.memory import check_fits
from sklearn_xai._utils.types import Array

Scores = dict[Any, Any]


class Drops(NamedTuple):
    """What shuffling one set of rows has found, by scorer."""

    baselines: Scores
    drops: Scores
    """(n_groups, n_repeats)."""
    variances: Scores
    """For scorers with losses: the mean drops' variances and degrees of freedom, (2, n_groups)."""


def row_units(data: TrainingSet) -> Array:
    """Number the rows from zero, with one number for all the rows of a group or a query."""
    groups = data.group_numbers
    return np.arange(len(data.table)) if groups is None else groups


@dataclass(frozen=True)
class Shuffling:
    """What to shuffle and how to score it. All folds share this."""

    scorings: Mapping[Any, Any]
    groups: Sequence[Sequence[int]]
    n_repeats: int
    seed: int
    may_parse: bool
    """Whether the shuffled rows may be predicted by the parsed model."""

    def drops(
        self,
        model: Any,
        data: TrainingSet,
        workers: Workers,
        conditionals: Conditionals | None = None,
    ) -> Drops:
        """Shuffle and score. `conditionals` describe the rows that have weight."""
        if not data.row_weights.all():
            data = data.take(np.flatnonzero(data.row_weights))
        if (n_rows := len(data.table)) < 2:
            raise ValueError(
                f"Shuffling needs at least two rows of positive weight, in each fold; got "
                f"{n_rows} sample(s). To use transform alone, call fit without y."
            )
        check_fits((self.n_repeats, n_rows), "The permutations", "Lower n_repeats.")
        model = as_model(model)
        work = _Scoring(model, data)
        for key, scoring in self.scorings.items():
            scoring = default_scoring(model, data.table) if scoring is None else scoring
            work.add(key, scoring, self.may_parse)

        # A task is some groups, whose repeats it takes in batches.
        predictions = work.predictions.values()
        cells = max([4 * n_rows, *(each.margin.size for each in predictions)])
        repeats = batches(self.n_repeats, batch_size(cells, 4 * BATCH_CELLS))
        most, calls_model = 1, True
        if not work.on_rows:
            most = min(each.model.groups_per_task(n_rows * repeats[0].stop) for each in predictions)
            calls_model = any(each.model.component.calls_model for each in predictions)
        blocks = workers.blocks(len(self.groups), most)
        draws = conditionals or self._permutations(n_rows)
        task = partial(self._score_groups, work, draws, repeats)
        parts = list(
            workers.map(task, blocks, len(blocks), label="Shuffling", calls_model=calls_model)
        )
        drops = {key: np.vstack([part.drops[key] for part in parts]) for key in work.baselines}
        variances = {key: np.hstack([part.variances[key] for part in parts]) for key in work.losses}

        for key, label in work.sole_classes.items():
            if not drops[key].any() or (np.ravel(data.y) != np.ravel(data.y)[0]).any():
                warnings.warn(
                    f"The model predicts the class {label} for every row, so a score of its "
                    "predicted classes can hardly move, whatever features it uses. Set scoring "
                    f"to {graded_scorers(model)}.",
                    stacklevel=2,
                )
                break
        return Drops(work.baselines, drops, variances)

    def _score_groups(
        self, work: "_Scoring", draws: Conditionals | Array, repeats: list[slice], block: slice
    ) -> Drops:
        """Score a block of groups, under permutations that they share or draw for themselves."""
        groups = self.groups[block]
        if isinstance(draws, Conditionals):
            numbers = range(block.start, block.stop)
            permutations = np.array(
                [draws.permutations(group, self.n_repeats, self.seed) for group in numbers]
            )
        else:
            permutations = np.broadcast_to(draws, (len(groups), *draws.shape))
        tallies = {key: Tally(scorer, len(groups)) for key, scorer in work.losses.items()}
        drops = {key: np.empty((len(groups), self.n_repeats)) for key in work.baselines}
        for some in repeats:
            for key, values in work.drops(groups, permutations[:, some], tallies).items():
                drops[key][:, some] = values.reshape(len(groups), -1)
        variances = {key: tally.variances() for key, tally in tallies.items()}
        return Drops(work.baselines, drops, variances)

    def _permutations(self, n_rows: int) -> Array:
        """The permutations that scikit-learn's `permutation_importance` makes of this seed."""
        rng, order = np.random.RandomState(self.seed), np.arange(n_rows)
        permutations = [order.copy()]
        for _ in range(self.n_repeats):
            rng.shuffle(order)
            permutations.append(permutations[-1][order])
        return np.array(permutations[1:])


class _Scoring:
    """The scorers of one model on one set of rows, with their baselines."""

    def __init__(self, model: Any, data: TrainingSet) -> None:
        self.table, self.y, self.weights = data.table, data.y, data.weights
        self.model, self._given_model = comparable_to(data.y, model), model
        self.baselines: Scores = {}
        self.sole_classes: Scores = {}
        """For each scorer of predicted classes, the class that every row gets, if there is one."""
        self.predictions: dict[str, Predictions] = {}
        """For each of the model's methods that a scorer reads."""
        self.on_rows: dict[Any, Any] = {}
        """The scorers that must be given the model and the shuffled rows."""
        self.losses: dict[Any, LossScorer] = {}
        """The scorers that average a loss over the rows."""
        self._units = row_units(data)
        self._on_predictions: dict[Any, tuple[PredictionScorer, float]] = {}
        self._predictor = unwrap(model)[1]
        self._query = query_column(self._predictor, data.table.names)
        self._classes = getattr(self.model, "classes_", ())
        self._is_multilabel = len(self._classes) > 0 and np.size(data.y) != len(data.table)

    def add(self, key: Any, scoring: Any, may_parse: bool) -> None:
        """Take a scorer's baseline, and choose the quickest way to score the shuffled rows."""
        scorer = get_scorer(scoring)
        result, method, own = self._baseline(scorer, scoring)
        scores = _by_name(key, result)
        self.baselines.update(scores)
        # Whether the scorer can be given predictions, in place of the model and shuffled rows.
        is_quick = method in METHODS and list(scores) == [key] and not self._is_multilabel
        if is_quick and method == "predict":
            classes, predicted = self._classes, np.ravel(own)
            if not len(classes):
                # R² jumps at a constant target, where the last digit decides the score.
                y = np.atleast_1d(self.y)
                is_constant = y.dtype.kind in "biuf" and (y == y[0]).all(axis=0).any()
                is_quick = not (is_constant or unsupervised_classes(self._predictor))
            elif are_margins(predicted, classes):
                is_quick = False
            elif len(classes) > 1 and (predicted == predicted[0]).all():
                self.sole_classes[key] = predicted[0]
        if is_quick and method not in self.predictions:
            found = Predictions.of(self.model, method, np.asarray(own), self.table, may_parse)
            if found.are_known(found.unshuffled[None])[0]:
                self.predictions[method] = found
        if not is_quick or method not in self.predictions:
            self.on_rows[key] = scorer
            return
        predictions = self.predictions[method]
        score = PredictionScorer(scorer, self.model, predictions, self.y, self.weights)
        if (metric := find_metric(scoring, self.model, self.y, self.weights)) is not None:
            quick = replace(score, metric=metric)
            # Our own metric must agree with the scorer, which has conventions for odd targets.
            if np.isclose(quick(predictions.unshuffled[None])[0], scores[key], 1e-4, 1e-6):
                score = quick
                y, weights = metric_arguments(self.model, self.y, self.weights)
                if losses := row_losses(scoring, y, weights):
                    self.losses[key] = LossScorer(losses, predictions.unshuffled, self._units)
        self._on_predictions[key] = score, score(predictions.unshuffled[None])[0]

    def _baseline(self, scorer: Any, scoring: Any) -> tuple[Any, str, Any]:
        """The score without shuffling, and the method and the predictions behind it if known."""
        if not sees_only_predictions(scorer):
            X = self.table.native
            return call_scorer(scorer, self._given_model, X, self.y, self.weights), "", None
        method, own = "", None

        def ask(name: str) -> Any:
            nonlocal method, own
            method, predict, X = name, getattr(self.model, name), spare_copy(self.table.native)
            if name == "predict":
                check_labels(self.model, self.y)
            if self._is_multilabel:
                own = predict(X)
            else:
                width = widest_table(self.model, self.table.take(slice(2)))
                own = predict_in_batches(predict, X, width)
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

    def drops(
        self, groups: Sequence[Sequence[int]], permutations: Array, tallies: Mapping[Any, Tally]
    ) -> Scores:
        """Each scorer's drops, group by group, for the groups' permutations (p, r, n)."""
        pairs = zip(groups, permutations, strict=True)
        shuffles = [(columns, permutation) for columns, own in pairs for permutation in own]
        # Scorers read the predictions, except where those hold a label that `classes_` lacks.
        drops = {key: np.zeros(len(shuffles)) for key in self.baselines}
        on_rows = [dict(self.on_rows) for _ in shuffles]
        for predictions in self.predictions.values():
            shuffled, changed = predictions.shuffled(groups, permutations), None
            for key, (score, baseline) in self._on_predictions.items():
                if score.predictions is not predictions:
                    continue
                if key in tallies:
                    drops[key] = tallies[key].add(shuffled, permutations)
                    continue
                if changed is None:
                    known = predictions.are_known(shuffled)
                    differs = (shuffled != predictions.unshuffled).reshape(len(shuffled), -1)
                    differs = differs.any(axis=1) & known
                    changed = shuffled if differs.all() else shuffled[differs]
                drops[key][differs] = baseline - score(changed) if len(changed) else 0
                for position in np.flatnonzero(~known).tolist():
                    on_rows[position][key] = score.scorer
        for position, (columns, permutation) in enumerate(shuffles):
            table = self.table
            # A ranker's column of queries is no feature, so it is never shuffled.
            columns = [column for column in columns if column != self._query]
            if on_rows[position] and columns:
                table = table.replace_columns(columns, table, permutation)
            for key, scorer in on_rows[position].items():
                model = self.model if sees_only_predictions(scorer) else self._given_model
                result = call_scorer(scorer, model, table.native, self.y, self.weights)
                for name, value in _by_name(key, result).items():
                    drops[name][position] = self.baselines[name] - value
        return drops


def _by_name(key: Any, result: Any) -> Scores:
    """Check a scorer's result, and name it. A callable that is given alone may return a dict."""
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
