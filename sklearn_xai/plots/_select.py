"""Which output, features and rows of a result a plot shows."""

import re
from dataclasses import dataclass
from typing import Any, Self, TypeVar, cast

import numpy as np

from sklearn_xai._data.validation import check_count
from sklearn_xai._results.curves import Curves
from sklearn_xai._results.explanation import UNATTRIBUTED, Explanation
from sklearn_xai._results.names import as_mapping
from sklearn_xai._results.texts import TextExplanation
from sklearn_xai._utils.types import Array
from sklearn_xai.plots._style import NEUTRAL
from sklearn_xai.plots._text import fit, fit_all, format_amounts, format_value

Result = TypeVar("Result", bound="Explanation | Curves")
Explained = TypeVar("Explained", bound=Explanation)

_ROUNDING = 1e-4


def check_result(result: Any, kind: type, source: str) -> None:
    if not isinstance(result, kind):
        raise TypeError(
            f"This plot takes the {kind.__name__} that `{source}` returns; "
            f"got {type(result).__name__}."
        )


def check_explanation(explanation: Explanation) -> None:
    check_result(explanation, Explanation, "explainer.explain(X)")
    if not len(explanation):
        raise ValueError("The explanation has no rows, so there is nothing to plot.")
    if not np.isfinite(explanation.values).all():
        raise ValueError("The explanation has NaN or infinite values. Select the other rows.")


def check_one_row(explanation: Explanation) -> None:
    if len(explanation) != 1:
        raise ValueError(
            f"This plot shows one row, and the explanation has {len(explanation):,}. "
            "Select one, as in explanation[0]."
        )


def check_output_chosen(outputs: list[Any], output: Any) -> None:
    if output is None and len(outputs) > 1:
        raise ValueError(
            f"This plot shows one output, and there are {len(outputs)}: {outputs}. "
            f"Choose one, as in output={outputs[0]!r}."
        )


def one_output(result: Result, output: Any) -> Result:
    """An explanation or curves, narrowed to the only or the chosen output."""
    check_output_chosen(result.output_names, output)
    return result if output is None else cast(Result, result.for_output(output))


def for_display(explanation: Explained, display_names: Any) -> Explained:
    """A checked explanation under its display names. Those of other features are ignored."""
    if isinstance(explanation, TextExplanation):
        explanation = explanation.to_table()
    check_explanation(explanation)
    if display_names is None:
        return explanation
    names = as_mapping(display_names, explanation._input_names, explanation.feature_names)
    return explanation._renamed(names)


def single(explanation: Explained, output: Any, display_names: Any = None) -> Explained:
    return one_output(for_display(explanation, display_names), output)


def value_label(explanation: Explanation, kind: str = "value") -> str:
    return f"{explanation.method} {kind} ({explanation.scale_label})"


def prediction_lines(explanation: Explanation, like: Any = None) -> list[str]:
    """One row's prediction on its named scale, and then as a probability or in the target's units.

    The first number gets the decimals that suit `like`.
    """
    scale, final = explanation.scale, explanation.final_predictions
    name = scale if "predict" in scale else f"predicted {scale}"
    lines = [f"{name} {format_amounts(explanation.predictions, like=like)[0]}"]
    if final is not None and explanation.final_scale == "probability":
        chance = final[0]
        amount = "< 0.001" if chance < 0.001 else "> 0.999" if chance > 0.999 else f"{chance:.3f}"
        lines.append(f"probability {amount}")
    elif final is not None:
        target = explanation.target_name
        name = "prediction" if target is None else f"predicted {fit(str(target), 20)}"
        lines.append(f"{name} {format_amounts(final)[0]}")
    return lines


def largest(sizes: Array, max_features: int | None) -> Array:
    """The positions of the largest sizes. A lone leftover is kept, as it takes a row anyway."""
    check_count("max_features", max_features, also=[None])
    order = np.argsort(-sizes, kind="stable")
    return order if max_features in (None, len(sizes) - 1) else order[:max_features]


@dataclass(frozen=True)
class Leading:
    """The most important features, largest first, and then the others' sum if there are any."""

    explanation: Explanation
    features: Array
    names: list[str]
    by_output: Array
    """(n, len(names), K)"""

    @classmethod
    def of(cls, explanation: Explanation, max_features: int | None) -> Self:
        values = explanation._by_feature()
        features = largest(explanation.importances().to_numpy(), max_features)
        names, shown = [explanation.feature_names[i] for i in features], values[:, features]
        others = np.ones(values.shape[1], dtype=bool)
        others[features] = False
        if others.any():
            names.append(f"{others.sum():,} other features")
            rest = values.sum(axis=1, where=others[:, None], keepdims=True)
            shown = np.concatenate([shown, rest], axis=1)
        return cls(explanation, features, names, shown)

    @property
    def values(self) -> Array:
        """(n, len(names)), for a single output."""
        return self.by_output[..., 0]

    def closed(self) -> Self:
        """With what the values leave of the way from base to prediction, as LIME's do."""
        if self.explanation.method == "Gini":
            raise ValueError(
                "Gini shares are not on the prediction's scale, so no steps lead to it. "
                "Use plots.bar, beeswarm or heatmap."
            )
        start, end = self.explanation.base_values, self.explanation.predictions
        gap = end - start - self.values.sum(axis=1)
        noise = _ROUNDING * (np.abs(self.values).sum(axis=1).max() + 0.1 * np.abs(end).max())
        if not (np.abs(gap) > noise).any():
            return self
        values = np.concatenate([self.by_output, gap[:, None, None]], axis=1)
        return type(self)(self.explanation, self.features, [*self.names, UNATTRIBUTED], values)

    def row_cells(self) -> list[str | None]:
        """The first row's data as text; None for a sum, or a group that has no one value."""
        data, members = self.explanation[0].feature_values(self.features), self.explanation._members
        cells: list[str | None] = [None] * len(self.names)
        for place, feature in enumerate(self.features):
            cell = data.iloc[0, place]
            if len(members[feature]) == 1:
                cells[place] = format_value(cell)
            elif isinstance(cell, str):  # A one-hot column's name may repeat its group's.
                cells[place] = re.sub(f"^{re.escape(self.names[place])}[_:= ]+(?=.)", "", cell)
        return cells

    def row_labels(self) -> list[str]:
        """The names with the first row's data: "age = 39"."""
        pairs = zip(fit_all(self.names, 52), self.row_cells(), strict=True)
        return [name if cell is None else f"{name} = {fit(cell, 28)}" for name, cell in pairs]

    def with_neutral_rest(self, colors: list[str]) -> list[str]:
        """The features' colours, and grey for what is no one feature."""
        count = len(self.features)
        return colors[:count] + [NEUTRAL] * (len(self.names) - count)
