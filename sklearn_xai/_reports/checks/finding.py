"""What a check reports, and the names of the checks."""

from typing import NamedTuple

import pandas as pd

CHECKS = {
    "leakage": ("A feature may leak the target", "a feature that leaks the target"),
    "id_feature": ("An ID is used as a feature", "an ID used as a feature"),
    "duplicate_rows": ("Rows repeat across folds", "rows that repeat across folds"),
    "no_gain": ("No gain over the baseline", "a model with no gain over the baseline"),
    "few_positives": ("Too few positive rows", "too few positive rows"),
    "overfitting": ("Overfitting", "overfitting"),
    "calibration": ("Poor calibration", "poor calibration"),
    "effect_direction": ("Effects in opposite directions", "effects in opposite directions"),
}
"""Each check's heading and what it looks for, from the gravest to the mildest."""
LEAST_ROWS = 30
"""With fewer rows, no feature is judged to be a leak or an ID."""


class Finding(NamedTuple):
    """One thing to worry about."""

    check: str
    model: str | None
    feature: str | None
    message: str
    """It names the feature only as "{feature}", and shows no row's value."""


def as_frame(findings: list[Finding]) -> pd.DataFrame:
    """A row for each finding, the gravest first."""
    ordered = sorted(findings, key=lambda finding: list(CHECKS).index(finding.check))
    return pd.DataFrame(ordered, columns=Finding._fields, dtype=object)
