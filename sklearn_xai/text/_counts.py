"""What a vectoriser makes of a text with hidden tokens, without writing or reading that text.

The text is cut into chunks that the vectoriser analyses independently. Most hold one token, and so
have two variants. Each variant is analysed once. A mask then only picks a variant of each chunk,
and n-grams are formed from the terms that are left, so they reach across a hidden word.
"""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError
from sklearn_xai.text._tokens import TokenizedText
from sklearn_xai.text._vectorizer import Vectorizer

_MOST_TOKENS_IN_CHUNK = 8


class TermCounts:
    """The terms of one text. Bit j of a variant's number says that its chunk shows token j."""

    def __init__(self, text: TokenizedText, vectorizer: Vectorizer) -> None:
        self.vectorizer = vectorizer
        self._chunks: list[tuple[list[int], list[list[str]]]] = []
        analyse = cache(vectorizer.terms)
        for chunk in text.chunks(vectorizer.separators_in(text.text + (text.mask or "")))[0]:
            tokens = [part for part in chunk if isinstance(part, int)]
            if len(tokens) > _MOST_TOKENS_IN_CHUNK:
                raise UnsupportedModelError("too many tokens follow one another without a space")
            variants = [""]
            for part in chunk:
                forms = [part] if isinstance(part, str) else [text.hidden(part), text.tokens[part]]
                variants = [start + form for form in forms for start in variants]
            self._chunks.append((tokens, [analyse(variant) for variant in variants]))

        self._bits = np.zeros(len(text), dtype=np.uint8)
        firsts: list[int] = []
        numbers: dict[str, int] = {}
        entries = []
        for tokens, analysed in self._chunks:
            # A chunk without tokens reads the last column of the variants, which is zero.
            place = len(firsts) if tokens else -1
            firsts += tokens[:1]
            for bit, token in enumerate(tokens):
                self._bits[token] = 1 << bit
            for variant, terms in enumerate(analysed):
                entries += [(place, variant, numbers.setdefault(t, len(numbers))) for t in terms]
        self._firsts = np.array(firsts)
        self._terms: Array = np.array(list(numbers), dtype=object)
        self._places, self._variants, self._ids = np.array(entries, np.intp).reshape(-1, 3).T

    @property
    def cells_per_mask(self) -> int:
        return (len(self._ids) + len(self._bits)) * self.vectorizer.ngram_range[1]

    def single_terms(self) -> list[str | None] | None:
        """Each token's one term, or None for it; but None if the text is no bag of such terms."""
        if self.vectorizer.ngram_range != (1, 1):
            return None
        found: list[str | None] = []
        for tokens, variants in self._chunks:
            alone = [variants[1 << bit] for bit in range(len(tokens))]
            joined: list[list[str]] = [[]]
            for terms in alone:
                joined += [start + terms for start in joined]
            if joined != variants or any(len(terms) > 1 for terms in alone):
                return None
            found += [terms[0] if terms else None for terms in alone]
        return found

    def product(self, masks: Array, coefficients: Array) -> Array:
        """`matrix(masks) @ coefficients`. Few columns of a vocabulary occur, so they are dense."""
        if self.vectorizer.is_hashing:
            return self.matrix(masks) @ coefficients
        rows, codes, (found, _) = self._occurrences(masks)
        columns, local = np.unique(found, return_inverse=True)
        cells = rows * np.intp(len(columns)) + local.take(codes)
        counts = np.bincount(cells, minlength=len(masks) * len(columns))
        is_known = slice(np.searchsorted(columns, 0), None)
        counts, columns = counts.reshape(len(masks), -1)[:, is_known], columns[is_known]
        return self.vectorizer.dense_rows(counts, columns) @ coefficients[columns]

    def matrix(self, masks: Array) -> Any:
        """The vectoriser's sparse rows for the masks, (n_masks, n_tokens)."""
        counts, columns = self._counts(masks)
        vectorizer, like = self.vectorizer, self.vectorizer.no_terms
        indices, sizes = columns.astype(np.int32).take(counts.indices), np.diff(counts.indptr)
        entries = vectorizer.weigh(counts.data, indices)
        if vectorizer.norm is not None and len(entries):
            power = 1 if vectorizer.norm == "l1" else 2
            starts, sizes = counts.indptr[:-1][sizes > 0], sizes[sizes > 0]
            norms = np.add.reduceat(np.abs(entries) ** power, starts) ** (1 / power)
            entries = entries / np.repeat(np.where(norms > 0, norms, 1), sizes)
        parts = entries.astype(like.dtype, copy=False), indices, counts.indptr.astype(np.int32)
        return type(like)(parts, shape=(len(masks), like.shape[1]))

    def _counts(self, masks: Array) -> tuple[Any, Array]:
        """The counts in the columns that occur, as a CSR array, and those columns."""
        rows, codes, (found, signs) = self._occurrences(masks)
        columns, local = np.unique(found, return_inverse=True)
        known = np.flatnonzero((found >= 0).take(codes))
        codes, rows = codes.take(known), rows.take(known)
        places = rows, local.astype(np.int32).take(codes)
        # By columns, the rows are nearly in order already, so that repeats add up quickly.
        counts = sparse.csc_array((signs.take(codes), places), (len(masks), max(len(columns), 1)))
        return counts.tocsr(), columns

    def _occurrences(self, masks: Array) -> tuple[Array, Array, tuple[Array, Array]]:
        """The mask and the number of each n-gram that is shown; each number's column and sign."""
        variants = np.zeros((len(masks), len(self._firsts) + 1), dtype=np.uint8)
        variants[:, :-1] = np.add.reduceat(masks * self._bits, self._firsts, 1, dtype=np.uint8)
        is_shown = variants.take(self._places, axis=1) == self._variants.astype(np.uint8)
        rows = np.repeat(np.arange(len(masks), dtype=np.int32), is_shown.sum(axis=1))
        ids = np.tile(self._ids, len(masks)).take(np.flatnonzero(is_shown))

        # An n-gram is numbered by the number of its first n - 1 terms, and by its last term.
        least, most = self.vectorizer.ngram_range
        ngrams, codes = self._terms, ids
        all_ngrams, all_codes, all_rows = [], [], []  # type: ignore[var-annotated]
        for n in range(1, most + 1):
            starts = rows[: max(len(rows) - n + 1, 0)]
            if n > 1:
                codes, keys = pd.factorize(codes[:-1] * len(self._terms) + ids[n - 1 :])
                heads, tails = np.divmod(keys, max(len(self._terms), 1))
                ngrams = ngrams[heads] + " " + self._terms[tails]
            if n >= least:
                is_whole = slice(None) if n == 1 else np.flatnonzero(starts == rows[n - 1 :])
                all_codes.append(codes[is_whole] + len(all_ngrams))
                all_rows.append(starts[is_whole])
                all_ngrams += ngrams.tolist()
        rows, codes = np.concatenate(all_rows), np.concatenate(all_codes)
        return rows, codes, self.vectorizer.columns(all_ngrams)
