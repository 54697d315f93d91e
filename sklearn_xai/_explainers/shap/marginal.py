"""SHAP values of any model, from predictions of rows that mix an explained and a background row."""

from dataclasses import replace
from functools import partial

import numpy as np

from sklearn_xai._data.arrays import SparseTable
from sklearn_xai._data.background import SAMPLED_BACKGROUND_ROWS, Background
from sklearn_xai._data.groups import SKIPPED
from sklearn_xai._data.table import Table
from sklearn_xai._explainers.shap.additive import AdditiveAlgorithm
from sklearn_xai._explainers.shap.base import Algorithm, Problem
from sklearn_xai._explainers.shap.sampled import SampledAlgorithm
from sklearn_xai._explainers.shap.stratified import StratifiedAlgorithm, default_evaluations
from sklearn_xai._models.component import MixedRows
from sklearn_xai._models.fitted import FittedModel
from sklearn_xai._models.mixer import leaves
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._shapley.game import Game
from sklearn_xai._shapley.marginal import MarginalGame
from sklearn_xai._shapley.sparse import SparseGame, most_active
from sklearn_xai._utils.types import Array

_SMALL_TABLE = 500
_LEAST_ACTIVE = 100
"""A default budget is for at least so many features, however sparse the background is."""


def choose_algorithm(problem: Problem) -> Algorithm:
    """The model's own exact algorithm if it has one, and else enumeration or sampling."""
    model = model_to_sample(problem.model, problem.algorithm)
    if model is None:
        assert problem.model.parsed is not None
        return AdditiveAlgorithm(problem, problem.model.parsed)
    is_large = problem.n_given is not None and len(problem.background) > SAMPLED_BACKGROUND_ROWS
    if is_large and not _is_enumerated(problem):
        return StratifiedAlgorithm(problem, model)
    return _row_by_row(problem, model)


def on_small_background(problem: Problem) -> Algorithm:
    """The algorithm for the same problem with a sample of the background."""
    rows, rng = problem.background, np.random.default_rng(problem.seed)
    predict = problem.model.response.predict_columns
    sample = Background.sample(rows.table, rows.weights, SAMPLED_BACKGROUND_ROWS, rng, predict)
    return choose_algorithm(replace(problem, background=sample))


def _is_enumerated(problem: Problem) -> bool:
    """Whether the budget covers all subsets. A small table gets five times the default budget."""
    n_groups, n_references = len(problem.groups), len(problem.background)
    usual = default_evaluations(n_groups) * (5 if n_references <= _SMALL_TABLE else 1)
    is_covered = (2**n_groups - 2) * n_references + 2 <= (problem.max_evals or usual)
    return problem.algorithm == "exact" or is_covered


def model_to_sample(model: FittedModel, algorithm: str) -> ParsedModel | None:
    """The fastest way to predict mixed rows, or None if the model has an exact algorithm."""
    parsed = model.parsed
    if parsed and parsed.offers("shapley_solver"):
        # With these two, the user asks for the model's own predictions.
        return model.black_box if algorithm in ("exact", "kernel") else None
    return model_to_mix(model)


def model_to_mix(model: FittedModel) -> ParsedModel:
    """The parsed model if it predicts mixed rows quickly, and else whatever predicts faster."""
    parsed = model.parsed
    if parsed and any(
        leaf.offers("mixed_rows") or leaf.component.is_quick for leaf in leaves(parsed)
    ):
        return parsed
    return model.for_predictions


def _row_by_row(problem: Problem, model: ParsedModel) -> SampledAlgorithm:
    """Enumerate or sample against each row of a small background."""
    if model.component.members:
        model = problem.model.for_predictions
    background = model.encode(problem.background.table)
    is_sparse = isinstance(background, SparseTable) and not model.offers("mixed_rows")
    n_active = max(most_active(background), _LEAST_ACTIVE) if is_sparse else None
    # With skipped features, the prediction with no feature present depends on the explained row.
    has_skipped = SKIPPED in problem.groups.of_column
    empty = None if has_skipped else model.finish(model.margin(background))
    weights, group_of = problem.background.weights, problem.groups.of_column[model.sources]
    n_groups, ends = len(problem.groups), None if has_skipped else 1
    make = partial(_make_game, model, background, weights, group_of, n_groups, empty, is_sparse)
    return SampledAlgorithm(problem, make, len(weights), ends=ends, n_active=n_active)


def _make_game(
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
