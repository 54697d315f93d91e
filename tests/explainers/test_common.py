"""scikit-learn's checks and this package's contract, over every tabular estimator."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, RepeatedKFold, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import estimator_checks

import sklearn_xai as xai

EXPLAINERS = [
    xai.SHAPExplainer,
    partial(xai.LIMEExplainer, n_samples=200),
    partial(xai.PermutationImportance, n_repeats=2),
    partial(xai.SAGEImportance, max_evals=1000),
    xai.GiniImportance,
    xai.PartialDependence,
    xai.AccumulatedLocalEffects,
    partial(xai.ShapleyFlow, max_evals=15_000),
]
SELECTORS = [
    xai.SHAPSelector,
    partial(xai.BorutaSelector, max_iter=2, keep_tentative=True),
    partial(xai.SHAPRFECV, step=9),
]
CONTAINERS = {"array": pd.DataFrame.to_numpy, "pandas": pd.DataFrame.copy, "polars": pl.from_pandas}


def name_of(make):
    return getattr(make, "func", make).__name__


def expected_failures(estimator):
    reason = "fit_transform is out-of-fold, so it differs from fit().transform()"
    checks = ["check_transformer_general", "check_transformer_data_not_an_array"]
    # One split separates the checks' two classes, so some methods give every fold the same values.
    folds_agree = isinstance(estimator, xai.GiniImportance) or (
        is_classifier(estimator)
        and not isinstance(estimator, xai.LIMEExplainer | xai.AccumulatedLocalEffects)
    )
    return dict.fromkeys(checks, reason) if estimator.cv == "auto" and not folds_agree else {}


def checked_estimators():
    models = DecisionTreeRegressor(random_state=0), DecisionTreeClassifier(random_state=0)
    whole = [make(model, cv=None) for make in EXPLAINERS + SELECTORS for model in models]
    return whole + [make(model) for make in EXPLAINERS for model in models]


@pytest.fixture(params=EXPLAINERS, ids=name_of)
def make(request):
    return request.param


@pytest.fixture(params=EXPLAINERS + SELECTORS, ids=name_of)
def make_any(request):
    return request.param


@pytest.fixture(params=CONTAINERS)
def contain(request):
    return CONTAINERS[request.param]


@pytest.fixture
def X():
    rows = np.random.default_rng(0).normal(size=(90, 4))
    return pd.DataFrame(rows, columns=list("abcd"), index=np.arange(90)[::-1] * 2)


@pytest.fixture
def y(X):
    return (3 * X.a + 2 * X.b * (X.c > 0)).to_numpy()


@pytest.fixture
def labels(y):
    return np.array(["low", "mid", "top"])[np.digitize(y, [-1, 1])]


def forest(kind=RandomForestRegressor):
    return kind(4, max_depth=4, random_state=0)


@estimator_checks.parametrize_with_checks(
    checked_estimators(), expected_failed_checks=expected_failures
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_global_set_output_transform_polars,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
    ],
)
def test_scikit_learn_checks_of_names(make_any, check):
    check(name_of(make_any), make_any(DecisionTreeRegressor(random_state=0)))


def test_every_public_transformer_is_checked():
    public = {name for name in xai.__all__ if hasattr(getattr(xai, name), "transform")}
    public.remove("ImportanceTable")  # Every DataFrame has a method of that name.
    assert public == set(map(name_of, EXPLAINERS + SELECTORS))


def test_containers_give_the_same_result(make_any, contain, X, y):
    expected = make_any(forest()).fit(X, y).transform(X)
    assert_allclose(make_any(forest()).fit(contain(X), y).transform(contain(X)), expected)


@pytest.mark.parametrize("trained_on", CONTAINERS)
def test_the_model_gets_the_container_it_was_trained_on(make, contain, trained_on, X, y):
    train, seen = CONTAINERS[trained_on](X), set()

    class Watched(DecisionTreeRegressor):
        def predict(self, X, check_input=True):
            seen.add(type(X))
            return super().predict(X, check_input)

    explainer = make(Watched(max_depth=3).fit(train, y)).fit(train, y)
    assert_allclose(explainer.explain(contain(X)).values, explainer.explain(train).values)
    assert seen == {type(train)}


def test_an_unfitted_model_is_cloned(make_any, X, y):
    model = forest()
    make_any(model).fit(X, y)
    assert not hasattr(model, "estimators_")


def test_a_fitted_model_is_used_as_it_is(make, X, y):
    model = forest().fit(X, y)
    before = pickle.dumps(model)
    explainer = make(model).fit(X[:40], -y[:40])
    explainer.transform(X)
    assert explainer.estimator_ is model
    assert pickle.dumps(model) == before


def test_clone_refuses_to_unfit_a_model(make, X, y):
    model = forest().fit(X, y)
    with pytest.raises(ValueError, match=r"FrozenEstimator\(model\).*clone\(model\)"):
        clone(make(model))
    assert clone(make(FrozenEstimator(model))).fit(X, y).estimator_ is model


def test_a_pipeline_with_a_frozen_end_is_fitted(make, X, y):
    frozen = FrozenEstimator(forest().fit(StandardScaler().fit_transform(X), y))
    explainer = clone(make(make_pipeline(StandardScaler(), frozen))).fit(X, y)
    assert_allclose(explainer.predict(X), frozen.predict(StandardScaler().fit_transform(X)))


def test_unfitted_explainers_say_so(make, X):
    for call in (
        lambda e: e.transform(X),
        lambda e: e.explain(X),
        lambda e: e.feature_importances_,
    ):
        with pytest.raises(NotFittedError):
            call(make(forest()))


def test_a_failed_fit_changes_nothing(make, X, y):
    explainer = make(forest()).fit(X, y)
    expected = explainer.transform(X)
    with pytest.raises(ValueError, match="output"):
        explainer.set_params(output=7).fit(X[["a", "b"]], y)
    assert_array_equal(explainer.transform(X), expected)


def test_classes_are_feature_major(make, X, labels):
    explainer = make(forest(RandomForestClassifier)).fit(X, labels)
    explanation = explainer.explain(X)
    assert explanation.values.shape == (90, 4, 3)
    assert explanation.base_values.shape == explanation.predictions.shape == (90, 3)
    assert explanation.output_names == ["low", "mid", "top"]
    assert explainer.get_feature_names_out()[:4].tolist() == ["a_low", "a_mid", "a_top", "b_low"]
    assert_allclose(explainer.transform(X), explanation.values.reshape(90, 12))
    assert_allclose(explanation.predictions, explainer.predict_proba(X), atol=1e-12)
    one = make(forest(RandomForestClassifier), output="mid").fit(X, labels)
    assert_allclose(one.transform(X), explanation.for_output("mid").values, atol=1e-12)


def test_a_binary_model_has_one_column_per_feature(make, X, y):
    explainer = make(forest(RandomForestClassifier)).fit(X, np.where(y > 0, "yes", "no"))
    assert explainer.transform(X).shape == (90, 4)
    assert explainer.explain(X).output_names == ["yes"]
    assert explainer.get_feature_names_out().tolist() == list("abcd")


def test_predictions_and_tags_pass_through(make, X, y, labels):
    classifier, regressor = make(forest(RandomForestClassifier)), make(forest())
    assert is_classifier(classifier) and is_regressor(regressor)
    assert not hasattr(regressor, "predict_proba")
    model = classifier.fit(X, labels).estimator_
    assert_array_equal(classifier.classes_, model.classes_)
    assert_array_equal(classifier.predict(X), model.predict(X))
    assert classifier.score(X, labels) == model.score(X, labels)


def test_groups_stand_at_their_first_column(make, X, y):
    explainer = make(forest(), feature_groups={"db": ["d", "b"]}).fit(X, y)
    assert explainer.get_feature_names_out().tolist() == ["a", "db", "c"]
    scores = np.maximum(explainer.group_importances_, 0)
    assert_array_equal(explainer.feature_importances_, scores[[0, 1, 2, 1]])
    assert explainer.feature_importances_.argmax() == 0


def test_other_columns_are_refused_by_name(make_any, X, y):
    explainer = make_any(forest()).fit(X, y)
    with pytest.raises(ValueError, match=r"same order.*\n.*'d'"):
        explainer.transform(X.iloc[:, ::-1])
    with pytest.raises(ValueError, match="now missing:\n- c"):
        explainer.transform(X.drop(columns="c"))


def test_a_background_in_another_order_than_the_model_is_refused(make, X, y):
    with pytest.raises(ValueError, match="same order"):
        make(forest().fit(X, y)).fit(X.iloc[:, ::-1], y)


def test_a_row_depends_on_neither_other_rows_nor_jobs(make, X, y):
    explainer = make(forest()).fit(X, y)
    expected = explainer.transform(X)
    assert_allclose(explainer.transform(X[7:8]), expected[7:8], atol=1e-12)
    assert_allclose(explainer.transform(X[::-1]), expected[::-1], atol=1e-12)
    assert_allclose(make(forest(), n_jobs=2).fit(X, y).transform(X), expected, atol=1e-12)


def test_threads_can_share_an_explainer(make, X, y):
    explainer = make(forest()).fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(
            lambda _: (explainer.transform(X), explainer.feature_importances_), range(8)
        )
    alone = make(forest()).fit(X, y)
    for values, importances in results:
        assert_array_equal(values, alone.transform(X))
        assert_array_equal(importances, alone.feature_importances_)


def test_zero_rows_give_zero_rows(make, contain, X, y):
    explainer = make(forest()).fit(contain(X), y)
    assert explainer.transform(contain(X[:0])).shape == (0, 4)
    assert explainer.explain(contain(X[:0])).values.shape == (0, 4)


def test_later_edits_of_the_background_change_nothing(make, X, y):
    rows = X.to_numpy(copy=True)
    expected = make(forest()).fit(rows, y).transform(rows)
    explainer = make(forest()).fit(rows, y)
    rows[:] = 0
    assert_array_equal(explainer.transform(X.to_numpy()), expected)


def test_pickle_keeps_results(make_any, contain, X, y):
    fitted = make_any(forest()).fit(contain(X), y)
    expected = fitted.transform(contain(X))
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).transform(contain(X)), expected)


def test_a_pipeline_is_explained_in_its_input_columns(make, X, y):
    X = X.assign(c=np.where(X.c > 0, "up", "down"))
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["c"]), remainder=StandardScaler()
    )
    explainer = make(make_pipeline(encoder, forest()), cv=None).set_output(transform="pandas")
    values = explainer.fit_transform(X, y)
    assert values.columns.tolist() == list("abcd")
    assert values.index.equals(X.index)
    with config_context(transform_output="pandas"):
        assert_allclose(explainer.explain(X).values, values)


def test_inside_a_column_transformer_and_a_parallel_search(make_any, X, y):
    columns = make_column_transformer((make_any(forest()), ["a", "b", "c"]))
    step = f"columntransformer__{name_of(make_any).lower()}__estimator__max_depth"
    pipeline = make_pipeline(columns, Ridge())
    scores = [
        GridSearchCV(pipeline, {step: [1, 4]}, cv=2, n_jobs=n_jobs, error_score="raise")
        .fit(X, y)
        .cv_results_["mean_test_score"]
        for n_jobs in (1, 2)
    ]
    assert_allclose(*scores)


def test_weights_reach_the_model_with_and_without_routing(make, X, y):
    weights = np.arange(90.0) % 3
    expected = forest().fit(X, y, sample_weight=weights).predict(X)
    assert_allclose(make(forest()).fit(X, y, sample_weight=weights).predict(X), expected)
    with config_context(enable_metadata_routing=True):
        model = forest().set_fit_request(sample_weight=True)
        routed = make_pipeline(make(model)).fit(X, y, sample_weight=weights)
        assert_allclose(routed.predict(X), expected)


class TestOutOfFold:
    def test_rows_are_explained_by_models_that_have_not_seen_them(self, make, X, y):
        cv, expected = RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), np.zeros((90, 4))
        for train, test in cv.split(X):
            expected[test] += (
                make(forest()).fit(X.iloc[train], y[train]).transform(X.iloc[test]) / 2
            )
        explainer = make(forest(), cv=cv)
        assert_allclose(explainer.fit_transform(X, y), expected, atol=1e-12)
        assert_allclose(explainer.transform(X), make(forest(), cv=None).fit_transform(X, y))

    @pytest.mark.parametrize("routing", [False, True])
    def test_groups_reach_the_splitter(self, make, routing, X, y):
        groups = np.arange(90) % 3
        folds = list(GroupKFold(3).split(X, y, groups))
        with config_context(enable_metadata_routing=routing):
            found = make(forest(), cv=GroupKFold(3)).fit_transform(X, y, groups=groups)
        assert_allclose(found, make(forest(), cv=folds).fit_transform(X, y))

    def test_a_fold_without_a_class_is_aligned(self, make, X, y):
        labels = np.where(np.arange(90) < 5, "a", np.where(y > 0, "b", "c"))
        model = forest(RandomForestClassifier)
        values = make(model, cv=KFold(3)).fit_transform(X, labels).reshape(90, 4, 3)
        assert_array_equal(values[:30, :, 0], 0)
        assert_allclose(values[:30, :, 2], make(model).fit(X[30:], labels[30:]).transform(X[:30]))

    def test_what_cannot_be_held_out_is_refused(self, make, X, y):
        with pytest.raises(ValueError, match=r"leaves .* rows out"):
            make(forest(), cv=ShuffleSplit(2, random_state=0)).fit_transform(X, y)
        with pytest.raises(ValueError, match="unfitted"):
            make(forest().fit(X, y), cv=3).fit_transform(X, y)
