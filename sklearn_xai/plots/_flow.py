"""Credit on the edges of a causal graph."""

from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from sklearn_xai._results.flow import FlowExplanation
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._select import Leading, check_result, largest, single, value_label
from sklearn_xai.plots._text import format_amounts


def flow(
    explanation: FlowExplanation,
    *,
    max_features: int | None = 12,
    output: Any = None,
    display_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The graph, with causes above and left of their effects, and edges as wide as their credit.

    A feature's box holds the credit that starts there. One row is drawn with its signs, and
    several with their mean absolute values.

    Parameters
    ----------
    explanation : FlowExplanation
        From `ShapleyFlow.explain`.
    max_features : int or None, default=12
        How many features to show, by the credit that passes through them.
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
    >>> from sklearn_xai import ShapleyFlow, plots
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> X = X[["age", "bmi", "bp"]]
    >>> explainer = ShapleyFlow(Ridge(), {"age": ["bmi", "bp"], "bmi": ["bp"]}).fit(X, y)
    >>> ax = plots.flow(explainer.explain(X[:1]))
    """
    check_result(explanation, FlowExplanation, "ShapleyFlow.explain(X)")
    one: Any = single(explanation, output, display_names)
    names, is_signed = one.feature_names, len(one) == 1
    own, direct, flows = (
        credit[0] if is_signed else np.abs(credit).mean(axis=0)
        for credit in (one.values, one.direct, one.flows)
    )
    edges = [(names.index(cause), names.index(effect)) for cause, effect in one.edges]
    passing = np.abs(direct)
    np.add.at(passing, [cause for cause, _ in edges], np.abs(flows))
    places = _places(largest(passing, max_features).tolist(), edges)
    shown = np.array(list(places))
    labels = [names[i] for i in shown]
    if is_signed:
        labels = Leading(one, shown, labels, one.values).row_labels()

    ax = style.prepare_rows(ax, labels, pitch=0.55)
    end = max(x for x, _ in places.values()) + 1.0
    everything = np.r_[own, direct, flows]
    widest = np.abs(everything).max() or 1.0

    def mark(amount: float, at: Any, offset: Any = (0, 0), **properties: Any) -> None:
        text = format_amounts([amount], like=everything, signed=is_signed)[0]
        style.write(ax, text, at, offset, **properties)

    def look(amount: float) -> dict[str, Any]:
        color = style.sign_colors(np.array([amount]))[0] if is_signed else style.BLUE
        return {"color": color, "linewidth": 0.6 + 9 * abs(amount) / widest, "alpha": 0.75}

    for (cause, effect), amount in zip(edges, flows, strict=True):
        if cause in places and effect in places:
            (x, y), (right, low) = places[cause], places[effect]
            bend = Path([(x, y), (x, low), (right, low)], [Path.MOVETO, Path.CURVE3, Path.CURVE3])
            ax.add_patch(PathPatch(bend, fill=False, **look(amount)))
            plate = {"boxstyle": "round,pad=0.12", "color": "white", "alpha": 0.85}
            mark(amount, (x + 0.25 * (right - x), y + 0.75 * (low - y)), ha="center", bbox=plate)
    box = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": style.MUTED}
    for node, (x, y) in places.items():
        ax.plot([x, end], [y, y], solid_capstyle="butt", **look(direct[node]))
        mark(direct[node], (end, y), (9, 0))
        mark(own[node], (x, y), ha="center", bbox=box, fontweight="bold")
    ax.vlines(end, -0.35, len(places) - 0.65, color=style.INK, linewidth=4, zorder=3)
    ax.set_xlim(-0.09 * end, 1.13 * end)
    ax.set_xticks([0, end], ["causes", "model"])
    ax.tick_params(axis="x", length=0)
    ax.spines["bottom"].set_visible(False)
    ax.grid(axis="y", color=style.FAINT, linewidth=0.6, linestyle=":")
    style.name_axes(ax, value_label(one, "credit" if is_signed else "mean |credit|"))
    left_out = style.share(len(places), len(names), "features")
    style.note(ax, "a box holds the credit that starts at its feature", left_out)
    return ax


def _places(nodes: list[int], edges: list[Any]) -> dict[int, tuple[int, int]]:
    """Linked nodes go down a staircase, so that no edge passes through a box. Others follow."""
    causes = {node: [u for u, v in edges if v == node and u in nodes] for node in nodes}
    linked = {node for node in nodes if causes[node]}.union(*causes.values())
    rows = sorted(TopologicalSorter(causes).static_order(), key=lambda node: node not in linked)
    return {node: (row * (node in linked), row) for row, node in enumerate(rows)}
