"""CatBoost's target statistics (CTRs), where each reads one categorical column.

Such a statistic is a number for each level of its column. So a split on it is a split on a set of
levels, and the levels on which all splits agree can share one code.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError

Json = dict[str, Any]

_EMPTY_KEY = 2**64 - 1
_KEY_TO_HASH = pow(0x4906BA494954CB65, -2, 2**32)
"""A level's key in a table is its hash times the square of CatBoost's multiplier."""


class LevelSplit(NamedTuple):
    """A split on a target statistic, as a split on the codes of its column."""

    column: int
    left_codes: Array
    unseen_left: bool


def read_statistics(stored: Json) -> tuple[dict[int, dict[int, int]], dict[int, LevelSplit]]:
    """Each column's codes by the hashes of its levels, and each split by its `split_index`."""
    info = stored["features_info"]
    categorical = {each["feature_index"]: each for each in info.get("categorical_features", [])}
    # Splits are numbered through the numbers' borders, the one-hot levels and the statistics.
    index = sum(len(each.get("borders") or []) for each in info.get("float_features", []))
    index += sum(len(each.get("values") or []) for each in categorical.values())
    of_column = defaultdict(list)
    for statistic in info.get("ctrs", []):
        element, *others = statistic["elements"]
        if others or element["combination_element"] != "cat_feature_value":
            raise UnsupportedModelError(
                "it splits on target statistics that combine several columns, which training "
                "with max_ctr_complexity=1 avoids"
            )
        column = categorical[element["cat_feature_index"]]["flat_feature_index"]
        of_column[column].append((index, statistic))
        index += len(statistic["borders"])

    tables = {name: _counts_by_hash(table) for name, table in stored.get("ctr_data", {}).items()}
    codes, splits = {}, {}
    for column, statistics in of_column.items():
        hashes = sorted(tables[statistics[0][1]["identifier"]])
        n_passed = []
        for _, statistic in statistics:
            name = statistic["identifier"]
            counts = np.array([tables[name][each] for each in hashes], dtype=np.float32)
            values = _values(statistic, counts, stored["ctr_data"][name]["counter_denominator"])
            n_passed.append(np.searchsorted(np.float32(statistic["borders"]), values))
        kinds, kind_of = np.unique(np.column_stack(n_passed), axis=0, return_inverse=True)
        *of_levels, of_unseen = kind_of.ravel().tolist()
        codes[column] = dict(zip(hashes, of_levels, strict=True))
        for (first, statistic), passed in zip(statistics, kinds.T, strict=True):
            for border in range(len(statistic["borders"])):
                is_left = passed <= border
                split = LevelSplit(column, np.flatnonzero(is_left), is_left[of_unseen])
                splits[first + border] = split
    return codes, splits


def _counts_by_hash(table: Json) -> dict[int, list[float]]:
    entries, stride = table["hash_map"], table["hash_stride"]
    return {
        int(entries[at]) * _KEY_TO_HASH % 2**32: entries[at + 1 : at + stride]
        for at in range(0, len(entries), stride)
        if int(entries[at]) != _EMPTY_KEY
    }


def _values(statistic: Json, counts: Array, denominator: int) -> Array:
    """The statistic of each level and then of an unseen one, in float32 as CatBoost has it."""
    kind, border = statistic["ctr_type"], statistic["target_border_idx"]
    counts = np.pad(counts, [(0, 1), (0, 0)])
    if kind in ("Counter", "FeatureFreq"):
        part, total = counts[:, 0], np.full(len(counts), denominator, dtype=np.float32)
    elif kind in ("BinarizedTargetMeanValue", "FloatTargetMeanValue"):
        part, total = counts.T
    elif kind == "Buckets":
        part, total = counts[:, border], counts.sum(axis=1)
    elif kind == "Borders":
        part, total = counts[:, border + 1 :].sum(axis=1), counts.sum(axis=1)
    else:
        raise UnsupportedModelError(f"it has target statistics of the type {kind}")
    names = "prior_numerator", "prior_denomerator", "shift", "scale"
    prior_part, prior_total, shift, scale = (np.float32(statistic[name]) for name in names)
    return ((part + prior_part) / (total + prior_total) + shift) * scale
