"""Steps that mix columns, multiplied into the linear model that follows them.

Behind PCA or any other affine step, a linear model is a linear model of that step's input. Behind
`PolynomialFeatures` it is a polynomial. The coefficients are carried backwards through the steps,
until only steps that work column by column are left.
"""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.utils import get_tags

from sklearn_xai._models.lineage import Place
from sklearn_xai._models.polynomial import MAX_DENSE_COLUMNS, Polynomial, join_columns, padded
from sklearn_xai._models.reader import dense, encode_numbers
from sklearn_xai._models.registry import arithmetic_of, is_library_class, overrides, unwrap
from sklearn_xai._models.steps import LARGE_INPUT, SelectColumns, branches, slopes_and_offsets
from sklearn_xai._models.terms import UNUSED
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._utils.batches import BATCH_CELLS, batch_size, batches
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError


class Expansion(NamedTuple):
    """A polynomial of what some column-wise steps make."""

    steps: list[Any]
    sources: Array
    polynomial: Polynomial


def expand(steps: Sequence[Any], place: Place, weights: Array) -> Expansion:
    """Write out `steps(X) @ weights`, or raise `UnsupportedModelError` and name the obstacle."""
    leading: list[Any] = []
    rest, sources = list(steps), np.arange(len(place.origins))
    while rest and arithmetic_of(rest[0]) not in ("projection", "powers"):
        try:
            sources = sources[place.after(leading, sources).trace(rest[:1])]
        except UnsupportedModelError:
            if not branches(rest[0], len(sources)):
                raise
            break
        leading.append(rest.pop(0))

    intercept = np.zeros(weights.shape[1])
    while rest and (before := _before_affine(rest[-1], weights)):
        weights, intercept = before[0], intercept + before[1]
        rest.pop()

    if len(rest) > 1:
        first, last = type(rest[0]).__name__, type(rest[-1]).__name__
        raise UnsupportedModelError(
            f"its step {last} is not linear, and follows {first}, which mixes columns"
        )
    if not rest:
        inner = _linear([], np.arange(len(sources)), weights)
    elif arithmetic_of(rest[0]) == "powers":
        inner = _of_powers(rest[0].powers_, weights)
    else:
        inner = _of_branches(rest[0], place.after(leading, sources), weights)
    polynomial = replace(inner.polynomial, intercept=inner.polynomial.intercept + intercept)
    return Expansion(leading + inner.steps, sources[inner.sources], polynomial)


def _linear(steps: list[Any], sources: Array, weights: Array) -> Expansion:
    columns = np.arange(len(weights))[:, None]
    return Expansion(steps, sources, Polynomial(columns, weights, np.zeros(weights.shape[1])))


def _before_affine(step: Any, weights: Array) -> tuple[Array, Array] | None:
    """The weights and the intercept that act on a step's input as `weights` do on its output."""
    arithmetic = arithmetic_of(step)
    if arithmetic == "selector":
        spread = np.zeros((len(step.get_support()), weights.shape[1]))
        spread[step.get_support()] = weights
        return spread, np.zeros(weights.shape[1])
    if arithmetic not in ("scaler", "projection"):
        return None

    n_columns, unnamed = step.n_features_in_, copy.copy(step)
    vars(unnamed).pop("feature_names_in_", None)
    with config_context(transform_output="default"):
        if arithmetic == "scaler":
            scales, offsets = slopes_and_offsets(unnamed.transform, n_columns)
            return scales[:, None] * weights, offsets @ weights
        intercept = dense(unnamed.transform(np.zeros((1, n_columns)))).ravel() @ weights
        units, slopes = sparse.eye_array(n_columns, format="csr") * LARGE_INPUT, []
        takes_sparse = get_tags(step).input_tags.sparse
        width = len(weights) if takes_sparse else max(n_columns, len(weights))
        for block in batches(n_columns, batch_size(width, BATCH_CELLS)):
            made = unnamed.transform(units[block] if takes_sparse else dense(units[block]))
            slopes.append(dense(made @ weights) - intercept)
    return np.vstack(slopes) / LARGE_INPUT, intercept


def _of_powers(powers: Array, weights: Array) -> Expansion:
    """`powers[t, j]` is the exponent of column j in monomial t."""
    n_columns, degree = powers.shape[1], max(int(powers.max()), 1)
    terms, columns = np.nonzero(powers)
    places = np.arange(len(terms)) - np.searchsorted(terms, terms)
    factors = np.full((len(powers), places.max(initial=0) + 1), UNUSED)
    factors[terms, places] = columns + n_columns * (powers[terms, columns] - 1)
    is_used = weights.any(axis=1)
    polynomial = Polynomial(factors[is_used], weights[is_used], np.zeros(weights.shape[1]))
    return Expansion([_Powers(degree)], np.tile(np.arange(n_columns), degree), polynomial)


@dataclass(frozen=True)
class _Powers:
    """All columns, then all their squares, and so on."""

    degree: int

    def transform(self, X: Rows) -> Rows:
        numbers = encode_numbers(X)
        if numbers.shape[1] * self.degree <= MAX_DENSE_COLUMNS:
            numbers = dense(numbers)
        power = numbers.power if sparse.issparse(numbers) else numbers.__pow__
        return join_columns([power(exponent) for exponent in range(1, self.degree + 1)])


def _of_branches(step: Any, place: Place, weights: Array) -> Expansion:
    """Expand each branch of a `ColumnTransformer` or a `FeatureUnion`, and join them."""
    encoders, sources, polynomials, start = [], [], [], 0
    found = zip(branches(step, len(place.origins)), _names_and_keys(step), strict=True)
    for (transformer, columns, width), (name, key) in found:
        selection = [] if key is None else [SelectColumns(columns if name == "remainder" else key)]
        inner, last = unwrap(transformer)
        steps = [each for each in (*inner, last) if not isinstance(each, str)]
        branch = place.after(selection, columns)
        width = width or _width(steps, branch)
        own = weights[start : start + width] * (step.transformer_weights or {}).get(name, 1)
        start += width
        if len(columns) == 1:  # Whatever is made of a single column comes from it.
            part = _linear(steps, np.zeros(width, dtype=np.intp), own)
        else:
            part = expand(steps, branch, own)
        encoders.append(Chain(selection + part.steps, encode_numbers))
        sources.append(columns[part.sources])
        polynomials.append(part.polynomial)

    degree = max(polynomial.columns.shape[1] for polynomial in polynomials)
    firsts = np.cumsum([0, *map(len, sources)])
    factors = [
        padded(np.where(part.columns == UNUSED, UNUSED, part.columns + first), degree)
        for part, first in zip(polynomials, firsts, strict=False)
    ]
    coefficients = np.vstack([polynomial.coefficients for polynomial in polynomials])
    intercept = np.sum([polynomial.intercept for polynomial in polynomials], axis=0)
    polynomial = Polynomial(np.vstack(factors), coefficients, intercept)
    return Expansion([_SideBySide(encoders)], np.concatenate(sources), polynomial)


def _names_and_keys(step: Any) -> list[tuple[str, Any]]:
    """For each of `branches`, its name and the key that selects its columns; None in a union."""
    if hasattr(step, "transformer_list"):
        return [(name, None) for name, member in step.transformer_list if member != "drop"]
    used = {name for name, made in step.output_indices_.items() if made.stop > made.start}
    return [(name, key) for name, _, key in step.transformers_ if name in used]


def _width(steps: list[Any], place: Place) -> int:
    """How many columns a branch of a `FeatureUnion` makes, which the union does not record."""
    if steps and is_library_class(type(steps[-1])) and not overrides(steps[-1], "transform"):
        with suppress(AttributeError):  # Some of its parts have no names for their outputs.
            return len(steps[-1].get_feature_names_out())
    return len(place.trace(steps))


@dataclass(frozen=True)
class _SideBySide:
    encoders: list[Chain]

    def transform(self, X: Rows) -> Rows:
        return join_columns([encode(X) for encode in self.encoders])
