"""The routes through a model's structure give what asking the model gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    BaggingRegressor,
    GradientBoostingClassifier,
    RandomForestRegressor,
    VotingRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeRegressor

from sklearn_xai import AccumulatedLocalEffects, PartialDependence, PermutationImportance
from tests.support.tree_models import TREE_CASES
from tests.support.tree_tables import categorical_rows, make_target

N_ROWS = 40


def results(model, X, algorithm, y=None, **options):
    options |= {"algorithm": algorithm}
    weights = 1 + np.arange(X.shape[0]) % 3
    dependence = PartialDependence(model, grid_resolution=7, **options).fit(X, None, weights)
    shuffled = PermutationImportance(model, n_repeats=9, **options).fit(X, y, weights)
    local = AccumulatedLocalEffects(model, grid_resolution=5, **options).fit(X, None, weights)
    found = {type(one).__name__: one.transform(X) for one in (dependence, shuffled, local)}
    for feature in (0, 2, (2, 1)):
        curves = dependence.curves(feature)
        found |= {f"mean {feature}": curves.average, f"each {feature}": curves.individual}
    if y is not None:
        found["scores"] = shuffled.importances_
    return dependence.algorithm_, found


def assert_routes_agree(model, X, tolerance, **options):
    route, fast = results(model, X, "auto", **options)
    _, slow = results(model, X, "brute", **options)
    size = max(np.abs(slow["each 0"]).max(), 1)
    for name in slow:
        assert_allclose(fast[name], slow[name], rtol=0, atol=tolerance * size, err_msg=name)
    return route


@pytest.mark.parametrize("case", TREE_CASES)
def test_routes_agree_on_every_kind_of_tree_model(case):
    model, X = TREE_CASES[case]()
    assert_routes_agree(model, X[:N_ROWS], 1e-5 if "xgboost" in case else 1e-8)


def _encoded(model):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer(
        (OneHotEncoder(), ["c"]), (SplineTransformer(), ["a"]), (numbers, ["b b", "d"])
    )
    return make_pipeline(columns, model)


FOREST = RandomForestRegressor(4, random_state=0)


@pytest.mark.parametrize("groups", [None, {"both": ["c", "d"]}], ids=["plain", "grouped"])
@pytest.mark.parametrize(
    ("model", "target", "method", "route"),
    [
        (FOREST, "two_reals", "auto", "tree"),
        (GradientBoostingClassifier(n_estimators=4), "words", "auto", "tree"),
        (GradientBoostingClassifier(n_estimators=4), "binary", "raw", "tree"),
        (BaggingRegressor(Ridge(), 3, max_features=0.5, random_state=0), "real", "auto", "linear"),
        (Ridge(), "two_reals", "auto", "linear"),
        (LogisticRegression(), "three", "raw", "linear"),
        (VotingRegressor([("a", FOREST), ("b", Ridge())]), "real", "auto", "linear + tree"),
        (SVR(), "real", "auto", "product_kernel"),
        (SVC(), "binary", "auto", "product_kernel"),
        (KernelRidge(kernel="rbf"), "two_reals", "auto", "product_kernel"),
    ],
)
def test_routes_agree_behind_column_wise_steps(model, target, method, route, groups):
    X, _, signal = categorical_rows("strings")
    X.loc[::7, "d"] = np.nan
    y = make_target(target, signal)
    model = _encoded(model).fit(X, y)
    options = {"y": y[:N_ROWS], "response_method": method, "feature_groups": groups}
    assert assert_routes_agree(model, X[:N_ROWS], 1e-9, **options) == route


@pytest.mark.parametrize("seed", range(6))
def test_routes_agree_on_deep_trees_across_blocks_of_rows(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(int(rng.integers(257, 330)), 3 + seed)).round(seed % 3)
    X[rng.random(X.shape) < 0.1] = np.nan
    y = rng.normal(size=len(X))
    model = DecisionTreeRegressor(splitter="random", random_state=seed).fit(X, y)
    groups = {"ends": [0, -1]} if seed % 2 else None
    assert assert_routes_agree(model, X, 1e-9, y=y, feature_groups=groups) == "tree"
