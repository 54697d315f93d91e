"""Random models, tables and parameters against the definitions.

Between them, these tests enter every tabular kernel. Run them with `NUMBA_BOUNDSCHECK=1` and an
empty `NUMBA_CACHE_DIR` to turn a read out of bounds into an error.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

import sklearn_xai as xai
from sklearn_xai import value_functions
from tests.support.oracles import marginal_worth, shapley_interactions, shapley_values

pytestmark = pytest.mark.usefixtures("tree_kernels")

SEEDS = pytest.mark.parametrize("seed", range(18))


@dataclass
class Case:
    rng: np.random.Generator
    model: Any
    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    rows: Any
    groups: list[list[int]]
    tolerance: float

    def fit(self, kind, **options):
        groups = {f"g{i}": group for i, group in enumerate(self.groups)}
        explainer = kind(self.model, feature_groups=groups, max_background=None, **options)
        return explainer.fit(self.X, self.y, sample_weight=self.weights)

    def predict(self, rows):
        if not hasattr(self.model, "predict_proba"):
            return self.model.predict(rows)
        probabilities = self.model.predict_proba(rows)
        return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities

    @property
    def method(self):
        return "predict_proba" if hasattr(self.model, "predict_proba") else "predict"

    def assert_close(self, found, expected):
        assert_allclose(found, expected, rtol=0, atol=self.tolerance)


def random_table(rng, n_rows, n_columns, missing):
    """Column 0 holds category codes; the others are continuous, tied, rare or constant."""
    X = rng.normal(size=(n_rows, n_columns))
    for column, kind in enumerate(np.arange(n_columns) % 4):
        values = X[:, column]
        X[:, column] = [values > 1, values, values.round(), np.zeros(n_rows)][kind]
    X[:, 0] = rng.integers(0, 40, n_rows)
    X[rng.random(X.shape) < missing] = np.nan
    return X


def random_model(rng, library, classifies):
    depth, count = int(rng.integers(1, 9)), int(rng.integers(1, 6))
    ending = "Classifier" if classifies else "Regressor"
    if library == "tree":
        return getattr(tree, "ExtraTree" + ending)(random_state=0)
    if library == "forest":
        return getattr(ensemble, "RandomForest" + ending)(count, max_depth=depth, random_state=0)
    if library == "histogram":
        kind = getattr(ensemble, "HistGradientBoosting" + ending)
        return kind(max_iter=count, min_samples_leaf=2, categorical_features=[0])
    module = pytest.importorskip(library)
    if library == "xgboost":
        return getattr(module, "XGB" + ending)(n_estimators=count, max_depth=depth, n_jobs=1)
    if library == "lightgbm":
        kind = getattr(module, "LGBM" + ending)
        return kind(n_estimators=count, min_child_samples=2, n_jobs=1, verbose=-1)
    quiet = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    return getattr(module, "CatBoost" + ending)(iterations=count, depth=depth, **quiet)


def random_case(seed):
    rng = np.random.default_rng(seed)
    library = ["tree", "forest", "histogram", "xgboost", "lightgbm", "catboost"][seed % 6]
    n_classes, n_columns = [0, 2, 3][seed // 6 % 3], int(rng.integers(1, 8))
    is_sparse = library in ("tree", "xgboost", "lightgbm") and rng.random() < 0.4
    missing = 0 if is_sparse else rng.choice([0, 0.15])
    X = random_table(rng, 150, n_columns, missing)
    y = np.sin(np.nan_to_num(X) @ rng.normal(size=n_columns)) + rng.normal(size=150) / 4
    y = y.argsort().argsort() * n_classes // 150 if n_classes else y
    # Counts around the kernels' lane widths, and values far from those of training.
    rows = random_table(rng, rng.choice([1, 7, 33, 65, 300]), n_columns, missing)
    rows[0, 1:], rows[-1, 0] = rng.choice([-1e20, 1e20], n_columns - 1), 1e6
    contain = sparse.csr_matrix if is_sparse else np.asarray
    model = random_model(rng, library, n_classes).fit(contain(X), y)
    n = rng.choice([2, 9, 64, 65])
    weights = rng.integers(1, 4, n).astype(float) if rng.random() < 0.5 else None
    owners = rng.integers(n_columns + 2, size=n_columns)
    groups = sorted(np.flatnonzero(owners == owner).tolist() for owner in set(owners))
    tolerance = 1e-5 if library == "xgboost" else 1e-9
    return Case(rng, model, contain(X[:n]), y[:n], weights, contain(rows), groups, tolerance)


@SEEDS
def test_shapley_values_and_interactions_equal_enumeration(seed):
    case = random_case(seed)
    explainer = case.fit(xai.SHAPExplainer, response_method=case.method)
    values, pairs = explainer.explain(case.rows).values, explainer.interactions(case.rows).values
    for i in {0, case.rows.shape[0] - 1}:
        worth = marginal_worth(case.predict, case.rows[[i]], case.X, case.groups, case.weights)
        case.assert_close(values[i], shapley_values(worth))
        case.assert_close(pairs[i], shapley_interactions(worth))


@SEEDS
@pytest.mark.parametrize("value_function", ["marginal", "tree_path"])
def test_one_row_gets_what_it_gets_among_many(seed, value_function):
    case = random_case(seed)
    explainer = case.fit(xai.SHAPExplainer, value_function=value_function)
    many = explainer.explain(case.rows[np.arange(2000) % case.rows.shape[0]])
    case.assert_close(explainer.explain(case.rows[:1]).values, many.values[:1])
    case.assert_close(explainer.interactions(case.rows[:1]).values.sum(axis=2), many.values[:1])


@SEEDS
def test_overwriting_methods_equal_overwrite_predict_average(seed):
    case = random_case(seed)
    dependence = case.fit(xai.PartialDependence).explain(case.rows).values
    redrawn = case.fit(xai.PermutationImportance, n_repeats=1).explain(case.rows).values
    worth = marginal_worth(case.predict, case.rows[:1], case.X, case.groups, case.weights)
    alone = 2 ** np.arange(len(case.groups))
    case.assert_close(redrawn[0], worth[-1] - worth[-1 - alone])
    brute = case.fit(xai.PartialDependence, algorithm="brute").explain(case.rows[:3]).values
    case.assert_close(dependence[:3], brute)


@SEEDS
def test_scores_and_curves_do_not_depend_on_the_algorithm(seed):
    case = random_case(seed)
    case.groups = [[column] for column in range(case.X.shape[1])]
    feature, options = len(case.groups) // 3, {"n_repeats": int(case.rng.integers(1, 10))}

    def found(algorithm):
        permutation = case.fit(xai.PermutationImportance, algorithm=algorithm, **options)
        curves = case.fit(xai.PartialDependence, algorithm=algorithm).curves(feature)
        effects = case.fit(xai.AccumulatedLocalEffects, algorithm=algorithm).transform(case.rows)
        return permutation.importances_, curves.average, curves.individual, effects

    for fast, brute in zip(found("auto"), found("brute"), strict=True):
        assert_allclose(fast, brute, rtol=1e-4, atol=10 * case.tolerance)


@SEEDS
def test_sampled_lime_is_within_its_errors_of_the_exact_one(seed):
    case = random_case(seed)
    case.groups = [[column] for column in range(case.X.shape[1])]
    rows = case.rows[:2]
    exact, sampled = (
        case.fit(xai.LIMEExplainer, response_method="raw", algorithm=algorithm).explain(rows)
        for algorithm in ("exact", "sampling")
    )
    assert (np.abs(exact.values - sampled.values) <= 6 * sampled.standard_errors + 1e-3).all()


@SEEDS
def test_gini_importances_are_shares_and_credit_only_used_columns(seed):
    case = random_case(seed)
    case.groups = [[column] for column in range(case.X.shape[1])]
    explainer = case.fit(xai.GiniImportance)
    assert explainer.feature_importances_.sum() == pytest.approx(1)
    values = explainer.explain(case.rows).values
    assert np.isfinite(values).all()
    assert not values[:, explainer.feature_importances_ == 0].any()
    if seed % 6 < 2:
        assert_allclose(explainer.feature_importances_, case.model.feature_importances_)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("model", [KernelRidge(kernel="rbf"), Ridge()], ids=["radial", "linear"])
def test_smooth_models_equal_enumeration(model, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(2, 40), rng.integers(1, 7)))
    model = clone(model).fit(X, rng.normal(size=(len(X), 1 + seed % 3)).squeeze())
    explainer, row = xai.SHAPExplainer(model).fit(X), 3 * X[:1]
    worth = marginal_worth(model.predict, row, X)
    assert_allclose(explainer.explain(row).values[0], shapley_values(worth), atol=1e-9)
    assert_allclose(explainer.interactions(row).values[0], shapley_interactions(worth), atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_conditional_values_add_up(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(30, 90), 2 + seed)).cumsum(axis=1)

    def model(rows):
        return np.sin(rows).prod(axis=1)

    explainer = xai.SHAPExplainer(model, value_function=value_functions.Conditional()).fit(X)
    explanation = explainer.explain(X[:3])
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), model(X[:3]))


@pytest.mark.parametrize("seed", range(4))
def test_a_continuous_surrogate_of_a_linear_function_is_faithful(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(20, 90), 1 + 3 * seed))
    slopes = rng.choice([-2, -1, 1, 2], X.shape[1])
    explainer = xai.LIMEExplainer(
        lambda rows: rows @ slopes, discretize=False, n_samples=int(rng.integers(1000, 2000))
    )
    assert (explainer.fit(X).explain(X[:3]).fidelity > 0.99).all()
