"""Naive Bayes, whose log-likelihoods are linear in the columns, or in them and their squares."""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_xai._models.linear import Linear
from sklearn_xai._models.links import Posterior
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.reader import Reader, dense, encode_numbers
from sklearn_xai._models.registry import register_model
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError


class _LogLikelihoods(Linear):
    is_quick = False  # The link costs far more than the sums do.

    def __init__(self, by_class: Array, intercept: Array) -> None:
        if not (np.isfinite(by_class).all() and np.isfinite(intercept).all()):
            raise UnsupportedModelError("it rules a class out, with a margin of minus infinity")
        super().__init__(by_class.T.copy(), intercept)


class _MultinomialReader(Reader):
    scale, link = None, Posterior()

    def read(self) -> Linear:
        model = self.model
        return _LogLikelihoods(dense(model.feature_log_prob_), dense(model.class_log_prior_))


class _GaussianReader(Reader):
    scale, link = None, Posterior()

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._centre = dense(model.theta_).mean(axis=0)

    def encode(self, X: Rows) -> Array:
        """The centred columns, and then their squares."""
        numbers = encode_numbers(X)
        out = np.empty((2, *numbers.shape[::-1]))
        np.square(np.subtract(numbers.T, self._centre[:, None], out=out[0]), out=out[1])
        return out.reshape(2 * len(self._centre), -1).T

    def read(self) -> Linear:
        means, variances = self.model.theta_ - self._centre, dense(self.model.var_)
        if not (np.square(means) < 1e4 * variances).all():
            raise UnsupportedModelError("a class has almost no spread in some column")
        constants = np.square(means) / variances + np.log(2 * np.pi * variances)
        intercept = np.log(self.model.class_prior_) - constants.sum(axis=1) / 2
        return _LogLikelihoods(np.hstack([means / variances, -0.5 / variances]), intercept)

    def parse(self, method: str, n_columns: int) -> ParsedModel:
        return replace(super().parse(method, n_columns), sources=np.tile(np.arange(n_columns), 2))


register_model("sklearn.MultinomialNB", _MultinomialReader)
register_model("sklearn.GaussianNB", _GaussianReader)
