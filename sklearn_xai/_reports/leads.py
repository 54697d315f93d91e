"""Whether a difference in scores is more than the folds' noise."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

_ALPHA = 0.05


class Lead(NamedTuple):
    """How far the best model is ahead of another."""

    mean: float
    margin: float
    """Half of its 95% interval, which allows for the number of models."""
    n_wins: int


def standard_error(gains: pd.Series, overlap: float) -> float:
    """The standard error of the mean of the folds' differences in a score; NaN for one fold.

    Folds that share training rows vary less than independent ones would. Nadeau and Bengio's
    correction adds `overlap`, the number of held-out rows for each training row.
    """
    return gains.std() * np.sqrt(1 / max(gains.count(), 1) + overlap)


def ranked(means: pd.Series) -> pd.Series:
    """The scores from the best to the worst. Those that differ only by rounding become equal."""
    return means.map(lambda mean: float(f"{mean:.12g}")).sort_values(ascending=False, kind="stable")


def leads(by_fold: pd.DataFrame, means: pd.Series, overlap: float) -> dict[str, Lead]:
    """The best model's lead over each of the others, from the second best to the worst.

    If all models are equally good, any of them may win by chance. So each gets only its share of
    the 5% (Bonferroni), and a winner is clear only if it is clearly ahead of every other.
    """
    means = ranked(means)
    best, *others = means.index
    rounding = 1e-9 * abs(means[best])
    found = {}
    for other in others:
        gains = by_fold[best] - by_fold[other]
        width = np.inf
        if gains.count() > 1:
            quantile = stats.t.isf(_ALPHA / 2 / len(means), gains.count() - 1)
            width = max(quantile * standard_error(gains, overlap), rounding)
        found[other] = Lead(means[best] - means[other], width, int((gains > rounding).sum()))
    return found
