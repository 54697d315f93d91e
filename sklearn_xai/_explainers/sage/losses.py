"""The loss of each row, for any prediction of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import metrics

from sklearn_xai._models.response import Response
from sklearn_xai._utils.types import Array

_NAMES = ("auto", "squared_error", "absolute_error", "log_loss")
_METRICS = {
    metrics.mean_squared_error: "squared_error",
    metrics.brier_score_loss: "squared_error",
    metrics.mean_absolute_error: "absolute_error",
    metrics.log_loss: "log_loss",
}
_SMALLEST_PROBABILITY = np.finfo(np.float64).eps  # scikit-learn's `log_loss` clips there too.


def check_loss(loss: Any) -> Any:
    """The name of a built-in loss, or else the user's function."""
    if callable(loss):
        return next((name for metric, name in _METRICS.items() if metric is loss), loss)
    if not (isinstance(loss, str) and loss in _NAMES):
        raise ValueError(
            f"loss must be one of {list(_NAMES)}, or a function loss(y_true, y_pred) that returns "
            f"the loss of each row; got {loss!r}."
        )
    return loss


@dataclass(frozen=True)
class RowLoss:
    """A loss function together with the true outcomes of some rows."""

    function: str | Callable[[Array, Array], Any]
    targets: Array
    """What each output should have been, (n_rows, K): a number, or 1 for the true class."""
    y_true: Array
    """The outcomes as the user's function takes them."""
    outputs_of_target: list[list[int]]
    is_probability: bool

    @classmethod
    def of(cls, loss: Any, response: Response, y: Any, *, is_fold: bool = False) -> Self:
        """Match the columns and labels of `y` with the explained outputs.

        The model of a fold may lack some classes, so its labels are not compared with those of `y`.
        """
        function = check_loss(loss)
        is_probability = response.scale == "probability" or function == "log_loss"
        if function == "auto":
            function = "log_loss" if is_probability else "squared_error"
        _check_scale(function, response)
        y = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
        y = y.reshape(len(y), -1)
        if pd.isna(y).any():
            raise ValueError("y has missing values, whose loss is unknown. Drop those rows.")
        chosen, n_columns = response.outputs.chosen, response.outputs.n_columns
        keys = [output.key for output in chosen]
        if keys[0] is None and is_probability and y.shape[1] == 1:  # A function has no `classes_`.
            labels = np.arange(max(n_columns, 2))
            if not np.isin(y, labels).all() and len(seen := np.unique(y)) == len(labels):
                labels = seen
            keys, classes = [labels[output.column - n_columns] for output in chosen], [labels]
        elif keys[0] is not None:
            classes = response.observed["classes"] or [np.arange(max(n_columns, 2))]
        else:
            numbers = _numbers(y, n_columns)[:, [output.column for output in chosen]]
            y_true = numbers[:, 0] if len(chosen) == 1 else numbers
            return cls(function, numbers, y_true, [[k] for k in range(len(chosen))], is_probability)

        if not is_fold:
            _check_labels(y, classes)
        pairs: list[Any] = keys if len(classes) > 1 else [(0, key) for key in keys]
        targets = np.column_stack([y[:, target] == label for target, label in pairs]).astype(float)
        outputs: dict[int, list[int]] = {}
        for position, (target, _) in enumerate(pairs):
            outputs.setdefault(target, []).append(position)
        y_true = y[:, pairs[0][0]] if len(outputs) == 1 else y
        if len(pairs) == 1:
            y_true = targets[:, 0].astype(int)
        return cls(function, targets, y_true, list(outputs.values()), is_probability)

    @property
    def is_multiclass(self) -> bool:
        """Whether the outputs are the probabilities of all classes of one target."""
        return self.is_probability and len(self.outputs_of_target) == 1 < self.targets.shape[1]

    def take(self, rows: Array) -> Self:
        return replace(self, targets=self.targets[rows], y_true=self.y_true[rows])

    def __call__(self, predictions: Array) -> Array:
        """The losses (n_rows, m) of m predictions for each row, (n_rows, m, K)."""
        if callable(self.function):
            return self._call_function(self.function, predictions)
        targets, n_targets = self.targets[:, None], len(self.outputs_of_target)
        if self.function != "log_loss":
            size = np.square if self.function == "squared_error" else np.abs
            return size(predictions - targets).sum(axis=2) / n_targets
        total = np.zeros(predictions.shape[:2])
        for outputs in self.outputs_of_target:
            own, true = predictions[..., outputs], targets[..., outputs]
            chance = (own * true).sum(axis=2)
            if len(outputs) == 1:
                chance += (1 - own[..., 0]) * (1 - true[..., 0])
            total -= np.log(chance.clip(_SMALLEST_PROBABILITY, 1))
        return total / n_targets

    def _call_function(self, function: Callable[[Array, Array], Any], predictions: Array) -> Array:
        n_rows, count, n_outputs = predictions.shape
        y_pred = predictions.reshape(-1, n_outputs).copy()
        y_true = self.y_true.repeat(count, axis=0)
        losses = np.asarray(function(y_true, y_pred[:, 0] if n_outputs == 1 else y_pred), float)
        if losses.shape[:1] != (len(y_pred),):
            raise ValueError(
                f"loss must return the loss of each row, but returned shape {losses.shape} for "
                f"{len(y_pred)} rows. Leave out the mean, as in lambda y, p: np.abs(y - p)."
            )
        if not np.isfinite(losses).all():
            raise ValueError(
                "loss returned NaN or infinity. It must be finite for every prediction, so clip "
                "the predictions before a logarithm or a division."
            )
        return losses.reshape(n_rows, count, -1).mean(axis=2)


def _check_scale(function: Any, response: Response) -> None:
    """Refuse a built-in loss for a classifier's outputs that are not what it compares."""
    if callable(function) or response.outputs.chosen[0].key is None:
        return
    if response.scale != "probability" and (
        function == "log_loss" or response.scale != "predicted class"
    ):
        raise ValueError(
            f"loss={function!r} needs probabilities, but the model's outputs are on the scale "
            f"{response.scale!r}. Leave loss and response_method at 'auto', calibrate the model "
            "with CalibratedClassifierCV, or pass a function as the loss."
        )


def _numbers(y: Array, n_columns: int) -> Array:
    """The targets of a model that predicts numbers."""
    if y.shape[1] != n_columns:
        raise ValueError(
            f"The model predicts {n_columns} number(s) for each row, but y has {y.shape[1]} "
            "column(s). Give y a column for each. If they are the probabilities of classes, pass "
            "loss='log_loss'."
        )
    try:
        numbers = y.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The model predicts numbers, but y holds values such as {y[0, 0]!r}. Pass numeric "
            "targets, or loss='log_loss' if the numbers are probabilities."
        ) from error
    if not np.isfinite(numbers).all():
        raise ValueError("y has infinite values, whose loss is infinite. Drop those rows.")
    return numbers


def _check_labels(y: Array, classes: list[Array]) -> None:
    """Refuse labels that are not the model's. A rare class may be missing from its training set."""
    if y.shape[1] != len(classes):
        raise ValueError(
            f"The model predicts the classes of {len(classes)} target(s), but y has {y.shape[1]} "
            "column(s). Give y a column of labels for each."
        )
    for column, labels in zip(y.T, classes, strict=True):
        is_known = np.any([column == label for label in labels], axis=0)
        if is_known.mean() <= 0.5 or (len(labels) == 2 == len(set(column)) and not is_known.all()):
            raise ValueError(
                f"y holds labels such as {column[~is_known][0]!r}, but the model's classes are "
                f"{labels.tolist()}. Pass the labels that it was trained on."
            )
