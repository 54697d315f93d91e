"""The geometry of the report's line and dot charts.

The page draws them as SVG, with the labels in HTML. So they are small and quick enough to have one
for every feature and class, and their text keeps its size and wraps at any width of the page.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from sklearn_xai._utils.types import Array
from sklearn_xai.plots._text import format_value

SIZE = 400
"""The width and the height of a chart in its own coordinates, which are whole numbers."""

Points = tuple[Any, Any]


class Scale(NamedTuple):
    """An axis, with labels at even steps from its low end to its high end."""

    title: str
    low: float
    high: float
    labels: list[str]

    @classmethod
    def around(cls, title: str, values: Array) -> "Scale":
        """The axis with round ends that holds these numbers, dates or durations."""
        numbers = as_numbers(values)
        low, high = float(numbers.min()), float(numbers.max())
        if values.dtype.kind == "M":
            unit = "D" if high - low > 4 else "s"
            ticks = pd.to_datetime(np.linspace(low, high, 3), unit="D").round(unit)
            return cls(title, low, high, [format_value(tick) for tick in ticks])
        if high - low <= 1e-9 * abs(high):
            low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
        are_whole = bool((numbers == numbers.round()).all())
        n_steps = 3 if max(-low, high) >= 5e4 else 5  # Long labels would run into each other.
        ticks = MaxNLocator(n_steps, steps=[1, 2, 5, 10], integer=are_whole).tick_values(low, high)
        step = ticks[1] - ticks[0]
        decimals = max(-int(np.floor(np.log10(step) + 1e-9)), 0)
        form = f"{',' * bool(np.abs(ticks).max() >= 1e4)}.{decimals}f"
        form = form if decimals <= 5 and step < 1e8 else ".4g"
        labels = [f"{round(tick / step) * step + 0.0:{form}}".replace("-", "−") for tick in ticks]
        return cls(title + " (days)" * (values.dtype.kind == "m"), ticks[0], ticks[-1], labels)

    def place(self, values: Any) -> Array:
        shares = (as_numbers(np.asarray(values)) - self.low) / (self.high - self.low)
        return np.rint(SIZE * shares).astype(int)


def as_numbers(values: Array) -> Array:
    """Numbers as they are, and dates and durations in days."""
    if values.dtype.kind in "mM":
        return values.astype(f"{values.dtype.kind}8[us]").view(np.int64) / 86_400e6
    return values.astype(np.float64)


@dataclass(frozen=True)
class Chart:
    """A chart whose marks are SVG paths. With `has_levels`, each label of `y` names a row."""

    title: str
    x: Scale
    y: Scale
    lines: dict[str, str]
    dots: dict[str, str]
    guide: str = ""
    """A dashed line to compare with, such as that of a baseline."""
    rug: str = ""
    has_levels: bool = False

    @classmethod
    def of_lines(
        cls,
        title: str,
        x: Scale,
        y: Scale,
        lines: Mapping[str, Points],
        *,
        has_dots: bool = False,
        guide: Points | None = None,
        rug: Any = (),
    ) -> "Chart":
        """A line for each model, and ticks along the bottom at the values in `rug`."""

        def path(points: Points, pen: str) -> str:
            return _path(x.place(points[0]), SIZE - y.place(points[1]), pen)

        return cls(
            title,
            x,
            y,
            lines={model: path(points, "l") for model, points in lines.items()},
            dots={model: path(points, "m") for model, points in lines.items() if has_dots},
            guide="" if guide is None else path(guide, "l"),
            rug="".join(f"M{at} {SIZE}v-14" for at in np.unique(x.place(rug)) if 0 <= at <= SIZE),
        )

    @classmethod
    def of_levels(
        cls, title: str, x: Scale, levels: list[str], values: Mapping[str, Array]
    ) -> "Chart":
        """A row for each level from the lowest to the highest, with a dot for each model."""
        order = np.argsort(np.mean(list(values.values()), axis=0), kind="stable")
        y = Scale("", 0, len(levels), [levels[level] for level in order])
        step = min(0.15, 0.6 / len(values))  # Dots at the same place must not hide one another.
        dots = {}
        for number, (model, each) in enumerate(values.items()):
            heights = np.arange(len(levels)) + 0.5 - step * (number - (len(values) - 1) / 2)
            dots[model] = _path(x.place(each[order]), SIZE - y.place(heights), "m")
        return cls(title, x, y, {}, dots, has_levels=True)


def _path(x: Array, y: Array, pen: str) -> str:
    """A path through points, in relative steps. The pen "l" draws a line, and "m" draws dots."""
    if not len(x):
        return ""
    is_kept = np.ones(len(x), dtype=bool)
    if len(x) > 60:  # A long curve keeps its ends and one point in every few pixels.
        stretch = np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y))) // 8
        is_kept[1:-1] = np.diff(stretch) > 0
        is_kept[1:-1] |= np.diff(stretch, prepend=0)[:-1] > 1
    dot = "h0" * (pen == "m")
    steps = zip(np.diff(x[is_kept]), np.diff(y[is_kept]), strict=True)
    return f"M{x[0]} {y[0]}{dot}" + "".join(f"{pen}{dx} {dy}{dot}" for dx, dy in steps)
