"""Carrying a model's settings for particular columns over to those columns and their shadows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import find_columns
from sklearn_xai._models.wrappers import active_steps
from sklearn_xai._typing import Array

_COLUMN_LISTS = ("categorical_features", "categorical_feature", "cat_features", "text_features")
_ONE_PER_COLUMN = ("monotonic_cst", "monotone_constraints", "feature_types", "feature_weights")
_NOT_CARRIED = ("interaction_cst", "interaction_constraints")


@dataclass(frozen=True)
class Rearrangement:
    """New columns, each made from its one of `table`'s `sources`."""

    table: Table
    sources: Array

    def adapt(self, model: Any, in_place: bool = True) -> None:
        """Change an unfitted model. `in_place` is whether the columns reach it where they were."""
        if isinstance(model, Pipeline):
            for step in active_steps(model):
                self.adapt(step, in_place)
                in_place &= isinstance(step, OneToOneFeatureMixin | SimpleImputer)
        elif isinstance(model, ColumnTransformer):
            model.transformers = [
                (name, step, self._selection(old, in_place))
                for name, step, old in model.transformers
            ]
        elif hasattr(model, "get_params"):
            for name, value in model.get_params(deep=False).items():
                if name in ("estimator", "regressor"):
                    self.adapt(value, in_place)
                elif name in ("estimators", "transformer_list"):
                    for _, inner in value:
                        self.adapt(inner, in_place)
                elif name in (*_COLUMN_LISTS, *_ONE_PER_COLUMN, *_NOT_CARRIED) and _is_set(value):
                    model.set_params(**{name: self._setting(name, value, in_place)})

    def _setting(self, name: str, value: Any, in_place: bool) -> Any:
        if not in_place or name in _NOT_CARRIED or isinstance(value, str):
            raise _refusal(f"The model's {name}={value!r}")
        if name in _COLUMN_LISTS:
            return self._positions(value)
        if isinstance(value, Mapping):
            named = find_columns(value, self.table.names, name)
            given = dict(zip(named, value.values(), strict=True))
            value = [given.get(column, 0) for column in range(self.table.n_columns)]
        if len(value) != self.table.n_columns:
            raise ValueError(f"{name} needs an entry for each of {self.table.n_columns} columns.")
        return tuple(np.asarray(value)[self.sources].tolist())

    def _selection(self, columns: Any, in_place: bool) -> Any:
        if not in_place and callable(columns) and getattr(columns, "pattern", None) is None:
            return columns
        if in_place and callable(columns):
            columns = columns(self.table.native)
        if not in_place or np.isscalar(columns):
            kind = "the single column" if np.isscalar(columns) else "the later columns"
            raise _refusal(f"A step that takes {kind} {columns!r}")
        return self._positions(columns)

    def _positions(self, columns: Any) -> list[int]:
        import pandas as pd

        positions = pd.DataFrame([range(self.table.n_columns)], columns=self.table.labels)
        columns = columns if isinstance(columns, slice) else np.asarray(columns).tolist()
        chosen = _safe_indexing(positions, columns, axis=1)
        return np.flatnonzero(np.isin(self.sources, chosen)).tolist()


def _is_set(value: Any) -> bool:
    """Words such as "from_dtype" and "pairwise" name no column."""
    return not (value is None or (isinstance(value, str) and value.isidentifier()))


def _refusal(what: str) -> ValueError:
    return ValueError(
        f"{what} cannot be carried over to the shadows. Leave it out, or put BorutaSelector after "
        "the preprocessing, with feature_groups to keep an encoded feature whole."
    )
