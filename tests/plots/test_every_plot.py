"""What all plots promise."""

import io
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager
from matplotlib.image import imread

from sklearn_xai import Curves, LIMEExplanation, Neighborhood, plots
from sklearn_xai._results.flow import FlowExplanation
from tests.support.pictures import (
    assert_legible,
    customers,
    drawn_texts,
    explanation_of,
    new_axes,
    row_names,
    words,
)

pytestmark = pytest.mark.filterwarnings("error")

PLAIN = ("noise", "age", "plan", "income")
LONG = tuple(f"{'a_long_prefix_' * 5}{name}{'_and_a_long_suffix' * 4}" for name in PLAIN)
DOLLARS = ("$a^$", "_from $5 to $^$", r"$\plan_$", "100% $_$")
ASIAN = ("騒音のレベル", "나이", "套餐类型", "収入 소득")
METHODS = ["shap", "lime", "permutation", "grouped_permutation", "gini", "boruta"]


@cache
def cases(names):
    """Each plot's name, arguments and options, with `names` for features, levels and classes."""
    plain = customers(60)
    data = plain.data.assign(
        plan=plain.data["plan"].map(dict(zip(["basic", "plus", "pro"], names, strict=False)))
    )
    data = data.set_axis(names, axis=1)
    one = explanation_of(plain.values, data, output_names=[names[0]])
    classes = explanation_of(one.values[..., None] * [1, -2, 1], data, output_names=list(names[:3]))
    pairs = explanation_of(one.values[:, None] * one.values[..., None], data)
    fields = {name: getattr(one[0], name) for name in one.__dataclass_fields__ if name[0] != "_"}
    surrogate = LIMEExplanation(
        **fields, conditions=np.array([[f"{name} ≤ 3" for name in names]]), fidelity=np.array([0.8])
    )
    graph = FlowExplanation(
        **fields, edges=[names[:2], names[1:3]], flows=one.values[:1, :2], direct=one.values[1:2]
    )
    around = Neighborhood(
        samples=data, weights=np.linspace(0.1, 1, 60), predictions=one.predictions,
        design=one.values, row=data[:1], row_prediction=1.0, feature_names=list(names),
        output_names=[1], scale_label=names[0],
    )  # fmt: skip
    grid, levels = np.linspace(0, 1, 20), np.array(names, dtype=object)
    line = Curves(
        average=grid**2, feature_names=[names[1]], grids=(grid,), all_deciles=(grid[1::2],),
        is_categorical=(False,), output_names=[names[0]], scale="probability", centered=False,
        method="partial dependence", n_rows=150, trace=np.outer(range(150), grid).__getitem__,
    )  # fmt: skip
    steps = replace(
        line, average=np.arange(4.0), grids=(levels,), is_categorical=(True,), trace=None
    )
    surface = replace(
        line, average=np.outer(grid, grid), feature_names=list(names[:2]), grids=(grid, grid),
        all_deciles=(grid[1::2],) * 2, is_categorical=(False, False),
    )  # fmt: skip
    table = replace(surface, average=np.eye(4), grids=(levels,) * 2, is_categorical=(True, True))
    selector = SimpleNamespace(
        importance_history_=np.abs(one.values),
        shadow_history_=np.tile([0.0, 0.05, 0.1], (60, 1)),
        decision_=np.array(["rejected", "confirmed", "confirmed", "tentative"]),
        feature_names_in_=np.array(names),
    )
    eliminated = SimpleNamespace(
        cv_results_={
            "n_features": np.arange(1, 5),
            "mean_test_score": np.array([0.6, 0.7, 0.8, 0.79]),
            "standard_error": np.full(4, 0.02),
        },
        n_features_=3, rule="one_standard_error", scoring_="r2", ranking_=np.array([4, 1, 2, 3]),
        feature_names_in_=np.array(names),
    )  # fmt: skip
    labels, scores = np.resize(names, 200), np.linspace(0, 1, 200)
    models = {name: np.roll(scores, 20 * i) for i, name in enumerate(names)}
    return {
        "roc": ([scores > 0.6, models], {}),
        "precision_recall": ([scores > 0.6, models], {}),
        "calibration": ([scores > 0.6, models], {}),
        "confusion_matrix": ([labels, np.sort(labels)], {}),
        "residuals": ([scores**2, models], {}),
        "predicted_vs_actual": ([scores**2, models], {}),
        "bar": ([one], {}),
        "bar classes": ([classes], {}),
        "bar row": ([one[0]], {}),
        "beeswarm": ([one], {}),
        "waterfall": ([one[0]], {}),
        "force row": ([one[0]], {}),
        "force": ([one], {}),
        "decision": ([one], {"highlight": [1], "highlight_label": names[0]}),
        "dependence": ([one, 1], {}),
        "dependence levels": ([one, 2], {"color": 3}),
        "heatmap": ([one], {}),
        "interaction_matrix": ([pairs], {}),
        "flow": ([graph], {}),
        "lime": ([surrogate], {}),
        "neighborhood": ([around], {}),
        "importances": ([one.importances()], {"errors": np.full(4, 0.1)}),
        "importance_comparison": ([one.to_frame()[:6].abs().set_axis(METHODS).T], {}),
        "boruta": ([selector], {}),
        "elimination": ([eliminated], {}),
        "partial_dependence": ([line], {}),
        "partial_dependence levels": ([steps], {}),
        "partial_dependence surface": ([surface], {}),
        "partial_dependence table": ([table], {}),
        "ale": ([dict.fromkeys(names[:2], line)], {}),
    }


def draw(case, names=PLAIN, **more):
    arguments, options = cases(names)[case]
    return getattr(plots, case.split()[0])(*arguments, **options, **more)


TABULAR = [name for name in plots.__all__ if not name.startswith(("image", "text"))]
every_case = pytest.mark.parametrize("case", cases(PLAIN))


def test_every_tabular_plot_has_a_case():
    assert {case.split()[0] for case in cases(PLAIN)} == set(TABULAR)


@every_case
def test_a_plain_save_is_complete_and_white_with_long_names(case, monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("show was called"))
    ax = draw(case, LONG)
    ax.set_title("The user's own title for this plot")
    assert plt.get_fignums() == [ax.figure.number]
    assert_legible(ax.figure)
    ax.figure.savefig(file := io.BytesIO())
    pixels = imread(io.BytesIO(file.getvalue()))
    assert (pixels[[0, -1]] == 1).all() and (pixels[:, [0, -1]] == 1).all()
    assert (pixels[..., 3] == 1).all() and pixels.min() < 0.3


@every_case
def test_given_axes_are_used_and_nothing_else_changes(case):
    settings, before = dict(matplotlib.rcParams), pickle.dumps(cases(DOLLARS)[case])
    ax = new_axes(6.4, 4.8)
    assert draw(case, DOLLARS, ax=ax) is ax
    assert_legible(ax.figure)  # As math, these names would not parse.
    assert any(name in words(ax) for name in DOLLARS)
    assert ax.figure.axes == [ax] and not plt.get_fignums()
    assert dict(matplotlib.rcParams) == settings
    assert pickle.dumps(cases(DOLLARS)[case]) == before


@every_case
def test_asian_names_get_a_font_that_has_them(case):
    if not any("CJK" in font.name for font in font_manager.fontManager.ttflist):
        pytest.skip("no CJK font is installed")
    ax = draw(case, ASIAN, ax=new_axes())
    # A missing glyph would warn, and so fail.
    asian = [t for t in drawn_texts(ax.figure) if any(name in t.get_text() for name in ASIAN)]
    assert asian and all(len(text.get_fontfamily()) > 1 for text in asian)


def test_names_that_differ_only_in_the_middle_stay_distinct():
    for case in ("bar", "waterfall"):
        shown = [name.replace("\n", "") for name in row_names(draw(case, LONG))]
        assert all(sum(f"_{name}_" in label for label in shown) == 1 for name in PLAIN)


def test_given_axes_never_import_pyplot():
    script = (
        "import pickle, sys\n"
        "from matplotlib.figure import Figure\n"
        "from sklearn_xai import plots\n"
        "for case, (arguments, options) in pickle.load(sys.stdin.buffer).items():\n"
        "    getattr(plots, case.split()[0])(*arguments, **options, ax=Figure().subplots())\n"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(cases(PLAIN)), check=True)


def test_threads_draw_the_same_pictures():
    def picture(case):
        draw(case, ax=new_axes()).figure.savefig(file := io.BytesIO(), format="raw")
        return file.getvalue()

    chosen = ["beeswarm", "waterfall", "dependence", "heatmap"]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(picture, chosen)) == list(map(picture, chosen))


def test_a_layout_of_the_users_own_is_kept():
    ax = new_axes()
    ax.figure.subplots_adjust(left=0.4)
    draw("beeswarm", ax=ax).figure.draw_without_rendering()
    assert ax.get_position().x0 == pytest.approx(0.4)


MANY_ROWS = [
    plots.bar,
    plots.beeswarm,
    plots.force,
    plots.decision,
    plots.dependence,
    plots.heatmap,
]


@cache
def wide_and_long():
    values = np.random.default_rng(0).normal(size=(12_000, 500)) / np.arange(1, 501)
    return explanation_of(values, values)


@pytest.mark.parametrize("plot", MANY_ROWS)
def test_many_rows_and_features_stay_legible_and_small(plot):
    ax = plot(wide_and_long())
    assert_legible(ax.figure)
    assert plot is plots.bar or " of 12,000 rows" in words(ax)
    ax.figure.savefig(file := io.BytesIO(), format="svg")
    assert len(file.getvalue()) < 500_000


@pytest.mark.parametrize("plot", [*MANY_ROWS, plots.waterfall])
@pytest.mark.parametrize("shape", [(1, 1), (5, 3)])
def test_attributions_of_zero_can_be_drawn(plot, shape):
    explanation = explanation_of(np.zeros(shape), np.ones(shape))
    assert_legible(plot(explanation[0] if plot is plots.waterfall else explanation).figure)


@pytest.mark.parametrize("plot", [*MANY_ROWS[1:], plots.waterfall, plots.interaction_matrix])
def test_several_outputs_need_a_choice(plot):
    values = np.random.default_rng(0).normal(size=(1, 3, 3, 2))
    explanation = explanation_of(values, output_names=["cat", "dog"])
    with pytest.raises(ValueError, match="output='cat'"):
        plot(explanation)
    with pytest.raises(ValueError, match="no output 'cow'"):
        plot(explanation, output="cow")
    assert not plt.get_fignums()
    assert "log-odds of dog" in words(plot(explanation, output="dog"))


@pytest.mark.parametrize("name", TABULAR)
def test_a_bare_array_is_refused(name):
    with pytest.raises(TypeError, match=r"This plot takes.*ndarray"):
        getattr(plots, name)(np.ones((3, 2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: plots.bar(e[:0]), "no rows"),
        (lambda e: plots.bar(e, max_features=0), "max_features must be"),
        (lambda e: plots.beeswarm(e, max_rows=0.5), "max_rows must be"),
        (lambda e: plots.beeswarm(replace(e, values=e.values * np.nan)), "NaN or infinite"),
        (lambda e: plots.waterfall(e), r"explanation\[0\]"),
        (lambda e: plots.waterfall(replace(e[0], method="Gini")), "not on the prediction's scale"),
        (lambda e: plots.heatmap(e, order="size"), "order must be"),
        (lambda e: plots.heatmap(wide_and_long(), max_rows=None), "at most 10,000 rows"),
        (lambda e: plots.decision(e, highlight=[True, False]), "mask of the 200 rows"),
        (lambda e: plots.dependence(e, "agee"), "Did you mean 'age'"),
        (lambda e: plots.dependence(e, ["age", "plan"]), "one feature"),
        (lambda e: plots.dependence(e.merge({"g": ["age", "plan"]}), "g"), "no values to plot"),
        (lambda e: plots.interaction_matrix(e), r"explainer.interactions\(X\)"),
        (lambda e: plots.importances(pd.Series([1.0]), errors=[1, 2]), "errors must hold 1"),
    ],
)
def test_bad_input_is_refused_before_a_figure_is_made(call, message):
    with pytest.raises(ValueError, match=message):
        call(customers())
    assert not plt.get_fignums()
