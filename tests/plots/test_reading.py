"""What a reader needs from a plot: display names, the scale, levels, and groups on one axis."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.tree import DecisionTreeClassifier

from sklearn_xai import GiniImportance, PartialDependence, SHAPExplainer, plots
from sklearn_xai.plots._style import NEUTRAL
from tests.plots.test_every_plot import PLAIN, cases, draw
from tests.support.pictures import (
    assert_legible,
    column_names,
    customers,
    explanation_of,
    legend_names,
    new_axes,
    row_names,
    words,
)

pytestmark = pytest.mark.filterwarnings("error")

X = np.random.default_rng(0).normal(size=(80, 3))
WITHOUT_FEATURES = "roc precision_recall calibration residuals confusion_matrix predicted_vs_actual"
OF_FEATURES = [c for c in cases(PLAIN) if c.split()[0] not in [*WITHOUT_FEATURES.split(), "text"]]


@pytest.mark.parametrize("case", OF_FEATURES)
def test_every_plot_of_features_honours_display_names(case):
    names = {"age": "$Years^$", "plan": "Tariff", "not a feature": "is ignored"}
    before = pickle.dumps(cases(PLAIN)[case])
    ax = draw(case, display_names=names, ax=new_axes())
    assert "$Years^$" in words(ax) or "Tariff" in words(ax)
    assert pickle.dumps(cases(PLAIN)[case]) == before


def test_a_list_names_the_columns_of_an_array():
    names, explainer = ["age", "debt", "income"], PartialDependence(lambda X: X[:, 1]).fit(X)
    ax = plots.partial_dependence(explainer.curves((2, 1)), display_names=names, ax=new_axes())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("income", "debt")
    ax = plots.dependence(explanation_of(X, X), "x1", color=0, display_names=names, ax=new_axes())
    assert (ax.get_xlabel(), ax.child_axes[0].get_ylabel()) == ("debt", "age")
    ranked = pd.Series({"x2": 3, "x0": 2, "x1": 1})
    ax = plots.importances(ranked, display_names=names, ax=new_axes())
    assert row_names(ax) == ["income", "age", "debt"]


@pytest.mark.parametrize("plot", [plots.waterfall, plots.force])
def test_a_margin_is_named_and_converted(plot):
    model = LogisticRegression().fit(X, np.digitize(X[:, 0] + X[:, 1], [-1, 1]))
    ax = plot(SHAPExplainer(model, output=1).fit(X).explain(X[:1]), ax=new_axes(4.6, 3.5))
    assert "predicted log-odds" in words(ax)
    assert f"probability {model.predict_proba(X)[0, 1]:.3f}" in words(ax)
    assert_legible(ax.figure)
    claims = pd.Series(5000 * np.exp(X[:, 0]), name="claims")
    explainer = SHAPExplainer(PoissonRegressor()).fit(X, claims)
    ax = plot(explainer.explain(X[:1]), ax=new_axes(4.6, 3.5))
    assert f"predicted claims {explainer.predict(X)[0]:,.0f}" in words(ax)
    assert_legible(ax.figure)


@pytest.mark.parametrize("size", [(4.6, 3), (7.5, 5)])
def test_a_swarm_names_all_levels_of_a_small_category_and_explains_its_grey(size):
    ways = ["Electronic check", "Mailed check", "Bank transfer (automatic)", "Card", "Cash"]
    codes = np.arange(80) % 5
    data = pd.DataFrame(
        {"pay": np.take(ways, codes), "id": np.arange(80).astype(str), "x": X[:, 0]}
    )
    ax = plots.beeswarm(explanation_of(np.c_[9 * codes, X[:, :2]], data), ax=new_axes(*size))
    tags = {text.get_text(): to_rgba(text.get_color()) for text in ax.texts}
    swarm = ax.collections[0]
    for (x, _), color in zip(swarm.get_offsets(), swarm.get_facecolors(), strict=True):
        assert tags[ways[int(x) // 9]] == tuple(color) != to_rgba(NEUTRAL)
    assert len({tags[way] for way in ways}) == 5 and "grey: other levels" in tags
    assert row_names(ax)[0] == "pay" and ax.yaxis_inverted()
    assert_legible(pickle.loads(pickle.dumps(ax.figure)))
    ax = plots.beeswarm(customers(), max_features=2, ax=new_axes(*size))
    assert "grey: several features together" in words(ax)


@pytest.mark.parametrize("slope", [0, 30])
def test_a_category_is_ordered_by_effect_and_its_means_fill_the_axis(slope):
    effects = {"Bank transfer": 2.0, "Electronic check": 0.0, "Mailed check": 1.0}
    data = pd.DataFrame({"pay": [*effects, None] * 20, "x": X[:, 0] - X[:, 0].mean()})

    def model(rows):
        effect = rows["pay"].map(effects).astype(float).fillna(0.5)
        return effect * (1 + slope * rows["x"]) + 100 * rows["x"]

    curves = PartialDependence(model).fit(data).curves("pay")
    ax = plots.partial_dependence(curves, ax=new_axes(4.6, 3.2))
    expected = ["Electronic\ncheck", "Mailed\ncheck", "Bank\ntransfer", "missing"]
    assert column_names(ax) == expected
    assert_allclose(ax.lines[0].get_ydata(), [0, 1, 2, 0.5], atol=1e-9)
    assert np.ptp(ax.get_ylim()) < 5.01 and ("off the axis" in words(ax)) == bool(slope)
    assert_legible(ax.figure)
    given = plots.partial_dependence(curves, order="given", ax=new_axes())
    assert_allclose(given.lines[0].get_ydata(), curves.average)


def test_an_ordered_category_keeps_its_order_unless_told_otherwise():
    effects = {"low": 1.0, "mid": 2.0, "high": 0.0}
    data = pd.DataFrame({"plan": pd.Categorical([*effects] * 3, list(effects), ordered=True)})
    explainer = PartialDependence(lambda rows: rows["plan"].map(effects).astype(float)).fit(data)
    for options, expected in (({}, list(effects)), ({"order": "effect"}, ["high", "low", "mid"])):
        ax = plots.partial_dependence(explainer.curves("plan"), ax=new_axes(), **options)
        assert column_names(ax) == expected


@pytest.mark.parametrize("names", [["a", "b", "c"], {"c": 2, "a": 0, "b": 1}, {1: "b"}])
def test_an_arrays_columns_are_named_by_a_list_a_vocabulary_or_positions(names):
    explainer = SHAPExplainer(lambda rows: rows[:, 1]).fit(X)
    explanation = explainer.explain(X)
    assert explanation.rename(names).feature_names[1] == "b"
    for plot, source in ((plots.bar, explanation), (plots.importances, explainer)):
        assert row_names(plot(source, display_names=names, ax=new_axes()))[0] == "b"


def test_gini_shares_are_not_labelled_with_a_class():
    gini = GiniImportance(DecisionTreeClassifier()).fit(X, X[:, 0] > 0)
    ax = plots.importances(gini, ax=new_axes())
    assert ax.get_xlabel() == "Gini importance (share of the gain)"


def test_a_dict_of_explanations_shares_one_axis():
    everyone = customers()
    fewer = explanation_of(everyone.values[:50, :0:-1], everyone.data.iloc[:50, :0:-1])
    ax = plots.bar({"all": everyone, 2024: fewer}, max_features=2, ax=new_axes())
    assert row_names(ax) == ["age", "plan", "2 other features"]
    assert legend_names(ax) == ["all", "2024"]
    values = everyone.values
    first = np.c_[values[:, 1:3], values[:, 0] + values[:, 3]]
    expected = np.r_[np.abs(first).mean(axis=0), np.abs(values[:50, 1:]).mean(axis=0)]
    assert_allclose([bar.get_width() for bar in ax.patches], expected)
    assert_legible(ax.figure)
    with pytest.raises(ValueError, match="different scales"):
        plots.bar({"a": everyone, "b": replace(everyone, scale="probability")})
    with pytest.raises(ValueError, match="1 to 10 explanations"):
        plots.bar({})
