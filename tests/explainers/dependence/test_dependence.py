"""Partial dependence and accumulated local effects against their definitions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from sklearn_xai import AccumulatedLocalEffects, PartialDependence, SHAPExplainer
from tests.support.tree_tables import make_target, numeric_rows
from tests.support.versions import need_scikit_learn

pytestmark = pytest.mark.usefixtures("tree_kernels")

X, _, SIGNAL = numeric_rows("frame")
WEIGHTS = 1.0 + np.arange(len(X)) % 4
BOOSTED = GradientBoostingRegressor(n_estimators=8, random_state=0)
BOTH = pytest.mark.parametrize("method", [PartialDependence, AccumulatedLocalEffects])


def mixed_rows():
    rng = np.random.default_rng(0)
    colour = rng.choice(np.array(["red", "blue", "green", np.nan], dtype=object), 120)
    return pd.DataFrame(
        {
            "colour": colour,
            "count": rng.integers(4, size=120),
            "flag": rng.random(120) < 0.4,
            "size": np.where(rng.random(120) < 0.1, np.nan, rng.normal(size=120)),
        }
    )


def additive(rows):
    rows = rows if isinstance(rows, pd.DataFrame) else rows.to_pandas()
    colour = rows["colour"].astype(object).map({"red": 1, "blue": -2, "green": 5}).fillna(9)
    parts = colour, rows["count"] ** 2, 3 * rows["flag"].astype(int), (2 * rows["size"]).fillna(7)
    return np.column_stack([part.to_numpy(dtype=float) for part in parts])


@pytest.mark.parametrize("feature", [["a"], ["d", "a"]], ids=["one", "pair"])
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (BOOSTED, "real"),
        (GradientBoostingClassifier(n_estimators=4), "binary"),
        (GradientBoostingClassifier(n_estimators=4), "three"),
        (LogisticRegression(), "three"),
        (Ridge(), "two_reals"),
        (GaussianNB(), "binary"),
    ],
)
def test_curves_equal_scikit_learns_brute_force(model, target, feature):
    need_scikit_learn("1.7", "The reference on our grid")
    model = clone(model).fit(X, make_target(target, SIGNAL))
    curves = PartialDependence(model, grid_resolution=5).fit(X, None, WEIGHTS).curves(feature)
    grids = dict(zip(feature, curves.grids, strict=True))
    expected = partial_dependence(model, X, feature, kind="both", custom_values=grids).individual
    for label, individual in zip(curves.output_names, expected, strict=True):
        one = curves.for_output(label)
        assert_allclose(one.individual, individual, atol=1e-10)
        assert_allclose(one.average, np.average(individual, 0, WEIGHTS), atol=1e-10)


def test_the_mean_of_many_rows_equals_that_of_their_own_curves():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(9000, 4)), columns=X.columns)
    weights = rng.random(len(rows))
    explainer = PartialDependence(clone(BOOSTED).fit(X, SIGNAL + 100), grid_resolution=30, n_jobs=2)
    explainer.fit(rows, None, weights)
    for curves in explainer.curves("a"), explainer.curves(("b b", "c"), centered=True):
        assert_allclose(curves.average, np.average(curves.individual, 0, weights), atol=1e-9)
    assert not curves.individual[:, 0, 0].any()


def test_a_tree_on_correlated_features_is_overwritten_and_not_weighted_by_cover():
    rows = np.repeat([[0.0, 0], [0, 1], [1, 0], [1, 1]], [40, 10, 10, 40], axis=0)
    tree = DecisionTreeRegressor().fit(rows, rows[:, 0] * rows[:, 1])
    for feature in (0, 1):
        assert_allclose(
            PartialDependence(tree).fit(rows).curves(feature).average, [0, 0.5], atol=1e-12
        )


def test_the_grid_comes_from_all_rows_though_the_background_is_a_sample():
    explainer = PartialDependence(Ridge(), grid_resolution=9, max_background=10).fit(X, SIGNAL)
    curves = explainer.curves("a")
    assert_allclose(curves.grid, np.linspace(*X["a"].quantile([0.05, 0.95]), 9))
    assert_allclose(curves.deciles, X["a"].quantile(np.arange(1, 10) / 10))
    assert curves.individual.shape == (10, 9)
    assert explainer.curves("a", X[:30], grid=[0, 1]).individual.shape == (30, 2)


CONTAINERS = {
    "object": lambda rows: rows.astype({"colour": object}),
    "category": lambda rows: rows.astype({"colour": "category"}),
    "nullable": lambda rows: rows.convert_dtypes(),
    "arrow": lambda rows: rows.convert_dtypes(dtype_backend="pyarrow"),
    "index": lambda rows: rows.set_axis([0] * len(rows)),
    "polars": lambda rows: pytest.importorskip("polars").from_pandas(rows),
}


@BOTH
@pytest.mark.parametrize("container", CONTAINERS)
def test_an_additive_model_of_mixed_columns_is_recovered(method, container):
    parts, rows = additive(mixed_rows()), CONTAINERS[container](mixed_rows())
    explainer = method(lambda rows: additive(rows).sum(axis=1), grid_resolution=200).fit(rows)
    assert_allclose(explainer.transform(rows), parts - parts.mean(axis=0), atol=1e-10)
    colour, count, flag = (explainer.curves(name) for name in ("colour", "count", "flag"))
    assert_array_equal(colour.grid[:3], ["blue", "green", "red"])
    assert np.isnan(colour.grid[3])
    assert_allclose(colour.average - colour.average[0], [0, 7, 3, 11])
    assert_array_equal(count.grid, [0, 1, 2, 3])
    assert_allclose(np.diff(flag.average), [3])
    assert colour.is_categorical + count.is_categorical + flag.is_categorical == (True, False, True)


def test_integer_columns_keep_their_dtype_on_a_coarse_grid():
    def model(rows):
        assert rows["n"].dtype == np.int64
        return rows["n"]

    curves = (
        PartialDependence(model, grid_resolution=7).fit(pd.DataFrame({"n": range(50)})).curves("n")
    )
    assert_allclose(curves.average, curves.grid)


@BOTH
@pytest.mark.parametrize("zone", [None, "Asia/Seoul"])
def test_dates_run_along_a_time_axis(method, zone):
    days = pd.date_range("2020-01-01", periods=60, tz=zone)
    rows = pd.DataFrame({"day": days, "x": np.arange(60) % 3})
    explainer = method(lambda rows: (rows["day"] - days[0]).dt.days, grid_resolution=6).fit(rows)
    curves = explainer.curves("day")
    assert_allclose(np.diff(curves.average), np.diff(curves.grid) / np.timedelta64(1, "D"))
    assert_allclose(explainer.transform(rows)[:, 0], np.arange(60) - 29.5, atol=1e-6)


def test_transform_is_the_centred_mean_at_each_rows_exact_value():
    model = clone(BOOSTED).fit(X, SIGNAL)
    explainer = PartialDependence(model, feature_groups={"both": ["b b", "c"]}).fit(X[:30])

    def mean_at(rows, names):
        settings = rows[names].to_dict("records")
        return np.array([model.predict(X[:30].assign(**values)).mean() for values in settings])

    for player, names in enumerate(explainer.feature_groups_.values()):
        expected = mean_at(X[-5:] + 0.013, names) - mean_at(X[:30], names).mean()
        assert_allclose(explainer.transform(X[-5:] + 0.013)[:, player], expected, atol=1e-10)


def test_for_an_additive_model_transform_equals_marginal_shap():
    model = clone(BOOSTED).set_params(max_depth=1, n_estimators=30).fit(X, SIGNAL)
    expected = SHAPExplainer(model, max_background=None).fit(X[:80]).transform(X[80:])
    assert_allclose(PartialDependence(model).fit(X[:80]).transform(X[80:]), expected, atol=1e-10)


def test_interaction_strength_has_its_closed_form():
    rows = np.indices((2,) * 4).reshape(4, -1).T * 2.0 - 1
    y = rows[:, 0] + 2 * rows[:, 1] + 3 * rows[:, 0] * rows[:, 1] + rows[:, 2]
    for algorithm in ("auto", "brute"):
        explainer = PartialDependence(DecisionTreeRegressor(), algorithm=algorithm).fit(rows, y)
        strengths = explainer.interaction_strength()
        assert strengths.index[0] == ("x0", "x1")
        assert_allclose(strengths, [9 / 14, 0, 0, 0, 0, 0])
        assert_allclose(explainer.interaction_strength(["x1", "x0"], normalize=False), [9])


def test_a_pure_interaction_is_found_among_many_features():
    rows = np.random.default_rng(0).choice([-1.0, 1.0], size=(100, 14))
    explainer = PartialDependence(lambda x: x[:, :12].sum(axis=1) / 2 + x[:, 12] * x[:, 13]).fit(
        rows
    )
    strengths = explainer.interaction_strength()
    assert (len(strengths), strengths.index[0]) == (45, ("x12", "x13"))


def test_local_effects_follow_their_definition():
    model = clone(BOOSTED).fit(X, SIGNAL)
    rows = X + np.random.default_rng(0).normal(scale=0.01, size=X.shape)
    curves = AccumulatedLocalEffects(model, grid_resolution=4).fit(rows).curves("b b")
    edges = np.quantile(rows["b b"], [0, 0.25, 0.5, 0.75, 1], method="inverted_cdf")
    steps = []
    for interval, part in rows.groupby(
        pd.cut(rows["b b"], edges, labels=False, include_lowest=True)
    ):
        low, high = (model.predict(part.assign(**{"b b": x})) for x in edges[interval:][:2])
        steps.append((high - low).mean())
    assert_allclose(curves.grid, edges)
    assert_allclose(np.diff(curves.average), steps, atol=1e-10)
    assert abs(np.interp(rows["b b"], edges, curves.average).mean()) < 1e-12
    assert curves.individual is None


def test_local_effects_ignore_what_the_model_does_far_from_the_data():
    def model(rows):
        return rows[:, 0] + 10 * (rows[:, 0] - rows[:, 1] > 0.3)

    rows = np.linspace(0, 1, 200)[:, None] + np.random.default_rng(0).normal(0, 0.01, (200, 2))
    local, overall = (
        m(model).fit(rows).curves(0) for m in (AccumulatedLocalEffects, PartialDependence)
    )
    assert_allclose(np.diff(local.average), np.diff(local.grid))
    assert np.ptp(overall.average) > 5


def test_levels_are_stepped_through_in_the_order_of_their_similarity():
    place = {"a": 2, "b": 0, "c": 3, "d": 1}
    rows = pd.DataFrame({"level": list("abcd") * 10}).assign(x=lambda t: t["level"].map(place))

    def model(rows):
        own = rows["level"].map(place)
        return own + 100 * ((own - rows["x"]).abs() > 1)

    explainer = AccumulatedLocalEffects(model).fit(rows)
    assert_allclose(explainer.curves("level").average, np.array([2, 0, 3, 1]) - 1.5)
    assert explainer.transform(rows[:1].assign(level="unseen"))[0, 0] == 0


@BOTH
def test_a_pipeline_is_explained_in_its_own_columns(method):
    rows = mixed_rows().fillna({"size": 0})
    encoder = make_column_transformer(
        (OneHotEncoder(), ["colour", "count"]), remainder="passthrough"
    )
    model, parts = make_pipeline(encoder, Ridge(alpha=1e-9)), additive(rows)
    explainer = method(model, categorical_features=["count"])
    values = explainer.fit(rows, parts.sum(axis=1)).transform(rows)
    assert_allclose(values, parts - parts.mean(axis=0), atol=1e-5)
    assert explainer.curves("count").is_categorical == (True,)


@BOTH
@pytest.mark.parametrize("n_rows", [1, 50])
def test_constant_and_missing_columns_have_one_point_and_no_effect(method, n_rows):
    rows = X.assign(constant=2.0, missing=np.nan)
    model = DecisionTreeRegressor().fit(rows, SIGNAL)
    explainer = method(model).fit(rows[:n_rows])
    assert_allclose(explainer.transform(rows)[:, 4:], 0, atol=1e-12)
    assert_array_equal(explainer.curves("constant").grid, [2])
    assert_array_equal(explainer.curves("missing").grid, [np.nan])


def test_curves_describe_themselves_and_survive_pickling():
    y = pd.Series(make_target("words", SIGNAL), name="grade")
    explainer = PartialDependence(LogisticRegression(), grid_resolution=3).fit(X, y)
    curves = pickle.loads(pickle.dumps(explainer.curves(("a", "c"))))
    table = curves.to_frame()
    assert (table.index.names, list(table)) == (["a", "c"], ["high", "low", "mid"])
    assert table.loc[(curves.grid[0][1], curves.grid[1][2]), "low"] == curves.average[1, 2, 1]
    assert curves.for_output("low").scale_label == "probability of grade = low"
    assert curves.for_output("low").sample_individual(5).shape == (5, 3, 3)
    assert "a × c, 3 × 3 points, 3 outputs" in repr(curves)


def test_individual_curves_that_cannot_fit_are_refused_with_their_size():
    rows = np.random.default_rng(0).normal(size=(200_000, 2))
    explainer = PartialDependence(Ridge(), grid_resolution=1000).fit(rows, rows[:, 0])
    curves = explainer.curves((0, 1))
    with pytest.raises(ValueError, match="sample_individual"):
        _ = curves.individual


@pytest.mark.parametrize(
    ("options", "request_", "message"),
    [
        ({}, {"feature": "bb"}, "Did you mean 'b b'"),
        ({}, {"feature": ("a", "a")}, "pair of different"),
        ({}, {"feature": ("a", "c", "d")}, "pair of different"),
        ({}, {"feature": "a", "X": X[:0]}, "no rows"),
        ({}, {"feature": "a", "grid": []}, "non-empty"),
        ({}, {"feature": "a", "grid": ["low"]}, "like the feature's own"),
        ({}, {"feature": "a", "sample_weight": WEIGHTS}, "give it to fit"),
        ({}, {"feature": (0, 1), "grid": [range(2000)] * 2}, "4,000,000 points"),
        ({"feature_groups": {"g": ["a", "c"]}}, {"feature": "g"}, "is a group"),
        ({"grid_resolution": 1}, {"feature": "a"}, "grid_resolution"),
        ({"percentiles": (5, 95)}, {"feature": "a"}, "percentiles"),
    ],
)
def test_bad_requests_name_their_cause(options, request_, message):
    with pytest.raises(ValueError, match=message):
        PartialDependence(Ridge(), **options).fit(X, SIGNAL).curves(**request_)
