"""Refusing a network whose output moves in ways that its gradient does not show.

Table lookups, rounding, comparisons and `detach` pass no gradient, so a gradient method would give
their inputs no credit. They can also be harmless, as in `where(x > 0, x, x / 10)`. A network that
has any is therefore tested: along lines between inputs, the integral of its gradient must match
the change in its output.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sklearn_xai._models.frameworks.base import Call
from sklearn_xai._models.network import Network
from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError
from sklearn_xai.neural._base import backward

_N_LINES = 4
_N_CLOSER_LOOKS = 3
_MOST_CHANNELS = 16
_EVEN = np.linspace(0, 1, 17)

Line = tuple[str, Array, Array, Array]
"""What moves, the first and the last input, and the fractions of the way at which to look."""


@dataclass(frozen=True, eq=False)
class GradientCheck:
    """The test for one network. It does nothing if the network has no such `operations`."""

    network: Network
    outputs: Sequence[int]
    operations: list[str]
    tolerated: float
    """The share of the output's movement that the gradient may miss."""
    codes: Sequence[int] = ()
    """The cells that go through an embedding. They need no gradient, and are not moved."""

    @classmethod
    def of(
        cls, network: Network, outputs: Sequence[int] | None, sample: Array, tolerated: float = 0.02
    ) -> Self:
        """Watch a forward pass for operations that may pass no gradient."""
        ops, found = network.framework, []

        def note(call: Call) -> Any:
            result = call.run()
            found.append(call.jump(result))
            return result

        with network.in_evaluation_mode(), ops.recording() as recording:
            inputs = recording.watch(network.tensor(sample[[0, -1]]))
            with ops.intercepting(note):
                network(inputs)
        operations = [*filter(None, dict.fromkeys(found)), *["TorchScript"] * bool(ops.scripts)]
        return cls(network, outputs or range(network.n_columns), operations, tolerated)

    def check_columns(self, rows: Array, names: Sequence[str], columns: Sequence[int]) -> None:
        """Move each of the `columns` over its range in `rows`, in a few of those rows."""

        def lines() -> Iterator[Line]:
            for column in columns:
                values = np.unique(rows[:, column]).astype(np.float64)
                if len(values) < 2 or column in self.codes or self.network.takes_integers:
                    continue
                # A test such as `x == 3` shows only at the values that the column really has.
                seen = values[np.linspace(0, len(values) - 1, 32).round().astype(int)]
                fractions = np.union1d(_EVEN, (seen - values[0]) / np.ptp(values))
                for row in np.unique(np.linspace(0, len(rows) - 1, _N_LINES).astype(int)):
                    first, last = rows[[row, row]].astype(np.float64)
                    first[column], last[column] = values[[0, -1]]
                    yield f"the column {names[column]!r}", first, last, fractions

        self._check(lines(), "SHAPExplainer")

    def check_images(self, first: Array, others: Array) -> None:
        """Move each cell to its farthest value in the `others`: all at once, and by channel."""

        def lines() -> Iterator[Line]:
            start, axis = first.astype(np.float64), int(np.argmin(first.shape))
            low, high = others.min(axis=0), others.max(axis=0)
            last = np.where(high - start > start - low, high, low)
            last.flat[list(self.codes)] = start.flat[list(self.codes)]
            if self.network.takes_integers:  # Nothing lies between two of its inputs.
                return
            yield "its input", start, last, _EVEN
            for channel in range(first.shape[axis] if first.shape[axis] <= _MOST_CHANNELS else 0):
                end, place = start.copy(), (slice(None),) * axis + (channel,)
                end[place] = last[place]
                yield "its input", start, end, _EVEN

        self._check(lines(), "sklearn_xai.images, or SHAPExplainer on a table")

    def check_padding(self, first: Array, others: Array) -> None:
        """Move to the one of the `others` with the most repeats, as it may have masked padding."""
        if self.operations and not (self.codes or self.network.takes_integers):
            cells = others.reshape(len(others), -1)
            last = others[(cells[:, 1:] == cells[:, :-1]).sum(axis=1).argmax()]
            self.check_line(first.astype(np.float64), last.astype(np.float64), "its input")

    def check_line(self, first: Array, last: Array, name: str) -> None:
        """Move all cells at once, from one input to another."""
        self._check(iter([(name, first, last, _EVEN)]), "SHAPExplainer")

    def _check(self, lines: Iterator[Line], remedy: str) -> None:
        if not self.operations:
            return
        measured = [(line, *self._along(*line[1:])) for line in lines]
        largest = max((movement for *_, movement in measured), default=0)
        causes: dict[str, None] = {}
        for (name, first, last, fractions), missed, _, movement in measured:
            allowed = max(self.tolerated * movement, self.network.precision * largest)
            if name in causes or missed.sum() <= allowed:
                continue
            # A closer look at the worst step resolves a steep but smooth stretch, and no jump.
            for _ in range(_N_CLOSER_LOOKS):
                worst, gap = missed.argmax(), missed.max()
                fractions = np.linspace(fractions[worst], fractions[worst + 1], 65)
                missed, together, _ = self._along(first, last, fractions)
                is_resolved, is_spread_evenly = together < gap / 2, missed.max() < gap / 16
                if is_resolved or is_spread_evenly:
                    break
            if not is_resolved:
                causes[name] = None
        if causes:
            raise UnsupportedModelError(
                f"The model's output changes with {' and '.join(list(causes)[:10])} in a way that "
                f"its gradient does not show, through one of: {', '.join(self.operations)}. "
                "Indexing, rounding, comparisons and detach pass no gradient, so this method "
                f"would miss their effect. Use {remedy}, which needs no gradients."
            )

    def _along(self, first: Array, last: Array, fractions: Array) -> tuple[Array, float, float]:
        """The change that the gradient misses in each step and in all; and the total movement."""
        network, ops, outputs, slopes = self.network, self.network.framework, [], []
        # One random mixture of the outputs stands for them all.
        mixture = np.zeros(network.n_columns)
        mixture[list(self.outputs)] = np.random.default_rng(0).normal(size=len(self.outputs))
        with network.in_evaluation_mode():
            for start in range(0, len(fractions), network.batch_size):
                along = fractions[start : start + network.batch_size]
                with ops.recording() as recording:
                    points = recording.watch(
                        network.tensor(first + np.multiply.outer(along, last - first))
                    )
                    output = network(points)
                seed = ops.tensor(np.tile(mixture, (len(along), 1)), like=output)
                if self.codes:  # The model may use no cell other than its codes.
                    (gradient,) = recording.backward(output, seed, [points])
                else:
                    (gradient,) = backward(recording, output, seed, [points], "its input")
                gradient = ops.as_array(0 * points if gradient is None else gradient)
                gradient[~np.isfinite(gradient)] = 0  # A square root has no gradient at zero.
                slopes.append(gradient.reshape(len(along), -1) @ (last - first).ravel())
                outputs.append(np.where(mixture, ops.as_array(output), 0))
        values, slope, widths = np.concatenate(outputs), np.concatenate(slopes), np.diff(fractions)
        if not np.isfinite(values).all():  # The line has left the model's domain.
            return np.zeros(1), 0.0, 0.0
        changes = np.diff(values @ mixture)
        gaps = changes - widths * (slope[1:] + slope[:-1]) / 2
        errors = widths * np.abs(np.diff(slope))  # Twice the trapezoid's, if the slope is monotone.
        rounding = 8 * float(ops.finfo(output).eps) * (np.abs(values) @ np.abs(mixture)).max()
        missed = np.maximum(np.abs(gaps) - errors - rounding, 0)
        return missed, abs(gaps.sum()) - errors.sum() - rounding, np.abs(changes).sum()
