"""The interface through which every method for networks reaches PyTorch or TensorFlow.

A `Framework` runs one model. It can show each operation of a forward pass to a handler, as a
`Call`, and each layer's output to a hook. A `Recording` takes gradients. Tensors are the
framework's own: shared code uses Python's operators on them, and the few functions listed here.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import numpy as np

from sklearn_xai._utils.types import Array

Tensor = Any
Backward = Callable[[Tensor], Sequence[Tensor]]
"""From the gradient at an operation's output to the gradients at its inputs."""


class Call(ABC):
    """One operation of a forward pass, which has not run yet."""

    name: str
    """Softmax, log_softmax, sigmoid and relu have these names in every framework."""

    @abstractmethod
    def run(self) -> Any:
        """The operation's own result."""

    @property
    @abstractmethod
    def input(self) -> Tensor:
        """The first argument."""

    @property
    @abstractmethod
    def is_rectifier(self) -> bool:
        """Whether it is a ReLU or a ReLU6."""

    @abstractmethod
    def run_filtered(self, change: Callable[[Tensor], Tensor]) -> Tensor:
        """Run it so that a backward pass applies `change` to the gradient at its output."""

    @abstractmethod
    def size_of(self, result: Any) -> int:
        """The number of cells in the result, if that is a new activation."""

    @abstractmethod
    def jump(self, result: Any) -> str | None:
        """The operation's name if it may jump where no gradient shows it, as rounding does."""

    @property
    @abstractmethod
    def indices(self) -> Tensor | None:
        """For an embedding or a one-hot encoding, the integers that it looks up."""

    @abstractmethod
    def look_up(self, indices: Tensor) -> Tensor:
        """The vectors that this embedding has for `indices`."""

    @abstractmethod
    def result_for(self, vectors: Tensor) -> Tensor:
        """What this embedding would return if it had found `vectors`."""


class Recording(AbstractContextManager["Recording"]):
    """What is computed from watched tensors inside its `with` block can be differentiated later."""

    def __exit__(self, *error: object) -> None:
        return None

    @abstractmethod
    def watch(self, tensor: Tensor) -> Tensor:
        """Start recording from a tensor. Later operations must use the one that is returned."""

    @abstractmethod
    def backward(self, output: Tensor, seed: Tensor, sources: Sequence[Tensor]) -> list[Tensor]:
        """The gradient of sum(seed × output) at each source; None where there is none."""


class Framework(ABC):
    """One model, with the library that runs it."""

    name: ClassVar[str]
    recording: Callable[[], Recording]

    # These take their arguments as NumPy's functions of the same name do.
    concatenate: Callable[..., Tensor]
    exp: Callable[..., Tensor]
    expm1: Callable[..., Tensor]
    maximum: Callable[..., Tensor]
    moveaxis: Callable[..., Tensor]
    ones_like: Callable[..., Tensor]
    reshape: Callable[..., Tensor]
    stack: Callable[..., Tensor]
    sum: Callable[..., Tensor]
    where: Callable[..., Tensor]

    # These take a tensor, and the last two an axis as well.
    copy: Callable[..., Tensor]
    detach: Callable[..., Tensor]
    relu: Callable[..., Tensor]
    sigmoid: Callable[..., Tensor]
    softmax: Callable[..., Tensor]
    log_softmax: Callable[..., Tensor]

    def __init__(self, model: Any, like: Any) -> None:
        """`like` is an empty array or tensor with the inputs' dtype, for a model that has none."""
        self.model, self.like = model, like

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.like)

    def in_evaluation_mode(self) -> AbstractContextManager[None]:
        """The block in which the model may be run."""
        return nullcontext()

    def predicting_in_bulk(self) -> AbstractContextManager[None]:
        """A block without gradients, in which the model may be optimised for many predictions."""
        return nullcontext()

    @property
    def scripts(self) -> list[Any]:
        """The compiled parts, whose layers and operations cannot be seen as they run."""
        return []

    @property
    @abstractmethod
    def is_on_cpu(self) -> bool: ...

    @abstractmethod
    def forward(self, batch: Tensor, as_integers: bool) -> Any:
        """What the model returns for a batch of floats, which it may get as integers."""

    def run_optimised(self, function: Callable[..., Any], fixed: Any, *tensors: Tensor) -> Any:
        """`function(fixed, *tensors)`, perhaps optimised first for more calls on such shapes."""
        return function(fixed, *tensors)

    @abstractmethod
    def intercepting(self, handler: Callable[[Call], Any]) -> AbstractContextManager[Any]:
        """In this block and thread, `handler` gives the result of each of the model's calls."""

    @abstractmethod
    def hooking(
        self, layers: Sequence[Any], hook: Callable[[Any, Tensor], Tensor | None]
    ) -> AbstractContextManager[Any]:
        """In this block and thread, `hook(layer, output)` may replace the layers' outputs."""

    @abstractmethod
    def is_tensor(self, value: Any) -> bool: ...

    @abstractmethod
    def tensor(self, values: Array, like: Tensor | None = None, wide: bool = False) -> Tensor:
        """A copy, with the dtype and device of `like` or the model. `wide` avoids half floats."""

    def arranged(self, batch: Tensor, channels_last: bool) -> Tensor:
        """The same batch, in the given memory order if the framework has a choice."""
        return batch

    @abstractmethod
    def as_array(self, tensor: Tensor) -> Array:
        """The values as float64."""

    def to_numpy(self, tensor: Tensor) -> Array:
        """Convert an output or a gradient to float64, and refuse it unless it is finite."""
        array = self.as_array(tensor)
        if not np.isfinite(array.sum()):
            raise ValueError(
                "The model's output or its gradient is NaN or infinite. It must be finite for X, "
                "for the background and for inputs between them."
            )
        return array

    @abstractmethod
    def finfo(self, tensor: Tensor | None = None) -> Any:
        """The `eps` and `tiny` of a tensor's dtype, or of the one that the model computes in."""

    @abstractmethod
    def finite(self, tensor: Tensor, fill: float) -> Tensor:
        """Replace NaN and infinity by `fill`. This may overwrite `tensor`."""

    @abstractmethod
    def repeat(self, tensor: Tensor, axis: int, n_parts: int, like: Tensor) -> Tensor:
        """Cut an axis into equal parts and repeat each, until it broadcasts to `like`."""

    @abstractmethod
    def gather(self, values: Tensor, positions: Tensor) -> Tensor:
        """The values at `positions` along the last axis."""

    @abstractmethod
    def scatter(self, values: Tensor, positions: Tensor | Array, size: int) -> Tensor:
        """Add up the values at their `positions` in a new last axis of `size` cells."""
