"""What an algorithm is given, and what it must do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

from sklearn_xai._data.background import Background
from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._data.table import Table
from sklearn_xai._models.fitted import FittedModel
from sklearn_xai._shapley.game import Solution
from sklearn_xai._utils.batches import gather
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array


@dataclass(frozen=True)
class Problem:
    """What `SHAPExplainer.fit` has decided, from which an algorithm is built."""

    model: FittedModel
    groups: FeatureGroups
    background: Background
    algorithm: str
    max_evals: int | None
    """None for "auto"."""
    seed: int
    n_given: int | None = None
    """If the background is the default one, how many rows it stands for."""
    is_rough: bool = False
    """Whether sampling trains no surrogates, and spends only a third of `max_evals` where the
    model's own margins serve as control variates."""


class Algorithm(ABC):
    """One way to compute the Shapley values of a `Problem`."""

    name: str
    """The explainer's `algorithm_`."""
    label = "SHAP"
    """The text of the progress bar."""

    @abstractmethod
    def solve(self, table: Table, workers: Workers, pairs: bool = False) -> Solution:
        """Shapley values, or interactions, with their base values and predictions."""

    def values(self, table: Table, workers: Workers) -> Array:
        return self.solve(table, workers).values

    def mean_output(self) -> Array | None:
        """The mean output with no feature present, if the algorithm has its own way to it."""
        return None

    @property
    def is_exact(self) -> bool:
        return self.name != "kernel"


class BlockAlgorithm(Algorithm):
    """Gives each worker a block of rows. With fewer rows than workers, they share each row."""

    block_rows = 1

    @abstractmethod
    def _solve_block(self, pairs: bool, workers: Workers, table: Table) -> Solution: ...

    def solve(self, table: Table, workers: Workers, pairs: bool = False) -> Solution:
        if len(table) < workers.count:
            return self._solve_block(pairs, Workers(workers.n_jobs), table)
        blocks = workers.blocks(len(table), self.block_rows)
        compute, tables = partial(self._solve_block, pairs, Workers(1)), map(table.take, blocks)
        parts = workers.map(compute, tables, len(blocks), label=self.label, calls_model=True)
        return Solution(**gather(blocks, (part._asdict() for part in parts)))
