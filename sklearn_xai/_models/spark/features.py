"""What `StringIndexer`, `OneHotEncoder` and `VectorAssembler` make of a table's columns."""

from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import count, takewhile
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_xai._data.columns import as_numbers
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array, Rows

_MAX_DENSE_WIDTH = 256


@dataclass(frozen=True)
class Feature:
    """How one input column becomes `width` neighbouring entries of the feature vector.

    `indexer`, `encoder` and `assembler` hold each stage's `handleInvalid`, or None without it.
    """

    column: str
    indexer: str | None = None
    labels: tuple[str, ...] = ()
    encoder: str | None = None
    n_categories: int = 0
    width: int = 1
    assembler: str | None = None

    def numbers(self, cells: pd.Series) -> tuple[Array, list[tuple[Array, str, str]]]:
        """Each cell's number, label index or category, and the checks that the stages make.

        A check has the rows that fail it, the stage's name and its `handleInvalid`.
        """
        checks = []
        if self.indexer:
            numbers = self.indices(cells).astype(np.float64)
            checks.append((numbers == len(self.labels), "StringIndexer", self.indexer))
        else:
            numbers = _as_floats(cells, self.column)
        is_missing = np.isnan(numbers)
        if self.encoder:
            # Spark passes a null on to the assembler, but takes NaN for an unknown category. A
            # table cannot tell the two apart, so it is a null unless the assembler would fail.
            is_missing &= self.assembler in ("keep", "skip")
            is_known = is_missing | ((numbers >= 0) & (numbers < self.n_categories))
            checks.append((~is_known, "OneHotEncoder", self.encoder))
            numbers = np.where(is_known, np.trunc(numbers), self.n_categories)
        if self.assembler:
            checks.append((is_missing, "VectorAssembler", self.assembler))
        return numbers, checks

    def indices(self, cells: pd.Series) -> Array:
        """Each cell's position in `labels`, or `len(labels)` if it is missing or unknown."""
        codes, levels = cells.factorize()
        unknown, known = len(self.labels), self._index_of
        found = [known.get(float(x) if isinstance(x, Decimal) else x, unknown) for x in levels]
        missing = known.get("NaN", unknown) if cells.dtype.kind == "f" else unknown
        return np.array([*found, missing])[codes]

    @derived
    def _index_of(self) -> dict[Any, int]:
        """Each label's index, under its text and under any number or boolean that it spells.

        Spark indexes a number by its text, which depends on a type that pandas may have lost. So a
        number is looked up by value: 1 and 1.0 both find "1", "1.0" or "1.00".
        """
        exact: dict[Any, int] = {}
        single: dict[Any, int] = {}  # A column of float32 has the label "0.1" for 0.10000000149.
        for index, label in enumerate(self.labels):
            exact[label] = index
            if label in ("true", "false"):
                exact.setdefault(label == "true", index)
            with suppress(ValueError), np.errstate(over="ignore"):
                is_integer = label.lstrip("-").isdigit()
                exact.setdefault(int(label) if is_integer else float(label), index)
                if not is_integer and float(str(np.float32(label))) == float(label):
                    single[float(np.float32(label))] = index
        return single | exact


def entry_name(vector: str, index: int) -> str:
    """The column of a local table that holds one entry of a Spark column of vectors."""
    return f"{vector}_{index}"


def entry_names(vector: str, names: Container[str]) -> list[str]:
    """Those of `names` that stand for the entries of a column of vectors, in order."""
    return list(takewhile(names.__contains__, (entry_name(vector, index) for index in count())))


def assemble(features: list[Feature], columns: list[pd.Series]) -> Rows:
    """The feature vectors, from each feature's column. Wide one-hot codes make them sparse."""
    values = np.empty((len(features), len(columns[0])))
    for position, (feature, cells) in enumerate(zip(features, columns, strict=True)):
        values[position], checks = feature.numbers(cells)
        for is_invalid, stage, handling in checks:
            if handling != "keep" and is_invalid.any():
                raise ValueError(
                    f"Column {feature.column!r} holds {cells[is_invalid].tolist()[0]!r}, for which "
                    f"Spark makes no prediction, as its {stage} has handleInvalid={handling!r}. "
                    "Leave out such rows, or train the model with handleInvalid='keep'."
                )
    if not any(feature.encoder for feature in features):
        return values.T
    width = sum(feature.width for feature in features)
    is_sparse = width > max(_MAX_DENSE_WIDTH, 4 * len(features))
    blocks = [
        _one_hot(numbers, feature.width, is_sparse) if feature.encoder else numbers[:, None]
        for feature, numbers in zip(features, values, strict=True)
    ]
    if is_sparse:
        return sparse.hstack([sparse.csr_matrix(block) for block in blocks], format="csr")
    return np.hstack(blocks)


def _one_hot(categories: Array, width: int, is_sparse: bool) -> Rows:
    """A dropped category is all zeros, and a null is all NaN."""
    is_missing = np.isnan(categories)
    if not is_sparse:
        return np.where(is_missing[:, None], np.nan, categories[:, None] == np.arange(width))
    known, missing = np.flatnonzero(categories < width), np.flatnonzero(is_missing)
    rows = np.append(known, missing.repeat(width))
    columns = np.append(categories[known].astype(np.intp), np.tile(np.arange(width), len(missing)))
    values = np.where(is_missing[rows], np.nan, 1.0)
    return sparse.csr_matrix((values, (rows, columns)), (len(categories), width))


def _as_floats(cells: pd.Series, name: str) -> Array:
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf":
        return cells.to_numpy(np.float64)
    try:
        return as_numbers(cells).astype(np.float64)
    except ValueError as error:
        example, remedy = cells.dropna().iloc[0], "Pass the column as the model was trained on it."
        if hasattr(example, "toArray"):
            remedy = f"Give each entry a column of its own: {entry_name(name, 0)!r} and so on."
        raise ValueError(
            f"The Spark model reads column {name!r} as numbers, but it holds {cells.dtype} values "
            f"such as {example!r}. {remedy}"
        ) from error
