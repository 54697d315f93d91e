"""Attributions of the tokens of texts."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from sklearn_xai._results.explanation import Explanation, describe_scale, find_output
from sklearn_xai._results.labels import RowsByLabel, row_positions
from sklearn_xai._utils.memory import check_fits
from sklearn_xai._utils.storage import exported_by
from sklearn_xai._utils.types import Array

if TYPE_CHECKING:
    import pandas as pd

_PER_TOKEN = ("values", "standard_errors")
_PER_TEXT = ("base_values", "predictions", "fidelity", "final_predictions")
_MOST_SHOWN = 10
_RAISES, _LOWERS = "209,69,59", "38,115,184"


def opacity(share: Any) -> Any:
    """How strongly to colour this share of the largest value. Small ones stay visible."""
    return 0.6 * np.abs(share) ** 0.6


def word_of(token: str) -> str:
    """The name under which a token's occurrences are summed."""
    return token.lower()


def vocabulary_of(tokens: Iterable[str]) -> dict[str, int]:
    """The position of each distinct word, in alphabetical order."""
    return {word: column for column, word in enumerate(sorted(set(map(word_of, tokens))))}


@exported_by("sklearn_xai.text")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TextExplanation:
    """A value for each token of each text. A notebook shows it as highlighted text.

    There is an axis K only for several outputs. `explanation[texts]` selects by position, slice or
    mask, and `explanation.loc[labels]` by index label. Both keep the axis of the texts.

    Attributes
    ----------
    values : list of ndarray of shape (n_tokens,) or (n_tokens, K)
        The attributions, with an array for each text.
    standard_errors : list of ndarray shaped like `values`
        The sampling error of each value, which is zero where nothing was sampled.
    tokens : list of list of str
        Each text's tokens, as they are written there.
    spans : list of ndarray of shape (n_tokens, 2)
        Where each token starts and ends in its text.
    base_values : ndarray of shape (n,) or (n, K)
        For SHAP, the model's output with every token hidden. For LIME, the intercept.
    predictions : ndarray of shape (n,) or (n, K)
        The model's output for the whole text, on `scale`.
    data : list of str
        The texts. A missing one is empty.
    output_names : list
        The classes or targets that are explained.
    scale : str
        The unit of the values, such as "log-odds".
    method : str
        "SHAP" or "LIME".
    fidelity : ndarray of shape (n,) or (n, K), or None
        For LIME, the weighted R² of the surrogate.
    index : pandas.Index or None
        The labels of the texts, if they came from pandas.
    final_predictions : ndarray shaped like `predictions`, or None
        Where `scale` is a margin, such as log-odds, the model's output after its link function.
    final_scale : str or None
        Their unit: "probability", or "prediction" for the target's own units.
    """

    values: list[Array]
    standard_errors: list[Array]
    tokens: list[list[str]]
    spans: list[Array]
    base_values: Array
    predictions: Array
    data: list[str]
    output_names: list[Any]
    scale: str
    method: str
    fidelity: Array | None = None
    index: "pd.Index | None" = None
    final_predictions: Array | None = None
    final_scale: str | None = None

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, texts: Any) -> Self:
        rows = row_positions(texts, len(self), self.index)
        lists = (*_PER_TOKEN, "tokens", "spans", "data")
        fields: dict[str, Any] = {n: [getattr(self, n)[row] for row in rows] for n in lists}
        arrays = {name: getattr(self, name) for name in (*_PER_TEXT, "index")}
        return replace(self, **fields, **{n: a[rows] for n, a in arrays.items() if a is not None})

    @property
    def loc(self) -> RowsByLabel[Self]:
        """Texts by index label, as in pandas."""
        import pandas as pd

        labels = pd.RangeIndex(len(self)) if self.index is None else self.index
        return RowsByLabel(self.__getitem__, labels)

    @property
    def n_outputs(self) -> int:
        return len(self.output_names)

    @property
    def scale_label(self) -> str:
        """The scale in words, for an axis: "log-odds of spam"."""
        return describe_scale(self.scale, self.output_names, None)

    def for_output(self, label: Any) -> Self:
        """The explanation of one class or target, without an output axis."""
        k = find_output(label, self.output_names)
        if self.n_outputs == 1:
            return self
        fields: dict[str, Any] = {n: [a[:, k] for a in getattr(self, n)] for n in _PER_TOKEN}
        arrays = {name: getattr(self, name) for name in _PER_TEXT}
        fields |= {name: array[:, k] for name, array in arrays.items() if array is not None}
        return replace(self, output_names=[self.output_names[k]], **fields)

    def for_highest_output(self, text: int) -> Self:
        """One text, for its highest output: of several classes, the predicted one."""
        return self[text].for_output(self.output_names[int(np.argmax(self.predictions[text]))])

    def importances(self) -> "pd.Series":
        """Each word's mean absolute value over all texts and outputs, the largest first.

        A word's occurrences in a text are summed, and it counts as zero in the texts that lack it.
        """
        import pandas as pd

        words = self._vocabulary()
        values = abs(self.to_sparse(words))
        means = (np.ones(len(self)) @ values).reshape(-1, self.n_outputs).mean(axis=1) / len(self)
        scores = pd.Series(means, list(words), name="importance")
        return scores.sort_values(ascending=False, kind="stable")

    def to_sparse(self, vocabulary: Mapping[str, int]) -> Any:
        """The values summed by word, (n, n_words * K). Words without a position are left out."""
        return self._by_word(self._stacked(self.values), vocabulary)

    def to_table(self) -> Explanation:
        """An `Explanation` with a feature for each word, whose data is the word's count.

        The values of a word's occurrences are summed. So are their standard errors, which gives an
        upper bound. The plots of tables and `compare_explanations` do this themselves.
        """
        import pandas as pd

        words, errors = self._vocabulary(), self._stacked(self.standard_errors)
        if not words:
            raise ValueError("These texts have no tokens, so there are no words for a table.")
        shape = len(self), len(words), *self.base_values.shape[1:]
        check_fits(shape, "The table of words", "Select fewer texts, or use importances().")
        counts = self._by_word(np.ones((len(errors), 1), dtype=np.int32), words).toarray()
        errors_by_word = self._by_word(errors, words)
        return Explanation(
            values=self.to_sparse(words).toarray().reshape(shape),
            standard_errors=errors_by_word.toarray().reshape(shape) if errors.any() else None,
            data=pd.DataFrame(counts, self.index, list(words), copy=False),
            feature_names=list(words),
            base_values=self.base_values,
            predictions=self.predictions,
            output_names=self.output_names,
            scale=self.scale,
            method=self.method,
            final_predictions=self.final_predictions,
            final_scale=self.final_scale,
        )

    def to_frame(self) -> "pd.DataFrame":
        """A row for each token and output: its text, place, value and standard error."""
        import pandas as pd

        texts, spans = self._text_of_token(), np.vstack([np.empty((0, 2), int), *self.spans])
        columns = {
            "text": texts if self.index is None else self.index.to_flat_index()[texts],
            "token": [token for tokens in self.tokens for token in tokens],
            "start": spans[:, 0],
            "end": spans[:, 1],
        }
        frame = pd.DataFrame(columns).take(np.repeat(np.arange(len(texts)), self.n_outputs))
        if self.n_outputs > 1:
            frame["output"] = self.output_names * len(texts)
        frame["value"] = self._stacked(self.values).ravel()
        frame["standard_error"] = self._stacked(self.standard_errors).ravel()
        return frame.reset_index(drop=True)

    def pieces(self, text: int) -> Iterator[tuple[str, int | None]]:
        """A whole text in order: each token with its position, and what lies between with None."""
        end = 0
        for token, (start, next_end) in enumerate(self.spans[text].tolist()):
            yield self.data[text][end:start], None
            yield self.data[text][start:next_end], token
            end = next_end
        yield self.data[text][end:], None

    def to_html(self, output: Any = None) -> str:
        """All texts with their tokens highlighted, as HTML without scripts.

        Red raises the output and blue lowers it, on one scale for all texts. Of several outputs,
        each text shows its highest, unless `output` names one.
        """
        chosen = self if output is None else self.for_output(output)
        texts = [chosen.for_highest_output(text) for text in range(len(self))]
        largest = max((np.abs(text.values[0]).max(initial=0) for text in texts), default=0)
        key = (
            f'<span style="background:rgba({_RAISES},0.4)">raises</span> and '
            f'<span style="background:rgba({_LOWERS},0.4)">lowers</span> the output; the strongest '
            f"colour is a {self.method} value of {largest:.3g} ({escape(self.scale)})"
        )
        body = "".join(text._as_html(largest or 1.0) for text in texts)
        return f'<div>{body}<div style="font-size:85%">{key}</div></div>'

    def caption(self) -> str:
        """The first text's output, prediction and base value, for an explanation of one output."""
        name = "" if self.output_names == ["prediction"] else f"Output {self.output_names[0]}: "
        prediction, base = self.predictions[0], self.base_values[0]
        start = "base value" if self.fidelity is None else "intercept"
        final = self.final_predictions
        ending = "" if final is None else f", {self.final_scale} {final[0]:.3g}"
        return f"{name}{self.scale} {prediction:.3g} ({start} {base:.3g}){ending}"

    def __repr__(self) -> str:
        shape = f"{len(self):,} text{'s' * (len(self) != 1)}, {sum(map(len, self.tokens)):,} tokens"
        lines = [f"TextExplanation: {self.method}, {shape}", f"  scale: {self.scale}"]
        return "\n".join([*lines, f"  outputs: {self.output_names}"])

    def _repr_html_(self) -> str:
        rest = f"<div>The first {_MOST_SHOWN} of {len(self):,} texts are shown.</div>"
        return self[:_MOST_SHOWN].to_html() + rest * (len(self) > _MOST_SHOWN)

    def _as_html(self, largest: float) -> str:
        parts = []
        for piece, token in self.pieces(0):
            if token is None:
                parts.append(escape(piece))
                continue
            value, error = self.values[0][token], self.standard_errors[0][token]
            alpha = opacity(value / largest)
            style = f"background:rgba({_RAISES if value > 0 else _LOWERS},{alpha:.3f})"
            tip = f"{value:+.3g}" + (f" ± {error:.2g}" if error > 1e-9 * largest else "")
            parts.append(f'<span style="{style}" title="{tip}">{escape(piece)}</span>')
        # The classes keep a notebook's MathJax from reading dollar signs as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="margin-bottom:0.8em">'
            f'<div style="font-size:85%;opacity:0.7">{escape(self.caption())}</div>'
            '<div dir="auto" style="white-space:pre-wrap;overflow-wrap:anywhere;line-height:1.7">'
            f"{''.join(parts)}</div></div>"
        )

    def _vocabulary(self) -> dict[str, int]:
        return vocabulary_of(token for tokens in self.tokens for token in tokens)

    def _by_word(self, by_token: Array, vocabulary: Mapping[str, int]) -> Any:
        """Numbers (n_tokens, K) summed for each text and word, as a sparse (n, n_words * K)."""
        found = [vocabulary.get(word_of(token), -1) for tokens in self.tokens for token in tokens]
        words, width = np.array(found, dtype=np.intp), by_token.shape[1]
        rows = np.repeat(self._text_of_token()[words >= 0], width)
        columns = (words[words >= 0, None] * width + np.arange(width)).ravel()
        entries = by_token[words >= 0].ravel(), (rows, columns)
        return sparse.csr_matrix(entries, (len(self), len(vocabulary) * width))

    def _text_of_token(self) -> Array:
        return np.repeat(np.arange(len(self)), list(map(len, self.tokens)))

    def _stacked(self, arrays: list[Array]) -> Array:
        """The arrays of all texts as one, (n_tokens, K)."""
        return np.vstack([a.reshape(-1, self.n_outputs) for a in (np.empty(0), *arrays)])
