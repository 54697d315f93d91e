"""Ensembles whose prediction is a weighted sum of other models': voting, bagging and multi-output.

Each member is parsed on its own. All members share the table that the ensemble receives, and each
encodes it only while it works, so memory does not grow with the number of members.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_xai._data.validation import as_table
from sklearn_xai._models.component import Component
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.reader import Reader, parse_model
from sklearn_xai._models.registry import register_model
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError


class Sum(Component):
    """The sum of some models of the same rows."""

    def __init__(self, models: Sequence[ParsedModel]) -> None:
        self.members = [member for model in models for member in _flattened(model)]
        components = [member.component for member in self.members]
        has_links = any(member.link for member in self.members)
        self.n_outputs = models[0].n_outputs
        self.name = " + ".join(sorted({component.name for component in components}))
        self.is_quick = not has_links and all(c.is_quick for c in components)
        self.has_exact_sums = all(c.has_exact_sums for c in components)
        self.shared_work = max(8, *(component.shared_work for component in components))

    def offers(self, operation: str) -> bool:
        if operation in ("take_outputs", "mixed_rows"):
            return False
        return all(member.offers(operation) for member in self.members)

    def predict(self, rows: Rows) -> Array:
        return sum((member(rows) for member in self.members), np.zeros(()))

    def grid_predictor(self, grid: Rows, group_of: Array) -> Callable[[Rows], Array]:
        predictors = [
            member.component.grid_predictor(member.encoder(grid), group_of[member.sources])
            for member in self.members
        ]
        return partial(self._sum_curves, predictors)

    def predict_permuted(
        self, rows: Rows, predictions: Array, group_of: Array, replacements: Array
    ) -> Array:
        total = np.zeros((*replacements.shape, self.n_outputs))
        for member in self.members:
            own, component = member.encoder(rows), member.component
            arguments = component.predict(own), group_of[member.sources], replacements
            total += member.finish(component.predict_permuted(own, *arguments))
        return total

    def _sum_curves(self, predictors: list[Callable[[Rows], Array]], rows: Rows) -> Array:
        pairs = zip(self.members, predictors, strict=True)
        curves = (member.finish(predict(member.encoder(rows))) for member, predict in pairs)
        return sum(curves, np.zeros(()))


def _flattened(model: ParsedModel) -> list[ParsedModel]:
    if model.link or np.any(model.offsets) or not model.component.members:
        return [model]
    columns = np.arange(model.sources.max(initial=0) + 1)
    return [member.behind(model.encoder.steps, columns) for member in model.members]


class _SumReader(Reader):
    scale = None
    has_fast_predict = True

    def parse(self, method: str, n_columns: int) -> ParsedModel:
        if hasattr(self.model, "classes_") and method != "predict_proba":
            raise UnsupportedModelError(f"the {method} of {type(self.model).__name__} is no sum")
        members = self._members(method, n_columns)
        is_single = any(member.is_single_precision for member in members)
        return ParsedModel(
            Chain([]), np.arange(n_columns), Sum(members), is_single_precision=is_single
        )

    def _members(self, method: str, n_columns: int) -> list[ParsedModel]:
        raise NotImplementedError


class _VotingReader(_SumReader):
    def _members(self, method: str, n_columns: int) -> list[ParsedModel]:
        model = self.model
        weights = np.ones(len(model.estimators)) if model.weights is None else model.weights
        kept = np.compress([member != "drop" for _, member in model.estimators], weights)
        members = (parse_model(member, method, n_columns) for member in model.estimators_)
        pairs = zip(members, kept / kept.sum(), strict=True)
        return [member.times(weight * np.eye(member.n_outputs)) for member, weight in pairs]


class _BaggingReader(_SumReader):
    def _members(self, method: str, n_columns: int) -> list[ParsedModel]:
        model, members = self.model, []
        for estimator, columns in zip(model.estimators_, model.estimators_features_, strict=True):
            member = parse_model(estimator, method, len(columns))
            share = np.eye(member.n_outputs) / len(model.estimators_)
            members.append(member.behind([_TakeColumns(columns)], columns).times(share))
        return members


class _MultiOutputReader(_SumReader):
    def _members(self, method: str, n_columns: int) -> list[ParsedModel]:
        members = [parse_model(member, method, n_columns) for member in self.model.estimators_]
        ends = np.cumsum([member.n_outputs for member in members])
        places = np.split(np.eye(ends[-1]), ends[:-1])
        return [member.times(place) for member, place in zip(members, places, strict=True)]


@dataclass(frozen=True)
class _TakeColumns:
    columns: Array

    def transform(self, X: Rows) -> Any:
        return (X.tocsr() if sparse.issparse(X) else as_table(X).to_numpy())[:, self.columns]


register_model("sklearn.VotingRegressor", _VotingReader)
register_model("sklearn.VotingClassifier", _VotingReader)
register_model("sklearn.BaggingRegressor", _BaggingReader)
register_model("sklearn.MultiOutputRegressor", _MultiOutputReader)
register_model("sklearn.MultiOutputClassifier", _MultiOutputReader)
