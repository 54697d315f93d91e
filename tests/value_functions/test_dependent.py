"""Conditional and causal values against closed forms, counting, and the marginal ones."""

import pickle
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_xai import SHAPExplainer
from sklearn_xai.value_functions import Causal, Conditional, MinimumScore, NearestBackground
from tests.support.oracles import all_coalitions, column_masks, shapley_values

BETA = np.array([1.0, -2.0, 3.0])
ROW = np.array([[1.0, -0.5, 2.0]])


def gaussian(covariance, n_rows=400):
    """A sample with mean zero and exactly this covariance."""
    normals = np.random.default_rng(0).normal(size=(n_rows, len(covariance)))
    axes = np.linalg.svd(normals - normals.mean(axis=0), full_matrices=False)[0]
    return axes @ np.linalg.cholesky(covariance).T * np.sqrt(n_rows)


def random_covariance(p):
    factors = np.random.default_rng(p).normal(size=(p, p))
    return factors @ factors.T / p + 0.3 * np.eye(p)


def conditional_mean(covariance, row, mask):
    inverse = np.linalg.pinv(covariance[np.ix_(mask, mask)])
    return covariance[:, mask] @ inverse @ row[mask]


def conditional_values(covariance, beta, row, groups=None):
    masks = column_masks(len(row), groups)
    return shapley_values(np.array([conditional_mean(covariance, row, m) @ beta for m in masks]))


def explain(model, X, rows, value_function, **options):
    return SHAPExplainer(model, value_function=value_function, **options).fit(X).explain(rows)


def linear(X):
    return np.asarray(X) @ BETA


def weather(n_rows=3000):
    rng = np.random.default_rng(0)
    season = rng.choice(["winter", "spring", "summer"], n_rows)
    temperature = pd.Series(season).map({"winter": 0, "spring": 12, "summer": 24}).astype(float)
    temperature += rng.normal(scale=3, size=n_rows)
    dew = temperature - 5 + rng.normal(scale=2, size=n_rows)
    hour = rng.integers(24, size=n_rows)
    return pd.DataFrame({"temperature": temperature, "dew": dew, "season": season, "hour": hour})


def encoded_ridge():
    columns = make_column_transformer((OneHotEncoder(), ["season"]), remainder=StandardScaler())
    return make_pipeline(columns, Ridge())


@pytest.mark.parametrize(
    ("options", "groups"),
    [
        ({}, None),
        ({"feature_groups": {"pair": [0, 2]}}, [[0, 2], [1]]),
        ({"skip_features": [1]}, [[0], [2]]),
    ],
)
def test_conditional_values_of_a_linear_model_are_exact(options, groups):
    covariance = random_covariance(3)
    found = explain(linear, gaussian(covariance), ROW, Conditional(), **options)
    np.testing.assert_allclose(
        found.values[0], conditional_values(covariance, BETA, ROW[0], groups)
    )
    assert found.standard_errors.max() < 1e-12


@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize(
    ("slopes", "order"),
    [
        ([[0, 0, 0], [0.8, 0, 0], [0, -0.6, 0]], [[0], [1], [2]]),
        ([[0, 0, 0], [0.8, 0, 0], [0.5, 0, 0]], [[0], [1, 2]]),
    ],
    ids=["chain", "fork"],
)
def test_causal_values_follow_the_structural_equations(slopes, order, asymmetric):
    slopes = np.array(slopes)

    def after_setting(mask):
        return np.linalg.solve(np.eye(3) - slopes * ~mask[:, None], ROW[0] * mask) @ BETA

    if asymmetric:
        ranks = [
            np.argsort(o)
            for o in permutations(range(3))
            if o[: len(order) - 1] == (0, 1)[: len(order) - 1]
        ]
        gains = [[after_setting(r <= i) - after_setting(r < i) for i in r] for r in ranks]
        expected = np.mean(gains, axis=0)
    else:
        expected = shapley_values(np.array([after_setting(mask) for mask in all_coalitions(3)]))
    total = np.linalg.inv(np.eye(3) - slopes)
    found = explain(linear, gaussian(total @ total.T), ROW, Causal(order, asymmetric=asymmetric))
    np.testing.assert_allclose(found.values[0], expected)


def test_confounded_features_do_not_move_each_other_but_interacting_ones_do():
    covariance = np.array([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]])
    X, order = gaussian(covariance), [[0, 1], ...]
    confounded = explain(linear, X, ROW, Causal(order, confounded=[True, False]))
    np.testing.assert_allclose(confounded.values, ROW * BETA)
    interacting = explain(linear, X, ROW, Causal(order))
    np.testing.assert_allclose(interacting.values[0], conditional_values(covariance, BETA, ROW[0]))


@pytest.mark.parametrize("method", ["gaussian", "copula", "mixed"])
@pytest.mark.parametrize("kind", [Conditional, Causal])
def test_independent_features_get_their_marginal_values(kind, method):
    X = gaussian(np.eye(3), 8000)
    if method == "mixed":
        X[:, 0] = X[:, 0] > 0.5

    def model(X):
        return X[:, 0] * X[:, 1] + np.sin(X[:, 2]) * X[:, 1] + X[:, 0]

    function = kind(method) if kind is Conditional else kind([[1], [0, 2]], method=method)
    marginal = explain(model, X, X[:5], "marginal", max_background=None)
    np.testing.assert_allclose(
        explain(model, X, X[:5], function).values, marginal.values, atol=0.04
    )


def test_the_copula_sees_through_monotone_changes():
    covariance = random_covariance(3)
    X = np.exp(gaussian(covariance, 10_000))
    found = explain(lambda X: linear(np.log(X)), X, np.exp(ROW), Conditional())
    expected = conditional_values(covariance, BETA, ROW[0])
    np.testing.assert_allclose(found.values[0], expected, atol=0.02 * np.abs(expected).max())


@pytest.mark.parametrize("columns", [[0, 1, 2], [True] * 3], ids=["positions", "mask"])
def test_categories_are_conditioned_as_by_counting(columns):
    rng = np.random.default_rng(0)
    first, second = rng.integers(3, size=(2, 2000))
    X = np.column_stack([first, second, (first + second + (rng.random(2000) < 0.2)) % 3])
    worth = [linear(X[(X[0] == X)[:, mask].all(axis=1)] ** 2).mean() for mask in all_coalitions(3)]
    found = explain(lambda X: linear(X**2), X, X[:1], Conditional(categorical_features=columns))
    np.testing.assert_allclose(found.values[0], shapley_values(np.array(worth)), atol=0.03)


def test_latent_classes_find_the_dependence_among_many_categories():
    X = np.random.default_rng(0).integers(4, size=(3000, 6))
    X[:, 1] = X[:, 0]
    rows = X[X[:, 0] == 3][:8]
    found = explain(lambda X: X[:, 0], X, rows, Conditional(categorical_features=range(6)))
    np.testing.assert_allclose(found.values.mean(axis=0), [0.75, 0.75, 0, 0, 0, 0], atol=0.06)


def test_a_season_gets_credit_for_its_temperature_and_not_the_reverse():
    X = weather()
    row = pd.DataFrame({"temperature": [27.0], "dew": 20.0, "season": "summer", "hour": 3})
    order = [["season", "hour"], ["temperature"], ["dew"]]
    summer, mean = X.query("season == 'summer'")["temperature"].mean(), X["temperature"].mean()
    for asymmetric, share in ((True, 1.0), (False, 0.5)):
        found = explain(lambda X: X["temperature"], X, row, Causal(order, asymmetric=asymmetric))
        season = share * (summer - mean)
        np.testing.assert_allclose(found.values[0], [27 - mean - season, 0, season, 0], atol=0.25)

    def is_summer(X):
        return X["season"] == "summer"

    assert abs(explain(is_summer, X, row, Causal(order)).values[0, 0]) < 1e-12
    assert explain(is_summer, X, row, Conditional()).values[0, 0] > 0.15


@pytest.mark.parametrize("method", ["gaussian", "copula", "mixed"])
def test_copies_share_their_credit_and_constants_get_none(method):
    column = gaussian(np.eye(1), 2000)
    X = np.hstack([column, np.full_like(column, 0.1), 2 * column])
    found = explain(lambda X: X[:, 0] + X[:, 1], X, [[1.0, 0.1, 2.0]], Conditional(method))
    np.testing.assert_allclose(found.values[0], [0.5, 0, 0.5], atol=0.005)


@pytest.mark.parametrize("p", [4, 10])
def test_standard_errors_cover_both_draws_and_coalitions(p):
    covariance, beta, row = random_covariance(p), np.linspace(-0.4, 0.4, p), np.linspace(1, -1, p)
    worth = []
    for mask in all_coalitions(p):
        known = conditional_mean(covariance, covariance @ beta, mask)
        variance = beta @ (covariance @ beta - known)
        worth.append(np.exp(conditional_mean(covariance, row, mask) @ beta + variance / 2))
    X, truth, scores = gaussian(covariance), shapley_values(np.array(worth)), []
    for seed in range(60 if p == 4 else 25):
        options = {"random_state": seed, "max_evals": 8000}
        found = explain(lambda X: np.exp(X @ beta), X, [row], Conditional(), **options)
        scores.append((found.values[0] - truth) / found.standard_errors[0])
    assert np.mean(np.abs(scores) < 2) > 0.88 and np.std(scores) > 0.6


@pytest.mark.parametrize("method", ["gaussian", "copula", "mixed"])
def test_gaps_do_not_weaken_the_dependence(method):
    covariance = np.array([[1, 0.8], [0.8, 1]])
    X = gaussian(covariance, 6000)
    X[np.random.default_rng(1).random(X.shape) < 0.25] = np.nan
    found = explain(lambda X: np.nan_to_num(X[:, 0], nan=0.0), X, [[1.0, 1.0]], Conditional(method))
    observed = 0.75 if method == "mixed" else 1  # Only "mixed" also draws gaps.
    assert found.values[0, 1] == pytest.approx(0.4 * observed, abs=0.03)


@pytest.mark.parametrize(
    "function", [Conditional(), Causal([["season"], ...]), Causal([["hour"], ...], asymmetric=True)]
)
def test_the_base_is_the_mean_prediction_though_the_draws_miss_it(function):
    X = weather(400).assign(sun=lambda X: np.sin(X["hour"] / 24 * np.pi).round(2), constant=1.0)
    weights = 1.0 + X["hour"] % 3

    def model(X):
        return X["sun"] * (X["hour"] - 12) ** 2

    explainer = SHAPExplainer(model, value_function=function, max_evals=2**14)
    found = explainer.fit(X, sample_weight=weights).explain(X[:2])
    mean = np.average(model(X), weights=weights)
    np.testing.assert_allclose([explainer.expected_value_, *found.base_values], mean)
    np.testing.assert_allclose(found.values.sum(axis=1), model(X[:2]) - mean)
    np.testing.assert_allclose(found.values[:, -1], 0, atol=1e-9)
    skipping = explainer.set_params(skip_features=["dew"]).fit(X, sample_weight=weights)
    assert skipping.expected_value_ == pytest.approx(mean)


FUNCTIONS = [
    Conditional(n_samples=32),
    Causal([["season"], ...], asymmetric=True, n_samples=32),
    NearestBackground(5),
    MinimumScore(5, higher_is_normal=True),
]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: type(function).__name__)
class TestEveryValueFunction:
    def test_a_row_depends_on_neither_other_rows_nor_jobs_nor_container(self, function):
        X = weather(300)
        model = encoded_ridge().fit(X, X[["dew", "hour"]] ** 2)
        explainer = SHAPExplainer(model, value_function=function).fit(X)
        found = explainer.explain(X[:4])
        np.testing.assert_allclose(
            found.base_values + found.values.sum(axis=1), model.predict(X[:4])
        )
        copy = pickle.loads(pickle.dumps(explainer)).set_params(n_jobs=2)
        np.testing.assert_allclose(copy.explain(X[2:3]).values, found.values[2:3], atol=1e-9)
        np.testing.assert_allclose(copy.explain(X[:4]).values, found.values, atol=1e-9)
        other = X.astype({"season": "category", "hour": "Int64", "dew": "Float64"})
        np.testing.assert_allclose(
            explain(model, other, other[:4], function).values, found.values, atol=1e-9
        )
        polars = pytest.importorskip("polars").DataFrame(X.to_dict("list"))
        np.testing.assert_allclose(
            explain(model, polars, polars[:4], function).values, found.values, atol=1e-9
        )

    def test_gaps_infinities_and_unseen_categories_add_up_in_the_models_dtypes(self, function):
        X = weather(300).astype({"season": "category"})
        X.loc[::7, "dew"] = X.loc[::11, "season"] = np.nan
        fitted = HistGradientBoostingRegressor(max_iter=5).fit(X, X["temperature"] + X["hour"])

        def model(rows):
            assert rows["hour"].dtype == np.int64 and rows["season"].dtype == "category"
            return fitted.predict(rows)

        rows = X[:3].assign(season=["autumn", None, "summer"], temperature=[np.inf, np.nan, 99])
        found = explain(model, X, rows, function)
        expected = fitted.predict(rows.astype({"season": "category"}))
        np.testing.assert_allclose(found.base_values + found.values.sum(axis=1), expected)

    def test_its_parameters_can_be_searched(self, function):
        X = weather(60)
        name = "n_samples" if hasattr(function, "n_samples") else "n_neighbors"
        steps = make_pipeline(SHAPExplainer(encoded_ridge(), value_function=function), Ridge())
        if name == "n_neighbors":
            X = X[:24]
        grid = {f"shapexplainer__value_function__{name}": [16, 32]}
        search = GridSearchCV(clone(steps), grid, cv=2, error_score="raise").fit(X, X["dew"])
        assert len(set(search.cv_results_["mean_test_score"])) == 1 + (name == "n_samples")


@pytest.mark.parametrize("method", ["gaussian", "copula"])
def test_weights_count_as_repeated_rows(method):
    X, counts = gaussian(random_covariance(3), 50), np.arange(50) % 4
    explainer = SHAPExplainer(lambda X: linear(X) ** 2, value_function=Conditional(method))
    weighted = explainer.fit(X, sample_weight=counts).transform(ROW)
    np.testing.assert_allclose(weighted, explainer.fit(X.repeat(counts, axis=0)).transform(ROW))


@pytest.mark.parametrize("method", ["gaussian", "copula"])
def test_classes_sparse_rows_and_interactions_add_up(method):
    X = gaussian(random_covariance(3)).round(1)
    model = LogisticRegression().fit(X, X.argmax(axis=1))
    options = {
        "value_function": Conditional(method, n_samples=32),
        "response_method": "predict_proba",
    }
    explainer = SHAPExplainer(model, **options).fit(X)
    found = explainer.explain(X[:2])
    np.testing.assert_allclose(
        explainer.expected_value_ + found.values.sum(axis=1), model.predict_proba(X[:2])
    )
    np.testing.assert_allclose(explainer.interactions(X[:2]).values.sum(axis=2), found.values)
    matrix = sparse.csr_array(X)
    np.testing.assert_allclose(explainer.fit(matrix).explain(matrix[:2]).values, found.values)


def test_columns_keep_their_names_for_a_model_that_has_none():
    X = pd.DataFrame(gaussian(random_covariance(3)), columns=list("abc"))
    model = Ridge().fit(X.to_numpy(), linear(X))
    named, placed = (explain(model, X, X[:1], Causal([[key], ...])) for key in ("c", 2))
    np.testing.assert_array_equal(named.values, placed.values)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (Conditional("normal"), {}, "method must be one of"),
        (Conditional("gaussian"), {}, r"\['season'\] are categorical"),
        (Conditional(n_samples=3), {}, "n_samples must be"),
        (Conditional(), {"max_evals": 20}, "max_evals is too small"),
        (Conditional(), {"max_evals": 200, "algorithm": "exact"}, "too small to enumerate"),
        (Causal("season"), {}, "list of lists"),
        (Causal([["seasn"], ...]), {}, "Did you mean 'season'"),
        (Causal([["dew"], ["dew"], ...]), {}, "'dew' twice"),
        (Causal([["season"], ["temperature", "dew"]]), {}, r"leaves out \['hour'\]"),
        (Causal([["season"], ...], confounded=[True]), {}, "2 components"),
        (Causal([["dew"], ...], asymmetric=True), {"feature_groups": {"air": [0, 1]}}, "'air'"),
        (NearestBackground(0), {}, "n_neighbors must be"),
    ],
)
def test_bad_parameters_are_refused_by_name(function, options, message):
    with pytest.raises(ValueError, match=message):
        SHAPExplainer(lambda X: X["dew"], value_function=function, **options).fit(weather(50))


@pytest.mark.parametrize(("p", "message"), [(40, "Enumerating 40"), (501, "500 at most")])
def test_too_much_work_is_refused(p, message):
    explainer = SHAPExplainer(lambda X: X[:, 0], value_function=Conditional(), algorithm="exact")
    with pytest.raises(ValueError, match=message):
        explainer.fit(np.random.default_rng(0).normal(size=(20, p)))
