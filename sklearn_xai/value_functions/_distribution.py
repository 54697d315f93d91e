"""The joint distribution of a table's columns, from which absent ones are drawn.

It is a copula: each number becomes a score of the same rank, a `Mixture` is fitted to the scores
and the categories by EM, and a drawn score is turned back into a cell of the background.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.special import ndtri, softmax
from scipy.stats import qmc

from sklearn_xai._data.background import Background
from sklearn_xai._data.table import Table, level_column
from sklearn_xai._utils.types import Array
from sklearn_xai.value_functions._cells import Cells
from sklearn_xai.value_functions._mixture import Mixture, Ordering

_MAX_COLUMNS = 500
_MAX_COMBINATIONS = 128
_MAX_LATENT_CLASSES = 48
_GRID = 4096


class Distribution:
    """A `Mixture` of variables: a score for each numeric column, then the categorical columns,
    then whether a numeric one is missing.

    The classes are the combinations of categories, or latent where those are too many. Scores
    are standardised numbers for "gaussian". Otherwise they keep the numbers' ranks and have the
    mixture's own margins, so that a drawn score stands for a cell of the background.
    """

    def __init__(
        self,
        background: Background,
        method: str,
        categorical: Sequence[int],
        rng: np.random.Generator,
    ) -> None:
        table, self._weights = background.table, background.weights
        if table.n_columns > _MAX_COLUMNS:
            raise ValueError(
                f"X has {table.n_columns:,} columns, but their dependence can be modelled for "
                f"{_MAX_COLUMNS} at most. Select fewer, or use value_function='marginal'."
            )
        self.method, categorical = _choose(table, method, categorical)
        self.cells = Cells(background, categorical)
        cells, self.numeric = self.cells.background, np.flatnonzero(self.cells.is_numeric)
        has_gaps = np.isnan(cells[:, self.numeric]).any(axis=0) & (self.method == "mixed")
        self._gaps = self.numeric[has_gaps]
        self.columns = np.r_[self.numeric, list(self.cells.levels), self._gaps].astype(np.intp)
        """Each variable's column."""
        self._knots: list[tuple[Array, Array]] = []
        self._fit(rng)

    def encode(self, cells: Array) -> Array:
        """The variables (n, n_variables), with NaN where a row does not tell."""
        variables, q = cells[:, self.columns], len(self.numeric)
        if self._knots:
            for i, knots in enumerate(self._knots):
                variables[:, i] = np.interp(variables[:, i], *knots)
        else:
            variables[:, :q] -= self.cells.means[self.numeric]
            variables[:, :q] /= self.cells.scales[self.numeric]
        variables[:, cells.shape[1] :] = np.isnan(cells[:, self._gaps])
        return np.ascontiguousarray(variables)

    def numbers(self, variables: Array) -> Array:
        """The numeric columns that standardised scores stand for."""
        scores = variables[:, : len(self.numeric)]
        return scores * self.cells.scales[self.numeric] + self.cells.means[self.numeric]

    def source_rows(self, variables: Array) -> Array:
        """For each cell (n, n_columns), a background row that has the drawn value."""
        q, p = len(self.numeric), len(self.cells.is_numeric)
        found = np.zeros((len(variables), p), dtype=np.intp)
        if self._knots:
            places = np.clip((variables[:, :q] - self._lows) / self._steps + 0.5, 0, _GRID - 1)
            offsets = _GRID * np.arange(q)
            found[:, self.numeric] = self._by_score.take(places.astype(np.intp) + offsets)
        codes = variables[:, q:].astype(np.intp)
        rows = self._by_level[codes + self.mixture.starts[:-1]]
        found[:, self.columns[q:p]] = rows[:, : p - q]
        found[:, self._gaps] = np.where(codes[:, p - q :], rows[:, p - q :], found[:, self._gaps])
        return found

    def noise(self, n_draws: int, n_components: int, rng: np.random.Generator) -> Array:
        """Scrambled Sobol points for `Mixture.complete`, with the uniforms centred on zero."""
        points = qmc.Sobol(len(self.columns) + n_components, seed=rng)
        noise = points.random_base2((n_draws - 1).bit_length())[:n_draws] + (2**-31 - 0.5)
        q = len(self.numeric)
        noise[:, :q] = self.mixture.correlate(ndtri(0.5 + noise[:, :q]))
        return noise

    def _fit(self, rng: np.random.Generator) -> None:
        """Alternate between the mixture, its margins, and drawing the missing scores."""
        cells, q = self.cells.background, len(self.numeric)
        known = self.encode(cells)
        codes = known[:, q:].astype(np.intp)
        sizes = [len(levels) + 1 for levels in self.cells.levels.values()] + [2] * len(self._gaps)
        starts = np.cumsum([0, *sizes])
        places, rows = (codes + starts[:-1]).ravel(), np.arange(len(codes)).repeat(len(sizes))
        levels = sparse.csr_array((np.ones(len(rows)), (rows, places)), (len(codes), starts[-1]))
        self._by_level = np.zeros(starts[-1], dtype=np.intp)
        self._by_level[places] = rows

        shares, n_steps = _first_classes(codes, levels, rng)
        gappy = np.flatnonzero(np.isnan(known).any(axis=1))
        together = Ordering.of(np.zeros(len(self.columns), np.intp), np.zeros(1, bool))
        for turn in range(8 if len(gappy) else 1 if self.method == "gaussian" else 3):
            scores = np.nan_to_num(known[:, :q])
            if turn and len(gappy):
                noise, draws = self.noise(len(gappy), 1, rng), np.arange(len(gappy))
                completed = self.mixture.complete(together, known[gappy], noise, draws)
                scores[gappy] = completed[:, 0, :q]
            for step in range(1 + (n_steps if turn < 3 else 0)):
                shares = self.mixture.memberships(scores, levels) if step else shares
                mass = shares * self._weights[:, None]
                self.mixture: Mixture = Mixture.of(scores, levels, starts, mass)
            if self.method != "gaussian":
                self._match_margins()
                known = self.encode(cells)

    def _match_margins(self) -> None:
        q = len(self.numeric)
        self._knots, self._by_score = [], np.empty((q, _GRID), dtype=np.intp)
        self._lows, self._steps = np.empty(q), np.empty(q)
        for i, column in enumerate(self.cells.background.T[self.numeric]):
            rows = np.flatnonzero(~np.isnan(column))
            values, first, ranks = np.unique(column[rows], return_index=True, return_inverse=True)
            mass = np.bincount(ranks, self._weights[rows]) / self._weights[rows].sum()
            grid, below = self.mixture.cumulative(i, _GRID)
            self._knots.append((values, np.interp(mass.cumsum() - mass / 2, below, grid)))
            self._by_score[i] = rows[first[np.searchsorted(mass.cumsum()[:-1], below)]]
            self._lows[i], self._steps[i] = grid[0], grid[1] - grid[0]


def _choose(table: Table, method: str, given: Sequence[int]) -> tuple[str, list[int]]:
    """The method, and the categorical columns. Constant ones are, whatever the method."""
    columns = range(table.n_columns)
    counts = [level_column(table, j).replace([np.inf, -np.inf], np.nan).nunique() for j in columns]
    varying = [j for j in columns if counts[j] > 1]
    categorical = [j for j in varying if j in given or not table.is_numeric(j)]
    if method in ("gaussian", "copula") and categorical:
        raise ValueError(
            f"method={method!r} needs numbers, but {[table.names[j] for j in categorical]} are "
            "categorical. Use method='mixed' or 'auto'."
        )
    if method in ("auto", "mixed"):
        categorical += [j for j in varying if counts[j] == 2]
    if method == "auto":
        if categorical or not all(np.isfinite(table.numbers(j)).all() for j in varying):
            method = "mixed"
        elif all(_looks_normal(table.numbers(j)) for j in varying):
            method = "gaussian"
        else:
            method = "copula"
    return method, categorical + [j for j in columns if counts[j] < 2]


def _looks_normal(numbers: Array) -> bool:
    """Whether a normal probability plot is about as straight as a normal sample's."""
    quantiles = ndtri((np.arange(len(numbers)) + 0.5) / len(numbers))
    crookedness = 1 - np.corrcoef(np.sort(numbers), quantiles)[0, 1]
    return crookedness < 0.001 + 3 / len(numbers) and (numbers != numbers.round()).any()


def _first_classes(
    codes: Array, levels: sparse.csr_array, rng: np.random.Generator
) -> tuple[Array, int]:
    """Each row's share in each class, and how many steps of EM they need per turn."""
    combinations, classes = np.unique(codes, axis=0, return_inverse=True)
    if len(combinations) <= np.clip(len(codes) // 10, 4, _MAX_COMBINATIONS):
        return np.eye(len(combinations))[classes.ravel()], 0
    count = np.clip(len(codes) // 50, 2, _MAX_LATENT_CLASSES)
    seeds = levels[rng.choice(len(codes), count, replace=False)]
    return softmax(2 * (levels @ seeds.T).toarray(), axis=1), 12
