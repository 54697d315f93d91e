import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.stats import binomtest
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

from benchmarks import planted
from sklearn_xai import BorutaSelector
from sklearn_xai._data.validation import as_table
from sklearn_xai._selection.shadows import with_shadows
from tests.support.memory import peak_bytes, sparse_table

pytestmark = pytest.mark.filterwarnings("ignore:No features were selected")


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
    """A model without an exact route."""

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
