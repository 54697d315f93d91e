"""Recursive elimination, against plain loops and scikit-learn's own tools."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor, early_stopping
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, StackingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from xgboost import XGBRegressor

from sklearn_xai import SHAPRFECV, SHAPSelector

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(240, 6)), columns=list("abcdef"))
Y = 3 * X.b - 2 * X.e + RNG.normal(size=240) / 2
SHOPS = X[["a", "b", "c"]].assign(
    shop=RNG.choice(list("xyz"), 240), town=RNG.choice(list("pqr"), 240)
)
SALES = 2 * X.b + 4 * (SHOPS.town == "q") + RNG.normal(size=240) / 2


def kept(selector):
    return selector.get_feature_names_out().tolist()


@pytest.mark.parametrize("routing", [False, True])
def test_the_curve_equals_a_plain_loop_with_weights_and_groups(routing):
    weights, groups = np.arange(240.0) % 4, np.arange(240) // 10
    with config_context(enable_metadata_routing=routing):
        model = Ridge().set_fit_request(sample_weight=True) if routing else Ridge()
        selector = SHAPRFECV(model, cv=GroupKFold(3), step=1)
        results = selector.fit(X, Y, sample_weight=weights, groups=groups).cv_results_
    for fold, (train, test) in enumerate(GroupKFold(3).split(X, Y, groups)):
        left, w = list(X), weights[train]
        while left:
            rows = X.loc[train, left]
            model = Ridge().fit(rows, Y[train], w)
            score = r2_score(Y[test], model.predict(X.loc[test, left]), sample_weight=weights[test])
            assert results[f"split{fold}_test_score"][len(left) - 1] == pytest.approx(score)
            assert list(X.columns[results[f"split{fold}_support"][len(left) - 1]]) == left
            values = model.coef_ * (rows - np.average(rows, axis=0, weights=w))
            left.pop(np.average(np.abs(values), axis=0, weights=w).argmin())


def test_it_selects_and_predicts_as_rfecv_does_on_columns_of_one_spread():
    signs = np.sign(X)
    y = signs @ [0, 3, 0.5, 0, -2, 1] + RNG.normal(size=240)
    ours = SHAPRFECV(LinearRegression(), step=1, cv=None, rule="best", min_features=2).fit(signs, y)
    theirs = RFECV(LinearRegression(), min_features_to_select=2).fit(signs, y)
    for key in ("n_features", "mean_test_score", "std_test_score"):
        assert_allclose(ours.cv_results_[key], theirs.cv_results_[key])
    assert_array_equal(ours.support_, theirs.support_)
    assert_allclose(ours.predict(signs), theirs.predict(signs))
    assert ours.score(signs, y) == pytest.approx(theirs.score(signs, y))
    assert ours.ranking_[[1, 4, 5, 2]].tolist() == [1, 2, 3, 4]


def test_on_pure_noise_the_curve_stays_at_chance():
    rng = np.random.default_rng(1)
    noise, y = rng.normal(size=(200, 300)), np.arange(200) % 2
    selector = SHAPRFECV(LogisticRegression(), step=0.5, cv=4, scoring="accuracy").fit(noise, y)
    limit = 3 * 0.5 / np.sqrt(200)
    assert np.abs(selector.cv_results_["mean_test_score"] - 0.5).max() < limit
    # Columns that were chosen on all rows would pass for signal.
    chosen = SHAPRFECV(LogisticRegression(), step=280, cv=2, min_features=20).fit(noise, y)
    best = chosen.ranking_ <= 20
    assert cross_val_score(LogisticRegression(), noise[:, best], y).mean() > 0.5 + limit


def test_the_rule_takes_the_smallest_size_within_a_standard_error():
    def scorer(model, rows, y):
        return [0.1, 0.79, 0.85, 0.9, 0.9, 0.7][rows.shape[1] - 1] + (rows.index[0] > 0) * 0.2

    selector = SHAPRFECV(Ridge(), step=1, cv=2, scoring=scorer).fit(X, Y)
    assert_allclose(selector.cv_results_["standard_error"], 0.1)
    assert selector.n_features_ == 3
    assert selector.set_params(rule="best").fit(X, Y).n_features_ == 4


def test_a_share_is_taken_of_the_features_that_are_left():
    selector = SHAPRFECV(Ridge(), step=0.4, cv=2).fit(X, Y)
    assert selector.cv_results_["n_features"].tolist() == [1, 2, 3, 4, 6]


def test_a_rare_class_is_not_judged_by_accuracy():
    y = np.where(np.quantile(Y, 0.95) < Y, "fraud", "fine")
    selector = SHAPRFECV(LogisticRegression(C=0.01), cv=3).fit(X, y)
    assert selector.scoring_ == "roc_auc" and kept(selector) == ["b", "e"]
    assert_allclose(selector.predict_proba(X), selector.estimator_.predict_proba(X[["b", "e"]]))
    assert selector.fit(X, np.digitize(Y, [-1, 1])).scoring_ == "roc_auc_ovr"


@pytest.mark.parametrize("always_keep", ["pair", ["f"], [0]])
def test_groups_go_together_and_protected_ones_stay(always_keep):
    groups = {"pair": ["a", "f"], "mixed": ["b", "c"]}
    selector = SHAPRFECV(Ridge(), cv=2, feature_groups=groups, always_keep=always_keep).fit(X, Y)
    assert kept(selector) == ["a", "b", "c", "e", "f"] and selector.n_features_ == 3
    assert selector.cv_results_["split0_support"][:, [0, 5]].all()


@pytest.mark.parametrize(
    "columns",
    [
        ["town", "shop"],
        [4, 3],
        [False, False, False, True, True],
        slice("shop", "town"),
        make_column_selector(dtype_exclude="number"),
    ],
)
def test_a_column_transformer_follows_the_columns(columns):
    encoder = make_column_transformer((OneHotEncoder(), columns), remainder=StandardScaler())
    model = make_pipeline(encoder, Ridge())
    shops = SHOPS.assign(shop=["new", *SHOPS.shop[1:]])  # One fold's encoder has not seen it.
    selector = SHAPRFECV(model, cv=2, step=3).fit(shops, SALES)
    assert kept(selector) == ["b", "town"] and encoder.transformers[0][2] is columns
    by_hand = make_column_transformer((OneHotEncoder(), ["town"]), (StandardScaler(), ["b"]))
    expected = make_pipeline(by_hand, Ridge()).fit(shops, SALES).predict(shops)
    assert_allclose(selector.predict(shops), expected)


def test_a_branch_keeps_its_order_and_a_text_column_stays_a_series():
    first = FunctionTransformer(lambda rows: np.asarray(rows)[:, :1])
    words = CountVectorizer(analyzer="char")
    encoder = make_column_transformer((first, ["b", "a"]), (words, "town"), (words, "shop"))
    model = make_pipeline(encoder, Ridge())
    selector = SHAPRFECV(model, cv=2, step=3).fit(SHOPS, SALES)
    assert kept(selector) == ["b", "town"]
    expected = cross_val_score(model, SHOPS, SALES, cv=2).mean()
    assert selector.cv_results_["mean_test_score"][-1] == pytest.approx(expected)


def test_a_frozen_step_is_refused_and_left_alone():
    encoder = make_column_transformer((StandardScaler(), ["b", "e"])).fit(X)
    with pytest.raises(ValueError, match="A frozen ColumnTransformer cannot"):
        SHAPRFECV(make_pipeline(FrozenEstimator(encoder), Ridge())).fit(X, Y)
    assert encoder.transformers[0][2] == ["b", "e"]


def small_boosters(signs, categories, sets):
    return [
        HistGradientBoostingRegressor(
            max_iter=15, learning_rate=0.4, monotonic_cst=signs, categorical_features=categories,
            interaction_cst=sets, early_stopping=True, random_state=0,
        ),
        LGBMRegressor(
            n_estimators=15, learning_rate=0.4, monotone_constraints=signs,
            interaction_constraints=sets, verbose=-1, n_jobs=1,
        ),
        XGBRegressor(
            n_estimators=15, max_depth=2, monotone_constraints=tuple(signs), n_jobs=1,
            interaction_constraints=[["b"], ["town"]], enable_categorical=True,
        ),
        CatBoostRegressor(
            iterations=15, learning_rate=0.4, depth=2, monotone_constraints=signs, thread_count=1,
            cat_features=categories, one_hot_max_size=5, verbose=0, allow_writing_files=False,
        ),
    ]  # fmt: skip


@pytest.mark.parametrize("library", range(4))
def test_a_boosters_settings_follow_the_columns(library):
    shops = SHOPS.astype({"shop": "category", "town": "category"})
    model = small_boosters([-1, 1, -1, 0, 0], ["shop", "town"], [[0, 1], [2, 3], [4]])[library]
    selector = SHAPRFECV(model, cv=2, step=3, scoring=lambda m, rows, y: -abs(rows.shape[1] - 2))
    assert kept(selector.fit(shops, SALES)) == ["b", "town"]
    by_hand = small_boosters([1, 0], ["town"], [[0], [1]])[library].fit(shops[["b", "town"]], SALES)
    assert_allclose(selector.predict(shops), by_hand.predict(shops[["b", "town"]]))


@pytest.mark.filterwarnings("ignore:.*eval_set.*deprecated")
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_validation_rows_for_early_stopping_follow_the_columns(library):
    options = {"n_estimators": 200, "learning_rate": 0.5, "max_depth": 2, "n_jobs": 1}
    if library == "lightgbm":
        model = LGBMRegressor(**options, verbose=-1)
        params = {"callbacks": [early_stopping(2, verbose=False)]}
    else:
        model, params = XGBRegressor(**options, early_stopping_rounds=2), {"verbose": False}
    selector = SHAPRFECV(model, cv=2, step=4, n_jobs=2)
    selector.fit(X[:180], Y[:180], eval_set=[(X[180:], Y[180:])], **params)
    assert kept(selector) == ["b", "e"]
    few = X[["b", "e"]]
    by_hand = clone(model).fit(few[:180], Y[:180], eval_set=[(few[180:], Y[180:])], **params)
    assert_allclose(selector.predict(X), by_hand.predict(few))


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_raw_validation_rows_are_encoded_at_each_step(library):
    options = {"n_estimators": 200, "learning_rate": 0.5, "max_depth": 2, "n_jobs": 1}
    if library == "lightgbm":
        booster = LGBMRegressor(**options, verbose=-1)
        params = {"callbacks": [early_stopping(2, verbose=False)]}
    else:
        booster, params = XGBRegressor(**options, early_stopping_rounds=2), {"verbose": False}

    def encoder(categories, numbers):
        return make_column_transformer(
            (OneHotEncoder(sparse_output=False), categories), (StandardScaler(), numbers)
        )

    shops = SHOPS.copy()
    shops.loc[0, "shop"] = "rare"  # One fold's encoder refuses this held-out category.
    train, held_out, weights = shops[:180], shops[180:], 1 + np.arange(180) % 3
    model = Pipeline([("encode", encoder(["shop", "town"], ["a", "b", "c"])), ("boost", booster)])
    given = {f"boost__{name}": value for name, value in params.items()}

    def prefer_two(model, rows, y, sample_weight=None):
        model.predict(rows)
        return -abs(rows.shape[1] - 2)

    selector = SHAPRFECV(model, cv=2, step=3, scoring=prefer_two)
    selector.fit(
        train,
        SALES[:180],
        sample_weight=weights,
        boost__eval_set=[(held_out, SALES[180:])],
        **given,
    )
    assert kept(selector) == ["b", "town"]

    encode = encoder(["town"], ["b"]).fit(train).transform
    by_hand = clone(booster).fit(
        encode(train),
        SALES[:180],
        sample_weight=weights,
        eval_set=[(encode(held_out), SALES[180:])],
        **params,
    )
    assert_allclose(selector.predict(shops), by_hand.predict(encode(shops)))
    with pytest.raises(ValueError, match="raw frames"):
        selector.fit(train, SALES[:180], boost__eval_set=[(encode(held_out), SALES[180:])])


def test_a_stack_with_the_default_final_estimator_is_a_model():
    stack = make_pipeline(
        StandardScaler(), StackingClassifier([("linear", LogisticRegression())], cv=2)
    )
    selector = SHAPRFECV(stack, cv=2, step=4).fit(X, Y > 0)
    assert (kept(selector), selector.scoring_) == (["b", "e"], "roc_auc")
    assert selector.predict_proba(X).shape == (240, 2)
    assert kept(SHAPSelector(stack, max_features=2).fit(X, Y > 0)) == ["b", "e"]


@pytest.mark.parametrize("contain", [np.array, pl.from_pandas, sparse.csr_array])
def test_containers_workers_and_pickles_change_nothing(contain):
    model, cv = Ridge(solver="sparse_cg", tol=1e-12), KFold(3, shuffle=True, random_state=0)
    expected = SHAPRFECV(model, cv=cv).fit(X, Y)
    stored = pickle.dumps(SHAPRFECV(model, cv=cv, n_jobs=2).fit(contain(X), Y))
    assert b"sklearn_xai._" not in stored
    loaded = pickle.loads(stored)
    assert_allclose(loaded.feature_importances_, expected.feature_importances_)
    assert_allclose(loaded.predict(contain(X)), expected.predict(X))


@pytest.mark.filterwarnings("error")
def test_a_black_box_works_and_set_output_does_not_reach_it():
    rows = X.to_numpy()[:60, :3]
    selector = SHAPRFECV(KNeighborsRegressor(), cv=2).set_output(transform="pandas")
    assert list(selector.fit_transform(rows, rows[:, 1])) == ["x1"]
    assert selector.score(rows, rows[:, 1]) > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 0}, "step must be"),
        ({"step": 1.0}, "step must be a share"),
        ({"rule": "smallest"}, "rule must be"),
        ({"min_features": 7}, "more than the 6"),
        ({"always_keep": ["z"]}, "always_keep names 'z'"),
        ({"scoring": ["r2"]}, "one scorer"),
        ({"scoring": lambda model, rows, y: np.nan}, "The score is nan"),
        ({"estimator": Ridge().fit(X, Y)}, "unfitted"),
        ({"estimator": make_pipeline(PCA(3), Ridge())}, "Use min_features"),
        (
            {"estimator": make_pipeline(PCA(), LGBMRegressor(monotone_constraints=[1] * 6))},
            "cannot be carried over to fewer columns",
        ),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        SHAPRFECV(**{"estimator": Ridge()} | options).fit(X, Y)
