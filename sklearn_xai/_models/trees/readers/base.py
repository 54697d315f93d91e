"""What the readers of all tree libraries share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from sklearn_xai._models.component import Component
from sklearn_xai._models.reader import Reader
from sklearn_xai._models.trees.component import Trees
from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._utils.types import Array


class TreeReader(Reader, ABC):
    """A fitted tree model, seen as `link(sum of leaves)`.

    Making a reader works also where `read_trees` must refuse, so that the margin and its name do
    not depend on the algorithm. A link gives the columns of `predict_proba`, with several targets'
    side by side.
    """

    has_fast_predict = True
    objective = ""
    """A boosting library's own name for the loss that the model was trained on."""

    @abstractmethod
    def read_trees(self) -> Ensemble:
        """The trees that add up to `margin`. Raises `UnsupportedModelError` if none do."""

    def read(self) -> Component:
        return Trees(self.read_trees())

    def read_splits(self) -> Component:
        return self.read()


def as_columns(prediction: Any) -> Array:
    """A prediction as float64 (n_rows, n_outputs), with several targets' side by side."""
    if isinstance(prediction, list):
        prediction = np.hstack(prediction)
    columns = np.asarray(prediction, dtype=np.float64)
    return columns[:, None] if columns.ndim == 1 else columns
