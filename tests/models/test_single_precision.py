"""A model that computes in float32 and returns float64 keeps its fast algorithms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Perceptron, SGDClassifier, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from sklearn_xai import PartialDependence, SHAPExplainer
from sklearn_xai.exceptions import FallbackWarning
from tests.support.oracles import marginal_worth, shapley_values

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 5)).astype(np.float32)
y = X[:, 0] + X[:, 1] + rng.normal(size=200)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize(
    ("model", "algorithm"),
    [
        (SGDRegressor(random_state=0), "linear"),
        (make_pipeline(StandardScaler(), SGDClassifier(random_state=0)), "linear"),
        (Perceptron(), "linear"),
        (PLSRegression(), "linear"),
        (KernelRidge(kernel="rbf"), "product_kernel"),
    ],
)
def test_shap_of_float32_rows_is_exact(model, algorithm, container):
    rows = container(X)
    model = clone(model).fit(rows, y > 0 if is_classifier(model) else y)
    explainer = SHAPExplainer(model).fit(rows[:10])
    assert explainer.algorithm_ == algorithm
    predict = model.decision_function if is_classifier(model) else model.predict
    expected = shapley_values(marginal_worth(predict, rows[20:21], rows[:10]))
    assert_allclose(explainer.transform(rows[20:21])[0], expected, atol=1e-5)


def test_a_discriminant_analysis_of_float32_rows_is_parsed():
    model = QuadraticDiscriminantAnalysis().fit(X, y > 0)
    dependence = PartialDependence(model).fit(X)
    assert dependence.algorithm_ == "quadratic"
    expected = PartialDependence(model, algorithm="brute").fit(X).curves(0).average
    assert_allclose(dependence.curves(0).average, expected, atol=1e-5)


def test_trees_of_float32_rows_are_still_checked_in_double_precision():
    tree = DecisionTreeRegressor(max_depth=3).fit(X, y)
    explainer = SHAPExplainer(tree).fit(X)
    tree.tree_.value[:] += 1e-6
    with pytest.warns(FallbackWarning):
        explainer.transform(X[:2])
