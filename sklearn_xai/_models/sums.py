"""Ensembles whose prediction is a weighted sum of other models': voting, bagging and multi-output.

Each member is parsed on its own. All members share the table that the ensemble receives, and each
encodes it only while it works, so memory does not grow with the number of members.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_xai._data.validation import as_table
from sklearn_xai._models.component import Component
from sklearn_xai._models.members import MemberParser, MetaReader, readers_of
from sklearn_xai._models.parsed import ParsedModel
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


def sum_of(
    models: Sequence[ParsedModel], n_columns: int, offsets: Array | float = 0.0
) -> ParsedModel:
    """The model that adds up some models of the same columns, and `offsets`."""
    first = replace(models[0], offsets=models[0].offsets + offsets)
    return ParsedModel(
        Chain([]),
        np.arange(n_columns),
        Sum([first, *models[1:]]),
        is_single_precision=any(model.is_single_precision for model in models),
        rounding_gain=max(model.rounding_gain for model in models),
    )


def side_by_side(models: Sequence[ParsedModel]) -> list[ParsedModel]:
    """Pad the models' outputs with zeros, so that their sum has all of them in a row."""
    ends = np.cumsum([model.n_outputs for model in models])
    places = np.split(np.eye(ends[-1]), ends[:-1])
    return [model.times(place) for model, place in zip(models, places, strict=True)]


def _flattened(model: ParsedModel) -> list[ParsedModel]:
    """A sum's own members. The first takes all the offsets."""
    if model.link or not model.component.members:
        return [model]
    columns = np.arange(model.sources.max(initial=0) + 1)
    members = [member.behind(model.encoder.steps, columns) for member in model.members]
    first = replace(members[0], offsets=model.total_offsets)
    return [first, *(replace(member, offsets=0.0) for member in members[1:])]


class _SumReader(MetaReader):
    scale = None
    has_fast_predict = True
    _summed_scores: tuple[str, ...] = ("predict_proba",)
    """The methods of a classifier that add up its members'."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if hasattr(model, "predict_proba"):
            readers = readers_of(model.estimators_)
            if all(reader and reader.scale == "probability" for reader in readers):
                self.scale = "probability"

    def _combine(self, parser: MemberParser, method: str) -> ParsedModel:
        if hasattr(self.model, "classes_") and method not in self._summed_scores:
            name = type(self.model).__name__
            raise UnsupportedModelError(f"the {method} of {name} is not a sum over its members")
        return sum_of(self._members(parser, method), parser.n_columns)

    def _members(self, parser: MemberParser, method: str) -> list[ParsedModel]:
        raise NotImplementedError


class _VotingReader(_SumReader):
    def _members(self, parser: MemberParser, method: str) -> list[ParsedModel]:
        model, members = self.model, []
        weights = np.ones(len(model.estimators)) if model.weights is None else model.weights
        is_kept = [member != "drop" for _, member in model.estimators]
        names = compress((name for name, _ in model.estimators), is_kept)
        kept = np.compress(is_kept, weights)
        for name, estimator, weight in zip(names, model.estimators_, kept, strict=True):
            member = parser.parse(estimator, method, f"member {name!r}")
            members.append(member.times(weight / kept.sum() * np.eye(member.n_outputs)))
        return members


class _BaggingReader(_SumReader):
    _summed_scores = ("predict_proba", "decision_function")

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        # It predicts by the mean probability, which may rank classes unlike the mean score.
        self.predicts_best_class = not hasattr(model, "decision_function")

    def _members(self, parser: MemberParser, method: str) -> list[ParsedModel]:
        if parser.steps:
            raise UnsupportedModelError("its members take columns that its steps have mixed")
        model, members = self.model, []
        for estimator, columns in zip(model.estimators_, model.estimators_features_, strict=True):
            member = MemberParser([], len(columns)).parse(estimator, method, "members")
            places = np.eye(member.n_outputs)
            if method == "predict_proba":  # A member may not have met every class.
                places = np.eye(model.n_classes_)[estimator.classes_]
            member = member.behind([_TakeColumns(columns)], columns)
            members.append(member.times(places / len(model.estimators_)))
        return members


class _MultiOutputReader(_SumReader):
    def _members(self, parser: MemberParser, method: str) -> list[ParsedModel]:
        members = [
            parser.parse(estimator, method, f"member {index}")
            for index, estimator in enumerate(self.model.estimators_)
        ]
        return side_by_side(members)


@dataclass(frozen=True)
class _TakeColumns:
    columns: Array

    def transform(self, X: Rows) -> Any:
        return (X.tocsr() if sparse.issparse(X) else as_table(X).to_numpy())[:, self.columns]


register_model("sklearn.VotingRegressor", _VotingReader)
register_model("sklearn.VotingClassifier", _VotingReader)
register_model("sklearn.BaggingRegressor", _BaggingReader)
register_model("sklearn.BaggingClassifier", _BaggingReader)
register_model("sklearn.MultiOutputRegressor", _MultiOutputReader)
register_model("sklearn.MultiOutputClassifier", _MultiOutputReader)
