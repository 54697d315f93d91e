"""Local surrogates, and the samples that they are fitted to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from sklearn_xai._results.explanation import Explanation
from sklearn_xai._utils.storage import exported_by
from sklearn_xai._utils.types import Array, Rows


@exported_by("sklearn_xai")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LIMEExplanation(Explanation):
    """An `Explanation` whose `values` are surrogates' weights, and `base_values` their intercepts.

    Attributes
    ----------
    conditions : ndarray of str, shape (n, p)
        What each weight is for, such as "Temperature ≤ 3.5" or "Season = Winter". A slope of a
        continuous surrogate has the feature's plain name.
    fidelity : ndarray of shape (n,) or (n, K)
        The surrogate's weighted R² on the row's neighbourhood.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_xai import LIMEExplainer
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> LIMEExplainer(Ridge()).fit(X, y).explain(X[:1]).conditions[0, :3].tolist()
    ['50 < age ≤ 59', 'sex = 2', 'bmi > 29.27']
    """

    conditions: Array
    fidelity: Array

    _per_row: ClassVar[tuple[str, ...]] = ("conditions",)
    _per_output: ClassVar[tuple[str, ...]] = (*Explanation._per_output, "fidelity")

    def __repr__(self) -> str:
        fidelity = f"\n  mean fidelity (R²): {self.fidelity.mean():.3g}" if len(self) else ""
        return super().__repr__() + fidelity

    def _renamed(self, mapping: Mapping[str, str]) -> Self:
        conditions, inputs = self.conditions.astype(object), self._input_names
        for feature, columns in enumerate(self._members):
            names = {self.feature_names[feature], *(inputs[column] for column in columns)}
            if changed := {name: mapping[name] for name in names if name in mapping}:
                texts = conditions[:, feature]
                new = {text: _renamed_condition(text, changed) for text in set(texts)}
                conditions[:, feature] = [new[text] for text in texts]
        return replace(super()._renamed(mapping), conditions=conditions)


def _renamed_condition(condition: str, mapping: Mapping[str, str]) -> str:
    """Replace the names in a text such as "1 < age ≤ 4 and plan = basic", but not the levels."""
    names = "|".join(map(re.escape, sorted(mapping, key=len, reverse=True)))
    pattern = rf"((?:^| and )(?:\S+ < )?)({names})(?= [≤>=] | is missing| and |$)"
    return re.sub(pattern, lambda found: found[1] + mapping[found[2]], condition)


@exported_by("sklearn_xai")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Neighborhood:
    """The m perturbed rows around one row, from `LIMEExplainer.neighborhood`.

    Attributes
    ----------
    samples : array, sparse matrix or frame of shape (m, n_columns)
        The perturbed rows, in the model's container and dtypes.
    weights : ndarray of shape (m,)
        Each sample's weight in the surrogate's fit. The largest is 1.
    predictions : ndarray of shape (m,) or (m, K)
        The model's output for each sample.
    design : ndarray of shape (m, p)
        The samples as the surrogate sees them: 1 where a feature meets the row's condition and
        0 elsewhere, or a continuous feature in standard deviations from its mean.
    row : array, sparse matrix or frame of shape (1, n_columns)
        The explained row.
    row_prediction : float or ndarray of shape (K,)
        The model's output for it.
    feature_names : list of str
        The columns of `samples` and `row`.
    output_names : list
        The K classes or targets.
    scale_label : str
        The unit of the predictions in words, such as "probability of churn".
    """

    samples: Rows
    weights: Array
    predictions: Array
    design: Array
    row: Rows
    row_prediction: Any
    feature_names: list[str]
    output_names: list[Any]
    scale_label: str

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def effective_size(self) -> float:
        """How many equally weighted samples would tell as much."""
        return float(self.weights.sum() ** 2 / (self.weights @ self.weights))

    def __repr__(self) -> str:
        return (
            f"Neighborhood: {len(self):,} samples × {len(self.feature_names):,} features\n"
            f"  scale: {self.scale_label}\n"
            f"  effective size: {self.effective_size:,.0f}"
        )
