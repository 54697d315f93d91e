"""Shapley values of the parts of one image or text, each of which is either shown or hidden."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sklearn_xai._shapley.designs import Chain
from sklearn_xai._shapley.plan import Plan
from sklearn_xai._shapley.tally import Tally
from sklearn_xai._utils.batches import batches
from sklearn_xai._utils.types import Array

_ONE_REFERENCE = np.ones(1)


class Coalitions:
    """The full coalition, the empty one, and those of a plan against that one reference."""

    def __init__(self, n_players: int, budget: int, seed: int) -> None:
        self._everyone = np.ones((1, n_players), dtype=bool)
        self._plan = Plan(self._everyone, _ONE_REFERENCE, budget, seed, pairs=False)
        self._parts = list(self._plan.parts())

    @cached_property
    def masks(self) -> Array:
        """(n_masks, n_players)."""
        return np.concatenate([self._everyone, ~self._everyone, *self.blocks(2**16)])

    def blocks(self, size: int) -> Iterator[Array]:
        """All `masks` but the first two, at most `size` at a time. A long chain is never whole."""
        n_players = self._everyone.size
        for part in self._parts:
            if not isinstance(part.design, Chain):
                masks = part.coalitions(n_players)
                yield from (masks[block] for block in batches(len(masks), size))
                continue
            steps = np.arange(n_players - 1)[:, None]
            for ranks in part.players.argsort(axis=1):
                for is_present in (np.less_equal, np.greater):
                    yield from (is_present(ranks, steps[b]) for b in batches(len(steps), size))

    def solve(self, predictions: Array) -> dict[str, Array]:
        """From the predictions for `masks`, (n_masks, K), to the fields of an explanation."""
        (full, empty), start = predictions[:2], 2
        n_players = self._everyone.size
        values, variances = np.zeros((2, n_players, len(full)))
        tally = Tally(self._plan, _ONE_REFERENCE, values, variances)
        for part in self._parts:
            is_chain = isinstance(part.design, Chain)
            size = 2 * (n_players - 1) if is_chain else len(part.design.coalitions)
            end = start + size * len(part.references)
            tally.add(part, *part.solve(predictions[start:end], empty[None], full))
            start = end
        tally.finish(full - empty)
        return {"values": values, "standard_errors": np.sqrt(variances), "base_values": empty}
