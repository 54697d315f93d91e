"""What scikit-learn's tree models make of their input."""

from functools import cached_property
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from sklearn.utils import get_tags

from sklearn_xai._data.validation import plain_numbers
from sklearn_xai._models.trees.readers import tables
from sklearn_xai._models.trees.readers.base import TreeReader
from sklearn_xai._utils import private
from sklearn_xai._utils.types import Array, Rows


class ScikitReader(TreeReader):
    """Encodes plain input directly, and leaves all else, refusals too, to scikit-learn.

    Its validation takes far longer than explaining a row does.
    """

    dtype: type = np.float32

    def encode(self, X: Rows) -> Rows:
        floats = self._encode_plain(X)
        if floats is not None and (np.isfinite(floats).all() or self._accepts(floats)):
            return floats
        return self._validate(X)

    def _validate(self, X: Rows) -> Rows:
        """Encode as the model's own prediction does."""
        return private.tree_input(self.model, X)

    def _accepts(self, floats: Array) -> bool:
        """Whether the model surely takes this array, which is not all finite."""
        return self._allows_nan and not np.isinf(floats).any()

    @cached_property
    def _allows_nan(self) -> bool:
        return get_tags(self.model).input_tags.allow_nan

    @cached_property
    def _code_tables(self) -> dict[int, dict[Any, int]]:
        return {column: tables.code_table(levels) for column, levels in self._levels().items()}

    def _levels(self) -> dict[int, list[Any]]:
        return training_levels(self.model)

    def _encode_plain(self, X: Rows) -> Array | None:
        if getattr(X, "shape", ())[1:] != (self.model.n_features_in_,) or not X.shape[0]:
            return None
        if tables.is_frame(X) and not self._has_training_columns(X):
            return None
        if not self._code_tables:
            numbers = plain_numbers(X)
            return None if numbers is None else tables.to_floats(numbers, self.dtype)
        if not is_pandas_dataframe(X) or not all(
            tables.is_category(dtype) if position in self._code_tables else tables.is_number(dtype)
            for position, dtype in enumerate(tables.dtypes_of(X))
        ):
            return None
        recoded = {
            position: tables.recode(*tables.levels_and_codes(tables.column_at(X, position)), table)
            for position, table in self._code_tables.items()
        }
        return tables.to_floats(X, self.dtype, recoded)

    def _has_training_columns(self, frame: Rows) -> bool:
        names = getattr(self.model, "feature_names_in_", range(frame.shape[1]))
        given = frame.columns.tolist() if is_pandas_dataframe(frame) else frame.columns
        return given == list(names)


def training_levels(model: Any) -> dict[int, list[Any]]:
    """Each categorical column's levels, in the order of their codes."""
    if (encoder := private.category_encoder(model)) is None:
        return {}
    return {
        int(column): [level for level in levels.tolist() if level == level]
        for column, levels in zip(
            np.flatnonzero(model.is_categorical_), encoder.categories_, strict=True
        )
    }
