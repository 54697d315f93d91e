"""Exact Shapley values of the words of a text, for a linear model on a bag of words.

A term j that is shown k times has the entry x_j(k). Without a norm, the margin is A = Σ w_j x_j,
so a term's occurrences share w_j x_j evenly. With a norm it is A / Q^a, where Q = Σ |x_j|^(1/a),
and a is 1/2 for "l2" and 1 for "l1". The identity

    Q^(-a) = ∫ exp(a y - exp(y) Q) dy / Γ(a)

turns that into a sum of products with one factor for each term. A token's Shapley value is its mean
effect when each other token is shown with the chance t, averaged over t from 0 to 1. The terms'
counts are then independent, so the mean of a product is the product of the means. Both integrals
are smooth, and quadrature gives them to about ten digits.
"""

from dataclasses import dataclass
from math import gamma
from typing import Self

import numpy as np
from scipy.special import gammaln

from sklearn_xai._utils.batches import CACHE_CELLS, batch_size, batches
from sklearn_xai._utils.quadrature import gauss_legendre
from sklearn_xai._utils.types import Array
from sklearn_xai.text._counts import TermCounts
from sklearn_xai.text._vectorizer import Vectorizer

_STEP = 0.35
_POINTS_PER_PANEL = 10


@dataclass(frozen=True, eq=False)
class LinearBag:
    """The margin of one text, less that of the text without its tokens."""

    vectorizer: Vectorizer
    tokens: Array
    """Whether each token has a column."""
    term_of: Array
    """For each of those tokens, the position of its column in `columns`."""
    columns: Array
    weights: Array
    """(n_terms, K)."""

    @classmethod
    def of(cls, counts: TermCounts, coefficients: Array) -> Self | None:
        """None if the tokens are not each one term, or if hashed terms could cancel."""
        if (terms := counts.single_terms()) is None:
            return None
        vectorizer, tokens = counts.vectorizer, np.array([term is not None for term in terms])
        found, signs = vectorizer.columns([term for term in terms if term is not None])
        tokens[tokens] = found >= 0
        found, signs = found[found >= 0], signs[found >= 0]
        columns, first, term_of = np.unique(found, return_index=True, return_inverse=True)
        if vectorizer.step.binary:
            signs = np.ones(len(signs))
        if (signs != signs[first][term_of]).any():
            return None
        return cls(vectorizer, tokens, term_of, columns, coefficients[columns] * signs[first, None])

    def predict(self, masks: Array) -> Array:
        """The margins (n_masks, K), by which this is checked against the model."""
        n_terms = len(self.columns)
        counts = [np.bincount(self.term_of, mask[self.tokens], n_terms) for mask in masks]
        return self.vectorizer.dense_rows(np.array(counts), self.columns) @ self.weights

    def shapley_values(self) -> Array:
        """(n_tokens, K)."""
        counts = np.bincount(self.term_of)
        if self.vectorizer.norm is None or not len(counts):
            entries = self.vectorizer.weigh_dense(counts, self.columns)
            by_term = (entries / counts)[:, None] * self.weights
        else:
            by_term = self._normalised(counts)
        values = np.zeros((len(self.tokens), self.weights.shape[1]))
        values[self.tokens] = by_term[self.term_of]
        return values

    @property
    def _power(self) -> int:
        return 1 if self.vectorizer.norm == "l1" else 2

    def _normalised(self, counts: Array) -> Array:
        """The value of one occurrence of each term, (n_terms, K)."""
        t, t_weights = _chances(int(counts.sum()))
        weigh = self.vectorizer.weigh_dense
        groups = []  # The terms that occur equally often, their entries, and the others' counts.
        for count in np.unique(counts).tolist():
            terms = np.flatnonzero(counts == count)
            shown = np.tile(np.arange(count + 1), (len(terms), 1))
            entries = weigh(shown, self.columns[terms, None])
            groups.append((terms, entries[:, None], _binomial(count - 1, t)))
        most = np.sum(weigh(counts, self.columns) ** self._power)
        least = weigh(np.ones(len(counts)), self.columns).min() ** self._power
        rates, rate_weights = _rates(least or 1e-6, most or 1.0, 1 / self._power)

        values = np.zeros(self.weights.shape)
        for block in batches(len(rates), batch_size(len(counts) * len(t), CACHE_CELLS)):
            # A term's factor is g = exp(-rate |x|^power), or h = x g where it is the one of A.
            # These are their means with one occurrence hidden, and what showing it adds.
            hidden, gains = np.empty((2, 2, len(counts), len(rates[block]), len(t)))
            for terms, entries, chances in groups:
                factor = np.exp(-rates[block, None] * entries**self._power)
                both = np.stack([factor, entries * factor])
                hidden[:, terms] = np.tensordot(both[..., :-1], chances, 1)
                gains[:, terms] = np.tensordot(np.diff(both), chances, 1)
            g, h = hidden + t * gains
            np.maximum(g, 1e-150, out=g)
            product = (g.prod(axis=0) * rate_weights[block, None] * t_weights).ravel()
            h, g_gain, h_gain = (part.reshape(len(counts), -1) for part in (h / g, *(gains / g)))
            values += self.weights * ((h_gain - g_gain * h) @ product)[:, None]
            values += g_gain @ (product[:, None] * (h.T @ self.weights))
        return values


def _binomial(n: int, chances: Array) -> Array:
    """The probabilities of 0 to n successes, (n + 1, n_chances)."""
    k = np.arange(n + 1)[:, None]
    ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return np.exp(ways + k * np.log(chances) + (n - k) * np.log1p(-chances))


def _chances(n_tokens: int) -> tuple[Array, Array]:
    """Quadrature over t. A long text's integrand changes on every scale down to 1 / n_tokens."""
    n_panels = int(np.ceil(np.log(n_tokens) / np.log(3)))
    if n_tokens <= 2 * max(n_panels, 1) * _POINTS_PER_PANEL:
        return gauss_legendre((n_tokens + 1) // 2)
    points, weights = gauss_legendre(_POINTS_PER_PANEL)
    edges = np.append(0, 3.0 ** np.arange(1 - n_panels, 1))
    widths = np.diff(edges)[:, None]
    return (edges[:-1, None] + widths * points).ravel(), (widths * weights).ravel()


def _rates(least: float, most: float, exponent: float) -> tuple[Array, Array]:
    """Rates and weights with Σ weight exp(-rate Q) = Q^(-exponent), for Q from `least` to `most`.

    This is the trapezoidal rule after y = u - exp(-u), which shortens the long left tail.
    """
    u = np.arange(-4.2, np.log(30 * most / least) + _STEP, _STEP)
    rates = np.exp(u - np.exp(-u)) / most
    return rates, _STEP * (1 + np.exp(-u)) * rates**exponent / gamma(exponent)
