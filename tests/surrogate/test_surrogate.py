import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

from sklearn_xai._surrogate.fit import fit_surrogate, weighted_r2


def problem(seed, n_samples, n_features, n_outputs):
    rng = np.random.default_rng(seed)
    design = rng.random((n_samples, n_features)) + 0.3 * rng.random((n_samples, 1)) < 0.6
    targets = design @ rng.normal(size=(n_features, n_outputs)) + 1e4
    return design, rng.random(n_samples) ** 3, targets + rng.normal(size=targets.shape)


def regression(design, weights, targets):
    return LinearRegression().fit(design.astype(float), targets, weights)


@pytest.mark.parametrize("shape", [(31, 1, 1), (64, 6, 1), (700, 9, 5)])
def test_equals_weighted_least_squares(shape):
    design, weights, targets = problem(0, *shape)
    found, expected = fit_surrogate(design, weights, targets), regression(design, weights, targets)
    assert_allclose(found.weights, expected.coef_.T, atol=1e-9)
    assert_allclose(found.intercept, expected.intercept_)
    fitted = expected.predict(design)
    fidelity = r2_score(targets, fitted, sample_weight=weights, multioutput="raw_values")
    assert_allclose(found.fidelity, fidelity)
    assert_allclose(weighted_r2(targets, fitted, weights), fidelity)


def test_standard_errors_are_those_of_leaving_out_each_sample():
    arrays = problem(1, 45, 5, 2)
    fits = [regression(*(np.delete(a, i, axis=0) for a in arrays)).coef_ for i in range(45)]
    expected = np.sqrt(np.square(fits - regression(*arrays).coef_).sum(axis=0))
    assert_allclose(fit_surrogate(*arrays).standard_errors, expected.T, rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_max_features_is_forward_selection(seed):
    design, weights, targets = problem(seed, 60, 7, 2)
    found = fit_surrogate(design, weights, targets, 3)
    for output, target in enumerate(targets.T):

        def score(columns, target=target):
            part = design[:, columns]
            return regression(part, weights, target).score(part, target, weights)

        chosen = []
        for _ in range(3):
            chosen = max(([*chosen, j] for j in range(7) if j not in chosen), key=score)
        expected = np.zeros(7)
        expected[chosen] = regression(design[:, chosen], weights, target).coef_
        assert_allclose(found.weights[:, output], expected, atol=1e-9)
        assert_allclose(found.fidelity[output], score(chosen))


@pytest.mark.parametrize("dtype", [bool, float])
def test_a_wide_design_selects_as_its_whole_scatter_matrix_would(dtype, monkeypatch):
    design, weights, targets = problem(0, 300, 1100, 2)
    design[:, :5] = True
    found = fit_surrogate(design.astype(dtype), weights, targets, 3)
    assert not fit_surrogate(design | True, weights, targets, 3).weights.any()
    monkeypatch.setattr("sklearn_xai._surrogate.fit._FEATURES_PER_PASS", 10**6)
    for ours, whole in zip(found, fit_surrogate(design, weights, targets, 3), strict=True):
        assert_allclose(ours, whole)


def test_constant_features_get_nothing_and_twins_share():
    design, weights, targets = problem(2, 100, 1, 1)
    alone = fit_surrogate(design, weights, targets).weights[0, 0]
    found = fit_surrogate(np.hstack([design, design, design | True]), weights, targets)
    assert_allclose(found.weights[:, 0], [alone / 2, alone / 2, 0], rtol=1e-5)
