"""Why the mean prediction differs between two groups, periods or models."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sklearn_xai._data.validation import check_option
from sklearn_xai._results.explanation import UNATTRIBUTED, Explanation
from sklearn_xai._results.labels import as_levels
from sklearn_xai._results.texts import TextExplanation
from sklearn_xai._utils.types import Array

_BASE_ROUNDING = 1e-12
_SUM_ROUNDING = 1e-6  # Some models add up in single precision.


def compare_explanations(
    a: Explanation | TextExplanation,
    b: Explanation | TextExplanation,
    *,
    output: Any = None,
    paired: bool | str = "auto",
) -> pd.DataFrame:
    """Split the change in the mean prediction from `a` to `b` by feature.

    Parameters
    ----------
    a, b : Explanation or TextExplanation
        Two groups or periods, or two models, on the same scale. Features are matched by name, and
        one that a side lacks counts as zero there. The features of texts are their words.
    output : label, optional
        The class or target; needed where there are several.
    paired : "auto" or bool, default="auto"
        Which rows of `a` and `b` are the same individuals, for the standard errors. "auto" finds
        the rows that both explain, by their data. True pairs rows by index label even if their
        data has changed, as for the same customers in two months. False pairs none.

    Returns
    -------
    DataFrame
        A row per feature, largest change first. `difference` is `mean_b - mean_a`, the change in
        the mean attribution, and sums to the change in the mean prediction. `standard_error` is
        its standard error. `importance_a` and `importance_b` are the mean absolute attributions.
        A row "base value" follows if that has changed, and a row "not attributed" if the values do
        not add up to the predictions, as LIME's do not. `attrs` holds the `scale` and the number
        of pairs, `n_paired`.

    Notes
    -----
    The standard errors are for the sampling of rows, with the models and their backgrounds held
    fixed. They are Welch's for independent groups, and those of a paired t-test for the same rows.
    With a single row on a side they are NaN.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_xai import SHAPExplainer, compare_explanations
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> explanation = SHAPExplainer(Ridge()).fit(X, y).explain(X)
    >>> table = compare_explanations(explanation[X.age < 50], explanation[X.age >= 50])
    >>> list(table)
    ['mean_a', 'mean_b', 'difference', 'standard_error', 'importance_a', 'importance_b']
    """
    check_option("paired", paired, ["auto", True, False])
    a, b = _one_output(a, output), _one_output(b, output)
    check_comparable([a, b])
    if a.method != b.method:
        raise ValueError(f"a holds {a.method} values and b {b.method} values. Use one method.")
    if a.method == "Gini":
        raise ValueError("Gini shares are not on the prediction's scale. Compare SHAP values.")
    names = list(dict.fromkeys([*a.feature_names, *b.feature_names]))
    first, second = _terms(a, names), _terms(b, names)
    in_a, in_b = _pairs(a, b, paired)

    # Each individual moves the difference through its row in a, in b or in both. The variance is
    # the sum of the squares of these moves, so it also holds for groups that partly overlap.
    moves_a, moves_b = _moves(first), _moves(second)
    moves_b[in_b] -= moves_a[in_a]
    moves_a[in_a] = 0
    means_a, means_b = first.mean(axis=0), second.mean(axis=0)
    table = pd.DataFrame(
        {
            "mean_a": means_a,
            "mean_b": means_b,
            "difference": means_b - means_a,
            "standard_error": np.sqrt((moves_a**2).sum(axis=0) + (moves_b**2).sum(axis=0)),
            "importance_a": np.abs(first).mean(axis=0),
            "importance_b": np.abs(second).mean(axis=0),
        },
        index=pd.Index([*names, "base value", UNATTRIBUTED], name="feature"),
    )
    importances = ["importance_a", "importance_b"]
    size, changes = table[importances].sum().max(), np.abs(means_b - means_a)
    table.iloc[-2:, table.columns.get_indexer(importances)] = np.nan
    has_changed = changes[-2:] > size * np.array([_BASE_ROUNDING, _SUM_ROUNDING])
    order = np.argsort(-changes[:-2], kind="stable")
    table = table.iloc[np.append(order, len(names) + np.flatnonzero(has_changed))].copy()
    table.attrs.update(scale=a.scale_label, n_paired=len(in_a))
    return table


def check_comparable(explanations: Sequence[Explanation]) -> None:
    """Refuse explanations whose values are in different units, or are of unrelated features."""
    scales = {each.scale for each in explanations}
    # An output or a target without a name may be the same as one that has a name.
    outputs = {tuple(each.output_names) for each in explanations} - {("prediction",)}
    targets = {each.target_name for each in explanations} - {None}
    if max(len(scales), len(outputs), len(targets)) > 1:
        labels = [each.scale_label for each in explanations]
        raise ValueError(
            f"The explanations are on different scales, or of different outputs: {labels}. "
            "Give their explainers the same target, response_method and output."
        )
    known = set(explanations[0].feature_names)
    if any(known.isdisjoint(each.feature_names) for each in explanations):
        raise ValueError(
            "The explanations have no feature in common. Features are matched by name, so give "
            "them the same names with explanation.rename(names)."
        )


def _one_output(explanation: Explanation | TextExplanation, output: Any) -> Explanation:
    if isinstance(explanation, TextExplanation):
        explanation = explanation.to_table()
    if not isinstance(explanation, Explanation):
        raise TypeError(
            "compare_explanations takes two results of explainer.explain(X); "
            f"got {type(explanation).__name__}."
        )
    if not len(explanation) or not np.isfinite(explanation.values).all():
        raise ValueError("Each explanation needs at least one row, and only finite values.")
    if output is None and explanation.n_outputs > 1:
        outputs = explanation.output_names
        raise ValueError(f"There are the outputs {outputs}. Choose one: output={outputs[0]!r}.")
    return explanation if output is None else explanation.for_output(output)


def _terms(explanation: Explanation, names: list[str]) -> Array:
    """What adds up to each row's prediction: a column per name, the base value, and the rest."""
    terms = np.zeros((len(explanation), len(names) + 2))
    columns = pd.Index(names).get_indexer(explanation.feature_names)
    terms[:, columns] = explanation._by_feature()[..., 0]
    terms[:, -2] = explanation.base_values
    terms[:, -1] = explanation.predictions - terms.sum(axis=1)
    return terms


def _moves(terms: Array) -> Array:
    """Deviations from the mean, scaled so that their squares sum to the variance of the mean."""
    count = len(terms)
    return (terms - terms.mean(axis=0)) / (np.sqrt(count * (count - 1.0)) or np.nan)


def _pairs(a: Explanation, b: Explanation, paired: bool | str) -> tuple[Array, Array]:
    """The positions, in `a` and in `b`, of the individuals that are in both."""
    nobody, everybody = np.arange(0), np.arange(len(a))
    if paired is False:
        return nobody, nobody
    labels_a, labels_b = a._table.index, b._table.index
    if len(a) == len(b) and (labels_a.equals(labels_b) if paired is True else _same_data(a, b)):
        return everybody, everybody
    in_a = in_b = nobody
    if labels_a.is_unique and labels_b.is_unique and labels_a.nlevels == labels_b.nlevels:
        found = labels_b.get_indexer(labels_a)
        in_a, in_b = everybody[found >= 0], found[found >= 0]
    if paired is True and not len(in_a):
        raise ValueError(
            "paired=True matches rows by index label, but a and b share no labels, or repeat "
            "them. Index both tables by the individuals' identifier before explaining them."
        )
    # Two tables that both count from zero share labels, but not individuals.
    if paired is True or (len(in_a) and _same_data(a[in_a], b[in_b])):
        return in_a, in_b
    return nobody, nobody


def _same_data(a: Explanation, b: Explanation) -> bool:
    """Whether equally many rows agree in all the columns that both explanations have."""
    first, second = a._table, b._table
    if first.is_sparse and second.is_sparse and first.n_columns == second.n_columns:
        parts = ("indptr", "indices", "data")
        pairs = ((getattr(first.native, part), getattr(second.native, part)) for part in parts)
        return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
    in_b = {name: position for position, name in enumerate(b._input_names)}
    shared = [(i, in_b[name]) for i, name in enumerate(a._input_names) if name in in_b]
    for i, j in shared:
        left, right = first.column(i), second.column(j)
        if not left.equals(right):  # They may still hold the same values in different dtypes.
            cells = pd.concat([left.astype(object), right.astype(object)])
            if not np.array_equal(*as_levels(cells).factorize()[0].reshape(2, -1)):
                return False
    return bool(shared)
