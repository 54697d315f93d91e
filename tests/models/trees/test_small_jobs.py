"""Small jobs build and predict their rows, which spares compiling the kernels for large ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestRegressor

from sklearn_xai import AccumulatedLocalEffects, PartialDependence
from sklearn_xai._models.trees import component
from tests.support.tree_models import TREE_CASES


def perturb(model, X):
    weights = 1 + np.arange(X.shape[0]) % 3
    dependence = PartialDependence(model).fit(X, None, weights).transform(X)
    return dependence, AccumulatedLocalEffects(model).fit(X).transform(X)


@pytest.mark.parametrize("case", TREE_CASES)
def test_small_jobs_give_what_the_kernels_give(case, request):
    model, X = TREE_CASES[case]()
    dependence, effects = perturb(model, X[:40])
    request.getfixturevalue("tree_kernels")
    expected = perturb(model, X[:40])
    assert_allclose(dependence, expected[0], rtol=0, atol=1e-11)
    assert_array_equal(effects, expected[1])


@pytest.mark.parametrize("kernels", ["permuted_changes", "ForkedEnsemble"])
def test_only_large_jobs_need_the_kernels(kernels, monkeypatch):
    X = np.random.default_rng(0).normal(size=(10_000, 6))
    model = RandomForestRegressor(20, max_depth=4, random_state=0).fit(X[:200], X[:200, 0])
    monkeypatch.delattr(component, kernels)
    perturb(model, X[:50])
    with pytest.raises(NameError, match=kernels):
        perturb(model, X)
