"""Early stopping on raw validation rows, at the end of a Pipeline that moves columns.

A Pipeline hands its last step an `eval_set` as it is given. But the preprocessing is refitted on
fewer columns at each step of an elimination, so the caller cannot encode those rows beforehand.
"""

from collections.abc import Callable, Mapping
from typing import Any

from sklearn.pipeline import Pipeline

from sklearn_xai._models.training import copied, fit_clone
from sklearn_xai._models.wrappers import Chain, active_steps, spare_copy, unfitted_twin
from sklearn_xai._utils.types import Rows

VALIDATION_ROWS = ("eval_set", "eval_X", "X_val")


def map_rows(key: str, value: Any, function: Callable[[Rows], Rows]) -> Any:
    """Apply a function to a table, the X of a pair (X, y), or each of several of those."""
    if not isinstance(value, list | tuple):
        return function(value)
    if key.endswith("eval_set") and len(value) == 2 and hasattr(value[0], "shape"):
        return function(value[0]), value[1]
    return type(value)(map_rows(key, part, function) for part in value)


def last_steps_rows(model: Any, params: Mapping[str, Any]) -> list[str]:
    """The keys under which a plain Pipeline's last step is given frames of validation rows.

    Only the columns' names tell raw rows from encoded ones, so arrays do not count.
    """
    if type(model) is not Pipeline:
        return []
    keys = []
    for key in (f"{model.steps[-1][0]}__{name}" for name in VALIDATION_ROWS):
        tables: list[Any] = []
        map_rows(key, params.get(key, []), tables.append)
        if tables and all(hasattr(rows, "columns") for rows in tables):
            keys.append(key)
    return keys


def fit_with_raw_rows(
    estimator: Any, X: Rows, y: Any, params: Mapping[str, Any], raw_keys: list[str]
) -> Any:
    """`fit_clone`, where a Pipeline's steps also transform the validation rows in `raw_keys`."""
    if not raw_keys:
        return fit_clone(estimator, X, y, params)
    model = unfitted_twin(estimator)
    head, (name, last) = model[:-1], model.steps[-1]
    prefix = f"{name}__"
    for_head = {key: copied(value) for key, value in params.items() if not key.startswith(prefix)}
    encoded = head.fit_transform(spare_copy(X), copied(y), **for_head)

    for_last = {}
    for key, value in params.items():
        if key in raw_keys:
            value = map_rows(key, value, Chain(active_steps(head)))
        if key.startswith(prefix):
            for_last[key.removeprefix(prefix)] = value
    model.steps = [*head.steps, (name, fit_clone(last, encoded, y, for_last))]
    return model
