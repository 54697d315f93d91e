"""Which models get a reader, and what is known of native boosters and their columns."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor, BaggingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.validation import check_is_fitted

from sklearn_xai import BorutaSelector, LIMEExplainer, SHAPExplainer, SHAPSelector
from sklearn_xai._models.registry import adapted, find_reader
from sklearn_xai._models.trees.readers import (
    names_match,
    training_columns,
)
from sklearn_xai._models.wrappers import needs_fit
from tests.support.tree_models import TREE_CASES

X = np.random.default_rng(0).normal(size=(60, 3))
y = (X[:, 0] > 0).astype(int)


@pytest.fixture(params=["xgboost", "lightgbm", "catboost"])
def booster_regressor(request):
    library = pytest.importorskip(request.param)
    if request.param == "xgboost":
        return library.XGBRegressor(n_estimators=2, n_jobs=1)
    if request.param == "lightgbm":
        return library.LGBMRegressor(n_estimators=2, n_jobs=1, verbose=-1)
    return library.CatBoostRegressor(2, thread_count=1, verbose=False, allow_writing_files=False)


@pytest.mark.parametrize(
    "model",
    [
        Ridge(),
        AdaBoostRegressor(n_estimators=2),
        AdaBoostClassifier(LogisticRegression(), n_estimators=2),
        BaggingRegressor(Ridge(), n_estimators=2),
    ],
)
def test_other_models_are_no_sums_of_trees_and_stay_as_they_are(model):
    model = clone(model).fit(X, y)
    assert SHAPExplainer(model).fit(X).algorithm_ != "tree"
    assert adapted(model) is model
    assert training_columns(model) is None
    assert not needs_fit(model)


def test_a_linear_booster_is_read_as_linear():
    model = pytest.importorskip("xgboost").XGBRegressor(booster="gblinear", n_jobs=1).fit(X, y)
    assert (
        find_reader(model).read().name == find_reader(model.get_booster()).read().name == "linear"
    )
    assert_array_equal(adapted(model.get_booster()).predict(X), model.predict(X))


def test_a_subclass_is_read_like_its_base():
    class Custom(DecisionTreeRegressor):
        pass

    reader = find_reader(Custom().fit(X, y))
    assert_array_equal(reader.read_trees().predict(reader.encode(X))[:, 0], y)


def test_looking_for_a_reader_imports_no_boosting_library():
    code = (
        "import sys; from sklearn_xai._models.registry import find_reader; find_reader(len);"
        "assert not {'xgboost', 'lightgbm', 'catboost'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "case",
    ["xgboost_rare", "xgboost_three", "xgboost_labels", "xgboost_softmax", "lightgbm_rare"],
)
def test_a_native_classifier_predicts_like_its_wrapper(case):
    wrapper, rows = TREE_CASES[case]()
    booster = wrapper.get_booster() if case.startswith("xgboost") else wrapper.booster_
    adapter = pickle.loads(pickle.dumps(adapted(booster)))
    assert is_classifier(adapter)
    assert_array_equal(adapter.classes_, wrapper.classes_)
    assert_array_equal(adapter.predict(rows), wrapper.predict(rows))
    assert_allclose(adapter.predict_proba(rows), wrapper.predict_proba(rows), atol=1e-6)


@pytest.mark.parametrize("target", ["rare", "words", "labels"])
def test_a_native_catboost_classifier_predicts_its_labels(target):
    booster, rows = TREE_CASES[f"catboost_native_{target}"]()
    adapter = adapted(booster)
    assert_array_equal(adapter.predict(rows), booster.predict(rows, "Class").squeeze())
    assert adapter.feature_names_in_.tolist() == rows.columns.tolist()


@pytest.mark.parametrize(
    "case", ["xgboost_native_stopped", "lightgbm_native_stopped", "catboost_native_poisson"]
)
def test_a_native_regressor_is_a_fitted_estimator_that_cloning_keeps(case):
    adapter = adapted(TREE_CASES[case]()[0])
    check_is_fitted(adapter)
    assert is_regressor(adapter)
    assert clone(adapter) is adapter is adapted(adapter)
    assert adapter.n_features_in_ == 4
    assert not any(hasattr(adapter, name) for name in ("predict_proba", "feature_names_in_"))


def test_an_early_stopped_wrapper_has_fewer_trees_than_its_booster():
    model, _ = TREE_CASES["xgboost_stopped"]()
    assert find_reader(model).read_trees().n_trees == model.best_iteration + 1
    assert find_reader(model.get_booster()).read_trees().n_trees == model.best_iteration + 4


@pytest.mark.parametrize("names", [["a", "b c", "é"], [2, 0, 1]])
def test_only_the_training_order_of_names_matches(booster_regressor, names):
    model = booster_regressor.fit(pd.DataFrame(X, columns=names), y)
    assert len(training_columns(model)) == 3
    assert names_match(model, [str(name) for name in names])
    assert not names_match(model, [str(name) for name in reversed(names)])


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_numbered_columns_are_not_names(booster_regressor, container):
    model = booster_regressor.fit(container(X), y)
    assert training_columns(model) is None
    assert names_match(model, ["a", "b", "c"])


def test_catboost_tells_whether_it_is_fitted_also_after_loading(tmp_path):
    model, rows = TREE_CASES["catboost_poisson"]()
    model.save_model(str(tmp_path / "model"))
    loaded = type(model)()
    assert needs_fit(loaded)
    loaded.load_model(str(tmp_path / "model"))
    assert not needs_fit(loaded)
    reader = find_reader(loaded)
    margin = reader.read_trees().predict(reader.encode(rows))
    assert_allclose(reader.link(margin)[:, 0], loaded.predict(rows))


@pytest.mark.parametrize("kind", [SHAPExplainer, LIMEExplainer, SHAPSelector, BorutaSelector])
def test_the_boosters_of_all_folds_are_refused_with_a_remedy(kind):
    lightgbm = pytest.importorskip("lightgbm")
    X = np.random.default_rng(0).normal(size=(100, 2))
    options = {"nfold": 2, "stratified": False, "return_cvbooster": True}
    folds = lightgbm.cv({"verbose": -1}, lightgbm.Dataset(X, X[:, 0]), 2, **options)["cvbooster"]
    with pytest.raises(TypeError, match=r"one model for each fold.*`boosters`"):
        kind(folds).fit(X, X[:, 0])
    mean = SHAPSelector(lambda X: np.mean(folds.predict(X), axis=0)).fit(X[:20])
    assert mean.support_.tolist() == [True, False]
