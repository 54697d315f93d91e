"""LIME's masks of a text, and three ways to the weights of the same linear model.

A short text has all its masks evaluated. For a longer one, the number of shown tokens is drawn in
proportion to its weight, so that all samples count equally. A very long one would need a huge
regression, so there each token's effect is measured directly.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from scipy.special import comb

from sklearn_xai._surrogate.fit import fit_surrogate, weighted_r2
from sklearn_xai._surrogate.masks import Neighbourhood, all_masks, proximity
from sklearn_xai._utils.batches import batches
from sklearn_xai._utils.scaling import safe_unit
from sklearn_xai._utils.types import Array
from sklearn_xai.text._model import MaskedText
from sklearn_xai.text._regression import steadied

_WHOLE_TEXT_CHANCE = 1 / 5000  # The lime package has the whole text once among its samples.
_MOST_REGRESSED = 1000
_BASES_PER_ROUND = 64
_LEAST_SIGNAL = 3  # The squared z-score below which two neighbours count as not interacting.


def least_samples(n_tokens: int) -> int:
    if n_tokens > _MOST_REGRESSED:
        return 2 * (n_tokens + 2 * _BASES_PER_ROUND)
    return min(2**n_tokens, 2 * n_tokens + 20)


def fit_text_surrogate(
    text: MaskedText, n_samples: int, kernel_width: float, max_features: int | None, seed: int
) -> dict[str, Array]:
    """The fields of one text's explanation."""
    n_tokens = len(text)
    chances = _size_chances(n_tokens, kernel_width)
    if n_tokens > _MOST_REGRESSED:
        return _from_single_changes(text, chances, n_samples, max_features, seed)
    if 2**n_tokens <= n_samples:
        masks = all_masks(n_tokens)
        weights = (chances / comb(n_tokens, np.arange(n_tokens + 1)))[masks.sum(axis=1)]
        return Neighbourhood(masks, weights, max_features, True).solve(text.predict([masks]))
    masks = _sampled_masks(n_tokens, n_samples, kernel_width, seed)
    design = Neighbourhood(masks, np.ones(n_samples), max_features, False)
    predictions = text.predict([masks])
    if max_features is not None and max_features < n_tokens:
        return design.solve(predictions)
    unit = safe_unit(predictions)
    fields = _with_control_variates(design, predictions / unit, chances)
    return {name: field if name == "fidelity" else unit * field for name, field in fields.items()}


def _size_chances(n_tokens: int, kernel_width: float) -> Array:
    """The share of all weight on the masks that show 0, 1, ... of the tokens."""
    chances = np.append(np.full(n_tokens, 1 / n_tokens), _WHOLE_TEXT_CHANCE)
    chances *= np.maximum(proximity(np.arange(n_tokens + 1) / n_tokens, kernel_width), 1e-7)
    return chances / chances.sum()


def _draw_masks(chances: Array, count: int, rng: np.random.Generator) -> Array:
    """Masks whose sizes are spread evenly over their distribution."""
    sizes = np.searchsorted(np.cumsum(chances)[:-1], (np.arange(count) + rng.random(count)) / count)
    return rng.permuted(np.arange(len(chances) - 1) < sizes[:, None], axis=1)


@lru_cache(maxsize=16)
def _sampled_masks(n_tokens: int, count: int, kernel_width: float, seed: int) -> Array:
    return _draw_masks(_size_chances(n_tokens, kernel_width), count, np.random.default_rng(seed))


def _with_control_variates(
    design: Neighbourhood, targets: Array, chances: Array
) -> dict[str, Array]:
    """Regress, after taking out a curve whose own weights are known without sampling.

    The error of the weights comes from the part of the model that is not linear. Much of that is a
    smooth function of how many tokens are shown, and of the sum of their weights in a first fit:
    think of a norm or a sigmoid. Such a curve is fitted, and so are the interactions of
    neighbouring tokens. Only what they leave is sampled.
    """
    masks, n_tokens = design.masks, design.masks.shape[1]
    first = fit_surrogate(masks, design.weights, targets, with_errors=False)
    sizes, numbers = masks.sum(axis=1), masks.astype(np.float64)
    share = np.arange(n_tokens + 1) / n_tokens
    by_size = np.vander(np.sqrt(share) - chances @ np.sqrt(share), 5, increasing=True)
    degrees = (5, 4, 3, 2)  # How many powers of the size go with each power of the sum.
    residuals = targets - first.intercept - numbers @ first.weights
    curves, weights = np.zeros_like(targets), np.zeros_like(first.weights)
    intercepts = np.zeros_like(first.intercept)
    for k, direction in enumerate((first.weights - first.weights.mean(axis=0)).T):
        direction = direction / (np.linalg.norm(direction) or 1)
        powers = np.vander(numbers @ direction, len(degrees), increasing=True)
        basis = np.hstack([by_size[sizes, :d] * powers[:, [p]] for p, d in enumerate(degrees)])
        fitted = np.linalg.lstsq(basis, residuals[:, k], rcond=1e-8)[0]
        curves[:, k] = basis @ fitted
        parts = np.split(fitted, np.cumsum(degrees)[:-1])
        curve = np.array([by_size[:, : len(part)] @ part for part in parts])
        weights[:, k], intercepts[k] = _projection(curve, direction, chances)
    pairs, n_pairs = _neighbours_part(masks, residuals - curves)
    fields = design.solve(targets - curves - pairs)
    # What was fitted to the same samples makes their residuals look smaller than they are.
    fields["standard_errors"] /= 1 - n_pairs / len(masks)
    fields["values"] += weights
    fields["base_values"] += intercepts
    surrogate = fields["base_values"] + numbers @ fields["values"]
    return fields | {"fidelity": weighted_r2(targets, surrogate, design.weights)}


def _neighbours_part(masks: Array, residuals: Array) -> tuple[Array, Array]:
    """The part of the residuals (n_masks, K) that is due to neighbours being shown together.

    Each pair's term is made to have the mean zero given the mask's size and any one token, so it
    has no weights of its own. The terms are nearly uncorrelated, and so are fitted one by one. A
    pair counts only as far as it stands out from the noise. Their number is returned too.
    """
    n = masks.shape[1]
    shown, size = masks.astype(np.float32), masks.sum(axis=1, keepdims=True).astype(np.float32)
    centre = (size - 1) / (n - 2)
    shown -= centre
    terms = shown[:, 1:] * shown[:, :-1] + (centre * size / (n - 1) - centre**2)
    squares, residuals = terms**2, residuals.astype(np.float32)
    cross, noise = terms.T @ residuals, squares.T @ residuals**2
    kept = np.maximum(1 - _LEAST_SIGNAL * noise / (cross**2 + 1e-30), 0)
    return terms @ (kept * cross / (squares.sum(axis=0)[:, None] + 1e-30)), kept.sum(axis=0)


def _projection(curve: Array, direction: Array, chances: Array) -> tuple[Array, float]:
    """The exact weights and intercept of the function Σ_p curve[p, size] (mask · direction)^p.

    `direction` sums to zero. Given the size and that one token is shown, the others are a sample
    without replacement, whose sum has moments that follow from their power sums.
    """
    n, b = len(direction), direction
    sizes = np.arange(n + 1)
    # The chance that 1, 2, 3 and 4 given tokens are all shown, for each size.
    together = np.cumprod([(sizes - j) / max(n - j, 1) for j in range(4)], axis=0)
    c = (curve * chances) @ together.T
    s1, s2, s3 = -b, np.sum(b**2) - b**2, np.sum(b**3) - b**3
    m0, m1 = c[:, [0]], c[:, [1]] * s1
    m2 = c[:, [1]] * s2 + c[:, [2]] * (s1**2 - s2)
    m3 = c[3, 1] * s3 + 3 * c[3, 2] * (s1 * s2 - s3) + c[3, 3] * (s1**3 - 3 * s1 * s2 + 2 * s3)
    with_token = m0[0] + (b * m0[1] + m1[1]) + (b**2 * m0[2] + 2 * b * m1[2] + m2[2])
    with_token += b**3 * m0[3] + 3 * b**2 * m1[3] + 3 * b * m2[3] + m3
    mean = curve[0] @ chances + (c[2, 0] - c[2, 1]) * np.sum(b**2)
    mean += (c[3, 0] - 3 * c[3, 1] + 2 * c[3, 2]) * np.sum(b**3)

    # The masks' covariance has one value on its diagonal, and one off it.
    one, two = together[:2] @ chances
    cross, own, shared = with_token - one * mean, one - two, two - one**2
    weights = (cross - cross.mean()) / own + cross.mean() / (own + n * shared)
    return weights, mean - one * weights.sum()


def _from_single_changes(
    text: MaskedText, chances: Array, n_samples: int, max_features: int | None, seed: int
) -> dict[str, Array]:
    """The weights from the effect of showing or hiding one token at a time in random masks.

    Up to a common shift and terms of order 1 / n_tokens, a weight is the token's mean effect on
    masks whose size s has a chance in proportion to chances[s] s (n_tokens - s).
    """
    n_tokens, rng = len(text), np.random.default_rng(seed)
    n_rounds = n_samples // (n_tokens + 2 * _BASES_PER_ROUND)
    tilted = chances * np.arange(n_tokens + 1) * np.arange(n_tokens, -1, -1)
    tokens, effects = np.arange(n_tokens), []
    for _ in range(n_rounds):
        bases = _draw_masks(tilted / tilted.sum(), _BASES_PER_ROUND, rng)
        base_of = rng.permutation(n_tokens) % len(bases)
        changed = text.predict(_flipped(bases, base_of, text.batch_size))
        signs = np.where(bases[base_of, tokens], -1, 1)[:, None]
        effects.append(signs * (changed - text.predict([bases])[base_of]))
    unit = safe_unit(*effects)  # Variances square the effects.
    scaled = np.array(effects) / unit
    weights = scaled.mean(axis=0)
    variances = steadied(scaled.var(axis=0, ddof=1) / n_rounds, weights, n_rounds - 1)

    masks = _draw_masks(chances, n_rounds * _BASES_PER_ROUND, rng)
    targets, evenly = text.predict([masks]) / unit, np.ones(len(masks))
    shift = fit_surrogate(masks.sum(axis=1)[:, None] * 1.0, evenly, targets - masks @ weights)
    weights, variances = weights + shift.weights, variances + np.square(shift.standard_errors)  # type: ignore[arg-type]
    if max_features is not None:  # So many tokens are nearly uncorrelated, and the largest win.
        is_kept = np.argsort(np.argsort(-np.abs(weights), axis=0), axis=0) < max_features
        weights, variances = weights * is_kept, variances * is_kept
    intercept = np.mean(targets - masks @ weights, axis=0)
    return {
        "values": unit * weights,
        "standard_errors": unit * np.sqrt(variances),
        "base_values": unit * intercept,
        "fidelity": weighted_r2(targets, intercept + masks @ weights, evenly),
    }


def _flipped(bases: Array, base_of: Array, size: int) -> Iterator[Array]:
    """For each token, its base mask with that token changed, `size` masks at a time."""
    for block in batches(len(base_of), size):
        masks = bases[base_of[block]]
        masks[np.arange(len(masks)), np.arange(block.start, block.stop)] ^= True
        yield masks
