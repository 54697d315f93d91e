"""scikit-learn's transformers that work column by column, and the source of each column they make.

Attributions of such a step's output can be added up to attributions of its input, so the models
behind it keep their exact algorithms.
"""

import copy
import re
from typing import Any

import numpy as np

from sklearn_xai._models.registry import register_step, step_sources
from sklearn_xai._utils.types import Array

_ONE_TO_ONE = """Binarizer MaxAbsScaler MinMaxScaler OrdinalEncoder PowerTransformer
QuantileTransformer RobustScaler StandardScaler"""
_NAMED_AFTER_INPUTS = """KBinsDiscretizer MissingIndicator OneHotEncoder PolynomialFeatures
SimpleImputer SplineTransformer TargetEncoder"""


def _of_function(step: Any, n_columns: int) -> Array | None:
    is_elementwise = step.func is None or isinstance(step.func, np.ufunc)
    return np.arange(n_columns) if is_elementwise else None


def _from_names(step: Any, n_columns: int) -> Array | None:
    """Let a copy name its outputs after markers that no category can contain."""
    marked = copy.copy(step)
    marked.feature_names_in_ = np.array([f"\ufdd0{j}\ufdd1" for j in range(n_columns)], object)
    if hasattr(marked, "feature_name_combiner"):
        marked.feature_name_combiner = "concat"
    found = [re.findall("\ufdd0(\\d+)\ufdd1", name) for name in marked.get_feature_names_out()]
    if any(len(markers) > 1 for markers in found):
        return None
    return np.array([int(markers[0]) if markers else 0 for markers in found], dtype=np.intp)


def _of_column_transformer(step: Any, n_columns: int) -> Array | None:
    import pandas as pd

    positions = pd.Series(np.arange(n_columns), index=getattr(step, "feature_names_in_", None))
    parts: list[Array | None] = []
    for name, transformer, key in step.transformers_:
        width = step.output_indices_[name].stop - step.output_indices_[name].start
        if width == 0:
            continue
        key = key if isinstance(key, slice) else np.atleast_1d(key)
        ends = (key.start, key.stop) if isinstance(key, slice) else key.tolist()
        by_name = any(isinstance(end, str) for end in ends)
        columns = (positions.loc[key] if by_name else positions.iloc[key]).to_numpy()
        # Whatever is made of a single column, such as a text's word counts, comes from it.
        made = (
            np.zeros(width, int) if len(columns) == 1 else step_sources(transformer, len(columns))
        )
        parts.append(columns[made] if made is not None and len(made) == width else None)
    return _side_by_side(parts)


def _of_union(step: Any, n_columns: int) -> Array | None:
    members = (member for _, member in step.transformer_list if member != "drop")
    return _side_by_side([step_sources(member, n_columns) for member in members])


def _side_by_side(parts: list[Array | None]) -> Array | None:
    found = [part for part in parts if part is not None]
    return np.concatenate(found) if found and len(found) == len(parts) else None


for _name in _ONE_TO_ONE.split():
    register_step(f"sklearn.{_name}", lambda step, n_columns: np.arange(n_columns))
for _name in _NAMED_AFTER_INPUTS.split():
    register_step(f"sklearn.{_name}", _from_names)
register_step("sklearn.FunctionTransformer", _of_function)
register_step("sklearn.SelectorMixin", lambda step, n_columns: step.get_support(indices=True))
register_step("sklearn.ColumnTransformer", _of_column_transformer)
register_step("sklearn.FeatureUnion", _of_union)
