"""Standard errors against the spread over fresh samples, and conditional draws against theory."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer, make_scorer, mean_squared_error
from sklearn.model_selection import KFold, LeaveOneGroupOut
from sklearn.utils.random import sample_without_replacement

from sklearn_xai import PermutationImportance

MSE = "neg_mean_squared_error"
RESAMPLED_MSE = make_scorer(mean_squared_error, greater_is_better=False)


def sample(seed, n_rows=400):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    return X, X @ [2, 0.5, 0] + rng.normal(size=n_rows)


X, y = sample(0)
MODEL = Ridge().fit(X, y)
CLASSIFIER = LogisticRegression().fit(X, y > 0)


def errors(explainer):
    """Half the width of the interval that spans one standard error on each side."""
    return np.ptp(explainer.confidence_interval(0.6827), axis=1) / 2


@pytest.mark.parametrize(
    ("scoring", "kind"),
    [
        ("r2", "plain"),
        (MSE, "weights"),
        (MSE, "groups"),
        ("neg_mean_absolute_error", "plain"),
        ("accuracy", "classes"),
        ("balanced_accuracy", "classes"),
        ("neg_log_loss", "classes"),
    ],
)
def test_standard_errors_match_the_spread_over_fresh_samples(scoring, kind):
    means, claimed = [], []
    for seed in range(1, 100):
        (rows, target), model, params = sample(seed), MODEL, {}
        if kind == "weights":
            params["sample_weight"] = np.tile([1, 1, 1, 9], 100)
        if kind == "groups":
            params["groups"] = np.arange(400) // 4
            rows, target = rows[params["groups"]], target[params["groups"]]
        if kind == "classes":
            model, target = CLASSIFIER, target > 0
        found = PermutationImportance(model, scoring=scoring, random_state=seed)
        means.append(found.fit(rows, target, **params).importances_mean_)
        claimed.append(errors(found))
    assert_allclose(np.mean(claimed, axis=0)[:2], np.std(means, axis=0)[:2], rtol=0.2)


@pytest.mark.parametrize("conditional", [False, True])
def test_resampling_agrees_with_the_losses(conditional):
    rows, target = sample(1, 2000)
    options = {"conditional": conditional, "n_repeats": 2}
    by_losses = PermutationImportance(MODEL, scoring=MSE, **options).fit(rows, target)
    by_parts = PermutationImportance(MODEL, scoring=RESAMPLED_MSE, **options).fit(rows, target)
    assert_allclose(by_parts.importances_, by_losses.importances_, atol=1e-9)
    assert_allclose(errors(by_parts), errors(by_losses), rtol=0.35)


def test_more_repeats_do_not_make_noise_significant():
    few, many = (PermutationImportance(MODEL, n_repeats=n).fit(*sample(1)) for n in (10, 300))
    assert_allclose(errors(many), errors(few), rtol=0.2)


def test_several_scorers_and_a_rare_class():
    rows, target = sample(1, 600)
    found = PermutationImportance(CLASSIFIER, scoring=["roc_auc", "neg_log_loss"], n_repeats=2)
    found.fit(rows, target > np.sort(target)[-30])
    assert list(found.pvalues_) == ["roc_auc", "neg_log_loss"]
    assert found.pvalues_["roc_auc"][0] < 0.001 < found.pvalues_["roc_auc"][2]
    for name, (low, high) in {k: v.T for k, v in found.confidence_interval().items()}.items():
        assert_allclose((low + high) / 2, found.importances_mean_[name])


def test_an_unused_feature_has_a_pvalue_of_one():
    found = PermutationImportance(lambda rows: 2 * rows[:, 0]).fit(X, y)
    assert_array_equal(found.pvalues_[1:], 1)
    assert_array_equal(found.confidence_interval()[1:], 0)


def test_repeating_the_folds_adds_no_evidence():
    folds = list(KFold(4).split(X))
    once, thrice = (PermutationImportance(Ridge(), cv=folds * n).fit(X, y) for n in (1, 3))
    assert_allclose(errors(thrice), errors(once), rtol=0.01)


def test_folds_of_one_group_are_compared_with_each_other():
    found = PermutationImportance(Ridge(), cv=LeaveOneGroupOut())
    found.fit(X, y, groups=np.arange(400) % 20)
    by_fold = found.importances_.reshape(3, 20, 5).mean(axis=2)
    assert_allclose(errors(found), by_fold.std(axis=1, ddof=1) * np.sqrt(2 / 20), rtol=0.03)


def test_folds_hold_the_level_for_a_model_that_memorises():
    pvalues = []
    for seed in range(25):
        noise = np.random.default_rng(seed).normal(size=(150, 7))
        found = PermutationImportance(KernelRidge(kernel="rbf"), random_state=seed)
        pvalues += list(found.fit(noise[:, 1:], noise[:, 0]).pvalues_)
    assert np.mean(np.less(pvalues, 0.05)) <= 0.07


def test_what_cannot_be_tested_says_so():
    with pytest.raises(AttributeError, match="own training rows"):
        PermutationImportance(Ridge(), cv=None).fit(X, y).confidence_interval()
    with pytest.raises(AttributeError, match="given no y"):
        PermutationImportance(MODEL).fit(X).confidence_interval()
    with pytest.raises(ValueError, match="level must be"):
        PermutationImportance(MODEL).fit(X, y).confidence_interval(95)
    with pytest.warns(UserWarning, match="NaN"):
        assert np.isnan(PermutationImportance(MODEL).fit(X, y, groups=[0] * 400).pvalues_).all()
    one_positive = PermutationImportance(CLASSIFIER, scoring="roc_auc").fit(X, y == y.max())
    with pytest.warns(UserWarning, match="NaN"):
        assert np.isnan(one_positive.pvalues_).all()


@pytest.mark.parametrize("scoring", ["r2", "neg_root_mean_squared_error"])
def test_pvalues_survive_pickling_and_edits_without_the_rows(scoring):
    rows, target = sample(1, 3000)
    options = {"scoring": scoring, "conditional": True, "max_background": 5}
    expected = PermutationImportance(MODEL, **options).fit(rows, target).pvalues_
    found = PermutationImportance(MODEL, **options).fit(rows, target)
    rows[:], target[:] = 0, 0
    stored = pickle.dumps(found)
    assert len(stored) < target.nbytes / 4
    assert_array_equal(pickle.loads(stored).pvalues_, expected)


@pytest.mark.parametrize("max_samples", [100, 0.25])
def test_max_samples_scores_scikit_learns_sample(max_samples):
    seed = np.random.RandomState(0).randint(2**31)
    rows = np.sort(sample_without_replacement(400, 100, random_state=seed))
    found = PermutationImportance(MODEL, max_samples=max_samples).fit(X, y)
    assert_allclose(found.baseline_score_, get_scorer("r2")(MODEL, X[rows], y[rows]))
    expected = PermutationImportance(MODEL).fit(X[rows], y[rows])
    assert_allclose(found.importances_, expected.importances_)
    assert_allclose(found.pvalues_, expected.pvalues_)


@pytest.mark.parametrize(
    "options", [{"max_samples": n} for n in (1, 401, 0.0, 1.5, None)] + [{"conditional": "yes"}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        PermutationImportance(MODEL, **options).fit(X, y)


def correlated(seed, n_rows, n_columns):
    positions = np.arange(n_columns)
    covariance = 0.8 ** np.abs(positions[:, None] - positions)
    rng = np.random.default_rng(seed)
    return rng.multivariate_normal(0 * positions, covariance, n_rows), rng.normal(size=n_rows)


def test_conditional_drops_are_twice_the_conditional_variance():
    rows, _ = correlated(0, 5000, 3)
    options = {"scoring": MSE, "conditional": True}
    model = Ridge().fit(rows, rows.sum(axis=1))
    found = PermutationImportance(model, **options).fit(rows, rows.sum(axis=1))
    assert_allclose(found.importances_mean_, 2 * np.array([0.36, 0.36 / 1.64, 0.36]), rtol=0.08)
    found.set_params(feature_groups={"ends": [0, 2]}).fit(rows, rows.sum(axis=1))
    assert_allclose(found.importances_mean_[0], 2 * 0.72, rtol=0.08)


def test_conditional_pvalues_hold_their_level_for_proxies():
    pvalues = []
    for seed in range(40):
        rows, noise = correlated(seed, 800, 10)
        target = rows[:, ::5].sum(axis=1) + noise
        model = Ridge(300).fit(rows[:400], target[:400])
        found = PermutationImportance(model, conditional=True).fit(rows[400:], target[400:])
        pvalues.append(found.pvalues_)
    assert (np.array(pvalues)[:, ::5] < 0.05).all()
    assert np.mean(np.delete(pvalues, [0, 5], axis=1) < 0.05) <= 0.075


def test_proxies_of_every_kind_score_nothing():
    rng = np.random.default_rng(0)
    (a, b, c, d), noise = rng.normal(size=(4, 3000)), 0.3 * rng.normal(size=(5, 3000))
    level = rng.integers(6, size=3000)
    proxies = {
        "square": a**2 + noise[0],
        "product": b * c + noise[1],
        "twin": d + noise[2] / 20,
        "gaps": np.where(rng.random(3000) < 0.2, np.nan, d + noise[3]),
        "coarse": pd.Categorical(np.where(rng.random(3000) < 0.1, 0, level % 3)),
    }
    frame = pd.DataFrame({"a": a, "b": b, "c": c, "d": d, "level": pd.Categorical(level)} | proxies)
    target = a**2 + b * c + d + level % 3 + noise[4]
    model = LGBMRegressor(n_estimators=40, colsample_bytree=0.5, verbose=-1, n_jobs=1)
    model.fit(frame[:1500], target[:1500])
    plain, given = (
        PermutationImportance(model, conditional=each).fit(frame[1500:], target[1500:])
        for each in (False, True)
    )
    assert (plain.pvalues_[5:] < 0.001).all() and (given.pvalues_[5:] > 0.01).all()
    assert (given.importances_mean_[5:] < plain.importances_mean_[5:] / 10).all()
    assert given.pvalues_[4] < 0.001


def test_conditional_results_do_not_depend_on_how_they_are_computed():
    def drops(rows=X, target=y, weights=None, **options):
        found = PermutationImportance(Ridge(solver="lsqr", tol=1e-12), conditional=True, **options)
        return found.fit(rows, target, weights).importances_

    expected = drops()
    assert_allclose(drops(algorithm="brute", n_jobs=2), expected, atol=1e-9)
    assert_allclose(drops(scoring=lambda model, X, y: model.score(X, y)), expected, atol=1e-9)
    for container in (pd.DataFrame, pl.DataFrame, sparse.csr_array):
        assert_allclose(drops(container(X)), expected, atol=1e-7)
    has_weight, found = np.arange(400) % 3 > 0, PermutationImportance(MODEL, conditional=True)
    expected = found.fit(X[has_weight], y[has_weight]).importances_
    assert_allclose(found.fit(X, y, has_weight).importances_, expected, atol=1e-9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_rows", [4, 30, 400])
def test_conditional_takes_any_column(n_rows):
    frame = pd.DataFrame({"x": X[:, 0], "constant": 0.1, "empty": np.nan, "flag": X[:, 0] > 0})
    frame["infinite"] = np.where(X[:, 1] > 1, np.inf, X[:, 1])
    frame["date"] = pd.date_range("2020", periods=400).where(X[:, 2] < 1)
    frame["id"], frame["list"] = [f"row {i}" for i in range(400)], [[i % 2] for i in range(400)]
    frame["count"] = pd.array([None, 1, 2, 3] * 100, dtype="Int64")
    found = PermutationImportance(lambda rows: 2 * rows["x"].to_numpy(), conditional=True)
    assert_array_equal(found.fit(frame[:n_rows], y[:n_rows]).pvalues_[1:], 1)
    assert found.fit(frame[["x"]], y).pvalues_[0] < 0.001


def test_conditional_leaves_transform_as_it_is():
    found = PermutationImportance(MODEL, conditional=True)
    assert_array_equal(found.fit_transform(X, y), PermutationImportance(MODEL).fit_transform(X))
    with pytest.raises(ValueError, match="need the target"):
        found.fit(X)
