"""Friedman's H² statistic."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations, islice

import numpy as np

from sklearn_xai._data.background import Background
from sklearn_xai._models.overwriting.averaging import Averages, Members
from sklearn_xai._models.overwriting.base import Encoded, Overwriter
from sklearn_xai._parallel import Workers
from sklearn_xai._typing import Array

_ROUNDING = 1e-12


def most_active(
    overwriter: Overwriter, sample: Background, players: Members, count: int, workers: Workers
) -> list[int]:
    """The players whose redrawing moves the output most, which a pure interaction does too."""
    if len(players) <= count:
        return list(range(len(players)))
    averages = Averages.of(overwriter, sample, players)
    sizes = averages.redrawn_size(averages.rows, sample.weights, 2, workers)
    return sorted(np.argsort(-sizes, kind="stable")[:count].tolist())


def pair_strengths(
    overwriter: Overwriter, sample: Background, players: Members, normalize: bool, workers: Workers
) -> Array:
    """For each of the players' `combinations`, what the two curves leave of the pair's variance."""
    rows, weights = overwriter.encode(sample.table), sample.weights
    pairs = list(combinations(range(len(players)), 2))
    groups = [*players, *([*players[first], *players[second]] for first, second in pairs)]
    curves = workers.map_outer(partial(_centred, overwriter, sample), rows, groups, label="Pairs")

    def variance(values: Array) -> float:
        return weights @ np.square(values).sum(axis=1)

    noise = _ROUNDING**2 * variance(overwriter.predict(rows))
    alone = list(islice(curves, len(players)))
    strengths = []
    for (first, second), joint in zip(pairs, curves, strict=True):
        left, total = variance(joint - alone[first] - alone[second]), variance(joint)
        has_effect = min(left, total) > noise
        strengths.append(left / (total if normalize else 1) if has_effect else 0.0)
    return np.array(strengths)


def _centred(
    overwriter: Overwriter,
    sample: Background,
    rows: Encoded,
    columns: Sequence[int],
    workers: Workers,
) -> Array:
    values = Averages.of(overwriter, sample, [columns], rows).dependence(rows, 0, workers)
    return values - sample.weights @ values
