"""Finding columns that only name the rows, and rows that are copies of others."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from sklearn_xai._data.table import Table
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._reports.bands import read_column
from sklearn_xai._reports.checks.finding import LEAST_ROWS
from sklearn_xai._results.predictions import HeldOutPredictions
from sklearn_xai._utils.types import Array

_ID_NAME = re.compile(r"(?i:(^|[\W_])(uu|gu)?id$|^id[\W_]|^unnamed: 0$|^index$)|[a-z]I[dD]$")
_TIME_NAME = re.compile(r"time|date|epoch|year|day", re.IGNORECASE)
_OTHER_TEXT = re.compile(r"\S+\s+\S+\s+\S|^-?\d*[.,]\d+$|^\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b")
"""Sentences, and decimals or dates that were read as text."""


class Fingerprints(NamedTuple):
    hashes: Array
    """An integer for each row, which equal rows share."""
    surprisals: Array
    """Minus the logarithm of each row's probability, if the columns were independent."""


def fingerprints(table: Table, ignored: Collection[int] = ()) -> Fingerprints:
    """Hash the rows, and say how unlikely each is to repeat by chance."""
    rng = np.random.default_rng(0)
    hashes, surprisals = np.zeros(len(table), dtype=np.uint64), np.zeros(len(table))
    if table.is_sparse:
        entries = table.native.tocoo()
        kept = (entries.data != 0) & ~np.isin(entries.col, list(ignored))
        values, found = pd.factorize(entries.data[kept], use_na_sentinel=False)
        codes = pd.factorize(entries.col[kept].astype(np.int64) * len(found) + values)[0]
        parts = iter([(entries.row[kept], codes)])
    else:
        rows = np.arange(len(table))
        parts = ((rows, table.codes(j)) for j in range(table.n_columns) if j not in ignored)
    for rows, codes in parts:
        counts = np.bincount(codes)
        np.add.at(hashes, rows, rng.integers(2**64, size=len(counts), dtype=np.uint64)[codes])
        np.add.at(surprisals, rows, np.log(len(table) / counts[codes]))
    return Fingerprints(hashes, surprisals)


def identifier_columns(table: Table, hashes: Array) -> dict[int, str]:
    """The positions of the columns that look like IDs, each with the evidence in words."""
    rows = np.flatnonzero(~pd.Series(hashes).duplicated())  # A copied row repeats its ID too.
    positions = np.arange(table.n_columns)
    if table.is_sparse:
        positions = positions[
            np.bincount(table.native.indices, None, len(positions)) > len(rows) / 2
        ]
    found = {}
    for position in positions.tolist():
        column = read_column(table, position)
        if column.dtype.kind in "bM" or (column.dtype.kind == "f" and (column[:1000] % 1).any()):
            continue
        if evidence := _identifier_evidence(column.iloc[rows].dropna(), table.names[position]):
            found[position] = evidence
    return found


def _identifier_evidence(column: pd.Series, name: str) -> str | None:
    n_rows, n_distinct = len(column), column.nunique()
    evidence = f"{n_distinct:,} different values in {n_rows:,} rows"
    if n_distinct < max(LEAST_ROWS, n_rows / 20):
        return None
    if _ID_NAME.search(name):
        return evidence
    if n_distinct < 0.9 * n_rows:
        return None
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind not in "iuf":
        cells = column.iloc[:200].tolist()
        names = [isinstance(c, str | int | bytes) and not _OTHER_TEXT.search(str(c)) for c in cells]
        return evidence if np.mean(names) > 0.8 else None

    numbers = column.to_numpy(dtype=np.float64)
    if _TIME_NAME.search(name) or not np.isfinite(numbers).all() or (numbers % 1).any():
        return None
    ascending = np.sort(numbers)
    gaps = np.diff(ascending)
    # Among measurements, two equal numbers are about half as common as two that are one step
    # apart. IDs never repeat, however close they lie.
    step = np.gcd.reduce(gaps.astype(np.int64)) if gaps.max() < 2**53 else 1
    n_neighbours, n_repeats = np.count_nonzero(gaps == step), n_rows - n_distinct
    if n_neighbours >= 20 and n_repeats <= n_neighbours / 50:
        return evidence
    # IDs that lie far apart are spread evenly, and are either in order or very long.
    places = (ascending - ascending[0]) / np.ptp(ascending)
    is_even = np.abs(places - np.linspace(0, 1, n_rows)).max() < min(2 / np.sqrt(n_rows), 0.15)
    is_sorted = (np.diff(numbers) > 0).all()
    return evidence if is_even and not n_repeats and (is_sorted or np.ptp(numbers) > 5e6) else None


def copied_share(
    prints: Fingerprints,
    data: TrainingSet,
    held_out: HeldOutPredictions,
    splits: list[tuple[Array, Array]],
) -> float:
    """The share of the held-out rows that have a copy in their fold's training rows, or else 0.

    It is 0 if the copies are few, or if chance explains them. Rows that meet by chance have common
    values, and their targets differ about as often as the models' predictions suggest.
    """
    features = pd.factorize(prints.hashes)[0]
    targets = pd.DataFrame(np.asarray(data.y).reshape(len(features), -1))
    whole = targets.groupby([features, *targets], sort=False, dropna=False).ngroup().to_numpy()
    twins, copies, n_held_out = [], [], 0
    for train, test in splits:
        train = train[data.row_weights[train] > 0]
        twins.append(test[np.isin(features[test], features[train], kind="table")])
        copies.append(test[np.isin(whole[test], whole[train], kind="table")])
        n_held_out += len(test)
    matched, copied, mismatch = np.concatenate(twins), np.concatenate(copies), 1.0
    if held_out.classes is not None:
        truth = np.arange(len(held_out.y)), held_out.y
        mismatch = min(1 - scores[truth].mean() for scores in held_out.predictions.values())
    # Correlated columns make rows meet by chance more often, so stricter limits are tried too.
    for margin in (5, 10, 20):
        is_unlikely = prints.surprisals > np.log(len(features)) + margin
        n_twins, n_copies = is_unlikely[matched].sum(), is_unlikely[copied].sum()
        are_many = n_copies >= 0.01 * n_held_out and is_unlikely[np.unique(copied)].sum() >= 10
        if are_many and n_twins - n_copies <= 0.3 * mismatch * n_twins:
            return len(copied) / n_held_out
    return 0.0
