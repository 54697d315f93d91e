"""Friedman's H² statistic, which measures how strongly two features interact.

If they do not, their joint partial dependence is the sum of their two separate ones. H² is the
share of the joint one's variance that this sum does not explain.
"""

from collections.abc import Sequence
from functools import partial
from itertools import combinations, islice

import numpy as np

from sklearn_xai._data.background import Background
from sklearn_xai._data.table import Table
from sklearn_xai._models.averages import Averages
from sklearn_xai._models.parsed import Groups, ParsedModel
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array

_ROUNDING = 1e-12


def most_active(
    model: ParsedModel, sample: Background, groups: Groups, count: int, workers: Workers
) -> list[int]:
    """The `count` groups whose redrawing moves the output most, as a pure interaction does too."""
    if len(groups) <= count:
        return list(range(len(groups)))
    averages = Averages(model, sample, groups)
    sizes = averages.redrawn_size(averages.rows, sample.weights, 2, workers)
    return sorted(np.argsort(-sizes, kind="stable")[:count].tolist())


def pair_strengths(
    model: ParsedModel, sample: Background, groups: Groups, normalize: bool, workers: Workers
) -> Array:
    """H² for each pair of `groups`, or without `normalize` the unexplained variance."""
    rows, weights = model.encode(sample.table), sample.weights
    pairs = list(combinations(range(len(groups)), 2))
    sets = [*groups, *([*groups[first], *groups[second]] for first, second in pairs)]
    work = partial(_centred, model.after_encoding(), weights)
    curves = workers.map_outer(work, rows, sets, label="Pairs")

    def variance(values: Array) -> float:
        return weights @ np.square(values).sum(axis=1)

    noise = _ROUNDING**2 * variance(model.finish(model.margin(rows)))
    alone = list(islice(curves, len(groups)))
    strengths = []
    for (first, second), joint in zip(pairs, curves, strict=True):
        left, total = variance(joint - alone[first] - alone[second]), variance(joint)
        has_effect = min(left, total) > noise
        strengths.append(left / (total if normalize else 1) if has_effect else 0.0)
    return np.array(strengths)


def _centred(
    model: ParsedModel, weights: Array, rows: Table, columns: Sequence[int], workers: Workers
) -> Array:
    """The partial dependence on `columns` at each row's own values, less its mean."""
    values = Averages(model, Background(rows, weights), [columns]).dependence(rows, 0, workers)
    return values - weights @ values
