"""Which of a model's output columns are explained, and what they are called."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from sklearn_xai._models.wrappers import tags_of
from sklearn_xai._utils.types import Array


class Output(NamedTuple):
    """`offset + sign * predictions[:, column]`: a negative class may have no column of its own."""

    name: Any
    column: int
    sign: float = 1.0
    offset: float = 0.0
    key: Any = None
    """For a class, the `output=` that picks it."""


@dataclass(frozen=True)
class Outputs:
    """The outputs that are explained, among the `n_columns` that the model's method returns."""

    chosen: Sequence[Output]
    n_columns: int

    def __len__(self) -> int:
        return len(self.chosen)

    def __call__(self, predictions: Array) -> Array:
        """From the model's columns (n, n_columns) to the chosen outputs (n, K)."""
        _, columns, signs, offsets, _ = zip(*self.chosen, strict=True)
        if columns == tuple(range(self.n_columns)) and -1 not in signs:
            return predictions
        return predictions[:, columns] * signs + offsets

    @property
    def names(self) -> list[Any]:
        return [output.name for output in self.chosen]

    @property
    def linear_map(self) -> tuple[Array, Array]:
        """The choice as a matrix, (n_columns, K), and offsets, (K,)."""
        matrix = np.zeros((self.n_columns, len(self)))
        for position, output in enumerate(self.chosen):
            matrix[output.column, position] = output.sign
        return matrix, np.array([output.offset for output in self.chosen])

    @classmethod
    def of_regressor(cls, n_columns: int, names: Sequence[Any] | None, output: Any) -> Self:
        """An output for each column, or only the target that `output` names."""
        names = _target_names(names, n_columns)
        if n_columns == 1 and names == [0]:
            names = ["prediction"]
        columns = range(n_columns) if output is None else [_find_target(output, names)]
        return cls([Output(names[column], column) for column in columns], n_columns)

    @classmethod
    def of_classifier(
        cls,
        classes: Sequence[Array],
        n_columns: int,
        names: Sequence[Any] | None,
        output: Any,
        *,
        sums_to_one: bool,
    ) -> Self:
        """The outputs of a classifier, or only the class or target that `output` names.

        `classes` holds each target's labels. A binary target has one column or two.
        """
        has_both = n_columns == sum(map(len, classes))
        targets: list[list[Output]] = []
        column = 0
        for labels in map(_as_names, classes):
            if len(labels) == 2 and not has_both:
                negative = Output(labels[0], column, -1.0, float(sums_to_one), labels[0])
                targets.append([negative, Output(labels[1], column, key=labels[1])])
            else:
                targets.append([Output(x, column + k, key=x) for k, x in enumerate(labels)])
            column = targets[-1][-1].column + 1
        if column != n_columns:
            raise ValueError(
                f"The model returned {n_columns} columns, which do not match its classes "
                f"{[labels.tolist() for labels in classes]}."
            )
        if len(targets) == 1:
            chosen = _shown(targets[0]) if output is None else [_find_class(output, targets[0])]
            return cls(chosen, n_columns)
        return cls(_of_targets(targets, _target_names(names, len(targets)), output), n_columns)


def check_finite(predictions: Array) -> Array:
    """Return the predictions, or refuse them if any is NaN or infinite."""
    if not np.isfinite(predictions).all():
        n_bad = np.count_nonzero(~np.isfinite(predictions).all(axis=1))
        raise ValueError(
            f"The model returned NaN or infinity for {n_bad} of {len(predictions)} rows. It must "
            "give a finite number for every row, also for those that mix different rows' values."
        )
    return predictions


def class_keys(model: Any) -> list[Any]:
    """Every `output=` that picks one of a fitted model's classes."""
    classes = getattr(model, "classes_", [])
    if len(classes) and isinstance(classes[0], np.ndarray | list):
        return [(target, label) for target, labels in enumerate(classes) for label in labels]
    return list(classes)


def unsupervised_classes(predictor: Any) -> list[Array]:
    """The labels that a clusterer, a mixture or an outlier detector predicts; else none."""
    kind = getattr(tags_of(predictor), "estimator_type", None)
    if kind == "outlier_detector":
        return [np.array([-1, 1])]
    if kind in ("clusterer", "density_estimator"):
        for name in ("cluster_centers_", "weights_"):
            if hasattr(predictor, name):
                return [np.arange(len(getattr(predictor, name)))]
        for name in ("subcluster_labels_", "labels_"):
            if hasattr(predictor, name):
                return [np.unique(getattr(predictor, name))]
    return []


def are_margins(predicted: Array, classes: Any) -> bool:
    """Whether a classifier's `predict` gave no labels, as LightGBM's under a custom objective."""
    return predicted.dtype.kind == "f" and not np.isin(predicted[predicted % 1 != 0], classes).all()


def class_pairs(classes: Array) -> list[str]:
    """The names of a one-versus-one decision function's columns."""
    return [f"{first} vs {second}" for first, second in combinations(classes, 2)]


def _as_names(labels: Array) -> list[Any]:
    """Labels as Python's values, except for times, which NumPy would turn into integers."""
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist()


def _of_targets(targets: list[list[Output]], names: list[Any], output: Any) -> list[Output]:
    """Choose among the classes of several targets, and name each output by its target."""
    if isinstance(output, tuple) and len(output) == 2:
        target = _find_target(output[0], names)
        found = _find_class(output[1], targets[target])
        return [found._replace(name=(names[target], found.name), key=(target, found.name))]
    return [
        shown._replace(
            name=names[t] if len(targets[t]) == 2 else (names[t], shown.name), key=(t, shown.name)
        )
        for t in (range(len(targets)) if output is None else [_find_target(output, names)])
        for shown in _shown(targets[t])
    ]


def _shown(classes: list[Output]) -> list[Output]:
    """The classes that are explained by default: all, or of two only the positive one."""
    return classes[1:] if len(classes) == 2 else classes


def _target_names(names: Sequence[Any] | None, count: int) -> list[Any]:
    """The targets' names if there is one for each, and else their positions."""
    return list(names) if names is not None and len(names) == count else list(range(count))


def _find_target(output: Any, names: list[Any]) -> int:
    if isinstance(output, Integral) and 0 <= int(output) < len(names):
        return int(output)
    if output in names:
        return names.index(output)
    raise ValueError(
        f"output must be a target's position, 0 to {len(names) - 1}, or one of {names}; "
        f"got {output!r}."
    )


def _find_class(output: Any, classes: list[Output]) -> Output:
    labels = [candidate.name for candidate in classes]
    if output not in labels:
        raise ValueError(f"output must be one of the classes {labels}; got {output!r}.")
    return classes[labels.index(output)]
