"""Meta-estimators are parsed, and explained exactly wherever they are additive."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import accuracy_score
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    QuantileTransformer,
    StandardScaler,
)
from sklearn.svm import SVC, LinearSVC

from sklearn_xai import (
    AccumulatedLocalEffects,
    GiniImportance,
    LIMEExplainer,
    PartialDependence,
    PermutationImportance,
    SHAPExplainer,
)
from sklearn_xai.exceptions import UnsupportedModelError
from tests.support.oracles import marginal_worth, shapley_values
from tests.support.versions import need_scikit_learn

pytestmark = pytest.mark.usefixtures("tree_kernels")

_rng = np.random.default_rng(0)
X = pd.DataFrame(_rng.normal(size=(150, 4)), columns=list("abcd"))
_signal = (X.a + X.b * X.c + 0.5 * _rng.normal(size=len(X))).to_numpy()
PRICE = np.exp(2 + _signal / 2)
BINARY = np.where(_signal > 0.5, "yes", "no")
THREE = np.array(["low", "mid", "top"])[np.digitize(_signal, [-0.5, 0.5])]
LABELS = np.column_stack([_signal > 0, X.d > 0, X.b > 0]).astype(int)
BACKGROUND, ROWS = X[:20], X[20:23]

SMALL = {"n_estimators": 4, "max_depth": 3, "random_state": 0}


def forest():
    return RandomForestClassifier(**SMALL)


def booster():
    return GradientBoostingClassifier(**SMALL)


def trees():
    return GradientBoostingRegressor(**SMALL)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def logged(model):
    return TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)


def stacked(kind, members, head=None, **options):
    return kind([(f"m{k}", member) for k, member in enumerate(members)], head, cv=2, **options)


def assert_parsed(model, method):
    """The parsed copy predicts as the model does, also on rows far from the training set's."""
    fitted = SHAPExplainer(model, response_method=method).fit(BACKGROUND)._model
    assert fitted.obstacle is None
    rows = pd.concat([X, 3 * X])
    expected = getattr(model, method)(rows).reshape(len(rows), -1)
    np.testing.assert_allclose(fitted.parsed_with_all_outputs(rows), expected, atol=1e-9)


def assert_enumerated(model, predict, method="raw", scale=None, exact=True):
    explainer = SHAPExplainer(model, response_method=method).fit(BACKGROUND)
    if exact:
        assert explainer.algorithm_ in ("tree", "linear", "product_kernel")
    explanation = pickle.loads(pickle.dumps(explainer)).explain(ROWS)
    worths = [marginal_worth(predict, ROWS[i : i + 1], BACKGROUND) for i in range(len(ROWS))]
    expected = np.array([shapley_values(worth) for worth in worths])
    np.testing.assert_allclose(explanation.values, expected, atol=1e-8)
    np.testing.assert_allclose(explanation.predictions, predict(ROWS), atol=1e-8)
    assert scale in (None, explanation.scale)


@pytest.mark.parametrize("y", [BINARY, THREE], ids=["binary", "multiclass"])
@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize(
    ("inner", "ensemble"),
    [(booster(), True), (scaled(forest()), True), (LinearSVC(), False), (GaussianNB(), False)],
)
def test_calibrated_classifiers_are_parsed(inner, ensemble, method, y):
    if method == "temperature":
        need_scikit_learn("1.8", "Temperature scaling")
    model = CalibratedClassifierCV(inner, method=method, ensemble=ensemble, cv=2)
    assert_parsed(model.fit(X, y), "predict_proba")


def test_a_calibrated_frozen_model_is_explained_in_probabilities():
    model = CalibratedClassifierCV(FrozenEstimator(scaled(booster()).fit(X, BINARY)))
    assert_parsed(model.fit(X, BINARY), "predict_proba")
    assert_enumerated(model, lambda X: model.predict_proba(X)[:, 1], "auto", "probability", False)


@pytest.mark.parametrize(
    ("options", "scale"),
    [
        ({"func": np.log, "inverse_func": np.exp}, "log of prediction"),
        ({"func": np.log1p, "inverse_func": np.expm1}, "log1p of prediction"),
        ({"transformer": QuantileTransformer(n_quantiles=20)}, "transformed prediction"),
        ({"transformer": StandardScaler()}, "transformed prediction"),
    ],
)
def test_a_transformed_target_has_two_scales(options, scale):
    model = TransformedTargetRegressor(scaled(trees()), **options).fit(X, PRICE)
    assert_enumerated(model, model.regressor_.predict, "raw", scale)
    assert_parsed(model, "predict")
    assert_enumerated(model, model.predict, "auto", "prediction", exact=False)


def _in_thousands(y):
    return y / 1000


def _from_thousands(y):
    return 1000 * y


def _from_thousands_with_floor(y):
    return np.maximum(1000 * y, -1e6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"transformer": StandardScaler()},
        {"transformer": make_pipeline(StandardScaler(), MinMaxScaler())},
        {"func": _in_thousands, "inverse_func": _from_thousands},
    ],
)
def test_an_affine_target_is_exact_in_its_own_units(options):
    model = TransformedTargetRegressor(trees(), **options).fit(X, PRICE)
    assert_enumerated(model, model.predict, "auto", "prediction")


def test_an_inverse_with_a_rare_corner_is_not_taken_for_affine():
    options = {"func": _in_thousands, "inverse_func": _from_thousands_with_floor}
    model = TransformedTargetRegressor(Ridge(), **options).fit(X, PRICE)
    far = X[:2] * [-1e7, 1, 1, 1]
    explanation = SHAPExplainer(model).fit(BACKGROUND).explain(pd.concat([far, -far]))
    assert explanation.predictions.min() == pytest.approx(-1e6)


def test_several_transformed_targets():
    y = np.column_stack([PRICE, 1e6 + 100 * X.d])
    model = TransformedTargetRegressor(Ridge(), transformer=StandardScaler()).fit(X, y)
    assert_enumerated(model, model.predict, "auto")


def test_the_margin_of_a_transformed_target_is_the_regressors_own():
    model = logged(KNeighborsRegressor()).fit(X, PRICE)
    assert_enumerated(model, model.regressor_.predict, "raw", "log of prediction", exact=False)
    model = logged(PoissonRegressor()).fit(X, PRICE + 1)
    scale = "log of log of prediction"
    assert_enumerated(model, lambda X: np.log(model.regressor_.predict(X)), "raw", scale)
    assert_parsed(model, "predict")


@pytest.mark.parametrize("method", ["auto", "raw"])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: TunedThresholdClassifierCV(model, cv=2),
        lambda model: FixedThresholdClassifier(scaled(model), threshold=0.3),
        lambda model: GridSearchCV(
            scaled(FixedThresholdClassifier(GridSearchCV(scaled(model), {}, cv=2))), {}, cv=2
        ),
    ],
)
def test_a_threshold_leaves_the_scores_of_the_model_inside(wrap, method):
    model = wrap(booster()).fit(X, BINARY)
    assert_enumerated(model, model.decision_function, method, "log-odds")
    model = wrap(forest()).fit(X, BINARY)
    assert_enumerated(model, lambda X: model.predict_proba(X)[:, 1], method, "probability")


def test_the_predicted_class_follows_the_threshold():
    model = FixedThresholdClassifier(scaled(LogisticRegression()), threshold=0.15).fit(X, BINARY)
    assert_enumerated(model, lambda X: model.predict(X) == "yes", "predict", exact=False)


@pytest.mark.parametrize("y", [BINARY, THREE, LABELS], ids=["binary", "multiclass", "multilabel"])
@pytest.mark.parametrize(
    ("member", "scale"),
    [(scaled(booster()), "log-odds"), (LogisticRegression(), "log-odds"), (SVC(), None)],
)
def test_one_vs_rest_has_its_members_margins(member, scale, y):
    model = OneVsRestClassifier(member).fit(X, y)
    assert_enumerated(model, model.decision_function, "raw", scale)
    if scale:
        assert_parsed(model, "predict_proba")
        assert SHAPExplainer(model).fit(BACKGROUND).explain(ROWS).scale == "probability"


def test_one_vs_rest_of_forests_is_exact_before_it_normalizes():
    model = OneVsRestClassifier(forest()).fit(X, THREE)

    def chances(X):
        return np.column_stack([member.predict_proba(X)[:, 1] for member in model.estimators_])

    assert_enumerated(model, chances, "raw", "one-vs-rest probability")
    assert_parsed(model, "predict_proba")


@pytest.mark.parametrize("passthrough", [False, True])
@pytest.mark.parametrize("head", [None, scaled(Ridge()), Lasso(1e6)])
def test_stacked_regressors_are_exact(head, passthrough):
    inner = stacked(StackingRegressor, [scaled(Ridge()), trees()], Ridge(), passthrough=True)
    in_units = TransformedTargetRegressor(trees(), transformer=StandardScaler())
    members = [in_units, "drop", RandomForestRegressor(**SMALL), scaled(inner)]
    model = stacked(StackingRegressor, members, head, passthrough=passthrough).fit(X, PRICE)
    assert_enumerated(model, model.predict, "auto", "prediction")


@pytest.mark.parametrize("y", [BINARY, THREE], ids=["binary", "multiclass"])
@pytest.mark.parametrize("passthrough", [False, True])
def test_stacked_classifiers_are_exact_over_additive_members(y, passthrough):
    model = stacked(StackingClassifier, [forest(), LinearSVC()], passthrough=passthrough).fit(X, y)
    assert_enumerated(model, model.decision_function, "raw", "log-odds")
    assert_parsed(model, "predict_proba")
    assert SHAPExplainer(model).fit(BACKGROUND).explain(ROWS).scale == "probability"


@pytest.mark.parametrize("y", [BINARY, THREE], ids=["binary", "multiclass"])
@pytest.mark.parametrize("head", [None, booster()])
def test_stacked_probabilities_are_parsed(head, y):
    model = stacked(StackingClassifier, [booster(), LogisticRegression()], head).fit(X, y)
    assert_parsed(model, "predict_proba")
    assert_enumerated(model, model.decision_function, "raw", "log-odds", exact=False)


def test_bagged_classifiers():
    options = {"n_estimators": 3, "max_features": 3, "random_state": 0}
    model = BaggingClassifier(LogisticRegression(), **options).fit(X, THREE)
    assert_enumerated(model, model.decision_function)
    assert_parsed(model, "predict_proba")


def test_the_ensembles_of_imbalanced_learn():
    ensemble = pytest.importorskip("imblearn.ensemble")
    options = {"n_estimators": 3, "random_state": 0}
    for kind in (ensemble.BalancedRandomForestClassifier, ensemble.BalancedBaggingClassifier):
        model = kind(**options).fit(X, THREE)
        assert_enumerated(model, model.predict_proba, "raw", "probability")
    for kind in (ensemble.EasyEnsembleClassifier, ensemble.RUSBoostClassifier):
        model = kind(**options).fit(X, BINARY)
        assert_enumerated(model, model.decision_function, "raw", "decision function")
        assert_parsed(model, "predict_proba")


@pytest.mark.parametrize(
    ("model", "role"),
    [
        (
            VotingClassifier([("a", forest()), ("b", KNeighborsClassifier())], voting="soft"),
            "member 'b'",
        ),
        (stacked(StackingClassifier, [forest(), "drop", KNeighborsClassifier()]), "member 'm2'"),
        (stacked(StackingClassifier, [forest()], KNeighborsClassifier()), "final estimator"),
        (CalibratedClassifierCV(KNeighborsClassifier(), cv=2), "calibrated classifier"),
    ],
)
def test_the_obstacle_names_the_member(model, role):
    fitted = SHAPExplainer(model.fit(X, BINARY)).fit(BACKGROUND)._model
    assert fitted.obstacle.startswith(f"in its {role}, KNeighborsClassifier")


def test_one_vs_rest_takes_the_difference_of_two_margins():
    xgboost = pytest.importorskip("xgboost")
    member = xgboost.XGBClassifier(objective="multi:softprob", num_class=2, **SMALL)
    model = OneVsRestClassifier(member).fit(X, THREE)
    explanation = SHAPExplainer(model, response_method="raw").fit(BACKGROUND).explain(ROWS)
    chances = np.column_stack([each.predict_proba(ROWS)[:, 1] for each in model.estimators_])
    np.testing.assert_allclose(explanation.predictions, np.log(chances / (1 - chances)), atol=1e-5)


def test_linear_members_absorb_a_projection():
    model = logged(make_pipeline(PCA(3), Ridge())).fit(X, PRICE)
    assert_enumerated(model, model.regressor_.predict)
    inner = OneVsRestClassifier(FixedThresholdClassifier(LogisticRegression()))
    model = make_pipeline(PCA(3), inner).fit(X, THREE)
    assert_enumerated(model, model.decision_function)


def _nested_regressor():
    members = [TransformedTargetRegressor(trees(), transformer=StandardScaler()), scaled(Ridge())]
    return scaled(stacked(StackingRegressor, members, scaled(Ridge()), passthrough=True))


def _nested_classifier():
    calibrated = CalibratedClassifierCV(scaled(booster()), method="isotonic", cv=2)
    members = [calibrated, OneVsRestClassifier(forest())]
    model = stacked(StackingClassifier, members, LogisticRegression())
    return FixedThresholdClassifier(model, threshold=0.3)


CASES = {
    "stacked regressors": (_nested_regressor(), PRICE, "auto"),
    "log target": (logged(_nested_regressor()), PRICE, "auto"),
    "its margin": (logged(_nested_regressor()), PRICE, "raw"),
    "stacked classifiers": (_nested_classifier(), BINARY, "auto"),
    "one-vs-rest": (OneVsRestClassifier(scaled(booster())), THREE, "raw"),
    "calibrated": (CalibratedClassifierCV(forest(), cv=2), THREE, "auto"),
}


@pytest.mark.parametrize("case", CASES)
def test_perturbations_match_the_models_own_predictions(case):
    model, y, method = CASES[case]
    model.fit(X, y)
    for kind in (PartialDependence, AccumulatedLocalEffects, PermutationImportance):
        fast = kind(model, response_method=method).fit(X[:60], y[:60])
        brute = kind(model, response_method=method, algorithm="brute").fit(X[:60], y[:60])
        assert fast.algorithm_ != "brute"
        np.testing.assert_allclose(fast.transform(ROWS), brute.transform(ROWS), atol=1e-9)
        np.testing.assert_allclose(fast.feature_importances_, brute.feature_importances_, atol=1e-9)


def test_permutation_importance_scores_the_labels_at_the_threshold():
    model = FixedThresholdClassifier(scaled(booster()), threshold=0.33).fit(X, BINARY)
    assert (model.predict(X) != model.estimator_.predict(X)).any()
    found = PermutationImportance(model, scoring="accuracy").fit(X, BINARY)
    scorer = lambda model, X, y: accuracy_score(y, model.predict(X))  # noqa: E731
    expected = PermutationImportance(model, scoring=scorer).fit(X, BINARY)
    np.testing.assert_allclose(found.feature_importances_, expected.feature_importances_)


@pytest.mark.parametrize("kind", [LIMEExplainer, GiniImportance])
def test_methods_for_trees_see_the_model_inside(kind):
    threshold = FixedThresholdClassifier(scaled(booster())).fit(X, BINARY)
    target = logged(scaled(trees())).fit(X, PRICE)
    for model, inner in [(threshold, threshold.estimator_), (target, target.regressor_)]:
        found, expected = (kind(each, response_method="raw").fit(X) for each in (model, inner))
        np.testing.assert_allclose(found.transform(ROWS), expected.transform(ROWS), atol=1e-12)


def test_gini_importance_refuses_members_behind_links():
    model = CalibratedClassifierCV(booster(), cv=2).fit(X, BINARY)
    with pytest.raises(UnsupportedModelError):
        GiniImportance(model).fit(X)


def _floored(X):
    return np.maximum(X, -1)


def test_undeclared_steps_are_probed_in_members_but_not_in_the_final_estimator():
    members = [make_pipeline(FunctionTransformer(_floored), trees()), Ridge(), Ridge(9), trees()]
    model = stacked(StackingRegressor, members).fit(X, PRICE)
    assert_enumerated(model, model.predict)
    head = make_pipeline(FunctionTransformer(_floored), Ridge())
    model = stacked(StackingRegressor, members, head).fit(X, PRICE)
    assert "final estimator" in SHAPExplainer(model).fit(BACKGROUND)._model.obstacle
