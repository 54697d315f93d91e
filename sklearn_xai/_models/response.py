"""A fitted model as a function from rows to the explained outputs, on one scale."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import check_option
from sklearn_xai._models.batches import in_batches
from sklearn_xai._models.linear import LinearReader, find_linear_reader
from sklearn_xai._models.outputs import Outputs, are_margins, class_pairs, unsupervised_classes
from sklearn_xai._models.wrappers import Chain, FunctionModel, spare_copy, tags_of, unwrap
from sklearn_xai._trees.links import scale_of_probabilities
from sklearn_xai._trees.readers import TreeReader, find_reader, is_booster
from sklearn_xai._typing import Array, Rows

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
    method: str
    """The `response_method`, with "auto" resolved."""
    scale: str
    outputs: Outputs
    predict_columns: "_Checked"
    """All the model's columns on this scale, before `outputs` chooses among them."""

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
    ) -> Self:
        """`model` comes from `as_model`; `sample` is a row or two that it can predict."""
        check_option("response_method", method, ["auto", "raw", *_SCALES])
        steps, predictor = unwrap(model)
        reader = margin_reader(predictor)
        method = _resolve(model, reader, method, prefer_additive)
        classes, predicts_labels = _target_classes(model, predictor, sample)
        if not hasattr(predictor, "classes_") and method != "predict":
            classes = []  # The scores of clusterers and outlier detectors are plain numbers.
        gives_labels = predicts_labels and method == "predict"
        function = Chain(steps, reader.margin) if reader and method == "raw" else None
        predict = _Checked(function or getattr(model, method), classes if gives_labels else [])
        n_columns = predict(sample.native).shape[1]

        scale = _SCALES.get(method, "")
        is_margin = method == "decision_function" and not getattr(reader, "sums_in_library", False)
        if reader and (method == "raw" or (is_margin and classes)):
            scale = reader.scale
        elif reader and method == "predict_proba" and is_booster(predictor):
            scale = scale_of_probabilities(reader.link)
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
        return cls(model, method, scale, outputs, predict)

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

    def after_steps(self, count: int) -> "Response":
        """The same response, as a function of what the model's first `count` steps make."""
        steps, predictor = unwrap(self.model)
        reader = margin_reader(predictor)
        last = reader.margin if reader and self.method == "raw" else getattr(predictor, self.method)
        checked = replace(self.predict_columns, function=Chain(steps[count:], last))
        return replace(self, predict_columns=checked)


def margin_reader(predictor: Any) -> TreeReader | LinearReader | None:
    """What knows a final predictor's additive scale, if it has one."""
    return find_reader(predictor) or find_linear_reader(predictor)


def linked_method(model: Any) -> str:
    """The method whose output a margin's link gives."""
    return next(m for m in ("predict_proba", "score_samples", "predict") if hasattr(model, m))


def _resolve(
    model: Any, reader: TreeReader | LinearReader | None, method: str, prefer_additive: bool
) -> str:
    available = [name for name in _SCALES if hasattr(model, name)]
    if reader and (method == "raw" or (method == "auto" and prefer_additive)):
        # Where the margin is what the model predicts, ask the model itself.
        return {"prediction": "predict", "probability": "predict_proba"}.get(reader.scale, "raw")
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
    predicted = np.asarray(_called(model.predict, sample.native))
    if are_margins(predicted, classes):
        return [np.asarray(classes)], False
    n_targets = predicted.size // len(sample)
    return [np.arange(2)] * n_targets if n_targets > 1 else [np.asarray(classes)], True


def _called(function: Callable[[Rows], Any], X: Rows) -> Any:
    try:
        return function(X if isinstance(function, Chain) and function.steps else spare_copy(X))
    except Exception as error:
        error.add_note(
            f"The model raised this for a {type(X).__name__} of shape {X.shape}. Explainers ask "
            "it about batches of rows, which may mix the values of different rows."
        )
        raise


@dataclass(frozen=True)
class _Checked:
    function: Callable[[Rows], Any]
    classes: list[Array]
    """If there are any, the function returns labels, which become one indicator per class."""

    def __call__(self, X: Rows) -> Array:
        return in_batches(self._predict, X)

    def _predict(self, X: Rows) -> Array:
        n_rows = X.shape[0]
        result = _called(self.function, X)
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
        if not np.isfinite(numbers).all():
            n_bad = np.count_nonzero(~np.isfinite(numbers).all(axis=1))
            raise ValueError(
                f"The model returned NaN or infinity for {n_bad} of {n_rows} rows. It must give a "
                "finite number for every row, also for those that mix different rows' values."
            )
        return numbers
