"""Finding features that raise one model's predictions where they lower another's."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from sklearn_xai._data.validation import as_table
from sklearn_xai._reports.bands import Bands, cut, read_column
from sklearn_xai._reports.checks.finding import Finding
from sklearn_xai._results.explanation import Explanation
from sklearn_xai._results.performance import actual_values
from sklearn_xai._results.predictions import HeldOutPredictions

_MAX_COMPARED_FEATURES = 20


def opposite_effects(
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
