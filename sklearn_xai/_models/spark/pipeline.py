"""Copying a fitted Spark ML pipeline into a `SparkModel`, and checking the copy against Spark."""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table
from sklearn_xai._models.reader import dense
from sklearn_xai._models.registry import is_from, register_adapter
from sklearn_xai._models.spark.features import Feature
from sklearn_xai._models.spark.model import SparkModel
from sklearn_xai._models.spark.predictors import (
    PREDICTORS,
    describe_predictor,
    learnt_by,
    parameter,
)
from sklearn_xai._utils.batches import TASK_CELLS, batch_size
from sklearn_xai._utils.storage import fields_of
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

_STAGES = ("StringIndexerModel", "OneHotEncoderModel", "VectorAssembler")
_CHECKED_ROWS = 200


def is_spark_model(model: Any) -> bool:
    return is_from(model, "pyspark.ml.base", "Transformer")


def copy_of(model: Any) -> SparkModel:
    """A copy of a fitted model or pipeline, or an error that names what cannot be copied."""
    *stages, predictor = _checked_stages(model)
    parts = describe_predictor(predictor)
    made: dict[str, list[Feature]] = {}
    for stage in stages:
        made |= _outputs_of(stage, made)
    offset = parameter(predictor, "offsetCol")
    if target := made.get(parameter(predictor, "labelCol")):
        parts["labels"] = target[0].labels
    if (features := made.get(parts["vector"])) is None:
        if offset:
            raise UnsupportedModelError(
                f"This {parts['name']} adds the column {offset!r} to its features' terms. Pass it "
                "in a PipelineModel with its VectorAssembler, so that columns are found by name."
            )
        return SparkModel(parts)

    if offset:
        features = [*features, Feature(offset)]
        parts["weights"] = np.vstack([parts["weights"], [[1.0]]])
        parts["width"] += 1
    parts["features"] = [fields_of(feature) for feature in features]
    parts["columns"] = list(dict.fromkeys(feature.column for feature in features))
    return SparkModel(parts)


def copy_for_rows(model: Any, X: Rows) -> SparkModel:
    """A copy that takes the columns of `X` in their order, and is known to agree with Spark.

    `model` may be a copy already.
    """
    table = as_table(X)
    copy = (model if isinstance(model, SparkModel) else copy_of(model))._for_columns(table)
    if is_spark_model(model):
        size = min(_CHECKED_ROWS, batch_size(copy.description["width"], TASK_CELLS))
        _check_against_spark(copy, model, table.take(slice(None, None, -(-len(table) // size))))
    return copy


def _stages_of(model: Any) -> list[Any]:
    """The stages in order, through nested pipelines and the results of searches."""
    if _spark_name(model) == "PipelineModel":
        return [inner for stage in model.stages for inner in _stages_of(stage)]
    if _spark_name(model) in ("CrossValidatorModel", "TrainValidationSplitModel"):
        return _stages_of(model.bestModel)
    return [model]


def _spark_name(stage: Any) -> str | None:
    """The name of one of Spark's own classes. A subclass may compute anything, so it has none."""
    kind = type(stage)
    return kind.__name__ if kind.__module__.startswith("pyspark.ml.") else None


def _checked_stages(model: Any) -> list[Any]:
    """The stages up to the predictor, if all of them can be read."""
    stages = _stages_of(model)
    while stages and _spark_name(stages[-1]) == "IndexToString":  # It only names the predictions.
        stages.pop()
    for stage in stages[:-1]:
        if _spark_name(stage) not in _STAGES:
            raise UnsupportedModelError(
                f"The Spark stage {type(stage).__name__} cannot be read. Only StringIndexer, "
                "OneHotEncoder and VectorAssembler can come before the model. Apply the stages up "
                "to this one in Spark, and explain the remaining ones on the resulting frame."
            )
    if not stages or _spark_name(stages[-1]) not in PREDICTORS:
        raise UnsupportedModelError(
            f"The Spark stage {type((stages or [model])[-1]).__name__} cannot be read as a model. "
            f"The last stage must be one of {', '.join(PREDICTORS)}."
        )
    return stages


def _outputs_of(stage: Any, made: dict[str, list[Feature]]) -> dict[str, list[Feature]]:
    """The columns that a stage adds to those that earlier stages have `made`."""
    kind, handling = type(stage).__name__, stage.getHandleInvalid().lower()
    names = parameter(stage, "inputCols") or [stage.getInputCol()]
    inputs = [made.get(name) or [Feature(_unquoted(name))] for name in names]
    if kind == "VectorAssembler":
        # Of nested assemblers, the first that does not keep a missing value decides.
        features = [f for column in inputs for f in column]
        undecided = (None, "keep")
        assembled = [
            replace(f, assembler=handling) if f.assembler in undecided else f for f in features
        ]
        return {stage.getOutputCol(): assembled}

    outputs = []
    for position, (feature, *_) in enumerate(inputs):
        if feature.encoder or feature.assembler or (feature.indexer and "Indexer" in kind):
            raise UnsupportedModelError(
                f"The Spark stage {kind} cannot be read, because its input {names[position]!r} is "
                "already encoded. Explain the stages from this one on, with the frame it takes."
            )
        if kind == "StringIndexerModel":
            labels = learnt_by(stage, lambda stage: [tuple(each) for each in stage.labelsArray])
            outputs.append([replace(feature, indexer=handling, labels=labels[position])])
        else:
            size = learnt_by(stage, lambda stage: list(stage.categorySizes))[position]
            width = size + (handling == "keep") - stage.getDropLast()
            outputs.append([replace(feature, encoder=handling, n_categories=size, width=width)])
    return dict(zip(parameter(stage, "outputCols") or [stage.getOutputCol()], outputs, strict=True))


def _unquoted(name: str) -> str:
    """Spark takes a name with a dot between backticks."""
    return name[1:-1].replace("``", "`") if name[:1] == name[-1:] == "`" else name


def _check_against_spark(copy: SparkModel, model: Any, rows: Table) -> None:
    """Refuse a copy whose predictions for these rows are not Spark's."""
    import pyarrow as pa
    from pyspark.errors import PySparkException
    from pyspark.ml.functions import array_to_vector
    from pyspark.sql import SparkSession

    *stages, predictor = _checked_stages(model)
    found, link = copy._output(rows.native), copy.description["link"]
    kind = "rawPrediction" if link == "hinge" else "probability"
    column = parameter(predictor, f"{kind if hasattr(copy, 'classes_') else 'prediction'}Col")
    try:
        session = SparkSession.active()
    except PySparkException:  # It has been stopped since the model was read.
        return
    if not column:
        return

    def predictions(frame: Any, stages: list[Any]) -> Array:
        for stage in stages:
            frame = stage.transform(frame)
        cells = [np.ravel(row[0]) for row in frame.select(frame[f"`{column}`"]).collect()]
        return np.array(cells)[:, -found.shape[1] :]

    expected = None
    if copy._features:
        try:
            frame = session.createDataFrame(pa.table(_spark_inputs(copy, rows)))
            expected = predictions(frame, [*stages, predictor])
        except PySparkException:
            # The stages need more than the features' own columns, such as the target or whole
            # vectors, or one column as both text and number. So only the last stage is checked.
            pass
    if expected is None:
        vectors = dense(copy._encode(rows.native))
        name, offset = predictor.getFeaturesCol(), parameter(predictor, "offsetCol")
        columns: dict[str, Any] = {name: list(vectors)}
        if offset:
            columns = {name: list(vectors[:, :-1]), offset: vectors[:, -1]}
        frame = session.createDataFrame(pa.table(columns))
        frame = frame.withColumn(name, array_to_vector(frame[f"`{name}`"]))
        expected = predictions(frame, [predictor])
    tolerances = {"rtol": 1e-8, "atol": 1e-8 * np.abs(np.nan_to_num(expected)).max()}
    is_same_shape = found.shape == expected.shape
    if not is_same_shape or not np.allclose(found, expected, equal_nan=True, **tolerances):
        raise UnsupportedModelError(
            f"The copy that was read from this {copy.description['name']} does not predict as "
            "Spark does, so it cannot be explained. Please report this, with your Spark version."
        )


def _spark_inputs(copy: SparkModel, rows: Table) -> dict[str, Any]:
    """The pipeline's input columns for Spark, as labels or as doubles."""
    import pyarrow as pa

    columns = {}
    for feature, cells in zip(copy._features, copy._input_columns(rows), strict=True):
        if feature.indexer:
            labels = np.array([*feature.labels, None], dtype=object)[feature.indices(cells)]
            columns[feature.column] = pa.array(labels, pa.string())
        elif feature.column not in columns:
            numbers = Feature(feature.column).numbers(cells)[0]
            columns[feature.column] = pa.array(numbers, from_pandas=feature.assembler == "keep")
    return columns


def _refuse_unfitted(estimator: Any) -> None:
    raise UnsupportedModelError(
        f"This {type(estimator).__name__} of Spark's is not fitted. Fit it in Spark, and pass the "
        "model that its fit() returns."
    )


register_adapter("pyspark.Transformer", copy_of)
register_adapter("pyspark.Estimator", _refuse_unfitted)
