"""Rows are found by their labels, and unusual labels and cells work in results and plots."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_xai import Curves, LIMEExplainer, Neighborhood, SHAPExplainer, plots
from sklearn_xai.images import ImageLIMEExplainer
from tests.support.pictures import explanation_of, new_axes, words

pytestmark = pytest.mark.filterwarnings("error")

N = 24
NUMBERS = np.random.default_rng(0).normal(size=(N, 3))
SHUFFLED = np.random.default_rng(1).permutation(N)
INDEXES = {
    "range": pd.RangeIndex(N),
    "shuffled": pd.Index(SHUFFLED),
    "text": pd.Index([f"r{row}" for row in SHUFFLED]),
    "times": pd.date_range("2020", periods=N, tz="Asia/Tokyo"),
    "two levels": pd.MultiIndex.from_arrays([SHUFFLED // 5, SHUFFLED % 5]),
}


def frame(index=None):
    return pd.DataFrame(NUMBERS, index=index, columns=list("abc"))


def model(X):
    return np.asarray(X) @ [1.0, 2.0, 3.0]


@pytest.mark.parametrize("dtype", [bool, "boolean", object, "category", "bool[pyarrow]"])
@pytest.mark.parametrize("index", INDEXES)
def test_a_series_mask_selects_the_rows_that_pandas_does(index, dtype):
    X = frame(INDEXES[index])
    explanation, mask = explanation_of(NUMBERS, X), X.a > 0
    reordered = mask.sort_values().astype(dtype)
    pd.testing.assert_frame_equal(explanation[reordered].data, X[mask])
    assert_array_equal(explanation[reordered].values, X[mask])
    assert_array_equal(explanation[5:15][reordered].values, X.iloc[5:15].loc[mask])


@pytest.mark.parametrize("kind", [SHAPExplainer, LIMEExplainer])
def test_an_explainers_result_keeps_the_labels_for_a_mask(kind):
    X = frame(INDEXES["shuffled"])
    chosen = kind(model).fit(X).explain(X)[(X.a > 0).sort_index()]
    assert_allclose(chosen.predictions, model(X[X.a > 0]))


def test_a_missing_flag_selects_nothing_and_repeated_labels_need_the_same_order():
    X = frame(SHUFFLED // 2)
    explanation, mask = explanation_of(NUMBERS, X), (X.a > 0).astype("boolean").where(X.b > 0)
    assert_array_equal(explanation[mask].values, X[(X.a > 0) & (X.b > 0)])
    assert not len(explanation[mask.where(X.b > 99)])
    with pytest.raises(ValueError, match=r"repeats labels.*mask.to_numpy\(\)"):
        explanation[mask.sort_values()]


def test_a_mask_of_other_rows_is_refused():
    X = frame(INDEXES["text"])
    explanation = explanation_of(NUMBERS, X)
    with pytest.raises(ValueError, match=rf"lacks the labels \['{X.index[0]}'\]"):
        explanation[X.a[1:] > 0]
    for index in ("range", "times", "two levels"):
        with pytest.raises(ValueError, match="aligned with the explained rows by label"):
            explanation[frame(INDEXES[index]).a > 0]


def test_rows_without_an_index_take_a_series_only_in_its_first_order():
    mask, images = frame().a > 0, np.random.default_rng(0).random((N, 4, 4))
    explainer = ImageLIMEExplainer(lambda batch: batch[:, 0, 0], segmentation="grid", n_segments=4)
    tables = [explanation_of(NUMBERS, data) for data in (NUMBERS, pl.DataFrame(NUMBERS))]
    for result in (*tables, explainer.fit(images).explain(images)):
        assert_array_equal(result[mask].values, result.values[mask.to_numpy()])
        with pytest.raises(ValueError, match="rows have no index"):
            result[mask.sort_values()]


def test_index_labels_are_not_taken_for_positions():
    X = frame(INDEXES["shuffled"])
    with pytest.raises(TypeError, match=r"Index holds labels.*isin"):
        explanation_of(NUMBERS, X)[X.a.nlargest(3).index]
    largest = frame().a.nlargest(3)
    assert_array_equal(explanation_of(NUMBERS, frame())[largest.index].values[:, 0], largest)


def test_the_decision_plot_highlights_by_label():
    X = frame(INDEXES["shuffled"])
    explanation = explanation_of(NUMBERS, X)
    ax = plots.decision(explanation, highlight=(X.a > 0).sort_values(), ax=new_axes())
    ends = [line[-1, 0] for line in ax.collections[-1].get_segments()]
    assert_allclose(ends, explanation.predictions[NUMBERS[:, 0] > 0])


@pytest.mark.parametrize(
    "labels",
    [
        pd.MultiIndex.from_tuples([("x", 1), ("x", 2), ("y", 1)]),
        pd.date_range("2020", periods=3),
        [2019, 2020, 2021],
        ["$a^$", "<b>\nc", "d\x00"],
    ],
    ids=["tuples", "times", "years", "markup"],
)
def test_a_feature_is_named_by_its_own_label(labels):
    X = frame().set_axis(labels, axis=1)
    explanation = SHAPExplainer(model).fit(X).explain(X)
    _, second, third = X.columns
    assert_array_equal(explanation.feature_values(third), NUMBERS[:, [2]])
    assert str(third) not in explanation.interaction_partners(third)
    ax = plots.dependence(explanation, third, color=second, ax=new_axes())
    assert_allclose(np.sort(ax.collections[0].get_offsets()[:, 0]), np.sort(NUMBERS[:, 2]))
    ax.figure.draw_without_rendering()


def test_outputs_are_found_among_tuples_and_may_look_alike():
    outputs = [("a", "b_c"), ("a_b", "c"), 1]
    explanation = explanation_of(NUMBERS[..., None] * [1, 2, 3], frame(), output_names=outputs)
    assert_array_equal(explanation.for_output(np.int64(1)).values, 3 * NUMBERS)
    ax = plots.bar(explanation, ax=new_axes())
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(
        6 * np.abs(NUMBERS).mean(axis=0).sum()
    )


def cells_of(levels, count):
    return np.fromiter((levels[row % len(levels)] for row in range(count)), object, count)


def curves_of(*grids):
    shape = [len(grid) for grid in grids]
    return Curves(
        average=np.arange(np.prod(shape), dtype=float).reshape(shape), grids=grids,
        feature_names=list("ca")[: len(grids)], all_deciles=(np.empty(0),) * len(grids),
        is_categorical=(True, False)[: len(grids)], output_names=["prediction"],
        scale="prediction", method="partial dependence", centered=False, n_rows=N,
    )  # fmt: skip


CELLS = {
    "lists": [["red"], ["red", "blue"], []],
    "dicts": [{"red": 1}, {"red": 2}],
    "long arrays": list(np.eye(2000)[1000:1003]),
    "tuples": [(1, "a"), ("b", 2)],
    "mixed": [pd.Timestamp("2020"), "soon", 3],
}


@pytest.mark.parametrize("kind", CELLS)
def test_any_cells_count_as_levels(kind):
    levels = CELLS[kind]
    codes = np.arange(N) % len(levels)
    X = frame().assign(c=cells_of(levels, N))
    values = np.column_stack([NUMBERS[:, 0] * codes, NUMBERS[:, 1], codes])
    explanation = explanation_of(values, X)
    as_text = replace(explanation, data=X.assign(c=codes.astype(str)))
    for feature in "ac":
        pd.testing.assert_series_equal(
            explanation.interaction_partners(feature), as_text.interaction_partners(feature)
        )
    assert explanation.merge({"g": ["a", "c"]}).feature_values()["g"].isna().all()

    ax = plots.dependence(explanation, "c", color="c", ax=new_axes())
    assert len(ax.get_xticks()) == len(ax.get_legend().get_texts()) == len(levels)
    assert len(np.unique(ax.collections[0].get_offsets().round(), axis=0)) == len(levels)
    plots.beeswarm(explanation, ax=new_axes())
    around = Neighborhood(
        samples=X, weights=np.ones(N), predictions=10.0 * codes, design=values, row=X[:1],
        row_prediction=0.0, feature_names=list(X), output_names=[1], scale_label="prediction",
    )  # fmt: skip
    assert plots.neighborhood(around, ax=new_axes()).get_xlabel() == "c"

    curves = curves_of(cells_of(levels, len(levels)))
    assert curves.to_frame().index.nunique() == len(levels)
    ax = plots.partial_dependence(curves, ax=new_axes())
    assert_array_equal(ax.lines[0].get_ydata(), curves.average)


def test_levels_that_look_alike_keep_a_line_each():
    curves = curves_of(cells_of(["missing", 1, "1", np.nan], 4), np.arange(3.0))
    ax = plots.partial_dependence(curves, ax=new_axes())
    assert_array_equal([line.get_ydata() for line in ax.lines], curves.average)
    assert "missing" in words(ax)
