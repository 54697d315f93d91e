"""What a route is given, and what it must do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from sklearn_xai._data.background import Background
from sklearn_xai._data.players import Players
from sklearn_xai._data.table import Table
from sklearn_xai._models.response import Response
from sklearn_xai._parallel import Workers
from sklearn_xai._shapley.game import Solution
from sklearn_xai._typing import Array


@dataclass(frozen=True)
class Problem:
    response: Response
    players: Players
    background: Background
    algorithm: str
    max_evals: int | None
    """None for "auto"."""
    seed: int


class Route(ABC):
    name: str
    """The explainer's `algorithm_`."""

    @abstractmethod
    def solve(self, table: Table, workers: Workers, pairs: bool = False) -> Solution:
        """Shapley values, or interactions, with their base values and predictions."""

    def values(self, table: Table, workers: Workers) -> Array:
        return self.solve(table, workers).values

    def mean_output(self) -> Array | None:
        """The mean output with no feature present, if the route has its own way to it."""
        return None

    @property
    def is_exact(self) -> bool:
        return self.name != "kernel"
