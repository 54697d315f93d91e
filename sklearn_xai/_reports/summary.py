"""The facts behind the report's first screen: which model, how sure, why, and what may be wrong."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sklearn_xai._reports.checks.finding import CHECKS, LEAST_ROWS
from sklearn_xai._reports.findings import Findings

_CLOSE = 0.1
"""A rival is close if it lacks at most this share of the best model's gain over the baseline."""
_LEAST_DRIVER = 0.1
"""A feature is named only if it has this share of the leading one's importance, or advantage."""


class Failure(NamedTuple):
    """A check that found something."""

    heading: str
    subjects: list[Any]
    """The features that it blames, or else the models."""
    messages: list[str]


class Summary(NamedTuple):
    runner_up: str | None
    """The model that `Findings.lead` is measured against."""
    close: list[str]
    """The rivals whose scores are near the best."""
    unsettled: list[str]
    """The rivals that are far behind, in folds that are too few or too unlike to be sure of it."""
    has_gain: bool
    """False if the best model is not clearly better than the baseline."""
    usual_class: list[Any]
    """The class that the baseline always predicts; empty if there is no such class."""
    drivers: list[str]
    """The features that move the best model's predictions most."""
    advantages: list[str]
    """The features through which it clearly saves more loss than the runner-up."""
    failures: list[Failure]
    passed: list[str]
    """What the other checks looked for, where they could run."""


def summarize(found: Findings, shap: pd.DataFrame, labels: Mapping[str, str]) -> Summary:
    """`shap` holds the importances (features × models), and `labels` the features' names."""
    best, scorer = found.ranking[0], found.scores.columns[0]
    runner_up = next(iter(found.rivals or found.ranking[1:]), None)
    gaps = found.scores[scorer][best] - found.scores[scorer]
    baseline = np.nan if found.baseline_scores is None else found.baseline_scores[scorer]
    gain = found.scores[scorer][best] - baseline
    checks = found.checks_with(labels)
    without_gain = [] if checks is None else checks["model"][checks["check"] == "no_gain"].tolist()
    has_gain = best not in without_gain
    unsettled = [model for model in found.rivals if has_gain and gaps[model] > _CLOSE * gain]

    advantages = []
    if runner_up is not None and found.loss_gaps is not None:
        saved, errors = (found.loss_gaps[name][runner_up] for name in ("gap", "standard_error"))
        advantages = _leading(saved[saved > 2.5 * errors], 2)

    failures, passed = [], []
    for check, (heading, sought) in CHECKS.items() if checks is not None else ():
        rows = checks[checks["check"] == check]  # type: ignore[index]
        if len(rows):
            subjects = [labels[name] for name in rows["feature"].dropna()] or rows["model"].dropna()
            failures.append(Failure(heading, list(subjects), rows["message"].tolist()))
        elif _could_run(found, check):
            passed.append(sought)
    return Summary(
        runner_up=runner_up,
        close=[model for model in found.rivals if model not in unsettled],
        unsettled=unsettled,
        has_gain=has_gain,
        usual_class=_usual_class(found),
        drivers=[labels[name] for name in _leading(shap[best], 3)],
        advantages=[labels[name] for name in advantages],
        failures=failures,
        passed=passed,
    )


def _leading(amounts: pd.Series, count: int) -> list[Any]:
    """The features with the largest amounts, without those that are trivial beside the first."""
    return amounts[amounts > _LEAST_DRIVER * amounts.max()].nlargest(count).index.tolist()


def _usual_class(found: Findings) -> list[Any]:
    """The most frequent class, if always predicting it gives the baseline's accuracy."""
    held_out, baseline = found.held_out, found.baseline_scores
    if held_out is None or baseline is None or not held_out.classes or "accuracy" not in baseline:
        return []
    shares = np.bincount(held_out.y, held_out.weights) / held_out.weights.sum()
    is_usual = abs(shares.max() - baseline["accuracy"]) < 0.002
    return [held_out.classes[shares.argmax()]] * bool(is_usual)


def _could_run(found: Findings, check: str) -> bool:
    """Whether a check applies to this comparison, so that its silence means something."""
    assert found.held_out and found.baseline_scores is not None
    is_trained = found.provenance["fold_sizes"][0][0] > 0
    classifies, has_rows = found.held_out.classes is not None, found.n_held_out >= LEAST_ROWS
    return {
        "leakage": has_rows,
        "id_feature": has_rows,
        "duplicate_rows": has_rows and is_trained,
        "no_gain": len(found.fold_scores) > 1 and pd.notna(found.baseline_scores.iloc[0]),
        "few_positives": classifies,
        "overfitting": is_trained,
        "calibration": has_rows and classifies,
        "effect_direction": has_rows and len(found.ranking) > 1,
    }[check]
