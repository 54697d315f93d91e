"""What the plots of LIME, importances and curves draw."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression

from sklearn_xai import (
    AccumulatedLocalEffects,
    BorutaSelector,
    LIMEExplainer,
    PartialDependence,
    PermutationImportance,
    SHAPExplainer,
    SHAPSelector,
    plots,
)
from sklearn_xai.plots._style import NEUTRAL
from tests.support.pictures import (
    assert_legible,
    column_names,
    legend_names,
    new_axes,
    row_names,
    words,
)

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(150, 3)), columns=["a", "b", "c"])
Y = pd.Series(X @ [0.1, 3, -2], name="price")
SHOPS = X.assign(
    shop=RNG.choice(["east", "north", "west"], 150), id=[f"i{i % 50}" for i in range(150)]
)


def takings(rows):
    slope = rows["shop"].map({"east": 1.0, "north": 2.0, "west": 3.0}).astype(float)
    return (slope * (rows["b"] + 10) + 100 * (rows["id"] == "i7")).to_numpy()


def widths(ax):
    return [patch.get_width() for patch in ax.patches]


def classifier():
    return LogisticRegression().fit(X, pd.qcut(Y, 3, labels=["lo", "mid", "top"]).astype(str))


def test_lime_shows_conditions_weights_and_fidelity():
    explanation = LIMEExplainer(LinearRegression(), max_features=2).fit(X, Y).explain(X[:1])
    ax = plots.lime(explanation, ax=new_axes())
    order = np.argsort(-np.abs(explanation.values[0]))[:2]
    assert row_names(ax) == explanation.conditions[0, order].tolist()
    assert_allclose(widths(ax), explanation.values[0, order])
    assert f"fidelity (R²) {explanation.fidelity[0]:.2f}" in words(ax)


def test_a_neighbourhood_is_drawn_in_the_features_that_matter():
    around = LIMEExplainer(LinearRegression(), n_samples=300).fit(X, Y).neighborhood(X[:1])
    ax = plots.neighborhood(around, ax=new_axes())
    samples, star = ax.collections
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("b", "c")
    order = np.argsort(around.weights, kind="stable")
    assert_allclose(samples.get_offsets(), around.samples[["b", "c"]].iloc[order])
    assert (np.diff(samples.get_sizes()) >= 0).all()
    assert_allclose(star.get_offsets(), X[["b", "c"]][:1])


def test_a_neighbourhood_of_several_classes_needs_a_choice():
    around = LIMEExplainer(classifier(), n_samples=300).fit(X).neighborhood(X[:1])
    with pytest.raises(ValueError, match="output='lo'"):
        plots.neighborhood(around)
    assert "probability of top" in words(plots.neighborhood(around, output="top", ax=new_axes()))


def test_permutation_importances_have_error_bars_and_name_their_score():
    scoring, groups = ["r2", "neg_mean_absolute_error"], {"a and c": ["a", "c"]}
    shuffled = PermutationImportance(LinearRegression(), scoring=scoring, feature_groups=groups)
    ax = plots.importances(shuffled.fit(X, Y), scoring=scoring[1], ax=new_axes())
    means, spreads = (
        d[scoring[1]][::-1] for d in (shuffled.importances_mean_, shuffled.importances_std_)
    )
    assert row_names(ax) == ["b", "a and c"]
    assert_allclose(widths(ax), means)
    spans = [segment[:, 0] for segment in ax.collections[0].get_segments()]
    assert_allclose(spans, np.column_stack([means - spreads, means + spreads]))
    assert ax.get_xlabel() == "rise in mean absolute error when shuffled"
    with pytest.raises(ValueError, match="scoring must be one of"):
        plots.importances(shuffled, scoring="f1")


@pytest.mark.parametrize(
    ("model", "y", "scoring", "name"),
    [
        (LinearRegression(), Y, None, "R²"),
        (LogisticRegression(), Y.median() < Y, None, "accuracy"),
        (LinearRegression(), Y, lambda model, X, y: model.score(X, y), "score"),
    ],
)
def test_permutation_importances_name_the_default_score(model, y, scoring, name):
    ax = plots.importances(PermutationImportance(model, scoring=scoring).fit(X, y), ax=new_axes())
    assert ax.get_xlabel() == f"drop in {name} when shuffled"


def test_an_explainers_importances_name_their_scale():
    explainer = SHAPExplainer(LinearRegression())
    with pytest.raises(NotFittedError):
        plots.importances(explainer)
    ax = plots.importances(explainer.fit(X, Y), ax=new_axes())
    assert_allclose(widths(ax), explainer.feature_importances_[[1, 2, 0]])
    assert ax.get_xlabel() == "SHAP importance (prediction of price)"


def test_a_series_keeps_its_signs_and_its_errors_follow_the_index():
    scores = pd.Series({"u": -1.0, "v": 2.0}, name="gain")
    ax = plots.importances(scores, errors=pd.Series({"v": 0.5, "u": 0.25}), ax=new_axes())
    assert widths(ax) == [2, -1] and ax.get_xlabel() == "gain"
    assert_allclose(
        [s[:, 0] for s in ax.collections[0].get_segments()], [[1.5, 2.5], [-1.25, -0.75]]
    )


def test_what_a_selector_drops_is_grey():
    selector = SimpleNamespace(
        feature_importances_=[1, 3, 2], get_support=lambda: np.array([0, 1, 1], bool)
    )
    ax = plots.importances(selector, ax=new_axes())
    assert [patch.get_facecolor() == to_rgba(NEUTRAL) for patch in ax.patches] == [0, 0, 1]


def test_fitted_selectors_are_drawn_by_name():
    chosen = SHAPSelector(LinearRegression(), max_features=2, cv=3).fit(X, Y)
    ax = plots.importances(chosen, ax=new_axes())
    lengths = [np.ptp(segment[:, 0]) / 2 for segment in ax.collections[0].get_segments()]
    assert_allclose(lengths, chosen.importances_std_[[1, 2, 0]])
    assert row_names(ax) == ["b", "c", "a"] and "grey: not selected" in words(ax)
    forest = RandomForestRegressor(10, max_depth=4)
    tested = BorutaSelector(forest, max_iter=12, keep_tentative=True).fit(X, Y)
    assert row_names(plots.importances(tested, ax=new_axes()))[:2] == ["b", "c"]
    assert row_names(plots.boruta(tested, ax=new_axes()))[:2] == ["b", "c"]


def test_a_selectors_group_is_drawn_once_on_the_models_scale():
    options = {"feature_groups": {"ends": ["a", "c"]}}
    chosen = SHAPSelector(LinearRegression(), max_features=1, cv=3, **options).fit(X, Y)
    ax = plots.importances(chosen, ax=new_axes())
    assert row_names(ax) == ["b", "ends"]
    assert_allclose([bar.get_width() for bar in ax.patches], chosen.feature_importances_[[1, 0]])
    assert ax.get_xlabel() == "SHAP importance (prediction)"
    tested = BorutaSelector(max_iter=12, **options).fit(X, Y)
    assert row_names(plots.importances(tested, ax=new_axes())) == ["b", "ends"]
    assert row_names(plots.boruta(tested, ax=new_axes()))[:-2] == ["b", "ends"]


@pytest.mark.parametrize("centered", [False, True])
def test_partial_dependence_draws_average_individuals_and_rug(centered):
    curves = PartialDependence(takings, grid_resolution=15).fit(SHOPS[:40]).curves("b")
    ax = plots.partial_dependence(curves, centered=centered, ax=new_axes())
    individual, rug = (np.array(collection.get_segments()) for collection in ax.collections)
    average = curves.average - centered * curves.average[0]
    assert_allclose(ax.lines[0].get_xydata(), np.column_stack([curves.grid, average]))
    assert_allclose(individual[..., 1], curves.individual - centered * curves.individual[:, :1])
    assert_allclose(rug[:, 0, 0], curves.deciles)
    assert not plots.partial_dependence(
        curves, individual=False, rug=False, ax=new_axes()
    ).collections


def test_levels_are_points_under_their_names():
    explainer = PartialDependence(takings).fit(SHOPS)
    ax = plots.partial_dependence(explainer.curves("shop"), ax=new_axes())
    assert column_names(ax) == ["east", "north", "west"] and ax.lines[0].get_linestyle() == "None"
    assert_allclose(ax.lines[0].get_ydata(), explainer.curves("shop").average)
    ax = plots.partial_dependence(explainer.curves("id"), ax=new_axes())
    assert column_names(ax)[np.argmax(ax.lines[0].get_ydata())] == "i7"
    assert "30 of 50 levels" in words(ax)


@pytest.mark.parametrize("pair", [("b", "shop"), ("shop", "b")])
def test_a_number_and_a_category_give_a_line_per_level(pair):
    curves = PartialDependence(takings, grid_resolution=5).fit(SHOPS).curves(pair)
    ax = plots.partial_dependence(curves, ax=new_axes())
    slopes = [np.polyfit(*line.get_data(), 1)[0] for line in ax.lines]
    assert legend_names(ax) == ["east", "north", "west"] and ax.get_xlabel() == "b"
    assert_allclose(slopes, [1, 2, 3])


def test_two_categories_give_a_table():
    curves = PartialDependence(takings).fit(SHOPS[:50]).curves(("shop", "id"))
    ax = plots.partial_dependence(curves, ax=new_axes())
    cells = ax.collections[0].get_array()
    row, column = np.unravel_index(cells.argmax(), cells.shape)
    assert (column_names(ax)[column], row_names(ax)[row]) == ("west", "i7")
    assert_legible(ax.figure)


def test_contours_follow_the_surface():
    curves = PartialDependence(LinearRegression(), grid_resolution=8).fit(X, Y).curves(("b", "c"))
    ax = plots.partial_dependence(curves, ax=new_axes())
    contours = ax.collections[1]
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        assert_allclose(path.vertices @ [3, -2] + 0.1 * X["a"].mean(), level, atol=1e-9)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("b", "c")


def test_classes_get_a_line_each_unless_one_is_chosen():
    curves = PartialDependence(classifier(), grid_resolution=6).fit(X).curves("b")
    ax = plots.partial_dependence(curves, ax=new_axes())
    assert legend_names(ax) == ["lo", "mid", "top"]
    assert_allclose([line.get_ydata() for line in ax.lines], curves.average.T)
    ax = plots.partial_dependence(curves, output="top", ax=new_axes())
    assert_allclose(ax.lines[0].get_ydata(), curves.average[:, 2])


def test_overlaid_curves_keep_their_own_grids_and_share_a_scale():
    curves = {
        n: PartialDependence(takings, grid_resolution=n).fit(SHOPS).curves("b") for n in (4, 7)
    }
    ax = plots.partial_dependence(curves, ax=new_axes())
    assert legend_names(ax) == ["4", "7"]
    for line, each in zip(ax.lines, curves.values(), strict=True):
        assert_allclose(line.get_data(), [each.grid, each.average])
    with pytest.raises(ValueError, match="share one feature, scale"):
        plots.partial_dependence({4: curves[4], 7: replace(curves[7], scale="log-odds")})


def test_ale_draws_the_effects():
    curves = AccumulatedLocalEffects(LinearRegression()).fit(X, Y).curves("c")
    ax = plots.ale(curves, ax=new_axes())
    assert_allclose(ax.lines[0].get_data(), [curves.grid, curves.average])
    assert ax.get_ylabel().replace("\n", " ") == "accumulated local effects (prediction of price)"
