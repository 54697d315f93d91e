"""`SHAPSelector`'s test, on problems whose relevant features are known."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, sparse, stats
from sklearn import config_context
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, LeaveOneOut, RepeatedKFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from sklearn_xai import SHAPSelector
from sklearn_xai._selection.significance import evidence, p_values

pytestmark = pytest.mark.filterwarnings("ignore:No features were selected")

X = np.random.default_rng(0).normal(size=(400, 8))
NOISE = np.random.default_rng(1).normal(size=400)
Y = X[:, 0] - X[:, 1] + NOISE


def kept(model, X=X, y=Y, fit=None, **options):
    selector = SHAPSelector(model, **{"fdr": 0.01} | options).fit(X, y, **fit or {})
    return np.flatnonzero(selector.support_).tolist()


def forest():
    return ExtraTreesRegressor(10, min_samples_leaf=5, random_state=0)


def classifier():
    return RandomForestClassifier(10, min_samples_leaf=5, random_state=0)


def test_one_feature_gets_the_p_value_of_its_regression():
    values, target = X[:, 0] - X[:, 0].mean(), X[:, 0] + 5 * NOISE > 0
    outcome = target - target.mean()
    residuals = values - outcome * (values @ outcome) / (outcome @ outcome)
    variance = max(np.sum((residuals * outcome) ** 2), values.var() * outcome @ outcome)
    expected = stats.t.sf(values @ outcome / np.sqrt(2 * variance * 400 / 399), 399)
    ones = np.ones(400)
    found = evidence(values[:, None, None], target[:, None] * 1.0, ones, np.arange(400), ones)
    assert_allclose(p_values([found]), [expected])


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (Ridge(), Y),
        (forest(), X[:, 0] * X[:, 1] + 0.1 * NOISE),
        (KNeighborsRegressor(10), Y),
        (forest(), np.exp(Y)),
        (Ridge(), 100 * X[:, 0] + 0.2 * X[:, 1] + 0.2 * NOISE),
        (Ridge(), np.column_stack([1e6 * (X[:, 0] + NOISE), X[:, 1] + NOISE])),
        (LogisticRegression(), np.where(Y > 0, "yes", "no")),
        (LogisticRegression(), Y > 2.5),
        (classifier(), np.array(["b", "c", "a"])[np.digitize(Y, [-1, 1])]),
        (classifier(), (X[:, :2] > 0).astype(int)),
    ],
    ids=[
        "linear",
        "interaction",
        "sampled",
        "skewed",
        "weak",
        "targets",
        "binary",
        "rare",
        "classes",
        "labels",
    ],
)
def test_the_relevant_features_are_found(model, y):
    assert kept(model, y=y) == [0, 1]


def test_a_feature_that_a_correlated_one_hides_is_found():
    rows = X.copy()
    rows[:, 1] = 0.8 * X[:, 0] + 0.6 * X[:, 1]
    assert kept(Ridge(), rows, rows[:, 0] - 0.5 * rows[:, 1] + 0.3 * NOISE) == [0, 1]


def test_a_copy_is_kept_and_a_constant_is_not():
    rows = np.column_stack([X[:, 0], X[:, 0], np.full(400, 0.1)])
    selector = SHAPSelector(Ridge()).fit(rows, Y)
    assert selector.support_.tolist() == [True, True, False]
    assert selector.pvalues_[2] == 1


def pure_noise(kind, rng):
    """The model, the table, the target, the selector's options and `fit`'s."""
    rows, y = rng.normal(size=(300, 40)), rng.normal(size=300)
    if kind == "rare":
        rows[:, 20:] = rows[:, 20:] > 2
        return LogisticRegression(), rows, np.arange(300) < 12, {}, {}
    if kind == "groups":
        groups = np.arange(300) % 20
        return Ridge(), rows[groups], y[groups], {}, {"groups": groups}
    if kind == "time":
        rows, y = (signal.lfilter([1], [1, -0.9], each, axis=0) for each in (rows, y))
        return Ridge(), rows, y, {"cv": TimeSeriesSplit()}, {}
    if kind == "weights":
        return Ridge(), rows, y, {}, {"sample_weight": rng.lognormal(0, 2, 300)}
    if kind == "repeats":
        return Ridge(), rows, y, {"cv": RepeatedKFold(n_splits=2, n_repeats=4, random_state=0)}, {}
    return Ridge(), rows, rng.standard_cauchy(300), {}, {}


@pytest.mark.parametrize("kind", ["rare", "groups", "time", "weights", "repeats", "tails"])
def test_noise_passes_no_more_often_than_its_p_values_say(kind):
    pvalues = []
    for seed in range(10):
        model, rows, y, options, fit = pure_noise(kind, np.random.default_rng(seed))
        pvalues.append(SHAPSelector(model, **options).fit(rows, y, **fit).pvalues_)
    assert np.mean(np.array(pvalues) < 0.05) <= 0.05
    assert np.mean(stats.false_discovery_control(pvalues, axis=1).min(axis=1) <= 0.1) <= 0.1


@pytest.mark.parametrize("routing", [False, True])
def test_groups_of_rows_still_show_an_effect(routing):
    with config_context(enable_metadata_routing=routing):
        assert kept(Ridge(), fit={"groups": np.arange(400) % 12}) == [0, 1]


@pytest.mark.parametrize(
    "options",
    [{"cv": TimeSeriesSplit()}, {"value_function": "tree_path"}, {"max_background": 20}],
    ids=str,
)
def test_other_folds_and_values(options):
    assert kept(forest(), **options) == [0, 1]


def test_rows_without_weight_do_not_count():
    weights = np.arange(400) % 2 * 3.0
    assert kept(Ridge(), y=np.where(weights, Y, 50 * X[:, 2]), fit={"sample_weight": weights}) == [
        0,
        1,
    ]


def test_a_large_table_is_sampled_with_its_rare_positives():
    rows = np.random.default_rng(0).normal(size=(40_000, 3))
    y = (rows[:, 0] > 1) & (np.arange(40_000) % 200 == 0)
    selector = SHAPSelector(LogisticRegression(), fdr=0.01, cv=2).fit(rows, y)
    assert selector.support_.tolist() == [True, False, False]
    slope = LogisticRegression().fit(rows, y).coef_[0, 0]
    assert_allclose(selector.feature_importances_[0], slope * np.sqrt(2 / np.pi), rtol=0.1)


def test_a_table_that_does_not_fit_in_memory_is_tested_in_parts():
    with config_context(working_memory=0.05):
        assert kept(Ridge(), sparse.csr_array(X)) == [0, 1]


def test_a_raw_frame_with_groups_of_columns():
    frame = pd.DataFrame(X[:, :4], columns=list("abcd"))
    frame["a"] = np.where(X[:, 0] > 0, "up", "down")
    frame.loc[0, "a"] = "once"
    encoder = make_column_transformer((OneHotEncoder(), ["a"]), remainder="passthrough")
    model = make_pipeline(encoder, Ridge())
    selector = SHAPSelector(model, feature_groups={"bc": ["b", "c"]}).fit(frame, Y)
    pd.testing.assert_frame_equal(selector.transform(frame), frame[["a", "b", "c"]])
    assert selector.pvalues_[1] == selector.pvalues_[2]


def test_jobs_and_pickles_change_nothing():
    selector = SHAPSelector(forest()).fit(X, Y)
    assert_array_equal(SHAPSelector(forest(), n_jobs=2).fit(X, Y).pvalues_, selector.pvalues_)
    assert_array_equal(pickle.loads(pickle.dumps(selector)).pvalues_, selector.pvalues_)


class CountingRidge(Ridge):
    n_fits = 0

    def fit(self, X, y):
        CountingRidge.n_fits += 1
        return super().fit(X, y)


def test_memory_pays_once_for_all_rates(tmp_path):
    before = CountingRidge.n_fits
    for options in ({"fdr": 0.001}, {"fdr": 0.01}, {"max_features": 2}):
        assert kept(CountingRidge(), memory=tmp_path, **options) == [0, 1]
    assert CountingRidge.n_fits == before + 5


def test_only_a_model_that_is_trained_on_the_target_is_tested():
    for model in (Ridge().fit(X, Y), KMeans(2, random_state=0)):
        assert not hasattr(SHAPSelector(model).fit(X[:60, :], Y[:60]), "pvalues_")
        with pytest.raises(ValueError, match="fdr needs an unfitted model that learns from y"):
            SHAPSelector(model, fdr=0.1).fit(X, Y)
    selector = SHAPSelector(Ridge()).fit(X, Y)
    assert not hasattr(selector.set_params(max_features=1).fit(X, Y), "pvalues_")


@pytest.mark.parametrize(
    ("model", "y", "options", "fit", "cause"),
    [
        (Ridge(), Y[:20], {}, {}, "60 held-out rows.*has 20"),
        (Ridge(), Y, {}, {"groups": np.arange(400) % 4}, "10 held-out groups.*has 4"),
        (LogisticRegression(), np.arange(400) < 6, {}, {}, "outside the largest class.*has 6"),
        (Ridge(), Y[:60], {"cv": LeaveOneOut()}, {}, "no fold has three"),
        (Ridge(), Y, {"cv": list(KFold(20).split(X))[:1]}, {}, "60 held-out rows.*has 20"),
        (
            SVC(kernel="linear", decision_function_shape="ovo"),
            np.digitize(Y[:60], [-1, 1]),
            {},
            {},
            "neither a target nor a class",
        ),
    ],
)
def test_what_cannot_be_tested_says_why(model, y, options, fit, cause):
    rows = X[: len(y), :3]
    with pytest.raises(ValueError, match=f"{cause}.*Set max_features or threshold"):
        SHAPSelector(model, fdr=0.1, **options).fit(rows, y, **fit)
    with pytest.warns(UserWarning, match=f"{cause}.*may be noise"):
        selector = SHAPSelector(model, **options).fit(rows, y, **fit)
    untested = SHAPSelector(model, fdr=None, **options).fit(rows, y, **fit)
    assert_array_equal(selector.feature_importances_, untested.feature_importances_)
    assert_array_equal(selector.support_, untested.support_)


def test_an_empty_selection_says_so():
    with pytest.warns(UserWarning, match="No features were selected: none passed the test"):
        SHAPSelector(DecisionTreeRegressor(random_state=0)).fit(X, NOISE)
