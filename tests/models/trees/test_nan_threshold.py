"""Some releases of scikit-learn leave a threshold of NaN in trees that met missing values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeRegressor

from sklearn_xai import LIMEExplainer, PartialDependence, SHAPExplainer

pytestmark = pytest.mark.usefixtures("tree_kernels")


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (SHAPExplainer, {}),
        (PartialDependence, {}),
        (LIMEExplainer, {"algorithm": "exact"}),
    ],
)
def test_a_threshold_of_nan_sends_every_number_right(kind, options):
    X = np.random.default_rng(0).normal(size=(80, 3))
    y = X.prod(axis=1)
    X[::9, 0] = np.nan
    with_nan, far_left = (
        DecisionTreeRegressor(max_depth=4, random_state=0).fit(X, y) for _ in range(2)
    )
    with_nan.tree_.threshold[1], far_left.tree_.threshold[1] = np.nan, -1e9
    assert_allclose(with_nan.predict(X), far_left.predict(X))
    found, expected = (kind(model, **options).fit(X) for model in (with_nan, far_left))
    assert found.algorithm_ == expected.algorithm_
    assert_allclose(found.transform(X), expected.transform(X), atol=1e-10)
