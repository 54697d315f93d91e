"""Bringing rows into the container and the dtypes that a fitted model takes.

`in_training_container` does so for the rows of `fit`, and `conform_rows` for those of later calls.
"""

import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_xai._data.arrays import DenseTable, SparseTable
from sklearn_xai._data.columns import same_dtype, time_zone
from sklearn_xai._data.frames import PandasTable
from sklearn_xai._data.table import Table, has_large_integers
from sklearn_xai._data.validation import as_table, check_same_names
from sklearn_xai._models.registry import PREDICTION_METHODS, is_from, unwrap
from sklearn_xai._models.trees import readers
from sklearn_xai._models.wrappers import spare_copy
from sklearn_xai._utils.types import Array

_MAX_TRIED_LEVELS = 1000
_WARNING_FILTERS = threading.RLock()  # Two threads would restore each other's filters.


def conform_rows(model: Any, template: Table, table: Table) -> Table:
    """Bring new rows into the container of `template`, which has the background's columns.

    Explainers mix these rows with the background, so both need the same dtypes. But equal values
    need not be equal to a model: it may read a category's code, a local hour, or an absent entry
    as a missing one. So where a dtype changes, the model predicts the rows before and after, and
    they are refused unless some conversion keeps its predictions.
    """
    if template.is_like(table):
        return table
    steps, predictor = unwrap(model)
    if table.has_names and table.labels != template.labels:  # `fit` may have been given an array.
        _check_model_columns(steps[0] if steps else predictor, table)
    if table.labels and template.labels is None and not steps and readers.is_booster(predictor):
        for name, dtype in zip(table.names, table.dtypes, strict=True):
            if dtype == "category":
                raise ValueError(
                    f"Column {name!r} holds categories, but fit was given an array, whose numbers "
                    "this model reads as their codes. Fit the explainer on a frame too."
                )
    conformed = template.conform(table)
    changed = _changed_columns(steps, predictor, template, table)
    if not changed or not len(table):
        return conformed
    native = getattr(predictor, "booster", None)
    is_xgboost = is_from(predictor, "xgboost", "XGBModel") or is_from(native, "xgboost", "Booster")
    if not is_xgboost and readers.needs_pandas(model, table.native):
        return conformed  # The other boosters refuse such a frame, and LightGBM prints to say so.

    tried = _with_every_level(table, changed)
    expected = _predictions(model, tried)
    if expected is None and tried is not table:
        tried, expected = table, _predictions(model, table)
    if expected is None:  # It has no predictions to keep. It may take only the dtypes of `fit`.
        narrowed = _narrowed(template, conformed)
        is_needed = narrowed is not conformed and _predictions(model, conformed) is None
        return narrowed if is_needed else conformed
    if conformed.native is table.native:
        return conformed

    before, now = template.dtypes, table.dtypes
    floats = {dtype for j in changed for dtype in (before[j], now[j]) if dtype.kind == "f"}
    is_widened = any(getattr(dtype, "itemsize", 8) < 8 for dtype in floats)
    conversions: list[Callable[[Table, Table], Table]] = [type(template).conform, _by_storage]
    if is_xgboost and template.is_sparse != table.is_sparse:
        conversions.reverse()  # A few rows may have the same predictions either way.
    for convert in conversions:
        converted = convert(template, tried)
        if _agree(_predictions(model, converted), expected, is_widened):
            return converted if tried is table else convert(template, table)
    if not _agree(_predictions(model, tried), expected):  # The model's predictions are random.
        return conformed
    listed = "; ".join(
        f"{template.names[j]!r} is {_shown(now[j])}, and was {_shown(before[j])}"
        for j in changed[:5]
    )
    raise ValueError(
        f"X is a {type(table.native).__name__} whose dtypes differ from those of the "
        f"{type(template.native).__name__} given to fit ({listed}), and converting it would "
        "change the model's predictions. Give fit and X the same container, dtypes, categories "
        "and time zones: those that the model was trained on."
    )


def _shown(dtype: Any) -> str:
    """A dtype for a message, with the first few of its categories."""
    return f"category {dtype.categories[:4].tolist()}" if dtype == "category" else str(dtype)


def _changed_columns(steps: list[Any], predictor: Any, template: Table, table: Table) -> list[int]:
    """The columns whose conversion to the dtypes of `template` the model could notice."""
    is_scikit = not steps and type(predictor).__module__.startswith("sklearn.")
    is_booster = not steps and readers.is_booster(predictor)
    has_members = any(hasattr(predictor, name) for name in ("estimator", "estimators", "regressor"))
    is_plain = is_scikit and not has_members
    if template.is_sparse != table.is_sparse and not is_plain:
        return list(range(table.n_columns))
    # These models make floats of all numbers, so the dtype of a small one does not matter.
    reads_floats = is_scikit or is_booster
    if template.labels is None and table.labels is None:
        before, now = template.native.dtype, table.native.dtype
        cells = table.native.data if table.is_sparse else table.native
        is_same = before == now or (reads_floats and _are_small_numbers(cells, before))
        return [] if is_same else list(range(table.n_columns))

    # These look a category up by its value. LightGBM does so if it was trained on a frame.
    reads_levels = is_plain or (is_booster and readers.looks_up_categories(predictor))
    changed, is_moved = [], type(template.native) is not type(table.native)
    for position, (before, now) in enumerate(zip(template.dtypes, table.dtypes, strict=True)):
        if reads_levels and now.kind == "O" and before == "category":
            is_same = True
        elif same_dtype(before, now):
            # Each container has its own codes for categories, and its own marker for missing text.
            is_text = is_moved and now.kind == "O"
            is_same = not is_text or not (now == "category" or table.column(position).hasnans)
        elif before.kind == now.kind == "M":
            is_same = time_zone(before) == time_zone(now)
        else:
            is_same = reads_floats and _are_small_numbers(table.column(position), before)
        if not is_same:
            changed.append(position)
    return changed


def _are_small_numbers(cells: Any, dtype: Any) -> bool:
    """Whether numbers stay the same in `dtype`, though LightGBM rounds integers to float32."""
    if cells.dtype.kind not in "iuf" or dtype.kind not in "iuf":
        return False
    if cells.dtype.kind == "f":
        return dtype.kind == "f" or not (abs(cells) > 2**24).any()
    return not has_large_integers(cells, bits=24)


def _with_every_level(table: Table, columns: list[int]) -> Table:
    """A pandas frame's rows, and then more with each of its categories, used or not."""
    if not isinstance(table, PandasTable):
        return table
    dtypes = table.dtypes
    sizes = {j: len(dtypes[j].categories) for j in columns if dtypes[j] == "category"}
    if not all(sizes.values()) or not sizes:
        return table
    extra = np.arange(min(max(sizes.values()), _MAX_TRIED_LEVELS))
    frame = table.take(extra % len(table)).native.copy(deep=False)
    for position, size in sizes.items():
        frame.isetitem(position, pd.Categorical.from_codes(extra % size, dtype=dtypes[position]))
    return table.stack(PandasTable(frame))


def _by_storage(template: Table, table: Table) -> Table:
    """Convert for a model that reads how values are stored: absent entries, or category codes."""
    if template.is_sparse and not table.is_sparse:
        values = DenseTable(np.empty((0, table.n_columns))).conform(table).native
        rows, columns = np.indices(values.shape, dtype=np.int32).reshape(2, -1)
        stored = sparse.csr_matrix((values.ravel(), (rows, columns)), values.shape)
        return template.conform(SparseTable(stored))
    if table.is_sparse and not template.is_sparse:
        entries = table.native.tocoo()
        values = np.full(entries.shape, np.nan, np.result_type(entries.dtype, np.float32))
        values[entries.row, entries.col] = entries.data
        recoded: Table = DenseTable(values)
    elif isinstance(template, PandasTable) and isinstance(table, PandasTable):
        frame = table.native.copy(deep=False)
        for position, (before, now) in enumerate(zip(template.dtypes, table.dtypes, strict=True)):
            if before == "category" and now == "category":
                names = [*before.categories, *now.categories.difference(before.categories, False)]
                cells = table.column(position).array.rename_categories(names[: len(now.categories)])
                frame.isetitem(position, cells.set_categories(names, ordered=before.ordered))
        recoded = as_table(frame)
    else:
        return template.conform(table)
    conformed = template.conform(recoded)
    conformed.as_given = table if table.labels is not None else None
    return conformed


def _narrowed(template: Table, table: Table) -> Table:
    """Conformed rows, with their floats rounded to the template's precision."""
    if template.labels is None:
        dtype = template.native.dtype
        is_wider = dtype.kind == "f" and table.native.dtype != dtype
        return type(table)(table.native.astype(dtype)) if is_wider else table
    pairs = enumerate(zip(template.dtypes, table.dtypes, strict=True))
    wider = [j for j, (before, now) in pairs if before.kind == "f" and before != now]
    if not wider:
        return table
    frame = table.to_pandas().copy(deep=False)
    for position in wider:  # Zeros take the template's dtype, which `with_numbers` then keeps.
        frame.isetitem(position, np.zeros(len(table), np.int8))
    return template.conform(as_table(frame)).with_numbers({j: table.numbers(j) for j in wider})


def _predictions(model: Any, table: Table) -> Array | None:
    """The model's finest predictions, or None if it does not take these rows."""
    method = getattr(model, next(name for name in PREDICTION_METHODS if hasattr(model, name)))
    try:
        with _WARNING_FILTERS, warnings.catch_warnings(action="ignore"):
            result = method(spare_copy(table.native))
        if isinstance(result, list) and np.ndim(result[0]) == 2:  # It has several targets.
            result = np.hstack(result)
        result = np.asarray(result.detach().cpu() if hasattr(result, "detach") else result)
        return result if len(result) == len(table) else None
    except Exception:
        return None


def _agree(found: Array | None, expected: Array, is_widened: bool = False) -> bool:
    """Whether two sets of predictions are the same but for rounding.

    With `is_widened`, the model may have computed one of the two in float32.
    """
    if found is None or found.shape != expected.shape:
        return False
    try:
        found, expected = found.astype(np.float64), expected.astype(np.float64)
    except (TypeError, ValueError):  # They are class labels.
        return np.array_equal(found, expected)
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    tolerance = 1e-4 * max(size, 1) if is_widened else 1e-6 * size
    return np.allclose(found, expected, rtol=0, atol=tolerance, equal_nan=True)


def _check_model_columns(first: Any, table: Table) -> list[str] | None:
    """Refuse a frame with other names than the model's first step has. Return those, if any."""
    if readers.is_booster(first):
        names = readers.training_columns(first)
        if names is not None and table.labels and readers.names_match(first, table.names):
            return names
    else:
        names = getattr(first, "feature_names_in_", None)
    if names is not None and table.labels:
        check_same_names(list(names), table.names, "the model's fit")
    return names


def in_training_container(model: Any, table: Table) -> Table:
    """Refuse other columns than the model's own, and name or unname them as in its training."""
    steps, predictor = unwrap(model)
    first = steps[0] if steps else predictor
    width = getattr(first, "n_features_in_", None)
    is_scikit = type(first).__module__.startswith("sklearn.")
    names = _check_model_columns(first, table)
    if names is None or table.labels is None:
        if width and width != table.n_columns:
            raise ValueError(
                f"X has {table.n_columns} features, but the model takes {width}. Pass the columns "
                "that it was trained on. If it is a step of a Pipeline, explain the Pipeline."
            )
        if names is not None and not readers.is_booster(first) and isinstance(table, DenseTable):
            return as_table(table.to_pandas().set_axis(names, axis=1))
        if is_scikit and width and table.has_names:
            if steps and any(has_large_integers(table.column(j)) for j in range(width)):
                return DenseTable(np.empty((0, width), object)).conform(table)  # Floats round them.
            return DenseTable(table.to_numpy())
    if not readers.needs_pandas(first, table.native):
        return table
    converted = as_table(table.to_pandas())
    conform_rows(model, converted.take(slice(0)), table.take(slice(1000)))  # Check the conversion.
    return converted
