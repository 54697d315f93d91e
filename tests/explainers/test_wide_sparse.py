"""The perturbing methods and Gini importance never make a wide sparse table dense."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor

import sklearn_xai as xai
from tests.support.memory import peak_bytes, sparse_table

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = sparse_table(2000, 30_000, per_row=9)[0]
WEIGHTS = RNG.normal(size=X.shape[1])
Y = X @ WEIGHTS
DENSE_BYTES = 8 * np.prod(X.shape)
GROUPS = {"rest": list(range(3, X.shape[1]))}
FOREST = ExtraTreesRegressor(3, max_depth=150, max_features=300, random_state=0)
MODELS = {
    "linear": Ridge,
    "tree": lambda: FOREST,
    "layers": lambda: MLPRegressor(hidden_layer_sizes=(4,), max_iter=1, random_state=0),
}


@pytest.fixture(scope="module", params=[*MODELS, "function"])
def model(request):
    if request.param == "function":
        return lambda rows: rows @ WEIGHTS
    return MODELS[request.param]().fit(X, Y)


def assert_stays_sparse(work):
    work()  # Loading the kernels takes memory too.
    assert peak_bytes(work) < DENSE_BYTES / 5


def test_shuffling_a_wide_group_stays_sparse(model):
    explainer = xai.PermutationImportance(model, feature_groups=GROUPS, n_repeats=2)
    assert_stays_sparse(lambda: explainer.fit(X, Y).transform(X[:5]))
    found = explainer.importances_
    assert_allclose(found, explainer.set_params(algorithm="brute").fit(X, Y).importances_, 0, 1e-9)


def test_partial_dependence_stays_sparse(model):
    explainer = xai.PartialDependence(model, feature_groups=GROUPS)
    assert_stays_sparse(lambda: explainer.fit(X).transform(X[:5]))
    assert_stays_sparse(lambda: explainer.curves(0, X).individual)


def test_local_effects_stay_sparse(model):
    assert_stays_sparse(lambda: xai.AccumulatedLocalEffects(model).fit(X).curves(0))


def test_choosing_the_pairs_of_an_interaction_stays_sparse():
    explainer = xai.PartialDependence(Ridge().fit(X, Y)).fit(X)
    assert_stays_sparse(explainer.interaction_strength)


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        (xai.PermutationImportance, Ridge()),
        (xai.PermutationImportance, FOREST),
        (xai.GiniImportance, FOREST),
    ],
)
def test_transform_holds_little_beside_its_result(kind, model):
    explainer = kind(model.fit(X, Y)).fit(X)
    explainer.transform(X[:2])
    assert peak_bytes(lambda: explainer.transform(X[:500])) < 1.5 * DENSE_BYTES / 4


@pytest.mark.parametrize(
    "kind", [xai.PermutationImportance, xai.PartialDependence, xai.AccumulatedLocalEffects]
)
@pytest.mark.parametrize("algorithm", ["auto", "brute"])
def test_importances_are_the_mean_magnitude_of_transform(kind, algorithm):
    rows, weights = X[:150, :3000][:, np.unique(X[:150, :3000].indices)[:6]], 1 + np.arange(150) % 3
    model = Ridge().fit(rows, Y[:300].reshape(150, 2))
    explainer = kind(model, algorithm=algorithm, feature_groups={"ends": [0, 5]})
    values = np.abs(explainer.fit(rows, None, weights).explain(rows).values).mean(axis=2)
    assert_allclose(explainer.group_importances_, np.average(values, 0, weights))
