"""Shapley values of the parts of one image or text, each of which is either shown or hidden."""

import numpy as np

from sklearn_xai._shapley.plan import Plan
from sklearn_xai._shapley.tally import Tally
from sklearn_xai._utils.scaling import safe_unit
from sklearn_xai._utils.types import Array

_ONE_REFERENCE = np.ones(1)


class Coalitions:
    """The `masks` to predict: all parts shown, all hidden, and then a plan's coalitions.

    The only reference is the input with all its parts hidden.
    """

    def __init__(self, n_players: int, budget: int, seed: int) -> None:
        everyone = np.ones((1, n_players), dtype=bool)
        self._plan = Plan(everyone, _ONE_REFERENCE, budget, seed, pairs=False)
        self._parts = list(self._plan.parts())
        coalitions = [part.coalitions(n_players) for part in self._parts]
        self.masks = np.concatenate([everyone, ~everyone, *coalitions])
        self._ends = np.cumsum([2, *map(len, coalitions)])

    def solve(self, predictions: Array) -> dict[str, Array]:
        """From the predictions for `masks`, (n_masks, K), to the fields of an explanation."""
        unit = safe_unit(predictions)
        full, empty = predictions[:2]
        values, variances = np.zeros((2, self.masks.shape[1], len(full)))
        tally = Tally(self._plan, _ONE_REFERENCE, values, variances)
        for part, start, end in zip(self._parts, self._ends[:-1], self._ends[1:], strict=True):
            tally.add(part, *part.solve(predictions[start:end], empty[None], full, unit))
        tally.finish((full - empty) / unit)
        errors = unit * np.sqrt(variances)
        return {"values": unit * values, "standard_errors": errors, "base_values": empty}
