"""Taking a model's columns from a Spark DataFrame, and turning them into pandas.

Columns are renamed by position before they are selected, so no name ever has to be quoted.
"""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import pandas as pd

from sklearn_xai._data.columns import time_zone
from sklearn_xai._models.spark.model import SparkModel

SAMPLED_ROWS = 20_000
"""The most rows that `fit` collects from a Spark DataFrame."""


def vector_entries(frame: Any, model: Any) -> list[str]:
    """Names for the entries of the feature vector that a bare Spark model finds in the frame."""
    is_bare = isinstance(model, SparkModel) and "columns" not in model.description
    if not is_bare or (vector := model.description["vector"]) not in frame.columns:
        return []
    numbered = [f"{vector}_{index}" for index in range(model.n_features_in_)]
    attributes = frame.schema[vector].metadata.get("ml_attr", {}).get("attrs", {})
    given = {each["idx"]: each.get("name") for kind in attributes.values() for each in kind}
    names = [given.get(index) or name for index, name in enumerate(numbered)]
    return names if len(set(names)) == len(names) else numbered


def select(
    frame: Any, model: Any, names: Sequence[str], dtypes: Sequence[Any], keep: Sequence[str]
) -> Any:
    """The columns `names`, ready to become pandas' `dtypes`, and then `keep` as they are.

    A dtype may be None. The new columns are called c0, c1 and so on.
    """
    from pyspark.ml.functions import vector_to_array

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

    if list(names) == vector_entries(frame, model):
        vector = vector_to_array(renamed[find(model.description["vector"])])
        renamed = renamed.withColumn("vector", vector)
        columns = [renamed["vector"][index] for index in range(len(names))]
    else:
        pairs = zip(map(find, names), dtypes, strict=True)
        columns = [_cast(renamed[at], fields[at], dtype) for at, dtype in pairs]
    columns += [renamed[find(name)] for name in keep]
    return renamed.select([column.alias(f"c{j}") for j, column in enumerate(columns)])


def _cast(column: Any, field: Any, dtype: Any) -> Any:
    """Leave to Spark the conversions that need its time zone, or that are slow in Python."""
    kind = field.dataType.typeName()
    if kind == "decimal" and (dtype is None or dtype.kind in "bf"):
        return column.cast("double")
    if kind in ("date", "timestamp", "timestamp_ntz") and time_zone(dtype):
        return column.cast("timestamp")
    if kind == "timestamp":  # The time on the session's clock, as `toPandas` gives it.
        return column.cast("timestamp_ntz")
    return column


def to_series(cells: Any) -> pd.Series:
    """An Arrow column in pandas. Long integers with nulls become objects, to keep every digit."""
    import pyarrow as pa

    if getattr(cells.type, "tz", None):  # pandas does not know all of Java's names for zones.
        cells = cells.cast(pa.timestamp(cells.type.unit, "UTC"))
    return cells.to_pandas(integer_object_nulls=cells.type == pa.int64())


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
    names = vector_entries(frame, model) or [name for name in frame.columns if name not in extras]
    known = list(getattr(model, "feature_names_in_", ()))
    if known and set(known) <= set(names):  # A Spark pipeline takes them in any order.
        names = sorted(known, key=names.index) if isinstance(model, SparkModel) else known
    selected = select(frame, model, names, [None] * len(names), extras)
    table = selected.limit(SAMPLED_ROWS + 1).toArrow()
    if len(table) > SAMPLED_ROWS:
        table = selected.orderBy(rand(seed)).limit(SAMPLED_ROWS).toArrow()

    columns = [cells.to_pandas() for cells in table.columns]
    X = pd.DataFrame(dict(zip(names, columns, strict=False)))
    rest = dict(zip(extras, columns[len(names) :], strict=True))
    if isinstance(model, SparkModel):
        X = X[~model._skips(X)]
    y, weights = (name and rest[name][X.index].rename(name) for name in (y, sample_weight))
    return X, y, weights
