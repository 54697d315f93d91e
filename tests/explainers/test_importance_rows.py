"""The rows behind `feature_importances_`: they have what is rare, and stay out of pickles."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import sklearn_xai as xai


def rare_table(n_rows):
    """A common effect, a large flag, a small level among others, and a far tail."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4))
    X[:, 1] = np.arange(n_rows) < 20
    X[:, 2] = 2 * rng.integers(2, size=n_rows)
    X[20:25, 2] = 1
    return X


def terms(X):
    return np.column_stack([X[:, 0], 2000 * X[:, 1], X[:, 2] == 1, 500 * (X[:, 3] > 3.3)])


def total(X):
    return terms(X).sum(axis=1)


@pytest.mark.parametrize("n_rows", [8000, 70_000])
@pytest.mark.parametrize("seed", range(3))
def test_the_sample_gives_the_mean_over_all_rows(n_rows, seed):
    """A small background is enumerated, so that only the choice of rows is at stake."""
    X = rare_table(n_rows)
    weights = 1.0 + np.arange(n_rows) % 3
    explainer = xai.SHAPExplainer(total, max_background=100, random_state=seed)
    explainer.fit(X, sample_weight=weights)
    centre = explainer.background_weights_ @ terms(explainer.background_)
    expected = np.average(np.abs(terms(X) - centre), axis=0, weights=weights)
    assert_allclose(explainer.feature_importances_, expected, rtol=0.5)


@pytest.mark.parametrize("seed", range(2))
def test_sampled_values_give_rare_and_large_effects_their_importance(seed):
    X = rare_table(8000)
    expected = np.abs(terms(X) - terms(X).mean(axis=0)).mean(axis=0)
    found = xai.SHAPExplainer(total, random_state=seed).fit(X).feature_importances_
    assert_allclose(found, expected, rtol=0.2, atol=expected.max() / 2000)


@pytest.mark.parametrize(
    "kind",
    [
        xai.PartialDependence,
        xai.AccumulatedLocalEffects,
        xai.PermutationImportance,
        xai.ShapleyFlow,
    ],
)
def test_other_methods_find_the_flag(kind):
    importances = kind(total).fit(rare_table(30_000)).feature_importances_
    assert importances[1] > importances[0]
    assert importances[2] > 1e-5


def test_the_report_finds_the_flag():
    X = rare_table(8000)[:, :2]
    report = xai.ModelComparison({"m": LinearRegression()}, max_rows=60).fit(X, X @ [1, 2000])
    centre = report.background_.mean(axis=0)
    expected = np.abs(X - centre).mean(axis=0) * [1, 2000]
    assert_allclose(report.importances_["shap", "m"], expected, rtol=0.3)


@pytest.mark.parametrize(
    "make",
    [
        xai.SHAPExplainer,
        partial(xai.SHAPExplainer, value_function="tree_path"),
        partial(xai.LIMEExplainer, n_samples=100),
        xai.PermutationImportance,
        xai.GiniImportance,
        xai.PartialDependence,
        xai.AccumulatedLocalEffects,
        partial(xai.ShapleyFlow, graph=[(0, 1)]),
    ],
)
def test_a_pickle_has_the_importances_and_only_the_backgrounds_rows(make):
    X = np.random.default_rng(0).normal(size=(300, 3))
    tree = DecisionTreeRegressor(max_depth=3).fit(X, X.sum(axis=1))
    explainer = make(tree, max_background=10).fit(X)
    stored = pickle.dumps(explainer)
    assert sum(all(cell.tobytes() in stored for cell in row) for row in X) <= 10
    loaded = pickle.loads(stored)
    expected = make(tree, max_background=10).fit(X).feature_importances_
    assert_array_equal(loaded.feature_importances_, expected)
    assert loaded.explain(X[:0]).values.shape == (0, 3)


def test_copies_do_not_ask_the_model():
    calls = []
    explainer = xai.SHAPExplainer(lambda X: calls.append(1) or total(X)).fit(rare_table(300))
    calls.clear()
    twins = copy.copy(explainer), copy.deepcopy(explainer)
    assert not calls
    assert_array_equal(*(twin.feature_importances_ for twin in twins))
