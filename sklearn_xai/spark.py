"""Explain the rows of a Spark DataFrame where they are, one Arrow batch at a time.

pyspark is imported on first use. Install it with the extra `sklearn_xai[spark]`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn import config_context, get_config
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.validation import as_table, is_spark_frame
from sklearn_xai._explainers.interface import for_one_worker
from sklearn_xai._models.spark.frames import missing_marker, select, to_series, vector_entries
from sklearn_xai._models.spark.model import SparkModel
from sklearn_xai._utils.batches import BATCH_CELLS, batch_size, batches
from sklearn_xai._utils.remote import Payload

__all__ = ["SparkModel", "importances", "transform"]


def transform(
    explainer: Any, frame: Any, keep: str | Sequence[str] | None = None, *, prefix: str = ""
) -> Any:
    """The attributions of a Spark DataFrame's rows, as a lazy Spark DataFrame.

    The explainer is broadcast once, and each Python worker sets it up once. No row is collected.

    Parameters
    ----------
    explainer : fitted tabular explainer
        Its columns are taken from `frame` by name, and given the dtypes that they had in `fit`.
    frame : pyspark.sql.DataFrame
        It may have more columns, and have them in any order.
    keep : str or list of str, optional
        Columns of `frame` to pass on unchanged, such as a key to join on.
    prefix : str, default=""
        Put before each attribution's name, so that a feature can also be in `keep`.

    Returns
    -------
    pyspark.sql.DataFrame
        The columns of `keep`, and then a double for each of `explainer.get_feature_names_out()`.
        The rows that a Spark pipeline leaves out with `handleInvalid="skip"` are left out too.
    """
    names = _input_names(explainer, frame)
    from pyspark.sql.types import DoubleType, StructField, StructType

    keep = [keep] if isinstance(keep, str) else [] if keep is None else list(keep)
    if not all(isinstance(name, str) for name in keep):
        raise TypeError(f"keep must be a list of column names; got {keep!r}.")
    outputs = [f"{prefix}{name}" for name in explainer.get_feature_names_out(names)]
    counts = Counter(name.lower() for name in [*keep, *outputs])  # Spark ignores case.
    if repeated := [name for name in keep if counts[name.lower()] > 1]:
        raise ValueError(
            f"The result would have several columns {repeated[0]!r}. List each column of keep "
            "once, and to keep a feature beside its attribution, pass a prefix such as 'shap_'."
        )

    model, background = explainer.estimator_, as_table(explainer.background_)
    selected = select(frame, model, names, keep, like=background)
    markers = [missing_marker(background.column(j), model) for j in range(len(names))]
    job = _Job(
        for_one_worker(explainer), names, background.dtypes, markers, len(outputs), get_config()
    )
    shared = Payload.of(job)
    if not nw.dependencies.is_pyspark_connect_dataframe(frame):  # Spark Connect cannot broadcast.
        shared = frame.sparkSession.sparkContext.broadcast(shared)

    values = [StructField(f"value{position}", DoubleType()) for position in range(len(outputs))]
    schema = StructType([*selected.schema.fields[len(names) :], *values])
    return selected.mapInArrow(partial(_explain_partition, shared), schema).toDF(*keep, *outputs)


def importances(explainer: Any, frame: Any) -> pd.Series:
    """Each feature's mean absolute attribution, over all rows of a Spark DataFrame.

    Spark aggregates them, so only one number for each attribution column reaches the driver.

    Parameters
    ----------
    explainer, frame
        As in `transform`.

    Returns
    -------
    pandas.Series
        A value for each feature or group, averaged over the outputs if there are several.
    """
    values = transform(explainer, frame)
    values = values.toDF(*(f"c{position}" for position in range(len(values.columns))))
    means = values.selectExpr(*(f"avg(abs({name}))" for name in values.columns)).first()
    if means[0] is None:
        raise ValueError("The Spark DataFrame has no rows to explain, so there are no importances.")
    renamed = {}
    if not hasattr(explainer, "feature_names_in_"):
        renamed = {f"x{j}": name for j, name in enumerate(_input_names(explainer, frame))}
    names = [renamed.get(name, name) for name in explainer.feature_groups_]
    return pd.Series(np.reshape(means, (len(names), -1)).mean(axis=1), names, name="importance")


def _input_names(explainer: Any, frame: Any) -> list[str]:
    """Check the arguments, and name the columns that the explainer takes."""
    if not is_spark_frame(frame):
        raise TypeError(
            f"frame must be a pyspark.sql.DataFrame, but it is a {type(frame).__name__}. For local "
            "rows, call explainer.transform(X); for pandas on Spark, pass frame.to_spark()."
        )
    if not hasattr(explainer, "explain") or not hasattr(explainer, "get_feature_names_out"):
        raise TypeError(
            "explainer must be a tabular explainer, such as SHAPExplainer(model).fit(X), but it "
            f"is a {type(explainer).__name__}."
        )
    check_is_fitted(explainer)
    if not hasattr(explainer, "feature_groups_"):
        raise TypeError(f"This {type(explainer).__name__} was not fitted on a table.")
    for holder in (explainer, explainer.estimator_):
        if hasattr(holder, "feature_names_in_"):
            return list(holder.feature_names_in_)
    if entries := vector_entries(frame, explainer.estimator_):
        return entries
    names = as_table(explainer.background_).names
    if names[0] not in frame.columns:
        raise ValueError(
            "The explainer was fitted without column names, so it cannot find its columns. Fit it "
            f"on a data frame with the Spark DataFrame's names, or call the columns {names[:3]}, "
            "and so on."
        )
    return names


@dataclass(frozen=True)
class _Job:
    """What a worker needs to explain a batch."""

    explainer: Any
    names: list[str]
    dtypes: list[Any]
    markers: list[Any]
    n_values: int
    config: dict[str, Any]
    """scikit-learn's settings on the driver, such as `transform_output`."""

    def rows_of(self, batch: Any) -> pd.DataFrame:
        """The batch's first columns, as they would have been in `fit`."""
        columns = {
            name: to_series(batch.column(j), name, self.dtypes[j], self.markers[j])
            for j, name in enumerate(self.names)
        }
        return pd.DataFrame(columns, copy=False)


def _explain_partition(shared: Any, partition: Iterator[Any]) -> Iterator[Any]:
    """Run on a worker: from Arrow batches of inputs and kept columns to batches of results."""
    import pyarrow as pa

    for whole in partition:
        job: _Job = (shared if isinstance(shared, Payload) else shared.value).open()
        for block in batches(len(whole), batch_size(job.n_values, BATCH_CELLS)):
            batch = whole[block]
            X = job.rows_of(batch)
            if isinstance(model := job.explainer.estimator_, SparkModel):
                is_used = ~model._skips(X)
                if not is_used.all():
                    X, batch = X[is_used], batch.filter(pa.array(is_used))
            with config_context(**job.config):
                values = np.asarray(job.explainer.transform(X), dtype=np.float64, order="F")
            kept = batch.schema.names[len(job.names) :]
            names = [*kept, *(f"value{position}" for position in range(job.n_values))]
            yield pa.record_batch([*batch.columns[len(job.names) :], *values.T], names=names)
