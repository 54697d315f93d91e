"""interpret's Explainable Boosting Machines: sums of tables over the bins of a few columns."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sklearn_xai._models import links
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.reader import Reader, parsing
from sklearn_xai._models.registry import register_model
from sklearn_xai._models.terms import UNUSED, SumOfTerms
from sklearn_xai._utils.batches import BATCH_CELLS, CACHE_CELLS, batch_size, batches
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

_MODELS = """ExplainableBoostingClassifier ExplainableBoostingRegressor
DPExplainableBoostingClassifier DPExplainableBoostingRegressor"""
_LINKS: dict[str, links.Link | None] = {
    "identity": None,
    "log": np.exp,
    "logit": links.BothClasses(links.Sigmoid()),
    "mlogit": links.Softmax(),
}


@dataclass(frozen=True)
class Tables(SumOfTerms):
    """Term t is the entry of `tables[t]` at the bins that a row has in its `columns`."""

    columns: Array
    tables: list[Array]
    """Each has an axis for each of `columns`, of length one if that is unused, and the outputs."""
    intercept: Array

    def predict(self, rows: Array) -> Array:
        out = np.tile(self.intercept, (len(rows), 1))
        for block in batches(len(rows), batch_size(4 * self.n_outputs, CACHE_CELLS)):
            bins = _by_column(rows[block])
            for columns, table in zip(self.columns, self.tables, strict=True):
                out[block] += _look_up(table, bins, columns)
        return out

    def take(self, terms: Array) -> Self:
        return replace(self, columns=self.columns[terms], tables=[self.tables[t] for t in terms])

    def take_outputs(self, outputs: Array) -> Self:
        tables = [np.ascontiguousarray(table[..., outputs]) for table in self.tables]
        return replace(self, tables=tables, intercept=self.intercept[outputs])

    def term_values(self, rows: Array) -> Array:
        bins, terms = _by_column(rows), zip(self.columns, self.tables, strict=True)
        return np.stack([_look_up(table, bins, columns) for columns, table in terms])

    def averaged(self, is_kept: Array, background: Rows, weights: Array) -> Self:
        if is_kept.all():
            return self
        axes = np.flatnonzero(~is_kept)
        shares = [np.zeros(np.take(table.shape, axes)) for table in self.tables]
        for block in batches(len(weights), batch_size(background.shape[1], BATCH_CELLS, least=64)):
            bins = _by_column(background[block])
            for columns, share in zip(self.columns[:, axes], shares, strict=True):
                cells = _cells(share.shape, bins, columns)
                share += np.bincount(cells, weights[block], share.size).reshape(share.shape)
        tables = [
            np.tensordot(share, table, (range(len(axes)), axes))
            for share, table in zip(shares, self.tables, strict=True)
        ]
        return replace(self, columns=self.columns[:, is_kept], tables=tables)


def _by_column(rows: Array) -> Array:
    return np.ascontiguousarray(rows.T, dtype=np.intp)


def _cells(shape: tuple[int, ...], bins: Array, columns: Array) -> Array:
    """Each row's flat position in a table of this shape."""
    cells = np.zeros(bins.shape[1], dtype=np.intp)
    for length, column in zip(shape, columns, strict=True):
        if column != UNUSED:
            cells *= length
            cells += bins[column]
    return cells


def _look_up(table: Array, bins: Array, columns: Array) -> Array:
    flat = table.reshape(-1, table.shape[-1])
    return flat.take(_cells(table.shape[:-1], bins, columns), axis=0)


class _BoostingMachineReader(Reader):
    """An EBM bins a column more coarsely for its pairs, so a column may be encoded twice."""

    @parsing()
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.link = _LINKS[model.link_]
        self.scale = links.scale_of(self.link)
        self._n_bins: dict[tuple[int, int], int] = {}
        for features, scores in zip(model.term_features_, model.term_scores_, strict=True):
            self._n_bins.update(zip(self._binnings(features), scores.shape, strict=False))

    def _binnings(self, features: tuple[int, ...]) -> list[tuple[int, int]]:
        """For each of a term's columns, the column and which of its sets of bins is used."""
        return [(j, min(len(self.model.bins_[j]), len(features)) - 1) for j in features]

    def margin(self, X: Rows) -> Array:
        return np.log(self.model.predict(X)) if self.link is np.exp else super().margin(X)

    def encode(self, X: Rows) -> Array:
        """Let the library bin the rows, as a model whose scores are the numbers of its bins."""
        binnings = list(self._n_bins)
        bins = np.empty((X.shape[0], len(binnings)), dtype=np.int32)
        for level in {level for _, level in binnings}:
            places = [place for place, (_, own) in enumerate(binnings) if own == level]
            twin = copy.copy(self.model)
            twin.intercept_ = 0.0
            twin.bins_ = [levels[min(level, len(levels) - 1) :] for levels in self.model.bins_]
            twin.term_features_ = [(binnings[place][0],) for place in places]
            twin.term_scores_ = [np.arange(self._n_bins[binnings[place]]) for place in places]
            bins[:, places] = twin.eval_terms(X)
        return bins

    @parsing()
    def read(self) -> Tables:
        model, intercept = self.model, np.array(self.model.intercept_, np.float64, ndmin=1)
        if not model.term_features_:
            raise UnsupportedModelError("it has no terms")
        place_of = {binning: place for place, binning in enumerate(self._n_bins)}
        degree = max(map(len, model.term_features_))
        columns, tables = [], []
        for features, scores in zip(model.term_features_, model.term_scores_, strict=True):
            n_unused = degree - len(features)
            columns.append([place_of[each] for each in self._binnings(features)])
            columns[-1] += [UNUSED] * n_unused
            shape = *scores.shape[: len(features)], *[1] * n_unused, len(intercept)
            tables.append(np.array(scores, dtype=np.float64, order="C").reshape(shape))
        return Tables(np.array(columns), tables, intercept)

    def parse(self, method: str, n_columns: int) -> ParsedModel:
        sources = np.array([column for column, _ in self._n_bins], dtype=np.intp)
        return replace(super().parse(method, n_columns), sources=sources)


for _name in _MODELS.split():
    register_model(f"interpret.{_name}", _BoostingMachineReader)
