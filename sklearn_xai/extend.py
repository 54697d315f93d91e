"""Teach the library new steps and models, and write new explainers and value functions."""

from abc import abstractmethod
from typing import Any

import numpy as np

from sklearn_xai._data.table import Table
from sklearn_xai._explainers.base import TabularExplainer
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._explainers.shap.custom import ValueFunction
from sklearn_xai._models.component import Component
from sklearn_xai._models.linear import Linear
from sklearn_xai._models.links import BothClasses, Sigmoid, Softmax
from sklearn_xai._models.reader import Reader
from sklearn_xai._models.registry import register_model, register_step
from sklearn_xai._models.wrappers import spare_copy
from sklearn_xai._utils.types import Array, Rows

__all__ = [
    "BothClasses",
    "Component",
    "Explainer",
    "Linear",
    "Reader",
    "Sigmoid",
    "Softmax",
    "ValueFunction",
    "register_model",
    "register_step",
]


class Explainer(TabularExplainer):
    """The base of a new method for tables. A subclass implements `attribute`.

    It inherits the whole contract: fitting the model, checking the input, scales, groups, the
    background, `explain`, importances and out-of-fold attributions. A subclass with more parameters
    lists these too in its `__init__`, as in scikit-learn.

    Parameters
    ----------
    estimator, response_method, output, feature_groups, cv, n_jobs, random_state, progress
        As in `SHAPExplainer`.
    max_background : "auto", int or None, default="auto"
        The most background rows to use. "auto" is 100, stratified by prediction.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._method = cls.__name__

    def __init__(
        self,
        estimator: Any,
        *,
        response_method: str = "auto",
        output: Any = None,
        feature_groups: Any = None,
        max_background: int | str | None = "auto",
        cv: Any = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.response_method = response_method
        self.output = output
        self.feature_groups = feature_groups
        self.max_background = max_background
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    @abstractmethod
    def attribute(self, X: Rows) -> Array:
        """The attributions of some rows, which are a copy in the container of `background_`.

        Returns
        -------
        ndarray of shape (n_rows, n_groups, n_outputs)
            The features or groups are those of `feature_groups_`, in that order.
        """

    def predict_outputs(self, X: Rows) -> Array:
        """The explained outputs on the chosen scale, of shape (n_rows, n_outputs)."""
        return self._model.on_input_rows(self._conformed(X).native)

    def _learn(self, data: TrainingSet, rng: np.random.Generator) -> None:
        self._choose_background(data, rng)
        self._model.on_input_rows  # noqa: B018

    def _attribute(self, table: Table) -> Array:
        values = np.asarray(self.attribute(spare_copy(table.native)), dtype=np.float64)
        if values.shape != (shape := self._check_size(len(table))):
            raise ValueError(
                f"{type(self).__name__}.attribute returned shape {values.shape}, but rows, "
                f"features and outputs need shape {shape}."
            )
        return values
