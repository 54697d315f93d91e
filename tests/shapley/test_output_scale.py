"""Multiplying a model's outputs by a constant multiplies its values and their errors by it."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from sklearn_xai import LIMEExplainer, SHAPExplainer, ShapleyFlow
from sklearn_xai._shapley.masks import Coalitions
from sklearn_xai.text import TextLIMEExplainer, TextSHAPExplainer
from sklearn_xai.value_functions import Conditional

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X = np.random.default_rng(0).uniform(size=(300, 12))
FACTORS = [2.0**-565, 2.0**333, 2.0**665]  # About 1e-170, 1e100 and 1e200.
DESIGNS = {
    "strata": {"max_evals": 500},
    "surrogates": {"max_evals": 1000},
    "paired": {"max_background": 5, "max_evals": 2000},
    "chains": {"max_background": 20, "max_evals": 700},
    "sampled references": {"max_background": 50, "max_evals": 400},
    "conditional": {"value_function": Conditional(), "max_evals": 3000},
}


def model(rows):
    return np.sin(3 * rows[:, :3].prod(axis=1)) + rows[:, 3] * rows[:, 4:].max(axis=1)


def assert_scaling_changes_nothing(explain, factors=FACTORS):
    """`explain(factor)` gives sampled values and their errors, both divided by the factor."""
    expected = explain(1)
    assert expected[1].mean() > 1e-5  # The values are sampled.
    for factor in factors:
        np.testing.assert_allclose(explain(factor), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("design", DESIGNS)
def test_tiny_and_huge_outputs_of_a_table(design):
    def explain(factor):
        explainer = SHAPExplainer(lambda rows: factor * model(rows), **DESIGNS[design])
        found = explainer.fit(X).explain(X[:2])
        return np.array([found.values, found.standard_errors]) / factor

    assert_scaling_changes_nothing(explain)


@pytest.mark.parametrize("max_features", [None, 3])
@pytest.mark.parametrize("algorithm", ["sampling", "exact"])
def test_lime_of_tiny_and_huge_outputs(algorithm, max_features):
    def explain(factor):
        tree = DecisionTreeRegressor(max_depth=6, random_state=0).fit(X, model(X))
        tree.tree_.value[:] *= factor
        lime = LIMEExplainer(tree, n_samples=300, max_features=max_features, algorithm=algorithm)
        found = lime.fit(X).explain(X[:2])
        errors = 0 * found.values if algorithm == "exact" else found.standard_errors
        scaled = np.column_stack([found.values, errors, found.base_values]) / factor
        return np.column_stack([scaled, found.fidelity])

    expected = explain(1)
    for factor in FACTORS:
        np.testing.assert_allclose(explain(factor), expected, rtol=1e-6, atol=1e-9)


def test_shapley_flow_of_tiny_and_huge_outputs():
    def explain(factor):
        flow = ShapleyFlow(lambda rows: factor * model(rows), [(0, 1), (1, 2)])
        found = flow.fit(X).explain(X[:2])
        return np.array([found.values, found.standard_errors]) / factor

    assert_scaling_changes_nothing(explain)


@pytest.mark.parametrize("factor", FACTORS)
def test_tiny_and_huge_outputs_of_an_image_or_a_text(factor):
    coalitions = Coalitions(12, budget=100, seed=0)
    predictions = model(coalitions.masks * X[0])[:, None]
    found = coalitions.solve(factor * predictions)
    for name, expected in coalitions.solve(predictions).items():
        np.testing.assert_allclose(found[name] / factor, expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("n_words", [40, 1001])
@pytest.mark.parametrize("kind", [TextLIMEExplainer, TextSHAPExplainer])
def test_tiny_and_huge_outputs_of_a_long_text(kind, n_words):
    texts = [" ".join("abc"[j % 3] * (1 + j % 5) for j in range(n_words))]

    def explain(factor):
        def score(texts):
            return [factor * np.sin(text.count("a") / 7 + len(text) / 50) for text in texts]

        found = kind(score).fit(texts).explain(texts)
        return np.array([found.values[0], found.standard_errors[0]]) / factor

    assert_scaling_changes_nothing(explain, FACTORS[::2])


def test_outputs_that_are_tiny_only_in_the_row_and_the_background():
    def peak(rows):
        return np.exp(-15 * (rows.sum(axis=1) - 6) ** 2)

    explainer = SHAPExplainer(peak, max_evals=100).fit(np.zeros((1, 12)))
    found = explainer.explain(np.ones((1, 12)))
    assert np.isfinite([found.values, found.standard_errors]).all()
