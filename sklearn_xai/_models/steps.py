"""Transformers that are known to work column by column, and the source of each column they make.

Attributions of such a step's output can be added up to attributions of its input, so the models
behind it keep their exact algorithms. Any other step is probed; see `lineage`. The affine and
polynomial steps, which `expansion` multiplies into a linear model, are declared here too.
"""

import copy
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import FeatureUnion
from sklearn.utils import _safe_indexing

from sklearn_xai._models.registry import (
    Arithmetic,
    is_trusted,
    register_arithmetic,
    register_step,
    step_sources,
)
from sklearn_xai._utils.types import Array, Rows

_ONE_TO_ONE = """Binarizer MaxAbsScaler MinMaxScaler OrdinalEncoder PowerTransformer
QuantileTransformer RobustScaler StandardScaler"""
_NAMED_AFTER_INPUTS = """KBinsDiscretizer MissingIndicator OneHotEncoder PolynomialFeatures
SimpleImputer SplineTransformer TargetEncoder"""
_SCALERS = "MaxAbsScaler MinMaxScaler RobustScaler StandardScaler"
_PROJECTIONS = """CCA FactorAnalysis FastICA FeatureAgglomeration GaussianRandomProjection
IncrementalPCA LinearDiscriminantAnalysis MiniBatchSparsePCA NeighborhoodComponentsAnalysis PCA
PLSCanonical PLSRegression PLSSVD SparsePCA SparseRandomProjection TruncatedSVD"""
LARGE_INPUT = 2.0**60
"""An affine step is measured on inputs so large that its offsets cost the slopes no digits."""


@dataclass(frozen=True)
class SelectColumns:
    """The step by which a `ColumnTransformer` picks the input of one branch."""

    key: Any

    def transform(self, X: Rows) -> Rows:
        return _safe_indexing(X.tocsr() if sparse.issparse(X) else X, self.key, axis=1)


def slopes_and_offsets(function: Callable[[Array], Any], n_columns: int) -> tuple[Array, Array]:
    """Measure a function that is known to shift and stretch each column."""
    offsets, far = np.asarray(function(np.repeat([[0.0], [LARGE_INPUT]], n_columns, axis=1)))
    return (far - offsets) / LARGE_INPUT, offsets


def _as_scaler(step: Any) -> Arithmetic | None:
    return None if getattr(step, "clip", False) else "scaler"


def _as_projection(step: Any) -> Arithmetic | None:
    return "projection" if getattr(step, "pooling_func", np.mean) is np.mean else None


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


def branches(step: Any, n_columns: int) -> list[tuple[Any, Array, int | None]]:
    """The transformers that a `ColumnTransformer` or a `FeatureUnion` runs side by side.

    Each comes with its input columns, and with its number of outputs, which a union does not tell.
    Any other step has none.
    """
    if is_trusted(step, FeatureUnion):
        members = (member for _, member in step.transformer_list if member != "drop")
        return [(member, np.arange(n_columns), None) for member in members]
    compose = sys.modules.get("sklearn.compose")
    if compose is None or not is_trusted(step, compose.ColumnTransformer):
        return []
    columns = input_columns(step, getattr(step, "feature_names_in_", range(n_columns)))
    return [
        (transformer, columns[name], width)
        for name, transformer, _ in step.transformers_
        if (width := step.output_indices_[name].stop - step.output_indices_[name].start)
    ]


def input_columns(step: Any, names: Any) -> dict[str, Array]:
    """The positions, among `names`, of the columns that each part of a `ColumnTransformer` gets."""
    import pandas as pd

    positions, found = pd.Series(np.arange(len(names)), index=names), {}
    for name, _, key in step.transformers_:
        if name != "remainder":
            key = key if isinstance(key, slice) else np.atleast_1d(key).tolist()
            ends = (key.start, key.stop) if isinstance(key, slice) else key
            by_name = any(isinstance(end, str) for end in ends)
            found[name] = (positions.loc[key] if by_name else positions.iloc[key]).to_numpy()
    taken = [position for columns in found.values() for position in columns]
    return found | {"remainder": np.setdiff1d(positions, taken)}


def _of_branches(step: Any, n_columns: int) -> Array | None:
    parts = []
    for transformer, columns, width in branches(step, n_columns):
        if len(columns) == 1 and width:  # Whatever is made of it, such as a text's word counts.
            parts.append(columns.repeat(width))
            continue
        made = step_sources(transformer, len(columns))
        if made is None or width not in (None, len(made)):
            return None
        parts.append(columns[made])
    return np.concatenate(parts) if parts else None


def _of_skrub(step: Any, n_columns: int) -> Array | None:
    """A step that gives each column to a transformer of its own records what that has made."""
    if not hasattr(step, "output_to_input_"):
        return None
    positions = {name: j for j, name in enumerate(step.feature_names_in_)}
    names = (step.output_to_input_.get(name, name) for name in step.all_outputs_)
    return np.array([positions[name] for name in names], dtype=np.intp)


for _name in _ONE_TO_ONE.split():
    register_step(f"sklearn.{_name}", lambda step, n_columns: np.arange(n_columns))
for _name in _NAMED_AFTER_INPUTS.split():
    register_step(f"sklearn.{_name}", _from_names)
register_step("sklearn.FunctionTransformer", _of_function)
register_step("sklearn.SelectorMixin", lambda step, n_columns: step.get_support(indices=True))
register_step("sklearn.ColumnTransformer", _of_branches)
register_step("sklearn.FeatureUnion", _of_branches)
register_step("skrub.TableVectorizer", _of_skrub)
register_step("skrub.ApplyToCols", _of_skrub)
register_step("skrub.SquashingScaler", lambda step, n_columns: np.arange(n_columns))

for _name in _SCALERS.split():
    register_arithmetic(f"sklearn.{_name}", _as_scaler)
for _name in _PROJECTIONS.split():
    register_arithmetic(f"sklearn.{_name}", _as_projection)
register_arithmetic("sklearn.SelectorMixin", lambda step: "selector")
register_arithmetic("sklearn.PolynomialFeatures", lambda step: "powers")
