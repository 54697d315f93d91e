"""Several models' predictions of the same held-out rows, beside the true outcomes."""

from dataclasses import dataclass
from typing import Any

from sklearn_xai._utils.storage import exported_by
from sklearn_xai._utils.types import Array


@exported_by("sklearn_xai")
@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    """What each model predicted for the rows that it was not trained on.

    A row that several folds hold out appears once for each of them.

    Attributes
    ----------
    rows : array of shape (n_predictions,)
        The position in `X` of each held-out row.
    folds : array of shape (n_predictions,)
        The number of the fold that held it out.
    weights : array of shape (n_predictions,)
        Its sample weight, or 1.
    y : array of shape (n_predictions,)
        Its true value, or the position of its true class in `classes`.
    predictions : dict of arrays of shape (n_predictions, n_outputs)
        Each model's probability of each class, or its predicted value in a single column.
    classes : list or None
        The labels of the classes; None for a regression.
    output : int
        The column of `predictions` that is explained: the positive class, or 0 for a regression.
    target_name : str or None
    """

    rows: Array
    folds: Array
    weights: Array
    y: Array
    predictions: dict[str, Array]
    classes: list[Any] | None
    output: int
    target_name: str | None = None
