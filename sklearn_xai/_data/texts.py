"""Texts in the user's container: a list, an array or a Series, or one column of a table."""

from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table, find_columns
from sklearn_xai._utils.types import Array, Rows


@dataclass(frozen=True, eq=False)
class TextList:
    """Texts without other columns. It has the methods of `Table` that folds and predicting need."""

    cells: Array
    container: str
    """What the model gets: "list", "array", "pandas" or "polars"."""
    name: Any = None

    is_sparse = False
    n_columns = 0

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, rows: Array | slice) -> Self:
        return replace(self, cells=self.cells[rows])

    @property
    def native(self) -> Rows:
        if self.container == "pandas":
            return pd.Series(self.cells, name=self.name, dtype=object)
        if self.container == "polars":
            return nw.new_series(self.name, self.cells.tolist(), backend="polars").to_native()
        return self.cells.tolist() if self.container == "list" else self.cells


@dataclass(frozen=True, eq=False)
class Texts:
    """The rows that a model takes, and the text in each."""

    rows: Any
    """A `TextList`, or a `Table` with the texts in the column at `position`."""
    position: int | None = None

    @classmethod
    def of(cls, X: Any, column: Any) -> Self:
        """Wrap what the user has passed. Every cell must be a string, or missing."""
        if column is None:
            texts = cls(_as_text_list(X))
        elif isinstance(X, str) or are_texts(X):
            raise ValueError(f"column={column!r} needs a table. For plain texts, leave it out.")
        else:
            table = as_table(X)
            positions = find_columns([column], table.names, "column")
            texts = cls(table, positions[0])
        for row, cell in enumerate(texts.cells):
            if not isinstance(cell, str) and pd.isna(cell) is not True:
                raise TypeError(
                    f"Every text must be a string or missing, but the one at position {row} is "
                    f"of type {type(cell).__name__}: {cell!r:.60}. Decode bytes and join lists of "
                    "words first. For numbers, use a tabular explainer."
                )
        return texts

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def cells(self) -> Array:
        if self.position is None:
            return self.rows.cells
        return self.rows.column(self.position).to_numpy(dtype=object)

    @property
    def strings(self) -> list[str]:
        """The texts, with an empty one for each that is missing."""
        return [str(cell) if isinstance(cell, str) else "" for cell in self.cells]

    def take(self, rows: Array | slice) -> Self:
        return replace(self, rows=self.rows.take(rows))

    def rewritten(self, rows: Array, strings: list[str]) -> Self:
        """The rows at these positions, with other texts."""
        if self.position is None:
            return replace(self, rows=replace(self.rows, cells=np.array(strings, dtype=object)))
        return replace(self, rows=_with_column(self.rows.take(rows), self.position, strings))

    def filled(self) -> Self:
        """The same rows, with an empty text for each that is missing."""
        has_gaps = pd.isna(self.cells).any()
        return self.rewritten(np.arange(len(self)), self.strings) if has_gaps else self


def are_texts(X: Any) -> bool:
    """Whether X is a flat sequence that starts with strings, and not a table."""
    is_flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    if not is_flat or sparse.issparse(X):
        return False
    first = [cell for cell, _ in zip(X, range(100), strict=False) if pd.isna(cell) is not True]
    return bool(first) and all(isinstance(cell, str) for cell in first)


def refuse_texts(X: Any) -> None:
    """Raise an error that names the text explainers, if X holds texts and not a table."""
    if are_texts(X):
        raise ValueError(
            "Expected a 2D table of rows and columns, but X holds texts. To explain a model of "
            "texts by its words, use sklearn_xai.text.TextSHAPExplainer or TextLIMEExplainer. If "
            "the strings are a column of categories, reshape your data, as with X.to_frame()."
        )


def _as_text_list(X: Any) -> TextList:
    if isinstance(X, str | bytes):
        raise TypeError("X must hold several texts, but it is a single one. Pass [text].")
    if len(getattr(X, "shape", ())) > 1:
        raise ValueError(
            f"X is a table of shape {X.shape}. If the model takes whole rows, name the column of "
            "texts with column=. If it takes texts, pass that column alone."
        )
    if not isinstance(X, list | tuple) and len(getattr(X, "shape", ())) != 1:
        raise TypeError(
            f"X must be a list, an array or a Series of texts, but it is a {type(X).__name__}."
        )
    cells = np.fromiter(X, dtype=object, count=len(X))
    if isinstance(X, pd.Series):
        return TextList(cells, "pandas", X.name)
    if nw.dependencies.is_polars_series(X):
        return TextList(cells, "polars", X.name)
    return TextList(cells, "array" if isinstance(X, np.ndarray) else "list")


def _with_column(table: Table, position: int, strings: list[str]) -> Table:
    """Replace a table's texts. A categorical or fixed-width dtype is widened to hold them."""
    rows = table.native
    if isinstance(rows, np.ndarray):
        rows = rows.astype(object)
        rows[:, position] = strings
    elif isinstance(rows, pd.DataFrame):
        dtype = rows.dtypes.iloc[position]
        rows = rows.reset_index(drop=True)
        kept = dtype if isinstance(dtype, pd.StringDtype) else object
        rows.isetitem(position, pd.Series(strings, dtype=kept))
    else:
        frame = nw.from_native(rows, eager_only=True)
        column = nw.new_series(table.names[position], strings, backend=frame.implementation)
        rows = frame.with_columns(column).to_native()
    return as_table(rows)
