"""What the plots of Boruta and of elimination draw."""

from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from sklearn_xai import SHAPRFECV, load, plots
from sklearn_xai.plots._style import BLUE, INK, NEUTRAL, OCHRE
from tests.support.pictures import assert_legible, legend_names, new_axes, row_names, words
from tests.support.versions import old_file


def dots(ax):
    return [found for found in ax.collections if isinstance(found, PathCollection)]


def test_boruta_draws_each_feature_beside_the_shadows():
    selector = SimpleNamespace(
        importance_history_=np.array([[5, 0.1, 1.0], [6, 0.2, 1.2], [7, np.nan, 0.9]]),
        shadow_history_=np.array([[0, 0.5, 1.1], [0, 0.4, 1.0], [0, 0.6, 0.8]]),
        decision_=np.array(["confirmed", "rejected", "tentative"]),
    )
    ax = plots.boruta(selector, ax=new_axes())
    assert row_names(ax) == ["x0", "x2", "x1", "best shadow", "mean shadow"]
    medians = np.vstack([row.get_offsets() for row in dots(ax)])
    assert_allclose(medians, [[6, 0], [1, 1], [0.15, 2], [1, 3], [0.5, 4]])
    assert [to_hex(row.get_facecolor()) for row in dots(ax)] == [BLUE, OCHRE, NEUTRAL, INK, INK]
    spread = next(found for found in ax.collections if isinstance(found, LineCollection))
    assert_allclose(np.array(spread.get_segments())[..., 0], [[5, 7], [5.5, 6.5]])
    assert_allclose(ax.lines[0].get_xdata(), 1)
    assert legend_names(ax) == ["1 confirmed", "1 tentative", "1 rejected"]


@pytest.mark.parametrize("n_features", [80, 250])
def test_boruta_shows_every_feature_of_a_wide_table_and_names_the_tentative(n_features):
    rng = np.random.default_rng(0)
    counts = [30, 20, n_features - 50]
    selector = SimpleNamespace(
        importance_history_=rng.lognormal(np.repeat([2, 0, -1], counts), 0.3, (20, n_features)),
        shadow_history_=rng.lognormal([-3, -1, 0], 0.1, (20, 3)),
        decision_=np.repeat(["confirmed", "tentative", "rejected"], counts),
    )
    ax = plots.boruta(selector)
    assert_legible(ax.figure)
    assert {f"x{j}" for j in range(30, 50)} | {"15 other confirmed"} < set(row_names(ax))
    assert sum(len(row.get_offsets()) for row in dots(ax)) == n_features + 2


def test_boruta_draws_a_selector_of_format_1():
    selector, _ = load(old_file("estimators.joblib"))["boruta"]
    assert set(selector.feature_names_in_) < set(row_names(plots.boruta(selector, ax=new_axes())))


@pytest.mark.parametrize("n_features", [1, 6, 60])
def test_elimination_draws_the_curve_and_the_choice(n_features):
    X = np.random.default_rng(0).normal(size=(100, n_features + 1))
    selector = SHAPRFECV(Ridge(), cv=2, step=0.7).fit(X[:, 1:], X[:, 0] + 3 * X[:, 1])
    ax, results = plots.elimination(selector), selector.cv_results_
    assert_legible(ax.figure)
    assert_allclose(ax.lines[0].get_xydata().T, [results["n_features"], results["mean_test_score"]])
    assert_allclose(dots(ax)[0].get_offsets(), [[1, results["mean_test_score"][0]]])
    assert "kept: x0" in words(ax) and ax.get_ylabel() == "held-out r2"
