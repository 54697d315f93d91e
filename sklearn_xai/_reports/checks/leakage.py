"""Finding features that predict the target too well on their own.

A feature is judged by the simplest model of it: the mean target in each of its bins, learnt in one
half of the rows and scored in the other. Easy tables have several strong features, so one that is
not perfect must also stand far above the rest, or have as few values as the target has classes.
"""

from typing import Any

import numpy as np
import pandas as pd

from sklearn_xai._data.table import Table, ranks
from sklearn_xai._explainers.permutation.metrics import OF_TWO_CLASSES
from sklearn_xai._reports.bands import ordered_values, promising_columns, read_column
from sklearn_xai._reports.checks.finding import LEAST_ROWS
from sklearn_xai._reports.folds import random_halves
from sklearn_xai._results.predictions import HeldOutPredictions
from sklearn_xai._utils.types import Array

_MAX_ROWS = 50_000
_MAX_COLUMNS = 200
_MAX_CLASSES = 30
_LEAST_CLASS_ROWS = 10
_PERFECT = {"AUC": 0.998, "R²": 0.98}
_STRONG = {"AUC": 0.975, "R²": 0.9}
_COPY_AUC = 0.93


def leaking_columns(
    table: Table, held_out: HeldOutPredictions, is_used: Array, groups: Any, seed: int
) -> list[tuple[int, str]]:
    """The position of each used column that may leak the target, with the evidence in words."""
    rng = np.random.default_rng([seed, 18])
    places = np.unique(held_out.rows, return_index=True)[1]
    places = np.sort(rng.permutation(places[held_out.weights[places] > 0])[:_MAX_ROWS])
    rows, y, weights = held_out.rows[places], held_out.y[places], held_out.weights[places]
    units, halves = random_halves(rows, groups, rng)
    n_classes = 0 if held_out.classes is None else len(held_out.classes)
    if n_classes:  # The rarest classes are pooled.
        order = np.argsort(-np.bincount(y), kind="stable")
        y = np.minimum(np.argsort(order), _MAX_CLASSES)[y]
        is_testable = np.count_nonzero(y) >= _LEAST_CLASS_ROWS
    else:
        values, y = y, ranks(pd.Series(y))
        is_testable = np.ptp(y) > 0
    if len(rows) < LEAST_ROWS or not is_testable:
        return []

    table, metric = table.take(rows), "AUC" if n_classes else "R²"
    score = _held_out_auc if n_classes else _held_out_r2
    scores, evidence, giveaways = {}, {}, {}
    for position in promising_columns(table, y.astype(np.float64), _MAX_COLUMNS):
        column = read_column(table, position)
        codes, is_missing = _fine_bins(column), column.isna().to_numpy()
        scores[position] = score(codes, y, weights, halves)
        if not n_classes:  # Ranks suit a skewed target, and values one with added noise.
            scores[position] = max(scores[position], score(codes, values, weights, halves))
            continue
        if codes.max() <= n_classes and scores[position] >= _COPY_AUC:
            evidence[position] = _alone(metric, scores[position])
        if is_missing.any() and (auc := score(1 * is_missing, y, weights, halves)) >= _COPY_AUC:
            evidence[position] = (
                f"whether it is missing predicts the target with an AUC of {auc:.3f}"
            )
        elif words := _giveaway(codes, is_missing, y, units):
            giveaways[position] = words

    ranked = sorted(scores, key=lambda position: -scores[position])
    shortfalls = [1 - scores[position] for position in ranked] + [0.5 if n_classes else 1] * 2
    # Two leaks may hide each other, but two honest features can be strong too.
    n_outstanding = 1 if shortfalls[1] > 3 * shortfalls[0] else 0
    if len(ranked) > 2 and shortfalls[2] > 15 * shortfalls[1]:
        n_outstanding = 2
    for place, position in enumerate(ranked):
        if scores[position] >= (_STRONG if place < n_outstanding else _PERFECT)[metric]:
            evidence.setdefault(position, _alone(metric, scores[position]))
    if len(giveaways) <= 2:  # More of them only show that the class is an easy one.
        evidence = giveaways | evidence
    return [(p, evidence[p]) for p in ranked if p in evidence and is_used[p]]


def _alone(metric: str, score: float) -> str:
    return f"this feature alone predicts it with an {metric} of {score:.3f}"


def _fine_bins(column: pd.Series) -> Array:
    """A code from 0 for each level, or for each of up to 200 quantiles, and for missing values."""
    if (values := ordered_values(column)) is None:
        return column.factorize(use_na_sentinel=False)[0]
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    n_bins = int(np.clip(np.sqrt(len(values)), 6, 200))
    if len(counts) <= n_bins:
        return codes
    quantiles = (np.cumsum(counts) - counts / 2) * n_bins // len(values)
    quantiles[-1] += np.isnan(values).any()
    return np.unique(quantiles, return_inverse=True)[1][codes]


def _held_out_auc(codes: Array, y: Array, weights: Array, halves: Array) -> float:
    """The AUC of each class against the rest, averaged by the classes' sizes."""
    shape = 2, codes.max() + 1, y.max() + 1
    cells = np.ravel_multi_index((halves, codes, y), shape)
    counts = np.bincount(cells, weights / weights.mean(), np.prod(shape)).reshape(shape)
    priors, areas, sizes = counts.sum(axis=(0, 1)) / counts.sum(), [], []
    for learnt, scored in (counts, counts[::-1]):
        rates = (learnt + priors) / (learnt.sum(axis=1, keepdims=True) + 1)
        totals = scored.sum(axis=1)
        # Each bin counts as two weighted rows: one outside the class, and one in it.
        sides, scores = np.arange(2).repeat(len(rates)), np.vstack([rates, rates])
        for k, own in enumerate(scored.T):
            if own.any() and (totals - own).any():
                masses = np.append(totals - own, own)
                areas.append(OF_TWO_CLASSES["roc_auc"](sides, scores[None, :, [k]], masses)[0])
                sizes.append(own.sum())
    return float(np.average(areas, weights=sizes)) if areas else 0.5


def _held_out_r2(codes: Array, y: Array, weights: Array, halves: Array) -> float:
    y, size = y - np.average(y, weights=weights), codes.max() + 1
    cells, others = codes + size * halves, codes + size * (1 - halves)
    sums, totals = (np.bincount(cells, part, 2 * size)[others] for part in (weights * y, weights))
    return float(1 - weights @ (y - sums / np.where(totals > 0, totals, 1)) ** 2 / (weights @ y**2))


def _giveaway(codes: Array, is_missing: Array, y: Array, units: Array) -> str | None:
    """The evidence, if a feature is filled in for many rows of one class and for no others."""
    sizes = np.bincount(y)
    for state, rows in (
        ("is missing", is_missing),
        ("has a value", ~is_missing),
        ("differs from its most common value", codes != np.bincount(codes).argmax()),
    ):
        counts = np.bincount(y[rows], minlength=len(sizes))
        top, n_rows = counts.argmax(), counts.sum()
        is_pure = counts[top] >= max(0.995 * n_rows, 0.3 * sizes[top])
        if is_pure and sizes[top] <= 0.6 * len(y) and len(np.unique(units[rows])) >= LEAST_ROWS:
            return (
                f"{counts[top] / n_rows:.0%} of the rows where it {state} are in one class, and "
                f"they make up {counts[top] / sizes[top]:.0%} of that class"
            )
    return None
