"""Combining the estimates from the parts of a row's plan into values and standard errors.

A row's Shapley values are the weighted mean of those against each reference. The references are
sampled independently, so their variances add. Enumerations and paired designs know their own
variance. Chains do not, so they are kept until the end, when their spread gives it.

A design that favours the strongest players is slightly biased, in the same way for all references.
That part of the error does not average out, so it enters as a correlation between them.
"""

from typing import Any

import numpy as np
from scipy.special import stdtrit

from sklearn_xai._shapley.designs import Chain
from sklearn_xai._shapley.plan import Part, Plan
from sklearn_xai._utils.types import Array

_MIN_REPEATED_REFERENCES = 8
_GRADED_CORRELATION = 0.01
"""Measured against exact values of trees and RBF machines, where it is mostly from 0 to 0.02."""


class Tally:
    """Adds to one row's `values` and `variances`, part by part."""

    def __init__(self, plan: Plan, weights: Array, values: Array, variances: Array) -> None:
        self.plan, self.weights, self.values, self.variances = plan, weights, values, variances
        self._chains: list[tuple[Array, Array, Array]] = []
        self._summed_errors = np.zeros_like(variances)

    def add(self, part: Part, estimates: Array, variances: Array) -> None:
        """Add a part's weighted estimates, or keep them for `finish` if they are chains."""
        if isinstance(part.design, Chain):
            by_player = np.zeros((2, len(estimates), *self.values.shape))
            by_player[:, np.arange(len(estimates))[:, None], part.players] = estimates, variances
            self._chains.append((part.references, by_player[0], by_player[1]))
            return
        shares = (self.weights / self.plan.repeats)[part.references, None, None]
        if self.values.ndim == 3:  # These are interactions, which are always exact.
            cells = part.players[:, :, None], part.players[:, None, :]
            np.add.at(self.values, cells, shares[..., None] * estimates)
        else:
            np.add.at(self.values, part.players, shares * estimates)
            np.add.at(self.variances, part.players, shares**2 * variances)
            if getattr(part.design, "grade", 0):
                np.add.at(self._summed_errors, part.players, shares * np.sqrt(variances))

    def finish(self, total: Array) -> None:
        """Add the chains, with variances from their spread. The values then sum to `total`."""
        self.variances += _GRADED_CORRELATION * self._summed_errors**2
        if not self._chains:
            return
        references, estimates, bounds = map(np.concatenate, zip(*self._chains, strict=True))
        if self.plan.samples_references:
            self._add_sample(estimates, total)
            return
        starts = np.flatnonzero(np.diff(references, prepend=-1))
        weights, repeats = self.weights[references[starts]], self.plan.repeats[references[starts]]
        means = np.add.reduceat(estimates, starts) / repeats[:, None, None]
        self.values += np.tensordot(weights, means, 1)

        # Only a reference with several chains has a spread. If too few do, use the chains' bounds.
        repeated = repeats > 1
        if not repeated.all() and repeated.sum() < _MIN_REPEATED_REFERENCES:
            self.variances += np.tensordot(np.repeat(weights / repeats, repeats) ** 2, bounds, 1)
            return
        spread = np.add.reduceat((estimates - np.repeat(means, repeats, axis=0)) ** 2, starts)
        spread[repeated] /= repeats[repeated, None, None] - 1
        spread[~repeated] = spread[repeated].mean(axis=0)
        parts = spread * (weights**2 / repeats)[:, None, None]
        # Welch's degrees of freedom: few, where few references make up most of the variance.
        shares = parts[repeated] / (parts[repeated].sum(axis=0) + 1e-300)
        freedom = 1 / (np.tensordot(1 / (repeats[repeated] - 1), shares**2, 1) + 1e-9)
        self.variances += parts.sum(axis=0) * widening(freedom)

    def _add_sample(self, estimates: Array, total: Array) -> None:
        """Add the mean over a sample of the references, corrected so that it adds up to `total`.

        Each value takes a share of the gap, which is its slope on the sum of all values.
        """
        count = int(self.plan.repeats.sum())
        # A drawn reference that equals the row has no part in the plan, and its values are zero.
        zeros = np.zeros((count - len(estimates), *self.values.shape))
        estimates = np.concatenate([estimates, zeros])
        mean = estimates.mean(axis=0)
        centred = estimates - mean
        totals = centred.sum(axis=1, keepdims=True)
        spread = np.sum(totals**2, axis=0)
        varies = spread > 1e-20 * np.sum(estimates**2, axis=(0, 1))
        slopes = np.sum(centred * totals, axis=0) / np.where(varies, spread, 1)
        slopes = np.where(varies, slopes, 1 / len(mean))
        gap = total - mean.sum(axis=0)
        self.values += mean + slopes * gap
        residual = np.sum((centred - slopes * totals) ** 2, axis=0) / max(count - 2, 1)
        self.variances += residual / count * widening(max(count - 2, 1))
        self.variances += np.where(varies, residual / np.where(varies, spread, 1), 1) * gap**2


def widening(degrees_of_freedom: Any) -> Any:
    """The factor on a variance that makes two standard errors a 95% interval, by Student's t."""
    return (stdtrit(degrees_of_freedom, 0.97725) / 2) ** 2
