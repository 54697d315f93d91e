"""Multiplying a model's outputs by a constant multiplies its values and their errors by it."""

import numpy as np
import pytest

from sklearn_xai import SHAPExplainer
from sklearn_xai._shapley.masks import Coalitions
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


@pytest.mark.parametrize("design", DESIGNS)
def test_tiny_and_huge_outputs_of_a_table(design):
    def explain(factor):
        explainer = SHAPExplainer(lambda rows: factor * model(rows), **DESIGNS[design])
        found = explainer.fit(X).explain(X[:2])
        return np.array([found.values, found.standard_errors]) / factor

    expected = explain(1)
    assert expected[1].mean() > 1e-5  # The values are sampled.
    for factor in FACTORS:
        np.testing.assert_allclose(explain(factor), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("factor", FACTORS)
def test_tiny_and_huge_outputs_of_an_image_or_a_text(factor):
    coalitions = Coalitions(12, budget=100, seed=0)
    predictions = model(coalitions.masks * X[0])[:, None]
    found = coalitions.solve(factor * predictions)
    for name, expected in coalitions.solve(predictions).items():
        np.testing.assert_allclose(found[name] / factor, expected, rtol=1e-6, atol=1e-9)


def test_outputs_that_are_tiny_only_in_the_row_and_the_background():
    def peak(rows):
        return np.exp(-15 * (rows.sum(axis=1) - 6) ** 2)

    explainer = SHAPExplainer(peak, max_evals=100).fit(np.zeros((1, 12)))
    found = explainer.explain(np.ones((1, 12)))
    assert np.isfinite([found.values, found.standard_errors]).all()
