"""What all plots of horizontal bars draw: whiskers, and a number beside each bar."""

from typing import Any

from matplotlib.axes import Axes

from sklearn_xai._utils.types import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._text import format_amounts

THICKNESS = 0.68


def whiskers(ax: Axes, centers: Array, lengths: Array) -> None:
    ax.errorbar(centers, range(len(centers)), xerr=lengths, fmt="none", ecolor=style.INK, lw=1)


def write_amounts(
    ax: Axes, amounts: Array, right_ends: Array, *, signed: bool = False, rows: Any = None
) -> None:
    """Each bar's number, always to its right, where it cannot run into a name."""
    rows = range(len(amounts)) if rows is None else rows
    for text, end, row in zip(
        format_amounts(amounts, signed=signed), right_ends, rows, strict=True
    ):
        style.write(ax, text, (end, row), (4, 0), color=style.MUTED)
    left, right = ax.get_xlim()
    ax.set_xlim(left, right + 0.5 / style.plot_width(ax) * (right - left))
