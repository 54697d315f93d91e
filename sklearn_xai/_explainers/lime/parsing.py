"""Where a model's parsed copy serves LIME better than the model does."""

from dataclasses import replace

import numpy as np

from sklearn_xai._data.table import Table
from sklearn_xai._errors import UnsupportedModelError
from sklearn_xai._models.outputs import Outputs
from sklearn_xai._models.response import Response, margin_reader
from sklearn_xai._models.structure import Structure, read_structure
from sklearn_xai._models.wrappers import unwrap
from sklearn_xai._trees.ensemble import Ensemble
from sklearn_xai._trees.readers import TreeReader, find_reader

_NOT_TREES = "it is not a sum of trees on this scale"
_ROWS_WORTH_PARSING = 3000


def why_not_trees(response: Response) -> str | None:
    """What shows without parsing that a response is no sum of trees."""
    predictor = unwrap(response.model)[1]
    reader = margin_reader(predictor)
    if not isinstance(reader, TreeReader):
        return None if hasattr(predictor, "estimators_") else _NOT_TREES
    is_additive = reader.scale == response.scale
    return None if is_additive else "its trees add up only with response_method='raw'"


def read_trees(response: Response, table: Table) -> Structure:
    """Raises `UnsupportedModelError`, with the reason, unless the response is a sum of trees."""
    if reason := why_not_trees(response):
        raise UnsupportedModelError(reason)
    structure = read_structure(response, table)
    if structure.link is not None or not structure.is_made_of(Ensemble):
        raise UnsupportedModelError(_NOT_TREES)
    return structure


def predicting_by(structure: Structure, response: Response) -> Response:
    return replace(
        response,
        outputs=Outputs.of_regressor(response.n_outputs, None, None),
        predict_columns=replace(response.predict_columns, function=structure),
    )


def fastest(response: Response, table: Table, n_rows: int) -> Response:
    """The response by its parsed copy, for SVMs and for trees whose library is slow."""
    predictor = unwrap(response.model)[1]
    reader, centres = find_reader(predictor), getattr(predictor, "support_vectors_", None)
    is_slow = reader.is_slow if reader else isinstance(centres, np.ndarray)
    if not is_slow or n_rows < _ROWS_WORTH_PARSING:
        return response
    try:
        return predicting_by(read_structure(response, table), response)
    except UnsupportedModelError:
        return response
