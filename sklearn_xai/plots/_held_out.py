"""Reading what the performance plots are given as held-out predictions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from sklearn_xai._data.validation import as_weights
from sklearn_xai._results.predictions import HeldOutPredictions
from sklearn_xai._utils.types import Array
from sklearn_xai.plots._style import PALETTE

Needs = Literal["scores", "probabilities", "decisions", "values"]
"""What a plot reads. "decisions" are probabilities or predicted labels; "values" a regressor's."""
_UNNAMED = "model"


def read_held_out(
    result: Any, predictions: Any, needs: Needs, output: Any, sample_weight: Any
) -> HeldOutPredictions:
    """A comparison's predictions, or the same for true values and arrays of predictions."""
    held_out = getattr(result, "predictions_", result)
    if not isinstance(held_out, HeldOutPredictions):
        if predictions is None:
            raise TypeError(
                "This plot takes a fitted ModelComparison, or the true values and then the "
                f"predictions; got only a {type(result).__name__}. Call fit(X, y) first, or add "
                "the predictions."
            )
        return _from_arrays(result, predictions, needs, output, sample_weight)
    if predictions is not None or sample_weight is not None:
        raise ValueError(
            "A comparison has its own predictions and weights. Pass it alone, and give "
            "sample_weight to its fit."
        )
    if held_out.classes is None and needs != "values":
        raise ValueError("This plot is for classifiers. For regressors, use plots.residuals.")
    if held_out.classes is not None and needs == "values":
        raise ValueError("This plot is for regressors. For classifiers, use plots.calibration.")
    if output is None:
        return held_out
    return replace(held_out, output=_find(output, held_out.classes or [], "output"))


def choose_model(result: Any, held_out: HeldOutPredictions, model: Any) -> Any:
    """The name of the one model to draw: by default a comparison's best, or else the first."""
    names = list(held_out.predictions)
    if model is None:
        return getattr(result, "best_model_", names[0])
    return names[_find(model, names, "model")]


def model_color(held_out: HeldOutPredictions, model: str) -> str:
    return PALETTE[list(held_out.predictions).index(model) % len(PALETTE)]


def describe_source(held_out: HeldOutPredictions, model: Any = _UNNAMED) -> str:
    """A fact for a plot's note: the one model that it shows, and how many folds it pools."""
    facts = [] if model == _UNNAMED else [str(model)]
    if (n_folds := np.count_nonzero(np.bincount(held_out.folds))) > 1:
        facts.append(f"held-out rows of {n_folds} folds, pooled")
    return "; ".join(facts)


def _find(label: Any, labels: list[Any], parameter: str) -> int:
    if isinstance(label, np.ndarray) or label not in labels:
        raise ValueError(f"{parameter} must be one of {labels[:30]}; got {label!r}.")
    return labels.index(label)


def _from_arrays(
    y_true: Any, predictions: Any, needs: Needs, output: Any, sample_weight: Any
) -> HeldOutPredictions:
    y = _without_single_column(y_true)
    if y.ndim != 1 or not len(y) or pd.isna(y).any():
        raise ValueError(
            "The true values must be one column with a value in every row. Choose one target, "
            "and drop the rows that lack it."
        )
    given = predictions if isinstance(predictions, Mapping) else {_UNNAMED: predictions}
    arrays = {name: _without_single_column(values) for name, values in given.items()}
    if not arrays:
        raise ValueError("predictions is empty. Give a dict from model name to predictions.")
    for name, array in arrays.items():
        if array.shape[:1] != y.shape or array.ndim > 1 + (needs != "values"):
            raise ValueError(
                f"There are {len(y)} true values, but the predictions of {name!r} have the shape "
                f"{array.shape}. Give one prediction of one target for each row."
            )
    classes, position = None, 0
    if needs == "values":
        y = _numbers(y, "The true values")
        arrays = {n: _numbers(a, f"The predictions of {n!r}")[:, None] for n, a in arrays.items()}
    else:
        y, classes, position, arrays = _by_class(y, arrays, needs, output)
    weights, name = as_weights(sample_weight, len(y)), getattr(y_true, "name", None)
    return HeldOutPredictions(
        rows=np.arange(len(y)),
        folds=np.zeros(len(y), dtype=np.intp),
        weights=np.ones(len(y)) if weights is None else weights,
        y=y,
        predictions=arrays,
        classes=classes,
        output=position,
        target_name=name if name and isinstance(name, str) else None,
    )


def _by_class(
    y: Array, arrays: dict[str, Array], needs: Needs, output: Any
) -> tuple[Array, list[Any], int, dict[str, Array]]:
    """Each row's class, the classes, the positive one, and predictions with a column per class."""
    if _has_fractions(y):
        raise ValueError(
            "The true values are not classes. Give them before the predictions; or, for a "
            "regressor, use plots.residuals."
        )
    labelled = [name for name in arrays if needs == "decisions" and _are_labels(arrays[name], y)]
    labels = [arrays[name] for name in labelled]
    codes, found = pd.factorize(np.concatenate([y, *labels], dtype=object) if labels else y, True)
    codes, classes = codes[: len(y)], found.tolist()
    if len({isinstance(label, str) for label in classes}) > 1:
        raise ValueError(
            "Some classes are text and others are not. Give the true and the predicted classes "
            "the same labels, or give probabilities."
        )
    position = len(classes) - 1 if output is None else _find(output, classes, "output")
    columns = {}
    for name, array in arrays.items():
        if name in labelled:
            columns[name] = array.astype(object)[:, None] == np.array(classes, dtype=object)
            continue
        scores = _numbers(array, f"The predictions of {name!r}")
        if needs != "scores" and not -1e-6 <= scores.min() <= scores.max() <= 1 + 1e-6:
            raise ValueError(
                f"The predictions of {name!r} are not all from 0 to 1. Give probabilities, as "
                "from predict_proba."
            )
        is_clear = len(classes) == 2 or (output is not None and needs != "decisions")
        if scores.ndim == 1 and is_clear:
            is_positive = np.arange(len(classes)) == position
            scores = np.where(is_positive, scores[:, None], 1 - scores[:, None])
        if scores.shape[1:] != (len(classes),):
            raise ValueError(
                f"The true values have {len(classes)} classes, but the predictions of {name!r} "
                f"have the shape {scores.shape}. Give a column for each of these classes in sorted "
                "order, or name one class as output and give its column."
            )
        columns[name] = scores
    return codes, classes, position, columns


def _has_fractions(array: Array) -> bool:
    return array.dtype.kind == "f" and bool((array != np.round(array)).any())


def _are_labels(array: Array, y: Array) -> bool:
    """Whether predictions are classes. Floats may also be probabilities that are all 0 or 1."""
    if array.ndim > 1 or pd.isna(array).any() or _has_fractions(array):
        return False
    return array.dtype.kind != "f" or set(pd.unique(array)) <= set(pd.unique(y))


def _without_single_column(values: Any) -> Array:
    array = np.asarray(values)
    return array[:, 0] if array.shape[1:] == (1,) else array


def _numbers(array: Array, subject: str) -> Array:
    try:
        numbers = array.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        numbers = np.full(1, np.nan)
    if not np.isfinite(numbers).all():
        raise ValueError(
            f"{subject} must be finite numbers. Drop the rows that lack one; and for a "
            "classifier, give predict_proba's output and not labels."
        )
    return numbers
