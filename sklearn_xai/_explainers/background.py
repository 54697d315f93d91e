"""How an explainer stores and shows its background."""

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.arrays import DenseTable
from sklearn_xai._data.background import Background
from sklearn_xai._data.validation import as_table
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array, Rows


class BackgroundMixin:
    """Shows the background that `fit` has chosen."""

    _background_rows: Rows
    _background_weights: Array

    @property
    def background_(self) -> Rows:
        """Exactly the background rows that are used."""
        check_is_fitted(self)
        return self._background_rows

    @property
    def background_weights_(self) -> Array:
        """The weights of `background_`, which sum to one."""
        check_is_fitted(self)
        return self._background_weights

    def _set_background(self, background: Background) -> None:
        self._background = background
        self._background_rows = background.table.native
        self._background_weights = background.weights

    @derived
    def _background(self) -> Background:
        rows = self._background_rows  # An array may hold images.
        table = DenseTable(rows) if isinstance(rows, np.ndarray) else as_table(rows)
        return Background(table, self._background_weights)
