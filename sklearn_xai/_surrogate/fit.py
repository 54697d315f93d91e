"""Weighted least-squares surrogates: what LIME fits, whatever its features stand for.

One pass over the samples gives the weighted second moments of the features and the targets. The
weights, the R² and any forward selection follow from that small matrix.
"""

from typing import NamedTuple

import numpy as np

from sklearn_xai._surrogate.forward import LEAST_SCATTER, select, shortlist
from sklearn_xai._surrogate.moments import (
    BLOCK,
    add_jackknife_squares,
    add_moments,
    shift_and_scale,
)
from sklearn_xai._utils.scaling import safe_unit
from sklearn_xai._utils.simd import WIDE, aligned_zeros, padded
from sklearn_xai._utils.types import Array

_RIDGE = 1e-10  # On the scale of correlations: it only settles ties between equal columns.
_ROUNDING = 1e-13
_FEATURES_PER_PASS = 100  # All pairs of this many features cost about one pass of `shortlist`.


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
    if (unit := safe_unit(targets)) != 1:  # The fit squares the targets.
        weights, intercept, errors, fidelity = fit_surrogate(
            design, sample_weights, targets / unit, max_features, with_errors=with_errors
        )
        errors = None if errors is None else unit * errors
        return Surrogate(unit * weights, unit * intercept, errors, fidelity)
    n_features, n_outputs = design.shape[1], targets.shape[1]
    if max_features is None or n_features < _FEATURES_PER_PASS * (max_features + 2) * n_outputs:
        return _fit(design, sample_weights, targets, max_features, with_errors)
    kept = shortlist(design, sample_weights, targets, max_features)
    fitted = _fit(design[:, kept], sample_weights, targets, max_features, with_errors)

    def widened(values: Array) -> Array:
        out = np.zeros((n_features, n_outputs))
        out[kept] = values
        return out

    errors = None if fitted.standard_errors is None else widened(fitted.standard_errors)
    return fitted._replace(weights=widened(fitted.weights), standard_errors=errors)


def _fit(
    design: Array,
    sample_weights: Array,
    targets: Array,
    max_features: int | None,
    with_errors: bool,
) -> Surrogate:
    """`fit_surrogate` from the moments of all of the design's features."""
    n_features, n_outputs = design.shape[1], targets.shape[1]
    stacked, origin = _stack(design, sample_weights, targets)
    moments = np.zeros((len(stacked), len(stacked)))
    add_moments(stacked, moments)
    moments = moments[: len(origin) + 1, : len(origin) + 1]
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
            fitted = weights[cells], means
            errors[cells] = _jackknife(stacked, features, n_features + outputs, inverse, *fitted)

    centre = origin + means
    intercept = centre[n_features:] - centre[:n_features] @ weights
    fidelity = _explained(spread - (weights * cross).sum(axis=0), spread, centre[n_features:])
    return Surrogate(weights, intercept, errors, np.minimum(fidelity, 1.0))


def weighted_r2(targets: Array, fitted: Array, sample_weights: Array) -> Array:
    """How well `fitted` (n, K) follows `targets`, for each output."""
    if (unit := safe_unit(targets)) != 1:
        targets, fitted = targets / unit, fitted / unit
    shares = sample_weights / sample_weights.sum()
    mean = shares @ targets
    left, spread = (shares @ np.square(targets - other) for other in (fitted, mean))
    return _explained(left, spread, mean)


def _explained(left: Array, spread: Array, mean: Array) -> Array:
    """R², from the variance that is left. A constant target counts as fully explained."""
    varies = spread > np.square(_ROUNDING * mean)
    return 1 - np.divide(left, spread, out=np.zeros_like(left), where=varies)


def _stack(design: Array, sample_weights: Array, targets: Array) -> tuple[Array, Array]:
    """Rows for the intercept, the features and the targets, times the weights' roots.

    Each is measured from the heaviest sample, which keeps the moments from cancelling.
    """
    heaviest, n_features = int(sample_weights.argmax()), design.shape[1]
    n_rows = padded(1 + n_features + targets.shape[1], BLOCK)
    stacked = aligned_zeros((n_rows, padded(len(targets), WIDE)))
    roots = np.sqrt(sample_weights / sample_weights.sum(), out=stacked[0, : len(targets)])
    shift_and_scale(np.ascontiguousarray(design.T), heaviest, roots, stacked[1:])
    shift_and_scale(np.ascontiguousarray(targets.T), heaviest, roots, stacked[1 + n_features :])
    return stacked, np.concatenate([design[heaviest], targets[heaviest]])


def _inverse(scatter: Array) -> Array:
    """Invert a scatter matrix on the scale of correlations, so that units do not matter."""
    scales = 1 / np.sqrt(scatter.diagonal())
    scales = scales[:, None] * scales
    return np.linalg.inv(scatter * scales + _RIDGE * np.eye(len(scatter))) * scales


def _choices(
    scatter: Array, n_features: int, max_features: int | None
) -> list[tuple[Array, Array]]:
    """Sets of features, each with the outputs that are regressed on it."""
    varying = np.flatnonzero(scatter.diagonal()[:n_features] > LEAST_SCATTER)
    outputs = np.arange(len(scatter) - n_features)
    if max_features is None or max_features >= len(varying):
        return [(varying, outputs)]
    among = scatter[varying[:, None], varying]
    crosses = scatter[varying, n_features:].T
    chosen = (select(among.diagonal(), among.__getitem__, cross, max_features) for cross in crosses)
    return [(varying[features], outputs[[k]]) for k, features in enumerate(chosen)]


def _jackknife(
    stacked: Array, features: Array, targets: Array, inverse: Array, weights: Array, means: Array
) -> Array:
    """Standard errors from how far leaving out each sample would move the weights (HC3).

    The classical formula would not do: the sample weights are not inverse variances.
    `features` and `targets` are positions in `means`.
    """
    n_features, n_maps = len(features), len(features) + len(targets)
    # From a sample's centred features to its influence on each weight, and to its fitted values.
    maps = np.zeros((padded(n_maps, BLOCK), n_features))
    maps[:n_features], maps[n_features:n_maps] = inverse, weights.T
    rows = np.concatenate([features, targets])
    tiles = aligned_zeros((2, len(maps), WIDE))
    squares = aligned_zeros((n_features, len(targets), WIDE))
    add_jackknife_squares(stacked, rows + 1, means[rows], maps, tiles[0], tiles[1], squares)
    return np.sqrt(squares.sum(axis=2))
