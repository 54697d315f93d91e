import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from sklearn_xai import GiniImportance

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4))
Y = 2 * X[:, 0] + X[:, 1] * X[:, 2] + RNG.normal(size=300)
THREE = np.digitize(Y, [-1, 1])
TARGETS = {"real": Y, "binary": Y > 0, "three": THREE, "two": np.column_stack([Y, X[:, 3]])}


def forest(**params):
    return ensemble.RandomForestRegressor(5, random_state=0, **params)


def assert_rows_average_to_the_whole(gini, rows, weights=None):
    values = gini.transform(rows).reshape(rows.shape[0], len(gini.group_importances_), -1)
    mean = np.average(values.mean(axis=2), axis=0, weights=weights)
    assert_allclose(mean, gini.group_importances_, atol=1e-12)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (DecisionTreeRegressor(), "real"),
        (forest(), "two"),
        (ensemble.RandomForestClassifier(5, class_weight="balanced"), "binary"),
        (ensemble.ExtraTreesClassifier(5), "three"),
        (ensemble.GradientBoostingRegressor(n_estimators=5, subsample=0.5), "real"),
        (ensemble.GradientBoostingClassifier(n_estimators=5), "three"),
        (ensemble.AdaBoostClassifier(n_estimators=5), "three"),
        (ensemble.AdaBoostRegressor(n_estimators=5), "real"),
        (ensemble.GradientBoostingRegressor(n_estimators=5, init=Ridge()), "real"),
    ],
)
def test_equals_scikit_learns_importances(model, target):
    gini = GiniImportance(model).set_params(estimator__random_state=0).fit(X, TARGETS[target])
    assert_allclose(gini.feature_importances_, gini.estimator_.feature_importances_, atol=1e-12)
    assert_rows_average_to_the_whole(gini, X)


@pytest.mark.parametrize("target", ["binary", "three"])
@pytest.mark.parametrize("kind", ["gain", "split"])
def test_equals_the_boosters_normalised_totals(kind, target):
    xgboost, lightgbm = pytest.importorskip("xgboost"), pytest.importorskip("lightgbm")
    their_kind = {"gain": "total_gain", "split": "weight"}[kind]
    for model in (
        xgboost.XGBClassifier(n_estimators=5, importance_type=their_kind, n_jobs=1),
        lightgbm.LGBMClassifier(n_estimators=5, importance_type=kind, n_jobs=1, verbose=-1),
    ):
        totals = model.fit(X, TARGETS[target]).feature_importances_
        gini = GiniImportance(model, importance_type=kind).fit(X)
        assert_allclose(gini.feature_importances_, totals / totals.sum(), atol=1e-6)
        assert_rows_average_to_the_whole(gini, X)


def test_a_histogram_boosters_first_tree_equals_the_same_plain_tree():
    rows, shape = X.round(1), {"max_depth": 3, "min_samples_leaf": 20}
    boosted = ensemble.HistGradientBoostingRegressor(max_iter=1, **shape)
    expected = DecisionTreeRegressor(**shape).fit(rows, Y).feature_importances_
    assert_allclose(GiniImportance(boosted).fit(rows, Y).feature_importances_, expected, atol=1e-6)


def test_a_row_gets_each_decrease_on_its_path_over_the_share_of_rows_there():
    model = DecisionTreeRegressor(max_depth=4).fit(X, Y)
    tree = model.tree_
    mass = tree.impurity * tree.n_node_samples
    splits = np.flatnonzero(tree.children_left >= 0)
    decrease = mass[splits] - mass[tree.children_left[splits]] - mass[tree.children_right[splits]]
    credit = decrease / decrease.sum() * len(X) / tree.n_node_samples[splits]
    expected = (model.decision_path(X).toarray()[:, splits] * credit) @ np.eye(4)[
        tree.feature[splits]
    ]
    assert_allclose(GiniImportance(model).fit(X).transform(X), expected)


def test_nodes_that_no_given_row_reaches_are_shared_by_cover():
    model = DecisionTreeRegressor(max_depth=4).fit(X, Y)
    values = GiniImportance(model).fit(X[:3]).transform(X)
    assert np.isfinite(values).all()
    assert_array_equal(values > 0, GiniImportance(model).fit(X).transform(X) > 0)


def test_weighted_and_sparse_rows_average_to_the_whole():
    rows, weights = sparse.csr_array(np.maximum(X, 0)), np.arange(300) % 4
    gini = GiniImportance(forest()).fit(rows, Y, sample_weight=weights)
    assert_rows_average_to_the_whole(gini, rows, weights)


def test_encoded_columns_and_groups_are_summed():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "tree": np.array(list("xyz"))[THREE]})
    encoder = make_column_transformer((OneHotEncoder(), ["tree"]), (StandardScaler(), ["b", "a"]))
    model = make_pipeline(encoder, forest()).fit(frame, Y)
    *levels, b, a = model[-1].feature_importances_
    assert_allclose(GiniImportance(model).fit(frame).feature_importances_, [a, b, sum(levels)])
    grouped = GiniImportance(model, feature_groups={"ab": ["a", "b"]}).fit(frame)
    assert_allclose(grouped.feature_importances_, [a + b, a + b, sum(levels)])
    assert_rows_average_to_the_whole(grouped, frame)


def test_an_output_counts_only_its_own_trees():
    model = MultiOutputRegressor(forest()).fit(X, TARGETS["two"])
    each = [member.feature_importances_ for member in model.estimators_]
    assert_allclose(GiniImportance(model, output=1).fit(X).feature_importances_, each[1])
    assert_allclose(GiniImportance(model).fit(X).explain(X).values.mean(axis=0).T, each)


def test_the_scale_of_the_predictions_does_not_change_the_shares():
    model = ensemble.GradientBoostingClassifier(n_estimators=3).fit(X, THREE)
    explanation = GiniImportance(model, response_method="predict_proba").fit(X).explain(X)
    assert_allclose(explanation.predictions, model.predict_proba(X))
    assert_allclose(explanation.importances(), model.feature_importances_)
    assert explanation.scale == "share of the gain"


def test_trees_without_splits_give_zeros():
    gini = GiniImportance(forest()).fit(X, np.ones(300))
    assert not gini.feature_importances_.any()
    assert not gini.transform(X).any()


@pytest.mark.parametrize(
    ("gini", "message"),
    [
        (GiniImportance(Ridge()), "not made of trees.*PermutationImportance"),
        (GiniImportance(make_pipeline(PCA(), forest())), "PCA makes a column from several"),
        (GiniImportance(forest(), importance_type="cover"), "importance_type must be"),
    ],
)
def test_what_has_no_answer_is_refused(gini, message):
    with pytest.raises(ValueError, match=message):
        gini.fit(X, Y)
