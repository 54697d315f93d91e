"""SHAP values of any model, from predictions of rows that mix an explained and a background row."""

from functools import partial

from sklearn_xai._data.arrays import SparseTable
from sklearn_xai._data.groups import SKIPPED
from sklearn_xai._data.table import Table
from sklearn_xai._explainers.shap.additive import AdditiveAlgorithm
from sklearn_xai._explainers.shap.base import Algorithm, Problem
from sklearn_xai._explainers.shap.sampled import SampledAlgorithm
from sklearn_xai._models.component import MixedRows
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._shapley.game import Game
from sklearn_xai._shapley.marginal import MarginalGame
from sklearn_xai._shapley.sparse import SparseGame, most_active
from sklearn_xai._utils.types import Array

_LEAST_ACTIVE = 100
"""A default budget is for at least so many features, however sparse the background is."""


def choose_algorithm(problem: Problem) -> Algorithm:
    """The model's own exact algorithm if it has one, and else enumeration or sampling."""
    model = problem.model.parsed
    if model and model.offers("shapley_solver"):
        if problem.algorithm not in ("exact", "kernel"):
            return AdditiveAlgorithm(problem, model)
        model = problem.model.black_box  # The user has asked for the model's own predictions.
    elif not (model and model.offers("mixed_rows")):
        model = problem.model.for_predictions

    background = model.encode(problem.background.table)
    is_sparse = isinstance(background, SparseTable) and not model.offers("mixed_rows")
    n_active = max(most_active(background), _LEAST_ACTIVE) if is_sparse else None
    # With skipped features, the prediction with no feature present depends on the explained row.
    has_skipped = SKIPPED in problem.groups.of_column
    empty = None if has_skipped else model.finish(model.margin(background))
    weights, group_of = problem.background.weights, problem.groups.of_column[model.sources]
    make = partial(
        _game, model, background, weights, group_of, len(problem.groups), empty, is_sparse
    )
    return SampledAlgorithm(
        problem, make, len(weights), ends=None if has_skipped else 1, n_active=n_active
    )


def _game(
    model: ParsedModel,
    background: Table,
    weights: Array,
    group_of: Array,
    n_groups: int,
    empty: Array | None,
    is_sparse: bool,
    rows: Table,
) -> Game:
    pool = background.stack(background.conform(model.encode(rows)))
    if is_sparse:
        return SparseGame(pool, weights, group_of, n_groups, empty, model.predict_built)
    mixed = model.component.mixed_rows(pool, group_of)
    return MarginalGame(*mixed.codes(), weights, n_groups, empty, partial(_predict, model, mixed))


def _predict(model: ParsedModel, mixed: MixedRows, *mixes: Array) -> Array:
    return model.finish(mixed.predict(*mixes))
