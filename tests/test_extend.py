"""A family, a step, an explainer and a value function that are defined outside the package."""

import pickle
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import sklearn_xai as xai
from sklearn_xai import extend, metrics, value_functions
from sklearn_xai.exceptions import UnsupportedModelError
from tests.support.oracles import marginal_worth, shapley_values

X = np.random.default_rng(0).normal(size=(300, 3))
y = np.sin(X @ [1, 2, 0.5])
N_ROWS = Counter()


class Wave(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.weights_ = np.array([1, 2, 0.5])
        return self

    def predict(self, X):
        N_ROWS["model"] += len(X)
        return np.sin(X @ self.weights_)


class WaveComponent(extend.Component):
    name = "wave"

    def __init__(self, weights):
        self.weights = weights

    def predict(self, rows):
        N_ROWS["component"] += len(rows)
        return np.sin(rows @ self.weights)[:, None]


class WaveReader(extend.Reader):
    def read(self):
        return WaveComponent(self.model.weights_)


extend.register_model(Wave, WaveReader)


def shap_with(**options):
    return lambda model: xai.SHAPExplainer(model, **options).fit(X).transform(X[:9])


METHODS = {
    "shap": shap_with(),
    "conditional": shap_with(value_function=value_functions.Conditional()),
    "nearest": shap_with(value_function=value_functions.NearestBackground(200)),
    "flow": lambda model: xai.ShapleyFlow(model, graph={"x0": ["x1"]}).fit(X).transform(X[:9]),
    "lime": lambda model: xai.LIMEExplainer(model, n_samples=20_000).fit(X).transform(X[:9]),
    "scores": lambda model: xai.PermutationImportance(model, n_repeats=20).fit(X, y).importances_,
    "permutation": lambda model: xai.PermutationImportance(model).fit(X).transform(X[:90]),
    "pdp": lambda model: xai.PartialDependence(model).fit(X).curves(0).individual,
    "ale": lambda model: xai.AccumulatedLocalEffects(model).fit(np.tile(X, (9, 1))).transform(X),
    "selector": lambda model: xai.SHAPSelector(model, max_features=1).fit(X).feature_importances_,
    "deletion": lambda model: metrics.deletion_score(xai.SHAPExplainer(model).fit(X), X),
}


@pytest.mark.parametrize("method", METHODS)
def test_every_method_uses_a_registered_family(method):
    model = make_pipeline(StandardScaler(), Wave()).fit(X, y)
    expected = METHODS[method](lambda rows: model.predict(rows))
    N_ROWS.clear()
    assert_allclose(METHODS[method](model), expected, atol=1e-9)
    assert N_ROWS["component"] > 5 * N_ROWS["model"] > 0


def test_a_registered_family_can_be_a_member():
    model = VotingRegressor([("wave", Wave()), ("ridge", Ridge())]).fit(X, y)
    found, expected = (xai.PartialDependence(model, algorithm=a).fit(X) for a in ("auto", "brute"))
    assert found.algorithm_ == "linear + wave"
    assert_allclose(found.transform(X[:9]), expected.transform(X[:9]), atol=1e-12)


def test_a_family_with_its_own_solver_is_exact_and_says_so():
    class Squares(Wave):
        def predict(self, X):
            return X**2 @ self.weights_

    class SquaresComponent(WaveComponent):
        name = "squares"

        def predict(self, rows):
            return (rows**2 @ self.weights)[:, None]

        def shapley_solver(self, group_of, background, weights):
            def add_to(out, rows, workers):
                out[:, group_of, 0] += (rows[:] ** 2 - weights @ background[:] ** 2) * self.weights

            return SimpleNamespace(add_to=add_to)

    class SquaresReader(extend.Reader):
        def read(self):
            return SquaresComponent(self.model.weights_)

    extend.register_model(Squares, SquaresReader)
    model = Squares().fit(X, y)
    explainer = xai.SHAPExplainer(model).fit(X[:50])
    assert explainer.algorithm_ == "squares"
    assert explainer.algorithm_reason_.startswith("The values are exact")
    expected = shapley_values(marginal_worth(model.predict, X[-1:], X[:50]))
    assert_allclose(explainer.transform(X[-1:])[0], expected)


def test_a_reader_that_is_wrong_is_not_used():
    class Shifted(Wave):
        def predict(self, X):
            return super().predict(X) + 1

    extend.register_model(Shifted, WaveReader)
    assert xai.PartialDependence(Shifted()).fit(X, y).algorithm_ == "brute"


def test_a_family_that_reads_into_linear_is_exact():
    class Mean(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.width_ = X.shape[1]
            return self

        def predict(self, X):
            return X.mean(axis=1)

    class MeanReader(extend.Reader):
        def read(self):
            return extend.Linear(np.full((self.model.width_, 1), 1 / 3), np.zeros(1))

    extend.register_model(Mean, MeanReader)
    explainer = xai.SHAPExplainer(Mean()).fit(X, y)
    assert explainer.algorithm_ == "linear"
    assert_allclose(explainer.transform(X), (X - X.mean(axis=0)) / 3)


class SinAndCos(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return np.hstack([np.sin(X), np.cos(X)])


def test_a_registered_step_keeps_trees_exact():
    extend.register_step(SinAndCos, lambda step, n_features: np.tile(range(n_features), 2))
    model = make_pipeline(SinAndCos(), DecisionTreeRegressor(max_depth=5)).fit(X, y)
    explainer = xai.SHAPExplainer(model, algorithm="tree").fit(X[:9])
    worth = marginal_worth(model.predict, X[9:10], X[:9])
    assert_allclose(explainer.transform(X[9:10])[0], shapley_values(worth), atol=1e-12)
    assert_allclose(xai.GiniImportance(model).fit(X).feature_importances_.sum(), 1)


@pytest.mark.parametrize(
    ("sources", "error", "message"),
    [
        ([0, 1, 7, 0, 1, 2], ValueError, "a position from 0 to 2"),
        ([0, 1, 2], UnsupportedModelError, "cannot explain"),
        (None, UnsupportedModelError, "Step makes a column from several"),
    ],
)
def test_sources_that_do_not_fit_are_refused(sources, error, message):
    kind = type("Step", (SinAndCos,), {"transform": lambda self, X: np.hstack([X, X * X[:, :1]])})
    extend.register_step(kind, lambda step, n_features: sources)
    with pytest.raises(error, match=message):
        xai.SHAPExplainer(make_pipeline(kind(), Ridge()), algorithm="linear").fit(X, y)


class Occlusion(extend.Explainer):
    def attribute(self, X):
        kept = ~np.eye(X.shape[1], dtype=bool)
        mean = self.background_weights_ @ self.background_
        hidden = [self.predict_outputs(np.where(mask, X, mean)) for mask in kept]
        return self.predict_outputs(X)[:, None] - np.stack(hidden, axis=1)


def test_a_new_explainer_inherits_the_contract():
    explainer = Occlusion(Ridge(), max_background=None).fit(X, y)
    expected = (X - X.mean(axis=0)) * explainer.estimator_.coef_
    assert_allclose(explainer.explain(X).values, expected, atol=1e-12)
    assert_allclose(explainer.feature_importances_, np.abs(expected).mean(axis=0))
    assert_allclose(pickle.loads(pickle.dumps(explainer)).transform(X), expected, atol=1e-12)
    assert explainer.explain(X).method == "Occlusion"
    with pytest.raises(ValueError, match=r"need shape \(300, 2, 1\)"):
        Occlusion(Ridge(), feature_groups={"both": [0, 1]}).fit(X, y).transform(X)


class Median(extend.ValueFunction):
    def prepare(self, background, weights):
        median = np.median(background, axis=0)
        return lambda row, masks, predict: predict(np.where(masks, row, median))


def test_a_new_value_function_gets_shapley_values():
    model = Wave().fit(X, y)
    explainer = xai.SHAPExplainer(model, value_function=Median()).fit(X[:9])
    worth = marginal_worth(model.predict, X[9:10], np.median(X[:9], axis=0)[None])
    assert_allclose(explainer.transform(X[9:10])[0], shapley_values(worth), atol=1e-12)
