"""Selectors and explainers among scikit-learn's own tools."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_selection import RFE, RFECV, SelectFromModel
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import sklearn_xai as xai
from benchmarks import planted

EXPLAINERS = [
    xai.SHAPExplainer,
    xai.LIMEExplainer,
    xai.PermutationImportance,
    xai.GiniImportance,
    xai.PartialDependence,
    xai.AccumulatedLocalEffects,
]
SELECTORS = [partial(xai.SHAPSelector, max_features=2), partial(xai.BorutaSelector, max_iter=10)]


@pytest.mark.parametrize("explainer", EXPLAINERS)
@pytest.mark.parametrize(
    "select", [SelectFromModel, partial(RFE, n_features_to_select=2), partial(RFECV, cv=2)]
)
def test_scikit_learn_selects_by_every_explainer(explainer, select):
    X = pd.DataFrame(planted.noise(200, 4)[0], columns=list("abcd"))
    y = 1.0 * (X.b > 0) + (X.d > 0)
    selector = select(explainer(DecisionTreeRegressor(max_depth=2, random_state=0))).fit(X, y)
    assert selector.get_feature_names_out().tolist() == ["b", "d"]


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 2)), columns=["size", "noise"])
    X = X.assign(town=rng.choice(list("abc"), 400), shop=rng.choice(list("xyz"), 400))
    return X, X["size"] + 2 * (X.town == "a")


def encoder():
    return make_column_transformer(
        (OneHotEncoder(sparse_output=False), make_column_selector(dtype_exclude="number")),
        (StandardScaler(), make_column_selector(dtype_include="number")),
        verbose_feature_names_out=False,
    )


@pytest.mark.parametrize("make", SELECTORS)
def test_selection_before_a_column_transformer(make, table):
    model = make_pipeline(encoder(), Ridge())
    pipeline = make_pipeline(make(model), model).fit(*table)
    assert pipeline[0].get_feature_names_out().tolist() == ["size", "town"]
    assert pipeline.score(*table) > 0.99


@pytest.mark.parametrize("make", SELECTORS)
def test_selection_after_a_column_transformer_keeps_one_hot_features_whole(make, table):
    selector = make(Ridge(), feature_groups=lambda name: name.split("_")[0])
    pipeline = make_pipeline(encoder(), selector, Ridge()).set_output(transform="pandas")
    names = pipeline.fit(*table)[:-1].get_feature_names_out()
    assert names.tolist() == ["town_a", "town_b", "town_c", "size"]


@pytest.mark.parametrize(
    "selector",
    [
        xai.SHAPSelector(LogisticRegression(), max_features=20),
        xai.BorutaSelector(LogisticRegression(), max_iter=10, alpha=0.5, keep_tentative=True),
    ],
)
def test_on_pure_noise_a_cross_validated_pipeline_scores_at_chance(selector):
    X, y, _ = planted.noise(200, 300)
    honest = cross_val_score(make_pipeline(selector, LogisticRegression()), X, y, cv=4).mean()
    assert abs(honest - 0.5) < 3 * 0.5 / np.sqrt(200)


def test_out_of_fold_attributions_do_not_leak_a_noise_target():
    X, y, _ = planted.noise(600, 5)

    def training_accuracy(cv):
        explainer = xai.SHAPExplainer(DecisionTreeClassifier(random_state=0), cv=cv)
        values = explainer.fit_transform(X, y)
        return LogisticRegression().fit(values, y).score(values, y)

    assert training_accuracy(None) > 0.95
    assert training_accuracy(5) < 0.5 + 4 * 0.5 / np.sqrt(600)
