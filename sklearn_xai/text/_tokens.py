"""Cutting a text into tokens, and writing it out again with some of them hidden."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array

WHITESPACE = " \t\n\r\f\v"

_SYMBOL = "[\u2190-\u21ff\u2300-\u23ff\u25a0-\u2775\u2794-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff]"
_MODIFIER = "[\ufe0f\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]"
_EMOJI = f"[\U0001f1e6-\U0001f1ff]{{2}}|{_SYMBOL}(?:{_MODIFIER}|\u200d{_SYMBOL})*"
_CLOSING = "[\"')\\]\u2019\u201d\u00bb\u300d]*"
_SENTENCE_END = re.compile(
    r"(?<!\bMr)(?<!\bMs)(?<!\bDr)(?<!\bMrs)(?<!\bvs)(?<!\be\.g)(?<!\bi\.e)(?<![.!?\u2026])"
    rf"[.!?\u2026\u0964\u061f]+{_CLOSING}(?=\s)|[\u3002\uff01\uff1f]+{_CLOSING}|\n"
)
_WORD_AHEAD = re.compile(r"[^\w\s]*\w")
_FIRST_IDEOGRAPH = "\u2e80"

Chunk = list[str | int]
"""A stretch of a text: strings that always stay, and the numbers of tokens."""


def check_tokenizer(tokenizer: Any) -> None:
    if not callable(tokenizer) and tokenizer not in ("words", "sentences"):
        raise ValueError(
            "tokenizer must be 'words', 'sentences', or a function from a text to its tokens or "
            f"their (start, end) positions; got {tokenizer!r}."
        )


def find_spans(text: str, tokenizer: Any) -> list[tuple[int, int]]:
    """Where each token starts and ends, in order and without overlap."""
    if tokenizer == "words":
        return [found.span() for found in _word_pattern().finditer(text)]
    if tokenizer == "sentences":
        ends = [found.end() for found in _SENTENCE_END.finditer(text)]
        spans = list(zip([0, *ends], [*ends, len(text)], strict=True))
    else:
        spans = _located(text, tokenizer(text)) if text else []
    trimmed = []
    for start, end in spans:
        if token := text[start:end].lstrip():
            trimmed.append((end - len(token), end - len(token) + len(token.rstrip())))
    return trimmed


@cache
def _word_pattern() -> re.Pattern[str]:
    """An emoji, or letters and digits with their marks, such as the vowel signs of Hindi."""
    letters = map(chr, range(0x300, 0xFE00))
    marks = "".join(letter for letter in letters if unicodedata.category(letter)[0] == "M")
    return re.compile(rf"\w[\w{marks}]*|{_EMOJI}")


def _located(text: str, tokens: Any) -> list[tuple[int, int]]:
    """The positions of what a user's tokenizer has returned."""
    if isinstance(tokens, str) or not isinstance(tokens, Iterable):
        raise TypeError(f"tokenizer must return a list of tokens; got {tokens!r:.60}.")
    spans, end = [], 0
    for token in tokens:
        if isinstance(token, str):
            span = _find(text, token, end)
        else:
            is_pair = np.shape(token) == (2,) and np.asarray(token).dtype.kind in "iu"
            span = (int(token[0]), int(token[1])) if is_pair else None
        if span is not None and span[0] == span[1]:  # A marker, such as BERT's [CLS].
            continue
        if span is None or not end <= span[0] < span[1] <= len(text):
            raise ValueError(
                f"tokenizer returned {token!r}, which is not in {text[end : end + 60]!r}, the rest "
                "of the text. It must return pieces of the text, in order and without overlap. If "
                "it rewrites them, let it return their (start, end) positions instead."
            )
        spans.append(span)
        end = span[1]
    return spans


def _find(text: str, token: str, after: int) -> tuple[int, int] | None:
    """A token's next place, in any case. Where words were skipped, a whole word is preferred."""
    start = text.find(token, after)
    if start >= 0 and not any(map(str.isalnum, text[after:start])):
        return start, start + len(token)
    anywhere, whole = re.escape(token), rf"(?<![a-z0-9]){re.escape(token)}(?![a-z0-9])"
    found = re.compile(anywhere, re.IGNORECASE).search(text, after)
    if found and any(map(str.isalnum, text[after : found.start()])):
        found = re.compile(whole, re.IGNORECASE).search(text, after) or found
    return found.span() if found else None


@dataclass(frozen=True, eq=False)
class TokenizedText:
    """A text whose tokens can be hidden. What lies between them always stays, but for spaces."""

    text: str
    spans: list[tuple[int, int]]
    mask: str | None

    def __len__(self) -> int:
        return len(self.spans)

    @derived
    def tokens(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans]

    def hidden(self, token: int) -> str:
        """What takes the place of a hidden token. An emoji between two words leaves a space."""
        if self.mask:
            return self.mask
        start, end = self.spans[token]
        before = self.text[max(start - 1, 0) : start]
        is_divider = before.isalnum() and not any(map(str.isalnum, self.tokens[token]))
        joins_words = is_divider and before < _FIRST_IDEOGRAPH and _WORD_AHEAD.match(self.text, end)
        return " " if joins_words else ""

    def chunks(self, separators: str) -> tuple[list[Chunk], list[str]]:
        """Cut at each run of these characters outside the tokens. Return the chunks and runs."""
        split = re.compile(f"([{re.escape(separators)}]+)").split
        chunks: list[Chunk] = [[]]
        runs, end = [], 0
        for token, (start, next_end) in enumerate([*self.spans, (len(self.text), 0)]):
            for place, piece in enumerate(split(self.text[end:start])):
                if place % 2:
                    runs.append(piece)
                    chunks.append([])
                elif piece:
                    chunks[-1].append(piece)
            if token < len(self):
                chunks[-1].append(token)
            end = next_end
        return chunks, runs

    def write(self, masks: Array) -> list[str]:
        """The text for each mask, (n_masks, n_tokens), which is True for the tokens that it shows.

        A word that vanishes takes a space with it, so that no double or trailing spaces arise.
        """
        pieces, sources, firsts = self._layout
        stays = np.ones((len(masks), 1), dtype=bool)
        shown = np.hstack([masks, ~masks, stays, ~stays]).take(sources, axis=1)
        has_text = np.logical_or.reduceat(shown, firsts, axis=1)
        follows = np.logical_or.accumulate(has_text[:, :0:-1], axis=1)[:, ::-1]
        shown[:, firsts[1:] - 1] = has_text[:, :-1] & follows
        return ["".join(compress(pieces, row.tobytes())) for row in shown]

    @derived
    def _layout(self) -> tuple[list[str], Array, Array]:
        """All pieces that can appear, the column that shows each, and each chunk's first piece."""
        always, never = 2 * len(self), 2 * len(self) + 1
        chunks, spaces = self.chunks(WHITESPACE)
        pieces: list[tuple[str, int]] = []
        firsts = []
        for chunk, space in zip(chunks, [*spaces, ""], strict=True):
            firsts.append(len(pieces))
            for part in chunk or [""]:  # Space at either end of the text stays.
                if isinstance(part, str):
                    pieces.append((part, always))
                    continue
                pieces.append((self.tokens[part], part))
                if hidden := self.hidden(part):
                    pieces.append((hidden, len(self) + part))
            pieces.append((space, never))
        strings, sources = zip(*pieces, strict=True)
        return list(strings), np.array(sources), np.array(firsts)
