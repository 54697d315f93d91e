"""Reading scikit-learn's text vectorisers, so that a text is analysed once and not for each mask.

That is only right if the analyser treats the chunks between spaces independently. So only its own
code is trusted, with a token pattern that can neither match a space nor look beyond one.
"""

import re
import string
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)

from sklearn_xai._models.registry import is_trusted, not_recognised
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError
from sklearn_xai.text._tokens import WHITESPACE

# The parts of a regular expression: a class, an escape, a group's start, a count or a character.
_PATTERN_PART = re.compile(r"\[\^?\]?(?:\\.|[^\]\\])*\]|\\.|\(\?(?::|u\))|\{[\d,]+\}|\(\?|.", re.S)
_STRUCTURE = re.compile(r"\(\?:|\(\?u\)|\{[\d,]+\}|[()|*+?]|\\b")
_NOT_LOCAL = re.compile(r"\(\?|[$^]|\\[^\WwWdDsS]")
# Python looks past these characters to tell whether a capital sigma ends a word.
_CASE_IGNORABLE = "'.:^`"


@dataclass(frozen=True, eq=False)
class Vectorizer:
    """A vectoriser as its stages: terms, n-grams of them, columns, and the columns' weights."""

    step: Any
    tfidf: Any
    """What has the settings of the TF-IDF weighting, or None."""
    n_steps: int
    """How many steps of the pipeline this stands for."""
    separators: str
    """Characters that are never part of a term."""

    @classmethod
    def of(cls, steps: list[Any]) -> Self:
        """Read the first steps of a model, or raise `UnsupportedModelError` with the reason."""
        if not steps:
            raise UnsupportedModelError("it does not start with a vectoriser of scikit-learn")
        step = steps[0]
        if not any(is_trusted(step, kind) for kind in (CountVectorizer, HashingVectorizer)):
            raise not_recognised(step, "is not one of scikit-learn's text vectorisers")
        for name in ("analyzer", "preprocessor", "tokenizer", "strip_accents"):
            if callable(getattr(step, name)):
                raise UnsupportedModelError(f"its vectoriser's {name} is a function of your own")
        if step.analyzer == "char" or step.input != "content":
            raise UnsupportedModelError("its vectoriser does not read a text word by word")
        separators = WHITESPACE if step.analyzer == "char_wb" else _separators(step.token_pattern)
        if isinstance(step, TfidfVectorizer):
            return cls(step, step, 1, separators)
        gives_counts = getattr(step, "norm", None) is None
        if gives_counts and steps[1:] and is_trusted(steps[1], TfidfTransformer):
            return cls(step, steps[1], 2, separators)
        return cls(step, None, 1, separators)

    @property
    def is_hashing(self) -> bool:
        return isinstance(self.step, HashingVectorizer)

    @property
    def norm(self) -> str | None:
        return getattr(self.tfidf or self.step, "norm", None)

    @property
    def ngram_range(self) -> tuple[int, int]:
        """How many terms are joined. Character n-grams are terms themselves."""
        return (1, 1) if self.step.analyzer == "char_wb" else tuple(self.step.ngram_range)

    @derived
    def no_terms(self) -> Any:
        """One row of the matrix that the steps make, which shows its type, width and dtype."""
        row = self.step.transform([""])
        return self.tfidf.transform(row) if self.n_steps == 2 else row

    def separators_in(self, text: str) -> str:
        is_safe = "\N{GREEK CAPITAL LETTER SIGMA}" not in text
        return "".join(s for s in self.separators if is_safe or s not in _CASE_IGNORABLE)

    def terms(self, chunk: str) -> list[str]:
        """A chunk's terms in order, without stop words."""
        preprocess, tokenize, stop_words = self._analysis
        return [term for term in tokenize(preprocess(chunk)) if term not in stop_words]

    def columns(self, ngrams: list[str]) -> tuple[Array, Array]:
        """Each n-gram's column, or -1 if it has none, and the sign with which it counts."""
        step = self.step
        if self.is_hashing and ngrams:
            options = {"input_type": "string", "alternate_sign": step.alternate_sign}
            hashed = FeatureHasher(step.n_features, **options).transform(zip(ngrams))
            return hashed.indices, hashed.data
        found = [step.vocabulary_.get(ngram, -1) for ngram in ngrams]
        return np.array(found, dtype=np.intp), np.ones(len(found))

    def weigh(self, counts: Array, columns: Array) -> Array:
        """The entries for these counts in these columns, before each row is normalised."""
        entries = np.ones(counts.shape) if self.step.binary else counts
        if self.tfidf is not None and self.tfidf.sublinear_tf:
            entries = np.log(entries) + 1
        has_idf = self.tfidf is not None and self.tfidf.use_idf
        return entries * self.tfidf.idf_[columns] if has_idf else entries

    def weigh_dense(self, counts: Array, columns: Array) -> Array:
        """`weigh` for counts that may be zero."""
        if self.step.binary or getattr(self.tfidf, "sublinear_tf", False):
            return self.weigh(np.maximum(counts, 1.0), columns) * (counts > 0)
        return self.weigh(counts, columns)

    def dense_rows(self, counts: Array, columns: Array) -> Array:
        """The normalised rows for counts (n_rows, n_columns) that hold all of the rows' terms."""
        entries = self.weigh_dense(counts, columns)
        if self.norm is None:
            return entries
        is_l1 = self.norm == "l1"
        norms = entries.sum(axis=1) if is_l1 else np.sqrt(np.einsum("ij,ij->i", entries, entries))
        return entries / np.where(norms > 0, norms, 1)[:, None]

    @derived
    def _analysis(self) -> tuple[Any, Any, Any]:
        step = self.step
        if step.analyzer == "char_wb":
            return str, step.build_analyzer(), ()
        return step.build_preprocessor(), step.build_tokenizer(), step.get_stop_words() or ()


def _separators(pattern: Any) -> str:
    """The spaces and punctuation that a token pattern cannot match."""
    parts = _PATTERN_PART.findall(pattern) if isinstance(pattern, str) else ["$"]
    atoms = [part for part in parts if not _STRUCTURE.fullmatch(part)]
    if not any(map(_NOT_LOCAL.fullmatch, atoms)) and not re.search(pattern, ""):
        candidates = WHITESPACE + string.punctuation.replace("_", "")
        found = "".join(c for c in candidates if not any(re.match(atom, c) for atom in atoms))
        if found.startswith(WHITESPACE):
            return found
    raise UnsupportedModelError(f"its token_pattern {pattern!r} may reach across words")
