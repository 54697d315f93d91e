"""Every reader agrees with its library's own predictions, on every case."""

import copy
import pickle
from functools import cache

import narwhals as nw
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.tree import ExtraTreeRegressor

from sklearn_xai._models.registry import adapted, find_reader
from sklearn_xai._models.trees.nodes import LEAF
from sklearn_xai.exceptions import UnsupportedModelError
from tests.support.tree_models import TREE_CASES, UNSUPPORTED_CASES

pytestmark = pytest.mark.filterwarnings("ignore:.*Cannot compute class probabilities")
ALL_CASES = TREE_CASES | UNSUPPORTED_CASES
every_supported_case = pytest.mark.parametrize("name", TREE_CASES)


@cache
def load(name):
    model, X = ALL_CASES[name]()
    return adapted(model), X


def assert_agrees(name, actual, expected):
    tolerance = 5e-6 if name.startswith("xgboost") else 1e-11  # XGBoost adds up in float32.
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def assert_adds_up(name, reader, X):
    assert_agrees(name, reader.read_trees().predict(reader.encode(X)), reader.margin(X))


def own_prediction(model, X):
    if is_outlier_detector(model):
        prediction = model.score_samples(X)
    else:
        prediction = model.predict_proba(X) if is_classifier(model) else model.predict(X)
    prediction = np.hstack(prediction) if isinstance(prediction, list) else prediction
    return prediction.reshape(X.shape[0], -1)


def shuffle_each_column(X):
    rng = np.random.default_rng(0)
    orders = [rng.permutation(X.shape[0]) for _ in range(X.shape[1])]
    if isinstance(X, np.ndarray):
        return np.column_stack([X[order, j] for j, order in enumerate(orders)])
    if sparse.issparse(X):
        return sparse.hstack([X[:, [j]][order] for j, order in enumerate(orders)], format=X.format)
    if isinstance(X, pd.DataFrame):
        return pd.DataFrame({j: X[j].array[order] for j, order in zip(X, orders, strict=True)})
    return X.with_columns(X[j][order] for j, order in zip(X.columns, orders, strict=True))


def as_values(X):
    if hasattr(X, "columns"):
        return repr(nw.from_native(X).rows())
    return repr((X.toarray() if sparse.issparse(X) else X).tolist())


@every_supported_case
def test_leaves_add_up_to_the_margin(name):
    model, X = load(name)
    for rows in (X, shuffle_each_column(X), X[:1]):
        assert_adds_up(name, find_reader(model), rows)


@every_supported_case
def test_values_at_and_beside_thresholds_take_the_librarys_branch(name):
    model, X = load(name)
    reader = find_reader(model)
    ensemble, rng = reader.read_trees(), np.random.default_rng(0)
    nodes = ensemble.nodes
    X = X.toarray() if sparse.issparse(X) else copy.deepcopy(X)
    is_numeric = (np.diff(nodes.category_start) == 0) & (np.abs(nodes.threshold) < 1e30)
    for feature, column in enumerate(ensemble.used_columns):
        at = nodes.threshold[is_numeric & (nodes.feature == feature)]
        both = (at, at.astype(np.float32))
        beside = [np.nextafter(each, each + side) for each in both for side in (-99, 99)]
        values = rng.choice(np.concatenate([*both, *beside, [0.0]]), size=X.shape[0])
        if len(at) and isinstance(X, np.ndarray):
            X[:, column] = values
        elif isinstance(X, pd.DataFrame) and X.dtypes.iloc[column] == np.float64:
            X.isetitem(column, values)
    assert_adds_up(name, reader, X)


@pytest.mark.parametrize("name", ALL_CASES)
def test_link_leads_from_the_margin_to_the_models_prediction(name):
    model, X = load(name)
    reader = pickle.loads(pickle.dumps(find_reader(model)))
    margin = reader.margin(X)
    linked = margin if reader.link is None else reader.link(margin)
    assert_agrees(name, linked, own_prediction(model, X))


@every_supported_case
def test_encoding_needs_no_reading_and_changes_nothing(name):
    model, X = load(name)
    values, prediction, attributes = as_values(X), own_prediction(model, X), set(vars(model))
    encoded = find_reader(model).encode(X)
    assert encoded.shape == X.shape
    assert_agrees(
        name, find_reader(model).read_trees().predict(encoded), find_reader(model).margin(X)
    )
    assert as_values(X) == values
    assert set(vars(model)) == attributes
    assert_array_equal(own_prediction(model, X), prediction)


@every_supported_case
def test_a_splits_cover_is_the_sum_of_its_childrens(name):
    ensemble = find_reader(load(name)[0]).read_trees()
    splits, cover = np.flatnonzero(ensemble.nodes.feature != LEAF), ensemble.cover
    assert_allclose(cover[splits], cover[splits + 1] + cover[ensemble.nodes.right[splits]], 1e-5)
    assert (cover >= 0).all()
    assert (cover[ensemble.nodes.roots[:-1]] > 0).all()


@pytest.mark.parametrize("name", [name for name in TREE_CASES if "_cat" in name])
def test_categorical_cases_split_on_categories(name):
    ensemble = find_reader(load(name)[0]).read_trees()
    assert (len(ensemble.nodes.category_bits) == 0) == (name == "lightgbm_cat_ordered")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("bagging_cat_subsets", "their own way"),
        ("boosting_linear_init", "`init`"),
        ("lightgbm_linear_leaves", "its leaves are linear models"),
        ("catboost_unmet_class", "never met"),
    ],
)
def test_what_is_no_sum_of_constant_leaves_is_refused_with_the_reason(name, reason):
    with pytest.raises(UnsupportedModelError, match=reason):
        find_reader(load(name)[0]).read_trees()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, pd.DataFrame])
@pytest.mark.parametrize(
    "name",
    [
        "tree_regressor",
        "forest_plain",
        "isolation_plain",
        "bagging_csr",
        "adaboost_binary",
        "boosting_three",
        "hist_nan",
        "xgboost_plain",
        "lightgbm_plain",
        "catboost_plain",
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_encode_refuses_exactly_what_the_library_refuses(name, container, value):
    model, _ = load(name)
    reader, X = find_reader(model), container(np.where(np.eye(4), value, 0.3))
    try:
        own_prediction(model, X)
    except (ValueError, TypeError) as error:
        with pytest.raises(type(error)):
            reader.encode(X)
    else:
        assert_adds_up(name, reader, X)


@pytest.mark.parametrize("library", ["forest", "xgboost", "lightgbm", "catboost"])
def test_rows_may_be_lists_objects_or_read_only_but_not_of_another_width(library):
    model, X = load(f"{library}_nan")
    reader, frozen = find_reader(model), np.asfortranarray(X)
    frozen.flags.writeable = False
    for rows in (X.tolist(), X.astype(object), frozen):
        assert_adds_up(library, reader, rows)
    with pytest.raises(ValueError, match="4"):
        reader.encode(X[:, :3])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("xgboost_cat_reordered", lambda c: c.cat.add_categories("yew"), "not in the training"),
        ("xgboost_cat_reordered", lambda c: c.astype(object), "'c' has dtype object"),
        ("xgboost_cat_integer_levels", lambda c: c.astype(int), "was categorical in training"),
        ("lightgbm_cat_reordered", lambda c: c.astype(object), "'c' has dtype object"),
        ("lightgbm_cat_reordered", lambda c: c.cat.codes, "0 categorical columns"),
        ("catboost_cat_strings", lambda c: c.where(c != "oak"), "strings and integers"),
        ("catboost_cat_integer_levels", lambda c: c.astype(float), "strings and integers"),
    ],
)
def test_categories_that_the_library_refuses_are_refused(name, change, message):
    model, X = load(name)
    X = X.assign(c=change(X["c"]))
    with pytest.raises(Exception, match=r"(?i)categor|cat_features|dtypes|data type"):
        model.predict(X)
    with pytest.raises(ValueError, match=message):
        find_reader(model).encode(X)


def library_importances(name, model, n_features):
    if name.startswith("xgboost"):
        booster = model.get_booster()
        gains = booster.get_score(importance_type="total_gain")
        names = booster.feature_names or [f"f{j}" for j in range(n_features)]
        return np.array([gains.get(each, 0) for each in names])
    if name.startswith("lightgbm"):
        return model.booster_.feature_importance("gain")
    if name.startswith("catboost"):
        return model.get_feature_importance(type="PredictionValuesChange")
    if name.startswith("hist"):
        nodes = np.concatenate([tree.nodes for trees in model._predictors for tree in trees])
        splits = nodes[nodes["is_leaf"] == 0]
        return np.bincount(splits["feature_idx"], splits["gain"], n_features)
    return model.feature_importances_


@pytest.mark.parametrize(
    "name",
    [
        "tree_classifier",
        "forest_weighted",
        "forest_two_targets",
        "forest_cat_unseen",
        "extra_trees_classifier",
        "adaboost_words",
        "boosting_regressor",
        "boosting_three",
        "hist_nan",
        "xgboost_three",
        "xgboost_pruned",
        "xgboost_cat_reordered",
        "lightgbm_words",
        "lightgbm_cat_unseen",
        "catboost_stumps",
    ],
)
def test_gains_sum_to_the_librarys_importances(name):
    model, X = load(name)
    ensemble = find_reader(model).read_trees()
    is_split = ensemble.nodes.feature != LEAF
    columns = ensemble.used_columns[ensemble.nodes.feature[is_split]]
    gains = np.bincount(columns, ensemble.gain[is_split], X.shape[1])
    expected = library_importances(name, model, X.shape[1])
    assert_allclose(gains / gains.sum(), expected / expected.sum(), atol=1e-6)


@pytest.mark.parametrize("name", ["catboost_empty_leaves", "catboost_lossguide", "isolation_nan"])
def test_derived_gains_sum_to_the_weighted_variance_of_each_trees_leaves(name):
    ensemble = find_reader(load(name)[0]).read_trees()
    tree = slice(*ensemble.nodes.roots[:2])
    is_leaf = ensemble.nodes.feature[tree] == LEAF
    values, weights = ensemble.nodes.value[tree][is_leaf], ensemble.cover[tree][is_leaf]
    deviations = values - np.average(values, axis=0, weights=weights)
    assert_allclose(ensemble.gain[tree].sum(), (weights @ deviations**2).sum())


def test_oblivious_trees_stay_full_with_one_split_a_level():
    model, _ = load("catboost_empty_leaves")
    ensemble = find_reader(model).read_trees()
    assert_array_equal(np.diff(ensemble.nodes.roots), 2 * model.get_tree_leaf_counts() - 1)
    assert (ensemble.cover == 0).any()


@pytest.mark.parametrize("name", ["bagging_binary", "boosting_three", "forest_cat_unseen"])
def test_forests_converted_in_batches_equal_those_converted_at_once(name, monkeypatch):
    reader = find_reader(load(name)[0])
    whole = reader.read_trees()
    monkeypatch.setattr("sklearn_xai._models.trees.readers.scikit_trees._BATCH_NODES", 1)
    np.testing.assert_equal(vars(reader.read_trees()), vars(whole))


@pytest.mark.parametrize(("n_rows", "n_empty_columns"), [(60_000, 0), (50, 40_000)])
def test_large_node_and_column_numbers_do_not_overflow(n_rows, n_empty_columns):
    rng = np.random.default_rng(0)
    X = np.hstack([np.zeros((n_rows, n_empty_columns)), rng.random((n_rows, 2))])
    reader = find_reader(ExtraTreeRegressor(random_state=0).fit(X, rng.random(n_rows)))
    ensemble = reader.read_trees()
    assert len(ensemble.cover) > 100_000 or ensemble.used_columns.min() == 40_000
    assert_adds_up("tree", reader, X)


@pytest.mark.parametrize(
    ("scale", "names"),
    [
        ("probability", ["forest_binary", "forest_two_targets", "bagging_binary"]),
        ("prediction", ["forest_plain", "hist_nan", "xgboost_ranker", "lightgbm_forest"]),
        ("log-odds", ["boosting_binary", "hist_three", "xgboost_logitraw", "catboost_labels"]),
        ("log of prediction", ["hist_gamma", "xgboost_cox", "catboost_tweedie"]),
        ("margin", ["boosting_exponential", "xgboost_hinge", "lightgbm_steep_sigmoid"]),
        ("path length", ["isolation_plain"]),
        ("decision function", ["adaboost_binary"]),
    ],
)
def test_the_margin_is_named(scale, names):
    assert {find_reader(load(name)[0]).scale for name in names} == {scale}


def test_catboost_categories_leave_the_other_sparse_columns_sparse():
    catboost = pytest.importorskip("catboost")
    rng = np.random.default_rng(0)
    X = rng.integers(4, size=(200, 30)) * (rng.random((200, 30)) < 0.3)
    options = {"one_hot_max_size": 9, "verbose": 0, "allow_writing_files": False}
    model = catboost.CatBoostRegressor(10, depth=3, cat_features=[1, 4], **options)
    reader = find_reader(model.fit(sparse.csr_matrix(X), X[:, 0] + (X[:, 1] == 0) + X[:, 4] % 2))
    assert reader.encode(sparse.csr_matrix(X)).nnz < X.size / 3
    assert_adds_up("catboost", reader, sparse.csr_matrix(X))


def test_xgboost_attributes_are_not_taken_for_trees():
    model, X = load("xgboost_ranker")
    model = copy.deepcopy(model)
    model.get_booster().set_attr(trees="many")
    assert_adds_up("xgboost", find_reader(model), X)
