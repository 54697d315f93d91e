"""Many rows' ways from the base value to their predictions."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sklearn_xai._data.validation import check_option
from sklearn_xai._results.explanation import Explanation
from sklearn_xai._results.labels import row_positions
from sklearn_xai._results.patterns import sample_rows, similarity_order
from sklearn_xai._utils.types import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._columns import Column
from sklearn_xai.plots._select import Leading, single


def decision(
    explanation: Explanation,
    *,
    highlight: Any = None,
    highlight_label: str = "highlighted",
    order: str = "importance",
    max_features: int | None = 15,
    max_rows: int | None = 300,
    output: Any = None,
    display_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A line for each row that rises from the base value, and bends by each feature's attribution.

    Parameters
    ----------
    explanation : Explanation
        Any number of rows.
    highlight : mask or positions, optional
        Rows to draw in colour over the grey others, such as `predicted != y`. A boolean Series is
        aligned with the rows by label.
    highlight_label : str, default="highlighted"
        What the legend calls them.
    order : {"importance", "clustered"}, default="importance"
        The order of the features. "clustered" puts those whose attributions correlate together.
    max_features : int or None, default=15
        How many features to name. The others are summed into one step.
    max_rows : int or None, default=300
        Beyond this, a sample is drawn; of the highlighted rows and of the others separately.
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
    >>> far_off = abs(explanation.predictions - y) > 120
    >>> ax = plots.decision(explanation, highlight=far_off, highlight_label="error over 120")
    """
    check_option("order", order, ["importance", "clustered"])
    explanation = single(explanation, output, display_names)
    leading = Leading.of(explanation, max_features).closed()
    is_chosen = _as_mask(highlight, explanation)
    groups = np.flatnonzero(~is_chosen), np.flatnonzero(is_chosen)
    plain, chosen = (rows[sample_rows(len(rows), max_rows)] for rows in groups)
    steps = _clustered(leading) if order == "clustered" else np.arange(len(leading.names))
    labels = leading.row_labels() if len(explanation) == 1 else leading.names

    ax = style.prepare_rows(ax, [labels[step] for step in steps], pitch=0.34)
    borders = np.arange(len(steps)) - 0.5
    ax.hlines(borders, 0, 1, style.FAINT, lw=0.6, transform=ax.get_yaxis_transform(), zorder=0)
    base = explanation.base_values.mean()
    ax.axvline(base, zorder=3, color=style.MUTED, linewidth=0.8, linestyle="--")
    if highlight is None:
        predictions = explanation.predictions[plain]
        _draw(ax, leading, steps, plain, style.LOW_TO_HIGH(Column(predictions).norm()(predictions)))
    else:
        _draw(ax, leading, steps, plain, style.NEUTRAL)
        _draw(ax, leading, steps, chosen, style.RED)
        names = [f"{highlight_label} ({is_chosen.sum():,})", f"others ({len(groups[0]):,})"]
        samples = [style.line(style.RED), style.line(style.NEUTRAL)]
        corner = "lower right" if base < np.mean(ax.get_xlim()) else "lower left"
        style.legend(ax, names, samples, loc=corner)
    ax.set_ylim(len(steps) - 0.5, -0.5)
    style.name_axes(ax, explanation.scale_label)
    style.note(ax, "dashed: base value", style.share(len(plain) + len(chosen), len(explanation)))
    return ax


def _as_mask(highlight: Any, explanation: Explanation) -> Array:
    n_rows, labels = len(explanation), explanation._row_labels
    mask = np.zeros(n_rows, dtype=bool)
    try:
        mask[row_positions([] if highlight is None else highlight, n_rows, labels)] = True
    except (IndexError, TypeError) as error:
        raise ValueError(
            f"highlight must be a boolean mask of the {n_rows:,} rows, or a list of positions "
            f"among them (not index labels): {error}"
        ) from error
    return mask


def _clustered(leading: Leading) -> Array:
    count = len(leading.features)
    values = leading.values[sample_rows(len(leading.values), 10_000), :count].T
    centered = values - values.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(centered, axis=1, keepdims=True)
    order = similarity_order(centered / np.where(lengths > 0, lengths, 1), np.abs(values).mean(1))
    return np.append(order, np.arange(count, len(leading.names)))


def _draw(ax: Axes, leading: Leading, steps: Array, rows: Array, colors: Any) -> None:
    base = leading.explanation.base_values[rows]
    moves = np.column_stack([base, leading.values[rows][:, steps[::-1]]])
    x = np.cumsum(moves, axis=1)
    y = np.broadcast_to(np.arange(len(steps), -1, -1) - 0.5, x.shape)
    style.draw_lines(ax, x, y, colors)
