"""What the methods share that overwrite one player at a time."""

from abc import ABC

import numpy as np

from sklearn_xai._data.validation import check_option
from sklearn_xai._explainers.base import SAMPLED_BACKGROUND_ROWS, TabularExplainer
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._models.overwriting.base import Overwriter
from sklearn_xai._models.overwriting.structure import (
    StructureOverwriter,
    model_overwriter,
    read_others,
    read_terms,
)

_STRUCTURED_BACKGROUND_ROWS = 1000


class OverwritingExplainer(TabularExplainer, ABC):
    algorithm: str
    _overwriter: Overwriter

    def _choose_route(self, data: TrainingSet, rng: np.random.Generator) -> None:
        """Set `_overwriter`, and a background whose size does not depend on `algorithm`."""
        check_option("algorithm", self.algorithm, ["auto", "brute"])
        fast = read_terms(self._response, data.table)
        self._is_additive = fast is not None and fast.has_cheap_means
        self._choose_background(data, rng, self._auto_background(fast))
        if self.algorithm == "brute":
            fast = None
        elif fast is None:
            fast = read_others(self._response, data.table)
        self._overwriter = fast or model_overwriter(self._response, data.table)
        self.algorithm_ = self._overwriter.name

    def _auto_background(self, fast: StructureOverwriter | None) -> int | None:
        if fast is None:
            return 2 * SAMPLED_BACKGROUND_ROWS
        return None if fast.has_cheap_means else _STRUCTURED_BACKGROUND_ROWS

    def _importance_rows(self) -> int:
        """Where each row meets the whole background, take no more rows than that has."""
        usual, size = super()._importance_rows(), len(self._background)
        return usual if self._is_additive else min(usual, max(size, 2 * SAMPLED_BACKGROUND_ROWS))
