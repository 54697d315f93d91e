"""Maps over images: one overlay, and a grid by class, layer, model or method."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_rgba

from sklearn_xai._data.images import as_images, colours_last, find_channel_axis
from sklearn_xai._data.validation import check_count
from sklearn_xai._results.images import ImageExplanation
from sklearn_xai._utils.types import Array
from sklearn_xai.plots import _style as style
from sklearn_xai.plots._select import check_output_chosen, check_result
from sklearn_xai.plots._text import LETTER, SIZE, fit, format_amounts, literal

_FOR_AND_AGAINST = LinearSegmentedColormap.from_list(
    "for_and_against",
    [
        (0.0, to_rgba(style.BLUE, 0.9)),
        (0.5, to_rgba(style.BLUE, 0)),
        (0.5, to_rgba(style.RED, 0)),
        (1.0, to_rgba(style.RED, 0.9)),
    ],
)
_EVIDENCE = LinearSegmentedColormap.from_list(
    "evidence", [to_rgba(style.OCHRE, 0), to_rgba(style.OCHRE, 0.55), to_rgba(style.RED, 0.85)]
)
_PANEL_INCHES = 1.9
_MOST_COLUMNS = 24


class _Group(NamedTuple):
    """Columns of a grid that share a colour scale: the classes of one explanation and layer."""

    heading: str
    explanation: ImageExplanation


def image(
    explanation: ImageExplanation,
    *,
    output: Any = None,
    layer: str | None = None,
    max_segments: int | None = None,
    images: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """One image's map over the image: red for the class, and blue against it.

    Parameters
    ----------
    explanation : ImageExplanation
        Of one image, as in `explanation[0]`.
    output : label, optional
        The class to show, if there are several.
    layer : str, optional
        The layer to show, if there are several.
    max_segments : int, optional
        Colour only this many superpixels, those of the largest magnitude.
    images : array, optional
        The picture to draw on, such as the image before its normalisation.
    ax : matplotlib Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_xai import plots
    >>> from sklearn_xai.images import ImageLIMEExplainer
    >>> X = np.random.default_rng(0).random((1, 16, 16, 3))
    >>> explainer = ImageLIMEExplainer(lambda batch: batch[:, 0, 0], segmentation="grid")
    >>> ax = plots.image(explainer.fit(X).explain(X))
    """
    _check(explanation)
    if len(explanation) != 1:
        raise ValueError(
            f"This plot shows one image, and the explanation has {len(explanation):,}. Select "
            "one, as in explanation[0], or use image_grid."
        )
    check_output_chosen(explanation.outputs.ravel().tolist(), output)
    if layer is None and explanation.n_layers > 1:
        raise ValueError(f"This plot shows one layer. Choose layer= from {explanation.layers}.")
    explanation = explanation if output is None else explanation.for_output(output)
    explanation = explanation if layer is None else explanation.for_layer(layer)
    check_count("max_segments", max_segments, also=[None])
    picture = _pictures(explanation, images, 1)[0]
    height, width = 3.8 * np.divide(picture.shape[:2], max(picture.shape[:2]))
    ax = style.prepare(ax, max(width, 2) + 1.4, max(height, 2) + 0.5)
    label = f"{_caption(explanation, '')} ({explanation.scale})"
    _draw_classes([ax], picture, explanation, max_segments, label)
    return ax


def image_grid(
    explanations: ImageExplanation | Sequence[ImageExplanation] | Mapping[Any, ImageExplanation],
    *,
    max_images: int | None = 8,
    max_segments: int | None = None,
    images: Any = None,
) -> Array:
    """A row for each image: the image itself, then a map for each explanation, layer and class.

    The classes of one explanation and layer share a colour scale in each row.

    Parameters
    ----------
    explanations : ImageExplanation, or a list or dict of them
        Of the same images. A dict's keys, such as the names of models, head the columns.
    max_images : int or None, default=8
        How many of the first images to show.
    max_segments : int, optional
        Colour only this many superpixels, those of the largest magnitude.
    images : array, optional
        The pictures to draw on, such as the images before their normalisation.

    Returns
    -------
    ndarray of matplotlib Axes, of shape (n_images, n_columns)

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_xai import plots
    >>> from sklearn_xai.images import ImageLIMEExplainer
    >>> X = np.random.default_rng(0).random((2, 16, 16, 3))
    >>> explainer = ImageLIMEExplainer(lambda batch: batch[:, 0, 0], segmentation="grid", top_k=3)
    >>> plots.image_grid(explainer.fit(X).explain(X)).shape
    (2, 4)
    """
    import matplotlib.pyplot as plt

    check_count("max_images", max_images, also=[None])
    check_count("max_segments", max_segments, also=[None])
    groups = _groups(explanations)
    n_images = len(groups[0].explanation)
    pictures = _pictures(groups[0].explanation, images, max_images)
    ends = np.cumsum([1, *(group.explanation.n_outputs for group in groups)])
    if ends[-1] > _MOST_COLUMNS:
        raise ValueError(f"The grid would have {ends[-1]} columns. Show fewer classes or layers.")

    aspect = float(np.clip(pictures[0].shape[0] / pictures[0].shape[1], 0.4, 2))
    width = _PANEL_INCHES * ends[-1] + 0.72 * len(groups)
    size = width, (_PANEL_INCHES * aspect + 0.2) * len(pictures) + 0.4
    options: dict[str, Any] = {"layout": "compressed", "facecolor": "white", "squeeze": False}
    figure, axes = plt.subplots(len(pictures), ends[-1], figsize=size, **options)
    for row, picture in enumerate(pictures):
        _show(axes[row, 0], picture)
        for group, start, end in zip(groups, ends[:-1], ends[1:], strict=True):
            heading = group.heading if row == 0 else ""
            shown = group.explanation[row]
            _draw_classes(axes[row, start:end], picture, shown, max_segments, "", heading)
    if shown_share := style.share(len(pictures), n_images, "images"):
        figure.supxlabel(shown_share, color=style.MUTED, fontsize=SIZE - 1)
    return axes


def _check(explanation: ImageExplanation) -> None:
    check_result(explanation, ImageExplanation, "explainer.explain(images)")
    if not len(explanation):
        raise ValueError("The explanation has no images, so there is nothing to plot.")
    if explanation.data.ndim > 4:
        raise ValueError(f"Only 2-D images can be plotted; got {explanation.data.shape[1:]}.")


def _groups(explanations: Any) -> list[_Group]:
    if isinstance(explanations, Mapping):
        named = [(str(name), explanation) for name, explanation in explanations.items()]
    else:
        listed = explanations if isinstance(explanations, list | tuple) else [explanations]
        named = [("", explanation) for explanation in listed]
    groups = []
    for name, explanation in named:
        _check(explanation)
        parts = [explanation]
        if explanation.n_layers > 1:
            parts = [explanation.for_layer(layer) for layer in explanation.layers]
        groups += [_Group(_caption(part, name, len(parts) > 1), part) for part in parts]
    if len(counts := {len(group.explanation) for group in groups}) != 1:
        raise ValueError(f"Give explanations of the same images; got {sorted(counts)} images.")
    return groups


def _caption(explanation: ImageExplanation, name: str, names_layer: bool = True) -> str:
    name = name or explanation.method
    return f"{name}, {explanation.layers[0]}" if explanation.layers and names_layer else name


def _pictures(explanation: ImageExplanation, images: Any, count: int | None) -> list[Array]:
    """The first `count` images as RGB from 0 to 1."""
    batch, axis = explanation.data, explanation.channel_axis
    if images is not None:
        images = as_images(images if len(images) == len(explanation) else [images])
        batch, axis = images, find_channel_axis(images, "auto", in_doubt=-1)
        if len(batch) != len(explanation):
            raise ValueError(f"images must hold {len(explanation)} pictures, one for each map.")
    pictures = []
    for pixels in colours_last(batch[:count], axis):
        pixels = pixels / 255 if pixels.dtype == np.uint8 and pixels.max() > 16 else pixels * 1.0
        if pixels.min() < 0 or pixels.max() > 1:
            pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
        is_colour = pixels.shape[2] in (3, 4)
        pictures.append(pixels[..., :3] if is_colour else np.dstack([pixels.mean(axis=2)] * 3))
    return pictures


def _draw_classes(
    axes: Any,
    picture: Array,
    explanation: ImageExplanation,
    max_segments: int | None,
    label: str,
    heading: str = "",
) -> None:
    """One image's classes, each on its axes, and their colour bar."""
    maps = explanation.heatmaps()[0]
    maps = maps.reshape(*maps.shape[:2], -1)
    is_coarse = explanation.segments is not None or explanation.method == "Grad-CAM"
    # A few extreme pixels would leave the rest of a fine map without colour.
    limit = np.quantile(np.abs(maps), 1 if is_coarse else 0.995) or np.abs(maps).max() or 1
    is_evidence = explanation.method == "Grad-CAM" and maps.min() >= 0
    norm = Normalize(0 if is_evidence else -limit, limit)
    colours = _EVIDENCE if is_evidence else _FOR_AND_AGAINST
    grey = picture @ [0.299, 0.587, 0.114]
    backdrop = np.dstack([1 - (0.55 if is_coarse else 0.35) * (1 - grey)] * 3)
    names, predictions = explanation.outputs.ravel(), explanation.predictions.ravel()
    for k, ax in enumerate(axes):
        _show(ax, backdrop)
        values = maps[..., k]
        if explanation.segments is not None:
            segments = explanation.segments[0]
            sizes = np.abs(explanation.for_rank(k).segment_values())
            kept = np.argsort(-sizes, kind="stable")[:max_segments]
            values = np.where(np.isin(segments, kept), values, 0)
            ax.add_collection(_outlines(segments, _extent(picture)[1]), autolim=False)
        ax.imshow(values, colours, norm, extent=_extent(picture), origin="upper")
        name = f"class {names[k]}" if isinstance(names[k], np.integer) else str(names[k])
        _title(ax, heading, name, format_amounts(predictions)[k])
    bar = style.colorbar(axes[-1], norm, colours, label, values=[maps.min(), maps.max()])
    bar.ax.set_facecolor("white")


def _extent(picture: Array) -> tuple[float, float, float, float]:
    """Maps and pictures of any resolution cover the same unit-high frame."""
    return 0, picture.shape[1] / picture.shape[0], 1, 0


def _show(ax: Axes, picture: Array) -> None:
    ax.imshow(picture, extent=_extent(picture), origin="upper")
    ax.set_axis_off()


def _title(ax: Axes, heading: str, name: str, amount: str) -> None:
    letters = max(int(0.72 * style.room(ax)[0] / LETTER), 16)
    lines = [fit(heading, letters, lines=2)] if heading else []
    text = "\n".join([*lines, f"{fit(name, letters - len(amount) - 2)}: {amount}"])
    ax.set_title(text, color=style.INK, **literal(text, size=SIZE))


def _outlines(segments: Array, width: float) -> LineCollection:
    """The pixel edges between different superpixels."""
    lines = []
    for axis, along in ((0, (1, 0)), (1, (0, 1))):
        starts = np.argwhere(np.diff(segments, axis=axis))[:, ::-1] + along[::-1]
        lines.append(np.stack([starts, starts + along], axis=1))
    scale = np.divide((width, 1), segments.shape[::-1])
    return LineCollection(list(np.concatenate(lines) * scale), colors="white", linewidths=0.4)
