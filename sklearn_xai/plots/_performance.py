"""How well classifiers predict held-out rows."""

from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from sklearn_xai._data.validation import check_count
from sklearn_xai._results.performance import (
    LEAST_SHARED,
    actual_values,
    confusion_counts,
    precision_recall_points,
    prediction_bins,
    roc_points,
)
from sklearn_xai._results.predictions import HeldOutPredictions
from sklearn_xai._utils.types import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._held_out import (
    Needs,
    choose_model,
    describe_source,
    model_color,
    read_held_out,
)
from sklearn_xai.plots._text import LETTER, SIZE, format_amounts

_MAX_CLASSES = 20
_MAX_MODELS_WITH_BARS = 3
_SHADES = LinearSegmentedColormap.from_list("shades", ["#f7f9fc", style.PALE_BLUE, style.DARK_BLUE])


def roc(
    result: Any,
    predictions: Any = None,
    *,
    output: Any = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Each model's ROC curve, with the area under it (AUC) in the legend.

    Parameters
    ----------
    result : ModelComparison, HeldOutPredictions or array-like of shape (n_rows,)
        A fitted comparison, or the true classes.
    predictions : array-like or dict of array-likes, optional
        With true classes: the output of `predict_proba`, or the positive class's scores.
        A dict gives several models by name.
    output : label, optional
        The positive class. By default the comparison's, or the last in sorted order.
    sample_weight : array-like of shape (n_rows,), optional
        Only with true classes; a comparison has its own.
    ax : matplotlib Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn_xai import plots
    >>> ax = plots.roc([0, 0, 1, 1], {"a": [0.1, 0.4, 0.3, 0.8], "b": [0.2, 0.1, 0.6, 0.9]})
    """
    held_out = read_held_out(result, predictions, "scores", output, sample_weight)
    curves = {name: roc_points(held_out, name) for name in held_out.predictions}
    ax = style.prepare(ax, height=5)
    _draw_models(ax, held_out, curves, "AUC", ("no features", [0, 1], 0.5))
    style.name_axes(ax, "false positive rate", "true positive rate (recall)")
    style.note(ax, _name_positive(held_out), describe_source(held_out))
    return ax


def precision_recall(
    result: Any,
    predictions: Any = None,
    *,
    output: Any = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Each model's precision against its recall, with the average precision in the legend.

    The dashed line is the share of the positive class, which is the precision of guessing.

    Parameters
    ----------
    result : ModelComparison, HeldOutPredictions or array-like of shape (n_rows,)
        A fitted comparison, or the true classes.
    predictions : array-like or dict of array-likes, optional
        With true classes: the output of `predict_proba`, or the positive class's scores.
        A dict gives several models by name.
    output : label, optional
        The positive class. By default the comparison's, or the last in sorted order.
    sample_weight : array-like of shape (n_rows,), optional
        Only with true classes; a comparison has its own.
    ax : matplotlib Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn_xai import plots
    >>> ax = plots.precision_recall(["no", "no", "yes", "yes"], [0.1, 0.4, 0.3, 0.8])
    """
    held_out = read_held_out(result, predictions, "scores", output, sample_weight)
    curves = {name: precision_recall_points(held_out, name) for name in held_out.predictions}
    share = np.average(actual_values(held_out), weights=held_out.weights)
    ax = style.prepare(ax, height=5)
    baseline = "no features", [share, share], share
    _draw_models(ax, held_out, curves, "average precision", baseline, drawstyle="steps-pre")
    style.name_axes(ax, "recall", "precision")
    style.note(ax, _name_positive(held_out), describe_source(held_out))
    return ax


def calibration(
    result: Any,
    predictions: Any = None,
    *,
    n_bins: int = 10,
    output: Any = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """How often the positive class occurs, against the probability that each model gave it.

    A model whose probabilities can be taken at face value follows the diagonal. With up to three
    models, bars show 95% intervals. The legend has the Brier score, where lower is better.

    Parameters
    ----------
    result : ModelComparison, HeldOutPredictions or array-like of shape (n_rows,)
        A fitted comparison, or the true classes.
    predictions : array-like or dict of array-likes, optional
        With true classes: the output of `predict_proba`, or the positive class's column of it.
        A dict gives several models by name.
    n_bins : int, default=10
        About how many bins to cut the probabilities into. Small ones are merged.
    output : label, optional
        The positive class. By default the comparison's, or the last in sorted order.
    sample_weight : array-like of shape (n_rows,), optional
        Only with true classes; a comparison has its own.
    ax : matplotlib Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn_xai import plots
    >>> ax = plots.calibration([0, 0, 0, 1, 0, 1, 1, 1] * 20, ([0.2] * 4 + [0.7] * 4) * 20)
    """
    check_count("n_bins", n_bins)
    held_out = read_held_out(result, predictions, "probabilities", output, sample_weight)
    actual = actual_values(held_out)
    n_rows = int(np.count_nonzero(np.bincount(held_out.rows, held_out.weights)))
    least = min(max(min(n_rows // (2 * n_bins), 50), LEAST_SHARED), n_rows)
    ax, curves = style.prepare(ax, height=5), {}
    for name, scores in held_out.predictions.items():
        bins = prediction_bins(held_out, name, n_bins, least)
        brier = np.average((scores[:, held_out.output] - actual) ** 2, weights=held_out.weights)
        curves[name] = bins.predicted, bins.actual, brier
        if len(held_out.predictions) <= _MAX_MODELS_WITH_BARS:
            # Wilson's interval, which stays wide where a bin has only one class.
            pull = 1.96**2 / bins.sizes
            centre = (bins.actual + pull / 2) / (1 + pull)
            half = np.sqrt(pull * bins.actual * (1 - bins.actual) + pull**2 / 4) / (1 + pull)
            color = model_color(held_out, name)
            ax.vlines(bins.predicted, centre - half, centre + half, color, linewidth=1, alpha=0.5)
    baseline = "calibrated", [0, 1], None
    _draw_models(ax, held_out, curves, "Brier score", baseline, marker="o", markersize=3.5)
    top = min(1.4 * max(np.max(curve[:2]) for curve in curves.values()), 1) or 1
    ax.set(xlim=(-0.02 * top, 1.02 * top), ylim=(-0.02 * top, 1.02 * top))  # For a rare class.
    style.name_axes(ax, "predicted probability", "observed frequency")
    style.note(ax, _name_positive(held_out), describe_source(held_out))
    return ax


def confusion_matrix(
    result: Any,
    predictions: Any = None,
    *,
    model: Any = None,
    threshold: float | None = None,
    output: Any = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """How many rows of each true class one model assigns to each class.

    A cell's shade and percentage are its share of the true class. Of more than 20 classes, the
    most frequent are shown.

    Parameters
    ----------
    result : ModelComparison, HeldOutPredictions or array-like of shape (n_rows,)
        A fitted comparison, or the true classes.
    predictions : array-like or dict of array-likes, optional
        With true classes: the output of `predict_proba` or `predict`; with `threshold` also
        the positive class's scores. A dict gives several models by name.
    model : str, optional
        The model to draw. By default a comparison's best, or the first of a dict.
    threshold : float, optional
        The score from which the positive class is predicted, against all others together. By
        default the most probable class is predicted.
    output : label, optional
        The positive class. By default the comparison's, or the last in sorted order.
    sample_weight : array-like of shape (n_rows,), optional
        Only with true classes; a comparison has its own.
    ax : matplotlib Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn_xai import plots
    >>> ax = plots.confusion_matrix([0, 0, 1, 1], [0.1, 0.4, 0.3, 0.8], threshold=0.25)
    """
    if threshold is not None and not (isinstance(threshold, Real) and np.isfinite(threshold)):
        raise ValueError(f"threshold must be a number or None; got {threshold!r}.")
    needs: Needs = "decisions" if threshold is None else "scores"
    held_out = read_held_out(result, predictions, needs, output, sample_weight)
    name = choose_model(result, held_out, model)
    counts = confusion_counts(held_out, name, threshold)
    labels, rule = [str(label) for label in held_out.classes or []], ""
    if threshold is not None:
        positive = labels.pop(held_out.output)
        labels = [labels[0] if len(labels) == 1 else f"not {positive}", positive]
        rule = f"threshold: {threshold:g}"
    totals = counts.sum(axis=1)
    shown = np.sort(np.argsort(-totals, kind="stable")[:_MAX_CLASSES])
    shares = (counts / np.where(totals > 0, totals, 1)[:, None])[np.ix_(shown, shown)]
    counts, labels = counts[np.ix_(shown, shown)], [labels[i] for i in shown]

    side = float(np.clip(2.6 + 0.36 * len(shown), 4, 9))
    ax = style.prepare(ax, side + 1.4, side)
    edges = np.arange(len(shown) + 1) - 0.5
    ax.pcolormesh(edges, edges, shares, cmap=_SHADES, vmin=0, vmax=1, ec="white", lw=0.3)
    style.name_rows(ax, labels)
    style.name_columns(ax, labels)
    ax.set_ylim(edges[-1], edges[0])
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    _write_counts(ax, counts, shares)
    style.name_axes(ax, "predicted class", "true class")
    left_out = style.share(len(shown), len(totals), "classes")
    style.note(ax, describe_source(held_out, name), rule, left_out)
    return ax


def _write_counts(ax: Axes, counts: Array, shares: Array) -> None:
    """Each cell's count and, if there is room, its share. A large matrix leaves out its zeros."""
    is_whole = np.allclose(counts, counts.round(), rtol=1e-9, atol=0) or counts.max() >= 100
    texts = [f"{n:,.0f}" for n in counts.flat] if is_whole else format_amounts(counts.ravel())
    letters = (style.plot_width(ax) - 0.9) / len(counts) / LETTER
    has_room = letters > 6 and (style.room(ax)[1] - 1.6) / len(counts) > 0.4
    for ((y, x), share), count in zip(np.ndenumerate(shares), texts, strict=True):
        if has_room or share:
            size = float(np.clip(SIZE * letters / (len(count) + 1), 4, SIZE))
            text = f"{count}\n{share:.1%}" if has_room else count
            color = "white" if share > 0.68 else style.INK
            style.write(ax, text, (x, y), ha="center", color=color, fontsize=size)


def _draw_models(
    ax: Axes,
    held_out: HeldOutPredictions,
    curves: dict[str, Any],
    score: str,
    baseline: tuple[str, list[Any], Any],
    **look: Any,
) -> None:
    """Each model's (x, y, score) in the unit square, over a baseline's (name, ends, score)."""
    ax.plot([0, 1], baseline[1], color=style.MUTED, linewidth=0.9, linestyle="--")
    samples, width = [], 1.8 if len(curves) <= 4 else 1.2
    for name, (x, y, _) in curves.items():
        color = model_color(held_out, name)
        ax.plot(x, y, color=color, linewidth=width, **look)
        samples.append(style.line(color))
    samples.append(style.line(style.MUTED, 0.9, "--"))
    style.legend(ax, [*map(str, curves), baseline[0]], samples, title=score)
    # The scores are added last, so that shortening a long name cannot cut them.
    texts = ax.get_legend().get_texts()  # type: ignore[union-attr]
    for text, (_, _, value) in zip(texts, [*curves.values(), baseline], strict=True):
        if value is not None:
            text.set_text(f"{text.get_text()} ({value:.3f})")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _name_positive(held_out: HeldOutPredictions) -> str:
    target = f"{held_out.target_name} = " if held_out.target_name else ""
    return f"positive class: {target}{(held_out.classes or [])[held_out.output]}"
