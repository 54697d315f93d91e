"""Any table as a matrix of numbers, for models that the library trains itself."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_xai._data.bins import Levels, read_columns
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table
from sklearn_xai._utils.types import Array, Rows


@dataclass(frozen=True)
class Standardiser:
    """Turns any column into numbers of unit variance. A level stands for its mean prediction."""

    is_numeric: list[bool]
    levels: dict[int, tuple[Levels, Array]]
    mean: Array
    deviation: Array

    @classmethod
    def of(cls, table: Table, predictions: Array) -> Self:
        is_numeric = [table.is_numeric(position) for position in range(table.n_columns)]
        levels = {}
        for position, values in enumerate(read_columns(table, is_numeric)):
            if not is_numeric[position]:
                found = Levels.of(values)
                codes = found.codes(values)
                sums = np.bincount(codes, predictions - predictions.mean(), len(found) + 1)
                levels[position] = found, sums / (np.bincount(codes, minlength=len(sums)) + 1)
        numbers = np.ma.masked_invalid(_read(table, is_numeric, levels).clip(-1e100, 1e100))
        mean, deviation = numbers.mean(axis=0).filled(0), numbers.std(axis=0).filled(0)
        return cls(is_numeric, levels, mean, np.where(deviation > 0, deviation, 1))

    def transform(self, X: Rows) -> Array:
        """A missing value lies far below the mean, where a tree can split it off."""
        numbers = _read(as_table(X), self.is_numeric, self.levels).clip(-1e100, 1e100)
        return np.nan_to_num((numbers - self.mean) / self.deviation, nan=-4).clip(-1e3, 1e3)


def _read(table: Table, is_numeric: list[bool], levels: dict[int, tuple[Levels, Array]]) -> Array:
    columns = read_columns(table, is_numeric)
    for position, (known, means) in levels.items():
        columns[position] = means.take(known.codes(columns[position]), mode="clip")
    return np.column_stack(columns)
