"""Tracing each column that a transformer makes back to the one column that it came from."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import impute, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import FeatureUnion, Pipeline

from sklearn_xai._models.wrappers import active_steps, thaw
from sklearn_xai._typing import Array

_ONE_TO_ONE = (
    preprocessing.Binarizer,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.OrdinalEncoder,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)
_NAMED_AFTER_INPUTS = (
    impute.MissingIndicator,
    impute.SimpleImputer,
    preprocessing.KBinsDiscretizer,
    preprocessing.OneHotEncoder,
    preprocessing.PolynomialFeatures,
    preprocessing.SplineTransformer,
    preprocessing.TargetEncoder,
)


def trace_steps(steps: Sequence[Any], n_columns: int) -> tuple[int, Array]:
    """How many leading steps work column by column, and the source of each column they make."""
    sources = np.arange(n_columns)
    for count, step in enumerate(steps):
        made = _sources(step, len(sources))
        if made is None:
            return count, sources
        sources = sources[made]
    return len(steps), sources


def _sources(step: Any, n_columns: int) -> Array | None:
    """Only known classes are trusted: no probe could rule out a rare interaction."""
    step = thaw(step)
    if isinstance(step, Pipeline):
        steps = active_steps(step)
        count, sources = trace_steps(steps, n_columns)
        return sources if count == len(steps) else None
    if step == "passthrough" or type(step) in _ONE_TO_ONE or _is_elementwise(step):
        return np.arange(n_columns)
    if type(step) in _NAMED_AFTER_INPUTS:
        return _from_names(step, n_columns)
    if isinstance(step, SelectorMixin):
        return step.get_support(indices=True)
    if isinstance(step, ColumnTransformer):
        return _of_column_transformer(step, n_columns)
    if isinstance(step, FeatureUnion):
        return _joined([_sources(s, n_columns) for _, s in step.transformer_list if s != "drop"])
    return None


def _is_elementwise(step: Any) -> bool:
    return isinstance(step, preprocessing.FunctionTransformer) and (
        step.func is None or isinstance(step.func, np.ufunc)
    )


def _from_names(step: Any, n_columns: int) -> Array | None:
    """Let a copy name its outputs after markers that no category can contain."""
    marked = copy.copy(step)
    marked.feature_names_in_ = np.array([f"\ufdd0{j}\ufdd1" for j in range(n_columns)], object)
    if isinstance(marked, preprocessing.OneHotEncoder):
        marked.feature_name_combiner = "concat"
    found = [re.findall("\ufdd0(\\d+)\ufdd1", name) for name in marked.get_feature_names_out()]
    if any(len(markers) > 1 for markers in found):
        return None
    return np.array([int(markers[0]) if markers else 0 for markers in found], dtype=np.intp)


def _of_column_transformer(step: ColumnTransformer, n_columns: int) -> Array | None:
    parts: list[Array | None] = []
    for name, transformer, key in step.transformers_:
        width = step.output_indices_[name].stop - step.output_indices_[name].start
        if width == 0:
            continue
        columns = _selected(key, getattr(step, "feature_names_in_", ()), n_columns)
        # Whatever is made of a single column, such as a text's word counts, comes from it.
        made = np.zeros(width, int) if len(columns) == 1 else _sources(transformer, len(columns))
        parts.append(columns[made] if made is not None and len(made) == width else None)
    return _joined(parts)


def _selected(key: Any, names: Sequence[str], n_columns: int) -> Array:
    import pandas as pd

    positions = pd.Series(np.arange(n_columns), index=names if len(names) else None)
    key = key if isinstance(key, slice) else np.atleast_1d(key)
    ends = (key.start, key.stop) if isinstance(key, slice) else key.tolist()
    by_name = any(isinstance(end, str) for end in ends)
    return (positions.loc[key] if by_name else positions.iloc[key]).to_numpy()


def _joined(parts: list[Array | None]) -> Array | None:
    found = [part for part in parts if part is not None]
    return np.concatenate(found) if found and len(found) == len(parts) else None
