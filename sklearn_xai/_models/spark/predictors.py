"""Reading the last stage of a Spark ML pipeline: its trees or coefficients, and its link."""

import json
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sklearn_xai._models.reader import parsing
from sklearn_xai._models.trees.readers import building
from sklearn_xai._utils import private

PREDICTORS = (
    *("DecisionTreeClassificationModel", "DecisionTreeRegressionModel"),
    *("RandomForestClassificationModel", "RandomForestRegressionModel"),
    *("GBTClassificationModel", "GBTRegressionModel"),
    *("LinearRegressionModel", "GeneralizedLinearRegressionModel", "AFTSurvivalRegressionModel"),
    *("LogisticRegressionModel", "LinearSVCModel"),
)
_DEFAULT_LINKS = {"gaussian": "identity", "binomial": "logit", "poisson": "log", "gamma": "inverse"}
_POWERS = {"identity": 1.0, "log": 0.0, "inverse": -1.0, "sqrt": 0.5}

_learnt: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def learnt_by(stage: Any, read: Callable[[Any], Any]) -> Any:
    """`read(stage)`, which asks the JVM for what the stage learnt, only on the first call.

    What a stage has learnt never changes. Its parameters can, so they are not cached here.
    """
    if stage not in _learnt:
        with parsing():
            _learnt[stage] = read(stage)
    return _learnt[stage]


def parameter(stage: Any, name: str) -> Any:
    """A stage's parameter, or None if it has no such one or no value for it."""
    return stage.getOrDefault(name) if stage.hasParam(name) and stage.isDefined(name) else None


def describe_predictor(model: Any) -> dict[str, Any]:
    """The `description` of a `SparkModel` without a pipeline."""
    name = type(model).__name__
    is_linear = not name.startswith(("DecisionTree", "RandomForest", "GBT"))
    parts = {"name": name, "vector": model.getFeaturesCol()}
    parts |= learnt_by(model, _read_linear if is_linear else _read_trees)
    if name == "GeneralizedLinearRegressionModel":
        parts |= _link_of_family(model)
    elif name == "LinearSVCModel":
        parts["threshold"] = model.getThreshold()
    elif (thresholds := parameter(model, "thresholds")) is not None:
        parts["thresholds"] = np.array(thresholds)
    elif parts.get("has_threshold") and (threshold := model.getThreshold()) != 0.5:
        parts["thresholds"] = np.array([1 - threshold, threshold])
    return parts


def _read_linear(model: Any) -> dict[str, Any]:
    name = type(model).__name__
    parts: dict[str, Any] = {"link": "log" if name.startswith("AFT") else "identity"}
    if name == "LogisticRegressionModel":
        weights, intercept = model.coefficientMatrix.toArray().T, model.interceptVector.toArray()
        parts = {"has_threshold": len(intercept) == 1, "classes": np.arange(model.numClasses)}
        if len(intercept) == 2:  # A softmax of two scores is the sigmoid of their difference.
            weights, intercept = np.diff(weights), np.diff(intercept)
        parts["link"] = "binomial" if len(intercept) == 1 else "multinomial"
    else:
        weights, intercept = model.coefficients.toArray()[:, None], np.array([model.intercept])
        if name == "LinearSVCModel":
            parts = {"link": "hinge", "classes": np.arange(2)}
    weights = np.array(weights, order="C")
    return parts | {"weights": weights, "intercept": np.array(intercept), "width": len(weights)}


def _link_of_family(model: Any) -> dict[str, Any]:
    family = model.getFamily().lower()
    if family == "tweedie":
        is_positive, power = model.getVariancePower() > 0, parameter(model, "linkPower")
        power = 1 - model.getVariancePower() if power is None else power
    else:
        link = (parameter(model, "link") or _DEFAULT_LINKS[family]).lower()
        if link not in _POWERS:
            return {"link": link}
        is_positive, power = family != "gaussian", _POWERS[link]
    if power == 0 or (power == 1 and not is_positive):
        return {"link": "identity" if power else "log"}
    return {"link": "power", "power": power, "is_positive": is_positive}


def _read_trees(model: Any) -> dict[str, Any]:
    name = type(model).__name__
    is_boosted, classifies = name.startswith("GBT"), "Classification" in name
    votes = classifies and not is_boosted
    members = [model] if name.startswith("DecisionTree") else model.trees
    factors = np.array(model.treeWeights if is_boosted else [1 / len(members)] * len(members))
    if is_boosted and classifies:
        factors *= 2  # Spark's raw prediction is half of the log-odds.
    trees = [_read_tree(text, votes) for text in private.spark_trees(members)]

    sizes = np.array([len(tree["left"]) for tree in trees])
    roots = building.starts(sizes)
    names = ("left", "right", "feature", "threshold", "cover", "gain", "value")
    nodes: dict[str, Any] = {key: np.concatenate([tree[key] for tree in trees]) for key in names}
    for side in ("left", "right"):
        nodes[side] = building.number_through(nodes[side], sizes)
    if not is_boosted:  # In a forest's featureImportances, each tree has the same share.
        totals = np.add.reduceat(nodes["gain"], roots)
        nodes["gain"] /= np.repeat(np.where(totals > 0, totals, 1), sizes)
    categories = {
        int(root) + node: words
        for root, tree in zip(roots, trees, strict=True)
        for node, words in tree["categories"].items()
    }
    weights = nodes.pop("value") * np.repeat(factors, sizes)[:, None]
    missing_left = np.zeros(len(weights), dtype=bool)  # NaN fails every test.
    parts = {
        "trees": nodes
        | {"roots": roots, "missing_left": missing_left, "left_categories": categories},
        "weights": weights,
        "intercept": np.zeros(weights.shape[1]),
        "categorical": np.unique(nodes["feature"][list(categories)]),
        "width": model.numFeatures,
        "link": "votes" if votes else "binomial" if classifies else "identity",
    }
    return parts | ({"classes": np.arange(model.numClasses)} if classifies else {})


def _read_tree(text: str, votes: bool) -> dict[str, Any]:
    """One tree's node arrays. If it `votes`, its leaves hold the classes' shares."""
    nodes = sorted(json.loads(text), key=lambda node: node["id"])
    left, right, gain, prediction, statistics = (
        np.array([node[key] for node in nodes])
        for key in ("leftChild", "rightChild", "gain", "prediction", "impurityStats")
    )
    # The statistics are the classes' weights, or else the weight, the sum and the sum of squares.
    cover = statistics.sum(axis=1) if votes else statistics[:, 0]
    value = statistics / np.where(cover > 0, cover, 1)[:, None] if votes else prediction[:, None]

    threshold, categories = np.zeros(len(nodes)), {}
    for position in np.flatnonzero(left >= 0).tolist():
        split = nodes[position]["split"]
        listed, n_categories = split["leftCategoriesOrThreshold"], split["numCategories"]
        if n_categories < 0:
            threshold[position] = listed[0]
            continue
        codes = np.array(listed, dtype=np.intp)
        # Spark tests for the smaller of the two sets, and all other values take the other side.
        if len(codes) > n_categories // 2:
            codes = np.setdiff1d(np.arange(n_categories), codes)
            left[position], right[position] = right[position], left[position]
        categories[position] = building.bit_set(codes)
    return {
        "left": left,
        "right": right,
        "feature": np.array([node["split"]["featureIndex"] for node in nodes]),
        "threshold": threshold,
        "categories": categories,
        "cover": cover,
        "gain": np.where(left >= 0, gain * cover, 0),
        "value": value,
    }
