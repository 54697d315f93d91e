"""What the plots of an Explanation draw."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier

from sklearn_xai import SHAPExplainer, plots
from sklearn_xai.plots._style import BLUE, NEUTRAL, RED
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

RANKED = ["age", "plan", "income", "noise"]
ORDER = [1, 2, 3, 0]


def widths(ax):
    return np.array([patch.get_width() for patch in ax.patches])


def dots(collection):
    """Places and colours, from left to right."""
    places = np.asarray(collection.get_offsets())
    order = np.argsort(places[:, 0], kind="stable")
    return places[order], np.broadcast_to(collection.get_facecolors(), (len(order), 4))[order]


def test_bars_are_the_importances():
    explanation = customers()
    ax = plots.bar(explanation, ax=new_axes())
    assert row_names(ax) == RANKED and ax.yaxis_inverted()
    assert_allclose(widths(ax), np.abs(explanation.values).mean(axis=0)[ORDER])
    assert ax.get_xlabel() == "mean |SHAP value| (log-odds of churn)"


def test_merging_leaves_the_other_bars_alone():
    before = plots.bar(customers(), ax=new_axes())
    merged = plots.bar(customers().merge({"rest": ["noise", "income"]}), ax=new_axes())
    capped = plots.bar(customers(), max_features=2, ax=new_axes())
    assert_allclose(widths(merged)[:2], widths(before)[:2])
    assert_allclose(widths(capped), widths(merged))
    assert row_names(capped)[-1] == "2 other features"
    assert capped.patches[-1].get_facecolor() == to_rgba(NEUTRAL)


def test_classes_are_stacked_by_label():
    values = np.array([[[1, -2, 3], [4, 5, -6]]] * 2)
    ax = plots.bar(explanation_of(values, output_names=["a", "_b", "c"]), ax=new_axes())
    assert_allclose(widths(ax), [4, 1, 5, 2, 6, 3])
    assert_allclose([patch.get_x() for patch in ax.patches], [0, 0, 4, 1, 9, 3])
    assert legend_names(ax) == ["a", "_b", "c"]


def test_classes_beyond_the_palette_share_a_segment():
    values = np.tile(np.arange(1.0, 23), (2, 1, 1))
    ax = plots.bar(explanation_of(values, output_names=list(range(22))), ax=new_axes())
    assert legend_names(ax) == [*map(str, range(13, 22)), "13 others"]
    assert widths(ax).sum() == values[0].sum()


def test_a_swarm_holds_each_value_coloured_by_its_own_feature():
    explanation = customers()
    ax = plots.beeswarm(explanation, ax=new_axes())
    for row, (collection, feature) in enumerate(zip(ax.collections, ORDER, strict=True)):
        places, _ = dots(collection)
        assert_allclose(places[:, 0], np.sort(explanation.values[:, feature]))
        assert np.abs(places[:, 1] - row).max() < 0.5
    redness = dots(ax.collections[3])[1][:, 0]
    assert (np.diff(redness) >= 0).all() and redness[-1] > redness[0] + 0.4
    places, colors = dots(ax.collections[2])
    assert_array_equal((colors == to_rgba(NEUTRAL)).all(axis=1), places[:, 0] == 0.35)


def test_a_swarm_names_its_levels_in_their_colours():
    ax = plots.beeswarm(customers(), ax=new_axes())
    _, colors = dots(ax.collections[1])
    tags = {text.get_text(): to_rgba(text.get_color()) for text in ax.texts}
    assert tags.pop("grey: missing values")
    assert tags == {"plus": (*colors[0],), "pro": (*colors[100],), "basic": (*colors[-1],)}


def test_the_other_features_swarm_is_their_neutral_sum():
    explanation = customers()
    places, colors = dots(plots.beeswarm(explanation, max_features=2, ax=new_axes()).collections[2])
    assert_allclose(places[:, 0], np.sort(explanation.values[:, [0, 3]].sum(axis=1)))
    assert (colors == to_rgba(NEUTRAL)).all()


def test_a_sampled_swarm_keeps_its_extremes():
    explanation = customers(5000)
    places, _ = dots(plots.beeswarm(explanation, max_rows=50, ax=new_axes()).collections[0])
    assert len(places) == 50
    assert_array_equal(places[[0, -1], 0], np.sort(explanation.values[:, 1])[[0, -1]])


def test_a_binary_forest_has_one_swarm_per_feature():
    X = np.random.default_rng(0).normal(size=(40, 2))
    y = pd.Series(np.where(X[:, 1] > 0, "yes", "no"), name="churn")
    explainer = SHAPExplainer(RandomForestClassifier(5, random_state=0)).fit(X, y)
    ax = plots.beeswarm(explainer.explain(X), ax=new_axes())
    assert row_names(ax) == ["x1", "x0"]
    assert ax.get_xlabel() == "SHAP value (probability of churn = yes)"


def one_row(**fields):
    data = pd.DataFrame({"a": [np.nan], "b": ["red"], "c": [123456], "d": [0.25]})
    return explanation_of([[0.5, -2, 1, -0.25]], data, base=10, **fields)


def test_a_waterfall_steps_from_base_to_prediction():
    ax = plots.waterfall(one_row(), ax=new_axes())
    assert row_names(ax) == ["b = red", "c = 123,456", "a = missing", "d = 0.25"]
    assert_allclose(widths(ax), [-2, 1, 0.5, -0.25])
    assert_allclose([patch.get_x() for patch in ax.patches], [11.25, 10.25, 9.75, 10])
    assert [p.get_facecolor() for p in ax.patches[:2]] == [to_rgba(BLUE), to_rgba(RED)]
    assert {"−2.00", "+0.50", "base value 10.00"} <= set(words(ax).split("\n"))
    assert "predicted log-odds 9.25" in words(ax).split("\n")


@pytest.mark.parametrize("plot", [plots.waterfall, plots.force, plots.decision])
def test_what_does_not_add_up_is_shown(plot):
    assert "not attributed" not in words(plot(one_row(), ax=new_axes(10)))
    assert "not attributed" in words(plot(one_row(predictions=np.array([12.0])), ax=new_axes(10)))


def test_estimates_carry_their_standard_errors():
    ax = plots.bar(one_row(standard_errors=np.array([[0.1, 0.2, 0.3, 0.4]])), ax=new_axes())
    spans = [segment[:, 0] for segment in ax.collections[0].get_segments()]
    assert_allclose(spans, [[-2.2, -1.8], [0.7, 1.3], [0.4, 0.6], [-0.65, 0.15]])


def test_groups_show_their_level_or_only_their_name():
    data = pd.DataFrame({"red": [0], "blue": [1], "u": [2.0], "v": [3.0]})
    merged = explanation_of([[1, 2, 0.5, 0.5]], data).merge({"hue": [0, 1], "size": [2, 3]})
    assert row_names(plots.waterfall(merged, ax=new_axes())) == ["hue = blue", "size"]


def test_forces_meet_at_the_prediction():
    ax = plots.force(one_row(), ax=new_axes(10, 3))
    tails_and_tips = [patch.get_xy()[[5, 2], 0] for patch in ax.patches]
    assert_allclose(tails_and_tips, [[11.25, 9.25], [8.25, 9.25], [7.75, 8.25], [11.5, 11.25]])


@pytest.mark.parametrize("last", [-3.001, -3, -2.9, 5])
def test_crowded_forces_stay_legible(last):
    values = [[3, *np.full(9, 1e-4), last]]
    assert_legible(plots.force(explanation_of(values), ax=new_axes(10, 3.1)).figure)


def test_narrow_axes_name_fewer_forces():
    ax = plots.force(explanation_of([np.linspace(-1, 2, 12)]), ax=new_axes(4.5, 3))
    assert "10 other" in words(ax)
    assert_legible(ax.figure)


def test_stacked_forces_reach_the_sums_of_each_sign():
    explanation = customers(30)
    ax = plots.force(explanation, order="given", ax=new_axes())
    assert legend_names(ax) == ["prediction", "base value", *RANKED]
    assert_allclose(ax.patches[0].get_data().values, explanation.predictions)
    heights = np.concatenate([area.get_paths()[0].vertices[:, 1] for area in ax.collections])
    assert heights.max() == pytest.approx(1 + explanation.values.clip(min=0).sum(axis=1).max())
    assert heights.min() == pytest.approx(1 + explanation.values.clip(max=0).sum(axis=1).min())


def test_a_heatmap_holds_the_values_around_a_white_zero():
    explanation = customers(30)
    image = plots.heatmap(explanation, order="prediction", ax=new_axes()).images[0]
    rows = np.argsort(-explanation.predictions)
    assert_allclose(image.get_array(), explanation.values[rows][:, ORDER].T)
    assert image.norm(0.0) == 0.5


def test_clustered_rows_keep_their_kinds_together():
    kinds = np.arange(60) % 3  # All three predict the same.
    values = 5 * np.eye(3)[kinds] + np.random.default_rng(0).normal(0, 0.1, (60, 3))
    drawn = plots.heatmap(explanation_of(values), ax=new_axes()).images[0].get_array()
    assert np.count_nonzero(np.diff(drawn.argmax(axis=0))) == 2


def test_decision_lines_run_from_base_to_prediction_and_highlights_survive_sampling():
    explanation = customers()
    mask = pd.Series(np.isin(np.arange(200), [7, 150]))[::-1]
    ax = plots.decision(
        explanation, highlight=mask, highlight_label="wrong", max_rows=20, ax=new_axes()
    )
    others, chosen = (np.array(lines.get_segments()) for lines in ax.collections[-2:])
    assert len(others) == 20 and legend_names(ax) == ["wrong (2)", "others (198)"]
    assert_allclose(chosen[:, 0, 0], 1)
    assert_allclose(np.diff(chosen[..., 0])[:, ::-1], explanation.values[[7, 150]][:, ORDER])
    assert ax.get_xlim()[0] < chosen[..., 0].min() and chosen[..., 0].max() < ax.get_xlim()[1]


def test_clustered_features_follow_correlation():
    u, v = np.random.default_rng(0).normal(size=(2, 50))
    explanation = explanation_of(np.column_stack([8 * u, 4 * v, 2 * u, v]))
    ax = plots.decision(explanation, order="clustered", ax=new_axes())
    assert row_names(ax) == ["x0", "x2", "x1", "x3"]


def test_dependence_is_coloured_by_the_strongest_partner():
    explanation = customers()
    ax = plots.dependence(explanation, ax=new_axes())
    places, colors = dots(ax.collections[0])
    rows = np.argsort(explanation.data["age"].to_numpy())
    assert_allclose(
        places, np.column_stack([explanation.data["age"], explanation.values[:, 1]])[rows]
    )
    assert ax.get_legend().get_title().get_text() == "plan"
    samples = [to_rgba(sample.get_color())[:3] for sample in ax.get_legend().legend_handles]
    key = dict(zip(legend_names(ax), samples, strict=True))
    assert_allclose(colors[:, :3], [key[level] for level in explanation.data["plan"][rows]])


def test_dependence_takes_a_named_colour_or_none():
    named = plots.dependence(customers(), "age", color="income", ax=new_axes())
    assert named.child_axes[0].get_ylabel() == "income (grey: missing)"
    for feature, color in (("age", None), ("noise", "auto")):  # Nothing interacts with the noise.
        ax = plots.dependence(customers(), feature, color=color, ax=new_axes())
        assert not ax.child_axes and ax.get_legend() is None


def test_dependence_places_levels_and_missing_values_under_their_names():
    ax = plots.dependence(customers(), "plan", ax=new_axes())
    places, _ = dots(ax.collections[0])
    assert column_names(ax) == ["plus", "pro", "basic"]
    assert_allclose(places[:, 1], np.array([-1, 0.1, 1])[places[:, 0].round().astype(int)])
    ax = plots.dependence(customers(), "income", ax=new_axes())
    places, _ = dots(ax.collections[0])
    assert column_names(ax)[0] == "missing" and len(places) == 200
    assert_allclose(places[:20, 1], 0.35)
    assert places[19, 0] < ax.get_xticks()[1]


def test_a_flag_is_drawn_as_two_levels_in_their_order():
    ax = plots.dependence(
        explanation_of([[-1], [1], [1]], np.array([[1], [0], [0]])), ax=new_axes()
    )
    assert column_names(ax) == ["0", "1"]
    assert_allclose(dots(ax.collections[0])[0].round(), [[0, 1], [0, 1], [1, -1]])


def test_the_matrix_holds_whole_pairs_and_main_effects():
    cells = np.array([[1, -2, 0], [-2, 9, 0.5], [0, 0.5, 0.25]])
    ax = plots.interaction_matrix(explanation_of([cells, -cells]), ax=new_axes())
    pairs, mains = (mesh.get_array() for mesh in ax.collections)
    assert row_names(ax) == column_names(ax) == ["x1", "x0", "x2"]
    assert_allclose(pairs.compressed(), [4, 1, 0])
    assert_allclose(mains.compressed(), [9, 1, 0.25])


CONTAINERS = {
    "object": lambda frame: frame.astype(object),
    "category": lambda frame: frame.astype({"plan": "category"}),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "odd index": lambda frame: frame.set_axis(["same"] * len(frame)),
    "array": lambda frame: frame.to_numpy(),
    "polars": lambda frame: pytest.importorskip("polars").from_pandas(frame),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container_gives_the_same_picture(container):
    pytest.importorskip("pyarrow")
    clean = customers(80)
    other = replace(clean, data=CONTAINERS[container](clean.data))
    for plot in (plots.beeswarm, plots.dependence):
        pair = (plot(each, ax=new_axes()).collections for each in (clean, other))
        for expected, found in zip(*pair, strict=True):
            assert_allclose(np.hstack(dots(found)), np.hstack(dots(expected)))
    labels = [row_names(plots.waterfall(each[3], ax=new_axes())) for each in (clean, other)]
    assert labels[0] == labels[1]


ODD_COLUMNS = {
    "dates": pd.Series(pd.date_range("2020-01-01", periods=40, freq="20D")).mask(
        lambda s: s.index == 5
    ),
    "zoned dates": pd.Series(pd.date_range("2020-01-01", periods=40, tz="UTC")),
    "durations": pd.Series(pd.to_timedelta(np.arange(40), "D")),
    "booleans": pd.Series([True, False, None, True] * 10, dtype="boolean"),
    "mixed": pd.Series([1, "a", None, 2.5] * 10),
    "identifiers": pd.Series([f"id{i}" for i in range(40)]),
    "intervals": pd.cut(pd.Series(np.arange(40)), 4),
    "infinite": pd.Series([np.inf, *range(39)]),
    "constant": pd.Series([7.0] * 39 + [np.nan]),
}


@pytest.mark.parametrize("kind", ODD_COLUMNS)
def test_odd_columns_lose_no_dot(kind):
    data = pd.DataFrame({"odd": ODD_COLUMNS[kind], "other": np.arange(40.0)})
    explanation = explanation_of(np.random.default_rng(0).normal(size=(40, 2)), data)
    for ax in (
        plots.beeswarm(explanation, ax=new_axes()),
        plots.dependence(explanation, "odd", ax=new_axes()),
        plots.dependence(explanation, "other", color="odd", ax=new_axes()),
    ):
        assert np.isfinite(np.hstack(dots(ax.collections[0]))).sum() == 40 * 6
        assert_legible(ax.figure)


def test_sparse_rows_are_read():
    explanation = explanation_of([[1, 2], [3, 4]], sparse.csr_array([[0, 5], [6, 0]]))
    assert row_names(plots.waterfall(explanation[0], ax=new_axes())) == ["x1 = 5", "x0 = 0"]


def test_a_one_hot_group_does_not_repeat_its_name():
    data = pd.DataFrame({"season_winter": [1], "season_summer": [0]})
    merged = explanation_of([[1, 2]], data).merge({"season": list(data)})
    assert row_names(plots.waterfall(merged)) == ["season = winter"]


def test_a_colour_bar_keeps_the_targets_name_on_one_line():
    fields = {"scale": "prediction", "output_names": ["prediction"]}
    explanation = explanation_of(np.eye(9), target_name="median_house_value", **fields)
    (bar,) = plots.heatmap(explanation, ax=new_axes(height=4.8)).child_axes
    assert bar.get_ylabel() == "SHAP value\n(prediction of median_house_value)"
