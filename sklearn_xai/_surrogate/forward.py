"""Forward selection of a surrogate's features.

Each step adds the feature that explains most of what the chosen ones leave. That needs only the
features' weighted covariances, here called their scatter, and no new regression.
"""

from collections.abc import Callable

import numpy as np

from sklearn_xai._utils.batches import CACHE_CELLS, batch_size, batches
from sklearn_xai._utils.types import Array

LEAST_SCATTER = 1e-280
"""A feature with no more than this is constant."""


def select(
    diagonal: Array, scatter_with: Callable[[int], Array], cross: Array, count: int
) -> list[int]:
    """Add the feature that explains most of what is left, `count` times: a pivoted Cholesky.

    Of the features' scatter matrix it needs the diagonal, and the chosen features' rows.
    """
    left, floor = diagonal.copy(), np.maximum(1e-9 * diagonal, LEAST_SCATTER)
    factors, chosen = np.zeros((count, len(cross))), []
    for factor in factors:
        gains = np.where(left > floor, np.square(cross) / np.maximum(left, floor), -1.0)
        best = int(gains.argmax())
        if gains[best] < 0:
            break
        root = np.sqrt(left[best])
        factor[:] = (scatter_with(best) - factors[:, best] @ factors) / root
        cross = cross - factor * (cross[best] / root)
        left -= np.square(factor)
        chosen.append(best)
    return chosen


def shortlist(design: Array, sample_weights: Array, targets: Array, count: int) -> Array:
    """The features that any target selects, found without the whole scatter matrix."""
    shares, heaviest = sample_weights / sample_weights.sum(), sample_weights.argmax()
    blocks = batches(design.shape[1], batch_size(len(design), CACHE_CELLS))

    def over_features(reduce: Callable[[Array], Array]) -> Array:
        """Features are measured from the heaviest sample, so that a constant one is zero."""
        chunks = (design.T[block] for block in blocks)
        rows = (np.subtract(chunk, chunk[:, [heaviest]], dtype=np.float64) for chunk in chunks)
        return np.concatenate([reduce(each) for each in rows])

    def scatter(values: Array) -> Array:
        weighted = shares * (values - shares @ values)
        return over_features(lambda rows: rows @ weighted)

    diagonal = over_features(lambda rows: np.square(rows) @ shares - np.square(rows @ shares))
    chosen = {
        feature
        for target in targets.T
        for feature in select(diagonal, lambda j: scatter(design[:, j]), scatter(target), count)
    }
    return np.array(sorted(chosen), dtype=np.intp)
