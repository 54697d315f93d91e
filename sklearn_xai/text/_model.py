"""A model of texts as a function of which tokens are shown, by the fastest way that is right."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer

from sklearn_xai._data.texts import Texts
from sklearn_xai._models.linear import Linear
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.reader import dense
from sklearn_xai._models.registry import is_trusted, unwrap
from sklearn_xai._models.response import Response
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._utils.batches import (
    BATCH_CELLS,
    CACHE_CELLS,
    MAX_BATCH_ROWS,
    batch_size,
    batches,
    stop_if_abandoned,
)
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError
from sklearn_xai.text._counts import TermCounts
from sklearn_xai.text._exact import LinearBag
from sklearn_xai.text._tokens import TokenizedText
from sklearn_xai.text._vectorizer import Vectorizer


@dataclass(frozen=True, eq=False)
class VectorizedModel:
    """A vectoriser, and the rest of the model as a function of its matrix."""

    vectorizer: Vectorizer
    rest: Response
    linear: ParsedModel | None
    """The same as `rest` without scikit-learn's input checks, if it is a linear model."""
    table_step: Any = None
    """The `ColumnTransformer` that holds the vectoriser, if the model takes a table."""
    place: slice | None = None
    """Where that puts the vectoriser's columns."""

    @classmethod
    def of(cls, response: Response, sample: Texts) -> Self:
        """Read a model, or raise `UnsupportedModelError` with the reason."""
        if sample.position is None:
            vectorizer = Vectorizer.of(response.steps)
            rest = response.after_steps(vectorizer.n_steps)
            return cls(vectorizer, rest, _parse_linear(rest))
        step: Any = response.steps[0] if response.steps else None
        name, steps = _text_branch(step, sample)
        vectorizer, rest = Vectorizer.of(steps), response.after_steps(1)
        if len(steps) > vectorizer.n_steps or (step.transformer_weights or {}).get(name, 1) != 1:
            raise UnsupportedModelError("its ColumnTransformer changes the vectoriser's columns")
        return cls(vectorizer, rest, _parse_linear(rest), step, step.output_indices_[name])

    @derived
    def coefficients(self) -> Array | None:
        """(n_columns, K), if the explained outputs are linear in the vectoriser's columns."""
        if self.linear is None or self.linear.link is not None:
            return None
        coefficients = cast(Linear, self.linear.component).coefficients
        return self.linear.combine(coefficients[self.place or slice(None)])

    def predict(self, matrix: Any) -> Array:
        """The outputs for what the vectoriser, or the `ColumnTransformer`, has made."""
        linear = self.linear
        return linear.finish(linear.component.predict(matrix)) if linear else self.rest(matrix)

    def on_terms(self, row: Texts) -> tuple[Callable[[Any], Array], int]:
        """The outputs as a function of the vectoriser's matrix, and the cells that a row adds."""
        if self.place is None:
            return self.predict, 0
        encoded = Chain([self.table_step])(row.rows.native)
        if not sparse.issparse(encoded) and np.asarray(encoded).dtype.kind not in "iuf":
            raise UnsupportedModelError("its ColumnTransformer makes columns that are not numbers")
        whole = sparse.csr_array(encoded)
        before, after = whole[:, : self.place.start], whole[:, self.place.stop :]

        def predict(terms: Any) -> Array:
            same = np.zeros(terms.shape[0], dtype=np.intp)
            matrix = sparse.hstack([before[same], terms, after[same]], "csr", whole.dtype)
            return self.predict(
                type(encoded)(matrix) if sparse.issparse(encoded) else dense(matrix)
            )

        return predict, before.nnz + after.nnz if sparse.issparse(encoded) else whole.shape[1]


def _text_branch(step: Any, sample: Texts) -> tuple[str, list[Any]]:
    """The name and the steps of the one part of a `ColumnTransformer` that reads the texts."""
    if not is_trusted(step, ColumnTransformer):
        raise UnsupportedModelError("it does not start with a ColumnTransformer")
    positions = pd.Series(range(sample.rows.n_columns), index=sample.rows.names)
    readers = []
    for name, part, columns in step.transformers_:
        keys = [columns.start, columns.stop] if isinstance(columns, slice) else np.ravel(columns)
        by_name = any(isinstance(key, str) for key in keys)
        chosen = (positions.loc if by_name else positions.iloc)[columns]
        if part != "drop" and sample.position in np.ravel(chosen):
            readers.append((name, part))
    if len(readers) != 1:
        raise UnsupportedModelError(f"{len(readers)} parts of its ColumnTransformer read the texts")
    steps, last = unwrap(readers[0][1])
    return readers[0][0], [*steps, last]


def _parse_linear(rest: Response) -> ParsedModel | None:
    has_weights = any(hasattr(rest.predictor, name) for name in ("coef_", "feature_log_prob_"))
    if has_weights and rest.reader is not None and not rest.steps:
        with suppress(UnsupportedModelError):
            parsed = rest.reader.parse(rest.method, rest.predictor.n_features_in_)
            if isinstance(parsed.component, Linear):
                return parsed.times(*rest.outputs.linear_map)
    return None


class MaskedText:
    """The model's outputs for one text with some tokens hidden.

    It asks the model itself, until `use` has found a faster way that agrees with the model.
    """

    def __init__(self, text: TokenizedText, row: Texts, response: Response, size: Any) -> None:
        self.text, self._row, self._response = text, row, response
        self.bag: LinearBag | None = None
        """Set if the text's Shapley values have a closed form."""
        self._predict: Callable[[Array], Array] = self._ask_model
        cells = len(text.text) + row.rows.n_columns
        self.batch_size = batch_size(cells, BATCH_CELLS) if size == "auto" else size
        self.ends = np.empty((2, 0))
        """The model's own outputs with all tokens and with none, which the caller sets."""

    def __len__(self) -> int:
        return len(self.text)

    def predict(self, blocks: Iterable[Array]) -> Array:
        """The outputs (n_masks, K) for blocks of masks, (n_masks, n_tokens) in all."""
        parts = [self._predict(masks) for masks in self._rebatched(blocks)]
        return np.concatenate([self.ends[:0], *parts])

    def use(self, model: VectorizedModel, masks: Array, expected: Array, exact: bool) -> str | None:
        """Switch to the vectoriser's terms, or say how they differ from the `expected` outputs.

        The second of `masks` hides all tokens. With `exact`, a closed form is looked for first.
        """
        try:
            counts = TermCounts(self.text, model.vectorizer)
            coefficients = model.coefficients if exact else None
            bag = None if coefficients is None else LinearBag.of(counts, coefficients)
            on_terms, cells = model.on_terms(self._row) if bag is None else (model.rest, 0)
        except UnsupportedModelError:  # This is no fault of the model, so it is not reported.
            return None
        found = on_terms(counts.matrix(masks)) if bag is None else bag.predict(masks) + expected[1]
        is_single = model.vectorizer.no_terms.dtype == np.float32
        is_single |= bool((expected == expected.astype(np.float32)).all())
        error = np.abs(found - expected).max()
        if not error <= max(np.abs(expected).max(), 1e-3) * (3e-5 if is_single else 1e-9):
            return f"its vectoriser's terms give predictions that are off by up to {error:.3g}"
        self.bag = bag
        if bag is None:
            self._predict = lambda masks: on_terms(counts.matrix(masks))
            self.batch_size = batch_size(counts.cells_per_mask + cells, 8 * CACHE_CELLS)
        return None

    def _ask_model(self, masks: Array) -> Array:
        rows = self._row.rewritten(np.zeros(len(masks), dtype=np.intp), self.text.write(masks))
        return self._response(rows.rows.native)

    def _rebatched(self, blocks: Iterable[Array]) -> Iterator[Array]:
        for block in blocks:
            for batch in batches(len(block), min(self.batch_size, MAX_BATCH_ROWS)):
                stop_if_abandoned()
                yield block[batch]
