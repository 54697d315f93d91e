"""Models as users write and wrap them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import sklearn_xai as xai
from sklearn_xai import SHAPExplainer
from tests.support.oracles import marginal_worth, shapley_values

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("abc"))
y = X["a"] * X["b"] + X["c"]
CATEGORICAL = X.assign(c=pd.Categorical(np.array(list("wuv"))[np.digitize(y, [-0.5, 0.5])]))
QUIET = {"iterations": 3, "verbose": 0, "thread_count": 1, "allow_writing_files": False}


def assert_enumerates(explainer, predict, row, tolerance=1e-9):
    worth = marginal_worth(predict, row, explainer.background_)
    assert_allclose(explainer.explain(row).values[0], shapley_values(worth), atol=tolerance)


@pytest.mark.parametrize("contain", [pd.DataFrame, sparse.csr_matrix])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("native", [False, True])
def test_a_linear_booster_is_explained_on_its_margin(native, n_classes, contain):
    xgboost = pytest.importorskip("xgboost")
    rows = contain(X.mask(X > 1))
    kind = xgboost.XGBClassifier if n_classes else xgboost.XGBRegressor
    target = pd.qcut(y, n_classes, labels=False) if n_classes else y + 5
    model = kind(booster="gblinear", n_estimators=5, n_jobs=1).fit(rows, target)
    explainer = SHAPExplainer(model.get_booster() if native else model).fit(rows)
    assert explainer.algorithm_ == "linear"
    assert explainer.explain(rows).scale == ("log-odds" if n_classes else "prediction")
    assert_enumerates(explainer, lambda Z: model.predict(Z, output_margin=True), rows[2:3], 1e-5)
    found, brute = (
        xai.PartialDependence(model, algorithm=algorithm).fit(rows).transform(rows[:3])
        for algorithm in ("auto", "brute")
    )
    assert_allclose(found, brute, atol=1e-5)


def test_a_subclass_that_changes_only_rare_predictions_is_asked_itself():
    class Capped(Ridge):
        def predict(self, X):
            return np.minimum(super().predict(X), 10)

    model = Capped().fit(X, y)
    assert_enumerates(SHAPExplainer(model).fit(X), model.predict, X[:1] + 50)
    with pytest.raises(ValueError, match="Capped overrides predict"):
        SHAPExplainer(model, algorithm="linear").fit(X)


def test_such_a_subclass_keeps_its_gini_importances():
    class Doubled(DecisionTreeRegressor):
        def predict(self, X):
            return 2 * super().predict(X)

    model = Doubled().fit(X, y)
    found = xai.GiniImportance(model).fit(X).feature_importances_
    assert_allclose(found, model.feature_importances_)


class SetInFit(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.inner = Ridge().fit(X, y)
        return self

    def predict(self, X):
        return self.inner.predict(X)


class NoneAtFirst(SetInFit):
    def __init__(self):
        self.inner = None


class FittedInPlace(SetInFit):
    def __init__(self):
        self.inner = Ridge()

    def fit(self, X, y):
        self.inner.fit(X, y)
        return self


@pytest.mark.parametrize("kind", [SetInFit, NoneAtFirst, FittedInPlace])
def test_a_fit_without_trailing_underscores_is_not_repeated(kind):
    fitted, unfitted = kind().fit(X, y), kind()
    assert SHAPExplainer(fitted).fit(X, -y).estimator_ is fitted
    assert_allclose(SHAPExplainer(unfitted).fit(X, y).predict(X), fitted.predict(X))


@pytest.mark.parametrize("classes", [None, ["no", "yes"]])
def test_an_object_with_only_probabilities_is_a_classifier(classes):
    class Scorecard:
        def predict_proba(self, X):
            positive = 1 / (1 + np.exp(-X["a"] * X["b"]))
            return np.column_stack([1 - positive, positive])

    model = Scorecard()
    if classes:
        model.classes_ = classes
    explainer = SHAPExplainer(model).fit(X)
    assert explainer.explain(X[:1]).output_names == ["yes" if classes else 1]
    assert_enumerates(explainer, lambda Z: model.predict_proba(Z)[:, 1], X[:1])


def test_a_function_that_edits_its_argument_reaches_no_input():
    def model(rows):
        rows["a"] *= 2
        rows["product"] = rows["a"] * rows["b"]
        return rows["product"]

    rows = X.copy()
    explainer = SHAPExplainer(model).fit(rows)
    assert_enumerates(explainer, lambda Z: 2 * Z["a"] * Z["b"], rows[:1])
    explainer.predict(rows)
    xai.PermutationImportance(model).fit(rows, y)
    assert rows.equals(X)


def test_a_search_gets_weights_and_groups():
    weights, groups = np.arange(60.0), np.arange(60) // 10
    steps = make_pipeline(StandardScaler(), Ridge())
    search = GridSearchCV(steps, {"ridge__alpha": [1, 9]}, cv=GroupKFold(2))
    explainer = SHAPExplainer(search).fit(X, y, sample_weight=weights, groups=groups)
    expected = search.fit(X, y, groups=groups, ridge__sample_weight=weights).predict(X)
    assert_allclose(explainer.predict(X), expected)


def test_an_evaluation_set_reaches_every_fold_whole():
    model = pytest.importorskip("xgboost").XGBRegressor(n_estimators=3, n_jobs=1)
    found = SHAPExplainer(model, cv=2).fit_transform(X, y, eval_set=[(X, y)], verbose=False)
    assert_allclose(found, SHAPExplainer(model, cv=2).fit_transform(X, y))


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: make_pipeline(FunctionTransformer(), m)])
def test_an_unfitted_catboost_with_categories_can_be_cloned_and_fitted(wrap):
    catboost = pytest.importorskip("catboost")
    model = wrap(catboost.CatBoostRegressor(cat_features=["c"], **QUIET))
    explainer = clone(SHAPExplainer(model)).fit(CATEGORICAL, y)
    assert clone(xai.SHAPSelector(model, max_features=1)).fit(CATEGORICAL, y).support_.sum() == 1
    assert_enumerates(explainer, model.fit(CATEGORICAL, y).predict, CATEGORICAL[:1])


@pytest.mark.parametrize("library", ["catboost", "lightgbm", "xgboost"])
def test_boosters_get_polars_categories_through_pandas(library):
    polars, module = pytest.importorskip("polars"), pytest.importorskip(library)
    model = {
        "catboost": lambda: module.CatBoostRegressor(cat_features=["c"], **QUIET),
        "lightgbm": lambda: module.LGBMRegressor(n_estimators=3, min_child_samples=3, verbose=-1),
        "xgboost": lambda: module.XGBRegressor(n_estimators=3, enable_categorical=True),
    }[library]().fit(CATEGORICAL, y)
    rows = polars.from_pandas(CATEGORICAL)
    found = SHAPExplainer(model).fit(rows).transform(rows[:3])
    assert_allclose(found, SHAPExplainer(model).fit(CATEGORICAL).transform(CATEGORICAL[:3]))


def test_an_explanation_is_not_indexed_by_name():
    with pytest.raises(TypeError, match="to_frame"):
        SHAPExplainer(Ridge()).fit(X, y).explain(X)["a"]


def test_categories_are_not_read_as_a_boosters_codes():
    lightgbm = pytest.importorskip("lightgbm")
    codes = np.arange(90)[:, None] % 3
    frame = pd.DataFrame(10 * codes + 10, columns=["zone"]).astype("category")
    model = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1).fit(frame, codes[:, 0] == 1)
    with pytest.raises(ValueError, match="'zone' holds categories"):
        SHAPExplainer(model).fit(codes).transform(frame)
