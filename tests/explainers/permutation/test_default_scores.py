"""The default score suits the model, and a result's scale is what the model returns."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import cluster
from sklearn.base import clone
from sklearn.ensemble import IsolationForest, RandomForestRegressor
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer, r2_score, roc_auc_score
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM
from sklearn.tree import DecisionTreeClassifier

from sklearn_xai import PartialDependence, PermutationImportance, SHAPExplainer
from sklearn_xai._explainers.permutation import metrics
from tests.support.tree_models import TREE_CASES

pytestmark = pytest.mark.filterwarnings("ignore:.*Cannot compute class probabilities")
X = np.random.default_rng(0).normal(size=(150, 3))
BINARY, THREE = np.digitize(X[:, 0], [0]), np.digitize(X[:, 0], [-0.5, 0.5])
COUNTS = np.round(np.exp(1 + X[:, 0] / 2))


def booster(library, objective, y, kind=None, **params):
    """A wrapper of this kind, or else a native booster."""
    module = pytest.importorskip(library)
    if library == "catboost":
        params |= {"loss_function": objective, "iterations": 20, "depth": 2, "verbose": 0}
        params |= {"learning_rate": 0.1, "thread_count": 1, "allow_writing_files": False}
        return (getattr(module, kind)(**params) if kind else module.CatBoost(params)).fit(X, y)
    params |= {"objective": objective, "n_jobs": 1, "verbosity": 0 if library == "xgboost" else -1}
    if kind:
        return getattr(module, kind)(n_estimators=5, **params).fit(X, y)
    return module.train(
        params, (module.DMatrix if library == "xgboost" else module.Dataset)(X, y), 5
    )


def assert_as_scikit_learn(model, y, scoring=None, rows=X):
    ours = PermutationImportance(model, scoring=scoring, n_repeats=2).fit(rows, y)
    theirs = permutation_importance(model, rows, y, scoring=scoring, n_repeats=2, random_state=0)
    assert_allclose(ours.importances_, theirs.importances, atol=1e-9)


def _logistic(y, margin):
    return expit(margin) - y, expit(margin) * expit(-margin)


@pytest.mark.parametrize("case", ["xgboost_ranker", "lightgbm_ranker", "catboost_ranker"])
def test_a_ranker_without_its_queries_asks_for_scoring(case):
    model, rows = TREE_CASES[case]()
    y = np.arange(len(rows)) % 3
    with pytest.raises(ValueError, match=r"ranks rows.*scoring"):
        PermutationImportance(model).fit(rows, y)
    assert_as_scikit_learn(model, y, lambda m, Z, t: m.predict(Z) @ t, rows)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (("xgboost", "survival:cox", COUNTS, "XGBRegressor"), "censored"),
        (("xgboost", "survival:cox", COUNTS), "censored"),
        (("catboost", "Cox", COUNTS, "CatBoostRegressor"), "censored"),
        (("xgboost", "rank:pairwise", THREE), "ranks"),
        (("lightgbm", "quantile", COUNTS), "quantiles"),
        (("catboost", "MultiQuantile:alpha=0.1,0.9", COUNTS, "CatBoostRegressor"), "quantiles"),
        (("xgboost", "binary:logitraw", BINARY), "margins"),
        (("lightgbm", _logistic, BINARY, "LGBMClassifier"), "margins"),
    ],
)
def test_a_model_without_a_sound_default_asks_for_scoring(arguments, reason):
    with pytest.raises(ValueError, match=rf"{reason}.*Set scoring"):
        PermutationImportance(booster(*arguments)).fit(X, arguments[2])


def test_margins_can_be_scored_as_the_error_suggests():
    model = booster("lightgbm", _logistic, BINARY, "LGBMClassifier")
    assert_as_scikit_learn(model, BINARY, make_scorer(roc_auc_score))


@pytest.mark.parametrize(
    ("model", "scoring", "y"),
    [
        (cluster.Birch(), "adjusted_rand_score", THREE),
        (cluster.KMeans(3, random_state=0), "adjusted_rand_score", THREE),
        (GaussianMixture(3, random_state=0), "adjusted_rand_score", THREE),
        (make_pipeline(StandardScaler(), cluster.MeanShift(bandwidth=1)), "rand_score", THREE),
        (IsolationForest(n_estimators=5, random_state=0), "roc_auc", 2 * BINARY - 1),
        (OneClassSVM(), "accuracy", 2 * BINARY - 1),
    ],
)
def test_clusters_and_outliers_ask_for_scoring(model, scoring, y):
    model = clone(model).fit(X)
    with pytest.raises(ValueError, match=r"(clusters|outliers)\. Set scoring"):
        PermutationImportance(model).fit(X, y)
    assert_as_scikit_learn(model, y, scoring)


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (cluster.KMeans(3, random_state=0), [0, 1, 2]),
        (GridSearchCV(cluster.MiniBatchKMeans(3, random_state=0), {}, cv=2), [0, 1, 2]),
        (make_pipeline(StandardScaler(), cluster.Birch(n_clusters=4)), [0, 1, 2, 3]),
        (BayesianGaussianMixture(n_components=3, random_state=0, tol=1), [0, 1, 2]),
        (OneClassSVM(), [1]),
        (IsolationForest(n_estimators=5, random_state=0), [1]),
    ],
)
def test_cluster_numbers_and_outlier_flags_are_classes(model, labels):
    model = clone(model).fit(X)
    explanation = SHAPExplainer(model, response_method="predict").fit(X[:10]).explain(X[:20])
    assert (explanation.scale, list(explanation.output_names)) == ("predicted class", labels)
    total = (explanation.base_values + explanation.values.sum(axis=1)).reshape(20, -1)
    assert_allclose(total, model.predict(X[:20])[:, None] == labels, atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "y"),
    [("MultiRMSE", X[:, :2] * [50, 1]), ("RMSEWithUncertainty", X[:, 0]), ("Poisson", COUNTS)],
)
def test_catboosts_regressor_is_scored_as_by_its_own_score(loss, y):
    model = booster("catboost", loss, y, "CatBoostRegressor")
    assert_as_scikit_learn(model, y)
    weights = 1 + np.arange(len(X)) % 3
    expected = model.score(np.repeat(X, weights, axis=0), np.repeat(y, weights, axis=0))
    assert_allclose(PermutationImportance(model).fit(X, y, weights).baseline_score_, expected)


@pytest.mark.parametrize("scoring", [None, "neg_mean_poisson_deviance"])
@pytest.mark.parametrize("loss", ["Poisson", "Tweedie:variance_power=1.5"])
def test_a_native_catboost_is_scored_behind_its_link(loss, scoring):
    model = booster("catboost", loss, COUNTS)
    found, expected = (
        PermutationImportance(each, scoring=scoring).fit(X, COUNTS).importances_
        for each in (model, partial(model.predict, prediction_type="Exponent"))
    )
    assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("scoring", [None, "balanced_accuracy", "neg_log_loss"])
@pytest.mark.parametrize("labels", [(-1, 1), (0, 5), (False, True), (-2.0, 3.0)])
def test_a_native_lightgbm_takes_labels_above_zero_as_positive(labels, scoring):
    y = np.array(labels)[BINARY]
    explainer = PermutationImportance(booster("lightgbm", "binary", y), scoring=scoring)
    found, expected = (explainer.fit(X, each).importances_ for each in (y, BINARY))
    assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "params", "y"),
    [
        (("xgboost", "binary:logistic", BINARY), {}, 2 * BINARY - 1),
        (("xgboost", "multi:softprob", THREE), {"num_class": 3}, THREE + 1),
        (("lightgbm", "binary", BINARY), {}, BINARY + 1),
        (("lightgbm", "binary", BINARY), {}, np.array(["no", "yes"])[BINARY]),
    ],
)
def test_labels_that_a_native_booster_cannot_predict_are_refused(arguments, params, y):
    with pytest.raises(ValueError, match=r"y has the label.*as it was coded"):
        PermutationImportance(booster(*arguments, **params)).fit(X, y)


def test_a_native_hinge_booster_is_scored_by_accuracy():
    model, y = booster("xgboost", "binary:hinge", BINARY), BINARY * (X[:, 1] < 1)
    expected = np.mean(model.inplace_predict(X) == y)
    assert_allclose(PermutationImportance(model).fit(X, y).baseline_score_, expected)


@pytest.mark.parametrize(
    ("library", "objective", "scale"),
    [
        ("xgboost", "binary:logistic", "probability"),
        ("xgboost", _logistic, "probability"),
        ("xgboost", "binary:hinge", "predicted class"),
        ("xgboost", "binary:logitraw", "score"),
        ("xgboost", "reg:squarederror", "score"),
        ("lightgbm", "cross_entropy", "probability"),
        ("lightgbm", "cross_entropy_lambda", "score"),
        ("lightgbm", "regression", "score"),
        ("lightgbm", _logistic, "score"),
    ],
)
def test_only_probabilities_are_called_so(library, objective, scale):
    kind = "XGBClassifier" if library == "xgboost" else "LGBMClassifier"
    model = booster(library, objective, BINARY, kind)
    assert PartialDependence(model).fit(X).curves(0).scale == scale
    explanation = SHAPExplainer(model).fit(X).explain(X)
    assert explanation.scale in ("log-odds", "margin")
    if scale == "probability":
        assert_allclose(expit(explanation.predictions), model.predict_proba(X)[:, 1], atol=1e-6)


def test_a_predict_that_returns_margins_is_not_read_as_classes():
    model = booster("lightgbm", _logistic, BINARY, "LGBMClassifier")
    for output, sign in [(1, 1), (0, -1)]:
        explainer = SHAPExplainer(model, response_method="predict", output=output).fit(X[:5])
        explanation = explainer.explain(X[:3])
        assert explanation.scale == "score"
        assert_allclose(explanation.predictions, sign * model.predict(X[:3]))


def test_the_sum_of_a_lightgbm_forest_is_not_called_log_odds():
    forest = {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}
    model = booster("lightgbm", "binary", BINARY, "LGBMClassifier", **forest)
    if not hasattr(model, "decision_function"):
        pytest.skip("This LightGBM has no decision_function.")
    explainer = SHAPExplainer(model, response_method="decision_function").fit(X[:5])
    assert explainer.explain(X[:1]).scale == "decision function"


def test_a_score_that_cannot_move_is_pointed_out():
    y = X[:, 0] > 1.5
    model = LogisticRegression(C=0.01).fit(X, y)
    with pytest.warns(UserWarning, match=r"class False for every row.*'neg_log_loss'"):
        assert not PermutationImportance(model).fit(X, y).importances_.any()
    with warnings.catch_warnings(action="error"):
        better = PermutationImportance(model, scoring="neg_log_loss").fit(X, y)
    assert better.importances_mean_.argmax() == 0


@pytest.mark.parametrize("scoring", list(metrics.OF_REGRESSORS))
@pytest.mark.parametrize("value", [0, 0.1, 3])
@pytest.mark.parametrize("n_targets", [1, 2])
def test_a_constant_target_scores_as_in_scikit_learn(scoring, value, n_targets):
    y = np.column_stack([value + BINARY, X[:, 1]])[:, :n_targets].squeeze()
    model = RandomForestRegressor(2, max_depth=3, random_state=0).fit(X, y)
    assert_as_scikit_learn(model, y[X[:, 0] < -0.2], scoring, X[X[:, 0] < -0.2])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scoring", [*metrics.OF_CLASSIFIERS, *metrics.OF_ZERO_AND_ONE, "roc_auc"])
@pytest.mark.parametrize(
    ("y", "kept"), [(BINARY, [0]), (BINARY, [1]), (THREE, [1]), (THREE, [0, 2])]
)
def test_absent_classes_score_as_in_scikit_learn(scoring, y, kept):
    model, rows = LogisticRegression().fit(X, y), np.isin(y, kept)
    Z = X[rows] + X[rows][:, [1]]
    try:
        theirs = permutation_importance(model, Z, y[rows], scoring=scoring, n_repeats=1)
    except ValueError:
        theirs = None
    if theirs is not None and np.isfinite(theirs.importances).all():
        assert_as_scikit_learn(model, y[rows], scoring, Z)
    else:
        with pytest.raises(ValueError, match=r"cannot compare y|drop is not defined"):
            PermutationImportance(model, scoring=scoring).fit(Z, y[rows])


def test_a_scorer_that_works_in_place_changes_nothing():
    def spoiling(y, predicted, sample_weight):
        score = r2_score(y, predicted, sample_weight=sample_weight)
        y[:], predicted[:], sample_weight[:] = 0, 0, 1
        return score

    def of_model(model, rows, y, sample_weight):
        return spoiling(y, model.predict(rows), sample_weight)

    y, weights, model = COUNTS.copy(), 1.0 + THREE, Ridge().fit(X, COUNTS)
    expected = PermutationImportance(model).fit(X, y, weights).importances_
    for scoring in (make_scorer(spoiling), of_model):
        found = PermutationImportance(model, scoring=scoring).fit(X, y, weights).importances_
        assert_allclose(found, expected, atol=1e-9)
        assert_array_equal([y, weights], [COUNTS, 1 + THREE])


@pytest.mark.parametrize(
    "y",
    [
        BINARY.astype(bool),
        THREE * 2.0,
        pd.Series(BINARY, dtype="boolean"),
        pd.Series(THREE, dtype="Int64"),
        pd.Series(pd.Categorical.from_codes(THREE, ["z", "a", "m", "unused"])),
        pd.Series(np.array(["a", "b", "c"])[THREE], dtype="string"),
        np.array(["2020", "2021", "2022"], dtype="datetime64[ns]")[THREE],
    ],
    ids=lambda y: str(y.dtype),
)
def test_unusual_labels_score_and_name_the_outputs(y):
    model = DecisionTreeClassifier(random_state=0).fit(X, y)
    assert_as_scikit_learn(model, y)
    explainer = SHAPExplainer(model, response_method="predict", output=model.classes_[-1])
    explanation = explainer.fit(X[:5]).explain(X)
    assert list(explanation.output_names) == [model.classes_[-1]]
    assert_array_equal(explanation.predictions, np.asarray(y) == model.classes_[-1])


class _Labelling:
    """A classifier with labels that scikit-learn's own refuse."""

    def __init__(self, labels):
        self.classes_ = pd.Series(labels).to_numpy()

    def predict(self, X):
        return self.classes_[(X[:, 0] > 0).astype(int)]


@pytest.mark.parametrize("labels", [[0.5, 1.5], [1, "a"], [("a", 1), ("b", 2)]], ids=str)
def test_labels_that_scikit_learn_refuses_are_explained_and_scored(labels):
    model = _Labelling(labels)
    explanation = SHAPExplainer(model).fit(X[:5]).explain(X)
    assert list(explanation.output_names) == labels[1:]
    assert_array_equal(explanation.predictions, BINARY)
    found, expected = (
        PermutationImportance(each).fit(X, each.predict(X)).importances_
        for each in (model, _Labelling([0, 1]))
    )
    assert_allclose(found, expected)


@pytest.mark.parametrize("dtype", ["Int64", "object", "category"])
def test_a_missing_label_is_refused(dtype):
    y = pd.Series([pd.NA, *THREE[1:]], dtype=dtype)
    with pytest.raises(ValueError, match="missing"):
        PermutationImportance(LogisticRegression().fit(X, THREE)).fit(X, y)
