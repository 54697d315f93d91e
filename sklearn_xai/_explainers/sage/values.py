"""The SAGE values of one fitted model on one set of rows.

They are estimated in two parts: those of an additive imitation of the model, which can be sampled
very often, and the difference between the model's and the imitation's, which has little noise.
"""

from collections.abc import Callable
from dataclasses import replace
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
_EXTREME = 5
"""A row is extreme if the loss saved on it is this many mean deviations from the average."""
_EXTREME_SHARE = 0.2
_OF_VALUES, _OF_ROWS = 0.01, 0.4
"""The Monte Carlo error that suffices, as a share of the values and of the rows' error, in norm."""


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
    seed: int,
    workers: Workers,
) -> LossAttributions:
    """Split the loss that a model saves on some rows. Without a `background`, they are their own.

    `budgets` are the fewest and the most predictions to spend. Between them, sampling stops once
    its error is small beside the values, or beside the error that the choice of rows causes.
    """
    rng = np.random.default_rng(seed)
    most_rows = large_background_size(table, len(groups) * model.response.n_outputs)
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
    shuffled = references[order], reference_weights[order]
    sampler = Sampler(loss.take(rows), row_weights, *shuffled, len(groups), workers)
    mixer = Mixer(model.holding(model_to_mix(model), len(pool)), pool, np.arange(pool.n_columns))
    term = Term(1, predictions, partial(_mixed, mixer.within_background(groups.of_column)))
    estimate = partial(_estimate, sampler, term, mixer, pool, groups, saved, rng)
    if 2 ** len(groups) * len(rows) * len(references) <= budgets[1]:
        exact = Estimate(sampler.enumerated(term), np.zeros((0, len(groups))))
        values, variances = _adding_up([exact], saved)
    else:
        parts = estimate(budgets[0], _EXTREME_SHARE)
        values, variances = _adding_up(parts, saved)
    noise = variances.sum()
    of_rows = row_variances(values, row_weights).sum() - noise
    allowed = max(_OF_ROWS**2 * of_rows, _OF_VALUES**2 * np.square(row_weights @ values).sum())
    if budgets[1] > budgets[0] and noise > allowed:
        needed = budgets[0] * noise / allowed if allowed else np.inf
        # The best share of each part is in proportion to its error for the same cost.
        extreme, usual = (np.linalg.norm(part.deviations) for part in parts[:2])
        extreme *= np.sqrt(_EXTREME_SHARE / (1 - _EXTREME_SHARE))
        share = np.clip(extreme / (extreme + usual + np.finfo(float).tiny), 0.05, 0.9)
        values, variances = _adding_up(estimate(int(min(needed, budgets[1])), share), saved)

    left_out = 1 - len(rows) / np.count_nonzero(weights)
    variances += left_out * np.maximum(row_variances(values, row_weights) - variances, 0)
    return LossAttributions(
        values, row_weights, float(base_loss), float(model_loss), rows, variances
    )


def row_variances(values: Array, weights: Array, units: Array | None = None) -> Array:
    """The variance of the rows' weighted mean. Rows with the same unit may depend on each other."""
    units = np.arange(len(values)) if units is None else np.unique(units, return_inverse=True)[1]
    totals = np.zeros((units.max() + 1, values.shape[1]))
    np.add.at(totals, units, weights[:, None] * (values - weights @ values))
    return np.square(totals).sum(axis=0) * len(totals) / max(len(totals) - 1, 1)


def _estimate(
    sampler: Sampler,
    model: Term,
    mixer: Mixer,
    pool: Table,
    groups: FeatureGroups,
    saved: Array,
    rng: np.random.Generator,
    n_evals: int,
    extreme_share: float,
) -> list[Estimate]:
    """The parts of an estimate: for the extreme rows, for the others, and for any imitation.

    `saved` is each row's fall in the loss. The extreme rows get their share of the `n_evals`.
    """
    terms, predictions = [model], model.of_rows
    parts, everyone = [], np.ones(len(saved), dtype=bool)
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
        parts.append(sampler.estimate([control], n_cheap, rng, everyone, everyone))
        terms.append(control._replace(sign=-1))
        n_evals -= n_references * n_knots

    # A few rows with an extreme loss would cause most of the error, so they are sampled apart, and
    # last. The draws of all other rows then stay the same for every model.
    sizes = np.abs(saved - sampler.weights @ saved)
    is_extreme = sizes > _EXTREME * (sampler.weights @ sizes)
    n_usual = int((1 - extreme_share) * n_evals)
    usual = sampler.estimate(terms, n_usual, rng, everyone, ~is_extreme)
    extreme = Estimate(np.zeros_like(usual.values), usual.deviations[:0])
    if is_extreme.any():
        steep = replace(sampler, is_smooth=not sampler.loss.is_probability)
        extreme = steep.estimate(terms, n_evals - n_usual, rng, sizes * is_extreme, everyone)
    return [extreme, usual, *parts]


def _adding_up(parts: list[Estimate], saved: Array) -> tuple[Array, Array]:
    """The parts' total, whose sum in each row is `saved`, and its Monte Carlo variances.

    What the sums lack is noise or rounding, so the groups share it in proportion to their own.
    """
    values = np.sum([part.values for part in parts], axis=0)
    deviations = np.vstack([part.deviations for part in parts])
    sizes = np.square(deviations if deviations.any() else values).sum(axis=0) + np.finfo(float).tiny
    shares = sizes / sizes.sum()
    deviations = deviations - np.outer(deviations.sum(axis=1), shares)
    return values + np.outer(saved - values.sum(axis=1), shares), np.square(deviations).sum(axis=0)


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
