"""`compare_importances` gives each method's own numbers."""

import io
import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.stats import spearmanr
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from sklearn_xai import (
    SHAPRFECV,
    ImportanceTable,
    PermutationImportance,
    SHAPExplainer,
    SHAPSelector,
    compare_importances,
    load,
    plots,
)
from sklearn_xai._data import association
from sklearn_xai.exceptions import TooLargeError
from tests.support.memory import peak_bytes, sparse_table
from tests.support.pictures import row_names

ALL = ["shap", "lime", "permutation", "grouped_permutation", "gini", "boruta"]
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 4)), columns=["noise", "strong", "weak", "twin"])
X["twin"] = X["weak"] + 0.1 * X["twin"]
y = 4 * X["strong"] + X["weak"] + X["twin"]


def forest():
    return RandomForestRegressor(8, max_depth=5, random_state=0)


@pytest.fixture(scope="module")
def table():
    return compare_importances(forest(), X, y)


def test_every_method_finds_the_planted_order(table):
    assert isinstance(table, pd.DataFrame)
    assert table.columns.tolist() == ALL and table.index.tolist() == X.columns.tolist()
    assert (table.ranks().loc["strong"] == 1).all() and (table.idxmin() == "noise").all()
    assert table.ranks()["grouped_permutation"].tolist() == [3, 1, 2, 2]
    assert_allclose(table.agreement(), spearmanr(table).statistic)
    assert pickle.loads(pickle.dumps(table))[["gini"]].ranks().shape == (4, 1)


def test_columns_are_the_methods_own_scores(table):
    assert_allclose(table["gini"], forest().fit(X, y).feature_importances_)
    assert_allclose(table["shap"], SHAPExplainer(forest()).fit(X, y).feature_importances_)
    held_out = PermutationImportance(forest()).fit(X, y).importances_mean_
    assert_allclose(table["permutation"], held_out)


def test_a_fitted_model_is_left_as_it_is(table):
    model = forest().fit(X, y)
    before = pickle.dumps(model)
    found = compare_importances(model, pl.from_pandas(X), y)
    assert_allclose(found[["shap", "lime", "gini"]], table[["shap", "lime", "gini"]])
    assert found.columns.tolist() == ALL and pickle.dumps(model) == before


def test_what_cannot_apply_is_left_out_unless_named():
    model = SVR().fit(X, y)
    assert compare_importances(model, X).columns.tolist() == ["shap", "lime"]
    for methods, message in [
        (["gini"], "cannot read the splits"),
        ("boruta", "needs the target"),
        (["shapp"], "must be one of"),
        ([], "empty"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            compare_importances(model, X, methods=methods)


def test_options_weights_and_groups_reach_the_methods():
    model, labels = RandomForestClassifier(5, random_state=0), np.digitize(y, [-2, 2])
    weights, groups = np.arange(200) % 3, np.arange(200) // 10
    methods = {"shap": {"max_background": 20}, "permutation": {"n_repeats": 1}}
    found = compare_importances(
        model,
        X,
        labels,
        methods,
        scoring="f1_macro",
        output=0,
        sample_weight=weights,
        groups=groups,
    )
    shap = SHAPExplainer(model, output=0, max_background=20).fit(X, labels, weights)
    shuffled = PermutationImportance(model, scoring="f1_macro", n_repeats=1)
    assert_allclose(found["shap"], shap.feature_importances_)
    shuffled.fit(X, labels, weights, groups=groups)
    assert_allclose(found["permutation"], shuffled.importances_mean_)


def test_the_plot_scales_each_method_to_its_largest():
    ax = plots.importance_comparison(pd.DataFrame({"a": [1, 4], "b": [-1, 9]}, index=["x", "y"]))
    assert row_names(ax) == ["y", "x"]
    tracks, first, _, second = ([bar.get_width() for bar in bars] for bars in ax.containers)
    assert_allclose(np.divide([first, second], tracks), [[1, 0.25], [1, 0]])


def test_sparse_rows_are_never_made_dense():
    rows, target = sparse_table(40_000, 1000)
    model = DecisionTreeRegressor(max_depth=2).fit(rows, target)
    compare = partial(compare_importances, model, methods=["shap", "permutation", "gini"])
    compare(rows[:200], target[:200])  # Loading the kernels takes memory too.
    assert peak_bytes(lambda: compare(rows, target)) < 8 * np.prod(rows.shape) / 3


def test_correlated_groups_are_left_out_of_a_table_too_wide_for_them(monkeypatch):
    def refuse(*_):
        raise TooLargeError("too wide")

    monkeypatch.setattr(association, "check_fits", refuse)
    assert set(ALL) - set(compare_importances(forest(), X, y)) == {"grouped_permutation"}
    with pytest.raises(MemoryError, match="too wide"):
        compare_importances(forest(), X, y, ["grouped_permutation"])


@pytest.mark.filterwarnings("error")
def test_a_short_boruta_does_not_warn_of_a_selection():
    assert compare_importances(forest(), X, y, {"boruta": {"max_iter": 2}}).shape == (4, 1)


def test_the_methods_that_run_only_if_named(table):
    methods = ["shap_rfecv", "shap_test", "conditional_permutation", "gini"]
    found = compare_importances(forest(), X, y, methods)
    assert (found.idxmax() == "strong").all()
    assert_allclose(found["gini"], table["gini"])
    given = PermutationImportance(forest(), conditional=True).fit(X, y)
    assert_allclose(found["conditional_permutation"], given.importances_mean_)
    assert_allclose(10 ** -found["shap_test"], SHAPSelector(forest()).fit(X, y).pvalues_)
    assert_allclose(found.ranks()["shap_rfecv"], SHAPRFECV(forest()).fit(X, y).ranking_)


def test_a_pickle_names_the_public_class_and_the_old_name_still_loads(table):
    stored = pickle.dumps(table, protocol=0)
    assert b"sklearn_xai\nImportanceTable" in stored and b"_reports" not in stored
    old = stored.replace(b"sklearn_xai\n", b"sklearn_xai._reports.importances\n")
    for loaded in (pickle.loads(old), load(io.BytesIO(old))):
        assert type(loaded) is ImportanceTable and loaded.equals(table)
