"""A model of texts as a function of which tokens are shown, by the fastest way that is right."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np

from sklearn_xai._data.texts import Texts
from sklearn_xai._models.response import Response
from sklearn_xai._surrogate.masks import all_masks
from sklearn_xai._utils.batches import (
    BATCH_CELLS,
    CACHE_CELLS,
    MAX_BATCH_ROWS,
    batch_size,
    batches,
    stop_if_abandoned,
)
from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError
from sklearn_xai.text._counts import TermCounts
from sklearn_xai.text._exact import LinearBag
from sklearn_xai.text._tokens import TokenizedText
from sklearn_xai.text._vectorized import VectorizedModel

_MOST_TABULATED = 11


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
            counts = [TermCounts(self.text, branch.vectorizer) for branch in model.branches]
            coefficients = model.coefficients if exact else None
            bag = None if coefficients is None else LinearBag.of(counts[0], coefficients)
            predict, cells = (bag.predict, 0) if bag else model.on_masks(self._row, counts)
        except UnsupportedModelError:  # This is no fault of the model, so it is not reported.
            return None
        if bag is None and model.linear is not None and len(self) <= _MOST_TABULATED:
            predict = _tabulated(predict, len(self))
        found = predict(masks) + (expected[1] if bag else 0)
        is_single = any(each.vectorizer.no_terms.dtype == np.float32 for each in counts)
        is_single |= bool((expected == expected.astype(np.float32)).all())
        error = np.abs(found - expected).max()
        if not error <= max(np.abs(expected).max(), 1e-3) * (3e-5 if is_single else 1e-9):
            return f"its vectoriser's terms give predictions that are off by up to {error:.3g}"
        self.bag = bag
        if bag is None:
            self._predict = predict
            self.batch_size = batch_size(cells, 8 * CACHE_CELLS)
        return None

    def _ask_model(self, masks: Array) -> Array:
        rows = self._row.rewritten(np.zeros(len(masks), dtype=np.intp), self.text.write(masks))
        return self._response(rows.rows.native)

    def _rebatched(self, blocks: Iterable[Array]) -> Iterator[Array]:
        for block in blocks:
            for batch in batches(len(block), min(self.batch_size, MAX_BATCH_ROWS)):
                stop_if_abandoned()
                yield block[batch]


def _tabulated(predict: Callable[[Array], Array], n_tokens: int) -> Callable[[Array], Array]:
    """A short text's masks are all needed, so one call serves both the check and the solver."""
    table, bits = predict(_every_mask(n_tokens)), 1 << np.arange(n_tokens)
    return lambda masks: table[~masks @ bits]


_every_mask = cache(all_masks)
