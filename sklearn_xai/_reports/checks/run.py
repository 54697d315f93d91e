"""Running the checks that read a comparison's rows, predictions and explanations."""

import pandas as pd

from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._reports.checks.effects import opposite_effects
from sklearn_xai._reports.checks.finding import Finding
from sklearn_xai._reports.checks.leakage import leaking_columns
from sklearn_xai._reports.checks.probabilities import few_positives, poor_calibration
from sklearn_xai._reports.checks.rows import copied_share, fingerprints, identifier_columns
from sklearn_xai._results.explanation import Explanation
from sklearn_xai._results.predictions import HeldOutPredictions
from sklearn_xai._utils.types import Array


def run_checks(
    data: TrainingSet,
    held_out: HeldOutPredictions,
    splits: list[tuple[Array, Array]],
    explanations: dict[str, Explanation],
    importances: pd.DataFrame,
    seed: int,
) -> list[Finding]:
    """The findings of all checks but those of the folds' scores.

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
        if users := importances.columns[is_used[position]].tolist():
            message = (
                f"{{feature}} looks like an ID ({evidence}), and is used by "
                f"{', '.join(map(str, users))}. What a model learns from an ID does not carry over "
                "to new rows, so drop it."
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
        findings += [*few_positives(held_out), *poor_calibration(held_out)]
    return findings + list(opposite_effects(held_out, explanations, importances))
