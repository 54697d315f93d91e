"""The algorithms of a parsed model give what asking the model gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import (
    BaggingRegressor,
    GradientBoostingClassifier,
    RandomForestRegressor,
    VotingRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeRegressor

from sklearn_xai import AccumulatedLocalEffects, PartialDependence, PermutationImportance
from sklearn_xai._models.rbf import KernelExpansion
from tests.support.tree_models import TREE_CASES
from tests.support.tree_tables import categorical_rows, make_target
from tests.support.versions import need_scikit_learn

N_ROWS = 40
pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.usefixtures("tree_kernels"),
]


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


def assert_algorithms_agree(model, X, tolerance, **options):
    algorithm, fast = results(model, X, "auto", **options)
    _, slow = results(model, X, "brute", **options)
    size = max(np.abs(slow["each 0"]).max(), 1)
    for name in slow:
        assert_allclose(fast[name], slow[name], rtol=0, atol=tolerance * size, err_msg=name)
    return algorithm


@pytest.mark.parametrize("case", TREE_CASES)
def test_algorithms_agree_on_every_kind_of_tree_model(case):
    model, X = TREE_CASES[case]()
    assert_algorithms_agree(model, X[:N_ROWS], 1e-5 if "xgboost" in case else 1e-8)


def _encoded(model):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer(
        (OneHotEncoder(), ["c"]), (SplineTransformer(), ["a"]), (numbers, ["b b", "d"])
    )
    return make_pipeline(columns, model)


FOREST = RandomForestRegressor(4, random_state=0)
QDA = QuadraticDiscriminantAnalysis(reg_param=0.1)


def _mlp(kind, *widths, **options):
    return kind(hidden_layer_sizes=widths, max_iter=5, random_state=0, **options)


@pytest.mark.parametrize("groups", [None, {"both": ["c", "d"]}], ids=["plain", "grouped"])
@pytest.mark.parametrize(
    ("model", "target", "method", "algorithm"),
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
        (_mlp(MLPRegressor, 9), "real", "auto", "layers"),
        (_mlp(MLPRegressor, 9, 17, 5, activation="logistic"), "two_reals", "auto", "layers"),
        (_mlp(MLPRegressor, 300, 300), "positive", "auto", "layers"),
        (_mlp(MLPClassifier, 9, 16, activation="tanh"), "binary", "auto", "layers"),
        (_mlp(MLPClassifier, 9, 4, activation="identity"), "words", "auto", "layers"),
        (_mlp(MLPClassifier, 9), "labels", "auto", "layers"),
        (_mlp(MLPClassifier), "binary", "auto", "linear"),
        (QDA, "three", "auto", "quadratic"),
        (QDA, "three", "raw", "quadratic"),
        (QDA, "binary", "raw", "quadratic"),
    ],
)
def test_algorithms_agree_behind_column_wise_steps(model, target, method, algorithm, groups):
    X, _, signal = categorical_rows("strings")
    X.loc[::7, "d"] = np.nan
    y = make_target(target, signal)
    if target == "positive":
        need_scikit_learn("1.7", "A network with the Poisson loss")
        model.set_params(loss="poisson")
    model = _encoded(model).fit(X, y)
    options = {"y": y[:N_ROWS], "response_method": method, "feature_groups": groups}
    assert assert_algorithms_agree(model, X[:N_ROWS], 1e-9, **options) == algorithm


def _counts(n_rows, n_columns=8):
    rng = np.random.default_rng(0)
    X = rng.poisson(0.7, size=(n_rows, n_columns)).astype(float)
    return X, (X[:, :3].sum(axis=1) + rng.normal(size=n_rows)).clip(1, 3).round().astype(int)


@pytest.mark.parametrize("groups", [None, {"most": [1, 3, 4, 5, 7]}], ids=["plain", "grouped"])
@pytest.mark.parametrize(
    ("model", "container", "options", "algorithm"),
    [
        (GaussianNB(), np.array, {}, "linear"),
        (GaussianNB(), np.asfortranarray, {"output": 2}, "linear"),
        (MultinomialNB(), sparse.csr_array, {}, "linear"),
        (QDA, np.array, {"output": 2, "response_method": "raw"}, "quadratic"),
        (_mlp(MLPClassifier, 9), sparse.csr_array, {}, "layers"),
        (_mlp(MLPRegressor, 9, 9), sparse.csr_matrix, {}, "layers"),
    ],
)
def test_algorithms_agree_on_counts(model, container, options, algorithm, groups):
    X, y = _counts(120)
    model, options = clone(model).fit(container(X), y), options | {"feature_groups": groups}
    found = assert_algorithms_agree(model, container(X[:N_ROWS]), 1e-9, y=y[:N_ROWS], **options)
    assert found == algorithm


@pytest.mark.parametrize("model", [_mlp(MLPClassifier, 9), QDA, GaussianNB(), SVC()])
def test_algorithms_agree_on_a_column_that_a_pipeline_drops(model):
    X, y = _counts(120, 4)
    model = make_pipeline(make_column_transformer(("passthrough", [1, 2, 3])), clone(model))
    algorithm = assert_algorithms_agree(model.fit(X, y > 1), X[:N_ROWS], 1e-9, y=y[:N_ROWS] > 1)
    assert algorithm != "brute"


@pytest.mark.parametrize("model", [_mlp(MLPRegressor, 700, 8), QDA], ids=["layers", "quadratic"])
def test_algorithms_agree_across_blocks_of_rows(model):
    X, y = _counts(1600, 30)
    model, found = clone(model).fit(X, y), []
    for algorithm in ("auto", "brute"):
        options = {"algorithm": algorithm, "feature_groups": {"rest": list(range(1, 30))}}
        shuffled = PermutationImportance(model, n_repeats=2, **options).fit(X, y)
        curves = PartialDependence(model, **options).fit(X).curves(0, X, grid=[0, 3])
        found.append(np.append(shuffled.importances_, curves.individual))
    assert_allclose(*found, atol=1e-9)


@pytest.mark.parametrize(
    ("model", "container"),
    [
        (GaussianNB(), np.array),
        (QDA, np.array),
        (MultinomialNB(), sparse.csr_array),
        (LogisticRegression(), np.array),
        (_mlp(MLPClassifier, 9), sparse.csr_array),
        (_mlp(MLPClassifier, 9, activation="tanh"), np.array),
        (SVR(), np.array),
    ],
)
def test_an_extreme_value_leaves_no_trace_once_it_is_overwritten(model, container):
    X, y = _counts(120, 4)
    model, X, y = clone(model).fit(X, y), X[:N_ROWS], y[:N_ROWS]
    X[[3, 8], [0, 2]] = 1e18
    assert assert_algorithms_agree(model, container(X), 1e-9, y=y) != "brute"
    fast, slow = (
        PartialDependence(model, algorithm=algorithm).fit(container(X)).curves(0, grid=[1, 1e18])
        for algorithm in ("auto", "brute")
    )
    assert_allclose(fast.individual[:, 0], slow.individual[:, 0], atol=1e-9)


def test_a_single_precision_network_agrees_to_its_own_precision():
    X, y = _counts(N_ROWS)
    X = X.astype(np.float32)
    assert assert_algorithms_agree(_mlp(MLPRegressor, 9, 9).fit(X, y), X, 1e-5, y=y) == "layers"


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_models_that_cannot_be_written_out_faithfully_are_asked():
    class Changed(GaussianNB):
        def _joint_log_likelihood(self, X):
            return super()._joint_log_likelihood(X) * np.where(X[:, :1] > 50, 2, 1)

    X, y = _counts(N_ROWS)
    narrow = np.column_stack([X, y == 1])  # Constant within each class.
    for model, rows in [(Changed(), X), (GaussianNB(), narrow), (GaussianNB(priors=[0, 1, 0]), X)]:
        assert PartialDependence(model).fit(rows, y).algorithm_ == "brute"
    thin = QuadraticDiscriminantAnalysis(reg_param=1e-14, tol=0)
    assert PartialDependence(thin).fit(narrow, y).algorithm_ == "brute"


@pytest.mark.parametrize("seed", range(6))
def test_algorithms_agree_on_deep_trees_across_blocks_of_rows(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(int(rng.integers(257, 330)), 3 + seed)).round(seed % 3)
    X[rng.random(X.shape) < 0.1] = np.nan
    y = rng.normal(size=len(X))
    model = DecisionTreeRegressor(splitter="random", random_state=seed).fit(X, y)
    groups = {"ends": [0, -1]} if seed % 2 else None
    assert assert_algorithms_agree(model, X, 1e-9, y=y, feature_groups=groups) == "tree"


@pytest.mark.parametrize("spread", [0, 3, 1e5])
def test_a_kernel_machine_keeps_its_digits_far_from_the_origin(spread):
    rng = np.random.default_rng(0)
    X = 1e6 + rng.normal(size=(60, 4)) + spread * rng.choice([-1, 1], size=(60, 1))
    centres, coefficients = X[:40], rng.normal(size=(40, 1))
    expected = np.exp(-0.5 * np.square(X[:, None] - centres).sum(axis=2)) @ coefficients
    machine = KernelExpansion(centres, coefficients, np.zeros(1), 0.5)
    assert_allclose(machine.predict(X), expected, rtol=0, atol=1e-12)
