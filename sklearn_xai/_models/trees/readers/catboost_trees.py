"""Convert the trees of CatBoost's JSON export."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sklearn_xai._models.trees.ensemble import Ensemble
from sklearn_xai._models.trees.readers import building
from sklearn_xai._models.trees.readers.catboost_statistics import read_statistics
from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError

Json = dict[str, Any]


class _Shape(NamedTuple):
    """All trees' nodes, where the right child is the one for which a split's test holds."""

    roots: Array
    left: Array
    right: Array
    split: Array
    """Each node's position in `splits`; -1 at leaves."""
    splits: list[Json]
    leaf_values: Array
    """The leaves' outputs, flat, in the order of the nodes."""
    leaf_weights: Array


class _Test(NamedTuple):
    column: int
    border: float = 0.0
    missing_left: bool = False
    is_mirrored: bool = False
    """The level that a one-hot split tests for goes right in CatBoost and left here."""
    left_levels: Array | None = None
    """For a categorical column, the bit set of the codes that go left."""


def level_codes(stored: Json) -> dict[int, dict[int, int]]:
    """For each categorical column that is split on, its codes by the unsigned hashes of levels."""
    return _one_hot_codes(stored) | read_statistics(stored)[0]


def _one_hot_codes(stored: Json) -> dict[int, dict[int, int]]:
    """For each one-hot column, a code for the unsigned hash of each level that is tested for."""
    return {
        column["flat_feature_index"]: {
            value % 2**32: code for code, value in enumerate(column["values"])
        }
        for column in stored["features_info"].get("categorical_features", [])
        if column.get("values")
    }


def convert(stored: Json) -> Ensemble:
    is_oblivious = "oblivious_trees" in stored
    trees = stored.get("oblivious_trees" if is_oblivious else "trees")
    if not trees:
        raise UnsupportedModelError("it has no trees")
    shape = _oblivious(trees) if is_oblivious else _nested(trees)
    scale, bias = stored["scale_and_bias"]
    is_leaf = shape.left < 0
    leaf_values = scale * shape.leaf_values.reshape(is_leaf.sum(), -1)
    if len(shape.leaf_weights) != len(leaf_values):
        raise UnsupportedModelError("it was saved without the weights of its leaves")
    value, cover = np.zeros((len(is_leaf), leaf_values.shape[1])), np.zeros(len(is_leaf))
    value[is_leaf], cover[is_leaf] = leaf_values, shape.leaf_weights
    cover, gain = building.cover_and_gain(shape.roots, shape.left, shape.right, cover, value)

    tests = [*_tests(shape.splits, stored), _Test(0)]  # The last one is for the leaves.
    *fields, bit_sets = zip(*tests, strict=True)
    feature, threshold, missing_left, is_mirrored = (np.array(f)[shape.split] for f in fields)
    on_levels = np.flatnonzero(np.array([bits is not None for bits in bit_sets])[shape.split])
    return Ensemble.from_nodes(
        roots=shape.roots,
        left=np.where(is_mirrored, shape.right, shape.left),
        right=np.where(is_mirrored, shape.left, shape.right),
        feature=feature,
        threshold=threshold.astype(np.float32),
        missing_left=missing_left,
        value=value,
        cover=cover,
        gain=gain,
        intercept=np.zeros(value.shape[1]) + (bias or 0),
        left_categories={node: bit_sets[shape.split[node]] for node in on_levels.tolist()},
    )


def _tests(splits: list[Json], stored: Json) -> list[_Test]:
    info, codes = stored["features_info"], _one_hot_codes(stored)
    numeric = {each["feature_index"]: each for each in info.get("float_features", [])}
    categorical = {each["feature_index"]: each for each in info.get("categorical_features", [])}
    on_statistics = read_statistics(stored)[1]

    def test(split: Json) -> _Test:
        if split["split_type"] == "FloatFeature":
            column = numeric[split["float_feature_index"]]
            missing_left = column["nan_value_treatment"] != "AsTrue"
            return _Test(column["flat_feature_index"], split["border"], missing_left)
        if split["split_type"] == "OneHotFeature":
            position = categorical[split["cat_feature_index"]]["flat_feature_index"]
            code = codes[position][split["value"] % 2**32]
            return _Test(position, is_mirrored=True, left_levels=building.bit_set(np.array([code])))
        if split["split_type"] == "OnlineCtr":
            position, left_codes, unseen_left = on_statistics[split["split_index"]]
            levels = building.bit_set(left_codes)
            return _Test(position, missing_left=unseen_left, left_levels=levels)
        raise UnsupportedModelError(f"it has splits of the type {split['split_type']}")

    return list(map(test, splits))


def _oblivious(trees: list[Json]) -> _Shape:
    """Lay each tree out as a heap. Its last split is the root, as in CatBoost's own SHAP."""
    splits = [tree.get("splits") or [] for tree in trees]
    depths = np.array([len(each) for each in splits])
    sizes = 2 ** (depths + 1) - 1
    roots = building.starts(sizes)
    root = np.repeat(roots, sizes)
    place = np.arange(sizes.sum()) - root
    level = np.frexp(place + 1)[1] - 1
    is_split = level < np.repeat(depths, sizes)
    left = root + 2 * place + 1
    return _Shape(
        roots=roots,
        left=np.where(is_split, left, -1),
        right=np.where(is_split, left + 1, -1),
        split=np.where(is_split, np.repeat(np.cumsum(depths), sizes) - 1 - level, -1),
        splits=list(chain.from_iterable(splits)),
        leaf_values=np.fromiter(chain.from_iterable(t["leaf_values"] for t in trees), float),
        leaf_weights=np.fromiter(chain.from_iterable(t["leaf_weights"] for t in trees), float),
    )


def _nested(trees: list[Json]) -> _Shape:
    """List the nodes level by level, so that the k-th split's children are the k-th pair."""
    nodes, level = [], trees
    while level:
        nodes += level
        level = [node[side] for node in level if "split" in node for side in ("left", "right")]
    is_split = np.array(["split" in node for node in nodes])
    split = np.where(is_split, np.cumsum(is_split) - 1, -1)
    leaves = [node for node in nodes if "split" not in node]
    return _Shape(
        roots=np.arange(len(trees)),
        left=np.where(is_split, len(trees) + 2 * split, -1),
        right=np.where(is_split, len(trees) + 2 * split + 1, -1),
        split=split,
        splits=[node["split"] for node in nodes if "split" in node],
        leaf_values=np.array([leaf["value"] for leaf in leaves], dtype=np.float64),
        leaf_weights=np.array([leaf["weight"] for leaf in leaves if "weight" in leaf]),
    )
