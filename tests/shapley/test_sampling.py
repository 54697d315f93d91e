"""The sampled algorithm: its guarantees, its standard errors and its budget."""

import os
from itertools import permutations

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.svm import SVR

from sklearn_xai import SHAPExplainer
from sklearn_xai._models.fitted import CHECKED_ROWS
from sklearn_xai._shapley.paired import PairedDesign
from tests.support.oracles import shapley_values


def table(n_rows, n_columns):
    return np.random.default_rng(n_columns).normal(size=(n_rows, n_columns))


def wavy(X):
    return np.tanh(X @ np.linspace(-1, 1, X.shape[1])) * (1 + X[:, 0] * X[:, -1])


@pytest.mark.parametrize(
    ("n_columns", "n_background", "max_evals"),
    [(1, 5, "auto"), (20, 50, "auto"), (20, 50, 2500), (300, 3, "auto"), (2000, 2, 9000)],
)
def test_no_feature_of_a_linear_function_is_zeroed(n_columns, n_background, max_evals):
    X, slopes = table(n_background + 1, n_columns), np.linspace(1, 2, n_columns)
    explainer = SHAPExplainer(lambda X: X @ slopes, algorithm="kernel", max_evals=max_evals)
    explanation = explainer.fit(X[1:]).explain(X[:1])
    assert_allclose(explanation.values[0], slopes * (X[0] - X[1:].mean(axis=0)), atol=1e-9)
    assert_allclose(explanation.standard_errors, 0, atol=1e-9)


@pytest.mark.parametrize("max_evals", [400, 1000, 1500, 4000, 30_000])
@pytest.mark.parametrize("skip_features", [None, [3]])
def test_values_add_up_within_the_budget(max_evals, skip_features):
    X, calls = table(42, 16), []
    X[:, 8:] = X[:, 8:] > 0

    def counted(X):
        calls.append(len(X))
        return np.column_stack([wavy(X), wavy(X) ** 2])

    explainer = SHAPExplainer(counted, max_evals=max_evals, skip_features=skip_features).fit(X[2:])
    calls.clear()
    explanation = explainer.explain(X[:2])
    assert explainer.algorithm_ == "kernel"
    assert sum(calls) <= 2 * max_evals
    assert_allclose(
        explanation.base_values + explanation.values.sum(axis=1), counted(X[:2]), atol=1e-12
    )


def test_the_units_of_a_column_do_not_matter():
    X, units = table(21, 14), np.geomspace(1e-9, 1e9, 14)
    plain = SHAPExplainer(wavy, max_evals=5000).fit(X[1:]).transform(X[:1])
    scaled = SHAPExplainer(lambda X: wavy(X / units), max_evals=5000).fit(X[1:] * units)
    assert_allclose(scaled.transform(X[:1] * units), plain, atol=1e-12)


def test_a_paired_design_is_unbiased_over_all_orders_of_the_players():
    design, worth = PairedDesign(6, 18), np.append(0, np.random.default_rng(0).normal(size=63))
    orders = np.array(list(permutations(range(6))))
    values = worth[(1 << orders) @ design.coalitions.T]
    estimates, _ = design.solve(values[..., None], np.full((len(orders), 1), worth[-1]))
    mean = np.bincount(orders.ravel(), estimates.ravel()) / len(orders)
    assert_allclose(mean, shapley_values(worth), atol=1e-9)


@pytest.mark.parametrize("model", [HistGradientBoostingRegressor(max_iter=15), SVR(gamma=0.1)])
@pytest.mark.parametrize(
    ("n_background", "max_evals"),
    [(1, 600), (30, 1200), (30, 2000), (30, 9000), (3, 3000), (300, 1500)],
)
def test_two_standard_errors_cover_the_truth_95_times_in_100(model, n_background, max_evals):
    X = table(400, 14)
    truth = SHAPExplainer(model).fit(X, wavy(X)).estimator_
    background, rows = X[:n_background], X[-3:]
    exact = SHAPExplainer(truth, max_background=None).fit(background).transform(rows)
    options = {"max_evals": max_evals + CHECKED_ROWS, "max_background": None}
    covered = []
    for seed in range(8):
        found = (
            SHAPExplainer(truth.predict, random_state=seed, **options).fit(background).explain(rows)
        )
        covered.append(np.abs(found.values - exact) <= 2 * found.standard_errors + 1e-12)
    assert 0.91 < np.mean(covered) < 0.99


def test_standard_errors_cover_the_bias_that_many_background_rows_share():
    X = table(900, 14)
    model = HistGradientBoostingRegressor(max_iter=15).fit(X[:400], wavy(X[:400]))
    background, rows = X[400:800], X[-8:]
    exact = SHAPExplainer(model, max_background=None).fit(background).transform(rows)
    sampled = SHAPExplainer(model.predict, max_background=None, max_evals=125_000)
    found = sampled.fit(background).explain(rows)
    errors = np.abs(found.values - exact)
    assert np.mean(errors <= 2 * found.standard_errors) > 0.9
    assert np.linalg.norm(found.standard_errors) < 2 * np.linalg.norm(errors)


def test_a_boosters_probability_from_its_trees_equals_that_from_its_predictions():
    X = table(300, 13)
    model = HistGradientBoostingClassifier(max_iter=10).fit(X, np.digitize(wavy(X), [-0.5, 0.5]))
    from_trees = SHAPExplainer(model, response_method="predict_proba", algorithm="exact").fit(X[:3])
    from_calls = SHAPExplainer(model.predict_proba, algorithm="exact").fit(X[:3])
    assert_allclose(from_trees.transform(X[-1:]), from_calls.transform(X[-1:]), atol=1e-12)


def test_a_row_depends_on_neither_other_rows_nor_workers():
    X = table(30, 15)
    explainer = SHAPExplainer(wavy, max_evals=3000).fit(X[5:])
    expected = explainer.transform(X[:5])
    explainer.set_params(n_jobs=2)
    assert_allclose(explainer.transform(X[:5]), expected, atol=1e-13)
    assert_allclose(explainer.transform(X[3:4]), expected[3:4], atol=1e-13)


def test_the_users_backend_is_honoured():
    home, X = os.getpid(), table(4, 2)
    explainer = SHAPExplainer(lambda X: X[:, 0] * (os.getpid() != home)).fit(X[:1])
    assert_array_equal(explainer.transform(X), 0)
    with joblib.parallel_config(backend="loky", n_jobs=2):
        assert_allclose(explainer.explain(X).predictions, X[:, 0])


def test_what_cannot_be_done_is_said_plainly():
    X = table(50, 40)
    with pytest.raises(ValueError, match="too small to determine the values of 40 features"):
        SHAPExplainer(wavy, max_evals=200).fit(X)
    with pytest.raises(ValueError, match=r"2\^40 × 50 predictions"):
        SHAPExplainer(wavy, algorithm="exact").fit(X)
    with pytest.raises(ValueError, match="need an exact algorithm"):
        SHAPExplainer(wavy).fit(X).interactions(X)
