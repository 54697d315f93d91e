"""Bringing rows into the container and the dtypes that a fitted model takes."""

from typing import Any

from sklearn_xai._data.arrays import DenseTable
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table, check_same_names
from sklearn_xai._models.wrappers import unwrap
from sklearn_xai._trees import readers


def conform_rows(model: Any, template: Table, table: Table) -> Table:
    """Bring new rows into the container of `template`, which has the background's columns."""
    if table.labels is not None and template.labels is None:
        refuse_categories_as_codes(model, table)
    return template.conform(table)


def in_training_container(model: Any, table: Table) -> Table:
    """Refuse other columns than the model's own, and name or unname them as in its training."""
    steps, predictor = unwrap(model)
    first = steps[0] if steps else predictor
    width = getattr(first, "n_features_in_", None)
    booster_names = readers.training_columns(first)
    is_scikit = type(first).__module__.startswith("sklearn.")
    names = booster_names
    if not readers.is_booster(first):
        names = getattr(first, "feature_names_in_", None)
    if names is not None and table.labels is not None:
        if not (booster_names and readers.names_match(first, table.names)):
            check_same_names(list(names), table.names, "the model's fit")
    elif width and width != table.n_columns:
        raise ValueError(f"X has {table.n_columns} features, but the model takes {width}.")
    elif names is not None and not booster_names and isinstance(table, DenseTable):
        return as_table(table.to_pandas().set_axis(names, axis=1))
    elif is_scikit and width and all(isinstance(label, str) for label in table.labels or [0]):
        return DenseTable(table.to_numpy())
    return as_table(table.to_pandas()) if readers.needs_pandas(first, table.native) else table


def refuse_categories_as_codes(model: Any, table: Table) -> None:
    """For a frame that is about to become an array, which a booster would read as codes."""
    steps, predictor = unwrap(model)
    if not steps and readers.is_booster(predictor):
        for position, name in enumerate(table.names):
            if table.column(position).dtype == "category":
                raise ValueError(
                    f"Column {name!r} holds categories, but fit was given an array, whose numbers "
                    "this model reads as their codes. Fit the explainer on a frame too."
                )
