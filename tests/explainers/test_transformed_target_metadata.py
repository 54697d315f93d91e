"""Weights and groups reach the model inside a `TransformedTargetRegressor`."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_xai import SHAPExplainer

rng = np.random.default_rng(0)
X, y, WEIGHTS = rng.normal(size=(60, 3)), rng.normal(size=60), rng.random(60)


def test_weights_reach_a_pipeline():
    model = TransformedTargetRegressor(make_pipeline(StandardScaler(), Ridge()))
    explainer = SHAPExplainer(model)
    explainer.fit_transform(X, y, sample_weight=WEIGHTS)
    expected = clone(model).fit(X, y, ridge__sample_weight=WEIGHTS)
    assert_allclose(explainer.predict(X), expected.predict(X))


def test_groups_reach_a_search():
    search = GridSearchCV(Ridge(), {"alpha": [1, 100]}, cv=GroupKFold(2))
    model, groups = TransformedTargetRegressor(search), np.arange(60) // 5
    explainer = SHAPExplainer(model)
    explainer.fit_transform(X, y, groups=groups)
    expected = clone(model).fit(X, y, groups=groups)
    assert_allclose(explainer.estimator_.regressor_.best_score_, expected.regressor_.best_score_)
