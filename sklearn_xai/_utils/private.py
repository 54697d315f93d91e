"""Every private name of another library that this package uses.

These have no public equivalent, and may change in any release. A reader that needs one is checked
against the model's own predictions, and where a name is gone the model is explained through them.
"""

from collections.abc import Iterator
from typing import Any

from sklearn_xai._utils.types import Array, Rows


def svm_gamma(model: Any) -> float:
    """The number that `gamma="scale"` or `"auto"` became in `fit`."""
    return model._gamma


def tree_nodes(tree: Any) -> Array:
    """A scikit-learn `Tree`'s nodes as records, with the fields that have no public array."""
    return tree.__getstate__()["nodes"]


def tree_input(model: Any, X: Rows) -> Rows:
    """Rows as a tree or a forest validates and encodes them."""
    is_single = hasattr(model, "tree_")
    return model._validate_X_predict(X, **({"check_input": True} if is_single else {}))


def category_encoder(model: Any) -> Any:
    """The `OrdinalEncoder` of a tree model that has categorical features; else None."""
    preprocessor = getattr(model, "_preprocessor", None)
    return None if preprocessor is None else preprocessor.transformers_[0][1]


def boosting_start(model: Any, X: Rows) -> Array:
    """The margin of a `GradientBoosting` model before its first tree."""
    return model._raw_predict_init(X)


def hist_link(model: Any) -> Any:
    """The link object of a `HistGradientBoosting` model's loss."""
    return model._loss.link


def hist_trees(model: Any) -> tuple[list[Any], Array]:
    """A `HistGradientBoosting` model's trees, round by round, and the margin before them."""
    return [tree for trees in model._predictors for tree in trees], model._baseline_prediction


def hist_margin(model: Any, X: Rows) -> Array:
    return model._raw_predict(X)


def hist_input(model: Any, X: Rows) -> Array:
    """Rows as a `HistGradientBoosting` model encodes them, with the categorical columns first."""
    return model._preprocess_X(X, reset=False)


def isolation_lengths(model: Any, tree: int) -> Array:
    """The path length that an `IsolationForest` gives a row at each node of one tree."""
    return model._decision_path_lengths[tree] + model._average_path_length_per_tree[tree] - 1


def typical_isolation_length(n_samples: int) -> float:
    from sklearn.ensemble._iforest import _average_path_length

    return float(_average_path_length([n_samples])[0])


def catboost_prediction_type(model: Any) -> str:
    """What a `CatBoostRegressor`'s `predict` returns by default."""
    return model._get_default_prediction_type()


def uncompiled(model: Any) -> Any:
    """The module that `torch.compile` has wrapped, or else the model itself."""
    return getattr(model, "_orig_mod", model)


def is_view(tensor: Any) -> bool:
    """Whether a tensor shares the memory of another one."""
    return tensor._is_view()


def ran_in_training_mode(node: Any) -> bool:
    """Whether autograd's node of a batch normalisation used the batch's own statistics."""
    return getattr(node, "_saved_training", False)


def spark_trees(trees: list[Any]) -> Iterator[str]:
    """Each Spark ML tree's nodes as JSON, in the records that Spark makes to save a model.

    Python sees no nodes, and asking the JVM for one at a time would take minutes for a forest.
    """
    from pyspark.ml.util import _jvm

    jvm = _jvm()
    records = getattr(jvm, "org.apache.spark.ml.tree.DecisionTreeModelReadWrite$NodeData$")
    as_list = getattr(jvm, "scala.jdk.javaapi.CollectionConverters").asJava
    writer = getattr(jvm, "com.google.gson.GsonBuilder")().serializeSpecialFloatingPointValues()
    flatten, write = getattr(records, "MODULE$").build, writer.create().toJson
    for tree in trees:
        yield write(as_list(flatten(tree._java_obj.rootNode(), 0)._1()))


def inner_graph(operation: Any, attribute: str) -> Any:
    """The graph of a TensorFlow operation's branch, loop body or function."""
    from tensorflow.python.ops.control_flow_util_v2 import get_func_graph

    return get_func_graph(operation, None, operation.get_attr(attribute).name)


def keras_sublayers(layer: Any) -> list[Any]:
    """The layers that a Keras layer holds. Only a model lists them in public."""
    return layer._flatten_layers(include_self=False, recursive=False)
