"""Trees on features that are encoded as many columns, against the model's own predictions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_xai import (
    AccumulatedLocalEffects,
    LIMEExplainer,
    PartialDependence,
    PermutationImportance,
)
from sklearn_xai._models.trees.perturbation.dependence import ForkedEnsemble

pytestmark = pytest.mark.usefixtures("tree_kernels")

RNG = np.random.default_rng(0)
LEVEL = np.append(np.arange(400), RNG.zipf(1.5, 300) % 400)
FRAME = pd.DataFrame({"zip": LEVEL.astype(str), "a": RNG.normal(size=700), "b": RNG.random(700)})
TARGET = RNG.normal(size=400)[LEVEL] * (1 + FRAME.a) + FRAME.b


def one_hot_model(is_sparse, *steps):
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=is_sparse), ["zip"]), remainder="passthrough"
    )
    forest = RandomForestRegressor(2, bootstrap=False, max_features=0.9, random_state=0)
    return make_pipeline(encoder, *steps, forest).fit(FRAME, TARGET)


@pytest.mark.parametrize("is_sparse", [True, False])
def test_hundreds_of_levels_equal_brute_force(is_sparse):
    model = one_hot_model(is_sparse, StandardScaler(with_mean=not is_sparse))

    def results(algorithm):
        options = {"algorithm": algorithm, "random_state": 0}
        permutation = PermutationImportance(model, max_background=None, **options)
        dependence = PartialDependence(model, max_background=20, **options).fit(FRAME)
        return [
            permutation.fit(FRAME, TARGET).feature_importances_,
            permutation.transform(FRAME[:3]),
            dependence.transform(FRAME[::9]),
            dependence.curves("zip", FRAME[:60]).individual,
            dependence.curves(("zip", "a"), FRAME[:5]).individual,
            AccumulatedLocalEffects(model, **options).fit(FRAME).transform(FRAME[:50]),
        ]

    for found, expected in zip(results("auto"), results("brute"), strict=True):
        assert_allclose(found, expected, atol=1e-10)


def test_exact_lime_ignores_whether_the_levels_are_sparse():
    model = one_hot_model(True)
    dense = make_pipeline(one_hot_model(False)[0], model[-1])
    found, expected = (
        LIMEExplainer(one, algorithm="exact").fit(FRAME).transform(FRAME[:9])
        for one in (model, dense)
    )
    assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("max_runs", [2**24, 500])
@pytest.mark.parametrize("density", [0.05, 0.6])
@pytest.mark.parametrize("library", ["scikit-learn", "xgboost"])
def test_a_wide_group_of_numbers(library, density, max_runs, monkeypatch):
    """A row has several values in the group. XGBoost takes a value that is not stored as NaN."""
    monkeypatch.setattr(ForkedEnsemble._blocks_of_runs, "__defaults__", (max_runs,))
    rng = np.random.default_rng(1)
    X = (rng.normal(size=(200, 42)) * (rng.random((200, 42)) < density)).round(1)
    X[:, 40:] = rng.normal(size=(200, 2))
    y = np.sin(X).sum(axis=1) * X[:, 40]
    if library == "xgboost":
        model = pytest.importorskip("xgboost").XGBRegressor(n_estimators=5, max_depth=12, n_jobs=1)
        X = sparse.csr_array(X)
    else:
        model = RandomForestRegressor(3, random_state=0)
        X[rng.random(X.shape) < 0.01] = np.nan
    model.fit(X, y)
    options = {"feature_groups": {"wide": list(range(40))}, "max_background": None}
    for kind in (PermutationImportance, PartialDependence):
        auto, brute = (kind(model, algorithm=a, **options).fit(X) for a in ("auto", "brute"))
        assert auto.algorithm_ == "tree"
        assert_allclose(auto.transform(X[:100]), brute.transform(X[:100]), atol=1e-5)
