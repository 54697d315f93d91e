"""A test of whether a feature's held-out SHAP values follow the target.

A model gives credit to the noise that it has memorised, so the size of a SHAP value proves
nothing. But if a feature is independent of the target and of the other features, its values in
rows that the model has not seen are uncorrelated with the target. Each feature's values are
therefore multiplied with two outcomes, and a large sum of either product speaks for the feature:

- the target's normal scores, which finds redundant features and resists outliers;
- the part of the target that the other features' values leave, which finds a weak feature beside
  strong ones, and one whose effect is hidden by a correlated feature.

The products are summed within units, which are taken to be independent: rows, or groups of rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

from sklearn_xai._utils.types import Array

_SHARED_TRAINING = 2.0
"""Two folds each train on the other's held-out rows, so a chance pattern in both is counted twice.
That doubles the variance for a linear model of many levels, and adds less for unstable models."""
_ROUNDING = 1e-6
"""Values this small beside the largest feature's may be rounding errors of the other features."""


class Evidence(NamedTuple):
    """Sums over some held-out rows. Each array ends in the axes (2 outcomes, n_features)."""

    totals: Array
    """The sum of the products, and that of the squared outcomes."""
    moments: Array
    """The 2 × 2 second moments of the units' own two totals."""
    shuffled_variance: Array
    """The variance of the products' sum, if the values were shuffled among the units."""
    n_units: float
    degrees_of_freedom: float


def evidence(
    values: Array, targets: Array, weights: Array, units: Array, repeats: Array
) -> Evidence:
    """Sum up rows that one model has not seen.

    `values` is (n_rows, n_features, n_outputs), and `targets` (n_rows, n_outputs). `repeats` gives,
    for each unit's number, how many folds hold it out. Its results in those folds count as one.
    """
    numbers, places, sizes = np.unique(units, return_inverse=True, return_counts=True)
    by_unit = sparse.csr_array((np.ones(len(units)), (places, np.arange(len(units)))))
    repeats, shares = repeats[numbers], weights / weights.sum()

    totals = np.zeros((len(numbers), 2, 2, values.shape[1]))
    shuffled_variance = np.zeros((2, values.shape[1]))
    for output, target in enumerate(targets.T):
        attributions = _standardised(values[:, :, output], shares)
        spread = np.sqrt(shares @ attributions**2)
        attributions[:, spread < _ROUNDING * spread.max()] = 0
        mean_square = np.square(by_unit @ attributions).sum(axis=0) / np.square(sizes).sum()

        normal_scores = stats.norm.ppf(stats.rankdata(target) / (len(target) + 1))
        outcomes = (
            _standardised(normal_scores[:, None], shares),
            _partial_residuals(_standardised(target[:, None], shares), attributions, shares),
        )
        for kind, outcome in enumerate(outcomes):
            weighted = weights[:, None] * outcome
            totals[:, 0, kind] += by_unit @ (weighted * attributions)
            totals[:, 1, kind] += by_unit @ (weighted * outcome)
            shuffled_variance[kind] += mean_square * (repeats @ np.square(by_unit @ weighted))

    n_units = np.sum(1 / repeats)
    # Centring takes one degree of freedom. A lone unit is centred among its own rows instead.
    degrees = n_units * max(len(numbers) - 1, 1) / len(numbers)
    moments = np.einsum("u,uakf,ubkf->abkf", repeats, totals, totals)
    return Evidence(totals.sum(axis=0), moments, shuffled_variance, n_units, degrees)


def p_values(parts: Sequence[Evidence]) -> Array:
    """Each feature's one-sided p-value, from the evidence of all folds."""
    totals, moments, shuffled_variance, n_units, degrees = (
        np.sum(field, axis=0) for field in zip(*parts, strict=True)
    )
    products, squared_outcomes = totals
    degrees = min(degrees, n_units - 1)
    # The sandwich variance of a regression of the values on the outcome.
    slope = products / np.where(squared_outcomes > 0, squared_outcomes, 1)
    observed_variance = moments[0, 0] - 2 * slope * moments[0, 1] + slope**2 * moments[1, 1]
    # With rare positives or rare large values, the products are skewed. The observed variance is
    # then too small if a rare large product has not occurred, and the shuffled one if it has.
    variance = np.maximum(observed_variance, shuffled_variance)
    variance *= _SHARED_TRAINING * n_units / degrees
    scores = np.full_like(products, -np.inf)
    np.divide(products, np.sqrt(variance), out=scores, where=variance > 0)
    # Taking the larger of two scores needs no further correction. `_SHARED_TRAINING` is only used
    # up where the two nearly coincide, and elsewhere its slack covers the choice.
    return stats.t.sf(scores.max(axis=0), degrees)


def _standardised(columns: Array, shares: Array) -> Array:
    """Centre each column, and scale them together to a total variance of one, unless it is zero."""
    centred = columns - columns[0]  # This makes a constant column exactly zero.
    centred -= shares @ centred
    return centred / (np.sqrt(np.sum(shares @ centred**2)) or 1.0)


def _partial_residuals(target: Array, attributions: Array, shares: Array) -> Array:
    """For each feature, the target less the other features' values, (n_rows, n_features).

    The slope of the target on the prediction converts between their scales. The other features'
    values share in a feature's interactions, which lowers its product and so errs on the safe side.
    """
    prediction = attributions.sum(axis=1, keepdims=True)
    covariance, variance = shares @ (prediction * target), shares @ prediction**2
    slope = covariance / variance if covariance > 0 else 0.0
    return target - slope * (prediction - attributions)
