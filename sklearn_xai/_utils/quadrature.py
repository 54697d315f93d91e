"""The weights and integrals behind the Shapley values of a product of one factor per group.

For v(S) = ∏_{j∈S} a_j ∏_{j∉S} b_j, group i gets (a_i − b_i) ∫₀¹ ∏_{j≠i} (t a_j + (1−t) b_j) dt,
and a pair's interaction pulls out two factors. With d groups the integrand is a polynomial of
degree below d, so Gauss–Legendre quadrature on ⌈d/2⌉ points is exact, and nothing cancels.
"""

from functools import cache

import numpy as np
from scipy.special import beta, roots_legendre

from sklearn_xai._utils.simd import aligned_zeros, padded
from sklearn_xai._utils.types import Array


@cache
def gauss_legendre(n_points: int) -> tuple[Array, Array]:
    """Points and weights on (0, 1)."""
    points, weights = roots_legendre(n_points)
    return (points + 1) / 2, weights / 2


def rules_up_to(n_groups: int, lanes: int) -> Array:
    """`[n, 0]` holds the n-point rule's points and `[n, 1]` its weights, padded with weight 0."""
    most = (n_groups + 1) // 2
    rules = aligned_zeros((most + 1, 2, padded(max(most, 1), lanes)))
    rules[:, 0] = 0.5
    for n_points in range(1, most + 1):
        rules[n_points, :, :n_points] = gauss_legendre(n_points)
    return rules


def order_chances(n_groups: int) -> Array:
    """`[a + 2, b + 2]` is a! b! / (a + b + 1)!, and 0 for a or b of −1 or −2.

    It is the chance that, in a random order, a given groups come before one and b after it.
    """
    counts = np.arange(1.0, n_groups + 2)
    return np.pad(beta(counts[:, None], counts), (2, 0))
