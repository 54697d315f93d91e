"""A fitted model as a function from rows to the explained outputs, on one scale."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Self

import numpy as np
from scipy import sparse

from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import check_option
from sklearn_xai._models.outputs import (
    Outputs,
    are_margins,
    check_finite,
    class_pairs,
    unsupervised_classes,
)
from sklearn_xai._models.reader import METHOD_OF_SCALE, Reader
from sklearn_xai._models.registry import Use, find_reader, unwrap
from sklearn_xai._models.wrappers import Chain, FunctionModel, nested_models, spare_copy, tags_of
from sklearn_xai._utils.batches import MAX_BATCH_ROWS, batch_size, in_batches
from sklearn_xai._utils.types import Array, Rows

_SCALES = {
    "predict_proba": "probability",
    "decision_function": "decision function",
    "score_samples": "score",
    "predict": "prediction",
}


@dataclass(frozen=True)
class Response:
    """Calling it gives float64 (n_rows, K), checked to be finite."""

    model: Any
    steps: list[Any]
    predictor: Any
    """What follows `steps`. With them, it is the model without its wrappers."""
    reader: Reader | None
    method: str
    """The `response_method`, with "auto" resolved."""
    scale: str
    outputs: Outputs
    predict_columns: "_Checked"
    """All the model's columns on this scale, before `outputs` chooses among them."""
    observed: dict[str, Any]
    """What calling the model has shown. With this, the response can be made again without rows."""

    @classmethod
    def of(
        cls,
        model: Any,
        sample: Table,
        *,
        method: str = "auto",
        output: Any = None,
        prefer_additive: bool = False,
        target_names: Sequence[Any] | None = None,
        use: Use = "scores",
        observed: dict[str, Any] | None = None,
    ) -> Self:
        """`model` comes from `as_model`, and `sample` is a row or two that it can predict."""
        check_option("response_method", method, ["auto", "raw", *_SCALES])
        use = "labels" if method == "predict" and use == "scores" else use
        steps, predictor = unwrap(model, use)
        reader = find_reader(predictor, use)
        margin_scale = reader and reader.scale
        prefer_additive = prefer_additive and reader is not None and reader.is_margin_default
        method = _choose_method(model, margin_scale, method, prefer_additive)
        seen = dict(observed or {})
        if not seen:
            seen["classes"], seen["predicts_labels"] = _target_classes(model, predictor, sample)
            seen["widest_table"] = widest_table(model, sample)
        # The scores of clusterers and outlier detectors are plain numbers.
        classes = seen["classes"] if hasattr(predictor, "classes_") or method == "predict" else []
        gives_labels = seen["predicts_labels"] and method == "predict"
        function = Chain(steps, reader.margin) if method == "raw" else getattr(model, method)
        predict = _Checked(function, classes if gives_labels else [], seen["widest_table"])
        n_columns = seen["n_columns"] = seen.get("n_columns") or predict(sample.native).shape[1]

        scale = _SCALES.get(method, "")
        if reader and method in reader.method_scales:
            scale = reader.method_scales[method]
        elif margin_scale and (method == "raw" or (method == "decision_function" and classes)):
            scale = margin_scale
        elif classes and method == "predict":
            scale = "predicted class" if gives_labels else "score"

        if method == "predict_proba" and not classes and tags_of(predictor) is None:
            classes = [np.arange(max(n_columns, 2))]  # It classifies, but has no `classes_`.
        is_pairwise = getattr(predictor, "decision_function_shape", None) == "ovo"
        if is_pairwise and method == "decision_function" and n_columns > 1:
            classes, target_names = [], class_pairs(classes[0])
        if classes:
            sums_to_one = scale in ("predicted class", "probability")
            outputs = Outputs.of_classifier(
                classes, n_columns, target_names, output, sums_to_one=sums_to_one
            )
        else:
            outputs = Outputs.of_regressor(n_columns, target_names, output)
        return cls(model, steps, predictor, reader, method, scale, outputs, predict, seen)

    def __call__(self, X: Rows) -> Array:
        predictions = self.predict_columns(X)
        if predictions.shape[1] != self.outputs.n_columns:
            raise ValueError(
                f"The model returned {predictions.shape[1]} columns, but "
                f"{self.outputs.n_columns} before. Its output's shape must not depend on the rows."
            )
        return self.outputs(predictions)

    @property
    def n_outputs(self) -> int:
        return len(self.outputs)

    def after_link(self, X: Rows, margins: Array) -> tuple[Array | None, str | None]:
        """The probabilities or target values that `margins = self(X)` stand for, and their scale.

        Both are None if this response is no margin, or if the model does not convert it.
        """
        reader, chosen = self.reader, self.outputs.chosen
        if reader is None or self.scale != reader.scale or self.scale in METHOD_OF_SCALE:
            return None, None
        if hasattr(self.predictor, "predict_proba"):
            scale = reader.method_scales.get("predict_proba", "probability")
        else:
            scale = "probability" if self.scale == "log-odds" else "prediction"
        if scale not in METHOD_OF_SCALE or hasattr(self.predictor, "score_samples"):
            return None, None
        columns, signs = [each.column for each in chosen], np.array([each.sign for each in chosen])
        # A class's probability depends on the margins of the classes that are not explained too.
        is_complete = columns == list(range(self.outputs.n_columns))
        every = margins * signs if is_complete else self.predict_columns(X)
        with np.errstate(over="ignore"):
            linked = reader.after_link(every)
        if linked is not None and every.shape[1] == 1:  # A binary classifier gives both classes.
            linked = linked[:, -1:]
        if linked is None or linked.shape != every.shape:
            return None, None
        return np.where(signs > 0, linked[:, columns], 1 - linked[:, columns]), scale

    def after_steps(self, count: int) -> Self:
        """The same response, as a function of what the model's first `count` steps make."""
        reader, method, rest = self.reader, self.method, self.steps[count:]
        last = reader.margin if reader and method == "raw" else getattr(self.predictor, method)
        checked = replace(self.predict_columns, function=Chain(rest, last))
        return replace(self, steps=rest, predict_columns=checked)


def predict_in_batches(predict: Callable[[Rows], Any], X: Rows, width: int = 1) -> Array:
    """`predict(X)`, where that has an entry for each row, and makes tables of up to this width."""
    size = min(batch_size(width), MAX_BATCH_ROWS)
    if (n_rows := _shape(X)[0]) <= size:
        return predict(X)
    by_position: Any = getattr(X, "iloc", X)
    return in_batches(lambda rows: np.asarray(predict(by_position[rows])), n_rows, size)


def _shape(X: Rows) -> tuple[int, ...]:
    return (len(X),) if isinstance(X, list) else X.shape  # A model of texts may take a list.


def widest_table(model: Any, sample: Table) -> int:
    """The most dense columns that any part of a model takes, or makes as a kernel matrix."""
    widths = {1}
    for part in nested_models(model):
        attributes = getattr(part, "__dict__", {})
        kernel_rows = attributes.get("X_fit_", attributes.get("X_train_"))
        widths.add(getattr(kernel_rows, "shape", [1])[0])
        with suppress(Exception):  # It may be a property, which fails for an unfitted parameter.
            widths.add(int(part.n_features_in_))
    if batch_size(max(widths)) < MAX_BATCH_ROWS:  # A sparse table's width says nothing of its size.
        steps = unwrap(model)[0]
        tables = accumulate(
            steps, lambda X, step: step.transform(X), initial=spare_copy(sample.native)
        )
        widths -= {X.shape[1] for X in tables if sparse.issparse(X)} - {1}
    return int(max(widths))


def _choose_method(model: Any, margin_scale: str | None, method: str, prefer_additive: bool) -> str:
    available = [name for name in _SCALES if hasattr(model, name)]
    if margin_scale and (method == "raw" or (method == "auto" and prefer_additive)):
        # Where the margin is what the model predicts, ask the model itself.
        return METHOD_OF_SCALE.get(margin_scale, "raw")
    if method == "auto":
        return available[0]
    if method == "raw" and "decision_function" in available:
        return "decision_function"
    if method == "raw" and available == ["predict"] and not hasattr(model, "classes_"):
        return "predict"
    if method not in available:
        name = "A function" if isinstance(model, FunctionModel) else type(model).__name__
        raise ValueError(
            f"{name} has no response_method={method!r}. Choose 'auto' or one of {available}."
        )
    return method


def _target_classes(model: Any, predictor: Any, sample: Table) -> tuple[list[Array], bool]:
    """Each target's class labels, if there are any, and whether `predict` returns such labels."""
    classes = getattr(predictor, "classes_", None)
    if classes is None or len(classes) == 0:
        found = unsupervised_classes(predictor)
        return found, bool(found)
    if isinstance(classes[0], np.ndarray | list):
        return [np.asarray(labels) for labels in classes], True
    if not hasattr(model, "predict"):
        return [np.asarray(classes)], False
    predicted = np.asarray(_call_model(model.predict, sample.native))
    if are_margins(predicted, classes):
        return [np.asarray(classes)], False
    n_targets = predicted.size // len(sample)
    return [np.arange(2)] * n_targets if n_targets > 1 else [np.asarray(classes)], True


def _call_model(function: Callable[[Rows], Any], X: Rows) -> Any:
    try:
        return function(X if isinstance(function, Chain) and function.steps else spare_copy(X))
    except Exception as error:
        error.add_note(
            f"The model raised this for a {type(X).__name__} of shape {_shape(X)}. Explainers ask "
            "it about batches of rows, which may mix the values of different rows."
        )
        raise


@dataclass(frozen=True)
class _Checked:
    """Calls a model in batches, and gives its result as finite floats (n_rows, n_columns)."""

    function: Callable[[Rows], Any]
    classes: list[Array]
    """If there are any, the function returns labels, which become one indicator per class."""
    widest_table: int

    def __call__(self, X: Rows) -> Array:
        return predict_in_batches(self._predict, X, self.widest_table)

    def _predict(self, X: Rows) -> Array:
        n_rows = _shape(X)[0]
        result = _call_model(self.function, X)
        if isinstance(result, list) and result and np.ndim(result[0]) == 2:
            result = np.hstack(result)
        elif hasattr(result, "detach"):
            result = result.detach().cpu()
        result = np.asarray(result)
        if result.ndim not in (1, 2) or len(result) != n_rows or not result.size:
            raise ValueError(
                f"The model returned shape {result.shape} for {n_rows} rows. It must return "
                "shape (n_rows,) or (n_rows, n_outputs)."
            )
        result = result.reshape(n_rows, -1)
        if self.classes:
            result = np.hstack([result[:, [t]] == labels for t, labels in enumerate(self.classes)])
        try:
            numbers = result.astype(np.float64, copy=False)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The model returned {result[0, 0]!r}, but only numbers can be explained. "
                "Let it return scores or probabilities."
            ) from error
        return check_finite(numbers)
