"""What permutation importance, PDP and ALE share: they perturb one feature or group at a time."""

from abc import ABC

import numpy as np

from sklearn_xai._data.background import SAMPLED_BACKGROUND_ROWS
from sklearn_xai._data.validation import check_option
from sklearn_xai._explainers.base import TabularExplainer
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._models.averages import Averages
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._utils.lazy import derived


class PerturbationExplainer(TabularExplainer, ABC):
    """An explainer that asks the model about rows in which one feature or group is replaced."""

    algorithm: str

    def _learn(self, data: TrainingSet, rng: np.random.Generator) -> None:
        """Choose a background whose size does not depend on `algorithm`."""
        check_option("algorithm", self.algorithm, ["auto", "brute"])
        parsed = self._model.parsed
        is_quick = parsed is not None and parsed.component.is_quick
        self._choose_background(data, rng, self._default_background(is_quick))
        self.algorithm_ = self._perturbed.component.name

    def _default_background(self, is_quick: bool) -> int | None:
        """How many rows `max_background="auto"` takes, or None for all of them."""
        if not is_quick:
            return 2 * SAMPLED_BACKGROUND_ROWS
        return None if self._has_cheap_means else 1000

    @derived
    def _perturbed(self) -> ParsedModel:
        """The model that predicts the perturbed rows."""
        parsed = self._model.parsed if self._options["algorithm"] == "auto" else None
        return parsed or self._model.black_box

    @derived
    def _averages(self) -> Averages:
        return Averages(self._perturbed, self._background, self._groups.members)

    @property
    def _has_cheap_means(self) -> bool:
        """Whether an average over the background costs rows plus background, not their product."""
        return self._model.parsed is not None and self._model.parsed.offers("background_means")

    def _importance_rows(self) -> int:
        """Where each row meets the whole background, take no more rows than that has."""
        usual, size = super()._importance_rows(), len(self._background)
        if self._has_cheap_means:
            return usual
        return min(usual, max(size, 2 * SAMPLED_BACKGROUND_ROWS))
