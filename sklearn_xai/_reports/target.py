"""The target of a comparison: what kind it is, and which class or column is explained."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._models.outputs import Outputs
from sklearn_xai._models.registry import find_reader, unwrap
from sklearn_xai._models.wrappers import as_model, needs_fit, tags_of
from sklearn_xai._utils.types import Array

_LEAST_SHARE = 0.01
"""Of many classes, a rarer one is not explained by default."""
_TIME_NAME = re.compile("^t$|time|duration|tenure|surv|day|week|month|year", re.IGNORECASE)
_EVENT_NAME = re.compile("^e$|event|cens|status|observed|dea(d|th)|died", re.IGNORECASE)
_ELSEWHERE = "Use SHAPExplainer on each model, or PermutationImportance with a scorer of your own."


@dataclass(frozen=True)
class Target:
    """The explained column of `y`, in the form that scores, checks and plots read."""

    values: Array
    """Each row's number, or the position of its class in `classes`."""
    classes: list[Any] | None
    """None for a regression. One of several targets has two: all other labels, and its own."""
    positive: int
    """The position of the explained class; 0 for a regression."""
    output: Any
    """The `output=` that makes an explainer explain it."""
    name: str | None
    is_alone: bool
    """Whether `y` has no other column."""

    @classmethod
    def of(cls, data: TrainingSet, output: Any, known_classes: list[Any] | None) -> Self:
        """Check `y` and `output`. `known_classes` are those of fitted classifiers, or else empty.

        They are None for regressors.
        """
        y = np.asarray(data.y)
        if y.dtype.names:
            raise ValueError(
                f"y has the fields {y.dtype.names}, as survival times do, but a comparison needs "
                f"a class or a number for each row. {_ELSEWHERE}"
            )
        if n_missing := np.count_nonzero(pd.isna(y)):
            raise ValueError(f"y lacks {n_missing:,} values. Drop the rows that have no target.")
        y = y.reshape(len(y), -1)
        if output is None and _is_time_and_event(y, data.target_names or []):
            raise ValueError(
                f"y has the columns {data.target_names}, which look like survival times. A "
                f"comparison cannot allow for censoring. {_ELSEWHERE} If they are two ordinary "
                "targets, name one as output."
            )
        if y.shape[1] == 1 and known_classes is not None:
            _check_labels(y[:, 0], known_classes)
            return cls.of_labels(y[:, 0], output, known_classes, data.target_name)

        output = 0 if output is None else output
        has_label = known_classes is not None and isinstance(output, tuple) and len(output) == 2
        names = data.target_names or ([data.target_name] if data.target_name else None)
        chosen = Outputs.of_regressor(y.shape[1], names, output[0] if has_label else output).chosen
        column, name = y[:, chosen[0].column], str(chosen[0].name) if names else None
        if known_classes is None:
            return cls(_as_numbers(column), None, 0, chosen[0].column, name, y.shape[1] == 1)
        labels = np.unique(column).tolist()
        if not has_label and len(labels) > 2:
            raise ValueError("A comparison shows one class. Name it: output=(target, label).")
        label = output[1] if has_label else labels[-1]
        return cls((column == label).astype(np.intp), ["other", label], 1, output, name, False)

    @classmethod
    def of_labels(cls, y: Array, output: Any, known: list[Any], name: str | None) -> Self:
        """The target for one column of class labels."""
        codes, labels = pd.factorize(y, sort=True)
        labels = labels.tolist()
        if known and not set(labels) & set(known):
            raise ValueError(
                f"y has labels such as {labels[:3]}, but the models predict {known[:3]}. Pass y "
                "as it was coded for training."
            )
        classes = known + [label for label in labels if label not in known]
        if output is None:
            shares = dict(zip(labels, np.bincount(codes) / len(codes), strict=True))
            candidates = known or labels
            common = [label for label in candidates if shares.get(label, 0) >= _LEAST_SHARE]
            output = (common if common and len(classes) > 2 else candidates)[-1]
        if output not in classes:
            raise ValueError(f"output must be one of the classes {classes}; got {output!r}.")
        positions = np.array([classes.index(label) for label in labels])
        return cls(positions[codes], classes, classes.index(output), output, name, True)

    @property
    def is_multiclass(self) -> bool:
        return len(self.classes or ()) > 2

    def aligned(self, model: Any, outputs: Array) -> Array:
        """A model's `predict_proba` or `predict` with a column for each class, or else with one.

        Of several targets, `outputs` holds the explained one only. A class that the model has not
        seen gets a probability of zero.
        """
        outputs = np.reshape(outputs, (len(outputs), -1))
        if self.classes is None:
            return outputs
        seen = np.asarray(model.classes_).tolist() if self.is_alone else self.classes
        if outputs.shape[1] < len(seen):
            outputs = np.hstack([1 - outputs, outputs])
        probabilities = np.zeros((len(outputs), len(self.classes)), dtype=outputs.dtype)
        probabilities[:, [self.classes.index(label) for label in seen]] = outputs
        return probabilities


def _is_time_and_event(y: Array, names: Any) -> bool:
    """Whether two columns are named as a duration and a flag that says how it ended."""
    return len(names) == 2 and any(
        _TIME_NAME.search(str(names[1 - flag]))
        and _EVENT_NAME.search(str(names[flag]))
        and len(set(y[:, flag])) == 2
        for flag in (0, 1)
    )


def _check_labels(y: Array, known: list[Any]) -> None:
    """Refuse a column on which no classifier can be trained. Fitted ones have `known` classes."""
    if known:
        return
    labels = pd.Series(pd.unique(y)).infer_objects()
    if labels.dtype.kind == "f" and (labels % 1).any():
        raise ValueError(
            "The models are classifiers, but y holds continuous numbers. Compare regressors, or "
            "cut y into classes."
        )
    if len(labels) < 2:
        raise ValueError("y has only one class. Give rows of at least two.")


def _as_numbers(column: Array) -> Array:
    numbers = pd.Series(column).infer_objects()
    if numbers.dtype.kind not in "biuf" or not np.isfinite(numbers).all():
        raise ValueError(
            "The models are regressors, so y must hold finite numbers. Convert text, dates or "
            "durations to numbers, or compare classifiers."
        )
    return numbers.to_numpy(dtype=np.float64)


def check_tasks(models: Mapping[str, Any], has_scoring: bool) -> None:
    """Refuse models whose predictions are not estimates of `y`, before any is trained."""
    for name, model in models.items():
        objective, task = _objective(model), None
        if hasattr(model, "predict_survival_function") or re.search("survival|cox", objective):
            task = "models survival times"
        elif getattr(tags_of(model), "estimator_type", None) in ("clusterer", "outlier_detector"):
            task = "is unsupervised"
        elif not has_scoring and "rank" in objective:
            task = "ranks rows"
        if task:
            raise ValueError(
                f"The model {name!r} {task}, but a comparison needs classifiers or regressors. "
                + _ELSEWHERE
            )


def _objective(model: Any) -> str:
    """The names of the loss functions and the classes inside a model, in lower case."""
    parameters = model.get_params() if hasattr(model, "get_params") else {}
    parts = [type(part).__name__ for part in (model, *parameters.values())]
    names = [part for part in parts if part.endswith("Ranker")]
    names += [
        value
        for key, value in parameters.items()
        if isinstance(value, str) and key.endswith(("objective", "loss_function"))
    ]
    if not needs_fit(model):
        names.append(getattr(find_reader(unwrap(as_model(model))[1], "splits"), "objective", ""))
    return " ".join(names).lower()
