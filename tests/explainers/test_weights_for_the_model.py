"""An unfitted model is trained on the user's own weights, however extreme they are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

from sklearn_xai import PermutationImportance, SHAPExplainer, SHAPSelector

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
Y = X @ [1.0, 2.0, 3.0]
COUNTS = RNG.integers(1, 5, size=40)
WEIGHTS = {
    "tiny": COUNTS * 1e-40,
    "huge": COUNTS * 1e40,
    "far apart": np.where(COUNTS > 1, 1.0, 1e-200),
}


@pytest.mark.parametrize("kind", WEIGHTS)
def test_the_model_is_the_one_that_the_user_would_fit(kind):
    explainer = SHAPExplainer(Ridge()).fit(X, Y, sample_weight=WEIGHTS[kind])
    assert_allclose(explainer.estimator_.coef_, Ridge().fit(X, Y, WEIGHTS[kind]).coef_)


@pytest.mark.parametrize("kind", WEIGHTS)
@pytest.mark.parametrize("method", [PermutationImportance, SHAPSelector])
def test_each_fold_gets_its_rows_own_weights(method, kind, monkeypatch):
    seen, fit = [], Ridge.fit

    def recording_fit(self, X, y, sample_weight=None):
        seen.append((y, sample_weight))
        return fit(self, X, y)

    monkeypatch.setattr(Ridge, "fit", recording_fit)
    method(Ridge(), cv=2).fit(X, Y, sample_weight=WEIGHTS[kind])
    assert len(seen) >= 2
    for y, weights in seen:
        assert_array_equal(weights, WEIGHTS[kind][np.isin(Y, y)])
