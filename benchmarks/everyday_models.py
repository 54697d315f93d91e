"""The pipelines and wrappers that people deploy, for the Adult and the housing table.

Each function returns {name: model}. The libraries of the steps are imported only when needed.
"""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_selector
from sklearn.compose import make_column_transformer as by_columns
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.ensemble import (
    RandomForestClassifier,
    RandomForestRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)
from sklearn.svm import SVR


def one_hot(*steps):
    """Scaled numbers and one-hot categories, and then `steps`."""
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    encoder = by_columns(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(sparse_output=False, handle_unknown="ignore"),
    )
    return make_pipeline(encoder, *steps)


def classifier():
    return LGBMClassifier(verbose=-1)


def regressor():
    return LGBMRegressor(verbose=-1)


def logistic():
    return LogisticRegression(max_iter=300)


def log_target(model):
    return TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)


def add_ratio(frame):
    return frame.assign(rooms_per_household=frame["total_rooms"] / frame["households"])


class Statsmodel:
    """Trains one of statsmodels' classes on the numeric columns; `fit` returns its results."""

    def __init__(self, build):
        self.build = build

    def fit(self, X, y):
        return self.build(y, X).fit()


def additive_on_adult(categories):
    """Models whose SHAP values on the additive scale should be exact."""
    import category_encoders
    import skrub
    from catboost import CatBoostClassifier
    from feature_engine.encoding import MeanEncoder, RareLabelEncoder
    from imblearn.ensemble import BalancedRandomForestClassifier
    from imblearn.over_sampling import SMOTE
    from imblearn.pipeline import make_pipeline as with_sampler

    return {
        "one-hot and LightGBM": one_hot(classifier()),
        "skrub's tabular_pipeline": skrub.tabular_pipeline("classifier"),
        "category_encoders": make_pipeline(category_encoders.TargetEncoder(), classifier()),
        "feature-engine": make_pipeline(
            RareLabelEncoder(0.01, n_categories=2), MeanEncoder(unseen="encode"), classifier()
        ),
        "SMOTE": with_sampler(one_hot()[0], SMOTE(random_state=0), classifier()),
        "balanced forest": one_hot(BalancedRandomForestClassifier(max_depth=6, random_state=0)),
        "tuned threshold": TunedThresholdClassifierCV(one_hot(classifier()), cv=2),
        "fixed threshold": FixedThresholdClassifier(one_hot(classifier()), threshold=0.3),
        "one-vs-rest": one_hot(OneVsRestClassifier(classifier())),
        "SVD and logistic": one_hot(TruncatedSVD(20, random_state=0), logistic()),
        "CatBoost's statistics of single columns": CatBoostClassifier(
            100, cat_features=categories, max_ctr_complexity=1, verbose=0, allow_writing_files=False
        ),
    }


def additive_on_housing():
    import skrub
    from interpret.glassbox import ExplainableBoostingRegressor

    fill = FunctionTransformer(lambda frame: frame.fillna({"total_bedrooms": 0}))
    members = [("trees", regressor()), ("linear", Ridge())]
    return {
        "skrub's TableVectorizer": make_pipeline(skrub.TableVectorizer(), regressor()),
        "a function that fills gaps": make_pipeline(fill, one_hot(regressor())),
        "log target": log_target(one_hot(regressor())),
        "stacking with a linear head": one_hot(StackingRegressor(members, Ridge(), cv=2)),
        "PCA and ridge": one_hot(PCA(8), Ridge()),
        "polynomial features and ridge": one_hot(PolynomialFeatures(2), Ridge()),
        "EBM": ExplainableBoostingRegressor(
            interactions=3, outer_bags=1, max_rounds=100, n_jobs=1, random_state=0
        ),
    }


def statsmodels_on_housing():
    from statsmodels import api

    gamma = api.families.Gamma(api.families.links.Log())
    return {
        "statsmodels' OLS": Statsmodel(api.OLS),
        "statsmodels' GLM": Statsmodel(lambda y, X: api.GLM(y, X, gamma)),
    }


def linked_on_adult():
    """Models that can be parsed, but whose output is not additive."""
    members = [("trees", classifier()), ("linear", logistic())]
    return {
        "LightGBM's probability": one_hot(classifier()),
        "calibrated LightGBM": one_hot(CalibratedClassifierCV(classifier(), cv=3, ensemble=False)),
        "soft voting": one_hot(VotingClassifier(members, voting="soft")),
        "stacked classifiers": one_hot(StackingClassifier(members, cv=2)),
    }


def linked_on_housing():
    return {
        "log target in dollars": log_target(one_hot(regressor())),
        "a ratio of two columns": make_pipeline(
            FunctionTransformer(add_ratio), one_hot(regressor())
        ),
    }


def black_boxes(table):
    """Models for `widened` tables. The benchmark hides them behind a function."""
    if table == "Adult":
        return {"LightGBM's probability": classifier()}
    network = MLPRegressor(hidden_layer_sizes=(64, 32), max_iter=40, random_state=0)
    scaled = make_pipeline(StandardScaler(), network)
    return {"MLP": TransformedTargetRegressor(scaled, transformer=StandardScaler())}


def costly_backgrounds(table):
    """Models whose exact algorithm takes a time in proportion to the background."""
    if table == "Adult":
        return {"forest": one_hot(RandomForestClassifier(50, random_state=0))}
    return {
        "forest": one_hot(RandomForestRegressor(50, max_features=0.5, random_state=0)),
        "SVR": one_hot(SVR(C=100_000, epsilon=80_000)),
    }


def widened(X):
    """Numbers only: 26 features for Adult and 20 for housing, by indicators and ratios."""
    numbers = X.select_dtypes("number")
    numbers = numbers.fillna(numbers.median())
    small = [name for name in X.select_dtypes("category") if X[name].nunique() <= 7]
    parts = [numbers, pd.get_dummies(X[small])]
    if "households" in X:
        counts = numbers[["total_rooms", "total_bedrooms", "population"]]
        for divisor in ("households", "population", "total_rooms"):
            ratios = counts.drop(columns=divisor, errors="ignore").div(numbers[divisor], axis=0)
            parts.append(np.log(ratios).add_suffix(f" per {divisor}"))
    return pd.concat(parts, axis=1).astype(float)
