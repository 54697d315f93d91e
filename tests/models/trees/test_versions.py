"""Boosters of any supported release are read, and an unknown format is explained by prediction.

`.ci/release` also runs this file on the oldest releases that docs/models.md names.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_xai import PartialDependence, PermutationImportance, SHAPExplainer
from sklearn_xai._models.trees.readers import catboost, lightgbm, xgboost
from sklearn_xai.exceptions import UnsupportedModelError

pytestmark = pytest.mark.usefixtures("tree_kernels")

X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=list("abc"))
TARGETS = {
    "real": (X["a"] + X["b"] * X["c"]).to_numpy(),
    "binary": np.digitize(X["a"] + X["b"], [0]),
    "three": np.digitize(X["a"] + X["b"], [-0.5, 0.5]),
}
LIBRARIES = ["xgboost", "lightgbm", "catboost"]


def fitted(library, target, rows=X, **params):
    module, kind = pytest.importorskip(library), "Regressor" if target == "real" else "Classifier"
    prefix, defaults = {
        "xgboost": ("XGB", {"n_jobs": 1, "tree_method": "hist", "enable_categorical": True}),
        "lightgbm": ("LGBM", {"n_jobs": 1, "verbose": -1, "min_data_per_group": 5}),
        "catboost": ("CatBoost", {"thread_count": 1, "verbose": 0, "allow_writing_files": False}),
    }[library]
    model = getattr(module, prefix + kind)(n_estimators=4, max_depth=3, **defaults | params)
    return model.fit(rows, TARGETS[target])


def native(model):
    return model.get_booster() if hasattr(model, "get_booster") else model.booster_


def assert_read_exactly(model, rows=X):
    read = SHAPExplainer(model, algorithm="tree").fit(rows[:30]).explain(rows[30:35])
    asked = SHAPExplainer(model, algorithm="exact").fit(rows[:30]).explain(rows[30:35])
    assert_allclose(read.values, asked.values, atol=1e-5)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("library", LIBRARIES)
def test_trees_give_what_the_models_own_predictions_give(library, target):
    model, y = fitted(library, target), TARGETS[target]
    for each in [model] if library == "catboost" else [model, native(model)]:
        assert_read_exactly(each)
        shuffled, asked = (PermutationImportance(each, algorithm=a) for a in ("auto", "brute"))
        assert shuffled.fit(X, y).algorithm_ == "tree"
        assert_allclose(shuffled.baseline_score_, model.score(X, y), atol=1e-6)
        assert_allclose(shuffled.importances_, asked.fit(X, y).importances_, atol=1e-5)
        assert_allclose(shuffled.transform(X[:3]), asked.transform(X[:3]), atol=1e-5)
        scale = PartialDependence(each).fit(X).curves("a").scale
        assert scale == ("prediction" if target == "real" else "probability")


@pytest.mark.parametrize("library", LIBRARIES)
def test_categories_are_read(library):
    if library == "xgboost":  # Older ones cannot take categories under NumPy 2.
        pytest.importorskip("xgboost", minversion="2.1")
    rows = X.assign(a=pd.qcut(X["a"], 5, labels=list("vxzwy")).astype(str).astype("category"))
    params = {"cat_features": ["a"], "one_hot_max_size": 9} if library == "catboost" else {}
    assert_read_exactly(fitted(library, "real", rows, **params), rows)


@pytest.mark.parametrize("params", [{"num_parallel_tree": 2}, {"booster": "dart"}], ids=str)
def test_xgboosts_rounds_are_told_apart(params):
    model = fitted("xgboost", "three", **params)
    model.set_params(n_estimators=30, learning_rate=1, early_stopping_rounds=2)
    model.fit(X, TARGETS["three"], eval_set=[(X, TARGETS["three"][::-1])], verbose=False)
    assert_read_exactly(model)


def test_xgboosts_vector_leaves_are_read_or_predicted():
    library = pytest.importorskip("xgboost", minversion="2.0")
    model = library.XGBRegressor(n_estimators=3, n_jobs=1, multi_strategy="multi_output_tree")
    explanation = SHAPExplainer(model.fit(X, X[["a", "b"]])).fit(X[:20]).explain(X[:4])
    total = explanation.base_values + explanation.values.sum(axis=1)
    assert_allclose(total, model.predict(X[:4]), atol=1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32"])
def test_xgboosts_unsigned_levels_keep_their_values(dtype):
    pytest.importorskip("xgboost", minversion="3.4")
    levels = np.array([7, np.iinfo(dtype).max, 100], dtype=dtype)
    rows = X.assign(a=pd.Categorical(levels[TARGETS["three"]]))
    assert_read_exactly(fitted("xgboost", "real", rows), rows)


@pytest.mark.parametrize("position", [0, 2, 3])
def test_a_rankers_qid_column_is_no_feature(position):
    library, rows, y = pytest.importorskip("xgboost", minversion="2.0"), X.copy(), TARGETS["three"]
    rows.insert(position, "qid", np.arange(120) // 10)
    model = library.XGBRanker(n_estimators=4, n_jobs=1).fit(rows, y)
    expected = SHAPExplainer(model).fit(X[:20]).explain(X[:4]).values
    found = SHAPExplainer(model).fit(rows[:20]).explain(rows[:4]).values
    assert_allclose(found, np.insert(expected, position, 0, axis=1), atol=1e-5)
    shuffled = PermutationImportance(model).fit(rows, y)
    assert shuffled.baseline_score_ == model.score(rows, y)
    assert not shuffled.importances_[position].any()
    assert set(rows.columns[shuffled.importances_mean_ > 0.02]) == {"a", "b"}


def _change_format(monkeypatch, library, part):
    if (library, part) == ("xgboost", "settings"):
        monkeypatch.setattr(xgboost, "json", None)
    elif library == "xgboost":
        monkeypatch.setattr(xgboost.ubjson, "decode", lambda _: {"learner": {"forest": []}})
    elif (library, part) == ("lightgbm", "settings"):
        monkeypatch.setattr(lightgbm, "re", None)
    elif library == "lightgbm":
        export = lightgbm._export
        monkeypatch.setattr(lightgbm, "_export", lambda b: export(b).replace(b"left_", b"low_"))
    elif part == "settings":
        monkeypatch.setattr(catboost, "json", None)
    else:
        monkeypatch.setattr(catboost, "_export", lambda *_: {"forest": []})


@pytest.mark.parametrize("part", ["settings", "trees"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_an_unknown_format_falls_back_to_predictions(monkeypatch, library, part):
    model = fitted(library, "real")
    expected = SHAPExplainer(model).fit(X[:20]).explain(X[:4]).values
    _change_format(monkeypatch, library, part)
    for each in [model] if library == "catboost" else [model, native(model)]:
        explainer = SHAPExplainer(each).fit(X[:20])
        assert explainer.algorithm_ != "tree"
        assert_allclose(explainer.explain(X[:4]).values, expected, atol=1e-5)
        assert PermutationImportance(each).fit(X, TARGETS["real"]).importances_mean_.argmax() == 0
        with pytest.raises(UnsupportedModelError):
            SHAPExplainer(each, algorithm="tree").fit(X)
