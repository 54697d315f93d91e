"""SAGE values against enumeration through the model's own predictions, and a closed form."""

import pickle
from itertools import product
from math import comb

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor, StackingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss, mean_absolute_error, mean_squared_error, r2_score
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_xai import SAGEImportance, SHAPExplainer, plots
from sklearn_xai._explainers.interface import loss_attributions, training_set


def table(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    X[:, 1] += 0.7 * X[:, 0]
    return X, 2 * X[:, 0] + 2 * X[:, 1] * (X[:, 2] > 0) + X[:, 3] + rng.normal(size=n_rows)


def labels(y):
    return np.array(["a", "b", "c"])[np.digitize(y, [-1.5, 1.5])]


X_TRAIN, Y_TRAIN = table(300, 0)
X, Y = table(70, 1)
WEIGHTS = np.arange(70.0) % 4


def enumerated(predict, metric, X, y, weights=None, group_of=None, background=None):
    """The Shapley values of minus `metric`, from every subset and every background row."""
    group_of = np.arange(X.shape[1]) if group_of is None else np.array(group_of)
    references, count = X if background is None else background, group_of.max() + 1
    values = np.zeros(count)
    for subset in map(np.array, product([False, True], repeat=count)):
        mixed = np.where(subset[group_of], X[:, None], references).reshape(-1, X.shape[1])
        outputs = predict(mixed)
        outputs = outputs.reshape(len(X), len(references), *outputs.shape[1:])
        loss = metric(y, np.average(outputs, axis=1, weights=weights), sample_weight=weights)
        for j in range(count):
            sign = -1 if subset[j] else 1
            values[j] += sign * loss / (count * comb(count - 1, int(subset.sum() - subset[j])))
    return values


def forest(kind=RandomForestClassifier):
    return kind(8, max_depth=5, random_state=0)


def boosted(**options):
    return LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1, **options)


def scaled_logistic():
    return make_pipeline(StandardScaler(), LogisticRegression())


CASES = {
    "forest": (forest(RandomForestRegressor), lambda y: y),
    "black box": (KNeighborsRegressor(), lambda y: y),
    "two targets": (forest(RandomForestRegressor), lambda y: np.column_stack([y, np.abs(y)])),
    "boosted": (boosted(), lambda y: y > 0),
    "multiclass": (forest(), labels),
    "calibrated": (CalibratedClassifierCV(scaled_logistic(), cv=2), labels),
    "stacked": (
        StackingClassifier([("forest", forest()), ("linear", scaled_logistic())], cv=2),
        lambda y: y > 0,
    ),
}


def fitted_case(name):
    model, target = CASES[name]
    model.fit(X_TRAIN, target(Y_TRAIN))
    if hasattr(model, "predict_proba"):
        return model, target(Y), model.predict_proba, log_loss
    return model, target(Y), model.predict, mean_squared_error


@pytest.mark.parametrize("name", CASES)
def test_small_problems_are_exact(name):
    model, y, predict, metric = fitted_case(name)
    rows, y, weights = X[:30], y[:30], WEIGHTS[:30]
    sage = SAGEImportance(model).fit(rows, y, sample_weight=weights)
    assert_allclose(
        sage.importances_mean_, enumerated(predict, metric, rows, y, weights), atol=1e-7
    )
    assert_array_equal(sage.monte_carlo_errors_, 0)
    assert_allclose(sage.loss_, metric(y, predict(rows), sample_weight=weights))


@pytest.mark.parametrize(
    ("name", "weights"), [("forest", None), ("boosted", WEIGHTS), ("multiclass", None)]
)
def test_sampling_is_unbiased_and_knows_its_error(name, weights):
    model, y, predict, metric = fitted_case(name)
    exact = enumerated(predict, metric, X, y, weights)
    runs = [
        SAGEImportance(model, max_evals=8000, random_state=seed).fit(X, y, weights)
        for seed in range(30)
    ]
    misses = np.array([run.importances_mean_ - exact for run in runs])
    errors = np.array([run.monte_carlo_errors_ for run in runs])
    assert_allclose(misses.sum(axis=1), 0, atol=1e-7)
    assert (np.abs(misses.mean(axis=0)) < 3.5 * misses.std(axis=0) / np.sqrt(30)).all()
    assert np.mean(np.abs(misses) < 2 * errors) > 0.88
    assert 0.5 < np.linalg.norm(misses) / np.linalg.norm(errors) < 1.25


def test_rows_with_an_extreme_loss_are_sampled_without_bias():
    model = RandomForestClassifier(8, random_state=0).fit(X_TRAIN, Y_TRAIN > 0)
    y = Y > 0
    y[np.argsort(Y)[:3]] = True  # The forest gives these labels no chance.
    runs = [SAGEImportance(model, max_evals=100_000, random_state=s).fit(X, y) for s in range(8)]
    exact = enumerated(model.predict_proba, log_loss, X, y)
    scores = [(run.importances_mean_ - exact) / run.monte_carlo_errors_ for run in runs]
    assert runs[0].loss_ > 1
    assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_standard_errors_cover_the_values_of_the_population():
    """With independent features and the true model, a value is its coefficient's square."""
    slopes, scores = np.array([2.0, 1.0, 0.5]), []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(400, 3))
        sage = SAGEImportance(lambda X: X @ slopes, max_evals=10_000, random_state=seed)
        sage.fit(rows, rows @ slopes + rng.normal(size=400))
        scores.append((sage.importances_mean_ - slopes**2) / sage.standard_errors_)
    assert np.mean(np.abs(scores) < 2) > 0.9
    assert 0.8 < np.std(scores) < 1.2


def test_copies_of_a_row_in_one_group_do_not_shrink_the_errors():
    model, rows = LinearRegression().fit(X_TRAIN, Y_TRAIN), np.arange(40).repeat(3)
    once = SAGEImportance(model).fit(X[:40], Y[:40])
    copied = SAGEImportance(model).fit(X[rows], Y[rows], groups=rows)
    assert_allclose(copied.standard_errors_, once.standard_errors_)


def test_an_unfitted_model_is_scored_on_held_out_rows():
    cv, model = KFold(2), DecisionTreeRegressor(random_state=0)
    sage, expected = SAGEImportance(model, cv=cv).fit(X, Y), 0
    for train, test in cv.split(X):
        predict = model.fit(X[train], Y[train]).predict
        expected += enumerated(predict, mean_squared_error, X[test], Y[test], background=X[train])
    assert_allclose(sage.importances_mean_, expected / 2)
    assert_allclose(sage.importances_mean_.sum(), sage.baseline_loss_ - sage.loss_)


def test_more_rows_than_are_sampled_still_add_up():
    rows, y = table(25_000, 2)
    model = LinearRegression().fit(X_TRAIN, Y_TRAIN)
    sage = SAGEImportance(model, max_evals=20_000).fit(rows, y)
    effects = (rows - rows.mean(axis=0)) * model.coef_
    exact = effects.T @ (2 * (y - model.predict(rows).mean()) - effects.sum(axis=1)) / len(y)
    assert (np.abs(sage.importances_mean_ - exact) < 4 * sage.monte_carlo_errors_).all()
    assert_allclose(sage.loss_, mean_squared_error(y, model.predict(rows)))
    assert_allclose(sage.importances_mean_.sum(), sage.baseline_loss_ - sage.loss_)


@pytest.mark.parametrize("max_evals", [5000, "auto"])
def test_an_unused_feature_gets_zero(max_evals):
    model = boosted().fit(X_TRAIN * [1, 1, 1, 1, 0], Y_TRAIN > 0)
    sage = SAGEImportance(model, max_evals=max_evals).fit(X, Y > 0)
    assert_allclose([sage.importances_mean_[4], sage.standard_errors_[4]], 0, atol=1e-12)


@pytest.mark.parametrize("loss", [mean_absolute_error, lambda y, p: np.abs(y - p)])
def test_groups_and_another_loss(loss):
    model = forest(RandomForestRegressor).fit(X_TRAIN, Y_TRAIN)
    sage = SAGEImportance(model, loss=loss, feature_groups={"pair": [0, 2]}).fit(X, Y)
    exact = enumerated(model.predict, mean_absolute_error, X, Y, group_of=[0, 1, 0, 2, 3])
    assert_allclose(sage.importances_mean_, exact, atol=1e-9)
    assert_allclose(sage.feature_importances_, np.maximum(exact, 0)[[0, 1, 0, 2, 3]], atol=1e-9)


def test_a_function_gets_the_labels_and_all_probabilities():
    model, y, *_ = fitted_case("multiclass")

    def own(y_true, y_pred):
        return -np.log(y_pred[y_true[:, None] == model.classes_].clip(np.finfo(float).eps))

    found = [SAGEImportance(model, loss=loss, max_evals=5000).fit(X, y) for loss in (own, "auto")]
    assert_allclose(found[0].importances_mean_, found[1].importances_mean_)
    assert [sage.loss_name_ for sage in found] == ["own", "log loss"]


def test_the_loss_follows_the_outputs():
    def loss(model, y, **options):
        return SAGEImportance(model, max_evals=1000, **options).fit(X, y).loss_

    model, y, predict, _ = fitted_case("multiclass")
    assert_allclose(loss(model, y, output="b"), log_loss(y == "b", predict(X)[:, 1]))
    assert_allclose(loss(predict, y, loss="log_loss"), log_loss(y, predict(X)))
    ridge = RidgeClassifier().fit(X_TRAIN, Y_TRAIN > 0)
    assert_allclose(loss(ridge, Y > 0), 1 - ridge.score(X, Y > 0))
    both = [np.column_stack([y > 0, np.digitize(y, [-1, 1])]) for y in (Y_TRAIN, Y)]
    model = forest().fit(X_TRAIN, both[0])
    each = [log_loss(*pair) for pair in zip(both[1].T, model.predict_proba(X), strict=True)]
    assert_allclose(loss(model, both[1]), np.mean(each))
    assert_allclose(loss(model, both[1], output=1), each[1])


def test_containers_jobs_and_pickles_change_nothing():
    frame = pd.DataFrame(X, index=np.arange(70) // 2).add_prefix("x")
    frame = frame.assign(x2=np.where(X[:, 2] > 0, "up", "down"), x4=frame.x4.where(frame.x4 < 1))
    encoder = make_column_transformer((OneHotEncoder(), ["x2"]), remainder="passthrough")
    model = make_pipeline(encoder, DecisionTreeClassifier(max_depth=3, random_state=0))

    def fit(rows, y, **options):
        return SAGEImportance(model, cv=2, max_evals=6000, **options).fit(rows, y)

    sage = fit(frame, labels(Y))
    for other in (
        fit(frame.astype({"x2": "category"}), pd.Series(labels(Y), dtype="string"), n_jobs=2),
        fit(pl.from_pandas(frame, nan_to_null=False), pl.Series(labels(Y))),
        pickle.loads(pickle.dumps(sage)),
    ):
        assert_allclose(other.importances_mean_, sage.importances_mean_)


def test_sparse_rows_equal_dense_ones():
    model, rows = LinearRegression().fit(X_TRAIN, Y_TRAIN), X * (X > 0)
    dense, thin = (
        SAGEImportance(model, max_evals=5000).fit(form(rows), Y)
        for form in (np.array, sparse.csr_array)
    )
    assert_allclose(thin.importances_mean_, dense.importances_mean_)


def test_transform_gives_shap_values_and_needs_no_target():
    model = forest().fit(X_TRAIN, Y_TRAIN > 0)
    sage = SAGEImportance(model).fit(X)
    assert_allclose(sage.transform(X), SHAPExplainer(model).fit(X).transform(X), atol=1e-12)
    with pytest.raises(AttributeError, match="no y"):
        sage.importances_mean_  # noqa: B018


@pytest.mark.parametrize("plot", [plots.bar, plots.importances])
def test_the_plots_show_signed_values_and_standard_errors(plot):
    sage = SAGEImportance(LinearRegression(), cv=2).fit(X, Y)
    ax, order = plot(sage), np.argsort(-sage.importances_mean_)
    assert_allclose([bar.get_width() for bar in ax.patches], sage.importances_mean_[order])
    whiskers = np.array(ax.collections[0].get_segments())[..., 0]
    assert_allclose(np.ptp(whiskers, axis=1) / 2, sage.standard_errors_[order])
    assert "squared error" in ax.get_xlabel()


@pytest.mark.parametrize(
    ("model", "options", "y", "message"),
    [
        (LinearRegression(), {"loss": "mse"}, Y, "loss must be one of"),
        (LinearRegression(), {"loss": r2_score}, Y, "loss of each row"),
        (LinearRegression(), {"loss": lambda y, p: p * np.nan}, Y, "NaN or infinity"),
        (LinearRegression(), {"loss": "log_loss"}, Y > 0, "needs probabilities"),
        (LinearRegression(), {"max_evals": 0}, Y, "max_evals"),
        (RidgeClassifier(), {"loss": "log_loss"}, Y > 0, "needs probabilities"),
        (LogisticRegression().fit(X, Y > 0), {}, labels(Y), "model's classes are"),
        (LinearRegression().fit(X, Y), {}, np.where(Y > 0, Y, np.nan), "missing values|NaN"),
        (LinearRegression().fit(X, Y), {}, np.column_stack([Y, Y]), "2 column"),
    ],
)
def test_bad_input_is_refused(model, options, y, message):
    with pytest.raises(ValueError, match=message):
        SAGEImportance(model, **options).fit(X, y)


class TestLossAttributions:
    @staticmethod
    def of(model, y, seed, **options):
        explainer = SHAPExplainer(model, response_method="predict_proba", **options).fit(X_TRAIN)
        data = training_set(explainer, X, y, None, {})
        return loss_attributions(explainer, data, max_evals=20_000, seed=seed)

    def test_all_classes_count_though_one_is_explained(self):
        model, y, predict, _ = fitted_case("multiclass")
        found = self.of(model, y, 0, output="b")
        misses = found.weights @ found.values - enumerated(predict, log_loss, X, y)
        assert (np.abs(misses) < 4 * np.sqrt(found.monte_carlo_variances)).all()
        assert_allclose(found.model_loss, log_loss(y, predict(X)))

    def test_similar_models_share_their_noise(self):
        first, second = (boosted(reg_lambda=x).fit(X_TRAIN, Y_TRAIN > 0) for x in (0, 0.01))
        a, b, other = self.of(first, Y > 0, 0), self.of(second, Y > 0, 0), self.of(second, Y > 0, 1)
        assert np.std(a.values - b.values) < np.std(a.values - other.values) / 3
