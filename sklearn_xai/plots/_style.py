"""The look that all plots share. It is set on each artist, never on matplotlib's globals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure, SubplotParams
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from matplotlib.transforms import ScaledTranslation, blended_transform_factory
from scipy.optimize import isotonic_regression

from sklearn_xai._utils.types import Array
from sklearn_xai.plots._text import LETTER, SIZE, fit, fit_all, literal, width_of

BLUE, RED, TEAL, OCHRE = "#2673b8", "#d1453b", "#00795f", "#c98400"
PALE_BLUE, DARK_BLUE = "#86add4", "#0d3b69"
INK, MUTED, NEUTRAL, FAINT = "#222222", "#666666", "#b0b0b0", "#e8e8e8"
PALETTE = (
    BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9",
    "#d55e00", "#ddcc77", "#332288", "#882255", "#117733",
)  # fmt: skip
"""For classes and categories, from Okabe and Ito's and Tol's colour-blind safe sets."""
LOW_TO_HIGH = LinearSegmentedColormap.from_list(
    "low_to_high", ["#3d9be0", "#7a5cb8", "#c9252d"]
).with_extremes(bad=NEUTRAL)
"""For a feature's values. No part of it is pale or grey, as grey means "no value"."""
SIGNED = LinearSegmentedColormap.from_list(
    "signed", ["#124a80", "#5b9bd1", "#fafafa", "#e58368", "#9c1c20"]
).with_extremes(bad=NEUTRAL)
"""For values around zero."""

Look = dict[str, Any]
"""Properties of an artist."""

WIDTH = 7.5
_LINE = 1.25 * SIZE / 72
_MAX_VECTOR_POINTS = 500


def prepare(ax: Axes | None, width: float = WIDTH, height: float = 4.6) -> Axes:
    """The axes to draw on, styled: the given ones, or those of a new figure of this size."""
    if ax is None:
        import matplotlib.pyplot as plt

        layout = ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.08)
        _, ax = plt.subplots(figsize=(width, height), layout=layout, facecolor="white")
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes or None; got {type(ax).__name__}.")
    _keep_labels_inside(ax.figure.figure)
    ax.set_facecolor("white")
    ax.grid(False)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(NEUTRAL)
    ax.tick_params(color=NEUTRAL, labelcolor=INK, labelsize=SIZE, length=3)
    width, height = room(ax)
    for axis, count in ((ax.xaxis, 1.3 * width - 2), (ax.yaxis, 2 * height)):
        if type(axis.get_major_formatter()) is ScalarFormatter:
            axis.set_major_formatter(_Numbers())
            axis.set_major_locator(MaxNLocator(int(np.clip(count, 3, 9)), steps=[1, 2, 5, 10]))
    return ax


def prepare_rows(
    ax: Axes | None, labels: Sequence[str], *, pitch: float = 0.3, n_spare: int = 0
) -> Axes:
    """Axes with a named row at each of y = 0, 1, ..., from the top down."""
    is_long = max(map(width_of, labels)) > 34
    ax = prepare(ax, WIDTH + is_long, 1.2 + (len(labels) + n_spare) * max(pitch, 0.4 * is_long))
    name_rows(ax, labels, n_spare)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0, pad=6)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    return ax


def room(ax: Axes) -> tuple[float, float]:
    """The width and height, in inches, that the axes share with their labels."""
    width, height = (side / ax.figure.dpi for side in ax.figure.bbox.size)
    if (cell := ax.get_subplotspec()) is None:
        return width * ax.get_position().width, height * ax.get_position().height
    grid = cell.get_gridspec()
    widths, heights = np.array(grid.get_width_ratios()), np.array(grid.get_height_ratios())
    across, down = widths[cell.colspan].sum(), heights[cell.rowspan].sum()
    return width * across / widths.sum(), height * down / heights.sum()


def plot_width(ax: Axes) -> float:
    """About how many inches the names on the y axis leave."""
    names = max((width_of(label.get_text()) for label in ax.get_yticklabels()), default=0)
    return max(room(ax)[0] - 0.3 - 0.95 * LETTER * names, 1.5)


def _plot_height(ax: Axes) -> float:
    slanted = [label.get_text() for label in ax.get_xticklabels() if label.get_rotation()]
    return room(ax)[1] - 1.0 - 0.7 * LETTER * max(map(width_of, slanted), default=0)


def name_rows(ax: Axes, labels: Sequence[str], n_spare: int = 0) -> None:
    """Name y = 0, 1, ... in as many letters and lines as fit, with `n_spare` rows left free."""
    width, height = room(ax)
    pitch = max(height - 1.1, 0.3) / (len(labels) + n_spare)
    letters = int(np.clip(0.36 * width / LETTER, 12, 40))
    texts = fit_all(labels, letters, lines=2 if pitch > 2.3 * _LINE else 1)
    size = float(np.clip(SIZE * pitch / _LINE, 4, SIZE))
    ax.set_yticks(range(len(labels)), texts, **literal(*texts, size=size))


def name_columns(ax: Axes, labels: Sequence[str], has_key: bool = True) -> None:
    """Name x = 0, 1, ...: level if the names fit side by side, and slanted if not.

    With `has_key`, room is left for a legend or a colour bar beside the plot.
    """
    pitch = max(plot_width(ax) - 0.7 - has_key, 1) / len(labels)
    positions = range(len(labels))
    for size in (SIZE, SIZE - 1, SIZE - 2.5):
        letters = int(pitch / (LETTER * size / SIZE)) - 1
        texts = fit_all(labels, max(letters, 4), lines=3)
        is_whole = letters >= min(max(map(width_of, labels)), 4) and "…" not in "".join(texts)
        if is_whole or letters >= 15:
            ax.set_xticks(positions, texts, **literal(*texts, size=size))
            return
    texts = fit_all(labels, int(np.clip(0.4 * room(ax)[1] / LETTER, 10, 28)))
    size = float(np.clip(0.75 * SIZE * pitch / _LINE, 4, SIZE))
    slant: Look = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(positions, texts, **slant, **literal(*texts, size=size))


def name_axes(ax: Axes, x: str | None = None, y: str | None = None) -> None:
    for label, name, inches in (
        (x, ax.set_xlabel, plot_width(ax) - 1),
        (y, ax.set_ylabel, _plot_height(ax)),
    ):
        if label is not None:
            text = _fit_name(label, inches)
            name(text, color=INK, **literal(text, size=SIZE + 0.5))


def _fit_name(label: str, inches: float) -> str:
    """An axis's name. If it is too long, its unit in brackets is the first to get a line."""
    letters, parts = max(int(inches / LETTER), 16), label.replace(" (", "\n(", 1)
    is_split = width_of(parts) <= letters < width_of(label) and parts.count("\n") == 1
    return parts if is_split else fit(label, letters, lines=3)


def write(ax: Axes, text: str, at: Any, offset: Any = (0, 0), **properties: Any) -> None:
    """Put text at a point, moved by `offset` points."""
    properties = {"color": INK, "va": "center"} | literal(text, size=SIZE - 0.5) | properties
    ax.annotate(text, at, offset, textcoords="offset points", annotation_clip=False, **properties)


def note(ax: Axes, *facts: str) -> None:
    """A quiet line under the x axis's name, which leaves the top to the user's title."""
    if text := "; ".join(filter(None, facts)):
        text = fit(text, max(int((plot_width(ax) - 1) / (0.85 * LETTER)), 20), lines=3)
        look = {"ha": "center", "va": "top", "color": MUTED, "fontsize": SIZE - 1}
        write(ax, text, (0.5, 0), (0, -4), xycoords=ax.xaxis.label, **look)


def share(shown: int, total: int, things: str = "rows") -> str:
    """A fact for `note`, if something is left out."""
    return f"{shown:,} of {total:,} {things}" if shown < total else ""


def legend(
    ax: Axes, names: Sequence[str], samples: Sequence[Artist], title: str = "", **placing: Any
) -> None:
    """A key, by default beside the plot, where it hides nothing."""
    letters = int(np.clip(0.22 * room(ax)[0] / LETTER, 16, 26))
    lines = 2 if _plot_height(ax) > 0.34 * len(names) else 1
    texts, title = fit_all(names, letters, lines), fit(title, letters, lines=3)
    placing = placing or {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    placing |= {"frameon": False, "alignment": "left", "handlelength": 1.2, "handletextpad": 0.5}
    # Labels are set afterwards, as matplotlib may leave out those that begin with "_".
    key = ax.legend(samples, [" "] * len(texts), title=title, fontsize=SIZE - 0.5, **placing)
    for artist, text in zip([key.get_title(), *key.get_texts()], [title, *texts], strict=True):
        artist.set(text=text, color=INK, **literal(text, size=SIZE - 0.5))


def dot(color: Any, marker: str = "o") -> Line2D:
    """A legend's sample of a colour."""
    return Line2D([], [], color=color, marker=marker, markersize=6, linestyle="")


def line(color: Any, linewidth: float = 1.8, linestyle: Any = "-") -> Line2D:
    return Line2D([], [], color=color, linewidth=linewidth, linestyle=linestyle)


def colorbar(
    ax: Axes, norm: Normalize, cmap: Any, label: str, *, span: Any = (0, 1), values: Any = ()
) -> Colorbar:
    """A thin bar along `span` of the axes' height. An end that `values` pass is pointed."""
    inches = ax.figure.dpi_scale_trans + ScaledTranslation(1, 0, ax.transAxes)  # type: ignore[arg-type]
    beside = blended_transform_factory(inches, ax.transAxes)
    inset = ax.inset_axes((0.14, span[0], 0.1, span[1] - span[0]), transform=beside)
    inset.grid(False)
    scaled = np.ma.filled(norm(np.asarray(values, dtype=np.float64)), 0)
    ends = ("neither", "min", "max", "both")[int((scaled < 0).any() + 2 * (scaled > 1).any())]
    colors = ScalarMappable(norm, cmap)
    bar = ax.figure.colorbar(colors, cax=inset, format=_Numbers(), extend=ends, extendfrac=0.03)
    bar.set_ticks(MaxNLocator(6, steps=[1, 2, 5, 10]))
    inset.spines[:].set_visible(False)
    inset.tick_params(length=0, labelsize=SIZE - 0.5, labelcolor=INK)
    text = _fit_name(label, _plot_height(ax) * (span[1] - span[0]))
    bar.set_label(text, color=INK, **literal(text))
    return bar


def scatter(ax: Axes, x: Any, y: Any, colors: Any, **properties: Any) -> None:
    """Dots that shrink as they multiply, and become pixels where they would bloat an SVG."""
    size = float(np.clip(500 / np.sqrt(len(x) + 1), 6, 24))
    defaults: Look = {"s": size, "linewidths": 0, "rasterized": is_dense(len(x))}
    ax.scatter(x, y, facecolors=colors, **defaults | properties)


def draw_lines(ax: Axes, x: Array, y: Array, colors: Any) -> None:
    """A line for each row of `x` and `y`, the thinner and paler the more there are."""
    weight = float(np.clip(4.5 / np.sqrt(len(x) + 1), 0.2, 1))
    look = {"alpha": weight, "linewidths": 0.5 + weight, "rasterized": is_dense(x.size // 10)}
    ax.add_collection(LineCollection(list(np.stack([x, y], axis=2)), colors=colors, **look))
    ax.autoscale_view()


def is_dense(n_points: int) -> bool:
    return n_points > _MAX_VECTOR_POINTS


def spread_out(wanted: Array, widths: Array | float) -> Array:
    """Centres from 0 to 1 for things of these widths, as near `wanted` as avoids any overlap."""
    order = np.argsort(wanted, kind="stable")
    sizes = np.broadcast_to(widths, len(wanted))[order]
    packed = np.cumsum(sizes) - sizes / 2
    slack = np.clip(isotonic_regression(wanted[order] - packed).x, 0, 1 - sizes.sum())
    return (slack + packed)[np.argsort(order)]


def sign_colors(values: Array) -> list[str]:
    return [RED if value > 0 else BLUE if value < 0 else NEUTRAL for value in values]


class _Numbers(ScalarFormatter):
    """Tick labels in full, with a separator in those too long to be years."""

    def __init__(self) -> None:
        super().__init__(useOffset=False, useMathText=False, usetex=False)
        self.set_powerlimits((-6, 10))

    def __call__(self, x: float, pos: int | None = None) -> str:
        text = super().__call__(x, pos)
        digits = text.lstrip("−-")
        if digits.isdigit() and max(map(abs, self.axis.get_view_interval())) >= 1e4:  # type: ignore[union-attr]
            return text.replace(digits, f"{int(digits):,}")
        return text


def _keep_labels_inside(figure: Figure) -> None:
    """Lay out a figure that nobody has laid out, or a plain `savefig` would cut names off."""
    is_untouched = vars(figure.subplotpars) == vars(SubplotParams())
    is_grid = all(ax.get_subplotspec() for ax in figure.axes)
    if figure.get_layout_engine() is None and is_untouched and is_grid:
        figure.set_layout_engine("tight")
