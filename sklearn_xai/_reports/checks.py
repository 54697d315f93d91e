"""The checks of a comparison: faults in the data or the models that its scores do not show."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from sklearn_xai._data.validation import as_table
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._reports.bands import Bands, cut, read_column
from sklearn_xai._reports.checks_leakage import leaking_columns
from sklearn_xai._reports.checks_rows import copied_share, fingerprints, identifier_columns
from sklearn_xai._results.explanation import Explanation
from sklearn_xai._results.performance import actual_values, prediction_bins
from sklearn_xai._results.predictions import HeldOutPredictions
from sklearn_xai._utils.types import Array

_MAX_COMPARED_FEATURES = 20


class Finding(NamedTuple):
    """One thing to worry about."""

    check: str
    model: str | None
    feature: str | None
    message: str
    """It names the feature only as "{feature}", and shows no row's value."""


def run_checks(
    data: TrainingSet,
    held_out: HeldOutPredictions,
    splits: list[tuple[Array, Array]],
    explanations: dict[str, Explanation],
    importances: pd.DataFrame,
    seed: int,
) -> list[Finding]:
    """All findings, the gravest first.

    `importances` has the mean absolute SHAP value of each column of the data in each model. A
    column that moves no model's predictions is not blamed.
    """
    table, findings = data.table, []
    is_used = (importances > 1e-9 * importances.sum()).to_numpy()
    groups = data.split_params.get("groups")
    for position, evidence in leaking_columns(table, held_out, is_used.any(axis=1), groups, seed):
        message = (
            f"{{feature}} may leak the target: {evidence}. If it is not known at the time of a "
            "prediction, drop it and compare again."
        )
        findings.append(Finding("leakage", None, table.names[position], message))

    prints = fingerprints(table)
    identifiers = identifier_columns(table, prints.hashes)
    for position, evidence in identifiers.items():
        if users := [str(name) for name in importances.columns[is_used[position]]]:
            message = (
                f"{{feature}} looks like an ID ({evidence}), and is used by {', '.join(users)}. "
                "What a model learns from an ID does not carry over to new rows, so drop it."
            )
            model = users[0] if len(users) == 1 else None
            findings.append(Finding("id_feature", model, table.names[position], message))

    if identifiers:  # A copy of a row may have been given an ID of its own.
        prints = fingerprints(table, identifiers)
    if share := copied_share(prints, data, held_out, splits):
        message = (
            f"{share:.1%} of the held-out rows have a copy among the training rows"
            f"{', apart from their ID' if identifiers else ''}, which flatters models that "
            "memorise. Drop the duplicates, or keep them in one fold with groups."
        )
        findings.append(Finding("duplicate_rows", None, None, message))

    if held_out.classes is not None:
        findings += [*_few_positives(held_out), *_poor_calibration(held_out)]
    return findings + list(_opposite_effects(held_out, explanations, importances))


def _few_positives(held_out: HeldOutPredictions) -> Iterator[Finding]:
    """Fewer than 30 rows on one side, or fewer than 100 of a rare class."""
    counted = np.flatnonzero(held_out.weights)
    counted = counted[np.unique(held_out.rows[counted], return_index=True)[1]]
    n_positive = int(actual_values(held_out)[counted].sum())
    fewest = min(n_positive, len(counted) - n_positive)
    if fewest < max(30, min(100, len(counted) / 10)):
        verb, side = "is" if fewest == 1 else "are", "in" if fewest == n_positive else "outside"
        message = (
            f"Only {fewest} of the {len(counted):,} held-out rows {verb} {side} the positive "
            "class, so a few rows decide its scores and importances. Collect more such rows "
            "before you rely on a small difference."
        )
        yield Finding("few_positives", None, None, message)


def _poor_calibration(held_out: HeldOutPredictions) -> Iterator[Finding]:
    """Probabilities of the positive class that are off by more than chance, and by much."""
    rate = np.average(actual_values(held_out), weights=held_out.weights)
    tolerance = min(0.04, 0.35 * min(rate, 1 - rate))
    for name in held_out.predictions:
        bins = prediction_bins(held_out, name, least=20)
        if not (len(bins.shares) and tolerance):
            continue
        gaps = np.abs(bins.actual - bins.predicted)
        # The last term keeps one surprise, in a bin of near certainty, from deciding the test.
        variances = (np.abs(bins.predicted * (1 - bins.predicted)) + 1 / bins.sizes) / bins.sizes
        is_clear = stats.chi2.sf(np.sum(gaps**2 / variances), len(gaps)) < 0.001
        if is_clear and bins.shares @ np.sqrt(np.maximum(gaps**2 - variances, 0)) > tolerance:
            worst = np.argmax(bins.shares * gaps)
            message = (
                f"The probabilities of {name} are off by {100 * bins.shares @ gaps:.1f} percentage "
                f"points on average: where it says {bins.predicted[worst]:.1%}, the true rate is "
                f"{bins.actual[worst]:.1%}. If you need probabilities and not only a ranking, wrap "
                "it in CalibratedClassifierCV."
            )
            yield Finding("calibration", name, None, message)


def _opposite_effects(
    held_out: HeldOutPredictions, explanations: dict[str, Explanation], importances: pd.DataFrame
) -> Iterator[Finding]:
    """Features whose mean SHAP values, band by band, run against each other in two models."""
    if len(explanations) < 2:
        return
    shares = importances / importances.sum().replace(0, 1)
    first, least = next(iter(explanations.values())), 0.03 * actual_values(held_out).std()
    second_shares = np.sort(shares.to_numpy(), axis=1)[:, -2]
    positions = np.argsort(-second_shares, kind="stable")[:_MAX_COMPARED_FEATURES]
    table = as_table(first.feature_values(positions))
    for column, position in enumerate(positions):
        bins = cut(table, column, 10, 20)
        codes = np.unique(bins.codes(read_column(table, column)), return_inverse=True)[1]
        effects = {}
        for name, explanation in explanations.items():
            values = explanation.values[:, position]
            means = (np.bincount(codes, values) / np.bincount(codes))[codes] - values.mean()
            # The effect must matter, and come from the feature's own value more than from others.
            if shares[name].iloc[position] >= 0.02 and means.std() > max(least, 0.6 * values.std()):
                effects[name] = means / means.std()
        pairs = list(combinations(effects, 2))
        agreements = [np.mean(effects[one] * effects[other]) for one, other in pairs]
        if min(agreements, default=0) > -0.6:
            continue
        one, other = pairs[np.argmin(agreements)]
        contrast = (
            f"The values of {{feature}} that raise the prediction in {one} lower it in {other}"
        )
        if isinstance(bins, Bands) and read_column(table, column).notna().all():
            trends = {name: np.corrcoef(codes, effects[name])[0, 1] for name in (one, other)}
            one, other = sorted(trends, key=lambda name: -trends[name])
            if trends[one] > 0.6 and trends[other] < -0.6:
                contrast = (
                    f"A higher {{feature}} raises the prediction in {one} but lowers it in {other}"
                )
        message = (
            f"{contrast}. Correlated features often cause this, so do not read either direction "
            "as a fact about the data."
        )
        yield Finding("effect_direction", None, first.feature_names[position], message)
