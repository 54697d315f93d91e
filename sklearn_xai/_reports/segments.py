"""Segments of the held-out rows: those of named columns, and those where a model does worst."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, stats

from sklearn_xai._data.table import Table
from sklearn_xai._reports.bands import Bands, cut, promising_columns, read_column
from sklearn_xai._reports.folds import random_halves
from sklearn_xai._results.performance import LEAST_SHARED, times_held_out
from sklearn_xai._results.predictions import HeldOutPredictions
from sklearn_xai._utils.types import Array

_LEAST_ROWS = 30
_LEAST_SEARCHED_ROWS = 20
_LEAST_MEASURED_ROWS = 15
_LEAST_MEASURED_GROUPS = 5
_MAX_SEARCHED_ROWS = 20_000
_MAX_SEARCHED_COLUMNS = 100
_MAX_SHARE = 0.6
_LEAST_RATIO = 1.15
"""A segment that may be chance is shown only if its loss is this many times the overall one."""
_MAX_LEVELS = 20
_N_WEAKEST = 4
_BEAM = 5
_COLUMNS = [
    "conditions", "n_rows", "share", "metric", "loss", "low", "high", "overall", "is_clear",
    "n_measured", "positions",
]  # fmt: skip


class Condition(NamedTuple):
    """A feature's name and what holds of it, such as "≤ 6", "= Month-to-month" or "is missing"."""

    feature: str
    text: str


class Segment(NamedTuple):
    """The held-out rows that meet some conditions."""

    conditions: tuple[Condition, ...]
    positions: Array
    """Their positions in the held-out predictions."""
    n_rows: int
    """How many different rows these are."""
    share: float
    """Their share of the weight of all held-out rows."""


def named_segments(table: Table, held_out: HeldOutPredictions, columns: list[int]) -> list[Segment]:
    """A segment for each level or quartile of each column, and for its missing values.

    Rare levels are pooled. What is then left of fewer than 10 rows gets no segment.
    """
    rows, places = np.unique(held_out.rows, return_inverse=True)
    some, segments = table.take(rows) if columns else table, []
    for position in columns:
        bins = cut(some, position, 4, _MAX_LEVELS, _LEAST_ROWS)
        codes = bins.codes(read_column(some, position))[places]
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            condition = Condition(table.names[position], bins.describe(code, code))
            segments.append(_segment(held_out, (condition,), codes == code))
    return [segment for segment in segments if segment.n_rows >= LEAST_SHARED]


def weakest_segments(
    table: Table, held_out: HeldOutPredictions, model: str, seed: int, groups: Any = None
) -> pd.DataFrame:
    """Up to four segments, of one or two conditions, in which a model's loss is highest.

    They are searched for in half of the rows, or of the `groups`, and measured in the rest, so
    that the search does not inflate their loss. Those that are hardly worse there are left out.

    Returns a row for each, the clearly worse ones first and then by loss. It has a `Segment`'s
    fields; the `metric`'s name; the `loss` in `n_measured` rows; `low` and `high`, which cover
    all the segments' losses at once 95 times in 100; the `overall` loss; and `is_clear`, which
    says whether `low` is above that.
    """
    metric, ceiling, losses = _losses(held_out, model)
    rows, places = np.unique(held_out.rows, return_inverse=True)
    weights = np.bincount(places, held_out.weights / times_held_out(held_out))
    losses = np.bincount(places, losses) / np.bincount(places)
    overall = np.average(losses, weights=weights)
    rng = np.random.default_rng([seed, 17])
    units, halves = random_halves(rows, groups, rng)
    searched = np.flatnonzero((halves == 0) & (weights > 0))
    searched = np.sort(rng.permutation(searched)[:_MAX_SEARCHED_ROWS])
    is_measured = ~np.isin(units, units[searched]) & (weights > 0)
    if len(searched) < 2 * _LEAST_SEARCHED_ROWS or np.ptp(losses) <= 1e-9 * overall:
        return pd.DataFrame(columns=_COLUMNS)

    search = _Search(table.take(rows[searched]), losses[searched], weights[searched])
    found: list[tuple[Segment, Array]] = []
    for _ in range(_N_WEAKEST + 2):
        if len(found) == _N_WEAKEST or not (rules := search.take_worst()):
            break
        conditions, inside = [], np.ones(len(rows), dtype=bool)
        for column, first, last in search.rules[rules]:
            position, bins = search.columns[column], search.bins[column]
            codes = bins.codes(read_column(table, position).iloc[rows])
            inside &= (first <= codes) & (codes <= last)
            conditions.append(Condition(table.names[position], bins.describe(first, last)))
        measured = inside & is_measured
        if (
            inside.sum() >= _LEAST_ROWS
            and measured.sum() >= _LEAST_MEASURED_ROWS
            and len(np.unique(units[measured])) >= _LEAST_MEASURED_GROUPS
            and not any(2 * (inside & old).sum() > min(inside.sum(), old.sum()) for _, old in found)
        ):
            found.append((_segment(held_out, tuple(conditions), inside[places]), inside))

    records = []
    for segment, inside in found:
        some = inside & is_measured
        loss = np.average(losses[some], weights=weights[some])
        if loss <= overall:
            continue
        factor = _uncertainty(losses[some] / loss, weights[some], units[some], len(found))
        low, high = loss / factor, min(loss * factor, ceiling)
        if low > overall or loss > _LEAST_RATIO * overall:
            records.append(
                segment._asdict()
                | {"metric": metric, "loss": loss, "low": low, "high": high, "overall": overall}
                | {"is_clear": low > overall, "n_measured": int(some.sum())}
            )
    frame = pd.DataFrame(records, columns=_COLUMNS)
    return frame.sort_values(["is_clear", "loss"], ascending=False, ignore_index=True)


def _segment(
    held_out: HeldOutPredictions, conditions: tuple[Condition, ...], inside: Array
) -> Segment:
    repeats = times_held_out(held_out)
    share = np.average(inside, weights=held_out.weights / repeats)
    return Segment(conditions, np.flatnonzero(inside), round(np.sum(inside / repeats)), share)


def _losses(held_out: HeldOutPredictions, model: str) -> tuple[str, float, Array]:
    """The loss's name, its highest value, and that of each prediction.

    The log loss and the squared error are not used, as a few rows would decide their means.
    """
    predicted = held_out.predictions[model]
    if held_out.classes is None:
        return "mean absolute error", np.inf, np.abs(held_out.y - predicted[:, held_out.output])
    of_truth = predicted[np.arange(len(predicted)), held_out.y].astype(np.float64)
    if len(held_out.classes) == 2:
        return "Brier score", 1, (1 - of_truth) ** 2
    squares = np.einsum("ij,ij->i", predicted, predicted, dtype=np.float64)
    return "Brier score", 2, np.maximum(squares - 2 * of_truth + 1, 0)


def _uncertainty(ratios: Array, weights: Array, units: Array, n_intervals: int) -> float:
    """By what factor a mean loss may be off, given each loss's ratio to it.

    It is a t interval of the mean's logarithm, since losses are skewed. Its jackknife error leaves
    out one group at a time, and its level has Bonferroni's correction.
    """
    units, weights = np.unique(units, return_inverse=True)[1], weights / weights.sum()
    shares, sums = np.bincount(units, weights), np.bincount(units, weights * (ratios - 1))
    error = np.linalg.norm(sums / np.maximum(1 - shares, 1e-9))
    freedom = max(1 / (shares @ shares) - 1, 1)
    return float(np.exp(min(error * stats.t.isf(0.025 / n_intervals, freedom), 50)))


class _Search:
    """A beam search for high losses, whose finds are taken out of the rows one after another.

    A rule is a range of one column's bins. The sums under all rules come from one count of the
    bins and one matrix product.
    """

    def __init__(self, table: Table, losses: Array, weights: Array) -> None:
        self.columns = promising_columns(table, losses, _MAX_SEARCHED_COLUMNS)
        self.bins = [cut(table, position, 20, 2 * _MAX_LEVELS) for position in self.columns]
        codes, rules, covers = [], [], []
        for column, (position, bins) in enumerate(zip(self.columns, self.bins, strict=True)):
            codes.append(bins.codes(read_column(table, position)))
            first = last = each = np.arange(len(bins))
            if isinstance(bins, Bands):
                first, last = (np.append(ends, each[-1]) for ends in np.triu_indices(each[-1]))
            rules.append(np.column_stack([np.full(len(first), column), first, last]))
            covers.append(sparse.csr_array((first[:, None] <= each) & (each <= last[:, None])))
        self.rules = np.concatenate(rules)
        """The column, the first bin and the last bin of each rule."""
        self._covers = sparse.block_diag(covers, format="csr", dtype=np.float64)
        self._starts = np.cumsum([0, *map(len, self.bins)])[:-1]
        self._codes = np.column_stack(codes) + self._starts
        # A range with two ends has more ways to fit noise, so it must do a little better.
        column, first, last = self.rules.T
        n_bins = np.array([len(bins) * isinstance(bins, Bands) for bins in self.bins])
        self._caution = 1 + 0.5 * ((first > 0) & (last < n_bins[column] - 2))
        self._losses, self._weights = losses, weights / weights.sum()
        self._is_left = np.ones(len(losses), dtype=bool)

    def take_worst(self) -> list[int]:
        """The one or two rules of the worst segment among the rows that are left, if any."""
        singles = self._merits(None)
        order = np.argsort(-singles, kind="stable")
        leaders = order[np.sort(np.unique(self.rules[order, 0], return_index=True)[1])][:_BEAM]
        merit, best = singles[order[0]], [order[0]]
        for rule in leaders:
            second = self._merits(rule)
            if second.max() > 0:  # The first rule is chosen again, now that there is a second.
                first = self._merits(second.argmax())
                if first.max() > merit:
                    merit, best = first.max(), [first.argmax(), second.argmax()]
        if merit <= 0:
            return []
        self._is_left &= ~np.all([self._meets(rule) for rule in best], axis=0)
        return sorted(map(int, best))

    def _meets(self, rule: Any) -> Array:
        column, first, last = self.rules[rule]
        codes = self._codes[:, column] - self._starts[column]
        return (first <= codes) & (codes <= last)

    def _merits(self, within: Any) -> Array:
        """How weak and how large each rule's rows are, among those that meet the rule `within`."""
        rows = np.flatnonzero(
            self._is_left if within is None else self._is_left & self._meets(within)
        )
        if len(rows) < _LEAST_SEARCHED_ROWS:
            return np.zeros(len(self.rules))
        codes, weights, losses = self._codes[rows].ravel(), self._weights[rows], self._losses[rows]
        mean = np.average(losses, weights=weights)
        spread = np.sqrt(np.average((losses - mean) ** 2, weights=weights))
        counts, shares, squares, totals = (
            self._covers @ np.bincount(codes, part.repeat(len(self.bins)), self._covers.shape[1])
            for part in (np.ones(len(rows)), weights, weights**2, weights * losses)
        )
        allowed = (counts >= _LEAST_SEARCHED_ROWS) & (counts < len(rows)) & (shares <= _MAX_SHARE)
        allowed &= shares * len(self._weights) >= 5  # Rows of almost no weight are no segment.
        shares = np.maximum(shares, 1e-150)
        means, errors = totals / shares, spread * np.sqrt(squares) / shares
        if within is not None:  # A second condition must make a clear difference.
            rest = np.sqrt(np.maximum(1 - shares / weights.sum(), 0))
            allowed &= means - mean > (2.5 + self._caution) * errors * rest
            allowed &= self.rules[:, 0] != self.rules[within, 0]
        # The square root of the share would give a z-score, which prefers large, mild segments.
        excess = means - self._caution * errors - self._weights @ self._losses
        return np.where(allowed, excess * np.cbrt(shares), 0)
