"""Out-of-fold attributions by default, and what follows the rows into the folds."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRanker
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRanker

import sklearn_xai as xai
from tests.support.datasets import adult

RNG = np.random.default_rng(0)
X = np.column_stack([np.arange(60.0), RNG.normal(size=60)])
Y = X[:, 1] + RNG.normal(size=60)
GROUPS = RNG.permutation(60) % 12
FITS = []


class Recorder(RegressorMixin, BaseEstimator):
    """Notes what each fit is given, and then spoils it. The first column numbers the rows."""

    def fit(self, X, y, sample_weight=None, tag=None, group=None, feature_weights=None):
        given = {"y": y, "weights": sample_weight, "tag": tag, "group": group}
        given |= {"rows": X[:, 0].astype(int), "feature_weights": feature_weights}
        FITS.append({name: np.copy(value) for name, value in given.items()})
        for value in (y, sample_weight, tag):
            if value is not None:
                value[:] = 0
        self.fitted_ = True
        return self

    def predict(self, X):
        return X[:, 1]


@pytest.mark.parametrize("seed", range(2))
def test_the_default_pipeline_is_as_good_as_its_model_on_adult(seed):
    rows, income = adult()
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    train, test, known, unknown = train_test_split(rows, income, train_size=6000, random_state=seed)
    model = LGBMClassifier(verbose=-1, n_jobs=1)
    pipeline = make_pipeline(xai.SHAPExplainer(model), StandardScaler(), LogisticRegression())
    stacked, alone = (
        log_loss(unknown[:8000], each.fit(train, known).predict_proba(test[:8000]))
        for each in (pipeline, model)
    )
    assert stacked <= alone


@pytest.mark.parametrize("kind", [xai.SHAPExplainer, xai.PermutationImportance])
def test_attributions_do_not_carry_a_target_of_noise(kind):
    rows, noise = np.split(np.random.default_rng(1).normal(size=(300, 4)), [3], axis=1)
    values = kind(DecisionTreeRegressor(random_state=0)).fit_transform(rows, noise.ravel())
    assert Ridge().fit(values, noise).score(values, noise) < 0.05


def test_an_unsupervised_model_is_not_cross_fitted():
    explainer = xai.SHAPExplainer(make_pipeline(StandardScaler(), IsolationForest(n_estimators=3)))
    assert_array_equal(explainer.fit_transform(X, Y), explainer.transform(X))


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    ("run", "n_fits"),
    [
        (lambda m, **k: xai.SHAPExplainer(m).fit_transform(X, Y, **k), 6),
        (lambda m, **k: xai.PermutationImportance(m, cv=3).fit_transform(X, Y, **k), 4),
        (lambda m, **k: xai.SHAPSelector(m, cv=3).fit(X, Y, **k), 3),
        (lambda m, **k: xai.ModelComparison({"m": m}, cv=3).fit(X, Y, **k), 3),
        (lambda m, **k: xai.compare_importances(m, X, Y, ["shap", "permutation"], **k), 7),
    ],
)
def test_metadata_follows_its_rows_and_is_not_modified(run, n_fits, routing):
    FITS.clear()
    given = {"sample_weight": 1 + X[:, 0], "tag": 2 * X[:, 0], "feature_weights": np.ones(60)}
    with config_context(enable_metadata_routing=routing):
        model = Recorder()
        if routing:
            model.set_fit_request(**dict.fromkeys(given, True))
        run(model, groups=GROUPS, **given)
    assert len(FITS) == n_fits
    assert Y.all()
    for fit in FITS:
        rows = fit["rows"]
        assert_array_equal([fit["y"], fit["weights"], fit["tag"]], [Y[rows], 1 + rows, 2 * rows])
        assert len(fit["feature_weights"]) == 60
        assert set(np.bincount(GROUPS[rows])) <= {0, 5}


def test_groups_are_routed_through_a_pipeline_and_to_the_models_own_search():
    search = GridSearchCV(Ridge(), {"alpha": [1]}, cv=GroupKFold(2))
    step = xai.SHAPExplainer(make_pipeline(StandardScaler(), search))
    expected = Ridge().fit(step.fit_transform(X, Y, groups=GROUPS), Y).coef_
    with config_context(enable_metadata_routing=True):
        assert_allclose(make_pipeline(step, Ridge()).fit(X, Y, groups=GROUPS)[-1].coef_, expected)


def test_queries_stay_whole():
    sizes = np.tile([4, 6], 6)
    queries = np.repeat(np.arange(12), sizes)
    FITS.clear()
    xai.SHAPExplainer(Recorder()).fit_transform(X, Y, group=sizes)
    for fit in FITS:
        assert_array_equal(fit["group"], sizes[np.unique(queries[fit["rows"]])])
        assert fit["group"].sum() == len(fit["rows"])
    grades, ranker = (Y > 0).astype(int), xai.SHAPExplainer(XGBRanker(n_estimators=2, n_jobs=1))
    weighted = {"sample_weight": np.arange(1.0, 13)}
    by_id = ranker.fit_transform(X, grades, qid=queries, **weighted)
    assert_allclose(ranker.fit_transform(X, grades, group=sizes, **weighted), by_id)
    light = LGBMRanker(n_estimators=2, min_child_samples=2, verbose=-1, n_jobs=1)
    assert xai.SHAPExplainer(light).fit_transform(X, grades, group=sizes).any()


@pytest.mark.parametrize("model", [LogisticRegression(), XGBClassifier(n_estimators=2, n_jobs=1)])
@pytest.mark.parametrize("others", [2 * (Y > 0), np.zeros(60, int)])
def test_a_class_of_one_row_stays_in_every_training_set(model, others):
    explainer = xai.SHAPExplainer(model)
    values = explainer.fit_transform(X / 60, np.append(1, others[1:]))
    assert_allclose(values[0], explainer.transform(X[:1] / 60)[0])


def test_a_fold_with_two_of_three_classes_is_on_the_softmax_scale():
    rows = np.random.default_rng(2).normal(size=(3000, 1))
    labels = np.append(2, rows[1:, 0] + np.random.default_rng(3).logistic(size=2999) > 0)
    values = xai.SHAPExplainer(LogisticRegression(), cv=KFold(3)).fit_transform(rows, labels)
    slope = LogisticRegression().fit(rows[1000:], labels[1000:]).coef_.item()
    assert_allclose(np.polyfit(rows[:1000, 0], values[:1000], 1)[0], [-slope / 2, slope / 2, 0])


@pytest.mark.parametrize("kind", [xai.SHAPExplainer, xai.PermutationImportance])
def test_a_category_that_only_one_fold_has_gets_no_credit(kind):
    frame = pd.DataFrame({"x": X[:, 1], "town": ["Bern"] + ["Graz", "Lyon"] * 29 + ["Graz"]})
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    values = kind(make_pipeline(encoder, Ridge())).fit_transform(frame, Y)
    assert values[0, 1] == 0
    assert values[1:].all()


def test_rows_without_weight_change_no_other_row():
    explainer, kept = xai.SHAPExplainer(LinearRegression()), np.arange(60) % 6 == 0
    weighted = explainer.fit_transform(X, Y, sample_weight=kept)
    assert_allclose(weighted[kept], explainer.fit_transform(X[kept], Y[kept]), atol=1e-9)


@pytest.mark.parametrize("n_rows", [1, 2, 3, 7])
def test_tiny_tables_with_several_targets(n_rows):
    values = xai.SHAPExplainer(Ridge()).fit_transform(X[:n_rows], X[:n_rows])
    assert values.shape == (n_rows, 4)


def test_one_group_is_refused():
    with pytest.raises(ValueError, match=r"groups.*cv=None"):
        xai.SHAPExplainer(Ridge()).fit_transform(X, Y, groups=np.zeros(60))


def test_a_search_weights_the_score_of_an_explainer_as_that_of_its_model():
    scores = [
        GridSearchCV(model, {}, cv=2).fit(X, Y, sample_weight=np.exp(Y)).best_score_
        for model in (Ridge(), xai.SHAPExplainer(Ridge()))
    ]
    assert_allclose(*scores)
