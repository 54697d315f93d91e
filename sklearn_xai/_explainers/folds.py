"""Cross-validation folds of the arguments to `fit`, for explainers, selectors and reports."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection
from sklearn.utils import _safe_indexing
from sklearn.utils.multiclass import type_of_target

from sklearn_xai._data.table import Table
from sklearn_xai._models.registry import PREDICTION_METHODS
from sklearn_xai._models.training import fit_clone
from sklearn_xai._models.wrappers import as_model, spare_copy
from sklearn_xai._utils.types import Array

Split = tuple[Array, Array]
"""The positions of a fold's training rows, and of its held-out rows."""

_AUTO_FOLDS = 5
# Parameters of scikit-learn's and the boosters' `fit` that describe columns, classes or
# validation rows. They go to every fold whole, even if they have as many entries as X has rows.
_NOT_PER_ROW = re.compile(
    r"eval_\w+|\w+_eval_set|(X|y|sample_weight)_val|validation_data|callbacks|classes"
    r"|(cat|categorical|text|embedding)_features?|feature_(names?|weights)|(coef|intercept)_init"
)


@dataclass(frozen=True)
class TrainingSet:
    """What `fit` was given, checked, with the metadata sorted by who takes it."""

    table: Table
    y: Any
    weights: Array | None
    model_params: Mapping[str, Any] = field(default_factory=dict)
    split_params: Mapping[str, Any] = field(default_factory=dict)
    fitted_folds: Sequence["FittedFold"] | None = None
    """The folds to score on, if their models are already trained. Empty to skip the scoring."""

    @property
    def row_weights(self) -> Array:
        """The weights, or ones if there are none."""
        return np.ones(len(self.table)) if self.weights is None else self.weights

    @property
    def target_name(self) -> str | None:
        name = getattr(self.y, "name", None)
        return name if name and isinstance(name, str) else None

    @property
    def target_names(self) -> list[Any] | None:
        return list(self.y.columns) if hasattr(self.y, "columns") else None

    @property
    def group_numbers(self) -> Array | None:
        """Each row's label in `groups`, or else its ranker's query, numbered from zero."""
        groups = self.split_params.get("groups")
        if groups is None:
            return query_numbers(self.model_params, len(self.table))
        return label_codes(groups)

    def take(self, rows: Array) -> "TrainingSet":
        """These rows, with their targets, weights and share of each parameter."""
        return TrainingSet(
            self.table.take(rows),
            None if self.y is None else _safe_indexing(self.y, rows),
            None if self.weights is None else self.weights[rows],
            _take_params(self.model_params, rows, len(self.table)),
            _take_params(self.split_params, rows, len(self.table)),
        )

    def splits(self, cv: Any, stratify: bool, seed: int, *, scored: bool = True) -> list[Split]:
        """The folds of `cv`, which is "auto", a count, a splitter or a list of splits.

        "auto" gives no folds if there are too few rows or groups to hold any out. If the folds
        are `scored`, it makes no more than can each hold out every class, as some scorers need.
        """
        n_rows = len(self.table)
        if (labels := self.split_params.get("groups")) is not None and _length(labels) != n_rows:
            raise ValueError(f"groups must hold one label for each of the {n_rows} rows.")
        groups = self.group_numbers
        if isinstance(cv, str):
            if cv != "auto":
                raise ValueError(f"cv must be 'auto', a count, a splitter or None; got {cv!r}.")
            return self._shuffled_splits(None, groups, stratify, seed, scored)
        splitter = model_selection.check_cv(cv, self.y, classifier=stratify)
        if isinstance(cv, Integral) and groups is not None:  # scikit-learn would ignore the groups.
            if (n_groups := groups.max() + 1) < int(cv):
                raise ValueError(f"cv={cv} needs as many groups, but there are {n_groups}.")
            return self._shuffled_splits(int(cv), groups, stratify, seed, scored)
        pairs = splitter.split(self.table.native, self.y, **self.split_params)
        rows = np.arange(n_rows)
        if query_numbers(self.model_params, n_rows) is not None:  # A query's rows must be adjacent.
            return [(np.sort(rows[train]), np.sort(rows[test])) for train, test in pairs]
        return [(rows[train], rows[test]) for train, test in pairs]

    def _shuffled_splits(
        self, count: int | None, groups: Array | None, stratify: bool, seed: int, scored: bool
    ) -> list[Split]:
        """Folds that keep groups whole, and share out the classes and the rows that have weight.

        A unit is what stays together: a group, or else a row. `count` is None for "auto".
        """
        n_rows = len(self.table)
        units = np.arange(n_rows) if groups is None else groups
        rows = np.flatnonzero(self.row_weights)
        stratify = stratify and type_of_target(self.y) in ("binary", "multiclass")
        labels = label_codes(self.y) if stratify else np.zeros(n_rows, dtype=np.intp)
        never_held_out = _sole_units(units[rows], labels[rows]) if stratify else units[:0]
        rows = rows[~np.isin(units[rows], never_held_out)]

        sizes = np.unique(labels[rows], return_counts=True)[1]
        if count is None:
            count = min(_AUTO_FOLDS, max(int(sizes.min()), 2)) if scored else _AUTO_FOLDS
        count = min(count, len(rows) // 2 if scored else len(rows), len(np.unique(units[rows])))
        if count < 2:
            return []
        kinds = model_selection.KFold, model_selection.GroupKFold
        if stratify and sizes.max() >= count:
            kinds = model_selection.StratifiedKFold, model_selection.StratifiedGroupKFold
        splitter = kinds[groups is not None](count, shuffle=True, random_state=seed)

        # The splitter does not see the units without weight, so those are dealt out in turn.
        fold_of_unit = np.arange(units.max() + 1) % count
        fold_of_unit[never_held_out] = -1
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            pairs = splitter.split(rows, labels[rows], None if groups is None else groups[rows])
            for number, (_, test) in enumerate(pairs):
                fold_of_unit[units[rows[test]]] = number
        folds = fold_of_unit[units]
        return [
            (np.flatnonzero(folds != number), np.flatnonzero(folds == number))
            for number in np.unique(folds[rows])
        ]


def _sole_units(units: Array, labels: Array) -> Array:
    """The rows or groups that hold all there is of a class, and so stay in every training set.

    Without that class a model would have other outputs, or could not be fitted at all. Where
    they make up much of the table, holding them out matters more, and none is returned.
    """
    classes, first, places = np.unique(labels, return_index=True, return_inverse=True)
    is_spread = np.bincount(places, units != units[first][places]) > 0
    sole = np.unique(units[first][~is_spread])
    is_few = len(classes) == 2 or np.isin(units, sole).mean() <= 1 / _AUTO_FOLDS
    return sole if is_few and len(np.unique(units)) - len(sole) >= 2 else sole[:0]


def query_numbers(params: Mapping[str, Any], n_rows: int) -> Array | None:
    """Each row's query, numbered from zero, if these are the fit parameters of a ranker."""
    for key, value in params.items():
        name = key.rpartition("__")[2]
        if name in ("qid", "group_id") and _length(value) == n_rows:
            return label_codes(value)
        if name == "group" and _are_query_sizes(value, n_rows):
            return np.repeat(np.arange(len(value)), np.asarray(value, dtype=np.intp))
    return None


def _are_query_sizes(value: Any, n_rows: int) -> bool:
    """Whether a parameter could be LightGBM's `group`: counts that add up to the rows."""
    sizes = np.asarray(value)
    return sizes.ndim == 1 and sizes.dtype.kind in "iuf" and sizes.sum() == n_rows


def _take_params(params: Mapping[str, Any], rows: Array, n_rows: int) -> dict[str, Any]:
    """The fit parameters for some of the rows, with or without a Pipeline's prefixes."""
    queries, taken = query_numbers(params, n_rows), dict(params)
    for key, value in params.items():
        name, length = key.rpartition("__")[2], _length(value)
        if length is None or _NOT_PER_ROW.fullmatch(name) or name == "pairs_weight":
            continue
        if name == "group" and queries is not None and _are_query_sizes(value, n_rows):
            taken[key] = np.unique(queries[rows], return_counts=True)[1]
        elif name == "pairs":  # CatBoost's pairs of row positions, a winner and a loser.
            places = np.full(n_rows, -1)
            places[rows] = np.arange(len(rows))
            pairs = places[np.asarray(value, dtype=np.intp)]
            is_kept = (pairs >= 0).all(axis=1)
            taken[key] = pairs[is_kept]
            if (weights := params.get(f"{key}_weight")) is not None:
                taken[f"{key}_weight"] = np.asarray(weights)[is_kept]
        elif length == n_rows:
            taken[key] = _safe_indexing(value, rows)
        elif name == "sample_weight" and queries is not None:  # XGBoost weights whole queries.
            taken[key] = np.asarray(value)[np.unique(queries[rows])]
    return taken


def _length(value: Any) -> int | None:
    """The number of entries of a list, array, Series or frame; None for anything else."""
    if isinstance(value, list | tuple | range):
        return len(value)
    return next(iter(getattr(value, "shape", ())), None)


def label_codes(labels: Any) -> Array:
    """Labels of any type, missing ones too, as integers from zero in order of appearance."""
    return pd.factorize(np.asarray(labels).ravel(), use_na_sentinel=False)[0]


@dataclass(frozen=True)
class FittedFold:
    """A model that is trained on a fold's training rows."""

    model: Any
    split: Split
    unknown: Mapping[int, tuple[Array, int]] = field(default_factory=dict)
    """For a column with categories that the model has not seen and refuses: the held-out rows
    that have them, and a training row with the column's most frequent value."""

    @classmethod
    def of(
        cls, estimator: Any, data: TrainingSet, split: Split, fit: Callable[..., Any] = fit_clone
    ) -> "FittedFold":
        """Train a clone on the fold, and find the held-out categories that it refuses."""
        train, table = data.take(split[0]), data.table
        try:
            model = fit(estimator, train.table.native, train.y, train.model_params)
        except Exception as error:
            error.add_note(
                f"The model raised this in a fold of cv, when trained on {len(split[0])} of the "
                f"{len(table)} rows. If it needs all of them, pass cv=None or a fitted model."
            )
            raise
        unknown = {}
        if not table.is_sparse and _refuses(model, table.take(split[1])):
            for column in range(table.n_columns):
                seen, held_out = (table.codes(column)[rows] for rows in split)
                new = np.flatnonzero(~np.isin(held_out, seen))
                usual = split[0][np.argmax(seen == np.bincount(seen).argmax())]
                probe = table.take(np.full(len(new), usual))
                if _refuses(model, probe.replace_columns([column], table, split[1][new])):
                    unknown[column] = new, usual
        return cls(model, split, unknown)

    def training_rows(self, data: TrainingSet) -> TrainingSet:
        """The training rows, for an explainer of `model` that should not score it in `fit`."""
        return replace(data.take(self.split[0]), fitted_folds=[])

    def held_out(self, data: TrainingSet) -> TrainingSet:
        """The held-out rows, with the most frequent category in place of any that is refused."""
        test = data.take(self.split[1])
        for column, (rows, usual) in self.unknown.items():
            sources = self.split[1].copy()
            sources[rows] = usual
            test = replace(test, table=test.table.replace_columns([column], data.table, sources))
        return test


def _refuses(estimator: Any, table: Table) -> bool:
    """Whether the model raises for these rows, as `OneHotEncoder` does for a new category."""
    model = as_model(estimator)
    method = next(name for name in ("predict", *PREDICTION_METHODS) if hasattr(model, name))
    try:
        if len(table):
            getattr(model, method)(spare_copy(table.native))
    except ValueError:
        return True
    return False
