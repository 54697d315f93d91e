"""The checks that only classifiers get: too few positive rows, and poor calibration."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import stats

from sklearn_xai._reports.checks.finding import Finding
from sklearn_xai._results.performance import actual_values, prediction_bins
from sklearn_xai._results.predictions import HeldOutPredictions


def few_positives(held_out: HeldOutPredictions) -> Iterator[Finding]:
    """Fewer than 30 rows on one side, or fewer than 100 of a rare class."""
    counted = np.flatnonzero(held_out.weights)
    counted = counted[np.unique(held_out.rows[counted], return_index=True)[1]]
    n_positive = int(actual_values(held_out)[counted].sum())
    fewest = min(n_positive, len(counted) - n_positive)
    if fewest < max(30, min(100, len(counted) / 10)):
        verb, side = "is" if fewest == 1 else "are", "in" if fewest == n_positive else "outside"
        message = (
            f"Only {fewest} of the {len(counted):,} held-out rows {verb} {side} the positive "
            f"class, {(held_out.classes or [])[held_out.output]}, so a few rows decide its scores "
            "and importances. Collect more such rows before you rely on a small difference."
        )
        yield Finding("few_positives", None, None, message)


def poor_calibration(held_out: HeldOutPredictions) -> Iterator[Finding]:
    """Probabilities that are off by more than chance, and by much.

    Of many classes, the explained one is tested, and the three most frequent.
    """
    classes, positions = held_out.classes or [], [held_out.output]
    if len(classes) > 2:
        positions += np.argsort(-np.bincount(held_out.y), kind="stable")[:3].tolist()
    for name in held_out.predictions:
        errors = [_calibration_error(replace(held_out, output=k), name) for k in positions]
        worst = int(np.argmax([error for error, _, _ in errors]))
        error, predicted, actual = errors[worst]
        if error:
            of_class = f" for the class {classes[positions[worst]]}" * (len(classes) > 2)
            message = (
                f"The probabilities of {name}{of_class} are off by {100 * error:.1f} percentage "
                f"points on average: where it says {predicted:.1%}, the true rate is {actual:.1%}. "
                "If you need probabilities and not only a ranking, wrap it in "
                "CalibratedClassifierCV."
            )
            yield Finding("calibration", name, None, message)


def _calibration_error(held_out: HeldOutPredictions, model: str) -> tuple[float, float, float]:
    """The bins' mean error, and the worst bin's prediction and rate; zeros if it is tolerable."""
    rate = np.average(actual_values(held_out), weights=held_out.weights)
    tolerance = min(0.04, 0.35 * min(rate, 1 - rate))
    bins = prediction_bins(held_out, model, least=20)
    if not (len(bins.shares) and tolerance):
        return 0, 0, 0
    gaps = np.abs(bins.actual - bins.predicted)
    # The last term keeps one surprise, in a bin of near certainty, from deciding the test.
    variances = (np.abs(bins.predicted * (1 - bins.predicted)) + 1 / bins.sizes) / bins.sizes
    is_clear = stats.chi2.sf(np.sum(gaps**2 / variances), len(gaps)) < 0.001
    if not (is_clear and bins.shares @ np.sqrt(np.maximum(gaps**2 - variances, 0)) > tolerance):
        return 0, 0, 0
    worst = np.argmax(bins.shares * gaps)
    return float(bins.shares @ gaps), bins.predicted[worst], bins.actual[worst]
