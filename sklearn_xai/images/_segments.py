"""Cutting an image into superpixels."""

from dataclasses import dataclass
from importlib.util import find_spec
from math import sqrt
from typing import Any, Self

import numpy as np

from sklearn_xai._data.images import colours_last, from_tensor
from sklearn_xai._data.validation import check_count
from sklearn_xai._utils.types import Array

_NAMES = ("slic", "quickshift", "felzenszwalb", "grid")


@dataclass(frozen=True, eq=False)
class Segmenter:
    """Calling it on an image gives labels (height, width), numbered from 0 without gaps."""

    method: Any
    count: int
    plane: tuple[int, ...]
    channel_axis: int | None

    @classmethod
    def of(
        cls, method: Any, n_segments: Any, plane: tuple[int, ...], channel_axis: int | None
    ) -> Self:
        check_count("n_segments", n_segments, also=["auto"])
        if isinstance(method, str):
            if method not in _NAMES:
                raise ValueError(
                    f"segmentation must be one of {_NAMES}, a function or an array of labels; "
                    f"got {method!r}."
                )
            if method != "grid" and find_spec("skimage") is None:
                raise ImportError(
                    f'segmentation={method!r} needs scikit-image: pip install "sklearn_xai[images]"'
                )
        elif not callable(method):
            method = as_labels(method, plane)
        # 25 superpixels for 32 × 32 pixels, and about 65 for 224 × 224.
        suitable = min(round(25 * (plane[0] * plane[1] / 32**2) ** 0.25), 100)
        return cls(method, suitable if n_segments == "auto" else n_segments, plane, channel_axis)

    def __call__(self, image: Array) -> Array:
        if isinstance(self.method, np.ndarray):
            return self.method
        pixels = colours_last(image[None], self.channel_axis)[0]
        if callable(self.method):
            labels = self.method((image if self.channel_axis is None else pixels).copy())
        elif self.method == "grid":
            labels = _grid(self.plane, self.count)
        else:
            labels = _by_colour(self.method, pixels, self.count)
        return as_labels(labels, self.plane)


def as_labels(labels: Any, plane: tuple[int, ...]) -> Array:
    labels = np.asarray(from_tensor(labels))
    if labels.shape != plane or labels.dtype.kind not in "biuf" or (labels % 1).any():
        raise ValueError(
            f"A segmentation must hold an integer label for each pixel, in shape {plane}; got "
            f"shape {labels.shape} and dtype {labels.dtype}."
        )
    return np.unique(labels, return_inverse=True)[1].reshape(plane).astype(np.int32)


def _grid(plane: tuple[int, ...], count: int) -> Array:
    height, width = plane
    n_rows = int(np.clip(round(sqrt(count * height / width)), 1, count))
    n_columns = max(round(count / n_rows), 1)
    rows, columns = np.arange(height) * n_rows // height, np.arange(width) * n_columns // width
    return rows[:, None] * n_columns + columns


def _by_colour(method: str, pixels: Array, count: int) -> Array:
    """About `count` regions that follow the edges, whatever the pixels' units are."""
    from skimage import segmentation

    pixels = pixels.astype(np.float32)
    pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    is_rgb = pixels.shape[2] == 3
    area = pixels.shape[0] * pixels.shape[1] / count
    if method == "felzenszwalb":
        return segmentation.felzenszwalb(pixels, scale=50, sigma=0.5, min_size=round(area / 3))
    if method == "quickshift":
        pixels = pixels if is_rgb else 100 * pixels  # The range of lightness.
        width = max(sqrt(area) / 7, 1)
        options = {"ratio": 0.2, "max_dist": 200, "convert2lab": is_rgb, "rng": 0}
        return segmentation.quickshift(pixels.astype(np.float64), kernel_size=width, **options)
    # Smoothing keeps noise and texture from breaking regions into crumbs, which would be merged.
    compactness = 20 if is_rgb else 0.2 * sqrt(pixels.shape[2])
    labels = segmentation.slic(pixels, count, compactness, sigma=min(sqrt(area) / 12, 2))
    if labels.max() < count / 2:
        labels = segmentation.slic(pixels, count, 5 * compactness, sigma=1)
    return labels
