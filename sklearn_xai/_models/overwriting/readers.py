"""Models that only the overwriting methods can use written out: MLPs, QDA and naive Bayes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_xai._errors import UnsupportedModelError
from sklearn_xai._models.layers import Layers
from sklearn_xai._models.linear import Linear, dense, encode_numbers
from sklearn_xai._models.overwriting.cores.smooth import MAX_CANCELLED
from sklearn_xai._models.quadratic import Quadratic
from sklearn_xai._models.structure import Term
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._trees.links import BothClasses, Link, Posterior, Sigmoid, Softmax
from sklearn_xai._typing import Array, Rows

_MAX_CANCELLING = 1e4
_TOO_NARROW = "a class is so narrow that the terms would cancel"

Parsed = tuple[list[Term], Link | None]


def read_predictor(model: Any, method: str, n_columns: int) -> Parsed:
    """A subclass is not read: it may have replaced the private methods that do the work."""
    kind = type(model)
    reader = _READERS.get((kind.__name__, method))
    if reader is None or not kind.__module__.startswith("sklearn."):
        raise UnsupportedModelError(f"the {method} of {kind.__name__} has no reader")
    return reader(model, method, np.arange(n_columns))


def _read_perceptron(model: Any, method: str, columns: Array) -> Parsed:
    weights, biases, activation = list(model.coefs_), list(model.intercepts_), model.activation
    if activation == "logistic":  # It is (1 + tanh(x / 2)) / 2, which is far quicker.
        activation = "tanh"
        for i in range(len(weights) - 1):
            weights[i], biases[i] = weights[i] / 2, biases[i] / 2
            weights[i + 1] = weights[i + 1] / 2
            biases[i + 1] = biases[i + 1] + weights[i + 1].sum(axis=0)
    weights[0], biases[0] = dense(weights[0]), dense(biases[0])
    sigmoid = BothClasses(Sigmoid()) if model.n_outputs_ == 1 else Sigmoid()
    links: dict[str, Link] = {"exp": np.exp, "softmax": Softmax(), "logistic": sigmoid}
    core = Layers.of(weights, biases, activation) if biases[1:] else Linear(weights[0], biases[0])
    return _term(core, columns), links.get(model.out_activation_)


def _read_discriminant(model: Any, method: str, columns: Array) -> Parsed:
    if len({len(scaling) for scaling in model.scalings_}) > 1:
        raise UnsupportedModelError("a class has fewer rows than there are columns")
    variances = dense(model.scalings_)[:, None]
    whiteners = dense(model.rotations_) / np.sqrt(variances)
    means = dense(model.means_)
    spreads = (np.square(model.rotations_) * variances).sum(axis=2).max(axis=0) + means.var(axis=0)
    if not (spreads * np.square(whiteners).sum(axis=2) < MAX_CANCELLED).all():
        raise UnsupportedModelError(_TOO_NARROW)
    constants = np.log(model.priors_) - np.log(variances).sum(axis=(1, 2)) / 2
    core = Quadratic(whiteners, -means[:, None] @ whiteners, constants, means.mean(axis=0))
    (term,) = _term(core, columns)
    if method == "predict_proba":
        return [term], Softmax()
    return [term.mapped(np.diff(term.outputs)) if len(constants) == 2 else term], None


def _read_gaussian_bayes(model: Any, method: str, columns: Array) -> Parsed:
    """The log-likelihood is linear in the columns and their squares."""
    centre, variances = dense(model.theta_).mean(axis=0), dense(model.var_)
    means = model.theta_ - centre
    if not (np.square(means) < _MAX_CANCELLING * variances).all():
        raise UnsupportedModelError(_TOO_NARROW)
    constants = np.square(means) / variances + np.log(2 * np.pi * variances)
    intercept = np.log(model.class_prior_) - constants.sum(axis=1) / 2
    core = Linear(np.hstack([means / variances, -0.5 / variances]).T.copy(), intercept)
    return _term(core, np.tile(columns, 2), _WithSquares(centre)), Posterior()


def _read_multinomial_bayes(model: Any, method: str, columns: Array) -> Parsed:
    core = Linear(dense(model.feature_log_prob_).T.copy(), dense(model.class_log_prior_))
    return _term(core, columns), Posterior()


def _term(core: Any, sources: Array, encode: Callable[[Rows], Rows] = encode_numbers) -> list[Term]:
    numbers = [core.intercept, *([core.coefficients] if isinstance(core, Linear) else [])]
    if not all(np.isfinite(array).all() for array in numbers):
        raise UnsupportedModelError("it rules a class out, with a margin of minus infinity")
    return [Term(core, Chain([], encode), sources, np.eye(len(core.intercept)))]


@dataclass(frozen=True)
class _WithSquares:
    centre: Array

    def __call__(self, X: Rows) -> Array:
        numbers = encode_numbers(X)
        out = np.empty((2, *numbers.shape[::-1]))
        np.square(np.subtract(numbers.T, self.centre[:, None], out=out[0]), out=out[1])
        return out.reshape(2 * len(self.centre), -1).T


_READERS: dict[tuple[str, str], Callable[[Any, str, Array], Parsed]] = {
    ("GaussianNB", "predict_proba"): _read_gaussian_bayes,
    ("MLPClassifier", "predict_proba"): _read_perceptron,
    ("MLPRegressor", "predict"): _read_perceptron,
    ("MultinomialNB", "predict_proba"): _read_multinomial_bayes,
    ("QuadraticDiscriminantAnalysis", "decision_function"): _read_discriminant,
    ("QuadraticDiscriminantAnalysis", "predict_proba"): _read_discriminant,
}
