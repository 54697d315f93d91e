from decimal import Decimal
from typing import ClassVar

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import binomtest, zscore
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.validation import has_fit_parameter

from benchmarks import planted
from sklearn_xai import BorutaSelector
from sklearn_xai._data.validation import as_table
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._selection.forest import DefaultForest
from sklearn_xai._selection.shadows import with_shadows
from tests.support.memory import peak_bytes, sparse_table

pytestmark = pytest.mark.filterwarnings("ignore:No features were selected", "ignore:Boruta drops")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "noise": rng.normal(size=300),
            "town": rng.choice(list("abcd"), 300),
            "size": np.where(rng.random(300) < 0.1, np.nan, rng.integers(9, size=300)),
            "shop": rng.choice(list("xyz"), 300),
        },
        index=np.arange(300) % 7,
    )
    return X, 4 * X.town.isin(["a", "c"]) + X["size"].fillna(4) + rng.normal(size=300)


def kept(selector):
    return selector.get_feature_names_out().tolist()


@pytest.mark.parametrize(
    "problem", [planted.linear, planted.xor, planted.redundant, planted.many_valued, planted.noise]
)
def test_planted_features_are_found_and_no_others(problem):
    X, y, n_relevant = problem(800, 14)
    found = BorutaSelector(max_iter=25).fit(X, y).get_support(indices=True)
    assert found.tolist() == list(range(n_relevant))


def test_decisions_are_the_binomial_tests_of_the_history():
    X, y, _ = planted.linear(150, 15)
    selector = BorutaSelector(Ridge(), max_iter=40, alpha=0.05).fit(X, y)
    hits = np.cumsum(selector.importance_history_ > selector.shadow_history_[:, 2:], axis=0)
    for feature, decision in enumerate(selector.decision_):
        expected = "tentative"
        for done, count in enumerate(hits[:, feature], start=1):
            for side, outcome in [("greater", "confirmed"), ("less", "rejected")]:
                if binomtest(count, done, alternative=side).pvalue < 0.05 / 15:
                    expected = outcome
            if expected != "tentative":
                break
        n_played = np.isfinite(selector.importance_history_[:, feature]).sum()
        assert (decision, n_played) == (
            expected,
            done if expected == "rejected" else selector.n_iter_,
        )
    assert {"confirmed", "rejected"} <= set(selector.decision_)
    confirmed = selector.decision_ == "confirmed"
    by_importance = np.argsort(-selector.importance_history_[:, confirmed].mean(axis=0))
    assert selector.ranking_[confirmed][by_importance].tolist() == [*range(1, confirmed.sum() + 1)]


@pytest.mark.parametrize("importance", ["shap", "gini", "permutation"])
@pytest.mark.parametrize("classifies", [False, True])
def test_each_importance_works_on_strings_and_nan(table, importance, classifies):
    X, y = table
    y = np.where(y > 6, "high", "low") if classifies else y
    selected = BorutaSelector(importance=importance, max_iter=12).fit_transform(X, y)
    pd.testing.assert_frame_equal(selected, X[["town", "size"]])


@pytest.mark.parametrize(
    "load",
    [
        lambda X: X.astype({"town": "category", "shop": object}),
        lambda X: X.convert_dtypes(),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.set_axis([3, 2, 1, 0], axis=1),
        lambda X: X.assign(size=pd.to_datetime(X["size"], unit="D")),
        lambda X: X.replace({"size": {8: np.inf}}),
        lambda X: X.to_numpy(),
        pl.from_pandas,
    ],
)
def test_a_table_gives_the_same_result_however_it_was_loaded(table, load):
    X, y = table
    clean, other = (BorutaSelector(max_iter=1).fit(rows, y) for rows in (X, load(X)))
    assert_array_equal(other.importance_history_, clean.importance_history_)


def test_identifiers_of_a_sorted_table_are_not_selected():
    X = pd.DataFrame({"id": [f"row {row:03}" for row in range(200)]})
    assert BorutaSelector(max_iter=12).fit(X, np.arange(200) < 100).decision_[0] != "confirmed"


def encoded(text, numbers):
    encoder = make_column_transformer((OneHotEncoder(), text), (SimpleImputer(), numbers))
    return make_pipeline(encoder, Ridge())


def catboost():
    regressor = pytest.importorskip("catboost").CatBoostRegressor
    return regressor(
        10,
        0.5,
        2,
        cat_features=["town", "shop"],
        one_hot_max_size=9,
        silent=True,
        allow_writing_files=False,
    )


@pytest.mark.parametrize(
    "model",
    [
        lambda: encoded(["town", "shop"], [0, 2]),
        lambda: encoded(make_column_selector("n$|p$"), [True, False, True, False]),
        lambda: HistGradientBoostingRegressor(max_iter=5, categorical_features=["town", "shop"]),
        catboost,
    ],
)
def test_a_model_that_lists_columns_takes_their_shadows_too(table, model):
    selector = BorutaSelector(model(), max_iter=9).fit(*table)
    assert kept(selector) == ["town", "size"]


@pytest.mark.parametrize(
    "model",
    [
        TransformedTargetRegressor(encoded(["town", "shop"], [0, 2])),
        VotingRegressor([("only", encoded([1, 3], [0, 2]))]),
        make_pipeline(SimpleImputer(strategy="most_frequent"), encoded([1, 3], [0, 2])),
    ],
)
def test_column_lists_are_followed_inside_other_models(table, model):
    selector = BorutaSelector(model, importance="permutation", max_iter=9).fit(*table)
    assert kept(selector) == ["town", "size"]


def test_the_model_gets_its_categories_and_nullable_types(table):
    X, y = table
    X = X.astype({"town": "category", "shop": "category", "size": "Float64"})
    X.index = np.arange(len(X))[::-1] // 2
    found = with_shadows(as_table(X), [[0], [1], [3]] * 2, [0, 1] * 3, np.random.default_rng(0))
    assert found.native.dtypes.tolist() == X.dtypes.iloc[[0, 1, 3] * 2].tolist()
    selector = BorutaSelector(HistGradientBoostingRegressor(max_iter=5), max_iter=9).fit(X, y)
    assert kept(selector) == ["town", "size"]


@pytest.mark.parametrize("constraints", [{"a": 1, "b": 1}, [1, 1, 0]])
def test_a_monotonic_constraint_stays_with_its_column(constraints):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=list("abc"))
    model = HistGradientBoostingRegressor(max_iter=5, monotonic_cst=constraints)
    selector = BorutaSelector(model, max_iter=9).fit(X, X @ [1, -3, -1])
    assert "c" in kept(selector) and not np.nanmax(selector.importance_history_[:, 1])


@pytest.mark.parametrize("setting", [{"categorical_features": [0]}, {"interaction_cst": [[0, 1]]}])
def test_a_setting_that_would_land_on_other_columns_is_refused(table, setting):
    encoder = make_column_transformer((OrdinalEncoder(), ["town", "shop"]), remainder="passthrough")
    with pytest.raises(ValueError, match=f"{next(iter(setting))}=.* cannot be carried over"):
        BorutaSelector(make_pipeline(encoder, HistGradientBoostingRegressor(**setting))).fit(*table)


@pytest.mark.parametrize("contain", [np.asarray, sparse.csr_array, pd.DataFrame, pl.DataFrame])
def test_shadows_shuffle_a_group_whole_and_leave_the_input_alone(contain):
    X = np.arange(60.0).reshape(20, 3) * (np.arange(20) % 3 > 0)[:, None]
    table, blocks = as_table(contain(X.copy())), [[0, 2], [1], [0, 2]]
    found = with_shadows(table, blocks, [True, False, False], np.random.default_rng(0)).to_numpy()
    assert_array_equal(found[:, 2:], X[:, [1, 0, 2]])
    assert sorted(found[:, :2].tolist()) == sorted(X[:, [0, 2]].tolist())
    assert not np.array_equal(found[:, 0], X[:, 0])
    assert_array_equal(table.to_numpy(), X)


def test_a_group_of_sparse_columns_is_kept_whole(table):
    X, y = table
    encoder = OneHotEncoder().fit(X[["town", "shop"]])
    groups = {"town": range(4), "shop": range(4, 7)}
    selector = BorutaSelector(feature_groups=groups, max_iter=10)
    assert selector.fit_transform(encoder.transform(X[["town", "shop"]]), y).shape == (300, 4)


@pytest.mark.parametrize("routing", [False, True])
def test_weights_and_groups_are_passed_on(routing):
    X, weights = planted.noise(300, 3)[0], np.arange(300) % 2
    y = np.where(weights, X[:, 0], 10 * X[:, 1])
    with config_context(enable_metadata_routing=routing):
        selector = BorutaSelector(cv=GroupKFold(3), max_iter=10)
        selector.fit(X, y, sample_weight=weights, groups=np.arange(300) // 30)
    assert kept(selector) == ["x0"]


def test_workers_do_not_change_the_result():
    X, y, _ = planted.redundant(150, 14)
    one, three = (
        BorutaSelector(LogisticRegression(), max_iter=20, n_jobs=n).fit(X, y) for n in (1, 3)
    )
    assert np.isnan(one.importance_history_).any()
    assert_array_equal(one.importance_history_, three.importance_history_)


def test_undecided_features_are_reported_and_can_be_kept(table, capsys):
    with pytest.warns(UserWarning, match="No features were selected: 4 are still tentative"):
        BorutaSelector(max_iter=2, progress=True).fit(*table)
    assert "Boruta" in capsys.readouterr().err
    assert BorutaSelector(max_iter=2, keep_tentative=True).fit(*table).support_.all()


def test_what_cannot_work_is_refused_with_its_cause(table):
    X, y = table
    fitted = DecisionTreeRegressor().fit(X[["noise"]], y)
    words = make_pipeline(make_column_transformer((CountVectorizer(), "town")), Ridge())
    for options, target, message in [
        ({"estimator": fitted}, y, "fitted or frozen"),
        ({"estimator": FrozenEstimator(fitted)}, y, "fitted or frozen"),
        ({"estimator": words}, y, "single column 'town'"),
        ({"alpha": 1}, y, "alpha"),
        ({"max_iter": 0}, y, "max_iter"),
        ({"importance": "gain"}, y, "importance"),
        ({}, None, "requires y"),
        ({}, X["size"], "missing values"),
    ]:
        selector = BorutaSelector(**options)
        with pytest.raises(ValueError, match=message):
            selector.fit(X, target)
        assert not hasattr(selector, "n_features_in_")


class CountingQuadratic(RegressorMixin, BaseEstimator):
    """A model without an exact algorithm."""

    n_rows = 0

    def fit(self, X, y):
        self.ridge_ = Ridge().fit(X**2, y)
        return self

    def predict(self, X):
        CountingQuadratic.n_rows += len(X)
        return self.ridge_.predict(X**2)


def test_sampled_shap_finds_the_features_on_a_small_budget():
    X = np.random.default_rng(0).normal(size=(200, 8))
    selector = BorutaSelector(CountingQuadratic(), max_iter=12).fit(X, X[:, 0] ** 2 - X[:, 3] ** 2)
    assert selector.get_support(indices=True).tolist() == [0, 3]
    assert CountingQuadratic.n_rows < selector.n_iter_ * 100 * 16 * 21


@pytest.mark.parametrize("model", [None, Ridge(), DecisionTreeRegressor(max_depth=3)], ids=repr)
def test_wide_sparse_input_is_not_made_dense(model):
    X, y = sparse_table(20_000, 2000)
    selector = BorutaSelector(model, max_iter=1, keep_tentative=True)
    selector.fit(X[:200, :50], y[:200])  # Loading the kernels takes memory too.
    assert peak_bytes(lambda: selector.fit_transform(X, y)) < 8 * np.prod(X.shape) / 4


def levels_and_numbers(task, n_rows=1500, seed=0):
    """Pairs of a number and a 28-level column that explain 20% and 6% of the variance each."""
    rng = np.random.default_rng(seed)
    X, y = pd.DataFrame(), 0.7 * rng.normal(size=n_rows)
    for name, share in [("strong", 0.2), ("weak", 0.06)]:
        number, level = rng.normal(size=n_rows), rng.integers(28, size=n_rows)
        X[f"{name} number"], X[f"{name} level"] = number, level.astype(str)
        y += share**0.5 * (number + zscore(rng.normal(size=28))[level])
    for count in (5, 28, 300):
        X[f"noise of {count}"] = rng.integers(count, size=n_rows).astype(str)
    X["id"] = np.argsort(np.argsort(y)).astype(str)
    return X, {"regression": y, "binary": y > 0, "multiclass": np.digitize(y, [-0.7, 0, 0.7])}[task]


@pytest.mark.parametrize(
    ("task", "cv"), [("regression", None), ("binary", None), ("multiclass", None), ("binary", 3)]
)
def test_many_levels_are_found_as_numbers_are_and_their_noise_is_not(task, cv):
    X, y = levels_and_numbers(task)
    assert kept(BorutaSelector(max_iter=14, cv=cv).fit(X, y)) == list(X.columns[:4])


def test_a_neighbourhood_is_found_among_many_columns_that_follow_it():
    rng = np.random.default_rng(0)
    place, wealth = rng.integers(28, size=1000), zscore(rng.normal(size=28))
    X = pd.DataFrame(0.7 * wealth[place, None] + rng.normal(size=(1000, 40))).add_prefix("x")
    y = wealth[place] + 0.6 * (X["x0"] - 0.7 * wealth[place]) + 0.6 * rng.normal(size=1000)
    selector = BorutaSelector(max_iter=13).fit(X.assign(place=place.astype(str)), np.exp(y / 3))
    assert selector.decision_[-1] == "confirmed" and selector.ranking_[-1] <= 2  # Beside x0.


def test_a_category_that_only_interacts_is_found():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=600), "level": rng.choice(list("abcd"), 600)})
    y = X["x"] * np.where(X["level"] < "c", 1, -1)
    assert BorutaSelector(max_iter=15).fit(X, y).support_.all()


def test_a_flag_too_rare_to_fill_a_leaf_is_found():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(5000) < 8, rng.normal(size=(5000, 2))])
    y = X @ [30, 1, 0] + rng.normal(size=5000)
    assert kept(BorutaSelector(max_iter=12).fit(X, y)) == ["x0", "x1"]


@pytest.mark.parametrize("importance", ["auto", "gini", "permutation"])
def test_the_default_forest_is_measured_on_the_held_out_rows(importance):
    X = np.random.default_rng(0).normal(size=(400, 2))
    train, test = np.arange(200), np.arange(200, 400)
    y = X[:, 0] + np.where(np.arange(400) < 200, X[:, 1], -X[:, 1])
    selector = BorutaSelector(importance=importance, cv=[(train, test)], max_iter=10).fit(X, y)
    assert selector.decision_.tolist() == ["confirmed", "rejected"]


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_held_out_gains_on_the_training_rows_are_the_trees_impurity_decrease(task):
    X, y = levels_and_numbers(task, n_rows=200)  # So few that each tree has them all.
    forest, data = DefaultForest.prepare(TrainingSet(as_table(X), y, None, {}, {}))
    model = forest.grow(data, np.ones(200), seed=0)
    found = forest.gains(model, data, np.arange(200))
    assert_allclose(found / found.sum(), model.feature_importances_, atol=0.005)
    residual = np.mean([1 - brier_ratio(tree, data) for tree in model.estimators_])
    assert found.sum() == pytest.approx(residual)


def brier_ratio(tree, data):
    """A tree's squared error on its rows, as a share of their variance."""
    X, y = data.table.native, data.y
    if not hasattr(tree, "predict_proba"):
        return 1 - tree.score(X, y)
    one_hot = np.eye(y.max() + 1)[y]
    return np.square(one_hot - tree.predict_proba(X)).mean(0).sum() / one_hot.var(0).sum()


def test_dropping_an_undecided_feature_is_reported_by_name():
    X, y, _ = planted.linear(150, 15)
    with pytest.warns(UserWarning, match="Raise max_iter, or set keep_tentative=True") as caught:
        selector = BorutaSelector(max_iter=12).fit(X, y)
    assert selector.support_.any()
    for position, decision in enumerate(selector.decision_):
        assert (f"'x{position}'" in str(caught[0].message)) == (decision == "tentative")


@pytest.mark.parametrize("size", [1e-300, 1e308])
def test_the_size_of_the_weights_and_of_the_target_does_not_matter(table, size):
    X, y = table
    plain = BorutaSelector(max_iter=2, cv=2).fit(X, y)
    scaled = BorutaSelector(max_iter=2, cv=2).fit(X, y / 99 * size, np.full(300, size))
    assert_allclose(scaled.importance_history_, plain.importance_history_, atol=0.02)


def test_dates_and_decimals_are_ordered_and_lists_are_refused(table):
    X, y = table
    size = X["size"].fillna(4) + X["noise"] / 100
    as_dates = (pd.Timestamp("2020") + pd.to_timedelta(100 * y, unit="D")).dt.date
    for rows, target in [(X.assign(size=size.map(Decimal)), y.map(Decimal)), (X, as_dates)]:
        assert kept(BorutaSelector(max_iter=10).fit(rows, target)) == ["town", "size"]
    with pytest.raises(TypeError, match="column 'shop'"):
        BorutaSelector().fit(X.assign(shop=X["shop"].map(list)), y)
    with pytest.raises(TypeError, match="y holds cells"):
        BorutaSelector().fit(X, X["shop"].map(list))


class Recorder(RegressorMixin, BaseEstimator):
    """Notes what each round's `fit` is given."""

    calls: ClassVar[list] = []

    def fit(self, X, y, categorical_feature=None, feature_weights=None, eval_set=None):
        self.calls.append((np.asarray(X), categorical_feature, feature_weights, eval_set))
        self.ridge_ = Ridge().fit(X, y)
        return self

    def predict(self, X):
        return self.ridge_.predict(X)


@pytest.mark.parametrize("routing", [False, True])
def test_fit_parameters_follow_their_columns_into_a_pipeline(routing):
    X = pd.DataFrame(np.random.default_rng(0).random((40, 3)) + np.arange(3), columns=list("abc"))
    y, Recorder.calls[:] = X["a"], []
    params = {"categorical_feature": ["c"], "feature_weights": [0, 1, 2], "eval_set": [(X, y)]}
    with config_context(enable_metadata_routing=routing):
        last = Recorder().set_fit_request(**dict.fromkeys(params, True)) if routing else Recorder()
        selector = BorutaSelector(
            make_pipeline(SimpleImputer(), last), importance="permutation", max_iter=3, cv=2
        )
        selector.fit(X, y, **{"recorder__" * (not routing) + k: v for k, v in params.items()})
    assert len(Recorder.calls) == 3
    for rows, categorical, weights, ((validation, targets),) in Recorder.calls:
        sources = rows[0].astype(int)  # Column j holds numbers between j and j + 1.
        assert_array_equal(categorical, np.flatnonzero(sources == 2))
        assert_array_equal(weights, sources)
        assert_array_equal(validation.astype(int), np.tile(sources, (40, 1)))
        assert_array_equal(targets, y)


def early_stoppers(X, y):
    xgboost, lightgbm = pytest.importorskip("xgboost"), pytest.importorskip("lightgbm")
    small = {"n_estimators": 8, "max_depth": 2, "learning_rate": 0.5, "n_jobs": 1}
    hist = HistGradientBoostingRegressor(max_iter=8, max_depth=2, early_stopping=True)
    yield hist, {"X_val": X, "y_val": y}
    yield (
        xgboost.XGBRegressor(early_stopping_rounds=2, monotone_constraints=(1, 0, 0), **small),
        {"eval_set": [(X, y)], "verbose": False},
    )
    yield (
        lightgbm.LGBMRegressor(verbose=-1, min_data_per_group=5, feature_contri=[1, 0, 1], **small),
        {
            "eval_set": (X, y),
            "callbacks": [lightgbm.early_stopping(2, verbose=False)],
            "feature_name": ["p", "q", "r"],
            "categorical_feature": ["r"],
        },
    )
    yield (
        catboost().set_params(
            cat_features=None, feature_weights={"b": 0}, monotone_constraints=[1, 0, 0]
        ),
        {"eval_set": (X, y), "early_stopping_rounds": 2, "cat_features": ["c"]},
    )


@pytest.mark.filterwarnings("ignore:.*eval_set.*deprecated")
def test_boosters_stop_early_on_rows_with_shadows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=400), "b": rng.normal(size=400)})
    X["c"] = rng.integers(4, size=400)
    y = X["a"] + 2 * (X["c"] % 2)
    for model, params in early_stoppers(X[200:], y[200:]):
        if "X_val" in params and not has_fit_parameter(model, "X_val"):
            continue  # It came with scikit-learn 1.7.
        assert kept(BorutaSelector(model, max_iter=9).fit(X[:200], y[:200], **params)) == ["a", "c"]


def test_fit_parameters_that_cannot_follow_are_refused_by_name(table):
    X, y = table[0][["noise", "size"]].fillna(0), table[1]
    moved = make_pipeline(make_column_transformer(("passthrough", [1])), Recorder())
    for model, params in [
        (Recorder(), {"eval_set": [(X[["size", "noise"]], y)]}),
        (Recorder(), {"eval_set": "validation.csv"}),
        (Recorder(), {"init_model": object()}),
        (moved, {"recorder__eval_set": [(X, y)]}),
        (moved, {"recorder__categorical_feature": [0]}),
    ]:
        with pytest.raises(ValueError, match=next(iter(params)).split("__")[-1]):
            BorutaSelector(model).fit(X, y, **params)
    with pytest.raises(TypeError, match=r"eval_set.*default forest"):
        BorutaSelector().fit(X, y, eval_set=[(X, y)])


def test_an_encoders_categories_stay_with_their_columns(table):
    encoder = OneHotEncoder(categories=[list("xyz"), list("abcd")])
    columns = make_column_transformer((encoder, ["shop", "town"]), (SimpleImputer(), [0, 2]))
    selector = BorutaSelector(make_pipeline(columns, Ridge()), max_iter=9).fit(*table)
    assert kept(selector) == ["town", "size"]
