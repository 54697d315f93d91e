"""A column of the user's data as places on an axis, or as colours."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.dates import date2num

from sklearn_xai._typing import Array
from sklearn_xai.plots._text import format_value


@dataclass(frozen=True)
class Column:
    """Numbers, or positions in `levels`. A missing value is NaN."""

    numbers: Array
    levels: list[str] | None = None
    is_date: bool = False

    @classmethod
    def of(cls, values: pd.Series, max_levels: int | None = None) -> Self:
        """Levels keep their own order. Beyond `max_levels`, the rarest become one."""
        values = values.infer_objects()
        if values.dtype.kind == "M":
            return cls(date2num(values.dt.tz_localize(None).to_numpy("M8[us]")), is_date=True)
        if values.dtype.kind in "iuf" or pd.api.types.infer_dtype(values) in _NUMBERS:
            numbers = values.to_numpy(dtype=np.float64, na_value=np.nan)
            return cls(np.where(np.isfinite(numbers), numbers, np.nan))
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


_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
