"""Taking a model's columns from a Spark DataFrame, and turning them into pandas.

Columns are renamed by position before they are selected, so no name ever has to be quoted.
"""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_object_dtype

from sklearn_xai._data.columns import cast_column, time_zone
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table
from sklearn_xai._models.spark.features import entry_name, entry_names
from sklearn_xai._models.spark.model import SparkModel
from sklearn_xai._models.trees import readers
from sklearn_xai._models.wrappers import nested_models

SAMPLED_ROWS = 20_000
"""The most rows that `fit` collects from a Spark DataFrame."""

_INTEGERS = ("byte", "short", "integer", "long")
_TIMES = ("date", "timestamp", "timestamp_ntz")


def vector_entries(frame: Any, model: Any) -> list[str]:
    """Names for the entries of the feature vector that a bare Spark model finds in the frame."""
    is_bare = isinstance(model, SparkModel) and "columns" not in model.description
    if not is_bare or (vector := model.description["vector"]) not in frame.columns:
        return []
    numbered = [entry_name(vector, index) for index in range(model.n_features_in_)]
    attributes = frame.schema[vector].metadata.get("ml_attr", {}).get("attrs", {})
    given = {each["idx"]: each.get("name") for kind in attributes.values() for each in kind}
    names = [given.get(index) or name for index, name in enumerate(numbered)]
    return names if len(set(names)) == len(names) else numbered


def select(
    frame: Any, model: Any, names: Sequence[str], keep: Sequence[str], like: Table | None = None
) -> Any:
    """The columns `names`, with values of the same kind as in `like`, and then `keep` as they are.

    A name may stand for an entry of a column of vectors. The new columns are called c0, c1, ...
    """
    fields = frame.schema.fields
    renamed = frame.toDF(*(f"c{position}" for position in range(len(fields))))
    positions: dict[str, list[int]] = {}
    for position, field in enumerate(fields):
        positions.setdefault(field.name, []).append(position)

    def find(name: str) -> int:
        if name not in positions:
            close = get_close_matches(name, positions, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has {list(positions)[:10]}."
            raise ValueError(f"The Spark DataFrame has no column {name!r}. {hint}")
        if len(positions[name]) > 1:
            raise ValueError(
                f"The Spark DataFrame has several columns {name!r}. Rename or drop one."
            )
        return positions[name][0]

    if vector_entries(frame, model):
        vectors = {model.description["vector"]: list(names)}
    else:
        absent = set(names) - set(positions)
        vectors = {f.name: entry_names(f.name, absent) for f in fields if _holds_vectors(f)}
    entries: dict[str, Any] = {}
    for vector, members in vectors.items():
        if members:
            at = find(vector)
            array = _as_array(renamed[at], fields[at], len(members))
            renamed = renamed.withColumn(f"array{at}", array)
            entries |= {name: renamed[f"array{at}"][index] for index, name in enumerate(members)}

    columns = []
    for position, name in enumerate(names):
        if name in entries:
            columns.append(entries[name])
        else:
            at, fitted = find(name), None if like is None else like.column(position)
            kind = _type_to_read(fields[at], fitted)
            columns.append(renamed[at].cast(kind) if kind else renamed[at])
    columns += [renamed[find(name)] for name in keep]
    return renamed.select([column.alias(f"c{j}") for j, column in enumerate(columns)])


def _holds_vectors(field: Any) -> bool:
    return field.dataType.simpleString() == "vector"


def _as_array(column: Any, field: Any, width: int) -> Any:
    """A column of vectors as one of arrays. A vector of another size fails the job."""
    from pyspark.ml.functions import vector_to_array
    from pyspark.sql.functions import raise_error, size, when

    problem = f"The model reads column {field.name!r} as vectors of {width} numbers, but it holds"
    if _holds_vectors(field):
        array = vector_to_array(column)
    elif field.dataType.typeName() == "array":
        array = column.cast("array<double>")
    else:
        raise ValueError(f"{problem} {field.dataType.simpleString()} values.")
    failure = raise_error(f"{problem} one of another size. Assemble it as in training.")
    return when(column.isNotNull(), when(size(array) == width, array).otherwise(failure))


def _type_to_read(field: Any, fitted: pd.Series | None) -> str | None:
    """The type to which Spark should cast a column, so that its values equal those of `fit`.

    Spark and pandas often infer different types from one file. An encoder would then take every
    value for an unknown category, as the decimal 0.1 is not the float, nor a date its text.
    """
    kind = field.dataType.typeName()
    if fitted is None:  # Like `toPandas`, this reads a timestamp on the session's clock.
        return {"decimal": "double", "timestamp": "timestamp_ntz"}.get(kind)
    values = pd.Series(fitted.cat.categories) if fitted.dtype == "category" else fitted.dropna()
    held = infer_dtype(values)

    if held == "string" and len(values) and kind not in ("string", "char", "varchar", "void"):
        is_iso_date = kind == "date" and re.fullmatch(r"\d{4}-\d\d-\d\d", values.iloc[0])
        if is_iso_date or (kind in _INTEGERS and not any(re.match(r"0\d", v) for v in values)):
            return "string"
        raise ValueError(
            f"Column {field.name!r} held text such as {values.iloc[0]!r} in fit, but its type in "
            f"Spark is {field.dataType.simpleString()}. Read or format it as that text."
        )
    if kind in _TIMES:
        if time_zone(values.dtype):
            return "timestamp"
        return "date" if held == "date" else "timestamp_ntz"
    if kind == "decimal" and held != "decimal":
        return "long" if held == "integer" and not field.dataType.scale else "double"
    if kind == "string" and fitted.dtype.kind == "O":  # Categories or objects that are not text.
        return {"integer": "long", "floating": "double", "boolean": "boolean"}.get(held)
    return None


def missing_marker(column: pd.Series, model: Any) -> Any:
    """What stands for a null in a column of objects like this one. Encoders tell None from NaN."""
    if not is_object_dtype(column):
        return None
    if column.hasnans:
        return column[column.isna()].iloc[0]
    if not all(isinstance(cell, str | bool) for cell in column[:1]):
        return None
    for part in nested_models(model):  # An encoder lists its missing categories last.
        levels = [level for each in getattr(part, "categories_", ()) for level in each[-2:]]
        if any(level is None for level in [*levels, getattr(part, "missing_values", np.nan)]):
            return None
    return np.nan


def to_series(cells: Any, name: str, dtype: Any, marker: Any) -> pd.Series:
    """An Arrow column in a pandas `dtype`. If that holds objects, a null becomes the `marker`."""
    import pyarrow as pa

    if getattr(cells.type, "tz", None):  # pandas does not know all of Java's names for zones.
        cells = cells.cast(pa.timestamp(cells.type.unit, "UTC"))
    # Floats would round long integers, so those with nulls go through objects.
    series = cells.to_pandas(integer_object_nulls=cells.type == pa.int64())
    series = cast_column(series.rename(name), dtype)
    if is_object_dtype(dtype) and series.hasnans:
        return pd.Series(np.where(series.isna(), np.array([marker], object), series), dtype=object)
    return series


def collect_sample(
    frame: Any, model: Any, y: Any, sample_weight: Any, seed: int
) -> tuple[pd.DataFrame, Any, Any]:
    """The arguments of `fit` for a random sample. `y` and `sample_weight` name columns."""
    from pyspark.sql.functions import rand

    extras = [name for name in (y, sample_weight) if name is not None]
    if not all(isinstance(name, str) for name in extras):
        raise TypeError(
            "The rows of a Spark DataFrame have no order, so y and sample_weight must be the "
            "names of its columns."
        )
    names = vector_entries(frame, model) or _model_columns(frame, model, extras)
    selected = select(frame, model, names, extras)
    table = selected.limit(SAMPLED_ROWS + 1).toArrow()
    if len(table) > SAMPLED_ROWS:
        table = selected.orderBy(rand(seed)).limit(SAMPLED_ROWS).toArrow()

    columns = {}
    for name, cells in zip([*names, *extras], table.columns, strict=True):
        plain = cells.to_pandas()
        columns[name] = to_series(cells, name, plain.dtype, missing_marker(plain.dropna(), model))
    X = pd.DataFrame({name: columns[name] for name in names})
    if isinstance(model, SparkModel):
        X = X[~model._for_columns(as_table(X))._skips(X)]
    elif readers.looks_up_categories(model):
        X = X.astype({name: "category" for name in names if infer_dtype(X[name]) == "string"})
    y, weights = (name and columns[name][X.index].rename(name) for name in (y, sample_weight))
    return X, y, weights


def _model_columns(frame: Any, model: Any, extras: list[str]) -> list[str]:
    """The frame's columns that the model names, or else all but the `extras`."""
    names = [name for name in frame.columns if name not in extras]
    if readers.is_booster(model):  # LightGBM keeps the names without their spaces.
        spelled = {readers.lightgbm.stored_name(name): name for name in names}
        stored = readers.training_columns(model) or names
        return [name if name in names else spelled.get(name, name) for name in stored]
    known = list(getattr(model, "feature_names_in_", names))
    if not isinstance(model, SparkModel):
        return known

    # A Spark pipeline takes its columns in any order, and a vector as one column for each entry.
    wanted, columns = set(known), []
    for field in frame.schema.fields:
        if not _holds_vectors(field):
            if field.name in wanted:
                columns.append(field.name)
        elif field.name in wanted:
            first = select(frame, None, [], [field.name]).dropna().first()
            size = len(first[0]) if first else 0
            columns += [entry_name(field.name, index) for index in range(size)]
        else:
            columns += entry_names(field.name, wanted)
    return columns or known
