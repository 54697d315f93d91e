"""Models behind the steps of skrub, category_encoders, feature-engine and imbalanced-learn."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sklearn_xai as xai
from sklearn_xai.exceptions import UnsupportedModelError
from tests.support.oracles import marginal_worth, shapley_values

pytestmark = [
    pytest.mark.filterwarnings("error::sklearn_xai.exceptions.FallbackWarning"),
    pytest.mark.filterwarnings("ignore:Could not infer format"),
]

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "size": rng.uniform(1, 3, 120),
        "size_limit": np.where(rng.random(120) < 0.1, np.nan, rng.normal(size=120)),
        "town": rng.choice(["ash", "elm", "fir", "oak"], 120),
        "street": [f"road {number}" for number in rng.integers(60, size=120)],
    }
)
X.loc[[100, 101], "town"] = "yew"  # The background lacks this level, and an explained row has it.
y = (X["size"] + (X.town == "ash") + rng.normal(size=120) / 2 > 2.2).astype(int)
DATED = X.assign(day=pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=120), "D"))


def assert_exact(model, rows=X, algorithm="linear"):
    model.fit(rows, y)
    explainer = xai.SHAPExplainer(model).fit(rows[:30])
    assert explainer.algorithm_ == algorithm
    for row, found in enumerate(explainer.transform(rows[99:101]), 99):
        worth = marginal_worth(model.decision_function, rows[row : row + 1], rows[:30])
        assert_allclose(found, shapley_values(worth), atol=1e-5)  # skrub computes in float32.


def test_skrub_s_pipelines():
    skrub = pytest.importorskip("skrub")
    assert_exact(skrub.tabular_pipeline(LogisticRegression()), DATED)
    booster = HistGradientBoostingClassifier(max_iter=10, min_samples_leaf=2)
    assert_exact(skrub.tabular_pipeline(booster), DATED, "tree")


def test_skrub_s_steps():
    skrub = pytest.importorskip("skrub")
    from sklearn.impute import SimpleImputer

    steps = [
        skrub.Cleaner(),
        skrub.ApplyToCols(skrub.DatetimeEncoder(add_total_seconds=False), "day"),
        skrub.DropCols(["day_year"]),
        skrub.ApplyToCols(skrub.StringEncoder(3), "street"),
        skrub.ApplyToCols(skrub.MinHashEncoder(n_components=2), "town"),
        skrub.ApplyToCols(SimpleImputer(), ["size", "size_limit"]),
        skrub.SelectCols(skrub.selectors.numeric()),
        skrub.SquashingScaler(),
    ]
    assert_exact(make_pipeline(*steps, LogisticRegression()), DATED)


ENCODERS = """BackwardDifference BaseN Binary CatBoost Count Gray Helmert JamesStein LeaveOneOut
MEstimate OneHot Ordinal Polynomial Quantile RankHot Sum Summary Target WOE"""


@pytest.mark.parametrize("name", ENCODERS.split())
def test_category_encoders(name):
    encoder = getattr(pytest.importorskip("category_encoders"), f"{name}Encoder")()
    assert_exact(make_pipeline(encoder, LogisticRegression(max_iter=500)), X.fillna(0))


def test_hashing_into_shared_columns_is_named():
    encoder = pytest.importorskip("category_encoders").HashingEncoder(max_process=1)
    model = make_pipeline(encoder, LogisticRegression()).fit(X.fillna(0), y)
    with pytest.raises(UnsupportedModelError, match="HashingEncoder makes a column from several"):
        xai.SHAPExplainer(model, algorithm="linear").fit(X.fillna(0))


def test_feature_engine():
    pytest.importorskip("feature_engine")
    from feature_engine import discretisation, encoding, imputation, outliers, selection
    from feature_engine.datetime import DatetimeFeatures
    from feature_engine.pipeline import make_pipeline
    from feature_engine.transformation import LogTransformer

    steps = [
        imputation.AddMissingIndicator(),
        imputation.MeanMedianImputer(),
        DatetimeFeatures(["day"], ["month", "weekend"]),
        LogTransformer(["size"]),
        outliers.Winsorizer(variables=["size"]),
        discretisation.EqualFrequencyDiscretiser(["size_limit"]),
        encoding.RareLabelEncoder(0.02, variables=["street"]),
        encoding.MeanEncoder(variables=["street"]),
        encoding.OneHotEncoder(variables=["town"]),
        selection.DropConstantFeatures(),
    ]
    assert_exact(make_pipeline(*steps, LogisticRegression(max_iter=500)), DATED)


def test_imbalanced_learn_s_samplers_play_no_part():
    pytest.importorskip("imblearn")
    from imblearn.over_sampling import SMOTE, RandomOverSampler
    from imblearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    steps = RandomOverSampler(random_state=0), OneHotEncoder(), SMOTE(random_state=0)
    assert_exact(make_pipeline(*steps, LogisticRegression()), X[["town", "street"]])
