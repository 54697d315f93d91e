"""Weighted least-squares surrogates: what LIME fits, whatever its features stand for."""

from typing import NamedTuple

import numpy as np

from sklearn_xai._compile import kernel
from sklearn_xai._typing import Array

_RIDGE = 1e-12  # On the scale of correlations: it only settles ties between equal columns.
_ROUNDING = 1e-13


class Surrogate(NamedTuple):
    """`intercept + design @ weights`, for p features and K outputs."""

    weights: Array
    """(p, K)."""
    intercept: Array
    """(K,)."""
    standard_errors: Array | None
    """(p, K)."""
    fidelity: Array
    """(K,): the weighted R²."""


def fit_surrogate(
    design: Array,
    sample_weights: Array,
    targets: Array,
    max_features: int | None = None,
    *,
    with_errors: bool = True,
) -> Surrogate:
    """Regress `targets` (n, K) on `design` (n, p), which is boolean or float.

    A constant feature gets the weight 0. With `max_features`, forward selection picks that many
    for each output; the standard errors take the choice as given. Column-major input is fastest.
    """
    n_features, n_outputs = design.shape[1], targets.shape[1]
    stacked, origin = _stack(design, sample_weights, targets)
    moments = stacked @ stacked.T
    means = moments[0, 1:] / moments[0, 0]
    scatter = moments[1:, 1:] - np.outer(moments[0, 1:], means)
    cross, spread = scatter[:n_features, n_features:], scatter.diagonal()[n_features:]

    weights = np.zeros((n_features, n_outputs))
    errors = np.zeros_like(weights) if with_errors else None
    for features, outputs in _choices(scatter, n_features, max_features):
        inverse = _inverse(scatter[features[:, None], features])
        cells = features[:, None], outputs
        weights[cells] = inverse @ cross[cells]
        if errors is not None:
            rows = stacked[: n_features + 1], stacked[n_features + 1 + outputs]
            fitted = weights[:, outputs], means[n_features + outputs]
            errors[cells] = _jackknife(*rows, *fitted, features, inverse, means[:n_features])

    centre = origin + means
    intercept = centre[n_features:] - centre[:n_features] @ weights
    fidelity = _explained(spread - (weights * cross).sum(axis=0), spread, centre[n_features:])
    return Surrogate(weights, intercept, errors, np.minimum(fidelity, 1.0))


def weighted_r2(targets: Array, fitted: Array, sample_weights: Array) -> Array:
    """How well `fitted` (n, K) follows `targets`, for each output."""
    shares = sample_weights / sample_weights.sum()
    mean = shares @ targets
    left, spread = (shares @ np.square(targets - other) for other in (fitted, mean))
    return _explained(left, spread, mean)


def _explained(left: Array, spread: Array, mean: Array) -> Array:
    """A target that is constant up to rounding counts as fully explained."""
    varies = spread > np.square(_ROUNDING * mean)
    return 1 - np.divide(left, spread, out=np.zeros_like(left), where=varies)


def _stack(design: Array, sample_weights: Array, targets: Array) -> tuple[Array, Array]:
    """Rows for the intercept, the features and the targets, times the weights' roots.

    Each is measured from the heaviest sample, which keeps the moments from cancelling.
    """
    heaviest, n_features = int(sample_weights.argmax()), design.shape[1]
    stacked = np.empty((1 + n_features + targets.shape[1], len(targets)))
    roots = np.sqrt(sample_weights / sample_weights.sum(), out=stacked[0])
    _shift_and_scale(np.ascontiguousarray(design.T), heaviest, roots, stacked[1 : n_features + 1])
    _shift_and_scale(np.ascontiguousarray(targets.T), heaviest, roots, stacked[n_features + 1 :])
    return stacked, np.concatenate([design[heaviest], targets[heaviest]])


@kernel
def _shift_and_scale(rows: Array, origin: int, scales: Array, out: Array) -> None:
    for row in range(len(rows)):
        values, scaled, shift = rows[row], out[row], np.float64(rows[row, origin])
        for sample in range(len(values)):
            scaled[sample] = (values[sample] - shift) * scales[sample]


def _inverse(scatter: Array) -> Array:
    scales = 1 / np.sqrt(scatter.diagonal())
    scales = scales[:, None] * scales
    return np.linalg.inv(scatter * scales + _RIDGE * np.eye(len(scatter))) * scales


def _choices(
    scatter: Array, n_features: int, max_features: int | None
) -> list[tuple[Array, Array]]:
    """Sets of features, each with the outputs that are regressed on it."""
    varying = np.flatnonzero(scatter.diagonal()[:n_features] > 1e-280)
    outputs = np.arange(len(scatter) - n_features)
    if max_features is None or max_features >= len(varying):
        return [(varying, outputs)]
    among = scatter[varying[:, None], varying]
    return [
        (varying[_select(among, scatter[varying, n_features + k], max_features)], outputs[[k]])
        for k in outputs
    ]


def _select(scatter: Array, cross: Array, count: int) -> list[int]:
    """Add the feature that explains most of what is left, `count` times: a pivoted Cholesky."""
    left, floor = scatter.diagonal().copy(), 1e-9 * scatter.diagonal()
    factors, chosen = np.zeros((count, len(cross))), []
    for factor in factors:
        gains = np.where(left > floor, np.square(cross) / np.maximum(left, floor), -1.0)
        best = int(gains.argmax())
        if gains[best] < 0:
            break
        root = np.sqrt(left[best])
        factor[:] = (scatter[best] - factors[:, best] @ factors) / root
        cross = cross - factor * (cross[best] / root)
        left -= np.square(factor)
        chosen.append(best)
    return chosen


def _jackknife(
    design: Array,
    targets: Array,
    weights: Array,
    target_means: Array,
    features: Array,
    inverse: Array,
    means: Array,
) -> Array:
    """Standard errors from how far leaving out each sample would move the weights (HC3).

    The classical formula would not do: the sample weights are not inverse variances.
    """
    residuals = targets - np.column_stack([target_means - means @ weights, weights.T]) @ design
    solution = np.zeros((len(features), len(design)))
    solution[:, features + 1] = inverse
    solution[:, 0] = -inverse @ means[features]
    influence = solution @ design
    leverage = np.square(design[0])
    _add_leverage_and_square(design, features, means, influence, leverage)
    residuals /= np.maximum(1 - leverage, _RIDGE)
    return np.sqrt(influence @ np.square(residuals).T)


@kernel
def _add_leverage_and_square(
    design: Array, features: Array, means: Array, influence: Array, leverage: Array
) -> None:
    roots = design[0]
    for position in range(len(features)):
        values, mean = design[features[position] + 1], means[features[position]]
        pulls = influence[position]
        for sample in range(len(roots)):
            pull = pulls[sample]
            leverage[sample] += pull * (values[sample] - mean * roots[sample])
            pulls[sample] = pull * pull
