"""Linear models and GLMs.

The margin is a sum with one term for each column. So a column's Shapley value is its coefficient
times its distance from the background's mean, and a perturbation changes only its own terms.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_xai._data.table import Table
from sklearn_xai._models import links
from sklearn_xai._models.component import Component, MixedRows
from sklearn_xai._models.expansion import expand
from sklearn_xai._models.lineage import Place
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.polynomial import MAX_DENSE_COLUMNS, Polynomial
from sklearn_xai._models.reader import Reader, columns_by_group, dense, partial_product
from sklearn_xai._models.registry import register_model
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._utils.batches import BATCH_CELLS, TASK_CELLS, batch_size, batches
from sklearn_xai._utils.compile import kernel
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array, Rows
from sklearn_xai.exceptions import UnsupportedModelError

_MODELS = """ARDRegression BayesianRidge CCA ElasticNet ElasticNetCV GammaRegressor HuberRegressor
Lars LassoCV LinearDiscriminantAnalysis LinearRegression LinearSVC LinearSVR LogisticRegression
MultiTaskElasticNetCV MultiTaskLassoCV NuSVC NuSVR OrthogonalMatchingPursuit
OrthogonalMatchingPursuitCV PLSCanonical PLSRegression PassiveAggressiveClassifier
PassiveAggressiveRegressor Perceptron PoissonRegressor QuantileRegressor Ridge RidgeCV
RidgeClassifier RidgeClassifierCV SGDClassifier SGDRegressor SVC SVR TheilSenRegressor
TweedieRegressor"""


@dataclass(frozen=True)
class Linear(Component):
    """`rows @ coefficients + intercept`."""

    coefficients: Array
    """(n_columns, n_outputs)."""
    intercept: Array

    name = "linear"
    is_quick = True

    @property
    def n_outputs(self) -> int:  # type: ignore[override]
        return len(self.intercept)

    def predict(self, rows: Rows) -> Array:
        return rows @ self.coefficients + self.intercept

    def offers(self, operation: str) -> bool:
        is_wide = len(self.coefficients) > MAX_DENSE_COLUMNS
        return super().offers(operation) and not (operation == "mixed_rows" and is_wide)

    def take_outputs(self, outputs: Array) -> "Linear":
        coefficients = self.coefficients[:, outputs]
        return replace(self, coefficients=coefficients, intercept=self.intercept[outputs])

    def background_size(self, sources: Array) -> float:
        return np.inf

    def shapley_solver(self, group_of: Array, background: Rows, weights: Array) -> "_Centred":
        blocks = batches(len(weights), batch_size(len(group_of), BATCH_CELLS, least=64))
        mean = sum(weights[block] @ background[block] for block in blocks)
        return _Centred(self, group_of, np.asarray(mean))

    def background_means(
        self, group_of: Array, n_groups: int, background: Rows, weights: Array
    ) -> "_Centred":
        return replace(self.shapley_solver(group_of, background, weights), n_groups=n_groups)

    def mixed_rows(self, pool: Table, group_of: Array) -> MixedRows:
        fits = len(pool) <= batch_size((group_of.max() + 2) * self.n_outputs)
        return _MixedTerms(self, pool, group_of) if fits else MixedRows(self, pool, group_of)

    def group_terms(self, group_of: Array, n_groups: int, rows: Rows) -> Array:
        """What each group adds to each row's outputs, (n_rows, n_outputs, n_groups)."""
        terms = np.empty((rows.shape[0], self.n_outputs, n_groups))
        places = np.arange(len(group_of)), group_of
        for k, coefficients in enumerate(self.coefficients.T):
            sums = sparse.csr_array((coefficients, places), (len(group_of), n_groups))
            terms[:, k] = dense(rows @ sums)
        return terms

    def grid_predictor(self, grid: Rows, group_of: Array) -> Callable[[Rows], Array]:
        of_grid = partial_product(grid, self.coefficients, group_of == 0)
        return partial(self._curves, of_grid, group_of != 0)

    def predict_permuted(
        self, rows: Rows, predictions: Array, group_of: Array, replacements: Array
    ) -> Array:
        changes = np.empty((*replacements.shape, self.n_outputs))
        for group, (columns, values) in enumerate(columns_by_group(rows, group_of, len(changes))):
            effect = values.dot(self.coefficients[columns])
            np.subtract(effect.take(replacements[group], axis=0), effect, out=changes[group])
        return self._add_changes(changes, rows, predictions, group_of, replacements)

    def _curves(self, of_grid: Array, is_kept: Array, rows: Rows) -> Array:
        rest = partial_product(rows, self.coefficients, is_kept) + self.intercept
        by_output = np.add(rest.T[:, :, None], of_grid.T[:, None], order="C")  # Long rows.
        return by_output.transpose(1, 2, 0)


@dataclass(frozen=True)
class _Centred:
    """A linear component's terms, measured from the background's mean row."""

    linear: Linear
    group_of: Array
    mean: Array
    n_groups: int = 0

    def add_to(self, out: Array, rows: Rows, workers: Workers) -> None:
        # Nothing interacts, so of an interaction matrix only the diagonal is filled.
        cells = self.group_of * (out.shape[1] + 1 if out.ndim == 4 else 1)
        out, coefficients = out.reshape(len(out), -1, out.shape[-1]), self.linear.coefficients
        is_plain = out.shape[1:] == (len(cells), 1) and (cells == np.arange(len(cells))).all()
        for block in batches(len(out), batch_size(len(cells), TASK_CELLS)):
            numbers = dense(rows[block])
            if is_plain:
                _set_terms(numbers, self.mean, coefficients[:, 0], out[block].squeeze(2))
            else:
                _add_terms(numbers, self.mean, coefficients, cells, out[block])

    def dependence(self, rows: Rows, group: int, workers: Workers) -> Array:
        is_own, coefficients = self.group_of == group, self.linear.coefficients
        rest = self.mean[~is_own] @ coefficients[~is_own] + self.linear.intercept
        return partial_product(rows, coefficients, is_own) + rest

    def redrawn_change(self, rows: Rows) -> Array:
        terms = partial(self.linear.group_terms, self.group_of, self.n_groups)
        return (terms(self.mean[None]) - terms(rows)).swapaxes(1, 2)


class _MixedTerms(MixedRows):
    """Each pool row's terms are summed by group once, so that no mixed row is built."""

    def __init__(self, linear: Linear, pool: Table, group_of: Array) -> None:
        # The columns that never change make one more group, which also takes the intercept.
        n_groups = group_of.max() + 1
        places = np.where(group_of < 0, n_groups, group_of)
        self.terms = linear.group_terms(places, n_groups + 1, pool.native)
        self.terms[..., -1] += linear.intercept

    def codes(self) -> tuple[Array, Array]:
        n_rows, n_outputs, n_places = self.terms.shape
        groups = np.tile(np.append(np.arange(n_places - 1), -1), n_outputs)
        return self.terms.reshape(n_rows, -1).view(np.int64), groups

    def predict(self, first: Array, second: Array, from_first: Array) -> Array:
        out = np.empty((len(first), self.terms.shape[1]))
        _mix_terms(self.terms, first, second, np.ascontiguousarray(from_first), out)
        return out


@kernel
def _mix_terms(terms: Array, first: Array, second: Array, from_first: Array, out: Array) -> None:
    """`terms` is (pool rows, outputs, groups + 1), and its last group is always from `first`."""
    n_groups = terms.shape[2] - 1
    for row in range(len(out)):
        is_first = from_first[row]
        for k in range(out.shape[1]):
            own, other = terms[first[row], k], terms[second[row], k]
            total = own[n_groups]
            for group in range(n_groups):
                total += own[group] * is_first[group] + other[group] * (not is_first[group])
            out[row, k] = total


@kernel
def _add_terms(rows: Array, mean: Array, coefficients: Array, cells: Array, out: Array) -> None:
    """`out` is (rows, cells, outputs). A skipped column has a negative cell."""
    for row in range(len(rows)):
        for column in range(len(mean)):
            if cells[column] >= 0:
                gap, terms = rows[row, column] - mean[column], out[row, cells[column]]
                for k in range(len(terms)):
                    terms[k] += gap * coefficients[column, k]


@kernel
def _set_terms(rows: Array, mean: Array, coefficients: Array, out: Array) -> None:
    """The same for one output and one column in each group, in a loop that compiles to SIMD."""
    for row in range(len(rows)):
        for column in range(len(mean)):
            out[row, column] = (rows[row, column] - mean[column]) * coefficients[column]


class LinearReader(Reader):
    """Any of scikit-learn's models that has `coef_`."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        family = {kind.__name__ for kind in type(model).__mro__}
        is_logistic = getattr(model, "loss", "log_loss") == "log_loss" and hasattr(
            model, "predict_log_proba"
        )
        if "TweedieRegressor" in family:
            has_log_link = model.link == "log" or (model.link == "auto" and model.power > 0)
        else:
            has_log_link = bool(family & {"PoissonRegressor", "GammaRegressor"})
        if has_log_link:
            self.scale, self.link = "log of prediction", np.exp
        elif is_logistic and not hasattr(model, "kernel"):
            several = links.NormalizedSigmoids() if "SGDClassifier" in family else links.Softmax()
            self.scale = "log-odds"
            self.link = links.BothClasses(links.Sigmoid()) if len(model.classes_) == 2 else several
        elif hasattr(model, "classes_"):
            self.scale = "decision function"

    def margin(self, X: Rows) -> Array:
        return np.log(self.model.predict(X)) if self.link is np.exp else super().margin(X)

    def read(self) -> Linear:
        coefficients = np.atleast_2d(dense(self.model.coef_)).T.copy()
        origin = np.zeros((1, len(coefficients)))
        if hasattr(self.model, "feature_names_in_"):
            import pandas as pd

            origin = pd.DataFrame(origin, columns=self.model.feature_names_in_)
        return Linear(coefficients, dense(self.margin(origin)).reshape(-1))

    def parse(self, method: str, n_columns: int) -> ParsedModel:
        if method == "predict_proba" and self.link is None:
            raise UnsupportedModelError(
                "its predict_proba is not additive, although its 'raw' output is"
            )
        return super().parse(method, n_columns)

    def absorb(self, steps: list[Any], method: str, n_columns: int) -> ParsedModel:
        linear = self.read()
        expansion = expand(steps, Place.current(n_columns), linear.coefficients)
        terms, sources = expansion.polynomial, expansion.sources
        polynomial = replace(terms, intercept=terms.intercept + linear.intercept)
        return replace(
            self.parse(method, len(linear.coefficients)),
            encoder=Chain(expansion.steps, self.encode),
            sources=sources,
            component=simplest_form(polynomial, len(sources)),
            is_single_precision=True,  # The steps compute in float32 if their input is that.
        )


def simplest_form(polynomial: Polynomial, n_columns: int) -> Component:
    """A polynomial of so many columns, as a linear component if it has no products."""
    n_terms, n_factors = polynomial.columns.shape
    if n_factors > 1:
        if n_terms > batch_size(2**n_factors * polynomial.n_outputs):
            raise UnsupportedModelError(f"it has too many products of up to {n_factors} columns")
        return polynomial
    coefficients = np.zeros((n_columns + 1, polynomial.n_outputs))  # Constant terms come last.
    np.add.at(coefficients, polynomial.columns[:, 0], polynomial.coefficients)
    return Linear(coefficients[:-1], polynomial.intercept + coefficients[-1])


def _find_reader(model: Any) -> LinearReader | None:
    # A multiclass SVC has coefficients for pairs of classes, and lets them vote.
    votes = hasattr(model, "decision_function_shape") and len(getattr(model, "classes_", ())) > 2
    predicts = hasattr(model, "decision_function") == hasattr(model, "classes_")
    return LinearReader(model) if hasattr(model, "coef_") and predicts and not votes else None


for _name in _MODELS.split():
    register_model(f"sklearn.{_name}", _find_reader)
