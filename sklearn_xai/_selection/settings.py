"""Adapting a model's column settings to a table that has fewer columns, or shadows.

A step of elimination drops columns, and a round of Boruta also repeats and reorders them. Whatever
names a column or has an entry for each, such as a list of categorical features or a monotonic
constraint, must follow. A shadow gets the setting of the column that it copies. What cannot follow
is refused.
"""

import copy
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table, check_same_names, find_columns
from sklearn_xai._models.wrappers import active_steps
from sklearn_xai._selection.validation_rows import VALIDATION_ROWS, last_steps_rows, map_rows
from sklearn_xai._utils.types import Array

# The names in scikit-learn, XGBoost, CatBoost and LightGBM, with LightGBM's aliases.
# These settings list columns.
_COLUMN_LISTS = {
    "categorical_features", "categorical_feature", "cat_feature", "categorical_column",
    "cat_column", "cat_features", "text_features", "embedding_features", "ignored_features",
}  # fmt: skip
# These have an entry for each column.
_ONE_PER_COLUMN = {
    "monotonic_cst", "monotone_constraints", "monotone_constraint", "mc", "feature_types",
    "feature_weights", "feature_contri", "feature_contrib", "fc", "fp", "feature_penalty",
    "max_bin_by_feature", "cegb_penalty_feature_lazy", "cegb_penalty_feature_coupled",
    "first_feature_use_penalties", "per_object_feature_penalties", "categories", "drop", "n_bins",
    "min_categories",
}  # fmt: skip
# These list sets of columns.
_COLUMN_SETS = {"interaction_cst", "interaction_constraints"}
# These refer to columns in a form that cannot be changed, such as a file or a trained model.
_NOT_ADAPTABLE = {
    "per_float_feature_quantization", "forcedsplits_filename", "forcedbins_filename", "init_model",
    "xgb_model", "coef_init",
}  # fmt: skip
_RAW_ROWS_ADVICE = (
    " Or give the Pipeline's last step raw frames with the columns of X, as step__eval_set. With "
    "metadata routing, list eval_X or X_val in the Pipeline's transform_input."
)


@dataclass(frozen=True)
class Rearrangement:
    """The new columns: column j is, or is a shadow of, column `sources[j]` of `table`."""

    table: Table
    sources: Array
    has_shadows: bool

    def adapt(self, model: Any, is_aligned: bool = True) -> None:
        """Change the settings of an unfitted model, and of the models inside it.

        `is_aligned` tells whether the model gets the columns in their original positions. It is
        False behind a step that may have moved them.
        """
        if isinstance(model, FrozenEstimator):  # It is not cloned, so it is the caller's own.
            if is_aligned:
                raise self._refusal(f"A frozen {type(model.estimator).__name__}")
        elif isinstance(model, Pipeline):
            for step in active_steps(model):
                self.adapt(step, is_aligned)
                is_aligned &= _keeps_columns(step)
        elif isinstance(model, ColumnTransformer):
            model.transformers = [
                (name, *self._branch(step, columns, is_aligned))
                for name, step, columns in model.transformers
            ]
        elif hasattr(model, "get_params"):
            for name, value in model.get_params(deep=False).items():
                if name in ("estimator", "regressor"):
                    self.adapt(value, is_aligned)
                elif name in ("estimators", "transformer_list"):
                    for _, inner in value:
                        self.adapt(inner, is_aligned)
                elif name == "final_estimator":
                    self.adapt(value, is_aligned=False)
                elif name in ("param_grid", "param_distributions"):
                    for grid in [value] if isinstance(value, Mapping) else value:
                        for key, options in grid.items():
                            listed = options if isinstance(options, list | tuple) else []
                            if any(_names_columns(key.split("__")[-1], x) for x in listed):
                                raise self._refusal(f"The search over {key}")
                elif _names_columns(name, value):
                    moved = self._adapted_setting(name, value, is_aligned)
                    if name == "monotone_constraints" and hasattr(model, "get_xgb_params"):
                        moved = tuple(moved)  # XGBoost takes no list here, and CatBoost no tuple.
                    if name in _COLUMN_SETS and hasattr(model, "get_xgb_params"):
                        moved = json.dumps(moved)  # In a list, XGBoost takes only names.
                    model.set_params(**{name: moved})

    def fit_parameters(
        self, model: Any, given: Mapping[str, Any], rearranged: Callable[[Table], Table]
    ) -> dict[str, Any]:
        """The keywords for the model's `fit`, where `rearranged` makes the new columns."""
        params, is_aligned = dict(given), _last_step_is_aligned(model)
        raw_keys = [] if self.has_shadows else raw_row_keys(model, given)
        for key, value in given.items():
            name = key.split("__")[-1]
            if name == "feature_name":  # It only labels the columns, which are others here.
                del params[key]
            elif name == "callbacks":  # They keep state, and fits may run side by side.
                params[key] = copy.deepcopy(value)
            elif name in VALIDATION_ROWS and value is not None:
                is_raw = key in raw_keys or name in (getattr(model, "transform_input", None) or ())
                if not (is_aligned or is_raw):
                    advice = "" if self.has_shadows else _RAW_ROWS_ADVICE
                    raise self._refusal(f"{key}, behind a step that may move columns,", advice)
                params[key] = map_rows(key, value, partial(self._validation_rows, key, rearranged))
            elif _names_columns(name, value):
                labels = given.get(key.removesuffix(name) + "feature_name", "auto")
                if name in _COLUMN_LISTS and np.ndim(labels) == 1:
                    value = find_columns(value, [*map(str, np.asarray(labels))], key)
                params[key] = self._adapted_setting(name, value, is_aligned)
        return params

    def _validation_rows(self, key: str, rearranged: Callable[[Table], Table], value: Any) -> Any:
        """Check and rearrange one table of validation rows."""
        try:
            table = as_table(value)
            if table.labels is not None and self.table.labels is not None:
                check_same_names(self.table.names, table.names)
            if table.n_columns != self.table.n_columns:
                raise ValueError(f"It has {table.n_columns} columns.")
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{key} must hold arrays or frames with the {self.table.n_columns} columns of X, "
                f"so that they can follow its columns; got a {type(value).__name__}. {error}"
            ) from error
        return rearranged(table).native

    def _adapted_setting(self, name: str, value: Any, is_aligned: bool) -> Any:
        """The new value of a setting that lists columns, or has an entry for each."""
        is_adaptable = name not in _NOT_ADAPTABLE and not (
            name in _COLUMN_SETS and self.has_shadows
        )
        if not is_aligned or not is_adaptable:
            raise self._refusal(f"The model's {name}={value!r}")
        if isinstance(value, str):
            raise ValueError(
                f"The model's {name}={value!r} cannot be carried over to other columns, as it is a "
                "string. Give it as a list or a tuple."
            )
        if name in _COLUMN_LISTS:
            return self._new_positions(self._positions(name, value))
        if name in _COLUMN_SETS:
            sets = [self._new_positions(self._positions(name, columns)) for columns in value]
            return [columns for columns in sets if columns]
        if isinstance(value, Mapping):
            named = find_columns(value, self.table.names, name)
            given = dict(zip(named, value.values(), strict=True))
            neutral = 1 if name == "feature_weights" else 0
            value = [given.get(column, neutral) for column in range(self.table.n_columns)]
        if len(value) != self.table.n_columns:
            raise ValueError(f"{name} needs an entry for each of {self.table.n_columns} columns.")
        entries = value.tolist() if hasattr(value, "tolist") else list(value)
        return [entries[source] for source in self.sources]

    def _branch(self, step: Any, columns: Any, is_aligned: bool) -> tuple[Any, Any]:
        """One of a ColumnTransformer's steps, and the new columns that it takes."""
        if not is_aligned and callable(columns) and getattr(columns, "pattern", None) is None:
            return step, columns
        if is_aligned and callable(columns):
            columns = columns(self.table.native)
        if not is_aligned or (np.isscalar(columns) and self.has_shadows):
            kind = "the single column" if np.isscalar(columns) else "the later columns"
            raise self._refusal(f"A step that takes {kind} {columns!r}")
        old = self._positions("A ColumnTransformer", columns)
        new = self._new_positions(old)
        if np.isscalar(columns):  # The step takes a Series, as a text vectorizer does.
            return step, new[0] if new else []
        if not self.has_shadows:  # The step may rely on the order in which its columns are listed.
            new.sort(key=lambda position: old.index(int(self.sources[position])))
        is_intact = len(new) == len(old) and not self.has_shadows
        if new and not is_intact:
            step = copy.deepcopy(step)  # One step may serve several branches.
            part = self.table.take_columns(old)
            sources = np.array([old.index(j) for j in self.sources[new]])
            replace(self, table=part, sources=sources).adapt(step)
        return step, new

    def _new_positions(self, positions: list[int]) -> list[int]:
        """The new columns that come from these of `table`."""
        return np.flatnonzero(np.isin(self.sources, positions)).tolist()

    def _positions(self, name: str, columns: Any) -> list[int]:
        """Where in `table` the columns are that names, positions, a mask or a slice stand for."""
        positions = pd.DataFrame([range(self.table.n_columns)], columns=self.table.labels)
        if not isinstance(columns, slice):
            keys = [columns] if np.isscalar(columns) else list(columns)
            if np.asarray(keys).dtype != bool:
                return find_columns(keys, self.table.names, name)
            columns = np.asarray(keys)
        return _safe_indexing(positions, columns, axis=1).iloc[0].tolist()

    def _refusal(self, what: str, advice: str = "") -> ValueError:
        target = "the shadows" if self.has_shadows else "fewer columns"
        return ValueError(
            f"{what} cannot be carried over to {target}. Leave it out, or put the selector after "
            "the preprocessing, with feature_groups to keep an encoded feature whole." + advice
        )


def raw_row_keys(model: Any, params: Mapping[str, Any]) -> list[str]:
    """The keys of the validation rows that must pass through steps that move their columns."""
    return [] if _last_step_is_aligned(model) else last_steps_rows(model, params)


def _keeps_columns(step: Any) -> bool:
    """Whether a transformer gives one column for each that it takes, in the same order."""
    if isinstance(step, Pipeline):
        return all(map(_keeps_columns, active_steps(step)))
    return isinstance(step, OneToOneFeatureMixin | SimpleImputer)


def _last_step_is_aligned(model: Any) -> bool:
    """Whether the final model gets the columns in the positions that they came in."""
    if isinstance(model, Pipeline):
        *steps, last = active_steps(model)
        return all(map(_keeps_columns, steps)) and _last_step_is_aligned(last)
    inner = [getattr(model, name, None) for name in ("estimator", "regressor")]
    inner += [member for _, member in getattr(model, "estimators", ())]
    return all(_last_step_is_aligned(part) for part in inner if part is not None)


def _names_columns(name: str, value: Any) -> bool:
    """Whether a parameter's value refers to columns.

    Words such as "from_dtype" and "pairwise" do not, nor does one number for all columns.
    """
    if value is None or (isinstance(value, str) and (value.isidentifier() or not value)):
        return False
    if name in _ONE_PER_COLUMN:
        return hasattr(value, "__len__")
    return name in _COLUMN_LISTS | _COLUMN_SETS | _NOT_ADAPTABLE
