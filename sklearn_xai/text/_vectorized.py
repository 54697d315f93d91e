"""A model that starts with vectorisers, as a function of the terms that a masked text shows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion

from sklearn_xai._data.texts import Texts
from sklearn_xai._models.linear import Linear
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.reader import dense
from sklearn_xai._models.registry import is_trusted, unwrap
from sklearn_xai._models.response import Response
from sklearn_xai._models.steps import input_columns
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError
from sklearn_xai.text._counts import TermCounts
from sklearn_xai.text._vectorizer import Vectorizer


class Branch(NamedTuple):
    """A vectoriser, the first of its columns among all that are made, and their factor."""

    vectorizer: Vectorizer
    start: int = 0
    weight: float = 1.0

    @property
    def place(self) -> slice:
        return slice(self.start, self.start + self.vectorizer.no_terms.shape[1])


@dataclass(frozen=True, eq=False)
class VectorizedModel:
    """The vectorisers that read the text, and the rest of the model as a function of a matrix."""

    branches: list[Branch]
    rest: Response
    table_step: Any = None
    """The `ColumnTransformer` that holds the vectorisers, if the model takes a table."""

    @classmethod
    def of(cls, response: Response, sample: Texts) -> Self:
        """Read a model, or raise `UnsupportedModelError` with the reason."""
        first: Any = response.steps[0] if response.steps else None
        if sample.position is not None:
            return cls(_table_branches(first, sample), response.after_steps(1), first)
        if is_trusted(first, FeatureUnion):
            return cls(_branches(first, 0, 1.0), response.after_steps(1))
        vectorizer = Vectorizer.of(response.steps)
        return cls([Branch(vectorizer)], response.after_steps(vectorizer.n_steps))

    @derived
    def linear(self) -> ParsedModel | None:
        """The same as `rest`, if that is a linear model."""
        rest = self.rest
        has_weights = any(hasattr(rest.predictor, name) for name in ("coef_", "feature_log_prob_"))
        if has_weights and rest.reader is not None and not rest.steps:
            with suppress(UnsupportedModelError):
                parsed = rest.reader.parse(rest.method, rest.predictor.n_features_in_)
                if isinstance(parsed.component, Linear):
                    return parsed.times(*rest.outputs.linear_map)
        return None

    @derived
    def coefficients(self) -> Array | None:
        """(n_columns, K), if the explained outputs are linear in the columns of one vectoriser."""
        if self.linear is None or self.linear.link is not None or len(self.branches) > 1:
            return None
        branch, coefficients = self.branches[0], cast(Linear, self.linear.component).coefficients
        return branch.weight * self.linear.combine(coefficients[branch.place])

    def on_masks(self, row: Texts, counts: list[TermCounts]) -> tuple[Callable[..., Array], int]:
        """One row's outputs as a function of masks, and how many cells a mask takes.

        `counts` holds the row's text as each of the branches reads it.
        """
        parts = list(zip(self.branches, counts, strict=True))
        cells = sum(each.cells_per_mask for each in counts)
        encoded = None if self.table_step is None else self._without_text(row)
        if (linear := self.linear) is not None:
            component = cast(Linear, linear.component)
            offset = component.intercept if encoded is None else component.predict(encoded)

            def through_coefficients(masks: Array) -> Array:
                products = (
                    branch.weight * terms.product(masks, component.coefficients[branch.place])
                    for branch, terms in parts
                )
                return linear.finish(sum(products, offset))

            return through_coefficients, cells

        def through_matrix(masks: Array) -> Array:
            blocks = [terms.matrix(masks) * branch.weight for branch, terms in parts]
            if encoded is not None:
                return self.rest(self._inserted(blocks, encoded))
            return self.rest(blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, "csr"))

        # The size of a sparse row is the number of its entries.
        return through_matrix, cells + (0 if encoded is None else encoded.size)

    def _without_text(self, row: Texts) -> Any:
        """What the `ColumnTransformer` makes of a row, with zeros in the vectorisers' columns."""
        encoded: Any = Chain([self.table_step])(row.rows.native)
        is_sparse = sparse.issparse(encoded)
        encoded = encoded.tocsr() if is_sparse else cast(Any, np.array(encoded))
        if encoded.dtype.kind not in "iuf":
            raise UnsupportedModelError("its ColumnTransformer makes columns that are not numbers")
        for place in (branch.place for branch in self.branches):
            if is_sparse:
                encoded.data[(place.start <= encoded.indices) & (encoded.indices < place.stop)] = 0
            else:
                encoded[:, place] = 0
        return encoded

    def _inserted(self, blocks: list[Any], encoded: Any) -> Any:
        """Copies of an encoded row, with each branch's columns replaced by its block."""
        whole, copies = sparse.csr_array(encoded), np.zeros(blocks[0].shape[0], dtype=np.intp)
        columns, end = [], 0
        for branch, block in zip(self.branches, blocks, strict=True):
            columns += [whole[:, end : branch.start][copies], block]
            end = branch.place.stop
        matrix = sparse.hstack([*columns, whole[:, end:][copies]], "csr", whole.dtype)
        return type(encoded)(matrix) if sparse.issparse(encoded) else dense(matrix)


def _branches(part: Any, start: int, weight: float) -> list[Branch]:
    """The vectorisers of a part that is one of them or a union, whose columns begin at `start`."""
    steps, last = unwrap(part)
    if steps or not is_trusted(last, FeatureUnion):
        vectorizer = Vectorizer.of([*steps, last])
        if len(steps) >= vectorizer.n_steps:
            raise UnsupportedModelError("a step after one of its vectorisers changes the columns")
        return [Branch(vectorizer, start, weight)]
    branches: list[Branch] = []
    for name, member in last.transformer_list:
        if member != "drop":
            factor = (last.transformer_weights or {}).get(name, 1)
            branches += _branches(member, start, weight * factor)
            start = branches[-1].place.stop
    return branches


def _table_branches(step: Any, sample: Texts) -> list[Branch]:
    """The vectorisers in the parts of a `ColumnTransformer` that read the texts."""
    if not is_trusted(step, ColumnTransformer):
        raise UnsupportedModelError("it does not start with a ColumnTransformer")
    columns, branches = input_columns(step, sample.rows.names), []
    for name, part, _ in step.transformers_:
        if part != "drop" and sample.position in columns[name]:
            weight = (step.transformer_weights or {}).get(name, 1)
            branches += _branches(part, step.output_indices_[name].start, weight)
    if not branches:
        raise UnsupportedModelError("no part of its ColumnTransformer reads the texts")
    return branches
