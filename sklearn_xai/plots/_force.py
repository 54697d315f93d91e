"""Attributions as forces that push the output up or down."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sklearn_xai._results.explanation import Explanation
from sklearn_xai._utils.types import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._rows import name_row_axis, ordered_rows
from sklearn_xai.plots._select import Leading, prediction_lines, single
from sklearn_xai.plots._text import LETTER, fit_all, format_amounts
from sklearn_xai.plots._waterfall import mark

_HALF = 0.2
_LABEL_TOP = -0.85


def force(
    explanation: Explanation,
    *,
    max_features: int | None = 7,
    order: str = "clustered",
    max_rows: int | None = 500,
    output: Any = None,
    display_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """One row as arrows that meet at its prediction, or many rows as stacks side by side.

    One row's prediction is named with its scale, and a margin is also given as a probability or in
    the target's units. In a stack, what raises the output lies above the base value, and what
    lowers it below.

    Parameters
    ----------
    explanation : Explanation
        One row or many.
    max_features : int or None, default=7
        How many features to name: ten at most, or fewer on narrow axes. The others are summed.
    order : {"clustered", "prediction", "given"}, default="clustered"
        The order of many rows. "clustered" puts those with like attributions side by side.
    max_rows : int or None, default=500
        Beyond this, a sample is drawn.
    output : label, optional
        The class or target; needed where there are several.
    display_names : dict, list or function, optional
        Names to show in place of the features' own, as in `Explanation.rename`.
    ax : matplotlib Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_xai import SHAPExplainer, plots
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> explanation = SHAPExplainer(Ridge()).fit(X, y).explain(X)
    >>> one, many = plots.force(explanation[0]), plots.force(explanation)
    """
    explanation = single(explanation, output, display_names)
    leading = Leading.of(explanation, max_features)
    most = len(style.PALETTE) - 1
    if len(explanation) == 1 and isinstance(ax, Axes):
        most = int(np.clip(style.room(ax)[0] - 2, 1, most))  # A name needs about an inch.
    if len(leading.features) > most + 1:
        leading = Leading.of(explanation, most)
    leading = leading.closed()
    rows = ordered_rows(explanation, order, max_rows)
    if len(explanation) == 1:
        return _arrows(style.prepare(ax, 10, 3.3), leading)
    ax = style.prepare(ax, 10, 4.2)
    _stacks(ax, leading, rows)
    name_row_axis(ax, len(rows), len(explanation), order)
    return ax


def _arrows(ax: Axes, leading: Leading) -> Axes:
    explanation, values = leading.explanation, leading.values[0]
    base, prediction = explanation.base_values[0], explanation.predictions[0]
    # Each arrow's tip touches the tail of the next larger one of its sign.
    before = np.where(values > 0, np.cumsum(values.clip(min=0)), np.cumsum(values.clip(max=0)))
    tails = prediction - before
    tips = tails + values
    low, high = min(tails.min(), base, prediction), max(tails.max(), base, prediction)
    span = high - low or 1.0
    ax.set(xlim=(low - 0.03 * span, high + 0.03 * span), ylim=(-2.2, 1.4), yticks=[])
    ax.spines["left"].set_visible(False)

    colors = leading.with_neutral_rest(style.sign_colors(values))
    for tail, tip, color in zip(tails, tips, colors, strict=True):
        slant = 0.008 * span * np.sign(tip - tail)
        front = 0.0 if np.isclose(tip, prediction, rtol=0, atol=1e-9 * span) else slant
        x = [tail - slant, tip - front, tip, tip - front, tail - slant, tail]
        y = _HALF * np.array([1, 1, 0, -1, -1, 0])
        ax.fill(x, y, facecolor=color, edgecolor="white", linewidth=1)
    _name_arrows(ax, leading, (tails + tips) / 2, colors)

    first, headline = format_amounts([base], like=values)[0], prediction_lines(explanation, values)
    is_near = abs(prediction - base) / span * style.room(ax)[0] < 2.8
    height = 0.8 if is_near else 0.42
    ax.vlines([prediction, base], [-_HALF, _HALF], [height, 0.42], [style.INK, style.MUTED], lw=1)
    mark(ax, "\n".join(headline), prediction, height + 0.04, fontweight="bold", va="bottom")
    if is_near:
        side, shift = ("right", -4) if base < prediction else ("left", 4)
        style.write(ax, f"base value {first}", (base, 0.42), (shift, 0), ha=side)
    else:
        mark(ax, f"base value {first}", base, 0.59)
    style.name_axes(ax, explanation.scale_label)
    return ax


def _name_arrows(ax: Axes, leading: Leading, middles: Array, colors: list[str]) -> None:
    """Give each name a slot of its own under the bar, and a line to its arrow."""
    shown = np.flatnonzero(leading.values[0])
    if not len(shown):
        return
    left, right = ax.get_xlim()
    gap = 1 / max(len(shown), 3)
    slots = left + (right - left) * style.spread_out((middles[shown] - left) / (right - left), gap)
    letters = max(int(gap * (style.room(ax)[0] - 0.3) / (0.92 * LETTER)), 6)
    names = fit_all(leading.names, letters, lines=2)
    cells = fit_all([f"= {cell}" if cell else "" for cell in leading.row_cells()], letters, 2)
    amounts = format_amounts(leading.values[0], signed=True)
    for i, slot in zip(shown, slots, strict=True):
        x, y = [middles[i], middles[i], slot, slot], [-_HALF, -0.3, _LABEL_TOP + 0.12, _LABEL_TOP]
        ax.plot(x, y, color=colors[i], linewidth=0.7)
        color = style.MUTED if colors[i] == style.NEUTRAL else colors[i]
        look = {"ha": "center", "va": "top", "fontsize": 8}
        style.write(ax, amounts[i], (slot, _LABEL_TOP), (0, -3), color=color, weight="bold", **look)
        style.write(ax, f"{names[i]}\n{cells[i]}".strip(), (slot, _LABEL_TOP), (0, -15), **look)


def _stacks(ax: Axes, leading: Leading, rows: Array) -> None:
    explanation, values = leading.explanation, leading.values[rows]
    colors = [*style.PALETTE[: len(leading.features)], style.NEUTRAL, style.FAINT]
    colors = colors[: len(leading.names)]
    edges, base = np.arange(len(rows) + 1) - 0.5, explanation.base_values[rows]
    look: style.Look = {"linewidth": 0, "alpha": 0.85, "rasterized": style.is_dense(values.size)}
    for part in (values.clip(min=0), values.clip(max=0)):
        levels = base + np.cumsum([np.zeros(len(rows)), *part.T], axis=0)
        levels = np.column_stack([levels, levels[:, -1]])
        for near, far, color in zip(levels[:-1], levels[1:], colors, strict=True):
            ax.fill_between(edges, near, far, step="post", color=color, **look)
    steps: style.Look = {"edges": edges, "baseline": None, "color": style.INK}
    ax.stairs(explanation.predictions[rows], linewidth=0.9, **steps)
    ax.stairs(base, linewidth=0.7, linestyle="--", **steps)
    samples = [style.line(style.INK), style.line(style.INK, linestyle="--", linewidth=0.7)]
    samples += [style.dot(color, "s") for color in colors]
    style.legend(ax, ["prediction", "base value", *leading.names], samples)
    style.name_axes(ax, y=explanation.scale_label)
