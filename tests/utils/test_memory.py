"""What is refused, what stays sparse, and which rows a pickle holds."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

import sklearn_xai as xai
from tests.support.memory import peak_bytes, sparse_table


@pytest.mark.parametrize("model", [Ridge(), DecisionTreeRegressor(max_depth=3)], ids=repr)
@pytest.mark.parametrize(
    "kind", [xai.SHAPExplainer, xai.PermutationImportance, xai.PartialDependence]
)
def test_a_sparse_background_is_not_made_dense(kind, model):
    X, y = sparse_table(20_000, 200)
    explainer = kind(model.fit(X, y))
    explainer.fit(X[:50]).explain(X[:2])  # Loading the kernels takes memory too.
    assert peak_bytes(lambda: explainer.fit(X).explain(X[:2])) < 8 * np.prod(X.shape) / 3


def test_wide_importances_are_averaged_in_blocks():
    X, y = sparse_table(1000, 30_000)
    model = Ridge().fit(X, y)
    explainer = xai.SHAPExplainer(model).fit(X)
    assert peak_bytes(lambda: explainer.feature_importances_) < 8 * np.prod(X.shape) / 2
    some = X[:, :500].toarray()
    expected = np.abs((some - some.mean(axis=0)) * model.coef_[:500]).mean(axis=0)
    assert_allclose(explainer.feature_importances_[:500], expected, atol=1e-15)


def test_trees_that_use_many_sparse_columns_leave_the_background_sparse():
    X, y = sparse_table(50_000, 400)
    model = ExtraTreesRegressor(300, max_depth=1, max_features=1, random_state=0)
    explainer = xai.SHAPExplainer(model.fit(X[:2000], y[:2000]))
    explainer.fit(X[:2000]).explain(X[:2])
    n_used = np.count_nonzero(model.feature_importances_)
    assert peak_bytes(lambda: explainer.fit(X).explain(X[:2])) < 8 * X.shape[0] * n_used / 3
    assert explainer.background_.shape == X.shape


def test_enumerating_40_features_is_refused():
    X = np.random.default_rng(0).normal(size=(50, 40))
    with pytest.raises(ValueError, match=r"2\^40.*algorithm='auto'"):
        xai.SHAPExplainer(lambda rows: rows.prod(axis=1), algorithm="exact").fit(X)


@pytest.mark.parametrize(
    "kind",
    [
        xai.SHAPExplainer,
        xai.GiniImportance,
        xai.PermutationImportance,
        xai.PartialDependence,
        xai.AccumulatedLocalEffects,
    ],
)
def test_a_result_that_cannot_fit_is_refused_with_its_size(kind):
    X, y = sparse_table(100, 3000)
    explainer = kind(DecisionTreeRegressor(max_depth=2).fit(X, y)).fit(X)
    for method in (explainer.transform, explainer.explain):
        with pytest.raises(MemoryError, match=r"24 GB.*fewer rows"):
            method(sparse.csr_array((10**6, 3000)))


def test_the_environment_sets_the_limit(monkeypatch):
    X = np.random.default_rng(0).normal(size=(1000, 5))  # The result takes 40 kB.
    explainer = xai.SHAPExplainer(Ridge().fit(X, X[:, 0])).fit(X)
    monkeypatch.setenv("SKLEARN_XAI_MAX_RESULT_GB", "39e-6")
    with pytest.raises(MemoryError, match=r"4e-05 GB.*3.9e-05 GB.*SKLEARN_XAI_MAX_RESULT_GB"):
        explainer.transform(X)
    for setting in ("41e-6", "inf", ""):
        monkeypatch.setenv("SKLEARN_XAI_MAX_RESULT_GB", setting)
        assert explainer.transform(X).shape == X.shape
    for setting in ("16GB", "0", "nan"):
        monkeypatch.setenv("SKLEARN_XAI_MAX_RESULT_GB", setting)
        with pytest.raises(ValueError, match="must be a positive number of gigabytes"):
            explainer.transform(X)


@pytest.mark.parametrize(
    ("make", "most"),
    [
        (lambda tree: xai.SHAPExplainer(tree, value_function="tree_path"), 1000),
        (lambda tree: xai.SHAPExplainer(tree, max_background=50), 1050),
        (lambda tree: xai.GiniImportance(tree, max_background=50), 1050),
        (lambda tree: xai.LIMEExplainer(tree, max_background=50), 1050),
        (lambda tree: xai.PermutationImportance(tree, max_background=50), 1050),
        (lambda tree: xai.AccumulatedLocalEffects(tree, max_background=50), 1050),
        (lambda tree: xai.PartialDependence(tree, max_background=50), 1050 + 100 + 9),  # The grid.
        (xai.SHAPSelector, 0),
        (lambda tree: xai.BorutaSelector(tree, max_iter=2, keep_tentative=True), 0),
    ],
)
def test_a_pickle_holds_no_more_rows_than_documented(make, most):
    X = np.random.default_rng(0).normal(size=(3000, 2))
    data = pickle.dumps(make(DecisionTreeRegressor(max_depth=2)).fit(X, X[:, 0]))
    assert sum(value.tobytes() in data for value in X[:, 1]) <= most
