"""A response written out as trees, linear and radial terms, for the exact and fast routes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import ensemble, multioutput

from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table
from sklearn_xai._errors import UnsupportedModelError
from sklearn_xai._models.columnwise import trace_steps
from sklearn_xai._models.linear import Linear, LinearBoosterReader, LinearReader, encode_numbers
from sklearn_xai._models.mixing import trial_rows
from sklearn_xai._models.outputs import Outputs
from sklearn_xai._models.radial import Radial, read_radial
from sklearn_xai._models.response import Response, linked_method, margin_reader
from sklearn_xai._models.wrappers import Chain, overrides, unwrap
from sklearn_xai._trees.ensemble import Ensemble
from sklearn_xai._trees.links import Link
from sklearn_xai._trees.readers.xgboost import XGBoostReader
from sklearn_xai._typing import Array, Rows

_DOUBLE_TOLERANCE = 1e-8
_SINGLE_TOLERANCE = 3e-5

Reader = Callable[[Any, str, int], tuple[list["Term"], Link | None]]
"""From a final predictor, its method and its count of columns to its terms and link."""


@dataclass(frozen=True)
class Term:
    """`core.predict(encode(X)) @ outputs`."""

    core: Any
    """An `Ensemble`, a `Linear` or a `Radial`; from another reader, perhaps `Layers`."""
    encode: Chain
    sources: Array
    """For each encoded column, the one input column that it depends on."""
    outputs: Array
    """(the core's outputs, the structure's)."""
    is_single_precision: bool = False
    """Whether the model itself adds up in float32."""

    @cached_property
    def _keeps_outputs(self) -> bool:
        return np.array_equal(self.outputs, np.eye(len(self.outputs)))

    def mapped(self, matrix: Array) -> "Term":
        return replace(self, outputs=self.outputs @ matrix)

    def to_outputs(self, values: Array) -> Array:
        """Apply `outputs` to the last axis of the core's predictions or attributions."""
        if self._keeps_outputs:
            return values
        flat = values.reshape(-1, len(self.outputs)) @ self.outputs
        return flat.reshape(*values.shape[:-1], self.outputs.shape[1])


@dataclass(frozen=True)
class Structure:
    """The response is `finish(margin(X))`."""

    terms: list[Term]
    offsets: Array
    link: Link | None
    """None where the margin is the response itself, so that the terms' attributions add up."""
    outputs: Outputs
    all_terms: list[Term]
    """Before any output was dropped: the background must not depend on `output=`."""

    def margin(self, X: Rows) -> Array:
        parts = (term.to_outputs(term.core.predict(term.encode(X))) for term in self.terms)
        return sum(parts, self.offsets)

    def finish(self, margin: Array) -> Array:
        """From margins (n, k) to the explained outputs (n, K)."""
        return margin if self.link is None else self.outputs(self.link(margin))

    def __call__(self, X: Rows) -> Array:
        return self.finish(self.margin(X))

    def is_made_of(self, kind: type) -> bool:
        return all(isinstance(term.core, kind) for term in self.terms)


def read_structure(response: Response, table: Table, read: Reader | None = None) -> Structure:
    """Write a response out, and check the result against the model on rows of `table`.

    Raises `UnsupportedModelError`, with the reason, where that cannot be done. `read` takes
    the place of the readers of trees, linear terms and RBF kernels.
    """
    terms, link = _decompose(response.model, response.method, table.n_columns, read)
    offsets = np.zeros(terms[0].outputs.shape[1])
    if link is None:
        if len(offsets) != response.outputs.n_columns:
            raise UnsupportedModelError("its parsed copy has other outputs than the model itself")
        offsets = response.outputs.offsets
        terms = [term.mapped(response.outputs.matrix) for term in terms]
    needed = [_pruned(term) for term in terms if term.outputs.any()]
    structure = Structure(needed, offsets, link, response.outputs, terms)
    _check(structure, response, trial_rows(table))
    return structure


def _pruned(term: Term) -> Term:
    used = np.flatnonzero(term.outputs.any(axis=1))
    if len(used) == len(term.outputs):
        return term
    return replace(term, core=term.core.take_outputs(used), outputs=term.outputs[used])


def _check(structure: Structure, response: Response, rows: Table) -> None:
    expected, found = response(rows.native), structure(rows.native)
    is_single = any(term.is_single_precision for term in structure.terms)
    is_single |= np.array_equal(expected, expected.astype(np.float32))
    size = max(np.abs(expected).max(), float(response.scale == "probability"))
    error = np.abs(found - expected).max()
    if not error <= size * (_SINGLE_TOLERANCE if is_single else _DOUBLE_TOLERANCE) + 1e-300:
        raise UnsupportedModelError(
            f"its parsed copy differs from its own predictions by up to {error:.3g}"
        )


class _Sum(NamedTuple):
    terms: list[Term]
    link: Link | None = None


def _decompose(model: Any, method: str, n_columns: int, read: Reader | None = None) -> _Sum:
    steps, predictor = unwrap(model)
    for part, name in product((model, predictor), _methods_behind(predictor, method)):
        if overrides(part, name):  # No trial could rule out a change to a few rare rows.
            raise UnsupportedModelError(
                f"{type(part).__name__} overrides {name}, so it is not known where its parsed "
                "copy differs from its own predictions"
            )
    count, sources = trace_steps(steps, n_columns)
    if count < len(steps):
        raise UnsupportedModelError(
            f"its step {type(steps[count]).__name__} is not known to work column by column"
        )
    terms, link = (read or _decompose_predictor)(predictor, method, len(sources))
    return _Sum([_behind(steps, sources, term) for term in terms], link)


def _methods_behind(predictor: Any, method: str) -> list[str]:
    is_regressors_margin = method == "raw" and not hasattr(predictor, "classes_")
    return ["predict" if is_regressors_margin else method, "decision_function"]


def _behind(steps: list[Any], sources: Array, term: Term) -> Term:
    encode = Chain([*steps, *term.encode.steps], term.encode.then)
    return replace(term, encode=encode, sources=sources[term.sources])


def _decompose_predictor(model: Any, method: str, n_columns: int) -> _Sum:
    reader = margin_reader(model)

    def single(core: Ensemble | Linear | Radial, encode: Callable[[Rows], Rows]) -> list[Term]:
        is_single = isinstance(reader, XGBoostReader | LinearBoosterReader)
        outputs = np.eye(len(core.intercept))
        return [Term(core, Chain([], encode), np.arange(n_columns), outputs, is_single)]

    if (radial := read_radial(model, method)) is not None:
        return _Sum(single(radial, encode_numbers))
    if reader is None:
        return _Sum(_decompose_average(model, method, n_columns))
    is_margin = (
        method == "raw"
        or (method == "decision_function" and hasattr(model, "classes_"))
        or (method, reader.scale) in [("predict", "prediction"), ("predict_proba", "probability")]
    )
    if is_margin:
        return _Sum(single(reader.read(), reader.encode))
    if method == linked_method(model) and (reader.link or not isinstance(reader, LinearReader)):
        return _Sum(single(reader.read(), reader.encode), reader.link)
    raise UnsupportedModelError(f"its {method} is not additive; its margin, 'raw', is")


def _decompose_average(model: Any, method: str, n_columns: int) -> list[Term]:
    def terms_of(member: Any, width: int = n_columns) -> list[Term]:
        terms, link = _decompose(member, method, width)
        if link is not None:
            raise UnsupportedModelError(f"the {method} of its {type(member).__name__} has a link")
        return terms

    def scaled(terms: list[Term], weight: float) -> list[Term]:
        return [replace(term, outputs=weight * term.outputs) for term in terms]

    if hasattr(model, "classes_") and method != "predict_proba":
        raise UnsupportedModelError(f"the {method} of {type(model).__name__} has no exact route")
    if isinstance(model, ensemble.VotingRegressor | ensemble.VotingClassifier):
        weights = np.ones(len(model.estimators)) if model.weights is None else model.weights
        kept = np.compress([member != "drop" for _, member in model.estimators], weights)
        members = zip(model.estimators_, kept / kept.sum(), strict=True)
        return [term for member, weight in members for term in scaled(terms_of(member), weight)]
    if isinstance(model, ensemble.BaggingRegressor):
        return [
            _behind([_TakeColumns(columns)], columns, term)
            for member, columns in zip(model.estimators_, model.estimators_features_, strict=True)
            for term in scaled(terms_of(member, len(columns)), 1 / len(model.estimators_))
        ]
    if isinstance(model, multioutput.MultiOutputRegressor | multioutput.MultiOutputClassifier):
        targets = [terms_of(member) for member in model.estimators_]
        ends = np.cumsum([terms[0].outputs.shape[1] for terms in targets])
        places = zip(targets, np.split(np.eye(ends[-1]), ends[:-1]), strict=True)
        return [term.mapped(place) for terms, place in places for term in terms]
    name = type(model).__name__.replace("FunctionModel", "a function")
    raise UnsupportedModelError(f"{name} is not made of trees, linear terms or RBF kernels")


@dataclass(frozen=True)
class _TakeColumns:
    columns: Array

    def transform(self, X: Rows) -> Rows:
        return (X.tocsr() if sparse.issparse(X) else as_table(X).to_numpy())[:, self.columns]
