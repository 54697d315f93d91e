"""LIME on sparse and wide tables."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

from sklearn_xai import LIMEExplainer
from tests.support.memory import peak_bytes, sparse_table


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"algorithm": "sampling"},
        {"discretize": False},
        {"feature_groups": {"pair": [1, 3]}, "algorithm": "sampling"},
        {"categorical_features": [2]},
    ],
    ids=str,
)
def test_a_sparse_table_is_explained_as_its_dense_twin(params, is_weighted):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 6)).round(1) * (rng.random((300, 6)) < [1, 0.6, 0.3, 0.05, 0, 0.004])
    X[:, 0] += 10
    model = DecisionTreeRegressor(max_depth=6).fit(X, X.sum(axis=1) + X[:, 1] * X[:, 2])
    mass = rng.integers(0, 4, 280) if is_weighted else None
    rows = np.vstack([X[275:], np.zeros(6), np.ones(6)])
    dense, found = (
        LIMEExplainer(model, n_samples=500, **params)
        .fit(container(X[:280]), sample_weight=mass)
        .explain(container(rows))
        for container in (np.array, sparse.csr_array)
    )
    assert_array_equal(found.conditions, dense.conditions)
    for field in ("values", "base_values", "fidelity"):
        assert_allclose(getattr(found, field), getattr(dense, field), atol=1e-8)


def test_a_sparse_table_of_booleans_is_explained_as_its_dense_twin():
    X = np.random.default_rng(0).random((200, 4)) < 0.1
    model = DecisionTreeRegressor().fit(X, X @ np.arange(4.0))
    dense, found = (
        LIMEExplainer(model).fit(container(X)).explain(container(X[:2]))
        for container in (np.array, sparse.csr_array)
    )
    assert_array_equal(found.conditions, dense.conditions)
    assert_allclose(found.values, dense.values, atol=1e-9)


@pytest.mark.parametrize("kind", ["linear", "tree", "function"])
def test_a_sparse_background_is_not_made_dense(kind):
    X, y = sparse_table(30_000, 300)
    model = (DecisionTreeRegressor(max_depth=3) if kind == "tree" else Ridge()).fit(X, y)
    model = model.predict if kind == "function" else model
    lime = LIMEExplainer(model, n_samples=500, max_background=None)
    lime.fit(X[:50]).explain(X[:1])  # Loading the kernels takes memory too.
    assert peak_bytes(lambda: lime.fit(X).explain(X[:1])) < 8 * np.prod(X.shape) / 4


def test_too_many_features_are_refused_before_any_work():
    X, y = sparse_table(200, 20_000)
    lime = LIMEExplainer(Ridge().fit(X, y), max_features=5)

    def refused():
        with pytest.raises(ValueError, match=r"20,000 features takes 400,000,000.*feature_groups"):
            lime.fit(X)

    assert peak_bytes(refused) < 10e6
