"""Whether a difference in scores is more than the folds' noise, and the checks that rest on it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from sklearn_xai._reports.checks import Finding
from sklearn_xai._reports.scores import readable

_ALPHA = 0.05
_CLEAR = 2.8
"""The checks trust a difference of this many standard errors, as a t test of five folds does."""
_LEAST_GAP = 0.05
"""A smaller gap between the training and the held-out ROC AUC or R² is not worth a finding."""


class Lead(NamedTuple):
    """How far the best model is ahead of the next."""

    mean: float
    margin: float
    """Half of its 95% interval, which allows for the number of models."""
    n_wins: int


def _standard_error(gains: pd.Series, overlap: float) -> float:
    """The standard error of the mean of the folds' differences in a score; NaN for one fold.

    Folds that share training rows vary less than independent ones would. Nadeau and Bengio's
    correction adds `overlap`, the number of held-out rows for each training row.
    """
    return gains.std() * np.sqrt(1 / max(gains.count(), 1) + overlap)


def leads(by_fold: pd.DataFrame, means: pd.Series, overlap: float) -> dict[str, Lead]:
    """The best model's lead over each of the others, from the second best to the worst.

    If all models are equally good, any of them may win by chance. So each gets only its share of
    the 5% (Bonferroni), and a winner is clear only if it is clearly ahead of every other.
    """
    best, *others = means.sort_values(ascending=False, kind="stable").index
    rounding = 1e-9 * abs(means[best])
    found = {}
    for other in others:
        gains = by_fold[best] - by_fold[other]
        width = np.inf
        if gains.count() > 1:
            quantile = stats.t.isf(_ALPHA / 2 / len(means), gains.count() - 1)
            width = max(quantile * _standard_error(gains, overlap), rounding)
        found[other] = Lead(means[best] - means[other], width, int((gains > 0).sum()))
    return found


def no_gain(by_fold: pd.DataFrame, baseline: pd.Series, overlap: float) -> Iterator[Finding]:
    """The models that are not clearly ahead of the baseline in a score."""
    for model in by_fold:
        gains = (by_fold[model] - baseline).dropna()
        if len(gains) > 1 and gains.mean() <= _CLEAR * _standard_error(gains, overlap) + 1e-12:
            message = (
                f"By {readable(str(baseline.name))}, {model} is not clearly better than a baseline "
                f"without features: it is ahead in {(gains > 0).sum()} of {len(gains)} folds. "
                "Look for better features or more rows before you rely on it or its explanations."
            )
            yield Finding("no_gain", model, None, message)


def overfitting(
    training: pd.DataFrame, held_out: pd.DataFrame, classifies: bool, overlap: float
) -> Iterator[Finding]:
    """The models that keep little of their training ROC AUC or R². Both tables are folds × models.

    A forest fits its training rows almost perfectly, and may still predict well. So a model is
    reported only if it loses most of its gain over chance, or a quarter of it while another model
    does clearly better.
    """
    score, chance = ("ROC AUC", 0.5) if classifies else ("R²", 0.0)
    means = held_out.mean()
    behind = leads(held_out, means, overlap)
    for model in held_out:
        gaps, fitted = training[model] - held_out[model], training[model].mean()
        lead = behind.get(model)
        is_beaten = lead is not None and lead.mean > max(lead.margin, _LEAST_GAP / 2)
        is_large = gaps.mean() > max((0.25 if is_beaten else 0.6) * (fitted - chance), _LEAST_GAP)
        if is_large and (len(gaps) == 1 or gaps.mean() > _CLEAR * _standard_error(gaps, 0)):
            message = (
                f"The {score} of {model} falls from {fitted:.2f} on its training rows to "
                f"{means[model]:.2f} on held-out rows, so much of what it learns is noise. Try "
                "stronger regularisation, or more rows."
            )
            yield Finding("overfitting", model, None, message)
