"""Sampled Shapley values of longer texts, where a token's effect may fade as more are shown.

Most models of texts divide by a norm or by the length, so the first of few words counts for far
more than one among many. The usual estimators take that for noise. Here a token's effect among s
shown tokens is expected to be c(s) times its value, for a profile c with the mean 1. Both
estimators converge to the Shapley values under every profile, which only decides how fast. Each
output takes the best of three.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from sklearn_xai._surrogate.fit import fit_surrogate
from sklearn_xai._utils.batches import batches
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
    """From odd parts (n_pairs, K) to values (n_tokens, K) that sum to `total`, with errors.

    This is Kernel SHAP. For masks z and their complements, it fits

        (f(z) - f(not z)) / 2 = c(s) (z - s / n) · values + a curve in s.

    The sizes s are drawn evenly. With the weights 1 / (c(s) s (n - s)), the normal equations then
    say that the residuals have no Shapley values.
    """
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


def order_masks(ranks: Array, size: int) -> Iterator[Array]:
    """For each order, the tokens being shown one by one, `size` masks at a time."""
    steps = np.arange(ranks.shape[1] - 1)[:, None]
    for order in ranks:
        yield from (order <= steps[block] for block in batches(len(steps), size))


def from_orders(ranks: Array, outputs: Array, ends: Array) -> tuple[Array, Array]:
    """Values and errors (n_tokens, K) from the outputs for `order_masks`, for all tokens and none.

    A value is the sum of the token's effects, over the sum of the profile at its ranks.
    """
    (n_orders, n_tokens), (full, empty) = ranks.shape, ends
    outputs = outputs.reshape(n_orders, n_tokens - 1, -1)
    before, after = (np.broadcast_to(end, outputs[:, :1].shape) for end in (empty, full))
    steps = np.diff(outputs, axis=1, prepend=before, append=after)
    effects = np.take_along_axis(steps, ranks[..., None], axis=1)

    candidates = []
    for exponent in _EXPONENTS:
        profile = np.arange(1, n_tokens + 1) ** -exponent
        profile = (profile / profile.mean())[ranks, None]
        shares = profile / profile.sum(axis=0)
        values = effects.sum(axis=0) / profile.sum(axis=0)
        # How far leaving out each effect would move the value (HC3).
        residuals = (effects - profile * values) / profile.sum(axis=0)
        candidates.append([values, np.sum((residuals / (1 - shares)) ** 2, axis=0)])
    best = np.argmin([variances.sum(axis=0) for _, variances in candidates], axis=0)
    values, variances = np.choose(best, candidates)
    variances = steadied(variances, values, n_orders - 1)
    shares = (variances + 1e-300) / np.sum(variances + 1e-300, axis=0)
    return values + shares * (full - empty - values.sum(axis=0)), np.sqrt(variances)


def steadied(variances: Array, values: Array, n_free: int) -> Array:
    """Variances (n_tokens, K) from few samples each, drawn towards what is usual for their size."""
    usual = values**2 * variances.sum(axis=0) / (np.sum(values**2, axis=0) + 1e-300)
    return (n_free * variances + 2 * usual) / (n_free + 2)
