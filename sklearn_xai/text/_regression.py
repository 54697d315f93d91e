"""Kernel SHAP for longer texts, where a token's effect may fade as more of them are shown.

Most models of texts divide by a norm or by the length, so the first of few words counts for far
more than one among many. A plain regression takes that for noise. Here the slope follows a profile
c(s) in the number s of shown tokens. For masks z and their complements, the odd part of the output
is fitted as

    (f(z) - f(not z)) / 2 = c(s) (z - s / n) · values + a curve in s.

The sizes are drawn evenly and c has the mean 1. With the weights 1 / (c(s) s (n - s)), the normal
equations then say that the residuals have no Shapley values. So the estimate converges to the
Shapley values under every profile, which only decides how fast. The best of three is used.
"""

from functools import lru_cache

import numpy as np

from sklearn_xai._surrogate.fit import fit_surrogate
from sklearn_xai._utils.types import Array

_EXPONENTS = (0.0, 0.5, 1.0)
"""An effect falls as s^-exponent: not at all in a sum, as in an l2 norm, or as in a mean."""


def least_pairs(n_tokens: int) -> int:
    return n_tokens + n_tokens // 4 + 10


@lru_cache(maxsize=8)
def draw_halves(n_tokens: int, n_pairs: int, seed: int) -> Array:
    """The smaller mask of each pair. Neighbours share no token, which evens out their use."""
    rng = np.random.default_rng(seed)
    sizes = 1 + ((np.arange(n_pairs) + rng.random()) / n_pairs * (n_tokens - 1) / 2).astype(int)
    masks, unused = np.zeros((n_pairs, n_tokens), dtype=bool), np.arange(0)
    for mask, size in zip(masks, sizes.tolist(), strict=True):
        if len(unused) < size:
            unused = rng.permutation(n_tokens)
        mask[unused[:size]], unused = True, unused[size:]
    return masks


def regress(halves: Array, odd: Array, total: Array) -> tuple[Array, Array]:
    """From odd parts (n_pairs, K) to values (n_tokens, K) that sum to `total`, with errors."""
    n_pairs, n_tokens = halves.shape
    sizes, all_sizes = halves.sum(axis=1), np.arange(1, n_tokens)
    share = sizes / n_tokens
    curve = np.array([share - 0.5, np.sqrt(share) - np.sqrt(1 - share)])
    # The masks say nothing about the sum of the values. Two more samples pin it to zero for now.
    rows = np.zeros((n_tokens + len(curve), n_pairs + 2))
    rows[:n_tokens, :n_pairs], rows[:n_tokens, n_pairs:] = halves.T - share, [1, -1]
    odd = np.vstack([odd, np.zeros((2, len(total)))])

    kernel = np.append(0.25 / (share * (1 - share)), [1, 1])

    def problem(exponent: float, outputs: Array | slice) -> tuple[Array, Array, Array]:
        """The design, the weights and the targets, with both sides divided by the profile."""
        profile = all_sizes**-exponent + all_sizes[::-1] ** -exponent
        profile = np.append((profile / profile.mean())[sizes - 1], [1, 1])
        rows[n_tokens:, :n_pairs] = curve / profile[:n_pairs]
        return rows.T, kernel * profile, odd[:, outputs] / profile[:, None]

    noise = []  # The variance of the values under each profile, up to a common factor.
    for exponent in _EXPONENTS:
        design, weights, targets = problem(exponent, slice(None))
        fitted = fit_surrogate(design, weights, targets, with_errors=False)
        residuals = targets - fitted.intercept - design @ fitted.weights
        noise.append((weights**2 / kernel) @ residuals**2 / np.sum(weights / kernel) ** 2)

    values, errors = np.zeros((2, n_tokens, len(total)))
    best = np.argmin(noise, axis=0)
    for choice in np.unique(best):
        outputs = np.flatnonzero(best == choice)
        fitted = fit_surrogate(*problem(_EXPONENTS[choice], outputs))
        assert fitted.standard_errors is not None
        values[:, outputs] = fitted.weights[:n_tokens]
        errors[:, outputs] = fitted.standard_errors[:n_tokens]
    # The jackknife overstates the variance by the share of the pairs that the fit uses up.
    errors *= np.sqrt(1 - len(rows) / n_pairs)
    return values + (total - values.sum(axis=0)) / n_tokens, errors
