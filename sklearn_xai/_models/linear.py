"""Linear models and GLMs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from sklearn_xai._trees.links import BothClasses, Link, Sigmoid, Softmax
from sklearn_xai._trees.readers import is_linear_booster
from sklearn_xai._trees.readers.tables import plain_numbers
from sklearn_xai._trees.readers.xgboost import XGBoostReader
from sklearn_xai._typing import Array, Rows

_MODULES = ("linear_model", "svm", "discriminant_analysis", "cross_decomposition")


@dataclass(frozen=True)
class Linear:
    coefficients: Array
    """(n_columns, n_outputs)."""
    intercept: Array

    def predict(self, encoded: Rows) -> Array:
        return encoded @ self.coefficients + self.intercept

    def take_outputs(self, outputs: Array) -> "Linear":
        return Linear(self.coefficients[:, outputs], self.intercept[outputs])


class LinearReader:
    """A linear model's margin, with the same members as a `TreeReader`."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.is_classifier = hasattr(model, "classes_")
        self.has_log_link = _has_log_link(model)
        self.scale = "log of prediction" if self.has_log_link else "prediction"
        self.link: Link | None = np.exp if self.has_log_link else None
        if self.is_classifier:
            self.scale = "log-odds" if _is_logistic(model) else "decision function"
        if self.scale == "log-odds":
            self.link = BothClasses(Sigmoid()) if len(model.classes_) == 2 else Softmax()

    def margin(self, X: Rows) -> Array:
        if self.is_classifier:
            return self.model.decision_function(X)
        return np.log(self.model.predict(X)) if self.has_log_link else self.model.predict(X)

    def read(self) -> Linear:
        coefficients = _coefficients(self.model)
        origin = model_input(self.model, np.zeros((1, len(coefficients))))
        return Linear(coefficients, np.asarray(self.margin(origin), dtype=np.float64).reshape(-1))

    def encode(self, X: Rows) -> Rows:
        return encode_numbers(X)


class LinearBoosterReader(LinearReader):
    """XGBoost's "gblinear", to whose margin a missing value adds nothing."""

    def __init__(self, model: Any) -> None:
        self._booster = XGBoostReader(model)
        self.scale, self.link = self._booster.scale, self._booster.link

    def margin(self, X: Rows) -> Array:
        return self._booster.margin(X)

    def read(self) -> Linear:
        return Linear(*self._booster.read_linear())

    def encode(self, X: Rows) -> Rows:
        numbers = self._booster.encode(X).astype(np.float64)
        values = numbers.data if sparse.issparse(numbers) else numbers
        values[np.isnan(values)] = 0
        return encode_numbers(numbers)


def find_linear_reader(model: Any) -> LinearReader | None:
    if is_linear_booster(model):
        return LinearBoosterReader(model)
    modules = (kind.__module__.split(".") for kind in type(model).__mro__)
    is_linear_family = any(path[0] == "sklearn" and path[1] in _MODULES for path in modules)
    # A multiclass SVC has coefficients for pairs of classes, and lets them vote.
    votes = hasattr(model, "decision_function_shape") and len(getattr(model, "classes_", ())) > 2
    predicts = hasattr(model, "decision_function") == hasattr(model, "classes_")
    if is_linear_family and hasattr(model, "coef_") and predicts and not votes:
        return LinearReader(model)
    return None


def encode_numbers(X: Rows) -> Rows:
    numbers = plain_numbers(X)  # scikit-learn's check takes far longer than explaining a row.
    if numbers is not None and np.isfinite(numbers).all():
        return numbers.astype(np.float64, copy=False)
    return check_array(X, accept_sparse="csr", dtype=np.float64, input_name="X")


def model_input(model: Any, rows: Array) -> Rows:
    """Rows of our own making, under the column names that the model was trained with."""
    if not hasattr(model, "feature_names_in_"):
        return rows
    import pandas as pd

    return pd.DataFrame(rows, columns=model.feature_names_in_)


def dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, dtype=np.float64)


def _coefficients(model: Any) -> Array:
    return np.atleast_2d(dense(model.coef_)).T.copy()


def _has_log_link(model: Any) -> bool:
    from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor

    if isinstance(model, TweedieRegressor):
        return model.link == "log" or (model.link == "auto" and model.power > 0)
    return isinstance(model, PoissonRegressor | GammaRegressor)


def _is_logistic(model: Any) -> bool:
    return hasattr(model, "predict_log_proba") and (
        getattr(model, "loss", "log_loss") == "log_loss" and not hasattr(model, "kernel")
    )
