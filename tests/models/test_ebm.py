"""interpret's Explainable Boosting Machines are exact, with their pairs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_xai import SHAPExplainer
from tests.support.exactness import assert_exact_shap, assert_same_perturbations
from tests.support.oracles import marginal_worth, shapley_values

glassbox = pytest.importorskip("interpret.glassbox")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:interpret")

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(300, 5)), columns=list("abcde"))
X["c"] = rng.choice(["u", "v", "w", None], 300)
y = X.a * X.b + X.d * (X.c == "u") + X.e
X.loc[::9, "a"] = np.nan
UNUSUAL = X[-3:].assign(c=["unseen", None, "u"], b=[0, np.nan, 1e9])
QUICK = {"outer_bags": 1, "max_rounds": 20, "smoothing_rounds": 5, "n_jobs": 1, "max_bins": 32}
QUICK |= {"max_interaction_bins": 6, "interaction_smoothing_rounds": 5, "learning_rate": 0.2}
TERMS = [(0, 1), (3, 2), (1, 4), (0, 2, 3)]


@pytest.mark.parametrize("objective", ["rmse", "gamma_deviance"])
def test_regressor(objective):
    model = glassbox.ExplainableBoostingRegressor(interactions=TERMS, objective=objective, **QUICK)
    model.fit(X, np.exp(y / 3))
    margin = model.predict if objective == "rmse" else lambda rows: np.log(model.predict(rows))
    assert_exact_shap(model, margin, X[:120], UNUSUAL)
    assert_same_perturbations(model, X[:40], np.exp(y / 3)[:40])


@pytest.mark.parametrize("cuts", [[0], [-1, 1]])
def test_classifier(cuts):
    labels = np.digitize(y, cuts)
    model = glassbox.ExplainableBoostingClassifier(interactions=TERMS[:3], **QUICK).fit(X, labels)
    assert_exact_shap(model, model.decision_function, X[:30], UNUSUAL)
    assert_same_perturbations(model, X[:40], labels[:40])
    explainer = SHAPExplainer(model, response_method="predict_proba", output=1).fit(X[:8])
    assert explainer._model.parsed.link is not None
    expected = shapley_values(marginal_worth(model.predict_proba, UNUSUAL[:1], X[:8]))
    assert_allclose(explainer.transform(UNUSUAL[:1])[0], expected[:, 1], atol=1e-10)


def test_without_pairs_the_values_are_the_centred_terms():
    numbers = X.drop(columns="c").to_numpy()
    model = glassbox.ExplainableBoostingRegressor(interactions=0, exclude=[(1,)], **QUICK)
    terms = model.fit(numbers, y).eval_terms(numbers)
    values = SHAPExplainer(model, algorithm="linear").fit(numbers).transform(numbers)
    assert_allclose(values, np.insert(terms - terms.mean(axis=0), 1, 0, axis=1), atol=1e-12)
