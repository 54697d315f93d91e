"""Explaining each training row by a model that was trained without it."""

import copy
import warnings
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.frozen import FrozenEstimator

from sklearn_xai._explainers.folds import FittedFold, Split, TrainingSet
from sklearn_xai._models.outputs import class_keys
from sklearn_xai._utils.types import Array


def attribute_out_of_fold(explainer: Any, data: TrainingSet) -> Array:
    """Fit a tabular explainer, and give the attributions (n, p, K) of its rows from the folds."""
    splits = explainer._splits_of(data)
    counts = count_held_out(splits, len(data.table), explainer.cv)
    never_held_out = np.flatnonzero(counts == 0)
    folds = explainer._fit_with_folds(data, splits)
    total = np.zeros(explainer._check_size(len(data.table)))
    for fold in folds:
        total[fold.split[1]] += _attribute_held_out(explainer, data, fold)
    if len(never_held_out):  # These are the only rows of their class, so every model needs them.
        rows = explainer._conformed(data.table.take(never_held_out).native)
        total[never_held_out] = explainer._attribute(rows)
    if len(never_held_out) > max(len(total) / 5, 1):
        warnings.warn(
            f"{len(never_held_out)} of {len(total)} rows are explained by a model that has seen "
            "them, as their group holds all the rows of a class. Pass finer groups.",
            stacklevel=4,
        )
    total /= np.maximum(counts, 1)[:, None, None]
    return total


def count_held_out(splits: list[Split], n_rows: int, cv: Any) -> Array:
    """How many folds hold out each row. Folds that leave rows unexplained are refused."""
    counts = np.zeros(n_rows)
    for _, test in splits:
        np.add.at(counts, test, 1)
    if not counts.all() and not isinstance(cv, str | Integral):
        raise ValueError(
            f"cv leaves {np.sum(counts == 0)} rows out of all test folds, so they would get no "
            "attributions. Use a splitter that covers every row, such as KFold, or call fit "
            "and then transform."
        )
    if not splits and n_rows > 1:
        raise ValueError(
            "No rows can be held out. That takes at least two rows of positive weight, and two "
            "groups if groups are given. Pass cv=None, or a fitted model."
        )
    return counts


def _attribute_held_out(explainer: Any, data: TrainingSet, fold: FittedFold) -> Array:
    """Explain a fold's held-out rows by its model, in the explainer's features and outputs."""
    train = fold.training_rows(data)
    test, own = fold.held_out(data).table, explainer._response
    twin = copy.copy(explainer)
    # As frozen, the model is not trained again even if it cannot be told that it is fitted.
    twin.estimator, twin.response_method = FrozenEstimator(fold.model), own.method

    def attribute(output: Any) -> Array:
        twin.output = output
        rows = twin._fit(train, explainer._groups)._conformed(test.native)
        return twin._verified(rows)._attribute(rows)

    known, all_classes = (class_keys(model) for model in (fold.model, explainer.estimator_))
    if known == all_classes:
        values = attribute(explainer.output)
        if explainer._is_on_model_scale and twin._response.scale != own.scale:
            raise ValueError(
                f"The model is explained on the scale {own.scale!r}, but a fold's model on "
                f"{twin._response.scale!r}. Set a response_method that all candidates share."
            )
    else:
        # The fold lacks a class. Its model never predicts that one, whatever the features are.
        values = np.zeros((len(test), len(explainer._groups), own.n_outputs))
        for position, output in enumerate(own.outputs.chosen):
            if output.key in known and len(known) > 1:
                values[..., position] = attribute(output.key)[..., 0]
        if explainer._is_on_model_scale and len(known) == 2 and own.scale == "log-odds":
            row = explainer._conformed(data.table.take(slice(1)).native).native
            margins = own.predict_columns(row)
            if np.allclose(softmax(margins, axis=1), explainer.predict_proba(row), atol=1e-5):
                values /= 2  # In a softmax, each of two classes has half of the log-odds.
    for column, (rows, _) in fold.unknown.items():
        feature = explainer._groups.of_column[column]
        if feature >= 0 and len(explainer._groups.members[feature]) == 1:
            values[rows, feature] = 0  # A category that the model has not seen tells nothing.
    return values
