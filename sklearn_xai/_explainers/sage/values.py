"""The SAGE values of one fitted model on one set of rows.

They are estimated in two parts: those of an additive imitation of the model, which can be sampled
very often, and the difference between the model's and the imitation's, which has little noise.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from sklearn_xai._data.background import Background, draw_rows, large_background_size
from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.table import Table
from sklearn_xai._explainers.sage.additive import N_KNOTS, AdditiveModel
from sklearn_xai._explainers.sage.losses import RowLoss
from sklearn_xai._explainers.sage.sampling import Estimate, Sampler, Term
from sklearn_xai._explainers.shap.marginal import model_to_mix
from sklearn_xai._models.fitted import FittedModel
from sklearn_xai._models.mixer import Mixer
from sklearn_xai._utils.batches import BATCH_CELLS, batch_size, in_batches
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array

_IMITATION_SHARE = 0.08
"""The share of the budget that goes into making the imitation."""
_MOST_IMITATION_REFERENCES = 64


class LossAttributions(NamedTuple):
    """The weighted mean of `values` is each group's SAGE value. These add up to the loss saved."""

    values: Array
    """(n_rows_used, n_groups). A single row's are very noisy, but the rows are independent, so
    their spread gives a standard error that covers both the choice of rows and the draws."""
    weights: Array
    """(n_rows_used,), summing to one."""
    base_loss: float
    """The mean loss of always predicting the background's mean prediction."""
    model_loss: float
    rows: Array
    """The positions of the rows that are used: all that have weight, or a sample of very many."""
    monte_carlo_variances: Array
    """(n_groups,): the expected squared distance from the exact values for the given rows."""


def attribute_loss(
    model: FittedModel,
    groups: FeatureGroups,
    table: Table,
    weights: Array,
    background: Background | None,
    loss: RowLoss,
    *,
    budgets: tuple[int, int],
    tolerance: float = 0.0,
    seed: int,
    workers: Workers,
) -> LossAttributions:
    """Split the loss that a model saves on some rows. Without a `background`, they are their own.

    `budgets` are the fewest and the most predictions to spend. Between them, the aim is a Monte
    Carlo error of `tolerance` times the values, in norm.
    """
    rng, most_rows = np.random.default_rng(seed), large_background_size(table)
    rows, row_weights = draw_rows(rng.permutation(len(table)), weights, most_rows, rng)
    rows, row_weights = np.sort(rows), row_weights[np.argsort(rows)]

    of_table = model.response(table.native)
    if loss.function == "log_loss" and (of_table.min() < -1e-6 or of_table.max() > 1 + 1e-6):
        raise ValueError(
            "The log loss needs probabilities, but the model's predictions are not between 0 and "
            "1. Use loss='squared_error', or a model with predict_proba."
        )
    pool, predictions = table.take(rows), of_table[rows]
    references, reference_weights = np.arange(len(rows)), row_weights
    mean = np.average(of_table, axis=0, weights=weights)
    if background is not None:
        of_background = model.response(background.table.native)
        pool, predictions = pool.stack(background.table), np.vstack([predictions, of_background])
        references, reference_weights = len(rows) + np.arange(len(background)), background.weights
        mean = reference_weights @ of_background
    ends = loss(np.stack([np.broadcast_to(mean, of_table.shape), of_table], axis=1))
    base_loss, model_loss = np.average(ends, axis=0, weights=weights)
    saved = ends[rows, 0] - ends[rows, 1]
    saved += base_loss - model_loss - row_weights @ saved  # The rows may be a sample.

    order = rng.permutation(len(references))
    sampler = Sampler(
        loss.take(rows), row_weights, references[order], reference_weights[order], len(groups)
    )
    mixer = Mixer(model.holding(model_to_mix(model), len(pool)), pool, np.arange(pool.n_columns))
    estimate = partial(_estimate, sampler, mixer, pool, predictions, groups, saved, rng, workers)
    values, deviations = estimate(budgets[0])
    allowed = tolerance**2 * np.square(row_weights @ values).sum()
    if budgets[1] > budgets[0] and (variance := np.square(deviations).sum()) > allowed:
        needed = 1.2 * budgets[0] * variance / allowed if allowed else np.inf
        values, deviations = estimate(int(min(needed, budgets[1])))

    variances = np.square(deviations).sum(axis=0)
    if len(rows) < (n_given := np.count_nonzero(weights)):
        spread = np.square(row_weights) @ np.square(values - row_weights @ values)
        variances += (1 - len(rows) / n_given) * np.maximum(spread - variances, 0)
    return LossAttributions(
        values, row_weights, float(base_loss), float(model_loss), rows, variances
    )


def _estimate(
    sampler: Sampler,
    mixer: Mixer,
    pool: Table,
    predictions: Array,
    groups: FeatureGroups,
    saved: Array,
    rng: np.random.Generator,
    workers: Workers,
    n_evals: int,
) -> Estimate:
    """One estimate from `n_evals` predictions, in which each row's values add up to `saved`."""
    terms = [Term(1, predictions, partial(_mixed, mixer.within_background(groups.of_column)))]
    parts = []
    n_knots = N_KNOTS * pool.n_columns
    n_references = min(int(_IMITATION_SHARE * n_evals / n_knots), _MOST_IMITATION_REFERENCES)
    if n_references >= 2:
        by_column = mixer.within_background(np.arange(pool.n_columns))
        references = sampler.references[:n_references]
        arguments = by_column, pool, predictions, groups, references, sampler.loss
        imitation = AdditiveModel.imitating(*arguments)
        control = Term(1, imitation.of_rows(), imitation.mixed)
        # Its predictions are far cheaper than a model's, but each output costs as much again.
        n_cheap = max(min(32 * n_evals, 4_000_000) // predictions.shape[1], 4 * n_evals)
        parts.append(sampler.estimate([control], n_cheap, rng, workers))
        terms.append(control._replace(sign=-1))
        n_evals -= n_references * n_knots
    parts.append(sampler.estimate(terms, n_evals, rng, workers))
    values = np.sum([part.values for part in parts], axis=0)
    deviations = np.vstack([part.deviations for part in parts])

    # What the sums lack is noise, so it goes to the groups in proportion to their own.
    variances = np.square(deviations).sum(axis=0) + np.finfo(float).tiny
    shares = variances / variances.sum()
    values += np.outer(saved - values.sum(axis=1), shares)
    return Estimate(values, deviations - np.outer(deviations.sum(axis=1), shares))


def _mixed(
    predict: Callable[[Array, Array, Array], Array], rows: Array, references: Array, masks: Array
) -> Array:
    """The model's outputs in the layout of `AdditiveModel.mixed`."""
    _, n_masks, n_groups = masks.shape
    draws, second = np.arange(len(rows)).repeat(references.shape[1]), references.ravel()

    def of_pairs(batch: slice) -> Array:
        first, from_first = rows[draws[batch]], masks[draws[batch]].reshape(-1, n_groups)
        outputs = predict(first.repeat(n_masks), second[batch].repeat(n_masks), from_first)
        return outputs.reshape(len(first), n_masks, -1)

    outputs = in_batches(of_pairs, len(draws), batch_size(n_masks * n_groups / 8, BATCH_CELLS))
    return outputs.reshape(*references.shape, n_masks, -1)
