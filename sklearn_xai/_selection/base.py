"""What the selectors share: they keep columns, in the container that those came in."""

import warnings
from abc import abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, assert_all_finite, check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.arrays import DenseTable
from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.validation import check_option
from sklearn_xai._explainers.folds import Split, TrainingSet
from sklearn_xai._explainers.meta import ModelHolder
from sklearn_xai._utils.types import Array, Rows


class Selector(SelectorMixin, ModelHolder):
    """The base of the feature selectors. A subclass decides which groups of columns to keep."""

    feature_groups: Any
    cv: Any
    random_state: Any
    progress: bool | str
    support_: Array
    feature_groups_: dict[str, list[str]]

    @abstractmethod
    def _check_parameters(self) -> None:
        """Refuse bad parameters, before any data is read."""

    @abstractmethod
    def _select(self, data: TrainingSet, groups: FeatureGroups) -> None:
        """Set `support_` and the method's other attributes."""

    def fit(self, X: Rows, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        """Choose the features.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_rows, n_features)
        y : array-like, optional
            Needed to fit the model.
        sample_weight : array-like of shape (n_rows,), optional
            Weights the model's fit and the importances.
        **params
            `groups` for `cv`; anything else goes to the model's `fit`.

        Returns
        -------
        self
        """
        check_option("progress", self.progress, ["auto", True, False])
        self._check_parameters()
        data = self._checked_arguments(self.estimator, X, y, sample_weight, params)
        with self._fitting() as new:
            new._remember_columns(data.table)
            groups = FeatureGroups.of(data.table, self.feature_groups)
            new.feature_groups_ = groups.named_members(data.table.names)
            new._select(data, groups)
            # Wrappers, above all pipelines, say that they take no NaN even where they do.
            takes_nan = get_tags(self).input_tags.allow_nan or isinstance(self.estimator, Pipeline)
            new._needs_finite = not takes_nan and _is_float_array(X) and np.isfinite(X).all()
        self._warn_if_empty()
        return self

    def transform(self, X: Rows) -> Rows:
        """The kept columns. A frame stays a frame, with its dtypes, names and index."""
        table = self._check_columns(X)
        if self._needs_finite and _is_float_array(X):
            assert_all_finite(X, input_name="X")
        self._warn_if_empty()
        if table.labels is not None and not self._has_labels:
            table = DenseTable(table.to_numpy())  # The next step was fitted on an array.
        return table.take_columns(np.flatnonzero(self.support_)).native

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return self.support_

    def _warn_if_empty(self) -> None:
        if not self.support_.any():
            warnings.warn(f"No features were selected: {self._why_empty()}", stacklevel=3)

    @abstractmethod
    def _why_empty(self) -> str:
        """The cause and the remedy, for the warning that no feature was selected."""

    def _splits(self, data: TrainingSet, stratify: bool, default: Any = None) -> list[Split]:
        """The folds of `cv`, or of `default` if that is None, that hold out any weight."""
        seed = check_random_state(self.random_state).randint(2**31)
        splits = data.splits(default if self.cv is None else self.cv, stratify, seed)
        splits = [split for split in splits if data.row_weights[split[1]].any()]
        if not splits:
            raise ValueError("cv holds out no rows. If it is a generator, it has been used up.")
        return splits

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def rank_by(*keys: Array) -> Array:
    """Ranks from 1, largest first. Later keys break ties, and after them the position does."""
    return np.lexsort([-key.astype(np.float64) for key in reversed(keys)]).argsort() + 1


def _is_float_array(X: Rows) -> bool:
    return isinstance(X, np.ndarray) and X.dtype.kind == "f"
