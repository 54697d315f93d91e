"""The performance plots draw what scikit-learn's metrics compute."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn import metrics

from sklearn_xai import plots
from sklearn_xai._results import performance
from sklearn_xai.plots._held_out import read_held_out
from sklearn_xai.plots._style import PALETTE
from tests.support.held_out import twice
from tests.support.pictures import assert_legible, legend_names, new_axes, row_names, words


def classified(n=3000, n_classes=2):
    """Labels, two models' probabilities, of which one has ties, and weights with zeros."""
    rng = np.random.default_rng(0)
    exact = softmax(rng.normal(size=(n, n_classes)) * 1.5, axis=1)
    y = np.array(list("abcdefgh"))[(exact.cumsum(axis=1) < rng.random((n, 1))).sum(axis=1)]
    return y, {"exact": exact, "coarse": exact.round(1)}, rng.integers(0, 4, n)


def counts_in(ax):
    texts = [text.get_text() for text in ax.texts if text.get_text().endswith("%")]
    return [int(text.split("\n")[0].replace(",", "")) for text in texts]


@pytest.mark.parametrize(("n_classes", "output"), [(2, None), (2, "a"), (4, "c")])
def test_curves_and_their_areas_are_scikit_learns(n_classes, output):
    y, models, weights = classified(n_classes=n_classes)
    positive = output or "b"
    for plot, score in (
        (plots.roc, metrics.roc_auc_score),
        (plots.precision_recall, metrics.average_precision_score),
        (plots.calibration, metrics.brier_score_loss),
    ):
        ax = plot(y, models, output=output, sample_weight=weights, ax=new_axes())
        for i, (name, scores) in enumerate(models.items()):
            area = score(y == positive, scores[:, "abcd".index(positive)], sample_weight=weights)
            assert legend_names(ax)[i] == f"{name} ({area:.3f})"
            (x, height), color = ax.lines[i + 1].get_data(), ax.lines[i + 1].get_color()
            assert color == PALETTE[i] and len(x) < 810
            if plot is plots.roc:
                assert np.diff(x) @ (height[1:] + height[:-1]) / 2 == pytest.approx(area, abs=1e-3)
            if plot is plots.precision_recall:
                assert np.diff(x) @ height[1:] == pytest.approx(area, abs=2e-3)


def test_one_column_holds_the_scores_of_the_positive_class():
    y, models, _ = classified(n_classes=3)
    margins = pd.Series(np.log(models["exact"][:, 0]))
    ax = plots.roc(pd.Series(y, dtype="category"), margins, output="a", ax=new_axes())
    assert legend_names(ax)[0] == f"model ({metrics.roc_auc_score(y == 'a', margins):.3f})"


def test_true_probabilities_lie_on_the_diagonal_and_ties_share_a_bin():
    y, models, weights = classified(50_000)
    models["constant"] = np.full((len(y), 2), 0.5)
    held_out = read_held_out(y, models, "probabilities", None, weights)
    bins = performance.prediction_bins(held_out, "exact")
    assert_allclose(bins.actual, bins.predicted, atol=0.025)
    assert bins.shares @ bins.actual == pytest.approx(np.average(y == "b", weights=weights))
    assert len(performance.prediction_bins(held_out, "constant").actual) == 1


def test_confusion_matrices_are_scikit_learns():
    y, models, weights = classified(n_classes=3)
    labels = np.array(list("abc"))[models["exact"].argmax(axis=1)]
    expected = metrics.confusion_matrix(y, labels, sample_weight=weights).ravel().tolist()
    for given in (models, labels):
        ax = plots.confusion_matrix(y, given, sample_weight=weights, ax=new_axes())
        assert counts_in(ax) == expected
    held_out = twice(read_held_out(y, models, "scores", None, None))
    comparison = SimpleNamespace(predictions_=held_out, best_model_="coarse")
    ax = plots.confusion_matrix(comparison, threshold=0.3, output="a", ax=new_axes())
    expected = metrics.confusion_matrix(y == "a", models["coarse"][:, 0] >= 0.3)
    assert counts_in(ax) == expected.ravel().tolist() and row_names(ax) == ["not a", "a"]


@pytest.mark.parametrize("plot", [plots.residuals, plots.predicted_vs_actual])
def test_regression_plots_draw_rows_or_only_bins_of_ten(plot):
    predicted = np.random.default_rng(0).lognormal(size=45)
    y = predicted + np.arange(45) % 3
    held_out = twice(read_held_out(y, predicted, "values", None, None))
    dots = plot(held_out, ax=new_axes()).collections[0].get_offsets()
    heights = y - predicted * (plot is plots.residuals)
    assert sorted(dots.tolist()) == sorted(np.column_stack([predicted, heights]).tolist())
    ax = plot(held_out, include_rows=False, ax=new_axes())
    assert len(ax.collections) == 1 and 2 <= len(ax.lines[0].get_xdata()) <= 4
    assert f"RMSE {metrics.root_mean_squared_error(y, predicted):.2f}" in words(ax)
    assert performance.prediction_bins(held_out, "model", 20).sizes.min() > 10 - 1e-9
    assert not plot(y[:9], predicted[:9], include_rows=False, ax=new_axes()).collections


@pytest.mark.parametrize("plot", [plots.roc, plots.precision_recall, plots.calibration])
def test_ten_models_with_long_names_keep_their_scores(plot):
    y, models, _ = classified()
    many = {
        f"a gradient boosting model with {i} trees of $depth$ 6": models["exact"] for i in range(10)
    }
    ax = plot(y, many, ax=new_axes())
    assert_legible(ax.figure)
    names = legend_names(ax)[:10]
    assert len(set(names)) == 10 and all(name.endswith(")") and "(0." in name for name in names)


@pytest.mark.parametrize(
    ("plot", "arguments", "options", "message"),
    [
        (plots.roc, [[0, 1]], {}, "fitted ModelComparison"),
        (plots.roc, [[0.2, 0.7], [0, 1]], {}, "not classes"),
        (plots.roc, [[0, 1], [0.5]], {}, "2 true values"),
        (plots.roc, [[0, 1], [0.5, np.nan]], {}, "finite"),
        (plots.roc, [[0, None], [0.5, 0.1]], {}, "every row"),
        (plots.roc, [[0, 1, 2], [0.5, 0.1, 0.2]], {}, "3 classes"),
        (plots.roc, [[0, 1], [0.5, 0.1]], {"output": "yes"}, "output must be"),
        (plots.roc, [[0, 1], [0.5, 0.1]], {"sample_weight": [0, 1]}, "one side"),
        (plots.calibration, [[0, 1], [-2.5, 0.1]], {}, "from 0 to 1"),
        (plots.confusion_matrix, [["a", "b"], [0, 1]], {}, "same labels"),
        (plots.confusion_matrix, [[0, 1], [0, 1]], {"threshold": "high"}, "threshold"),
        (plots.residuals, [[0, 1], {"a": [0, 1]}], {"model": "b"}, "model must be"),
        (plots.residuals, [[0, 1], np.eye(2)], {}, "one target"),
    ],
)
def test_bad_input_is_refused(plot, arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        plot(*arguments, **options, ax=new_axes())
