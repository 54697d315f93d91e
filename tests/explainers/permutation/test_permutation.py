"""Permutation importance against scikit-learn's, and against its own definition."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import (
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import fbeta_score, get_scorer, make_scorer
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor, RadiusNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_xai import PermutationImportance
from sklearn_xai._explainers.permutation import metrics
from sklearn_xai._explainers.permutation.scorers import (
    default_scoring,
    find_metric,
    sees_only_predictions,
)
from tests.support.tree_models import TREE_CASES
from tests.support.tree_tables import make_target, numeric_rows

pytestmark = pytest.mark.usefixtures("tree_kernels")

X, _, SIGNAL = numeric_rows("frame")
WEIGHTS = 1.0 + np.arange(100) % 4
FOR_NUMBERS = [*metrics.OF_REGRESSORS, "explained_variance"]
FOR_CLASSES = [*metrics.OF_CLASSIFIERS, "matthews_corrcoef"]
FOR_TWO = [*FOR_CLASSES, "roc_auc", "average_precision", "f1", "neg_brier_score"]


def held_out(model, target):
    y = make_target(target, SIGNAL)
    return clone(model).fit(X[:100], y[:100]), X[100:], y[100:]


def assert_as_scikit_learn(model, X, y, scoring=None, weights=None, algorithm="auto", atol=1e-9):
    options = {"scoring": scoring, "n_repeats": 2, "random_state": 3}
    ours = PermutationImportance(model, algorithm=algorithm, **options).fit(X, y, weights)
    theirs = permutation_importance(model, X, y, sample_weight=weights, **options)
    if "importances" in theirs:
        assert_allclose(ours.importances_, theirs.importances, atol=atol)
        assert_allclose(ours.importances_std_, theirs.importances_std, atol=atol)
        return
    assert ours.importances_.keys() == theirs.keys()
    for name, result in theirs.items():
        assert_allclose(ours.importances_[name], result.importances, atol=atol, err_msg=name)


@pytest.mark.parametrize(
    ("weights", "algorithm"), [(None, "auto"), (WEIGHTS, "auto"), (None, "brute")]
)
@pytest.mark.parametrize(
    ("model", "target", "scoring"),
    [
        (RandomForestRegressor(5, random_state=0), "two_reals", FOR_NUMBERS),
        (Ridge(), "real", FOR_NUMBERS),
        (KNeighborsRegressor(), "real", None),
        (PoissonRegressor(), "positive", None),
        (PoissonRegressor(), "positive", "r2"),
        (RandomForestClassifier(6, random_state=0), "binary", FOR_TWO),  # With tied votes.
        (RandomForestClassifier(6, random_state=0), "words", [*FOR_CLASSES, "roc_auc_ovr"]),
        (RandomForestClassifier(3, random_state=0), "labels", "f1_micro"),
        (GradientBoostingClassifier(n_estimators=3, max_depth=1, random_state=0), "rare", FOR_TWO),
        (LogisticRegression(), "words", FOR_CLASSES),
        (GaussianNB(), "binary", FOR_TWO),
        (SVC(), "binary", {"own": make_scorer(fbeta_score, beta=2), "auc": "roc_auc"}),
    ],
)
def test_drops_equal_scikit_learns_for_the_same_seed(model, target, scoring, weights, algorithm):
    assert_as_scikit_learn(*held_out(model, target), scoring, weights, algorithm)


@pytest.mark.parametrize("name", [*metrics.OF_CLASSIFIERS, "roc_auc", "average_precision", "f1"])
def test_quick_metrics_equal_their_scorers(name):
    model, X, y = held_out(RandomForestClassifier(7, random_state=0), "binary")
    answer = model.predict(X) if "acc" in name or "f1" in name else model.predict_proba(X)
    expected = get_scorer(name)(model, X, y, sample_weight=WEIGHTS)
    assert_allclose(find_metric(name, model, y, WEIGHTS)(answer[None]), [expected])


@pytest.mark.parametrize("case", ["lightgbm_words", "catboost_rare", "catboost_words"])
def test_boosters_are_scored_as_by_their_own_score(case):
    model, X = TREE_CASES[case]()
    assert_as_scikit_learn(model, X, make_target(case.split("_")[1], SIGNAL))


@pytest.mark.parametrize("case", ["lightgbm_native_words", "catboost_native_words"])
def test_native_boosters_are_scored_by_accuracy(case):
    model, X = TREE_CASES[case]()
    y = PermutationImportance(model).fit(X).predict(X)
    shuffled = PermutationImportance(model).fit(X, y)
    assert shuffled.baseline_score_ == 1
    assert shuffled.importances_mean_.max() > 0.1


def test_a_callable_scorer_sees_the_real_model_and_rows():
    model, X, y = held_out(Ridge(), "real")

    def scorer(estimator, rows, target):
        assert estimator is model
        assert rows.index.equals(X.index)
        errors = np.abs(estimator.predict(rows) - target)
        return {"where_a": -errors[rows["a"] > 0].mean(), "all": -errors.mean()}

    assert_as_scikit_learn(model, X, y, scorer)


def test_a_threshold_of_the_models_own_is_respected():
    class Cautious(DecisionTreeClassifier):
        def predict(self, X, check_input=True):
            return (self.predict_proba(X)[:, 1] > 0.9).astype(int)

    assert_as_scikit_learn(*held_out(Cautious(max_depth=2, random_state=0), "binary"))


def test_a_rare_change_to_predict_is_respected():
    class Vetoing(DecisionTreeClassifier):
        def predict(self, X, check_input=True):
            return super().predict(X) * (X[:, 0] - X[:, 1] < 1)

    rows = np.repeat(np.linspace(-1, 1, 100)[:, None], 2, axis=1)  # No row as it is has a veto.
    y = np.arange(100) // 50
    assert_as_scikit_learn(Vetoing(random_state=0).fit(rows, y), rows, y)


@pytest.mark.filterwarnings("ignore:Outlier label")
@pytest.mark.parametrize("shift", [0, 1], ids=["when shuffled", "also before"])
def test_labels_outside_the_classes_count_as_they_are(shift):
    rows = np.repeat(np.linspace(-1, 1, 100)[:, None], 2, axis=1)
    y = np.arange(100) // 50
    model = RadiusNeighborsClassifier(0.1, outlier_label=7).fit(rows, y)
    rows[:10, 0] += shift
    assert_as_scikit_learn(model, rows, y, ["accuracy", "f1_macro"])


def test_a_model_of_one_class_has_no_drops():
    model, y = DecisionTreeClassifier().fit(X, np.ones(len(X))), np.ones(len(X))
    for algorithm in ("auto", "brute"):
        assert_as_scikit_learn(model, X, y, algorithm=algorithm)


def _search(model=None, kind=GridSearchCV, **options):
    return kind(model or LogisticRegression(), {}, cv=2, **options)


def _errors(model, X, y):
    return -np.abs(model.predict_proba(X)[:, 1] - y).mean()


@pytest.mark.parametrize(
    ("model", "is_quick"),
    [
        (_search(), True),
        (_search(kind=RandomizedSearchCV, n_iter=1, scoring="roc_auc"), True),
        (_search(scoring=["accuracy", "neg_log_loss"], refit="neg_log_loss"), True),
        (_search(scoring={"f1": "roc_auc", "b": "f1"}, refit="f1"), True),
        (_search(scoring=make_scorer(fbeta_score, beta=2)), True),
        (_search(make_pipeline(StandardScaler(), _search(scoring="roc_auc"))), True),
        (_search(_search(scoring="roc_auc"), scoring="f1"), True),
        (make_pipeline(StandardScaler(), _search(scoring="neg_log_loss")), True),
        (_search(scoring=_errors), False),
        (_search(scoring=lambda *given: {"a": 0, "b": _errors(*given)}, refit="b"), False),
    ],
)
def test_a_search_keeps_its_own_score(model, is_quick):
    model, X, y = held_out(model, "binary")
    assert_as_scikit_learn(model, X, y)
    assert sees_only_predictions(get_scorer(default_scoring(model))) == is_quick


def test_a_search_is_scored_as_it_was_fitted():
    model, X, y = held_out(_search(scoring="roc_auc"), "binary")
    for scoring in (None, "accuracy"):
        assert_as_scikit_learn(model.set_params(scoring=scoring), X, y)


@pytest.mark.parametrize("base", [Pipeline, GridSearchCV])
def test_a_wrappers_own_score_is_kept(base):
    class Doubling(base):
        def score(self, X, y):
            return 2 * super().score(X, y)

    model = Doubling([("last", Ridge())]) if base is Pipeline else Doubling(Ridge(), {}, cv=2)
    assert_as_scikit_learn(model.fit(X, SIGNAL), X, SIGNAL)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        SVC(),
        GaussianNB(),
        QuadraticDiscriminantAnalysis(),
        MLPClassifier((8,), max_iter=20, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_equal_rows_tie_in_ranking_scores(model):
    rng = np.random.default_rng(0)
    rows = rng.integers(2, size=(300, 4)).astype(float)
    y = rows @ [1, 2, 0.5, 1] + rng.normal(size=300) > 2
    assert_as_scikit_learn(clone(model).fit(rows, y), rows, y, ["roc_auc", "average_precision"])


@pytest.mark.parametrize("algorithm", ["auto", "brute"])
def test_probabilities_next_to_one_score_as_in_scikit_learn(algorithm):
    rows, y = load_breast_cancer(return_X_y=True)
    rows, model = rows[:, :12], GaussianNB().fit(rows[:, :12], y)
    assert_as_scikit_learn(model, rows, y, ["roc_auc", "neg_log_loss"], None, algorithm)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        (MLPClassifier((12, 7), max_iter=30, random_state=0), np.float32),
        (MLPClassifier((12, 7), "logistic", max_iter=30, random_state=0), np.float64),
        (SVC(gamma=1), np.float64),
    ],
    ids=["single precision", "saturated units", "narrow kernel"],
)
def test_a_saturated_model_ranks_as_in_scikit_learn(model, dtype):
    rows, y = load_breast_cancer(return_X_y=True)
    rows = rows[:, :10].astype(dtype)
    assert_as_scikit_learn(model.fit(rows[::2], y[::2]), rows[1::2], y[1::2], "roc_auc")
    assert_as_scikit_learn(model.fit(rows, y), rows[:150], y[:150], "roc_auc")


def test_single_precision_naive_bayes_has_scikit_learns_log_loss():
    rows, y = load_digits(return_X_y=True)
    rows, y = rows[:500, 18:30].astype(np.float32), y[:500] > 4
    model = GaussianNB().fit(rows, y)
    for part in np.split(np.arange(500), 5):
        assert_as_scikit_learn(model, rows[part], y[part], "neg_log_loss", atol=1e-5)


def test_a_model_without_predict_is_scored_where_the_scorer_can():
    model, X, y = held_out(LogisticRegression(), "binary")
    bare = SimpleNamespace(classes_=model.classes_, predict_proba=model.predict_proba)
    for scoring in ("roc_auc", "neg_log_loss"):
        found, expected = (
            PermutationImportance(one, scoring=scoring).fit(X, y).importances_
            for one in (bare, model)
        )
        assert_allclose(found, expected, atol=1e-9)
    with pytest.raises(ValueError, match=r"'accuracy' needs.*only predict_proba.*'neg_log_loss'"):
        PermutationImportance(bare).fit(X, y)


@pytest.mark.parametrize("algorithm", ["auto", "brute"])
def test_large_tables_equal_scikit_learn(algorithm):
    rows = np.random.default_rng(0).normal(size=(5000, 3))
    rows[:, 2] = rows[:, 2] > 1
    y = rows.sum(axis=1) > 0
    assert_as_scikit_learn(GaussianNB().fit(rows, y), rows, y, "roc_auc", None, algorithm)


@pytest.mark.parametrize(
    "model", [Ridge(), DecisionTreeRegressor(), KNeighborsRegressor(algorithm="brute")]
)
@pytest.mark.parametrize("algorithm", ["auto", "brute"])
def test_sparse_rows_give_the_dense_result(model, algorithm):
    rows = np.where(X.abs() > 0.5, np.random.default_rng(0).normal(size=X.shape), 0)
    rows[:, 0] += np.linspace(1, 2, len(rows))  # No ties among neighbours.
    explainer = PermutationImportance(clone(model).fit(rows, SIGNAL), algorithm=algorithm)
    expected = explainer.fit(rows, SIGNAL).importances_
    assert_allclose(explainer.fit(sparse.csr_array(rows), SIGNAL).importances_, expected, atol=1e-9)


def test_near_copies_are_weak_alone_and_strong_together():
    rng = np.random.default_rng(0)
    shared, other, noise = rng.normal(size=(3, 2000))
    rows = pd.DataFrame({"one": shared, "other": other, "two": shared + 0.01 * noise})
    y = shared + 0.7 * other
    alone = PermutationImportance(Ridge(alpha=10)).fit(rows, y).importances_mean_
    together = PermutationImportance(Ridge(alpha=10), feature_groups="correlated").fit(rows, y)
    assert max(alone[0], alone[2]) < alone[1]
    assert together.feature_groups_ == {"one + two": ["one", "two"], "other": ["other"]}
    assert_allclose(together.importances_mean_, np.array([2, 2 * 0.49]) / 1.49, rtol=0.08)
    assert_array_equal(together.feature_importances_, together.importances_mean_[[0, 1, 0]])


def test_held_out_folds_do_not_credit_memorised_noise():
    rng = np.random.default_rng(0)
    rows, y = rng.normal(size=(300, 2)), rng.integers(2, size=300)
    tree = DecisionTreeClassifier(random_state=0)
    held = PermutationImportance(tree).fit(rows, y)
    assert held.importances_.shape == (2, 25)
    assert np.abs(held.importances_mean_).max() < 0.08
    assert_array_equal(held.feature_importances_, np.maximum(held.importances_mean_, 0))
    assert PermutationImportance(tree, cv=None).fit(rows, y).importances_mean_.min() > 0.3


def test_folds_are_scored_and_explained_by_their_own_models():
    explainer = PermutationImportance(Ridge(), cv=KFold(2), n_jobs=2)
    values = explainer.fit_transform(X, SIGNAL)
    model = Ridge().fit(X[:100], SIGNAL[:100])
    expected = permutation_importance(model, X[100:], SIGNAL[100:], random_state=0).importances
    assert_allclose(explainer.importances_[:, 5:], expected, atol=1e-10)
    assert_allclose(values[100:], PermutationImportance(model).fit(X[:100]).transform(X[100:]))


def test_automatic_folds_keep_groups_whole():
    groups = np.repeat(np.arange(40), 5)
    rows, y = np.random.default_rng(0).normal(size=(2, 40, 1))[:, groups]
    explainer = PermutationImportance(KNeighborsRegressor(1))
    assert explainer.fit(rows, y.ravel()).baseline_score_ > 0.9
    assert explainer.fit(rows, y.ravel(), groups=groups).baseline_score_ < 0


def test_rows_without_weight_have_no_say():
    model, X, y = held_out(Ridge(), "real")
    expected = PermutationImportance(model).fit(X[:60], y[:60]).importances_
    assert_allclose(
        PermutationImportance(model).fit(X, y, np.arange(100) < 60).importances_, expected
    )


@pytest.mark.parametrize("algorithm", ["auto", "brute"])
def test_constant_and_missing_columns_get_exactly_zero(algorithm):
    rows = X.assign(constant=1.0, missing=np.nan)
    explainer = PermutationImportance(DecisionTreeRegressor(), algorithm=algorithm, cv=2)
    assert not explainer.fit_transform(rows, SIGNAL)[:, 4:].any()
    assert not explainer.importances_[4:].any()


@pytest.mark.parametrize("model", [DecisionTreeRegressor(), Ridge(), KNeighborsRegressor()])
def test_transform_is_the_prediction_minus_its_mean_over_redraws(model):
    model, X, _ = held_out(model, "real")
    explainer = PermutationImportance(model).fit(X, sample_weight=WEIGHTS)
    row = X.iloc[[7]]
    redrawn = [row.iloc[[0] * 100].assign(**{name: X[name].to_numpy()}) for name in X]
    expected = [
        model.predict(row)[0] - np.average(model.predict(x), weights=WEIGHTS) for x in redrawn
    ]
    assert_allclose(explainer.transform(row)[0], expected, atol=1e-10)
    assert explainer.feature_importances_.shape == (4,)
    with pytest.raises(AttributeError, match="given no y"):
        _ = explainer.importances_mean_


def test_a_function_is_scored_by_r2():
    explainer = PermutationImportance(lambda rows: rows["a"]).fit(X, X["a"])
    assert explainer.baseline_score_ == 1
    assert_allclose(explainer.importances_mean_, [2, 0, 0, 0], rtol=0.1)


@pytest.mark.parametrize(
    ("options", "n_rows", "message"),
    [
        ({"scoring": "r3"}, 50, "'r3' is not a valid scoring"),
        ({"scoring": ["r2", "r3"]}, 50, "'r3' is not a valid scoring"),
        ({"scoring": 3}, 50, "scoring must be"),
        ({"scoring": lambda *_: np.nan}, 50, "score is nan"),
        ({"scoring": lambda *_: "good"}, 50, "must return a number"),
        ({"n_repeats": 0}, 50, "n_repeats"),
        ({"n_repeats": 10**12}, 50, "n_repeats"),
        ({"algorithm": "fast"}, 50, "algorithm"),
        ({}, 3, "too few to hold out"),
        ({"cv": None}, 1, "at least two rows"),
    ],
)
def test_bad_requests_name_their_cause(options, n_rows, message):
    with pytest.raises(ValueError, match=message):
        PermutationImportance(Ridge(), **options).fit(X[:n_rows], SIGNAL[:n_rows])
