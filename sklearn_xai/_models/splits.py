"""A model's trees, for methods that look at the splits and need not reproduce the predictions."""

import copy
from typing import Any

from sklearn.ensemble import AdaBoostRegressor
from sklearn.tree import BaseDecisionTree

from sklearn_xai._data.table import Table
from sklearn_xai._errors import UnsupportedModelError
from sklearn_xai._models.columnwise import trace_steps
from sklearn_xai._models.response import Response
from sklearn_xai._models.structure import Term, read_structure
from sklearn_xai._models.wrappers import Chain, overrides, unwrap
from sklearn_xai._trees.ensemble import Ensemble
from sklearn_xai._trees.readers import TreeReader, find_reader
from sklearn_xai._trees.readers.scikit_trees import AdaBoostMeanReader, GradientBoostingReader


def read_splits(response: Response, table: Table) -> list[Term]:
    """`response` is on the model's additive scale, if it has one."""
    steps, predictor = unwrap(response.model)
    count, sources = trace_steps(steps, table.n_columns)
    if count == len(steps) and (reader := _reader_of_trees_alone(predictor)) is not None:
        return [Term(reader.read(), Chain(steps, reader.encode), sources, response.outputs.matrix)]
    structure = read_structure(response, table)
    if not structure.is_made_of(Ensemble):
        raise UnsupportedModelError("it is not made of trees alone")
    return structure.terms


def _reader_of_trees_alone(model: Any) -> TreeReader | None:
    """For models that have importances, but may not be the sum of their trees."""
    if isinstance(model, AdaBoostRegressor):
        is_of_trees = all(isinstance(member, BaseDecisionTree) for member in model.estimators_)
        return AdaBoostMeanReader(model) if is_of_trees else None
    if isinstance(find_reader(model), GradientBoostingReader) and model.init is not None:
        from_zero = copy.copy(model)
        from_zero.init_ = "zero"
        return GradientBoostingReader(from_zero)
    methods = ("predict", "predict_proba", "decision_function")
    return find_reader(model) if any(overrides(model, name) for name in methods) else None
