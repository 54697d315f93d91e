"""Recording a forward pass, with DeepLIFT's rules in place of the non-linear operations."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, partial
from typing import Self

from sklearn_xai._models.frameworks.base import Backward, Tensor
from sklearn_xai._models.network import Network
from sklearn_xai.neural._rules import Spread, Step


class Tape(ABC):
    """A forward pass, with a step for each non-linear operation that depends on the inputs.

    Its graph can then be run backwards against any other pass of the same model. A subclass knows
    which rule stands for each operation of its framework.
    """

    def __init__(self, network: Network, inputs: Tensor) -> None:
        self.framework, self.inputs = network.framework, network.arranged(inputs)
        self.steps: list[Step] = []
        self.backwards: list[Callable[[], Backward]] = []
        """For each step, the function that makes its backward pass."""
        self.untracked: dict[str, None] = {}
        """The operations whose results depend on the input in a way that the graph hides."""
        with self.framework.recording() as self.recording:
            self.root = self.recording.watch(self.inputs)
            self.output = self._record(network)

    @abstractmethod
    def _record(self, network: Network) -> Tensor:
        """Run the network on `root`, and fill in `steps`."""

    @abstractmethod
    def operations_without_rule(self) -> list[str]:
        """The names of the recorded operations that are not linear and have no rule."""

    def matches(self, rows: Self) -> bool:
        return list(map(type, self.steps)) == list(map(type, rows.steps))

    def set_against(self, rows: Self, spread: Spread, keep: bool) -> None:
        """Make backward passes compare with `rows`. With `keep`, they share their multipliers."""
        pairs = zip(self.steps, rows.steps, strict=True)
        makers = [partial(mine.against, theirs, spread) for mine, theirs in pairs]
        self.backwards[:] = [cache(maker) if keep else maker for maker in makers]
