"""Explaining each fold's held-out rows, to gather the evidence for the test of the features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier

from sklearn_xai._data.background import draw_rows
from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._explainers.folds import FittedFold, Split, TrainingSet
from sklearn_xai._explainers.interface import fit_on, response_of, with_background, with_model
from sklearn_xai._explainers.shap.explainer import SHAPExplainer
from sklearn_xai._models.fitted import CHECKED_ROWS
from sklearn_xai._models.outputs import Outputs
from sklearn_xai._selection.significance import Evidence, evidence
from sklearn_xai._utils.batches import batch_size, batches, cut_evenly, in_batches
from sklearn_xai._utils.types import Array

_LEAST_ROWS = 60
_LEAST_UNITS = 10
_LEAST_RUNS = 20
_TESTED_ROWS = 4000
"""The most held-out rows of a fold that are explained."""
_TESTED_ROWS_IF_SAMPLED = 1000
_SMALL_BACKGROUND = 10
"""Few enough rows that each of them can serve each explained row, on a small budget."""


class UntestableError(ValueError):
    """The features cannot be tested on these data. The message says why."""


def check_size(data: TrainingSet, estimator: Any, rows: Array) -> None:
    """Refuse held-out rows that are too few for any feature to pass."""
    rows = rows[data.row_weights[rows] > 0]
    if len(rows) < _LEAST_ROWS:
        raise UntestableError(
            f"it needs {_LEAST_ROWS} held-out rows of positive weight, but has {len(rows)}"
        )
    groups = data.group_numbers
    if groups is not None and (n_groups := len(np.unique(groups[rows]))) < _LEAST_UNITS:
        raise UntestableError(
            f"it needs {_LEAST_UNITS} held-out groups of rows, but has {n_groups}"
        )
    if is_classifier(estimator) and np.ndim(data.y) == 1:
        n_rare = len(rows) - pd.Series(np.asarray(data.y)[rows]).value_counts().max()
        if n_rare < _LEAST_UNITS:
            raise UntestableError(
                f"it needs {_LEAST_UNITS} held-out rows outside the largest class, but has {n_rare}"
            )


def units_of(data: TrainingSet, splits: list[Split]) -> tuple[Array, Array]:
    """Each row's unit, and for each unit the number of folds that hold out any of its rows.

    A unit is a group, a run of consecutive rows if the folds are ordered in time, or else a row.
    """
    held_out = [test[data.row_weights[test] > 0] for _, test in splits]
    if max(map(len, held_out)) < 3:
        raise UntestableError("it compares the held-out rows of a fold, but no fold has three")
    rows = np.unique(np.concatenate(held_out))
    units = data.group_numbers
    if units is None:
        units = np.arange(len(data.table))
        if all(train.max() < test.min() for train, test in splits):
            # Longer tables get both more and longer runs, as the method of batch means requires.
            per_fold = max(np.cbrt(len(rows) / len(splits)), _LEAST_RUNS / len(splits))
            for run in cut_evenly(len(rows), min(round(per_fold) * len(splits), len(rows))):
                units[rows[run]] = rows[run.start]
    return units, np.bincount(np.concatenate([np.unique(units[test]) for test in held_out]))


@dataclass(frozen=True)
class FoldTester:
    """Trains the model of any fold, and compares its held-out SHAP values with the target."""

    explainer: SHAPExplainer
    data: TrainingSet
    groups: FeatureGroups
    units: Array
    repeats: Array
    """These two are the result of `units_of`."""
    seed: int

    def __call__(self, split: Split) -> tuple[Array, str, list[Evidence]]:
        """The fold's importances, their scale, and its evidence."""
        rng = np.random.default_rng(self.seed)
        fold = FittedFold.of(self.explainer.estimator, self.data, split)
        test = fold.held_out(self.data)
        explainer = with_model(self.explainer, fold.model)
        if explainer.value_function == "marginal":  # The held-out rows replace this background.
            explainer.max_background = _SMALL_BACKGROUND
        fit_on(explainer, fold.training_rows(self.data), self.groups)
        is_sampled = explainer.algorithm_ in ("exact", "kernel")
        response = response_of(explainer)

        targets = _targets(test.y, response.outputs)
        most = _TESTED_ROWS_IF_SAMPLED if is_sampled else _TESTED_ROWS
        rows, weights = _draw_tested_rows(targets, test.row_weights, most, rng)
        units = self.units[split[1][rows]]

        # The values of a very wide table are taken in parts, each of which has whole units.
        places = pd.factorize(units)[0]
        n_units, n_copies = places.max() + 1, 4  # `evidence` makes copies of an output's values.
        cells = len(self.groups) * (response.n_outputs + n_copies) * len(rows) / n_units
        magnitudes, parts = np.zeros(len(self.groups)), []
        for part in batches(n_units, batch_size(cells, least=_LEAST_UNITS)):
            chosen = (part.start <= places) & (places < part.stop)
            values = self._values(explainer, test.take(rows[chosen]), is_sampled, rng)
            magnitudes += weights[chosen] @ np.abs(values).mean(axis=2)
            own = targets[rows[chosen]]
            parts.append(evidence(values, own, weights[chosen], units[chosen], self.repeats))
        return magnitudes / weights.sum(), response.scale, parts

    def _values(
        self,
        explainer: SHAPExplainer,
        test: TrainingSet,
        is_sampled: bool,
        rng: np.random.Generator,
    ) -> Array:
        """The SHAP values (n_rows, n_groups, n_outputs) of held-out rows in a random order.

        Marginal values are taken in blocks, each of which is its own background. A background
        that all rows shared would give them all the same sampling error. In a large table, the test
        would mistake that error for an effect.
        """
        n_rows, n_groups = len(test.table), len(self.groups)
        if explainer.value_function != "marginal":
            return np.reshape(explainer.transform(test.table.native), (n_rows, n_groups, -1))
        size = _SMALL_BACKGROUND
        options: dict[str, Any] = {"max_background": None}
        if not is_sampled:  # Then the blocks are as large as the background would have been.
            usual = with_background(
                explainer, test, rng, max_background=self.explainer.max_background
            )
            size = max(size, len(usual.background_weights_))
        elif not test.table.is_sparse:  # The default budget counts only stored entries.
            # Enough for one order of the features and its reverse, for each background row.
            options["max_evals"] = (2 * n_groups + 1) * size + CHECKED_ROWS

        def explain(rows: slice) -> Array:
            block = test.take(np.arange(n_rows)[rows])
            fitted = with_background(explainer, block, rng, **options)
            return np.asarray(fitted.transform(block.table.native))

        return in_batches(explain, n_rows, size).reshape(n_rows, n_groups, -1)


def _targets(y: Any, outputs: Outputs) -> Array:
    """What each output should follow, (n_rows, n_outputs): a number, or a class's indicator."""
    table = y.toarray() if sparse.issparse(y) else np.asarray(y).reshape(len(y), -1)
    columns = []
    for output in outputs.chosen:
        if isinstance(output.key, tuple):  # A class of one of several targets.
            target, label = output.key
            columns.append(table[:, target] == label)
        elif output.key is not None:
            columns.append(table[:, 0] == output.key)
        elif table.shape[1] == outputs.n_columns:
            columns.append(table[:, output.column])
        elif table.shape[1] == 1 and not isinstance(output.name, str):  # Quantiles, for example.
            columns.append(table[:, 0])
        else:
            raise UntestableError(f"the output {output.name!r} is neither a target nor a class")
    try:
        targets = np.column_stack(columns).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise UntestableError("the target holds neither numbers nor the model's classes") from error
    if not np.isfinite(targets).all():
        raise UntestableError("the target holds NaN or infinity")
    return targets


def _draw_tested_rows(
    targets: Array, weights: Array, size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """At most `size` rows in a random order, and weights that make them stand for all rows.

    Half of the draws follow how unusual a row's target is, which keeps the rare classes.
    """
    distances = np.abs(targets - np.average(targets, axis=0, weights=weights))
    means = np.average(distances, axis=0, weights=weights)
    chances = weights * (1 + np.mean(distances / np.where(means > 0, means, 1), axis=1))
    rows, shares = draw_rows(rng.permutation(len(weights)), chances, size, rng)
    order = rng.permutation(len(rows))
    return rows[order], (shares * chances.sum() * weights[rows] / chances[rows])[order]
