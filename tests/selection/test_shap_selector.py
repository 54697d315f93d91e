import sys
import threading
from types import ModuleType

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.ensemble import RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, RepeatedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_xai import SHAPExplainer, SHAPSelector
from tests.support.memory import peak_bytes, sparse_table

WEIGHTS = np.array([0.5, 4, 0, 2, 0.1, 1])


@pytest.fixture
def X():
    rows = np.random.default_rng(0).normal(size=(120, 6))
    return pd.DataFrame(rows, columns=list("abcdef"), index=np.arange(120) % 50)


@pytest.fixture
def y(X):
    return X.to_numpy() @ WEIGHTS


def kept(selector):
    return "".join(selector.get_feature_names_out())


@pytest.mark.parametrize("weighted", [False, True])
def test_importances_of_a_linear_model_have_their_closed_form(X, y, weighted):
    weights = np.arange(120) % 4 if weighted else None
    selector = SHAPSelector(LinearRegression(), fdr=None).fit(X, y, sample_weight=weights)
    spread = np.average(abs(X - np.average(X, 0, weights)), 0, weights)
    assert_allclose(selector.feature_importances_, WEIGHTS * spread, atol=1e-10)
    assert selector.ranking_.tolist() == [4, 1, 6, 2, 5, 3]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "abdef"),
        ({"fdr": None}, "bd"),
        ({"fdr": 0.1, "max_features": 3}, "bdf"),
        ({"fdr": 0.1, "max_features": 6}, "abdef"),
        ({"fdr": 0.1, "threshold": "mean"}, "bd"),
        ({"max_features": 5}, "abdef"),
        ({"max_features": 1}, "b"),
        ({"max_features": 1.0}, "abcdef"),
        ({"max_features": 0.5}, "bdf"),
        ({"max_features": 0.01}, "b"),
        ({"threshold": "median"}, "bdf"),
        ({"threshold": "0.25 * mean"}, "abdf"),
        ({"threshold": 2}, "b"),
        ({"threshold": "median", "max_features": 2}, "bd"),
        ({"threshold": "mean", "max_features": 5}, "bd"),
        ({"feature_groups": {"bc": ["b", "c"]}, "max_features": 2}, "bcd"),
    ],
)
def test_what_is_kept(X, y, options, expected):
    assert kept(SHAPSelector(LinearRegression(), **options).fit(X, y)) == expected


@pytest.mark.parametrize(
    "options",
    [
        *({"max_features": value} for value in (7, -1, 1.5, 0.0, True, "all")),
        *({"threshold": value} for value in ("mode", "x*mean", np.nan, [1])),
        *({"fdr": value} for value in (0, 1, True, np.nan, "bh", [0.1])),
        {"cv": []},
        {"memory": 3},
    ],
)
def test_bad_parameters_are_named(X, y, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        SHAPSelector(Ridge(), **options).fit(X, y)


def test_tied_scores_keep_the_exact_count_and_all_reach_their_mean():
    X = np.tile([[0.1], [-0.1]], (5, 7))
    assert SHAPSelector(lambda X: X.sum(axis=1), max_features=3).fit(X).support_.sum() == 3
    assert SHAPSelector(lambda X: X.sum(axis=1)).fit(X).support_.all()


def test_a_fitted_model_is_used_as_it_is(X, y):
    model = Ridge().fit(X, X.c)
    for given in (model, FrozenEstimator(model)):
        assert kept(SHAPSelector(given).fit(X, y)) == "c"
    with pytest.raises(ValueError, match="unfitted"):
        SHAPSelector(model, cv=3).fit(X, y)


def test_cv_averages_the_held_out_values_over_folds_and_repeats(X, y):
    forest = RandomForestRegressor(3, max_depth=3, random_state=0)
    cv = RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)
    folds = [
        abs(SHAPExplainer(forest).fit(X.iloc[train], y[train]).transform(X.iloc[test])).mean(0)
        for train, test in cv.split(X)
    ]
    selector = SHAPSelector(forest, fdr=None, cv=cv, n_jobs=2).fit(X, y)
    assert_allclose(selector.feature_importances_, np.mean(folds, axis=0))
    assert_allclose(selector.importances_std_, np.std(folds, axis=0))


@pytest.mark.parametrize("routing", [False, True])
def test_groups_and_weights_reach_the_splitter_and_the_model(X, y, routing):
    groups, weights = np.arange(120) % 7, (np.arange(120) >= 60) * 1.0
    y = np.where(weights, y, 100 * X.c)
    with config_context(enable_metadata_routing=routing):
        model = Ridge().set_fit_request(sample_weight=True) if routing else Ridge()
        found = SHAPSelector(model, fdr=None, cv=GroupKFold(3))
        found.fit(X, y, weights, groups=groups)
    splits = list(GroupKFold(3).split(X, groups=groups))
    expected = SHAPSelector(Ridge(), fdr=None, cv=splits).fit(X, y, weights)
    assert_array_equal(found.importances_, expected.importances_)
    assert kept(found) == "bd"


class CountingRidge(Ridge):
    n_fits = 0

    def fit(self, X, y):
        CountingRidge.n_fits += 1
        return super().fit(X, y)


def test_memory_pays_once_per_fold_and_notices_other_data(X, y, tmp_path):
    selector, CountingRidge.n_fits = SHAPSelector(CountingRidge(), cv=2, memory=tmp_path), 0
    grid = {"shapselector__max_features": [1, 3, 5]}
    search = GridSearchCV(make_pipeline(selector, Ridge()), grid, cv=KFold(3), refit=False)
    assert search.fit(X, y).best_params_ == {"shapselector__max_features": 5}
    assert CountingRidge.n_fits == 3 * 2
    selector.set_params(fdr=None)
    assert [kept(selector.fit(X, target)) for target in (y, X.c.to_numpy())] == ["bd", "c"]


def test_memory_tells_importable_functions_apart_and_pays_once_for_each(X, y, tmp_path):
    def selector(column):
        step = FunctionTransformer(pd.DataFrame.filter, kw_args={"items": [column]})
        return SHAPSelector(make_pipeline(step, CountingRidge()), fdr=None, memory=tmp_path)

    before = CountingRidge.n_fits
    assert [kept(selector(column).fit(X[:20], y[:20])) for column in "bdb"] == list("bdb")
    assert CountingRidge.n_fits == before + 2


def test_lambdas_go_without_the_cache(X, tmp_path):
    for model, expected in [(lambda rows: rows.a, "a"), (lambda rows: rows.c, "c")]:
        with pytest.warns(UserWarning, match=r"Nothing is cached.*lambda.*imported module"):
            assert kept(SHAPSelector(model, memory=tmp_path).fit(X[:20])) == expected


@pytest.mark.parametrize(
    "source",
    [
        "def pick(rows, _): return rows.{0}\nmodel = partial(pick, _=0)",
        "model = partial(lambda rows, _: rows.{0}, _=0)",
        "step = FunctionTransformer(lambda rows: rows[['{0}']])\n"
        "model = FrozenEstimator(make_pipeline(step, Ridge()).fit(X, y))",
        "class Picker:\n  def predict(self, rows): return rows.{0}\nmodel = Picker()",
        "class Base:\n  def predict(self, rows): return rows.{0}\n"
        "class Picker(Base): pass\nmodel = Picker().predict",
    ],
    ids=["partial", "partial lambda", "frozen", "class", "inherited method"],
)
def test_code_that_a_script_defines_is_not_cached(X, y, source, tmp_path, monkeypatch):
    script = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    vars(script).update(globals(), __name__="__main__", X=X, y=y)
    for column in "ac":
        exec("from functools import partial\n" + source.format(column), vars(script))
        with pytest.warns(UserWarning, match=r"Nothing is cached.*imported module"):
            assert kept(SHAPSelector(script.model, memory=tmp_path).fit(X[:20])) == column


def test_a_model_that_cannot_be_pickled_goes_without_the_cache(X, tmp_path):
    lock, model = threading.Lock(), Ridge().fit(X, X.c)
    model.lock = lock
    for given, expected in [(model, "c"), (lambda rows: rows.a + lock.locked(), "a")]:
        with pytest.warns(UserWarning, match=r"Nothing is cached.*cannot be pickled"):
            assert kept(SHAPSelector(given, memory=tmp_path).fit(X[:20])) == expected


@pytest.mark.parametrize("model", [Ridge(), RandomForestRegressor(2, max_depth=3)], ids=repr)
def test_wide_sparse_input_is_not_made_dense(model):
    X, y = sparse_table(10_000, 5000)
    selector = SHAPSelector(model, max_features=5)
    selector.fit(X[:200, :50], y[:200])  # Loading the kernels takes memory too.
    assert peak_bytes(lambda: selector.fit_transform(X, y)) < 8 * np.prod(X.shape) / 4


def test_the_container_its_dtypes_and_the_index_are_kept(X, y):
    X = X.astype({"b": "float32", "d": "Float64"})
    selector = SHAPSelector(Ridge(), max_features=2)
    pd.testing.assert_frame_equal(selector.fit_transform(X, y), X[["b", "d"]])
    assert selector.transform(X[:0]).shape == (0, 2)
    assert selector.fit_transform(pl.from_pandas(X), y).equals(pl.from_pandas(X[["b", "d"]]))
    numbered = X.set_axis([5, 4, 3, 2, 1, 0], axis=1)
    assert selector.fit_transform(numbered, y).columns.tolist() == [4, 2]
    assert sparse.issparse(selector.fit_transform(sparse.coo_array(X.to_numpy(float)), y))


def test_an_empty_selection_says_so(X, y):
    with pytest.warns(UserWarning, match="No features were selected.*Lower threshold"):
        assert SHAPSelector(Ridge(), threshold=99).fit_transform(X, y).shape == (120, 0)
