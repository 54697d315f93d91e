"""Integers that no float holds exactly are rounded as each library rounds them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeRegressor

from sklearn_xai import SHAPExplainer

STEPS = np.arange(60) % 6
# Through float64, every other one of these becomes a tie, and then another float32.
COLUMNS = {"stamp": 2**60 + STEPS * 2**36 + 1, "x": np.float32(np.arange(60) % 5)}
MODELS = {
    "sklearn": DecisionTreeRegressor,
    "xgboost": lambda: pytest.importorskip("xgboost").XGBRegressor(n_estimators=2),
    "lightgbm": lambda: pytest.importorskip("lightgbm").LGBMRegressor(
        n_estimators=2, min_child_samples=2, verbose=-1
    ),
    "catboost": lambda: pytest.importorskip("catboost").CatBoostRegressor(
        2, verbose=0, allow_writing_files=False
    ),
}


def assert_trees_add_up(model, X):
    explainer = SHAPExplainer(model.fit(X, np.sin(3 * STEPS)), algorithm="tree").fit(X)
    totals = explainer.expected_value_ + explainer.transform(X).sum(axis=1)
    assert_allclose(totals, model.predict(X), atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_a_pandas_frame_with_huge_integers(name):
    assert_trees_add_up(MODELS[name](), pd.DataFrame(COLUMNS))


@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_an_arrow_table_with_huge_integers(name):
    assert_trees_add_up(MODELS[name](), pytest.importorskip("pyarrow").table(COLUMNS))
