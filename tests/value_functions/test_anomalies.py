"""Local references and minimised scores, against their definitions and planted anomalies."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.mixture import GaussianMixture
from sklearn.svm import OneClassSVM

from sklearn_xai import SHAPExplainer
from sklearn_xai.value_functions import MinimumScore, NearestBackground
from tests.support.oracles import marginal_worth, shapley_values

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 1)) + 0.4 * RNG.normal(size=(400, 6))


def reconstruction_error():
    pca = PCA(1).fit(X)
    return lambda rows: np.square(rows - pca.inverse_transform(pca.transform(rows))).sum(axis=1)


DETECTORS = {
    "forest": (lambda: IsolationForest(n_estimators=50, random_state=0).fit(X), "auto", -1),
    "svm": (lambda: OneClassSVM(nu=0.1).fit(X), "auto", -1),
    "mixture": (lambda: GaussianMixture(2, random_state=0).fit(X), "score_samples", -1),
    "density function": (lambda: GaussianMixture().fit(X).score_samples, "auto", -1),
    "reconstruction": (reconstruction_error, "auto", 1),
}


@pytest.mark.parametrize("function", [NearestBackground(), MinimumScore()], ids=repr)
@pytest.mark.parametrize("detector", DETECTORS)
def test_planted_features_rank_first_with_the_models_sign(detector, function):
    make, method, sign = DETECTORS[detector]
    rows = X[np.abs(X).max(axis=1) < 1][:6] + 4 * np.diag([1, -1] * 3)
    explainer = SHAPExplainer(make(), value_function=function, response_method=method).fit(X)
    found = explainer.explain(rows)
    assert (sign * found.values).argmax(axis=1).tolist() == list(range(6))
    assert np.abs(found.values).argmax(axis=1).tolist() == list(range(6))
    assert found.standard_errors is None
    np.testing.assert_allclose(found.base_values + found.values.sum(axis=1), found.predictions)


@pytest.mark.parametrize("detector", ["forest", "svm", "mixture"])
def test_the_nearest_rows_are_the_weighted_background(detector):
    model, row, weights = DETECTORS[detector][0](), X[:1] + 1, 1 + np.arange(len(X)) % 3
    scales = np.sqrt(np.cov(X.T, aweights=weights, bias=True).diagonal())
    near = np.argsort((np.abs(X - row) / scales).sum(axis=1))[:7]
    worth = marginal_worth(model.score_samples, row, X[near], weights=weights[near])
    explainer = SHAPExplainer(
        model, value_function=NearestBackground(7), response_method="score_samples"
    )
    found = explainer.fit(X, sample_weight=weights).transform(row)
    np.testing.assert_allclose(found[0], shapley_values(worth), atol=1e-9)


def test_the_minimum_is_found_column_by_column_for_each_output():
    background = 1.0 * (np.arange(3) != np.arange(6)[:, None] % 3)  # No row is 0 in two columns.

    def scores(rows):
        return np.column_stack([(rows**2).sum(axis=1), -np.abs(rows).sum(axis=1)])

    row = [[2.0, 3.0, -4.0]]
    explainer = SHAPExplainer(scores, value_function=MinimumScore(higher_is_normal=False))
    found = explainer.fit(background).explain(row)
    np.testing.assert_allclose(found.values[0].T, [[4, 9, 16], [0, 0, 0]], atol=1e-12)


def test_a_score_without_an_anomalous_end_is_refused():
    for model in (GaussianMixture(2).fit(X), lambda rows: rows[:, 0]):
        with pytest.raises(ValueError, match="higher_is_normal"):
            SHAPExplainer(model, value_function=MinimumScore()).fit(X)
