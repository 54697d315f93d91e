"""CatBoost's target statistics of single columns are read as splits on levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_xai import SHAPExplainer
from sklearn_xai._models.registry import find_reader
from sklearn_xai.exceptions import UnsupportedModelError
from tests.support.exactness import assert_exact_shap, assert_same_perturbations
from tests.support.oracles import marginal_worth, shapley_values

catboost = pytest.importorskip("catboost")

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "a": rng.normal(size=600),
        "many": rng.integers(150, size=600),
        "few": rng.choice(list("uvwxy"), 600),
        "two": rng.choice(["yes", "no"], 600),
    }
)
y = X.a * (X.two == "no") + np.sin(X.many) + (X.few < "w") * (1 + X.many % 2)
UNSEEN = X[-2:].assign(many=[3, 999], few=["new", "u"])


def fitted(kind, target, **options):
    options = {"max_ctr_complexity": 1, "cat_features": [1, 2, 3], "depth": 4} | options
    model = getattr(catboost, kind)(30, verbose=0, allow_writing_files=False, **options)
    return model.set_params(thread_count=1).fit(X, target)


@pytest.mark.parametrize(
    ("kind", "target", "options"),
    [
        ("CatBoostRegressor", y, {}),
        ("CatBoostClassifier", y > 1, {"grow_policy": "Lossguide"}),
        ("CatBoostClassifier", np.digitize(y, [0, 1]), {}),
    ],
)
def test_exact_values(kind, target, options):
    model = fitted(kind, target, **options)

    def margin(rows):
        return model.predict(rows, prediction_type="RawFormulaVal")

    assert_exact_shap(model, margin, X[:40], UNSEEN, "tree")
    assert_same_perturbations(model, X[:40], target[:40], "tree")


@pytest.mark.parametrize(
    "statistic",
    [
        "Borders:TargetBorderCount=3:Prior=-1:Prior=2",
        "Buckets:TargetBorderCount=2",
        "BinarizedTargetMeanValue:TargetBorderCount=3",
        "Counter:CtrBorderCount=60:Prior=0.5",
    ],
)
def test_each_statistic_on_every_level(statistic):
    model, rows = fitted("CatBoostRegressor", y, simple_ctr=[statistic]), pd.concat([X, UNSEEN])
    assert_allclose(find_reader(model).parse("raw", 4)(rows)[:, 0], model.predict(rows))


def test_combinations_name_the_remedy():
    model = fitted("CatBoostRegressor", y, max_ctr_complexity=3)
    with pytest.raises(UnsupportedModelError, match="max_ctr_complexity=1"):
        SHAPExplainer(model, algorithm="tree").fit(X)
    expected = shapley_values(marginal_worth(model.predict, UNSEEN[:1], X[:6]))
    assert_allclose(SHAPExplainer(model).fit(X[:6]).transform(UNSEEN[:1])[0], expected)
