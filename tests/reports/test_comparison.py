"""`ModelComparison` scores and explains held-out rows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse, stats
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_xai import ModelComparison, PermutationImportance
from tests.support.memory import peak_bytes, sparse_table

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(150, 4)), columns=list("abcd"), index=np.arange(150)[::-1] * 2)
X["d"] = X["c"] + 0.1 * X["d"]
y = (3 * X.a + X.c + rng.normal(size=150)).rename("price")
LABELS = np.array(["low", "mid", "top"])[np.digitize(y, [-1, 1])]
MODELS = {"tree": DecisionTreeRegressor(random_state=0), "linear": LinearRegression()}
CLASSIFIERS = {"tree": DecisionTreeClassifier(random_state=0), "linear": LogisticRegression()}


@pytest.fixture(scope="module")
def fitted():
    return ModelComparison(MODELS, cv=3, scoring=["r2", "neg_max_error"]).fit(X, y)


def test_scores_are_those_of_cross_validation(fitted):
    for name, model in MODELS.items():
        for scorer in ("r2", "neg_max_error"):
            scores = cross_val_score(model, X, y, cv=3, scoring=scorer)
            assert_allclose(fitted.fold_scores_[scorer, name], scores)
            summary = fitted.scores_.loc[name, [scorer, f"{scorer}_std"]]
            assert_allclose(summary, [scores.mean(), scores.std()])
    assert fitted.best_model_ == "linear"
    assert not hasattr(MODELS["linear"], "coef_")


def test_the_lead_has_the_corrected_interval(fitted):
    gains = fitted.fold_scores_["r2", "linear"] - fitted.fold_scores_["r2", "tree"]
    margin = stats.t.ppf(1 - 0.025 / 2, 2) * np.sqrt((1 / 3 + 50 / 100) * gains.var())
    assert_allclose(fitted._findings.lead, [gains.mean(), margin, 3])


def test_rows_are_explained_by_models_that_have_not_seen_them(fitted):
    for name, explanation in fitted.explanations_.items():
        assert_frame_equal(explanation.data, X)
        total = explanation.base_values + explanation.values.sum(axis=1)
        assert_allclose(total, cross_val_predict(MODELS[name], X, y, cv=3), atol=1e-9)
    slopes = LinearRegression().fit(X[50:], y[50:]).coef_
    expected = (X[:50] - fitted.background_.mean()) * slopes
    assert_allclose(fitted.explanations_["linear"].values[:50], expected, atol=1e-9)
    assert (fitted.importances_.idxmax() == "a").all()
    assert fitted.importances_["gini"].columns.tolist() == ["tree"]


@pytest.mark.parametrize("seed", range(4))
def test_base_values_are_close_to_each_models_mean_prediction(seed):
    rows = np.random.default_rng(seed).normal(size=(2000, 2))
    models = {
        f"on {j}": DecisionTreeClassifier(max_depth=1).fit(rows, rows[:, j] > 0.7) for j in (0, 1)
    }
    comparison = ModelComparison(models, cv="prefit", max_rows=1, random_state=seed)
    comparison.fit(rows, rows[:, 0] > 0.7)
    for name, model in models.items():  # A random sample would be off by about 0.04.
        rate = model.predict_proba(rows)[:, 1].mean()
        assert_allclose(comparison.explanations_[name].base_values, rate, atol=0.015)


def test_each_model_is_trained_once_a_fold(monkeypatch):
    sizes, fit = [], LinearRegression.fit
    monkeypatch.setattr(
        LinearRegression, "fit", lambda self, X, y: (sizes.append(len(X)), fit(self, X, y))[1]
    )
    ModelComparison({"linear": LinearRegression()}, cv=3, max_rows=1).fit(X, y)
    assert sizes == [100] * 3


def test_the_disputed_rows_are_the_worst_of_all_held_out():
    comparison = ModelComparison(MODELS, cv=3, max_rows=2).fit(X, y)
    tree, linear = (cross_val_predict(model, X, y, cv=3) for model in MODELS.values())
    worst = X.index[np.argsort(-np.abs(tree - linear))[:3]]
    assert comparison._findings.disputed["tree"].data.index.equals(worst)
    assert_allclose(comparison._findings.mean_gap, np.abs(tree - linear).mean())
    assert len(comparison.explanations_["tree"]) == 2


def test_prefit_models_are_scored_and_shuffled_as_they_are():
    models = {name: clone(model).fit(X[:90], y[:90]) for name, model in MODELS.items()}
    models["frozen"], models["function"] = FrozenEstimator(models["tree"]), lambda X: 3 * X["a"]
    comparison = clone(ModelComparison(models, cv="prefit")).fit(X[90:], y[90:])
    assert_allclose(comparison.scores_["r2"]["function"], r2_score(y[90:], 3 * X.a[90:]))
    assert len(comparison.fold_scores_) == 5
    for name in MODELS:
        assert_allclose(comparison.scores_["r2"][name], models[name].score(X[90:], y[90:]))
        single = PermutationImportance(models[name]).fit(X[90:], y[90:])
        assert_allclose(comparison.importances_["permutation", name], single.importances_mean_)
        pair = PermutationImportance(models[name], feature_groups="correlated").fit(X[90:], y[90:])
        together = comparison._findings.cluster_drops["c", "d"][name]
        assert_allclose(together, pair.importances_mean_[2])


@pytest.mark.parametrize(("output", "column"), [(None, 2), ("low", 0)])
def test_classifiers_share_the_probability_of_one_class(output, column):
    comparison = ModelComparison(CLASSIFIERS, cv=3, output=output).fit(X, LABELS)
    for name, explanation in comparison.explanations_.items():
        expected = cross_val_predict(CLASSIFIERS[name], X, LABELS, cv=3, method="predict_proba")
        total = explanation.base_values + explanation.values.sum(axis=1)
        assert_allclose(total, expected[:, column], atol=1e-9)
        assert explanation.scale_label == f"probability of {output or 'top'}"


def test_a_single_positive_row_leaves_the_spread_unknown():
    models = {name: clone(model).fit(X, y > 0) for name, model in CLASSIFIERS.items()}
    comparison = ModelComparison(models, cv="prefit", scoring="roc_auc").fit(X, y == y.max())
    assert "Ahead, but not surely" in comparison.set_params(include_rows=False).to_html()


def test_one_of_several_targets_is_explained():
    comparison = ModelComparison(MODELS, cv=2, output="b").fit(X, X[["a", "b"]])
    assert (comparison.importances_["shap"].idxmax() == "b").all()


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_fits_and_the_scores(routing):
    weights, model = np.arange(150.0) % 3, LinearRegression()
    expected = [
        clone(model)
        .fit(X.iloc[train], y.iloc[train], weights[train])
        .score(X.iloc[test], y.iloc[test], weights[test])
        for train, test in KFold(3).split(X)
    ]
    with config_context(enable_metadata_routing=routing):
        model = model.set_fit_request(sample_weight=True) if routing else model
        comparison = ModelComparison({"m": model}, cv=3).fit(X, y, sample_weight=weights)
    assert_allclose(comparison.fold_scores_["r2", "m"], expected)
    assert comparison.explanations_["m"].data.index.equals(X.index[weights > 0])


@pytest.mark.parametrize("cv", ["auto", 3, GroupKFold(3)])
def test_groups_stay_whole(cv):
    groups = np.tile(np.arange(50), 3)
    comparison = ModelComparison({"memory": KNeighborsRegressor(1)}, cv=cv, max_rows=5)
    comparison.fit(X.iloc[groups], X["b"].sample(150, random_state=0).iloc[groups], groups=groups)
    assert comparison.scores_["r2"]["memory"] < 0.3  # A leak would give 1.


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_folds_that_cut_through_groups_are_refused():
    with pytest.raises(ValueError, match="groups that it also trains on"):
        ModelComparison(MODELS, cv=KFold(3)).fit(X, y, groups=list("abcde") * 30)


@pytest.mark.parametrize(
    ("cv", "n_rows"),
    [
        (RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), 150),
        (TimeSeriesSplit(2), 100),
        (ShuffleSplit(1, test_size=30, random_state=0), 30),
    ],
)
def test_any_splitter_explains_each_held_out_row_once(cv, n_rows):
    comparison = ModelComparison(MODELS, cv=cv).fit(X, y)
    assert comparison.explanations_["tree"].data.index.nunique() == n_rows
    assert len(comparison.explanations_["tree"]) == n_rows
    assert comparison._findings.disputed["tree"].data.index.nunique() == 3
    expected = cross_val_score(MODELS["tree"], X, y, cv=cv).mean()
    assert_allclose(comparison.scores_["r2"]["tree"], expected)


@pytest.mark.parametrize(
    "contain", [np.asarray, pl.from_pandas, pd.DataFrame.convert_dtypes, sparse.csr_array]
)
def test_containers_give_the_same_result(contain):
    models = {"tree": DecisionTreeRegressor(max_depth=1), "ridge": Ridge(tol=1e-12)}
    expected = ModelComparison(models, cv=2).fit(X, y)
    found = ModelComparison(models, cv=2).fit(contain(X), y.tolist())
    assert_allclose(found.importances_, expected.importances_, atol=1e-6)
    row = X.index.get_loc(expected._findings.disputed["tree"].data.index[0])
    key = X.index[row] if contain is pd.DataFrame.convert_dtypes else row
    assert f"<h3>Row {key}</h3>" in found.to_html()


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_clones_and_pickles_change_nothing(fitted, backend):
    with parallel_config(backend=backend):
        twin = pickle.loads(pickle.dumps(clone(fitted).set_params(n_jobs=2).fit(X, y)))
    assert_frame_equal(twin.scores_, fitted.scores_)
    assert_frame_equal(twin.importances_, fitted.importances_)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ({"m": LogisticRegression().fit(X, LABELS)}, {}, r"clone\(model\).*prefit"),
        ({"m": FrozenEstimator(Ridge().fit(X, y))}, {}, "is fitted"),
        ({"m": CalibratedClassifierCV(FrozenEstimator(SVC().fit(X, LABELS)))}, {}, "is frozen"),
        (CLASSIFIERS, {"cv": [(np.arange(100), np.arange(90, 150))]}, "also trains on"),
        (CLASSIFIERS, {"cv": "prefit"}, "'tree' is not fitted"),
        (CLASSIFIERS | {"ridge": Ridge()}, {}, "share no scale"),
        ({"svm": SVC()}, {}, "CalibratedClassifierCV"),
        ({}, {}, "must be a dict"),
        ([Ridge()], {}, "must be a dict"),
        (CLASSIFIERS, {"cv": "fitted"}, "'auto', 'prefit'"),
        (CLASSIFIERS, {"cv": KFold(150)}, "at least two rows"),
        (CLASSIFIERS, {"output": "high"}, "one of the classes"),
        (CLASSIFIERS, {"scoring": {"a": "accuracy", "a_std": "f1_macro"}}, "keeps the spread"),
        (CLASSIFIERS, {"max_rows": 0}, "max_rows"),
        (CLASSIFIERS, {"include_rows": "no"}, "include_rows"),
        (CLASSIFIERS, {"scoring": "best"}, "not a valid scoring"),
        (CLASSIFIERS, {"display_names": {"aa": "A"}}, "Did you mean 'a'"),
        (CLASSIFIERS, {"display_names": {"a": "b"}}, "one label"),
    ],
)
def test_bad_requests_are_refused_before_any_training(models, options, message, monkeypatch):
    monkeypatch.setattr(DecisionTreeClassifier, "fit", lambda *_: pytest.fail("it trained"))
    with pytest.raises(ValueError, match=message):
        clone(ModelComparison(models, **options)).fit(X, LABELS)


def test_sparse_rows_are_never_made_dense():
    rows, target = sparse_table(40_000, 1001)  # Too wide to search for correlated columns.
    comparison = ModelComparison({"tree": DecisionTreeRegressor(max_depth=2)}, cv=2, max_rows=20)
    comparison.fit(rows[:200], target[:200])  # Loading the kernels takes memory too.
    assert peak_bytes(lambda: comparison.fit(rows, target)) < 8 * np.prod(rows.shape) / 4
    assert sparse.issparse(comparison.background_)


@pytest.mark.parametrize("seed", range(3))
def test_permutation_importance_keeps_a_rare_flag(seed):
    rng = np.random.default_rng(seed)
    rows = np.column_stack([rng.normal(size=200_000), np.arange(200_000) < 4])
    target = rows @ [1, 500]
    model = LinearRegression().fit(rows, target)
    comparison = ModelComparison({"linear": model}, cv="prefit", max_rows=10, random_state=seed)
    drops = comparison.fit(rows, target).importances_["permutation", "linear"]
    assert_allclose(drops, 2 * (rows * [1, 500]).var(axis=0) / target.var(), rtol=0.05)
