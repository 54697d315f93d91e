"""Attributions of the tokens of texts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from sklearn_xai._results.labels import row_positions
from sklearn_xai._utils.storage import exported_by
from sklearn_xai._utils.types import Array

if TYPE_CHECKING:
    import pandas as pd

_PER_TOKEN = ("values", "standard_errors")
_PER_TEXT = ("base_values", "predictions", "fidelity")
_MOST_SHOWN = 10
_RAISES, _LOWERS = "209,69,59", "38,115,184"


def opacity(share: Any) -> Any:
    """How strongly to colour this share of the largest value. Small ones stay visible."""
    return 0.6 * np.abs(share) ** 0.6


def word_of(token: str) -> str:
    """The name under which a token's occurrences are summed."""
    return token.lower()


@exported_by("sklearn_xai.text")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TextExplanation:
    """A value for each token of each text. A notebook shows it as highlighted text.

    There is an axis K only for several outputs. `explanation[texts]` selects by position, slice or
    mask, and always keeps the axis of the texts.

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

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, texts: Any) -> Self:
        rows = row_positions(texts, len(self), self.index)
        lists = (*_PER_TOKEN, "tokens", "spans", "data")
        fields: dict[str, Any] = {n: [getattr(self, n)[row] for row in rows] for n in lists}
        arrays = {name: getattr(self, name) for name in (*_PER_TEXT, "index")}
        return replace(self, **fields, **{n: a[rows] for n, a in arrays.items() if a is not None})

    @property
    def n_outputs(self) -> int:
        return len(self.output_names)

    def for_output(self, label: Any) -> Self:
        """The explanation of one class or target, without an output axis."""
        if label not in self.output_names:
            raise ValueError(
                f"The explained outputs are {self.output_names}, not {label!r}. Give the explainer "
                "`output=` to explain another."
            )
        if self.n_outputs == 1:
            return self
        k = self.output_names.index(label)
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

        words = sorted({word_of(token) for tokens in self.tokens for token in tokens})
        values = abs(self.to_sparse({word: column for column, word in enumerate(words)}))
        means = (np.ones(len(self)) @ values).reshape(-1, self.n_outputs).mean(axis=1) / len(self)
        return pd.Series(means, words, name="importance").sort_values(
            ascending=False, kind="stable"
        )

    def to_sparse(self, vocabulary: Mapping[str, int]) -> Any:
        """The values summed by word, (n, n_words * K). Words without a position are left out."""
        found = [vocabulary.get(word_of(token), -1) for tokens in self.tokens for token in tokens]
        words, width = np.array(found, dtype=np.intp), self.n_outputs
        rows = np.repeat(self._text_of_token()[words >= 0], width)
        columns = (words[words >= 0, None] * width + np.arange(width)).ravel()
        values = self._stacked(self.values)[words >= 0].ravel()
        return sparse.csr_matrix((values, (rows, columns)), (len(self), len(vocabulary) * width))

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
        return f"{name}{self.scale} {prediction:.3g} ({start} {base:.3g})"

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

    def _text_of_token(self) -> Array:
        return np.repeat(np.arange(len(self)), list(map(len, self.tokens)))

    def _stacked(self, arrays: list[Array]) -> Array:
        """The arrays of all texts as one, (n_tokens, K)."""
        return np.vstack([a.reshape(-1, self.n_outputs) for a in (np.empty(0), *arrays)])
