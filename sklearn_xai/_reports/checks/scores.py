"""The checks of the folds' scores: no gain over the baseline, and overfitting."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from sklearn_xai._reports.checks.finding import Finding
from sklearn_xai._reports.leads import standard_error
from sklearn_xai._results.scores import readable

_CLEAR = 2.8
"""The checks trust a difference of this many standard errors, as a t test of five folds does."""
_SMALL_GAIN, _LARGE_GAIN = 0.05, 0.2
"""Shares of the way from the baseline to a perfect score. A few folds can agree or differ by luck,
so a small gain needs twice the standard errors, and one that is large in every fold needs none."""
_LEAST_GAP = 0.05
"""A smaller gap between the training and the held-out ROC AUC or R² is not worth a finding."""


def no_gain(
    by_fold: pd.DataFrame, baseline: pd.Series, perfect: float, overlap: float
) -> Iterator[Finding]:
    """The models that are not clearly ahead of the baseline in a score, whose best is `perfect`."""
    rounding = 1e-9 * abs(baseline.mean())
    for model in by_fold:
        gains = (by_fold[model] - baseline).dropna()
        room = (perfect - baseline[gains.index]).abs()
        if len(gains) < 2 or (gains > _LARGE_GAIN * room + rounding).all():
            continue
        needed = 2 * _CLEAR if gains.mean() < _SMALL_GAIN * room.mean() else _CLEAR
        if gains.mean() <= needed * standard_error(gains, overlap) + rounding:
            message = (
                f"By {readable(str(baseline.name))}, {model} is not clearly better than a baseline "
                f"without features: it is ahead in {(gains > rounding).sum()} of {len(gains)} "
                "folds. Look for better features or more rows before you rely on it or its "
                "explanations."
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
    for model in held_out:
        gaps, fitted = training[model] - held_out[model], training[model].mean()
        behind = held_out.sub(held_out[model], axis=0)
        is_beaten = any(
            gains.mean() > np.fmax(2 * standard_error(gains, overlap), _LEAST_GAP / 2)
            for _, gains in behind.items()
        )
        is_large = gaps.mean() > max((0.25 if is_beaten else 0.5) * (fitted - chance), _LEAST_GAP)
        if is_large and (len(gaps) == 1 or gaps.mean() > _CLEAR * standard_error(gaps, 0)):
            message = (
                f"The {score} of {model} falls from {fitted:.2f} on its training rows to "
                f"{means[model]:.2f} on held-out rows, so much of what it learns is noise. Try "
                "stronger regularisation, or more rows."
            )
            yield Finding("overfitting", model, None, message)
