"""A column of the user's data as places on an axis, or as colours."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

from sklearn_xai._results.labels import as_levels
from sklearn_xai._utils.types import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._text import MISSING, format_value

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")


@dataclass(frozen=True)
class Column:
    """Numbers, or positions in `levels`. A missing value is NaN."""

    numbers: Array
    levels: list[str] | None = None
    is_date: bool = False

    @classmethod
    def of(cls, values: pd.Series, max_levels: int | None = None) -> Self:
        """Levels keep their own order. Beyond `max_levels`, the rarest become one."""
        values = as_levels(values).infer_objects()
        if values.dtype.kind == "M":
            return cls(date2num(values.dt.tz_localize(None).to_numpy("M8[us]")), is_date=True)
        if values.dtype.kind in "iuf" or pd.api.types.infer_dtype(values) in _NUMBERS:
            numbers = values.to_numpy(dtype=np.float64, na_value=np.nan)
            return cls(np.where(np.isfinite(numbers), numbers, np.nan))
        return cls._of_levels(values, max_levels)

    @classmethod
    def _of_levels(cls, values: pd.Series, max_levels: int | None) -> Self:
        if values.dtype == object:
            codes, found = pd.factorize(values.to_numpy())
            with suppress(TypeError):  # Levels of mixed types have no order.
                order = np.argsort(found)
                codes, found = np.append(np.argsort(order), -1)[codes], found[order]
        else:
            codes, found = pd.factorize(values, sort=True)
        levels = [format_value(level) for level in found]
        places = np.arange(len(levels), dtype=np.float64)
        if max_levels is not None and len(levels) > max_levels:
            counts = np.bincount(codes[codes >= 0])
            kept = np.sort(np.argsort(-counts, kind="stable")[: max_levels - 1])
            places[:] = len(kept)
            places[kept] = range(len(kept))
            levels = [*(levels[i] for i in kept), f"{len(levels) - len(kept):,} others"]
        return cls(np.append(places, np.nan)[codes], levels)

    @classmethod
    def with_flags_as_levels(cls, values: pd.Series, max_levels: int) -> Self:
        """As `of`, but two numbers, such as 0 and 1, count as levels."""
        values = as_levels(values)
        return (cls._of_levels if values.nunique() == 2 else cls.of)(values, max_levels)

    @property
    def missing(self) -> Array:
        return np.isnan(self.numbers)

    def norm(self) -> Normalize:
        """A colour range that a few outliers do not flatten."""
        known = self.numbers[~self.missing]
        if not len(known):
            return Normalize(0, 1)
        low, high = np.percentile(known, [5, 95])
        if low == high:
            low, high = known.min(), known.max()
        return Normalize(low, high) if low < high else Normalize(low - 1, high + 1)


def place(ax: Axes, column: Column, side: str = "x", has_key: bool = True) -> Array:
    """Set an axis up for a column, and give each value's place. Missing ones get their own."""
    if column.levels is not None:
        names = column.levels + [MISSING] * bool(column.missing.any())
        if side == "x":
            style.name_columns(ax, names, has_key)
        else:
            style.name_rows(ax, names)
        ax.set(**{f"{side}lim": (-0.6, len(names) - 0.4)[:: 1 if side == "x" else -1]})
        return np.where(column.missing, len(column.levels), column.numbers)
    axis = ax.xaxis if side == "x" else ax.yaxis
    if column.is_date:
        axis.set_major_locator(dates := AutoDateLocator(minticks=3, maxticks=7))
        axis.set_major_formatter(ConciseDateFormatter(dates, usetex=False))
    if not column.missing.any():
        return column.numbers
    known = column.numbers[~column.missing]
    low, high = (known.min(), known.max()) if len(known) else (0.0, 0.0)
    step = 0.04 * (high - low or 1)
    ax.set(**{f"{side}lim": (low - step, high + step)})
    ticks = [tick for tick in axis.get_majorticklocs() if low - step <= tick <= high + step]
    labels = axis.get_major_formatter().format_ticks(ticks)
    axis.set_ticks([low - 3.5 * step, *ticks], [MISSING, *labels])
    shade = ax.axvspan if side == "x" else ax.axhspan
    shade(low - 5 * step, low - 2 * step, color=style.FAINT, alpha=0.5, linewidth=0, zorder=0)
    ax.set(**{f"{side}lim": (low - 5 * step, high + step)})
    return np.where(column.missing, low - 3.5 * step, column.numbers)


def place_apart(ax: Axes, column: Column, side: str = "x") -> Array:
    """`place`, with the dots of a level or of the missing values scattered across its band."""
    places = place(ax, column, side)
    noise = np.random.default_rng(ord(side)).uniform(-1, 1, len(places))
    if column.levels is not None:
        return places + 0.3 * noise
    return places + column.missing * noise * 0.025 * (np.ptp(places) or 1)


def paint(ax: Axes, values: pd.Series, name: str) -> Array:
    """Each value's colour, with a legend or a colour bar that decodes it."""
    column = Column.with_flags_as_levels(values, 7)
    has_missing = bool(column.missing.any())
    if column.levels is None:
        norm = column.norm()
        label = name + " (grey: missing)" * has_missing
        key = style.colorbar(ax, norm, style.LOW_TO_HIGH, label, values=column.numbers)
        if column.is_date:
            key.set_ticks(dates := AutoDateLocator(minticks=3, maxticks=6))
            key.formatter = ConciseDateFormatter(dates, usetex=False)
        return style.LOW_TO_HIGH(norm(column.numbers))
    colors = [*style.PALETTE[: len(column.levels)], style.NEUTRAL]
    names = column.levels + [MISSING] * has_missing
    style.legend(ax, names, [style.dot(color) for color in colors[: len(names)]], name)
    return to_rgba_array(colors)[np.nan_to_num(column.numbers, nan=-1).astype(int)]
